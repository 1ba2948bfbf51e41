"""The HTTP routes: the Open Inference Protocol, reloading, the line, and metrics."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from importlib.metadata import version
from itertools import islice
from typing import Any, TypeVar

import msgspec
import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rtdefect.data.frames import check_bit_depth, to_grey
from rtdefect.data.pictures import Pixels, RawPixels
from rtdefect.errors import InputError, RtdefectError
from rtdefect.line import Event, Line
from rtdefect.line.inspector import check_rows
from rtdefect.runtime.card import INPUT
from rtdefect.serve import protocol
from rtdefect.serve.gate import Bodies
from rtdefect.serve.metrics import Metrics
from rtdefect.serve.station import Station

T = TypeVar("T")

_EVENTS_PER_PAGE = 1000
_INLINE_BYTES = 4 << 20  # a larger request is unpacked on a thread, so that the PLC is not kept waiting


class _Force(msgspec.Struct, forbid_unknown_fields=True):
    force: bool = False


class _Load(msgspec.Struct):
    parameters: _Force = msgspec.field(default_factory=_Force)


def make_app(stations: Sequence[Station]) -> Starlette:
    api = _Api(stations)
    model_routes = [
        ("/infer", api.infer, "POST"),
        ("", api.describe_model, "GET"),
        ("/ready", api.model_ready, "GET"),
    ]
    routes = [
        *((f"/v2/models/{{name}}{v}{path}", *rest) for v in ("", "/versions/1") for path, *rest in model_routes),
        ("/v2/models/{name}/line/rows", api.push_rows, "POST"),
        ("/v2/models/{name}/line/finish", api.finish_coil, "POST"),
        ("/v2/models/{name}/line/events", api.list_events, "GET"),
        ("/v2/repository/index", api.list_models, "POST"),
        ("/v2/repository/models/{name}/load", api.reload, "POST"),
        ("/v2/health/live", api.live, "GET"),
        ("/v2/health/ready", api.ready, "GET"),
        ("/v2", api.describe_server, "GET"),
        ("/metrics", api.metrics, "GET"),
    ]
    return Starlette(
        routes=[Route(path, endpoint, methods=[method]) for path, endpoint, method in routes],  # type: ignore[arg-type, list-item]
        exception_handlers={HTTPException: _refuse, RtdefectError: _refuse},
    )


def _json(document: object, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(document), status, headers, "application/json")


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    return _json({"error": str(error)}, 400)


class _Api:
    def __init__(self, stations: Sequence[Station]) -> None:
        self._stations = {station.name: station for station in stations}
        self._bodies = Bodies()
        self._metrics = Metrics(stations)

    def _station(self, request: Request) -> Station:
        if (station := self._stations.get(request.path_params["name"])) is None:
            raise HTTPException(404, f"there is no such model; this server has {', '.join(self._stations)}")
        return station

    async def infer(self, request: Request) -> Response:
        station = self._station(request)
        async with self._bodies.read(request) as body:
            started_s = time.perf_counter()
            inference, pixels = await _decode(request, body, station)
            try:
                frames = await _grey(pixels, inference, station)
                if frames and not station.engine.card.window:
                    station.engine.frame_spec.check_size(frames[0].shape, frames[0])
            except InputError as error:
                station.refuse(len(pixels), str(error))
                raise
            verdicts = await station.infer(frames, inference.parameters.deadline_ms)
        header, binary = protocol.encode_response(station.name, inference, verdicts)
        self._metrics.request_seconds.labels(station.name).observe(time.perf_counter() - started_s)
        if binary is None:
            return Response(header, media_type="application/json")
        return Response(header + binary, 200, {protocol.HEADER_LENGTH: str(len(header))}, "application/octet-stream")

    async def push_rows(self, request: Request) -> Response:
        station = self._station(request)
        async with self._bodies.read(request) as body:
            inference, pixels = await _decode(request, body, station)
            parameters, refusals = inference.parameters, []
            check_rows(pixels.shape[2], parameters.position_m)

            def push(line: Line) -> list[Event]:
                events = line.skip(parameters.dropped_rows) if parameters.dropped_rows else []
                try:
                    if len(pixels):
                        events += line.push(
                            pixels.reshape(-1, *pixels.shape[2:]), parameters.position_m, parameters.bit_depth
                        )
                except InputError as error:  # the events so far must still be recorded
                    refusals.append(error)
                return events

            await station.drive_line(push)
        if refusals:
            raise refusals[0]
        return _unanswered(station)

    async def finish_coil(self, request: Request) -> Response:
        await (station := self._station(request)).drive_line(Line.finish)
        return _unanswered(station)

    async def list_events(self, request: Request) -> Response:
        after = request.query_params.get("after", "0")
        if not (after.isdecimal() and len(after) < 19):
            raise InputError("`after` must be the number of the last event that you have, or 0")
        return _json(_events(self._station(request), int(after)))

    async def reload(self, request: Request) -> Response:
        """Always from the file that the server was started with: no request can name another."""
        station = self._station(request)
        async with self._bodies.read(request) as body:
            try:
                force = msgspec.json.decode(body or b"{}", type=_Load).parameters.force
            except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
                raise InputError(f"a reload takes only the parameter `force`: {error}") from error
        await station.reload(force)
        return _json({"engine": station.engine.opened.id})

    async def describe_model(self, request: Request) -> Response:
        station = self._station(request)
        codes = {row.name: row.code for row in station.engine.classes.rows}
        outputs = [{"name": name, "datatype": kind, "shape": [-1]} for name, (_, kind) in protocol.OUTPUTS.items()]
        return _json(
            {
                "name": station.name,
                "versions": ["1"],
                "platform": "rtdefect",
                "inputs": [{"name": INPUT, "datatype": "UINT8", "shape": [-1, -1, -1]}],
                "outputs": outputs,
                "parameters": {"engine": station.engine.opened.id, "codes": json.dumps(codes)},
            }
        )

    async def list_models(self, _: Request) -> Response:
        states = ((name, "READY" if station.is_ready else "UNAVAILABLE") for name, station in self._stations.items())
        return _json([{"name": name, "version": "1", "state": state} for name, state in states])

    async def describe_server(self, _: Request) -> Response:
        return _json({"name": "rtdefect", "version": version("rtdefect"), "extensions": ["binary_tensor_data"]})

    async def live(self, _: Request) -> Response:
        return Response()

    async def ready(self, _: Request) -> Response:
        return _readiness(all(station.is_ready for station in self._stations.values()))

    async def model_ready(self, request: Request) -> Response:
        return _readiness(self._station(request).is_ready)

    async def metrics(self, _: Request) -> Response:
        text = prometheus_client.generate_latest(self._metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


def _readiness(is_ready: bool) -> Response:
    """The protocol says false with a 4xx."""
    return Response(status_code=200 if is_ready else 400)


async def _decode(request: Request, body: bytearray, station: Station) -> tuple[protocol.Inference, RawPixels]:
    header_length = request.headers.get(protocol.HEADER_LENGTH)
    try:
        return await _run(len(body), lambda: protocol.decode_request(body, header_length))
    except InputError as error:
        station.refuse(1, str(error))
        raise


async def _grey(frames: RawPixels, inference: protocol.Inference, station: Station) -> list[Pixels]:
    check_bit_depth(depth := inference.parameters.bit_depth or station.engine.frame_spec.bit_depth)
    return await _run(frames.nbytes, lambda: [to_grey(frame, depth, index) for index, frame in enumerate(frames)])


async def _run(size_bytes: int, work: Callable[[], T]) -> T:
    return work() if size_bytes <= _INLINE_BYTES else await asyncio.to_thread(work)


def _unanswered(station: Station) -> Response:
    """Each event goes back with one such answer, even if it was completed between two requests."""
    document = _events(station, station.events_answered)
    station.events_answered += document["missed"] + len(document["events"])
    return _json(document)


def _events(station: Station, after: int) -> dict[str, Any]:
    """Events are numbered from 1. `missed` counts those after `after` that are no longer kept."""
    total = station.event_counts.total()
    forgotten, after = total - len(station.events), after if after <= total else 0  # a restart numbers afresh
    start = max(after - forgotten, 0)
    page = enumerate(islice(station.events, start, start + _EVENTS_PER_PAGE), forgotten + start + 1)
    events = [{"number": number, "coil": coil, **event.row()} for number, (coil, event) in page]
    return {"events": events, "run": station.run, "last": total, "missed": max(forgotten - after, 0)}
