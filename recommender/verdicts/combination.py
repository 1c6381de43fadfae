"""Combine a film's files, its catalogue entry, its copies and admins' decisions into one assessment.

`tests/recommender/verdicts/test_combination.py` checks these invariants with property tests:

1. Adding a certificate, an NFO, a track or a copy never removes known harm. Only `AdminDecisions` can.
2. A file that is present but unreadable is a blocker: it withholds the film, and its message names the fix.
3. Evidence supports a recommendation only if it is complete, and plausibly of that film and that edition.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from classifiers.core.types import DIALOGUE_SOURCE_TYPES, ContentCategory, ScreeningResult, SourceType
from classifiers.levels.certificates import find_certificate_in_edition, try_parse_certificate
from classifiers.levels.descriptors import (
    Descriptor,
    Intensity,
    Subject,
    get_minimum_level,
    parse_tv_descriptors,
)
from classifiers.levels.episodes import mark_episode_dialogue
from classifiers.levels.estimator import estimate_levels
from classifiers.levels.limits import compute_consensus_age
from classifiers.levels.multipart import downgrade_incomplete_video_parts, is_whole_dialogue
from classifiers.levels.rating_boards import PARENTAL_GUIDANCE_AGE
from classifiers.levels.scale import CATEGORY_INDEX, LIMIT_COUNT, MAX_LEVEL, FilmMetadata, LevelEstimate
from classifiers.topics.detection import find_topics
from classifiers.topics.types import Topic, TopicFinding, TopicSource
from recommender.library.file_names import is_same_edition
from recommender.library.nfo import NfoFacts
from recommender.verdicts.assessment import (
    AdminDecisions,
    Assessment,
    CatalogueEntry,
    FilmEvidence,
    OtherCopy,
    TopicDecision,
    build_verdict_inputs,
    get_assessment_status,
    get_strictest_certificate,
)
from recommender.verdicts.decision import get_certificate_age
from recommender.verdicts.file_checks import (
    check_files,
    get_expected_runtime,
    get_trusted_catalogue_estimate,
    is_standard_edition,
    may_extend_standard_edition,
)
from recommender.verdicts.flashing import (
    describe_flashing_checks,
    find_flashing_topics,
    mark_unchecked_flashing,
)
from recommender.verdicts.observations import Observations, describe_file_evidence

REQUIRED_CATEGORIES = frozenset(ContentCategory) - {ContentCategory.SUBSTANCES}
"""Once an admin has set these levels, the film needs no other evidence, except for a limit on substances."""
DISMISSAL_MARGIN = 0.1
"""A dismissed topic is found again when its probability rises by more than this."""
ADMIN_SOURCE = "admin's levels"
COPIES_NOTE = "What was found in another copy of this film, or set for it, counts here too."
CANDIDATES_NOTE = "It is not certain which film this is, so what is known of each possible film counts."
AMBIGUOUS_MATCH_NOTE = (
    "It is not certain which film this is: check the title, year and id in its name and NFO."
)
OTHER_EDITION_NOTE = "This may not be the standard edition, so it needs complete subtitles of its own."
UNKNOWN_SUBSTANCES_NOTE = "The level of drink and drugs is unknown. An admin can set it."


class CombinedCertificate(NamedTuple):
    text: str
    can_lower_levels: bool
    """Whether it is known to be of this edition. If False, it can only raise the levels."""


def assess_evidence(evidence: FilmEvidence) -> Assessment:
    """Combine `evidence` into levels, topics, a certificate, problems and blockers."""
    admin, files, certificate = evidence.admin, check_files(evidence), combine_certificates(evidence)
    results = downgrade_incomplete_video_parts(files.results)
    if evidence.is_episode:
        results = [mark_episode_dialogue(result, get_expected_runtime(evidence)) for result in results]
    metadata = _build_metadata(evidence, certificate)
    blockers = [blocker for blocker in files.blockers if blocker not in admin.waived_blockers]
    is_waiting = evidence.is_waiting
    catalogue_descriptors = evidence.catalogue.descriptors if evidence.catalogue else ()
    descriptors = _merge_descriptors([*catalogue_descriptors, *metadata.descriptors])
    nfo_descriptors = tuple(item for item in descriptors if item not in catalogue_descriptors)
    estimate = _estimate_levels(evidence, results, metadata)
    if estimate:
        estimate = _apply_descriptor_minimums(
            estimate, set(metadata.descriptors).difference(catalogue_descriptors)
        )
    estimate = _apply_set_levels(estimate, evidence, has_unread_files=bool(blockers or is_waiting))
    if _are_required_levels_set(admin):
        # The set levels replace all that a file could show, except the certificate in an NFO.
        blockers, is_waiting = [blocker for blocker in blockers if ".nfo: " in blocker.lower()], False
    topics = _combine_topics(evidence, results, replace(metadata, descriptors=descriptors))
    is_catalogue_only = not admin.levels and not any(result.is_usable for result in results)
    inputs = build_verdict_inputs(estimate, results, topics, _combine_consensus_ages(evidence, certificate))
    return Assessment(
        status=get_assessment_status(results, files.problems, estimate is not None),
        problems=files.problems,
        estimate=estimate,
        inputs=mark_unchecked_flashing(inputs, evidence.flashing_checks),
        estimated=is_catalogue_only and get_trusted_catalogue_estimate(evidence) is not None,
        certificate=certificate.text,
        blockers=tuple(blockers),
        is_waiting=is_waiting,
        topics=topics,
        descriptors=descriptors,
        nfo_descriptors=nfo_descriptors,
        observations=_build_observations(evidence, results, metadata),
    )


def combine_certificates(evidence: FilmEvidence) -> CombinedCertificate:
    """Return the strictest certificate in evidence, unless an admin has overridden it or a stricter one."""
    admin, catalogue = evidence.admin, evidence.catalogue.certificate if evidence.catalogue else ""
    same_edition_certificates = [
        copy.certificate for copy in evidence.copies if is_same_edition(copy.edition, evidence.edition)
    ]
    trusted_certificate = get_strictest_certificate(
        evidence.details.certificate,
        catalogue if evidence.is_match_certain else "",
        *same_edition_certificates,
    )
    in_edition = find_certificate_in_edition(evidence.edition)
    strictest = get_strictest_certificate(
        trusted_certificate,
        catalogue,
        in_edition.text if in_edition else "",
        *(copy.certificate for copy in evidence.copies if is_same_edition(copy.edition, "")),
    )
    # Another edition's certificate counts only while this edition has none.
    strictest = strictest or get_strictest_certificate(*(copy.certificate for copy in evidence.copies))
    candidate_certificates = (
        drop_lenient_certificate(entry.certificate, max_age=0) for entry in evidence.candidates
    )
    strictest = get_strictest_certificate(strictest, *candidate_certificates)
    if admin.certificate:
        ignored = get_strictest_certificate(admin.certificate, admin.overridden_certificate)
        if get_strictest_certificate(ignored, strictest) == ignored:
            return CombinedCertificate(admin.certificate, can_lower_levels=True)
    # An unparsed label, or one such as "Not Rated", is still displayed.
    text = strictest or evidence.details.certificate
    is_identified = is_standard_edition(evidence) and not evidence.candidates
    return CombinedCertificate(text, can_lower_levels=strictest == trusted_certificate and is_identified)


def drop_lenient_certificate(text: str, max_age: int = PARENTAL_GUIDANCE_AGE) -> str:
    """Return `text` if its age exceeds `max_age`, or "".

    A certificate that may be another film's must not lower levels.
    """
    certificate = try_parse_certificate(text)
    return text if certificate and certificate.age > max_age else ""


def _list_related_copies(evidence: FilmEvidence) -> list[OtherCopy]:
    """Return the copies whose content is in this edition: an extended edition contains the standard one."""
    return [
        copy
        for copy in evidence.copies
        if is_same_edition(copy.edition, evidence.edition)
        or (is_same_edition(copy.edition, "") and may_extend_standard_edition(evidence.edition))
    ]


def _list_copy_results(evidence: FilmEvidence) -> list[ScreeningResult]:
    """Return the results of the related copies that can raise this film's levels."""
    results = [result for copy in _list_related_copies(evidence) for result in copy.results]
    return [
        result
        for result in (mark_episode_dialogue(item, None) if evidence.is_episode else item for item in results)
        if result.source_type in (*DIALOGUE_SOURCE_TYPES, SourceType.FEATURE)
        and (result.active_findings or is_whole_dialogue(result))
    ]


def _build_observations(
    evidence: FilmEvidence, results: Sequence[ScreeningResult], metadata: FilmMetadata
) -> Observations:
    entry = evidence.catalogue or CatalogueEntry()
    return Observations(
        catalogue_certificate=entry.certificate,
        catalogue_boards=entry.board_certificates,
        nfo_boards=metadata.board_certificates,
        admin_levels=dict(evidence.admin.levels),
        copy_levels=dict(sorted(item for copy in evidence.copies for item in copy.admin_levels.items())),
        file_phrases=describe_file_evidence(results, _list_copy_results(evidence), metadata.tags),
        match_note=_describe_unused_catalogue_entry(evidence),
        flashing_note=describe_flashing_checks(evidence.flashing_checks),
    )


def _describe_unused_catalogue_entry(evidence: FilmEvidence) -> str:
    """Return why the catalogue's estimate cannot support a recommendation of these files, or ""."""
    if evidence.candidates:
        return AMBIGUOUS_MATCH_NOTE
    has_estimate = evidence.catalogue and evidence.catalogue.estimate
    return OTHER_EDITION_NOTE if has_estimate and not is_standard_edition(evidence) else ""


def _list_catalogue_entries(evidence: FilmEvidence) -> list[CatalogueEntry]:
    return [*evidence.candidates, *filter(None, [evidence.catalogue])]


def _combine_consensus_ages(evidence: FilmEvidence, certificate: CombinedCertificate) -> float:
    """Return the highest consensus age of the film's catalogue entries, or NaN if none has one.

    It is at most the age of a certificate that an admin has set, so that the admin can correct it.
    """
    entries = [entry for entry in _list_catalogue_entries(evidence) if entry.board_certificates]
    age = max((compute_consensus_age(entry.board_certificates) for entry in entries), default=np.nan)
    admin_certificate = try_parse_certificate(evidence.admin.certificate)
    if admin_certificate and certificate.text == evidence.admin.certificate:
        return float(np.minimum(age, admin_certificate.age))
    return age


def _build_metadata(evidence: FilmEvidence, certificate: CombinedCertificate) -> FilmMetadata:
    """Return the metadata from the NFO files of the film and its related copies."""
    details, parsed_certificate = evidence.details, try_parse_certificate(certificate.text)
    facts = reduce(or_, (copy.facts for copy in _list_related_copies(evidence)), details.facts)
    # A board's certificate exceeds `certificate` only if an admin has overridden it.
    max_age = parsed_certificate.age if parsed_certificate else -1
    board_certificates = filter(None, map(try_parse_certificate, facts.certificates))
    if evidence.is_episode:
        texts = (certificate.text, *facts.certificates)
        texts = tuple(text for text in texts if get_certificate_age(text) <= max_age)
        facts |= NfoFacts(descriptors=tuple(item for text in texts for item in parse_tv_descriptors(text)))
    return FilmMetadata(
        parsed_certificate,
        details.genres,
        details.plot,
        details.year,
        details.title,
        can_certificate_lower_level=certificate.can_lower_levels,
        board_certificates=tuple(item for item in board_certificates if item.age <= max_age),
        descriptors=facts.descriptors,
        tags=facts.tags,
        runtime=details.runtime,
        is_reason_sufficient=evidence.has_nfo_reason
        and bool(details.facts.descriptors)
        and not evidence.is_episode,
    )


def _merge_descriptors(descriptors: Iterable[Descriptor]) -> tuple[Descriptor, ...]:
    """Return each subject once, with its highest intensity."""
    intensities: dict[Subject, Intensity] = {}
    for subject, intensity in descriptors:
        intensities[subject] = max(intensity, intensities.get(subject, intensity))
    return tuple(Descriptor(*item) for item in intensities.items())


def _estimate_levels(
    evidence: FilmEvidence, results: Sequence[ScreeningResult], metadata: FilmMetadata
) -> LevelEstimate | None:
    if evidence.is_episode and not any(result.is_usable or result.active_findings for result in results):
        return None  # A series' certificate says too little about one episode.
    trusted_estimate = get_trusted_catalogue_estimate(evidence)
    entries = evidence.candidates if trusted_estimate else _list_catalogue_entries(evidence)
    copy_results = _list_copy_results(evidence)
    estimate = estimate_levels(
        results,
        metadata,
        trusted_estimate,
        raise_only_results=copy_results,
        raise_only_estimates=[entry.estimate for entry in entries if entry.estimate],
    )
    if estimate is None:
        return None
    notes = [*estimate.notes, *[COPIES_NOTE] * any(result.active_findings for result in copy_results)]
    notes += [CANDIDATES_NOTE] * bool(evidence.candidates)
    if not is_standard_edition(evidence) and "dialogue" not in estimate.signals:
        return replace(estimate, sufficient=False, notes=(*notes, OTHER_EDITION_NOTE))
    return replace(estimate, notes=tuple(notes))


def _apply_descriptor_minimums(estimate: LevelEstimate, descriptors: Iterable[Descriptor]) -> LevelEstimate:
    """Raise each level to the minimum that `descriptors` imply.

    The levels model relies mostly on the certificate, so it underrates a reason that contradicts it.
    """
    levels, ranges, table = dict(estimate.levels), dict(estimate.ranges), estimate.table.copy()
    for descriptor in descriptors:
        if category := descriptor.subject.category:
            _raise_level(levels, ranges, table, category, get_minimum_level(descriptor))
    return replace(estimate, levels=levels, ranges=ranges, table=table)


def _raise_level(
    levels: dict[ContentCategory, float],
    ranges: dict[ContentCategory, tuple[float, float]],
    table: np.ndarray,
    category: ContentCategory,
    minimum: int,
) -> bool:
    """Raise `category` to at least `minimum` in place, and return whether anything changed."""
    probabilities = table[CATEGORY_INDEX[category]]
    if (probabilities[:minimum] >= 1).all():
        return False
    probabilities[:minimum] = 1
    levels[category] = round(float(probabilities.sum()), 2)
    low, high = ranges[category]
    ranges[category] = max(low, float(minimum)), max(high, levels[category])
    return True


def _are_required_levels_set(admin: AdminDecisions) -> bool:
    return REQUIRED_CATEGORIES.issubset(admin.levels)


def _apply_set_levels(
    estimate: LevelEstimate | None, evidence: FilmEvidence, has_unread_files: bool
) -> LevelEstimate | None:
    """Replace estimated levels with the admin's. A level set on another copy is a minimum for this one.

    Without `estimate`, the result is None until all of `REQUIRED_CATEGORIES` are set.
    """
    admin, is_complete = evidence.admin, _are_required_levels_set(evidence.admin)
    if estimate is None and not is_complete:
        return None
    estimate = estimate or LevelEstimate(
        {}, {}, np.zeros((len(ContentCategory), LIMIT_COUNT), np.float32), False, False, ()
    )
    levels, ranges, table = dict(estimate.levels), dict(estimate.ranges), estimate.table.copy()
    notes = () if is_complete else estimate.notes
    for category, row in CATEGORY_INDEX.items():
        minimum = max((copy.admin_levels.get(category, 0) for copy in evidence.copies), default=0)
        if category in admin.levels:
            floor = estimate.floors.get(category, (0, ""))[0]
            level = max(
                admin.levels[category], floor if floor > admin.overridden_floors.get(category, 0) else 0
            )
            levels[category], ranges[category] = float(level), (float(level), float(level))
            table[row] = np.arange(LIMIT_COUNT) < level
        elif is_complete and (has_unread_files or not estimate.sufficient):
            # The set levels make the result sufficient, so this level must fail every limit by itself.
            levels.pop(category, None)
            ranges.pop(category, None)
            table[row] = np.arange(LIMIT_COUNT) < MAX_LEVEL
            notes = (*notes, UNKNOWN_SUBSTANCES_NOTE)
        elif _raise_level(levels, ranges, table, category, minimum):
            notes = tuple(dict.fromkeys([*notes, COPIES_NOTE]))
    return replace(
        estimate,
        levels=levels,
        ranges=ranges,
        table=table,
        sufficient=estimate.sufficient or is_complete,
        sources=(*estimate.sources, ADMIN_SOURCE) if admin.levels else estimate.sources,
        notes=notes,
        missing_source="" if is_complete else estimate.missing_source,
    )


def _combine_topics(
    evidence: FilmEvidence, results: Sequence[ScreeningResult], metadata: FilmMetadata
) -> tuple[TopicFinding, ...]:
    """Return the topics of all the evidence, most probable first, after the admin's decisions."""
    admin = evidence.admin
    other_findings = [finding for entry in _list_catalogue_entries(evidence) for finding in entry.topics]
    other_findings += find_flashing_topics(evidence.flashing_checks)
    for copy in _list_related_copies(evidence):
        other_findings += find_topics(
            copy.results, FilmMetadata(), find_flashing_topics(copy.flashing_checks)
        )
    # As with set levels, a topic that was added to any copy counts.
    other_findings += [
        TopicFinding(Topic(topic), 1.0, TopicSource.ADMIN)
        for decisions in (admin.topics, *(copy.admin_topics for copy in evidence.copies))
        for topic, decision in decisions.items()
        if decision == TopicDecision.ADDED
    ]
    return tuple(
        finding
        for finding in find_topics(results, metadata, other_findings)
        if admin.topics.get(finding.topic) != TopicDecision.DISMISSED
        or finding.probability > admin.overridden_topics.get(finding.topic, 0) / 100 + DISMISSAL_MARGIN
    )
