"""The formulas in float64, as plainly as they can be written."""

import numpy as np


def _gate(z):
    e = (z - np.exp(np.log(z).mean())) ** 2
    return 1 / (1 + np.exp(-e / (e.max() - e.min() + 1e-6) * e.sum() / max(e.size - 1, 1)))


def attention(x):
    y = x.astype(np.float64)
    for image in y:
        log_p = np.log(1 + np.maximum(image, 0))
        image *= 1 + _gate(np.exp(log_p.mean((1, 2))))[:, None, None] * _gate(np.exp(log_p.mean(0)))
    return y


def distances(queries, means):
    return np.linalg.norm(queries.astype(np.float64)[:, None] - means, axis=2)


def log_distance(queries, means):
    return distances(np.log(queries.astype(np.float64)), np.log(means.astype(np.float64)))
