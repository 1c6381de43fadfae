"""Apply and undo a parent's decisions on several titles at once.

Media servers need no notification: their sync loop polls the overrides.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, cast

from django.contrib.auth.models import User
from django.db import transaction

from classifiers.core.formatting import join_words
from recommender.access.context import AccessContext
from recommender.models import Acknowledgement, DecisionBatch, Film, Override, Profile
from recommender.models.writes import insert_for_films
from recommender.queries.decisions import (
    Availability,
    TitleState,
    build_child_contexts,
    build_inbox_mask,
    list_children,
    load_title_states,
)
from recommender.verdicts.observations import format_count

MAX_NAMED_TITLES = 3
MAX_STORED_BATCHES = 20


class Action(StrEnum):
    ALLOW = "allow"
    DENY = "deny"
    CLEAR = "clear"
    ACCEPT = "accept"
    """Removes titles from the inbox, and changes no override."""


OVERRIDE_VALUES = {Action.ALLOW: True, Action.DENY: False, Action.CLEAR: None}
DESCRIPTION_TEMPLATES = {
    Action.ALLOW: "Allowed {titles} for {profiles}.",
    Action.DENY: "Blocked {titles} for {profiles}.",
    Action.CLEAR: "Went back to the verdict on {titles} for {profiles}.",
    Action.ACCEPT: "Accepted the verdicts on {titles}.",
}


class OverrideChange(NamedTuple):
    """`previous` and `current` are values of `Override.allowed`, or None for no override."""

    profile_id: int
    film_id: int
    previous: bool | None
    current: bool | None
    digest: str
    """The title's `TitleState.digest` at the time of the change."""
    label: str
    """The names of the title and the profile."""


class DecisionResult(NamedTuple):
    description: str
    """Empty if nothing changed."""
    skipped_names: list[str]
    """What was left unchanged because the request was stale."""


@transaction.atomic
def apply_decision(
    access: AccessContext, action: Action, profiles: Sequence[Profile], tokens: Mapping[int, str | None]
) -> DecisionResult:
    """Apply `action` to the films in `tokens`, which maps each id to the `TitleState.token` that was shown.

    A stale token prevents allowing, clearing and accepting, but not denying. A token of None is not checked.
    A title also leaves the inbox once every child has an override for it.
    """
    account, children = _lock_account(access), list_children(access)
    films = Film.objects.select_related("series").in_bulk(tokens)
    states, inbox_ids = _load_states(access, films), _get_inbox_ids(access)
    overrides = load_override_values([*profiles, *children], films)
    changes, acknowledged_ids, skipped_names = [], [], []
    for film_id in filter(states.__contains__, tokens):
        film, state, token = films[film_id], states[film_id], tokens[film_id]
        seen_state = state if token is None else TitleState.parse_token(token)
        if action == Action.ACCEPT:
            if film_id in inbox_ids and _is_accept_stale(seen_state, state):
                skipped_names.append(str(film))
            elif film_id in inbox_ids:
                acknowledged_ids.append(film_id)
            continue
        value = OVERRIDE_VALUES[action]
        targets = [profile for profile in profiles if overrides.get((profile.pk, film_id)) != value]
        # Removing an allowance, like denying, can only restrict.
        relaxed = [profile for profile in targets if value or overrides.get((profile.pk, film_id)) is False]
        if relaxed and _is_allow_stale(seen_state, state, [child in relaxed for child in children]):
            skipped_names.append(str(film))
            continue
        for profile in targets:
            previous, label = overrides.get((profile.pk, film_id)), f"{film} for {profile}"
            changes.append(OverrideChange(profile.pk, film_id, previous, value, state.digest, label))
            overrides[profile.pk, film_id] = value
            _write_override(profile.pk, film_id, value)
        if film_id in inbox_ids and all(overrides.get((child.pk, film_id)) is not None for child in children):
            acknowledged_ids.append(film_id)
    changed_ids = dict.fromkeys([*(change.film_id for change in changes), *acknowledged_ids])
    if not changed_ids:
        return DecisionResult("", skipped_names)
    description = DESCRIPTION_TEMPLATES[action].format(
        titles=join_names([str(films[film_id]) for film_id in changed_ids]),
        profiles=join_words([profile.name for profile in profiles]),
    )
    _store_batch(account, description, changes, acknowledged_ids)
    return DecisionResult(description, skipped_names)


@transaction.atomic
def accept_all_titles(access: AccessContext) -> DecisionResult:
    """Empty the inbox, without changing any override."""
    account = _lock_account(access)
    if not (film_ids := sorted(_get_inbox_ids(access))):
        return DecisionResult("", [])
    description = DESCRIPTION_TEMPLATES[Action.ACCEPT].format(titles=format_count(len(film_ids), "title"))
    _store_batch(account, description, [], film_ids)
    return DecisionResult(description, [])


@transaction.atomic
def undo_batch(access: AccessContext, batch: DecisionBatch) -> DecisionResult:
    """Revert `batch`, unless it has been undone.

    An override that has changed since is kept. An allowance is restored only if the title is unchanged.
    """
    account = _lock_account(access)
    if not DecisionBatch.objects.filter(pk=batch.pk, is_undone=False).update(is_undone=True):
        return DecisionResult("", [])
    changes = list_changes(batch)
    film_ids = {change.film_id for change in changes}
    states, overrides = _load_states(access, film_ids), load_override_values(account.profiles.all(), film_ids)
    profile_ids = set(account.profiles.values_list("pk", flat=True))
    skipped_names = []
    for change in changes:
        value = overrides.get((change.profile_id, change.film_id))
        if value == change.previous or change.film_id not in states or change.profile_id not in profile_ids:
            continue
        if value != change.current or (change.previous and states[change.film_id].digest != change.digest):
            skipped_names.append(change.label)
        else:
            _write_override(change.profile_id, change.film_id, change.previous)
    account.acknowledgements.filter(film__in=batch.acknowledged_ids).delete()
    return DecisionResult(f"Undone: {batch.description}", skipped_names)


def list_changes(batch: DecisionBatch) -> list[OverrideChange]:
    return [OverrideChange(*fields) for fields in batch.changes]


def load_override_values(
    profiles: Collection[Profile], film_ids: Collection[int]
) -> dict[tuple[int, int], bool | None]:
    """Return `Override.allowed` by (profile id, film id)."""
    overrides = Override.objects.filter(profile__in=profiles, film__in=film_ids)
    return {
        (profile_id, film_id): allowed
        for profile_id, film_id, allowed in overrides.values_list("profile", "film", "allowed")
    }


def join_names(names: Sequence[str]) -> str:
    """Return `names` as "a, b, c and 4 more"."""
    remaining_count = len(names) - MAX_NAMED_TITLES
    return join_words(
        [*names[:MAX_NAMED_TITLES], f"{remaining_count} more"] if remaining_count > 1 else names
    )


def _is_allow_stale(seen_state: TitleState, state: TitleState, target_mask: Sequence[bool]) -> bool:
    """Return whether the title changed, or became less available to a child in `target_mask`."""
    pairs = zip(seen_state.availabilities, state.availabilities, target_mask, strict=False)
    return seen_state.digest != state.digest or any(
        is_target and current < seen for seen, current, is_target in pairs
    )


def _is_accept_stale(seen_state: TitleState, state: TitleState) -> bool:
    """Return whether the title changed, or a child may watch more of it than was shown."""
    pairs = zip(seen_state.availabilities, state.availabilities, strict=False)
    return seen_state.digest != state.digest or any(
        current > max(seen, str(Availability.WITHHELD)) for seen, current in pairs
    )


def _lock_account(access: AccessContext) -> User:
    """Lock the account's row until the transaction ends, to serialise its decisions."""
    return User.objects.select_for_update().get(pk=cast(int, cast(Profile, access.profile).account_id))


def _get_inbox_ids(access: AccessContext) -> set[int]:
    return set(access.catalogue.metadata.ids[build_inbox_mask(access)].tolist())


def _load_states(access: AccessContext, film_ids: Collection[int]) -> dict[int, TitleState]:
    rows = access.catalogue.metadata.find_rows(film_ids)
    return load_title_states(access.catalogue, build_child_contexts(access), rows[rows >= 0].tolist())


def _write_override(profile_id: int, film_id: int, allowed: bool | None) -> None:
    if allowed is None:
        Override.objects.filter(profile=profile_id, film=film_id).delete()
    else:
        Override.objects.update_or_create(
            profile_id=profile_id, film_id=film_id, defaults={"allowed": allowed}
        )


def _store_batch(
    account: User, description: str, changes: list[OverrideChange], acknowledged_ids: list[int]
) -> None:
    # A scan may have merged and deleted a film since the snapshot was loaded.
    existing_ids = Film.objects.filter(pk__in=acknowledged_ids).values_list("pk", flat=True)
    insert_for_films(Acknowledgement(account=account), existing_ids)
    account.decision_batches.create(
        description=description, changes=changes, acknowledged_ids=acknowledged_ids
    )
    expired_ids = account.decision_batches.order_by("-pk").values_list("pk", flat=True)[MAX_STORED_BATCHES:]
    DecisionBatch.objects.filter(pk__in=list(expired_ids)).delete()
