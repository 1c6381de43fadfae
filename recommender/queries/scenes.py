"""Group the findings that show the same moment into a `Scene`, so that each moment is reviewed once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from textwrap import shorten

from django.db.models import F, QuerySet

from classifiers.core.formatting import format_timestamp, make_search_key
from classifiers.core.types import DIALOGUE_SOURCE_TYPES, SourceType
from classifiers.text.profanity import find_profanity
from recommender.models import FindingRecord, Source
from recommender.queries.findings import build_in_break_filter

MAX_LINE_OFFSET_SECONDS = 10
"""Two tracks' cues with the same text are one line if they start at most this far apart."""
MAX_QUOTE_LENGTH = 60


@dataclass
class Scene:
    """Findings with one review status: overlapping scenes or intervals, or one line in several tracks."""

    findings: list[FindingRecord]

    @property
    def best_finding(self) -> FindingRecord:
        return max(self.findings, key=attrgetter("score"))

    @property
    def score(self) -> float:
        return self.best_finding.score

    @property
    def source(self) -> Source:
        return self.findings[0].source

    @property
    def review_status(self) -> str:
        return self.findings[0].review_status

    @property
    def start(self) -> float | None:
        return self.findings[0].start

    @property
    def end(self) -> float | None:
        return max((finding.end for finding in self.findings if finding.end is not None), default=None)

    @property
    def text(self) -> str:
        return self.findings[0].text

    @property
    def id_list(self) -> str:
        return ",".join(str(finding.pk) for finding in self.findings)

    @property
    def label_text(self) -> str:
        labels = (label for finding in self.findings for label in finding.label_names)
        return ", ".join(dict.fromkeys(labels))

    @property
    def time_range(self) -> str:
        if self.start is None:
            return ""
        return f"{format_timestamp(self.start)}–{format_timestamp(max(self.end or 0, round(self.start) + 1))}"

    @property
    def noun(self) -> str:
        """The word for it on a page."""
        if self.source.source_type in DIALOGUE_SOURCE_TYPES:
            return "line" if self.text else "passage"
        return {SourceType.REVIEWS: "review", SourceType.POSTER: "poster"}.get(
            SourceType(self.source.source_type), "scene"
        )

    @property
    def needs_review(self) -> bool:
        """False for text with a word from the profanity lexicon, which is certain without a review."""
        return not find_profanity(self.text)

    def __str__(self) -> str:
        """Return a phrase that identifies it within its film, for messages and the audit log."""
        quote = f" “{shorten(self.text, MAX_QUOTE_LENGTH, placeholder='…')}”" if self.text else ""
        position = f" at {self.time_range} of the {self.source.display_name}" if self.time_range else ""
        return f"the {self.noun}{quote}{position}" + ("" if self.text else f" ({self.label_text})")


def group_into_scenes(findings: Iterable[FindingRecord]) -> list[Scene]:
    """Partition `findings`, whose `source` should be loaded. The order is by film, source and time."""
    scenes_by_key: dict[Hashable, list[Scene]] = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: (finding.start or 0, finding.pk)):
        scenes = scenes_by_key[_build_group_key(finding)]
        if scene := next((scene for scene in scenes if _is_same_moment(scene, finding)), None):
            scene.findings.append(finding)
        else:
            scenes.append(Scene([finding]))
    return sorted(
        (scene for scenes in scenes_by_key.values() for scene in scenes),
        key=lambda scene: (
            scene.source.film_id,
            bool(scene.text),
            scene.source.source_type,
            scene.source.part_number,
            scene.start or 0,
            scene.findings[0].pk,
        ),
    )


def _build_group_key(finding: FindingRecord) -> Hashable:
    """Return a key that findings must share to be in one scene. A part's dialogue tracks share a timeline."""
    source = finding.source
    is_dialogue = source.source_type in DIALOGUE_SOURCE_TYPES
    timeline = (source.film_id, source.part_number) if is_dialogue else source.pk
    return timeline, finding.review_status, make_search_key(finding.text) or finding.text


def _is_same_moment(scene: Scene, finding: FindingRecord) -> bool:
    """`finding` has the group key of `scene`, and starts no earlier."""
    if finding.start is None or scene.start is None:
        return finding.start is scene.start
    if finding.text:
        is_other_track = all(member.source_id != finding.source_id for member in scene.findings)
        return is_other_track and finding.start - scene.start <= MAX_LINE_OFFSET_SECONDS
    return finding.start < (scene.end or 0) or finding.start == scene.start


def select_scene_fields(
    findings: QuerySet[FindingRecord], has_recording: bool = False
) -> QuerySet[FindingRecord]:
    """Return `findings` with `source` and `thumbnail_id`, and with `in_break` if some are of a recording."""
    findings = findings.select_related("source").defer("source__features", "source__flashing_result")
    annotations = {"in_break": build_in_break_filter()} if has_recording else {}
    return findings.annotate(thumbnail_id=F("thumbnail"), **annotations)
