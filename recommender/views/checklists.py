"""Check a list: create a checklist, resolve its titles, and show or download its report."""

import codecs
from typing import cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db.models import Count, QuerySet
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from classifiers.core.errors import MatineeError
from classifiers.core.formatting import parse_positive_integer, write_csv
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_parent
from recommender.access.context import AccessContext
from recommender.importers.checklists import create_checklist, rematch_entry
from recommender.importers.uploads import get_upload_version, store_upload
from recommender.jobs import is_any_worker_alive, queue_upload_screening
from recommender.library.title_lists import parse_listed_title
from recommender.models import Checklist, ChecklistEntry, Job, Stage
from recommender.queries.checklists import (
    REPORT_COLUMNS,
    ReportLine,
    build_checklist_context,
    build_report_lines,
    build_suggestions,
    count_labels,
    format_audience,
    iterate_csv_rows,
)
from recommender.views.checklist_forms import (
    ChecklistSettingsForm,
    EntryNoteForm,
    EntryTextForm,
    NewChecklistForm,
    UploadForm,
)
from recommender.views.forms import redirect_back, render_bad_request

RESOLUTION_PAGE_SIZE = 10
DEFAULT_NAME = "Film list"


@require_parent(READ_METHODS, WRITE_METHODS)
def show_checklists(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Create a checklist, and list the account's checklists and uploads."""
    account = cast(User, request.user)
    is_submitted = request.method in WRITE_METHODS
    form = NewChecklistForm(account, *((request.POST, request.FILES) if is_submitted else ()))
    if form.is_valid():
        titles, warnings = form.cleaned_data["title_list"]
        name = form.cleaned_data["name"] or DEFAULT_NAME
        try:
            checklist = create_checklist(
                Checklist(account=account, name=name, **form.get_audience_fields()), titles
            )
        except MatineeError as error:
            form.add_error(None, str(error))
        else:
            if repeated_count := len(titles) - checklist.entries.count():
                warnings.append(f"Repeated titles left out: {repeated_count}.")
            if warnings:
                messages.warning(request, " ".join(warnings))
            has_unresolved = _filter_unresolved_entries(checklist).exists()
            return redirect("resolve_titles" if has_unresolved else "checklist", checklist.pk)
    checklists = account.checklists.select_related("profile").annotate(entry_count=Count("entries"))
    context = {
        "form": form,
        "checklists": [(checklist, format_audience(checklist)) for checklist in checklists.order_by("-pk")],
        "uploads": account.uploaded_titles.defer("content").order_by("-pk"),
    }
    return render(request, "checklists/index.html", context, status=400 if is_submitted else 200)


@require_parent(READ_METHODS, WRITE_METHODS)
def show_report(request: HttpRequest, access: AccessContext, checklist_id: int) -> HttpResponse:
    """Show the report, or change the checklist's name and audience."""
    account, checklist = cast(User, request.user), _get_checklist(request, checklist_id)
    if request.method in WRITE_METHODS:
        form = ChecklistSettingsForm(account, request.POST)
        if not form.is_valid():
            return _render_form_errors(request, form)
        name = form.cleaned_data["name"] or DEFAULT_NAME
        account.checklists.filter(pk=checklist.pk).update(name=name, **form.get_audience_fields())
        return redirect(checklist)
    lines = _load_report_lines(access, checklist)
    audience = f"profile-{checklist.profile_id}" if checklist.profile else f"age-{checklist.age}"
    upload_lines = [line for line in lines if line.entry.upload_id]
    pending_count = sum(line.is_pending for line in upload_lines)
    context = {
        "checklist": checklist,
        "audience": format_audience(checklist),
        "form": ChecklistSettingsForm(account, initial={"name": checklist.name, "audience": audience}),
        "lines": lines,
        "label_counts": count_labels(lines),
        "unresolved_count": sum(not (line.entry.is_resolved or line.entry.is_skipped) for line in lines),
        "upload_count": len(upload_lines),
        "screened_count": len(upload_lines) - pending_count,
        "pending_count": pending_count,
        "is_screening_stopped": pending_count and not is_any_worker_alive(),
        "today": timezone.localdate(),
    }
    return render(request, "checklists/report.html", context)


@require_parent(READ_METHODS)
def download_report(request: HttpRequest, access: AccessContext, checklist_id: int) -> HttpResponse:
    checklist = _get_checklist(request, checklist_id)
    file_name = f"{slugify(f'{checklist.name} {format_audience(checklist)}', allow_unicode=True)}.csv"
    # Without a byte order mark, Excel reads the file in the system's legacy encoding.
    response = HttpResponse(codecs.BOM_UTF8, content_type="text/csv; charset=utf-8")
    response["Content-Disposition"] = str(content_disposition_header(True, file_name))
    write_csv(response, REPORT_COLUMNS, iterate_csv_rows(checklist, _load_report_lines(access, checklist)))
    return response


@require_parent(WRITE_METHODS)
def delete_checklist(request: HttpRequest, access: AccessContext, checklist_id: int) -> HttpResponse:
    if checklist := cast(User, request.user).checklists.filter(pk=checklist_id).first():
        checklist.delete()
        messages.success(request, f"{checklist} is deleted.")
    return redirect("check_list")


@require_parent(READ_METHODS)
def show_unresolved_entries(request: HttpRequest, access: AccessContext, checklist_id: int) -> HttpResponse:
    checklist = _get_checklist(request, checklist_id)
    paginator = Paginator(_filter_unresolved_entries(checklist), RESOLUTION_PAGE_SIZE)
    page = paginator.get_page(request.GET.get("page"))
    entries = list(page.object_list)
    suggestions = build_suggestions(build_checklist_context(access, checklist), entries)
    context = {"checklist": checklist, "page": page, "items": list(zip(entries, suggestions, strict=True))}
    return render(request, "checklists/resolve.html", context)


@require_parent(READ_METHODS, WRITE_METHODS)
def edit_entry(request: HttpRequest, access: AccessContext, checklist_id: int, entry_id: int) -> HttpResponse:
    """Show an entry, or apply the change that the one submitted field names."""
    checklist = _get_checklist(request, checklist_id)
    entry = checklist.entries.filter(pk=entry_id).first()
    if entry is None:
        messages.info(request, "That title is no longer on the list.")
        return redirect(checklist)
    if request.method in WRITE_METHODS:
        return _change_entry(request, access, entry) or redirect_back(request, checklist.get_absolute_url())
    (cards,) = build_suggestions(build_checklist_context(access, checklist), [entry])
    context = {
        "checklist": checklist,
        "entry": entry,
        "cards": cards,
        "text_form": EntryTextForm(initial={"text": entry.text}, label_suffix=""),
        "note_form": EntryNoteForm(initial={"note": entry.note}, label_suffix=""),
    }
    return render(request, "checklists/entry.html", context)


def _change_entry(request: HttpRequest, access: AccessContext, entry: ChecklistEntry) -> HttpResponse | None:
    """Apply the submitted change and return None, or return an error page."""
    fields, entries = request.POST, ChecklistEntry.objects.filter(pk=entry.pk)
    if "film" in fields:
        film_id = parse_positive_integer(str(fields["film"])) or 0
        access.get_row_or_404(film_id)
        entries.update(film=film_id, upload=None, is_skipped=False)
    elif "skip" in fields:
        entries.update(film=None, upload=None, is_skipped=True)
    elif "remove" in fields:
        entries.delete()
        messages.success(request, f"{entry} is removed from the list.")
    else:
        form = EntryNoteForm(fields) if "note" in fields else EntryTextForm(fields)
        if not form.is_valid():
            return _render_form_errors(request, form)
        if "note" in fields:
            entries.update(note=form.cleaned_data["note"])
        else:
            rematch_entry(entry, form.cleaned_data["text"])
    return None


@require_parent(READ_METHODS, WRITE_METHODS)
def upload_subtitles(
    request: HttpRequest, access: AccessContext, checklist_id: int, entry_id: int
) -> HttpResponse:
    """Add the title of an entry, with a subtitle file, or replace its file."""
    checklist = _get_checklist(request, checklist_id)
    entry = get_object_or_404(checklist.entries, pk=entry_id)
    if request.method in WRITE_METHODS:
        form = UploadForm(request.POST, request.FILES, label_suffix="")
    elif upload := entry.upload:
        initial = {"title": upload.title, "year": upload.year, "certificate": upload.certificate}
        form = UploadForm(
            initial=initial | {"minutes": upload.runtime and round(upload.runtime / 60)}, label_suffix=""
        )
    else:
        name = parse_listed_title(entry.text).names[-1]
        form = UploadForm(initial={"title": name.title, "year": name.year}, label_suffix="")
    if form.is_valid():
        try:
            store_upload(form.build_upload(checklist.account), entry)
        except MatineeError as error:
            form.add_error(None, str(error))
        else:
            return redirect(checklist)
    context = {"checklist": checklist, "entry": entry, "form": form}
    return render(request, "checklists/upload.html", context, status=400 if form.errors else 200)


@require_parent(WRITE_METHODS)
def delete_upload(request: HttpRequest, access: AccessContext, upload_id: int) -> HttpResponse:
    if upload := cast(User, request.user).uploaded_titles.filter(pk=upload_id).first():
        upload.delete()
        messages.success(request, f"{upload} and its subtitles are removed.")
    return redirect("check_list")


def _get_checklist(request: HttpRequest, checklist_id: int) -> Checklist:
    return get_object_or_404(
        Checklist.objects.select_related("profile"), account=request.user, pk=checklist_id
    )


def _filter_unresolved_entries(checklist: Checklist) -> QuerySet[ChecklistEntry]:
    return checklist.entries.filter(film=None, upload=None, is_skipped=False)


def _load_report_lines(access: AccessContext, checklist: Checklist) -> list[ReportLine]:
    """Return the report's lines. Queue the uploads that a model update or a failed job has left pending."""
    lines = build_report_lines(access, checklist, get_upload_version())
    if (
        any(line.is_pending for line in lines)
        and not Job.objects.filter(stage=Stage.UPLOAD, error="").exists()
    ):
        queue_upload_screening()
    return lines


def _render_form_errors(request: HttpRequest, form: BaseForm) -> HttpResponse:
    return render_bad_request(
        request, " ".join(str(error) for errors in form.errors.values() for error in errors)
    )
