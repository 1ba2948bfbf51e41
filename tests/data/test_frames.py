import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtdefect import InputError
from rtdefect.data.frames import FrameSpec, as_frame_list

SPEC = FrameSpec(32, 32, 128, 128)
GREY = np.random.default_rng(0).integers(0, 256, (128, 96), np.uint8)


@given(
    st.integers(1, 200),
    st.integers(1, 200),
    st.sampled_from([-2, -1, 1, 3]),
    st.sampled_from([-1, 1, 2]),
    st.booleans(),
)
def test_any_view_equals_its_copy(height, width, row_step, column_step, transposed):
    frame = np.random.default_rng(1).integers(0, 256, (height, width), np.uint8)
    frame.flags.writeable = False
    view = (frame.T if transposed else frame)[::row_step, ::column_step]
    out = np.zeros(SPEC.shape, np.uint8)
    SPEC.prepare(view, out)
    np.testing.assert_array_equal(out, SPEC.prepare(view.copy()))


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("dtype", "factor"), [(np.uint8, 1), (np.uint16, 257), (">u2", 257)])
def test_colour_and_depth_change_nothing(channels, dtype, factor):
    frame = np.dstack([GREY.astype(np.uint16) * factor] * channels).astype(dtype)
    np.testing.assert_array_equal(SPEC.prepare(frame), SPEC.prepare(GREY))


def test_shrinking_averages_instead_of_skipping():
    checkerboard = (np.indices((128, 128)).sum(0) % 2 * 200).astype(np.uint8)
    assert (SPEC.prepare(checkerboard) == 100).all()
    for column in range(60, 64):
        scratched = np.zeros((128, 128), np.uint8)
        scratched[:, column] = 200
        assert (SPEC.prepare(scratched)[:, 15] == 50).all()


def test_one_side_is_averaged_while_the_other_grows():
    scratched = np.zeros((8, 256), np.uint8)
    scratched[:, 0] = 200
    assert (SPEC.prepare(scratched)[:, 0] == 25).all()


def test_the_end_of_a_long_frame_is_kept():
    frame = np.zeros((128, 2048), np.uint8)
    frame[:, -20:] = 255
    assert (FrameSpec(128, 128, 128, 2048).prepare(frame)[:, -1] == 255).all()


@pytest.mark.parametrize(
    ("frame", "bit_depth", "message"),
    [
        (GREY.astype(np.uint16) * 16, None, "frame 3 is 16-bit but has nothing above 4080.*--bit-depth"),
        (GREY.astype(np.uint16) * 257, 12, "more than 12 bits"),
        (GREY.astype(np.float32), None, "frame 3 is float32; pass uint8 or uint16"),
        (GREY.astype(np.int16), None, "is int16"),
        (np.zeros((0, 5), np.uint8), None, "has shape"),
        (np.zeros((5, 5, 2), np.uint8), None, "has shape"),
        (np.zeros(5, np.uint8), None, "has shape"),
        (np.zeros((100, 513), np.uint8), None, "513x100, far larger.*rtdefect inspect"),
        (None, None, "is a NoneType"),
    ],
)
def test_unusable_frames(frame, bit_depth, message):
    with pytest.raises(InputError, match=message):
        FrameSpec(32, 32, 128, 128, bit_depth).prepare(frame, index=3)


@pytest.mark.parametrize(
    ("shape", "count"), [((9, 8), 1), ((9, 8, 3), 1), ((9, 8, 4), 1), ((9, 8, 5), 9), ((2, 9, 8, 3), 2)]
)
def test_how_an_array_is_read(shape, count):
    assert len(as_frame_list(np.zeros(shape, np.uint8))) == count


def test_a_trailing_axis_of_one_is_not_taken_for_a_batch():
    with pytest.raises(InputError, match=r"frame\[:, :, 0\]"):
        as_frame_list(np.zeros((9, 8, 1), np.uint8))


@pytest.mark.parametrize("shape", [(32, 32), (64, 64), (96, 32), (70, 64)], ids=str)
def test_a_batch_is_resized_exactly_as_its_frames_are(shape):
    spec, frames = FrameSpec(32, 32, 64, 64), np.random.default_rng(0).integers(0, 256, (9, *shape), np.uint8)
    for batch in (frames, list(frames), frames[::-2], [frames[0], frames[1, ::-1]]):
        np.testing.assert_array_equal(spec.prepare_all(batch), [spec.prepare(frame) for frame in batch])
