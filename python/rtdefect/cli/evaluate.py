from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from rtdefect.cli.options import BitDepth, Data, Device, EngineOption, Json, Threads
from rtdefect.cli.output import exit_on, print_json, print_table, say
from rtdefect.errors import InputError
from rtdefect.evaluation import scoring
from rtdefect.evaluation.drift import score_drifts
from rtdefect.evaluation.episodes import evaluate_episodes
from rtdefect.extras import require_extra
from rtdefect.files import prepare_output
from rtdefect.runtime.engine import Engine, load


def evaluate(
    data: Data,
    source: EngineOption,
    split: Annotated[
        scoring.SplitChoice, Option(help="auto is DATA's own test part, or all of it if it has none.")
    ] = "auto",
    report: Annotated[Path | None, Option(metavar="OUT.html", help="Also write a page of the evidence.")] = None,
    drift: Annotated[bool, Option("--drift", help="Also score each camera drift. A report always does.")] = False,
    episodes: Annotated[int | None, Option(help="Score this many few-shot episodes instead; 1000 if bare.")] = None,
    ways: Annotated[int, Option(help="Classes in an episode.")] = 5,
    shots: Annotated[list[int] | None, Option(metavar="K...", help="Pictures to learn from. [default: 1 5]")] = None,
    queries: Annotated[int, Option(help="Pictures per class to classify in an episode.")] = 15,
    seed: Annotated[int, Option(help="Decides the episodes.")] = 0,
    threads: Threads = None,
    bit_depth: BitDepth = None,
    device: Device = 0,
    as_json: Json = False,
) -> None:
    """Score an engine on labelled pictures."""
    if episodes is not None and (report or drift):
        raise InputError("--report and --drift score the engine's own classes; leave out --episodes")
    if episodes is None and (shots or (ways, queries, seed) != (5, 15, 0)):
        raise InputError("--ways, --shots, --queries and --seed shape few-shot episodes; add --episodes")
    if report:
        require_extra("report", "a report")
        prepare_output(report, data, source)
    with load(source, threads, bit_depth=bit_depth, device=device) as engine:
        if episodes is None:
            summary = _score(engine, data, split, report, drift)
        else:
            summary = evaluate_episodes(engine, data, episodes, ways, shots or (1, 5), queries, split, seed)
    if as_json:
        print_json(summary)
    elif episodes is not None:
        _print_episodes(summary)
    else:
        _print_scores(summary)
    exit_on(summary["errors"])


def _score(engine: Engine, data: Path, split: scoring.SplitChoice, report: Path | None, drift: bool) -> dict[str, Any]:
    evaluation = scoring.evaluate(engine, data, split)
    drifts = score_drifts(engine, evaluation) if report or drift else {}
    if report:
        from rtdefect.report.evaluation import write_report

        write_report(engine, evaluation, drifts, report)
    return {**evaluation.summary(), "drift": {name: asdict(score) for name, score in drifts.items()}}


def _print_scores(summary: dict[str, Any]) -> None:
    keys = ("precision", "recall", "f1")
    rows = ((name, s["pictures"], *(f"{s[key]:.1%}" for key in keys)) for name, s in summary["classes"].items())
    print_table(("class", "pictures", *keys), rows)
    low, high = summary["accuracy_interval"]
    say(
        f"accuracy {summary['accuracy']:.2%} (95% interval {low:.1%} to {high:.1%}) on {summary['pictures']} pictures; "
        f"calibration error {summary['calibration_error']:.3f}; {summary['unknown_share']:.1%} flagged unknown"
    )
    if detection := summary["detection"]:
        say("{found:.1%} of defects found, {false_alarms:.1%} false alarms, AUROC {auroc:.3f}".format(**detection))
    if summary["drift"]:
        print_table(("drift", "accuracy"), ((name, f"{s['accuracy']:.1%}") for name, s in summary["drift"].items()))
    if summary["trained_on"]:
        others = summary["accuracy_untrained"]
        rest = "" if others is None else f", and scores {others:.2%} on the others"
        cure = "; --split test scores held-out pictures only" if summary["split"] == "all" else ""
        say(f"the model trained on {summary['trained_on']} of them{rest}{cure}")
    for name, other in summary["other_classes"].items():
        say(
            f"{name} is not a class of this engine: {other['unknown_share']:.0%} of {other['pictures']} flagged unknown"
        )


def _print_episodes(summary: dict[str, Any]) -> None:
    def cell(result: dict[str, Any], suffix: str) -> str:
        low, high = result[f"interval{suffix}"]
        return f"{100 * result[f'accuracy{suffix}']:.2f} +- {50 * (high - low):.2f}"

    say(f"{summary['episodes']} {summary['ways']}-way episodes over {len(summary['classes'])} classes; 95% intervals")
    rows = ((result["shots"], cell(result, ""), cell(result, "_with_update")) for result in summary["results"])
    print_table(("shots", "accuracy %", "with the update %"), rows)
    if summary["trained_on"]:
        say(f"the model trained on {summary['trained_on']} of these pictures, so this flatters it")
