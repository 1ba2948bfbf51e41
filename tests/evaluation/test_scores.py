import shutil

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from rtdefect.data.generated import write_dataset
from rtdefect.evaluation import metrics


def test_class_scores_are_scikit_learns():
    targets, answers = np.random.default_rng(0).integers(0, 4, (2, 200))
    confusion = metrics.confusion_matrix(targets, answers, 4)
    ours = [
        (s.precision, s.recall, s.f1, s.pictures) for s in (metrics.class_scores(confusion, row) for row in range(4))
    ]
    np.testing.assert_allclose(ours, np.transpose(precision_recall_fscore_support(targets, answers)))


def test_wilson_intervals():
    assert metrics.wilson_interval(100, 100) == pytest.approx((0.9630, 1), abs=1e-4)
    assert metrics.wilson_interval(5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4)


def test_eval_tells_trained_pictures_from_held_out_ones(engine_path, data, cli):
    everything, test = (
        cli("eval", "--engine", engine_path, data, "--json", *more).json() for more in ([], ["--split", "test"])
    )
    assert (everything["pictures"], everything["trained_on"], test["pictures"], test["trained_on"]) == (160, 128, 16, 0)
    assert np.trace(everything["confusion"]["counts"]) == round(160 * everything["accuracy"])
    assert "trained on 128" in cli("eval", "--engine", engine_path, data).out


def test_data_with_no_class_in_common_shows_both_lists(data, cli):
    ran = cli("eval", "--engine", "neu-fast", data)
    assert ran.code == 2
    assert "It has: ok, patch, pits, scratch. The engine has: crazing, inclusion" in ran.err


def test_classes_that_the_engine_lacks_are_reported_apart(engine_path, tmp_path, cli):
    scores = cli(
        "eval", "--engine", engine_path, write_dataset(tmp_path, 4, 64, names=("ok", "crack")), "--json"
    ).json()
    assert (scores["pictures"], scores["other_classes"]["crack"]["pictures"]) == (4, 4)


def test_a_strange_defect_that_passes_as_ok_is_not_found(engine_path, data, tmp_path, cli):
    for label, source in {"ok": "ok", "pits": "pits", "unseen": "ok"}.items():
        shutil.copytree(data / source, tmp_path / label)
    assert cli("eval", "--engine", engine_path, tmp_path, "--json").json()["detection"]["found"] == pytest.approx(
        0.5, abs=0.1
    )


def test_episode_options_need_episodes(engine_path, data, cli):
    assert "add --episodes" in cli("eval", "--engine", engine_path, data, "--shots", 1).err


def test_neus_abbreviations_match_the_starters(real_data, tmp_path, cli):
    for folder in (real_data / "neu-cls").iterdir():
        shutil.copy(min(folder.iterdir()), tmp_path)
    scores = cli("eval", "--engine", "neu-fast", tmp_path, "--json").json()
    assert (len(scores["classes"]), scores["accuracy"]) == (6, 1)


def test_episodes(engine_path, data, cli):
    command = ("eval", "--engine", engine_path, data, "--ways", 3, "--json")
    few, many = (cli(*command, "--shots", 1, 5, "--episodes", count).json()["results"] for count in (50, 800))
    assert [result["shots"] for result in few] == [1, 5]
    assert 0.8 < many[0]["accuracy"] <= many[1]["accuracy"]
    assert np.ptp(many[0]["interval"]) < np.ptp(few[0]["interval"]) / 2
    assert cli(*command, "--episodes").json()["episodes"] == 1000


@pytest.mark.parametrize(
    ("options", "message"), [((), "too few for 5-way"), (("--ways", 3, "--shots", 30), "takes 45 pictures a class")]
)
def test_too_little_for_an_episode(engine_path, data, cli, options, message):
    ran = cli("eval", "--engine", engine_path, data, "--episodes", 10, *options)
    assert (ran.code, message in ran.err) == (2, True)
