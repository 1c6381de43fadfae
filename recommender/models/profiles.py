"""Profiles, their credentials, and their overrides and feedback."""

import hashlib
from dataclasses import replace
from enum import StrEnum

from django.contrib.auth.models import User
from django.core.validators import MaxValueValidator
from django.db import models
from django.utils import timezone

from classifiers.levels.certificates import try_parse_certificate
from classifiers.levels.limits import (
    LIMIT_PRESETS,
    PRESET_AGES,
    Caution,
    Limits,
    compute_viewer_age,
    get_age_limits,
)
from classifiers.levels.scale import MAX_LEVEL
from classifiers.topics.types import Topic
from recommender.models.films import Film
from recommender.models.jobs import create_enum_field, fetch_instances
from recommender.verdicts.decision import DEFAULT_PROFILE_NAME, RULE_SETS, ContentPolicy, get_cached_policy


def _create_limit_field(default: int = 0) -> models.PositiveSmallIntegerField[int, int]:
    return models.PositiveSmallIntegerField(default=default, validators=[MaxValueValidator(MAX_LEVEL)])


class Profile(models.Model):
    """A viewer within an account, whose limits come from a birth month, a preset or custom values."""

    account = models.ForeignKey(User, models.CASCADE, null=True, related_name="profiles")
    """None if ratings were imported before any admin existed. The first admin then adopts the profile."""
    name = models.CharField(max_length=40)
    birth_month = models.DateField(null=True, blank=True)
    """The first day of the month of birth. If it is set, the limits follow the age, and `preset` is ignored.

    It is personal data, which only the account's own profile form displays.
    """
    limit_adjustments = models.JSONField(default=dict, blank=True)
    """The values that replace those for the age, by field of `Limits`. An empty certificate is no ceiling."""
    preset = models.CharField(max_length=12, default=DEFAULT_PROFILE_NAME, blank=True)
    """The name of a limits preset. If it is empty, the limit fields below apply."""
    violence = _create_limit_field()
    language = _create_limit_field()
    fright = _create_limit_field()
    sex = _create_limit_field()
    substances = _create_limit_field(default=MAX_LEVEL)
    certificate = models.CharField(max_length=20, default="", blank=True)
    caution = create_enum_field(Caution, default=Caution.BALANCED.value)
    avoided_topics = models.JSONField(default=list, blank=True)
    """Values of `Topic`."""
    rules = models.CharField(max_length=12, default=RULE_SETS[0])
    locked = models.BooleanField(default=False)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["account", "name"], name="unique_profile_account_name")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def age(self) -> int | None:
        """Today's age in years, or None without a birth month."""
        return compute_viewer_age(self.birth_month, timezone.localdate()) if self.birth_month else None

    @property
    def limits(self) -> Limits:
        """Today's limits. They are never cached, so that they follow a birthday."""
        if (age := self.age) is not None:
            adjustments = dict(self.limit_adjustments)
            ceiling = adjustments.pop("certificate", None)
            limits = replace(get_age_limits(age), **adjustments)
            return limits if ceiling is None else limits.replace_ceiling(try_parse_certificate(ceiling))
        if self.preset:
            return LIMIT_PRESETS[self.preset]
        certificate = try_parse_certificate(self.certificate)
        return Limits(self.violence, self.language, self.fright, self.sex, self.substances, certificate)

    @property
    def limits_label(self) -> str:
        """The origin of the limits, for display."""
        if (age := self.age) is not None:
            return f"Age {age}" + ", adjusted" * bool(self.limit_adjustments)
        if not self.preset:
            return "Own limits"
        age_suffix = "" if self.limits.unlimited else f" (about {PRESET_AGES[self.preset]})"
        return self.preset.capitalize() + age_suffix

    @property
    def policy(self) -> ContentPolicy:
        """The profile's content policy. A locked profile always uses the default rule set."""
        rules = RULE_SETS[0] if self.locked else self.rules
        return get_cached_policy(
            self.limits, rules, Caution(self.caution), frozenset(map(Topic, self.avoided_topics))
        )

    @property
    def is_restricted(self) -> bool:
        """A profile with a birth month stays restricted at 18, so that a birthday grants no admin rights."""
        return self.locked or bool(self.birth_month or self.avoided_topics) or not self.limits.unlimited

    @property
    def has_admin_rights(self) -> bool:
        return not self.is_restricted and self.account is not None and self.account.is_staff


def list_account_profiles(account: User) -> list[Profile]:
    """Return the profiles of `account` in creation order."""
    profiles = fetch_instances(Profile, "WHERE account_id = %s ORDER BY id", account.pk)
    for profile in profiles:
        profile.account = account
    return profiles


class Pin(models.Model):
    """An account's PIN, hashed like a password."""

    account = models.OneToOneField(User, models.CASCADE, related_name="pin")
    digest = models.TextField()

    def __str__(self) -> str:
        return f"PIN of {self.account}"


class SetupStep(StrEnum):
    """The steps of the first run that follow the creation of the admin, in order."""

    CHILDREN = "children"
    LIBRARIES = "libraries"
    SERVER = "server"
    SCREENING = "screening"


class SetupState(models.Model):
    """The step at which the first admin resumes the first run. The row is deleted when that ends."""

    account = models.OneToOneField(User, models.CASCADE, related_name="setup_state")
    step = create_enum_field(SetupStep, default=SetupStep.CHILDREN.value)

    def __str__(self) -> str:
        return f"Setup of {self.account} at {self.step}"


class FailedAttempt(models.Model):
    """The count of failed attempts at one PIN or password."""

    key = models.CharField(max_length=64, primary_key=True)
    count = models.PositiveIntegerField(default=0)
    last_attempt_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"{self.count} attempts"


class Token(models.Model):
    """An API token that authenticates as a profile. Only its hash is stored."""

    profile = models.ForeignKey(Profile, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=60, default="")
    """Empty for a token that an earlier version created."""
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["profile", "name"], condition=~models.Q(name=""), name="unique_token_profile_name"
            )
        ]

    def __str__(self) -> str:
        return self.name or "Unnamed token"

    @staticmethod
    def hash_secret(secret: str) -> str:
        return hashlib.sha256(secret.encode()).hexdigest()


class Override(models.Model):
    """A parent's decision to allow or deny one film for one profile. It takes precedence over the verdict."""

    profile = models.ForeignKey(Profile, models.CASCADE, related_name="overrides")
    film = models.ForeignKey(Film, models.CASCADE, related_name="overrides")
    allowed = models.BooleanField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["profile", "film"], name="unique_override_profile_film")
        ]

    def __str__(self) -> str:
        return f"{self.film} {'allowed' if self.allowed else 'denied'} for {self.profile}"


class FeedbackMark(StrEnum):
    WATCHLIST = "watchlist"
    SEEN = "seen"
    NOT_INTERESTED = "unwanted"


class UserFeedback(models.Model):
    """A profile's rating and mark for one film."""

    profile = models.ForeignKey(Profile, models.CASCADE, related_name="feedback_entries")
    film = models.ForeignKey(Film, models.CASCADE, related_name="feedback_entries")
    stars = models.FloatField(null=True)
    """From 0.5 to 5, or None if unrated."""
    timestamp = models.FloatField(null=True)
    """The Unix time of the rating."""
    mark = create_enum_field(FeedbackMark)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["profile", "film"], name="unique_feedback_profile_film")
        ]

    def __str__(self) -> str:
        return f"{self.profile} on {self.film}"


class UnmatchedRating(models.Model):
    """A skipped row of a profile's rating import, kept until it is matched, dismissed or imported again."""

    profile = models.ForeignKey(Profile, models.CASCADE, related_name="unmatched_ratings")
    message = models.TextField()
    title = models.TextField(default="")
    """Empty if the row is unreadable or has only an id, in which case it cannot be matched."""
    year = models.BigIntegerField(null=True)
    stars = models.FloatField(default=0)
    """0 if the row has a `mark`."""
    timestamp = models.FloatField(null=True)
    mark = create_enum_field(FeedbackMark)

    def __str__(self) -> str:
        return self.message
