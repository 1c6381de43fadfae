"""Moderation records: the audit log, viewers' reports, ambiguous matches, review tasks and their clips."""

import hashlib
import uuid
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models

from classifiers.core.types import ReviewStatus
from recommender.models.films import Film
from recommender.models.jobs import create_enum_field
from recommender.models.media import PreviewStatus
from recommender.models.profiles import Profile
from recommender.models.sources import FindingRecord, Source
from recommender.verdicts.decision import ContentPolicy


class AuditLogEntry(models.Model):
    """An audit log entry for an admin's action. An undo appends entries."""

    batch = models.UUIDField(db_index=True)
    """Groups the entries of one submission, which are undone together."""
    admin = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    admin_name = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)
    film = models.ForeignKey(Film, models.CASCADE, null=True, related_name="audit_log_entries")
    """None unless the entry is for a finding or a film setting."""
    finding = models.ForeignKey(FindingRecord, models.SET_NULL, null=True, related_name="+")
    report = models.ForeignKey("Report", models.SET_NULL, null=True, related_name="+")
    match = models.ForeignKey("AmbiguousMatch", models.SET_NULL, null=True, related_name="+")
    setting_key = models.TextField(default="")
    """The key of the film setting that changed, or the type of an entry with no film. Empty for a finding."""
    subject = models.TextField()
    """A description of the finding, the setting or the action, for display."""
    before = models.CharField(max_length=12)
    after = models.CharField(max_length=12)
    """The new review status or setting value. An empty setting means the computed value."""
    undone = models.BooleanField(default=False)
    is_undo = models.BooleanField(default=False)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"{self.subject}: {self.after}"


class Report(models.Model):
    """A viewer's report that a verdict is wrong."""

    film = models.ForeignKey(Film, models.CASCADE, related_name="reports")
    profile = models.ForeignKey(Profile, models.SET_NULL, null=True, related_name="+")
    verdict = models.TextField()
    """The verdict that was displayed to the reporter."""
    text = models.TextField()
    updated_at = models.DateTimeField(auto_now=True)
    closed = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Report on {self.film}"


class AmbiguousMatch(models.Model):
    """An ambiguous match between library files and catalogue films, and who resolved it.

    Until it is resolved, `film` is separate from every candidate and inherits none of their estimates.
    """

    film = models.OneToOneField(Film, models.CASCADE, related_name="ambiguous_match")
    name = models.TextField()
    """The title and year parsed from the files."""
    reason = models.TextField()
    candidates = models.ManyToManyField(Film, related_name="+")
    admin_name = models.TextField(default="")
    answered_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"Which film is {self.name}?"

    @property
    def is_open(self) -> bool:
        return self.answered_at is None


class ReviewTask(models.Model):
    """The open findings of a film for which a review decision would reverse its verdict under one policy."""

    film = models.ForeignKey(Film, models.CASCADE, related_name="+")
    policy_key = models.CharField(max_length=32)
    score_revision = models.BigIntegerField()
    """The `Score.revision` that the task was computed from. The task is stale if the film has another."""
    review_status = create_enum_field(ReviewStatus)
    """The status that reverses the verdict: confirmed withholds the film, and dismissed recommends it."""
    finding_ids = models.JSONField(default=list)
    needs_all_scenes = models.BooleanField(default=False)
    """Whether every scene of the findings needs the decision. If False, any one is enough."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["film", "policy_key"], name="unique_task_film_policy")]

    def __str__(self) -> str:
        return f"Review of {self.film}"

    @staticmethod
    def compute_policy_key(policy: ContentPolicy) -> str:
        """Return a digest of `policy` that is the same in every process."""
        fields = (policy.limits, policy.rules, policy.caution, sorted(policy.avoided_topics))
        return hashlib.blake2b(repr(fields).encode(), digest_size=16).hexdigest()


class SceneClip(models.Model):
    """A requested or rendered excerpt of a video, from `start` to `end` in seconds."""

    name = models.UUIDField(default=uuid.uuid4, unique=True)
    """Identifies the file and the URL, as for a `Preview`."""
    source = models.ForeignKey(Source, models.CASCADE, related_name="+")
    fingerprint = models.TextField()
    """The video's fingerprint when the clip was requested."""
    start = models.FloatField()
    end = models.FloatField()
    status = create_enum_field(PreviewStatus)
    """Empty in an unsaved clip that has not been requested."""
    problem = models.TextField(default="")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["source", "fingerprint", "start", "end"], name="unique_clip_span")
        ]

    def __str__(self) -> str:
        return f"Clip of {self.source}"

    @staticmethod
    def get_directory() -> Path:
        return settings.DATA_DIR / "clips"

    @property
    def path(self) -> Path:
        return self.get_directory() / f"{self.name}.mp4"

    @property
    def is_playable(self) -> bool:
        """A backup has the row but not the file."""
        return self.status == PreviewStatus.READY and self.path.is_file()
