"""Every row of the papers' tables that can be rerun: what it trains, and what the paper printed."""

from dataclasses import dataclass

from rtdefect.training.options import LieOptions, OdnetOptions, SokdOptions


@dataclass(frozen=True)
class Row:
    name: str
    kind: type
    data: str
    settings: dict
    theirs: str  # accuracy in %, or 1-shot / 5-shot


def _sokd(name, theirs, **settings):
    return Row(name, SokdOptions, "neu-cls", settings, theirs)


def _odnet(name, theirs, data="strip20.csv", **settings):
    return Row(name, OdnetOptions, data, settings, theirs)


def _lie(name, theirs, data="neu-cls", **settings):
    return Row(name, LieOptions, f"{data} 50/30/20", settings, theirs)


TABLES = {
    "SOKD: students (its Tables 2 and 3)": [
        _sokd("Unit-1 (bottleneck)", "100"),
        *(_sokd(f"Unit-{count}", "100", units=count) for count in (2, 3, 4)),
        *(
            _sokd(f"{unit} unit", theirs, unit=unit)
            for unit, theirs in {
                "basic": "99.85",
                "squeeze": "100",
                "dense": "100",
                "mix": "99.59",
                "efficient": "99.59",
                "ghost": "99.77",
                "mobilenetv2": "99.96",
                "mobilenetv3": "100",
                "shufflev2": "99.48",
            }.items()
        ),
    ],
    "SOKD: ablation (its Table 5)": [
        _sokd("no teacher, steps", "88.92", teacher="none", schedule="step"),
        _sokd("+ distillation", "99.52", distillation="constant", schedule="step"),
        _sokd("+ cosine schedule", "99.70", distillation="constant"),
        _sokd("+ decaying weight", "100"),
        _sokd("no teacher, cosine", "-", teacher="none"),
    ],
    "ODNet (its Tables 4, 5 and 7 to 10)": [
        _odnet("ResNet-18", "80.45 / 93.41"),
        _odnet("untrained", "-", epochs=0),
        _odnet("no decomposition, no skip", "65.27 / 81.13", decomposition=False, skip=False),
        _odnet("no skip", "74.08 / 87.65", skip=False),
        _odnet("no decomposition", "-", decomposition=False),
        _odnet("cosine distance", "48.61 / 61.14", distance="cosine"),
        _odnet("ResNet-12", "77.76 / 89.98", backbone="resnet12"),
        _odnet("ResNet-34", "80.02 / 94.35", backbone="resnet34.a1_in1k"),
        _odnet("cold to hot", "80.32 / 86.52", "strip20-cross.csv"),
    ],
    "Lie-group detector (its Tables 4, 6 and 9 to 11)": [
        _lie("features alone", "77.23", attention="none", distance="euclidean", update=False),
        _lie("+ attention", "79.63", distance="euclidean", update=False),
        _lie("+ log distance", "80.93", update=False),
        _lie("+ update", "82.69"),
        _lie("no attention", "-", attention="none"),
        *(
            _lie(f"attention from stage {stage}", theirs, attention_from=stage)
            for stage, theirs in ((2, "81.52"), (3, "80.46"), (4, "79.33"), (5, "78.15"))
        ),
        *(_lie(f"{block} attention", "-", attention=block.lower()) for block in ("SE", "CBAM", "SimAM")),
        _lie("cross-entropy alone", "80.97", loss="cross-entropy"),
        _lie("GC10", "89.87", "gc10-224"),
        _lie("fast preset", "82.69", preset="fast"),
    ],
}

# The quick budget narrows what trains from scratch, shrinks the input, and caps each row at three minutes.
QUICK = {
    SokdOptions: {"size_px": 96, "minutes": 3, "width": 0.5, "epochs": 20, "teacher": "resnet18.a1_in1k"},
    OdnetOptions: {"size_px": 96, "minutes": 3, "epochs": 4, "ways": 5, "shots": 3, "queries": 5},
    LieOptions: {"size_px": 96, "minutes": 3, "width": 0.25, "epochs": 10, "shots": 3, "queries": 3},
}
FULL = {
    SokdOptions: {"teacher": "resnet50.a1_in1k"},
    OdnetOptions: {"ways": 5, "shots": 5, "queries": 15},
    LieOptions: {},
}
