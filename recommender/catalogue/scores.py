"""Compute a film's stored score from its stored evidence.

Does not import torch, so the web process can use it.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched

import numpy as np
from django.db import transaction
from django.db.models import prefetch_related_objects

from classifiers.catalogue.films import get_catalogue_version
from classifiers.core.types import SourceType
from classifiers.genre.classifier import get_genre_estimate_version, predict_genres
from classifiers.levels.catalogue_estimates import get_catalogue_estimates_version
from classifiers.levels.descriptors import Descriptor, Intensity, Subject
from classifiers.levels.episodes import get_episode_calibration_version
from classifiers.levels.scale import LevelEstimate
from classifiers.topics.detection import get_catalogue_topics_version, get_topics_version
from classifiers.topics.types import TopicFinding
from recommender.jobs import queue_jobs
from recommender.models import AmbiguousMatch, CatalogueState, Film, FilmType, Score, Stage
from recommender.models.writes import insert_for_films
from recommender.verdicts.assessment import (
    EMPTY_CATALOGUE_ENTRY,
    VERDICT_INPUT_DTYPE,
    AdminDecisions,
    Assessment,
    AssessmentStatus,
    CatalogueEntry,
    FilmEvidence,
    NamedResult,
    OtherCopy,
    build_catalogue_assessment,
    clear_sufficiency,
    get_strictest_certificate,
    load_catalogue_entries,
    load_catalogue_entry,
)
from recommender.verdicts.combination import assess_evidence, drop_lenient_certificate
from recommender.verdicts.flashing import CHECKED_SOURCE_TYPES, FlashingCheck
from recommender.verdicts.observations import Observations

SCORE_FORMAT = 6
"""Increment this when `assess_evidence` or `VERDICT_INPUT_DTYPE` changes."""
RESCORE_BATCH_SIZE = 500


def get_score_version() -> str:
    """Return a version string that changes when the same evidence could give another assessment."""
    return (
        f"{SCORE_FORMAT} {get_catalogue_version()} {get_catalogue_estimates_version()} "
        f"{get_catalogue_topics_version()} {get_topics_version()} {get_genre_estimate_version()} "
        f"{get_episode_calibration_version()}"
    )


@transaction.atomic
def rescore_film(film_id: int, with_copies: bool = True) -> None:
    """Recompute and store the film's score.

    With `with_copies`, its other copies are queued. Their jobs pass False, which prevents an endless cycle.
    """
    film = lock_film(film_id)
    prefetch_related_objects([film], "sources__findings")
    evidence = load_evidence(film)
    assessment = assess_evidence(evidence)
    if assessment.certificate != film.certificate:
        Film.objects.filter(pk=film_id).update(certificate=assessment.certificate)
    score = build_score(film, assessment)
    score.genres = list(predict_genres(result for _, result in evidence.results))
    score.revision = CatalogueState.increment_score_revision()
    score.save()
    if any(source.findings.all() for source in film.sources.all()):
        queue_jobs([film.pk], Stage.MODERATION)
    if with_copies and film.other_copies:
        queue_jobs([copy.pk for copy in film.other_copies], Stage.LEVELS)
    if film.type == FilmType.SERIES:
        film.certificate = assessment.certificate
        digest = hashlib.blake2b(ascii(_to_series_copy(film, "")).encode(), digest_size=16).hexdigest()
        if Film.objects.filter(pk=film_id).exclude(signature=digest).update(signature=digest):
            queue_rescoring(film.episodes.values_list("pk", flat=True))


@transaction.atomic
def queue_rescoring(film_ids: Iterable[int]) -> None:
    """Queue the films for rescoring, and withhold them meanwhile.

    A stored score may be too lenient, and so may the catalogue entry that applies to a film without a score.
    """
    blank_inputs = build_catalogue_assessment().inputs.tobytes()
    for batch in batched(sorted(set(film_ids)), RESCORE_BATCH_SIZE, strict=False):
        score_ids = dict(Film.objects.filter(pk__in=batch).values_list("pk", "score"))
        queue_jobs(score_ids, Stage.LEVELS)
        scores = Score.objects.select_for_update().filter(film__in=batch, is_waiting=False).order_by("pk")
        outdated = list(scores.only("inputs"))
        unscored_ids = [film_id for film_id, score_id in score_ids.items() if score_id is None]
        if not outdated and not unscored_ids:
            continue
        revision = CatalogueState.increment_score_revision()
        for score in outdated:
            score.inputs = clear_sufficiency(np.frombuffer(score.inputs, VERDICT_INPUT_DTYPE)).tobytes()
            score.is_waiting, score.revision = True, revision
        Score.objects.bulk_update(outdated, ["inputs", "is_waiting", "revision"])
        blank_fields = {"status": AssessmentStatus.UNSCREENED, "inputs": blank_inputs, "is_waiting": True}
        insert_for_films(Score(revision=revision, **blank_fields), unscored_ids)


def queue_withheld_films(film_ids: Iterable[int]) -> None:
    """Queue those of the films that their files withhold. Call it when those files have left the library."""
    withheld = Score.objects.exclude(is_waiting=False, blockers=[]).values_list("film_id", flat=True)
    if removed_ids := set(film_ids):
        queue_rescoring(removed_ids.intersection(withheld))


def load_metadata_evidence(film: Film) -> FilmEvidence:
    """Return the evidence in `film`'s own row and its catalogue entry, without results or copies."""
    ambiguous_match = AmbiguousMatch.objects.filter(film=film, answered_at=None).first() if film.pk else None
    catalogue_film = film.original_copy or film
    candidates = ambiguous_match.candidates.all() if ambiguous_match else []
    return FilmEvidence(
        details=replace(film.details, certificate=film.file_certificate),
        edition=film.edition,
        video_length=film.video_length if film.directory else None,
        has_files=film.directory is not None,
        is_recording=film.is_recording,
        is_episode=film.type == FilmType.EPISODE,
        file_problems=film.problems if film.directory else (),
        catalogue=None if ambiguous_match else _load_entry(catalogue_film),
        has_nfo_reason=film.has_nfo_reason,
        is_match_certain=ambiguous_match is None,
        candidates=[_load_candidate_entry(candidate) for candidate in candidates],
        admin=AdminDecisions(
            film.admin_levels,
            film.overridden_floors,
            film.admin_certificate,
            film.overridden_certificate,
            film.waived_blockers,
            film.admin_topics,
            film.overridden_topics,
        ),
    )


def load_evidence(film: Film) -> FilmEvidence:
    """Return all the evidence for `film`, whose sources and their findings should be prefetched."""
    evidence, sources = load_metadata_evidence(film), film.sources.all()
    is_waiting = film.is_match_pending or any(source.has_unscreened_dialogue for source in sources)
    return replace(
        evidence,
        results=load_screening_results(film),
        unread_sources=[str(source) for source in sources if not source.status],
        is_waiting=film.directory is not None and is_waiting,
        flashing_checks=_load_flashing_checks(film),
        copies=[
            *(_to_other_copy(copy, film, is_certain=evidence.is_match_certain) for copy in film.other_copies),
            *([_to_series_copy(film.series, film.edition)] if film.series else []),
        ],
    )


def _to_series_copy(series: Film, edition: str) -> OtherCopy:
    """Return the evidence that an episode of `edition` inherits from `series`."""
    return OtherCopy(
        edition,
        series.certificate,
        admin_levels=series.admin_levels,
        facts=series.active_nfo_facts,
        admin_topics=series.admin_topics,
    )


def _load_entry(film: Film) -> CatalogueEntry:
    """A film that has been removed from the catalogue keeps its certificate and runtime."""
    return load_catalogue_entry(film.imdb_id) or CatalogueEntry(
        film.catalogue_certificate, film.catalogue_runtime
    )


def _load_candidate_entry(candidate: Film) -> CatalogueEntry:
    entry = _load_entry(candidate)
    return replace(entry, certificate=get_strictest_certificate(candidate.certificate, entry.certificate))


def _to_other_copy(copy: Film, film: Film, is_certain: bool) -> OtherCopy:
    """`is_certain` is False while `film` may be another film than `copy`."""
    certificate = get_strictest_certificate(copy.file_certificate, copy.admin_certificate)
    digests = {
        source.digest for source in copy.sources.all() if source.source_type == SourceType.SUBTITLES
    } - {""}
    return OtherCopy(
        copy.edition,
        certificate if is_certain else drop_lenient_certificate(certificate),
        [result for _, result in load_screening_results(copy)],
        copy.admin_levels,
        [str(source) for source in film.sources.all() if source.digest in digests],
        copy.active_nfo_facts,
        copy.admin_topics,
        _load_flashing_checks(copy),
    )


def _load_flashing_checks(film: Film) -> list[FlashingCheck]:
    return [
        FlashingCheck(
            str(source),
            SourceType(source.source_type),
            source.part_number,
            source.flashing_spans,
            source.flashing_result.get("problem", ""),
            is_pending=not source.has_flashing_result,
            is_present=bool(source.fingerprint and film.directory),
        )
        for source in film.sources.all()
        if source.source_type in CHECKED_SOURCE_TYPES
    ]


def lock_film(film_id: int) -> Film:
    """Lock the film's row until the transaction ends, to serialise workers, imports and moderation."""
    return Film.objects.select_for_update().get(pk=film_id)


def build_score(film: Film, assessment: Assessment) -> Score:
    """Return an unsaved `Score` for `assessment`."""
    return Score(
        film=film,
        version=get_score_version(),
        status=assessment.status,
        problems=list(assessment.problems),
        blockers=list(assessment.blockers),
        is_waiting=assessment.is_waiting,
        estimate=assessment.estimate and assessment.estimate.to_json(),
        estimated=assessment.estimated,
        topics=[finding.to_json() for finding in assessment.topics],
        descriptors=[[*item, item in assessment.nfo_descriptors] for item in assessment.descriptors],
        observations=assessment.observations.to_json(),
        inputs=assessment.inputs.tobytes(),
    )


def load_assessment(film: Film) -> Assessment:
    return load_assessments([film])[0]


def load_assessments(films: Sequence[Film]) -> list[Assessment]:
    """Return the assessment in the stored score of each of `films`.

    Without a score, a film that has no files gets the catalogue's assessment, and any other is unscreened.
    """
    # After a migration, `is_in_catalogue` is False until the import has created the missing scores.
    entries = load_catalogue_entries(
        film.imdb_id
        for film in films
        if not hasattr(film, "score") and film.is_in_catalogue and not film.directory
    )
    return [
        _parse_score(film)
        if hasattr(film, "score")
        else build_catalogue_assessment(
            replace(entries.get(film.imdb_id, EMPTY_CATALOGUE_ENTRY), certificate=film.certificate)
        )
        for film in films
    ]


def _parse_score(film: Film) -> Assessment:
    score = film.score
    is_from_nfo_by_descriptor = {
        Descriptor(Subject(subject), Intensity(intensity)): is_from_nfo
        for subject, intensity, is_from_nfo in score.descriptors
    }
    return Assessment(
        status=AssessmentStatus(score.status),
        problems=tuple(score.problems),
        estimate=LevelEstimate.from_json(score.estimate) if score.estimate else None,
        inputs=np.frombuffer(score.inputs, VERDICT_INPUT_DTYPE),
        estimated=score.estimated,
        certificate=film.certificate,
        blockers=tuple(score.blockers),
        is_waiting=score.is_waiting,
        topics=tuple(map(TopicFinding.from_json, score.topics)),
        descriptors=tuple(is_from_nfo_by_descriptor),
        nfo_descriptors=tuple(item for item, is_from_nfo in is_from_nfo_by_descriptor.items() if is_from_nfo),
        observations=Observations.from_json(score.observations),
    )


def load_screening_results(film: Film) -> list[NamedResult]:
    """Return the stored result of each screened source.

    A deleted file counts only while it has active findings.
    """
    results = [(source, source.to_screening_result()) for source in film.sources.all() if source.status]
    return [
        (str(source), result) for source, result in results if source.fingerprint or result.active_findings
    ]
