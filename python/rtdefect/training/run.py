"""From DATA to a checkpoint, for any method."""

import hashlib
import logging
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from rtdefect.files import StrPath, prepare_output
from rtdefect.models.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from rtdefect.runtime.card import Card
from rtdefect.runtime.classes import ClassTable
from rtdefect.runtime.fitting import Labelled, TableSettings, assign_codes, fit_table
from rtdefect.runtime.storage import open_engine
from rtdefect.training.corpus import Corpus, Part, read_splits
from rtdefect.training.lie import LieTraining
from rtdefect.training.loop import Loop
from rtdefect.training.method import Method, training_device
from rtdefect.training.odnet import OdnetTraining
from rtdefect.training.options import LieOptions, OdnetOptions, Options, SokdOptions
from rtdefect.training.sokd import Sokd

log = logging.getLogger(__name__)

_METHODS: dict[type[Options], type[Method]] = {SokdOptions: Sokd, OdnetOptions: OdnetTraining, LieOptions: LieTraining}


def train(data: StrPath, output: StrPath, options: Options) -> Card:
    """Trains the method that `options` belongs to. Called again after an interruption, it resumes."""
    started_s, output = time.monotonic(), Path(output)
    prepare_output(output, data)
    previous = _table_of(options.codes_from) if options.codes_from else None
    splits = read_splits(data, options)
    torch.manual_seed(options.seed)
    method = _METHODS[type(options)](splits, options)  # type: ignore[arg-type, call-arg]
    method.to(training_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    corpus = method.corpus
    log.info(
        "%d classes; %d pictures to train, %d to validate and %d to test; input %dx%d, on %s",
        *(len(part) for part in (corpus.names, corpus.train, corpus.val, corpus.test)),
        *corpus.spec.shape[::-1],
        method.device,
    )
    resume_path = output.with_name(f"{output.name}.resume")
    progress = Loop(method, options, _run_hash(corpus, options), resume_path).run()
    notes = {
        "preset": options.preset,
        "architecture": asdict(method.architecture),
        "epochs": method.epochs,
        "best_epoch": progress.best_epoch,
        "schedule": options.schedule,
        "seed": options.seed,
        **method.finish(),
        "curves": progress.curves,
    }
    card = _card(method, options, previous)
    card = replace(card, training={**notes, **card.training, "seconds": round(time.monotonic() - started_s)})
    save_checkpoint(Checkpoint(method.architecture, method.network, card), output)
    resume_path.unlink(missing_ok=True)
    return card


def _table_of(source: Path) -> ClassTable:
    return (load_checkpoint(source) if source.suffix == ".safetensors" else open_engine(source).content).card.classes


def _run_hash(corpus: Corpus, options: Options) -> str:
    pictures = [(p.fingerprint, p.label) for part in (corpus.train, corpus.val) for p in part.pictures]
    return hashlib.sha256(repr((options, pictures)).encode()).hexdigest()


def _card(method: Method, options: Options, previous: ClassTable | None) -> Card:
    corpus = method.corpus

    def labelled(part: Part) -> Labelled:
        return Labelled(method.infer(method.network.points, part.frames).cpu().numpy(), part.targets)

    settings = TableSettings(
        corpus.names, *assign_codes(corpus.names, previous), options.ok_class, options.unknown_rate
    )
    held_out = {name: labelled(part) for name, part in (("val", corpus.val), ("test", corpus.test)) if len(part)}
    table = fit_table(labelled(corpus.train), held_out["val"], method.network.metric, settings)
    scores: dict[str, object] = {"train_pictures": len(corpus.train)}
    for name, part in held_out.items():
        scores[f"{name}_pictures"] = len(part.targets)
        scores[f"{name}_accuracy"] = float(np.mean(table.decide_points(part.points)["nearest"] == part.targets))
    fingerprints = (part.fingerprints for part in (corpus.train, corpus.val, corpus.test))
    return Card(method.family, corpus.spec, table, scores, *fingerprints)
