"""A real server process on loopback, and the clients' side of it."""

import http.client
import json
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import tritonclient.http as triton
from tritonclient.utils import np_to_triton_dtype


class Server:
    def __init__(self, process):
        self.process = process
        for line in process.stderr:
            if found := re.match(r"(Modbus|serving).*port (\d+)", line):
                setattr(self, "modbus_port" if found[1] == "Modbus" else "port", int(found[2]))
                if found[1] == "serving":
                    return
        raise AssertionError("the server did not start")

    def client(self):
        return triton.InferenceServerClient(f"127.0.0.1:{self.port}")

    def ask(self, path, body=None, headers=None):
        """The status, and the JSON or the text."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            text = response.read().decode()
        return response.status, json.loads(text) if text.startswith(("{", "[")) else text


@contextmanager
def running(*arguments, stall_s=10):
    script = f"import rtdefect.serve.gate as g; g.STALL_S = {stall_s}; from rtdefect.cli import main; main()"
    command = [sys.executable, "-c", script, "serve", "--port", "0", "--threads", "1", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.kill()


def tensor(frames, binary=True):
    given = triton.InferInput("frames", frames.shape, np_to_triton_dtype(frames.dtype))
    return [given.set_data_from_numpy(frames, binary)]


def raw_request(frames, **parameters):
    body, length = triton.InferenceServerClient.generate_request_body(tensor(frames), parameters=parameters)
    return body, {"Inference-Header-Content-Length": str(length)}


def eventually(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)
