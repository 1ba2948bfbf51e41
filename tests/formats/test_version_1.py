"""Files of format version 1, trained on generated pictures. They must always open: never write them again."""

import json
from pathlib import Path

import numpy as np
import pytest

import rtdefect
from rtdefect.builder.recipe import Recipe
from rtdefect.builder.run import build
from rtdefect.export.run import export
from rtdefect.runtime.selftest import probe_frames

FOLDER = Path(__file__).with_name("version_1")
EXPECTED = json.loads((FOLDER / "verdicts.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_it_opens_and_gives_its_old_verdicts(name, tmp_path):
    source = FOLDER / name
    if source.suffix == ".safetensors":
        export(source, source := tmp_path / "model.onnx")
    build(source, tmp_path / "rebuilt.rtd", Recipe("onnxruntime"))
    for path in (source, tmp_path / "rebuilt.rtd"):
        with rtdefect.load(path) as engine:
            result = engine.predict(probe_frames(64, 64)[:4])
            assert {row.name: row.code for row in engine.classes.rows} == EXPECTED[name]["classes"]
        assert result.codes.tolist() == EXPECTED[name]["codes"]
        np.testing.assert_allclose(result.novelty, EXPECTED[name]["novelty"], rtol=1e-3)
