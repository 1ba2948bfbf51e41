"""ImageNet networks from timm, with the stem folded for grey input."""

from pathlib import Path

import timm
from torch import nn

from rtdefect.errors import InputError, UnavailableError


def architecture_of(source: str) -> str:
    """The timm name of `source`: the name itself, or the stem of a local safetensors file."""
    name = Path(source).stem if source.endswith(".safetensors") else source
    if not timm.is_model(name):
        raise InputError(
            f"{source} is not a timm model; give a name such as resnet18.a1_in1k, or a weights file "
            "named after its network, such as resnet152.safetensors"
        )
    return name


def imagenet_network(source: str, pretrained: bool = True, keep_classifier: bool = False) -> nn.Module:
    name = architecture_of(source)
    overlay = {"file": source} if name != source else None
    if overlay and not Path(source).is_file():
        raise InputError(f"{source} does not exist; check the path of the weights")
    classifier = {} if keep_classifier else {"num_classes": 0}
    try:
        return timm.create_model(name, pretrained, pretrained_cfg_overlay=overlay, in_chans=1, **classifier)
    except Exception as error:  # the hub client, the network and the file reader each raise their own
        raise UnavailableError(
            f"cannot load the weights of {source} ({str(error).splitlines()[0]}); name another network, "
            "or a local weights file such as resnet18.safetensors"
        ) from error
