"""SOKD's teacher: a frozen ImageNet network with only its last layer trained, run once per picture."""

import logging

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rtdefect.data.frames import FrameSpec
from rtdefect.models.network import PIXEL_MEAN, PIXEL_STD
from rtdefect.models.pretrained import imagenet_network
from rtdefect.progress import tracked
from rtdefect.training.corpus import Corpus, Part, shape_with_area

log = logging.getLogger(__name__)

_BATCH = 16
_PENALTY = 1e-3


def teacher_logits(source: str, corpus: Corpus, device: torch.device) -> tuple[Tensor, float]:
    """The teacher's logits for the training pictures, and its accuracy on the validation ones."""
    network = imagenet_network(source).eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    settings = network.pretrained_cfg
    _, height_px, width_px = settings["input_size"]
    if not settings.get("fixed_input_size"):
        height_px, width_px = shape_with_area(corpus.train.pictures, 224)
    spec = FrameSpec(height_px, width_px, *corpus.spec.largest_frame, corpus.spec.bit_depth)
    train, val = (_features(network, part, spec, device) for part in (corpus.train, corpus.val))
    centre, spread = train.mean(0), train.std(0).mean() + 1e-6
    train, val = (train - centre) / spread, (val - centre) / spread
    layer = _fit_last_layer(train, torch.from_numpy(corpus.train.targets).to(device), len(corpus.names))
    with torch.no_grad():
        accuracy = float((layer(val).argmax(1).cpu().numpy() == corpus.val.targets).mean())
        log.info("the teacher scores %.1f%% on validation", 100 * accuracy)
        return layer(train), accuracy


@torch.no_grad()
def _features(network: nn.Module, part: Part, spec: FrameSpec, device: torch.device) -> Tensor:
    features = []
    for start in tracked(range(0, len(part), _BATCH), "Teacher"):
        frames = spec.prepare_all([picture.sample.path for picture in part.pictures[start : start + _BATCH]])
        features.append(network((torch.from_numpy(frames).to(device)[:, None] - PIXEL_MEAN) / PIXEL_STD))
    return torch.cat(features)


def _fit_last_layer(features: Tensor, targets: Tensor, class_count: int) -> nn.Linear:
    layer = nn.Linear(features.shape[1], class_count, device=features.device)
    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=200, line_search_fn="strong_wolfe")
    balance = torch.bincount(targets).float().rsqrt()

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = F.cross_entropy(layer(features), targets, balance) + _PENALTY * layer.weight.square().sum()
        value.backward()
        return value

    optimiser.step(loss)
    return layer
