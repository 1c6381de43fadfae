"""Parse and normalise film titles from directory names and datasets."""

import re
import unicodedata
from dataclasses import dataclass

from classifiers.catalogue.films import load_catalogue
from classifiers.core.formatting import make_search_key, move_article_to_front

YEAR_PATTERN = r"(?:18[89]|19\d|20\d)\d"
IMDB_ID_PATTERN = re.compile(r"(?<![^\W_])tt\d{7,10}(?![^\W_])")
_TMDB_ID = re.compile(r"[\[{(]tmdb(?:id)?[-= ](\d{1,9})[\]})]", re.IGNORECASE)
_ID_TAG = r"[\[({](?:(?:imdb|tmdb|tvdb|(?!hybrid|xvid)\w+id)[-=][^\])}]*|(?:imdb|tmdb) \w+|tt\d+)[\])}]"
_TAG = re.compile(rf"{_ID_TAG}|\{{edition-[^}}]*\}}", re.IGNORECASE)
_ID = re.compile(rf"{_ID_TAG}|(?:cp\()?{IMDB_ID_PATTERN.pattern}", re.IGNORECASE)
_TITLE_WITH_YEAR = re.compile(
    rf"(?P<title>.+?)\s*\((?P<year>{YEAR_PATTERN})(?:[-–]\d*)?\)(?!.*\(\d{{4}}\)).*"
)
_ALTERNATIVE_TITLE = re.compile(r"(?<=\S) ?[(\[](?:a\.?k\.?a\.? )?([^()\[\]]+)[)\]](?=(?: ?[(\[].*)?$)")


@dataclass(frozen=True)
class Name:
    """A film's title, year and ids.

    Its `repr` is hashed into `Film.match_key`, so renaming forces a rematch.
    """

    title: str
    year: int | None = None
    imdb_id: str | None = None
    tmdb_id: int | None = None


def parse_film_name(text: str) -> Name:
    """Parse a name such as `Matrix, The (1999) [imdbid-tt0133093]`. Only the title is required."""
    title = strip_name_tags(text) or text
    year = None
    if match := _TITLE_WITH_YEAR.fullmatch(title):
        title = match["title"]
        year = int(match["year"])
    return build_film_name(title, year, text)


def build_film_name(title: str, year: int | None, tags: str) -> Name:
    """Return a `Name` with `title` normalised, and the IMDb and TMDB ids found in `tags`."""
    imdb_id = IMDB_ID_PATTERN.search(tags)
    tmdb_id = _TMDB_ID.search(tags)
    return Name(
        move_article_to_front(unicodedata.normalize("NFC", title)),
        year,
        imdb_id[0] if imdb_id else None,
        int(tmdb_id[1]) if tmdb_id else None,
    )


def find_name_tags(text: str) -> list[str]:
    """Return the id and edition tags in `text`."""
    return _TAG.findall(text)


def strip_name_tags(text: str) -> str:
    return " ".join(_TAG.sub(" ", text).split())


def strip_ids(text: str) -> str:
    return " ".join(_ID.sub(" ", text).split())


def format_film_name(title: str, year: int | None) -> str:
    return f"{title} ({year})" if year else title


def split_titles(title: str) -> tuple[str, list[str]]:
    """Split `Postman, The (Postino, Il)` into the title `The Postman` and the alternative `Il Postino`."""
    alternative_titles = [move_article_to_front(other) for other in _ALTERNATIVE_TITLE.findall(title)]
    return move_article_to_front(
        _ALTERNATIVE_TITLE.sub("", title) if alternative_titles else title
    ), alternative_titles


def are_years_incompatible(year: int | None, other: int | None) -> bool:
    """Return whether both years are known and differ by more than 1, a common premiere-to-release gap."""
    return bool(year and other and abs(year - other) > 1)


def replace_unprintable_characters(text: str) -> str:
    """Replace control characters and surrogates (from non-UTF-8 file names) in `text` with U+FFFD."""
    if text.isprintable():
        return text
    return "".join(
        "\ufffd" if unicodedata.category(character) in ("Cc", "Cs") else character for character in text
    )


def is_literal_title(title: str, year: int | None, include_aliases: bool = False) -> bool:
    """Whether `title` is a catalogue film's, though part of it resembles a label or an index: `Piranha 3D`.

    An alias may name an edition, as `Apocalypse Now Redux` does, so by default only main titles count.
    """
    catalogue = load_catalogue()
    return any(
        (match.is_main or include_aliases)
        and not are_years_incompatible(year, int(catalogue.years[match.row]))
        for match in catalogue.find_titles(make_search_key(title))
    )
