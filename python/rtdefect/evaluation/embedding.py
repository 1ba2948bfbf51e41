"""A data set as an engine sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtdefect.data.samples import Sample
from rtdefect.errors import InputError
from rtdefect.runtime.classes import Floats
from rtdefect.runtime.engine import Engine
from rtdefect.runtime.reading import embed_files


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
    read = embed_files(engine, [sample.path for sample in samples], fingerprints=True)
    faults = list(read.faults.values())
    if not read.rows:
        raise InputError(f"none of the {len(samples)} pictures could be read; the first: {faults[0]}")
    return Embedded([samples[row] for row in read.rows], np.concatenate(read.points), read.fingerprints, faults)
