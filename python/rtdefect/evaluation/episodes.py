"""`rtdefect eval --episodes`: how well the engine's embedding learns classes from a few pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rtdefect.data.dataset import read_dataset
from rtdefect.data.episodes import Rows, draw_episode, rows_by_class
from rtdefect.errors import InputError
from rtdefect.evaluation.embedding import embed_samples
from rtdefect.evaluation.metrics import Z_95
from rtdefect.evaluation.scoring import SplitChoice, given_split, within_split
from rtdefect.files import StrPath
from rtdefect.runtime.adaptation import updated_means
from rtdefect.runtime.classes import Floats, distances_between
from rtdefect.runtime.engine import Engine


def evaluate_episodes(
    engine: Engine,
    data: StrPath,
    episodes: int = 1000,
    ways: int = 5,
    shots: Sequence[int] = (1, 5),
    queries: int = 15,
    split: SplitChoice = "auto",
    seed: int = 0,
) -> dict[str, Any]:
    if episodes < 2 or ways < 2 or min(*shots, queries) < 1 or seed < 0:
        raise InputError(
            "--episodes and --ways must be at least 2, --shots and --queries at least 1, --seed at least 0"
        )
    part, samples = given_split(read_dataset(data, engine.classes.ok_class), split)
    embedded = within_split(embed_samples(engine, samples), part, engine.card)
    # A picture that stands twice could be its own query's support.
    embedded = embedded.subset(list({each: row for row, each in enumerate(embedded.fingerprints)}.values()))
    classes = rows_by_class(np.array([sample.label for sample in embedded.samples]))
    if len(classes) < ways:
        raise InputError(f"{data} has {len(classes)} {part} classes, too few for {ways}-way episodes; lower --ways")
    needed = max(shots) + queries
    if scarce := [f"{name} has {len(rows)}" for name, rows in classes.items() if len(rows) < needed]:
        raise InputError(
            f"an episode takes {needed} pictures a class, but {', '.join(scarce)}; lower --shots or --queries"
        )

    results = []
    for count in shots:
        rng = np.random.default_rng(seed)
        drawn = (draw_episode(list(classes.values()), ways, count + queries, rng) for _ in range(episodes))
        scores = np.array([_score(embedded.points, rows, count, engine.classes.temperature) for rows in drawn])
        (plain, updated), (plain_half, updated_half) = (scores.mean(0), Z_95 * scores.std(0, ddof=1) / episodes**0.5)
        results.append(
            {
                "shots": count,
                "accuracy": plain,
                "interval": [plain - plain_half, plain + plain_half],
                "accuracy_with_update": updated,
                "interval_with_update": [updated - updated_half, updated + updated_half],
            }
        )
    return {
        "split": part,
        "episodes": episodes,
        "ways": ways,
        "queries": queries,
        "classes": list(classes),
        "trained_on": sum(each in engine.card.trained_on for each in embedded.fingerprints),
        "results": results,
        "errors": embedded.faults,
    }


def _score(points: Floats, rows: Rows, shots: int, temperature: float) -> tuple[float, float]:
    """Accuracy by the support's means, and after the paper's update from the episode's own queries."""
    means, queries = points[rows[:, :shots]].mean(1), points[rows[:, shots:].ravel()]
    targets = np.arange(len(rows)).repeat(rows.shape[1] - shots)
    distances = distances_between(queries, means)
    weights = np.exp((distances.min(1, keepdims=True) - distances) / temperature)
    weights /= weights.sum(1, keepdims=True)
    moved = updated_means(means, np.full(len(rows), shots), weights.T @ queries, weights.sum(0))
    return np.mean(weights.argmax(1) == targets), np.mean(distances_between(queries, moved).argmin(1) == targets)
