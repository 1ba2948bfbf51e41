"""Joining the pieces of a defect or span that windows, blocks and bands have cut apart."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rtdefect.line.events import MAX_EVENT_ROWS, Event


@dataclass(frozen=True, eq=False)
class Piece:
    event: Event
    outline: NDArray[np.int64]  # boxes of top, left, bottom, right; one box around a slanted scratch would swallow all

    @classmethod
    def whole(cls, event: Event) -> "Piece":
        return cls(event, np.array([[event.top_px, event.left_px, event.bottom_px, event.right_px]]))


class Merger:
    """Holds only the events that later rows could still extend."""

    def __init__(self, gap_px: tuple[int, int]) -> None:
        """Pieces of a defect may lie `gap_px` apart, down and across."""
        self._gap_px = gap_px
        self._open: list[Piece] = []

    @property
    def open_causes(self) -> set[str]:
        return {piece.event.label for piece in self._open if piece.event.kind == "not_inspected"}

    def add(self, piece: Piece) -> None:
        for other in [each for each in self._open if self._touch(each, piece)]:
            self._open.remove(other)
            event = _joined(other.event, piece.event)
            is_defect = event.kind == "defect"
            piece = Piece(event, np.concatenate([other.outline, piece.outline])) if is_defect else Piece.whole(event)
        self._open.append(piece)

    def release(self, done_row: float) -> list[Event]:
        """The events that are complete once all rows before `done_row` have been added."""
        released, pieces, self._open = [], self._open, []
        for piece in pieces:
            outline = piece.outline[piece.outline[:, 2] + self._gap(piece)[0] >= done_row]
            if len(outline) and piece.event.height_px < MAX_EVENT_ROWS:
                self._open.append(Piece(piece.event, outline))
            else:
                released.append(piece.event)
        return sorted(released, key=lambda event: (event.top_px, event.left_px))

    def _gap(self, piece: Piece) -> tuple[int, int]:
        return self._gap_px if piece.event.kind == "defect" else (0, 0)

    def _touch(self, first: Piece, second: Piece) -> bool:
        a, b, gap = first.event, second.event, self._gap(first)
        if a.kind != b.kind or (a.kind != "defect" and (a.label, a.detail) != (b.label, b.detail)):
            return False
        if max(a.left_px, b.left_px) - min(a.right_px, b.right_px) > gap[1]:
            return False
        ours, theirs = first.outline[:, None], second.outline
        apart = np.maximum(ours[..., :2], theirs[:, :2]) - np.minimum(ours[..., 2:], theirs[:, 2:])
        return bool((apart <= gap).all(2).any())


def _joined(a: Event, b: Event) -> Event:
    """The stronger piece gives the class and the picture."""
    top, left = min(a.top_px, b.top_px), min(a.left_px, b.left_px)
    height, width = max(a.bottom_px, b.bottom_px) - top, max(a.right_px, b.right_px) - left
    stronger = max(a, b, key=lambda event: (round(event.score, 2), event.height_px * event.width_px))
    return replace(stronger, top_px=top, left_px=left, height_px=height, width_px=width)
