"""What `rtdefect info` says about a file. Nothing is run, so it works for another machine's engine too."""

from dataclasses import asdict
from typing import Any

from rtdefect.errors import UnavailableError
from rtdefect.runtime.card import Card
from rtdefect.runtime.startup import choose_program
from rtdefect.runtime.storage import Opened


def summarise(opened: Opened) -> dict[str, Any]:
    engine, table = opened.content, opened.content.card.classes
    try:
        program, obstacle = choose_program(opened), None
    except UnavailableError as error:
        program, obstacle = engine.programs[0], str(error)
    return {
        "id": opened.id,
        "family": engine.card.family,
        "backend": program.backend,
        "precision": program.precision,
        "target": program.target or None,
        "convolutions": program.convolutions,
        "stages": len(program.stages),
        "programs": [each.name for each in engine.programs],
        "cannot_run_here": obstacle,
        "frames": asdict(engine.card.frames),
        "window": _window(engine.card),
        "classes": list(table.names),
        "codes": {row.name: row.code for row in table.rows},
        "pictures": {row.name: row.count for row in table.rows},
        "ok_class": table.ok_class if table.ok_index >= 0 else None,
        "metric": table.metric,
        "embedding_width": table.width,
        "unknown_rate": table.unknown_rate,
        "training": {key: value for key, value in engine.card.training.items() if key != "curves"},
        "build": engine.build,
    }


def _window(card: Card) -> dict[str, float] | None:
    if card.window is None:
        return None
    return {
        "size_px": card.frames.trained_height_px,
        "stride_px": card.window.stride_px * card.window.shrink,
        "false_alarm_rate": card.window.false_alarm_rate,
        "false_alarms_on_held_out_frames": card.window.false_alarms(card.classes),
    }
