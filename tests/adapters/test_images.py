import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from vlaprobe.adapters import images

WRAPPERS = Path(__file__).parent / "octo" / "fixtures" / "wrappers.npz"
sizes = st.tuples(st.integers(1, 70), st.integers(1, 70))
seeded = settings(derandomize=True, deadline=None, max_examples=40)


def noise(size):
    return np.random.default_rng(size).integers(0, 256, (*size, 3), dtype=np.uint8)


def assert_same_but_for_ties(ours, theirs):
    assert ours.dtype == np.uint8
    assert ours.shape == theirs.shape
    gap = np.abs(ours.astype(int) - theirs)
    assert gap.max() <= 1
    assert np.count_nonzero(gap) <= 3 + 0.01 * gap.size


@pytest.mark.parametrize("case", ["resize_down", "resize_up"])
@pytest.mark.parametrize(("crop", "golden"), [(False, "lanczos"), (True, "lanczos_crop")])
def test_resize_matches_octos_wrapper(case, crop, golden):
    arrays = np.load(WRAPPERS)
    resized = images.resize(arrays[f"{case}/input"], (64, 64), crop=crop)
    assert_same_but_for_ties(resized, arrays[f"{case}/{golden}"])


@seeded
@given(sizes, sizes)
def test_resize_matches_pillows_float_lanczos_at_any_size(before, after):
    frame = noise(before)
    planes = [Image.fromarray(frame[..., channel].astype(np.float32)) for channel in range(3)]
    exact = np.dstack([plane.resize(after[::-1], Image.Resampling.LANCZOS) for plane in planes])
    assert np.abs(images.resize(frame, after) - exact.clip(0, 255)).max() < 0.501


@seeded
@given(sizes)
def test_centre_crop_zooms_about_the_middle_and_rounds_down(size):
    frame = noise(size)
    axes = [(n - 1) / 2 + np.sqrt(0.9) * (np.arange(n) - (n - 1) / 2) for n in size]
    zoomed = ndimage.map_coordinates(frame / 255, np.meshgrid(*axes, range(3), indexing="ij"), order=1)
    assert_same_but_for_ties(images.centre_crop(frame), np.floor(255.5 * zoomed))


def test_every_flat_colour_survives_resizing_and_cropping():
    for level in range(256):
        frame = np.full((9, 13, 3), level, np.uint8)
        assert (images.centre_crop(frame) == level).all()
        assert (images.resize(frame, (5, 20), crop=True) == level).all()


def test_a_flipped_read_only_view_is_accepted():
    view = noise((30, 40))[::-1, ::-1]
    view.flags.writeable = False
    for step in (images.centre_crop, images.jpeg_round_trip, lambda frame: images.resize(frame, (16, 16))):
        np.testing.assert_array_equal(step(view), step(view.copy()))


def test_jpeg_round_trip_is_quality_95_with_halved_chroma():
    frame, file = noise((33, 47)), io.BytesIO()
    Image.fromarray(frame).save(file, "JPEG", quality=95, subsampling=2)
    np.testing.assert_array_equal(images.jpeg_round_trip(frame), Image.open(file))
