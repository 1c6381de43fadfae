"""Compute the genre features of each source, and combine them into genre probabilities.

Video uses an attention BiLSTM, whose highest-weighted frames also become the film's stills. Posters and
dialogue use linear models or, as in the trailer generation paper (docs/papers.md), one decision tree (CART)
per genre, fitted by scikit-learn and stored as arrays.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from classifiers.core.inference import sigmoid
from classifiers.core.types import DIALOGUE_SOURCE_TYPES, AttentionFrame, Cue, ScreeningResult, SourceType
from classifiers.genre.model import (
    GENRE_WEIGHTS_NAME,
    GENRES,
    GenreMethod,
    GenreModel,
    count_stems,
    get_genre_features_version,
    get_genre_method,
    load_genre_model,
)
from classifiers.vision.encoder import require_encoder
from classifiers.vision.features import KeyFrameFeatures, get_compatible_backbone

MIN_DISTINCT_STEMS = 100
"""A track with fewer distinct stems, such as signs or a song, is no evidence of genre."""

MAX_SEQUENCE_STEPS = 22
"""The sequence length on which the BiLSTM is trained."""
MAX_GENRE_FRAMES = 16 * MAX_SEQUENCE_STEPS
"""Longer videos are subsampled, so that a feature film costs no more than a long trailer."""
MAX_STILLS = 6
DUPLICATE_STILL_COSINE = 0.85
"""Frames whose embeddings have at least this cosine count as duplicates."""
MAX_TRAILER_SECONDS = 600.0
SPOILER_START_FRACTION = 2 / 3
"""In a video longer than a trailer, no still is taken after this fraction of the duration."""

LEAF_NODE = -1

GENRE_PROBABILITY_THRESHOLD = 0.4
"""The probability from which a genre is listed. It maximised leave-one-out F1 on the training films."""
MAX_GENRES = 4
GENRE_VIDEO_SOURCE_TYPES = (SourceType.TRAILER, SourceType.FEATURE)


def add_dialogue_genre_features(result: ScreeningResult, cues: Sequence[Cue]) -> ScreeningResult:
    """Return `result` with the genre features of `cues` added, if it is usable."""
    if not result.is_usable:
        return result
    return replace(
        result,
        features=result.features
        | compute_dialogue_genre_features(count_stems(cue.text for cue in cues), load_genre_model()),
    )


def compute_dialogue_genre_features(
    stem_counts: Counter[str], model: GenreModel
) -> dict[str, float | list[float]]:
    """Return the linear model's logits, the CART's inputs and the word count; {} for too few stems."""
    counts = vectorise_stem_counts(stem_counts, model.vocabulary)
    idf = model.tensors["rarity"]  # The stored key of the IDF.
    if np.count_nonzero(counts) < MIN_DISTINCT_STEMS:
        return {}
    return {
        "genre_logits": model.apply_linear("dialogue", compute_normalised_tfidf(counts, idf))
        .astype(float)
        .round(3)
        .tolist(),
        "genre_terms": compute_frequency_tfidf(counts, idf)[model.tensors["cart_stems"]]
        .astype(float)
        .round(6)
        .tolist(),
        "genre_words": float(counts.sum()),
    }


def vectorise_stem_counts(stem_counts: Counter[str], vocabulary: dict[str, int]) -> np.ndarray:
    """Return `stem_counts` as a dense vector. `vocabulary` maps stems to columns; others are ignored."""
    counts = np.zeros(len(vocabulary), np.float32)
    known_stems = stem_counts.keys() & vocabulary.keys()
    counts[[vocabulary[stem] for stem in known_stems]] = [stem_counts[stem] for stem in known_stems]
    return counts


def compute_frequency_tfidf(counts: np.ndarray, idf: np.ndarray) -> np.ndarray:
    """Return TF-IDF as count / total count * `idf`. The last axis of `counts` is stems."""
    return counts / counts.sum(axis=-1, keepdims=True) * idf


def compute_normalised_tfidf(counts: np.ndarray, idf: np.ndarray) -> np.ndarray:
    """Return L2-normalised TF-IDF with log(1 + count), so that one catchphrase cannot dominate.

    The weights were trained on this formula. scikit-learn's sublinear TF is 1 + log(count), so it cannot be
    used.
    """
    values = np.log1p(counts) * (1 + idf)
    return values / np.linalg.norm(values, axis=-1, keepdims=True)


def compute_video_genre_features(
    key_frames: Sequence[KeyFrameFeatures],
) -> tuple[dict[str, float | list[float]], tuple[AttentionFrame, ...]]:
    """Return the genre features to store with the video's result, and its stills in time order."""
    if not key_frames:
        return {}, ()
    model = load_genre_model()
    sampled_frames = _subsample_by_time(key_frames)
    embeddings = get_compatible_backbone(GENRE_WEIGHTS_NAME, model.config).embed_key_frames(sampled_frames)
    logits, attention = predict_genre_logits(embeddings, model)
    features: dict[str, float | list[float]] = {
        "genre_logits": logits.astype(float).round(3).tolist(),
        "genre_frames": float(len(sampled_frames)),
    }
    return features, _select_stills(sampled_frames, embeddings, attention)


def predict_genre_logits(embeddings: np.ndarray, model: GenreModel) -> tuple[np.ndarray, np.ndarray]:
    """Run the attention BiLSTM on `embeddings`, shape (frames, dimensions).

    Returns logits, shape (genres,), and attention weights with mean 1, shape (frames,). The frames are
    interleaved into sequences of up to `MAX_SEQUENCE_STEPS` that each span the whole video, so the network
    always sees the lengths that it was trained on.
    """
    frame_count = len(embeddings)
    sequence_count = ceil(frame_count / MAX_SEQUENCE_STEPS)
    lengths = np.bincount(np.arange(frame_count) % sequence_count)
    padded = np.pad(model.apply_linear("project", embeddings), ((0, -frame_count % sequence_count), (0, 0)))
    frames = padded.reshape(lengths[0], sequence_count, -1).swapaxes(0, 1).astype(np.float32, order="C")
    logits, attention = model.video_network.run_inference(frames=frames, lengths=lengths)
    return logits[0], attention[0] * frame_count


def _subsample_by_time(key_frames: Sequence[KeyFrameFeatures]) -> Sequence[KeyFrameFeatures]:
    """Subsample uniformly in time. Key frames are denser near findings, which would bias towards violence."""
    if len(key_frames) <= MAX_GENRE_FRAMES:
        return key_frames
    times = np.array([key_frame.time for key_frame in key_frames])
    slots = np.minimum(times / key_frames[-1].end * MAX_GENRE_FRAMES, MAX_GENRE_FRAMES - 1).astype(int)
    return [key_frames[index] for index in np.unique(slots, return_index=True)[1].tolist()]


def _select_stills(
    key_frames: Sequence[KeyFrameFeatures], embeddings: np.ndarray, attention: np.ndarray
) -> tuple[AttentionFrame, ...]:
    duration = key_frames[-1].end
    latest_time = SPOILER_START_FRACTION * duration if duration > MAX_TRAILER_SECONDS else duration
    selected_indexes: list[int] = []
    for index in np.argsort(-attention, kind="stable"):
        if (
            len(selected_indexes) < MAX_STILLS
            and key_frames[index].time <= latest_time
            and (embeddings[selected_indexes] @ embeddings[index] < DUPLICATE_STILL_COSINE).all()
        ):
            selected_indexes.append(index)
    return tuple(
        AttentionFrame(
            round(key_frames[index].time, 3), round(float(attention[index]), 3), key_frames[index].thumbnail
        )
        for index in sorted(selected_indexes)
    )


def predict_cart_logits(
    model: GenreModel, poster_logits: np.ndarray | None, term_weights: np.ndarray | None
) -> np.ndarray:
    """Return logits, shape (genres,), from `poster_logits`, `term_weights` or both.

    `term_weights` is the TF-IDF of the model's `cart_stems`. Each combination of inputs has its own trees.
    """
    available_inputs = {
        name: values
        for name, values in (("poster", poster_logits), ("dialogue", term_weights))
        if values is not None
    }
    inputs = np.concatenate(list(available_inputs.values()))
    tensor_prefix = f"cart_{'_'.join(available_inputs)}"
    children, feature, threshold, logit = (
        model.tensors[f"{tensor_prefix}.{part}"] for part in ("children", "feature", "threshold", "logit")
    )
    tree_indexes = np.arange(len(GENRES))
    node_indexes = np.zeros(len(GENRES), int)
    while (is_internal := children[tree_indexes, node_indexes, 0] != LEAF_NODE).any():
        child_index = (
            inputs[feature[tree_indexes, node_indexes]] > threshold[tree_indexes, node_indexes]
        ).astype(int)
        node_indexes = np.where(is_internal, children[tree_indexes, node_indexes, child_index], node_indexes)
    return logit[tree_indexes, node_indexes]


class FilmGenres(NamedTuple):
    """A film's genre names, and whether they are estimates."""

    names: tuple[str, ...]
    estimated: bool = False


def get_genre_estimate_version() -> str:
    """Return a string that changes whenever the same results could give different genres."""
    return f"{get_genre_features_version()}-{get_genre_method()}"


def resolve_genres(known_genres: Sequence[str], results: Iterable[ScreeningResult]) -> FilmGenres:
    """Return `known_genres`, or an estimate from `results` if there are none."""
    return choose_known_or_estimated_genres(known_genres, () if known_genres else predict_genres(results))


def choose_known_or_estimated_genres(
    known_genres: Sequence[str], estimated_genres: Sequence[str]
) -> FilmGenres:
    """Return `known_genres`, or `estimated_genres` if there are none."""
    return FilmGenres(
        tuple(known_genres or estimated_genres), estimated=bool(estimated_genres) and not known_genres
    )


def predict_genres(results: Iterable[ScreeningResult]) -> tuple[str, ...]:
    """Return the predicted genres, most probable first; none only if `results` have no genre features."""
    return select_likely_genres(predict_genre_probabilities(results) or {})


def select_likely_genres(probabilities: dict[str, float]) -> tuple[str, ...]:
    """Return the most probable genre, then others above the threshold, up to `MAX_GENRES` in all."""
    ranked_genres = sorted(probabilities, key=lambda genre: -probabilities[genre])[:MAX_GENRES]
    return (
        *ranked_genres[:1],
        *(genre for genre in ranked_genres[1:] if probabilities[genre] >= GENRE_PROBABILITY_THRESHOLD),
    )


def predict_genre_probabilities(
    results: Iterable[ScreeningResult], method: GenreMethod | None = None
) -> dict[str, float] | None:
    """Return the probability of each of `GENRES`, or None if `results` have no genre features."""
    usable_results = [result for result in results if result.is_usable]
    model = load_genre_model()
    average_feature = partial(_average_feature, usable_results)
    poster_logits = _predict_poster_logits(usable_results, model)
    if (method or get_genre_method()) == GenreMethod.CART:
        term_weights = average_feature(
            DIALOGUE_SOURCE_TYPES, "genre_terms", len(model.tensors["cart_stems"]), "genre_words"
        )
        has_input = poster_logits is not None or term_weights is not None
        source_logits = [predict_cart_logits(model, poster_logits, term_weights) if has_input else None]
    else:
        source_logits = [
            poster_logits,
            average_feature(DIALOGUE_SOURCE_TYPES, "genre_logits", len(GENRES), "genre_words"),
        ]
    source_logits.append(
        average_feature(GENRE_VIDEO_SOURCE_TYPES, "genre_logits", len(GENRES), "genre_frames")
    )
    if not (available_logits := [logits for logits in source_logits if logits is not None]):
        return None
    probabilities = sigmoid(
        combine_source_logits(np.array(available_logits), model.tensors["prior"], model.config["overlap"])
    )
    return dict(zip(GENRES, probabilities.tolist(), strict=True))


def combine_source_logits(logits: np.ndarray, prior: np.ndarray, overlap: float) -> np.ndarray:
    """Return prior + sum(logits - prior) / sources**overlap, for `logits` of shape (sources, ..., genres).

    An `overlap` of 0 treats the sources as independent, and 1 as fully redundant.
    """
    return prior + (logits - prior).sum(axis=0) / len(logits) ** overlap


def _predict_poster_logits(results: Sequence[ScreeningResult], model: GenreModel) -> np.ndarray | None:
    embedding = _average_feature(
        results, (SourceType.POSTER,), "vector", model.tensors["poster.weight"].shape[1]
    )
    if embedding is None:
        return None
    require_encoder(GENRE_WEIGHTS_NAME, {"encoder": model.config["poster_encoder"]})
    return model.apply_linear("poster", embedding)


def _average_feature(
    results: Sequence[ScreeningResult],
    source_types: Sequence[SourceType],
    key: str,
    feature_length: int,
    weight_key: str = "",
) -> np.ndarray | None:
    """Return the mean of feature `key` over the results of `source_types`, weighted by feature `weight_key`.

    Averaging makes duplicate tracks and the parts of a film count as one source. Results from other weights,
    which lack the feature or have another `feature_length`, are skipped.
    """
    feature_sets = [
        result.features
        for result in results
        if result.source_type in source_types and np.shape(result.features.get(key, 0)) == (feature_length,)
    ]
    if not feature_sets:
        return None
    weights = [features.get(weight_key, 1) for features in feature_sets]
    return np.average([features[key] for features in feature_sets], axis=0, weights=weights)
