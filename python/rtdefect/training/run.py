"""From DATA to a checkpoint, for any method."""

import hashlib
import logging
import time
from dataclasses import asdict, replace
from pathlib import Path

import torch

from rtdefect.data.split import Splits
from rtdefect.files import StrPath, prepare_output, write_atomically
from rtdefect.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from rtdefect.report.plots import loss_curves
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import ClassTable
from rtdefect.runtime.fitting import TableSettings, assign_codes
from rtdefect.runtime.storage import open_engine
from rtdefect.training.corpus import read_splits
from rtdefect.training.lie import LieTraining
from rtdefect.training.loop import Loop
from rtdefect.training.method import Method, training_device
from rtdefect.training.odnet import OdnetTraining
from rtdefect.training.options import LieOptions, OdnetOptions, Options, SokdOptions
from rtdefect.training.sokd import Sokd
from rtdefect.training.windows import WindowTraining

log = logging.getLogger(__name__)

_METHODS: dict[type[Options], type[Method]] = {SokdOptions: Sokd, OdnetOptions: OdnetTraining, LieOptions: LieTraining}


def train(data: StrPath, output: StrPath, options: Options) -> Card:
    """Trains the method that `options` belongs to. Called again after an interruption, it resumes."""
    started_s, output = time.monotonic(), Path(output)
    prepare_output(output, data)
    previous = table_of(options.codes_from) if options.codes_from else None
    splits, options = read_splits(data, options)
    torch.manual_seed(options.seed)
    kind = WindowTraining if options.window is not None else _METHODS[type(options)]
    method = kind(splits, options)  # type: ignore[arg-type]
    method.to(training_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    log.info("training on %s", method.device)
    resume_path = output.with_name(f"{output.name}.resume")
    progress = Loop(method, options, run_hash(splits, options), resume_path).run()
    notes = {
        "preset": options.preset,
        "architecture": asdict(method.architecture),
        "epochs": progress.epoch,
        "best_epoch": progress.best_epoch,
        "schedule": options.schedule,
        "seed": options.seed,
        **method.finish(),
        "curves": progress.curves,
    }
    codes, next_code = assign_codes(method.names, previous)
    card = method.card(TableSettings(method.names, codes, next_code, options.ok_class, options.unknown_rate))
    card = replace(card, training={**notes, **card.training, "seconds": round(time.monotonic() - started_s)})
    save_checkpoint(Checkpoint(method.architecture, method.network, card), output)
    write_atomically(curves_path(output), loss_curves(progress.curves).encode())
    resume_path.unlink(missing_ok=True)
    return card


def table_of(source: Path) -> ClassTable:
    return (load_checkpoint(source) if source.suffix == ".safetensors" else open_engine(source).content).card.classes


def curves_path(checkpoint: Path) -> Path:
    return checkpoint.with_name(f"{checkpoint.name.removesuffix('.safetensors')}.curves.svg")


def run_hash(splits: Splits, options: object) -> str:
    pictures = [(p.fingerprint, p.label, p.sample.boxes) for p in splits.train + splits.val]
    return hashlib.sha256(repr((options, pictures)).encode()).hexdigest()
