"""The forms for accounts, profiles and rating uploads, and the responses to a submitted form."""

import copy
import hashlib
import json
from datetime import date
from typing import Any, cast

from django import forms
from django.contrib.auth.forms import (
    AuthenticationForm,
    PasswordChangeForm,
    SetPasswordForm,
    UserCreationForm,
)
from django.contrib.auth.models import AbstractBaseUser, User
from django.core.validators import RegexValidator
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils import timezone
from django.utils.dates import MONTHS
from django.utils.http import url_has_allowed_host_and_scheme

from classifiers.core.errors import UnreadableFileError
from classifiers.core.types import ContentCategory
from classifiers.levels.limits import (
    ADULT_AGE,
    AGE_LIMITS,
    LIMIT_PRESETS,
    PRESET_AGES,
    Caution,
    get_age_limits,
)
from classifiers.levels.scale import MAX_LEVEL
from classifiers.ranking.rating_files import MAX_BYTES, RatingFile, read_ratings
from classifiers.topics.types import Topic
from recommender.access.authentication import check_sign_in, verify_with_throttle
from recommender.models import Profile
from recommender.verdicts.decision import RULE_SETS, ContentPolicy
from recommender.verdicts.explanation import CATEGORY_LABELS, get_level_label

CEILING_CHOICES = list(
    {
        limits.certificate.text: limits.certificate.text
        for limits in AGE_LIMITS.values()
        if limits.certificate
    }.items()
)
NO_CEILING_CHOICE = "none"
LIMIT_NAMES = (*(category.value for category in ContentCategory), "certificate")
PASSWORD_HELP_TEXT = "At least 8 characters. Not only digits, a common password or the username."
CAUTION_LABELS = {
    Caution.CAREFUL: "Careful: show only films that are very likely within the limits",
    Caution.BALANCED: "Balanced: hide a film if there is a fair chance that it is over a limit",
    Caution.RELAXED: "Relaxed: also show films that are close to a limit",
}


def create_password_fields(label: str) -> tuple[forms.CharField, forms.CharField]:
    """Return the fields for a new password and for its confirmation."""
    widget = forms.PasswordInput(attrs={"autocomplete": "new-password"})
    return (
        forms.CharField(label=label, strip=False, widget=widget, help_text=PASSWORD_HELP_TEXT),
        forms.CharField(label=f"{label} again", strip=False, widget=widget),
    )


def create_pin_field() -> forms.CharField:
    return forms.CharField(
        label="New PIN",
        help_text="4 to 12 digits.",
        validators=[RegexValidator(r"\A[0-9]{4,12}\Z", "A PIN is 4 to 12 digits.")],
        widget=forms.PasswordInput(attrs={"inputmode": "numeric", "autocomplete": "off"}),
    )


class SignInForm(AuthenticationForm):
    """Django's authentication form, throttled by client address and username."""

    def clean(self) -> dict[str, Any]:
        def verify_credentials() -> bool:
            super(SignInForm, self).clean()
            return self.user_cache is not None

        check_sign_in(
            cast(HttpRequest, self.request), self.cleaned_data.get("username", ""), verify_credentials
        )
        return self.cleaned_data


class NewAccountForm(UserCreationForm):
    password1, password2 = create_password_fields("Password")

    class Meta(UserCreationForm.Meta):
        help_texts = {"username": "Letters and digits, with no spaces."}


class AccountForm(NewAccountForm):
    is_staff = forms.BooleanField(required=False, label="An admin, who can change every setting")

    class Meta(NewAccountForm.Meta):
        fields = ("username", "password1", "password2", "is_staff")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        del self.fields["username"].widget.attrs["autofocus"]


class CurrentPasswordForm(forms.Form):
    """Re-authenticates the signed-in `account`."""

    password = forms.CharField(
        label="Your password",
        strip=False,
        widget=forms.PasswordInput(attrs={"autocomplete": "current-password"}),
    )

    def __init__(self, account: User, *args: Any) -> None:
        super().__init__(*args)
        self.account = account

    def clean_password(self) -> None:
        _require_password(self.account, self.cleaned_data["password"])


class NewPinForm(CurrentPasswordForm):
    pin = create_pin_field()


class PasswordResetForm(SetPasswordForm):
    new_password1, new_password2 = create_password_fields("New password")


class NewPasswordForm(PasswordChangeForm):
    new_password1, new_password2 = create_password_fields("New password")

    def clean_old_password(self) -> str:
        _require_password(self.user, self.cleaned_data["old_password"])
        return self.cleaned_data["old_password"]


class ProfileForm(forms.ModelForm):
    """Edits a profile. `examples` holds the example titles by category and level, and by preset.

    With a birth month, the `adjusted_*` fields apply. Without one, `preset` and the custom limits do.
    """

    class Meta:
        model = Profile
        fields = ("name", "preset", *LIMIT_NAMES, "caution", "avoided_topics", "rules", "locked")

    month_of_birth = forms.TypedChoiceField(
        required=False, choices=[("", "Month"), *MONTHS.items()], coerce=int, label="Month of birth"
    )
    avoided_topics = forms.MultipleChoiceField(
        required=False,
        choices=[(topic.value, topic.label.capitalize()) for topic in Topic],
        widget=forms.CheckboxSelectMultiple,
        label="Hide films with",
        help_text="A film is hidden if one of these is found in it. Matinee misses some, so a topic that "
        "was not found may still be in the film. With flashing lights ticked, each of your videos is "
        "hidden until it has been checked, which takes minutes a film. The check is no guarantee.",
    )
    certificate = forms.ChoiceField(
        required=False, choices=[("", "Any certificate"), *CEILING_CHOICES], label="Highest certificate"
    )
    rules = forms.ChoiceField(
        choices=[(name, name.capitalize()) for name in RULE_SETS],
        help_text="The paper’s rules judge only the trailer’s violence. Locked profiles never use them.",
    )
    locked = forms.BooleanField(
        required=False,
        label="Lock this profile",
        help_text="It then sees only what is within its limits, and leaving or changing it takes the PIN.",
    )
    initial_state = forms.CharField(required=False, widget=forms.HiddenInput)
    """A digest of the stored values when the form was rendered, for optimistic locking."""

    def __init__(
        self, examples: tuple[dict[ContentCategory, list[str]], dict[str, str]], *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.label_suffix = ""
        titles_by_level, titles_by_preset = examples
        self.initial["initial_state"] = _compute_profile_digest(self.instance) if self.instance.pk else ""
        self.fields["preset"] = forms.ChoiceField(
            required=False,
            widget=forms.RadioSelect,
            choices=[
                *((name, _format_preset_label(name, titles_by_preset[name])) for name in LIMIT_PRESETS),
                ("", "Own limits"),
            ],
        )
        self.fields["caution"] = forms.TypedChoiceField(
            required=False,
            empty_value=self.instance.caution,
            widget=forms.RadioSelect,
            choices=[(caution.value, label) for caution, label in CAUTION_LABELS.items()],
            label="When Matinee is not sure",
            help_text="No setting shows a film whose level is over a limit, or of which too little is known.",
        )
        self._add_birth_fields()
        self._add_limit_fields(titles_by_level)

    def list_custom_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in LIMIT_NAMES]

    def list_adjustment_fields(self) -> list[forms.BoundField]:
        return [self[f"adjusted_{name}"] for name in LIMIT_NAMES]

    def is_stale(self) -> bool:
        """Return whether saving this validated form would overwrite a change made since it was rendered."""
        stored_state = self.initial["initial_state"]
        rendered_state = self.cleaned_data["initial_state"]
        return (
            rendered_state not in ("", stored_state)
            and _compute_profile_digest(self.instance) != stored_state
        )

    def is_duplicate(self) -> bool:
        """Return whether this validated form creates a profile that already exists with the same values."""
        if self.instance.pk or len(self.errors) > 1 or not self.has_error("name", "duplicate"):
            return False
        profile = copy.copy(self.instance)
        profile.name = self.data["name"].strip()
        return _compute_profile_digest(profile) in map(_compute_profile_digest, self._get_other_profiles())

    def clean(self) -> None:
        super().clean()
        values = self.cleaned_data
        birth_month = self._validate_birth_month()
        uses_paper_rules = values.get("rules") == "paper" and not values.get("locked")
        if uses_paper_rules and (birth_month or values.get("avoided_topics")):
            self.add_error("rules", "The paper’s rules ignore an age and topics. Choose Household.")
        self.instance.birth_month, self.instance.limit_adjustments = birth_month, {}
        if birth_month:
            values["preset"] = ""
            self.instance.limit_adjustments = {
                name: "" if value == NO_CEILING_CHOICE else value
                for name in LIMIT_NAMES
                if (value := values.get(f"adjusted_{name}", "")) != ""
            }

    def clean_name(self) -> str:
        name = self.cleaned_data["name"]
        if self._get_other_profiles().filter(name__iexact=name).exists():
            raise forms.ValidationError("You already have a profile of that name.", code="duplicate")
        return name

    def clean_locked(self) -> bool:
        locked = self.cleaned_data["locked"]
        if locked and not self._get_other_profiles().filter(locked=False).exists():
            raise forms.ValidationError("One profile must stay unlocked, for you.")
        if locked and not hasattr(self.instance.account, "pin"):
            raise forms.ValidationError("Set a PIN first, under Settings.")
        return locked

    def _validate_birth_month(self) -> date | None:
        """Return the first day of the submitted month, or None if it is blank or has an error."""
        year, month = (self.cleaned_data.get(name) for name in ("year_of_birth", "month_of_birth"))
        if year and month:
            if date(year, month, 1) <= timezone.localdate():
                return date(year, month, 1)
            self.add_error("month_of_birth", "That month is in the future.")
        elif year == "" and month:
            self.add_error("year_of_birth", "Choose the year too, or clear the month.")
        elif month == "" and year:
            self.add_error("month_of_birth", "Choose the month too, or clear the year.")
        return None

    def _add_birth_fields(self) -> None:
        """Add the year as a select element: not every browser supports `<input type="month">`."""
        current_year = timezone.localdate().year
        years = set(range(current_year - ADULT_AGE - 1, current_year + 1))
        if birth_month := self.instance.birth_month:
            self.initial["year_of_birth"], self.initial["month_of_birth"] = (
                birth_month.year,
                birth_month.month,
            )
            years.add(birth_month.year)
        self.fields["year_of_birth"] = forms.TypedChoiceField(
            required=False,
            choices=[("", "Year"), *((year, str(year)) for year in sorted(years, reverse=True))],
            coerce=int,
            label="Year of birth",
        )

    def _add_limit_fields(self, titles_by_level: dict[ContentCategory, list[str]]) -> None:
        """Add a custom limit and an adjustment for each category, and the adjustment of the ceiling."""
        limits, age = self.instance.limits, self.instance.age
        age_limits = None if age is None else get_age_limits(age)
        for name, value in self.instance.limit_adjustments.items():
            self.initial[f"adjusted_{name}"] = NO_CEILING_CHOICE if value == "" else value
        for category in ContentCategory:
            self.initial[category.value] = int(limits.get_limit(category))
            label = f"{CATEGORY_LABELS[category].capitalize()} up to"
            choices = [
                (level, _format_level_label(level, titles))
                for level, titles in enumerate(titles_by_level[category])
            ]
            self.fields[category.value] = forms.TypedChoiceField(
                required=False,
                empty_value=self.initial[category.value],
                choices=choices,
                coerce=int,
                label=label,
            )
            default_label = f"By age (now {age_limits.get_limit(category):g})" if age_limits else "By age"
            self.fields[f"adjusted_{category}"] = forms.TypedChoiceField(
                required=False, choices=[("", default_label), *choices], coerce=int, label=label
            )
        self.initial["certificate"] = limits.certificate.text if limits.certificate else ""
        ceiling = age_limits and age_limits.certificate
        self.fields["adjusted_certificate"] = forms.ChoiceField(
            required=False,
            choices=[
                ("", f"By age (now {ceiling.text})" if ceiling else "By age"),
                *CEILING_CHOICES,
                (NO_CEILING_CHOICE, "Any certificate"),
            ],
            label=self.fields["certificate"].label,
        )

    def _get_other_profiles(self) -> Any:
        return Profile.objects.filter(account=self.instance.account).exclude(pk=self.instance.pk)


class RatingsForm(forms.Form):
    file = forms.FileField(
        label="Export", help_text=f"A CSV file or Letterboxd’s zip, up to {MAX_BYTES // 10**6} MB."
    )

    def clean_file(self) -> RatingFile:
        upload = self.cleaned_data["file"]
        try:
            return read_ratings(upload.read(MAX_BYTES + 1), upload.name)
        except UnreadableFileError as error:
            raise forms.ValidationError(f"{upload.name}: {error}. Nothing was changed.") from error


def _require_password(account: AbstractBaseUser, password: str) -> None:
    if not verify_with_throttle(f"password {account.password}", lambda: account.check_password(password)):
        raise forms.ValidationError("That is not your password.")


def describe_policy(policy: ContentPolicy) -> str:
    """Describe `policy`. The avoided topics are only counted, because they may be another account's."""
    limits = policy.limits
    parts = [
        f"{CATEGORY_LABELS[category]} {limits.get_limit(category):g}"
        for category in ContentCategory
        if limits.get_limit(category) < MAX_LEVEL
    ]
    if limits.certificate:
        parts.append(f"up to {limits.certificate.text}")
    if limits.consensus_age:
        parts.append("a limit on the rating boards' ages")
    if policy.caution != Caution.BALANCED:
        parts.append(policy.caution)
    if topic_count := len(policy.avoided_topics):
        parts.append(f"avoiding {topic_count} topic{'s' * (topic_count > 1)}")
    return ", ".join(parts) or "no limits"


def _compute_profile_digest(profile: Profile) -> str:
    values = [
        getattr(profile, name) for name in (*ProfileForm.Meta.fields, "birth_month", "limit_adjustments")
    ]
    return hashlib.sha256(json.dumps(values, default=str, sort_keys=True).encode()).hexdigest()


def _format_preset_label(name: str, titles: str) -> str:
    certificate = LIMIT_PRESETS[name].certificate
    description = f"about age {PRESET_AGES[name]}, up to {certificate.text}" if certificate else "no limits"
    return f"{name.capitalize()}: {description}" + (f". Such as {titles}" if titles else "")


def _format_level_label(level: int, titles: str) -> str:
    label = "no limit" if level == MAX_LEVEL else get_level_label(level)
    return f"{level}, {label}{' · ' + titles if titles else ''}"


def get_next_url(request: HttpRequest, default_url: str = "/") -> str:
    """Return the request's `next` parameter if it is a local path, or else `default_url`."""
    target = request.POST.get("next") or request.GET.get("next", "")
    return target if target.startswith("/") and url_has_allowed_host_and_scheme(target, None) else default_url


def redirect_back(request: HttpRequest, default_url: str = "/") -> HttpResponse:
    """Redirect to the page that submitted the form, or to `default_url`."""
    return HttpResponseRedirect(get_next_url(request, default_url))


def render_bad_request(request: HttpRequest, message: str) -> HttpResponse:
    """Render `message` with status 400."""
    return render(request, "error.html", {"message": message}, status=400)
