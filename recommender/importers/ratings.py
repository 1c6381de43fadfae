"""Import ratings: one user's IMDb, Letterboxd or MovieLens export, or a whole MovieLens data set."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path

from django.db import connection, transaction
from tqdm import tqdm

from classifiers.core.errors import MatineeError, UnreadableFileError
from classifiers.core.files import TableRow, read_table
from classifiers.ranking.rating_files import MAX_BYTES, RatingFile, RatingRow, read_ratings
from recommender.importers.matching import get_unidentified_films, invalidate_matches, select_film
from recommender.importers.summary import ImportSummary
from recommender.importers.title_index import FilmTitleIndex
from recommender.jobs import queue_retraining
from recommender.library.titles import (
    format_film_name,
    make_search_key,
    parse_film_name,
    replace_unprintable_characters,
)
from recommender.models import (
    CatalogueState,
    FeedbackMark,
    Film,
    Profile,
    Rating,
    UnmatchedRating,
    UserFeedback,
)

MAX_TITLE_LENGTH = 200
MAX_MESSAGE_LENGTH = 400


@dataclass(frozen=True)
class RatingMatches:
    ratings: dict[int, RatingRow]
    """Keyed by film id."""
    marks: dict[int, str]
    """Keyed by film id. A film that is both watched and on the watchlist has the watchlist mark."""
    unmatched: list[tuple[RatingRow, str]]
    """The rows that match no single film, each with its message."""
    unreadable: list[str]

    @property
    def skipped(self) -> list[str]:
        return [*self.unreadable, *(message for _, message in self.unmatched)]


class RatingMatcher:
    """Matches rating rows to films by id, or else by exact title and year. Ambiguous rows are skipped."""

    def __init__(self) -> None:
        self.titles = FilmTitleIndex()

    def match_rows(self, file: RatingFile) -> RatingMatches:
        matches = RatingMatches({}, {}, [], file.skipped)
        rated_names = {(row.title, row.year) for row in file.rows if not row.mark}
        for row in sorted(file.rows, key=lambda row: (row.mark == FeedbackMark.WATCHLIST, row.time or 0)):
            if row.mark == FeedbackMark.SEEN and (row.title, row.year) in rated_names:
                continue  # A rating implies the mark.
            films = self._find_candidates(row)
            if len(films) != 1:
                name = format_film_name(row.title or str(row.imdb_id or row.movielens_id), row.year)
                cause = "several films have this title and year" if films else "it is not in the catalogue"
                message = replace_unprintable_characters(f"{row.location}: {name}: {cause}")
                matches.unmatched.append((row, message))
            elif row.mark:
                matches.marks[films.pop()] = row.mark
            else:
                matches.ratings[films.pop()] = row
        return matches

    def _find_candidates(self, row: RatingRow) -> set[int]:
        """Return the ids of the films that `row` may mean."""
        ids = {"imdb_id": row.imdb_id, "movielens_id": row.movielens_id}
        for field, value in ids.items():
            if (film := self.titles.find_by_id(field, value)) and not film.is_sample:
                return {film.pk}
        names = [parse_film_name(title).title for title in (row.title, row.original_title) if title]
        title_matches = self.titles.find_by_title(names, [row.year])
        identified = [film for film in title_matches if film.imdb_id]
        # A namesake with another id is another film.
        if row.imdb_id or not (identified and row.year):
            return {film.pk for film in title_matches if not film.imdb_id}
        if selected := select_film(self.titles, identified, names, [row.year]):
            return {selected.pk}
        return {film.pk for film in (*identified, *self.titles.find_similar(names, [row.year]))}


def read_rating_file(path: Path) -> RatingFile:
    try:
        with path.open("rb") as file:
            return read_ratings(file.read(MAX_BYTES + 1), path.name)
    except OSError as error:
        raise UnreadableFileError((error.strerror or str(error)).lower()) from error


@transaction.atomic
def import_ratings(file: RatingFile, profile: Profile) -> ImportSummary:
    """Store the ratings and marks in `file` for `profile`, and the skipped rows for manual matching."""
    matches = RatingMatcher().match_rows(file)
    summary = ImportSummary("ratings", skipped=matches.skipped, notes=list(file.notes))
    _store_feedback(profile, matches.ratings, matches.marks, summary)
    # The skipped rows of another kind of table remain, so that the tables can be imported one at a time.
    profile.unmatched_ratings.filter(mark__in={row.mark for row in file.rows} or {""}).delete()
    profile.unmatched_ratings.filter(title="").delete()
    unmatched_ratings = [
        UnmatchedRating(
            profile=profile,
            message=message[:MAX_MESSAGE_LENGTH],
            title=replace_unprintable_characters(row.title[:MAX_TITLE_LENGTH]),
            year=row.year,
            stars=row.stars,
            timestamp=row.time,
            mark=row.mark,
        )
        for row, message in matches.unmatched
    ]
    unmatched_ratings += [
        UnmatchedRating(profile=profile, message=replace_unprintable_characters(message))
        for message in matches.unreadable
    ]
    UnmatchedRating.objects.bulk_create(unmatched_ratings, 500)
    return summary


@transaction.atomic
def resolve_unmatched_rating(entry: UnmatchedRating, film_id: int) -> bool:
    """Import `entry` as `film_id`, and delete it. Return False if the film's feedback is unchanged."""
    summary = ImportSummary("ratings")
    if entry.delete()[0]:
        row = RatingRow("", entry.title, "", entry.year, None, None, entry.stars, entry.timestamp)
        ratings, marks = ({}, {film_id: entry.mark}) if entry.mark else ({film_id: row}, {})
        _store_feedback(entry.profile, ratings, marks, summary)
    return bool(summary.added or summary.changed)


def _store_feedback(
    profile: Profile, ratings: dict[int, RatingRow], marks: dict[int, str], summary: ImportSummary
) -> None:
    """Merge `ratings` and `marks`, both keyed by film id, into the feedback of `profile`.

    The later rating wins, and an undated one counts as older. A stored mark is kept, except that a new
    rating removes the film from the watchlist. A film with a stored rating is not added to the watchlist.
    """
    stored = {feedback.film_id: feedback for feedback in profile.feedback_entries.select_for_update()}
    changed_entries = []
    for film_id in ratings | marks:
        previous = stored.get(film_id) or UserFeedback()
        stars, timestamp, mark = previous.stars, previous.timestamp, previous.mark
        if not mark and not (stars and marks.get(film_id) == FeedbackMark.WATCHLIST):
            mark = marks.get(film_id, "")
        row = ratings.get(film_id)
        if row and (stars is None or (stars != row.stars and (row.time or 0) >= (timestamp or 0))):
            stars, timestamp = row.stars, row.time
            if mark == FeedbackMark.WATCHLIST:
                mark = marks.get(film_id, "")
        is_changed = (stars, mark) != (previous.stars, previous.mark)
        summary.count_item(is_new=previous.stars is None if row else not previous.mark, is_changed=is_changed)
        if is_changed:
            changed_entries.append(
                UserFeedback(profile=profile, film_id=film_id, stars=stars, timestamp=timestamp, mark=mark)
            )
    UserFeedback.objects.bulk_create(
        changed_entries,
        500,
        update_conflicts=True,
        unique_fields=["profile", "film"],
        update_fields=["stars", "timestamp", "mark"],
    )
    if ratings and changed_entries:
        queue_retraining()


RATING_BATCH_SIZE = 20_000
RATERS_PER_QUERY = 500
NO_GENRES = "(no genres listed)"
_WHOLE_NUMBER = re.compile(r"(\d{1,10})(?:\.0+)?")
MAX_ID = 2**31 - 1
MOVIELENS_FILM_FIELDS = (
    "movielens_id",
    "imdb_id",
    "tmdb_id",
    "title",
    "search_key",
    "year",
    "aliases",
    "genres",
)

# Raw SQL: `bulk_create` takes six times as long (1.2 s against 0.2 s for 18,000 rows on SQLite).
_UPSERT = f"""
    INSERT INTO {Rating._meta.db_table} (movielens_user_id, film_id, stars, timestamp)
    VALUES (%s, %s, %s, %s)
    ON CONFLICT (movielens_user_id, film_id)
    DO UPDATE SET stars = excluded.stars, timestamp = excluded.timestamp
"""


def import_movielens(directory: Path) -> list[ImportSummary]:
    """Import the data set in `directory`, and return the summaries for films and ratings."""
    if not (directory / "movies.csv").is_file():
        raise MatineeError(
            f"{directory} has no movies.csv. Give the directory of an unpacked MovieLens data set."
        )
    films, ratings = ImportSummary("films"), ImportSummary("ratings")
    path = directory / "ratings.csv"
    rows = (
        _read_rows(path, {"userid", "movieid", "rating", "timestamp"}, ratings) if path.exists() else iter(())
    )
    first_rows = list(islice(rows, 1))  # Validates the header before anything is stored.
    valid_ratings = _parse_ratings(chain(first_rows, rows), _import_films(directory, films), ratings)
    with tqdm(desc="Importing", unit=" ratings", delay=2) as progress_bar:
        while batch := list(islice(valid_ratings, RATING_BATCH_SIZE)):
            _store_ratings(batch, ratings)
            progress_bar.update(len(batch))
    return [films, ratings]


def _read_rows(path: Path, required: set[str], summary: ImportSummary) -> Iterator[tuple[str, TableRow]]:
    malformed: list[str] = []
    try:
        for line, row in read_table(path, required, malformed):
            yield f"{path.name} line {line}", row
    except UnreadableFileError as error:
        raise MatineeError(f"{path}: {error}") from error
    summary.skipped += [f"{path.name} {message}" for message in malformed]


def _parse_integer(row: TableRow, column: str, max_value: int = MAX_ID) -> int:
    match = _WHOLE_NUMBER.fullmatch(row[column])
    if not match or int(match[1]) > max_value:
        raise ValueError(f"{column} is {row[column]!r}, not a whole number")
    return int(match[1])


def _read_links(directory: Path, summary: ImportSummary) -> tuple[dict[int, str], dict[int, int]]:
    """Return the IMDb ids and the TMDB ids, each keyed by MovieLens id."""
    links, tmdb_ids = {}, {}
    if (directory / "links.csv").exists():
        for location, row in _read_rows(directory / "links.csv", {"movieid", "imdbid"}, summary):
            row["imdbid"] = row["imdbid"].removeprefix("tt")
            try:
                if row["imdbid"]:
                    links[_parse_integer(row, "movieid")] = f"tt{_parse_integer(row, 'imdbid'):07d}"
                if row.get("tmdbid"):
                    tmdb_ids[_parse_integer(row, "movieid")] = _parse_integer(row, "tmdbid")
            except ValueError as error:
                summary.skipped.append(f"{location}: {error}")
    return links, tmdb_ids


@transaction.atomic
def _import_films(directory: Path, summary: ImportSummary) -> dict[int, int]:
    """Create or update the films in movies.csv, and return their primary keys by MovieLens id."""
    links, tmdb_ids = _read_links(directory, summary)
    by_imdb = Film.objects.in_bulk(links.values(), field_name="imdb_id")
    by_movielens = {
        film.movielens_id: by_imdb.get(film.imdb_id, film) for film in Film.objects.exclude(movielens_id=None)
    }
    unidentified = _index_unique_titles(list(get_unidentified_films().filter(ambiguous_match=None)))
    films: dict[int, Film] = {}
    new_films: list[Film] = []
    changed_films: list[Film] = []
    seen_objects = set()
    rows = list(_read_rows(directory / "movies.csv", {"movieid", "title"}, summary))
    names = [parse_film_name(replace_unprintable_characters(row["title"])) for _, row in rows]
    namesakes = Counter((make_search_key(name.title), name.year) for name in names)
    unidentified = {name: film for name, film in unidentified.items() if namesakes[name] == 1}
    for (location, row), name in zip(rows, names, strict=True):
        try:
            movielens_id = _parse_integer(row, "movieid")
            if not row["title"] or movielens_id in films:
                raise ValueError("it has no title, or repeats an earlier row's movieId")
        except ValueError as error:
            summary.skipped.append(f"{location}: {error}")
            continue
        imdb_id = links.get(movielens_id)
        film = by_imdb.get(imdb_id or "") or by_movielens.get(movielens_id)
        film = film or unidentified.pop((make_search_key(name.title), name.year), None) or Film()
        films[movielens_id] = film
        if id(film) in seen_objects:  # MovieLens lists a few films twice.
            summary.unchanged += 1
            continue
        seen_objects.add(id(film))
        previous_values = _get_field_values(film)
        if movielens_id not in by_movielens:
            film.movielens_id = movielens_id
        film.imdb_id, film.tmdb_id = film.imdb_id or imdb_id, tmdb_ids.get(movielens_id, film.tmdb_id)
        genres = [
            genre
            for genre in replace_unprintable_characters(row.get("genres", "")).split("|")
            if genre and genre != NO_GENRES
        ]
        if film.directory is None and not film.is_in_catalogue:
            film.set_title(name.title)
            film.year, film.genres = name.year, genres
        film.genres = film.genres or genres
        film.add_alias(name.title, name.year)
        if imdb_id:
            by_imdb.setdefault(imdb_id, film)
        summary.count_item(is_new=film.pk is None, is_changed=previous_values != _get_field_values(film))
        if film.pk is None:
            new_films.append(film)
        elif previous_values != _get_field_values(film):
            changed_films.append(film)
    # An upsert, because `bulk_update` builds a CASE expression for every field and is many times slower.
    Film.objects.bulk_create(
        changed_films, 500, update_conflicts=True, unique_fields=["id"], update_fields=MOVIELENS_FILM_FIELDS
    )
    Film.objects.bulk_create(new_films, batch_size=500)
    if summary.added or summary.changed:
        invalidate_matches()
    CatalogueState.renew_revision()
    return {movielens_id: film.pk for movielens_id, film in films.items()}


def _get_field_values(film: Film) -> tuple[object, ...]:
    return tuple(getattr(film, field) for field in MOVIELENS_FILM_FIELDS)


def _index_unique_titles(films: list[Film]) -> dict[tuple[str, int | None], Film]:
    """Return the films whose title key and year are unique, keyed by those."""
    counts = Counter((film.search_key, film.year) for film in films)
    return {
        (film.search_key, film.year): film
        for film in films
        if film.year and counts[film.search_key, film.year] == 1
    }


def _parse_ratings(
    rows: Iterator[tuple[str, TableRow]], film_ids: dict[int, int], summary: ImportSummary
) -> Iterator[tuple[int, int, float, int]]:
    for location, row in rows:
        try:
            film_id = film_ids.get(_parse_integer(row, "movieid"))
            if film_id is None:
                raise ValueError(f"movies.csv has no film {row['movieid']}")
            yield (
                _parse_integer(row, "userid"),
                film_id,
                _parse_stars(row["rating"]),
                _parse_integer(row, "timestamp", 10**10),
            )
        except ValueError as error:
            summary.skipped.append(f"{location}: {error}")


@cache
def _parse_stars(text: str) -> float:
    if not re.fullmatch(r"\d([.,]\d+)?", text) or not 0.5 <= (stars := float(text.replace(",", "."))) <= 5:
        raise ValueError(f"the rating {text!r} is not from 0.5 to 5")
    return stars


@transaction.atomic
def _store_ratings(batch: list[tuple[int, int, float, int]], summary: ImportSummary) -> None:
    raters, stored = sorted({rating[0] for rating in batch}), {}
    for start in range(0, len(raters), RATERS_PER_QUERY):
        rater_ratings = Rating.objects.filter(movielens_user_id__in=raters[start : start + RATERS_PER_QUERY])
        stored.update(
            {
                row[:2]: row
                for row in rater_ratings.values_list("movielens_user_id", "film_id", "stars", "timestamp")
            }
        )
    writes = []
    for rating in batch:
        previous = stored.get(rating[:2])
        # The rating with the later timestamp wins, regardless of row order.
        is_changed = previous is not None and previous != rating and rating[3] >= previous[3]
        summary.count_item(is_new=previous is None, is_changed=is_changed)
        if previous is None or is_changed:
            stored[rating[:2]] = rating
            writes.append(rating)
    with connection.cursor() as cursor:
        cursor.executemany(_UPSERT, writes)
    if writes:
        queue_retraining()
