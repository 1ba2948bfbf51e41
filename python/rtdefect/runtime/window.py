"""What the card of a window network says beyond that of any other."""

from dataclasses import dataclass

from rtdefect.errors import InputError
from rtdefect.runtime.classes import ClassTable, Floats


@dataclass(frozen=True, eq=False)
class Window:
    shrink: int  # camera pixels per input pixel
    stride_px: int  # input pixels from one window to the next
    false_alarm_rate: float  # the share of clean frames with any alarm, as asked for
    clean: Floats  # held-out clean frames x their most outlying windows x D
    brightness: tuple[float, float]  # the range seen in training; see scanning/surface.py
    focus: tuple[float, float]

    def __post_init__(self) -> None:
        if not (1 <= self.shrink <= 64 and 1 <= self.stride_px <= 64 and self.clean.ndim == 3 and self.clean.size):
            raise InputError("the window's geometry is out of range")

    def false_alarms(self, table: ClassTable) -> float:
        """The share of those clean frames that `table` raises an alarm on."""
        verdicts = table.decide(self.clean.reshape(-1, table.width)).reshape(self.clean.shape[:2])
        return float(((verdicts["nearest"] != table.ok_index) | verdicts["unknown"]).any(1).mean())
