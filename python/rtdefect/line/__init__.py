"""Inspecting an endless strip.

with rtdefect.load("strip.rtd") as engine, Line(engine, mm_per_px=0.5) as line:
    for rows in camera:
        for event in line.push(rows):
            ...
    events = line.finish()
"""

from rtdefect.line.events import Event
from rtdefect.line.inspector import Line

__all__ = ["Event", "Line"]
