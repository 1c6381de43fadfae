"""The film page: the verdict for each profile, the levels and topics, and on request the findings."""

from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from classifiers.core.types import ScreeningStatus, SourceType
from classifiers.topics.types import Topic
from recommender.access.authentication import READ_METHODS, allow_visitors, build_page_context
from recommender.access.context import AccessContext, unlock_group_context
from recommender.models import Film, FindingRecord
from recommender.models.jobs import fetch_rows
from recommender.queries.decisions import build_child_contexts, build_decision_token
from recommender.queries.film_cards import FeedbackValues, build_film_cards
from recommender.queries.film_lists import find_similar_rows, has_library
from recommender.queries.film_summaries import get_film_summary, list_playable_trailers
from recommender.queries.findings import annotate_finding_sources
from recommender.servers.playback import list_play_links
from recommender.verdicts.explanation import format_estimate_basis
from recommender.verdicts.serialization import serialize_topics
from recommender.views.charts import build_level_rows, build_timelines
from recommender.views.edits import build_edits_context
from recommender.views.feedback import build_star_buttons, render_mark_buttons
from recommender.views.household import describe_catalogue_change, list_household_verdicts
from recommender.views.media import build_previews_context
from recommender.views.series import build_series_context

FRAMES_PER_PAGE, PASSAGES_PER_PAGE = 48, 50
"""Findings are paginated, because a feature can have hundreds of each type."""
SIMILAR_FILM_COUNT = 12
SOURCE_TYPES_SQL = """
    SELECT source_type, (SELECT COUNT(*) FROM recommender_findingrecord WHERE source_id = source.id)
    FROM recommender_source source WHERE film_id = %s
"""


@allow_visitors(READ_METHODS)
def show_film(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    row = unlock_group_context(access).get_row_or_404(film_id)
    if not access.visible_mask[row]:
        messages.warning(
            request, f"This is not for everyone in {access.view_as_name}, so this is your own view."
        )
        return redirect("film", film_id)
    summary = get_film_summary(access, film_id)
    film, feedback = summary.film, summary.feedback or FeedbackValues()
    assessment = summary.assessment
    opinion_url = reverse("opinion", args=[film_id]) + build_page_context(request)["context_query"]
    context: dict[str, Any] = {
        "card": summary,
        "film": film,
        "verdict": summary.verdict,
        "film_url": film.get_absolute_url(),
        "opinion_url": opinion_url,
        "runtime_minutes": round((film.runtime or film.catalogue_runtime or 0) / 60),
        "mark_buttons": render_mark_buttons(feedback, opinion_url),
        "star_buttons": build_star_buttons(feedback.stars),
        "similar": build_film_cards(
            access, find_similar_rows(access, row, SIMILAR_FILM_COUNT, has_library(access))
        ),
        "play_links": list_play_links(access, film_id) if film.owned and access.profile else [],
    }
    if not access.is_child_view:
        context["levels"] = build_level_rows(assessment, access.policy, access.locked)
        boards = assessment.observations.catalogue_boards
        context["basis"] = assessment.estimate and format_estimate_basis(assessment.estimate, boards)
    if not access.locked and access.other_profiles:
        child_contexts = build_child_contexts(access)
        context["household"] = list_household_verdicts(access, child_contexts, summary, row)
        context["decision_state"] = build_decision_token(access.catalogue, child_contexts, row)
    if summary.overview:
        return render(request, "series.html", context | build_series_context(request, access, film))
    # Topics can reveal the plot, or name a subject that a parent has not discussed with the child.
    if not (access.locked and access.profile):
        topics = serialize_topics(assessment, access.locked)
        context["topics"] = [topic | {"label": Topic(topic["topic"]).label} for topic in topics]
    if not access.locked:
        context["catalogue_note"] = describe_catalogue_change(summary, access.policy, summary.verdict.name)
    if not assessment.estimated or film.directory:
        context |= _build_sources_context(request, access, film)
    return render(request, "film.html", context)


def _build_sources_context(request: HttpRequest, access: AccessContext, film: Film) -> dict[str, Any]:
    """Return the context of the sections that depend on the film's own files."""
    sources = fetch_rows(SOURCE_TYPES_SQL, film.pk)
    source_types = {source_type for source_type, _ in sources}
    context: dict[str, Any] = {}
    if SourceType.TRAILER in source_types:
        context["trailers"] = list_playable_trailers(access, film.pk)
        context["has_hidden_trailer"] = access.locked and not context["trailers"]
    if SourceType.FEATURE in source_types:
        context |= build_previews_context(access, film) | build_edits_context(access, film)
    if sources and not access.locked:
        context["finding_count"] = sum(count for _, count in sources)
        context["failed_jobs"] = film.jobs.exclude(error="")
        if request.GET.get("show") == "scenes":
            context["scenes"] = _build_scenes_context(film, request.GET)
    return context


def _build_scenes_context(film: Film, query: QueryDict) -> dict[str, Any]:
    """Return the film's timelines, and one page each of its findings with and without a picture."""
    sources = list(film.sources.exclude(status=ScreeningStatus.ABSENT).defer("features"))
    records = FindingRecord.objects.filter(source__in=sources).defer("context")
    findings = list(annotate_finding_sources(records).order_by("source__path", "start", "label"))
    frame_findings = [finding for finding in findings if vars(finding)["thumbnail_id"]]
    text_findings = [finding for finding in findings if not vars(finding)["thumbnail_id"]]
    return {
        "timelines": build_timelines(sources, findings),
        "frames": Paginator(frame_findings, FRAMES_PER_PAGE).get_page(query.get("frames")),
        "passages": Paginator(text_findings, PASSAGES_PER_PAGE).get_page(query.get("page")),
    }
