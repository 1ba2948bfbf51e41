from collections import Counter
from pathlib import Path

import cv2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtdefect import InputError
from rtdefect.data.dataset import read_dataset
from rtdefect.data.generated import write_dataset
from rtdefect.data.samples import Sample
from rtdefect.data.split import split_pictures
from rtdefect.data.survey import Picture, distinct, survey


def picture(label, fingerprint, split=None):
    return Picture(Sample(Path(f"{label}-{fingerprint}"), label, split), str(fingerprint), 1, 1)


def test_the_split_is_stratified_seeded_and_blind_to_order():
    pictures = [picture("common", i) for i in range(100)] + [picture("rare", 100 + i) for i in range(20)]
    splits = split_pictures(pictures, 0)
    counts = [Counter(p.label for p in part) for part in (splits.train, splits.val, splits.test)]
    assert counts == [{"common": 80, "rare": 16}, {"common": 10, "rare": 2}, {"common": 10, "rare": 2}]
    assert split_pictures(pictures[::-1], 0) == splits != split_pictures(pictures, 1)


@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from([None, "train", "val", "test"]))), st.integers(0, 9))
def test_identical_pictures_never_cross_and_none_is_lost(entries, seed):
    splits = split_pictures(distinct([picture(f"c{number % 3}", number, split) for number, split in entries]), seed)
    dealt = [p.fingerprint for part in (splits.train, splits.val, splits.test) for p in part]
    assert sorted(dealt) == sorted({str(number) for number, _ in entries})


def test_a_given_split_stands_and_lends_validation_pictures():
    splits = split_pictures([picture("a", i, "train" if i < 10 else "test") for i in range(13)], 0)
    assert (len(splits.train), len(splits.val), len(splits.test)) == (9, 1, 3)


def test_copies_are_found_by_their_pixels(tmp_path, caplog):
    write_dataset(tmp_path, 3, 32, names=("ok", "pits"))
    cv2.imwrite(str(tmp_path / "ok/again.bmp"), cv2.imread(str(tmp_path / "ok/ok_0.png")))
    cv2.imwrite(str(tmp_path / "ok/misfiled.tif"), cv2.imread(str(tmp_path / "pits/pits_0.png")))
    kept = distinct(survey(read_dataset(tmp_path), None))
    assert Counter(p.label for p in kept) == {"ok": 3, "pits": 2}
    assert "one picture under two classes" in caplog.text


def test_all_unreadable_pictures_are_named_at_once(tmp_path):
    for name in ("a_1.png", "b_1.png"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"(?s)a_1\.png is empty.*b_1\.png is empty"):
        survey(read_dataset(tmp_path), None)
