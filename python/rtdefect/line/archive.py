"""Inspecting many coils, on this machine's cores or on a Dask cluster."""

import hashlib
import json
import logging
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rtdefect.data.pictures import find_files, is_clutter, natural_key
from rtdefect.errors import InputError, UnavailableError
from rtdefect.extras import require_extra
from rtdefect.files import StrPath, prepare_output, write_atomically
from rtdefect.line.coil import inspect_coil
from rtdefect.line.inspector import Line
from rtdefect.line.recordings import RECORDING_SUFFIXES, VIDEO_SUFFIXES
from rtdefect.line.workers import check_inspects
from rtdefect.progress import tracked
from rtdefect.runtime.engine import Engine
from rtdefect.runtime.startup import Placement, usable_cores
from rtdefect.runtime.storage import decode_opened, open_engine

log = logging.getLogger(__name__)

_this_thread = threading.local()  # each worker thread keeps its engine from one coil to the next


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides the frames. The engine travels as bytes, so no worker reads another."""

    path: Path
    content: bytes
    mm_per_px: float | None
    bit_depth: int | None
    device: int


@dataclass(frozen=True)
class Outcome:
    coil: str
    result: Path
    events: int
    rows_not_inspected: int
    alarms: int
    errors: list[str]
    was_done: bool  # by an earlier run

    @classmethod
    def of(cls, coil: str, result: Path, document: dict[str, Any], was_done: bool) -> "Outcome":
        counts = len(document["events"]), document["rows_not_inspected"], len(document["alarms"])
        return cls(coil, result, *counts, document["errors"], was_done)


def list_coils(archives: Sequence[Path]) -> dict[str, list[Path]]:
    """Each folder or video in an archive is one coil."""
    coils: dict[str, list[Path]] = {}
    for archive in archives:
        if not archive.is_dir():
            raise InputError(f"{archive} is not a folder; an archive holds a folder or a video for each coil")
        for entry in sorted(archive.absolute().iterdir(), key=lambda entry: natural_key(entry.name)):
            if paths := _frames_of(entry):
                if entry.name in coils:
                    raise InputError(f"two coils are named {entry.name}; rename one, or use two output folders")
                coils[entry.name] = paths
            elif entry.is_dir() and not is_clutter(entry.name):
                log.warning("%s holds no pictures or videos, and is left out", entry)
    if not coils:
        raise InputError(f"{archives[0]} holds no coils; it needs a folder or a video for each")
    return coils


def _frames_of(entry: Path) -> list[Path]:
    if is_clutter(entry.name):
        return []
    return (
        find_files(entry, RECORDING_SUFFIXES) if entry.is_dir() else [entry] * (entry.suffix.lower() in VIDEO_SUFFIXES)
    )


def inspect_archive(
    source: StrPath,
    archives: Sequence[Path],
    folder: Path,
    mm_per_px: float | None = None,
    *,
    threads: int | None = None,
    scheduler: str | None = None,
    bit_depth: int | None = None,
    device: int = 0,
) -> list[Outcome]:
    """Writes `folder/<engine id>/<coil>.json` as each coil ends, and skips those that are already there."""
    opened = open_engine(source)
    check_inspects(opened)
    job = Job(opened.path, opened.path.read_bytes(), mm_per_px, bit_depth, device)
    coils = list_coils(archives)
    results = {name: folder / opened.id / f"{name}.json" for name in coils}
    prepare_output(next(iter(results.values())))
    keys = {name: _key(job, paths) for name, paths in coils.items()}
    outcomes = {name: done for name in coils if (done := _earlier(name, results[name], keys[name]))}
    left = {name: paths for name, paths in coils.items() if name not in outcomes}
    workers = Placement.of(threads or usable_cores()).threads
    with closing(_on_cluster(job, left, scheduler) if scheduler else _on_threads(job, left, workers)) as finished:
        for name, document in tracked(finished, "Inspecting", len(left)):
            write_atomically(results[name], json.dumps({**document, "key": keys[name]}).encode())
            outcomes[name] = Outcome.of(name, results[name], document, False)
    return [outcomes[name] for name in coils]


def _key(job: Job, paths: list[Path]) -> str:
    """Changes with the settings, and when a frame is added, removed or written again."""
    statuses = ((path, path.stat()) for path in paths if path.exists())
    files = [(str(path), status.st_size, status.st_mtime_ns) for path, status in statuses]
    return hashlib.sha256(repr((job.mm_per_px, job.bit_depth, files)).encode()).hexdigest()[:16]


def _earlier(name: str, result: Path, key: str) -> Outcome | None:
    """A result with errors is made again: the frames may have been out of reach only for a while."""
    try:
        document = json.loads(result.read_bytes())
        is_done = document["key"] == key and not document["errors"]
        return Outcome.of(name, result, document, True) if is_done else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None


def _inspect(job: Job, paths: list[Path]) -> dict[str, Any]:
    if getattr(_this_thread, "job", None) != job:
        engine = Engine(decode_opened(job.content, job.path), Placement(1, job.device), job.bit_depth)
        _this_thread.engine, _this_thread.line, _this_thread.job = engine, Line(engine, job.mm_per_px), job
    _this_thread.line.restart()  # or a coil's alarms would depend on which went before it
    return inspect_coil(_this_thread.engine, _this_thread.line, paths).document()


def _on_threads(
    job: Job, coils: dict[str, list[Path]], count: int
) -> Generator[tuple[str, dict[str, Any]], None, None]:
    pool = ThreadPoolExecutor(count)
    try:
        names = {pool.submit(_inspect, job, paths): name for name, paths in coils.items()}
        for future in as_completed(names):
            yield names.pop(future), future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _on_cluster(
    job: Job, coils: dict[str, list[Path]], address: str
) -> Generator[tuple[str, dict[str, Any]], None, None]:
    require_extra("cluster", "a Dask cluster")
    import distributed

    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UnavailableError(f"no Dask scheduler answers at {address} ({error}); check the address") from error
    with client:
        # As a task's result, the engine is sent once, and made again if its worker dies; scattered data is not.
        shared = client.submit(replace, job, pure=False)
        names = {client.submit(_inspect, shared, paths, pure=False): name for name, paths in coils.items()}
        try:
            for future, document in distributed.as_completed(names, loop=client.loop, with_results=True):
                if isinstance(document, CancelledError):  # as it is when the scheduler is lost
                    raise document
                yield names.pop(future), document
        except (distributed.KilledWorker, CancelledError) as error:
            raise UnavailableError(f"the cluster gave up ({error}); run again to resume") from error
