"""Format certificates for display, alone and in the sentences that explain a verdict."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from classifiers.levels.certificates import Certificate, get_certificate_label, list_certificates

CITED_COUNTRIES = {"US": "the US", "GB": "the UK", "DE": "Germany", "AU": "Australia"}
"""The boards whose certificates a sentence prefers to cite, with their countries' display names."""
MAX_CITED_BOARDS = 3


def split_certificate(certificate: Certificate) -> tuple[str, str]:
    """Return the country, which may be empty, and the label: ("Germany", "12") for "Germany:12"."""
    text_without_reason = re.sub(r"(?is)\brated (.+?) for .*", r"\1", certificate.text)
    country, _, label = text_without_reason.rpartition(":")
    return country.strip() or certificate.country, label.strip()


@lru_cache(4096)
def format_certificate(text: str) -> str:
    """Return the strictest certificate in `text` in one form: "R" for "US:R", "12 (DE)" for "FSK 12"."""
    if not (certificates := list_certificates(text)):
        return text.strip()
    strictest = max(certificates, key=lambda certificate: certificate.age)
    label = get_certificate_label(strictest)
    return label if strictest.country in ("", "US") else f"{label} ({strictest.country})"


def describe_exceeded_ceiling(certificate: str, ceiling: Certificate) -> str:
    rating, highest = format_certificate(certificate), format_certificate(ceiling.text)
    return f"It is rated {rating}, and the highest certificate allowed is {highest}."


def describe_consensus_age(inputs: np.ndarray) -> str:
    return f"On average, the rating boards in the catalogue pass it from age {inputs['consensus_age'][0]:g}."


def format_cited_boards(boards: Sequence[Certificate]) -> str:
    """Return a few of `boards` as a phrase, such as "PG in the US, 6 in Germany"."""
    return ", ".join(map(_format_board_certificate, _select_cited_boards(boards)))


@lru_cache(1024)
def _format_board_certificate(certificate: Certificate) -> str:
    country, label = split_certificate(certificate)
    return f"{label} in {CITED_COUNTRIES.get(certificate.country, country)}" if country else label


def _select_cited_boards(boards: Sequence[Certificate]) -> list[Certificate]:
    """Return up to `MAX_CITED_BOARDS` of `boards`: those of `CITED_COUNTRIES`, or else the strictest."""
    board_by_country = {certificate.country: certificate for certificate in boards}
    preferred = [board_by_country[country] for country in CITED_COUNTRIES if country in board_by_country]
    return (preferred or sorted(boards, key=lambda certificate: -certificate.age))[:MAX_CITED_BOARDS]
