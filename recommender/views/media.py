"""Serve posters, flagged frames, trailers, zipped sidecar files and previews.

File responses support byte ranges and conditional requests, as in RFC 9110 sections 13 and 14.
"""

import io
import os
import re
import zipfile
import zlib
from http import HTTPStatus
from pathlib import Path
from typing import Any
from uuid import UUID

from django.http import FileResponse, Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.cache import get_conditional_response
from django.utils.http import http_date

from classifiers.core.errors import MatineeError
from classifiers.core.types import ContentCategory
from classifiers.levels.limits import Limits
from classifiers.levels.scale import MAX_LEVEL
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, allow_visitors, require_parent
from recommender.access.context import AccessContext
from recommender.catalogue.scores import load_assessment
from recommender.models import (
    Film,
    Job,
    Preview,
    PreviewStatus,
    Profile,
    SceneFrame,
    Source,
    Stage,
    Thumbnail,
)
from recommender.players.export import get_owned_films
from recommender.players.sidecars import EDL_WARNING, SidecarBuilder
from recommender.queries.film_summaries import VIDEO_CONTENT_TYPES, list_playable_trailers
from recommender.services.previews import (
    PREVIEW_DURATIONS_SECONDS,
    is_playable,
    list_visible_previews,
    request_preview,
)
from recommender.views.forms import redirect_back, render_bad_request

SINGLE_RANGE = re.compile(r"bytes=(?:(\d{1,30})-(\d{0,30})|-(\d{1,30}))", re.ASCII | re.IGNORECASE)
RESERVED_NAME_CHARACTERS = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]')
MAX_NAME_LENGTH = 120


class BoundedFile(io.FileIO):
    """Reads no further than the offset `stop`.

    It must stay seekable: waitress sends only seekable files from its I/O loop. For any other body it
    blocks a worker thread or buffers the whole response.
    """

    stop = 0

    def read(self, size: int | None = -1) -> bytes:
        remaining = max(self.stop - self.tell(), 0)
        return super().read(remaining if size is None or size < 0 else min(size, remaining))


def parse_range(header: str, size: int) -> range | None:
    """Return the offsets that a Range `header` selects in `size` bytes, which are empty if unsatisfiable.

    Return None if the header is to be ignored: it is malformed, or has another unit or several ranges.
    """
    if not (match := SINGLE_RANGE.fullmatch(header)):
        return None
    first, last, suffix_length = match.groups()
    if suffix_length:
        return range(max(size - int(suffix_length), 0), size)
    if not last:
        return range(int(first), size)
    return range(int(first), min(int(last) + 1, size)) if int(first) <= int(last) else None


def serve_file(request: HttpRequest, path: Path, content_type: str) -> HttpResponseBase:
    """Answer a GET or HEAD request for `path`. The caller has checked access."""
    try:
        # Opened by descriptor, so that FileResponse does not put the file's name in a header.
        file = BoundedFile(os.open(path, os.O_RDONLY))
    except OSError:
        raise Http404 from None
    stat = os.fstat(file.fileno())
    size, etag = stat.st_size, f'"{stat.st_mtime_ns:x}-{stat.st_size:x}"'
    last_modified = http_date(stat.st_mtime)
    headers = {"Accept-Ranges": "bytes", "ETag": etag, "Last-Modified": last_modified}

    offsets = None
    if request.method == "GET" and request.headers.get("If-Range", etag) in (etag, last_modified):
        offsets = parse_range(request.headers.get("Range", ""), size)
    bodiless = get_conditional_response(request, etag, int(stat.st_mtime))
    if bodiless is None and offsets is not None and not offsets:
        bodiless = HttpResponse(status=HTTPStatus.RANGE_NOT_SATISFIABLE)
        headers["Content-Range"] = f"bytes */{size}"
    if bodiless is not None:
        file.close()
        for name, value in headers.items():
            bodiless[name] = value
        return bodiless

    status = HTTPStatus.OK
    if offsets is None:
        offsets = range(size)
    else:
        status = HTTPStatus.PARTIAL_CONTENT
        headers["Content-Range"] = f"bytes {offsets.start}-{offsets.stop - 1}/{size}"
    file.seek(offsets.start)
    file.stop = offsets.stop
    response = FileResponse(file, content_type=content_type, status=status, headers=headers)
    response["Content-Length"] = len(offsets)
    return response


@allow_visitors(READ_METHODS)
def serve_poster(request: HttpRequest, access: AccessContext, thumbnail_id: int) -> HttpResponseBase:
    picture = get_object_or_404(Thumbnail.objects.select_related("poster"), pk=thumbnail_id)
    if (film_id := picture.poster.film_id if picture.poster else picture.film_id) is None:
        raise Http404
    access.get_row_or_404(film_id)
    jpeg = picture.jpeg
    # Browsers may cache a poster, but must revalidate it so that access is checked on every use.
    headers = {"Cache-Control": "private, no-cache", "ETag": f'"{zlib.crc32(jpeg)}"'}
    response = HttpResponse(jpeg, content_type="image/jpeg", headers=headers)
    return get_conditional_response(request, etag=headers["ETag"], response=response) or response


@allow_visitors(READ_METHODS)
def serve_flagged_frame(
    request: HttpRequest, access: AccessContext, finding_id: int, rank: int = 0
) -> HttpResponse:
    """Serve a finding's frame. `rank` is its index in `FindingRecord.frame_times`."""
    if access.locked:
        raise Http404
    jpeg = (
        get_object_or_404(SceneFrame, finding__pk=finding_id, rank=rank).jpeg
        if rank
        else get_object_or_404(Thumbnail, finding__pk=finding_id).jpeg
    )
    return HttpResponse(jpeg, content_type="image/jpeg")


@allow_visitors(READ_METHODS)
def serve_trailer(request: HttpRequest, access: AccessContext, source_id: int) -> HttpResponseBase:
    source = get_object_or_404(Source.objects.only("film_id", "path"), pk=source_id)
    if source not in list_playable_trailers(access, source.film_id):
        raise Http404
    return serve_video(request, Path(source.path))


def serve_video(request: HttpRequest, path: Path) -> HttpResponseBase:
    return serve_file(request, path, VIDEO_CONTENT_TYPES[path.suffix.lower()])


@require_parent(READ_METHODS)
def download_sidecars(
    request: HttpRequest, access: AccessContext, profile_id: int, film_id: int
) -> HttpResponseBase:
    profile = get_object_or_404(Profile, pk=profile_id, account=request.user)
    film = get_object_or_404(get_owned_films().prefetch_related("sources__findings"), pk=film_id)
    builder, archive = SidecarBuilder(profile.policy, profile), io.BytesIO()
    builder.add_film(film)
    if not any((texts_by_path := builder.build_files()).values()):
        message = f"Nothing has been found in {film} to skip or mute for {profile}."
        if gaps := [*load_assessment(film).problems, *builder.coverage_warnings]:
            message = f"There is no skip list, but {film} could not be checked in full: {'; '.join(gaps)}."
        return render_bad_request(request, message)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for path, text in texts_by_path.items():
            if text:
                zip_file.writestr(path.name, text)
        notes = [
            "Put these files beside the video.",
            EDL_WARNING,
            *(f"Note: {warning}." for warning in builder.coverage_warnings),
        ]
        zip_file.writestr("README.txt", "\n".join(notes) + "\n")
    archive.seek(0)
    name = " ".join(RESERVED_NAME_CHARACTERS.sub(" ", f"{str(film)[:MAX_NAME_LENGTH]} for {profile}").split())
    return FileResponse(archive, as_attachment=True, filename=f"{name}.zip")


@require_parent(WRITE_METHODS)
def submit_preview_request(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    access.get_row_or_404(film_id)
    seconds = {str(option): option for option in PREVIEW_DURATIONS_SECONDS}.get(
        request.POST.get("seconds", "")
    )
    policies = {"": access.policy} | {str(option.pk): option.policy for option in access.other_profiles}
    if seconds is None or request.POST.get("profile", "") not in policies:
        return render_bad_request(
            request,
            f"Choose one of your profiles, and {', '.join(map(str, PREVIEW_DURATIONS_SECONDS))} seconds.",
        )
    try:
        request_preview(film_id, policies[request.POST.get("profile", "")], seconds)
    except MatineeError as error:
        return render_bad_request(request, str(error))
    return redirect_back(request, reverse("film", args=[film_id]))


@allow_visitors(READ_METHODS)
def serve_preview(request: HttpRequest, access: AccessContext, name: UUID) -> HttpResponseBase:
    preview = get_object_or_404(Preview.objects.select_related("film__score"), name=name)
    if preview not in list_visible_previews(access, preview.film_id) or not is_playable(preview):
        raise Http404
    return serve_video(request, preview.path)


def build_previews_context(access: AccessContext, film: Film) -> dict[str, Any]:
    """Return the context of `parts/previews.html`.

    Only a parent sees pending, failed and outdated previews.
    """
    if not film.directory:
        return {}
    previews = [(preview, is_playable(preview)) for preview in list_visible_previews(access, film.pk)]
    if not access.is_parent:
        return {
            "previews": [{"preview": preview, "playable": True} for preview, playable in previews if playable]
        }
    if not film.videos:
        return {}
    other_profiles = access.other_profiles
    is_waiting = any(preview.status == PreviewStatus.WAITING for preview, _ in previews)
    return {
        "previews": [
            {
                "preview": preview,
                "playable": playable,
                "for": _describe_preview_limits(preview.limits, other_profiles),
            }
            for preview, playable in previews
        ],
        "preview_job": Job.objects.filter(film=film, stage=Stage.PREVIEW).first() if is_waiting else None,
        "preview_lengths": PREVIEW_DURATIONS_SECONDS,
        "preview_profiles": other_profiles,
    }


def _describe_preview_limits(limits: Limits, profiles: list[Profile]) -> str:
    """Describe `limits` by the names of the `profiles` that have them, or else by their values."""
    limit_labels = [
        f"{category} {limits.get_limit(category):g}"
        for category in ContentCategory
        if limits.get_limit(category) < MAX_LEVEL
    ]
    if not limit_labels:
        return "With no limits"
    names = [
        profile.name
        for profile in profiles
        if all(
            profile.limits.get_limit(category) == limits.get_limit(category) for category in ContentCategory
        )
    ]
    return f"For {' and '.join(names)}" if names else f"Within {', '.join(limit_labels)}"
