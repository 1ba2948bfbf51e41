import pytest

import rtdefect
from rtdefect.training.options import Options
from rtdefect.tuning.choice import Entrant, choose
from rtdefect.tuning.plan import plan_trials

ENTRANTS = [
    Entrant(name, None, accuracy, accuracy, ms)
    for name, accuracy, ms in (("tiny", 0.9, 0.01), ("small", 0.989, 0.1), ("middle", 0.985, 0.05), ("large", 0.99, 2))
]


@pytest.mark.parametrize(("limit_ms", "name"), [(None, "small"), (5, "large"), (0.06, "middle")])
def test_the_choice(limit_ms, name):
    assert choose(ENTRANTS, limit_ms).name == name


@pytest.mark.parametrize(("minutes", "workers"), [(1, 1), (30, 2), (30, 8), (600, 2)])
def test_the_plan_fits_the_budget(minutes, workers):
    times = [trial.options.minutes for trial in plan_trials(Options(), minutes, workers, True)]
    assert len(times) >= 2
    assert max(sum(times) / workers, *times) <= 0.61 * minutes


def test_tune_resumes_and_writes_an_engine_and_a_plot(data, tmp_path, cli):
    command = ("tune", data, "-o", tmp_path / "x.rtd", "--minutes", 0.2, "--no-pretrained", "--json")
    refused = cli(*command, "--max-latency-ms", 1e-6)
    assert (refused.code, "no engine is within" in refused.err) == (2, True)
    for checkpoint in tmp_path.glob("x.rtd.work/*/*.safetensors"):
        checkpoint.write_bytes(b"")  # a second training or export would show
    result = cli(*command).json()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x.rtd", "x.tuning.svg"]
    assert result["chosen"] in (tmp_path / "x.tuning.svg").read_text()
    with rtdefect.load(tmp_path / "x.rtd") as engine:
        assert engine.predict(data / "pits/pits_1.png").labels == ["pits"]
