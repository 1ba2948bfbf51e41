"""The PLC link: read-only Modbus TCP, one unit per engine."""

import asyncio
import ipaddress
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.pdu import ModbusPdu, PDUexception
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from rtdefect.serve.registers import REGISTER_COUNT, registers
from rtdefect.serve.station import Station

log = logging.getLogger(__name__)

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_READ_REGISTERS = (3, 4)  # holding and input registers show the same values
_SILENCE_S = 300.0  # a PLC that lost power never closes its connection


class _Connection(ServerRequestHandler):
    server: "PlcServer"

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        client = ipaddress.ip_address((transport.get_extra_info("peername") or ["0.0.0.0"])[0])
        if any(client in network for network in self.server.allowed):
            super().connection_made(transport)
        else:
            log.warning("refused a Modbus client at %s, which --modbus-allow does not list", client)
            transport.abort()  # type: ignore[attr-defined]

    async def handle_request(self, pdu: ModbusPdu, addr: tuple[Any, ...] | None = None) -> None:
        """pymodbus would acknowledge some writes by itself."""
        if pdu.function_code in _READ_REGISTERS:
            await super().handle_request(pdu, addr)
        else:
            refusal = PDUexception(
                pdu.dev_id, pdu.function_code, ExcCodes.ILLEGAL_FUNCTION, transaction_id=pdu.transaction_id
            )
            self.server_send(refusal, addr)


class PlcServer(ModbusTcpServer):
    def __init__(self, stations: Sequence[Station], host: str, port: int, allowed: Sequence[Network]) -> None:
        def unit(number: int, station: Station) -> SimDevice:
            block = SimData(0, REGISTER_COUNT, 0, DataType.REGISTERS, readonly=True)
            return SimDevice(number, block, action=partial(_answer, station))

        units = [unit(number, station) for number, station in enumerate(stations, 1)]
        # Over TCP, many PLCs send unit 255 or 0; both mean the first engine.
        super().__init__([*units, unit(255, stations[0])], address=(host, port), max_silence=_SILENCE_S)
        self.allowed = allowed

    def callback_new_connection(self) -> ServerRequestHandler:
        return _Connection(self, None, None, None)


async def _answer(
    station: Station, _function: int, _start: int, address: int, count: int, block: list[int], _written: Any
) -> None:
    """All that one request reads is from one instant."""
    words = registers(station)
    block[address : address + count] = [words.get(each, 0) for each in range(address, address + count)]
