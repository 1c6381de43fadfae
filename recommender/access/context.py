"""The access context, which is the only source of the films that a request or a command may show.

This module also resolves the profile and preset names that commands accept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from django.http import Http404

from classifiers.core.errors import MatineeError
from classifiers.levels.limits import LIMIT_PRESETS
from recommender.access.clean_copies import build_clean_copy_mask
from recommender.catalogue.snapshot import CatalogueSnapshot, CatalogueVerdicts, get_catalogue_snapshot
from recommender.models import Film, Profile
from recommender.models.jobs import fetch_instances, fetch_rows
from recommender.models.profiles import list_account_profiles
from recommender.verdicts.decision import (
    ContentPolicy,
    get_cached_policy,
    get_strictest_policy,
)
from recommender.verdicts.flashing import build_unchecked_flashing_mask

OVERRIDES_SQL = """
    SELECT override.allowed, override.film_id, other.id FROM recommender_override override
    JOIN recommender_profile profile ON profile.id = override.profile_id
    JOIN recommender_film film ON film.id = override.film_id
    LEFT JOIN recommender_film other
        ON other.original_copy_id = COALESCE(film.original_copy_id, film.id)
        OR other.id = film.original_copy_id
        OR other.series_id = film.series_id AND COALESCE(other.season, 1) = COALESCE(film.season, 1)
            AND (other.episode <= film.last_episode AND other.last_episode >= film.episode
                OR other.air_date = film.air_date)
"""
"""Selects (allowed, film id, id of another copy or NULL) for each override. A denial covers every copy.

Any file that contains an episode, such as a multi-episode file, counts as a copy of it.
"""
UNBLOCKED_EPISODES_SQL = """
    SELECT film.id FROM recommender_override override
    JOIN recommender_film film ON film.series_id = override.film_id
    JOIN recommender_score score ON score.film_id = film.id
    WHERE override.profile_id = %s AND NOT score.is_waiting AND CAST(score.blockers AS text) = '[]'
"""
APPLIES_TO_VISITORS_SQL = """
    profile.locked AND NOT EXISTS (SELECT 1 FROM auth_user WHERE id = profile.account_id AND NOT is_active)
"""
"""The SQL condition for a profile whose limits and denials also apply to visitors."""


@dataclass(frozen=True)
class AccessContext:
    """The profiles and the content policy that apply to one request or command."""

    policy: ContentPolicy
    locked: bool
    """Whether withheld films, and the flagged text and frames of all films, are hidden."""
    profile: Profile | None = None
    """The session's active profile. None for a signed-out visitor."""
    viewing_profiles: tuple[Profile, ...] = ()
    """The profiles whose overrides and ratings apply: `profile`, the `?as=` profile or the `?with=` group."""
    view_as_name: str = ""
    """The display name of the `?as=` profile or preset, or of the `?with=` group. Otherwise empty."""
    catalogue: CatalogueSnapshot = field(default_factory=get_catalogue_snapshot)

    @property
    def is_parent(self) -> bool:
        return self.profile is not None and not self.locked

    @property
    def is_admin(self) -> bool:
        return not self.locked and self.profile is not None and self.profile.has_admin_rights

    @property
    def is_group(self) -> bool:
        return len(self.viewing_profiles) > 1

    @property
    def viewer_key(self) -> str:
        """Identifies `viewing_profiles` in a form, so that a stale page cannot save for other profiles."""
        return "-".join(str(profile.pk) for profile in self.viewing_profiles)

    @property
    def is_child_view(self) -> bool:
        """Whether pages show pictures and titles only, because the session's own profile is locked."""
        return self.profile is not None and self.profile.locked

    @cached_property
    def other_profiles(self) -> list[Profile]:
        """The account's profiles other than `profile`."""
        account = self.profile and self.profile.account
        return (
            [profile for profile in list_account_profiles(account) if profile != self.profile]
            if account
            else []
        )

    @cached_property
    def overrides(self) -> dict[Profile, list[tuple[Any, ...]]]:
        """The result of `fetch_overrides` for each of `viewing_profiles`."""
        return {profile: fetch_overrides(profile) for profile in self.viewing_profiles}

    @property
    def verdicts(self) -> CatalogueVerdicts:
        return self.catalogue.get_verdicts(self.policy)

    @cached_property
    def allowed_mask(self) -> np.ndarray:
        """Boolean array, shape (films,): whether all the viewers may watch the film, after overrides.

        True for a series means that some episode is allowed. It says nothing about the other episodes.
        """
        return self.catalogue.metadata.reduce_to_series(self._compute_allowed_mask())

    def _compute_allowed_mask(self) -> np.ndarray:
        metadata = self.catalogue.metadata
        if self.locked and self.profile is None:
            denials = fetch_rows(f"{OVERRIDES_SQL} WHERE {APPLIES_TO_VISITORS_SQL} AND NOT override.allowed")
            denied = metadata.build_mask(pk or 0 for denial in denials for pk in denial[1:])
            return self._get_policy_mask(self.policy) & ~denied & ~metadata.expand_to_episodes(denied)
        if not self.viewing_profiles:
            return self._get_policy_mask(self.policy)
        allowed_mask = np.ones(len(metadata.ids), bool)
        any_allowed_mask = np.zeros(len(metadata.ids), bool)
        for profile in self.viewing_profiles:
            allowed, denied = self._override_masks[profile]
            allowed = allowed | build_clean_copy_mask(self.catalogue, profile, denied)
            policy = (
                self.policy if len(self.viewing_profiles) == 1 else get_strictest_policy([profile.policy])
            )
            allowed_mask &= (self._get_policy_mask(policy) | allowed) & ~denied
            any_allowed_mask |= allowed
        # Risk accumulates across the members' strictest categories, so the combined policy must also pass.
        return allowed_mask & (self._get_policy_mask(self.policy) | any_allowed_mask)

    @cached_property
    def denied_mask(self) -> np.ndarray:
        """Boolean array, shape (films,): whether an override of any viewing profile denies the film."""
        denied_mask = np.zeros(len(self.catalogue.metadata.ids), bool)
        for _, denied in self._override_masks.values():
            denied_mask |= denied
        return denied_mask

    @cached_property
    def _override_masks(self) -> dict[Profile, tuple[np.ndarray, np.ndarray]]:
        return {profile: self._build_override_masks(profile) for profile in self.viewing_profiles}

    @cached_property
    def visible_mask(self) -> np.ndarray:
        """Boolean array, shape (films,): whether the film's existence may be disclosed."""
        return self.allowed_mask if self.locked else np.ones(len(self.catalogue.metadata.ids), bool)

    def replace_viewer(self, profile: Profile) -> AccessContext:
        """Return a copy in which `profile` views alone, with the same lock and catalogue snapshot."""
        return replace(self, policy=profile.policy, viewing_profiles=(profile,), view_as_name=profile.name)

    def get_row_or_404(self, film_id: int) -> int:
        """Return the film's catalogue row. Raise Http404 for a hidden film, exactly as for a missing one."""
        row = int(self.catalogue.metadata.find_rows([film_id])[0])
        if row < 0 or not self.visible_mask[row]:
            raise Http404
        return row

    def _build_override_masks(self, profile: Profile) -> tuple[np.ndarray, np.ndarray]:
        """Return the films that `profile`'s overrides allow, and those that they deny. A denial prevails.

        A series' denial covers all its episodes. Its allowance covers only those that have been screened:
        their evidence is sufficient, or their whole video has been read and no problem blocks them.
        """
        metadata, inputs = self.catalogue.metadata, self.catalogue.decision_inputs
        overrides = self.overrides[profile]
        allowed = metadata.build_mask(film_id for is_allowed, film_id, _ in overrides if is_allowed)
        denied = ~allowed & metadata.build_mask(
            pk or 0 for is_allowed, *film_ids in overrides if not is_allowed for pk in film_ids
        )
        if (in_allowed_series := metadata.expand_to_episodes(allowed)).any():
            unblocked = metadata.build_mask(pk for (pk,) in fetch_rows(UNBLOCKED_EPISODES_SQL, profile.pk))
            unblocked &= ~build_unchecked_flashing_mask(inputs, profile.policy.avoided_topics)
            allowed |= in_allowed_series & unblocked & (inputs["sufficient"] | inputs["trailer_whole"])
        return allowed, denied | metadata.expand_to_episodes(denied)

    def _get_policy_mask(self, policy: ContentPolicy) -> np.ndarray:
        """Return which films `policy` allows before overrides.

        Unscreened films pass only if it has no limits.
        """
        verdicts = self.catalogue.get_verdicts(policy)
        return verdicts.recommended_mask if policy.has_limits else ~verdicts.withheld_mask


def fetch_overrides(profile: Profile) -> list[tuple[Any, ...]]:
    """Return the rows of `OVERRIDES_SQL` for `profile`."""
    return fetch_rows(f"{OVERRIDES_SQL} WHERE profile.id = %s", profile.pk)


def list_denying_profile_ids(film_id: int, includes_series: bool = True) -> list[int]:
    """Return the ids of the profiles that deny the film, a copy or, with `includes_series`, its series."""
    series_id = Film.objects.values_list("series", flat=True).get(pk=film_id) if includes_series else None
    return [
        profile.pk
        for profile in Profile.objects.all()
        if any(not row[0] and (film_id in row[1:] or row[1] == series_id) for row in fetch_overrides(profile))
    ]


def get_visitor_profiles() -> list[Profile]:
    """Return the locked profiles of active accounts."""
    return fetch_instances(Profile, f"WHERE {APPLIES_TO_VISITORS_SQL}")


def get_visitor_policy(profiles: Sequence[Profile]) -> ContentPolicy:
    """Return the strictest combination of the default policy and the policies of `profiles`."""
    return get_strictest_policy([ContentPolicy(), *(profile.policy for profile in profiles)])


def build_visitor_context() -> AccessContext:
    """Return the context of a signed-out visitor.

    It combines the default preset with every locked profile's policy, so a private window bypasses none.
    """
    return AccessContext(get_visitor_policy(get_visitor_profiles()), locked=True)


def build_profile_context(profile: Profile) -> AccessContext:
    """Return the context of `profile` viewing alone."""
    return AccessContext(profile.policy, profile.locked, profile, (profile,))


def build_view_as_context(parent: Profile, profile_or_preset: Profile | str) -> AccessContext:
    """Return a context in which `parent` sees the verdicts of another profile, or of a named preset."""
    if isinstance(profile_or_preset, str):
        return AccessContext(
            get_cached_policy(LIMIT_PRESETS[profile_or_preset]),
            parent.locked,
            parent,
            view_as_name=profile_or_preset.capitalize(),
        )
    return AccessContext(
        profile_or_preset.policy, parent.locked, parent, (profile_or_preset,), profile_or_preset.name
    )


def build_group_context(profile: Profile, other_profiles: Sequence[Profile]) -> AccessContext:
    """Return the context of a group that shares a screen. It is locked if any member is locked."""
    viewing_profiles = tuple(dict.fromkeys([profile, *other_profiles]))
    policy = get_strictest_policy([member.policy for member in viewing_profiles])
    locked = any(member.locked for member in viewing_profiles)
    return AccessContext(policy, locked, profile, viewing_profiles, " + ".join(map(str, viewing_profiles)))


def unlock_group_context(access: AccessContext) -> AccessContext:
    """Return `access` unlocked if the session's profile is, for a page that a parent opens deliberately."""
    return replace(access, locked=False) if access.profile and not access.profile.locked else access


def find_profile_by_name(name: str) -> Profile:
    """Return the profile that `name`, as `[ACCOUNT/]PROFILE`, identifies.

    Raise `MatineeError` unless exactly one matches.
    """
    matches = _filter_profiles_by_name(name)
    if len(matches) > 1:
        raise MatineeError(
            f"{name!r} does not name one profile. It is ambiguous: give "
            f"{' or '.join(map(_format_qualified_name, matches))}."
        )
    if not matches:
        available_names = (
            ", ".join(map(_format_qualified_name, Profile.objects.select_related("account"))) or "none yet"
        )
        raise MatineeError(
            f"{name!r} does not name one profile. There are: {available_names}. "
            f"The presets are {', '.join(LIMIT_PRESETS)}."
        )
    return matches[0]


def build_named_context(name: str) -> AccessContext:
    """Return the context of the profile `name`, with its overrides, or else of the preset `name`."""
    if name.lower() in LIMIT_PRESETS and not _filter_profiles_by_name(name):
        return AccessContext(
            ContentPolicy(LIMIT_PRESETS[name.lower()]), locked=False, view_as_name=name.capitalize()
        )
    return build_profile_context(find_profile_by_name(name))


def list_context_names() -> list[tuple[str, Profile | None]]:
    """Return (name, profile) for every name that a command accepts. A preset's profile is None."""
    profiles = Profile.objects.select_related("account")
    presets = [(name, None) for name in LIMIT_PRESETS if not _filter_profiles_by_name(name)]
    return [
        *presets,
        *(
            (name, profile)
            for profile in profiles
            for name in (profile.name, _format_qualified_name(profile))
        ),
    ]


def _filter_profiles_by_name(name: str) -> list[Profile]:
    profiles = list(Profile.objects.select_related("account"))
    exact_matches = [
        profile for profile in profiles if name in (_format_qualified_name(profile), profile.name)
    ]
    return exact_matches or [
        profile
        for profile in profiles
        if name.casefold() in (_format_qualified_name(profile).casefold(), profile.name.casefold())
    ]


def _format_qualified_name(profile: Profile) -> str:
    return f"{profile.account or ''}/{profile}"
