"""Fit each Whisper model's calibration from the level change between subtitles and simulated transcripts."""

import random
from pathlib import Path

import numpy as np

from classifiers.core.model_store import save_weights
from classifiers.core.types import ContentCategory, ScreeningResult, SourceType
from classifiers.levels.ensemble import get_residual_stds
from classifiers.levels.estimator import predict_exceedance_table
from classifiers.levels.model import load_level_weights
from classifiers.levels.sources import convert_result_to_level_source
from classifiers.screening.dialogue import (
    SPEECH_WEIGHTS_NAME,
    TranscriptCalibration,
    apply_transcript_calibration,
)
from classifiers.screening.text import add_dialogue_model_features
from classifiers.training.metrics import compute_wilson_interval
from classifiers.training.speech.data import (
    CALIBRATED_WHISPER_MODELS,
    SpeechSplit,
    compute_profanity_hit_mask,
    compute_word_hit_mask,
    get_calibration_split,
    screen_track_and_count_terms,
    simulate_transcript,
)

LEVEL_ERROR_QUANTILE = 0.8
"""The offset makes transcript levels at least as high as subtitle levels for this fraction of films."""
MAX_CALIBRATED_LEVEL = 7
"""Profile limits are below this level, so errors above it do not affect verdicts."""
DIALOGUE_BLOCK_NAMES = ("counts", "dialogue")
"""The ensemble's input blocks for complete dialogue: word counts, and the dialogue model's scores."""


def fit_transcript_calibrations(
    split: SpeechSplit, whisper_models: tuple[str, ...]
) -> list[TranscriptCalibration]:
    """Return one calibration for each of `whisper_models`, fitted on the films of `split`."""
    weights = load_level_weights()
    subtitle_levels = _estimate_levels(
        [
            add_dialogue_model_features(*screen_track_and_count_terms(track, SourceType.SUBTITLES), weights)
            for track in split.tracks.values()
        ]
    )
    return [_fit_calibration(split, whisper_model, subtitle_levels) for whisper_model in whisper_models]


def _fit_calibration(
    split: SpeechSplit, whisper_model: str, subtitle_levels: np.ndarray
) -> TranscriptCalibration:
    lines, weights, rng = split.get_transcribed_lines(whisper_model), load_level_weights(), random.Random(0)
    word_recall = float(compute_word_hit_mask(lines).mean())
    # Use the lower confidence bound, because actors are harder to transcribe than synthesised voices.
    profanity_recall, _ = compute_wilson_interval(compute_profanity_hit_mask(lines))
    recall_only_calibration = TranscriptCalibration(
        profanity_recall, [0.0] * len(ContentCategory), [1.0] * len(ContentCategory)
    )
    transcripts = (
        simulate_transcript(track, profanity_recall, word_recall, rng) for track in split.tracks.values()
    )
    transcript_levels = _estimate_levels(
        [
            apply_transcript_calibration(
                add_dialogue_model_features(
                    *screen_track_and_count_terms(transcript, SourceType.SPEECH), weights
                ),
                recall_only_calibration,
            )
            for transcript in transcripts
        ]
    )
    standardised_level_errors = (subtitle_levels - transcript_levels) / get_residual_stds(
        DIALOGUE_BLOCK_NAMES, weights.tensors
    )
    standardised_level_errors[transcript_levels > MAX_CALIBRATED_LEVEL] = np.nan
    mean_offset = np.maximum(np.nanquantile(standardised_level_errors, LEVEL_ERROR_QUANTILE, axis=0), 0)
    std_multiplier = np.sqrt(1 + np.nanmean(standardised_level_errors**2, axis=0))
    return TranscriptCalibration(profanity_recall, mean_offset.tolist(), std_multiplier.tolist())


def _estimate_levels(results: list[ScreeningResult]) -> np.ndarray:
    """Return the levels estimated from each result alone, shape (results, categories)."""
    weights = load_level_weights()
    tables = [
        predict_exceedance_table([convert_result_to_level_source(result, weights)], weights)
        for result in results
    ]
    # The last axis holds P(level > limit) for each integer limit, so its sum is the expected level.
    return np.array([table.sum(axis=-1) for table in tables])


def train_model(data_directory: Path) -> None:
    """Fit and save a transcript calibration for each Whisper model."""
    calibrations = fit_transcript_calibrations(
        get_calibration_split(data_directory), CALIBRATED_WHISPER_MODELS
    )
    tensors = {
        "recall": np.round([calibration.recall for calibration in calibrations], 3),
        "mean_offset": np.round([calibration.mean_offset for calibration in calibrations], 3),
        "std_multiplier": np.round([calibration.std_multiplier for calibration in calibrations], 3),
    }
    save_weights(SPEECH_WEIGHTS_NAME, tensors, {"whisper_models": CALIBRATED_WHISPER_MODELS})
