"""Find the titles that await a parent's decision: the inbox and the near misses.

A title is a film or a whole series. A child is any other profile of the account that has limits.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from classifiers.core.types import ContentCategory
from classifiers.levels.limits import ADULT_AGE, LIMIT_MARGIN, Limits, get_age_limits
from classifiers.topics.types import FOUND_PROBABILITY, Topic
from recommender.access.context import AccessContext
from recommender.catalogue.metadata import FilmMetadataTable
from recommender.catalogue.snapshot import CatalogueSnapshot
from recommender.models import FeedbackMark, Profile, Score
from recommender.models.jobs import fetch_rows, join_placeholders
from recommender.queries.ranking import load_user_preferences
from recommender.verdicts.decision import ContentPolicy
from recommender.verdicts.flashing import build_unchecked_flashing_mask

MAX_LEVEL_EXCESS = 1
MAX_AGE_EXCESS = 2
"""In years, for the certificate and the consensus age."""
MAX_EXCEEDED_LIMITS = 2
"""A near miss exceeds at most this many limits. The certificate and the consensus age count as one."""
NO_NEAR_MISS_DISTANCE = np.iinfo(np.int8).max

ACKNOWLEDGEMENTS_SQL = "SELECT {} FROM recommender_acknowledgement WHERE account_id = %s"
NEWEST_TITLES_SQL = """
    SELECT COALESCE(film.series_id, film.id) FROM recommender_film film
    LEFT JOIN recommender_source source ON source.film_id = film.id WHERE film.directory > ''
    GROUP BY film.directory, film.id ORDER BY COALESCE(MIN(source.id), 0) DESC
"""
"""Source ids increase in import order. A series is as new as its newest episode."""
SIGNATURES_SQL = """
    SELECT id, series_id, signature FROM recommender_film WHERE id IN ({0}) OR series_id IN ({0}) ORDER BY id
"""


class Availability(IntEnum):
    """How much of a title a child may watch, in ascending order of leniency."""

    DENIED = 0
    WITHHELD = 1
    SOME_EPISODES = 2
    ALLOWED = 3


class TitleState(NamedTuple):
    """The inputs of a decision on a title. A form submits it as a token, for optimistic locking."""

    digest: str
    """Covers the title's files, rounded levels, certificate and topics, and the children's policies."""
    availabilities: str
    """One `Availability` digit for each child, in `list_children` order."""

    @classmethod
    def parse_token(cls, token: str) -> TitleState:
        digest, _, availabilities = token.partition(".")
        return cls(digest, availabilities)

    @property
    def token(self) -> str:
        return f"{self.digest}.{self.availabilities}"


def list_children(access: AccessContext) -> list[Profile]:
    return [profile for profile in access.other_profiles if profile.policy.has_limits]


def build_child_contexts(access: AccessContext) -> dict[Profile, AccessContext]:
    """Return an unlocked context for each child. All share the catalogue snapshot of `access`."""
    return {child: access.replace_viewer(child) for child in list_children(access)}


def build_inbox_mask(access: AccessContext) -> np.ndarray:
    """Return a boolean array, shape (films,): whether it is an owned title with no `Acknowledgement`.

    All are false for a context that is not a parent's, and for an account with no child.
    """
    metadata = access.catalogue.metadata
    if not (access.profile and access.is_parent and list_children(access)):
        return metadata.build_mask(())
    account_id = access.profile.account_id

    def build_mask() -> np.ndarray:
        acknowledgements = fetch_rows(ACKNOWLEDGEMENTS_SQL.format("film_id"), account_id)
        acknowledged_mask = metadata.build_mask(film_id for (film_id,) in acknowledgements)
        return metadata.owned_mask & ~metadata.episode_mask & ~acknowledged_mask

    # Primary keys are never reused, so every insertion or deletion changes this pair.
    (revision,) = fetch_rows(ACKNOWLEDGEMENTS_SQL.format("COUNT(*), MAX(id)"), account_id)
    return access.catalogue.cache.get_or_compute(("inbox", account_id, revision), build_mask)


def get_newest_rows(catalogue: CatalogueSnapshot) -> np.ndarray:
    """Return the rows of the owned titles, the most recently imported first. The result is cached."""

    def load_rows() -> np.ndarray:
        rows = catalogue.metadata.find_rows(dict.fromkeys(pk for (pk,) in fetch_rows(NEWEST_TITLES_SQL)))
        rows = rows[rows >= 0]
        return rows[catalogue.metadata.owned_mask[rows]]

    return catalogue.cache.get_or_compute("newest titles", load_rows)


def count_inbox_titles(access: AccessContext) -> int:
    return int(np.count_nonzero(build_inbox_mask(access)))


def compute_inbox_digest(access: AccessContext) -> str:
    """Return a digest of the ids of the titles in the inbox."""
    return _compute_digest(access.catalogue.metadata.ids[build_inbox_mask(access)].tobytes())


def find_near_miss_rows(access: AccessContext, owned_only: bool) -> np.ndarray:
    """Return the rows of the titles that a small excess or uncertainty alone withholds from the viewers.

    They are sorted by distance from the limits, then by the viewers' taste. A series is as distant as its
    most distant withheld episode, because an override on it covers them all. A locked context has none.
    """
    catalogue, metadata, policy = access.catalogue, access.catalogue.metadata, access.policy
    if access.locked or not policy.has_limits or policy.rules == "paper":
        return np.empty(0, np.intp)
    is_undecided = ~access.allowed_mask & ~access.denied_mask & ~metadata.series_mask
    film_distances = catalogue.cache.get_or_compute(
        ("near miss distances", policy), lambda: _compute_distances(catalogue, policy)
    )
    distances = np.where(is_undecided, film_distances, np.int8(-1))
    np.maximum.at(distances, metadata.episode_series_rows, distances[metadata.episode_rows])
    preferences = load_user_preferences(access)
    mask = (distances >= 0) & (distances < NO_NEAR_MISS_DISTANCE) & ~metadata.episode_mask
    mask &= ~preferences.masks_by_mark[FeedbackMark.NOT_INTERESTED]
    rows = np.flatnonzero(mask & metadata.owned_mask if owned_only else mask)

    def sort_rows() -> np.ndarray:
        return rows[np.lexsort([-preferences.compute_scores()[rows], distances[rows]])]

    key = ("near misses", preferences, _compute_digest(rows.tobytes() + distances[rows].tobytes()))
    return catalogue.cache.get_or_compute(key, sort_rows) if len(rows) > 1 else rows


def _compute_distances(catalogue: CatalogueSnapshot, policy: ContentPolicy) -> np.ndarray:
    """Return each film's distance from the limits, shape (films,), or `NO_NEAR_MISS_DISTANCE`.

    It orders films by their age, then by the number of exceeded limits. Insufficient evidence has the age 18.
    """
    inputs, limits = catalogue.decision_inputs, policy.limits
    certificate_ages, consensus_ages = catalogue.metadata.certificate_ages, inputs["consensus_age"]
    ceiling_age = limits.certificate.age if limits.certificate else np.inf
    max_consensus_age = limits.consensus_age or np.inf
    exceeded_counts = ((certificate_ages > ceiling_age) | (consensus_ages > max_consensus_age)).astype(
        np.int8
    )
    is_excluded = ~inputs["has_levels"] | build_unchecked_flashing_mask(inputs, policy.avoided_topics)
    is_excluded |= certificate_ages > _get_max_certificate_age(limits)
    is_excluded |= consensus_ages > max_consensus_age + MAX_AGE_EXCESS
    for index, category in enumerate(ContentCategory):
        excesses = inputs["levels"][:, index] - limits.get_limit(category)
        exceeded_counts += excesses >= LIMIT_MARGIN
        is_excluded |= excesses >= LIMIT_MARGIN + MAX_LEVEL_EXCESS
    for index, topic in enumerate(Topic):
        if topic in policy.avoided_topics:
            is_excluded |= inputs["topics"][:, index] >= FOUND_PROBABILITY
    # Insufficient evidence gives only lower bounds, so it cannot show that an excess is small.
    is_insufficient = ~inputs["sufficient"]
    is_excluded |= exceeded_counts > np.where(is_insufficient, 0, MAX_EXCEEDED_LIMITS)
    if (is_insufficient & ~is_excluded & catalogue.metadata.has_files_mask).any():
        is_excluded |= catalogue.cache.get_or_compute(
            "blocked or waiting", lambda: _build_blocked_mask(catalogue.metadata)
        )
    distances = catalogue.get_ages() * (MAX_EXCEEDED_LIMITS + 1) + exceeded_counts
    return np.where(is_excluded, NO_NEAR_MISS_DISTANCE, distances).astype(np.int8)


def _get_max_certificate_age(limits: Limits) -> float:
    """Return the ceiling's age. If the ceiling is the default for an age, use `MAX_AGE_EXCESS` years more."""
    ceiling = limits.certificate
    if limits.consensus_age and ceiling == get_age_limits(limits.consensus_age).certificate:
        ceiling = get_age_limits(min(limits.consensus_age + MAX_AGE_EXCESS, ADULT_AGE - 1)).certificate
    return ceiling.age if ceiling else np.inf


def _build_blocked_mask(metadata: FilmMetadataTable) -> np.ndarray:
    scores = Score.objects.exclude(is_waiting=False, blockers=[])
    return metadata.build_mask(scores.values_list("film_id", flat=True))


def list_covered_rows(metadata: FilmMetadataTable, row: int) -> np.ndarray:
    """Return the rows that an override on `row` applies to: a series' episodes, or else `row` itself."""
    episode_rows = metadata.list_episode_rows(row) if metadata.series_mask[row] else ()
    return np.array(episode_rows if len(episode_rows) else [row])


def load_title_states(
    catalogue: CatalogueSnapshot, child_contexts: dict[Profile, AccessContext], rows: Sequence[int]
) -> dict[int, TitleState]:
    """Return the current state of each of `rows`, by film id."""
    metadata = catalogue.metadata
    if not (film_ids := metadata.ids[list(rows)].tolist()):
        return {}
    signatures = defaultdict(list)
    sql = SIGNATURES_SQL.format(join_placeholders(film_ids))
    for film_id, series_id, signature in fetch_rows(sql, *film_ids, *film_ids):
        signatures[film_id].append(signature)
        signatures[series_id].append(signature)
    policies = repr([(child.pk, _list_policy_values(child.policy)) for child in child_contexts])
    states = {}
    for film_id, row in zip(film_ids, rows, strict=True):
        covered_rows = list_covered_rows(metadata, row)
        inputs = catalogue.decision_inputs[covered_rows]
        arrays = (
            np.floor(inputs["levels"] + LIMIT_MARGIN),
            inputs["topics"] >= FOUND_PROBABILITY,
            inputs["sufficient"],
            inputs["consensus_age"],
            metadata.certificate_ages[covered_rows],
        )
        text = f"{policies} {signatures[film_id]} {[array.tolist() for array in arrays]}"
        states[film_id] = TitleState(
            _compute_digest(text.encode()),
            "".join(
                str(_get_availability(context, row, covered_rows)) for context in child_contexts.values()
            ),
        )
    return states


def build_decision_token(
    catalogue: CatalogueSnapshot, child_contexts: dict[Profile, AccessContext], row: int
) -> str:
    """Return the value of the `state` field for a form that posts to the `override` route."""
    (state,) = load_title_states(catalogue, child_contexts, [row]).values()
    return state.token


def _get_availability(access: AccessContext, row: int, covered_rows: np.ndarray) -> Availability:
    if access.denied_mask[row]:
        return Availability.DENIED
    if not access.allowed_mask[row]:
        return Availability.WITHHELD
    return Availability.ALLOWED if access.allowed_mask[covered_rows].all() else Availability.SOME_EPISODES


def _list_policy_values(policy: ContentPolicy) -> list[object]:
    """Return values whose `repr` is equal in every process, unlike that of a frozenset."""
    return [policy.limits, policy.rules, policy.caution, sorted(policy.avoided_topics)]


def _compute_digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
