"""A data set as an engine sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtdefect.data.samples import Sample
from rtdefect.errors import InputError
from rtdefect.runtime.classes import Floats
from rtdefect.runtime.engine import Engine
from rtdefect.runtime.reading import read_chunks


@dataclass(frozen=True, eq=False)
class Embedded:
    samples: list[Sample]  # those that could be read
    points: Floats
    fingerprints: list[str]
    faults: list[str]

    def subset(self, rows: Sequence[int]) -> "Embedded":
        samples, fingerprints = [self.samples[row] for row in rows], [self.fingerprints[row] for row in rows]
        return Embedded(samples, self.points[list(rows)], fingerprints, self.faults)


def embed_samples(engine: Engine, samples: Sequence[Sample]) -> Embedded:
    if not samples:
        raise InputError("there are no pictures in that part of the data; try --split all")
    kept: list[Sample] = []
    faults: list[str] = []
    points, fingerprints = [], []
    for chunk in read_chunks([s.path for s in samples], engine.frame_spec, engine.placement.threads, fingerprints=True):
        kept += (samples[row] for row in chunk.rows)
        points.append(engine.embed(chunk.frames))
        fingerprints += chunk.fingerprints
        faults += chunk.faults.values()
    if not kept:
        raise InputError(f"none of the {len(samples)} pictures could be read; the first: {faults[0]}")
    return Embedded(kept, np.concatenate(points), fingerprints, faults)
