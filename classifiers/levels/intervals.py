"""Locate probable violence and jump scares in a film from its subtitles alone.

A small dilated convolutional network reads ten-second bins: silences, nearby terms and position in the film.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from classifiers.core.types import ContentCategory, Cue, Finding
from classifiers.levels.model import LevelWeights
from classifiers.levels.term_counts import HARM_TERMS, MAX_SILENCE_SECONDS, PROFANITY_PREFIX

BIN_SECONDS = 10
MAX_TIMELINE_SECONDS = 6 * 3600
MAX_TIMELINE_CUE_SECONDS = 10
DILATIONS = (1, 2, 4, 8)
INTERVAL_LABELS = {ContentCategory.VIOLENCE: "violent stretch", ContentCategory.FRIGHT: "frightening stretch"}
"""In the order of the network's outputs."""
TYPICAL_LEVEL = 6
"""Below this level, action is more often a chase or a song, so a higher logit is required."""
LOGIT_PER_LEVEL = 2
MAX_LEVEL_LOGIT_BONUS = 0.5
"""The largest logit bonus for a film above `TYPICAL_LEVEL`."""
MIN_INTERVAL_BINS = 2
MAX_TRAILING_OUTLIER_CUES = 5
"""Up to this many last cues may be adverts, timed long after the film."""
SPEECH_CHANNEL = 0
"""The channel that holds the fraction of each bin with speech."""
_CHANNEL_BY_TERM = {
    term: channel
    for channel, group in enumerate(
        [
            *(terms for category, terms in HARM_TERMS.items() if category != ContentCategory.SUBSTANCES),
            "!",
            "?",
            "♪",
            [PROFANITY_PREFIX + "mild"],
            [PROFANITY_PREFIX + "moderate", PROFANITY_PREFIX + "strong"],
        ]
    )
    for term in group
}


@dataclass(frozen=True)
class DialogueTimeline:
    """The interval network's input for one film."""

    channels: np.ndarray
    """Shape (bins, channels)."""
    terms: list[str]
    bins: np.ndarray
    """The bin of each term."""


def build_dialogue_timeline(cues: Sequence[Cue], terms_by_cue: list[list[str]]) -> DialogueTimeline:
    """Aggregate `cues` and their terms into bins of `BIN_SECONDS`."""
    starts = np.minimum([cue.start for cue in cues], MAX_TIMELINE_SECONDS)
    ends = np.clip([cue.end for cue in cues], starts, starts + MAX_TIMELINE_CUE_SECONDS)
    bin_count = int(ends.max() // BIN_SECONDS) + 1
    cue_bins = (starts // BIN_SECONDS).astype(int)
    terms = [term for bin_terms in terms_by_cue for term in bin_terms]
    bins = cue_bins.repeat([len(bin_terms) for bin_terms in terms_by_cue])

    edges = np.zeros(bin_count * BIN_SECONDS + 1)
    np.add.at(edges, starts.round().astype(int), 1)
    np.add.at(edges, ends.round().astype(int), -1)
    is_speech = edges.cumsum()[:-1] > 0
    speech = is_speech.reshape(bin_count, BIN_SECONDS).mean(axis=1)
    silences = [_compute_silence_durations(is_speech), _compute_silence_durations(is_speech[::-1])[::-1]]
    # A jump scare tends to end a long silence, so sample several positions within each bin.
    silence_features = np.hstack(
        [np.log1p(silence.reshape(bin_count, BIN_SECONDS)[:, 1::4]) / 3 for silence in silences]
    )

    term_channels = np.array([_CHANNEL_BY_TERM.get(term, -1) for term in terms], int)
    is_caption = [cue.text.startswith(("[", "(")) for cue in cues]
    event_bins = [
        cue_bins,
        cue_bins[is_caption],
        bins,
        *(bins[term_channels == channel] for channel in range(max(_CHANNEL_BY_TERM.values()) + 1)),
    ]
    bin_features = np.stack(
        [speech, *(np.log1p(np.bincount(bin_indexes, minlength=bin_count)) for bin_indexes in event_bins)],
        axis=1,
    )
    position = np.linspace(0, 1, bin_count)[:, None]
    position_features = np.exp(-(((position - np.array([0, 0.25, 0.5, 0.85, 1])) / 0.1) ** 2))
    channels = np.hstack(
        [
            bin_features,
            bin_features - bin_features.mean(axis=0),
            silence_features,
            position,
            position_features,
        ]
    )
    return DialogueTimeline(channels.astype(np.float32), terms, bins)


def _compute_silence_durations(is_speech: np.ndarray) -> np.ndarray:
    """Return, for each second, the number of seconds since the last speech."""
    seconds = np.arange(len(is_speech))
    return seconds - np.maximum.accumulate(seconds * is_speech)


def run_interval_network(hidden: Any, layers: Any, pad: Any) -> Any:
    """Map `hidden`, shape (..., bins, width), to two logits per bin. Accepts NumPy arrays or torch tensors.

    `pad(hidden, n)` must add n bins of zeros at each end.
    """
    bin_count = hidden.shape[-2]
    for layer, step in enumerate(DILATIONS):
        padded = pad(hidden, step)
        taps = layers["taps"][layer]
        mixed = sum(padded[..., tap * step : tap * step + bin_count, :] @ taps[tap] for tap in range(3))
        hidden = hidden + (mixed + layers["tap_bias"][layer]).clip(min=0)
    return hidden @ layers["output"] + layers["output_bias"]


def predict_interval_logits(timeline: DialogueTimeline, weights: LevelWeights) -> np.ndarray:
    """Return the logits of violence and of a jump scare, shape (bins, 2)."""
    layers = {name.removeprefix("intervals."): tensor for name, tensor in weights.tensors.items()}
    vocabulary = weights.vocabularies["intervals"]
    rows = np.array([vocabulary.get(term, -1) for term in timeline.terms], int)
    hidden = timeline.channels @ layers["input"]
    np.add.at(hidden, timeline.bins[rows >= 0], layers["embedding"][rows[rows >= 0]])
    return run_interval_network(hidden, layers, lambda bins, step: np.pad(bins, ((step, step), (0, 0))))


def find_harmful_intervals(
    cues: Sequence[Cue],
    terms_by_cue: list[list[str]],
    levels: dict[ContentCategory, float],
    weights: LevelWeights,
) -> list[Finding]:
    """Return a finding per run of bins above the threshold (score 0.5), given the film's `levels`."""
    if not cues:
        return []
    tail = range(max(len(cues) - MAX_TRAILING_OUTLIER_CUES, 1), len(cues))
    end = next(
        (index for index in tail if cues[index].start - cues[index - 1].end > MAX_SILENCE_SECONDS), len(cues)
    )
    logits = predict_interval_logits(build_dialogue_timeline(cues[:end], terms_by_cue[:end]), weights)
    # Sound captions raise every logit, so an interval must also exceed the film's mean logit.
    margins = np.minimum(
        logits - weights.config["interval_min_logit"],
        logits - logits.mean(axis=0) - weights.config["interval_min_centred_logit"],
    )
    findings = []
    for column, (category, label) in enumerate(INTERVAL_LABELS.items()):
        margin = margins[:, column] + min(
            LOGIT_PER_LEVEL * (levels[category] - TYPICAL_LEVEL), MAX_LEVEL_LOGIT_BONUS
        )
        edges = np.flatnonzero(np.diff(np.concatenate([[False], margin > 0, [False]]))).tolist()
        for start_bin, end_bin in zip(edges[::2], edges[1::2], strict=True):
            if end_bin - start_bin >= MIN_INTERVAL_BINS:
                score = 1 / (1 + np.exp(-margin[start_bin:end_bin].max()))
                findings.append(
                    Finding(
                        category,
                        label,
                        float(score),
                        float(start_bin * BIN_SECONDS),
                        float(end_bin * BIN_SECONDS),
                    )
                )
    return findings
