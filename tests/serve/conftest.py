import shutil

import pytest

from tests.serve.running import running

pytest.importorskip("starlette")


@pytest.fixture(scope="module")
def server(engine_path, window_path, tmp_path_factory):
    path = shutil.copy(engine_path, tmp_path_factory.mktemp("served") / "line.rtd")
    engines = ("--engine", path, "--engine", window_path)
    with running(*engines, "--modbus-port", 0, "--mm-per-px", 0.5, stall_s=1) as started:
        started.path = path
        yield started


@pytest.fixture
def client(server):
    with server.client() as connected:
        yield connected
