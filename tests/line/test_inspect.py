import csv
import errno
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import cv2
import pytest

from rtdefect.data.generated_strip import Mark, coil_frames

MARKS = [Mark("patch", 300 + 500 * turn, 200) for turn in range(6)]


@pytest.fixture
def coil(tmp_path):
    (folder := tmp_path / "archive" / "卷 1").mkdir(parents=True)
    for index, frame in enumerate(coil_frames(MARKS, 12, (256, 400))):
        (folder / f"f{index}.png").write_bytes(cv2.imencode(".png", frame)[1])
    return folder


def rows_of(result):
    return [event["top_px"] + event["height_px"] / 2 for event in result["events"]]


def test_a_folder_in_natural_order_and_a_video_agree(window_path, coil, tmp_path, cli):
    video = cv2.VideoWriter(str(path := tmp_path / "coil.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 25, (400, 256), False)
    for frame in coil_frames(MARKS, 12, (256, 400)):
        video.write(frame)
    video.release()
    folder, film = (cli("inspect", "--engine", window_path, s, "--mm-per-px", 2, "--json") for s in (coil, path))
    assert (folder.code, film.code, folder.json()["mode"]) == (0, 0, "dense")
    assert rows_of(folder.json()) == rows_of(film.json()) == pytest.approx([mark.row for mark in MARKS], abs=48)
    assert folder.json()["repeats"][0]["period_m"] == pytest.approx(1, abs=0.02)
    assert folder.json()["events"][-2]["file"].endswith(("f8.png", "f9.png"))

    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    cut = cli("inspect", "--engine", window_path, path, "--json")
    assert (cut.code, "of 12 frames" in cut.err, len(cut.json()["events"]) >= 2) == (2, True, True)


def test_repeated_files_count_again(window_path, coil, cli):
    result = cli("inspect", "--engine", window_path, *[coil / "f1.png"] * 3, "--json").json()
    assert (result["rows"], len(result["events"]), result["events"][0]["along_m"]) == (768, 3, None)


@pytest.mark.parametrize("threads", [1, 2])
def test_bad_frames_are_reported_in_place_and_the_rest_is_kept(window_path, coil, cli, threads):
    for index in (0, 3):
        (coil / f"f{index}.png").write_bytes(b"")
    (coil / "f11.png").write_bytes(cv2.imencode(".png", next(coil_frames([], 1, (256, 300))))[1])
    ran = cli("inspect", "--engine", window_path, coil, "--json", "--threads", threads)
    assert (ran.code, "f3.png is empty" in ran.err, "f11.png, frames changed from 400" in ran.err) == (2, True, True)
    assert [(span["top_px"], span["height_px"]) for span in ran.json()["not_inspected"]] == [(0, 256), (768, 256)]
    assert rows_of(ran.json()) == pytest.approx([mark.row for mark in MARKS if mark.row != 800], abs=48)


def test_names_stay_text_in_the_table_and_the_map(window_engine, coil, tmp_path, cli):
    name = "=1+1<script>斑"
    frame = next(coil_frames([Mark("patch", 48, 48)], 1, (96, 96)))
    window_engine.enroll({name: [frame]}, remove=["patch"])
    window_engine.save(path := tmp_path / "named.rtd")
    cli("inspect", "--engine", path, coil, "-o", tmp_path / "out.csv", "--report", tmp_path / "map.html")
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text("utf-8-sig"))))
    assert f"'{name}" in {row["label"] for row in rows}
    page = (tmp_path / "map.html").read_text()
    assert ("<script>" in page, "&lt;script&gt;斑" in page, page.count("<img")) == (False, True, len(rows))


def test_a_full_disk_loses_no_result(window_path, coil, tmp_path, cli, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (output := tmp_path / "out.json").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    ran = cli("inspect", "--engine", window_path, coil, "-o", output, "--json")
    assert (ran.code, "No space" in ran.err, len(ran.json()["events"]), output.read_text()) == (2, True, 6, "old")


def test_an_archive_resumes_by_engine_and_content(window_path, trained, coil, tmp_path, cli):
    def done(engine=window_path):
        ran = cli("inspect", "--engine", engine, coil.parent, "--archive", "-o", tmp_path / "out", "--json")
        return [(each["events"], each["was_done"]) for each in ran.json()["coils"]]

    shutil.copytree(coil, coil.with_name("卷 2"))
    assert done() == [(6, False), (6, False)]
    (coil / "f5.png").unlink()
    assert done() == [(5, False), (6, True)]
    assert done(trained("window").model) == [(5, False), (6, False)]
    assert len(list((tmp_path / "out").glob("*/*.json"))) == 4


def test_each_coil_of_an_archive_answers_for_itself(window_path, tmp_path, cli):
    (frame,) = coil_frames([], 1, (3000, 400))
    for name, pixels in {"a": frame // 3, "b": frame // 3, "c": frame * 0, "d": None}.items():
        (folder := tmp_path / "archive" / name).mkdir(parents=True)
        if pixels is not None:
            cv2.imwrite(str(folder / "0.png"), pixels)
    ran = cli("inspect", "--engine", window_path, folder.parent, "--archive", "-o", tmp_path, "--threads", 1, "--json")
    counts = [(each["alarms"] > 0, each["rows_not_inspected"]) for each in ran.json()["coils"]]
    assert (counts, "d holds no pictures" in ran.err) == ([(True, 0), (True, 0), (False, 3000)], True)


def test_a_failed_inference_is_an_error(window_path, coil, cli, monkeypatch):
    monkeypatch.setattr("rtdefect.line.workers.examine", lambda *_: 1 / 0)
    ran = cli("inspect", "--engine", window_path, coil)
    assert (ran.code, "division by zero" in ran.err, "3072 rows not inspected" in ran.out) == (2, True, True)


def test_a_cluster_survives_a_killed_worker(window_path, coil, tmp_path):
    pytest.importorskip("distributed")
    from tests.line.cluster import cluster

    for number in range(2, 25):
        (copy := coil.with_name(f"卷 {number}")).mkdir()
        for index in range(60):
            (copy / f"f{index}.png").symlink_to(coil / f"f{index % 12}.png")
    with cluster(tmp_path, workers=2) as (address, workers):
        command = ["inspect", "--engine", window_path, coil.parent, "--archive", "-o", tmp_path / "out"]
        process = subprocess.Popen([sys.executable, "-m", "rtdefect", *command, "--scheduler", address])
        while not (before := len(list(tmp_path.glob("out/*/*.json")))) and process.poll() is None:
            time.sleep(0.005)
        workers[0].send_signal(signal.SIGKILL)
        assert process.wait(120) == 0
    counts = sorted(len(json.loads(path.read_text())["events"]) for path in tmp_path.glob("out/*/*.json"))
    assert (before < 24, counts) == (True, [6] + [30] * 23)
