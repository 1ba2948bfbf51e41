"""Every build of the kernels behind one face, host arrays in and out, so that one test body covers them all."""

import numpy as np

from rtdefect import ops
from rtdefect.ops import _cpu, cpu, cuda
from rtdefect.ops.device_arrays import DeviceArray


class Cpu:
    def __init__(self, name, monkeypatch):
        monkeypatch.setattr(cpu, "kernels", lambda: _cpu.RUNNABLE[name])

    attention = staticmethod(ops.intrinsic_mean_attention)
    log_distance = staticmethod(ops.log_distance)

    def decide(self, table, queries):
        return table.decide(queries)


class Cuda:
    """Subclasses say how an array gets to the GPU and back."""

    def attention(self, x):
        return self.get(ops.intrinsic_mean_attention(self.put(x)))

    def log_distance(self, queries, means):
        return self.get(ops.log_distance(self.put(queries), self.put(means)))

    def decide(self, table, queries):
        arrays = [DeviceArray.of(self.put(a)) for a in (table.means, table.thresholds, table.codes, queries)]
        *addresses, on_device = (array.address for array in arrays)
        settings = (*table.means.shape, table.ok_index, table.metric == "log", table.temperature)
        packed = np.frombuffer(cuda.kernels().pack_classes(*addresses, *settings), np.uint8).copy()
        classes = DeviceArray.of(self.put(packed))
        verdicts = DeviceArray.of(self.put(np.zeros(len(queries) * _cpu.VERDICT.itemsize, np.uint8)))
        cuda.kernels().decide(on_device, len(queries), classes.address, verdicts.address, verdicts.stream)
        return self.get(verdicts.owner).view(_cpu.VERDICT)

    def resize(self, frames, height, width):
        source, resized = (
            DeviceArray.of(self.put(a)) for a in (frames, np.zeros((len(frames), height, width), np.uint8))
        )
        cuda.kernels().resize(
            source.address, source.shape, source.strides, resized.address, height, width, resized.stream
        )
        return self.get(resized.owner)


class CudaOnHost(Cuda):
    def __init__(self, kernels, monkeypatch):
        monkeypatch.setattr(cuda, "kernels", lambda: kernels)

    def put(self, values):
        from tests.gpu.simulator import SimulatedArray

        return SimulatedArray.of(np.array(values, order="C"))

    def get(self, array):
        return array.values


class CudaWithTorch(Cuda):
    def put(self, values):
        import torch

        return torch.from_numpy(values.copy(order="K")).cuda()

    def get(self, array):
        return array.cpu().numpy()
