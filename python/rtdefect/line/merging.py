"""Joining the pieces of a defect or span that windows, blocks and bands have cut apart."""

from dataclasses import replace

from rtdefect.line.events import MAX_EVENT_ROWS, Event


class Merger:
    """Holds only the events that later rows could still extend."""

    def __init__(self, gap_px: tuple[int, int]) -> None:
        """Pieces of a defect may lie `gap_px` apart, down and across."""
        self._gap_px = gap_px
        self.open: list[Event] = []

    def add(self, piece: Event) -> None:
        while (other := next((event for event in self.open if self._touch(event, piece)), None)) is not None:
            self.open.remove(other)
            piece = _joined(other, piece)
        self.open.append(piece)

    def release(self, done_row: float) -> list[Event]:
        """The events that are complete once all rows before `done_row` have been added."""
        is_done = [
            event.bottom_px + (self._gap_px[0] if event.kind == "defect" else 0) < done_row
            or event.height_px >= MAX_EVENT_ROWS
            for event in self.open
        ]
        released = [event for event, done in zip(self.open, is_done, strict=True) if done]
        self.open = [event for event, done in zip(self.open, is_done, strict=True) if not done]
        return sorted(released, key=lambda event: (event.top_px, event.left_px))

    def _touch(self, a: Event, b: Event) -> bool:
        down, across = self._gap_px if a.kind == "defect" else (0, 0)
        return (
            a.kind == b.kind
            and (a.kind == "defect" or (a.label, a.detail) == (b.label, b.detail))
            and max(a.top_px, b.top_px) - min(a.bottom_px, b.bottom_px) <= down
            and max(a.left_px, b.left_px) - min(a.right_px, b.right_px) <= across
        )


def _joined(a: Event, b: Event) -> Event:
    """The stronger piece gives the class and the picture."""
    top, left = min(a.top_px, b.top_px), min(a.left_px, b.left_px)
    height, width = max(a.bottom_px, b.bottom_px) - top, max(a.right_px, b.right_px) - left
    stronger = max(a, b, key=lambda event: (round(event.score, 2), event.height_px * event.width_px))
    return replace(stronger, top_px=top, left_px=left, height_px=height, width_px=width)
