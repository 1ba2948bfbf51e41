"""Exporting a checkpoint, and proving that the file gives its answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from rtdefect.backends.onnxruntime import open_session
from rtdefect.data.dataset import read_samples
from rtdefect.data.frames import is_blank
from rtdefect.data.pictures import Pixels
from rtdefect.errors import VerificationError
from rtdefect.export.folds import folded
from rtdefect.export.tracing import trace
from rtdefect.files import StrPath, prepare_output, write_atomically
from rtdefect.models.checkpoint import Checkpoint, load_checkpoint
from rtdefect.progress import tracked
from rtdefect.runtime.card import EMBEDDING, INPUT
from rtdefect.runtime.classes import Floats, distances_between, to_points
from rtdefect.runtime.model_file import ModelRecord, encode_model
from rtdefect.runtime.selftest import TOLERANCES, SelfTest, probe_frames, relative_error
from rtdefect.runtime.startup import usable_cores
from rtdefect.runtime.storage import check_overwrite
from rtdefect.scanning.cells import decisive_windows

_BATCH = 16
_TIE = 1e-4  # distances this close, relatively, are decided by rounding


@dataclass(frozen=True)
class Comparison:
    pictures: int  # real ones; the generated probes are always compared too
    embedding_error: float  # the largest, as a share of the embeddings' spread


def export(checkpoint_path: StrPath, output: StrPath, check: StrPath | None = None, force: bool = False) -> Comparison:
    """Writes the model only if it matches the checkpoint, from pixels to verdict."""
    output = Path(output)
    checkpoint = load_checkpoint(Path(checkpoint_path))
    card = checkpoint.card
    prepare_output(output, checkpoint_path)
    check_overwrite(output, card.classes.labels_by_code, force)
    paths = [sample.path for sample in read_samples(check, card.classes.ok_class)] if check else []

    probes = probe_frames(*card.frames.shape)
    self_test = SelfTest(_points(checkpoint, probes), TOLERANCES["fp32"])
    model = encode_model(trace(folded(checkpoint.network), torch.from_numpy(probes)), ModelRecord(card, self_test))
    error = compare(checkpoint, model, paths)
    write_atomically(output, model)
    return Comparison(len(paths), error)


def compare(checkpoint: Checkpoint, model: bytes, paths: list[Path]) -> float:
    """Runs the whole file, head included, beside torch and the decision kernel."""
    card, table = checkpoint.card, checkpoint.card.classes
    session = open_session(model, usable_cores())
    all_ours, all_theirs = [], []
    for names, frames in _batches(checkpoint, paths):
        points = _points(checkpoint, frames)
        verdicts = table.reject(table.decide_points(points), [row for row, grey in enumerate(frames) if is_blank(grey)])
        outputs, codes, unknown, scores = session.run([EMBEDDING, "codes", "unknown", "scores"], {INPUT: frames})
        nearest_two = np.sort(distances_between(points, table.means))[:, :2]
        is_tie = (np.ptp(nearest_two, axis=1) < _TIE * nearest_two[:, 0]) | (abs(verdicts["novelty"] - 1) < _TIE)
        flipped = ((codes != verdicts["code"]) | (unknown != verdicts["unknown"])) & ~is_tie
        differs = flipped | ~(abs(scores - verdicts["score"]) < 0.01)
        if differs.any():
            raise _mismatch(f"its verdict on {names[differs.argmax()]} differs")
        all_ours.append(to_points(outputs, table.metric))
        all_theirs.append(points)
    error = relative_error(np.concatenate(all_ours), np.concatenate(all_theirs))
    if error > TOLERANCES["fp32"]:
        raise _mismatch(f"its embeddings differ by {error:.2%} ({card.family})")
    return error


def _batches(checkpoint: Checkpoint, paths: list[Path]) -> Iterator[tuple[list[str], Pixels]]:
    network, card, spec = checkpoint.network, checkpoint.card, checkpoint.card.frames
    probes = probe_frames(*spec.shape)
    for frames in (probes[:1], probes):
        yield ["a generated frame"] * len(frames), frames
    for start in tracked(range(0, len(paths), _BATCH), "Comparing"):
        chunk = paths[start : start + _BATCH]
        frames = decisive_windows(network.blocks, chunk, card) if card.window else spec.prepare_all(chunk)
        yield [str(path) for path in chunk], frames


@torch.no_grad()
def _points(checkpoint: Checkpoint, frames: Pixels) -> Floats:
    return checkpoint.network.points(torch.from_numpy(frames)).numpy()


def _mismatch(detail: str) -> VerificationError:
    return VerificationError(
        f"the exported model does not match the checkpoint: {detail}. Nothing was written; "
        "update torch, onnxscript and onnxruntime, and export again"
    )
