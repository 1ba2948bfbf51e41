"""From rows to metres, by the encoder where there is one, and by the scale where there is not."""

from bisect import bisect_right

_JITTER_ROWS = 32
_JITTER_SHARE = 0.05  # of the rows since the camera last kept pace


class Odometer:
    def __init__(self, mm_per_px: float | None) -> None:
        self._m_per_row = None if mm_per_px is None else mm_per_px / 1e3
        self._rows: list[int] = []
        self._positions_m: list[float] = []
        self._in_pace = 0, 0.0  # the last row and reading at which no rows were owed

    def ran_back_m(self, position_m: float) -> float:
        return max(self._positions_m[-1] - position_m, 0) if self._rows else 0

    def missing_rows(self, row: int, position_m: float) -> int:
        """How many more rows the strip has moved than the camera has delivered."""
        owed = self._owed_rows(row, position_m)
        return owed if owed > _JITTER_ROWS else 0

    def mark(self, row: int, position_m: float) -> None:
        if self._rows and self._positions_m[-1] == position_m:
            return  # a coarse encoder holds its reading over many rows
        # One step back may be a glitch, whose end must not be taken for a jump. Going on from there is a reset.
        if not self._rows or (position_m > self._positions_m[-1] and not self._owed_rows(row, position_m)):
            self._in_pace = row, position_m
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

    def _owed_rows(self, row: int, position_m: float) -> int:
        """Over many readings, so that a steady loss shows however few rows each push brings."""
        if not self._rows or self._m_per_row is None:
            return 0
        delivered = row - self._in_pace[0]
        owed = round((position_m - self._in_pace[1]) / self._m_per_row) - delivered
        return owed if owed > _JITTER_SHARE * delivered else 0
