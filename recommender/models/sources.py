"""A film's source files, and the results of screening them."""

from pathlib import Path

from django.db import models
from django.db.models import Q

from classifiers.core.formatting import format_label
from classifiers.core.types import (
    TRANSCRIPTION_SKIPPED_FLAG,
    ContentCategory,
    Finding,
    FindingFrame,
    ReviewStatus,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
    Span,
)
from classifiers.screening.scene_dialogue import SourceLocation
from recommender.library.filesystem import TEXT_SUBTITLE_SUFFIXES
from recommender.models.jobs import Stage, create_enum_field
from recommender.verdicts.observations import format_file_name

STAGE_BY_SOURCE_TYPE = {
    SourceType.REVIEWS: Stage.TEXT,
    SourceType.SUBTITLES: Stage.TRACKS,
    SourceType.TRAILER: Stage.VIDEO,
    SourceType.POSTER: Stage.VIDEO,
    SourceType.FEATURE: Stage.FEATURE,
    SourceType.SPEECH: Stage.SPEECH,
}
"""Text subtitle files are the exception: they are as fast as reviews, and run in `Stage.TEXT`."""
OUTDATED_VERSION = "outdated"
"""A `Source.screened_version` that rescreens the stored cues. An empty version also extracts them again."""
USABLE_STATUSES = (ScreeningStatus.WHOLE, ScreeningStatus.PARTIAL)
"""The screening statuses in which a source's findings are used."""
LABEL_NAMES = {
    "offensive": "offensive language",
    "offensive review": "offensive language",
    "violent stretch": "possible violence",
    "frightening stretch": "possible fright",
    "scene": "unsuitable scene",
}
"""The display names of the findings' labels that are not plain words."""


def format_label_name(label: str) -> str:
    return LABEL_NAMES.get(label) or format_label(label)


class SourceQuerySet(models.QuerySet["Source"]):
    def filter_videos(self) -> SourceQuerySet:
        """Return the feature videos whose files exist, in part order."""
        return (
            self.filter(source_type=SourceType.FEATURE)
            .exclude(fingerprint="")
            .order_by("part_number", "path")
        )


class Source(models.Model):
    """A file of a film, or its imported reviews if `path` is empty, with the latest screening result."""

    film = models.ForeignKey("Film", models.CASCADE, related_name="sources")
    source_type = create_enum_field(SourceType)
    path = models.TextField(default="")
    """A feature video has three sources with one path: frames, embedded subtitles and speech."""
    part_number = models.PositiveSmallIntegerField(default=0)
    """The 1-based part number out of `part_count`. Both are 0 if the source covers the whole film."""
    part_count = models.PositiveSmallIntegerField(default=0)
    fingerprint = models.TextField()
    """The file's fingerprint at the last import. Empty once the file is deleted."""
    digest = models.CharField(max_length=32, default="")
    """A digest of the file's size and sampled bytes, which identifies it after a move."""
    screened_fingerprint = models.TextField(default="")
    """The value of `fingerprint` when the source was last screened."""
    screened_version = models.TextField(default="")
    """The version of the models that produced the result."""
    status = create_enum_field(ScreeningStatus)
    """The screening status. Empty until the source has been screened."""
    problem = models.TextField(default="")
    item_count = models.PositiveIntegerField(default=0)
    duration = models.FloatField(null=True)
    background_score = models.FloatField(default=0.0)
    features = models.JSONField(default=dict)
    flashing_result = models.JSONField(default=dict)
    """A video's last `FlashingResult`, with its `fingerprint` and `revision`. Empty until it is checked."""

    objects = SourceQuerySet.as_manager()

    class Meta:
        ordering = ["path"]
        constraints = [
            models.UniqueConstraint(
                fields=["film", "path", "source_type"], name="unique_source_film_path_type"
            )
        ]

    def __str__(self) -> str:
        return Path(self.path).name or "imported reviews"

    @property
    def display_name(self) -> str:
        """The source's type and part in plain words, such as "video, part 2"."""
        name = format_file_name(self.source_type)
        return f"{name}, part {self.part_number}" if self.part_number else name

    @property
    def stage(self) -> Stage:
        """The job stage that screens this source."""
        if self.source_type == SourceType.SUBTITLES and self.path.lower().endswith(
            tuple(TEXT_SUBTITLE_SUFFIXES)
        ):
            return Stage.TEXT
        return STAGE_BY_SOURCE_TYPE[SourceType(self.source_type)]

    @property
    def location(self) -> SourceLocation:
        return SourceLocation(SourceType(self.source_type), Path(self.path), self.part_number)

    @property
    def has_unscreened_dialogue(self) -> bool:
        """Whether this is a subtitle source with no current screening result."""
        is_current = (
            self.screened_fingerprint == self.fingerprint and self.screened_version != OUTDATED_VERSION
        )
        is_screened = bool(self.status) and is_current and TRANSCRIPTION_SKIPPED_FLAG not in self.features
        return self.source_type == SourceType.SUBTITLES and bool(self.fingerprint) and not is_screened

    @property
    def has_flashing_result(self) -> bool:
        """Whether the file has been checked for flashing in its present form."""
        return self.flashing_result.get("fingerprint") == self.fingerprint

    @property
    def flashing_spans(self) -> list[Span]:
        return [(start, end) for start, end in self.flashing_result.get("spans", ())]

    @staticmethod
    def build_stage_filter(stage: Stage) -> Q:
        """Return a filter for the sources that `stage` screens."""
        type_filter = Q(
            source_type__in=[key for key, value in STAGE_BY_SOURCE_TYPE.items() if value == stage]
        )
        suffix_filters = [Q(path__iendswith=suffix) for suffix in sorted(TEXT_SUBTITLE_SUFFIXES)]
        is_text = Q(source_type=SourceType.SUBTITLES) & Q(*suffix_filters, _connector=Q.OR)
        return type_filter | is_text if stage == Stage.TEXT else type_filter & ~is_text

    def to_screening_result(self) -> ScreeningResult:
        """Return the stored screening result, including its findings."""
        return ScreeningResult(
            source_type=SourceType(self.source_type),
            status=ScreeningStatus(self.status),
            problem=self.problem,
            findings=tuple(record.to_finding() for record in self.findings.all()),
            item_count=self.item_count,
            duration=self.duration,
            background_score=self.background_score,
            features=self.features,
        )


class FindingRecord(models.Model):
    """A stored `Finding`, with its review status. `start` and `end` are in seconds."""

    source = models.ForeignKey(Source, models.CASCADE, related_name="findings")
    category = create_enum_field(ContentCategory)
    label = models.TextField()
    score = models.FloatField()
    start = models.FloatField(null=True)
    end = models.FloatField(null=True)
    text = models.TextField(default="")
    boxes = models.JSONField(default=list)
    review_status = create_enum_field(ReviewStatus, default=ReviewStatus.OPEN.value)
    context = models.JSONField(default=list)
    """The text of the cues before and after the flagged cue."""
    decisive = models.BooleanField(default=False)
    """Whether reviewing this finding could change any profile's verdict."""
    labels = models.JSONField(default=list)
    frame_times = models.JSONField(default=list)
    """The times of a scene's best frames, best first: that of its `Thumbnail`, then of each `SceneFrame`."""
    lines = models.JSONField(default=list)

    class Meta:
        ordering = ["start", "label", "text"]
        indexes = [
            models.Index(fields=["review_status", "-decisive", "source", "start"], name="review_queue_order")
        ]

    def __str__(self) -> str:
        return f"{self.label} in {self.source}"

    @property
    def label_names(self) -> list[str]:
        return [format_label_name(label) for label in self.labels or [self.label]]

    @property
    def label_text(self) -> str:
        return ", ".join(self.label_names)

    def to_finding(self) -> Finding:
        return Finding(
            category=ContentCategory(self.category),
            label=self.label,
            score=self.score,
            start=self.start,
            end=self.end,
            text=self.text,
            boxes=tuple(tuple(box) for box in self.boxes),
            review_status=ReviewStatus(self.review_status),
            labels=tuple(self.labels),
            frames=tuple(map(FindingFrame, self.frame_times)),
            lines=tuple(map(tuple, self.lines)),
        )


class Thumbnail(models.Model):
    """A JPEG thumbnail of a flagged frame or a poster, in its own table so that scoring never loads it."""

    finding = models.OneToOneField(FindingRecord, models.CASCADE, null=True, related_name="thumbnail")
    poster = models.OneToOneField(Source, models.CASCADE, null=True, related_name="thumbnail")
    film = models.OneToOneField("Film", models.CASCADE, null=True, related_name="server_poster")
    """Set for a poster from a media server, which is shown if the library has none."""
    jpeg = models.BinaryField()

    def __str__(self) -> str:
        return f"Thumbnail of {self.finding or self.poster or self.film}"


class SceneFrame(models.Model):
    """A further frame of a scene's finding, as a JPEG."""

    finding = models.ForeignKey(FindingRecord, models.CASCADE, related_name="frames")
    rank = models.PositiveSmallIntegerField()
    """The frame's index in `FindingRecord.frame_times`, from 1."""
    jpeg = models.BinaryField()

    def __str__(self) -> str:
        return f"Frame {self.rank} of {self.finding}"
