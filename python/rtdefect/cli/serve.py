import os
from pathlib import Path
from typing import Annotated

from typer import Option

from rtdefect.cli.options import BitDepth, Device, MmPerPx, Threads
from rtdefect.extras import require_extra


def serve(
    sources: Annotated[list[str], Option("--engine", metavar="X", help="An engine to serve. May be repeated.")],
    port: Annotated[int, Option(help="For HTTP; 0 takes any free one.")] = 8000,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    token_file: Annotated[Path | None, Option(help="Holds the token. [default: $RTDEFECT_TOKEN]")] = None,
    modbus_port: Annotated[int | None, Option(help="Also answer a PLC over Modbus TCP.")] = None,
    modbus_host: Annotated[str | None, Option(help="[default: --host]")] = None,
    modbus_allow: Annotated[list[str] | None, Option(help="A PLC's address or network. May be repeated.")] = None,
    mm_per_px: MmPerPx = None,
    threads: Threads = None,
    bit_depth: BitDepth = None,
    device: Device = 0,
) -> None:
    """Serve engines over the Open Inference Protocol. SIGHUP reloads them, and SIGTERM drains."""
    require_extra("serve", "serving")
    from rtdefect.serve import server

    token = token_file.read_text("utf-8-sig", "replace").strip() if token_file else os.environ.get("RTDEFECT_TOKEN")
    listening = server.Listening(host, port, token, modbus_host, modbus_port, modbus_allow or ())
    server.serve(sources, listening, mm_per_px=mm_per_px, threads=threads, bit_depth=bit_depth, device=device)
