"""Stands in for the part of TensorRT that needs a GPU, so that all around it can run.

A real plan is built as usual. "Running" it runs the typed graph that it was built from, on the simulator's
stream. Every name is looked up in the real bindings as well.
"""

import numpy as np
import tensorrt_rtx as real

from rtdefect.backends.onnxruntime import open_session
from tests.gpu.simulator import view


class Double:
    real_type = None

    def __getattribute__(self, name):
        assert name.startswith("_") or hasattr(type(self).real_type, name), f"TensorRT has no {name}"
        return super().__getattribute__(name)


class Runtime(Double):
    real_type = real.Runtime

    def __init__(self, graphs_by_plan, simulator):
        self._graphs, self._simulator = graphs_by_plan, simulator

    def deserialize_cuda_engine(self, plan):
        graph, profiles = self._graphs.get(bytes(plan), (None, None))
        return graph and Engine(open_session(graph, 1), profiles, self._simulator)


class Engine(Double):
    real_type = real.ICudaEngine

    def __init__(self, session, profiles, simulator):
        self._session, self._profiles, self._simulator = session, profiles, simulator

    device_memory_size_v2 = 4096

    def create_execution_context(self, strategy):
        return Context(self._session, self._profiles, self._simulator)


class Context(Double):
    real_type = real.IExecutionContext

    def __init__(self, session, profiles, simulator):
        self._session, self._profiles, self._simulator = session, profiles, simulator
        self._ports = {port.name: port for port in (*session.get_inputs(), *session.get_outputs())}
        self._addresses, self._batch = {}, None

    def set_optimization_profile_async(self, index, stream):
        self._batch = self._profiles[index][1]
        return True

    def set_device_memory(self, address, size):
        assert len(self._simulator.allocations[address][0]) >= size

    def set_input_shape(self, name, shape):
        return tuple(shape) == self.get_tensor_shape(name)

    def get_tensor_shape(self, name):
        return (self._batch, *self._ports[name].shape[1:])

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        dtypes = {name: np.uint8 if "uint8" in port.type else np.float32 for name, port in self._ports.items()}
        arrays = {name: view(self._addresses[name], self.get_tensor_shape(name), dtypes[name]) for name in self._ports}

        def work():
            results = self._session.run(None, {port.name: arrays[port.name] for port in self._session.get_inputs()})
            for port, result in zip(self._session.get_outputs(), results, strict=True):
                arrays[port.name][:] = result

        self._simulator.enqueue(stream, work)
        return True
