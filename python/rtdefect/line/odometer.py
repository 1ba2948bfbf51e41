"""From rows to metres, by the encoder where there is one, and by the scale where there is not."""

from bisect import bisect_right

_JITTER_ROWS = 32  # from one reading to the next
_DRIFT_ROWS = 128  # over many readings, so that a steady loss shows however few rows each push brings
_SLIP = 0.05
_RESET_ROWS = 2048  # an encoder that counts on from a lower reading for so long was reset; less may be a glitch

Reading = tuple[int, float]  # a row, and the encoder's metres there


class Odometer:
    def __init__(self, mm_per_px: float | None) -> None:
        self._m_per_row = None if mm_per_px is None else mm_per_px / 1e3
        self._rows: list[int] = []
        self._positions_m: list[float] = []
        self._furthest: Reading = 0, 0.0
        self._in_pace: Reading = 0, 0.0  # the last at which no rows were owed

    def ran_back_m(self, position_m: float) -> float:
        return max(self._positions_m[-1] - position_m, 0) if self._rows else 0

    def missing_rows(self, row: int, position_m: float) -> int:
        """How many more rows the strip has moved than the camera has delivered."""
        now = row, position_m
        return max(self._owed(self._furthest, now, _JITTER_ROWS), self._owed(self._in_pace, now, _DRIFT_ROWS))

    def mark(self, row: int, position_m: float) -> None:
        if self._rows and self._positions_m[-1] == position_m:
            return  # a coarse encoder holds its reading over many rows
        is_reset = row - self._furthest[0] > _RESET_ROWS and not self.ran_back_m(position_m)
        if not self._rows or position_m > self._furthest[1] or is_reset:
            self._furthest = row, position_m
            if not self._owed(self._in_pace, self._furthest, 0):
                self._in_pace = self._furthest
        if self._rows and self._rows[-1] == row:
            del self._rows[-1], self._positions_m[-1]
        self._rows.append(row)
        self._positions_m.append(position_m)

    def forget_before(self, row: int) -> None:
        count = max(bisect_right(self._rows, row) - 2, 0)
        del self._rows[:count], self._positions_m[:count]

    def metres(self, row: float) -> float | None:
        rows, positions_m = self._rows or [0], self._positions_m or [0.0]
        before = max(bisect_right(rows, row) - 1, 0)
        pair = min(before, len(rows) - 2)
        slope = (positions_m[pair + 1] - positions_m[pair]) / (rows[pair + 1] - rows[pair]) if pair >= 0 else None
        if self._m_per_row is not None and (slope is None or slope < 0 or not rows[0] <= row < rows[-1]):
            slope = self._m_per_row
        return None if slope is None else positions_m[before] + slope * (row - rows[before])

    def _owed(self, since: Reading, now: Reading, slack_rows: int) -> int:
        if not self._rows or self._m_per_row is None:
            return 0
        delivered = now[0] - since[0]
        owed = round((now[1] - since[1]) / self._m_per_row) - delivered
        return owed if owed > slack_rows + _SLIP * delivered else 0
