"""What a line reports."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from rtdefect.data.pictures import Pixels
from rtdefect.runtime.classes import NOT_INSPECTED_CODE

Kind = Literal["defect", "not_inspected", "alarm"]

MAX_EVENT_ROWS = 8192  # a longer defect or span is reported in parts, so that it is not held back for ever


@dataclass(frozen=True)
class Event:
    """A defect, a span of rows that was not inspected, or an alarm about the camera or the encoder."""

    kind: Kind
    label: str  # a defect's class, a span's cause, or what an alarm is about
    top_px: int  # rows count from the coil's start, dropped ones included
    left_px: int
    height_px: int
    width_px: int
    code: int = NOT_INSPECTED_CODE
    score: float = 0.0
    unknown: bool = False
    detail: str = ""
    # None where neither a scale nor an encoder gives them.
    along_m: float | None = None  # of the centre
    across_mm: float | None = None  # of the centre, from the left of the camera's view
    length_mm: float | None = None
    width_mm: float | None = None
    engine: str = ""
    thumbnail: Pixels | None = field(default=None, repr=False, compare=False)

    @property
    def bottom_px(self) -> int:
        return self.top_px + self.height_px

    @property
    def right_px(self) -> int:
        return self.left_px + self.width_px

    def row(self) -> dict[str, Any]:
        """Plain values, without the thumbnail."""
        return {name: getattr(self, name) for name in COLUMNS}


COLUMNS = tuple(each.name for each in fields(Event) if each.name != "thumbnail")
