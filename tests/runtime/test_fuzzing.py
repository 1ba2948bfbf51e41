"""Whatever the readers are given, they answer with a result or with one of our own errors."""

import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rtdefect
from rtdefect.data.dataset import read_dataset
from rtdefect.runtime import engine_file
from rtdefect.runtime.storage import open_engine
from rtdefect.runtime.summary import summarise

ODD_VALUES = st.sampled_from([None, -1, 0, 1, 2**31, 10**12, 1e30, "", "x", "blobs/0", [], {}, [0], [10**6] * 3, True])
fuzzing = settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])


def places(node, path=()):
    """Every place in a JSON document, but only the first few of each list."""
    children = node.items() if isinstance(node, dict) else enumerate(node[:2]) if isinstance(node, list) else ()
    return [place for key, child in children for place in [(*path, key), *places(child, (*path, key))]]


def mutated(document, data):
    node = document = json.loads(json.dumps(document))
    *parents, last = data.draw(st.sampled_from([place for place in places(document) if "curves" not in place]))
    for key in parents:
        node = node[key]
    node[last] = data.draw(ODD_VALUES)
    return json.dumps(document).encode()


@pytest.mark.parametrize("source", ["engine_path", "window_path"])
@fuzzing
@given(data=st.data())
def test_an_engine_whose_record_was_edited_and_sealed_again(source, request, tmp_path, data):
    with zipfile.ZipFile(request.getfixturevalue(source)) as old, zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, mutated(json.loads(old.read(name)), data) if name == "engine.json" else old.read(name))
        new.comment = bytes(64)
    body = buffer.getvalue()[:-64]
    (path := tmp_path / "x.rtd").write_bytes(body + engine_file._seal(body))
    with suppress(rtdefect.RtdefectError):
        assert summarise(open_engine(path))["classes"]
        with rtdefect.load(path, 1) as engine:
            assert len(engine.predict(np.full((64, 64), 99, np.uint8))) == 1


@fuzzing
@given(data=st.data(), length=st.none() | st.text("0129-²", max_size=4), tail=st.binary(max_size=4))
def test_a_request(data, length, tail):
    protocol = pytest.importorskip("rtdefect.serve.protocol")
    tensor = {"name": "frames", "shape": [1, 1, 2], "datatype": "UINT8", "data": [[[1, 2]]], "parameters": {}}
    request = {"id": "1", "inputs": [tensor], "outputs": [{"name": "codes"}], "parameters": {"bit_depth": 8}}
    with suppress(rtdefect.InputError):
        assert protocol.decode_request(mutated(request, data) + tail, length)[1].ndim >= 3


PIECES = {
    "list.csv": ["path", "label", "split", "a.png", "x", "val", ",", ";", "\t", '"', "\n", "\r", "\0", "\\", "n" * 300],
    "a.xml": [
        *(f"<{slash}{tag}>" for tag in ("object", "name", "bndbox", "filename") for slash in ("", "/")),
        *(f"<{edge}>{value}</{edge}>" for edge in ("xmin", "ymin", "xmax", "ymax") for value in ("1", "nan", "1e99")),
        "&",
    ],
}


@pytest.mark.parametrize("name", PIECES)
@fuzzing
@given(data=st.data())
def test_a_manifest_or_an_annotation(name, tmp_path, data):
    (tmp_path / "a.png").touch()
    text = "".join(data.draw(st.lists(st.sampled_from(PIECES[name]), max_size=12)))
    is_csv = name.endswith(".csv")
    (tmp_path / name).write_text(f"path,label\n{text}" if is_csv else f"<annotation>{text}</annotation>")
    with suppress(rtdefect.InputError):
        assert all(sample.label for sample in read_dataset(tmp_path / name if is_csv else tmp_path))
