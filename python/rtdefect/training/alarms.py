"""Setting a window network's thresholds on held-out clean frames.

A window alarms if a defect class leads ok by more than a margin, in squared distance. The margin is stored in
the means' spare coordinate, where every embedding is 0: that adds a constant to a class's squared distance.
So the one nearest-mean rule carries the threshold, in the kernels and in an exported model alike.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rtdefect.data.frames import FrameSpec, to_grey
from rtdefect.data.split import Splits
from rtdefect.data.survey import Picture
from rtdefect.errors import InputError
from rtdefect.progress import tracked
from rtdefect.runtime.classes import ClassTable, Floats, KnownClass, distances_between
from rtdefect.runtime.fitting import TableSettings, fit_temperature, spread_sample, upper_quantile
from rtdefect.runtime.window import Window
from rtdefect.scanning.cells import BlockNetwork, UnseenError, scan_frame
from rtdefect.scanning.grid import Grid

log = logging.getLogger(__name__)

_UNKNOWN_SHARE = 0.1  # of the false alarms, spent on windows that are like nothing known
_STORED_FRAMES = 200
_STORED_WINDOWS = 16
_MAX_FRAMES_PER_CLASS = 200


@dataclass(frozen=True, eq=False)
class _Frame:
    outlying: Floats  # the window with the greatest lead, then the furthest from ok, then others far from those
    lead: float
    distance: float  # the greatest from ok
    optics: list[tuple[float, float]]  # brightness and focus, per band


@dataclass(frozen=True, eq=False)
class Calibration:
    network: BlockNetwork
    grid: Grid
    means: Floats
    settings: TableSettings
    spec: FrameSpec

    @property
    def _ok(self) -> int:
        return self.settings.names.index(self.settings.ok_class)

    def fit(self, splits: Splits, rate: float) -> tuple[ClassTable, Window, dict[str, object]]:
        names = self.settings.names
        val = {name: list(self._frames([p for p in splits.val if p.label == name])) for name in names}
        clean = val[self.settings.ok_class]
        if not clean:
            raise InputError("every held-out clean frame has dark or saturated rows, so no threshold can be set")
        if rate * (len(clean) + 1) < 2:
            log.warning(
                "%d held-out clean frames are too few to promise a false-alarm rate of %g; that takes %d",
                *(len(clean), rate, math.ceil(2 / rate)),
            )
        margin = upper_quantile(np.array([frame.lead for frame in clean]), (1 - _UNKNOWN_SHARE) * rate)
        radius = upper_quantile(np.array([frame.distance for frame in clean]), _UNKNOWN_SHARE * rate)
        means = self.means.copy()
        means[(np.arange(len(names)) == self._ok) == (margin < 0), -1] = math.sqrt(abs(margin))

        rows = []
        for row, (name, code) in enumerate(zip(names, self.settings.codes, strict=True)):
            trained = [picture for picture in splits.train if picture.label == name][:_MAX_FRAMES_PER_CLASS]
            frames = clean if row == self._ok else [*self._frames(trained), *val[name]]
            points = np.stack([frame.outlying[0] for frame in frames] or [self.means[row]])
            reach = radius if row == self._ok else self._reach(row, points)
            threshold = max(math.hypot(reach, means[row, -1]), 1e-6)
            rows.append(KnownClass(name, code, means[row], len(points), threshold, spread_sample(points)))

        targets = np.repeat(np.arange(len(names)), [len(frames) for frames in val.values()])
        worst = np.stack([frame.outlying[0] for frames in val.values() for frame in frames])
        temperature = fit_temperature(distances_between(worst, means), targets)
        settings = self.settings
        table = ClassTable(
            tuple(rows), "euclidean", temperature, settings.unknown_rate, settings.ok_class, settings.next_code
        )
        optics = np.array([each for frame in clean for each in frame.optics])
        brightness, focus = ((float(column.min()), float(column.max())) for column in optics.T)
        stored = np.stack([frame.outlying for frame in clean[:_STORED_FRAMES]])
        window = Window(self.grid.shrink, self.grid.stride[0], rate, stored, brightness, focus)
        scores: dict[str, object] = {"train_pictures": len(splits.train), "val_clean_frames": len(clean)}
        if defective := [frame.outlying for name in names if name != settings.ok_class for frame in val[name]]:
            found = replace(window, clean=np.stack(defective)).false_alarms(table)
            scores |= {"val_defective_frames": len(defective), "val_found": found}
        return table, window, scores

    def _reach(self, row: int, points: Floats) -> float:
        """A faint defect lies halfway to ok, and is still a known one."""
        seen = upper_quantile(distances_between(points, self.means)[:, row], self.settings.unknown_rate)
        return max(seen, 0.75 * float(np.linalg.norm(self.means[row] - self.means[self._ok])))

    def _frames(self, pictures: Sequence[Picture]) -> Iterator[_Frame]:
        for picture in tracked(pictures, "Calibrating"):
            grey = to_grey(picture.sample.path, self.spec.bit_depth)
            with suppress(UnseenError):  # a dark frame is not inspected, and so sets no threshold
                bands = list(scan_frame(self.network, grey, self.grid, picture.sample.path))
                points = np.concatenate([band.outputs[band.surface.live_rows] for band in bands], None)
                points = points.reshape(-1, self.means.shape[1])
                squares = distances_between(points, self.means) ** 2
                leads = squares[:, self._ok] - np.delete(squares, self._ok, 1).min(1)
                outlying = _outlying(points, [int(leads.argmax()), int(squares[:, self._ok].argmax())])
                optics = [(band.surface.brightness, band.surface.focus) for band in bands]
                yield _Frame(outlying, leads.max(), math.sqrt(squares[:, self._ok].max()), optics)


def _outlying(points: Floats, chosen: list[int]) -> Floats:
    """Adds the points furthest from those chosen: whichever class is enrolled later, its false alarms start there."""
    gaps: NDArray[np.float64] = distances_between(points, points[chosen]).min(1)
    while len(chosen) < _STORED_WINDOWS:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, distances_between(points, points[chosen[-1:]])[:, 0])
    return points[chosen]
