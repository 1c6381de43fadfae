from itertools import accumulate, pairwise
from types import SimpleNamespace

import av
import numpy as np
import pytest

from classifiers.media.decoder import PacketGroup
from classifiers.screening.video_budget import (
    MAX_BUDGET_FRAMES,
    MAX_SAMPLE_INTERVAL_SECONDS,
    MAX_STATIC_SHOT_SECONDS,
    MAX_UNREFINED_SECONDS,
    SECONDS_PER_CONTEXT_FRAME,
    SECONDS_PER_REFINED_FRAME,
    ContextBudget,
    RefinementBudget,
    plan_coarse_samples,
)


def make_groups(durations, start=0.0, inter_frame_bytes=10):
    """Return packet groups with an I-frame of 100 bytes, and two inter frames per second."""
    return [
        PacketGroup(*span, [av.Packet(100), *[av.Packet(inter_frame_bytes)] * int(2 * duration)])
        for span, duration in zip(pairwise(accumulate(durations, initial=start)), durations, strict=True)
    ]


def select_film_times(minute_count, get_priority):
    """Return the coarse, refined and context times of a film whose frames have `get_priority(time)`."""
    refinement_budget, context_budget = RefinementBudget(), ContextBudget()
    chunk_times = []
    for minute in range(minute_count):
        groups = make_groups([2, 3] * 12, 60.0 * minute)
        spans = plan_coarse_samples(groups)
        frames = [SimpleNamespace(time=time, start=start, end=end) for time, (start, end) in spans.items()]
        priorities = np.array(list(map(get_priority, spans)))
        refined_times = refinement_budget.select_times(groups, frames, priorities, [])
        context_times = context_budget.select_times(groups, frames, priorities, refined_times)
        chunk_times.append((list(spans), refined_times, context_times))
    return [np.concatenate(times) for times in zip(*chunk_times, strict=True)]


@pytest.mark.parametrize("seed", range(30))
def test_samples_tile_the_chunk_without_long_gaps(seed):
    rng = np.random.default_rng(seed)
    is_static = bool(seed % 2)
    groups = make_groups(rng.exponential(rng.choice([0.5, 3, 15]), 20) + 0.04, 7.0, 10 if is_static else 90)
    spans = plan_coarse_samples(groups)
    max_gap = MAX_STATIC_SHOT_SECONDS if is_static else MAX_SAMPLE_INTERVAL_SECONDS
    assert np.diff([*spans, groups[-1].end]).max() <= max_gap
    assert len(spans) <= 1 + (groups[-1].end - 7) / 3
    edges = [edge for span in spans.values() for edge in span]
    assert (edges[0], edges[1:-1:2], edges[-1]) == (7, edges[2::2], groups[-1].end)
    assert all(start <= time < end for time, (start, end) in spans.items())


@pytest.mark.parametrize(
    ("durations", "inter_frame_bytes", "expected_times"),
    [([10, 9], 10, [0, 10]), ([10, 9], 50, [0, 5, 10, 14.5]), ([10, 10], 10, [0, 5, 10, 15])],
    ids=["static shots", "hidden cuts", "fixed interval"],
)
def test_long_group_gets_one_sample_only_if_it_is_a_static_shot(durations, inter_frame_bytes, expected_times):
    assert list(plan_coarse_samples(make_groups(durations, 0.0, inter_frame_bytes))) == expected_times


def test_corrupt_timestamp_does_not_multiply_the_samples():
    assert len(plan_coarse_samples([PacketGroup(0, 1e9, [av.Packet(100)] * 10)])) <= 11


def test_calm_film_has_only_coarse_frames():
    assert list(map(len, select_film_times(5, lambda time: 0.02)[1:])) == [0, 0]


def test_probable_frame_gets_a_frame_on_each_side_when_refinement_is_exhausted():
    def get_priority(time):
        return 0.2 if 1228 <= time < 1233 else 0.14

    coarse_times, refined_times, context_times = select_film_times(21, get_priority)
    (index,) = np.flatnonzero([get_priority(time) == 0.2 for time in coarse_times])
    assert len(context_times) == 2 and not set(context_times) & {*coarse_times, *refined_times}
    assert np.searchsorted(coarse_times, context_times).tolist() == [index, index + 1]


def test_violent_scene_in_a_calm_film_is_refined_throughout():
    _, refined_times, _ = select_film_times(5, lambda time: 0.9 if 130 <= time < 160 else 0.02)
    assert len(refined_times) >= 6 and 120 < refined_times.min() < refined_times.max() < 165


def test_doubtful_frames_stay_within_the_budget():
    _, refined_times, context_times = select_film_times(30, lambda time: 0.45)
    assert 0 < len(context_times) - 1800 / SECONDS_PER_CONTEXT_FRAME <= MAX_BUDGET_FRAMES
    assert (
        1800 / SECONDS_PER_REFINED_FRAME
        < len(refined_times)
        <= 1800 / SECONDS_PER_REFINED_FRAME + MAX_BUDGET_FRAMES
    )


def test_exhausted_budget_hides_no_violent_scene():
    coarse_times, refined_times, _ = select_film_times(30, lambda time: 0.95 if time % 120 < 90 else 0.6)
    assert np.abs(coarse_times[:, None] - refined_times).min(axis=1).max() <= MAX_UNREFINED_SECONDS
    assert len(refined_times) <= 1800 / MAX_UNREFINED_SECONDS + MAX_BUDGET_FRAMES
