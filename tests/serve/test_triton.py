import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf import text_format

import rtdefect
from rtdefect.data.pictures import find_files, read_picture


@pytest.mark.parametrize("frame_px", [(64, 64), (128, 128), (90, 50)], ids=str)
def test_the_repository_fits_tritons_schema_and_gives_the_same_verdicts(trained, family, data, frame_px, tmp_path, cli):
    from tritonclient.grpc.model_config_pb2 import DataType, ModelConfig

    frames = np.stack([cv2.resize(read_picture(path), frame_px[::-1]) for path in find_files(data)[::4]])
    with rtdefect.load(trained(family).model) as engine:
        engine.enroll({"new": frames[:1] // 2})
        engine.save(tmp_path / "line.rtd")
        expected = engine.predict(frames := np.concatenate([frames, frames[:1] // 2]))
    for _ in range(2):
        assert cli("triton", "--engine", tmp_path / "line.rtd", "-o", tmp_path, "--frame-px", *frame_px).code == 0
    assert "--force" in cli("triton", "--engine", "neu-fast", "-o", tmp_path, "--name", "line").err
    config = text_format.Parse((tmp_path / "line/config.pbtxt").read_text(), ModelConfig())
    onnx.checker.check_model(path := tmp_path / "line/2/model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(path)
    types = {"tensor(uint8)": "UINT8", "tensor(int32)": "INT32", "tensor(float)": "FP32", "tensor(bool)": "BOOL"}
    declared = [
        (each.name, DataType.Name(each.data_type), list(each.reshape.shape if each.HasField("reshape") else each.dims))
        for each in (*config.input, *config.output)
    ]
    tensors = session.get_inputs() + session.get_outputs()
    assert declared == [(each.name, f"TYPE_{types[each.type]}", each.shape[1:]) for each in tensors]
    codes, novelty = session.run(["codes", "novelty"], {"frames": frames})
    assert np.mean(codes == expected.codes) >= 0.97  # a resized pixel may round the other way
    assert codes[-1] == 5
    np.testing.assert_allclose(novelty[:-1], expected.novelty[:-1], rtol=0.1)
