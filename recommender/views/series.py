"""The series page: its episodes by season."""

from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest

from recommender.access.context import AccessContext
from recommender.library.episode_names import SPECIALS_SEASON
from recommender.models import Film
from recommender.queries.film_summaries import build_film_summaries
from recommender.queries.series import group_rows_by_season

EPISODE_PAGE_SIZE = 100
NO_SEASON_KEY = "other"
"""The `season` query parameter for the episodes that have no season."""


def build_series_context(request: HttpRequest, access: AccessContext, series: Film) -> dict[str, Any]:
    """Return the context of `series.html`, for the season in the query string or else the first."""
    row = access.get_row_or_404(series.pk)
    rows_by_season = group_rows_by_season(access, row)
    season_by_key = {NO_SEASON_KEY if season is None else str(season): season for season in rows_by_season}
    key = request.GET.get("season", "")
    key = key if key in season_by_key else next(iter(season_by_key), NO_SEASON_KEY)
    episode_rows = rows_by_season.get(season_by_key.get(key), [])
    page = Paginator(episode_rows, EPISODE_PAGE_SIZE).get_page(request.GET.get("page"))
    return {
        "seasons": {key: _format_season_name(season) for key, season in season_by_key.items()},
        "season": key,
        "page": page,
        "episodes": build_film_summaries(access, list(page.object_list)),
    }


def _format_season_name(season: int | None) -> str:
    if season is None:
        return "No season"
    return "Specials" if season == SPECIALS_SEASON else f"Season {season}"
