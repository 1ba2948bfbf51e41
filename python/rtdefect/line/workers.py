"""The threads that examine bands, each with a copy of the program."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

from rtdefect.errors import InputError
from rtdefect.line.findings import INFERENCE_FAILED, Findings, examine, unexamined
from rtdefect.runtime.pipeline import Pipeline
from rtdefect.runtime.startup import Placement, choose_program, open_pipeline
from rtdefect.runtime.storage import Opened
from rtdefect.runtime.window_pipeline import WindowPipeline
from rtdefect.scanning.bands import Band

log = logging.getLogger(__name__)


def check_inspects(opened: Opened) -> None:
    table = opened.content.card.classes
    if table.ok_index < 0:
        raise InputError(
            f"{opened.path.name} has no class for clean surface ({table.ok_class}), so it would call all of a strip "
            f"defective; train with --window, or enrol clean pictures: rtdefect enroll --name {table.ok_class}"
        )


class Workers:
    """A band per thread scales better than splitting each layer, and shares out the shrinking too."""

    def __init__(self, opened: Opened, placement: Placement, in_background: bool) -> None:
        check_inspects(opened)
        self.opened = opened
        self.card = opened.content.card
        self.grid = self.card.grid
        if not self.card.window:
            log.warning("%s was not trained with --window, so it runs tile by tile, which is slower", opened.path.name)
        program = choose_program(opened)
        self.count = min(placement.threads, 2) if program.backend == "tensorrt" else placement.threads
        self._idle: SimpleQueue[Pipeline] = SimpleQueue()
        for _ in range(self.count):
            pipeline = open_pipeline(program, self.card, Placement(1, placement.device))
            self._idle.put(pipeline.blocks if isinstance(pipeline, WindowPipeline) else pipeline)
        self._pool = ThreadPoolExecutor(self.count, "rtdefect-line") if in_background or self.count > 1 else None

    def start(self, band: Band) -> Findings | Future[Findings]:
        return self._pool.submit(self._examine, band) if self._pool else self._examine(band)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().close()

    def _examine(self, band: Band) -> Findings:
        pipeline = self._idle.get()
        try:
            return examine(band, pipeline.outputs, self.grid, self.card.classes)
        except Exception as error:  # whatever it was, these rows must be answered for
            return unexamined(band, self.grid, INFERENCE_FAILED, str(error) or type(error).__name__)
        finally:
            self._idle.put(pipeline)
