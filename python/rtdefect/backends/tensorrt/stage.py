"""A TensorRT plan as a stage of the device pipeline. This file is all that only TensorRT can run."""

from rtdefect.backends.tensorrt.library import Library
from rtdefect.errors import FormatError, InferenceError, UnavailableError
from rtdefect.runtime.device_memory import Enqueue
from rtdefect.runtime.device_pipeline import Binding
from rtdefect.runtime.engine_file import Stage


class PlanStage:
    def __init__(self, library: Library, stage: Stage, plan: bytes) -> None:
        """Only with a GPU current: without one, TensorRT crashes the process."""
        self._library = library
        self._stage = stage
        self._scratch: int | None = None
        self._runtime = library.trt.Runtime(library.logger)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise FormatError(f"{library.release} cannot load the plan: {library.take_errors()}")

    def bind(self, binding: Binding) -> Enqueue:
        """A context for each batch size, since a CUDA graph freezes its context's shapes and addresses."""
        trt, scratch_bytes = self._library.trt, self._engine.device_memory_size_v2
        context = self._engine.create_execution_context(trt.ExecutionContextAllocationStrategy.USER_MANAGED)
        if context is None:
            raise UnavailableError(
                f"TensorRT has no room for another context on the GPU: {self._library.take_errors()}"
            )
        self._check(context.set_optimization_profile_async(binding.bucket, binding.stream))
        self._scratch = self._scratch or binding.resources.buffer(scratch_bytes)  # the contexts share one stream
        context.set_device_memory(self._scratch, scratch_bytes)
        for name in self._stage.inputs:
            self._check(context.set_input_shape(name, (binding.batch, *binding.shapes[name])))
        for name in self._stage.inputs + self._stage.outputs:
            if tuple(context.get_tensor_shape(name)) != (binding.batch, *binding.shapes[name]):
                raise FormatError(f"the plan's tensor {name} does not fit its buffer; rebuild the engine")
            self._check(context.set_tensor_address(name, binding.addresses[name]))
        return lambda: self._check(context.execute_async_v3(binding.stream))

    def _check(self, succeeded: bool) -> None:
        if not succeeded:
            raise InferenceError(f"TensorRT failed: {self._library.take_errors()}")
