"""Apply a viewer's content policy to assessments, and build the verdict on one film."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import compress
from typing import TypedDict

import numpy as np

from classifiers.core.errors import MatineeError
from classifiers.core.model_store import get_cache_directory
from classifiers.core.types import ContentCategory
from classifiers.levels.certificates import try_parse_certificate
from classifiers.levels.limits import (
    ADULT_AGE,
    AGE_LIMITS,
    LIMIT_MARGIN,
    LIMIT_PRESETS,
    MIN_VIEWER_AGE,
    Caution,
    Limits,
    compute_risks,
    get_decision_threshold,
)
from classifiers.topics.types import FOUND_PROBABILITY, Topic
from fuzzy.rules import (
    MAX_RECOMMENDED_SCORE,
    WORST_SCORE,
    Rule,
    RuleSet,
    build_household_rule_set,
    build_paper_rule_set,
    compute_rule_strengths,
)
from fuzzy.surface import ControlSurface, load_control_surface
from recommender.verdicts.assessment import VERDICT_INPUT_DTYPE, Assessment
from recommender.verdicts.certificate_text import describe_consensus_age
from recommender.verdicts.explanation import describe_violations, format_household_reason, format_paper_reason
from recommender.verdicts.flashing import build_unchecked_flashing_mask

RULE_SETS = ("household", "paper")
DEFAULT_PROFILE_NAME = "child"
WITHHELD_SCORE = MAX_RECOMMENDED_SCORE + 1
DISPLAY_ROUNDING = 0.051
WORST_INPUT = 1.0
"""Substituted for a missing offence score. The paper's Table 1 has the same outcome for any offence."""


@dataclass(frozen=True)
class ContentPolicy:
    """A viewer's limits, caution and avoided topics, and the name of the rule set that applies them."""

    limits: Limits = LIMIT_PRESETS[DEFAULT_PROFILE_NAME]
    rules: str = RULE_SETS[0]
    caution: Caution = Caution.BALANCED
    avoided_topics: frozenset[Topic] = frozenset()

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Cached, because a page hashes the policy about a hundred times."""
        return hash((self.limits, self.rules, self.caution, self.avoided_topics))

    @property
    def decision_threshold(self) -> float:
        """The probability of an exceeded limit from which the `household` rule set withholds a film."""
        return get_decision_threshold(self.caution)

    @cached_property
    def rule_set(self) -> RuleSet:
        return (
            build_paper_rule_set()
            if self.rules == "paper"
            else build_household_rule_set(self.decision_threshold)
        )

    @property
    def applied_limits(self) -> Limits:
        """The limits in effect. The `paper` rule set ignores limits."""
        return Limits() if self.rules == "paper" else self.limits

    @property
    def avoided_topic_labels(self) -> list[str]:
        return [topic.label for topic in Topic if topic in self.avoided_topics]

    @cached_property
    def has_limits(self) -> bool:
        """Whether the policy can withhold a film, in which case it also withholds unscreened films."""
        return self.rules == "paper" or not self.limits.unlimited or bool(self.avoided_topics)


get_cached_policy = lru_cache(maxsize=256)(ContentPolicy)
"""Interns policies, so that equal ones compare by identity and share their cached properties."""
AGE_POLICIES = {age: ContentPolicy(limits) for age, limits in AGE_LIMITS.items()}


def get_strictest_policy(policies: Sequence[ContentPolicy]) -> ContentPolicy:
    """Return the `household` policy with the lowest limits, the most caution and every avoided topic."""
    levels = {
        category.value: min(policy.limits.get_limit(category) for policy in policies)
        for category in ContentCategory
    }
    ceilings = [policy.limits.certificate for policy in policies if policy.limits.certificate]
    ceiling = min(ceilings, key=lambda ceiling: ceiling.age, default=None)
    consensus_age = min(filter(None, (policy.limits.consensus_age for policy in policies)), default=None)
    return get_cached_policy(
        Limits(**levels, certificate=ceiling, consensus_age=consensus_age),
        RULE_SETS[0],
        min((policy.caution for policy in policies), key=list(Caution).index),
        frozenset(topic for policy in policies for topic in policy.avoided_topics),
    )


@dataclass(frozen=True)
class BatchDecisions:
    """Arrays of shape (films,). NaN means unknown."""

    violence: np.ndarray
    offensive: np.ndarray
    fuzzy: np.ndarray
    over_ceiling: np.ndarray
    insufficient_evidence: np.ndarray

    @property
    def recommended(self) -> np.ndarray:
        return self.fuzzy <= MAX_RECOMMENDED_SCORE

    @property
    def not_recommended(self) -> np.ndarray:
        return self.fuzzy > MAX_RECOMMENDED_SCORE


def get_certificate_age(text: str) -> float:
    """Return the minimum age of the certificate `text`, or NaN if it is not recognised."""
    certificate = try_parse_certificate(text)
    return certificate.age if certificate else np.nan


def compute_decisions(
    inputs: np.ndarray, certificate_ages: np.ndarray, policy: ContentPolicy
) -> BatchDecisions:
    """Apply `policy` to `inputs` (`VERDICT_INPUT_DTYPE`) and `certificate_ages`, both of shape (films,)."""
    surface = _load_cached_surface(policy.rule_set)
    if policy.rules == "paper":
        return _apply_paper_rules(inputs, surface)
    has_levels, ceiling = inputs["has_levels"], policy.limits.certificate
    violence, offensive = (
        np.where(has_levels, probability, np.nan)
        for probability in compute_risks(inputs["table"], policy.limits)
    )
    fuzzy = _compute_fuzzy_scores(surface, violence, offensive)
    is_unchecked = build_unchecked_flashing_mask(inputs, policy.avoided_topics)
    is_insufficient = has_levels & (~inputs["sufficient"] | is_unchecked) & policy.has_limits
    fuzzy[is_insufficient] = np.maximum(fuzzy[is_insufficient], WITHHELD_SCORE)
    # A level is displayed to one decimal, and what is displayed as over its limit is never recommended.
    thresholds = np.array([policy.limits.get_limit(category) + LIMIT_MARGIN for category in ContentCategory])
    is_over = (inputs["levels"] >= thresholds - DISPLAY_ROUNDING).any(axis=1)
    fuzzy[is_over] = np.maximum(fuzzy[is_over], WITHHELD_SCORE)
    over_ceiling = certificate_ages > (ceiling.age if ceiling else np.inf)
    fuzzy[over_ceiling | build_consensus_mask(inputs, policy)] = WORST_SCORE
    if policy.avoided_topics:
        fuzzy[_build_avoided_topic_mask(inputs, policy).any(axis=1)] = WORST_SCORE
    return BatchDecisions(violence, offensive, fuzzy, over_ceiling, is_insufficient)


def compute_ages(inputs: np.ndarray, certificate_ages: np.ndarray) -> np.ndarray:
    """Return the lowest age in `AGE_POLICIES` at which each film is recommended, or NaN if it has no levels.

    The arguments are those of `compute_decisions`. The search is binary, because verdicts are monotonic in
    age. `ADULT_AGE` has no limits, so it is the result for a film that every lower age withholds.
    """
    ages = np.full(len(inputs), np.nan, np.float32)
    intervals = [(np.flatnonzero(inputs["has_levels"]), MIN_VIEWER_AGE, ADULT_AGE)]
    while intervals:
        rows, low, high = intervals.pop()
        if low == high:
            ages[rows] = low
        elif len(rows):
            middle = (low + high) // 2
            mask = compute_decisions(inputs[rows], certificate_ages[rows], AGE_POLICIES[middle]).recommended
            intervals += [(rows[mask], low, middle), (rows[~mask], middle + 1, high)]
    return ages


def find_avoided_topics(inputs: np.ndarray, policy: ContentPolicy) -> tuple[Topic, ...]:
    """Return the topics that `policy` avoids and that were found in the one record of `inputs`."""
    if not policy.avoided_topics or policy.rules == "paper":
        return ()
    return tuple(compress(Topic, _build_avoided_topic_mask(inputs, policy)[0]))


def require_no_avoided_topics(assessment: Assessment, policy: ContentPolicy) -> None:
    """Raise `MatineeError` if a preview could show an avoided topic, whose scenes no model locates."""
    if topics := find_avoided_topics(assessment.inputs, policy):
        raise MatineeError(
            f"No preview can be sure to avoid {', '.join(topic.label for topic in topics)}: that was found "
            "in the film, and its scenes cannot all be located."
        )
    if build_unchecked_flashing_mask(assessment.inputs, policy.avoided_topics)[0]:
        raise MatineeError(
            f"No preview can be sure to avoid flashing lights. {assessment.observations.flashing_note}"
        )


def build_consensus_mask(inputs: np.ndarray, policy: ContentPolicy) -> np.ndarray:
    """Return a boolean array, shape (films,): whether the consensus age is above that of `policy`."""
    return inputs["consensus_age"] > (policy.applied_limits.consensus_age or np.inf)


def _build_avoided_topic_mask(inputs: np.ndarray, policy: ContentPolicy) -> np.ndarray:
    """Return a boolean array, shape (films, topics): whether the topic is both found and avoided."""
    return (inputs["topics"] >= FOUND_PROBABILITY) & [topic in policy.avoided_topics for topic in Topic]


def _apply_paper_rules(inputs: np.ndarray, surface: ControlSurface) -> BatchDecisions:
    violence, offensive = inputs["trailer_violence"].astype(float), inputs["review_offence"].astype(float)
    fuzzy = _compute_fuzzy_scores(surface, violence, np.nan_to_num(offensive, nan=WORST_INPUT))
    is_insufficient = ~np.isnan(violence) & ~inputs["trailer_whole"]
    fuzzy[is_insufficient] = np.maximum(fuzzy[is_insufficient], WITHHELD_SCORE)
    return BatchDecisions(violence, offensive, fuzzy, np.zeros(len(inputs), bool), is_insufficient)


def _compute_fuzzy_scores(surface: ControlSurface, violence: np.ndarray, offensive: np.ndarray) -> np.ndarray:
    """Return fuzzy scores rounded to the displayed precision, so that score and verdict always agree."""
    is_known, scores = ~np.isnan(violence), np.full(len(violence), np.nan)
    scores[is_known] = surface.interpolate_scores(violence[is_known], offensive[is_known]).round(1)
    return scores


@cache
def _load_cached_surface(rule_set: RuleSet) -> ControlSurface:
    return load_control_surface(rule_set, get_cache_directory())


MIN_FIRING_STRENGTH = 0.005
VERDICT_LABELS = {
    "recommended": "Recommended",
    "not_recommended": "Not recommended",
    "unscreened": "Not screened yet",
    "partly": "Some episodes",
    "allowed": "Allowed by a parent",
    "denied": "Blocked by a parent",
}


def get_verdict_label(name: str, is_unsure: bool) -> str:
    return "Not sure enough" if is_unsure else VERDICT_LABELS[name]


class FiredRule(TypedDict):
    rule: str
    strength: float


@dataclass(frozen=True)
class Verdict:
    """The decision on one film. `unsure` means withheld for uncertainty, not for an exceeded limit."""

    name: str
    """`recommended`, `not_recommended` or `unscreened`; for a profile, also `allowed` or `denied`."""
    fuzzy: float | None
    violence: float | None
    offensive: float | None
    strengths: dict[Rule, float]
    guards: tuple[str, ...]
    """The crisp rules that fired. They withhold the film regardless of the fuzzy score."""
    unsure: bool
    reason: str
    age: int | None
    """The film's result of `compute_ages`, which does not depend on the policy. None if it has no levels."""
    avoided_topics: tuple[Topic, ...]
    """The policy's avoided topics that were found in the film."""

    @property
    def label(self) -> str:
        return get_verdict_label(self.name, self.unsure)

    @property
    def scores(self) -> dict[str, float | None]:
        scores: dict[str, float | None] = {}
        for name, value in (("violence", self.violence), ("offensive", self.offensive)):
            scores[name] = None if value is None else round(value, 4)
            scores[f"non_{name}"] = None if value is None else round(1 - round(value, 4), 4)
        return scores

    @property
    def rules(self) -> list[FiredRule]:
        """The rules that fired, strongest first."""
        fuzzy = sorted(self.strengths.items(), key=lambda item: -item[1])
        fired = [(guard, 1.0) for guard in self.guards] + [(rule.name, value) for rule, value in fuzzy]
        return [
            {"rule": name, "strength": round(value, 3)}
            for name, value in fired
            if value >= MIN_FIRING_STRENGTH
        ]


def compute_verdict(assessment: Assessment, policy: ContentPolicy) -> Verdict:
    return compute_verdicts([assessment], policy)[0]


def compute_verdicts(
    assessments: list[Assessment], policy: ContentPolicy, known_ages: np.ndarray | None = None
) -> list[Verdict]:
    """Return the verdict under `policy` for each of `assessments`, computed in one batch.

    `known_ages` is their result of `compute_ages`, if the caller has it.
    """
    inputs = np.frombuffer(
        b"".join(assessment.inputs.tobytes() for assessment in assessments), VERDICT_INPUT_DTYPE
    )
    certificate_ages = np.array([get_certificate_age(assessment.certificate) for assessment in assessments])
    decisions = compute_decisions(inputs, certificate_ages, policy)
    age_array = compute_ages(inputs, certificate_ages) if known_ages is None else known_ages
    ages = [None if math.isnan(age) else int(age) for age in age_array.tolist()]
    return [
        _build_verdict(decisions, index, assessment, policy, ages[index])
        for index, assessment in enumerate(assessments)
    ]


def _build_verdict(
    decisions: BatchDecisions, index: int, assessment: Assessment, policy: ContentPolicy, age: int | None
) -> Verdict:
    violence, offensive, fuzzy = (
        None if math.isnan(values[index]) else float(values[index])
        for values in (decisions.violence, decisions.offensive, decisions.fuzzy)
    )
    over_ceiling, is_insufficient = (
        bool(decisions.over_ceiling[index]),
        bool(decisions.insufficient_evidence[index]),
    )
    is_withheld = bool(decisions.not_recommended[index])
    name = "unscreened" if fuzzy is None else "not_recommended" if is_withheld else "recommended"
    strengths = {}
    if violence is not None:
        strengths = compute_rule_strengths(
            policy.rule_set, violence, WORST_INPUT if offensive is None else offensive
        )
    avoided_topics = find_avoided_topics(assessment.inputs, policy)
    is_over_consensus_age = bool(build_consensus_mask(assessment.inputs, policy)[0])
    guards = (
        *["certificate above the ceiling"] * over_ceiling,
        *["consensus age above the viewer's"] * is_over_consensus_age,
        *["avoided topic"] * bool(avoided_topics),
        *["too little evidence"] * is_insufficient,
    )

    if policy.rules == "paper":
        is_violent = violence is not None and violence >= policy.rule_set.violence.crossover
        unsure = is_insufficient and not is_violent
        reason = format_paper_reason(violence, offensive, strengths, unsure)
    else:
        violations = describe_violations(assessment, policy.limits, over_ceiling, avoided_topics)
        if is_over_consensus_age and not over_ceiling:
            violations.append(describe_consensus_age(assessment.inputs))
        unsure = is_withheld and not violations
        reason = " ".join(violations) or format_household_reason(
            assessment, policy.limits, policy.has_limits, policy.decision_threshold if unsure else None
        )
        if Topic.FLASHING_LIGHTS in policy.avoided_topics and not violations:
            is_only_cause = is_insufficient and assessment.inputs["sufficient"][0]
            reason = f"{'It is hidden.' if is_only_cause else reason} {assessment.observations.flashing_note}"
    return Verdict(name, fuzzy, violence, offensive, strengths, guards, unsure, reason, age, avoided_topics)
