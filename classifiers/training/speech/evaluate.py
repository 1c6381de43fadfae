"""Evaluate transcription on lines, audio and films that the calibration did not use."""

import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from classifiers.core.types import ContentCategory, DialogueTrack, ScreeningResult, SourceType
from classifiers.dialogue.transcription import transcribe_audio
from classifiers.dialogue.versions import DEFAULT_WHISPER_MODEL
from classifiers.levels.estimator import estimate_levels
from classifiers.levels.scale import FilmMetadata
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE
from classifiers.screening.dialogue import calibrate_transcript
from classifiers.screening.text import add_dialogue_model_features
from classifiers.text.language import FOREIGN_TRACK_FRACTION, MIXED_TRACK_FRACTION
from classifiers.text.lexicon import SEVERITIES
from classifiers.text.profanity import find_profanity
from classifiers.training.levels.cross_validation import EVALUATION_PROFILES, cross_validate_levels
from classifiers.training.levels.data import LevelsCorpus, load_levels_corpus
from classifiers.training.levels.evaluate import SubsetPredictions
from classifiers.training.metrics import Metric, build_proportion_metric
from classifiers.training.speech.data import (
    CALIBRATED_WHISPER_MODELS,
    SIGNAL_TO_NOISE_RATIOS_DB,
    SpeechSplit,
    SpokenLine,
    compute_profanity_hit_mask,
    compute_word_hit_mask,
    decode_video_audio,
    extract_background_audio,
    get_test_split,
    list_library_videos,
    screen_track_and_count_terms,
    simulate_transcript,
)

BASELINE_WHISPER_MODELS = [name for name in CALIBRATED_WHISPER_MODELS if name != DEFAULT_WHISPER_MODEL]
CALIBRATED_VARIANT, UNCALIBRATED_VARIANT, SUBTITLE_VARIANT = "transcript", "with no allowance", "subtitles"
SAMPLES_PER_MINUTE = 60 * SPEECH_SAMPLE_RATE
MAX_TRANSCRIBED_VIDEOS = 6


def compute_speech_metrics(data_directory: Path) -> list[Metric]:
    """Return metrics on real audio, on estimated levels, and on synthesised speech."""
    split = get_test_split(data_directory)
    return [
        *_compute_real_audio_metrics(split),
        *_compute_level_metrics(split, load_levels_corpus(data_directory)),
        *_compute_transcription_metrics(split),
    ]


def _compute_transcription_metrics(split: SpeechSplit) -> Iterator[Metric]:
    matchers: dict[str, tuple[str, Callable[[list[SpokenLine]], np.ndarray]]] = {
        "oaths_heard": ("Swear words heard", compute_profanity_hit_mask),
        **{
            f"{severity}_heard": (
                f"{severity.title()} words heard",
                partial(compute_profanity_hit_mask, severity=severity),
            )
            for severity in SEVERITIES
        },
        "oaths_softened": (
            "Swear words softened",
            lambda lines: compute_profanity_hit_mask(lines, expected_outcome="softened"),
        ),
        "oaths_missed": (
            "Swear words missed",
            lambda lines: compute_profanity_hit_mask(lines, expected_outcome="missed"),
        ),
        "oaths_heard_loudest": (
            "Swear words heard under sound as loud as the voice",
            _match_profanity_at_lowest_snr,
        ),
        "oaths_invented": ("Clean lines given a swear word", _detect_inserted_profanity),
        "words_heard": ("All words heard", compute_word_hit_mask),
    }
    for key, (title, match_lines) in matchers.items():
        baselines = {
            name: float(match_lines(split.get_transcribed_lines(name)).mean())
            for name in BASELINE_WHISPER_MODELS
        }
        yield build_proportion_metric(
            key,
            f"{title}, {DEFAULT_WHISPER_MODEL}",
            match_lines(split.get_transcribed_lines(DEFAULT_WHISPER_MODEL)),
            baselines,
        )


def _match_profanity_at_lowest_snr(lines: list[SpokenLine]) -> np.ndarray:
    return compute_profanity_hit_mask(
        [line for line in lines if line.snr_db == min(SIGNAL_TO_NOISE_RATIOS_DB)]
    )


def _detect_inserted_profanity(lines: list[SpokenLine]) -> np.ndarray:
    """Return, for each line without profanity, whether its transcript contains any."""
    return np.array(
        [bool(find_profanity(line.transcript)) for line in lines if not find_profanity(line.reference.text)]
    )


def _compute_real_audio_metrics(split: SpeechSplit) -> Iterator[Metric]:
    def transcribe_first_minutes(videos: list[Path]) -> list[DialogueTrack]:
        tracks = (
            transcribe_audio([decode_video_audio(video)[:SAMPLES_PER_MINUTE]], DEFAULT_WHISPER_MODEL)
            for video in videos[:MAX_TRANSCRIBED_VIDEOS]
        )
        return [track for track in tracks if track]

    is_complete_english = [
        track.foreign < MIXED_TRACK_FRACTION and not track.damage
        for track in transcribe_first_minutes(split.list_background_videos())
    ]
    yield build_proportion_metric(
        "trailers_whole", "Real trailers heard whole, as English", np.array(is_complete_english), {}
    )
    dubbed_tracks = transcribe_first_minutes(list_library_videos(split.data_directory, select_trailers=False))
    is_foreign = [track.foreign >= FOREIGN_TRACK_FRACTION for track in dubbed_tracks]
    yield build_proportion_metric(
        "foreign_refused", "The library's dubbed scenes called foreign", np.array(is_foreign), {}
    )
    background = extract_background_audio(split.list_background_videos())
    track = transcribe_audio(
        np.array_split(background, len(background) // SPEECH_SAMPLE_RATE), DEFAULT_WHISPER_MODEL
    )
    title = "Lines heard where no voice was first detected in the trailers (n is seconds)"
    yield Metric(
        "lines_between_voices", title, len(track.cues) if track else 0, len(background) // SPEECH_SAMPLE_RATE
    )


def _compute_level_metrics(split: SpeechSplit, corpus: LevelsCorpus) -> Iterator[Metric]:
    predictions_by_variant = _predict_variants(split, corpus)
    for category in ContentCategory:
        range_hits = {
            name: predictions.compute_range_hits(category)
            for name, predictions in predictions_by_variant.items()
        }
        row = list(ContentCategory).index(category)
        shift = (
            predictions_by_variant[UNCALIBRATED_VARIANT].tables
            - predictions_by_variant[SUBTITLE_VARIANT].tables
        )[:, row].sum(axis=-1)
        widths = [
            np.diff(predictions_by_variant[name].ranges[:, row]).mean()
            for name in (CALIBRATED_VARIANT, SUBTITLE_VARIANT)
        ]
        note = (
            f"{widths[0]:.1f} levels wide, against {widths[1]:.1f}; with no allowance, a transcript moves "
            f"the level by {shift.mean():+.2f}, with a standard deviation of {shift.std():.2f}"
        )
        yield _build_variant_metric(
            f"coverage_{category}", f"Scores inside the 90% range, {category}", range_hits, note
        )
    for profile_name, limits in EVALUATION_PROFILES.items():
        false_negatives, true_negatives = {}, {}
        for name, predictions in predictions_by_variant.items():
            risks, is_recommended = predictions.compute_verdicts(limits)
            false_negatives[name], true_negatives[name] = (
                is_recommended[risks.is_over_limit],
                is_recommended[~risks.is_over_limit],
            )
        yield _build_variant_metric(
            f"{profile_name}_false_negatives",
            f"Over-limit films recommended, {profile_name}",
            false_negatives,
        )
        yield _build_variant_metric(
            f"{profile_name}_suitable_recall", f"Suitable films recommended, {profile_name}", true_negatives
        )


def _build_variant_metric(key: str, title: str, hits: dict[str, np.ndarray], note: str = "") -> Metric:
    baselines = {name: float(hits[name].mean()) for name in (UNCALIBRATED_VARIANT, SUBTITLE_VARIANT)}
    return build_proportion_metric(
        key, f"{title}: transcript and certificate", hits[CALIBRATED_VARIANT], baselines, note
    )


def _predict_variants(split: SpeechSplit, corpus: LevelsCorpus) -> dict[str, SubsetPredictions]:
    """Estimate each film out of fold from a calibrated transcript, an uncalibrated one, and subtitles."""
    lines, rng, weights_by_fold = (
        split.get_transcribed_lines(DEFAULT_WHISPER_MODEL),
        random.Random(0),
        cross_validate_levels(corpus).by_held_out_fold,
    )
    recalls = float(compute_profanity_hit_mask(lines).mean()), float(compute_word_hit_mask(lines).mean())
    table = corpus.table
    rows = [table.row_by_imdb_id[imdb_id] for imdb_id in split.tracks if imdb_id in corpus.subtitles]
    rows = [row for row in rows if table.is_labelled[row] and table.films[row].certificate]
    outputs_by_variant: dict[str, list] = {
        CALIBRATED_VARIANT: [],
        UNCALIBRATED_VARIANT: [],
        SUBTITLE_VARIANT: [],
    }
    for row in rows:
        film = table.films[row]
        weights, transcript = (
            weights_by_fold[table.folds[row]],
            simulate_transcript(split.tracks[film.imdb_id], *recalls, rng),
        )
        uncalibrated = add_dialogue_model_features(
            *screen_track_and_count_terms(transcript, SourceType.SPEECH), weights
        )
        results_by_variant: dict[str, ScreeningResult] = {
            CALIBRATED_VARIANT: calibrate_transcript(uncalibrated, DEFAULT_WHISPER_MODEL),
            UNCALIBRATED_VARIANT: replace(uncalibrated, source_type=SourceType.SUBTITLES),
            SUBTITLE_VARIANT: add_dialogue_model_features(*corpus.subtitles[film.imdb_id], weights),
        }
        for name, result in results_by_variant.items():
            levels = estimate_levels(
                [result], FilmMetadata(film.certificate, year=film.year), weights=weights
            )
            assert levels
            decision_threshold = weights.config["decision_threshold"] * levels.sufficient
            outputs_by_variant[name].append((levels.table, list(levels.ranges.values()), decision_threshold))
    return {
        name: SubsetPredictions(table, np.array(rows), *map(np.array, zip(*outputs, strict=True)))
        for name, outputs in outputs_by_variant.items()
    }


def evaluate_model(data_directory: Path) -> list[Metric]:
    return compute_speech_metrics(data_directory)
