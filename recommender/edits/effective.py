"""Combine a video's findings with a parent's edits into the skips, mutes and subtitles that apply.

`compute_effective_edits` is the only source of them, for EDLs, live filtering and clean copies alike. All
times are seconds from the start of the video.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from classifiers.core.formatting import format_label
from classifiers.core.types import ContentCategory, Cue, Finding, ReviewStatus, Span
from classifiers.levels.limits import (
    compute_category_risks,
    find_exceeded_categories,
    get_reliable_levels,
    is_finding_over_limits,
)
from classifiers.levels.scale import LevelEstimate
from classifiers.topics.types import SUBSTANCE_TOPICS, Topic
from recommender.edits.masking import MASK, mask_cues
from recommender.models import Edit, EditAction
from recommender.verdicts.assessment import Assessment
from recommender.verdicts.decision import ContentPolicy, find_avoided_topics

MARGIN_SECONDS = {EditAction.SKIP: 0.5, EditAction.MUTE: 0.3}
"""Padding at each end of an automatic edit, because cue and scene times are imprecise."""
MIN_CONFIDENT_SCORE = 0.9
MIN_SKIP_FRAGMENT_SECONDS = 1.0
"""A shorter remainder of an exempted scene is dropped. Rescreening moves a scene's ends by about this."""
MIN_MASKING_OVERLAP = 0.5
"""A parent's mute masks a cue if they overlap by this fraction of the shorter one."""


@dataclass(frozen=True)
class ScreenedTrack:
    """A subtitle track or a transcript, with its findings."""

    cues: Sequence[Cue]
    findings: Sequence[Finding]
    video_start: float = 0.0
    """The video's start on the track's clock. It is not zero for a later part of a multi-part film."""

    def list_video_cues(self) -> list[Cue]:
        """Return `cues` on the video's clock. A cue before the video's start has a negative end."""
        return [
            replace(cue, start=max(cue.start - self.video_start, 0), end=cue.end - self.video_start)
            for cue in self.cues
        ]


@dataclass(frozen=True)
class EditInputs:
    """The evidence about one video, and a parent's input for one profile."""

    assessment: Assessment
    tracks: Sequence[ScreenedTrack] = ()
    """The best track comes first."""
    video_findings: Sequence[Finding] = ()
    parent_edits: Sequence[Edit] = ()
    own_words: Sequence[str] = ()


@dataclass(frozen=True, order=True)
class TimedEdit:
    start: float
    end: float
    action: EditAction
    label: str = ""
    """The scene's labels, the masked line or the parent's note."""
    edit_id: int = 0
    """The primary key of the parent's `Edit`, or 0 for an automatic edit."""


@dataclass(frozen=True)
class EffectiveEdits:
    edits: list[TimedEdit]
    """In order of start time. They can overlap."""
    masked_cues: list[Cue]
    """The best track, masked to match the mutes."""

    def get_spans(self, action: EditAction) -> list[Span]:
        return [(edit.start, edit.end) for edit in self.edits if edit.action == action]


def compute_effective_edits(inputs: EditInputs, policy: ContentPolicy) -> EffectiveEdits:
    """Return the automatic edits for `policy` that the parent has not exempted, and the parent's own."""
    exemptions: dict[str, list[Span]] = {action: [] for action in EditAction}
    own_edits = []
    for row in inputs.parent_edits:
        if row.is_exemption:
            exemptions[row.action].append((row.start, row.end))
        else:
            own_edits.append(TimedEdit(row.start, row.end, EditAction(row.action), row.note, row.pk or 0))
    own_mutes = [(edit.start, edit.end) for edit in own_edits if edit.action == EditAction.MUTE]

    topics, mutes, masked_tracks = _select_masked_topics(inputs.assessment, policy), [], []
    for track in inputs.tracks:
        masked_cues = mask_cues(track.cues, track.findings, policy.limits, topics, inputs.own_words)
        displayed_cues = []
        for cue, masked_cue in zip(track.list_video_cues(), masked_cues, strict=True):
            start, end = cue.start, cue.end
            if end <= 0:
                continue
            is_flagged = masked_cue.text != cue.text
            if is_flagged and not any(low <= start and end <= high for low, high in exemptions["mute"]):
                mutes.append(TimedEdit(start, end, EditAction.MUTE, masked_cue.text))
            elif any(_is_mostly_overlapping((start, end), span) for span in own_mutes):
                masked_cue = masked_cue if is_flagged else Cue(start, end, MASK)
            else:
                masked_cue = cue
            displayed_cues.append(replace(masked_cue, start=start, end=end))
        masked_tracks.append(displayed_cues)

    scenes = _select_scenes(inputs.video_findings, policy, inputs.assessment.estimate)
    skips = [
        replace(skip, start=start, end=end)
        for skip in _merge_and_pad(scenes)
        for start, end in subtract_spans((skip.start, skip.end), exemptions["skip"])
        if end - start >= min(MIN_SKIP_FRAGMENT_SECONDS, skip.end - skip.start)
    ]
    edits = sorted([*own_edits, *skips, *_merge_and_pad(mutes)])
    return EffectiveEdits(edits, next(filter(None, masked_tracks), []))


def merge_spans(spans: Iterable[Span], max_gap: float = 0) -> list[Span]:
    """Return `spans` in order, with those that are at most `max_gap` apart merged."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + max_gap:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged


def subtract_spans(span: Span, other_spans: Iterable[Span]) -> Iterator[Span]:
    """Yield the fragments of `span` that none of `other_spans` covers."""
    start, end = span
    for other_start, other_end in sorted(other_spans):
        if other_start < end and other_end > start:
            if other_start > start:
                yield start, other_start
            start = other_end
    if start < end:
        yield start, end


def _is_mostly_overlapping(first: Span, second: Span) -> bool:
    overlap = min(first[1], second[1]) - max(first[0], second[0])
    return overlap >= MIN_MASKING_OVERLAP * min(first[1] - first[0], second[1] - second[0])


def _merge_and_pad(edits: Iterable[TimedEdit]) -> list[TimedEdit]:
    """Merge overlapping `edits` of one action, so that a parent decides on each interval once."""
    merged: list[TimedEdit] = []
    for edit in sorted(edits):
        if merged and edit.start < (previous := merged[-1]).end:
            label = previous.label if edit.label in previous.label else f"{previous.label} / {edit.label}"
            merged[-1] = replace(previous, end=max(previous.end, edit.end), label=label)
        else:
            merged.append(edit)
    return [
        replace(
            edit,
            start=round(max(edit.start - MARGIN_SECONDS[edit.action], 0), 3),
            end=round(edit.end + MARGIN_SECONDS[edit.action], 3),
        )
        for edit in merged
    ]


def _select_masked_topics(assessment: Assessment, policy: ContentPolicy) -> set[Topic]:
    topics = set(find_avoided_topics(assessment.inputs, policy))
    levels = get_reliable_levels(assessment.estimate, policy.limits)
    if ContentCategory.SUBSTANCES in find_exceeded_categories(levels, policy.limits):
        topics |= SUBSTANCE_TOPICS
    return topics


def _select_scenes(
    findings: Sequence[Finding], policy: ContentPolicy, estimate: LevelEstimate | None
) -> Iterator[TimedEdit]:
    """Yield a skip for each of a video's `findings` that exceeds the limits of `policy`.

    A finding without `labels` is a single frame's flag, and most of those are false positives. In a category
    that `estimate` puts safely within its limit, it must be confident or confirmed.
    """
    limits, safe_categories = policy.limits, set()
    if estimate and estimate.sufficient:
        risks = compute_category_risks(estimate.table[None], limits)[0]
        safe_categories = {
            category
            for category, risk in zip(ContentCategory, risks, strict=True)
            if risk < policy.decision_threshold
        }
    levels = get_reliable_levels(estimate, limits)
    for finding in findings:
        is_reliable = (
            finding.labels
            or finding.category not in safe_categories
            or finding.score >= MIN_CONFIDENT_SCORE
            or finding.review_status == ReviewStatus.CONFIRMED
        )
        if (
            finding.start is not None
            and finding.end is not None
            and is_reliable
            and is_finding_over_limits(finding, limits, levels)
        ):
            label = ", ".join(map(format_label, finding.labels or [finding.label]))
            yield TimedEdit(finding.start, finding.end, EditAction.SKIP, label)
