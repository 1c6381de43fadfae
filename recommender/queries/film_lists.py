"""Select, filter and sort the lists of films. Pages and the API accept the same parameters."""

from enum import StrEnum
from typing import Annotated

import numpy as np
from ninja import Field, Schema

from classifiers.core.types import ContentCategory
from classifiers.levels.limits import ADULT_AGE, LIMIT_MARGIN, MIN_VIEWER_AGE
from classifiers.levels.scale import CATEGORY_INDEX, MAX_LEVEL
from recommender.access.context import AccessContext
from recommender.models import FeedbackMark, FilmType
from recommender.queries.ranking import UserPreferences, get_ranker, load_user_preferences
from recommender.queries.series import sort_episode_rows
from recommender.verdicts.explanation import CATEGORY_LABELS

LevelFilter = Annotated[int | None, Field(ge=0, le=MAX_LEVEL, description="The highest level")]
YearFilter = Annotated[int | None, Field(ge=1800, le=2200)]


class SortOrder(StrEnum):
    PERSONALISED = "taste"
    SAFEST = "safest"
    TITLE = "title"
    NEWEST = "newest"


class FilmFilters(Schema):
    """Film list filters. A film with an unknown year, runtime, age or level fails a filter on that field."""

    q: str = Field(
        default="", max_length=200, description="Words of the title; accents and typos are forgiven"
    )
    owned: bool = Field(default=False, description="Only films in the library")
    type: FilmType | None = Field(default=None, description="By default, films and series but no episodes")
    series_id: int | None = Field(default=None, description="Only this series' episodes, in viewing order")
    genre: str = ""
    year_from: YearFilter = None
    year_to: YearFilter = None
    minutes: int | None = Field(default=None, ge=1, le=10_000, description="The longest runtime")
    age: int | None = Field(
        default=None, ge=MIN_VIEWER_AGE, le=ADULT_AGE, description="Only films whose `age` is at most this"
    )
    violence: LevelFilter = None
    language: LevelFilter = None
    fright: LevelFilter = None
    sex: LevelFilter = None
    substances: LevelFilter = None
    order: SortOrder | None = None

    @property
    def levels(self) -> dict[ContentCategory, int | None]:
        """The maximum level for each content category, or None if it is not filtered."""
        return {category: getattr(self, category) for category in ContentCategory}


class FilmList(StrEnum):
    """The film lists that the site shows as tabs, and `ALL` for search."""

    RECOMMENDED = "recommended"
    NOT_RECOMMENDED = "not_recommended"
    UNSCREENED = "unscreened"
    ALL = "all"
    WATCHLIST = "watchlist"
    SEEN = "seen"
    NOT_INTERESTED = "unwanted"


class FilmListQuery:
    """Evaluates film lists for one access context and one set of filters. Masks have shape (films,)."""

    def __init__(
        self, access: AccessContext, filters: FilmFilters, preferences: UserPreferences | None = None
    ) -> None:
        self.access = access
        self.filters = filters
        self.preferences = preferences or load_user_preferences(access)
        self.metadata = access.catalogue.metadata
        self.cache = access.catalogue.cache
        self.search_distances = (
            self.cache.get_or_compute(("search distances", filters.q), self._compute_search_distances)
            if filters.q
            else None
        )
        self._selection_mask = access.visible_mask & self._build_selection_mask()
        self.catalogue_filter_mask = self._selection_mask & self._build_range_mask()
        self.filter_mask = (
            self.catalogue_filter_mask & self.metadata.owned_mask
            if filters.owned
            else self.catalogue_filter_mask
        )

    def count_films(self, film_list: FilmList, owned_only: bool) -> int:
        """Return how many films of `film_list` pass the filters, with `owned_only` as the `owned` filter."""
        mask = self.catalogue_filter_mask & self._build_membership_mask(film_list)
        return int(np.count_nonzero(mask & self.metadata.owned_mask if owned_only else mask))

    def count_unknown_values(self, film_list: FilmList) -> dict[str, int]:
        """Return, by the name of a filtered field, how many films of `film_list` have no value for it."""
        filters, metadata, catalogue = self.filters, self.metadata, self.access.catalogue
        columns = {}
        if filters.year_from or filters.year_to:
            columns["year"] = metadata.years
        if filters.minutes:
            columns["length"] = metadata.runtimes
        if filters.age:
            columns["age"] = catalogue.get_ages()
        for category, max_level in filters.levels.items():
            if max_level is not None:
                levels = catalogue.decision_inputs["levels"][:, CATEGORY_INDEX[category]]
                columns[f"level of {CATEGORY_LABELS[category]}"] = levels
        if not columns:
            return {}
        excluded = self._selection_mask & ~self.catalogue_filter_mask & self._build_membership_mask(film_list)
        if filters.owned:
            excluded &= metadata.owned_mask
        counts = {name: int(np.isnan(values[excluded]).sum()) for name, values in columns.items()}
        return {name: count for name, count in counts.items() if count}

    def get_sorted_rows(self, film_list: FilmList) -> np.ndarray:
        """Return the catalogue rows of `film_list` in display order. Ties are broken by fuzzy score."""
        order = self.filters.order or (
            SortOrder.SAFEST if film_list == FilmList.NOT_RECOMMENDED else SortOrder.PERSONALISED
        )
        key = (order, self.access.policy, self.preferences if order == SortOrder.PERSONALISED else None)
        rows = self.cache.get_or_compute(key, lambda: self._sort_all_rows(order))
        rows = rows.compress((self.filter_mask & self._build_membership_mask(film_list)).take(rows))
        if self.filters.series_id is not None and not self.filters.order:
            return sort_episode_rows(self.access, rows)
        return (
            rows
            if self.search_distances is None or self.filters.order
            else _sort_rows_by(rows, self.search_distances)
        )

    def list_genres(self) -> tuple[str, ...]:
        """Return the genres that have a visible film, which with the `owned` filter must be owned."""
        genres, visible = self.access.catalogue.genres.rows_by_genre, self.access.visible_mask
        if self.filters.owned:
            visible = visible & self.metadata.owned_mask
        return self.cache.get_or_compute(
            ("genres", np.packbits(visible).tobytes()),
            lambda: tuple(name for name, rows in genres.items() if visible[rows].any()),
        )

    def get_ranking_reasons(self, rows: list[int]) -> list[str]:
        return self.preferences.get_ranking_reasons(rows, self.access.visible_mask)

    def _sort_all_rows(self, order: SortOrder) -> np.ndarray:
        if order == SortOrder.TITLE:
            return self.metadata.title_index.alphabetical_rows
        rows = self.access.verdicts.safest_first_rows
        if order == SortOrder.SAFEST:
            return rows
        values = self.preferences.compute_scores() if order == SortOrder.PERSONALISED else self.metadata.years
        return _sort_rows_by(rows, -values).astype(np.int32)

    def _compute_search_distances(self) -> np.ndarray:
        return self.metadata.compute_search_distances(self.filters.q).astype(np.float32)

    def _build_membership_mask(self, film_list: FilmList) -> np.ndarray:
        allowed_mask = self.access.allowed_mask
        verdicts = self.access.verdicts
        preferences = self.preferences
        unscreened = ~verdicts.recommended_mask & ~verdicts.withheld_mask
        match film_list:
            case FilmList.RECOMMENDED:
                return allowed_mask & ~(
                    preferences.rated_mask
                    | preferences.masks_by_mark[FeedbackMark.SEEN]
                    | preferences.masks_by_mark[FeedbackMark.NOT_INTERESTED]
                )
            case FilmList.NOT_RECOMMENDED:
                return ~allowed_mask & ~unscreened
            case FilmList.UNSCREENED:
                return unscreened
            case FilmList.SEEN:
                return preferences.rated_mask | preferences.masks_by_mark[FeedbackMark.SEEN]
            case FilmList.ALL:
                return self.access.visible_mask
        return preferences.masks_by_mark[FeedbackMark(film_list)]

    def _build_selection_mask(self) -> np.ndarray:
        filters = self.filters
        filter_mask = self._build_type_mask()
        if self.search_distances is not None:
            filter_mask &= np.isfinite(self.search_distances)
        if filters.genre:
            in_genre = np.zeros_like(filter_mask)
            in_genre[self.access.catalogue.genres.rows_by_genre.get(filters.genre, [])] = True
            filter_mask &= in_genre
        return filter_mask

    def _build_range_mask(self) -> np.ndarray:
        """Return which films pass the filters on numeric fields."""
        filters, metadata = self.filters, self.metadata
        filter_mask = np.ones(len(metadata.ids), bool)
        if filters.year_from:
            filter_mask &= metadata.years >= filters.year_from
        if filters.year_to:
            filter_mask &= metadata.years <= filters.year_to
        if filters.model_fields_set.isdisjoint({"minutes", "age", *ContentCategory}):
            return filter_mask
        # A series passes if an allowed episode does, or any episode if none is allowed.
        allowed_mask = self.access.allowed_mask
        relevant_mask = allowed_mask | ~metadata.expand_to_episodes(allowed_mask)
        content_mask = self._build_content_mask()
        series_mask = metadata.reduce_to_series(content_mask & relevant_mask)
        return filter_mask & np.where(metadata.series_mask, series_mask, content_mask)

    def _build_type_mask(self) -> np.ndarray:
        filters, metadata = self.filters, self.metadata
        masks = {
            FilmType.MOVIE: ~(metadata.series_mask | metadata.episode_mask),
            FilmType.SERIES: metadata.series_mask & metadata.has_files_mask,
            FilmType.EPISODE: metadata.episode_mask & metadata.has_files_mask,
        }
        if filters.series_id is not None:
            episode_mask = metadata.expand_to_episodes(metadata.build_mask([filters.series_id]))
            return episode_mask & masks[filters.type or FilmType.EPISODE]
        return masks[filters.type] if filters.type else masks[FilmType.MOVIE] | masks[FilmType.SERIES]

    def _build_content_mask(self) -> np.ndarray:
        filters, metadata = self.filters, self.metadata
        filter_mask = np.ones(len(metadata.ids), bool)
        if filters.minutes:
            filter_mask &= metadata.runtimes < (filters.minutes + 1) * 60
        if filters.age:
            filter_mask &= self.access.catalogue.get_ages() <= filters.age
        for category, max_level in filters.levels.items():
            if max_level is not None:
                filter_mask &= (
                    self.access.catalogue.decision_inputs["levels"][:, CATEGORY_INDEX[category]]
                    < max_level + LIMIT_MARGIN
                )
        return filter_mask


def find_similar_rows(access: AccessContext, row: int, count: int, owned_only: bool) -> list[int]:
    """Return the rows of the `count` allowed films or series that are most similar to the one at `row`.

    An episode is represented by its series.
    """
    metadata = access.catalogue.metadata
    row = int(next(iter(metadata.episode_series_rows[metadata.episode_rows == row]), row))
    candidate_mask = access.allowed_mask & ~metadata.episode_mask
    if owned_only:
        candidate_mask &= metadata.owned_mask
    candidate_mask[row] = False

    def find_nearest_rows() -> list[int]:
        ranker = get_ranker(access.catalogue)
        if owned_only:
            # A small library may have fewer than `count` related films.
            return list(ranker.find_close_films(row, candidate_mask)[:count].tolist())
        rows = np.flatnonzero(candidate_mask)
        similarities = ranker.score_similar_films(row)
        nearest = rows[np.argpartition(-similarities[rows], count)[:count]] if len(rows) > count else rows
        return _sort_rows_by(nearest, -similarities).tolist()

    return access.catalogue.cache.get_or_compute(
        ("similar", row, count, np.packbits(candidate_mask).tobytes()), find_nearest_rows
    )


def has_library(access: AccessContext) -> bool:
    """Return whether any owned film is visible to `access`."""
    return bool((access.catalogue.metadata.owned_mask & access.visible_mask).any())


def _sort_rows_by(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    return rows[np.argsort(values[rows], kind="stable")]
