"""Parse age certificates from NFO files and media servers onto one scale for all countries."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from classifiers.levels.rating_boards import (
    AGE_ADULT,
    AGE_TEEN,
    CERTIFICATE_AGES,
    PARENTAL_GUIDANCE_AGE,
    UNRATED_LABELS,
    compact_label,
    find_country,
    fold_text,
)

MAX_AGE = 21
MAX_ENTRY_LENGTH = 200
"""A longer entry of a list is unparsed."""
LENIENT_BOARDS = ("CA", "FR", "IT")
"""These pass for all ages, or with guidance, many films that are PG-13 or R in the US."""

_BOARD_COUNTRIES = {
    **{"MPAA": "US", "MPA": "US", "FSK": "DE", "BBFC": "GB", "IFCO": "IE", "ACB": "AU", "OFLC": ""},
    **{"CBFC": "IN", "CNC": "FR", "ICAA": "ES", "EIRIN": "JP", "KIJKWIJZER": "NL", "MTRCB": "PH"},
    **{"CATEGORY": "HK", "CAT": "HK"},
}
_BOARD_NAME = re.compile(rf"^(?:{'|'.join(_BOARD_COUNTRIES)})|(?:FSK|BBFC|MPAA)$")
_NOTE = re.compile(r"(?<=[\w+.)\]]) ?[(\[]([^()\[\]]*)[)\]]")
_ENTRY_SEPARATOR = re.compile(r"[|\n]| / |/(?= ?[A-Z][A-Z ]{1,40}:)|(?<!RATED)(?<!RATING) (?=[A-Z]{2}:)")
_REASON_SEPARATOR = re.compile(r" (?:ON APPEAL )?FOR\b| ON APPEAL\b| - |:")
_INTRODUCTION = re.compile(
    r"^(?:(?:MPAA? )?(?:RE-?)?(?:RATED|RATING|CERTIFICATE|CERTIFICATION|CERT)\b[ :.]*)+"
)
_PREFIX_SEPARATOR = re.compile(r"[-_ /:]")
_LABEL_PREFIX = re.compile(
    r"(?:PG|TV|NC|MA|GP|AL|NR|NA|AO|GA|GY|IM|MG|MS|ALL|ARE|AND|PER)[-_ /]|PG:|UA/[UA]\b|NO [A-Z]{3}"
)
"""Country codes that also start a label: PG-13 is not Papua New Guinea's 13."""
_DESCRIPTORS = re.compile(r"(?:^(TV(?:Y7|PG|14|MA))[DLSVF]+|^(A|\d+)(?:/I|/FIG)+|(.)(?:RATED|CERTIFICATE))$")
TV_DESCRIPTORS_PATTERN = re.compile(
    r"\bTV[- ]?(Y7|PG|14|MA)((?:[- ,/:]*[(\[]?(?:FV|[DLSV]{1,4})(?![\w:+])[)\]]?)+)", re.IGNORECASE
)
"""Groups: a US TV rating, and its content descriptors in any punctuation, as in `TV-14 (D, L, V)`."""
_AGE_LABEL = re.compile(
    r"(?:[ABCDEIKNPTUБЕК]|R(?=1[2-9]|2)|X(?=18)|AP|IC|IM|M/?|MA|MG|MS|N/?C|PG|RP|SAM|TE|TP|TV|U/?A|VM|AGES?)?\+?\d{1,2}(?:\+\d{1,2})?\+?"
    r"(?:[ACIR]|AP|PA|PG|RA|SG|SX|TC|X+|[DHLNPSV]{1,6}|PLUS|AVECAVERTISSEMENT)?\+?"
)
_AGE_WORD = re.compile(
    r"(?<![A-Z])(?:YEARS?|YRS|AGES?|AGED|UNDER|OVER|OLDER|UP|ABOVE|ANS|MOINS|ANNI|MINORI|ANOS|MAYORES|MENORES"
    r"|MAIORES|AB|JAHREN?|FREIGEGEBEN|JAAR|VANAF|AR|FRAN|FRA|OD|LAT|LET|ANI|EVEN|YAS|ЛЕТ|מגיל)(?![A-Z])|[歳歲岁級세]"
)
_EXPLICIT_CERTIFICATE = re.compile(
    r"(?<![\w:])(?:(?:G|R|X|M|MA|1[2568])[- ]?RATED|RATED[- ](?:G|R|X|M|MA|1[2568])|NC[- ]?17|PG(?:[- ]?13)?"
    r"|TV[- ]?(?:MA|14)|(?:FSK|BBFC|VM|CERT|CERTIFICATE)[- ]?(?:AB )?\d{1,2}"
    r"|(?:R|X|M|MA|K)[- ]?(?:1[3568]|21)|(?:1[2-9]|21)(?=\+)|XXX|CAT(?:EGORY)?[- ]?III|ADULTS? ONLY|BANNED"
    r"|(?:(?<!-)[RX]|ADULT)(?=[- ](?:VERSION|CUT|EDITION)\b)|^(?:R|X|ADULT)$)(?!\w)"
)
"""Certificates that are unambiguous inside other text, unlike R5, x264 or 25th."""
_NOTE_CERTIFICATE = re.compile(r"(?<![\w#/.-])(?:R|X|1[2-9]|21)(?![\w/.-]| ?(?:MIN|SEC|CUTS))")


@dataclass(frozen=True)
class Certificate:
    """A parsed age certificate."""

    text: str
    """The original text."""
    country: str
    """A two-letter code, or "" if the text does not tell."""
    age: int
    """Comparable across countries: a film is over a ceiling if its age is greater."""


class _CountryAge(NamedTuple):
    country: str
    age: int


def parse_certificate(text: str) -> Certificate | None:
    """Return the strictest certificate that `text` lists, or None if it states that the film has none.

    Raises ValueError, naming the entry, if any entry of `text` is unparsed.
    """
    _, unparsed_entries = _parse_list(text)
    if unparsed_entries:
        raise ValueError(
            f"{unparsed_entries[0][:100]!r} is not a known certificate "
            "(such as G, PG, PG-13, R, GB:12A, FSK 16 or 15)"
        )
    return try_parse_certificate(text)


def try_parse_certificate(text: str) -> Certificate | None:
    """Return the strictest of the entries of `text` that parse, or None. Never raises."""
    strictest = max(_parse_list(text)[0], key=_rank_strictness, default=None)
    return Certificate(text.strip(), strictest.country, strictest.age) if strictest else None


def list_certificates(text: str) -> tuple[Certificate, ...]:
    """Return the strictest entry of each country in `text`, such as "US:PG / GB:U". Never raises."""
    ascending = sorted(_parse_list(text)[0], key=_rank_strictness)
    return tuple({certificate.country: certificate for certificate in ascending}.values())


def find_strictest_certificate(texts: Iterable[str]) -> Certificate | None:
    """Return the strictest known certificate in `texts`. On a tie, a lenient board's is the last choice."""
    return max(filter(None, map(try_parse_certificate, texts)), key=_rank_strictness, default=None)


def find_certificate_in_edition(label: str) -> Certificate | None:
    """Return the certificate that an edition label such as "R-Rated Version" states, if any."""
    words = " ".join(re.split(r"[\s._]+", fold_text(label))).strip()
    return find_strictest_certificate(
        re.sub("[- ]?RATED[- ]?", "", match) for match in _EXPLICIT_CERTIFICATE.findall(words)
    )


def get_certificate_label(entry: Certificate) -> str:
    """Return the label of one entry of `list_certificates`, without its country, board or reason."""
    label = _REASON_SEPARATOR.split(_split_country(fold_text(entry.text))[1], maxsplit=1)[0]
    return _find_original_case(_BOARD_NAME.sub("", label).strip(" -") or label, entry.text) or entry.text


def _rank_strictness(rating: Certificate) -> tuple[int, bool]:
    return rating.age, rating.country not in LENIENT_BOARDS


@lru_cache(maxsize=4096)
def _parse_list(text: str) -> tuple[tuple[Certificate, ...], tuple[str, ...]]:
    """Return every certificate in `text`, and the entries that are unparsed."""
    folded = re.sub(r"[^\S\n]+", " ", fold_text("\n".join(text.splitlines())))
    # Separate letters would be read as other boards' labels: D is for adults in Mexico.
    folded = TV_DESCRIPTORS_PATTERN.sub(
        lambda match: f"TV-{match[1]}-{re.sub('[^A-Z]', '', match[2])}", folded
    )
    certificates: list[Certificate] = []
    unparsed_entries: list[str] = []
    for note in _NOTE.findall(folded):
        ratings = _find_ratings_in_text(note, _NOTE_CERTIFICATE) + _find_ratings_in_text(note)
        certificates += [Certificate(_find_original_case(note, text), *rating) for rating in ratings]
    for segment in dict.fromkeys(_ENTRY_SEPARATOR.split(_NOTE.sub("", folded))):
        is_in_reason = False
        for entry in map(str.strip, re.split("[,;]", segment)):
            # A reason ("R for violence, language") has commas too, but a certificate after it still counts.
            parsed, reason = _parse_entry(entry)
            ratings = list(parsed or [])
            if parsed is None and (not is_in_reason or _split_country(entry)[0]):
                unparsed_entries.append(_find_original_case(entry, text))
            elif parsed is None:
                reason = entry
            if reason:
                is_in_reason = True
                ratings += _find_ratings_in_text(reason)
            certificates += [Certificate(_find_original_case(entry, text), *rating) for rating in ratings]
    return tuple(certificates), tuple(unparsed_entries)


def _find_original_case(entry: str, text: str) -> str:
    index = text[:4000].upper().find(entry)
    return text[index : index + len(entry)] if index >= 0 else entry


def _find_ratings_in_text(text: str, pattern: re.Pattern[str] = _EXPLICIT_CERTIFICATE) -> list[_CountryAge]:
    return [rating for label in pattern.findall(text) for rating in _parse_label("", label) or []]


def _parse_entry(entry: str) -> tuple[list[_CountryAge] | None, str]:
    """Return `entry`'s ratings (None if it is unparsed, empty if it is unrated) and its trailing reason."""
    country, label = _split_country(entry)
    head, *reasons = _REASON_SEPARATOR.split(label, maxsplit=1)
    if reasons and head and (ratings := _parse_labels(country, head)) is not None:
        reason = reasons[0].strip(" :")
        reason_country, reason_label = _split_country(reason)
        # After an unrated head, the rest must parse if it has a number: "Approved for 18+".
        reason_ratings = _parse_labels(reason_country or country, reason_label)
        if reason_ratings is not None or ratings or not re.search(r"\d", reason):
            return ratings + (reason_ratings or []), reason
    return _parse_labels(country, label), ""


def _split_country(entry: str) -> tuple[str, str]:
    """Return the country code that `entry` starts with, or "", and the label after it."""
    label = _INTRODUCTION.sub("", entry)
    country = ""
    if not _LABEL_PREFIX.match(label) and compact_label(label) not in UNRATED_LABELS:
        # The longest name first: United States of America, then United States.
        for separator in reversed(list(_PREFIX_SEPARATOR.finditer(label[:60]))):
            name = label[: separator.start()]
            if country := _BOARD_COUNTRIES.get(name.strip()) or find_country(name, separator[0] == ":"):
                label = re.sub(r"^[ :-]*(?:QC\b[ :/-]*)?", "", label[separator.end() :])
                break
    return country, _INTRODUCTION.sub("", label)


def _parse_labels(country: str, text: str) -> list[_CountryAge] | None:
    """Parse one label, which may contain a slash (M/16, U/A), or several with slashes between (KT/EA)."""
    if len(text) > MAX_ENTRY_LENGTH:
        return None
    ratings = _parse_label(country, text)
    if ratings is None and "/" in text:
        entries = [_split_country(part.strip()) for part in text.split("/")]
        parts = [_parse_label(own_country or country, label) for own_country, label in entries]
        if None not in parts:
            return [rating for part in parts for rating in part or []]
    return ratings


def _parse_label(country: str, text: str) -> list[_CountryAge] | None:
    label = compact_label(text)
    if board := _BOARD_NAME.search(label):
        country, label = country or _BOARD_COUNTRIES[board[0]], label.replace(board[0], "", 1)
    if label in UNRATED_LABELS:
        return []
    label = _DESCRIPTORS.sub(r"\1\2\3", label)
    # Most boards use G and PG as the US does, and a bare label is most often American.
    for board_country in (country, "US"):
        if label in CERTIFICATE_AGES.get(board_country, {}):
            return [_CountryAge(country or board_country, CERTIFICATE_AGES[board_country][label])]
    is_age_label = _AGE_LABEL.fullmatch(label)
    # A is for all ages in Spain and for adults in India: without a country, the strictest meaning applies.
    meanings = [
        _CountryAge(code, labels[label]) for code, labels in CERTIFICATE_AGES.items() if label in labels
    ]
    if meanings and not is_age_label:
        return [
            _CountryAge(
                country or meanings[0].country * (len(meanings) == 1), max(age for _, age in meanings)
            )
        ]
    ages = [int(number) for number in re.findall(r"\d+", label[:MAX_ENTRY_LENGTH])]
    if not ages or max(ages) > MAX_AGE or not (is_age_label or _AGE_WORD.search(text)):
        return None
    if not is_age_label:
        other_labels = re.findall(r"\b(?:R|X|XXX|PG|MA|ADULTS ONLY)\b", text)
        ages += [CERTIFICATE_AGES["US"].get(other_label, AGE_ADULT) for other_label in other_labels]
    elif label.endswith("PG"):
        ages.append(PARENTAL_GUIDANCE_AGE)
    return [_CountryAge(country, AGE_TEEN if max(ages) == 12 else max(ages))]
