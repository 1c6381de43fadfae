"""The page "How this was decided": ranges, sources, certificates, the fuzzy inference, and corrections."""

from typing import Any

from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from classifiers.core.types import SourceType
from recommender.access.authentication import READ_METHODS, allow_visitors
from recommender.access.context import AccessContext
from recommender.catalogue.scores import load_assessment
from recommender.models import Still
from recommender.queries.film_summaries import get_film_summary, get_visible_videos
from recommender.verdicts.assessment import Assessment
from recommender.verdicts.certificate_text import split_certificate
from recommender.verdicts.explanation import describe_rating_reasons
from recommender.views.charts import build_inference_panels, build_level_bars
from recommender.views.moderation import build_corrections_context
from recommender.views.recordings import build_recording_context


@allow_visitors(READ_METHODS)
def explain_film(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    summary = get_film_summary(access, film_id)
    film, assessment = summary.film, summary.assessment
    if access.is_child_view:
        return redirect(film)
    context: dict[str, Any] = {"card": summary, "film": film, "verdict": summary.verdict}
    if summary.overview:
        # The summary has the representative episode's assessment, which the corrections must not change.
        assessment = load_assessment(film)
    else:
        context |= {
            "estimate": assessment.estimate,
            "bars": build_level_bars(assessment, access.policy, access.locked),
            "ratings": _build_ratings_context(assessment),
            "inference_panels": build_inference_panels(access.policy.rule_set, summary.verdict),
        }
    if film.directory and not summary.overview:
        context |= {"stills": _list_stills(access, film_id)} | build_recording_context(access, film)
    if access.is_admin:
        context |= build_corrections_context(film, assessment)
    return render(request, "film_explanation.html", context)


@allow_visitors(READ_METHODS)
def serve_still(request: HttpRequest, access: AccessContext, still_id: int) -> HttpResponse:
    requested_still = get_object_or_404(
        Still.objects.select_related("source").defer("source__features"), pk=still_id
    )
    get_object_or_404(
        get_visible_videos(access, requested_still.source.film_id).only("pk"), pk=requested_still.source_id
    )
    return HttpResponse(requested_still.jpeg, content_type="image/jpeg")


def _list_stills(access: AccessContext, film_id: int) -> list[Still]:
    """Return the stills of one visible video, preferably a trailer."""
    stills = Still.objects.filter(source__in=get_visible_videos(access, film_id)).defer("jpeg")
    candidates = list(stills.annotate(source_type=F("source__source_type"), path=F("source__path")))
    preferred = min(
        candidates, key=lambda still: (still.source_type != SourceType.TRAILER, still.path), default=None
    )
    return [still for still in candidates if preferred and still.source_id == preferred.source_id]


def _build_ratings_context(assessment: Assessment) -> dict[str, Any]:
    """Return the rating reasons, and by origin the (country name, label) of each board's certificate."""
    return {
        "reasons": describe_rating_reasons(assessment),
        "catalogue_boards": sorted(map(split_certificate, assessment.observations.catalogue_boards)),
        "nfo_boards": sorted(map(split_certificate, assessment.observations.nfo_boards)),
    }
