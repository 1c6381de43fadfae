"""The admin's pages for libraries: the list, the directory browser, scans and removal."""

from typing import Any, cast

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from classifiers.core.errors import MatineeError
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_admin
from recommender.access.context import AccessContext
from recommender.audit import log_action
from recommender.importers.library import MAX_STORED_SKIPS, register_library, remove_library
from recommender.jobs import queue_library_scan, reset_job_crash_counts
from recommender.library.roots import read_directory, resolve_directory, resolve_roots
from recommender.models import FilmType, Job, Library, Stage
from recommender.views.forms import redirect_back, render_bad_request

DIRECTORY_PAGE_SIZE = 100
SKIP_PAGE_SIZE = 50


def build_libraries_context(request: HttpRequest) -> dict[str, Any]:
    """Return the context of `settings/library_list.html` and `settings/directory_browser.html`.

    The query parameter `directory` selects what the browser lists: by default the roots, or the only root.
    """
    roots = resolve_roots(settings.LIBRARY_ROOTS)
    libraries = list(_annotate_title_counts())
    context: dict[str, Any] = {
        "libraries": libraries,
        "is_scanning": Job.objects.filter(stage=Stage.SCAN, error="").exists(),
        "roots": roots,
    }
    if not (path_text := request.GET.get("directory") or (str(roots[0]) if len(roots) == 1 else "")):
        return context
    try:
        directory = read_directory(path_text, roots)
    except MatineeError as error:
        return context | {"directory_error": str(error)}
    page = Paginator(directory.subdirectory_names, DIRECTORY_PAGE_SIZE).get_page(request.GET.get("page"))
    return context | {
        "directory": directory,
        "page": page,
        "subdirectories": [directory.path / name for name in page],
        "is_in_library": any(directory.path.is_relative_to(library.path) for library in libraries),
    }


@require_admin(READ_METHODS)
def show_libraries(request: HttpRequest, access: AccessContext) -> HttpResponse:
    return render(request, "settings/libraries.html", build_libraries_context(request))


@require_admin(WRITE_METHODS)
def add_library(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Register the field `directory` as a library, and queue a scan."""
    try:
        path = resolve_directory(request.POST.get("directory", ""), resolve_roots(settings.LIBRARY_ROOTS))
        library = register_library(path)
    except MatineeError as error:
        return render_bad_request(request, str(error))
    queue_library_scan()
    messages.success(request, f"{library} is added. Matinee is looking for its films.")
    return redirect_back(request, reverse("libraries"))


@require_admin(WRITE_METHODS)
def request_scan(request: HttpRequest, access: AccessContext) -> HttpResponse:
    reset_job_crash_counts(Job.objects.filter(stage=Stage.SCAN))
    queue_library_scan()
    messages.success(request, "Matinee is looking for new and changed films.")
    return redirect_back(request, reverse("libraries"))


@require_admin(READ_METHODS)
def show_skipped_files(request: HttpRequest, access: AccessContext, library_id: int) -> HttpResponse:
    library = get_object_or_404(Library, pk=library_id)
    context = {
        "library": library,
        "page": Paginator(library.skipped, SKIP_PAGE_SIZE).get_page(request.GET.get("page")),
        "is_truncated": len(library.skipped) >= MAX_STORED_SKIPS,
    }
    return render(request, "settings/skipped_files.html", context)


@require_admin(READ_METHODS, WRITE_METHODS)
def forget_library(request: HttpRequest, access: AccessContext, library_id: int) -> HttpResponse:
    """State what removing the library changes. A POST removes it."""
    if (library := _annotate_title_counts().filter(pk=library_id).first()) is None:
        return redirect("libraries")  # A repeated submission.
    if request.method in READ_METHODS:
        return render(request, "settings/forget_library.html", {"library": library})
    remove_library(library)
    log_action(cast(User, request.user), f"Forgot the library {library}")
    messages.success(request, f"{library} is forgotten. Adding it again brings back its films as they were.")
    return redirect("libraries")


def _annotate_title_counts() -> QuerySet[Library]:
    is_title = Q(films__directory__isnull=False) & ~Q(films__type=FilmType.SERIES)
    return Library.objects.annotate(title_count=Count("films", filter=is_title)).order_by("path")
