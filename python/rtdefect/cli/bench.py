from typing import Annotated, Any

from typer import Option

from rtdefect.cli.options import Device, EngineOption, Json, Threads
from rtdefect.cli.output import print_json, print_table, say


def bench(
    source: EngineOption,
    batch: Annotated[list[int] | None, Option(metavar="N...", help="Batch sizes. [default: 1 8 32]")] = None,
    threads: Threads = None,
    peers: Annotated[bool, Option("--peers", help="Also time the stock export on other runtimes.")] = False,
    seconds: Annotated[float, Option(help="How long to time each row.")] = 1.0,
    device: Device = 0,
    as_json: Json = False,
) -> None:
    """Time an engine from frame to verdict."""
    from rtdefect.timing.latency import benchmark

    report = benchmark(source, batch or (1, 8, 32), threads, peers=peers, seconds=seconds, device=device)
    if as_json:
        print_json(report)
        return
    height_px, width_px = report["frame_px"]
    say(
        f"{report['engine']['backend']} {report['engine']['precision']}, {report['threads']} threads, "
        f"{width_px}x{height_px} frames; loaded in {report['load_ms']:.0f} ms"
    )
    for result in report["results"]:
        _print_batch(result)


def _print_batch(result: dict[str, Any]) -> None:
    rows = [{"name": "rtdefect", **result}]
    if "bare_backend" in result:
        rows.append({"name": "our network on the bare backend", **result["bare_backend"]})
    say("")
    print_table(
        (f"batch {result['batch']}", "p50 ms", "p99 ms", "worst ms", "frames/s"),
        (
            (
                row["name"],
                *(f"{row[key]:.3f}" for key in ("p50_ms", "p99_ms", "worst_ms")),
                f"{row['frames_per_s']:,.0f}",
            )
            for row in rows + result.get("peers", [])
        ),
    )
    say(
        f"first call {result['first_call_ms']:.3f} ms, after a pause {result['after_pause_ms']:.3f} ms; "
        f"process memory {result['memory_mb']:.0f} MB"
    )
    if "speedup" in result:
        say(f"{result['speedup']:.1f}x the fastest peer ({result['fastest_peer']})")
