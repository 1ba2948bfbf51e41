"""Who may ask, and how much they may send."""

import asyncio
import hmac
import ipaddress
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_REQUEST_BYTES = 128 << 20
MAX_HEADER_BYTES = 64 << 10
STALL_S = 10.0

_MAX_HELD_BYTES = 512 << 20
_OPEN_PATHS = ("/v2/health/live", "/v2/health/ready")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


class Gate:
    """With a token, it is asked of all but the health checks. Without one, only this machine's programs get in."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app = app
        self._expected = token and f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(scope) or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        if self._expected:
            given = headers.get("authorization", "").encode("latin-1")
            if scope["path"] in _OPEN_PATHS or hmac.compare_digest(given, self._expected):
                return None
            error = {"error": "this server needs the header Authorization: Bearer TOKEN"}
            return JSONResponse(error, 401, {"WWW-Authenticate": "Bearer"})
        # Any web page that is open on this machine can reach loopback too.
        host = headers.get("host", "localhost")
        if "origin" in headers or not (is_loopback(host) or is_loopback(host.rpartition(":")[0])):
            return JSONResponse({"error": "without a token, web pages and other host names are not served"}, 403)
        return None


class Bodies:
    """Reads requests within one memory budget."""

    def __init__(self) -> None:
        self._held_bytes = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytearray]:
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "compressed requests are not taken; send the pixels as they are")
        if "upgrade" in request.headers:  # the parser drops the body of such a request
            raise HTTPException(400, "the Upgrade header is not taken; set the client to plain HTTP/1.1")
        self._check(int(request.headers.get("content-length", 0)), 0)
        body = bytearray()
        try:
            try:
                await asyncio.wait_for(self._fill(body, request), STALL_S)
            except asyncio.TimeoutError:
                message = f"the request stalled: {len(body)} bytes came in {STALL_S:g} s"
                raise HTTPException(408, message, {"Connection": "close"}) from None
            except ClientDisconnect:
                raise HTTPException(400, "the client left") from None
            yield body
        finally:
            self._held_bytes -= len(body)

    async def _fill(self, body: bytearray, request: Request) -> None:
        async for chunk in request.stream():
            self._check(len(body) + len(chunk), len(chunk))
            body += chunk
            self._held_bytes += len(chunk)

    def _check(self, total_bytes: int, new_bytes: int) -> None:
        if total_bytes > MAX_REQUEST_BYTES:
            raise HTTPException(413, f"the request is over the limit of {MAX_REQUEST_BYTES >> 20} MiB; split it")
        if self._held_bytes + new_bytes > _MAX_HELD_BYTES:
            raise HTTPException(429, "too many large requests at once; send this one again")


class WatchedConnection(HttpToolsProtocol):
    """uvicorn would wait for ever for a request's headers, and take any amount of them."""

    _alarm: asyncio.TimerHandle | None = None
    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._watch()

    def data_received(self, data: Any) -> None:
        super().data_received(data)
        if self.cycle and self.cycle.response_complete and not self._alarm:  # the body of a request already refused
            self.timeout_keep_alive_task = self.loop.call_later(STALL_S, self.timeout_keep_alive_handler)
        self._header_bytes = self._header_bytes + len(data) if self._alarm else 0
        if self._header_bytes > MAX_HEADER_BYTES + len(data):
            self._refuse(b"431 Request Header Fields Too Large", b"the headers are too large")

    def on_headers_complete(self) -> None:
        self._rest()
        super().on_headers_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._rest()
        super().connection_lost(exc)

    def _watch(self) -> None:
        self._rest()
        self._alarm = self.loop.call_later(STALL_S, self._refuse, b"408 Request Timeout", b"the headers stalled")

    def _rest(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = None

    def _refuse(self, status: bytes, cause: bytes) -> None:
        if self.headers is not None and not self.transport.is_closing():  # a client that never asked gets no answer
            body = b'{"error": "%s"}' % cause
            head = b"HTTP/1.1 %s\r\ncontent-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
            self.transport.write(head % (status, len(body)) + body)
        self.transport.close()
