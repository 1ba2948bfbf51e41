"""Device-pipeline stages made from a checkpoint with torch: how the pipeline is proved where there is no TensorRT."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rtdefect.data.frames import FrameSpec
from rtdefect.data.generated import DEFECTS, strip_picture
from rtdefect.export.folds import folded
from rtdefect.models.attention import IntrinsicMeanAttention
from rtdefect.models.checkpoint import Architecture, Checkpoint
from rtdefect.models.lie import AttendedTaps, both_signs
from rtdefect.models.network import Network, pool
from rtdefect.runtime.card import EMBEDDING, INPUT, Card
from rtdefect.runtime.device_memory import Enqueue
from rtdefect.runtime.device_pipeline import AttentionStage, Binding, DevicePipeline
from rtdefect.runtime.fitting import Labelled, TableSettings, fit_table


class Cuda:
    """How torch reaches the pipeline's memory and stream. The tests have a twin for their simulated GPU."""

    device = "cuda"

    def tensor(self, address: int, shape: tuple[int, ...], typestr: str) -> Tensor:
        interface = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 2}
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")

    def queued(self, work: Callable[[], None], stream: int) -> Enqueue:
        # A pool of its own, filled by the first run: the capture then allocates nothing, and no other
        # tensor is ever given the addresses that the graph has frozen.
        external, memory = torch.cuda.ExternalStream(stream), torch.cuda.MemPool()

        def enqueue() -> None:
            with torch.cuda.stream(external), torch.cuda.use_mem_pool(memory):
                work()

        return enqueue


@dataclass(frozen=True)
class TorchStage:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    function: Callable[..., Sequence[Tensor]]
    platform: Any

    def bind(self, binding: Binding) -> Enqueue:
        def tensor(name: str) -> Tensor:
            shape = (binding.batch, *binding.shapes[name])
            return self.platform.tensor(binding.addresses[name], shape, "|u1" if name == INPUT else "<f4")

        inputs, outputs = [tensor(name) for name in self.inputs], [tensor(name) for name in self.outputs]

        def work() -> None:
            for output, result in zip(outputs, self.function(*inputs), strict=True):
                output.copy_(result)

        return self.platform.queued(work, binding.stream)


def _segments(network: Network, dtype: torch.dtype) -> list[Callable[..., Sequence[Tensor]]]:
    """The network as functions, with intrinsic-mean attention due on every output of all but the last."""
    trunk = network.trunk

    def start(frames: Tensor) -> Tensor:
        return network.normalise(frames).to(dtype)

    def finish(maps: Any) -> list[Tensor]:
        return [network.head(pool(maps))]

    if isinstance(trunk, AttendedTaps) and isinstance(trunk.attention[0], IntrinsicMeanAttention):
        return [lambda frames: trunk.backbone(start(frames)), lambda *maps: finish(both_signs(maps))]
    runs: list[list[Any]] = [[start]]
    for module in trunk if type(trunk) is nn.Sequential else [trunk]:
        runs[-1].append(module)
        if isinstance(getattr(module, "attention", None), IntrinsicMeanAttention):
            module.attention = nn.Identity()
            runs.append([lambda x: x.to(dtype)])

    def chain(run: list[Any]) -> Callable[[Tensor], Sequence[Tensor]]:
        def function(x: Tensor) -> Sequence[Tensor]:
            for step in run:
                x = step(x)
            return finish(x) if run is runs[-1] else [x]

        return function

    return [chain(run) for run in runs]


def torch_pipeline(
    checkpoint: Checkpoint, dtype: torch.dtype, batch_sizes: tuple[int, ...], platform: Any
) -> DevicePipeline:
    network = folded(checkpoint.network).requires_grad_(False).to(platform.device)
    network.trunk.to(dtype, memory_format=torch.channels_last)
    spec, segments = checkpoint.card.frames, _segments(network, dtype)
    stages: list[Any] = []
    shapes: dict[str, tuple[int, ...]] = {}
    names: tuple[str, ...] = (INPUT,)
    values: Sequence[Tensor] = [torch.zeros((1, *spec.shape), dtype=torch.uint8, device=platform.device)]
    for number, segment in enumerate(segments):
        values = [value.float() for value in segment(*values)]
        is_last = segment is segments[-1]
        outputs = (EMBEDDING,) if is_last else tuple(f"map_{number}_{index}" for index in range(len(values)))
        stages.append(TorchStage(names, outputs, segment, platform))
        shapes |= {name: tuple(value.shape[1:]) for name, value in zip(outputs, values, strict=True)}
        names = outputs
        if not is_last:
            stages += [AttentionStage(name, name) for name in outputs]
    if platform.device == "cuda":
        torch.cuda.synchronize()  # the weights went up on torch's stream, not the pipeline's
    return DevicePipeline(lambda: stages, shapes, spec, batch_sizes, 0)


def generated_checkpoint(architecture: Architecture, size_px: int, camera_px: int = 200) -> Checkpoint:
    """Random weights, with batch norm and a class table fitted to generated pictures."""
    torch.manual_seed(0)
    spec, network = FrameSpec(size_px, size_px, camera_px, camera_px), architecture.build()
    frames = torch.from_numpy(spec.prepare_all(generated_frames(16, camera_px)))
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network.train()(frames)
        points = Labelled(network.eval().points(frames).numpy(), np.arange(len(frames)) % len(DEFECTS))
    settings = TableSettings(tuple(DEFECTS), tuple(range(1, len(DEFECTS) + 1)), len(DEFECTS) + 1, "ok")
    table = fit_table(points, points, network.metric, settings)
    return Checkpoint(architecture, network, Card("generated", spec, table, {}))


def generated_frames(count: int, size_px: int, seed: int = 0) -> Any:
    rng, names = np.random.default_rng(seed), list(DEFECTS)
    return np.stack([strip_picture(names[index % len(names)], size_px, rng) for index in range(count)])
