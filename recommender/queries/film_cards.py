"""Build the cards of film lists from the catalogue snapshot and two queries, without loading assessments."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from classifiers.core.types import ContentCategory
from recommender.access.context import AccessContext
from recommender.models import FeedbackMark
from recommender.models.jobs import fetch_rows, join_placeholders
from recommender.queries.series import SeriesOverview, build_series_overview
from recommender.verdicts.brief import BriefVerdict, build_brief_verdict, get_known_levels
from recommender.verdicts.decision import ContentPolicy

POSTER_ID_SQL = """
    COALESCE(
        (SELECT MAX(thumbnail.id) FROM recommender_source source
            JOIN recommender_thumbnail thumbnail ON thumbnail.poster_id = source.id
            WHERE source.film_id = COALESCE(film.series_id, film.id)),
        (SELECT MAX(id) FROM recommender_thumbnail WHERE film_id = COALESCE(film.series_id, film.id)))
"""
"""The thumbnail id of the poster of `film`. A poster file is preferred to a frame or a server's poster."""
CARD_SQL = f"""
    SELECT film.id, film.title, film.year, film.certificate, film.edition,
        series.title, film.season, film.episode, {POSTER_ID_SQL}
    FROM recommender_film film LEFT JOIN recommender_film series ON series.id = film.series_id
    WHERE film.id IN ({{}})
"""
"""Selects the fields of `CardFilm`."""
CARD_FEEDBACK_SQL = """
    SELECT film_id, stars, mark FROM recommender_userfeedback
    WHERE profile_id IN ({}) AND film_id IN ({}) ORDER BY mark
"""
MARK_LABELS = {
    FeedbackMark.WATCHLIST: "Watchlist",
    FeedbackMark.SEEN: "Seen",
    FeedbackMark.NOT_INTERESTED: "Not interested",
}


class CardFilm(NamedTuple):
    pk: int
    title: str
    year: int | None
    certificate: str
    edition: str
    series_title: str | None
    season: int | None
    episode: int | None
    poster_id: int | None


class FeedbackValues(NamedTuple):
    """The viewers' rating and mark for one film."""

    stars: float | None = None
    mark: str = ""
    """A `FeedbackMark`, such as watchlist or seen, or empty."""

    @property
    def is_seen(self) -> bool:
        return bool(self.stars) or self.mark == FeedbackMark.SEEN


@dataclass(frozen=True, slots=True)
class FilmCard:
    """What a list shows of one film in one access context. A series has its representative's values."""

    film: CardFilm
    is_owned: bool
    verdict_name: str
    supported_age: int | None
    """The film's age, or None if the evidence could support no age below `ADULT_AGE`."""
    known_levels: dict[ContentCategory, float]
    inputs: np.ndarray
    """One record of `VERDICT_INPUT_DTYPE`, shape (1,)."""
    certificate: str
    policy: ContentPolicy
    feedback: FeedbackValues
    ranking_reason: str = ""
    overview: SeriesOverview | None = None

    @property
    def poster_id(self) -> int | None:
        return self.film.poster_id

    @property
    def brief(self) -> BriefVerdict:
        brief = build_brief_verdict(self.verdict_name, self.inputs, self.certificate, self.policy)
        return self.overview.summarise_verdict(brief) if self.overview else brief


def build_film_cards(
    access: AccessContext, rows: list[int], reasons: list[str] | None = None
) -> list[FilmCard]:
    """Return cards for the visible films among the catalogue `rows`. `reasons` has one for each row."""
    catalogue, metadata = access.catalogue, access.catalogue.metadata
    reasons_by_row = dict(zip(rows, reasons, strict=True)) if reasons else {}
    if not (rows := [row for row in rows if access.visible_mask[row]]):
        return []
    overviews = {row: build_series_overview(access, row) for row in rows if metadata.series_mask[row]}
    judged_rows = [
        row if row not in overviews or (episode := overviews[row].representative_row) is None else episode
        for row in rows
    ]
    film_ids, judged_ids = metadata.ids[rows].tolist(), metadata.ids[judged_rows].tolist()
    unique_ids = {*film_ids, *judged_ids}
    films = {
        row[0]: CardFilm(*row)
        for row in fetch_rows(CARD_SQL.format(join_placeholders(unique_ids)), *unique_ids)
    }
    feedback_by_film = fetch_viewer_feedback(access, film_ids)
    inputs = catalogue.decision_inputs[judged_rows]
    has_age = [row not in overviews or not overviews[row].allows_unscreened for row in rows]
    ages = np.where(inputs["sufficient"] & has_age, catalogue.get_ages(judged_rows), np.nan).tolist()
    levels, names = inputs["levels"].tolist(), list_verdict_names(access, judged_rows)
    return [
        FilmCard(
            films[film_id],
            bool(metadata.owned_mask[row]),
            names[index],
            None if math.isnan(ages[index] + sum(levels[index])) else int(ages[index]),
            get_known_levels(levels[index]),
            inputs[index : index + 1],
            films[judged_id].certificate,
            access.policy,
            feedback_by_film.get(film_id) or FeedbackValues(),
            reasons_by_row.get(row, ""),
            overviews.get(row),
        )
        for index, (row, film_id, judged_id) in enumerate(zip(rows, film_ids, judged_ids, strict=True))
        if film_id in films and judged_id in films
    ]


def list_verdict_names(access: AccessContext, rows: list[int]) -> list[str]:
    """Return the `Verdict.name` of each of `rows`, with the viewers' overrides applied."""
    return [
        apply_override_to_name(
            get_policy_verdict_name(access, row), bool(access.allowed_mask[row]), access.policy
        )
        for row in rows
    ]


def get_policy_verdict_name(access: AccessContext, row: int) -> str:
    verdicts = access.verdicts
    if verdicts.recommended_mask[row]:
        return "recommended"
    return "not_recommended" if verdicts.withheld_mask[row] else "unscreened"


def apply_override_to_name(name: str, is_allowed: bool, policy: ContentPolicy) -> str:
    """Return the verdict `name`, or "allowed" or "denied" if `is_allowed` contradicts it."""
    is_allowed_by_policy = name == "recommended" or (name == "unscreened" and not policy.has_limits)
    return name if is_allowed_by_policy == is_allowed else "allowed" if is_allowed else "denied"


def fetch_viewer_feedback(access: AccessContext, film_ids: list[int]) -> dict[int, FeedbackValues]:
    """Return the viewing profiles' feedback by film id. A group has no stars, and any member's mark."""
    if not (profile_ids := [profile.pk for profile in access.viewing_profiles]) or not film_ids:
        return {}
    sql = CARD_FEEDBACK_SQL.format(join_placeholders(profile_ids), join_placeholders(film_ids))
    return {
        film_id: FeedbackValues(None if access.is_group else stars, mark)
        for film_id, stars, mark in fetch_rows(sql, *profile_ids, *film_ids)
    }
