import contextlib
import hashlib
import io
import zipfile
from dataclasses import replace

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rtdefect
from rtdefect import FormatError
from rtdefect.files import write_atomically
from rtdefect.runtime import engine_file
from rtdefect.runtime.selftest import probe_frames
from rtdefect.runtime.storage import open_engine, save_engine


def rezipped(content, compression):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(buffer, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
        new.comment = bytes(64)
    body = buffer.getvalue()[:-64]
    return body + hashlib.sha256(body).hexdigest().encode()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda good: b"", "is empty"),
        (lambda good: good[: len(good) // 2], "is truncated"),
        (lambda good: good[:5000] + bytes([good[5000] ^ 1]) + good[5001:], "hash does not match"),
        (lambda good: good.replace(b"engine.json", b"others.json"), "not an rtdefect engine"),
        (lambda good: rezipped(good, zipfile.ZIP_DEFLATED), "was altered"),
        (lambda good: b"ftrt\xff\xff\xff\xff", "neither an engine nor a model"),
    ],
)
def test_each_kind_of_damage_has_its_own_message(engine_path, tmp_path, damage, message):
    (tmp_path / "bad.rtd").write_bytes(damage(engine_path.read_bytes()))
    with pytest.raises(FormatError, match=rf"bad\.rtd .*{message}"):
        rtdefect.load(tmp_path / "bad.rtd")


@given(st.data())
def test_no_changed_byte_goes_unnoticed(engine_path, data):
    content = bytearray(engine_path.read_bytes())
    content[data.draw(st.integers(-400, 100))] ^= data.draw(st.integers(1, 255))
    with pytest.raises(FormatError):
        engine_file.decode_engine(bytes(content), engine_path)


@given(st.data())
def test_a_mangled_record_never_escapes_as_another_error(engine_path, data):
    text, blobs = engine_file._FORMAT.encode(open_engine(engine_path).content)
    places = [index for index, byte in enumerate(text) if byte in b":[,"]
    at = data.draw(st.sampled_from(places)) + 1
    end = min(index for index in (text.find(mark, at) for mark in (b",", b"]", b"}")) if index >= 0)
    junk = data.draw(st.sampled_from([b"null", b"-1", b"0", b'""', b"[]", b"{}", b"1e999", b"99999999999"]))
    with contextlib.suppress(FormatError):
        assert engine_file._FORMAT.decode(text[:at] + junk + text[end:], "x", blobs).card.classes.rows


def test_a_stage_that_lost_its_graph_is_not_taken_for_attention(engine):
    with pytest.raises(rtdefect.InputError, match="feature maps do not agree"):
        replace(engine.program, stages=(replace(engine.program.stages[0], graph=None),))


def test_a_newer_format_names_both_versions(engine_path, tmp_path, monkeypatch):
    content = open_engine(engine_path).content
    with monkeypatch.context() as patch:
        patch.setattr(engine_file, "_FORMAT", replace(engine_file._FORMAT, version=7))
        save_engine(content, tmp_path / "new.rtd")
    with pytest.raises(FormatError, match="format 7, and this release reads up to 1; upgrade"):
        rtdefect.load(tmp_path / "new.rtd")
    with pytest.raises(rtdefect.InputError, match="left as it is"):
        save_engine(content, tmp_path / "new.rtd")


def test_models_that_are_not_ours_or_name_other_files(model, tmp_path):
    onnx.save(onnx.load(model), tmp_path / "split.onnx", save_as_external_data=True)
    with pytest.raises(FormatError, match="refers to other files"):
        rtdefect.load(tmp_path / "split.onnx")
    foreign = onnx.load(model)
    del foreign.metadata_props[:]
    onnx.save(foreign, tmp_path / "foreign.onnx")
    with pytest.raises(FormatError, match="rtdefect did not write it"):
        rtdefect.load(tmp_path / "foreign.onnx")


def test_a_missing_file_lists_the_starters_and_a_checkpoint_points_to_export(trained):
    with pytest.raises(FormatError, match="neu-fast, neu-paper"):
        rtdefect.load("neu-quick")
    with pytest.raises(FormatError, match="rtdefect export"):
        rtdefect.load(trained("sokd").checkpoint)


def test_overwriting_with_other_codes_needs_force(engine, tmp_path):
    save_engine(open_engine("neu-fast").content, path := tmp_path / "line.rtd")
    with pytest.raises(
        rtdefect.InputError, match=r"code 1 \(crazing\) would mean ok.*code 6 \(scratches\) would be dropped"
    ):
        engine.save(path)
    assert "crazing" in open_engine(path).content.card.classes.names
    engine.save(path, force=True)
    assert "ok" in open_engine(path).content.card.classes.names


def test_a_slip_in_the_outputs_name_destroys_nothing(engine, tmp_path):
    (path := tmp_path / "labels.csv").write_text("path,label")
    with pytest.raises(rtdefect.InputError, match=r"labels\.csv is not an engine"):
        engine.save(path)
    assert path.read_text() == "path,label"


def test_overwriting_keeps_links_and_permissions(tmp_path):
    (target := tmp_path / "v7.rtd").touch(0o640)
    (link := tmp_path / "current.rtd").symlink_to(target)
    write_atomically(link, b"new")
    assert (link.is_symlink(), target.read_bytes(), target.stat().st_mode & 0o777) == (True, b"new", 0o640)


def test_a_failed_write_loses_nothing(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "x.rtd").write_bytes(b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(rtdefect.InputError, match="No space left"):
        write_atomically(path, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_the_probe_frames_never_change():
    assert hashlib.sha256(probe_frames(37, 53).tobytes()).hexdigest()[:16] == "bd76ccec2acd039f"
