"""The segment timeline on a recording's page, and the admin page for idents (images between programmes)."""

from base64 import b64encode
from pathlib import PurePath
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from classifiers.core.errors import MatineeError
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_admin
from recommender.access.context import AccessContext
from recommender.library.titles import replace_unprintable_characters
from recommender.models import Film, Ident, Segment, SegmentationRun, Source
from recommender.queries.findings import list_skippable_breaks
from recommender.services.recordings import MAX_IDENT_MEGABYTES, add_ident, remove_ident, set_is_recording
from recommender.views.desk import render_desk_page
from recommender.views.forms import redirect_back, render_bad_request


class IdentForm(forms.Form):
    picture = forms.FileField(
        label="Picture", help_text=f"PNG, JPEG or WebP, of any size or shape, up to {MAX_IDENT_MEGABYTES} MB."
    )
    name = forms.CharField(max_length=80, required=False, help_text="By default, the file’s name.")

    def clean_picture(self) -> Any:
        upload = self.cleaned_data["picture"]
        if upload.size > MAX_IDENT_MEGABYTES * 10**6:
            raise forms.ValidationError(f"{upload.name}: it is over the limit of {MAX_IDENT_MEGABYTES} MB.")
        return upload


def build_recording_context(access: AccessContext, film: Film) -> dict[str, Any]:
    """Return the context of `parts/recording.html`."""
    if access.locked or not (film.is_recording or access.is_admin):
        return {}
    sources = film.sources.filter_videos().select_related("segmentation_run")
    return {
        "recording": [_build_recording_timeline(source) if film.is_recording else {} for source in sources]
    }


@require_admin(WRITE_METHODS)
def submit_recording_flag(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    film = get_object_or_404(Film, pk=film_id)
    if request.POST.get("recording") not in ("yes", "no"):
        return render_bad_request(request, "Say whether the film was recorded from TV: yes or no.")
    set_is_recording(film.pk, request.POST["recording"] == "yes")
    return redirect_back(request, reverse("film_explanation", args=[film.pk], fragment="recording"))


@require_admin(READ_METHODS, WRITE_METHODS)
def manage_idents(request: HttpRequest, access: AccessContext) -> HttpResponse:
    form = IdentForm(request.POST, request.FILES) if request.method in WRITE_METHODS else IdentForm()
    if form.is_valid():
        upload = form.cleaned_data["picture"]
        try:
            ident = add_ident(
                replace_unprintable_characters(form.cleaned_data["name"] or PurePath(upload.name).stem),
                upload,
            )
        except MatineeError as error:
            form.add_error("picture", f"{upload.name}: {error}.")
        else:
            messages.success(request, f"Added {ident}. Recordings will be split again.")
            return redirect("idents")
    encoded_idents = [(ident, b64encode(ident.png).decode()) for ident in Ident.objects.all()]
    return render_desk_page(
        request,
        "idents",
        {"form": form, "idents": encoded_idents},
        status=400 if form.errors else 200,
    )


@require_admin(WRITE_METHODS)
def delete_ident(request: HttpRequest, access: AccessContext, ident_id: int) -> HttpResponse:
    remove_ident(ident_id)
    messages.success(request, "Removed. Recordings will be split again.")
    return redirect("idents")


def _build_recording_timeline(source: Source) -> dict[str, Any]:
    segmentation_run: SegmentationRun | None = getattr(source, "segmentation_run", None)
    if segmentation_run is None or segmentation_run.fingerprint != source.fingerprint:
        return {"source": source, "waiting": True}
    segments = list(segmentation_run.segments.all())
    skipped_spans = list_skippable_breaks(source)
    duration = segments[-1].end if segments else 0
    bands = [
        _build_segment_band(segment, duration) | {"skipped": (segment.start, segment.end) in skipped_spans}
        for segment in segments
    ]
    return {"source": source, "problem": segmentation_run.problem, "length": duration, "bands": bands}


def _build_segment_band(segment: Segment, duration: float) -> dict[str, Any]:
    """Return the positions of `segment` and its idents, in percent of `duration`."""
    left, right = (round(100 * time / duration, 2) for time in (segment.start, segment.end))
    idents = [round(100 * match["time"] / duration, 2) for match in segment.idents]
    return {"segment": segment, "left": left, "width": round(right - left, 2), "idents": idents}
