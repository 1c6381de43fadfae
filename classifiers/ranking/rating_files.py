"""Read the rating exports of IMDb, Letterboxd and MovieLens, as CSV or zip files."""

import io
import math
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

from classifiers.core.errors import UnreadableFileError
from classifiers.core.files import (
    DELIMITERS,
    MAX_HEADER_LINE_NUMBER,
    TableRow,
    decode_text,
    normalise_newlines,
    parse_table,
    reject_html_page,
    require_text,
)
from classifiers.core.formatting import is_day_first, parse_date, parse_imdb_id, parse_positive_integer

MEBIBYTE = 2**20
MAX_UNPACKED_BYTES = 50 * MEBIBYTE
LETTERBOXD_TABLES = ("ratings.csv", "diary.csv", "reviews.csv", "watched.csv", "watchlist.csv")
MARKS_BY_FILE_NAME = {"watchlist": "watchlist", "watched": "seen"}
"""Letterboxd's two tables without ratings have the same columns, so only the file name distinguishes them."""
NO_RATING_MESSAGE = "it has no rating"
IGNORED_DIRECTORIES = {"deleted", "orphaned", "likes", "lists", "__macosx"}
"""These Letterboxd directories hold tables of the same names, with other users' or deleted entries."""
ZIP_TOO_LARGE_MESSAGE = f"the zip unpacks to more than the limit of {MAX_UNPACKED_BYTES // MEBIBYTE} MB"
ZIP_ENCRYPTED_FLAG = 0x1


def unpack_tables(data: bytes) -> dict[str, bytes]:
    """Return Letterboxd's tables, or else the archive's only CSV file, by file name."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UnreadableFileError(ZIP_TOO_LARGE_MESSAGE)
            tables, remaining_bytes = {}, MAX_UNPACKED_BYTES
            for name, member in _select_members(archive.infolist()).items():
                tables[name] = _read_member(archive, member, remaining_bytes)
                remaining_bytes -= len(tables[name])
            return tables
    except zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError:
        raise UnreadableFileError("the zip is damaged or cut short; download it again") from None


def _select_members(members: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    paths = [(PurePosixPath(member.filename.lower().replace("\\", "/")), member) for member in members]
    if any(path.name in ("[content_types].xml", "content.xml") for path, _ in paths):
        raise UnreadableFileError("the file is a workbook or a document; save the ratings as CSV")
    tables = [
        (path.name, member)
        for path, member in paths
        if path.suffix == ".csv" and IGNORED_DIRECTORIES.isdisjoint(path.parts)
    ]
    letterboxd_tables = [(name, member) for name, member in tables if name in LETTERBOXD_TABLES]
    if len(dict(letterboxd_tables)) < len(letterboxd_tables):
        raise UnreadableFileError("the zip holds several exports; import one at a time")
    if not letterboxd_tables and len(tables) != 1:
        raise UnreadableFileError(f"the zip holds none of Letterboxd's {', '.join(LETTERBOXD_TABLES)}")
    return dict(sorted(letterboxd_tables, key=lambda table: LETTERBOXD_TABLES.index(table[0])) or tables)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, remaining_bytes: int) -> bytes:
    if member.flag_bits & ZIP_ENCRYPTED_FLAG:
        raise UnreadableFileError("the zip has a password; unpack it and import its ratings.csv")
    # zipfile bounds the output of no other method.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnreadableFileError("the zip uses an unusual compression; unpack it and import its ratings.csv")
    member.file_size = sys.maxsize  # The declared size is untrusted; limit the actual output.
    with archive.open(member) as file:
        data = file.read(remaining_bytes + 1)
    if len(data) > remaining_bytes:
        raise UnreadableFileError(ZIP_TOO_LARGE_MESSAGE)
    return data


MAX_BYTES = 10 * MEBIBYTE
MAX_ROWS = 100_000
HEAD_BYTES = 16_384
MAX_QUOTED_CHARS = 80
DATE_COLUMNS = ("watched date", "date rated", "date")
"""In order of priority: the first non-empty one gives the rating's date."""
OTHER_DATE_COLUMNS = ("release date", "created", "modified")
NOT_A_FILM = re.compile("s[eé]ri|[eé]pisod|folge|game|spiel$|jeu|juego|gioco|podcast", re.IGNORECASE)
"""IMDb's title types, which it writes in the account's language."""
DECIMAL = re.compile(r"\d{0,2}[.,]?\d+(?:[eE][+-]?\d\d?)?")


@dataclass(frozen=True)
class RatingRow:
    """One rating or mark, with its `location` in the file for messages and its `time` as a Unix timestamp."""

    location: str
    title: str
    original_title: str
    year: int | None
    imdb_id: str | None
    movielens_id: int | None
    stars: float
    """0.5-5, or 0 if the row has a `mark`."""
    time: float | None
    mark: str = ""
    """Either "seen" or "watchlist" for a row of a table without ratings."""


@dataclass(frozen=True)
class RatingFile:
    """The parsed rows of an export, and a message for each skipped row."""

    format: str
    rows: list[RatingRow] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Warnings about values that were dropped from imported rows."""


class FilmReference(NamedTuple):
    """The fields of a row that identify a film."""

    title: str = ""
    original_title: str = ""
    year: int | None = None
    imdb_id: str | None = None
    movielens_id: int | None = None


class RatingExportFormat(NamedTuple):
    """The required columns and the rating scale of one site's export."""

    name: str
    columns: set[str]
    rating_column: str
    max_rating: int
    """The maximum of the rating scale, which has ten steps."""
    parse_film: Callable[[TableRow], FilmReference]


def read_ratings(data: bytes, file_name: str = "") -> RatingFile:
    """Return the latest rating and the marks of each film in `data`.

    The format is detected from the content. `file_name` matters only for `MARKS_BY_FILE_NAME`.
    """
    if len(data) > MAX_BYTES:
        raise UnreadableFileError(f"the file is larger than the limit of {MAX_BYTES // MEBIBYTE} MB")
    if not data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _read_rating_table(data, file_name, "")

    tables = []
    for member, content in unpack_tables(data).items():
        try:
            tables.append(_read_rating_table(content, member, f"{member} "))
        except UnreadableFileError as error:
            raise UnreadableFileError(f"{member}: {error}") from None
    # ratings.csv comes first and holds the current rating; the diary and reviews only add films to it.
    primary, *others = tables
    rated_keys = set(map(_get_film_key, primary.rows))
    primary.rows.extend(
        _keep_latest_ratings(
            [row for other in others for row in other.rows if _get_film_key(row) not in rated_keys]
        )
    )
    has_seen_marks = any(row.mark == "seen" for row in primary.rows)
    for other in others:
        # A diary entry without a rating is imported through watched.csv.
        primary.skipped.extend(
            message
            for message in other.skipped
            if not (has_seen_marks and message.endswith(NO_RATING_MESSAGE))
        )
        primary.notes.extend(other.notes)
    return primary


def split_year(text: str) -> tuple[str, int | None]:
    """Split a title such as `Heat (1995)` into the title and the year, which is None if it is absent."""
    match = re.fullmatch(r"(.*)\((\d{4})\)", text)
    return (match[1].strip(), int(match[2])) if match else (text, None)


def _read_rating_table(data: bytes, file_name: str, prefix: str) -> RatingFile:
    text = decode_text(data)
    require_text(data, text)
    text = normalise_newlines(text)
    export_format = _detect_format(text[:HEAD_BYTES])
    mark = "" if export_format.rating_column else _detect_mark(file_name)
    malformed: list[str] = []
    rows = list(islice(parse_table(text, export_format.columns, malformed), MAX_ROWS + 1))
    if (
        len(
            {
                row["userid"]
                for _, row in rows
                if row.get("userid") and parse_positive_integer(row.get("movieid", ""))
            }
        )
        > 1
    ):
        raise UnreadableFileError(
            "it holds the ratings of several users; load a data set with import_movielens"
        )
    if len(rows) > MAX_ROWS:
        raise UnreadableFileError(f"the file has more than the limit of {MAX_ROWS:,} rows")

    result = RatingFile(export_format.name, skipped=[prefix + problem for problem in malformed])
    day_first = is_day_first(row.get(key, "") for _, row in rows for key in DATE_COLUMNS + OTHER_DATE_COLUMNS)
    date_errors = []
    for line, row in rows:
        location = f"{prefix}line {line}"
        try:
            rating = RatingRow(
                location,
                *export_format.parse_film(row),
                0 if mark else _parse_stars(row[export_format.rating_column], export_format),
                None,
                mark,
            )
        except ValueError as error:
            title = (row.get("title") or row.get("name") or "")[:MAX_QUOTED_CHARS]
            result.skipped.append(": ".join(filter(None, (location, title, str(error)))))
            continue
        try:
            rating = rating if mark else replace(rating, time=_parse_rating_time(row, day_first))
        except ValueError as error:
            date_errors.append(f"{location}: {error}")
        result.rows.append(rating)
    if date_errors:
        hint = "Dates written as 2024-12-31 are always read."
        result.notes.append(
            f"Ratings kept without their dates: {len(date_errors)} ({date_errors[0]}). {hint}"
        )
    return replace(result, rows=_keep_latest_ratings(result.rows))


def _detect_format(head: str) -> RatingExportFormat:
    reject_html_page(head)
    for line in head.split("\n")[:MAX_HEADER_LINE_NUMBER]:
        cells = {" ".join(cell.split()) for cell in re.split(f'["{DELIMITERS}]', line.lower())}
        for export_format in RATING_EXPORT_FORMATS:
            if export_format.columns <= cells:
                return export_format
    raise UnreadableFileError(
        "it is not a ratings export: no header row has IMDb's Const and Your Rating, Letterboxd's Name, Year "
        f"and Rating, or MovieLens's movie_id and rating; the file starts {head.strip()[:MAX_QUOTED_CHARS]!r}"
    )


def _detect_mark(file_name: str) -> str:
    marks = [mark for name, mark in MARKS_BY_FILE_NAME.items() if name in file_name.lower()]
    if len(marks) != 1:
        raise UnreadableFileError(
            "it is not a ratings export: it has no Rating column. To import it as a Letterboxd list, "
            "name it watched.csv or watchlist.csv"
        )
    return marks[0]


def _parse_imdb_film(row: TableRow) -> FilmReference:
    if NOT_A_FILM.search(title_type := row.get("title type", "")):
        raise ValueError(f"not a film ({title_type[:MAX_QUOTED_CHARS]})")
    imdb_id = parse_imdb_id(row["const"]) or parse_imdb_id(row.get("url", ""))
    title, original = row.get("title", ""), row.get("original title", "")
    return _validate_film(
        FilmReference(
            title, "" if original == title else original, parse_positive_integer(row.get("year", "")), imdb_id
        )
    )


def _parse_letterboxd_film(row: TableRow) -> FilmReference:
    return _validate_film(FilmReference(row["name"], year=parse_positive_integer(row["year"])))


def _parse_movielens_film(row: TableRow) -> FilmReference:
    title, year = split_year(row.get("title", ""))
    imdb_id = parse_imdb_id(row.get("imdb_id") or row.get("imdbid", ""))
    return _validate_film(
        FilmReference(
            title, "", year, imdb_id, parse_positive_integer(row.get("movie_id") or row.get("movieid", ""))
        )
    )


RATING_EXPORT_FORMATS = (
    RatingExportFormat("IMDb", {"const", "your rating"}, "your rating", 10, _parse_imdb_film),
    RatingExportFormat("MovieLens", {"movie_id", "rating"}, "rating", 5, _parse_movielens_film),
    RatingExportFormat("MovieLens", {"movieid", "rating"}, "rating", 5, _parse_movielens_film),
    RatingExportFormat("Letterboxd", {"name", "year", "rating"}, "rating", 5, _parse_letterboxd_film),
    RatingExportFormat("Letterboxd", {"name", "year", "letterboxd uri"}, "", 5, _parse_letterboxd_film),
)


def _validate_film(film: FilmReference) -> FilmReference:
    if not (film.title or film.imdb_id or film.movielens_id):
        raise ValueError("it names no film")
    return film._replace(title=" ".join(film.title.split()))


def _parse_stars(cell: str, export_format: RatingExportFormat) -> float:
    if not cell:
        raise ValueError(NO_RATING_MESSAGE)
    steps = float(cell.replace(",", ".")) * 10 / export_format.max_rating if DECIMAL.fullmatch(cell) else 0
    if steps not in range(1, 11):
        scale = (
            f"{export_format.max_rating / 10:g} to {export_format.max_rating} in steps of "
            f"{export_format.max_rating / 10:g}"
        )
        raise ValueError(
            f"the rating {cell[:MAX_QUOTED_CHARS]!r} is not on {export_format.name}'s scale, {scale}"
        )
    return steps / 2


def _parse_rating_time(row: TableRow, day_first: bool | None) -> float | None:
    cell = next(filter(None, map(row.get, ("timestamp", *DATE_COLUMNS))), None)
    if not cell:
        return None
    if row.get("timestamp") and (seconds := parse_positive_integer(cell, 2**32)):
        return float(seconds)
    try:
        return parse_date(cell, day_first)
    except ValueError as error:
        raise ValueError(f"{cell[:MAX_QUOTED_CHARS]!r} {error}") from None


def _get_film_key(row: RatingRow) -> object:
    return row.mark, row.imdb_id or row.movielens_id or (row.title.casefold(), row.year)


def _keep_latest_ratings(rows: list[RatingRow]) -> list[RatingRow]:
    """Return each film's latest row, in file order. Between equal times, the later row wins."""
    by_time = sorted(rows, key=lambda row: -math.inf if row.time is None else row.time)
    latest_by_film = {_get_film_key(row): row for row in by_time}
    return [row for row in rows if latest_by_film[_get_film_key(row)] is row]
