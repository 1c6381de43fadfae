"""Summarise the evidence that the explanations of a film's levels cite.

The summary is stored with the score, so that lists and `export` explain a level without loading findings.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, Self

from classifiers.core.formatting import format_label, format_timestamp, join_words
from classifiers.core.types import (
    DIALOGUE_SOURCE_TYPES,
    VIDEO_PART_KEY,
    ContentCategory,
    Finding,
    ScreeningResult,
    SourceType,
)
from classifiers.levels.certificates import Certificate
from classifiers.levels.sources import compute_active_counts
from classifiers.levels.term_counts import HARM_TERMS, extract_terms
from classifiers.text.lexicon import SEVERITIES
from recommender.verdicts.flashing import NO_VIDEO_NOTE

FILE_NAMES: dict[str, str] = {SourceType.FEATURE: "video", SourceType.SPEECH: "video's speech"}
"""The display names that differ from the `SourceType` value."""
SWEAR_WORD_NOUN = "swear word"
DIALOGUE_FINDING_NOUNS = {
    ContentCategory.VIOLENCE: "possibly violent scene",
    ContentCategory.FRIGHT: "possibly frightening scene",
    ContentCategory.LANGUAGE: "possibly offensive line",
}
TERM_SUBJECTS = {ContentCategory.SEX: "sex", ContentCategory.SUBSTANCES: "drink, drugs or smoking"}
"""The categories that have no dialogue findings. Their counts of `HARM_TERMS` are cited instead."""
MIN_CITED_TERM_COUNT = 10
"""Terms such as "drink" are often innocent, so a lower count is not cited."""
MAX_CITED_TAGS = 3
MAX_TAG_LENGTH = 40


@dataclass(frozen=True)
class Observations:
    """The evidence to cite, besides an assessment's descriptors, floors and topics."""

    catalogue_certificate: str = ""
    """The certificate that the catalogue's descriptors justify. The film's effective one may be stricter."""
    catalogue_boards: Sequence[Certificate] = ()
    nfo_boards: Sequence[Certificate] = ()
    admin_levels: Mapping[str, int] = field(default_factory=dict)
    copy_levels: Mapping[str, int] = field(default_factory=dict)
    """By category, the highest level that an admin set on another copy."""
    file_phrases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The result of `describe_file_evidence`."""
    match_note: str = ""
    """Why the catalogue's estimate is not used for the film's files, if the match or edition is uncertain."""
    flashing_note: str = NO_VIDEO_NOTE
    """The result of `describe_flashing_checks`."""

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "catalogue_boards": list(map(astuple, self.catalogue_boards)),
            "nfo_boards": list(map(astuple, self.nfo_boards)),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        boards: dict[str, Any] = {
            name: tuple(Certificate(*fields) for fields in data.get(name, ()))
            for name in ("catalogue_boards", "nfo_boards")
        }
        return cls(**data | boards)


def describe_file_evidence(
    results: Sequence[ScreeningResult], copy_results: Sequence[ScreeningResult], tags: Sequence[str]
) -> dict[str, list[str]]:
    """Return, by category, phrases for the counts, active findings and tags in the user's files.

    `copy_results` belong to other copies. A phrase never quotes dialogue.
    """
    phrases_by_category = {}
    for category in ContentCategory:
        phrases = list(_describe_results(results, category))
        phrases += [
            phrase.replace(" in your ", " in another copy's ", 1)
            for phrase in _describe_results(copy_results, category)
            if phrase not in phrases
        ]
        harm_tags = [tag for tag in tags if not HARM_TERMS[category].isdisjoint(extract_terms(tag))]
        if harm_tags:
            phrases.append(f"tagged {join_words([*map(quote_tag, harm_tags[:MAX_CITED_TAGS])])} in your NFO")
        if phrases:
            phrases_by_category[category.value] = phrases
    return phrases_by_category


def quote_tag(tag: str) -> str:
    return f"“{tag[:MAX_TAG_LENGTH]}{'…' * (len(tag) > MAX_TAG_LENGTH)}”"


def format_file_name(source_name: str) -> str:
    """Return the display name of the `SourceType` value `source_name`."""
    return FILE_NAMES.get(source_name, source_name)


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _describe_results(results: Sequence[ScreeningResult], category: ContentCategory) -> Iterator[str]:
    """Yield at most one phrase for each source type."""
    for source_type in SourceType:
        same_type = [result for result in results if result.source_type == source_type and result.is_usable]
        if not same_type:
            continue
        file_name = f"your {format_file_name(source_type)}"
        is_dialogue = source_type in DIALOGUE_SOURCE_TYPES
        count_phrase = _describe_word_counts(same_type, category, file_name) if is_dialogue else ""
        if phrase := count_phrase or _describe_findings(same_type, category, file_name):
            yield phrase


def _describe_word_counts(
    tracks: Sequence[ScreeningResult], category: ContentCategory, file_name: str
) -> str:
    def count_words(key: str) -> int:
        def get_count(track: ScreeningResult) -> int:
            return int(compute_active_counts(track)[key])

        return sum(map(get_count, _select_harshest_results(tracks, get_count)))

    if category in TERM_SUBJECTS:
        count = count_words(f"terms_{category}")
        phrase = f"{count} words associated with {TERM_SUBJECTS[category]} in {file_name}"
        return phrase if count >= MIN_CITED_TERM_COUNT else ""
    if category != ContentCategory.LANGUAGE:
        return ""
    counts = {
        severity: count for severity in reversed(SEVERITIES) if (count := count_words(f"words_{severity}"))
    }
    if not counts:
        return ""
    amounts = join_words([f"{count} {severity}" for severity, count in counts.items()])
    phrase = f"{amounts} {SWEAR_WORD_NOUN}{'s' * (sum(counts.values()) > 1)} in {file_name}"
    time = _format_first_time(tracks, category)
    return f"{phrase}, the first at {time}" if time else phrase


def _describe_findings(results: Sequence[ScreeningResult], category: ContentCategory, file_name: str) -> str:
    def list_findings(result: ScreeningResult) -> list[Finding]:
        return [finding for finding in result.active_findings if category in finding.categories]

    selected = _select_harshest_results(results, lambda result: len(list_findings(result)))
    if not (findings := [finding for result in selected for finding in list_findings(result)]):
        return ""
    source_type = results[0].source_type
    if source_type in DIALOGUE_SOURCE_TYPES:
        phrase = f"{format_count(len(findings), DIALOGUE_FINDING_NOUNS.get(category, 'line'))} in {file_name}"
    else:
        labels = {
            format_label(label)
            for finding in findings
            for label, label_category in finding.label_categories.items()
            if label_category == category
        }
        noun = "picture" if source_type == SourceType.POSTER else "scene"
        phrase = f"{format_count(len(findings), noun)} in {file_name} ({', '.join(sorted(labels))})"
    time = "" if source_type == SourceType.POSTER else _format_first_time(selected, category)
    return f"{phrase}, {'the first ' * (len(findings) > 1)}at {time}" if time else phrase


def _select_harshest_results(
    results: Sequence[ScreeningResult], get_count: Callable[[ScreeningResult], int]
) -> list[ScreeningResult]:
    """Return the results with the highest total count: one of the whole film, or one of each part.

    Tracks of one film duplicate each other, so their counts are not summed.
    """
    result_by_part = {_get_part_number(result): result for result in sorted(results, key=get_count)}
    whole_results = [result_by_part.pop(0)] if 0 in result_by_part else []
    return max(whole_results, list(result_by_part.values()), key=lambda group: sum(map(get_count, group)))


def _format_first_time(results: Sequence[ScreeningResult], category: ContentCategory) -> str:
    """Return the time of the earliest active finding, or "". A part's times are relative to its own file."""
    positions = [
        (_get_part_number(result), finding.start)
        for result in results
        for finding in result.active_findings
        if category in finding.categories and finding.start is not None
    ]
    if not positions:
        return ""
    part_number, start = min(positions)
    return format_timestamp(start) + (f" of part {part_number}" if part_number else "")


def _get_part_number(result: ScreeningResult) -> int:
    """Return the 1-based part number of `result`, or 0 if it is not of one part."""
    features: dict[str, Any] = result.features
    return int(features.get("part") or features.get(VIDEO_PART_KEY, [0])[0])
