"""Summarise a series by its episodes, as one access context sees them."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from recommender.access.context import AccessContext
from recommender.library.episode_names import SPECIALS_SEASON
from recommender.models import Film
from recommender.verdicts.brief import BriefVerdict


class SeriesOverview(NamedTuple):
    """The counts cover the episodes that have files. For a visitor or a locked profile, the visible ones."""

    episode_count: int
    allowed_count: int
    representative_row: int | None
    """The harshest allowed episode, or the mildest if none is allowed. A screened episode is preferred."""
    allows_unscreened: bool
    """Whether an allowed episode has no levels, in which case the representative's age is not the series'."""

    @property
    def is_partly_allowed(self) -> bool:
        return 0 < self.allowed_count < self.episode_count

    def summarise_verdict(self, episode_verdict: BriefVerdict) -> BriefVerdict:
        """Return the series' verdict, given that of its representative episode."""
        reason = self.format_reason(episode_verdict.reason)
        return (
            BriefVerdict("partly", False, reason)
            if self.is_partly_allowed
            else episode_verdict._replace(reason=reason)
        )

    def format_reason(self, episode_reason: str) -> str:
        """Return the series' reason, given that of its representative episode."""
        if self.is_partly_allowed:
            return f"Only {self.allowed_count} of its {self.episode_count} episodes may be watched."
        if not self.allowed_count and self.episode_count > 1:
            return f"None of its {self.episode_count} episodes may be watched. The mildest: {episode_reason}"
        return episode_reason


def list_visible_episode_rows(access: AccessContext, series_row: int) -> np.ndarray:
    rows = access.catalogue.metadata.list_episode_rows(series_row)
    return rows[access.visible_mask[rows]]


def build_series_overview(access: AccessContext, series_row: int) -> SeriesOverview:
    catalogue = access.catalogue
    # A parent in a locked group can play the whole series, so the hidden episodes must count.
    if access.profile and not access.is_child_view:
        rows = catalogue.metadata.list_episode_rows(series_row)
    else:
        rows = list_visible_episode_rows(access, series_row)
    allowed_rows = rows[access.allowed_mask[rows]]
    candidate_rows, sign = (allowed_rows, -1) if len(allowed_rows) else (rows, 1)

    def select_representative() -> int:
        inputs, ages = catalogue.decision_inputs[candidate_rows], catalogue.get_ages(candidate_rows)
        # An unscreened episode's age is NaN, which sorts last.
        return int(candidate_rows[np.lexsort([sign * np.nansum(inputs["levels"], axis=1), sign * ages])[0]])

    key = ("representative", sign, candidate_rows.tobytes())
    representative_row = catalogue.cache.get_or_compute(key, select_representative) if len(rows) else None
    allows_unscreened = not catalogue.decision_inputs["has_levels"][allowed_rows].all()
    return SeriesOverview(len(rows), len(allowed_rows), representative_row, allows_unscreened)


def sort_episode_rows(access: AccessContext, rows: np.ndarray) -> np.ndarray:
    """Sort episodes' `rows` by series, season and number. Specials and unnumbered episodes are last."""

    def list_sorted_rows() -> np.ndarray:
        fields = ("pk", "series", "season", "episode", "air_date", "search_key")
        episodes = sorted(
            Film.objects.exclude(series=None).values_list(*fields, named=True),
            key=lambda film: (
                (film.series, film.season == SPECIALS_SEASON, film.season or 0),
                (film.episode is None, film.episode or 0, str(film.air_date), film.search_key, film.pk),
            ),
        )
        return access.catalogue.metadata.find_rows(film.pk for film in episodes)

    sorted_rows = access.catalogue.cache.get_or_compute("episode order", list_sorted_rows)
    return sorted_rows[np.isin(sorted_rows, rows)]


def group_rows_by_season(access: AccessContext, series_row: int) -> dict[int | None, list[int]]:
    """Return the rows of the series' visible episodes in viewing order, by season."""
    metadata = access.catalogue.metadata
    rows = sort_episode_rows(access, list_visible_episode_rows(access, series_row)).tolist()
    seasons = dict(Film.objects.filter(series=int(metadata.ids[series_row])).values_list("pk", "season"))
    return {
        season: list(season_rows)
        for season, season_rows in groupby(rows, lambda row: seasons.get(int(metadata.ids[row])))
    }
