from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.types import FRAME_FLAGS_KEY, SourceType
from classifiers.media.decoder import VideoReader
from classifiers.screening.sources import get_video_version
from classifiers.screening.video import screen_video
from classifiers.vision.keyframes import (
    FRAMES_PER_CLUSTER,
    PADK_IMAGE_SIDE,
    count_brightness_runs,
    sample_cluster_frames,
    select_padk_frames,
    select_padk_key_frames,
)
from classifiers.vision.shots import detect_shot_boundaries
from tests.support.videos import (
    add_black_borders,
    make_black_frames,
    make_pistol_frames,
    make_shot_frames,
    write_video,
)

pytestmark = pytest.mark.usefixtures("cache_inference")


def make_column_means(brightness, count, black_columns=0):
    columns = brightness + np.random.default_rng(count).normal(0, 0.002, (count, PADK_IMAGE_SIDE))
    columns[:, :black_columns] = 0
    return columns


def read_padk_key_frames(path):
    with VideoReader(path) as video:
        return list(select_padk_key_frames(detect_shot_boundaries(video.sample_frames()), video.frame_rate))


def test_frames_with_fifty_black_columns_are_discarded():
    columns = np.vstack(
        [make_column_means(0.5, 2, 49), make_column_means(0.5, 2, 50), np.zeros((2, PADK_IMAGE_SIDE))]
    )
    assert sample_cluster_frames(columns).tolist() == [0, 1]
    assert sample_cluster_frames(np.zeros((3, PADK_IMAGE_SIDE))).tolist() == []


def test_slow_fade_adds_clusters():
    assert count_brightness_runs(np.array([0.5, 0.52, 0.48, 0.5])) == 1
    assert count_brightness_runs(np.array([0.5, 0.52, 0.54, 0.56, 0.58])) == 3


def test_five_frames_per_cluster_are_sampled_deterministically():
    columns = np.vstack([make_column_means(0.2, 60), make_column_means(0.8, 3), make_column_means(0.5, 40)])
    selected_indexes = sample_cluster_frames(columns, seed=1)
    assert np.histogram(selected_indexes, [0, 60, 63, 103])[0].tolist() == [
        FRAMES_PER_CLUSTER,
        3,
        FRAMES_PER_CLUSTER,
    ]
    assert (
        selected_indexes.tolist()
        == sample_cluster_frames(columns, seed=1).tolist()
        != sample_cluster_frames(columns, seed=2).tolist()
    )


@pytest.mark.filterwarnings("error")
def test_a_blinking_light_is_two_clusters():
    assert (
        len(sample_cluster_frames(np.tile([[0.2], [0.8]], (30, PADK_IMAGE_SIDE)))) == 2 * FRAMES_PER_CLUSTER
    )


def test_short_shot_missed_by_cluster_sampling_is_retained():
    columns = make_column_means(0.5, 120)
    shots = np.repeat([0, 1, 2], [60, 2, 58])
    assert 1 not in shots[sample_cluster_frames(columns)]
    assert 1 in shots[select_padk_frames(columns, shots)]


SHOT_STRATEGY = st.tuples(
    st.sampled_from([0.01, 0.3, 0.31, 0.7]), st.integers(1, 60), st.sampled_from([0, 0, 90])
)


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.lists(SHOT_STRATEGY, min_size=1, max_size=8), st.integers(0, 100))
def test_every_shot_retains_a_frame(shot_specs, seed):
    shots = np.repeat(np.arange(len(shot_specs)), [count for _, count, _ in shot_specs])
    selected_indexes = select_padk_frames(
        np.vstack([make_column_means(*shot_spec) for shot_spec in shot_specs]), shots, seed
    )
    assert set(shots[selected_indexes]) == set(shots)
    assert selected_indexes.tolist() == sorted(set(selected_indexes))


def test_key_frames_cover_all_non_black_frames_across_windows(tmp_path):
    film = np.concatenate([make_shot_frames(0, 12), make_black_frames(1), make_shot_frames(2, 2)])
    key_frames = read_padk_key_frames(write_video(tmp_path / "film.mkv", add_black_borders(film, 100, 0)))
    assert all(key_frame.start <= key_frame.time < key_frame.end for key_frame in key_frames)
    gaps = [
        (previous.end, following.start)
        for previous, following in pairwise(key_frames)
        if previous.end != following.start
    ]
    assert [key_frames[0].start, *np.ravel(gaps), key_frames[-1].end] == pytest.approx(
        [0, 12, 13, 15], abs=0.1
    )
    assert 2 * FRAMES_PER_CLUSTER < len(key_frames) < 0.15 * len(film)


def test_screening_with_padk_means_finds_a_quarter_second_of_a_gun(tmp_path, monkeypatch):
    path = write_video(
        tmp_path / "film.mkv",
        np.concatenate([make_shot_frames(0, 3), make_pistol_frames(0.25), make_shot_frames(0, 3)]),
    )
    default_version = get_video_version()
    monkeypatch.setenv("MATINEE_KEY_FRAMES", "padk")
    flags = screen_video(path, SourceType.TRAILER).features[FRAME_FLAGS_KEY]
    assert [(start, end) for label, _, start, end in flags if label == "gun"] == [
        pytest.approx((3, 3.25), abs=0.1)
    ]
    assert get_video_version() != default_version
