"""The floor under an engine: the resize and its own graphs on the bare backend, with no checks and no verdict."""

from collections.abc import Callable
from functools import partial

from rtdefect.data.frames import resize
from rtdefect.data.pictures import Pixels
from rtdefect.runtime.device_pipeline import DevicePipeline
from rtdefect.runtime.engine import Engine
from rtdefect.runtime.host_pipeline import Bucket
from rtdefect.runtime.window_pipeline import WindowPipeline


def bare_backend(engine: Engine, frames: Pixels) -> Callable[[], object]:
    spec = engine.card.program_input
    pipeline = engine.pipeline.blocks if isinstance(engine.pipeline, WindowPipeline) else engine.pipeline
    if isinstance(pipeline, DevicePipeline):  # as trtexec times a plan: no resize and no upload
        return partial(pipeline.replay, len(frames))
    bucket = Bucket(engine.program, spec, len(frames), engine.placement.threads)
    pairs = list(zip(frames, bucket.slots, strict=True))

    def call() -> object:
        for frame, slot in pairs:
            resize(frame, spec.height_px, spec.width_px, slot)
        return bucket.run()

    return call
