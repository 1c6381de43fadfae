"""Compute chart geometry in percent of the chart's width. The templates render it as SVG."""

from dataclasses import dataclass

import numpy as np
from django.utils.text import capfirst

from classifiers.core.types import ContentCategory
from classifiers.levels.limits import compute_category_risks
from classifiers.levels.scale import MAX_LEVEL
from fuzzy.rules import (
    NOT_RECOMMENDED_TERM,
    OUTPUT_UNIVERSE,
    RECOMMENDED_TERM,
    Opposites,
    RuleSet,
    aggregate_rule_outputs,
)
from recommender.models import FindingRecord, Source
from recommender.verdicts.assessment import Assessment
from recommender.verdicts.decision import ContentPolicy, Verdict
from recommender.verdicts.explanation import (
    CATEGORY_LABELS,
    explain_levels,
    get_level_label,
    is_over_limit,
    list_specific_evidence,
    round_level,
)

CURVE_X_FRACTIONS = np.linspace(0, 1, len(OUTPUT_UNIVERSE))
MIN_MARKER_WIDTH_PERCENT = 0.4
TIMELINE_LANES = {
    ContentCategory.VIOLENCE: 0,
    ContentCategory.FRIGHT: 1,
    ContentCategory.LANGUAGE: 2,
    ContentCategory.SEX: 2,
    ContentCategory.SUBSTANCES: 2,
}


@dataclass(frozen=True)
class LevelBar:
    """One category's estimated level, its range and the viewer's limit, on the 0-10 scale."""

    category: ContentCategory
    level: float
    low: float
    high: float
    limit: float
    exceedance_percent: float
    """The probability that the level exceeds the limit."""
    is_doubtful: bool
    """Whether that probability reaches the policy's decision threshold."""
    label: str
    evidence: str
    """The explanation's sentence, after `label`."""

    @property
    def css_class(self) -> str:
        if is_over_limit(self.level, self.limit):
            return "over"
        return "doubtful" if self.is_doubtful else ""

    @property
    def percent(self) -> dict[str, float]:
        values = {
            "level": self.level,
            "low": self.low,
            "range_width": self.high - self.low,
            "limit": self.limit,
        }
        return {name: round(value * 100 / MAX_LEVEL, 1) for name, value in values.items()}


@dataclass(frozen=True)
class LevelRow:
    """One category's level in words, ready for display."""

    category: ContentCategory
    name: str
    level: str
    """The rounded level, or "unknown"."""
    label: str
    is_over: bool
    evidence: str
    """A sentence of what was found, when and in which source. Empty if the level is only an estimate."""


@dataclass(frozen=True)
class MembershipPanel:
    """The membership functions of one fuzzy variable. Curves are SVG point lists in a 100 by 100 box."""

    title: str
    safe_term: str
    safe_curve: str
    unsafe_term: str
    unsafe_curve: str
    axis_range: tuple[int, int]
    value: float | None
    marker_percent: float | None
    aggregate_polygon: str = ""


@dataclass(frozen=True)
class TimelineMarker:
    """A finding's position on a timeline, in percent."""

    finding: FindingRecord
    left: float
    width: float

    @property
    def top(self) -> int:
        """The vertical position of the category's lane.

        Lanes keep long findings from covering dialogue findings.
        """
        return 5 + 30 * TIMELINE_LANES[ContentCategory(self.finding.category)]


def build_level_bars(assessment: Assessment, policy: ContentPolicy, is_locked: bool) -> list[LevelBar]:
    """Return a bar for each known level. `is_locked` is that of `explain_levels`."""
    estimate = assessment.estimate
    if estimate is None:
        return []
    limits = policy.applied_limits
    probabilities = compute_category_risks(assessment.inputs["table"], limits)[0].tolist()
    explanations = explain_levels(assessment, is_locked)
    return [
        LevelBar(
            category,
            estimate.levels[category],
            *estimate.ranges[category],
            limits.get_limit(category),
            probability * 100,
            probability >= policy.decision_threshold,
            explanation["label"],
            explanation["sentence"].partition(": ")[2],
        )
        for category, probability in zip(ContentCategory, probabilities, strict=True)
        if (explanation := explanations[category])
    ]


def build_level_rows(assessment: Assessment, policy: ContentPolicy, is_locked: bool) -> list[LevelRow]:
    """Return a row for each category, or none if the film has no levels."""
    if (estimate := assessment.estimate) is None:
        return []
    rows = []
    for category, name in CATEGORY_LABELS.items():
        if (level := estimate.levels.get(category)) is None:
            rows.append(LevelRow(category, name.capitalize(), "unknown", "Unknown", False, ""))
            continue
        evidence = "; ".join(list_specific_evidence(assessment, category, is_locked))
        rows.append(
            LevelRow(
                category,
                name.capitalize(),
                str(round_level(level)),
                get_level_label(level).capitalize(),
                is_over_limit(level, policy.applied_limits.get_limit(category)),
                evidence and f"{capfirst(evidence)}.",
            )
        )
    return rows


def build_inference_panels(rule_set: RuleSet, verdict: Verdict) -> list[MembershipPanel]:
    """Return the violence, offence and output panels of the fuzzy inference, or [] if no inference ran."""
    if not verdict.strengths or verdict.fuzzy is None:
        return []
    output_panel = MembershipPanel(
        "Score",
        RECOMMENDED_TERM.name,
        _format_svg_points(RECOMMENDED_TERM.compute_membership(OUTPUT_UNIVERSE)),
        NOT_RECOMMENDED_TERM.name,
        _format_svg_points(NOT_RECOMMENDED_TERM.compute_membership(OUTPUT_UNIVERSE)),
        (int(OUTPUT_UNIVERSE[0]), int(OUTPUT_UNIVERSE[-1])),
        verdict.fuzzy,
        round((verdict.fuzzy - OUTPUT_UNIVERSE[0]) / np.ptp(OUTPUT_UNIVERSE) * 100, 1),
        aggregate_polygon=f"0,100 {_format_svg_points(aggregate_rule_outputs(verdict.strengths))} 100,100",
    )
    return [
        _build_input_panel("Violence", rule_set.violence, verdict.violence),
        _build_input_panel("Offence", rule_set.offence, verdict.offensive),
        output_panel,
    ]


def build_timelines(
    sources: list[Source], findings: list[FindingRecord]
) -> list[tuple[Source, list[TimelineMarker]]]:
    """Return each of `sources` that has a duration, with the markers of its findings."""
    return [
        (
            source,
            [
                _build_marker(finding, source.duration)
                for finding in findings
                if finding.source_id == source.pk
            ],
        )
        for source in sources
        if source.duration
    ]


def _build_marker(finding: FindingRecord, duration: float) -> TimelineMarker:
    start, end = ((time or 0) / duration * 100 for time in (finding.start, finding.end))
    return TimelineMarker(
        finding,
        round(min(start, 100 - MIN_MARKER_WIDTH_PERCENT), 2),
        round(max(end - start, MIN_MARKER_WIDTH_PERCENT), 2),
    )


def _build_input_panel(title: str, terms: Opposites, value: float | None) -> MembershipPanel:
    low = _format_svg_points(terms.low.compute_membership(1 - CURVE_X_FRACTIONS))
    high = _format_svg_points(terms.high.compute_membership(CURVE_X_FRACTIONS))
    marker = None if value is None else round(value * 100, 1)
    return MembershipPanel(title, terms.low.name, low, terms.high.name, high, (0, 1), value, marker)


def _format_svg_points(heights: np.ndarray) -> str:
    return " ".join(
        f"{x * 100:.1f},{100 - y * 100:.1f}" for x, y in zip(CURVE_X_FRACTIONS, heights, strict=True)
    )
