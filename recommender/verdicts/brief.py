"""Explain a verdict in one plain sentence, for lists and for the top of a film's page.

The sentence needs only a film's decision inputs and its certificate, so a list loads no assessment.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from classifiers.core.formatting import join_words
from classifiers.core.types import ContentCategory
from classifiers.levels.limits import compute_category_risks
from recommender.verdicts.certificate_text import describe_consensus_age, describe_exceeded_ceiling
from recommender.verdicts.decision import (
    ContentPolicy,
    build_consensus_mask,
    find_avoided_topics,
    get_certificate_age,
    get_verdict_label,
)
from recommender.verdicts.explanation import (
    CATEGORY_LABELS,
    LEVEL_LABELS,
    get_level_label,
    is_over_limit,
    round_level,
)
from recommender.verdicts.flashing import build_unchecked_flashing_mask

MAX_NAMED_CATEGORIES = 2
PARENT_REASONS = {"allowed": "A parent has allowed it.", "denied": "A parent has blocked it."}
PAPER_REASONS = {
    "recommended": "The paper's rules find its trailer calm.",
    "not_recommended": "The paper's rules find its trailer violent, or could not read all of it.",
    "unscreened": "The paper's rules need a trailer.",
}


class BriefVerdict(NamedTuple):
    name: str
    """As `Verdict.name`, or "partly" for a series of which only some episodes are allowed."""
    is_unsure: bool
    reason: str

    @property
    def label(self) -> str:
        return get_verdict_label(self.name, self.is_unsure)

    @property
    def css_class(self) -> str:
        return self.name + " unsure" * self.is_unsure


def build_brief_verdict(
    name: str, inputs: np.ndarray, certificate: str, policy: ContentPolicy
) -> BriefVerdict:
    """Explain the verdict `name`, which `policy` or a parent gave. `inputs` is one record, shape (1,)."""
    if name in PARENT_REASONS:
        return BriefVerdict(name, False, PARENT_REASONS[name])
    if policy.rules == "paper":
        return BriefVerdict(name, False, PAPER_REASONS[name])
    if name == "unscreened":
        return BriefVerdict(name, False, "Nothing in it has been screened yet.")
    levels = get_known_levels(inputs["levels"][0].tolist())
    if name == "recommended":
        return BriefVerdict(name, False, _describe_highest_levels(levels, inputs, policy))
    if violation := _describe_violation(levels, inputs, certificate, policy):
        return BriefVerdict(name, False, violation)
    return BriefVerdict(name, True, _describe_uncertainty(levels, inputs, policy))


def get_known_levels(levels: list[float]) -> dict[ContentCategory, float]:
    """Return `levels`, which are in `ContentCategory` order, by category and without the NaNs."""
    return {
        category: level
        for category, level in zip(CATEGORY_LABELS, levels, strict=True)
        if not math.isnan(level)
    }


def _describe_highest_levels(
    levels: dict[ContentCategory, float], inputs: np.ndarray, policy: ContentPolicy
) -> str:
    highest = sorted(levels, key=levels.__getitem__, reverse=True)[:MAX_NAMED_CATEGORIES]
    phrases = [
        f"{label} {CATEGORY_LABELS[category]}"
        for category in highest
        if (label := get_level_label(levels[category])) != LEVEL_LABELS[0]
    ]
    content = join_words(phrases) or "only minimal levels"
    if policy.has_limits:
        return f"It is within the limits, with {content}."
    return f"It has {content}{'' if inputs['sufficient'][0] else ', from the little that is known'}."


def _describe_violation(
    levels: dict[ContentCategory, float], inputs: np.ndarray, certificate: str, policy: ContentPolicy
) -> str:
    """Return a sentence for the first type of limit that the film exceeds, or an empty string."""
    limits = policy.limits
    exceeded = [
        f"{CATEGORY_LABELS[category]} ({round_level(level)}, limit {limits.get_limit(category):g})"
        for category, level in sorted(levels.items(), key=lambda item: limits.get_limit(item[0]) - item[1])
        if is_over_limit(level, limits.get_limit(category))
    ]
    if exceeded:
        return f"It has too much {join_words(exceeded)}."
    if limits.certificate and _get_cached_certificate_age(certificate) > limits.certificate.age:
        return describe_exceeded_ceiling(certificate, limits.certificate)
    if topics := find_avoided_topics(inputs, policy):
        return f"It has {join_words([topic.label for topic in topics])}, which you chose to avoid."
    if build_consensus_mask(inputs, policy)[0]:
        return describe_consensus_age(inputs)
    return ""


_get_cached_certificate_age = lru_cache(1024)(get_certificate_age)


def _describe_uncertainty(
    levels: dict[ContentCategory, float], inputs: np.ndarray, policy: ContentPolicy
) -> str:
    if not inputs["sufficient"][0]:
        return "Too little of it has been screened to recommend it."
    if build_unchecked_flashing_mask(inputs, policy.avoided_topics)[0]:
        return "It has not been checked for flashing lights."
    category = list(ContentCategory)[int(np.argmax(compute_category_risks(inputs["table"], policy.limits)))]
    estimate = f"about {round_level(levels[category])}" if category in levels else "unknown"
    limit = policy.limits.get_limit(category)
    return f"It may have too much {CATEGORY_LABELS[category]} ({estimate}, limit {limit:g})."
