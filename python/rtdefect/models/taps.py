"""Any timm backbone, cut short after three of its blocks."""

from itertools import takewhile

import torch
from torch import fx, nn

from rtdefect.errors import InputError
from rtdefect.models.pretrained import imagenet_network

FAST_BACKBONE = "mobilenetv3_large_100.ra_in1k"

# Chosen on validation classes. Late blocks cost much and say little about steel.
_TAPS = {
    "mobilenetv3_large_100": ("blocks.3.2", "blocks.4.1", "blocks.5.0"),
    "efficientnet_b0": ("blocks.3.2", "blocks.4.1", "blocks.5.0"),
    "resnet18": ("layer2.1", "layer3.0", "layer3.1"),
}


def tapped_backbone(source: str, pretrained: bool) -> nn.Module:
    """Returns the tapped blocks' feature maps. Other backbones are tapped after their last three stages."""
    backbone = imagenet_network(source, pretrained)
    stages = tuple(stage["module"] for stage in getattr(backbone, "feature_info", []))[-3:]
    taps = _TAPS.get(backbone.pretrained_cfg["architecture"], stages)  # type: ignore[index, arg-type]

    class Tracer(fx.Tracer):
        def is_leaf_module(self, module: nn.Module, name: str) -> bool:
            return not any(tap.startswith(f"{name}.") for tap in taps)

    complaint = f"{source} cannot serve as a backbone; choose a convolutional network such as {FAST_BACKBONE}"
    try:
        graph = Tracer().trace(backbone)
    except (fx.proxy.TraceError, RuntimeError, TypeError) as error:
        raise InputError(complaint) from error
    calls = {node.target: node for node in graph.find_nodes(op="call_module")}
    if not taps or not set(taps) <= calls.keys():
        raise InputError(complaint)
    graph.output_node().args = ([calls[tap] for tap in taps],)
    trunk = fx.GraphModule(backbone, graph).eval()
    trunk.graph.eliminate_dead_code()
    trunk.delete_all_unused_submodules()
    trunk.recompile()
    return trunk


@torch.no_grad()
def tap_widths(trunk: nn.Module) -> list[int]:
    return [feature_map.shape[1] for feature_map in trunk.eval()(torch.zeros(1, 1, 64, 64))]


@torch.no_grad()
def freeze_early_layers(trunk: nn.Module) -> None:
    """Those before the maps have shrunk 16-fold. They take a third of a step, and tuning them gains nothing."""
    sides: dict[nn.Module, int] = {}
    layers = [layer for layer in trunk.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(lambda m, _, y: sides.update({m: y.shape[-1]})) for layer in layers]
    trunk.eval()(torch.zeros(1, 1, 64, 64))
    for hook in hooks:
        hook.remove()
    for layer in takewhile(lambda layer: sides[layer] != 64 // 16, sides):
        layer.requires_grad_(False)
