"""Match listed titles to films, and store them as a checklist. An uncertain match is left to the user."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from classifiers.catalogue.films import get_catalogue_film
from classifiers.core.errors import MatineeError
from classifiers.core.formatting import make_search_key
from recommender.catalogue.snapshot import get_catalogue_snapshot
from recommender.importers.contradictions import count_boards
from recommender.importers.matching import select_film
from recommender.importers.title_index import FilmTitleIndex, IndexedFilm
from recommender.library.labels import find_edition_markers
from recommender.library.title_lists import ListedTitle, parse_listed_title
from recommender.library.titles import Name, are_years_incompatible, split_titles
from recommender.models import Checklist, ChecklistEntry, Film, FilmType

MAX_CHECKLIST_COUNT = 200
"""For each account."""
RESUBMISSION_PERIOD = timedelta(minutes=1)
"""After this, the same titles create a new checklist: the stored one may be edited, or its matches stale."""
MIN_DISTINCTIVE_WORD_COUNT = 3
"""Without a year, a shorter alternative title needs confirmation: many films share such a title."""


class TitleMatch(NamedTuple):
    """At most one of `film_id` and `upload_id` is set. `candidate_ids` is set only if neither is."""

    film_id: int | None = None
    upload_id: int | None = None
    candidate_ids: tuple[int, ...] = ()


class ListedTitleMatcher:
    """Matches text to the catalogue, to the library's other films and series, and to an account's uploads."""

    def __init__(self, account: User) -> None:
        # Cached, because it takes seconds to index the titles of a large MovieLens import.
        self._titles = get_catalogue_snapshot().cache.get_or_compute("film title index", FilmTitleIndex)
        self._local_matches: dict[str, list[tuple[int | None, TitleMatch]]] = defaultdict(list)
        """(year, match) pairs by search key, for the titles that `FilmTitleIndex` finds only with a year."""
        self._series_ids: dict[str | None, int] = {}
        """By IMDb id."""
        films = Film.objects.filter(
            imdb_id=None, movielens_id=None, directory__isnull=False, original_copy=None, is_sample=False
        ).exclude(type=FilmType.EPISODE)
        for pk, key, year, external_ids in films.values_list("pk", "search_key", "year", "external_ids"):
            self._local_matches[key].append((year, TitleMatch(film_id=pk)))
            if "imdb" in external_ids:
                self._series_ids[external_ids["imdb"]] = pk
        for pk, title, year in account.uploaded_titles.values_list("pk", "title", "year"):
            self._local_matches[make_search_key(title)].append((year, TitleMatch(upload_id=pk)))
        self._local_matches.pop("", None)

    def match_text(self, text: str) -> TitleMatch:
        """Match a `ListedTitle.text`."""
        names, remainder = parse_listed_title(text)
        match = self._match_id(names) if names[0].imdb_id else self._match_names(names)
        return _to_ambiguous_match([match]) if find_edition_markers(remainder) else match

    def _match_id(self, names: list[Name]) -> TitleMatch:
        """Match by IMDb id, unless the title or the year contradicts it."""
        by_name = self._match_names(names)
        if film := self._titles.find_by_id("imdb_id", names[0].imdb_id):
            by_id = TitleMatch(film.pk)
            is_consistent = any(
                self._titles.has_title(film, name.title)
                and not are_years_incompatible(name.year, film.year)
                and self._is_standard_title(film, name.title)
                for name in names
            )
        else:
            by_id = TitleMatch(self._series_ids.get(names[0].imdb_id))
            is_consistent = by_id == by_name
        return by_id if is_consistent or not names[0].title else _to_ambiguous_match([by_id, by_name])

    def _match_names(self, names: list[Name]) -> TitleMatch:
        """Return the only match of any of `names`, or else all their candidates."""
        matches = list(dict.fromkeys(match for name in names for match in self._match_name(name)))
        certain_matches = [match for match in matches if not match.candidate_ids]
        candidate_ids = {pk for match in matches for pk in match.candidate_ids}
        if len(certain_matches) == 1 and candidate_ids <= {certain_matches[0].film_id}:
            return certain_matches[0]
        # With no match at all, the year may be wrong.
        namesakes = [] if matches else self._titles.find_similar([name.title for name in names])
        return _to_ambiguous_match([*matches, TitleMatch(candidate_ids=_sort_by_board_count(namesakes))])

    def _match_name(self, name: Name) -> list[TitleMatch]:
        years = [name.year] if name.year else []
        matches = [
            match if name.year in (None, year) else _to_ambiguous_match([match])
            for year, match in self._local_matches.get(make_search_key(name.title), ())
            if not are_years_incompatible(name.year, year)
        ]
        namesakes = self._titles.find_similar([name.title], years)
        if years:
            exact = [film for film in self._titles.find_by_title([name.title], years) if film.has_id]
        else:
            exact = self._titles.find_by_main_title(name.title)
        film = None
        if exact and (years or len(exact) == 1):
            film = select_film(self._titles, exact, [name.title], years)
        elif not years and len(namesakes) == 1 and _is_distinctive(name.title, namesakes[0]):
            film = namesakes[0]
        if film and self._is_standard_title(film, name.title):
            matches.append(TitleMatch(film.pk))
        else:
            matches.append(TitleMatch(candidate_ids=_sort_by_board_count({*exact, *namesakes})))
        return [match for match in matches if any(match)]

    def _is_standard_title(self, film: IndexedFilm, title: str) -> bool:
        """Return whether `title`, which matches `film`, adds neither an edition nor other bracketed text."""
        return make_search_key(title) == make_search_key(film.title) or (
            len(find_edition_markers(title)) <= len(find_edition_markers(film.title))
            and all(self._titles.has_title(film, other) for other in split_titles(title)[1])
        )


def _is_distinctive(title: str, film: IndexedFilm) -> bool:
    """Return whether `title` is long, or lacks only the "The" of the main title of `film`."""
    lacks_article = make_search_key(f"the {title}") == make_search_key(film.title)
    return lacks_article or len(title.split()) >= MIN_DISTINCTIVE_WORD_COUNT


def _sort_by_board_count(films: Iterable[IndexedFilm]) -> tuple[int, ...]:
    def get_sort_key(film: IndexedFilm) -> tuple[int, int]:
        entry = get_catalogue_film(film.imdb_id)
        return -count_boards(entry) if entry else 0, film.pk

    return tuple(film.pk for film in sorted(films, key=get_sort_key))


def _to_ambiguous_match(matches: Iterable[TitleMatch]) -> TitleMatch:
    film_ids = (pk for match in matches for pk in (match.film_id, *match.candidate_ids) if pk)
    return TitleMatch(candidate_ids=tuple(dict.fromkeys(film_ids)))


def create_checklist(checklist: Checklist, titles: list[ListedTitle]) -> Checklist:
    """Save `checklist` with one entry for each distinct film in `titles`, and return it.

    For a submission that is repeated within `RESUBMISSION_PERIOD`, return the stored checklist. Raise
    `MatineeError` at `MAX_CHECKLIST_COUNT`.
    """
    checklist.input_digest = hashlib.blake2b(ascii(titles).encode(), digest_size=16).hexdigest()
    matcher = ListedTitleMatcher(checklist.account)
    entries: dict[object, ChecklistEntry] = {}
    for title in titles:
        match = matcher.match_text(title.text)
        is_resolved = match.film_id or match.upload_id
        entry = entries.setdefault(
            match if is_resolved else title.text.casefold(),
            ChecklistEntry(checklist=checklist, text=title.text, **match._asdict()),
        )
        if title.note not in entry.note:
            entry.note = f"{entry.note} {title.note}".strip()
    with transaction.atomic():
        checklists = User.objects.select_for_update().get(pk=checklist.account_id).checklists
        fields = {name: getattr(checklist, name) for name in ("input_digest", "name", "profile", "age")}
        recent_checklists = checklists.filter(created_at__gt=timezone.now() - RESUBMISSION_PERIOD)
        if duplicate := recent_checklists.filter(**fields).first():
            return duplicate
        if checklists.count() >= MAX_CHECKLIST_COUNT:
            raise MatineeError(f"You have {MAX_CHECKLIST_COUNT} lists, which is the limit. Delete one first.")
        checklist.save()
        ChecklistEntry.objects.bulk_create(entries.values())
    return checklist


def rematch_entry(entry: ChecklistEntry, text: str) -> None:
    """Replace the text of `entry`, and match it again."""
    match = ListedTitleMatcher(entry.checklist.account).match_text(text)
    ChecklistEntry.objects.filter(pk=entry.pk).update(text=text, is_skipped=False, **match._asdict())
