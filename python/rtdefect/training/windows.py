"""`train --window`: telling windows with a defect from clean ones, in the dense form that the line runs."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rtdefect.data.frames import FrameSpec
from rtdefect.data.pictures import Pixels, natural_key
from rtdefect.data.regions import is_outlined
from rtdefect.data.split import Splits
from rtdefect.errors import InputError
from rtdefect.models.pretrained import architecture_of
from rtdefect.models.students import SLIM
from rtdefect.models.windows import EMBEDDING_WIDTH, STRIDE_PX, UNIT_1, WindowNetwork, reach
from rtdefect.runtime.card import Card
from rtdefect.runtime.fitting import TableSettings
from rtdefect.scanning.grid import Grid
from rtdefect.training.alarms import Calibration
from rtdefect.training.crops import FOREIGN, IGNORED, Cropper
from rtdefect.training.method import Indices, Method, fingerprints
from rtdefect.training.options import OdnetOptions, Options, SokdOptions
from rtdefect.training.scratch import muon
from rtdefect.training.sheets import Sheet, load_sheets

log = logging.getLogger(__name__)

_PRETRAINED_BACKBONE = "resnet18.a1_in1k"
_MAX_CLASSES = 250
_MAX_COARSE_WINDOW_PX = 140  # a larger one shrinks the frame threefold or more, and can afford the finer stem
# A batch's crops: on defects, on drawn foreign bodies, on the worst clean places so far, and anywhere.
_DEFECTS, _FOREIGN, _MINED, _ANYWHERE = 13, 2, 11, 6
_STEPS_PER_EPOCH = 50
_FRAMES_MINED_PER_EPOCH = 32
_PLACES_MINED_PER_FRAME = 4
_AVERAGE_WEIGHT = 0.3  # of all a crop's cells, beside its one decisive cell
_PULL = 0.003  # toward the class's own mean, so that distance can also reject and enrol


class WindowTraining(Method):
    keeps_best = False  # a handful of defective validation frames cannot rank checkpoints
    mined: Tensor  # clean frames x places x (y, x, lead of the nearest defect class)

    def __init__(self, splits: Splits, options: Options) -> None:
        architecture, weights = _architecture(options)
        super().__init__(architecture, architecture.build(weights))
        self.family = "sokd" if isinstance(options, SokdOptions) else "odnet"
        self._splits, self._options, self._is_pretrained = splits, options, weights is not None
        self.epochs = (300 if architecture.backbone == SLIM else 30) if options.epochs is None else options.epochs
        shrink = architecture.shrink(reach(self.network.trunk[0])[0])  # type: ignore[index]
        self.grid = Grid.dense(reach(self.network.trunk)[0], STRIDE_PX, shrink)

        ok = options.ok_class
        _check_frames(splits, ok)
        labels = {label for p in splits.train for label in (p.label, *(box.label for box in p.sample.boxes))}
        names = tuple(sorted(labels, key=natural_key))
        if len(names) > _MAX_CLASSES:
            raise InputError(f"--window trains up to {_MAX_CLASSES} classes, not {len(names)}; enrol the rarest")
        self.names, self._ok = names, names.index(ok)
        self._train, self._val = (
            _Pool(load_sheets(part, names, ok, self.grid, options.bit_depth)) for part in (splits.train, splits.val)
        )
        if missing := [name for row, name in enumerate(names) if row not in self._train.defects and name != ok]:
            raise InputError(f"no training frame has a box or mask for {', '.join(missing)}; outline some")
        if not (self._train.clean and self._val.clean):
            raise InputError(f"the frames of {ok} all have dark or saturated rows; crop those, or check --bit-depth")
        self._crop = Cropper(self.grid, self._ok, self._train.clean)
        self.means = nn.Parameter(0.4 * torch.randn(len(names), EMBEDDING_WIDTH))
        self.means.data[:, -1] = 0
        self.register_buffer("mined", torch.zeros(len(self._train.clean), _PLACES_MINED_PER_FRAME, 3))
        log.info(
            "windows of %d px, every %d px, shrunk %d-fold; %d frames to train, and %d clean ones to set the threshold",
            *(self.grid.window[0] * shrink, STRIDE_PX * shrink, shrink, len(splits.train), len(self._val.clean)),
        )

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        self.network.trunk[0].train(mode and not self._is_pretrained)  # type: ignore[index]
        return self

    def optimiser(self) -> torch.optim.Optimizer:
        if not self._is_pretrained:
            return muon(self, 0.01)
        body = list(self.network.trunk[0].parameters())  # type: ignore[index]
        rest = [parameter for parameter in self.parameters() if all(parameter is not each for each in body)]
        return torch.optim.Adam([{"params": body, "lr": 5e-4}, {"params": rest, "lr": 3e-3}])

    def batches(self, rng: np.random.Generator) -> Sequence[Indices]:
        """Mines some clean frames afresh. Each batch is given as its share of the mined places."""
        for index in rng.permutation(len(self._train.clean))[:_FRAMES_MINED_PER_EPOCH].tolist():
            self._mine(index)
        worst_first = self.mined[..., 2].flatten().argsort(descending=True, stable=True).cpu().numpy()
        return list(worst_first[(rng.random((_STEPS_PER_EPOCH, _MINED)) ** 2 * len(worst_first)).astype(int)])

    def step(self, rows: Indices, rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        places = self.mined.flatten(0, 1)[rows, :2].long().cpu().numpy()
        sheets = (self._train.clean[row // _PLACES_MINED_PER_FRAME] for row in rows)
        mined = [(sheet, place, self._ok) for sheet, place in zip(sheets, places, strict=True)]
        return self._losses(mined + self._train.draw(self._ok, rng), rng)

    @torch.no_grad()
    def validation_loss(self) -> float:
        self.eval()
        rng = np.random.default_rng(0)
        return float(np.mean([self._losses(self._val.draw(self._ok, rng), rng)["hard"].item() for _ in range(4)]))

    def card(self, settings: TableSettings) -> Card:
        side, options = self.grid.window[0], self._options
        spec = FrameSpec(side, side, side * self.grid.shrink, side * self.grid.shrink, options.bit_depth)
        calibration = Calibration(self.network.blocks, self.grid, self.means.detach().cpu().numpy(), settings, spec)
        table, window, scores = calibration.fit(self._splits, options.false_alarm_rate)
        trained_on, validated_on, tested_on = fingerprints(self._splits)
        return Card(self.family, spec, table, scores, trained_on, validated_on, tested_on, window)

    def _squares(self, pixels: Pixels) -> Tensor:
        """N x cells x classes squared distances."""
        with self.mixed_precision():
            points = self.network.cells(torch.tensor(pixels, device=self.device))
        return (points.float().flatten(1, 2)[:, :, None] - self.means).square().sum(3)

    @torch.no_grad()
    def _mine(self, index: int) -> None:
        self.eval()
        pixels = self._train.clean[index].pixels
        alarms = -(-self._squares(pixels[None])[0]).log_softmax(1)[:, self._ok]
        strengths, cells = alarms.repeat(_PLACES_MINED_PER_FRAME if len(alarms) < 4 else 1).topk(
            _PLACES_MINED_PER_FRAME
        )
        columns = (pixels.shape[1] - self.grid.window[1]) // STRIDE_PX + 1
        places = torch.stack([cells % len(alarms) // columns, cells % columns], 1) * STRIDE_PX
        self.mined[index] = torch.column_stack([places + self.grid.window[0] // 2, strengths])

    def _losses(self, wanted: list[tuple[Sheet, Indices, int]], rng: np.random.Generator) -> dict[str, Tensor]:
        """A frame alarms by its worst cell: so a defect needs one good cell, and clean surface has to have no bad one.

        That also forgives loose boxes, most of whose cells are clean.
        """
        pixels, cell_targets = zip(*(self._crop(*each, rng) for each in wanted), strict=True)
        targets = torch.from_numpy(np.stack(cell_targets)).to(self.device).flatten(1)
        squares, rows = self._squares(np.stack(pixels)), targets.clamp_min(0)[..., None]
        log_p = (-squares).log_softmax(2)
        not_ok = log_p.index_fill(2, torch.tensor(self._ok, device=self.device), -1e4).logsumexp(2)
        # Half of a defect's loss is for being seen at all, whichever class it is taken for.
        own = log_p.gather(2, rows)[..., 0]
        costs = -torch.where(targets == self._ok, own, torch.where(targets == FOREIGN, not_ok, (own + not_ok) / 2))
        is_clean = targets == self._ok
        is_defect = ~is_clean & (targets != IGNORED)
        best = costs.masked_fill(~is_defect, 1e4).amin(1) * is_defect.any(1)
        worst = (costs * is_clean).amax(1)
        averages = sum((costs * kind).sum(1) / kind.sum(1).clamp_min(1) for kind in (is_clean, is_defect))
        hard = (best + worst + _AVERAGE_WEIGHT * averages).mean()
        pull = (squares.gather(2, rows)[..., 0] * (targets >= 0)).mean()
        return {"loss": hard + _PULL * pull, "hard": hard}


class _Pool:
    def __init__(self, sheets: list[Sheet]) -> None:
        self.clean = [sheet for sheet in sheets if not sheet.places]
        self.defects: dict[int, list[Sheet]] = {}
        for sheet in sheets:
            for row in sheet.places:
                self.defects.setdefault(row, []).append(sheet)

    def draw(self, ok: int, rng: np.random.Generator) -> list[tuple[Sheet, Indices, int]]:
        """Sheets, places and classes to crop. Classes come in proportion to the roots of their sizes."""
        drawn = []
        weights = np.sqrt([len(sheets) for sheets in self.defects.values()])
        for row in rng.choice(list(self.defects), _DEFECTS, p=weights / weights.sum()).tolist() if self.defects else ():
            sheet = self.defects[row][rng.integers(len(self.defects[row]))]
            drawn.append((sheet, sheet.places[row][rng.integers(len(sheet.places[row]))], row))
        for row in [FOREIGN] * _FOREIGN + [ok] * _ANYWHERE:
            sheet = self.clean[rng.integers(len(self.clean))]
            drawn.append((sheet, rng.integers(0, sheet.pixels.shape), row))
        return drawn


def _architecture(options: Options) -> tuple[WindowNetwork, str | None]:
    """The network, and the weights that it starts from."""
    assert options.window is not None
    if isinstance(options, SokdOptions) and options.preset == "fast":
        return WindowNetwork(SLIM, options.window, options.width, options.window <= _MAX_COARSE_WINDOW_PX), None
    if isinstance(options, SokdOptions):
        return WindowNetwork(UNIT_1, options.window, options.width), None
    assert isinstance(options, OdnetOptions)
    source = options.backbone or _PRETRAINED_BACKBONE
    return WindowNetwork(architecture_of(source), options.window), source if options.pretrained else None


def _check_frames(splits: Splits, ok_class: str) -> None:
    if not all(any(picture.label == ok_class for picture in part) for part in (splits.train, splits.val)):
        raise InputError(
            f"--window needs clean frames too: a class named {ok_class} (--ok-class names another), or annotations "
            f"with no box. The classes are {', '.join(sorted({picture.label for picture in splits.train}))}"
        )
    if not any(is_outlined(picture.sample) for picture in splits.train if picture.label != ok_class):
        raise InputError("--window needs to know where the defects are: give Pascal VOC boxes, or images/ and masks/")
