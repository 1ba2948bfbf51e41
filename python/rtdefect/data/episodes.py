"""Drawing N-way episodes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]


def rows_by_class(labels: NDArray[Any]) -> dict[Any, Rows]:
    return {label: np.flatnonzero(labels == label) for label in np.unique(labels).tolist()}


def draw_episode(classes: list[Rows], ways: int, pictures: int, rng: np.random.Generator) -> Rows:
    """`ways` x `pictures` rows. A picture repeats only where its class has too few."""
    chosen = rng.choice(len(classes), ways, replace=False)
    return np.stack([np.resize(rng.permutation(classes[index]), pictures) for index in chosen])
