"""Evaluate the shipped key scene models on held-out films, and the duration of generated previews."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import av
import numpy as np

from classifiers.core.types import ContentCategory, Cue, Span
from classifiers.levels.limits import Limits
from classifiers.previews.inputs import PreviewInputs, find_over_limit_cue_spans
from classifiers.previews.rendering import generate_preview, probe_video_parts
from classifiers.previews.scenes import (
    get_spoiler_free_span,
    is_overlapping,
    split_dialogue_scenes,
    trim_scene,
)
from classifiers.previews.scoring import (
    KEY_SCENE_METHODS,
    KeySceneModel,
    get_key_scene_method,
    load_key_scene_model,
)
from classifiers.training.levels.data import read_unreserved_rows
from classifiers.training.metrics import Metric
from classifiers.training.previews.data import (
    DURATION_TO_LAST_CUE_RATIO,
    KeySceneExample,
    QuotedFilm,
    build_key_scene_example,
    evaluate_intimacy_detector,
    read_archived_cues,
    read_film_genres,
)

TOP_SCENE_COUNT = 15
"""The approximate number of scenes in a two-minute preview."""
BOOTSTRAP_RESAMPLE_COUNT = 2000
TARGET_DURATIONS_SECONDS = (5, 8, 12)
"""A preview of each duration is generated from each video in the data directory's `tv/`."""
METHOD_TITLES = {"linear": "Linear model", "cnn": "The paper's CNN for each genre"}

SceneScorer = Callable[[KeySceneExample], np.ndarray]
"""Returns one score for each scene of a film."""


def evaluate_model(data_directory: Path) -> list[Metric]:
    model = load_key_scene_model()
    genres = read_film_genres(data_directory)
    quote_starts_by_film: dict[str, list[float]] = model.config["held_out"]
    sexual_spans_by_film: dict[str, list[Span]] = defaultdict(list)
    for row in read_unreserved_rows(data_directory, "scenes.csv.xz"):
        if row["axis"] == ContentCategory.SEX:
            sexual_spans_by_film[row["imdb_id"]].append((float(row["start"]), float(row["end"])))
    cues_by_film = dict(read_archived_cues(data_directory, {*quote_starts_by_film, *sexual_spans_by_film}))
    films = [
        build_key_scene_example(
            QuotedFilm(imdb_id, genres.get(imdb_id, ()), cues_by_film[imdb_id], quote_starts_by_film[imdb_id])
        )
        for imdb_id in quote_starts_by_film
    ]
    return [
        *_evaluate_key_scene_model(model, films),
        _evaluate_sexual_scene_exclusion(
            [
                (cues_by_film[imdb_id], spans)
                for imdb_id, spans in sexual_spans_by_film.items()
                if imdb_id in cues_by_film
            ]
        ),
        *evaluate_intimacy_detector(data_directory),
        *_evaluate_duration_error(sorted((data_directory / "tv").glob("*.mp4"))),
    ]


def _evaluate_key_scene_model(model: KeySceneModel, films: Sequence[KeySceneExample]) -> list[Metric]:
    from sklearn.metrics import roc_auc_score

    def create_scorer(method: str, with_genres: bool = True) -> SceneScorer:
        return lambda film: model.predict_logits(
            film.text_features, film.genres if with_genres else (), method
        )

    default_method = get_key_scene_method()
    scorers = {METHOD_TITLES[method]: create_scorer(method) for method in KEY_SCENE_METHODS} | {
        "One CNN for all genres": create_scorer("cnn", with_genres=False),
        "The loudest scenes": _count_loudness_markers,
        "The wordiest scenes": lambda film: np.array(
            [stem_counts.total() for stem_counts in film.text_features.stem_counts]
        ),
    }
    film_labels = [film.is_key[film.is_eligible] for film in films]
    scores = {name: [scorer(film)[film.is_eligible] for film in films] for name, scorer in scorers.items()}
    precisions = {
        name: np.array(list(map(_compute_top_k_precision, film_labels, film_scores, strict=True)))
        for name, film_scores in scores.items()
    }
    aucs = {
        name: float(
            np.mean(
                [
                    roc_auc_score(labels, values)
                    for labels, values in zip(film_labels, film_scores, strict=True)
                    if labels.any()
                ]
            )
        )
        for name, film_scores in scores.items()
    }
    base_rates = np.array([labels.mean() for labels in film_labels])
    model_precisions = precisions.pop(METHOD_TITLES[default_method])
    auc = aucs.pop(METHOD_TITLES[default_method])
    baselines = {"Random scenes": float(base_rates.mean())} | {
        name: float(values.mean()) for name, values in precisions.items()
    }
    bootstrap_indexes = np.random.default_rng(0).integers(
        len(films), size=(BOOTSTRAP_RESAMPLE_COUNT, len(films))
    )
    return [
        Metric(
            "key_scene_precision",
            f"Share of a film's best {TOP_SCENE_COUNT} scenes that its trailer quotes ({default_method})",
            float(model_precisions.mean()),
            len(films),
            baselines,
            _compute_confidence_interval(model_precisions[bootstrap_indexes].mean(axis=1)),
            f"{sum(labels.sum() for labels in film_labels)} of {sum(map(len, film_labels)):,} scenes "
            "are key. Trained on "
            f"{model.config['films']} other films; {model.config['by_chance']:.1%} of quotes are chance. "
            "With no sound at hand, exclamation marks and sound captions stand in for loudness.",
        ),
        Metric(
            "key_scene_lift",
            "That precision over the base rate",
            float(model_precisions.mean() / base_rates.mean()),
            len(films),
            {name: precision / baselines["Random scenes"] for name, precision in baselines.items()},
            _compute_confidence_interval(
                model_precisions[bootstrap_indexes].mean(axis=1) / base_rates[bootstrap_indexes].mean(axis=1)
            ),
        ),
        Metric(
            "key_scene_auc", "Key-scene AUC within a film", auc, len(films), {"Random scenes": 0.5} | aucs
        ),
    ]


def _compute_top_k_precision(is_key: np.ndarray, scores: np.ndarray) -> float:
    """Return the precision of the top `TOP_SCENE_COUNT` scenes. Ties at the cutoff are averaged."""
    cutoff_score = np.sort(scores)[-TOP_SCENE_COUNT:][0]
    is_above_cutoff = scores > cutoff_score
    return (
        float(
            is_key[is_above_cutoff].sum()
            + (TOP_SCENE_COUNT - is_above_cutoff.sum()) * is_key[scores == cutoff_score].mean()
        )
        / TOP_SCENE_COUNT
    )


def _count_loudness_markers(film: KeySceneExample) -> np.ndarray:
    """Count each scene's exclamation marks and sound captions, as a proxy for loudness."""
    return np.array(
        [sum(cue.text.count(marker) for cue in scene.cues for marker in "![(") for scene in film.scenes]
    )


def _compute_confidence_interval(bootstrap_values: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(bootstrap_values, [2.5, 97.5])
    return float(low), float(high)


def _evaluate_sexual_scene_exclusion(films: Sequence[tuple[list[Cue], list[Span]]]) -> Metric:
    """Return the fraction of candidate scenes that overlap a labelled sexual span, under a sex limit."""
    retained_labels = []
    dialogue_labels = []
    uniform_labels = []
    for cues, sexual_spans in films:
        scenes = split_dialogue_scenes(cues)
        eligible_span = get_spoiler_free_span(DURATION_TO_LAST_CUE_RATIO * scenes[-1].end)
        excluded_spans = list(find_over_limit_cue_spans(cues, Limits(sex=3), {ContentCategory.SEX: 6}))
        for scene in scenes:
            if is_overlapping(span := (scene.start, scene.end), eligible_span):
                dialogue_labels.append(any(is_overlapping(span, sexual_span) for sexual_span in sexual_spans))
                retained_labels += dialogue_labels[-1:] if trim_scene(scene, excluded_spans) else []
        mean_duration = float(np.mean([scene.end - scene.start for scene in scenes]))
        uniform_labels += [
            any(is_overlapping((start, start + mean_duration), sexual_span) for sexual_span in sexual_spans)
            for start in np.arange(*eligible_span, mean_duration)
        ]
    return Metric(
        "sexual_scene_share",
        "Share of the scenes on offer that touch a stretch labelled sexual, in a film over the sex limit",
        float(np.mean(retained_labels)),
        len(retained_labels),
        {
            "Any conversation": float(np.mean(dialogue_labels)),
            "Any stretch of that length": float(np.mean(uniform_labels)),
        },
        note=f"{len(films)} films. Unlabelled stretches may be sexual too.",
    )


def _evaluate_duration_error(video_paths: Sequence[Path]) -> list[Metric]:
    errors_seconds = []
    with tempfile.TemporaryDirectory() as output_directory:
        output_path = Path(output_directory) / "preview.mp4"
        for video_path in video_paths:
            for target_seconds in TARGET_DURATIONS_SECONDS:
                generate_preview(
                    PreviewInputs(tuple(probe_video_parts([(0, video_path)]))),
                    target_seconds,
                    Limits(),
                    output_path,
                    lambda _: None,
                )
                with av.open(str(output_path)) as container:
                    errors_seconds.append(abs((container.duration or 0) / av.time_base - target_seconds))
    title = "Largest error in a written preview's length, in seconds"
    return [Metric("length_error", title, max(errors_seconds), len(errors_seconds))] if errors_seconds else []
