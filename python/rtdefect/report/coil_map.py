"""`inspect --report`: the coil as one page."""

from pathlib import Path

from rtdefect.line.coil import Coil
from rtdefect.report.pages import write_page

_COLOURS = ("#d63c32", "#1f77b4", "#2e8c5a", "#9467bd", "#e07b00", "#17a2b8", "#8c564b", "#d6449c")
_MAX_MARKS = 5000


def write_coil_map(coil: Coil, name: str, path: Path) -> None:
    defects = coil.of_kind("defect")
    labels = sorted({event.label for event in defects})
    write_page(
        path,
        "coil.html",
        name=name,
        coil=coil,
        defects=defects,
        marks=defects[:_MAX_MARKS],
        spans=coil.of_kind("not_inspected"),
        alarms=coil.of_kind("alarm"),
        colours={label: _COLOURS[index % len(_COLOURS)] for index, label in enumerate(labels)},
    )
