import cv2
import pytest
from threadpoolctl import threadpool_limits

from rtdefect.timing.clock import time_in_turns


def pytest_addoption(parser):
    parser.addoption("--engine", help="Gate this engine instead of the starters.")
    parser.addoption("--p99-ms", type=float, help="Its budget from one frame to its verdict.")


def pytest_collection_modifyitems(config, items):
    """With --engine, only the gates that take any engine run."""
    if config.getoption("--engine"):
        items[:] = [item for item in items if "source" in item.fixturenames]


def pytest_generate_tests(metafunc):
    if "source" in metafunc.fixturenames:
        own = metafunc.config.getoption("--engine")
        metafunc.parametrize("source", [own] if own else ["neu-fast", "neu-paper"])


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    for report in (each for kind in ("passed", "failed") for each in terminalreporter.getreports(kind)):
        for _, line in report.user_properties:
            terminalreporter.line(f"{report.head_line}: {line}")


@pytest.fixture(autouse=True)
def _one_thread_unless_asked():
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        yield


@pytest.fixture
def race(benchmark, record_property):
    """Times `ours` in turns with the others, and gives the median milliseconds of each, ours first."""

    def run(ours, **others):
        benchmark(ours)
        ms = [timing.p50_ms for timing in time_in_turns([ours, *others.values()], 0.6)]
        figures = dict(zip(("ours", *others), ms, strict=True))
        benchmark.extra_info.update(figures)
        record_property("ms", ", ".join(f"{name} {value:.4f} ms" for name, value in figures.items()))
        return ms

    return run
