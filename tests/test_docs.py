"""The manual's commands and Python blocks, run in order on small generated inputs."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import rtdefect
from rtdefect.data.generated import write_dataset
from rtdefect.data.generated_strip import coil_frames
from rtdefect.data.pictures import encode_picture, find_files, read_picture

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SHORTER = {
    "train": ["--epochs", "2", "--teacher", "none"],
    "bench": ["--seconds", "0.01", "--batch", "1"],
}


@pytest.fixture
def workshop(data, outlined_frames, model, engine_path, window_path, tmp_path, monkeypatch):
    """Every file that a page takes for granted. The two long commands have tests of their own, and are only parsed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rtdefect.serve.server.serve", lambda *arguments, **settings: None)
    monkeypatch.setattr("rtdefect.cli.tune.require_extra", lambda *arguments: exit(0))
    for name, source in {"model.onnx": model, "line3.rtd": engine_path, "strip.rtd": window_path}.items():
        shutil.copy(source, name)
    for name, source in {"pictures": data, "frames": outlined_frames, "coil": tmp_path / "archive/1"}.items():
        Path(name).symlink_to(source)
    write_dataset(Path("new"), 5, 64, names=("crack",))
    Path("archive/1").mkdir(parents=True)
    Path("coil/1.png").write_bytes(encode_picture(rows := next(coil_frames([], 1)), ".png"))
    frames = np.stack([read_picture(path) for path in find_files(data)[:8]])
    return {"rtdefect": rtdefect, "frames": frames, "frame": frames[0], "camera": [(rows, 0.0), (rows, 0.5)]}


@pytest.mark.parametrize("page", [page for page in PAGES if "```" in page.read_text()], ids=lambda page: page.name)
def test_a_page_runs(page, workshop, cli):
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(block, workshop)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in block.splitlines()):
            if program == "rtdefect":
                ran = cli(*arguments, *SHORTER.get(arguments[0], ()))
                assert ran.code == 0, ran.err
            else:
                assert shutil.which(program) or (ROOT / program).is_file() or program == "pip"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / name if name else page).exists()
        if anchor:
            assert anchor in re.findall(r"^#+-(.*)", target.read_text().lower().replace(" ", "-"), re.MULTILINE)
