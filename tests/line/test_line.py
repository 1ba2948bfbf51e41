import itertools
import threading
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rtdefect
from rtdefect.data.generated_strip import Mark, coil_frames
from rtdefect.line import Event, Line, inspector, workers
from rtdefect.line.odometer import Odometer
from rtdefect.line.repeats import find_repeats

# On a block's corner, across a frame's seam, at the coil's start, and in the last, uneven columns and rows.
MARKS = [
    Mark("scratch", 45, 300),
    Mark("patch", 512, 512),
    Mark("crack", 1000, 200),
    Mark("pits", 1500, 700),
    Mark("patch", 1975, 1080, 64),
]


def strip(marks=(), frames=2, width=1101, **settings):
    return np.concatenate(list(coil_frames(marks, frames, (1000, width), **settings)))


def run(engine, chunks, mm_per_px=None, **settings):
    with Line(engine, mm_per_px, **settings) as line:
        return [event for chunk in chunks for event in line.push(chunk)] + line.finish()


def spans(events):
    return [(e.label, e.top_px, e.bottom_px) for e in events if e.kind == "not_inspected"]


def defects(events):
    return [event for event in events if event.kind == "defect"]


def test_each_defect_is_one_event_within_half_a_window(window_engine):
    events = run(window_engine, np.split(strip(MARKS), 2), 0.5)
    assert [event.kind for event in events] == ["defect"] * len(MARKS)
    for event, mark in zip(events, MARKS, strict=True):
        assert abs(event.along_m * 2000 - mark.row) <= 48
        assert abs(event.across_mm * 2 - mark.column) <= 48
        assert (event.length_mm, event.width_mm) == pytest.approx((event.height_px / 2, event.width_px / 2))
        assert event.thumbnail.std() > 0
        assert event.engine == window_engine.opened.id
    assert sum(event.label == mark.name for event, mark in zip(events, MARKS, strict=True)) >= 4


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(cuts=st.sets(st.integers(1, 1999), max_size=30), threads=st.integers(1, 2))
def test_events_depend_on_neither_chunks_nor_threads(window_engine, cuts, threads):
    coil = strip(MARKS)
    coil[700:803] = 0
    assert run(window_engine, np.split(coil, sorted(cuts)), threads=threads) == run(window_engine, [coil])


def test_single_rows_of_16_bits(window_path, window_engine):
    coil = strip(MARKS[:2], 1)
    with rtdefect.load(window_path, bit_depth=12) as deep:
        assert run(deep, coil.astype(np.uint16) << 4) == run(window_engine, [coil])


@pytest.mark.parametrize("shape", [(1, 1), (33, 17), (513, 545), (1025, 95)], ids=str)
def test_every_pixel_lies_in_a_cell(window_engine, shape):
    from rtdefect.scanning.cells import scan_frame

    frame, covered = np.full(shape, 120, np.uint8), np.zeros(shape, int)
    for cells in scan_frame(window_engine.pipeline.blocks.outputs, frame, window_engine.card.grid, "frame"):
        rows, columns, _ = cells.outputs.shape
        covered[cells.band.top + 32 * cells.surface.first_row :][: 32 * rows, : 32 * columns] += 1
    assert (covered == 1).all()


@pytest.mark.parametrize("background", [4, 255])
def test_background_is_no_defect_but_a_hole_is(window_engine, background):
    coil = strip()
    for row, edge in enumerate(np.linspace(90, 130, len(coil)).astype(int)):  # the strip wanders
        coil[row, :edge] = coil[row, 860 + edge :] = background
    assert run(window_engine, [coil]) == []
    cv2.circle(coil, (200, 900), 14, background, -1)
    (hole,) = run(window_engine, [coil])
    assert hole.top_px <= 900 < hole.bottom_px
    assert hole.left_px <= 200 < hole.right_px


@pytest.mark.parametrize(("level", "cause"), [(2, "dark camera"), (255, "saturated camera")])
def test_a_blind_camera_is_one_span_and_no_defect(window_engine, level, cause):
    coil = strip(frames=3)
    coil[700:2100] = level
    events = run(window_engine, [coil])
    assert (spans(events), len(events)) == ([(cause, 698, 2102)], 1)


@pytest.mark.parametrize("rows", [40, 150, 400])
def test_a_torn_edge_is_a_defect_and_hides_no_other(window_engine, rows):
    coil = strip(margin_px=100)
    coil[530 : 530 + rows, :260] = 6
    cv2.circle(coil, (180, 1000), 10, 6, -1)
    found = defects(run(window_engine, [coil]))
    for row, column in ((535, 200), (1000, 180)):
        assert any(e.top_px <= row < e.bottom_px and e.left_px <= column < e.right_px for e in found)


def test_a_view_that_is_partly_lost_is_not_inspected(window_engine):
    glaring, half_lit = strip(), strip(frames=5)
    glaring[:, :900] = 255
    half_lit[3072:, :500] //= 6
    assert spans(run(window_engine, [glaring])) == [("saturated camera", 0, 2000)]
    assert spans(run(window_engine, [half_lit])) == [("part of the strip is out of sight", 3072, 5000)]


def test_no_row_is_in_two_spans(window_engine):
    coil = strip(frames=5)
    coil[3072:, :500] //= 12
    coil[3800:4000] = 0
    found = spans(run(window_engine, [coil]))
    assert {cause for cause, _, _ in found} == {"dark camera", "part of the strip is out of sight"}
    assert sum(end - start for _, start, end in found) == 5000 - 3072


def test_refused_rows_keep_their_place(window_engine):
    with Line(window_engine) as line:
        line.push(frame := strip(frames=1))
        with pytest.raises(rtdefect.InputError, match="--bit-depth"):
            line.push(frame.astype(np.uint16))
        assert spans(line.push(frame.astype(np.uint16) << 2, None, 10) + line.finish()) == [
            ("unreadable frame", 1000, 2000)
        ]


@pytest.mark.parametrize("rows", [1, 16, 256])
def test_a_steady_loss_of_rows_shows_however_they_are_pushed(window_engine, rows):
    chunks = np.split(strip(frames=2, width=128)[:1792], 1792 // rows)
    with Line(window_engine, 0.5) as line:
        events = [e for i, chunk in enumerate(chunks) for e in line.push(chunk, i * rows / 1000)] + line.finish()
    assert sum(end - start for _, start, end in spans(events)) == pytest.approx(1792 - rows, abs=140)


@pytest.mark.parametrize(
    ("readings_m", "gaps"),
    [
        ((100, 100.128, *np.arange(10) * 0.128, 6.28), [10_000]),
        ((10, 10.128, 10.256, 0, 0.001, 10.64), []),
        ((10, 10.128, 10.078, 10.1, 10.228, 10.356), []),
    ],
    ids=["a gap after a reset", "a glitch", "rolling back"],
)
def test_an_encoder_that_jumps_back(window_engine, readings_m, gaps):
    chunk = strip(frames=1, width=128)[:256]
    with Line(window_engine, 0.5) as line:
        events = [event for at in readings_m for event in line.push(chunk, at)] + line.finish()
    assert [end - start for _, start, end in spans(events)] == gaps


@pytest.mark.parametrize(("rows", "scale", "jitter_rows"), [(1, 1, 20), (16, 1, 15), (256, 1.04, 10)])
def test_jitter_and_slip_invent_no_gap(rows, scale, jitter_rows):
    odometer, rng = Odometer(0.5), np.random.default_rng(0)
    for row in range(0, 50_000, rows):
        position_m = (row * scale + (rng.uniform(-1, 1) * jitter_rows if row else jitter_rows)) / 2000
        assert not odometer.missing_rows(row, position_m)
        odometer.mark(row, position_m)


@pytest.mark.parametrize(("level", "cause"), [(16, "dark camera"), (245, "saturated camera")])
def test_a_blank_view_is_not_inspected(window_engine, level, cause):
    assert spans(run(window_engine, [np.full((1000, 300), level, np.uint8)])) == [(cause, 0, 1000)]


def test_flicker_leaves_no_row_unaccounted(window_engine):
    coil = strip(frames=1)
    coil[np.arange(1000) % 6 < 2] = 0
    assert spans(run(window_engine, [coil])) == [("dark camera", 0, 1000)]


def test_an_outage_holds_nothing_back(window_engine):
    with Line(window_engine) as line:
        events = line.push(strip([Mark("patch", 940, 400)], 1)) + [e for _ in range(9) for e in line.skip(1000)]
    assert (len(defects(events)), spans(events)) == (1, [("dropped rows", 1000, 10_000)])


def test_a_slanted_scratch_swallows_no_neighbour(window_engine):
    coil = strip([Mark("patch", 200, 800)])
    cv2.line(coil, (100, 100), (1000, 1000), 250, 5)
    assert len(run(window_engine, [coil])) == 2


def test_a_coarse_or_glitching_encoder_invents_no_gap(window_engine):
    coil = strip(frames=1)
    with Line(window_engine, 0.5) as line:
        for row in range(1000):
            assert not spans(line.push(coil[row], 0 if row == 500 else 100 + row // 20 / 100))
        assert not spans(line.finish())


def test_dropped_rows_are_a_span_and_later_defects_keep_their_place(window_engine):
    first, _, third = np.split(strip([Mark("patch", 2500, 400)], 3), 3)
    with Line(window_engine, 0.5) as line:
        told = line.push(first) + line.skip(400) + line.skip(600) + line.push(third) + line.finish()
        seen = line.push(first, 10.0) + line.push(third, 11.0) + line.finish()
        far = line.push(first) + line.skip(10**11) + line.push(third) + line.finish()
    assert spans(told) == spans(seen) == [("dropped rows", 1000, 2000)]
    assert [defects(events)[0].along_m for events in (told, seen)] == pytest.approx([1.25, 11.25], abs=0.024)
    assert defects(far)[0].top_px > 10**11


def test_an_encoder_alone_places_events(window_engine):
    with Line(window_engine) as line:
        frames = zip(np.split(strip([Mark("patch", 1500, 400)], 3), 3), (0, 2, 3), strict=True)
        (event,) = [event for frame, at in frames for event in line.push(frame, at)] + line.finish()
    assert (event.along_m, event.across_mm) == (pytest.approx(2.5, abs=0.05), None)


def test_a_backward_encoder_and_a_new_width_are_reported_where_they_happen(window_engine):
    frames = np.split(strip([Mark("patch", 500, 400), Mark("patch", 2500, 400)], 3), 3)
    with Line(window_engine, 0.5) as line:
        events = line.push(frames[0], 5.0) + line.push(frames[1], 4.0) + line.push(frames[2][:, :900], 4.5)
        with pytest.raises(rtdefect.InputError, match="float32"):
            line.push(frames[0].astype(np.float32))
        events += line.finish()
    alarms = [(event.label, event.top_px) for event in events if event.kind == "alarm"]
    assert alarms[:2] == [("encoder", 1000), ("frame width", 2000)]
    assert len(defects(events)) == 2


@pytest.mark.parametrize(
    ("subject", "drift"),
    [
        ("brightness", lambda rows: rows // 3),
        ("focus", lambda rows: cv2.GaussianBlur(rows, (0, 0), 3)),
        ("strip width", lambda rows: rows * (np.arange(rows.shape[1]) < 600)),
        ("unknown share", lambda rows: (np.indices(rows.shape).sum(0) // 12 % 2 * 200 + 20).astype(np.uint8)),
    ],
)
def test_drift_raises_one_alarm(window_engine, subject, drift):
    coil = strip(frames=8)
    coil[3072:] = drift(coil[3072:])
    (alarm,) = (event for event in run(window_engine, [coil]) if event.label == subject)
    assert (alarm.kind, alarm.top_px >= 3072) == ("alarm", True)


def test_a_region_like_no_class_is_an_event(window_engine):
    coil = strip(frames=1)
    coil[400:560, 400:560] = np.indices((160, 160)).sum(0) // 10 % 2 * 220 + 15
    (event,) = run(window_engine, [coil])
    assert (event.unknown, event.label != "ok") == (True, True)


def test_a_live_line_reports_overload_instead_of_waiting(window_engine, monkeypatch):
    gate, examine = threading.Event(), workers.examine
    monkeypatch.setattr(workers, "examine", lambda *arguments: gate.wait(60) and examine(*arguments))
    monkeypatch.setattr(inspector, "_MAX_BACKLOG_BYTES", 0)
    with Line(window_engine, live=True) as line:
        assert line.push(strip([Mark("patch", 300, 400)], 3)) == []
        gate.set()
        events = line.finish()
    assert len(defects(events)) == 1
    assert spans(events)[0][:2] == ("overload", 1024)


def test_a_failing_backend_is_a_span(window_engine, monkeypatch):
    monkeypatch.setattr("rtdefect.runtime.host_pipeline.Bucket.run", lambda self: self.output * np.nan)
    assert spans(run(window_engine, [strip()])) == [("inference failed", 0, 2000)]


def test_nothing_piles_up_along_a_coil(window_engine):
    frame, sizes = strip([Mark("patch", 500, 200)], 1, 512), []
    with Line(window_engine, 0.5) as line:
        tracemalloc.start()
        for index in range(400):
            line.push(frame, index / 2)
            if index in (99, 399):
                sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 100_000  # Python's free lists fill slowly; 300 events would be 3 MB


def test_an_endless_defect_is_reported_in_parts(window_engine):
    frame = strip(frames=1, width=256)
    frame[:, 100:102] = 220
    with Line(window_engine) as line:
        assert defects([event for _ in range(10) for event in line.push(frame)])


def test_a_swap_takes_effect_from_the_next_coil(window_engine, trained):
    frame, before = strip([Mark("patch", 300, 400)], 1), window_engine.opened.id
    with Line(window_engine) as line:
        events = line.push(frame)
        window_engine.swap(trained("window").model)
        events += line.push(frame) + line.finish() + line.push(frame) + line.finish()
    assert [event.engine for event in events] == [before, before, window_engine.opened.id]


def test_other_networks_run_tiled_and_say_so(engine, caplog):
    events = run(engine, [strip([Mark("pits", 150, 130, 64)], 1, 256)[:300]])
    assert "tile by tile" in caplog.text
    assert any(e.top_px <= 150 < e.bottom_px and e.left_px <= 130 < e.right_px for e in defects(events))


def test_an_engine_with_no_clean_class_is_refused():
    with rtdefect.load("neu-fast") as engine, pytest.raises(rtdefect.InputError, match=r"no class for clean.*--window"):
        Line(engine)


def test_a_damaged_roll_is_told_from_chance():
    def at(row, column):
        return Event("defect", "x", int(row), int(column), 32, 32, along_m=row / 2000, across_mm=column / 2)

    rng = np.random.default_rng(0)
    strays = list(itertools.starmap(at, rng.uniform(0, (200_000, 2000), (150, 2))))
    roll = [at(round(turn * 3770 / 32) * 32, 640) for turn in range(5, 20) if turn != 9]
    assert find_repeats(strays, 32) == []
    assert find_repeats([at(row, 640) for row in rng.uniform(0, 200_000, 500)], 32) == []
    (repeat,) = find_repeats(strays + roll, 32)
    assert (repeat.marks, repeat.roll_diameter_mm) == (14, pytest.approx(600, abs=1))
    assert find_repeats([Event("defect", "x", 8192 * part, 640, 8192, 32) for part in range(6)], 32) == []
