"""The film lists, search and the favourites picker."""

from typing import cast
from urllib.parse import urlencode

import numpy as np
from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from pydantic import ValidationError

from classifiers.levels.scale import MAX_LEVEL
from recommender.access.authentication import (
    CONTEXT_QUERY_PARAMS,
    READ_METHODS,
    WRITE_METHODS,
    allow_visitors,
    require_profile,
)
from recommender.access.context import AccessContext, unlock_group_context
from recommender.models import FilmType, Profile
from recommender.queries.decisions import find_near_miss_rows
from recommender.queries.film_cards import build_film_cards
from recommender.queries.film_lists import FilmFilters, FilmList, FilmListQuery, SortOrder, has_library
from recommender.services.ratings import STAR_VALUES, save_rating
from recommender.verdicts.explanation import get_level_label
from recommender.views.forms import render_bad_request

FILM_PAGE_SIZE = 36
LIST_HEADINGS = {
    FilmList.RECOMMENDED: "Recommended",
    FilmList.NOT_RECOMMENDED: "Not recommended",
    FilmList.UNSCREENED: "Not screened yet",
    FilmList.WATCHLIST: "Watchlist",
    FilmList.SEEN: "Seen",
    FilmList.NOT_INTERESTED: "Not interested",
    FilmList.ALL: "Search",
}
TYPE_CHOICES = ((FilmType.MOVIE, "Films"), (FilmType.SERIES, "Series"), (FilmType.EPISODE, "Episodes"))
ORDER_CHOICES = (
    (SortOrder.PERSONALISED, "Best match"),
    (SortOrder.SAFEST, "Mildest first"),
    (SortOrder.TITLE, "Title"),
    (SortOrder.NEWEST, "Newest first"),
)
LEVEL_CHOICES = tuple((level, f"{level}, {get_level_label(level)}") for level in range(MAX_LEVEL))
WITHHELD_LISTS = (FilmList.NOT_RECOMMENDED, FilmList.UNSCREENED)
PERSONAL_LISTS = (FilmList.WATCHLIST, FilmList.SEEN, FilmList.NOT_INTERESTED)
LIBRARY_LISTS = (FilmList.RECOMMENDED, *WITHHELD_LISTS)
"""The lists that by default show only owned films, if there are any."""
FILTER_LABELS = {"q": "The search", "year_from": "From year", "year_to": "To year", "minutes": "Length"}


@allow_visitors(READ_METHODS)
def show_film_list(request: HttpRequest, access: AccessContext, film_list: FilmList) -> HttpResponse:
    if film_list == FilmList.NOT_RECOMMENDED:
        access = unlock_group_context(access)
    has_owned_films = has_library(access)
    query_params = {name: value for name, value in request.GET.dict().items() if value}
    try:
        filters = FilmFilters.model_validate(
            {"owned": has_owned_films and film_list in LIBRARY_LISTS} | query_params
        )
    except ValidationError as error:
        problems = [
            f"{FILTER_LABELS.get(name := str(detail['loc'][0]), name.capitalize())}: {detail['msg']}."
            for detail in error.errors()
        ]
        return render_bad_request(request, " ".join(problems))
    list_query = FilmListQuery(access, filters)
    sorted_rows = list_query.get_sorted_rows(film_list)
    not_owned_count = list_query.count_films(film_list, owned_only=False) - len(sorted_rows)
    if access.is_group and film_list == FilmList.NOT_RECOMMENDED:
        near_miss_rows = find_near_miss_rows(access, filters.owned)
        sorted_rows, not_owned_count = sorted_rows[np.isin(sorted_rows, near_miss_rows)], 0
    page = Paginator(sorted_rows, FILM_PAGE_SIZE).get_page(request.GET.get("page"))
    rows = [int(row) for row in page.object_list]
    is_personalised = film_list == FilmList.RECOMMENDED and filters.order in (None, SortOrder.PERSONALISED)
    kept_params = {name: request.GET.getlist(name) for name in (*CONTEXT_QUERY_PARAMS, "owned", "q")}
    context = {
        "film_list": film_list,
        "heading": _get_heading(access, film_list),
        "tabs": [] if film_list == FilmList.ALL else _build_tabs(list_query, query_params),
        "filters": filters,
        "search_query": filters.q,
        "active_filters": filters.model_fields_set - {"q", "owned"},
        "clear_url": f"{request.path}?{urlencode(kept_params, doseq=True)}",
        "order_choices": ORDER_CHOICES,
        "level_choices": LEVEL_CHOICES,
        "has_series": bool(access.visible_mask[access.catalogue.metadata.episode_rows].any()),
        "type_choices": TYPE_CHOICES,
        "genres": list_query.list_genres(),
        "page": page,
        "cards": build_film_cards(
            access,
            rows,
            list_query.preferences.get_strong_reasons(rows, access.visible_mask) if is_personalised else None,
        ),
        "has_library": has_owned_films,
        "shows_owned": not filters.owned,
        "not_owned_count": not_owned_count,
        "unknown_counts": list_query.count_unknown_values(film_list),
    }
    return render(request, "film_list.html", context)


@require_profile(READ_METHODS, WRITE_METHODS)
def select_favourites(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Let a profile select films to rate five stars.

    Searching and saving submit the same form, and the query string preserves the selection between searches.
    """
    parameters = request.POST if request.method in WRITE_METHODS else request.GET
    query = parameters.get("q", "")[:200]
    film_ids = list({int(pk): None for pk in parameters.getlist("film") if pk.isdecimal() and len(pk) < 19})
    metadata = access.catalogue.metadata
    selected_rows = [
        row for row in metadata.find_rows(film_ids).tolist() if row >= 0 and access.visible_mask[row]
    ]
    selected_ids = metadata.ids[selected_rows].tolist()
    if request.method in READ_METHODS:
        # A search also finds the films that are rated or marked, which the recommendations exclude.
        rows = FilmListQuery(access, FilmFilters(q=query)).get_sorted_rows(
            FilmList.ALL if query else FilmList.RECOMMENDED
        )
        result_rows = rows[access.allowed_mask[rows]][:FILM_PAGE_SIZE].tolist()
        context = {
            "cards": build_film_cards(access, list(dict.fromkeys(selected_rows + result_rows))),
            "selected_ids": selected_ids,
            "query": query,
            "has_results": bool(result_rows),
        }
        return render(request, "favourites.html", context)
    if "find" in parameters:
        return redirect(reverse("favourites", query={"q": query, "film": selected_ids}))
    with transaction.atomic():
        for film_id in selected_ids:
            save_rating(cast(Profile, access.profile), film_id, STAR_VALUES[-1])
    if skipped_count := len(film_ids) - len(selected_ids):
        messages.warning(request, f"Not saved: {skipped_count} of the selected films cannot be found.")
    messages.success(
        request, "Your suggestions now follow your favourites." if selected_ids else "Nothing was picked."
    )
    return redirect("home")


def _build_tabs(list_query: FilmListQuery, query_params: dict[str, str]) -> list[tuple[str, str, int | None]]:
    """Return (URL name, heading, count of filtered films) for each list that the context may open."""
    access = list_query.access
    film_lists = [
        FilmList.RECOMMENDED,
        *WITHHELD_LISTS * (not access.locked),
        *PERSONAL_LISTS * bool(access.viewing_profiles),
    ]
    if access.is_group and not access.is_child_view:
        film_lists[1 : -len(PERSONAL_LISTS)] = [FilmList.NOT_RECOMMENDED]
    has_owned_films, tabs = has_library(access), []
    for film_list in film_lists:
        is_default = "owned" not in query_params
        owned_only = (
            has_owned_films and film_list in LIBRARY_LISTS if is_default else list_query.filters.owned
        )
        is_counted = not (access.is_group and film_list in WITHHELD_LISTS)
        count = list_query.count_films(film_list, owned_only) if is_counted else None
        tabs.append((film_list.value, _get_heading(access, film_list), count))
    return tabs


def _get_heading(access: AccessContext, film_list: FilmList) -> str:
    return (
        "Near misses"
        if access.is_group and film_list == FilmList.NOT_RECOMMENDED
        else LIST_HEADINGS[film_list]
    )
