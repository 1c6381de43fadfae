import weakref

import numpy as np
import pytest
from scipy.signal import ellip, sosfiltfilt

from classifiers.core.errors import MissingDataError
from classifiers.media.decoder import VideoReader
from classifiers.training.shots.evaluate import (
    FALSE_NEGATIVE,
    FALSE_POSITIVE,
    TRUE_POSITIVE,
    compute_shot_f1,
    evaluate_model,
    match_shot_boundaries,
)
from classifiers.training.shots.train import train_model
from classifiers.vision.denoising import ELLIPTIC_COEFFICIENTS, apply_low_pass
from classifiers.vision.keyframes import (
    MIN_LAST_SPAN_SECONDS,
    TARGET_KEY_FRAME_SPAN_SECONDS,
    read_key_frames,
    select_key_frames,
)
from classifiers.vision.shots import (
    SHOT_CHUNK_FRAME_COUNT,
    SHOT_CONTEXT_FRAME_COUNT,
    compute_histogram_change,
    compute_hsv_histograms,
    detect_shot_boundaries,
)
from tests.support.videos import add_black_borders, make_black_frames, make_shot_frames, write_video


@pytest.fixture
def write_film(tmp_path):
    return lambda *parts: write_video(tmp_path / "film.mp4", np.concatenate(parts).astype(np.uint8))


def read_scored_frames(path):
    with VideoReader(path) as video:
        return list(detect_shot_boundaries(video.sample_frames()))


def get_shot_start_times(path):
    return [scored_frame.frame.time for scored_frame in read_scored_frames(path) if scored_frame.starts_shot]


def make_ramp(count):
    return np.linspace(0, 1, count)[:, None, None, None]


def test_histogram_intersection_counts_sixteen_bins():
    red = np.full((2, 2, 3), (255, 0, 0), np.uint8)
    blue = np.full((2, 2, 3), (0, 0, 255), np.uint8)
    bins = compute_hsv_histograms(np.array([red, red, blue]))
    assert bins.shape == (3, 16)
    # Red and blue share their saturation and value, and differ in hue alone.
    assert compute_histogram_change(bins) == pytest.approx([0, 0, 1 / 3], abs=1e-6)


@pytest.mark.parametrize("design", ELLIPTIC_COEFFICIENTS)
@pytest.mark.parametrize("shape", [1, 2, 80, (30, 3)])
def test_elliptic_filter_matches_scipy(design, shape):
    signal = np.random.default_rng(0).random(shape)
    sections = ellip(2, *design, output="sos")
    expected = sosfiltfilt(
        sections, signal, axis=0, padtype="even", padlen=min(len(signal) - 1, SHOT_CONTEXT_FRAME_COUNT)
    )
    assert apply_low_pass(signal, design, SHOT_CONTEXT_FRAME_COUNT) == pytest.approx(expected)


@pytest.mark.parametrize(
    "transform",
    [lambda x: x, lambda x: x // 4, lambda x: add_black_borders(x, 40, 30)],
    ids=["plain", "dark", "boxed"],
)
def test_cuts_are_detected_at_their_times(write_film, transform):
    path = write_film(
        *map(
            transform,
            (
                make_shot_frames(0, 2),
                make_shot_frames(1, 1.25),
                make_shot_frames(2, 0.5),
                make_shot_frames(3, 3),
                make_shot_frames(0, 1),
            ),
        )
    )
    assert get_shot_start_times(path) == pytest.approx([2, 3.25, 3.75, 6.75], abs=0.09)


def test_dissolve_is_one_transition_without_key_frames(write_film):
    outgoing = make_shot_frames(1, 2.5)
    incoming = make_shot_frames(3, 2.5)
    path = write_film(
        outgoing[:36], outgoing[36:] * (1 - make_ramp(24)) + incoming[:24] * make_ramp(24), incoming[24:]
    )
    (middle,) = [scored_frame for scored_frame in read_scored_frames(path) if scored_frame.starts_shot]
    assert middle.frame.time == pytest.approx(2, abs=0.3)
    assert middle.transition_scores.gradual > 0.5 > middle.transition_scores.cut
    assert [1.6 < key_frame.time < 2.4 for key_frame in read_key_frames(path)] == [False, False]


def test_flash_is_neither_a_cut_nor_a_key_frame(write_film):
    frames = make_shot_frames(0, 2).astype(float)
    frames[22:26] = (frames[22:26] * 1.8 + 60).clip(0, 255)
    path = write_film(frames)
    assert get_shot_start_times(path) == []
    assert max(scored_frame.transition_scores.flash for scored_frame in read_scored_frames(path)) > 0.5
    assert [0.9 < key_frame.time < 1.1 for key_frame in read_key_frames(path)] == [False]


def test_fade_through_black_is_one_transition_and_black_is_skipped(write_film):
    outgoing = make_shot_frames(0, 2)
    path = write_film(
        make_black_frames(1),
        outgoing[:36],
        outgoing[36:] * (1 - make_ramp(12)),
        make_black_frames(3),
        make_shot_frames(3, 1),
        make_black_frames(1),
    )
    assert get_shot_start_times(path) == pytest.approx([6], abs=0.09)
    span_edges = [time for key_frame in read_key_frames(path) for time in (key_frame.start, key_frame.end)]
    assert span_edges == pytest.approx([1, 3, 6, 7], abs=0.15)


def test_half_a_second_between_long_shots_gets_its_own_key_frame(write_film):
    selected_frames = list(
        read_key_frames(write_film(make_shot_frames(0, 7), make_shot_frames(2, 0.5), make_shot_frames(0, 3)))
    )
    (short_shot_frame,) = [key_frame for key_frame in selected_frames if key_frame.shot_index == 1]
    assert 7 <= short_shot_frame.time < 7.5
    assert len(short_shot_frame.motion_clip) == 6
    assert [key_frame.start for key_frame in selected_frames[1:]] == [
        key_frame.end for key_frame in selected_frames[:-1]
    ]
    assert (
        max(key_frame.end - key_frame.start for key_frame in selected_frames)
        <= TARGET_KEY_FRAME_SPAN_SECONDS + MIN_LAST_SPAN_SECONDS
    )


def test_model_inputs_exclude_borders(write_film):
    (key_frame,) = read_key_frames(write_film(add_black_borders(make_shot_frames(0, 1.5), 0, 16)))
    assert key_frame.image.size == (160, 122)
    assert key_frame.content_box == pytest.approx((0, 16 / 122, 1, 106 / 122), abs=0.02)
    assert (key_frame.pixels.shape, key_frame.motion_clip.shape) == ((224, 224, 3), (12, 72, 128))
    assert key_frame.pixels[:8].mean() > 40 and key_frame.motion_clip[:, :3].mean() > 40


def test_buffered_frame_count_is_bounded(write_film):
    live_frames = weakref.WeakValueDictionary()
    peak_count = 0

    def track_live_frames(frames):
        nonlocal peak_count
        for frame in frames:
            live_frames[frame.time] = frame
            peak_count = max(peak_count, len(live_frames))
            yield frame

    with VideoReader(write_film(make_shot_frames(0, 40, (64, 36)))) as video:
        count = sum(
            1
            for _ in select_key_frames(
                detect_shot_boundaries(track_live_frames(video.sample_frames())), video.frame_rate
            )
        )
    assert count == 20
    assert peak_count <= 2 * (SHOT_CHUNK_FRAME_COUNT + SHOT_CONTEXT_FRAME_COUNT) < 40 * 12


def test_a_boundary_matches_one_transition_within_the_tolerance():
    results = match_shot_boundaries([[9, 11, 47, 80]], [[(10, 10), (30, 50), (70, 70)]])
    assert results.tolist() == [TRUE_POSITIVE, TRUE_POSITIVE, FALSE_NEGATIVE, FALSE_POSITIVE, FALSE_POSITIVE]
    assert compute_shot_f1(results) == pytest.approx(4 / 7)


@pytest.mark.parametrize(("command", "directory_name"), [(train_model, "proapp"), (evaluate_model, "shots")])
def test_missing_data_error_names_the_directory(tmp_path, command, directory_name):
    with pytest.raises(MissingDataError, match=directory_name):
        command(tmp_path)
