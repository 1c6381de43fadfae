"""Define the two rule sets as immutable values, and evaluate their rules for one input.

`repr(rule_set)` is hashed into the file names of the shipped surfaces, so renaming a dataclass or a field in
this module invalidates them.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

BEST_SCORE, WORST_SCORE = 1, 100
MAX_RECOMMENDED_SCORE = 50
"""A film whose fuzzy score is at most this is recommended."""
OUTPUT_TERM_STD = 15.0


@dataclass(frozen=True)
class Term:
    """A linguistic term: a Gaussian membership function of one variable."""

    name: str
    variable: str
    centre: float
    width: float
    """The Gaussian's standard deviation."""

    def compute_membership(self, value: ArrayLike) -> np.ndarray:
        """Return the degree, 0-1, to which each element of `value` belongs to this term."""
        return np.exp(-(((np.asarray(value, dtype=float) - self.centre) / self.width) ** 2) / 2)


RECOMMENDED_TERM = Term("recommended", "score", BEST_SCORE, OUTPUT_TERM_STD)
NOT_RECOMMENDED_TERM = Term("not recommended", "score", WORST_SCORE, OUTPUT_TERM_STD)


@dataclass(frozen=True)
class Opposites:
    """A pair of terms: `high` is defined on a score, and `low` on its complement, `1 - score`."""

    high: Term
    low: Term
    crossover: float
    """The score at which the two memberships are equal, which is the decision threshold."""


@dataclass(frozen=True)
class Rule:
    """A fuzzy rule: if `first` `joiner` `second`, then `outcome`."""

    first: Term
    joiner: str
    """The operator between the two antecedents: "and" (minimum) or "or" (maximum)."""
    second: Term
    outcome: Term

    @property
    def name(self) -> str:
        return f"{self.first.name} {self.joiner} {self.second.name}"


@dataclass(frozen=True)
class RuleSet:
    """A named set of rules, with the input terms that they use."""

    name: str
    violence: Opposites
    offence: Opposites
    rules: tuple[Rule, ...]


def build_paper_rule_set() -> RuleSet:
    """Return the rules of the paper's Table 1.

    The thresholds are those of its Table 2: `non_violence` up to 0.48, and `non_offensive` below 0.6.
    """
    # The violence terms intersect at a lower membership than the offence terms. Near the violence threshold,
    # each rule's minimum is therefore the violence term, and the boundary of Table 2 does not depend on
    # offence.
    violence = _build_violence_terms(crossover=1 - 0.485, crossover_membership=0.1)
    offence = _build_offence_terms(crossover=1 - 0.595, crossover_membership=0.5)
    rules = (
        Rule(offence.high, "and", violence.high, NOT_RECOMMENDED_TERM),
        Rule(offence.high, "and", violence.low, RECOMMENDED_TERM),
        Rule(offence.low, "and", violence.high, NOT_RECOMMENDED_TERM),
        Rule(offence.low, "and", violence.low, RECOMMENDED_TERM),
    )
    return RuleSet("paper", violence, offence, rules)


def build_household_rule_set(decision_threshold: float) -> RuleSet:
    """Return rules that withhold a film when either over-limit probability reaches `decision_threshold`.

    There are two rules because, with four, the centroid is not monotonic in the inputs.
    """
    violence = _build_violence_terms(decision_threshold, crossover_membership=0.1)
    offence = _build_offence_terms(decision_threshold, crossover_membership=0.1)
    rules = (
        Rule(violence.high, "or", offence.high, NOT_RECOMMENDED_TERM),
        Rule(violence.low, "and", offence.low, RECOMMENDED_TERM),
    )
    return RuleSet("household", violence, offence, rules)


def _build_violence_terms(crossover: float, crossover_membership: float) -> Opposites:
    return _build_opposite_terms("violent", "violence", crossover, crossover_membership)


def _build_offence_terms(crossover: float, crossover_membership: float) -> Opposites:
    return _build_opposite_terms("offensive", "offensive", crossover, crossover_membership)


def _build_opposite_terms(
    name: str, variable: str, crossover: float, crossover_membership: float
) -> Opposites:
    """Return two terms, each centred on 1, that both equal `crossover_membership` at `crossover`."""
    if not 0 < crossover < 1:
        raise ValueError(f"A crossover must be between 0 and 1, not {crossover}.")
    stds_from_centre = math.sqrt(-2 * math.log(crossover_membership))
    return Opposites(
        Term(name, variable, 1.0, (1 - crossover) / stds_from_centre),
        Term(f"non-{name}", f"non_{variable}", 1.0, crossover / stds_from_centre),
        crossover,
    )


OUTPUT_UNIVERSE = np.arange(BEST_SCORE, WORST_SCORE + 1, dtype=float)
"""The points at which the output memberships are sampled."""


def build_fuzzy_inputs[Value: (float, np.ndarray)](violence: Value, offensive: Value) -> dict[str, Value]:
    """Return the four input variables by name: the two scores, each in 0-1, and their complements."""
    return {
        "violence": violence,
        "non_violence": 1 - violence,
        "offensive": offensive,
        "non_offensive": 1 - offensive,
    }


def compute_rule_strengths(rule_set: RuleSet, violence: float, offensive: float) -> dict[Rule, float]:
    """Return each rule's firing strength in 0-1, for input scores in 0-1."""
    inputs = build_fuzzy_inputs(violence, offensive)
    return {
        rule: (min if rule.joiner == "and" else max)(
            float(term.compute_membership(inputs[term.variable])) for term in (rule.first, rule.second)
        )
        for rule in rule_set.rules
    }


def aggregate_rule_outputs(strengths: dict[Rule, float]) -> np.ndarray:
    """Return the aggregated output membership over `OUTPUT_UNIVERSE`. Its centroid is the fuzzy score.

    It is the maximum of the rules' consequents, each clipped to its rule's firing strength.
    """
    clipped_memberships = [
        np.minimum(rule.outcome.compute_membership(OUTPUT_UNIVERSE), strength)
        for rule, strength in strengths.items()
    ]
    return np.max(clipped_memberships, axis=0)
