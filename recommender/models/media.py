"""Data derived from a film's media: dialogue, stills, previews, channel idents and recording segments."""

import uuid
from enum import StrEnum
from pathlib import Path

from django.conf import settings
from django.db import models

from classifiers.core.types import ContentCategory
from classifiers.levels.limits import Limits
from classifiers.programmes.types import (
    ADVERT_BREAK,
    MAX_BREAK_SECONDS,
    MIN_BREAK_SKIP_CONFIDENCE,
    IdentMatch,
    ProgrammeSegment,
)
from recommender.models.films import Film
from recommender.models.jobs import create_enum_field
from recommender.models.sources import Source


class Dialogue(models.Model):
    """A source's cached cues, so that OCR and Whisper run only once. Scoring does not load them."""

    source = models.OneToOneField(Source, models.CASCADE, primary_key=True, related_name="dialogue")
    extractor_version = models.TextField()
    """The version of the extractor that produced the cues. Empty once the file has changed."""
    track = models.BinaryField()
    """The dialogue track, as compressed JSON."""

    def __str__(self) -> str:
        return f"Dialogue of {self.source}"


class Still(models.Model):
    """A video frame to which the genre model gave a high attention weight. `time` is in seconds."""

    source = models.ForeignKey(Source, models.CASCADE, related_name="stills")
    time = models.FloatField()
    weight = models.FloatField()
    """The attention weight, relative to 1 for an average frame."""
    jpeg = models.BinaryField()

    class Meta:
        ordering = ["time"]

    def __str__(self) -> str:
        return f"Still of {self.source}"


class PreviewStatus(StrEnum):
    WAITING = "waiting"
    READY = "ready"
    FAILED = "failed"


class Preview(models.Model):
    """A requested or generated preview video of a film."""

    name = models.UUIDField(default=uuid.uuid4, unique=True)
    """Identifies the file and the URL. The primary key is unsuitable, because a restore can reuse it."""
    film = models.ForeignKey(Film, models.CASCADE, related_name="previews")
    levels = models.JSONField(default=dict)
    """The limits that the preview must satisfy, by content category. An absent category has no limit."""
    seconds = models.PositiveSmallIntegerField()
    status = create_enum_field(PreviewStatus, default=PreviewStatus.WAITING.value)
    notes = models.JSONField(default=list)
    """Messages that state which checks ran, or why generation failed."""
    clips = models.JSONField(default=list)
    """The (start, end) of each clip, in seconds of the film."""
    part_starts = models.JSONField(default=list)
    """(part number, start in seconds of the film) for each video part."""
    input_digest = models.TextField(default="")
    """A digest of the inputs that the preview was generated from and checked against."""

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"Preview of {self.film}"

    @staticmethod
    def get_directory() -> Path:
        return settings.DATA_DIR / "previews"

    @property
    def path(self) -> Path:
        return self.get_directory() / f"{self.name}.mp4"

    @property
    def limits(self) -> Limits:
        return Limits(**self.levels)

    def is_within(self, limits: Limits) -> bool:
        """Return whether the preview's limits are at least as strict as `limits` in every category."""
        return all(
            self.limits.get_limit(category) <= limits.get_limit(category) for category in ContentCategory
        )


class Ident(models.Model):
    """A frame that a channel shows between programmes, or around its breaks."""

    name = models.TextField()
    png = models.BinaryField()
    digest = models.CharField(max_length=64, unique=True)

    class Meta:
        ordering = ["name", "pk"]

    def __str__(self) -> str:
        return self.name


class SegmentationRun(models.Model):
    """The latest segmentation run of a video."""

    source = models.OneToOneField(Source, models.CASCADE, related_name="segmentation_run")
    fingerprint = models.TextField()
    version = models.TextField()
    """Identifies the models and the set of idents that the run used."""
    problem = models.TextField(default="")

    def __str__(self) -> str:
        return f"Segmentation of {self.source}"


class Segment(models.Model):
    """A stored programme or advert break. `start` and `end` are in seconds."""

    segmentation_run = models.ForeignKey(SegmentationRun, models.CASCADE, related_name="segments")
    start = models.FloatField()
    end = models.FloatField()
    segment_type = models.TextField()
    confidence = models.FloatField()
    idents = models.JSONField(default=list)

    class Meta:
        ordering = ["start"]

    def __str__(self) -> str:
        return "Advert break" if self.is_break else self.segment_type.replace("_", " ").capitalize()

    @property
    def is_break(self) -> bool:
        return self.segment_type == ADVERT_BREAK

    @property
    def is_skipped(self) -> bool:
        """Whether players should skip it.

        Only confident, short breaks qualify: a false one would drop film content.
        """
        return (
            self.is_break
            and self.confidence >= MIN_BREAK_SKIP_CONFIDENCE
            and self.end - self.start <= MAX_BREAK_SECONDS
        )

    def to_programme_segment(self) -> ProgrammeSegment:
        idents = tuple(IdentMatch(**match) for match in self.idents)
        return ProgrammeSegment(self.start, self.end, self.segment_type, self.confidence, idents)
