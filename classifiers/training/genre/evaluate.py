"""Evaluate the stored genre weights on held-out films, using the same results that screening produces."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.metrics import average_precision_score, balanced_accuracy_score, f1_score

from classifiers.core.files import read_table
from classifiers.core.types import ScreeningResult, ScreeningStatus, SourceType
from classifiers.genre.classifier import (
    compute_dialogue_genre_features,
    compute_video_genre_features,
    predict_genre_probabilities,
    predict_genres,
)
from classifiers.genre.model import GENRE_WEIGHTS_NAME, GENRES, GenreMethod, load_genre_model
from classifiers.screening.video import screen_poster
from classifiers.training.datasets import load_key_frame_features, require_data_path
from classifiers.training.genre.data import (
    LIBRARY_PREFIX,
    GenreClip,
    GenreSplit,
    embed_zero_shot_prompts,
    load_poster_embeddings,
    load_subtitle_stems,
    read_genre_split,
)
from classifiers.training.levels.data import POSTER_DIRECTORY
from classifiers.training.metrics import Metric, build_proportion_metric
from classifiers.vision.features import KeyFrameFeatures, get_configured_backbone

PAPER_GENRE_INDEXES = [GENRES.index(genre) for genre in ("Horror", "Sci-Fi", "Comedy")]
"""The three genres of the trailer generation paper (docs/papers.md)."""
GENRE_BOOTSTRAP_RESAMPLES = 300
SPARSE_INTERVAL_SECONDS = 10.0
"""The I-frame interval of a feature film encoded with x264's defaults."""
VIDEO_NOTE = (
    "Trained on no trailers: on scenes, and on sequences made of posters, their crops and captions. "
    "The genres of 8 of the 16 trailers' films are model-labelled."
)

ResultsByFilm = Sequence[Sequence[ScreeningResult]]
ScoresByBaseline = dict[str, np.ndarray]
"""Each baseline's scores, shape (films, genres)."""


def evaluate_model(data_directory: Path) -> list[Metric]:
    """Return the metrics for posters, subtitles and videos on the test split."""
    split = read_genre_split(data_directory)
    return [
        *_evaluate_posters_and_subtitles(data_directory, split),
        *_evaluate_videos(data_directory, split.test_clips),
    ]


def _evaluate_posters_and_subtitles(data_directory: Path, split: GenreSplit) -> Iterator[Metric]:
    stem_counts = load_subtitle_stems(data_directory)
    subtitles = {
        imdb_id: ScreeningResult(SourceType.SUBTITLES, ScreeningStatus.WHOLE, features=features)
        for imdb_id in split.test.keys() & stem_counts.keys()
        if (features := compute_dialogue_genre_features(stem_counts[imdb_id], load_genre_model()))
    }
    posters = {
        imdb_id: _build_poster_result(embedding)
        for imdb_id, embedding in load_poster_embeddings(data_directory, split.test, stem_counts).items()
    }
    note = ""
    if not posters:
        note = (
            f"{data_directory / POSTER_DIRECTORY} is missing, so only the sample library's posters were used."
        )
        paths = {
            clip.imdb_id: (data_directory / clip.video).parent.glob("*.jpg") for clip in split.test_clips
        }
        posters = {
            imdb_id: screen_poster(path) for imdb_id in paths.keys() & split.test for path in paths[imdb_id]
        }

    for key, title, sources in (
        ("poster_subtitles", "poster and subtitles", (posters, subtitles)),
        ("poster", "the poster alone", (posters,)),
        ("subtitles", "subtitles alone", (subtitles,)),
    ):
        imdb_ids = sorted(set(split.test).intersection(*sources))
        films = [[results_by_film[imdb_id] for results_by_film in sources] for imdb_id in imdb_ids]
        labels = np.array([split.test[imdb_id] for imdb_id in imdb_ids])
        probabilities = _predict_probabilities(films)
        baselines = {"Genre frequencies": _predict_prior(len(films))}
        if has_poster := sources[0] is posters:
            baselines["Text prompts"] = _predict_zero_shot(
                np.array([posters[imdb_id].features["vector"] for imdb_id in imdb_ids])
            )
        baselines["CART"] = _predict_probabilities(films, GenreMethod.CART)
        yield _compute_ap_metric(key, title, labels, probabilities, baselines, note if has_poster else "")
        if len(sources) > 1:
            yield from _compute_three_genre_metrics(labels, probabilities, baselines, note)
            yield _compute_f1_metric(key, title, labels, films)


def _evaluate_videos(data_directory: Path, clips: Sequence[GenreClip]) -> Iterator[Metric]:
    key_frames_by_clip = [load_key_frame_features(data_directory / clip.video) for clip in clips]
    labels = np.array([clip.labels for clip in clips])
    source_rows = read_table(require_data_path(data_directory, "library-sources.csv"), set())
    trailer_prefixes = tuple(
        LIBRARY_PREFIX + row["film"] for _, row in source_rows if row["video"] == "trailer"
    )
    is_trailer = np.array([clip.video.startswith(trailer_prefixes) for clip in clips])
    results_by_film, baselines = _predict_videos(key_frames_by_clip)
    probabilities = _predict_probabilities(results_by_film)
    for key, title, is_selected in (
        ("video", "video alone", np.ones_like(is_trailer)),
        ("trailers", "a real trailer alone", is_trailer),
        ("scenes", "a 20-second scene alone", ~is_trailer),
    ):
        baseline_values = {name: scores[is_selected] for name, scores in baselines.items()}
        yield _compute_ap_metric(
            key,
            title,
            labels[is_selected],
            probabilities[is_selected],
            baseline_values,
            VIDEO_NOTE if key == "video" else "",
        )
    yield _compute_f1_metric("video", "video alone", labels, results_by_film)
    results_by_film, baselines = _predict_videos(
        [_subsample_sparsely(key_frames_by_clip[index]) for index in np.flatnonzero(is_trailer)]
    )
    title = f"a trailer's frames {SPARSE_INTERVAL_SECONDS:g} s apart, as in a feature"
    yield _compute_ap_metric(
        "sparse", title, labels[is_trailer], _predict_probabilities(results_by_film), baselines
    )


def _predict_videos(videos: Sequence[Sequence[KeyFrameFeatures]]) -> tuple[ResultsByFilm, ScoresByBaseline]:
    """Return each video's screening result, and the baselines' scores."""
    films = [
        [
            ScreeningResult(
                SourceType.TRAILER,
                ScreeningStatus.WHOLE,
                features=compute_video_genre_features(key_frames)[0],
            )
        ]
        for key_frames in videos
    ]
    mean_embeddings = np.array(
        [np.mean([key_frame.embedding for key_frame in key_frames], axis=0) for key_frames in videos]
    )
    normalised_embeddings = mean_embeddings / np.linalg.norm(mean_embeddings, axis=1, keepdims=True)
    baselines = {
        "Genre frequencies": _predict_prior(len(films)),
        "Text prompts": _predict_zero_shot(normalised_embeddings),
        "CART, with the mean frame as a poster": _predict_probabilities(
            [[_build_poster_result(embedding)] for embedding in normalised_embeddings], GenreMethod.CART
        ),
    }
    if get_configured_backbone(GENRE_WEIGHTS_NAME).is_frame_classifier_encoder:
        baselines["A linear layer over the mean frame"] = load_genre_model().apply_linear(
            "frames", mean_embeddings
        )
    return films, baselines


def _subsample_sparsely(key_frames: Sequence[KeyFrameFeatures]) -> list[KeyFrameFeatures]:
    first_indexes = np.unique(
        [key_frame.time // SPARSE_INTERVAL_SECONDS for key_frame in key_frames], return_index=True
    )[1]
    return [key_frames[index] for index in first_indexes]


def _build_poster_result(embedding: np.ndarray) -> ScreeningResult:
    return ScreeningResult(SourceType.POSTER, ScreeningStatus.WHOLE, features={"vector": embedding.tolist()})


def _predict_probabilities(films: ResultsByFilm, method: GenreMethod | None = None) -> np.ndarray:
    return np.array(
        [list((predict_genre_probabilities(results, method) or {}).values()) for results in films]
    )


def _predict_prior(film_count: int) -> np.ndarray:
    return np.tile(expit(load_genre_model().tensors["prior"]), (film_count, 1))


def _predict_zero_shot(embeddings: np.ndarray) -> np.ndarray:
    """Return standardised prompt similarities plus the prior, without which prompts do far worse."""
    similarities = embeddings @ embed_zero_shot_prompts().T
    return (similarities - similarities.mean(axis=0)) / similarities.std(axis=0) + load_genre_model().tensors[
        "prior"
    ]


def _compute_ap_metric(
    key: str,
    title: str,
    labels: np.ndarray,
    probabilities: np.ndarray,
    baselines: ScoresByBaseline,
    note: str = "",
) -> Metric:
    """Return micro-averaged AP, with a bootstrap interval over films."""

    def compute_micro_ap(scores: np.ndarray, film_indexes: np.ndarray | slice = slice(None)) -> float:
        return float(average_precision_score(labels[film_indexes].ravel(), scores[film_indexes].ravel()))

    resamples = np.random.default_rng(0).integers(len(labels), size=(GENRE_BOOTSTRAP_RESAMPLES, len(labels)))
    low, high = np.percentile(
        [compute_micro_ap(probabilities, film_indexes) for film_indexes in resamples], [2.5, 97.5]
    ).tolist()
    baseline_values = {name: compute_micro_ap(scores) for name, scores in baselines.items()}
    return Metric(
        f"{key}_ap",
        f"Micro-averaged AP from {title}",
        compute_micro_ap(probabilities),
        len(labels),
        baseline_values,
        (low, high),
        note,
    )


def _compute_three_genre_metrics(
    labels: np.ndarray, probabilities: np.ndarray, baselines: ScoresByBaseline, note: str
) -> Iterator[Metric]:
    """Return accuracies on the films that have exactly one of the genres in `PAPER_GENRE_INDEXES`."""
    has_one_genre = labels[:, PAPER_GENRE_INDEXES].sum(axis=1) == 1
    true_classes = labels[has_one_genre][:, PAPER_GENRE_INDEXES].argmax(axis=1)

    def is_correct(scores: np.ndarray) -> np.ndarray:
        return scores[has_one_genre][:, PAPER_GENRE_INDEXES].argmax(axis=1) == true_classes

    def compute_balanced_accuracy(scores: np.ndarray) -> float:
        return balanced_accuracy_score(
            true_classes, scores[has_one_genre][:, PAPER_GENRE_INDEXES].argmax(axis=1)
        )

    title = "Accuracy among horror, science fiction and comedy, from poster and subtitles"
    baseline_values = {name: float(is_correct(scores).mean()) for name, scores in baselines.items()}
    yield build_proportion_metric(
        "three_genre_accuracy", title, is_correct(probabilities), baseline_values, note
    )
    baseline_values = {name: compute_balanced_accuracy(scores) for name, scores in baselines.items()}
    title = "The same, with the three genres weighed equally"
    yield Metric(
        "three_genre_balanced_accuracy",
        title,
        compute_balanced_accuracy(probabilities),
        len(true_classes),
        baseline_values,
    )


def _compute_f1_metric(key: str, title: str, labels: np.ndarray, films: ResultsByFilm) -> Metric:
    predicted_labels = np.array([np.isin(GENRES, predict_genres(results)) for results in films])
    prior = _predict_prior(len(films))
    most_frequent_labels = prior >= np.sort(prior[0])[-3]
    baselines = {"The three commonest genres": float(f1_score(labels, most_frequent_labels, average="micro"))}
    value = float(f1_score(labels, predicted_labels, average="micro"))
    return Metric(f"{key}_f1", f"F1 of the genres named from {title}", value, len(films), baselines)
