"""Plots as SVG. Names stay text in them, so the viewer's own fonts draw any script."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter
from numpy.typing import NDArray

from rtdefect.evaluation.metrics import CalibrationBin
from rtdefect.text import printable

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "rtdefect",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_COLOURS = list(matplotlib.color_sequences["tab10"])
_MARKERS = "os^D"
_MAX_LEGEND_ENTRIES = 20


def _svg(draw: Callable[[Axes], None], size_in: tuple[float, float] = (6.4, 4)) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size_in)
        draw(figure.subplots())
        text = io.StringIO()
        metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", bbox_inches="tight", metadata=metadata)
    return text.getvalue()[text.getvalue().index("<svg") :]


def loss_curves(curves: Sequence[dict[str, float]]) -> str:
    def draw(axes: Axes) -> None:
        for name in dict.fromkeys(key for point in curves for key in point if key != "epoch"):
            points = [(point["epoch"], point[name]) for point in curves if point.get(name, np.inf) < 1e6]
            axes.plot(
                *np.reshape(points, (-1, 2)).T,
                ".-" if len(points) < 30 else "-",
                label="total" if name == "loss" else name,
            )
        axes.set(xlabel="epoch", ylabel="loss", ylim=(0, None))
        axes.legend()

    return _svg(draw)


def reliability(bins: Sequence[CalibrationBin]) -> str:
    def draw(axes: Axes) -> None:
        axes.plot((0, 1), (0, 1), "--", color="grey")
        axes.plot([b.confidence for b in bins], [b.accuracy for b in bins], "o-", clip_on=False)
        for b in bins:
            axes.annotate(str(b.pictures), (b.confidence, b.accuracy), (4, -12), textcoords="offset points")
        axes.set(xlabel="confidence", ylabel="share right", xlim=(0, 1), ylim=(0, 1))

    return _svg(draw, (4, 4))


def class_map(places: NDArray[Any], targets: NDArray[Any], is_wrong: NDArray[np.bool_], names: Sequence[str]) -> str:
    def draw(axes: Axes) -> None:
        rows = np.unique(targets)
        handles = [
            axes.scatter(
                places[targets == row, 0],
                places[targets == row, 1],
                s=10,
                color=_COLOURS[i % 10],
                marker=_MARKERS[i // 10 % 4],
                lw=0,
            )
            for i, row in enumerate(rows)
        ]
        wrong = axes.scatter(places[is_wrong, 0], places[is_wrong, 1], s=60, facecolors="none", edgecolors="black")
        shown = len(rows) if len(rows) <= _MAX_LEGEND_ENTRIES else 0
        labels = [printable(names[row]) for row in rows[:shown]]
        axes.legend([*handles[:shown], wrong], [*labels, "mistake"], loc="upper left", bbox_to_anchor=(1, 1))
        axes.set_axis_off()

    return _svg(draw, (6, 5))


def accuracy_against_latency(entries: Sequence[tuple[str, float, float]], chosen: int | None) -> str:
    """Each entry is a name, milliseconds and an accuracy."""

    def draw(axes: Axes) -> None:
        for index, (name, latency_ms, accuracy) in enumerate(entries):
            axes.plot(latency_ms, 100 * accuracy, _MARKERS[index // 10 % 4], color=_COLOURS[index % 10], label=name)
            if index == chosen:
                axes.plot(latency_ms, 100 * accuracy, "o", ms=15, mfc="none", color="black", label="chosen")
        axes.set(xscale="log", xlabel="frame to verdict, ms", ylabel="validation accuracy, %")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))

    return _svg(draw)
