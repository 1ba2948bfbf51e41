"""Fitting, enrolling and adapting a class table, on points whose truth is known."""

import numpy as np
import pytest

from rtdefect import InputError, VerificationError
from rtdefect.evaluation import metrics
from rtdefect.runtime.adaptation import adapted
from rtdefect.runtime.enrolment import enrolled
from rtdefect.runtime.fitting import Labelled, TableSettings, fit_table, upper_quantile

WIDTH = 32
CENTRES = np.random.default_rng(0).normal(0, 1, (8, WIDTH))


def points(centre, count, noise=0.4, seed=1):
    return (CENTRES[centre] + np.random.default_rng([seed, centre]).normal(0, noise, (count, WIDTH))).astype(np.float32)


def labelled(count, noise, seed):
    return Labelled(np.concatenate([points(c, count, noise, seed) for c in range(3)]), np.arange(3).repeat(count))


def fitted(noise=0.4, rate=0.01, count=300):
    settings = TableSettings(("m", "ok", "z"), (1, 2, 3), 4, "ok", rate)
    return fit_table(labelled(count, noise, 1), labelled(300, noise, 2), "euclidean", settings)


def codes(table):
    return dict(zip(table.names, table.codes.tolist(), strict=True))


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_the_stated_share_of_known_frames_is_flagged(rate):
    table = fitted(rate=rate)
    assert table.decide_points(labelled(3000, 0.4, 3).points)["unknown"].mean() == pytest.approx(rate, rel=0.5)
    assert table.decide_points(points(5, 100))["unknown"].all()


def test_too_few_values_for_the_rate_reach_past_the_largest():
    rng = np.random.default_rng(0)
    exceeded = [np.exp(-upper_quantile(rng.exponential(size=20), 0.01)) for _ in range(500)]
    assert 0.005 < np.mean(exceeded) < 0.02


def test_confidence_is_calibrated_where_classes_overlap():
    fresh = labelled(3000, 3.5, 3)
    verdicts = fitted(3.5).decide_points(fresh.points)
    is_right = verdicts["nearest"] == fresh.targets
    assert 0.6 < is_right.mean() < 0.9
    assert metrics.expected_calibration_error(metrics.calibration_bins(verdicts["score"], is_right)) < 0.03


def test_codes_never_change_and_are_never_reused():
    table, report = enrolled(fitted(), {"a": points(3, 5)})
    assert (codes(table), report.changes) == ({"m": 1, "ok": 2, "z": 3, "a": 4}, {"a": "added"})
    table, _ = enrolled(table, {}, removing=["a"])
    table, report = enrolled(table, {"b": points(4, 5), "M": points(5, 5)}, replacing=True)
    assert (codes(table), report.changes) == ({"m": 1, "ok": 2, "z": 3, "b": 5}, {"b": "added", "m": "replaced"})
    assert table.decide_points(points(5, 9, seed=7))["code"].tolist() == [1] * 9


def test_extending_weighs_every_picture_alike_and_keeps_a_bounded_sample():
    everything = points(3, 50)
    table, _ = enrolled(fitted(), {"a": everything[:5]})
    table, report = enrolled(table, {"a": everything[5:]})
    np.testing.assert_allclose(table.rows[-1].mean, everything.mean(0), atol=1e-5)
    assert (table.rows[-1].count, len(table.rows[-1].sample), report.changes) == (50, 20, {"a": "extended"})


@pytest.mark.parametrize("shots", [1, 2, 3, 5])
def test_thresholds_are_sensible_from_one_picture_on(shots):
    table, report = enrolled(fitted(), {"a": points(3, shots)})
    own = table.decide_points(points(3, 300, seed=7))
    assert (own["code"] == 4).all()
    assert own["unknown"].mean() < 0.02
    assert table.decide_points(points(6, 300))["unknown"].mean() > 0.9
    assert not report.warnings


@pytest.mark.parametrize("shots", [1, 5])
def test_a_class_that_is_another_in_disguise_gets_a_warning(shots):
    _, report = enrolled(fitted(), {"twin": points(2, shots, seed=7)})
    assert report.warnings == ["twin cannot be told from z; add pictures, or merge the two"]


@pytest.mark.parametrize(
    ("examples", "removing", "message"),
    [
        ({"a": points(3, 0)}, [], "at least one picture"),
        ({}, ["q"], "no class q"),
        ({}, ["m", "ok", "z"], "holds 1 to"),
    ],
)
def test_enrolments_that_make_no_sense(examples, removing, message):
    with pytest.raises(InputError, match=message):
        enrolled(fitted(), examples, removing=removing)


def error(table):
    return np.linalg.norm(table.means - CENTRES[:3], axis=1)


def test_adapting_finds_the_true_means_and_leaves_strangers_out():
    table = fitted(count=2)
    after, report = adapted(table, np.concatenate([labelled(100, 0.4, 5).points, points(6, 40)]))
    assert (error(after) < error(table) / 4).all()
    assert 40 <= report.unknown < 50


def test_a_stream_that_is_nearly_all_one_class_drags_no_other():
    table = fitted(1.5, count=3)
    stream = np.concatenate([points(0, 5, 1.5, 5), points(1, 990, 1.5, 5), points(2, 5, 1.5, 5)])
    assert (table.decide_points(stream)["nearest"][5:-5] != 1).sum() > 10  # strays outnumber the rare classes
    after, report = adapted(table, stream)
    assert list(report.used) == ["ok"]
    np.testing.assert_array_equal(after.means[[0, 2]], table.means[[0, 2]])
    assert error(after)[1] < error(table)[1] / 4


def test_an_update_that_loses_enrolled_pictures_is_refused():
    line = np.zeros((2, WIDTH), np.float32)
    line[:, 0] = -1, 1
    table, _ = enrolled(fitted(), {"a": line + 50, "b": line + 50 + np.float32(2.4) * (line > 0)[1]})
    with pytest.raises(VerificationError, match="down from"):
        adapted(table, np.repeat(line[:1] + 50, 200, axis=0))
