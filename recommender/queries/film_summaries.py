"""Summarise films for an access context, and select example films that show what a limit means."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from django.db.models import Q, QuerySet, prefetch_related_objects

from classifiers.core.types import ContentCategory, ReviewStatus, ScreeningStatus, SourceType
from classifiers.genre.classifier import FilmGenres, choose_known_or_estimated_genres
from classifiers.levels.limits import LIMIT_PRESETS
from classifiers.levels.scale import CATEGORY_INDEX, LIMIT_COUNT
from recommender.access.context import AccessContext
from recommender.catalogue.scores import load_assessments
from recommender.catalogue.snapshot import CatalogueSnapshot
from recommender.library.film_files import SourceFile
from recommender.models import Film, Score, Source
from recommender.models.jobs import fetch_instances, fetch_rows, join_placeholders
from recommender.models.sources import USABLE_STATUSES
from recommender.queries.film_cards import (
    POSTER_ID_SQL,
    FeedbackValues,
    apply_override_to_name,
    fetch_viewer_feedback,
)
from recommender.queries.ranking import get_ranker
from recommender.queries.series import SeriesOverview, build_series_overview
from recommender.verdicts.assessment import Assessment
from recommender.verdicts.brief import BriefVerdict, build_brief_verdict
from recommender.verdicts.decision import ContentPolicy, Verdict, compute_verdicts

VIDEO_CONTENT_TYPES = {".mp4": "video/mp4", ".m4v": "video/mp4", ".mov": "video/mp4", ".webm": "video/webm"}
"""The MIME type of each file extension that browsers can play."""
VIDEO_CONTENT_TYPES |= {".mkv": "video/webm", ".ogv": "video/ogg"}
EXAMPLES_PER_LEVEL = 2
EXAMPLES_PER_PRESET = 3


@dataclass(frozen=True)
class FilmSummary:
    """A film with its verdict under one content policy, and the profile's feedback."""

    film: Film
    assessment: Assessment
    verdict: Verdict
    poster_id: int | None
    policy: ContentPolicy
    feedback: FeedbackValues | None = None
    ranking_reason: str = ""
    is_locked: bool = True
    """Whether lines, times, counts and tags must be hidden from the viewer."""
    overview: SeriesOverview | None = None
    """Set for a series, whose assessment and verdict are those of its representative episode."""

    @cached_property
    def brief(self) -> BriefVerdict:
        assessment = self.assessment
        brief = build_brief_verdict(self.verdict.name, assessment.inputs, assessment.certificate, self.policy)
        return self.overview.summarise_verdict(brief) if self.overview else brief

    @property
    def label(self) -> str:
        return self.brief.label

    @property
    def css_class(self) -> str:
        return self.brief.css_class

    @property
    def genres(self) -> FilmGenres:
        return choose_known_or_estimated_genres(
            self.film.genres, self.film.score.genres if hasattr(self.film, "score") else ()
        )

    @property
    def supported_age(self) -> int | None:
        """`verdict.age`, or None if the evidence could support no age below `ADULT_AGE`."""
        if self.overview and self.overview.allows_unscreened:
            return None
        estimate = self.assessment.estimate
        is_supported = estimate and estimate.sufficient and len(estimate.levels) == len(ContentCategory)
        return self.verdict.age if is_supported else None

    @property
    def known_levels(self) -> Mapping[ContentCategory, float]:
        return self.assessment.estimate.levels if self.assessment.estimate else {}

    @property
    def short_reason(self) -> str:
        """One plain sentence. `verdict.reason` also cites the evidence."""
        return self.brief.reason


def build_film_summaries(
    access: AccessContext, rows: list[int], reasons: list[str] | None = None
) -> list[FilmSummary]:
    """Return summaries of the visible films among the catalogue `rows`, with overrides and feedback applied.

    `reasons`, if given, holds the ranking reason for each of `rows`.
    """
    film_ids = access.catalogue.metadata.ids[rows].tolist()
    base_summaries = get_base_summaries(access.catalogue, access.policy, film_ids)
    feedback_by_film = fetch_viewer_feedback(access, film_ids)
    summaries = {
        index: FilmSummary(
            summary.film,
            summary.assessment,
            apply_override(summary.verdict, bool(access.allowed_mask[row]), access),
            summary.poster_id,
            summary.policy,
            feedback_by_film.get(pk),
            reasons[index] if reasons else "",
            access.locked,
        )
        for index, (row, pk) in enumerate(zip(rows, film_ids, strict=True))
        if (summary := base_summaries.get(pk)) and access.visible_mask[row]
    }
    series_mask = access.catalogue.metadata.series_mask
    return [
        _summarise_series(access, rows[index], summary) if series_mask[rows[index]] else summary
        for index, summary in summaries.items()
    ]


def _summarise_series(access: AccessContext, row: int, summary: FilmSummary) -> FilmSummary:
    overview = build_series_overview(access, row)
    episode_rows = [] if overview.representative_row is None else [overview.representative_row]
    for episode in build_film_summaries(access, episode_rows):
        reason = overview.format_reason(episode.verdict.reason)
        summary = replace(
            summary, assessment=episode.assessment, verdict=replace(episode.verdict, reason=reason)
        )
    return replace(summary, overview=overview)


def get_base_summaries(
    catalogue: CatalogueSnapshot, policy: ContentPolicy, film_ids: list[int]
) -> dict[int, FilmSummary]:
    """Return cached summaries by film id, without overrides or feedback. The caller must check visibility."""
    return catalogue.cache.get_or_compute_many(
        ("summaries", policy), film_ids, partial(_load_summaries, catalogue, policy)
    )


def get_film_summary(access: AccessContext, film_id: int) -> FilmSummary:
    """Return one film's summary, or raise Http404 if it is not visible."""
    return build_film_summaries(access, [access.get_row_or_404(film_id)])[0]


def get_visible_videos(access: AccessContext, film_id: int) -> QuerySet[Source]:
    """Return the film's screened videos that `access` may see.

    A locked context sees only fully screened, unflagged trailers of a film that its policy recommends.
    """
    row = access.get_row_or_404(film_id)
    videos = Source.objects.filter(film=film_id)
    if not access.locked:
        return videos.filter(
            source_type__in=[SourceType.TRAILER, SourceType.FEATURE], status__in=USABLE_STATUSES
        )
    if not access.verdicts.recommended_mask[row]:
        return videos.none()
    has_active_finding = Q(findings__review_status__in=[ReviewStatus.OPEN, ReviewStatus.CONFIRMED])
    return videos.filter(source_type=SourceType.TRAILER, status=ScreeningStatus.WHOLE).exclude(
        has_active_finding
    )


def list_playable_trailers(access: AccessContext, film_id: int) -> list[Source]:
    """Return the visible trailers that browsers can play and whose files are unchanged since screening."""
    trailers = get_visible_videos(access, film_id).filter(source_type=SourceType.TRAILER)
    return [
        trailer
        for trailer in trailers.defer("features")
        if Path(trailer.path).suffix.lower() in VIDEO_CONTENT_TYPES
        and SourceFile(SourceType.TRAILER, Path(trailer.path)).fingerprint == trailer.screened_fingerprint
    ]


def _load_summaries(
    catalogue: CatalogueSnapshot, policy: ContentPolicy, film_ids: list[int]
) -> dict[int, FilmSummary]:
    id_list = f"({join_placeholders(film_ids)})"
    scores = {score.pk: score for score in fetch_instances(Score, f"WHERE film_id IN {id_list}", *film_ids)}
    films = fetch_instances(Film, f"WHERE id IN {id_list}", *film_ids)
    for film in films:
        Score.film.field.remote_field.set_cached_value(film, scores.get(film.pk))
    prefetch_related_objects([film for film in films if film.series_id], "series")
    poster_sql = f"SELECT id, {POSTER_ID_SQL} FROM recommender_film film WHERE id IN {id_list}"
    poster_ids = dict(fetch_rows(poster_sql, *film_ids))
    assessments = list(map(_compact_assessment, films, load_assessments(films), strict=True))
    ages = catalogue.get_ages(catalogue.metadata.find_rows(film.pk for film in films))
    verdicts = compute_verdicts(assessments, policy, ages)
    return {
        film.pk: FilmSummary(film, assessment, verdict, poster_ids.get(film.pk), policy)
        for film, assessment, verdict in zip(films, assessments, verdicts, strict=True)
    }


def _compact_assessment(film: Film, assessment: Assessment) -> Assessment:
    """Return `assessment` without the estimate's JSON and signals, which no page shows, to save memory."""
    if assessment.estimate is None:
        return assessment
    if hasattr(film, "score"):
        del film.score.estimate
    return replace(assessment, estimate=replace(assessment.estimate, signals={}))


def apply_override(verdict: Verdict, is_allowed: bool, access: AccessContext) -> Verdict:
    """Return `verdict`, changed to "allowed" or "denied" if a parent's override contradicts it."""
    if apply_override_to_name(verdict.name, is_allowed, access.policy) == verdict.name:
        return verdict
    if is_allowed:
        reason = "A parent has allowed this film." + ("" if access.locked else f" {verdict.reason}")
        return replace(verdict, name="allowed", unsure=False, reason=reason)
    return replace(verdict, name="denied", unsure=False, reason="A parent has blocked this film.")


def select_example_titles(
    catalogue: CatalogueSnapshot,
) -> tuple[dict[ContentCategory, list[str]], dict[str, str]]:
    """Return example titles by category and level, and by preset.

    A preset's examples are films that it allows and the preceding, stricter preset withholds.
    """
    popular_rows = np.argsort(-get_ranker(catalogue).score_films([]), kind="stable")
    is_movie = ~(catalogue.metadata.series_mask | catalogue.metadata.episode_mask)
    popular_rows = popular_rows[(is_movie & catalogue.decision_inputs["sufficient"])[popular_rows]]

    def join_popular_titles(candidate_mask: np.ndarray, count: int) -> str:
        return "; ".join(
            catalogue.metadata.titles[row] for row in popular_rows[candidate_mask[popular_rows]][:count]
        )

    rounded_levels = np.floor(catalogue.decision_inputs["levels"] + 0.5)
    levels = {
        category: [
            join_popular_titles(rounded_levels[:, CATEGORY_INDEX[category]] == level, EXAMPLES_PER_LEVEL)
            for level in range(LIMIT_COUNT)
        ]
        for category in ContentCategory
    }
    presets, previous_allowed = {}, np.zeros(len(rounded_levels), bool)
    for name, limits in LIMIT_PRESETS.items():
        allowed = catalogue.get_verdicts(ContentPolicy(limits)).recommended_mask
        presets[name], previous_allowed = (
            join_popular_titles(allowed & ~previous_allowed, EXAMPLES_PER_PRESET),
            allowed,
        )
    return levels, presets
