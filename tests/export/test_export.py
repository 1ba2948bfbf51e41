from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

import rtdefect
from rtdefect.backends.onnxruntime import open_session
from rtdefect.builder.attention import ATTENTION, DOMAIN, attention_function
from rtdefect.data.frames import is_blank
from rtdefect.data.pictures import find_files
from rtdefect.export import run
from rtdefect.export.folds import folded
from rtdefect.models.checkpoint import load_checkpoint
from rtdefect.runtime.head import append_head
from rtdefect.runtime.selftest import probe_frames
from tests.ops import reference
from tests.ops.test_kernels import maps, table_of


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node if not node.name.startswith("verdict/"))


def test_the_file_is_standard_onnx_from_uint8_to_codes(trained, family, data):
    path = trained(family).model
    onnx.checker.check_model(path, full_check=True)
    session = open_session(path.read_bytes(), 1)
    (frames,) = session.get_inputs()
    assert (frames.name, frames.type, frames.shape[0]) == ("frames", "tensor(uint8)", "batch")
    with rtdefect.load(path) as engine:
        batch = engine.frame_spec.prepare_all(find_files(data)[::7])
        result = engine.predict(batch)
    codes, scores, unknown = session.run(["codes", "scores", "unknown"], {"frames": batch})
    np.testing.assert_array_equal(codes, result.codes)
    np.testing.assert_array_equal(unknown, result.unknown)
    np.testing.assert_allclose(scores, result.scores, atol=1e-3)


def test_the_file_names_no_path(trained, family, data):
    content = trained(family).model.read_bytes()
    assert not [word for word in (str(data), "site-packages", "python/rtdefect") if word.encode() in content]


def test_batch_norm_and_the_pixel_scale_are_folded(model):
    assert operators(model).keys() == {
        "Cast",
        "Unsqueeze",
        "Sub",
        "Conv",
        "Relu",
        "GlobalAveragePool",
        "Flatten",
        "Gemm",
        "ReduceL2",
        "Clip",
        "Div",
    }


def test_odnets_whole_head_is_one_matrix(trained):
    found = operators(trained("odnet").model)
    assert (found["Gemm"], found["MatMul"]) == (1, 0)
    assert all(onnx.defs.has(name) for name in found)  # so no SVD, which ONNX lacks


def test_folded_equals_unfolded(trained, family):
    network = load_checkpoint(trained(family).checkpoint).network
    frames = torch.from_numpy(probe_frames(48, 48))
    with torch.no_grad():
        torch.testing.assert_close(folded(network)(frames), network(frames), rtol=1e-3, atol=1e-3)


def test_each_attention_block_is_one_call_of_a_local_function(trained):
    assert operators(trained("lie").model)[ATTENTION] == 2
    assert [function.name for function in onnx.load(trained("lie").model).functions] == [ATTENTION]


@pytest.mark.parametrize("scale", [5, 1300])
def test_the_onnx_attention_is_the_reference(scale):
    x = maps((2, 19, 7, 5), scale)
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 19, "{DOMAIN}" : 1]> g (float[2,19,7,5] x) => (float[2,19,7,5] y) '
        f"{{ y = {DOMAIN}.{ATTENTION}(x) }}"
    )
    model.functions.append(attention_function(19))
    (y,) = open_session(model.SerializeToString(), 1).run(None, {"x": x})
    np.testing.assert_allclose(y, reference.attention(x), rtol=2e-3)


@pytest.mark.parametrize("metric", ["euclidean", "log"])
def test_the_onnx_head_is_the_decision_kernel(metric):
    table = table_of(np.eye(3, dtype=np.float32), metric, 0.5)
    points = np.array([[0.9, 0, 0]] * 3 + [[3, 0, 0], [0, 1, 0.1], [0, 0, 3], [np.nan, 0, 0]], np.float32)
    frames = np.array([[[0, 20]], [[240, 255]], *[[[0, 21]]] * 5], np.uint8)
    outputs = np.exp(points) if metric == "log" else points
    network = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 19]> g (uint8[batch,1,2] frames, float[batch,3] x) '
        "=> (float[batch,3] embedding) { embedding = Identity(x) }"
    )
    session = open_session(append_head(network, table).SerializeToString(), 1)
    codes, scores, unknown, novelty, _ = session.run(None, {"frames": frames, "x": outputs})
    verdicts = table.reject(table.decide(outputs), np.flatnonzero([is_blank(frame) for frame in frames]))
    assert codes.tolist() == verdicts["code"].tolist() == [65535, 65535, 7, 65535, 9, 11, 0]
    assert unknown.tolist() == verdicts["unknown"].tolist()
    np.testing.assert_allclose([scores[:6], novelty[:6]], [verdicts["score"][:6], verdicts["novelty"][:6]], rtol=1e-4)


def test_a_wrong_export_fails_and_leaves_the_old_file(trained, data, tmp_path, monkeypatch):
    def slightly_wrong(network):
        network = folded(network)
        network.trunk[0][0].weight.data *= 1.02
        return network

    monkeypatch.setattr(run, "folded", slightly_wrong)
    (output := tmp_path / "model.onnx").write_bytes(b"old")
    with pytest.raises(rtdefect.VerificationError, match="does not match the checkpoint"):
        run.export(trained("sokd").checkpoint, output, data)
    assert output.read_bytes() == b"old"


def test_the_comparison_names_a_picture_whose_verdict_differs(trained, data):
    checkpoint = load_checkpoint(trained("sokd").checkpoint)
    paths, content = find_files(data), trained("sokd").model.read_bytes()
    assert run.compare(checkpoint, content, paths) < 1e-3
    table = checkpoint.card.classes
    tighter = replace(table, rows=tuple(replace(row, threshold=row.threshold / 3) for row in table.rows))
    with pytest.raises(rtdefect.VerificationError, match=r"verdict on .* differs"):
        run.compare(replace(checkpoint, card=replace(checkpoint.card, classes=tighter)), content, paths)
