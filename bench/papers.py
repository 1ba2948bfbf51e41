"""Reruns the papers' tables, and prints them as Markdown. An interrupted run resumes.

    python -m bench.papers DATA [--budget quick|full] [--seeds N] [--only TEXT] [--out runs/papers]

Latency is timed last, when nothing is training.
"""

import argparse
import csv
import hashlib
import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

import rtdefect
from bench.paper_rows import FULL, QUICK, TABLES
from rtdefect.data.dataset import read_dataset
from rtdefect.data.split import shuffled
from rtdefect.data.survey import distinct, survey
from rtdefect.evaluation.episodes import evaluate_episodes
from rtdefect.evaluation.scoring import evaluate
from rtdefect.export.run import export
from rtdefect.files import write_atomically
from rtdefect.models.checkpoint import load_checkpoint
from rtdefect.timing.clock import time_in_turns
from rtdefect.timing.latency import camera_frames
from rtdefect.training.options import OdnetOptions
from rtdefect.training.run import train

SCORES = ("accuracy", "precision", "recall", "f1")
SHOTS = (1, 5, 10, 15)


def data_of(row, root, out):
    """The Lie-group paper's 50/30/20 split is written as a manifest."""
    name, _, shares = row.data.partition(" ")
    if not shares:
        return root / name
    if not (path := out / f"{name}.csv").exists():
        pictures = sorted(shuffled(distinct(survey(read_dataset(root / name), None)), 0), key=lambda p: p.label)
        parts = ["train", "val"] * 3 + ["train", "test"] * 2
        rows = [(p.sample.path.resolve(), p.label, parts[index % 10]) for index, p in enumerate(pictures)]
        csv.writer(text := io.StringIO()).writerows([("path", "label", "split"), *rows])
        write_atomically(path, text.getvalue().encode())
    return path


def run(row, budget, seed, root, out):
    """Rows with the same options share one run. Returns its scores and its model."""
    options = row.kind(**{"preset": "paper", "seed": seed, **budget[row.kind], **row.settings})
    stem = out / hashlib.sha256(repr((row.data, options)).encode()).hexdigest()[:12]
    checkpoint, model, record = (stem.with_suffix(suffix) for suffix in (".safetensors", ".onnx", ".json"))
    if not record.exists():
        data = data_of(row, root, out)
        if not checkpoint.exists():
            train(data, checkpoint, options)
        export(checkpoint, model)
        write_atomically(record, json.dumps(size_of(checkpoint) | scores_of(row, model, data)).encode())
    return json.loads(record.read_text()), model


def size_of(path):
    """Without the whitening, which stands in for the papers' linear layer or class means."""
    checkpoint = load_checkpoint(path)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        checkpoint.network(torch.zeros(1, *checkpoint.card.frames.shape))
    parameters = sum(each.numel() for each in checkpoint.network.parameters() if each.requires_grad)
    return {"parameters": parameters, "multiply_adds": counter.get_total_flops() // 2}


def scores_of(row, model, data):
    with rtdefect.load(model) as engine:
        if row.kind is not OdnetOptions:
            summary = evaluate(engine, data, "test").summary()
            return {key: summary[key] for key in SCORES}
        shots = SHOTS if row.data == "strip20.csv" else SHOTS[:2]
        return {
            f"{ways}-way {result['shots']}-shot": result["accuracy"]
            for ways in (3, 5)
            for result in evaluate_episodes(engine, data, ways=ways, shots=shots, queries=10)["results"]
        }


def latency_ms(model):
    with rtdefect.load(model, 1) as engine:
        return time_in_turns([partial(engine.predict, camera_frames(engine, 1)[0])], 0.3)[0].p50_ms


def cell(records, key):
    values = [100 * record[key] for record in records]
    return f"{np.mean(values):.1f}" + (f" ± {np.std(values, ddof=1):.1f}" if len(values) > 1 else "")


def print_table(title, results):
    is_few_shot = results[0][0].kind is OdnetOptions
    keys = ("5-way 1-shot", "5-way 5-shot") if is_few_shot else SCORES
    print(f"\n### {title}\n")
    print(
        "| Row | Paper |", " | ".join(key.capitalize() for key in keys), "| Parameters (M) | Multiply-adds (M) | ms |"
    )
    print("|---" * (len(keys) + 5) + "|")
    for row, records, model in results:
        sizes = f"{records[0]['parameters'] / 1e6:.3f} | {records[0]['multiply_adds'] / 1e6:.0f}"
        scores = " | ".join(cell(records, key) for key in keys)
        print(f"| {row.name} | {row.theirs} | {scores} | {sizes} | {latency_ms(model):.2f} |")
    if is_few_shot and f"3-way {SHOTS[-1]}-shot" in (records := results[0][1])[0]:
        print(f"\n| {results[0][0].name} |", " | ".join(f"{count}-shot" for count in SHOTS), "|\n" + "|---" * 5 + "|")
        for ways in (3, 5):
            print(f"| {ways}-way |", " | ".join(cell(records, f"{ways}-way {count}-shot") for count in SHOTS), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--budget", choices=("quick", "full"), default="quick")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", default="", help="the rows whose table or name holds this text")
    parser.add_argument("--out", type=Path, default=Path("runs/papers"))
    arguments = parser.parse_args()
    budget = QUICK if arguments.budget == "quick" else FULL
    arguments.out.mkdir(parents=True, exist_ok=True)
    tables = {}
    for title, rows in TABLES.items():
        for row in (row for row in rows if arguments.only in f"{title} {row.name}"):
            runs = [run(row, budget, seed, arguments.data, arguments.out) for seed in range(arguments.seeds)]
            tables.setdefault(title, []).append((row, [record for record, _ in runs], runs[0][1]))
    print(f"Budget: {arguments.budget}. Seeds: {arguments.seeds}.")
    for title, results in tables.items():
        print_table(title, results)


if __name__ == "__main__":
    main()
