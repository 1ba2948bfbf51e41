"""Every build of every kernel against the float64 reference."""

import numpy as np
import pytest

from rtdefect import UNKNOWN_CODE
from rtdefect.data.frames import resize
from rtdefect.ops import _cpu
from rtdefect.runtime.classes import ClassTable, KnownClass
from tests.ops import reference, versions

CUDA_VERSIONS = ["cuda_on_host", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=["portable", "avx2", "avx512", *CUDA_VERSIONS])
def version(request, monkeypatch):
    if request.param == "cuda":
        return versions.CudaWithTorch()
    if request.param == "cuda_on_host":
        return versions.CudaOnHost(request.getfixturevalue("host_kernels"), monkeypatch)
    if request.param not in _cpu.RUNNABLE:
        pytest.skip(f"this processor has no {request.param}")
    return versions.Cpu(request.param, monkeypatch)


def maps(shape, scale=5.0, dtype=np.float32):
    """Channels and positions of unequal strength, so that the gates really differ."""
    rng = np.random.default_rng(0)
    strengths = rng.uniform(0.2, 2, (*shape[:2], 1, 1)) * rng.uniform(0.2, 2, (shape[0], 1, *shape[2:]))
    return (scale * strengths * rng.normal(0.7, 1, shape)).astype(dtype)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (2, 3, 1, 5), (1, 19, 7, 7), (2, 37, 3, 47), (1, 5, 23, 43), (1, 300, 2, 2)]
)
def test_attention_over_awkward_sizes(version, shape):
    x = maps(shape)
    np.testing.assert_allclose(version.attention(x), reference.attention(x), rtol=2e-5)


def test_the_attention_inputs_defeat_a_constant_gain():
    x = maps((1, 19, 7, 7))
    assert np.ptp(reference.attention(x) / x) > 0.3


@pytest.mark.parametrize("value", [0.0, -2.0, 1.0, 1e4])
def test_attention_of_a_constant_is_five_quarters(version, value):
    x = np.full((1, 9, 5, 13), value, np.float32)
    np.testing.assert_allclose(version.attention(x), 1.25 * x, rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-4, 150, 1300])
def test_attention_is_accurate_for_small_and_large_activations(version, scale):
    x = maps((1, 21, 9, 11), scale)
    np.testing.assert_allclose(version.attention(x), reference.attention(x), rtol=2e-3)


def test_attention_is_finite_up_to_the_largest_half(version):
    x = np.full((1, 33, 12, 12), 65504, np.float32)
    x[:, ::2, ::3] = 0
    np.testing.assert_allclose(version.attention(x), reference.attention(x), rtol=2e-3)


@pytest.mark.parametrize("scale", [3, 1300])
def test_half_attention_keeps_its_statistics_in_float(version, scale):
    x = maps((2, 19, 6, 7), scale, np.float16)
    y = version.attention(x)
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, reference.attention(x), rtol=3e-3, atol=1e-6)


def test_attention_of_strided_views(version):
    x = maps((2, 6, 10, 9))
    for strided in (x[:, ::2], x[..., ::-1], x.transpose(0, 3, 1, 2)):
        np.testing.assert_allclose(version.attention(strided), reference.attention(strided), rtol=2e-5)


def test_attention_keeps_nan_visible_and_inside_its_image(version):
    x = maps((2, 5, 3, 3))
    x[0, 2, 1, 1] = np.nan
    y = version.attention(x)
    assert np.isnan(y[0, 2, 1, 1])
    np.testing.assert_allclose(y[1:], reference.attention(x[1:]), rtol=2e-5)


def test_empty_inputs(version):
    assert version.attention(np.zeros((0, 3, 4, 4), np.float32)).shape == (0, 3, 4, 4)
    assert version.log_distance(np.ones((0, 3), np.float32), np.ones((2, 3), np.float32)).shape == (0, 2)


def positive(shape, seed, dtype=np.float32):
    return np.random.default_rng(seed).lognormal(0, 2, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("queries", "classes", "width"), [(1, 1, 1), (3, 19, 111), (9, 2, 989), (67, 5, 16)])
def test_log_distance_over_awkward_sizes(version, queries, classes, width, dtype):
    q, m = positive((queries, width), 1, dtype), positive((classes, width), 2, dtype)
    np.testing.assert_allclose(version.log_distance(q, m), reference.log_distance(q, m), rtol=1e-5)


def test_log_distance_at_the_extremes_and_to_itself(version):
    q = np.array([[1e-40, 1e-30, 1, 3e38], [5, 5, 5, 5]], np.float32)
    np.testing.assert_allclose(version.log_distance(q, q[::-1]), reference.log_distance(q, q[::-1]), rtol=1e-5)


def table_of(means, metric, threshold):
    rows = tuple(KnownClass(f"c{i}", 7 + 2 * i, mean, 1, threshold, mean[None]) for i, mean in enumerate(means))
    return ClassTable(rows, metric, 0.7, 0.01, "c0", 9999)


@pytest.mark.parametrize("metric", ["euclidean", "log"])
@pytest.mark.parametrize(("queries", "classes", "width"), [(5, 1, 3), (6, 19, 111), (67, 3, 5)])
def test_decision(version, metric, queries, classes, width):
    rng = np.random.default_rng(3)
    means, points = (rng.normal(0, 1, (count, width)).astype(np.float32) for count in (classes, queries))
    distances = reference.distances(points, means)
    nearest, threshold = distances.argmin(1), float(distances.min(1).mean())
    table = table_of(means, metric, threshold)

    verdicts = version.decide(table, np.exp(points) if metric == "log" else points)

    unknown = distances.min(1) > threshold
    assert 0 < unknown.sum() < queries
    np.testing.assert_array_equal(verdicts["nearest"], nearest)
    np.testing.assert_array_equal(verdicts["unknown"], unknown)
    np.testing.assert_array_equal(verdicts["code"], np.where(unknown & (nearest == 0), UNKNOWN_CODE, 7 + 2 * nearest))
    terms = np.exp(-distances / 0.7)
    np.testing.assert_allclose(verdicts["score"], terms.max(1) / terms.sum(1), rtol=1e-4)
    np.testing.assert_allclose(verdicts["novelty"], distances.min(1) / threshold, rtol=1e-5)


@pytest.mark.parametrize(("metric", "bad"), [("euclidean", np.nan), ("euclidean", np.inf), ("log", 0), ("log", -1)])
def test_a_bad_embedding_is_not_inspected(version, metric, bad):
    queries = np.ones((2, 4), np.float32)
    queries[0, 2] = bad
    verdicts = version.decide(table_of(np.eye(4, dtype=np.float32), metric, 9.0), queries)
    assert verdicts["code"].tolist() == [0, 7]


@pytest.mark.parametrize("version", CUDA_VERSIONS, indirect=True)
@pytest.mark.parametrize("shape", [(20, 24), (40, 48), (47, 91), (13, 17), (70, 9)])
def test_the_device_resize_is_the_hosts(version, shape):
    frames = np.random.default_rng(4).integers(0, 256, (2, *shape), np.uint8)
    difference = version.resize(frames, 20, 24).astype(int) - [resize(frame, 20, 24) for frame in frames]
    assert abs(difference).max() <= (0 if shape in ((20, 24), (40, 48)) else 1)
