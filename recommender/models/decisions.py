"""The state of an account's inbox, its undoable bulk decisions, and its checklists of titles."""

from django.contrib.auth.models import User
from django.db import models
from django.urls import reverse

from classifiers.levels.limits import MIN_VIEWER_AGE
from recommender.library.titles import format_film_name
from recommender.models.films import Film
from recommender.models.profiles import Profile


class Acknowledgement(models.Model):
    """Removes an owned film or series from an account's inbox. It never affects a verdict."""

    account = models.ForeignKey(User, models.CASCADE, related_name="acknowledgements")
    film = models.ForeignKey(Film, models.CASCADE, related_name="acknowledgements")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["account", "film"], name="unique_acknowledgement_account_film")
        ]

    def __str__(self) -> str:
        return f"{self.film} acknowledged by {self.account}"


class DecisionBatch(models.Model):
    """The overrides and acknowledgements that one submission changed, stored so that it can be undone."""

    account = models.ForeignKey(User, models.CASCADE, related_name="decision_batches")
    created_at = models.DateTimeField(auto_now_add=True)
    description = models.TextField()
    changes = models.JSONField(default=list)
    """The fields of each `OverrideChange`."""
    acknowledged_ids = models.JSONField(default=list)
    """The ids of the films that left the inbox."""
    is_undone = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.description


class UploadedTitle(models.Model):
    """A film that the catalogue lacks, with the subtitle file that an account uploaded for it.

    It is not a `Film`, so it is evidence for no film, and appears only in the account's checklists. The file
    is in the database, so that backups and workers on other hosts have it.
    """

    account = models.ForeignKey(User, models.CASCADE, related_name="uploaded_titles")
    title = models.TextField()
    year = models.PositiveSmallIntegerField(null=True)
    certificate = models.TextField(default="")
    runtime = models.FloatField(null=True)
    """In seconds."""
    file_name = models.TextField()
    content = models.BinaryField()
    screened_version = models.TextField(default="")
    """The version of the models that produced the three fields below. Empty until it has been screened."""
    inputs = models.BinaryField(default=b"")
    """The packed decision inputs, as in `Score`."""
    combined_certificate = models.TextField(default="")
    """The strictest of `certificate` and those of the catalogue films that it may be."""
    problems = models.JSONField(default=list)
    attempt_count = models.PositiveSmallIntegerField(default=0)
    """The number of screenings that started and did not finish."""

    def __str__(self) -> str:
        return format_film_name(self.title, self.year)


class Checklist(models.Model):
    """A list of titles that an account checks against a profile's or an age's limits."""

    account = models.ForeignKey(User, models.CASCADE, related_name="checklists")
    name = models.TextField()
    profile = models.ForeignKey(Profile, models.SET_NULL, null=True, related_name="+")
    age = models.PositiveSmallIntegerField(default=MIN_VIEWER_AGE)
    """Applies without `profile`. With one it is the default, so deleting the profile relaxes no limit."""
    input_digest = models.CharField(max_length=32)
    """A digest of the submitted titles, which identifies a repeated submission."""
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("checklist", args=[self.pk])


class ChecklistEntry(models.Model):
    """One title of a checklist. It is resolved if it has a `film` or an `upload`, and never has both."""

    checklist = models.ForeignKey(Checklist, models.CASCADE, related_name="entries")
    text = models.TextField()
    """The title, year and id as submitted, without the list marker."""
    note = models.TextField(default="")
    film = models.ForeignKey(Film, models.SET_NULL, null=True, related_name="+")
    upload = models.ForeignKey(UploadedTitle, models.SET_NULL, null=True, related_name="entries")
    candidate_ids = models.JSONField(default=list)
    """The ids of the films that `text` may mean, if it is ambiguous."""
    is_skipped = models.BooleanField(default=False)
    """Whether the user has rejected every suggested film."""

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.text

    @property
    def is_resolved(self) -> bool:
        return self.film_id is not None or self.upload_id is not None
