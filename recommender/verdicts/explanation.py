"""Explain a film's levels, topics and verdict in words.

An explanation cites only the evidence in the assessment, names where it came from, and never states that
content is absent.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, TypedDict

import numpy as np

from classifiers.core.formatting import format_timestamp, join_words
from classifiers.core.types import ContentCategory, SourceType
from classifiers.levels.certificates import Certificate
from classifiers.levels.descriptors import format_descriptors
from classifiers.levels.limits import (
    LIMIT_MARGIN,
    Caution,
    Limits,
    compute_category_risks,
    compute_risks,
    get_decision_threshold,
)
from classifiers.levels.scale import MAX_LEVEL, LevelEstimate
from classifiers.levels.sources import FACTS_SOURCE, REASON_SOURCE
from classifiers.topics.types import Topic, TopicFinding, TopicSource
from fuzzy.rules import Rule
from recommender.verdicts.assessment import Assessment, AssessmentStatus
from recommender.verdicts.certificate_text import (
    describe_exceeded_ceiling,
    format_certificate,
    format_cited_boards,
)
from recommender.verdicts.observations import SWEAR_WORD_NOUN, format_count, format_file_name, quote_tag

LEVEL_LABELS = ("minimal", "mild", "moderate", "strong", "severe")
"""The Parents Guide's none, mild, moderate and severe are 0, 3, 6 and 9. No estimate can show "none"."""
LABEL_THRESHOLDS = (1.5, 4.5, 6.5, 8.5)
"""The level from which each label after the first applies."""
CATEGORY_NAMES = {category: category.value for category in ContentCategory}
CATEGORY_LABELS = CATEGORY_NAMES | {ContentCategory.SUBSTANCES: "drink and drugs"}
"""The names that pages display, in `ContentCategory` order."""
CATEGORY_TOPICS = {
    ContentCategory.VIOLENCE: (Topic.SEXUAL_VIOLENCE, Topic.ANIMAL_HARM),
    ContentCategory.LANGUAGE: (),
    ContentCategory.FRIGHT: (Topic.JUMP_SCARES,),
    ContentCategory.SEX: (Topic.NUDITY, Topic.SEXUAL_VIOLENCE),
    ContentCategory.SUBSTANCES: (Topic.DRUGS, Topic.ALCOHOL, Topic.SMOKING),
}
ESTIMATE_PREFIX = "estimated from "
SAME_SOURCES = "the same sources"
SCREENED_SOURCE_NAMES: frozenset[str] = frozenset(SourceType)

Origin = Literal["files", "catalogue", "admin"]


class LevelExplanation(TypedDict):
    """A level in words. `origins` tells whose evidence it rests on."""

    label: str
    sentence: str
    origins: list[Origin]


def is_over_limit(level: float, limit: float) -> bool:
    return level >= limit + LIMIT_MARGIN


def round_level(level: float) -> int:
    """Round half up, so that a level over its limit is never displayed as equal to it."""
    return math.floor(level + 0.5)


def get_level_label(level: float) -> str:
    return LEVEL_LABELS[bisect_right(LABEL_THRESHOLDS, level)]


def explain_levels(assessment: Assessment, is_locked: bool = False) -> dict[str, LevelExplanation | None]:
    """Return each category's explanation, or None where the level is unknown.

    With `is_locked`, the sentences omit floors, findings, word counts, tags and topics.
    """
    explanations: dict[str, LevelExplanation | None] = dict.fromkeys(CATEGORY_NAMES.values())
    if (estimate := assessment.estimate) is None:
        return explanations
    basis = format_estimate_basis(estimate, assessment.observations.catalogue_boards)
    for category, level in estimate.levels.items():
        label = get_level_label(level)
        phrases = _list_evidence_phrases(assessment, estimate, category, basis, is_locked)
        sentence = f"{label.capitalize()}: {'; '.join(phrases)}."
        if not estimate.sufficient and label != LEVEL_LABELS[-1]:
            sentence += " Not all of it was screened, so the level may be higher."
        origins = _list_origins(assessment, estimate, category)
        explanations[CATEGORY_NAMES[category]] = {"label": label, "sentence": sentence, "origins": origins}
    return explanations


def list_specific_evidence(assessment: Assessment, category: ContentCategory, is_locked: bool) -> list[str]:
    """Return the phrases of `explain_levels` for a known level, except the one for the estimate's sources."""
    if (estimate := assessment.estimate) is None:
        return []
    phrases = _list_evidence_phrases(assessment, estimate, category, "", is_locked)
    return [phrase for phrase in phrases if not phrase.startswith(ESTIMATE_PREFIX)]


def format_estimate_basis(estimate: LevelEstimate, boards: Sequence[Certificate] | None = None) -> str:
    """Return the sources of `estimate`, such as "your subtitles and the catalogue".

    With the catalogue's `boards`, the catalogue's sources are itemised, and a few certificates are cited.
    """
    file_names = [format_file_name(name) for name in estimate.own_sources if name in SCREENED_SOURCE_NAMES]
    metadata_names = [name for name in estimate.own_sources if name not in SCREENED_SOURCE_NAMES]
    groups = [f"your {join_words(file_names)}"] if file_names else []
    if metadata_names:
        # Beside the catalogue, the estimator names both genres and tags "tags".
        owner = "your NFO's" if REASON_SOURCE in metadata_names else "its"
        groups.append(f"{owner} {'metadata' if estimate.catalogue_sources else join_words(metadata_names)}")
    if estimate.catalogue_sources and boards is None:
        groups.append("the catalogue")
    elif estimate.catalogue_sources:
        ratings = format_cited_boards(boards or ())
        facts = f"facts (rated {ratings})" if ratings else "facts, such as its genres"
        names = [name for name in estimate.catalogue_sources if name not in (FACTS_SOURCE, *file_names)]
        groups.append(f"the catalogue's {join_words([*names, facts])}")
    return ", and ".join(groups) if any(" and " in group for group in groups) else join_words(groups)


def describe_rating_reasons(assessment: Assessment, category: ContentCategory | None = None) -> list[str]:
    """Return a phrase for the catalogue's descriptors and one for the NFO's, optionally of one `category`."""
    descriptors = [item for item in assessment.descriptors if category in (None, item.subject.category)]
    if not descriptors:
        return []
    phrases = []
    if text := format_descriptors(item for item in descriptors if item not in assessment.nfo_descriptors):
        rating = format_certificate(assessment.observations.catalogue_certificate)
        phrases.append(f"rated {rating} for {text} (catalogue)")
    if text := format_descriptors(item for item in descriptors if item in assessment.nfo_descriptors):
        phrases.append(f"rated for {text} (your NFO)")
    return phrases


def describe_topic_evidence(finding: TopicFinding) -> str:
    """Return a phrase for the source of `finding`, with the time of its first supporting line."""
    match finding.source:
        case TopicSource.DESCRIPTOR:
            phrase = f"the rating cites {finding.detail}"
        case TopicSource.TAG:
            phrase = f"tagged {quote_tag(finding.detail)} in your NFO" if finding.detail else "from your NFO"
        case TopicSource.ADMIN:
            phrase = "added by an admin"
        case TopicSource.CATALOGUE:
            phrase = f"{ESTIMATE_PREFIX}the catalogue's {finding.detail}"
        case _:
            phrase = f"{ESTIMATE_PREFIX}your {format_file_name(finding.source)}"
    if not finding.lines:
        return phrase
    start, text = finding.lines[0]
    part_match = re.match(r"\((part \d+)\)", text)
    time = format_timestamp(start) + (f" of {part_match[1]}" if part_match else "")
    is_same_source = finding.source in SCREENED_SOURCE_NAMES
    return f"{phrase}, for example at {time}" if is_same_source else f"{phrase}, and in your files at {time}"


def redact_topic(finding: TopicFinding) -> TopicFinding:
    """Return `finding` without the text of the user's files, which a locked context must not see."""
    return replace(finding, lines=(), detail="" if finding.source == TopicSource.TAG else finding.detail)


def describe_violations(
    assessment: Assessment, limits: Limits, is_over_ceiling: bool, avoided_topics: Sequence[Topic]
) -> list[str]:
    """Return a sentence for each exceeded limit, largest excess first, for the ceiling and for each topic."""
    levels = assessment.estimate.levels if assessment.estimate else {}
    excess = {
        category: level - limit
        for category, level in levels.items()
        if is_over_limit(level, limit := limits.get_limit(category))
    }
    openings = {}
    for category in sorted(excess, key=excess.__getitem__, reverse=True):
        level, limit = round_level(levels[category]), limits.get_limit(category)
        openings[category] = f"{category.capitalize()} {level}, limit {limit:g}"
    sentences = list(_append_evidence(assessment, openings))
    if is_over_ceiling and limits.certificate:
        sentences.append(describe_exceeded_ceiling(assessment.certificate, limits.certificate))
        if not assessment.estimate and assessment.observations.match_note:
            sentences.append(assessment.observations.match_note)
    findings = {finding.topic: finding for finding in assessment.topics}
    if avoided_topics:
        topics = [
            _format_topic(findings[topic]) if topic in findings else topic.label for topic in avoided_topics
        ]
        sentences.append(f"Avoided: {join_words(topics)}.")
    return sentences


def format_household_reason(
    assessment: Assessment, limits: Limits, has_limits: bool, unsure_threshold: float | None
) -> str:
    """Return the reason for a film for which `describe_violations` has no sentence.

    `unsure_threshold` is the policy's decision threshold if the film is withheld, and otherwise None.
    """
    estimate = assessment.estimate
    if assessment.is_waiting and has_limits:
        return "Its files are new or have changed, so it is hidden until they have been screened."
    if assessment.blockers and has_limits:
        first, *others = assessment.blockers
        more = f" It has {format_count(len(others), 'more such problem')}." if others else ""
        return f"It is hidden until this is fixed: {first.rstrip('.')}.{more}"
    if estimate is None:
        is_failed = assessment.status == AssessmentStatus.FAILED
        cause = "Nothing could be read" if is_failed else "There is nothing to judge by"
        remedy = assessment.observations.match_note or "Whole English subtitles would tell the most."
        return f"{cause}, so the film is unknown, not clean. {remedy}"
    if unsure_threshold is not None:
        return " ".join(_describe_uncertainty(assessment, estimate, limits, unsure_threshold))
    summary = join_words([f"{category} {round_level(level)}" for category, level in estimate.levels.items()])
    sentences = [f"{'Within the limits' if has_limits else 'No limits are set'}: {summary}."]
    admin_categories = [
        category for category in estimate.levels if category in assessment.observations.admin_levels
    ]
    if admin_categories:
        sentences.append(f"An admin set {join_words(admin_categories)}.")
    if len(admin_categories) < len(estimate.levels):
        verb = "Estimated" if assessment.estimated else "Judged"
        sentences.append(f"{verb} from {format_estimate_basis(estimate)}.")
    return " ".join(sentences)


def format_paper_reason(
    violence: float | None, offensive: float | None, strengths: dict[Rule, float], unsure: bool
) -> str:
    if violence is None:
        return "Table 1 needs a trailer, and none could be read."
    if unsure:
        return (
            "The trailer is calm as far as it could be read, but only a whole one can earn a recommendation."
        )
    rule = max(strengths, key=lambda rule: strengths[rule])
    reviews = (
        "there are no reviews"
        if offensive is None
        else f"the reviews are {rule.first.name} ({offensive:.2f})"
    )
    return (
        f"The trailer is {rule.second.name} (violence {violence:.2f}) and {reviews}, "
        f"so by Table 1 the film is {rule.outcome.name}."
    )


def _describe_uncertainty(
    assessment: Assessment, estimate: LevelEstimate, limits: Limits, threshold: float
) -> Iterator[str]:
    """Yield the sentences for an unsure film: the doubtful levels, the estimate's notes and a remedy."""
    if estimate.sufficient:
        probabilities = compute_category_risks(assessment.inputs["table"], limits)[0].tolist()
        risks = {
            category: risk
            for category, risk in zip(ContentCategory, probabilities, strict=True)
            if limits.get_limit(category) < MAX_LEVEL
        }
        # The risks of a group's categories add up, so each may be below `threshold`.
        min_risk = min(threshold, max(risks.values(), default=0))
        openings = {}
        for category in sorted(risks, key=risks.__getitem__, reverse=True):
            name, limit = category.capitalize(), f"limit {limits.get_limit(category):g}"
            if category not in estimate.levels:
                yield f"{name} is unknown, {limit}."
            elif risks[category] >= min_risk:
                openings[category] = (
                    f"{name} is about {round_level(estimate.levels[category])}, {limit}, "
                    f"with a {risks[category]:.0%} chance of being over"
                )
        yield from _append_evidence(assessment, openings)
        relaxed_threshold = get_decision_threshold(Caution.RELAXED)
        if max(threshold, np.max(compute_risks(assessment.inputs["table"], limits))) < relaxed_threshold:
            yield "The relaxed caution setting accepts this much risk."
    else:
        yield "Too little of it has been screened to recommend it."
        if basis := format_estimate_basis(estimate, assessment.observations.catalogue_boards):
            yield f"Its levels are {ESTIMATE_PREFIX}{basis}."
    yield from estimate.notes
    if estimate.missing_source:
        file_name = format_file_name(estimate.missing_source)
        yield f"Matinee could be surer if the film's folder had its {file_name}."


def _append_evidence(assessment: Assessment, openings: dict[ContentCategory, str]) -> Iterator[str]:
    """Yield each of `openings` as a sentence with its category's evidence. The basis is spelled out once."""
    if not openings or (estimate := assessment.estimate) is None:
        return
    basis = format_estimate_basis(estimate, assessment.observations.catalogue_boards)
    for category, opening in openings.items():
        phrases = _list_evidence_phrases(assessment, estimate, category, basis)
        yield f"{opening}: {'; '.join(phrases)}."
        if phrases[-1] == ESTIMATE_PREFIX + basis:
            basis = SAME_SOURCES
        elif basis == SAME_SOURCES:
            basis = format_estimate_basis(estimate)


def _list_evidence_phrases(
    assessment: Assessment,
    estimate: LevelEstimate,
    category: ContentCategory,
    basis: str,
    is_locked: bool = False,
) -> list[str]:
    """Return the phrases for what the level of `category` rests on. There is at least one.

    The last names the estimate's sources, unless an admin, a floor or the rating reason accounts for the
    level. It is the detailed `basis`, unless the other phrases can cite the user's files.
    """
    observations, level = assessment.observations, estimate.levels[category]
    floor, floor_reason = (0.0, "") if is_locked else estimate.floors.get(category, (0.0, ""))
    floor_phrases = [_format_floor_reason(floor_reason)] if floor_reason else []
    if (admin_level := observations.admin_levels.get(category)) is not None:
        if level > admin_level:
            return [*floor_phrases, f"what was found raises it above the {admin_level} that an admin set"]
        return ["set by an admin"]
    rating_phrases = describe_rating_reasons(assessment, category)
    file_phrases = () if is_locked else observations.file_phrases.get(category, ())
    if any(SWEAR_WORD_NOUN in phrase for phrase in file_phrases):
        # The counts include the strong words that a floor from the user's dialogue would repeat.
        floor_phrases = [phrase for phrase in floor_phrases if not phrase.startswith("your ")]
    phrases = [*rating_phrases, *file_phrases, *floor_phrases]
    if not is_locked:
        phrases += _describe_category_topics(assessment, category, has_rating_reason=bool(rating_phrases))
    if copy_level := observations.copy_levels.get(category):
        phrases.append(f"an admin set another copy to {copy_level}")
    is_accounted_for = (floor_reason and floor >= round_level(level)) or (
        rating_phrases and SCREENED_SOURCE_NAMES.isdisjoint(estimate.own_sources)
    )
    if is_accounted_for:
        return phrases
    is_abbreviated = phrases and estimate.own_sources
    return [*phrases, ESTIMATE_PREFIX + (format_estimate_basis(estimate) if is_abbreviated else basis)]


def _format_floor_reason(reason: str) -> str:
    """Convert a floor's sentence into a phrase that names the user's dialogue as theirs."""
    phrase = reason[0].lower() + reason[1:].rstrip(".")
    return re.sub("^the (?=subtitles|transcript)", "your ", phrase)


def _describe_category_topics(
    assessment: Assessment, category: ContentCategory, has_rating_reason: bool
) -> list[str]:
    """Return a phrase for each topic of `category`, except those that only repeat the rating reason."""
    return [
        _format_topic(finding)
        for finding in assessment.topics
        if finding.topic in CATEGORY_TOPICS[category]
        and (finding.lines or not (has_rating_reason and finding.source == TopicSource.DESCRIPTOR))
    ]


def _format_topic(finding: TopicFinding) -> str:
    probability = "" if finding.source == TopicSource.ADMIN else f"{finding.probability:.0%} likely, "
    is_catalogue_only = finding.source == TopicSource.CATALOGUE and not finding.lines
    evidence = "catalogue" if is_catalogue_only else describe_topic_evidence(finding)
    return f"{finding.topic.label} ({probability}{evidence})"


def _list_origins(assessment: Assessment, estimate: LevelEstimate, category: ContentCategory) -> list[Origin]:
    observations = assessment.observations
    if observations.admin_levels.get(category) == estimate.levels[category]:
        return ["admin"]
    is_present: dict[Origin, object] = {
        "files": estimate.own_sources,
        "catalogue": estimate.catalogue_sources,
        "admin": category in observations.admin_levels or category in observations.copy_levels,
    }
    return [origin for origin, value in is_present.items() if value]
