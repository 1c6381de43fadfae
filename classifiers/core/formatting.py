"""Parse and format timestamps, titles, and spreadsheet cells (numbers, ids and dates), and write CSV."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from dateutil import parser

TRAILING_ARTICLE_PATTERN = re.compile(
    r"^(?P<rest>[^(]+), (?P<article>The|An?|L[ae]s?|Los|L['’]|El|Il|Une?|Der|Die|Das|Eine?|Het)"
    r"(?= \(| - |:|$)",
    re.IGNORECASE,
)

MAX_SEARCH_KEY_LENGTH = 300
"""PostgreSQL limits the size of an index entry."""
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_PLAIN_LETTERS = {"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i"}
"""Letters that NFKD does not decompose into a base letter and an accent."""

MAX_ID = 2**31 - 1
INTEGER_PATTERN = re.compile(r"(\d{1,12}|\d{1,3}(?:[,.' \xa0\u202f]\d{3}){1,3})(?:[.,]0{1,2})?")
TEXT_FORMATTED_NUMBER_PATTERN = re.compile(r"=\"(.*)\"|'(\d+)")
"""The notations that preserve leading zeros in a spreadsheet."""
IMDB_ID_PATTERN = re.compile(r"(?<![a-z])tt(\d{1,10})\b", re.I)

DAY_AND_MONTH_PATTERN = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)\b.*")
"""A numeric date that ends with its year. Groups 1 and 3 are the day and month, in either order."""
SERIAL_DATE_PATTERN = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?")
"""A spreadsheet's date as a number: the days since `SERIAL_DATE_EPOCH`."""
SERIAL_DATE_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
MAX_DATE_CHARS = 40
MONTHS_PER_YEAR = 12

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n")


def format_timestamp(seconds: float | None, always_show_hours: bool = False) -> str:
    """Format `seconds` as 1:02:03 or 2:03, or None as an empty string. `always_show_hours` gives 0:02:03."""
    if seconds is None:
        return ""
    minutes, second = divmod(round(max(0.0, seconds)), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour}:{minute:02}:{second:02}" if hour or always_show_hours else f"{minute}:{second:02}"


def join_words(words: Sequence[str]) -> str:
    """Return `words` as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def move_article_to_front(title: str) -> str:
    """Convert `Matrix, The` to `The Matrix`, and `Atalante, L'` to `L'Atalante`."""
    match = TRAILING_ARTICLE_PATTERN.match(title)
    if not match:
        return title
    separator = " " if match["article"].isalpha() else ""
    return f"{match['article']}{separator}{match['rest']}{title[match.end() :]}"


def fold_title(text: str) -> str:
    """Return `text` case-folded, with each accent as a separate combining character."""
    folded = unicodedata.normalize("NFKD", text.replace("&", "and")).casefold()
    if not folded.isascii():
        for letter, replacement in _PLAIN_LETTERS.items():
            folded = folded.replace(letter, replacement)
    return folded


def make_search_key(title: str) -> str:
    """Return the letters and digits of `title`, case-folded and without accents."""
    return _NOT_ALPHANUMERIC.sub("", fold_title(title))[:MAX_SEARCH_KEY_LENGTH]


def parse_positive_integer(cell: str, maximum: int = MAX_ID) -> int | None:
    """Return the integer in `cell` if it is between 1 and `maximum`, otherwise None."""
    if text_match := TEXT_FORMATTED_NUMBER_PATTERN.fullmatch(cell):
        cell = text_match[1] or text_match[2] or ""
    match = INTEGER_PATTERN.fullmatch(cell)
    number = int(re.sub(r"\D", "", match[1])) if match else 0
    return number if 0 < number <= maximum else None


def parse_imdb_id(cell: str) -> str | None:
    """Return the canonical IMDb id from an id, a URL or a bare number, or None."""
    prefix_match = IMDB_ID_PATTERN.search(cell)
    number = parse_positive_integer(prefix_match[1] if prefix_match else cell.strip())
    return f"tt{number:07d}" if number else None


def is_day_first(cells: Iterable[str]) -> bool | None:
    """Return whether the dates in `cells` put the day before the month, or None if that is ambiguous."""
    dates = [match for cell in cells if (match := DAY_AND_MONTH_PATTERN.fullmatch(cell))]
    day_first = any(int(date[1]) > MONTHS_PER_YEAR for date in dates)
    month_first = any(int(date[3]) > MONTHS_PER_YEAR for date in dates)
    if day_first != month_first:
        return day_first
    # Dates that are separated by dots always have the day first.
    return True if not month_first and any(date[2] == "." for date in dates) else None


def parse_date(cell: str, day_first: bool | None) -> float:
    """Return the Unix timestamp of `cell`, in UTC unless it has a zone. Raise ValueError with the cause."""
    if SERIAL_DATE_PATTERN.fullmatch(cell):
        return (SERIAL_DATE_EPOCH + timedelta(float(cell.replace(",", ".")))).timestamp()
    numeric_match = DAY_AND_MONTH_PATTERN.fullmatch(cell)
    if numeric_match and day_first is None and int(numeric_match[1]) != int(numeric_match[3]):
        raise ValueError("could have either the day or the month first")
    try:
        parsed = datetime.fromisoformat(cell)
    except ValueError:
        parsed = _parse_complete_date(cell, bool(numeric_match and day_first))
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def _parse_complete_date(cell: str, day_first: bool) -> datetime:
    # dateutil takes missing fields from `default`, so an incomplete date differs between two defaults.
    defaults = (datetime(2000, 1, 1), datetime(2004, 3, 3))
    try:
        if len(cell) <= MAX_DATE_CHARS:
            first_result, second_result = (
                parser.parse(cell, default=default, dayfirst=day_first) for default in defaults
            )
            if first_result == second_result:
                return first_result
    except ValueError, ArithmeticError:
        pass
    raise ValueError("is not a date")


def write_csv(file: Any, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a header and the `columns` of `rows` to the text stream `file`, escaping formulas."""
    writer = csv.DictWriter(file, columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows({column: _escape_formula(value) for column, value in row.items()} for row in rows)


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and (
        value.startswith(FORMULA_PREFIXES) or value.lstrip().startswith(FORMULA_PREFIXES)
    ):
        return f"'{value}"
    return value


def format_label(label: str) -> str:
    """Return a finding's `label` for display, such as "loud noise" for `loud_noise`."""
    return label.replace("_", " ").replace("stretch", "passage")
