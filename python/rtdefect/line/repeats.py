"""Defects that return at a fixed distance in one lane: the mark of a damaged roll."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rtdefect.line.events import MAX_EVENT_ROWS, Event

_MIN_MARKS = 4
_MAX_CHANCE = 0.05
_MAX_MISSED_TURNS = 2
_SLIP = 0.01  # of a turn
_MAX_STARTS = 50


@dataclass(frozen=True)
class Repeat:
    marks: int
    period_px: float
    column_px: float
    period_m: float | None  # the roll's circumference, stretched by any rolling after it
    roll_diameter_mm: float | None
    across_mm: float | None
    events: list[int]  # the marks' places in the list of defects


def find_repeats(defects: Sequence[Event], cell_px: int) -> list[Repeat]:
    """`cell_px` is how finely defects are placed."""
    rows = np.array([event.top_px + event.height_px / 2 for event in defects])
    columns = np.array([event.left_px + event.width_px / 2 for event in defects])
    # The parts of one endless scratch are as regular as any roll's marks.
    repeats, is_free = [], np.array([event.height_px < MAX_EVENT_ROWS for event in defects], bool)
    lanes = np.unique(np.round(2 * columns / cell_px)) * cell_px / 2
    for lane in sorted(lanes, key=lambda lane: -np.count_nonzero(abs(columns - lane) <= cell_px)):
        members = np.flatnonzero(is_free & (abs(columns - lane) <= cell_px))
        members = members[np.argsort(rows[members])]
        chain, turns = _longest_chain(rows[members], cell_px)
        if len(chain) >= _MIN_MARKS and _is_beyond_chance(chain, rows[members], turns, cell_px):
            marks = members[chain].tolist()
            is_free[marks] = False
            first, last = defects[marks[0]], defects[marks[-1]]
            period_m = None if first.along_m is None or last.along_m is None else (last.along_m - first.along_m) / turns
            period_px = float(rows[marks[-1]] - rows[marks[0]]) / turns
            diameter_mm = None if period_m is None else 1e3 * period_m / math.pi
            column_px = float(columns[marks].mean())
            repeats.append(Repeat(len(marks), period_px, column_px, period_m, diameter_mm, first.across_mm, marks))
    return repeats


def _is_beyond_chance(chain: list[int], rows: NDArray[np.float64], turns: int, cell_px: int) -> bool:
    """Any two marks set a period. In a crowded lane, chance soon supplies the others."""
    tolerance = cell_px + _SLIP * (rows[chain[-1]] - rows[chain[0]]) / turns
    hit = min(2 * tolerance * len(rows) / np.ptp(rows), 1)
    tries = 3 * (len(rows) - _MIN_MARKS) + 1
    missed = turns + 1 - len(chain)
    return math.log(tries) + missed * math.log(turns) + (len(chain) - 2) * math.log(hit) < math.log(_MAX_CHANCE)


def _longest_chain(rows: NDArray[np.float64], cell_px: int) -> tuple[list[int], int]:
    """Among ascending `rows`, the most that lie whole turns apart, and the turns from the first to the last."""
    best: tuple[list[int], int] = [], 0
    for first in range(0, len(rows) - _MIN_MARKS + 1, len(rows) // _MAX_STARTS + 1):
        for second in range(first + 1, min(first + 4, len(rows))):
            # Marks that are hardly further apart than they can be placed would always seem regular.
            if first not in best[0] and rows[second] - rows[first] >= 8 * cell_px:
                chain, turns = _follow(rows, [first, second], cell_px)
                if len(chain) > len(best[0]) and len(chain) > 0.7 * turns + 1:
                    best = chain, turns
    return best


def _follow(rows: NDArray[np.float64], chain: list[int], cell_px: int) -> tuple[list[int], int]:
    turns, ahead = 1, 1
    while ahead <= _MAX_MISSED_TURNS + 1:
        period = (rows[chain[-1]] - rows[chain[0]]) / turns
        expected, tolerance = rows[chain[-1]] + ahead * period, cell_px * (1 + 1 / turns) + _SLIP * period
        found = int(np.searchsorted(rows, expected - tolerance))
        if found < len(rows) and rows[found] <= expected + tolerance:
            chain.append(found)
            turns, ahead = turns + ahead, 1
        else:
            ahead += 1
    return chain, turns
