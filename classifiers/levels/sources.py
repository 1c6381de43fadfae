"""Convert screening results, an NFO's metadata and the catalogue's estimates into `LevelSource` objects.

A source holds signals, which are inputs of the ensemble, and floors, which are minimum levels.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from classifiers.core.formatting import format_label
from classifiers.core.types import (
    DIALOGUE_SOURCE_TYPES,
    ContentCategory,
    Finding,
    ReviewStatus,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.levels.certificates import LENIENT_BOARDS
from classifiers.levels.ensemble import BLOCK_WIDTHS
from classifiers.levels.episodes import EPISODE_SECONDS_KEY, get_episode_calibration
from classifiers.levels.metadata_model import (
    CERTIFICATE_RANK_COLUMN_COUNT,
    compute_certificate_signals,
    compute_description_signal,
    compute_descriptor_scores,
    compute_tag_scores,
    encode_genres,
    extract_plot_terms,
    list_tag_columns,
)
from classifiers.levels.model import (
    DIALOGUE_HEAD_COUNT,
    LEVELS_WEIGHTS_NAME,
    LevelWeights,
    compute_count_signal,
    compute_image_signal,
    compute_review_signal,
)
from classifiers.levels.multipart import is_whole_dialogue
from classifiers.levels.scale import CATEGORY_COUNT, CATEGORY_INDEX, FilmMetadata, LevelEstimate
from classifiers.text.profanity import find_profanity
from classifiers.vision.encoder import require_encoder
from classifiers.vision.violence import compute_video_offset

TEXT_SOURCE_TYPES = (*DIALOGUE_SOURCE_TYPES, SourceType.REVIEWS)
CONFIRMED_LABEL_FLOORS = {
    "fire": 3,
    "loud_noise": 3,
    "blade": 4,
    "explosion": 4,
    "scream": 4,
    "blood": 6,
    "sex_scene": 6,
}
CONFIRMED_CATEGORY_FLOORS = {
    ContentCategory.VIOLENCE: 5,
    ContentCategory.LANGUAGE: 4,
    ContentCategory.FRIGHT: 6,
    ContentCategory.SEX: 4,
    ContentCategory.SUBSTANCES: 6,
}
"""A confirmed finding exceeds a child's limit, unless its label is common in family films."""
DISMISSED_INTERVAL_DISCOUNT = 0.1
"""Subtracted from the dialogue heads' level for each interval that an admin dismissed."""
MAX_DISCOUNTED_INTERVALS = 5
MIN_BENIGN_REVIEWS = 2
MIN_BENIGN_TERMS = 200
"""Reviews can lower a level only with this many benign reviews, and this many terms in them."""

Floors = dict[ContentCategory, tuple[float, str]]

FACTS_SOURCE = "facts"
"""The catalogue's model of a film's certificates, rating reason, genres, keywords and plot."""
CERTIFICATE_SOURCE = "certificate"
REASON_SOURCE = "rating reason"
TAGS_SOURCE = "tags"
RAISE_ONLY_PREFIX = "raise_only_"
SOURCE_BY_BLOCK = {"counts": "subtitles", "dialogue": "subtitles", "description": "genres"}
FACTS_STD_KEY = "facts_std_multiplier"
FACTS_REFERENCE_KEY = "facts_reference"
"""The key of `compute_reference_signal` for the catalogue's own metadata, in an estimate's `signals`."""
REFERENCE_TOLERANCE = 0.1
"""In levels. It exceeds the rounding error of the stored reference."""
EXTRA_TAG_WEIGHT = 0.5
"""The tag weights were fitted beside one certificate. The catalogue's other facts imply part of a tag."""


@dataclass(frozen=True)
class LevelSource:
    """One input of the estimator: its signal blocks, floors and adjustments."""

    name: str
    signals: dict[str, np.ndarray] = field(default_factory=dict)
    can_lower_level: bool = False
    """Whether the source can show that a film is mild. Otherwise it can only raise a level."""
    note: str = ""
    floors: Floors = field(default_factory=dict)
    flagged_categories: frozenset[ContentCategory] = frozenset()
    """The categories in which the source has active findings."""
    video_offset: np.ndarray = field(default_factory=lambda: np.zeros(CATEGORY_COUNT))
    mean_offset: np.ndarray = field(default_factory=lambda: np.zeros(CATEGORY_COUNT))
    std_multiplier: np.ndarray = field(default_factory=lambda: np.ones(CATEGORY_COUNT))
    """A transcript's or an episode's calibration sets both. The catalogue's facts set `std_multiplier`."""
    is_from_catalogue: bool = False
    is_sufficient: bool = False
    """Whether the source alone can support a recommendation."""
    is_stale: bool = False
    """Whether other weights screened the source. Its harm is then unknown until it is rescreened."""

    @property
    def is_video(self) -> bool:
        return self.name in (SourceType.TRAILER, SourceType.FEATURE)


def convert_result_to_level_source(result: ScreeningResult, weights: LevelWeights) -> LevelSource:
    """Convert `result` into a source, applying the admins' decisions on its findings."""
    name = result.source_type.value
    source = LevelSource(name, floors=_compute_confirmed_floors(result, weights))
    if result.status == ScreeningStatus.FOREIGN:
        return replace(source, note=f"The {name} could not be judged: {result.problem}.")
    if not result.is_usable:
        return source

    source = replace(
        source,
        can_lower_level=result.status == ScreeningStatus.WHOLE,
        flagged_categories=frozenset(
            category for finding in result.active_findings for category in finding.categories
        ),
    )
    if not source.can_lower_level:
        source = demote_source(
            source, f"Only part of the {name} could be used, which can show harm but not its absence."
        )
    if result.source_type not in TEXT_SOURCE_TYPES:
        return _add_image_signal(source, result, weights)
    model_id = result.features.get("model")
    if model_id != weights.config["text_model_id"]:
        note = f"The {name} must be screened again, because the levels model has changed."
        source = replace(demote_source(source, note), is_stale=model_id is not None)
    if result.source_type == SourceType.REVIEWS:
        return _add_review_signal(source, result, weights)
    return _add_dialogue_signals(source, result, weights)


def demote_source(source: LevelSource, note: str = "") -> LevelSource:
    """Return `source` as one that can only raise a level, with `note` as the reason."""
    return replace(source, can_lower_level=False, is_sufficient=False, note=note)


def _add_dialogue_signals(source: LevelSource, result: ScreeningResult, weights: LevelWeights) -> LevelSource:
    features: dict[str, Any] = result.features
    counts, recall = compute_active_counts(result), features.get("recall", 1)
    corrected_counts = {
        key: count / recall if key.startswith("words_") else count for key, count in counts.items()
    }
    signals = {
        "counts": compute_count_signal(corrected_counts, round(count_offensive_findings(result) / recall))
    }
    word_floor = compute_strong_word_floor(int(counts["words_strong"]), weights, result.source_type)
    source = replace(source, signals=signals, floors=merge_floors([source.floors, word_floor]))
    if not source.can_lower_level:
        return source
    if not is_whole_dialogue(result):
        return demote_source(
            source, f"Too little of the film is in the {source.name} to show that it is mild."
        )
    source = replace(
        source,
        signals=signals | {"dialogue": _discount_dialogue_signal(result)},
        mean_offset=np.array(features.get("mean_offset", source.mean_offset)),
        std_multiplier=np.array(features.get("std_multiplier", source.std_multiplier)),
        is_sufficient=True,
    )
    if EPISODE_SECONDS_KEY not in features:
        return source
    calibration = get_episode_calibration(features[EPISODE_SECONDS_KEY])
    return replace(
        source,
        signals=calibration.map_signals(**source.signals),
        mean_offset=source.mean_offset + calibration.mean_offset,
        std_multiplier=source.std_multiplier * calibration.std_multiplier,
    )


def _add_review_signal(source: LevelSource, result: ScreeningResult, weights: LevelWeights) -> LevelSource:
    features: dict[str, Any] = result.features
    is_current = features.get("model") == weights.config["text_model_id"]
    mean_scores = features["opinion"] if is_current else [0.0] * CATEGORY_COUNT
    source = replace(
        source, signals={"reviews": compute_review_signal(mean_scores, count_offensive_findings(result))}
    )
    if source.can_lower_level and not has_enough_benign_reviews(
        features["calm_reviews"], features["calm_terms"]
    ):
        has_harmful_reviews = max(MIN_BENIGN_REVIEWS, features["calm_reviews"]) < result.item_count
        reviews = "reviews without harm in them" if has_harmful_reviews else "reviews"
        return demote_source(source, f"There are too few {reviews} to show that the film is mild.")
    return source


def _add_image_signal(source: LevelSource, result: ScreeningResult, weights: LevelWeights) -> LevelSource:
    require_encoder(LEVELS_WEIGHTS_NAME, weights.config)
    embedding: Any = result.features.get("vector") or []
    has_embedding = len(embedding) == len(weights.tensors["poster.weights"])
    # Without an embedding, only the findings count.
    signal = compute_image_signal(embedding, weights) if has_embedding else np.zeros(CATEGORY_COUNT)
    return replace(
        source,
        signals={"poster": signal},
        can_lower_level=source.can_lower_level and has_embedding,
        video_offset=compute_video_offset(result),
    )


def count_offensive_findings(result: ScreeningResult) -> int:
    return sum(finding.category == ContentCategory.LANGUAGE for finding in result.active_findings)


def has_enough_benign_reviews(review_count: float, term_count: float) -> bool:
    return review_count >= MIN_BENIGN_REVIEWS and term_count >= MIN_BENIGN_TERMS


def merge_floors(floor_sets: list[Floors]) -> Floors:
    """Return the highest floor of each category in `floor_sets`."""
    return dict(
        sorted((item for floors in floor_sets for item in floors.items()), key=lambda item: item[1][0])
    )


def compute_strong_word_floor(
    word_count: int, weights: LevelWeights, source_type: SourceType = SourceType.SUBTITLES
) -> Floors:
    """Return the language floor for `word_count` strong words, with its reason."""
    if not word_count:
        return {}
    level = max(level for min_count, level in weights.config["strong_word_floors"] if word_count >= min_count)
    words = "a strong swear word" if word_count == 1 else f"{word_count} strong swear words"
    subject = "The transcript has" if source_type == SourceType.SPEECH else "The subtitles have"
    return {ContentCategory.LANGUAGE: (level, f"{subject} {words}.")}


def get_label_floor(label: str, category: ContentCategory) -> float:
    """Return the minimum level in `category` of a film that is confirmed to show `label`."""
    return float(CONFIRMED_LABEL_FLOORS.get(label, CONFIRMED_CATEGORY_FLOORS[category]))


def _compute_confirmed_floors(result: ScreeningResult, weights: LevelWeights) -> Floors:
    floors = []
    for finding in result.findings:
        if finding.review_status == ReviewStatus.CONFIRMED:
            for label, category in finding.label_categories.items():
                reason = f"An admin confirmed a scene or line ({format_label(label)})."
                floors.append({category: (get_label_floor(label, category), reason)})
            if result.source_type in DIALOGUE_SOURCE_TYPES:
                floors.append(
                    compute_strong_word_floor(
                        _count_profanity([finding])["words_strong"], weights, result.source_type
                    )
                )
    return merge_floors(floors)


def _count_profanity(findings: list[Finding]) -> Counter[str]:
    cues = (finding.text for finding in findings if finding.category == ContentCategory.LANGUAGE)
    return Counter(f"words_{word.severity}" for text in cues for word in find_profanity(text))


def _get_dismissed_findings(result: ScreeningResult) -> list[Finding]:
    return [finding for finding in result.findings if finding.review_status == ReviewStatus.DISMISSED]


def compute_active_counts(result: ScreeningResult) -> Counter[str]:
    """Return the `words_<severity>` and `terms_<category>` counts, without dismissed cues' profanity."""
    stored_counts: Any = {
        key: value for key, value in result.features.items() if key.startswith(("words_", "terms_"))
    }
    if "words_strong" not in stored_counts:
        return _count_profanity(result.active_findings)
    return Counter(stored_counts) - _count_profanity(_get_dismissed_findings(result))


def _discount_dialogue_signal(result: ScreeningResult) -> np.ndarray:
    signal = np.array(result.features["dialogue"])
    dismissed_counts = Counter(
        finding.category
        for finding in _get_dismissed_findings(result)
        if finding.category != ContentCategory.LANGUAGE
    )
    for category, count in dismissed_counts.items():
        signal[CATEGORY_INDEX[category] : DIALOGUE_HEAD_COUNT * CATEGORY_COUNT : CATEGORY_COUNT] -= (
            DISMISSED_INTERVAL_DISCOUNT * min(count, MAX_DISCOUNTED_INTERVALS)
        )
    return signal


def build_metadata_sources(metadata: FilmMetadata, weights: LevelWeights) -> Iterator[LevelSource]:
    """Yield a source for each usable item of `metadata`. Genres, tags and plot share one signal."""
    certificate = metadata.certificate
    can_lower = bool(
        certificate and metadata.can_certificate_lower_level and certificate.country not in LENIENT_BOARDS
    )
    signal, reason_signal = compute_certificate_signals(metadata, weights)
    if certificate or metadata.board_certificates:
        yield LevelSource(CERTIFICATE_SOURCE, {"certificate": signal}, can_lower)
    if metadata.descriptors:
        is_sufficient = can_lower and metadata.is_reason_sufficient
        yield LevelSource(
            REASON_SOURCE, {"certificate": reason_signal}, can_lower, is_sufficient=is_sufficient
        )

    has_genres = bool(encode_genres(metadata.genres).any())
    has_plot = bool(extract_plot_terms(metadata.plot, weights.vocabularies["plot"]))
    is_present = {"genres": has_genres, TAGS_SOURCE: list_tag_columns(metadata, weights), "plot": has_plot}
    signals = {"description": compute_description_signal(metadata, weights)}
    for name in filter(is_present.__getitem__, is_present):
        yield LevelSource(name, signals, can_lower_level=has_genres or has_plot)


def build_catalogue_sources(
    signals: Mapping[str, list[float]], floors: Floors, is_sufficient: bool
) -> Iterator[LevelSource]:
    """Yield the sources that a catalogue estimate was computed from. Its `floors` belong to its subtitles."""
    grouped_signals: dict[tuple[str, bool], dict[str, np.ndarray]] = {}
    for key, signal in signals.items():
        if (block := key.removeprefix(RAISE_ONLY_PREFIX)) in BLOCK_WIDTHS:
            group = SOURCE_BY_BLOCK.get(block, block), block == key
            grouped_signals.setdefault(group, {})[block] = np.array(signal)
    subtitle_floors = {
        category: (level, reason.replace("The subtitles have", "The catalogue's subtitles have"))
        for category, (level, reason) in floors.items()
    }
    for (name, can_lower), source_signals in grouped_signals.items():
        yield LevelSource(
            name,
            source_signals,
            can_lower,
            floors=subtitle_floors if name == SourceType.SUBTITLES else {},
            std_multiplier=np.array(signals[FACTS_STD_KEY])
            if name == FACTS_SOURCE
            else np.ones(CATEGORY_COUNT),
            is_from_catalogue=True,
            is_sufficient=is_sufficient and can_lower,
        )


def compute_reference_signal(metadata: FilmMetadata, weights: LevelWeights) -> np.ndarray:
    """Return how harsh `metadata` is: the certificate's age or -1, then descriptor, genre and tag scores."""
    return np.concatenate(
        [
            [metadata.certificate.age if metadata.certificate else -1],
            compute_descriptor_scores(metadata.descriptors, weights),
            *compute_tag_scores(metadata, weights),
        ]
    )


def compare_with_catalogue(
    metadata: FilmMetadata, catalogue_estimate: LevelEstimate, weights: LevelWeights
) -> tuple[bool, np.ndarray]:
    """Return whether the certificate or reason is stricter than the catalogue's, and a `facts` increment.

    The increment is for the tags and genres of `metadata` that are harsher than the catalogue's.
    """
    increment = np.zeros(BLOCK_WIDTHS["facts"])
    if FACTS_REFERENCE_KEY not in catalogue_estimate.signals:
        return True, increment
    reference = catalogue_estimate.signals[FACTS_REFERENCE_KEY]
    excess = (compute_reference_signal(metadata, weights) - reference - REFERENCE_TOLERANCE).clip(min=0)
    rating_excess, genre_excess, tag_excess = np.split(excess, [-2 * CATEGORY_COUNT, -CATEGORY_COUNT])
    increment[CERTIFICATE_RANK_COLUMN_COUNT:] = EXTRA_TAG_WEIGHT * (genre_excess + tag_excess)
    return bool(rating_excess.any()), increment
