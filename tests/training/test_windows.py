import cv2
import numpy as np
import pytest
import torch

import rtdefect
from rtdefect.data.dataset import read_dataset
from rtdefect.data.generated_strip import Mark, coil_frames, write_frames
from rtdefect.data.pictures import read_picture
from rtdefect.models.windows import STRIDE_PX, WindowNetwork, reach
from rtdefect.training.options import LieOptions, OdnetOptions, SokdOptions
from rtdefect.training.run import train


@pytest.mark.parametrize(
    ("backbone", "asked_px"), [*(("slim", px) for px in (32, 64, 96, 128, 256)), ("bottleneck", 96), ("resnet18", 224)]
)
@torch.no_grad()
def test_dense_equals_window_by_window(backbone, asked_px):
    architecture = WindowNetwork(backbone, asked_px, coarse_stem=asked_px < 140)
    network = architecture.build().eval()
    side, stride = reach(network.trunk)
    assert stride == STRIDE_PX
    assert side * architecture.shrink(reach(network.trunk[0])[0]) == pytest.approx(asked_px, rel=0.1)
    block = torch.randint(0, 256, (1, side + 2 * stride, side + stride), dtype=torch.uint8)
    windows = block[0].unfold(0, side, stride).unfold(1, side, stride).flatten(0, 1)
    torch.testing.assert_close(network.cells(block).flatten(0, 2), network(windows), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        ("--backend", "onnxruntime", "--precision", "int8"),
        ("--backend", "openvino", "--precision", "fp32"),
        ("--backend", "openvino", "--precision", "int8"),
    ],
    ids=" ".join,
)
def test_every_cpu_backend_runs_dense(trained, outlined_frames, tmp_path, cli, options):
    path = tmp_path / "x.rtd"
    built = cli(
        "build", trained("window").model, "-o", path, *options, "--calibration", outlined_frames, "--max-drop", 0.2
    )
    assert built.code == 0, built.err
    frame = next(coil_frames([Mark("patch", 700, 300)], 1))
    with rtdefect.load(path) as engine:
        assert engine.predict([frame, frame[:500]]).labels == ["patch", "ok"]
        assert engine.program.shapes["embedding"] == (16 * 16 * 32,)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_tensorrt_runs_dense(trained, outlined_frames, simulated_tensorrt, tmp_path, precision):
    from rtdefect.builder.recipe import Recipe
    from rtdefect.builder.run import build
    from rtdefect.line import Line

    calibration = outlined_frames if precision == "int8" else None
    engine = build(
        trained("window").model, tmp_path / "x.rtd", Recipe("tensorrt", precision, max_drop=0.2), calibration
    )
    assert engine.programs[0].convolutions[precision] >= 7
    with rtdefect.load(tmp_path / "x.rtd", 1) as loaded, Line(loaded) as line:
        events = line.push(next(coil_frames([Mark("patch", 200, 300)], 1, (400, 500)))) + line.finish()
    assert [event.label for event in events] == ["patch"]


def test_boxes_train_and_the_rate_holds_on_new_frames(outlined_frames, tmp_path, cli):
    (voc := tmp_path / "voc").mkdir()
    for sample in read_dataset(outlined_frames):
        (voc / sample.path.name).symlink_to(sample.path)
        x, y, w, h = cv2.boundingRect(read_picture(sample.mask))
        edges = f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
        box = f"<object><name>{sample.label}</name><bndbox>{edges}</bndbox></object>" if w else ""
        (voc / f"{sample.path.stem}.xml").write_text(f"<annotation>{box}</annotation>")
    run, model = tmp_path / "r.safetensors", tmp_path / "m.onnx"
    trained = cli("train", "sokd", voc, "-o", run, "--window", 96, "--epochs", 5, "--false-alarm-rate", 0.3)
    assert "too few to promise" not in trained.err
    assert "same verdicts" in cli("export", run, "-o", model, "--check", voc).out
    fresh = write_frames(tmp_path / "fresh", 5, 150, seed=7)
    detection = cli("eval", "--engine", model, fresh, "--json").json()["detection"]
    assert detection["found"] >= 0.9
    assert 0.12 < detection["false_alarms"] < 0.48


def test_too_few_clean_frames_are_said(tmp_path, caplog):
    train(write_frames(tmp_path / "few", 2, 9), tmp_path / "r.safetensors", SokdOptions(window=64, epochs=0))
    assert "3 held-out clean frames are too few to promise a false-alarm rate of 0.05" in caplog.text


def test_what_cannot_train_windows_says_why(data, outlined_frames, tmp_path):
    for source, make, message in (
        (data, lambda: SokdOptions(window=96), "give Pascal VOC boxes"),
        (outlined_frames, lambda: SokdOptions(window=96, ok_class="good"), "--ok-class is good, and the classes"),
        (write_frames(tmp_path / "bad", 3, 0), lambda: SokdOptions(window=96), "needs clean frames too"),
        (outlined_frames, lambda: SokdOptions(window=8), "32 to 1024"),
        (outlined_frames, lambda: LieOptions(window=96), "pools the whole picture"),
        (outlined_frames, lambda: OdnetOptions(window=96, backbone="seresnet18", pretrained=False), "plain ResNet"),
    ):
        with pytest.raises(rtdefect.InputError, match=message):
            train(source, tmp_path / "r.safetensors", make())


def test_enrolling_needs_outlines_or_crops_and_reports_false_alarms(window_path, window_engine, tmp_path, cli):
    fresh = write_frames(tmp_path / "fresh", 2, 0, seed=3)
    refused = cli("enroll", "--engine", window_path, fresh / "images", "-o", tmp_path / "y.rtd")
    assert (refused.code, "give boxes, masks, or crops" in refused.err) == (2, True)
    assert (
        "frames that alarm: 0.0% before" in cli("enroll", "--engine", window_path, fresh, "-o", tmp_path / "y.rtd").out
    )
    enrolment = window_engine.enroll({"nothing at all": list(coil_frames([], 5, (96, 96)))})
    assert enrolment.false_alarms[1] > 0.5
    assert "false alarms rise" in enrolment.warnings[-1]
    with pytest.raises(rtdefect.InputError, match="void"):
        window_engine.adapt(np.zeros((96, 96), np.uint8))


def test_a_dark_frame_is_never_ok(window_engine):
    assert "dark or saturated" in window_engine.submit(np.zeros((300, 300), np.uint8)).result().reason


def test_a_frame_with_unseen_rows_is_never_ok(window_engine, window_path, tmp_path, cli):
    clean, marked = (next(coil_frames(marks, 1)) for marks in ([], [Mark("patch", 700, 300)]))
    clean[:20] = 0  # a margin, as at the sides
    assert window_engine.predict(clean).labels == ["ok"]
    clean[300:320] = marked[300:320] = 0
    assert window_engine.predict(marked).labels == ["patch"]
    cv2.imwrite(str(path := tmp_path / "frame 001.png"), clean)
    ran = cli("predict", "--engine", window_path, path)
    assert (ran.code, ran.out, "frame 001.png was not inspected" in ran.err) == (2, "", True)


def test_enrolling_cannot_move_the_clean_class(window_engine):
    with pytest.raises(rtdefect.InputError, match="only training changes it"):
        window_engine.enroll({"OK": list(coil_frames([], 2, (96, 96)))})
