from collections import Counter

import cv2
import numpy as np
import pytest

from rtdefect import InputError
from rtdefect.data.dataset import read_dataset, read_samples
from rtdefect.data.masks import read_mask
from rtdefect.data.samples import Box, match_class


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def listed(data):
    return sorted((sample.path.name, sample.label, sample.split) for sample in read_dataset(data))


def test_class_folders_as_people_keep_them(tmp_path, caplog):
    touch(tmp_path, "red iron/a.JPG", "red iron/night/b.png", "裂纹/c.bmp", "empty/Thumbs.db", "__MACOSX/x/._a.JPG")
    touch(tmp_path, "rayure\u0301/d.png")
    assert listed(tmp_path) == [
        ("a.JPG", "red iron", None),
        ("b.png", "red iron", None),
        ("c.bmp", "裂纹", None),
        ("d.png", "rayuré", None),
    ]
    assert "empty holds no pictures" in caplog.text


def test_split_folders(tmp_path):
    touch(tmp_path, "Train/a/1.png", "validation/a/2.png", "test/Cr_3.png")
    assert listed(tmp_path) == [("1.png", "a", "train"), ("2.png", "a", "val"), ("Cr_3.png", "Cr", "test")]


def test_a_flat_folder(tmp_path):
    touch(tmp_path, "Cr_12.bmp", "rolled-in_scale_7.jpg", "oil spot (3).png", "Cr_12 (2).bmp", "Cr_12 - Copy.bmp")
    assert [label for _, label, _ in listed(tmp_path)] == [*["Cr"] * 3, "oil spot", "rolled-in_scale"]


@pytest.mark.parametrize("name", ["0001.png", "IMG_0001.jpg", "2027-01-04_17.png", "frame_12_3.bmp"])
def test_a_cameras_file_name_is_no_class(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} has no class in its name"):
        read_dataset(touch(tmp_path, name, "@eaDir/x.png"))
    assert [sample.label for sample in read_samples(tmp_path, "ok")] == [""]


def test_pictures_beside_a_split_are_not_dropped_silently(tmp_path, caplog):
    read_dataset(touch(tmp_path, "Cr_1.png", "test/Cr_2.png"))
    assert "1 pictures lie outside train, val and test" in caplog.text


def test_a_class_folder_that_is_not_utf_8(tmp_path):
    with pytest.raises(InputError, match="is not UTF-8"):
        read_dataset(touch(tmp_path, "Walzsch\udce4den/a.png"))


def voc(*objects, filename="stale.jpg"):
    edges = ("xmin", "ymin", "xmax", "ymax")
    boxes = (
        "".join(f"<{edge}>{value}</{edge}>" for edge, value in zip(edges, box, strict=True)) for _, *box in objects
    )
    body = "".join(
        f"<object><name>{o[0]}</name><bndbox>{box}</bndbox></object>" for o, box in zip(objects, boxes, strict=True)
    )
    return f"<annotation><filename>{filename}</filename>{body}</annotation>"


def test_pascal_voc(tmp_path):
    touch(tmp_path, "JPEGImages/a.jpg", "JPEGImages/b.jpg", "Annotations/a.xml", "ImageSets/Main/val.txt")
    small = ("pit", 1, 1, 8, 8)
    (tmp_path / "Annotations/a.xml").write_text(voc(small, small, ("scratch", 1, 1, "10.0", 10)))
    (tmp_path / "Annotations/renamed.xml").write_text(voc(filename=r"C:\old\b"))
    (tmp_path / "ImageSets/Main/val.txt").write_text("a\r\n")
    assert listed(tmp_path) == [("a.jpg", "scratch", "val"), ("b.jpg", "ok", None)]
    assert read_dataset(tmp_path)[0].boxes == (Box("pit", 0, 0, 8, 8), Box("scratch", 0, 0, 10, 10))


def test_pascal_voc_as_labelling_tools_leave_it(tmp_path):
    touch(tmp_path, "OK/2.png", "other/3.png", "b/ImageSets/Main/test.txt")
    (tmp_path / "b/ImageSets/Main/test.txt").write_text("1")
    (tmp_path / "camera.xml").write_bytes("<相机/>".encode("gb2312"))
    for coil in "ab":
        touch(tmp_path, f"{coil}/images/1.png", f"{coil}/boxes/1.xml")
        (tmp_path / f"{coil}/boxes/1.xml").write_text(voc((coil, 1, 1, 8, 8)))
    found = [
        (sample.path.relative_to(tmp_path).parts[0], sample.label, sample.split) for sample in read_dataset(tmp_path)
    ]
    assert found == [("a", "a", None), ("b", "b", "test"), ("OK", "ok", None)]


@pytest.mark.parametrize(
    ("xml", "message"), [("<annotation>", "not valid"), (voc(("pit", 1, 1, "x", 2)), "needs numbers")]
)
def test_a_bad_annotation_is_named(tmp_path, xml, message):
    (touch(tmp_path, "a.jpg") / "a.xml").write_text(xml)
    with pytest.raises(InputError, match=rf"a\.xml.*{message}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\nimg/a.png,red iron,train\nimg/b.png,é,\n",
        "\ufeffPath;Label;Split\r\nimg\\a.png;red iron;TRAIN\r\n;;\r\nimg\\b.png;é;\r\n",
        'Coil 7, March\n\nnote\tsplit\tlabel\tpath\nx\ttrain\t"red iron"\timg/a.png\n\t\té\timg/b.png',
        "sep=,\nimg/a.png, red iron , train\nimg/b.png,é\n",
    ],
)
def test_a_csv_as_spreadsheets_save_it(tmp_path, text):
    (touch(tmp_path, "img/a.png", "img/b.png") / "list.csv").write_bytes(text.encode())
    assert listed(tmp_path / "list.csv") == [("a.png", "red iron", "train"), ("b.png", "é", None)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\na.png,é\n".encode("cp1252"), "CSV UTF-8"),
        (b"path,label\na.png,x\ngone.png,x\n", r"line 3: .*gone\.png does not exist"),
        (b"path,label\na.png,\n", "line 2 has no label"),
        (b"path,label\na.png,scale, red\n", "line 2 has more cells"),
        (b"path,label,split\na.png,x,holdout\n", "use train, val or test"),
        (b"one,two\n", "no `path` and `label` columns"),
    ],
)
def test_a_bad_csv_names_the_cause(tmp_path, content, message):
    (touch(tmp_path, "a.png") / "list.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path / "list.csv")


def test_class_names_match_loosely_but_never_ambiguously():
    names = ("crazing", "rolled-in_scale", "Pit", "pit")
    assert [match_class(label, names) for label in ("Cr", "RS", "Rolled in scale", "pit", "PIT", "oil")] == [
        *("crazing", "rolled-in_scale", "rolled-in_scale", "pit", None, None)
    ]


@pytest.mark.parametrize(
    ("name", "pictures", "classes"),
    [
        ("neu-cls", 1440, 6),
        ("neu-det", 600, 6),
        ("x-sdd", 1092, 7),
        ("gc10-224", 1847, 10),
        ("magnetic-tile", 669, 6),
        ("rail", 14, 2),
        ("strip20.csv", 967, 20),
        ("strip20-cross.csv", 967, 20),
    ],
)
def test_each_public_set_loads_as_it_is(real_data, name, pictures, classes):
    counts = Counter(sample.label for sample in read_dataset(real_data / name))
    assert (counts.total(), len(counts)) == (pictures, classes)


@pytest.mark.parametrize("mask_name", ["a.png", "a_mask.png", "a_GT.bmp"])
def test_masks_as_people_name_them(tmp_path, mask_name):
    for name, pixels in {"images/a.jpg": [9] * 3, "images/b.jpg": [9] * 3, f"masks/{mask_name}": [0, 1, 2]}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / name), np.array([pixels], np.uint8))
    (tmp_path / "notes").mkdir()
    marked, clean = read_dataset(tmp_path)
    assert (marked.label, clean.label, read_mask(marked.mask).tolist()) == ("defect", "ok", [[0, 1, 1]])
    marked.mask.rename(marked.mask.with_stem("c"))
    with pytest.raises(InputError, match="does not match one picture"):
        read_dataset(tmp_path)


def test_a_split_inside_images_and_masks(tmp_path):
    touch(tmp_path, "images/train/a.png", "images/train/b.png", "images/val/pit/c.png", "masks/train/a.png")
    cv2.imwrite(str(tmp_path / "masks/train/a.png"), np.ones((2, 2), np.uint8))
    assert listed(tmp_path) == [("a.png", "defect", "train"), ("b.png", "ok", "train"), ("c.png", "pit", "val")]


@pytest.mark.parametrize(
    ("pixels", "marked"),
    [
        (np.arange(21)[None], 20),
        (np.arange(0, 256, 8)[None], 16),
        (np.array([[[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 255]]]), 1),
        (np.array([[[0, 0, 0, 254], [0, 0, 128, 255]]]), 1),
    ],
    ids=["instances", "blurred", "black on a transparent layer", "opaque colour"],
)
def test_masks_as_people_paint_them(tmp_path, pixels, marked):
    cv2.imwrite(str(tmp_path / "a.png"), pixels.astype(np.uint8))
    assert read_mask(tmp_path / "a.png").sum() == marked
