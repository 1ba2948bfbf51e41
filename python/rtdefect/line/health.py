"""Watching for a camera or a surface that drifts away from what the engine knows."""

import math
from collections import Counter
from collections.abc import Mapping

from rtdefect.runtime.window import Window

BRIGHTNESS = "brightness"
FOCUS = "focus"
STRIP_WIDTH = "strip width"
UNKNOWN_SHARE = "unknown share"
PARTLY_SEEN = "part of the strip is out of sight"

_SETTLING_BANDS = 4
_MEMORY = 0.25  # a new band's weight in the running mean, so that one defect moves nothing far
_MAX_UNKNOWN_SHARE = 0.1
_TOLERANCES = {BRIGHTNESS: 1.25, FOCUS: 1.15, STRIP_WIDTH: 1.1}  # as factors, beyond the normal range
_RECOVERY = 1.03  # how far back inside a value must come, so that an alarm does not flicker


class Health:
    """Normal is what training saw, where the engine knows that, and otherwise how the line began."""

    def __init__(self, window: Window | None) -> None:
        self._limits = {UNKNOWN_SHARE: (-math.inf, _MAX_UNKNOWN_SHARE)}
        if window:
            self._allow(BRIGHTNESS, *window.brightness)
            self._allow(FOCUS, *window.focus)
        self._levels: dict[str, float] = {}
        self._bands: Counter[str] = Counter()
        self.active: frozenset[str] = frozenset()

    def update(self, measures: Mapping[str, float]) -> dict[str, str]:
        """The alarms that this band raises, each with what to tell the operator."""
        raised = {}
        for name, value in measures.items():
            self._bands[name] += 1
            level = self._levels.get(name, value)
            level = self._levels[name] = level + max(_MEMORY, 1 / self._bands[name]) * (value - level)
            if self._bands[name] < _SETTLING_BANDS:
                continue
            if name not in self._limits:
                self._allow(name, level, level)
            low, high = self._limits[name]
            if low * _RECOVERY < level < high / _RECOVERY:
                self.active -= {name}
            elif name not in self.active and not low <= level <= high:
                self.active |= {name}
                raised[name] = f"the {name} is {level:.4g}; normal is {max(low, 0):.4g} to {high:.4g}"
        return raised

    def is_narrow(self, measures: Mapping[str, float]) -> bool:
        """Whether steel that this coil had in view now looks like background, as when one lamp fails."""
        return measures[STRIP_WIDTH] < self._limits.get(STRIP_WIDTH, (0, 0))[0]

    def forget_width(self) -> None:
        """Each coil has a width of its own; the camera stays the same."""
        self._limits.pop(STRIP_WIDTH, None)
        del self._bands[STRIP_WIDTH]
        self.active -= {STRIP_WIDTH}

    def _allow(self, name: str, low: float, high: float) -> None:
        self._limits[name] = low / _TOLERANCES[name], high * _TOLERANCES[name]
