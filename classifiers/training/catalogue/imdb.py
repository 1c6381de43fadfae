"""Load film metadata from IMDb's catalogue, and reconcile it with the datasets that are joined by title."""

import csv
import json
import lzma
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import NamedTuple

from classifiers.core.formatting import move_article_to_front
from classifiers.levels.certificates import Certificate, parse_certificate
from classifiers.levels.metadata_model import GENRE_ALIASES
from classifiers.training.datasets import require_data_path

IMDB_CATALOGUE_FILE = "catalogue.jsonl.xz"
MPA_RATINGS_FILE = "mpa-reasons.csv.xz"
UNITED_STATES = "United States"
MPA_LABELS = frozenset({"G", "PG", "GP", "M/PG", "PG-13", "R", "NC-17", "X"})
OTHER_EDITION_NOTE = re.compile(
    r"director|extended|edited|edition|long|\bcut\b|uncut|unrated|alternate|featurette|trailer", re.IGNORECASE
)
SUPERSEDED_NOTE = re.compile(r"\bori?ginal", re.IGNORECASE)
"""A first rating that an appeal, an edit or a re-rating replaced. IMDb also has the spelling `orginal`."""
BAN_LABEL = re.compile(r"banned|rejected", re.IGNORECASE)
"""A ban names no age, and is often political."""
YEAR_TOLERANCE = 1
"""The years of a film's premiere, rating and US release usually differ by no more than this."""
MAX_RATING_OFFSET = 3
"""Years between a rating and the premiere, if the vote counts agree."""
VOTE_RATIO_RANGE = (0.95, 1.8)
"""A film's votes in the catalogue, divided by its votes in the MPA's list, which is three years older."""
TITLE_WORD_REPLACEMENTS = {
    **{"the": "", "a": "", "volume": "vol"},
    **{"one": "1", "two": "2", "ii": "2", "three": "3", "iii": "3", "four": "4", "iv": "4"},
}
MIN_SHARED_PLOT_WORDS = 5
MISMATCHED_SUBTITLES = frozenset(
    {
        *("tt0024184", "tt0059578", "tt0066026", "tt0090728", "tt0091223", "tt0096438", "tt0096874"),
        *("tt0105698", "tt0108171", "tt0109813", "tt0113326", "tt0118689", "tt0118694", "tt0120399"),
        *("tt0139239", "tt0159273", "tt0279331", "tt0292644", "tt0306841", "tt0308383", "tt0320661"),
        *("tt0372237", "tt0377818", "tt0382628", "tt0400497", "tt1355644"),
    }
)
"""Films whose file in the subtitle archives is a namesake's, a sequel's, a commentary or an unrelated film's.

Model-labelled, by comparing each file's most distinctive words with the catalogue's plot and keywords.
"""


@dataclass(frozen=True)
class ImdbEntry:
    """One film of IMDb's catalogue. The field names are the keys of its JSON lines."""

    imdb_id: str
    title: str
    original_title: str | None
    other_titles: list[str]
    year: int
    runtime: int | None
    """Minutes."""
    certificate: str | None
    certificates: list[tuple[str, str, str | None]]
    """Country, label and note."""
    genres: list[str]
    plot: str | None
    votes: int = 0
    subgenres: Sequence[str] = ()
    keywords: Sequence[str] = ()
    similar: Sequence[str] | None = None
    guide: dict[str, int | None] | None = None

    @property
    def titles(self) -> list[str]:
        return [title for title in (self.title, self.original_title, *self.other_titles) if title]


class MpaRating(NamedTuple):
    """A row of the MPA's list that is joined to a film."""

    label: str
    reason: str


class ImdbCatalogue:
    """IMDb's catalogue, indexed by IMDb id, and its join with the MPA's rating list."""

    def __init__(self, entries: Iterable[ImdbEntry], mpa_rows: Iterable[dict[str, str]] = ()) -> None:
        self.entries = {entry.imdb_id: entry for entry in entries}
        self._entries_by_title: dict[str, list[ImdbEntry]] = defaultdict(list)
        for entry in self.entries.values():
            for key in set(map(normalize_title, entry.titles)):
                self._entries_by_title[key].append(entry)
        self.mpa_ratings = self._join_mpa_rows(mpa_rows)

    def has_namesake(self, imdb_id: str, title: str, year: int, tolerance: int = YEAR_TOLERANCE) -> bool:
        """Return whether a film other than `imdb_id` has `title` within `tolerance` years of `year`."""
        return any(
            entry.imdb_id != imdb_id and abs(entry.year - year) <= tolerance
            for entry in self._entries_by_title.get(normalize_title(title), ())
        )

    def list_aliases(self, imdb_id: str, names: Iterable[tuple[str, int]]) -> tuple[tuple[str, int], ...]:
        """Return the film's other unambiguous (title, year) pairs. `names` come from other datasets."""
        entry, names = self.entries.get(imdb_id), list(names)
        if entry:
            names = [(title, entry.year) for title in entry.titles] + names
        years = dict.fromkeys(year for _, year in names)
        titles = {normalize_title(title): title for title, _ in reversed(names)}
        return tuple(
            (title, year)
            for year in years
            for title in sorted(titles.values())
            if (title, year) != names[0] and not self.has_namesake(imdb_id, title, year)
        )

    def resolve_certificate(self, entry: ImdbEntry, listed_label: str = "") -> Certificate | None:
        """Return the strictest MPA rating of the theatrical edition or, if it has none, the strictest other
        rating.

        `listed_label` is the film's certificate in another dataset.
        """
        # IMDb's headline may be an extended edition's, but a user's file may be that edition too.
        labels = [listed_label, entry.certificate or "", *_list_theatrical_labels(entry)]
        if rating := self.mpa_ratings.get(entry.imdb_id):
            labels.append(rating.label)
        mpa_labels = [label for label in labels if label in MPA_LABELS]
        certificates = _parse_labels(mpa_labels or [entry.certificate or "", *_list_foreign_labels(entry)])
        return max(certificates, key=lambda certificate: certificate.age, default=None)

    def _join_mpa_rows(self, rows: Iterable[dict[str, str]]) -> dict[str, MpaRating]:
        """Return the rating of each film that is the only best match of its own only best row."""
        entries_by_rating: dict[tuple[str | None, int], list[ImdbEntry]] = defaultdict(list)
        for entry in self.entries.values():
            for offset in range(-YEAR_TOLERANCE, YEAR_TOLERANCE + 1):
                entries_by_rating[entry.certificate, entry.year + offset].append(entry)
        matches: dict[str, list[tuple[_JoinScore, MpaRating]]] = defaultdict(list)
        for row in rows:
            title = move_article_to_front(row["title"])
            scored_entries = [
                (score, entry.imdb_id)
                for entry in self._entries_by_title.get(normalize_title(title), ())
                if (score := _score_join(row, entry, title))
            ] or [
                (_SIMILAR_TITLE_SCORE, entry.imdb_id)
                for entry in entries_by_rating[row["certificate"], int(row["year"])]
                if _simplify_title(title) == _simplify_title(entry.title) and _has_matching_votes(row, entry)
            ]
            if best := _find_unique_best(scored_entries):
                score, imdb_id = best
                rating = MpaRating(row["certificate"], row.get("reason", ""))
                matches[imdb_id].append((score, rating))
        best_matches = {imdb_id: _find_unique_best(scored) for imdb_id, scored in matches.items()}
        return {imdb_id: best[1] for imdb_id, best in best_matches.items() if best}


class _JoinScore(NamedTuple):
    """The evidence that a row of the MPA's list describes a film, in descending order of weight."""

    has_exact_title: bool
    has_matching_votes: bool
    has_matching_label: bool
    has_close_year: bool
    has_main_title: bool


_SIMILAR_TITLE_SCORE = _JoinScore(False, True, True, True, False)


def _compute_vote_ratio(row: dict[str, str], entry: ImdbEntry) -> float:
    """Return 0 if `row` has no vote count."""
    return entry.votes / (int(row.get("votes") or 0) or math.inf)


def _has_matching_votes(row: dict[str, str], entry: ImdbEntry) -> bool:
    return VOTE_RATIO_RANGE[0] <= _compute_vote_ratio(row, entry) <= VOTE_RATIO_RANGE[1]


@cache
def _simplify_title(title: str) -> str:
    """Return `title` normalised, without articles, and with its number words as digits."""
    words = re.findall(r"\w+", title.casefold())
    return normalize_title("".join(TITLE_WORD_REPLACEMENTS.get(word, word) for word in words))


def _score_join(row: dict[str, str], entry: ImdbEntry, title: str) -> _JoinScore | None:
    """Return None unless two of the year, the certificate and the vote count agree."""
    rating_delay = int(row["year"]) - entry.year
    us_labels = {label for country, label, _ in entry.certificates if country == UNITED_STATES}
    score = _JoinScore(
        True,
        _has_matching_votes(row, entry),
        row["certificate"] in {entry.certificate, *us_labels},
        abs(rating_delay) <= YEAR_TOLERANCE,
        normalize_title(title) == normalize_title(entry.title),
    )
    if score.has_matching_votes and score.has_matching_label:
        is_match = rating_delay >= -MAX_RATING_OFFSET
    elif score.has_matching_votes:
        is_match = score.has_close_year or (score.has_main_title and abs(rating_delay) <= MAX_RATING_OFFSET)
    else:
        is_better_known_film = 0 < _compute_vote_ratio(row, entry) < VOTE_RATIO_RANGE[0] / 2
        is_match = score.has_matching_label and score.has_close_year and not is_better_known_film
    return score if is_match else None


def _find_unique_best[T](scored_items: Sequence[tuple[_JoinScore, T]]) -> tuple[_JoinScore, T] | None:
    best_score = max((score for score, _ in scored_items), default=None)
    best_items = {scored for scored in scored_items if scored[0] == best_score}
    return best_items.pop() if len(best_items) == 1 else None


def list_board_certificates(entry: ImdbEntry, resolved: Certificate | None) -> tuple[Certificate, ...]:
    """Return each country's strictest current certificate. The US one is `resolved`, or the headline."""
    us_label = resolved.text if resolved and resolved.country == "US" else entry.certificate or ""
    certificates = _parse_labels([f"{UNITED_STATES}:{us_label}", *_list_foreign_labels(entry)])
    by_country = {item.country: item for item in sorted(certificates, key=lambda item: item.age)}
    return tuple(by_country[country] for country in sorted(by_country))


def load_imdb_catalogue(data_directory: Path) -> ImdbCatalogue:
    field_names = [field.name for field in fields(ImdbEntry)]
    with (
        lzma.open(require_data_path(data_directory, IMDB_CATALOGUE_FILE), "rt", encoding="utf-8") as lines,
        lzma.open(
            require_data_path(data_directory, MPA_RATINGS_FILE), "rt", encoding="utf-8", newline=""
        ) as ratings,
    ):
        entries = (ImdbEntry(*(row[name] for name in field_names)) for row in map(json.loads, lines))
        return ImdbCatalogue(entries, csv.DictReader(ratings))


def normalize_title(title: str) -> str:
    """Return `title` without case, accents, punctuation or spaces."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", title.replace("&", "and")).casefold()))


def is_namesake_row(row: dict[str, str], entry: ImdbEntry) -> bool:
    """Return whether a `films.csv.xz` row describes a namesake: the year and a second field differ."""
    year_difference = abs(int(row["year"]) - entry.year)
    shared_words = _extract_words(row["plot"]) & _extract_words(entry.plot or "")
    if not year_difference or len(shared_words) >= MIN_SHARED_PLOT_WORDS:
        return False
    labels = {row["certificate"], entry.certificate}
    if len(labels) > 1 and labels <= MPA_LABELS:
        return True
    has_different_genres = bool(row["genres"]) and not has_common_genre(row["genres"].split("|"), entry)
    return year_difference > YEAR_TOLERANCE and has_different_genres


def has_common_genre(genres: Iterable[str], entry: ImdbEntry) -> bool:
    listed, expected = (
        {GENRE_ALIASES.get(name, name) for name in map(str.lower, names)} for names in (genres, entry.genres)
    )
    return not listed.isdisjoint(expected)


def _extract_words(text: str) -> set[str]:
    return set(re.findall(r"\w{5,}", text.casefold()))


def _list_theatrical_labels(entry: ImdbEntry) -> Iterator[str]:
    for country, label, note in entry.certificates:
        superseded = entry.certificate in MPA_LABELS and SUPERSEDED_NOTE.search(note or "")
        if country == UNITED_STATES and not superseded and not OTHER_EDITION_NOTE.search(note or ""):
            yield label


def _list_foreign_labels(entry: ImdbEntry) -> Iterator[str]:
    """Yield the current ratings of the boards outside the US."""
    ratings = [rating for rating in entry.certificates if not BAN_LABEL.search(rating[1])]
    rerated = {country for country, _, note in ratings if not SUPERSEDED_NOTE.search(note or "")}
    for country, label, note in ratings:
        if country != UNITED_STATES and not (country in rerated and SUPERSEDED_NOTE.search(note or "")):
            yield f"{country}:{label}"


def _parse_labels(labels: Iterable[str]) -> Iterator[Certificate]:
    return filter(None, map(_parse_label, labels))


@cache
def _parse_label(label: str) -> Certificate | None:
    """Cached so that equal certificates are one object, in memory and in a pickle."""
    try:
        return parse_certificate(label)
    except ValueError:
        return None
