import io
import shutil

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from rtdefect import InputError
from rtdefect.builder.evidence import gather_evidence
from rtdefect.data.generated import write_dataset
from rtdefect.data.pictures import encode_picture, find_files
from rtdefect.models.checkpoint import load_checkpoint
from rtdefect.runtime.storage import open_engine
from rtdefect.training import loop
from rtdefect.training.corpus import load_corpus, read_splits, shape_near
from rtdefect.training.loop import learning_rate_factor
from rtdefect.training.options import LieOptions, OdnetOptions, SokdOptions
from rtdefect.training.run import train
from rtdefect.training.sokd import Sokd, soft_loss
from tests.data.test_split import picture


def weights(path):
    return load_checkpoint(path).network.state_dict()


def test_each_family_learns(trained, family):
    assert load_checkpoint(trained(family).checkpoint).card.training["test_accuracy"] >= 0.75


def test_the_schedule_warms_up_then_falls_to_zero():
    rates = [learning_rate_factor(progress, "cosine") for progress in (0, 0.025, 0.05, 0.525, 1)]
    assert rates == pytest.approx([0.04, 0.52, 1, 0.5, 0])
    assert [learning_rate_factor(progress, "step") for progress in (0, 0.5, 0.9)] == pytest.approx([1, 0.1, 0.01])


def test_the_soft_loss_is_the_teachers_divergence_times_t_squared():
    student, teacher = np.array([1.0, 0, -2]), np.array([5.0, 1, 0])
    s, t = (np.exp(logits / 4) / np.exp(logits / 4).sum() for logits in (student, teacher))
    ours = soft_loss(torch.from_numpy(student)[None], torch.from_numpy(teacher)[None])
    assert ours.item() == pytest.approx(16 * (t * np.log(t / s)).sum())


@pytest.mark.parametrize(("distillation", "last"), [("decaying", 0), ("constant", 0.9)])
def test_the_teachers_weight(data, distillation, last):
    options = SokdOptions(teacher="none", distillation=distillation)
    method = Sokd(*read_splits(data, options))
    assert (method.alpha(0), method.alpha(1)) == (0.9, last)


def test_rare_classes_are_shown_more_often(tmp_path):
    write_dataset(tmp_path, 160, 32, names=("ok",))
    write_dataset(tmp_path, 10, 32, names=("pits",))
    options = SokdOptions(teacher="none")
    method = Sokd(*read_splits(tmp_path, options))
    rows = np.concatenate(method.batches(np.random.default_rng(0)))
    assert np.bincount(method.corpus.train.targets[rows]).tolist() == [128, 32]


@pytest.mark.parametrize(
    ("size", "expected"), [((200, 200), (100, 100)), ((128, 128), (128, 128)), ((1000, 160), (250, 40))]
)
def test_the_fast_input_is_a_whole_fraction_of_the_pictures(size, expected):
    from dataclasses import replace

    assert shape_near([replace(picture("a", 0), height_px=size[0], width_px=size[1])], 100) == expected


def test_a_local_teacher_teaches_and_its_path_is_not_kept(tmp_path):
    data = write_dataset(tmp_path / "data", 10, 32, names=("ok", "patch"))
    save_file(timm.create_model("resnet10t").state_dict(), teacher := tmp_path / "resnet10t.safetensors")
    card = train(data, output := tmp_path / "run.safetensors", SokdOptions(teacher=str(teacher), epochs=2))
    assert card.training["teacher"] == "resnet10t"
    assert card.training["curves"][-1]["soft"] > 0
    assert str(tmp_path).encode() not in output.read_bytes()


@pytest.mark.parametrize(
    "options",
    [SokdOptions(teacher="none", epochs=4), LieOptions(preset="paper", width=0.1, size_px=32, epochs=4)],
    ids=["sokd", "lie"],
)
def test_an_interrupted_run_resumes_to_the_same_weights(data, tmp_path, monkeypatch, options):
    train(data, whole := tmp_path / "whole.safetensors", options)
    epochs, train_epoch = [], loop.Loop._train_epoch

    def interrupted_once(self, epoch):
        epochs.append(epoch)
        self._next_save_s = 0
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return train_epoch(self, epoch)

    monkeypatch.setattr(loop.Loop, "_train_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        train(data, resumed := tmp_path / "resumed.safetensors", options)
    assert not resumed.exists()
    train(data, resumed, options)

    assert epochs == [0, 1, 2, 2, 3]
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert sorted(path.name for path in tmp_path.glob("*.safetensors*")) == [resumed.name, whole.name]


def test_the_best_epoch_is_kept_not_the_last(data, tmp_path, monkeypatch):
    losses, stems = iter([3.0, 1.0, 2.0]), []

    def validation_loss(self):
        stems.append(self.network.trunk[0][0].weight.detach().clone())
        return next(losses)

    monkeypatch.setattr(Sokd, "validation_loss", validation_loss)
    assert (
        train(data, output := tmp_path / "r.safetensors", SokdOptions(teacher="none", epochs=2)).training["best_epoch"]
        == 1
    )
    assert torch.equal(weights(output)["trunk.0.0.weight"], stems[1])
    assert not torch.equal(stems[1], stems[2])


def test_codes_from_keeps_the_plcs_codes(data, model, tmp_path):
    shutil.copytree(data, changed := tmp_path / "data", ignore=shutil.ignore_patterns("patch"))
    write_dataset(changed, 10, 64, names=("crack",))
    table = train(changed, tmp_path / "r.safetensors", SokdOptions(teacher="none", epochs=1, codes_from=model)).classes
    assert dict(zip(table.names, table.codes.tolist(), strict=True)) == {"crack": 5, "ok": 1, "pits": 3, "scratch": 4}


@pytest.mark.parametrize(
    ("names", "count", "message"), [(("ok",), 5, "has one class, ok"), (("ok", "pits"), 1, "too small")]
)
def test_data_that_cannot_train(tmp_path, names, count, message):
    with pytest.raises(InputError, match=message):
        train(
            write_dataset(tmp_path / "d", count, 32, names=names),
            tmp_path / "r.safetensors",
            SokdOptions(teacher="none"),
        )


def test_the_fast_few_shot_preset_learns_unseen_real_classes(real_data, tmp_path, cli):
    run, model = tmp_path / "run.safetensors", tmp_path / "model.onnx"
    train(real_data / "strip20.csv", run, OdnetOptions(epochs=0))
    assert cli("export", run, "-o", model).code == 0
    scores = cli("eval", "--engine", model, real_data / "strip20.csv", "--episodes", 200, "--json").json()
    assert (scores["split"], scores["trained_on"], len(scores["classes"])) == ("test", 0, 5)
    assert [result["accuracy"] > floor for result, floor in zip(scores["results"], (0.75, 0.9), strict=True)] == [
        True,
        True,
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda: SokdOptions(units=3),
        lambda: SokdOptions(false_alarm_rate=0.01),
        lambda: SokdOptions(window=96, size_px=96),
        lambda: OdnetOptions(window=224, learning_rate=0.1),
        lambda: LieOptions(attention_from=3),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(make):
    with pytest.raises(InputError, match="has no effect"):
        make()


def test_pictures_of_mixed_sizes_with_ok_in_capitals(tmp_path):
    for size, seed in ((40, 0), (70, 1)):
        for path in find_files(write_dataset(tmp_path / "made", 6, size, seed, names=("ok", "pits"))):
            (folder := tmp_path / "data" / path.parent.name.upper()).mkdir(parents=True, exist_ok=True)
            path.rename(folder / f"{size}_{path.name}")
    card = train(tmp_path / "data", tmp_path / "r.safetensors", SokdOptions(teacher="none", epochs=1))
    assert (card.classes.names, card.classes.ok_index, card.frames.trained_height_px) == (("OK", "PITS"), 0, 70)


def test_training_calibration_and_the_line_resize_alike(engine, model, tmp_path):
    """A one-pixel scratch and a checkerboard, shrunk fourfold."""
    for index in range(12):
        scratch, board = np.full((256, 256), 40, np.uint8), np.indices((256, 256)).sum(0) % 2 * 200
        scratch[:, 4 * index + index % 4], board[: 4 * index] = 240, 0
        for label, pixels in (("scratch", scratch), ("board", board)):
            (tmp_path / label).mkdir(exist_ok=True)
            (tmp_path / f"{label}/{index}.png").write_bytes(encode_picture(pixels.astype(np.uint8), ".png"))
    on_the_line = set()
    for path in find_files(tmp_path):
        engine.predict(path)
        on_the_line.add((seen := engine.pipeline.buckets[0].input[0]).tobytes())
        assert set(np.unique(seen)) <= ({40, 90} if path.parent.name == "scratch" else {0, 100})
    corpus = load_corpus(read_splits(tmp_path, SokdOptions())[0], engine.frame_spec.shape, None)
    evidence = gather_evidence(tmp_path, open_engine(model).content)
    assert len(on_the_line) == 24
    assert {frame.tobytes() for frame in (*corpus.train.frames, *evidence.calibration, *evidence.guard)} <= on_the_line


def test_a_full_temporary_disk_names_the_cure(data, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda **_: io.FileIO("/dev/full", "w"))
    with pytest.raises(InputError, match=r"No space left.*set TMPDIR"):
        train(data, tmp_path / "r.safetensors", SokdOptions(teacher="none"))
