import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest

import rtdefect
from rtdefect.data.generated import clean_surface, defect_layer, to_pixels
from rtdefect.data.pictures import find_files, read_picture
from rtdefect.report.heatmap import HeatMaps
from rtdefect.training.run import curves_path

NAME = "_<b>$x^$ 裂纹"


def test_the_page_finds_what_was_planted_and_keeps_names_as_text(engine, data, tmp_path, cli):
    shutil.copytree(data, folder := tmp_path / "data")
    engine.enroll({NAME: find_files(data / "pits")}, remove=["pits"])
    engine.save(tmp_path / "x.rtd")
    (folder / "pits").rename(folder / NAME)
    shutil.copy(folder / "scratch/scratch_0.png", folder / "patch/<img src=x>.png")
    ran = cli("eval", "--engine", tmp_path / "x.rtd", folder, "--report", tmp_path / "r.html", "--json")
    assert len(ran.json()["drift"]) == 7
    page = (tmp_path / "r.html").read_text()
    doubts, duplicates = page.split("<h2>Doubtful labels")[1].split("<h2>Duplicates")
    assert "&lt;img src=x&gt;.png" in doubts
    assert "labels disagree" in duplicates
    assert "<b>$" not in page
    assert re.search(r"<text[^>]*>_&lt;b&gt;\$x\^\$ 裂纹</text>", page)
    assert page.count("<svg") == 3
    assert not re.search(r'(src|href)="(?!data:|#)', page)


@pytest.mark.parametrize("kind", ["sokd", "odnet", "lie", "window"])
def test_heat_lies_on_the_defect(trained, kind):
    rng, sides = np.random.default_rng(0), []
    with rtdefect.load(trained(kind).model) as engine:
        heat_maps, size = HeatMaps(engine), 256 if kind == "window" else 64
        for column in (0, size // 2) * 5:
            surface = clean_surface(size, size, rng)
            surface[size // 4 : -size // 4, column : column + size // 2] += 1.5 * defect_layer("pits", size // 2, rng)
            heat = heat_maps.evidence(to_pixels(surface))
            assert (heat.shape, heat.min() >= 0, heat.max() <= 1.0001) == ((size, size), True, True)
            sides.append((heat[:, size // 2 :].mean() > heat[:, : size // 2].mean()) == (column > 0))
    assert sum(sides) >= 8


def test_heat_maps_need_no_torch_and_equal_names_do_not_collide(engine_path, data, tmp_path):
    for name in ("pits", "patch"):
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "1.png"), read_picture(data / name / f"{name}_0.png"))
    script = "import sys; sys.modules.update(torch=None, matplotlib=None); from rtdefect.cli import main; main()"
    arguments = ["predict", "--engine", engine_path, "pits", "patch", "--heatmap", "heat"]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=tmp_path, check=True)
    assert [read_picture(path).shape for path in find_files(tmp_path / "heat")] == [(64, 64, 3)] * 2


def test_training_saves_its_curves(trained):
    texts = set(ElementTree.parse(curves_path(trained("sokd").checkpoint)).getroot().itertext())
    assert {"hard", "validation", "epoch"} <= texts
