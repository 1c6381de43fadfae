"""The forms that create a checklist, change its settings and its entries, and upload subtitles."""

from pathlib import PurePath
from typing import Any

from django import forms
from django.contrib.auth.models import User

from classifiers.core.errors import UnreadableFileError
from classifiers.core.files import MEGABYTE, check_size_limit
from classifiers.dialogue.subtitles import PARSED_SUBTITLE_SUFFIXES, parse_subtitles
from classifiers.levels.certificates import try_parse_certificate
from classifiers.levels.limits import AGE_LIMITS, MIN_VIEWER_AGE
from recommender.library.title_lists import (
    MAX_LIST_BYTES,
    MAX_NOTE_LENGTH,
    MAX_TEXT_LENGTH,
    MAX_TITLE_COUNT,
    TitleList,
    normalise_text,
    parse_title_list,
    read_title_file,
)
from recommender.models import Profile, UploadedTitle

MAX_NAME_LENGTH = 80
MAX_UPLOAD_BYTES = 5 * MEGABYTE
MAX_FILE_NAME_BYTES = 255
"""The limit of common file systems. The worker writes the upload to a temporary file with its name."""


class LineField(forms.CharField):
    """Text with its whitespace collapsed and its control characters replaced."""

    def to_python(self, value: Any) -> str:
        return normalise_text(super().to_python(value) or "")


class ChecklistSettingsForm(forms.Form):
    name = LineField(label="Name of the list (optional)", required=False, max_length=MAX_NAME_LENGTH)

    def __init__(self, account: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.label_suffix = ""
        self._profiles = {
            f"profile-{profile.pk}": profile
            for profile in account.profiles.all()
            if profile.policy.has_limits
        }
        groups = [
            ("A profile", [(value, profile.name) for value, profile in self._profiles.items()]),
            ("An age", [(f"age-{age}", f"Age {age}") for age in AGE_LIMITS]),
        ]
        self.fields["audience"] = forms.ChoiceField(
            label="Who is it for?",
            choices=[("", "Choose an age or a profile"), *(group for group in groups if group[1])],
            error_messages={"invalid_choice": "That profile no longer has limits, or is gone. Choose again."},
        )
        self.order_fields(("text", "file", "audience"))

    def get_audience_fields(self) -> dict[str, Profile | int | None]:
        """Return the values of `Checklist.profile` and `Checklist.age`, after validation."""
        value = self.cleaned_data["audience"]
        if value in self._profiles:
            return {"profile": self._profiles[value], "age": MIN_VIEWER_AGE}
        return {"profile": None, "age": int(value.removeprefix("age-"))}


class NewChecklistForm(ChecklistSettingsForm):
    text = forms.CharField(
        label="Paste the titles",
        required=False,
        strip=False,
        widget=forms.Textarea({"rows": 7, "placeholder": "Paddington 2\nThe Iron Giant (1999)\ntt0245429"}),
        help_text=f"One on each line, up to {MAX_TITLE_COUNT}. A year or an IMDb id helps.",
    )
    file = forms.FileField(
        label="Or upload a spreadsheet",
        required=False,
        widget=forms.FileInput({"accept": ".csv,.tsv,.txt"}),
        help_text=f"Saved as CSV, up to {MAX_LIST_BYTES // MEGABYTE} MB. Its Title, Year, IMDb id and Notes "
        "columns are read.",
    )

    def clean_text(self) -> TitleList | None:
        text = self.cleaned_data["text"]
        try:
            check_size_limit(len(text), MAX_LIST_BYTES, "it is")
            return parse_title_list(text) if text.strip() else None
        except UnreadableFileError as error:
            raise forms.ValidationError(f"This list cannot be checked: {error}.") from error

    def clean_file(self) -> TitleList | None:
        upload = self.cleaned_data["file"]
        try:
            return read_title_file(upload.read(MAX_LIST_BYTES + 1)) if upload else None
        except UnreadableFileError as error:
            message = (
                f"{upload.name} cannot be checked: {error}. It must be a CSV file with a title in each row."
            )
            raise forms.ValidationError(message) from error

    def clean(self) -> None:
        lists = list(filter(None, map(self.cleaned_data.get, ("text", "file"))))
        titles = [title for title_list in lists for title in title_list.titles]
        if not lists and not self.errors.keys() & {"text", "file"}:
            self.add_error("text", "Paste some titles, or choose a file.")
        elif len(titles) > MAX_TITLE_COUNT:
            self.add_error(
                "text", f"With the file, that is {len(titles)} titles. The limit is {MAX_TITLE_COUNT}."
            )
        warnings = [warning for title_list in lists for warning in title_list.warnings]
        self.cleaned_data["title_list"] = TitleList(titles, warnings)


class EntryTextForm(forms.Form):
    text = LineField(label="Title, with its year or IMDb id", max_length=MAX_TEXT_LENGTH)


class EntryNoteForm(forms.Form):
    note = LineField(label="Note for the report", required=False, max_length=MAX_NOTE_LENGTH)


class UploadForm(forms.Form):
    title = LineField(max_length=MAX_TEXT_LENGTH)
    year = forms.IntegerField(label="Year (optional)", required=False, min_value=1880, max_value=2099)
    certificate = LineField(
        label="Certificate (optional)",
        required=False,
        max_length=20,
        help_text="Such as PG, UK:12A or FSK 6.",
    )
    minutes = forms.IntegerField(
        label="Length in minutes (optional)",
        required=False,
        min_value=1,
        max_value=1000,
        help_text="It shows whether the subtitles cover the whole film.",
    )
    subtitles = forms.FileField(
        label="English subtitles",
        widget=forms.FileInput({"accept": ",".join(PARSED_SUBTITLE_SUFFIXES)}),
        help_text=f"A text file such as .srt, .vtt or .ass, up to {MAX_UPLOAD_BYTES // MEGABYTE} MB.",
    )

    def clean_certificate(self) -> str:
        text = self.cleaned_data["certificate"]
        if text and not try_parse_certificate(text):
            raise forms.ValidationError(
                "That certificate is not known. Add its country, as in UK:12A, or give its age."
            )
        return text

    def clean_subtitles(self) -> tuple[str, bytes]:
        """Return the file's name and content."""
        upload = self.cleaned_data["subtitles"]
        name, content = normalise_text(upload.name), upload.read(MAX_UPLOAD_BYTES + 1)
        try:
            check_size_limit(len(content), MAX_UPLOAD_BYTES)
            if PurePath(name).suffix.lower() not in PARSED_SUBTITLE_SUFFIXES:
                raise UnreadableFileError(
                    f"its name must end in one of {', '.join(PARSED_SUBTITLE_SUFFIXES)}"
                )
            if len(name.encode()) > MAX_FILE_NAME_BYTES:
                raise UnreadableFileError("its name is too long")
            parse_subtitles(content)
        except UnreadableFileError as error:
            raise forms.ValidationError(f"{name} cannot be used: {error}.") from error
        return name, content

    def build_upload(self, account: User) -> UploadedTitle:
        """Return an unsaved instance, after validation."""
        values = self.cleaned_data
        file_name, content = values["subtitles"]
        return UploadedTitle(
            account=account,
            title=values["title"],
            year=values["year"],
            certificate=values["certificate"],
            runtime=values["minutes"] and values["minutes"] * 60,
            file_name=file_name,
            content=content,
        )
