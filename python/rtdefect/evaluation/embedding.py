"""A data set as an engine sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rtdefect.data.samples import Sample
from rtdefect.errors import InputError
from rtdefect.runtime.classes import Floats, Verdicts
from rtdefect.runtime.engine import Engine
from rtdefect.runtime.reading import judge_files


@dataclass(frozen=True, eq=False)
class Embedded:
    samples: list[Sample]  # those that could be read
    points: Floats
    verdicts: Verdicts
    fingerprints: list[str]
    faults: list[str]

    def subset(self, rows: Sequence[int]) -> "Embedded":
        samples, fingerprints = [self.samples[row] for row in rows], [self.fingerprints[row] for row in rows]
        return Embedded(samples, self.points[list(rows)], self.verdicts[list(rows)], fingerprints, self.faults)


def embed_samples(engine: Engine, samples: Sequence[Sample]) -> Embedded:
    if not samples:
        raise InputError("there are no pictures in that part of the data; try --split all")
    read = judge_files(engine, [sample.path for sample in samples], fingerprints=True)
    faults = list(read.faults.values())
    if not read.rows:
        raise InputError(f"none of the {len(samples)} pictures could be read; the first: {faults[0]}")
    points, verdicts = np.concatenate(read.points), np.concatenate(read.verdicts)
    return Embedded([samples[row] for row in read.rows], points, verdicts, read.fingerprints, faults)
