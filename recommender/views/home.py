"""The home page: who is watching, and shelves of films for them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from classifiers.levels.limits import LIMIT_PRESETS
from recommender.access.authentication import READ_METHODS, allow_visitors, build_page_context
from recommender.access.context import AccessContext
from recommender.catalogue.snapshot import CatalogueSnapshot
from recommender.models.jobs import fetch_rows
from recommender.queries.decisions import get_newest_rows
from recommender.queries.film_cards import build_film_cards
from recommender.queries.film_lists import FilmFilters, FilmList, FilmListQuery, has_library
from recommender.queries.ranking import find_liked_film_shelves

SHELF_SIZE = 12
LIKED_SHELF_COUNT = 2
GENRE_SHELF_COUNT = 2
MIN_GENRE_SHELF_SIZE = 6
MAX_GENRE_CANDIDATES = 300
"""Genre shelves take their films from this many of the best recommendations."""
JOB_STATES_SQL = """
    SELECT EXISTS (SELECT 1 FROM recommender_job WHERE error = ''),
        EXISTS (SELECT 1 FROM recommender_job WHERE error <> '')
"""


@dataclass(frozen=True)
class Shelf:
    """A titled row of films."""

    slug: str
    title: str
    rows: list[int]
    url: str = ""
    """The list that continues the shelf, if there is one."""


@allow_visitors(READ_METHODS)
def show_home(request: HttpRequest, access: AccessContext) -> HttpResponse:
    list_query = FilmListQuery(access, FilmFilters())
    has_owned_films = has_library(access)
    link_params = dict(build_page_context(request)["context_params"].lists())
    shelves = [shelf for shelf in _list_shelves(list_query, has_owned_films, link_params) if shelf.rows]
    rows = list({row for shelf in shelves for row in shelf.rows})
    cards = {card.film.pk: card for card in build_film_cards(access, rows)}
    film_ids = access.catalogue.metadata.ids
    ((has_pending_jobs, has_failed_jobs),) = fetch_rows(JOB_STATES_SQL)
    context = {
        "shelves": [
            (shelf, [cards[pk] for pk in film_ids[shelf.rows].tolist() if pk in cards]) for shelf in shelves
        ],
        "has_library": has_owned_films,
        "has_no_ratings": access.profile and not access.view_as_name and not list_query.preferences.histories,
        "has_pending_jobs": has_pending_jobs,
        "has_failed_jobs": has_failed_jobs,
        "presets": [name for name, limits in LIMIT_PRESETS.items() if not limits.unlimited],
    }
    return render(request, "home.html", context)


def _list_shelves(
    list_query: FilmListQuery, has_owned_films: bool, link_params: dict[str, Any]
) -> list[Shelf]:
    access, metadata = list_query.access, list_query.metadata

    def build_url(route_name: str, **parameters: object) -> str:
        return reverse(route_name, query=link_params | parameters)

    recommended = list_query.get_sorted_rows(FilmList.RECOMMENDED)
    is_owned = metadata.owned_mask[recommended]
    available = recommended[is_owned] if has_owned_films else recommended
    watchlist = list_query.get_sorted_rows(FilmList.WATCHLIST)
    newest = get_newest_rows(access.catalogue)
    series = available[metadata.series_mask[available]]
    shelves = [
        Shelf("tonight", "Tonight’s picks", _take_shelf(available), build_url("recommended")),
        Shelf("new", "New in the library", _take_shelf(newest[access.allowed_mask[newest]])),
        Shelf(
            "watchlist",
            "Watchlist",
            _take_shelf(watchlist[access.allowed_mask[watchlist]]),
            build_url("watchlist"),
        ),
        *_list_liked_shelves(list_query, has_owned_films),
        Shelf("series", "Series", _take_shelf(series), build_url("recommended", type="series")),
    ]
    rows_by_genre = _select_genre_rows(access.catalogue, available[SHELF_SIZE:MAX_GENRE_CANDIDATES].tolist())
    shelves += [
        Shelf(f"genre{index}", genre, rows, build_url("recommended", genre=genre))
        for index, (genre, rows) in enumerate(rows_by_genre.items())
    ]
    if has_owned_films and not access.is_child_view:
        url = build_url("recommended", owned=0)
        shelves.append(
            Shelf("catalogue", "Worth adding to the library", _take_shelf(recommended[~is_owned]), url)
        )
    return shelves


def _list_liked_shelves(list_query: FilmListQuery, owned_only: bool) -> list[Shelf]:
    access, titles = list_query.access, list_query.metadata.titles
    viewer = "one of you" if access.is_group else access.view_as_name or "you"
    pairs = find_liked_film_shelves(access, list_query.preferences, LIKED_SHELF_COUNT, SHELF_SIZE, owned_only)
    return [Shelf(f"liked{row}", f"Because {viewer} liked {titles[row]}", rows) for row, rows in pairs]


def _take_shelf(rows: np.ndarray) -> list[int]:
    return rows[:SHELF_SIZE].tolist()


def _select_genre_rows(catalogue: CatalogueSnapshot, rows: list[int]) -> dict[str, list[int]]:
    """Return shelves by genre that share no film of `rows`. The genres rotate daily."""
    rows_by_genre: dict[str, list[int]] = {}
    for row in rows:
        for genre in catalogue.genres.genres_by_row[row]:
            rows_by_genre.setdefault(genre, []).append(row)
    genres = sorted(genre for genre, members in rows_by_genre.items() if len(members) >= MIN_GENRE_SHELF_SIZE)
    offset = timezone.localdate().toordinal() * GENRE_SHELF_COUNT % max(len(genres), 1)
    shelves: dict[str, list[int]] = {}
    shown_rows: set[int] = set()
    for genre in genres[offset:] + genres[:offset]:
        members = [row for row in rows_by_genre[genre] if row not in shown_rows][:SHELF_SIZE]
        if len(members) >= MIN_GENRE_SHELF_SIZE and len(shelves) < GENRE_SHELF_COUNT:
            shelves[genre] = members
            shown_rows.update(members)
    return shelves
