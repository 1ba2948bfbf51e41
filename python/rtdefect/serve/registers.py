"""What a PLC reads. docs/plc.md lists the addresses, which never move."""

from rtdefect.line import findings, health, inspector
from rtdefect.runtime.classes import NOT_INSPECTED_CODE, UNKNOWN_CODE
from rtdefect.scanning import surface
from rtdefect.serve import station as faults
from rtdefect.serve.station import Station

MAP_VERSION = 1
CLASS_COUNTS = 100  # the count of code c is the pair of registers at 100 + 2c
MAX_CODE = 2000
REGISTER_COUNT = CLASS_COUNTS + 2 * (MAX_CODE + 1)

FAULT_BITS = (
    faults.STALLED,
    faults.NOT_INSPECTED,
    findings.OVERLOAD,
    faults.RELOAD_FAILED,
    faults.DRAINING,
    surface.DARK,
    surface.SATURATED,
    inspector.DROPPED,
    inspector.ENCODER,
    inspector.FRAME_WIDTH,
    health.BRIGHTNESS,
    health.FOCUS,
    health.STRIP_WIDTH,
    health.UNKNOWN_SHARE,
    findings.INFERENCE_FAILED,
)


def registers(station: Station) -> dict[int, int]:
    """By address; the others read 0. A 32-bit value has its high word first, and every count wraps round."""
    last, defect, standing = station.last, station.last_defect, station.faults
    words = {
        0: MAP_VERSION,
        1: station.beats,
        2: sum(1 << bit for bit, fault in enumerate(FAULT_BITS) if fault in standing),
        3: last.code if last else NOT_INSPECTED_CODE,
        4: round(10_000 * last.score) if last else 0,
        5: int(bool(last and last.unknown and last.code != NOT_INSPECTED_CODE)),
    }
    pairs = {
        6: station.counts.total(),
        8: station.counts[UNKNOWN_CODE],
        10: station.counts[NOT_INSPECTED_CODE],
        12: int(station.engine.opened.id[:8], 16),
        14: sum(count for (kind, _), count in station.event_counts.items() if kind == "defect"),
        16: station.rows_not_inspected,
        18: sum(count for (kind, _), count in station.event_counts.items() if kind == "alarm"),
        20: round(1e3 * (defect.along_m or 0)) if defect else 0,
        22: round(defect.across_mm or 0) if defect else 0,
        **{CLASS_COUNTS + 2 * code: count for code, count in station.counts.items() if code <= MAX_CODE},
    }
    for address, value in pairs.items():
        words[address], words[address + 1] = value >> 16, value
    return {address: word & 0xFFFF for address, word in words.items()}
