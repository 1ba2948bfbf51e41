import shutil

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from rtdefect import InputError
from rtdefect.data.generated import write_dataset
from rtdefect.models.checkpoint import load_checkpoint
from rtdefect.training import loop
from rtdefect.training.corpus import read_splits, shape_near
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
    method = Sokd(read_splits(data, options), options)
    assert (method.alpha(0), method.alpha(1)) == (0.9, last)


def test_rare_classes_are_shown_more_often(tmp_path):
    write_dataset(tmp_path, 160, 32, names=("ok",))
    write_dataset(tmp_path, 10, 32, names=("pits",))
    options = SokdOptions(teacher="none")
    method = Sokd(read_splits(tmp_path, options), options)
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
