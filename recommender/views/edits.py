"""The page on which a parent edits a film for one profile, and allows its clean copy."""

import shlex
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from classifiers.core.errors import MatineeError, UnreadableFileError
from classifiers.core.files import MEGABYTE
from classifiers.core.formatting import format_timestamp
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_parent
from recommender.access.context import AccessContext
from recommender.edits import allowances, changes
from recommender.edits.effective import TimedEdit
from recommender.edits.filter_files import (
    MAX_FILTER_FILE_BYTES,
    SEVERITIES,
    format_time,
    parse_filter_file,
    parse_time,
)
from recommender.edits.masking import MAX_WORD_COUNT, parse_words
from recommender.edits.queries import (
    get_edit_settings,
    list_edit_warnings,
    load_effective_edits,
    split_parent_edits,
)
from recommender.models import CleanCopy, EditAction, EditSettings, Film, Profile, Source
from recommender.models.servers import ServerKind
from recommender.servers.matching import get_owned_films
from recommender.views.accounts import prompt_for_pin

MAX_OFFSET_SECONDS = 36_000
MIN_MARK_PERCENT = 0.3
"""The minimum width of an edit on the timeline, so that a short mute is visible."""


def build_edits_context(access: AccessContext, film: Film) -> dict[str, Any]:
    """Return the context of `parts/edits.html`, which only a parent sees."""
    if not access.is_parent or not film.owned or not film.videos:
        return {}
    return {
        "edit_links": [
            {
                "profile": profile,
                "is_offered": allowances.is_withheld_for_language_alone(profile, film),
                "is_suspended": any(split_parent_edits(video, profile)[1] for video in film.videos),
            }
            for profile in access.other_profiles
            if profile.is_restricted
        ]
    }


@require_parent(READ_METHODS, WRITE_METHODS)
def edit_film(request: HttpRequest, access: AccessContext, profile_id: int, film_id: int) -> HttpResponse:
    profile = get_object_or_404(Profile, pk=profile_id, account=request.user)
    film = get_object_or_404(get_owned_films().prefetch_related("sources__findings"), pk=film_id)
    part = request.GET.get("part")
    video = next((item for item in film.videos if part in (None, str(item.part_number))), None)
    if not video:
        raise Http404
    operation = request.POST.get("operation", "")
    # An import only adds edits, and the PIN form could not resubmit its file.
    if operation != "import" and (pin_prompt := prompt_for_pin(request, access, target_profile=profile)):
        return pin_prompt
    error = ""
    if request.method in WRITE_METHODS:
        try:
            messages.success(request, _apply_operation(request, operation, video, profile))
            if allowances.withdraw_outdated_allowances(profile, None if operation == "words" else film.pk):
                messages.warning(
                    request,
                    f"A clean copy lacks the new mutes, so {profile} may no longer watch it. Make another.",
                )
            return redirect(request.get_full_path())
        except MatineeError as cause:
            error = f"{str(cause).rstrip('.')}. Nothing was changed."
    context = _build_page_context(film, video, profile)
    context |= {"error": error, "submitted": {operation: request.POST}}
    return render(request, "profiles/film_edits.html", context, status=400 if error else 200)


def _apply_operation(request: HttpRequest, operation: str, video: Source, profile: Profile) -> str:
    """Perform the submitted form's `operation`, and return the confirmation."""
    data, film = request.POST, video.film
    match operation:
        case "add":
            changes.add_edits(video, profile, [_parse_edit(request)])
            return "The edit is added."
        case "trim":
            changes.replace_edit(video, profile, _find_edit(request, video, profile), _parse_edit(request))
            return "The edit is saved."
        case "remove":
            changes.remove_edit(video, profile, _find_edit(request, video, profile))
            return "The edit is removed."
        case "restore":
            video.edits.filter(profile=profile, is_exemption=True, pk=_parse_id(data.get("id", ""))).delete()
            return "Matinee’s edit applies again."
        case "import":
            return _import_filter_file(request, video, profile)
        case "resume":
            changes.resume_edits(video, split_parent_edits(video, profile)[1], _parse_offset(request))
            return "Your edits apply to the new video."
        case "discard":
            video.edits.filter(pk__in=[row.pk for row in split_parent_edits(video, profile)[1]]).delete()
            return "The edits for the old video are deleted."
        case "words":
            words = parse_words(data.get("words", "").replace("\0", ""))
            EditSettings.objects.update_or_create(profile=profile, defaults={"words": words})
            return f"The words for {profile} are saved."
        case "live":
            is_enabled = data.get("enabled") == "1"
            EditSettings.objects.update_or_create(profile=profile, defaults={"is_live_enabled": is_enabled})
            return f"Live editing is {'on' if is_enabled else 'off'} for {profile}."
        case "make_copy":
            allowances.request_clean_copy(profile, film)
            return f"Matinee is making the copy, and will then allow it for {profile}."
        case "allow_copy":
            allowances.allow_clean_copy(profile, film, _parse_id(data.get("id", "")))
            return f"{profile} may watch the clean copy. The original stays hidden."
        case "withdraw_copy":
            profile.clean_copy_allowances.filter(video__film=_parse_id(data.get("id", ""))).delete()
            return f"{profile} may no longer watch the clean copy."
    raise MatineeError("The form is incomplete")


def _get_edit_key(edit: TimedEdit) -> str:
    return f"{edit.edit_id} {edit.action} {edit.start} {edit.end}"


def _find_edit(request: HttpRequest, video: Source, profile: Profile) -> TimedEdit:
    for edit in load_effective_edits(video.film, video, profile.policy, profile).edits:
        if _get_edit_key(edit) == request.POST.get("edit"):
            return edit
    raise MatineeError("That edit has changed since you opened the page. These are the current ones")


def _parse_edit(request: HttpRequest) -> TimedEdit:
    data = request.POST
    if data.get("kind") not in tuple(EditAction):
        raise MatineeError("Choose skip or mute")
    start, end = parse_time(data.get("start", "")), parse_time(data.get("end", ""))
    return TimedEdit(start, end, EditAction(data.get("kind", "")), data.get("note", "").strip())


def _parse_id(text: str) -> int:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0


def _parse_offset(request: HttpRequest) -> float:
    field = forms.FloatField(min_value=-MAX_OFFSET_SECONDS, max_value=MAX_OFFSET_SECONDS, required=False)
    try:
        return float(field.clean(request.POST.get("offset", "").replace(",", ".").replace("−", "-")) or 0)
    except forms.ValidationError:
        raise MatineeError("Give the offset in seconds, like 2.5 or -12") from None


def _import_filter_file(request: HttpRequest, video: Source, profile: Profile) -> str:
    if not (upload := request.FILES.get("file")):
        raise MatineeError("Choose an .mcf or .skp file")
    try:
        filter_file = parse_filter_file(upload.read(MAX_FILTER_FILE_BYTES + 1))
    except UnreadableFileError as error:
        raise MatineeError(f"{upload.name}: {error}") from error
    start, end = (request.POST.get(name, "").strip() for name in ("film_start", "film_end"))
    if bool(start) != bool(end) or (start and parse_time(start) >= parse_time(end)):
        raise MatineeError("Give both the film’s start and its later end, or neither")
    edits = filter_file.select_edits(
        SEVERITIES.get(request.POST.get("severity", ""), 1),
        _parse_offset(request),
        (parse_time(start), parse_time(end)) if start else None,
    )
    added_count = changes.add_edits(video, profile, edits)
    return (
        f"Imported {added_count} of {len(filter_file.entries)} entries. "
        f"Already there: {len(edits) - added_count}. "
        f"Milder than you chose: {len(filter_file.entries) - len(edits)}."
    )


def _build_page_context(film: Film, video: Source, profile: Profile) -> dict[str, Any]:
    edits = load_effective_edits(film, video, profile.policy, profile).edits
    length = max([changes.get_video_length(video) or 1.0, *(edit.end for edit in edits)])
    active, suspended = split_parent_edits(video, profile)
    edit_settings = get_edit_settings(profile)
    account_name = f"{profile.account or ''}/{profile}"
    return {
        "film": film,
        "video": video,
        "profile": profile,
        "length": format_timestamp(length, always_show_hours=True),
        "rows": [
            {
                "edit": edit,
                "key": _get_edit_key(edit),
                "start": format_time(edit.start),
                "end": format_time(edit.end),
                "left": f"{min(100 * edit.start / length, 100 - MIN_MARK_PERCENT):.2f}",
                "width": f"{max(100 * (edit.end - edit.start) / length, MIN_MARK_PERCENT):.2f}",
            }
            for edit in edits
        ],
        "exemptions": [
            (row, format_time(row.start), format_time(row.end)) for row in active if row.is_exemption
        ],
        "suspended_count": len(suspended),
        "warnings": list_edit_warnings(film, video, profile.policy, None),
        "words": "\n".join(edit_settings.words),
        "is_live_enabled": edit_settings.is_live_enabled,
        "live_links": profile.server_links.exclude(connection__kind=ServerKind.PLEX).select_related(
            "connection"
        ),
        "is_offered": allowances.is_withheld_for_language_alone(profile, film),
        "copies": allowances.list_library_copies(profile, film),
        "copy_request": CleanCopy.objects.filter(original__film=film, requested_for=profile).first(),
        "can_make_copy": bool(settings.CLEAN_COPY_DIR),
        "command": shlex.join(["matinee", "clean_copy", str(film.pk), "--profile", account_name, "--output"]),
        "max_megabytes": MAX_FILTER_FILE_BYTES // MEGABYTE,
        "max_edit_count": f"{changes.MAX_EDIT_COUNT:,}",
        "max_word_count": MAX_WORD_COUNT,
    }
