"""A real Dask scheduler and workers, on loopback only."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

_SCHEDULER = """
import asyncio, sys, distributed
async def main():
    async with distributed.Scheduler(
        host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0", scheduler_file=sys.argv[1]
    ) as scheduler:
        await scheduler.finished()
asyncio.run(main())
"""
_WORKER = """
import asyncio, sys, distributed, rtdefect.line.archive
async def main():
    async with distributed.Worker(
        sys.argv[1], host="127.0.0.1", nthreads=1, dashboard=False, dashboard_address="127.0.0.1:0",
        local_directory=sys.argv[2],
    ) as worker:
        print(flush=True)
        await worker.finished()
asyncio.run(main())
"""


@contextmanager
def cluster(folder, workers):
    with ExitStack() as stack:

        def start(script, *arguments):
            command = [sys.executable, "-c", script, *arguments]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            return process

        (notice := folder / "scheduler.json").unlink(missing_ok=True)
        scheduler = start(_SCHEDULER, notice)
        while not (notice.exists() and notice.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.02)
        address = json.loads(notice.read_text())["address"]
        processes = [start(_WORKER, address, folder) for _ in range(workers)]
        assert all(process.stdout.readline() for process in processes)
        yield address, processes
