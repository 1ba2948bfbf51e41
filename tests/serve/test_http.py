import json
import signal
import socket

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.http import InferRequestedOutput
from tritonclient.utils import InferenceServerException

from rtdefect.data.generated_strip import Mark, coil_frames
from rtdefect.data.pictures import find_files, read_picture
from tests.serve.running import eventually, raw_request, running, tensor

INFER = "/v2/models/line/infer"


@pytest.fixture(scope="module")
def frames(data):
    return np.stack([read_picture(path) for path in find_files(data)[::10]])


def metric(server, name, **labels):
    samples = (s for family in text_string_to_metric_families(server.ask("/metrics")[1]) for s in family.samples)
    return sum(s.value for s in samples if s.name == f"rtdefect_{name}" and labels.items() <= s.labels.items())


def test_health_and_metadata(client):
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready("line", "1")) == (True,) * 3
    assert not client.is_model_ready("other")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    assert client.get_model_metadata("line")["inputs"][0]["name"] == "frames"
    assert [model["name"] for model in client.get_model_repository_index()] == ["line", "strip"]


@pytest.mark.parametrize("binary", [True, False])
def test_the_verdicts_are_the_engines(server, client, engine, frames, binary):
    before, expected = metric(server, "verdicts_total", model="line"), engine.predict(frames)
    outputs = [InferRequestedOutput(name, binary) for name in ("labels", "codes", "scores", "unknown")]
    answer = client.infer("line", tensor(frames, binary), outputs=outputs, request_id="7")
    labels = answer.as_numpy("labels").tolist()
    assert [label.decode() if binary else label for label in labels] == expected.labels
    for name in ("codes", "scores", "unknown"):
        np.testing.assert_allclose(answer.as_numpy(name), getattr(expected, name), rtol=1e-4)
    assert answer.get_response()["id"] == "7"
    assert metric(server, "verdicts_total", model="line") == before + len(frames)


def test_16_bit_frames_and_deadlines(server, client, engine, frames):
    codes, deep = engine.predict(frames).codes.tolist(), frames.astype(np.uint16)
    assert client.infer("line", tensor(deep << 8)).as_numpy("codes").tolist() == codes
    assert client.infer("line", tensor(deep << 4), parameters={"bit_depth": 12}).as_numpy("codes").tolist() == codes
    before = metric(server, "verdicts_total", code="0")
    with pytest.raises(InferenceServerException, match="bit-depth"):
        client.infer("line", tensor(deep << 4))
    assert metric(server, "verdicts_total", code="0") == before + len(frames)
    late = client.infer("line", tensor(frames[:1]), parameters={"deadline_ms": 0})
    assert (late.as_numpy("codes")[0], late.as_numpy("reasons")[0]) == (0, b"the deadline passed")


def request_of(**changes):
    return {"inputs": [{"name": "frames", "shape": [1, 1, 2], "datatype": "UINT8", "data": [1, 2], **changes}]}


@pytest.mark.parametrize(
    ("path", "body", "headers", "status", "cause"),
    [
        (INFER, "{", {}, 400, "malformed"),
        (INFER, request_of(name="image"), {}, 400, "named frames"),
        (INFER, request_of(datatype="BYTES", data=["frame.png"]), {}, 400, "UINT8 or UINT16"),
        (INFER, request_of(data=[1, 256]), {}, 400, "fit UINT8"),
        (INFER, request_of(data=[1.5, 2]), {}, 400, "whole numbers"),
        (INFER, request_of(shape=[2]), {}, 400, "NxHxW"),
        (INFER, request_of(shape=[5000, 1, 1]), {}, 400, "limit of 1024"),
        (INFER, request_of(data=None, parameters={"binary_data_size": 2}), {}, 400, "0 came"),
        (INFER, {**request_of(), "outputs": [{"name": "x"}]}, {}, 400, "no output x"),
        (INFER, *raw_request(np.zeros((1, 64, 2000), np.uint8)), 400, "far larger"),
        (INFER, "{}", {"Inference-Header-Content-Length": "9"}, 400, "JSON's length"),
        (INFER, "{}", {"Content-Length": str(1 << 30)}, 413, "128 MiB"),
        (INFER, "{}", {"Content-Length": "50"}, 408, "stalled"),
        (INFER, "{}", {"Content-Encoding": "gzip"}, 415, "compressed"),
        (INFER, request_of(), {"Origin": "null"}, 403, "web pages"),
        ("/v2/models/gone/infer", "{}", {}, 404, "line, strip"),
        ("/v2/repository/models/line/load", {"parameters": {"config": "x.rtd"}}, {}, 400, "only the parameter"),
        ("/v2/models/strip/line/events?after=x", None, {}, 400, "`after`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_cause_and_others_are_served(server, path, body, headers, status, cause):
    got, document = server.ask(path, body, headers)
    assert (got, cause in document["error"]) == (status, True), document
    assert server.ask(INFER, request_of(data=[[[1, 2]]]))[0] == 200


def test_clients_that_stall_or_vanish(server):
    with socket.create_connection(("127.0.0.1", server.port), 30) as stalled:
        stalled.sendall(b"POST /v2 HTTP/1.1\r\nHost: loc")
        with socket.create_connection(("127.0.0.1", server.port), 30) as vanishing:
            vanishing.sendall(f"POST {INFER} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{{".encode())
        assert server.ask(INFER, request_of())[0] == 200
        assert stalled.recv(1000).startswith(b"HTTP/1.1 408")


def test_a_token_is_asked_for_and_needed_beyond_loopback(tmp_path, cli, monkeypatch):
    monkeypatch.delenv("RTDEFECT_TOKEN", raising=False)
    (token := tmp_path / "token").write_text("0123456789abcdef\r\n", "utf-8-sig")
    with running("--engine", "neu-fast", "--token-file", token) as server:
        asked = [("/v2", {}), ("/metrics", {"Authorization": "Bearer x"}), ("/v2/health/ready", {})]
        asked.append(("/v2/models/neu-fast", {"Authorization": "Bearer 0123456789abcdef"}))
        assert [server.ask(path, None, headers)[0] for path, headers in asked] == [401, 401, 200, 200]
    # Both are refused before the engine is looked for, so nothing could listen even if the check broke.
    assert "needs a token" in cli("serve", "--engine", "gone.rtd", "--host", "0.0.0.0").err
    beyond = ("--modbus-host", "0.0.0.0", "--modbus-port", 0)
    assert "--modbus-allow" in cli("serve", "--engine", "gone.rtd", *beyond).err


def test_rows_go_in_and_events_come_out(server):
    first, second = coil_frames([Mark("patch", 1000, 300)], 2)
    pushes = (first, {"position_m": 7.0}), (second, {}), (first[:99], {"dropped_rows": 50})
    route = "/v2/models/strip/line/rows"
    assert server.ask(route, *raw_request(first[None], dropped_rows=9, position_m=1e12))[0] == 400
    answers = [server.ask(route, *raw_request(frame[None], **parameters)) for frame, parameters in pushes]
    answers.append(server.ask("/v2/models/strip/line/finish", ""))
    defect, span = server.ask("/v2/models/strip/line/events")[1]["events"]
    assert [event for _, answer in answers for event in answer["events"]] == [defect, span]
    assert (defect["label"], defect["along_m"]) == ("patch", pytest.approx(7.5, abs=0.024))
    page = server.ask("/v2/models/strip/line/events?after=1")[1]
    assert page == {"events": [span], "run": answers[0][1]["run"], "last": 2, "missed": 0}
    assert metric(server, "line_events_total", kind="defect") == 1
    assert metric(server, "rows_not_inspected_total") == 50

    assert server.ask(route, *raw_request(np.full((1, 30, 64), 9, np.uint16)))[0] == 400
    (refused,) = server.ask("/v2/models/strip/line/finish", "")[1]["events"]
    assert (refused["height_px"], refused["coil"]) == (30, span["coil"] + 1)


def test_reloading_by_signal_and_by_request(server, client, engine, frames):
    def answering():
        return client.infer("line", tensor(frames[:1])).as_numpy("engine")[0]

    before, good = answering(), server.path.read_bytes()
    server.path.write_bytes(good[:1000])
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: metric(server, "fault", model="line", fault="reload failed"))
    assert answering() == before
    engine.enroll({'a "new"\nclass': frames[:1]})
    engine.save(server.path)
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: answering() != before)
    assert metric(server, "fault", model="line", fault="reload failed") == 0
    server.path.write_bytes(good)
    with pytest.raises(InferenceServerException, match="would be dropped"):
        client.load_model("line")
    assert server.ask("/v2/repository/models/line/load", {"parameters": {"force": True}})[0] == 200
    assert answering() == before


def test_sigterm_lets_a_request_finish():
    body = json.dumps(request_of()).encode()
    head = "POST /v2/models/neu-fast/infer HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    head += f"Content-Length: {len(body)}\r\n\r\n"
    with running("--engine", "neu-fast") as server, socket.create_connection(("127.0.0.1", server.port), 30) as slow:
        slow.sendall(head.encode())
        assert b"100 Continue" in slow.recv(1000)
        server.process.terminate()

        def is_closed():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", server.port))

        eventually(is_closed)
        slow.sendall(body)
        assert slow.recv(1000).startswith(b"HTTP/1.1 200")
        assert server.process.wait(30) == 0
