"""Predict the content type of each key frame interval, and the boundaries between programmes.

A frame head scores each key frame by its similarity to each type's prompts, plus a linear term. Two
classifiers from the paper in docs/papers.md#tv-programmes combine a window of these scores. "top-k" averages
each type's k highest. "transformer" has one layer, one attention head and global max pooling, and also
receives the shot lengths and the similarity between shots.

To predict whether a boundary precedes an interval, an ensemble of small networks compares the content,
colours, black bars, sharpness and audio on both sides. Its inputs are differences, so it generalises to new
footage.

`intervals` is always a table from `build_interval_table`, and `weights` holds the shipped tensors.
"""

from typing import Any

import numpy as np

from classifiers.core.inference import softmax
from classifiers.core.model_store import Tensors
from classifiers.programmes.features import get_preceding_black_seconds
from classifiers.programmes.types import ADVERT_BREAK, CARTOONS, CONTENT_TYPES, FICTION

TITLE_CARD_INDEX = len(CONTENT_TYPES)
"""The frame head's extra label for titles, logos and credits. Equals the number of content types."""
CONTENT_PROMPT_LOGIT_SCALE = 60.0
"""Multiplies the cosine similarity between a frame and a prompt."""
WINDOW_INTERVAL_COUNT = 12
"""Consecutive intervals that are classified together."""
TOP_K = 6
PROBABILITY_EPSILON = 1e-3
CONTENT_CHUNK_INTERVALS = 512

CONTEXT_WINDOW_SECONDS = (4.0, 10.0, 19.0)
"""Durations compared on each side of a candidate boundary."""
BOUNDARY_CHUNK_INTERVALS = 64
MAX_BOUNDARY_FEATURE_Z_SCORE = 3.5
"""Standardised features are clipped to this, which limits the effect of out-of-distribution values."""
CONTENT_OFFSET_INTERVALS = 7
"""At this offset from a boundary, the content classifier's window no longer crosses it."""
BAND_GROUP_STARTS = [0, 2, 7, 10]
"""First band of the bass, speech, treble, and the top range that low-quality sources lack."""
NARRATIVE_TYPE_INDEXES = [
    CONTENT_TYPES.index(content_type) for content_type in (ADVERT_BREAK, FICTION, CARTOONS)
]


def compute_content_prompt_logits(weights: Tensors, embeddings: np.ndarray) -> np.ndarray:
    """Return zero-shot logits, shape (n, types + 1). They are zero if the backbone has no text encoder."""
    label_mask = weights["caption_labels"][:, None] == np.arange(TITLE_CARD_INDEX + 1)
    label_scores = (
        np.exp(CONTENT_PROMPT_LOGIT_SCALE * (embeddings @ weights["captions"].T).astype(float)) @ label_mask
    )
    return np.log(label_scores + ~label_mask.any(axis=0))


def predict_frame_probabilities(weights: Tensors, embeddings: np.ndarray) -> np.ndarray:
    """Return the frame head's probabilities for `embeddings`, shape (n, types + 1)."""
    return softmax(
        compute_content_prompt_logits(weights, embeddings)
        + (embeddings - weights["centre"]) @ weights["frame_weights"]
    )


def whiten_embeddings(weights: Tensors, embeddings: np.ndarray) -> np.ndarray:
    """Return unit-length `embeddings`, with the principal components of within-programme variation damped."""
    # "centre" is the mean embedding, and "within" holds the components.
    centred = embeddings - weights["centre"]
    components = weights["within"]
    damped_embeddings = centred - (centred @ components.T * weights["damping"]) @ components
    return damped_embeddings / np.linalg.norm(damped_embeddings, axis=1, keepdims=True)


def predict_content_probabilities(weights: Tensors, intervals: np.ndarray, method: str) -> np.ndarray:
    """Return type probabilities for the window around each interval, shape (intervals, types)."""
    all_windows = build_window_indexes(len(intervals))
    chunk_probabilities = []
    for chunk_start in range(0, len(intervals), CONTENT_CHUNK_INTERVALS):
        window_indexes = all_windows[chunk_start : chunk_start + CONTENT_CHUNK_INTERVALS]
        window_tokens = build_window_tokens(
            weights,
            intervals[window_indexes.min() : window_indexes.max() + 1],
            window_indexes - window_indexes.min(),
        )
        chunk_probabilities.append(
            softmax(run_content_transformer(weights, window_tokens))
            if method == "transformer"
            else pool_top_k(window_tokens[..., :TITLE_CARD_INDEX])
        )
    return np.concatenate(chunk_probabilities)


def build_window_indexes(interval_count: int) -> np.ndarray:
    """Return the indexes in the window around each interval, shape (interval_count, WINDOW_INTERVAL_COUNT).

    Indexes repeat if there are fewer intervals than one window holds.
    """
    window_starts = (np.arange(interval_count) - WINDOW_INTERVAL_COUNT // 2).clip(
        0, max(0, interval_count - WINDOW_INTERVAL_COUNT)
    )
    return (
        window_starts[:, None]
        + np.arange(WINDOW_INTERVAL_COUNT)
        * min(interval_count, WINDOW_INTERVAL_COUNT)
        // WINDOW_INTERVAL_COUNT
    )


def build_window_tokens(weights: Tensors, intervals: np.ndarray, window_indexes: np.ndarray) -> np.ndarray:
    """Return the classifier inputs, shape (windows, intervals, features). Frame probabilities come first."""
    embeddings = intervals["embedding"].astype(np.float32)
    probabilities = predict_frame_probabilities(weights, embeddings)
    black_seconds = get_preceding_black_seconds(intervals)
    whitened_embeddings = whiten_embeddings(weights, embeddings)
    editing_features = [
        np.log(intervals["end"] - intervals["start"] + 0.3),
        intervals["starts_shot"],
        black_seconds > 0,
    ]
    interval_features = np.column_stack(
        [probabilities, np.log(probabilities + PROBABILITY_EPSILON) / 8, *editing_features]
    )
    shot_indexes = np.cumsum(intervals["starts_shot"])[window_indexes]
    is_other_shot = shot_indexes[:, :, None] != shot_indexes[:, None]
    similarities = (whitened_embeddings @ whitened_embeddings.T)[
        window_indexes[:, :, None], window_indexes[:, None]
    ]
    # A scene returns to the same camera positions, whereas a trailer rarely does.
    is_single_shot = ~is_other_shot.any(axis=2)
    max_similarity = np.where(is_other_shot, similarities, 0).max(axis=2) + is_single_shot
    mean_similarity = (similarities * is_other_shot).sum(axis=2) / (
        is_other_shot.sum(axis=2) + is_single_shot
    ) + is_single_shot
    return np.dstack(
        [interval_features[window_indexes], 3 * max_similarity - 1.5, 3 * mean_similarity - 1]
    ).astype(np.float32)


def pool_top_k(probabilities: np.ndarray) -> np.ndarray:
    """Return the mean of each type's `TOP_K` highest probabilities in each window, normalised to sum to 1."""
    means = np.sort(probabilities, axis=1)[:, -TOP_K:].mean(axis=1) + PROBABILITY_EPSILON**2
    return means / means.sum(axis=1, keepdims=True)


def run_content_transformer(
    weights: Any, window_tokens: Any, array_module: Any = np, dropout_mask: Any = 1.0
) -> Any:
    """Return logits, shape (windows, types). For training, pass torch tensors and `array_module=torch`."""
    states = window_tokens @ weights["embed"] + weights["positions"]
    queries, keys, values = (states @ weights[name] for name in ("queries", "keys", "values"))
    attention = softmax(queries @ keys.swapaxes(1, 2) / states.shape[2] ** 0.5, array_module)
    states = _apply_layer_norm(states + attention @ values)
    # "widen" and "narrow" are the two feed-forward layers.
    hidden = states @ weights["widen"] + weights["widen_bias"]
    states = _apply_layer_norm(states + (hidden * (hidden > 0)) @ weights["narrow"])
    logits = (array_module.amax(states, 1) * dropout_mask) @ weights["classes"] + weights["classes_bias"]
    # A skip connection from the frame head, weighted by "vote", covers types with little training data.
    return (
        logits
        + array_module.log(window_tokens[..., :TITLE_CARD_INDEX].mean(1) + PROBABILITY_EPSILON)
        * weights["vote"]
    )


def _apply_layer_norm(states: Any) -> Any:
    centred = states - states.mean(-1)[..., None]
    return centred / ((centred**2).mean(-1)[..., None] + 1e-5) ** 0.5


def predict_boundary_logits(
    weights: Tensors, intervals: np.ndarray, content_probabilities: np.ndarray
) -> np.ndarray:
    """Return the mean logit, shape (intervals,), given `content_probabilities`, shape (intervals, types)."""
    return run_boundary_ensemble(
        weights, compute_boundary_features(weights, intervals, content_probabilities)
    ).mean(axis=0)


def run_boundary_ensemble(weights: Any, features: Any) -> Any:
    """Return each network's logits, shape (networks, intervals). Accepts NumPy arrays or torch tensors."""
    # "cue_mean" and "cue_spread" are each feature's mean and standard deviation.
    hidden = ((features - weights["cue_mean"]) / weights["cue_spread"]).clip(
        -MAX_BOUNDARY_FEATURE_Z_SCORE, MAX_BOUNDARY_FEATURE_Z_SCORE
    )
    for layer in ("first", "second"):
        hidden = hidden @ weights[layer] + weights[f"{layer}_bias"]
        hidden = hidden * (hidden > 0)
    return (hidden @ weights["last"] + weights["last_bias"])[..., 0]


def compute_boundary_features(
    weights: Tensors, intervals: np.ndarray, content_probabilities: np.ndarray
) -> np.ndarray:
    """Return the network inputs, shape (intervals, features), computed in chunks to bound memory use."""
    chunk_features = []
    for chunk_start in range(0, len(intervals), BOUNDARY_CHUNK_INTERVALS):
        chunk_end = min(chunk_start + BOUNDARY_CHUNK_INTERVALS, len(intervals))
        context_start = max(
            0,
            int(
                np.searchsorted(
                    intervals["end"], intervals["end"][max(0, chunk_start - 1)] - CONTEXT_WINDOW_SECONDS[-1]
                )
            ),
        )
        context_end = int(
            np.searchsorted(
                intervals["start"], intervals["start"][chunk_end - 1] + CONTEXT_WINDOW_SECONDS[-1]
            )
        )
        chunk_features.append(
            _compare_contexts(
                weights,
                intervals[context_start:context_end],
                np.arange(chunk_start, chunk_end) - context_start,
            )
        )
    features = np.concatenate(chunk_features)
    indexes = np.arange(len(intervals))

    def shift_indexes(offset: int) -> np.ndarray:
        return (indexes + offset).clip(0, len(intervals) - 1)

    # Cuts near a boundary have almost the same contexts, so these features mark the peak contrast.
    contrasts = features[:, : len(CONTEXT_WINDOW_SECONDS)]
    neighbour_contrasts = np.max(
        [contrasts[shift_indexes(offset)] for offset in (-3, -2, -1, 1, 2, 3)], axis=0
    )
    probabilities_before = content_probabilities[shift_indexes(-CONTENT_OFFSET_INTERVALS)]
    probabilities_after = content_probabilities[shift_indexes(CONTENT_OFFSET_INTERVALS - 1)]
    black_seconds = get_preceding_black_seconds(intervals)
    columns = [
        features,
        contrasts - neighbour_contrasts,
        contrasts - np.maximum(contrasts[shift_indexes(-1)], contrasts[shift_indexes(1)]),
        np.sqrt(probabilities_before * probabilities_after).sum(axis=1),
        *_sort_pair(
            probabilities_before[:, NARRATIVE_TYPE_INDEXES[0]],
            probabilities_after[:, NARRATIVE_TYPE_INDEXES[0]],
        ),
        *_sort_pair(
            probabilities_before[:, NARRATIVE_TYPE_INDEXES].sum(axis=1),
            probabilities_after[:, NARRATIVE_TYPE_INDEXES].sum(axis=1),
        ),
        intervals["starts_shot"],
        black_seconds > 0,
    ]
    return np.nan_to_num(np.column_stack(columns)).astype(np.float32)


def _compare_contexts(weights: Tensors, intervals: np.ndarray, indexes: np.ndarray) -> np.ndarray:
    """Return feature rows for `indexes`, starting with each context duration's content contrast."""
    embeddings = intervals["embedding"].astype(np.float32)
    previous_indexes = (indexes - 1).clip(0)
    whitened_embeddings = whiten_embeddings(weights, embeddings)
    histogram_roots = np.sqrt(intervals["histogram"])
    content_similarity = whitened_embeddings @ whitened_embeddings.T
    colour_similarity = histogram_roots @ histogram_roots.T
    frame_probabilities = predict_frame_probabilities(weights, embeddings)
    context_weights = [
        _compute_context_weights(intervals, indexes, context_seconds)
        for context_seconds in CONTEXT_WINDOW_SECONDS
    ]
    contrasts = []
    columns = []
    for left_weights, right_weights in context_weights:
        for similarity in (colour_similarity, content_similarity):
            within_left, within_right, across_similarity = (
                ((first_weights @ similarity) * second_weights).sum(axis=1)
                for first_weights, second_weights in (
                    (left_weights, left_weights),
                    (right_weights, right_weights),
                    (left_weights, right_weights),
                )
            )
            contrast = within_left + within_right - 2 * across_similarity
            columns += [across_similarity, *_sort_pair(within_left, within_right), np.sqrt(contrast.clip(0))]
        contrasts.append(columns.pop())
        columns.append(
            np.sqrt((left_weights @ frame_probabilities) * (right_weights @ frame_probabilities)).sum(axis=1)
        )
        columns += _compute_format_differences(intervals, left_weights, right_weights)
    for left_weights, right_weights in context_weights[1:]:
        # Each interval's best match on the other side: a programme repeats its faces and sets.
        best_right, best_left = (
            np.where(side_weights[:, None] > 0, content_similarity, -1).max(axis=2)
            for side_weights in (right_weights, left_weights)
        )
        columns += _sort_pair(
            (best_right * left_weights).sum(axis=1), (best_left * right_weights).sum(axis=1)
        )
        columns.append(np.where(left_weights > 0, best_right, -1).max(axis=1))
    left_weights, right_weights = context_weights[1]
    for similarity in (content_similarity, colour_similarity):
        left_affinity = (left_weights - right_weights) @ similarity
        columns += [
            similarity[previous_indexes, indexes],
            *_sort_pair(
                _select_per_row(left_affinity, previous_indexes), -_select_per_row(left_affinity, indexes)
            ),
        ]
    columns += [
        frame_probabilities[previous_indexes, TITLE_CARD_INDEX],
        frame_probabilities[indexes, TITLE_CARD_INDEX],
    ]
    columns += list(np.abs(intervals["bars"][indexes] - intervals["bars"][previous_indexes]).T ** 0.5)
    columns += list(
        np.abs(intervals["appearance"][indexes] - intervals["appearance"][previous_indexes]).T[:2]
    )
    return np.column_stack(
        [*contrasts, *columns, *_compute_audio_discontinuity(intervals["audio"], indexes, previous_indexes)]
    )


def _compute_context_weights(
    intervals: np.ndarray, indexes: np.ndarray, context_seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each interval's fraction of the `context_seconds` before, and of those after, each of `indexes`.

    Both arrays have shape (indexes, intervals).
    """
    left_end = intervals["end"][(indexes - 1).clip(0), None]
    right_start = intervals["start"][indexes, None]
    left_seconds, right_seconds = (
        (np.minimum(intervals["end"], end) - np.maximum(intervals["start"], start)).clip(0)
        for start, end in (
            (left_end - context_seconds, left_end),
            (right_start, right_start + context_seconds),
        )
    )
    return _normalise_rows(left_seconds), _normalise_rows(right_seconds)


def _compute_format_differences(
    intervals: np.ndarray, left_weights: np.ndarray, right_weights: np.ndarray
) -> list[np.ndarray]:
    """Return the differences in what is constant within a programme: bars, appearance and audio."""
    # Bars are overestimated in dark frames, so use the minimum on each side.
    bar_fractions = [
        np.where(side_weights[..., None] > 0, intervals["bars"], 1).min(axis=1)
        for side_weights in (left_weights, right_weights)
    ]
    band_levels = intervals["audio"][:, 1]
    has_audio = ~np.isnan(band_levels[:, 0])
    level_change = (
        _normalise_rows(left_weights * has_audio) - _normalise_rows(right_weights * has_audio)
    ) @ np.nan_to_num(band_levels)
    level_change *= (np.minimum(left_weights @ has_audio, right_weights @ has_audio) > 0)[:, None]
    spectrum_change = np.abs(
        level_change - level_change[:, : BAND_GROUP_STARTS[2]].mean(axis=1, keepdims=True)
    )
    return [
        *np.abs(bar_fractions[0] - bar_fractions[1]).T ** 0.5,
        *np.abs((left_weights - right_weights) @ intervals["appearance"]).T,
        *_sort_pair(left_weights @ has_audio, right_weights @ has_audio),
        np.abs(level_change.mean(axis=1)),
        *np.add.reduceat(spectrum_change, BAND_GROUP_STARTS, axis=1).T,
    ]


def _compute_audio_discontinuity(
    band_levels: np.ndarray, indexes: np.ndarray, previous_indexes: np.ndarray
) -> list[np.ndarray]:
    """Return the audio differences across each cut. Within a programme, audio is continuous across cuts."""
    level_change = band_levels[indexes, 0] - band_levels[previous_indexes, 2]
    return [
        np.abs(level_change.mean(axis=1)),
        level_change.std(axis=1),
        np.abs(level_change[:, BAND_GROUP_STARTS[-1] :].mean(axis=1)),
        np.isnan(band_levels[indexes, 1, 0]) != np.isnan(band_levels[previous_indexes, 1, 0]),
    ]


def _sort_pair(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """Return the elementwise minimum and maximum, which makes a feature symmetric in the two sides."""
    return [np.minimum(first, second), np.maximum(first, second)]


def _normalise_rows(matrix: np.ndarray) -> np.ndarray:
    return (matrix / (matrix.sum(axis=1, keepdims=True) + 1e-9)).astype(np.float32)


def _select_per_row(matrix: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return matrix[np.arange(len(matrix)), columns]
