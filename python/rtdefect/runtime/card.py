"""The card: what a checkpoint, a model and an engine all say about their network."""

from dataclasses import dataclass
from typing import Any

from rtdefect.data.frames import FrameSpec
from rtdefect.runtime.classes import ClassTable

# Names in every graph.
INPUT = "frames"
EMBEDDING = "embedding"
BATCH = "batch"


@dataclass(frozen=True, eq=False)
class Card:
    family: str
    frames: FrameSpec
    classes: ClassTable
    training: dict[str, Any]  # the settings and the scores, for people to read
    # Fingerprints of pictures, by the part that they played, so that checks can keep them apart.
    trained_on: frozenset[str] = frozenset()
    validated_on: frozenset[str] = frozenset()
    tested_on: frozenset[str] = frozenset()
