import numpy as np
import pytest

from rtdefect import InputError, UnavailableError, ops
from rtdefect.ops import cpu
from tests.gpu.simulator import SimulatedArray

ONES = np.ones((2, 19), np.float32)


@pytest.mark.parametrize("bad", [0, -1, np.nan, np.inf])
@pytest.mark.parametrize("name", ["queries", "means"])
def test_a_value_outside_the_group_is_named(bad, name):
    spoiled = ONES.copy()
    spoiled[1, 18] = bad
    with pytest.raises(InputError, match=rf"{name}\[1, 18\] is .*positive, finite"):
        ops.log_distance(**{"queries": ONES, "means": ONES, name: spoiled})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.log_distance(ONES, ONES[:, :5]), "widths must agree"),
        (lambda: ops.log_distance(ONES[0], ONES), "pass 2-D"),
        (lambda: ops.log_distance(ONES.astype(int), ONES), "queries is int64"),
        (lambda: ops.log_distance(ONES, SimulatedArray.of(ONES)), "both in one place"),
        (lambda: ops.log_distance(SimulatedArray.of(ONES), ONES), "both in one place"),
        (lambda: ops.intrinsic_mean_attention(ONES), "pass 4-D"),
        (lambda: ops.intrinsic_mean_attention("maps"), "pass 4-D"),
        (lambda: ops.intrinsic_mean_attention(SimulatedArray.of(np.ones((1, 2, 3, 4)))), "float32 or float16"),
        (lambda: ops.intrinsic_mean_attention(SimulatedArray.of(np.ones((1, 2, 3, 4), "f")[..., ::2])), "strided view"),
    ],
)
def test_wrong_shapes_and_types(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_kernel_is_queued_on_its_arrays_own_stream(simulator):
    x = SimulatedArray.of(np.ones((1, 2, 3, 4), np.float32), stream=77)
    kept = []
    original = SimulatedArray.__init__
    with pytest.MonkeyPatch.context() as patch:  # a real library's pool keeps the workspace until the stream is past it
        patch.setattr(SimulatedArray, "__init__", lambda self, *a, **k: original(self, *a, **k) or kept.append(self))
        y = ops.intrinsic_mean_attention(x)
    assert np.isnan(y.values).all()
    simulator.run(77)
    np.testing.assert_allclose(y.values, 1.25)


def test_a_variable_forces_the_instruction_set(monkeypatch):
    monkeypatch.setenv("RTDEFECT_ISA", "portable")
    assert cpu.kernels.__wrapped__().name == "portable"
    monkeypatch.setenv("RTDEFECT_ISA", "mmx")
    with pytest.raises(UnavailableError, match="this processor runs"):
        cpu.kernels.__wrapped__()
