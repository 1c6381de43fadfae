"""The section "Who may watch it": one title's verdict for each of the account's other profiles."""

from dataclasses import dataclass

import numpy as np

from classifiers.core.formatting import join_words
from recommender.access.context import AccessContext
from recommender.models import Profile
from recommender.queries.film_cards import build_film_cards, get_policy_verdict_name, list_verdict_names
from recommender.queries.film_summaries import FilmSummary
from recommender.verdicts.assessment import build_catalogue_assessment, load_catalogue_entry
from recommender.verdicts.brief import BriefVerdict, build_brief_verdict
from recommender.verdicts.decision import ContentPolicy, compute_decisions, get_certificate_age
from recommender.verdicts.explanation import CATEGORY_LABELS, round_level


@dataclass(frozen=True)
class HouseholdVerdict:
    profile: Profile
    brief: BriefVerdict
    """With the parent's decision, even where it agrees with the policy."""
    answer: str
    """Whether the profile may watch the title, in a word or two."""
    explanation: str
    """Why the policy decides as it does, regardless of the parent's decision."""
    override: bool | None
    """The profile's override of this very title, or None."""
    scope: str = ""
    """How a decision on the series or on another copy applies, as a phrase. Empty if none does."""
    is_series_denied: bool = False


def list_household_verdicts(
    access: AccessContext, child_contexts: dict[Profile, AccessContext], summary: FilmSummary, row: int
) -> list[HouseholdVerdict]:
    """Return a verdict for each of the other profiles, reusing the masks of `child_contexts`."""
    build_verdict = _build_series_verdict if summary.overview else _build_film_verdict
    return [
        build_verdict(child_contexts.get(profile) or access.replace_viewer(profile), summary, row)
        for profile in access.other_profiles
    ]


def _build_film_verdict(access: AccessContext, summary: FilmSummary, row: int) -> HouseholdVerdict:
    (profile,), film, assessment = access.viewing_profiles, summary.film, summary.assessment
    overrides = _get_overrides(access)
    override, series_override = overrides.get(film.pk), overrides.get(film.series_id)
    policy_name, (name,) = get_policy_verdict_name(access, row), list_verdict_names(access, [row])
    scope = ""
    if series_override is False:
        name, scope = "denied", "with the series"
    elif override is not None:
        name = "allowed" if override else "denied"
    elif name == "denied":
        scope = "on another copy"
    elif name == "allowed":
        scope = "with the series" if series_override else "as a clean copy"
    brief = build_brief_verdict(policy_name, assessment.inputs, assessment.certificate, access.policy)
    explanation = f"{brief.reason} {describe_catalogue_change(summary, access.policy, policy_name)}".strip()
    if name != policy_name:
        brief = BriefVerdict(name, False, brief.reason)
    answer = "yes" if access.allowed_mask[row] else "no"
    return HouseholdVerdict(profile, brief, answer, explanation, override, scope, series_override is False)


def _build_series_verdict(access: AccessContext, summary: FilmSummary, row: int) -> HouseholdVerdict:
    (card,) = build_film_cards(access, [row])
    brief, override = card.brief, _get_overrides(access).get(summary.film.pk)
    answer = "some episodes" if brief.name == "partly" else "yes" if access.allowed_mask[row] else "no"
    if override is not None:
        brief = BriefVerdict("allowed" if override else "denied", False, brief.reason)
    return HouseholdVerdict(access.viewing_profiles[0], brief, answer, brief.reason, override)


def _get_overrides(access: AccessContext) -> dict[int | None, bool]:
    return {film_id: bool(allowed) for allowed, film_id, _ in access.overrides[access.viewing_profiles[0]]}


def describe_catalogue_change(summary: FilmSummary, policy: ContentPolicy, verdict_name: str) -> str:
    """Return why the catalogue alone recommends a film that its own files withhold, or an empty string."""
    film, assessment = summary.film, summary.assessment
    if verdict_name != "not_recommended" or not film.directory or policy.rules == "paper":
        return ""
    if not (entry := load_catalogue_entry(film.imdb_id)) or not entry.estimate:
        return ""
    inputs, certificate_age = build_catalogue_assessment(entry).inputs, get_certificate_age(entry.certificate)
    if not compute_decisions(inputs, np.array([certificate_age]), policy).recommended[0]:
        return ""
    changes = [
        f"{CATEGORY_LABELS[category]} from {before:.1f} to {level:.1f}"
        for category, level in summary.known_levels.items()
        if (before := entry.estimate.levels.get(category)) is not None
        and round(level, 1) > round(before, 1)
        and round_level(level) >= policy.limits.get_limit(category) - 1
    ]
    if assessment.blockers or assessment.is_waiting:
        cause = "your copy has not been read in full"
    elif changes:
        cause = f"what is known of your copy raises {join_words(changes)}"
    else:
        cause = "what is known of your copy is stricter"
    return f"The catalogue alone would recommend it, but {cause}."
