from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageOps

from classifiers.core.model_store import load_weights
from classifiers.programmes import classifier
from classifiers.programmes.classifier import predict_boundary_logits, predict_content_probabilities
from classifiers.programmes.features import (
    AUDIO_BAND_COUNT,
    IntervalFeatures,
    build_interval_table,
    compute_interval_features,
)
from classifiers.programmes.segmentation import (
    CONTENT_PROBABILITY_SMOOTHING,
    MIN_SEGMENT_SECONDS,
    ViterbiParameters,
    decode_segment_starts,
    segment_intervals,
)
from classifiers.programmes.types import PROGRAMME_WEIGHTS_NAME, IdentMatch
from classifiers.vision.encoder import encode_image, resize_for_encoder
from tests.support.recordings import draw_weather_map
from tests.support.videos import load_sample_image

MODEL_WEIGHTS, CONFIG = load_weights(PROGRAMME_WEIGHTS_NAME)
VITERBI_PARAMETERS = ViterbiParameters.from_config(CONFIG["balance"])


@pytest.fixture(scope="module")
def sample_intervals():
    """Return the features of one cartoon interval and one weather map interval."""
    return [
        compute_interval_features(0, 0, 0, encode_image(resize_for_encoder(image)).embedding, image)
        for image in (load_sample_image(), draw_weather_map())
    ]


def build_intervals(*scenes):
    """Return an interval table for `scenes`, which are (interval features, duration in seconds) pairs."""
    rows = [row for row, seconds in scenes for _ in range(seconds // 2)]
    timed_rows = [
        IntervalFeatures(2 * index, 2 * index + 2, index // 2, *row[3:]) for index, row in enumerate(rows)
    ]
    return build_interval_table(timed_rows, np.zeros((0, AUDIO_BAND_COUNT)))


def get_segment_tuples(intervals, ident_matches=(), method="transformer"):
    segments = segment_intervals(
        MODEL_WEIGHTS, VITERBI_PARAMETERS, method, intervals, ident_matches, intervals["end"][-1]
    )
    return [(segment.start, segment.end, segment.kind) for segment in segments]


@pytest.mark.parametrize("method", ["transformer", "top-k"])
def test_twenty_second_segments_are_detected(sample_intervals, method):
    cartoon, weather = sample_intervals
    segments = get_segment_tuples(build_intervals((cartoon, 20), (weather, 20), (cartoon, 20)), method=method)
    assert segments == [(0, 20, "cartoons"), (20, 40, "weather"), (40, 60, "cartoons")]


def test_short_scene_of_other_type_is_merged_into_long_programme(sample_intervals):
    cartoon, weather = sample_intervals
    assert get_segment_tuples(build_intervals((cartoon, 400), (weather, 40), (cartoon, 400))) == [
        (0, 840, "cartoons")
    ]


def test_consecutive_long_programmes_are_separated(sample_intervals):
    cartoon, weather = sample_intervals
    assert get_segment_tuples(build_intervals((cartoon, 600), (weather, 240))) == [
        (0, 600, "cartoons"),
        (600, 840, "weather"),
    ]


def test_films_with_different_aspect_ratios_are_not_merged(sample_intervals):
    night = ImageOps.colorize(load_sample_image().convert("L").crop((80, 20, 360, 340)), "navy", "violet")
    wide = compute_interval_features(
        0, 0, 0, encode_image(resize_for_encoder(night)).embedding, ImageOps.expand(night, (0, 50))
    )
    segments = get_segment_tuples(build_intervals((sample_intervals[0], 1500), (wide, 1500)))
    assert segments == [(0, 1500, "cartoons"), (1500, 3000, "cartoons")]


def test_ident_separates_similar_programmes(sample_intervals):
    intervals = build_intervals((sample_intervals[0], 800))
    assert get_segment_tuples(intervals) == [(0, 800, "cartoons")]
    assert get_segment_tuples(intervals, [IdentMatch("one", 401, 1, 400, 402)]) == [
        (0, 400, "cartoons"),
        (400, 800, "cartoons"),
    ]


def test_idents_at_recording_edges_add_no_boundary(sample_intervals):
    titles = [IdentMatch("start", 6, 1, 6, 7), IdentMatch("end", 55, 1, 54, 56)]
    assert get_segment_tuples(build_intervals((sample_intervals[0], 60)), titles) == [(0, 60, "cartoons")]


def test_chunk_size_does_not_affect_logits(sample_intervals, monkeypatch):
    intervals = build_intervals(
        (sample_intervals[0], 70), (sample_intervals[1], 50), (sample_intervals[0], 30)
    )

    def predict_logits():
        return predict_boundary_logits(
            MODEL_WEIGHTS, intervals, predict_content_probabilities(MODEL_WEIGHTS, intervals, "transformer")
        )

    expected_logits = predict_logits()
    monkeypatch.setattr(classifier, "BOUNDARY_CHUNK_INTERVALS", 7)
    monkeypatch.setattr(classifier, "CONTENT_CHUNK_INTERVALS", 5)
    assert predict_logits() == pytest.approx(expected_logits, abs=0.05)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 10**6), st.integers(1, 9))
def test_viterbi_result_matches_exhaustive_search(seed, interval_count):
    rng = np.random.default_rng(seed)
    parameters = ViterbiParameters(0.0, 0.1)
    edges = np.cumsum([0, *rng.uniform(1, 25, interval_count)])
    boundary_logits = rng.normal(0, 3, interval_count)
    content_probabilities = rng.dirichlet([0.3] * 3, interval_count)
    interval_scores = (
        0.1 * np.diff(edges)[:, None] * np.log(content_probabilities + CONTENT_PROBABILITY_SMOOTHING)
    )

    def score_segmentation(starts):
        if len(starts) > 1 and np.diff(edges[[*starts, interval_count]]).min() < MIN_SEGMENT_SECONDS:
            return -np.inf
        return boundary_logits[starts[1:]].sum() + sum(
            interval_scores[start:end].sum(0).max() for start, end in pairwise([*starts, interval_count])
        )

    all_segmentations = (
        [0, *rest] for size in range(interval_count) for rest in combinations(range(1, interval_count), size)
    )
    assert score_segmentation(
        decode_segment_starts(boundary_logits, content_probabilities, edges, parameters)
    ) == pytest.approx(max(map(score_segmentation, all_segmentations)))
