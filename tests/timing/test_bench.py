"""What `bench` reports. The targets themselves live in bench/."""

import numpy as np
import pytest
import torch

from rtdefect.backends.onnxruntime import open_session
from rtdefect.timing.stock import calibration_input, stock_network


def test_a_row_per_batch_size(cli):
    report = cli("bench", "--engine", "neu-fast", "--batch", 1, 3, "--threads", 1, "--seconds", 0.02, "--json").json()
    assert (report["threads"], report["frame_px"], [row["batch"] for row in report["results"]]) == (
        1,
        [200, 200],
        [1, 3],
    )
    for row in report["results"]:
        assert 0 < row["p50_ms"] <= row["p99_ms"] <= row["worst_ms"]
        assert row["frames_per_s"] == pytest.approx(1e3 * row["batch"] / row["p50_ms"])
        assert min(row["first_call_ms"], row["after_pause_ms"], row["memory_mb"]) > 0


def test_the_ratio_is_to_the_fastest_of_all_peers(cli):
    threads = torch.get_num_threads()
    (row,) = cli("bench", "--engine", "neu-fast", "--batch", 1, "--peers", "--seconds", 0.02, "--json").json()[
        "results"
    ]
    torch.set_num_threads(threads)
    peers = {peer["name"].removeprefix("stock Unit-1, "): peer["p50_ms"] for peer in row["peers"]}
    assert peers.keys() >= {
        f"{runtime} {p}" for runtime in ("torch", "onnxruntime", "openvino") for p in ("fp32", "int8")
    }
    assert row["speedup"] == pytest.approx(min(peers.values()) / row["p50_ms"])
    assert row["bare_backend"]["calls"] >= 5


def test_the_peers_all_run_the_same_network():
    stock, pixels = stock_network("sokd", 6), calibration_input()
    expected = stock.module(torch.from_numpy(pixels)).detach().numpy()
    for graph, tolerance in ((stock.fp32, 1e-4), (stock.int8, 0.05)):
        np.testing.assert_allclose(open_session(graph, 1).run(None, {"frames": pixels})[0], expected, atol=tolerance)
