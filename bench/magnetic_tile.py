"""Splits the magnetic-tile set so that no tile leaks, as folders of links that `train --window` reads.

    python -m bench.magnetic_tile DATA/magnetic-tile OUT

The set shows each tile at several exposures, under neighbouring numbers, so a random split would test on
tiles that it trained on.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np

from rtdefect.data.dataset import read_dataset

OK_CLASS = "MT_Free"
_GAP = 250  # a tile's exposures lie well within this many numbers of each other
_SHARES = {"train": 0.55, "val": 0.2, "test": 0.25}


def write_split(data, folder, seed=0):
    samples = sorted(read_dataset(data), key=_number)
    tiles = np.split(np.array(samples), np.flatnonzero(np.diff([_number(sample) for sample in samples]) > _GAP) + 1)
    dealt = Counter()
    for index in np.random.default_rng(seed).permutation(len(tiles)):
        label = min((sample.label for sample in tiles[index]), key=lambda label: label == OK_CLASS)
        part = min(_SHARES, key=lambda part: dealt[part, label] / _SHARES[part])
        for sample in tiles[index]:
            dealt[part, sample.label] += 1
            for kind, path in (("images", sample.path), ("masks", sample.mask)):
                link = folder / part / kind / sample.label / path.name
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path.resolve())
    return folder


def _number(sample):
    return int(sample.path.stem.rpartition("_")[2])


if __name__ == "__main__":
    write_split(Path(sys.argv[1]), Path(sys.argv[2]))
