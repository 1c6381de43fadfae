import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from classifiers.vision.features import MOTION_EPSILON, MOTION_FEATURE_NAMES, compute_motion_features

SPEED = MOTION_FEATURE_NAMES.index("speed")
CENTRALITY = MOTION_FEATURE_NAMES.index("centrality")
STATIC_FEATURES = [np.log(MOTION_EPSILON)] * 3 + [0]


def make_texture(seed: int) -> np.ndarray:
    smooth = gaussian_filter(np.random.default_rng(seed).normal(size=(200, 300)), 2)
    return np.clip(110 + 30 * smooth / smooth.std(), 0, 200).astype(np.uint8)


def make_clip(pan: tuple[int, int] = (0, 0), shake: int = 0, left: int = 52) -> np.ndarray:
    """Return a clip that pans by `pan` (rows, columns) per frame, with an object oscillating by `shake`."""
    background = make_texture(0)
    foreground = make_texture(1)[:24, :24]
    frames = []
    for index in range(12):
        top = 60 + pan[0] * index
        offset_x = 80 + pan[1] * index
        frame = background[top : top + 72, offset_x : offset_x + 128].copy()
        if shake:
            start = left + shake * (index % 2)
            frame[24:48, start : start + 24] = foreground
        frames.append(frame)
    return np.array(frames)


def test_static_clip_has_no_motion():
    assert compute_motion_features(make_clip()) == pytest.approx(STATIC_FEATURES, abs=1e-3)


def test_fade_has_no_motion():
    fade = make_clip() + 4 * np.arange(12, dtype=np.uint8)[:, None, None]
    assert compute_motion_features(fade) == pytest.approx(STATIC_FEATURES, abs=1e-3)


@pytest.mark.parametrize("pan", [(0, 4), (0, -4), (2, 0), (-2, 2)])
def test_camera_pan_has_lower_speed_than_object_motion(pan):
    assert compute_motion_features(make_clip(pan))[SPEED] < compute_motion_features(make_clip(shake=2))[
        SPEED
    ] - np.log(2)


def test_larger_object_motion_raises_speed_shear_and_deformation():
    assert (
        compute_motion_features(make_clip(shake=3))[:CENTRALITY]
        > compute_motion_features(make_clip(shake=1))[:CENTRALITY]
    ).all()


def test_centrality_distinguishes_centre_from_edge():
    assert (
        compute_motion_features(make_clip(shake=2))[CENTRALITY]
        > 0
        > compute_motion_features(make_clip(shake=2, left=0))[CENTRALITY]
    )


@pytest.mark.parametrize("clip", [None, make_clip()[:0], make_clip()[:1]])
def test_motion_is_unknown_without_two_frames(clip):
    assert np.isnan(compute_motion_features(clip)).all()


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(2, 12), st.integers(0, 255), st.integers(0, 255))
def test_any_clip_gives_finite_features(frame_count, first_bound, second_bound):
    low, high = sorted((first_bound, second_bound))
    clip = np.random.default_rng(0).integers(low, high, (frame_count, 72, 128), np.uint8, endpoint=True)
    assert np.isfinite(compute_motion_features(clip)).all()
