"""Starting, reloading and draining the server."""

import asyncio
import ipaddress
import logging
import signal
import socket
from collections.abc import Sequence
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import uvicorn

from rtdefect.errors import InputError, UnavailableError
from rtdefect.extras import install_command
from rtdefect.line.inspector import check_scale
from rtdefect.runtime.engine import Engine, load
from rtdefect.serve.app import make_app
from rtdefect.serve.gate import STALL_S, Gate, WatchedConnection, is_loopback
from rtdefect.serve.registers import MAX_CODE
from rtdefect.serve.station import DRAINING, Station

log = logging.getLogger(__name__)

_MIN_TOKEN_LENGTH = 16
_LAST_POLL_S = 2  # for the PLC to read the last defects
_KEEP_ALIVE_S = 600  # a line may stand still between coils


@dataclass(frozen=True)
class Listening:
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = None
    modbus_host: str | None = None  # by default, `host`
    modbus_port: int | None = None
    modbus_allow: Sequence[str] = ()  # addresses, or networks such as 10.0.3.0/24

    def __post_init__(self) -> None:
        if not all(0 <= port < 65536 for port in (self.port, self.modbus_port or 0)):
            raise InputError("a port must be 0 to 65535")
        if self.token is not None and not (len(self.token) >= _MIN_TOKEN_LENGTH and self.token.isascii()):
            raise InputError(f"the token must be {_MIN_TOKEN_LENGTH} or more ASCII characters: openssl rand -hex 24")
        if not is_loopback(self.host) and self.token is None:
            raise InputError(f"listening on {self.host!r} needs a token; give --token-file, or set RTDEFECT_TOKEN")
        if self.modbus_port is not None and not is_loopback(self.plc_host) and not self.modbus_allow:
            raise InputError(f"Modbus has no tokens, so on {self.plc_host!r} it needs --modbus-allow PLC_ADDRESS")
        if self.modbus_port is not None and not find_spec("pymodbus"):
            raise UnavailableError(f"the PLC link needs Python 3.11 or later, and then {install_command('serve')}")
        self.plc_clients()

    @property
    def plc_host(self) -> str:
        return self.host if self.modbus_host is None else self.modbus_host

    def plc_clients(self) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
        try:
            return [ipaddress.ip_network(each, strict=False) for each in self.modbus_allow or ("127.0.0.0/8", "::1")]
        except ValueError as error:
            raise InputError(f"--modbus-allow: {error}") from error


class _Http(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # its own would end the process by the signal, and not with 0


def serve(
    sources: Sequence[str],
    listening: Listening,
    *,
    mm_per_px: float | None = None,
    threads: int | None = None,
    bit_depth: int | None = None,
    device: int = 0,
) -> None:
    """Until SIGTERM or SIGINT. SIGHUP reads each engine's file again. Call it from the main thread."""
    check_scale(mm_per_px)
    hangups: asyncio.Queue[None] = asyncio.Queue()
    signal.signal(signal.SIGHUP, lambda *_: hangups.put_nowait(None))  # one may come while the engines load
    names = [Path(source).stem for source in sources]
    if len(set(names)) < len(names):
        raise InputError("models are named after their files, and two of these have one name; rename one")
    with ExitStack() as stack:
        engines = [stack.enter_context(load(each, threads, bit_depth=bit_depth, device=device)) for each in sources]
        if listening.modbus_port is not None and any(engine.classes.codes.max() > MAX_CODE for engine in engines):
            log.warning("the PLC has no counters for codes above %d", MAX_CODE)
        listener = stack.enter_context(_listen(listening.host, listening.port))
        asyncio.run(_run(dict(zip(names, engines, strict=True)), listener, listening, mm_per_px, hangups))


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UnavailableError(f"cannot listen on {host}, port {port}: {error.strerror}; choose another") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for an ACK
    return listener


async def _run(
    engines: dict[str, Engine],
    listener: socket.socket,
    listening: Listening,
    mm_per_px: float | None,
    hangups: asyncio.Queue[None],
) -> None:
    stations = [Station(name, engine, mm_per_px) for name, engine in engines.items()]
    http = _Http(
        uvicorn.Config(
            Gate(make_app(stations), listening.token),
            http=WatchedConnection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=int(2 * STALL_S),
        )
    )

    def drain() -> None:
        http.should_exit = True
        for station in stations:
            station.standing.add(DRAINING)

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, drain)
    loop.add_signal_handler(signal.SIGINT, drain)
    loop.add_signal_handler(signal.SIGHUP, hangups.put_nowait, None)
    async with AsyncExitStack() as stack:
        if listening.modbus_port is not None:
            from rtdefect.serve.modbus import PlcServer

            plc = PlcServer(stations, listening.plc_host, listening.modbus_port, listening.plc_clients())
            if not await plc.listen():
                raise UnavailableError(
                    f"cannot listen on {listening.plc_host}, port {listening.modbus_port}, for Modbus"
                )
            stack.push_async_callback(plc.shutdown)
            log.info("Modbus on %s, port %d", *plc.transport.sockets[0].getsockname()[:2])  # type: ignore[attr-defined]
        for station in stations:
            stack.callback(station.close)
            stack.callback(asyncio.create_task(station.keep_polling()).cancel)
            stack.callback(asyncio.create_task(station.keep_beating()).cancel)
        stack.callback(asyncio.create_task(_reload_on(hangups, stations)).cancel)
        log.info("serving %s on %s, port %d", ", ".join(engines), *listener.getsockname()[:2])
        await http.serve([listener])
        if any([await station.end_coil() for station in stations]) and listening.modbus_port is not None:
            await asyncio.sleep(_LAST_POLL_S)


async def _reload_on(hangups: asyncio.Queue[None], stations: Sequence[Station]) -> None:
    while True:
        await hangups.get()
        for station in stations:
            with suppress(Exception):  # the station has logged it, and raised its fault
                await station.reload()
