"""Parse a list of titles from pasted text or a CSV file, with or without a header row."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from classifiers.core.errors import UnreadableFileError
from classifiers.core.files import (
    DELIMITERS,
    MAX_HEADER_LINE_NUMBER,
    MEGABYTE,
    check_size_limit,
    decode_text,
    normalise_newlines,
    parse_table,
    reject_html_page,
    require_text,
)
from classifiers.core.formatting import move_article_to_front, parse_imdb_id, parse_positive_integer
from recommender.library.labels import find_edition_terms
from recommender.library.titles import YEAR_PATTERN, Name, replace_unprintable_characters

MAX_LIST_BYTES = MEGABYTE
MAX_TITLE_COUNT = 500
MAX_TEXT_LENGTH = 250
MAX_NOTE_LENGTH = 500
MAX_LINE_LENGTH = 4000
"""Without a header, the rest of a longer line is ignored. It bounds the parsing time."""
MIN_NUMBERED_FRACTION = 0.75
"""A number without punctuation is a list marker only if this fraction of the lines count up from 1."""

EDITION_COLUMNS = ("edition", "version", "cut", "format", "note", "notes")

_COLUMN_PATTERNS = {
    "title": (
        r"((film|movie|dvd)[ _]?)?(titles?|titel|titre|t[ií]tulo|titolo)|(title|name) of (the )?(film|movie)",
        r"(film|movie)(s|[ _]?name)?",
        r"name",
    ),
    "year": (
        r"((release|film|movie)[ _]?)?year( released| of release)?|jahr|ann[ée]e|a[ñn]o",
        r"release(d|[ _]date)",
    ),
    "id": (r"const|tconst|imdb([ _-]?(id|number|link|url))?",),
    "note": (r"notes?|comments?",),
}
"""The header names of each field, in order of priority."""
_LIST_MARKER = re.compile(
    r"^\s*(?:[-*+–—>]\s+|[-•◦▪▫‣⁃∙·●○■□☐☑✓✔\ue000-\uf8ff]\s*|\[[ xX]?\]\s*|o\t"
    r"|\d{1,3}[.)](?:\s+|(?=[^\W\d]{2}))|[a-z][.)]\s+)+"
)
_BARE_NUMBER = re.compile(r"^\s*[#(\[]?(\d{1,3})[)\]]?(?:[\s,;|]+(?:[-–—]\s+)?|:\s+)(?=\S)")
_CERTIFICATE_CELL = re.compile("U|G|PG|PG-13|R|NC-17|12A")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=\d), (?=000\b)")
_YEAR = re.compile(rf"(?<!\d){YEAR_PATTERN}(?!\d)")
_IMDB_ID = re.compile(
    r"(?:\S*imdb\.com/\S*?|[(\[{]?(?:imdb[ _]?(?:id)?[-=: ]*)?)\b(tt\d{7,10})\b(?:/\S*|[)\]}])?", re.I
)
_BRACKETED_YEAR = re.compile(
    rf"(?P<title>.+)[(\[] ?(?P<year>{YEAR_PATTERN})(?P<rest>(?:\D[^()\[\]]*)?[)\]].*)"
)
_BARE_YEAR_PATTERNS = (
    re.compile(rf"(?P<title>.+)[ ,;](?P<year>{YEAR_PATTERN})"),
    re.compile(rf"(?P<year>{YEAR_PATTERN}) [-–—] (?P<title>.+)"),
)
_LENIENT_CERTIFICATE = re.compile(r" [(\[](?:U|G|PG)[)\]]$")
_TITLE_PADDING = ' ,;:|-–—"“”*'


class ListedTitle(NamedTuple):
    text: str
    """The title, followed by any year and IMDb id."""
    note: str = ""


class TitleList(NamedTuple):
    titles: list[ListedTitle]
    warnings: list[str]
    """A message for each kind of line that was skipped."""


class ParsedTitle(NamedTuple):
    names: list[Name]
    """The possible interpretations, the literal one first: `Blade Runner 2049` may end with a year."""
    remainder: str
    """The text after a bracketed year, which may name an edition."""


def read_title_file(data: bytes) -> TitleList:
    """Parse an uploaded file. Raise `UnreadableFileError` if it is unreadable or over a limit."""
    check_size_limit(len(data), MAX_LIST_BYTES)
    text = decode_text(data)
    require_text(data, text)
    reject_html_page(text)
    return parse_title_list(text, is_file=True)


def parse_title_list(text: str, is_file: bool = False) -> TitleList:
    """Parse one title a line. Raise `UnreadableFileError` if there is none, or a limit is exceeded."""
    lines = normalise_newlines(text).split("\n")
    lines[0] = re.sub(r'^"?sep=."?$', "", lines[0])
    header_index, columns, column_count = _find_header(lines, is_file)
    warnings = []
    if skipped_count := sum(map(_has_content, lines[: max(header_index, 0)])):
        warnings.append(f"Lines skipped above the column headings: {skipped_count}.")
    if column_count > 1:
        # Blank lines replace the skipped ones, which preserves the line numbers in errors.
        row_iterator = _parse_rows("\n" * header_index + "\n".join(lines[header_index:]), columns)
    else:
        row_iterator = _parse_lines(lines, header_index + 1)
    if len(rows := list(islice(row_iterator, MAX_TITLE_COUNT + 1))) > MAX_TITLE_COUNT:
        raise UnreadableFileError(f"it has more than the limit of {MAX_TITLE_COUNT} titles")
    if empty_numbers := [str(line_number) for line_number, title in rows if not _has_content(title.text)]:
        warnings.append(f"Lines skipped because they have no title: {', '.join(empty_numbers[:20])}.")
    for line_number, title in rows:
        if len(title.text) > MAX_TEXT_LENGTH:
            raise UnreadableFileError(
                f"line {line_number} has over {MAX_TEXT_LENGTH} characters; put one title on each line"
            )
        if len(title.note) > MAX_NOTE_LENGTH:
            raise UnreadableFileError(f"the note on line {line_number} has over {MAX_NOTE_LENGTH} characters")
    titles = [title for _, title in rows if _has_content(title.text)]
    if not titles:
        raise UnreadableFileError("it has no titles")
    return TitleList(titles, warnings)


def parse_listed_title(text: str) -> ParsedTitle:
    """Split `ListedTitle.text` into a title, which is empty for a lone id, a year and an IMDb id."""
    id_match = _IMDB_ID.search(text)
    imdb_id = parse_imdb_id(id_match[1]) if id_match else None
    text = _clean_title(_IMDB_ID.sub(" ", text))
    if match := _BRACKETED_YEAR.fullmatch(text):
        return ParsedTitle([Name(_clean_title(match["title"]), int(match["year"]), imdb_id)], match["rest"])
    names = [
        Name(_clean_title(match["title"]), int(match["year"]), imdb_id)
        for pattern in _BARE_YEAR_PATTERNS
        if (match := pattern.fullmatch(text))
    ]
    return ParsedTitle([Name(text, None, imdb_id), *names], "")


def normalise_text(text: str) -> str:
    return replace_unprintable_characters(" ".join(text.replace("\ufeff", "").split()))


def _clean_title(title: str) -> str:
    title = normalise_text(title).strip(_TITLE_PADDING)
    return move_article_to_front(_LENIENT_CERTIFICATE.sub("", title))


def _has_content(text: str) -> bool:
    """Return False for a blank row, a ruled line or a Markdown code fence."""
    return bool(re.search(r'[^\s,;:|"=_*.–—-]', text)) and not text.startswith("```")


def _find_header(lines: list[str], is_file: bool) -> tuple[int, dict[str, str], int]:
    """Return the header's line index or -1, its column name for each field, and its number of columns.

    In pasted text, a single word such as `Films` is a header only on the first line. A line with a
    number, such as `Film,1965`, is none.
    """
    best_header: tuple[int, dict[str, str], int] = (-1, {}, 0)
    for index, line in enumerate(lines[:MAX_HEADER_LINE_NUMBER]):
        cells = [normalise_text(cell).lower() for cell in re.split(f'["{DELIMITERS}]', line)]
        cells = list(filter(None, cells))
        columns = {}
        for field, patterns in _COLUMN_PATTERNS.items():
            names = (
                cell for pattern in patterns for cell in cells if re.fullmatch(pattern, cell.rstrip(":"))
            )
            if name := next(names, None):
                columns[field] = name
        is_allowed = is_file or len(cells) > 1 or not any(map(_has_content, lines[:index]))
        is_allowed &= not any(cell.rstrip(".)").isdecimal() for cell in cells)
        is_better = (len(columns), len(cells) > 1) > (len(best_header[1]), best_header[2] > 1)
        if columns.keys() & {"title", "id"} and is_allowed and is_better:
            best_header = (index, columns, len(cells))
    return best_header


def _parse_rows(text: str, columns: dict[str, str]) -> Iterator[tuple[int, ListedTitle]]:
    key_column = columns.get("title") or columns["id"]
    for line_number, row in parse_table(text, {key_column}, free_text_column=key_column):
        title, year, imdb_id, note = (row.get(columns.get(field, "\n"), "") for field in _COLUMN_PATTERNS)
        other_cells = [cell for name, cell in row.items() if name in EDITION_COLUMNS]
        # A column named `IMDb` may hold the site's rating, which is not an id.
        is_id = "tt" in imdb_id.lower() or columns.get("id") != "imdb"
        listed_text = _format_text(
            title, _parse_year(year), parse_imdb_id(imdb_id) if is_id else None, other_cells
        )
        yield line_number, ListedTitle(listed_text, normalise_text(note))


def _parse_lines(lines: list[str], start_index: int) -> Iterator[tuple[int, ListedTitle]]:
    texts = {
        index + 1: line for index, line in enumerate(lines) if index >= start_index and _has_content(line)
    }
    numbers = [int(match[1]) for line in texts.values() if (match := _BARE_NUMBER.match(line))]
    is_numbered = numbers == list(range(1, len(numbers) + 1))
    is_numbered &= len(numbers) >= max(2, MIN_NUMBERED_FRACTION * len(texts))
    for line_number, line in texts.items():
        marker_pattern = _BARE_NUMBER if is_numbered and _BARE_NUMBER.match(line) else _LIST_MARKER
        yield line_number, ListedTitle(_parse_line(marker_pattern.sub("", line[:MAX_LINE_LENGTH]).strip()))


def _parse_line(line: str) -> str:
    """Return the `ListedTitle.text` of a line that may be a table's row, such as `Up;2009;PG`.

    Titles contain commas too, so a delimiter needs to be a tab, or to set apart a year, an id or quoted text.
    """
    for delimiter in "\t" if "\t" in line else ";|,":
        cells = _split_cells(line, delimiter)
        id_cells = list(filter(_IMDB_ID.fullmatch, cells))
        cells = [cell for cell in cells if cell not in id_cells]
        cells[1:] = [cell for cell in cells[1:] if not _CERTIFICATE_CELL.fullmatch(cell)]
        if len(cells) > 1 and _is_year(cells[0]) and not cells[1].isdecimal() and ", " not in line[:6]:
            cells = [cells[1], cells[0], *cells[2:]]
        year_index = next((index for index in range(len(cells) - 1, 0, -1) if _is_year(cells[index])), None)
        if year_index or id_cells or "\t" in line or re.match(rf'"(?:[^"]|"")*" *(?:[{delimiter}]|$)', line):
            break
    else:
        return normalise_text(line.strip(DELIMITERS))
    title_cells = cells[:year_index]
    if delimiter == "," and '"' not in line:
        title = _THOUSANDS_SEPARATOR.sub(",", ", ".join(title_cells))
    else:
        title = next((cell for cell in title_cells if not cell.isdecimal()), "".join(title_cells[-1:]))
    year = _parse_year(cells[year_index]) if year_index else None
    return _format_text(title, year, parse_imdb_id(id_cells[0]) if id_cells else None, cells)


def _split_cells(line: str, delimiter: str) -> list[str]:
    """Return the cells of `line` that are not blank."""
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return list(filter(None, map(str.strip, cells)))


def _is_year(cell: str) -> bool:
    return bool(_YEAR.fullmatch(str(parse_positive_integer(cell))))


def _parse_year(cell: str) -> int | None:
    """Return the year in `cell`, which may be a formatted number or a date."""
    match = _YEAR.search(str(parse_positive_integer(cell) or cell))
    return int(match[0]) if match else None


def _format_text(title: str, year: int | None, imdb_id: str | None, cells: Iterable[str]) -> str:
    """Return a `ListedTitle.text`. It keeps any edition that the row's other `cells` name."""
    editions = dict.fromkeys(term for cell in cells if cell not in title for term in find_edition_terms(cell))
    title = normalise_text(title)
    year_text = f"({year})" if year and title and f"({year})" not in title else ""
    return " ".join(filter(None, [title, year_text, *(editions if title else ()), imdb_id]))
