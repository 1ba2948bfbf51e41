"""What `rtdefect info` says about a file. Nothing is run, so it works for another machine's engine too."""

from dataclasses import asdict
from typing import Any

from rtdefect.errors import UnavailableError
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
