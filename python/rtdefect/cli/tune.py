from pathlib import Path
from typing import Annotated

from typer import Option

from rtdefect.cli.options import BitDepth, Data, Force, Json, Output
from rtdefect.cli.output import print_json, print_table, say
from rtdefect.data.samples import OK_CLASS
from rtdefect.extras import require_extra
from rtdefect.training.options import Options


def tune(
    data: Data,
    output: Output,
    minutes: Annotated[float, Option(help="The time budget.")] = 30,
    max_latency_ms: Annotated[float | None, Option(help="Keep the most accurate engine within this.")] = None,
    threads: Annotated[int | None, Option(help="The threads that the line will give the engine.")] = None,
    pretrained: Annotated[bool, Option(help="Also try ImageNet backbones, which are downloaded.")] = True,
    seed: Annotated[int, Option(help="Decides the split and the first weights.")] = 0,
    ok_class: Annotated[str, Option(help="The class that is defect-free surface.")] = OK_CLASS,
    codes_from: Annotated[Path | None, Option(help="Keep this engine's codes. [default: the output's]")] = None,
    bit_depth: BitDepth = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Try several networks and precisions, and keep the fastest that is as accurate as the best."""
    options = Options(seed=seed, bit_depth=bit_depth, ok_class=ok_class, codes_from=codes_from)
    require_extra("train", "tuning")
    from rtdefect.tuning import run

    result = run.tune(
        data,
        output,
        options,
        minutes=minutes,
        max_latency_ms=max_latency_ms,
        threads=threads,
        pretrained=pretrained,
        force=force,
    )
    if as_json:
        keys = ("name", "latency_ms", "accuracy", "clean_accuracy")
        entrants = [{key: getattr(entrant, key) for key in keys} for entrant in result.entrants]
        print_json({"chosen": result.chosen.name, "entrants": entrants, "plot": str(result.plot)})
        return
    rows = ((e.name, f"{e.latency_ms:.3f}", f"{e.clean_accuracy:.1%}", f"{e.accuracy:.1%}") for e in result.entrants)
    print_table(("engine", "ms", "validation", "with camera drift"), rows)
    say(f"wrote {output} ({result.chosen.name}) and {result.plot}")
