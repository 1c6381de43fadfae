"""The review desk: the decisive scenes, every scene by film, their clips, matches and the history."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db.models import Exists, OuterRef, Q
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from classifiers.core.formatting import make_search_key, parse_positive_integer
from classifiers.core.types import DIALOGUE_SOURCE_TYPES, Cue, ReviewStatus
from classifiers.screening.scene_dialogue import VIDEO_SOURCE_TYPES
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_admin
from recommender.access.context import AccessContext
from recommender.audit import (
    close_report,
    get_ambiguous_matches,
    get_last_batch,
    list_batches,
    reopen_ambiguous_match,
    resolve_ambiguous_match,
    undo_batch,
)
from recommender.jobs import is_any_worker_alive
from recommender.models import (
    AmbiguousMatch,
    Film,
    FindingRecord,
    Job,
    PreviewStatus,
    Report,
    SceneClip,
    Score,
    Source,
    Stage,
)
from recommender.models.sources import format_label_name
from recommender.moderation import review_findings
from recommender.queries.review_tasks import ReviewTaskQuery
from recommender.queries.scenes import Scene, group_into_scenes, select_scene_fields
from recommender.services.clips import MAX_CLIP_SECONDS, find_scene_clips, request_clips
from recommender.services.results import load_cues
from recommender.services.triage import queue_triage
from recommender.views.forms import redirect_back, render_bad_request
from recommender.views.media import serve_video
from recommender.views.moderation import redirect_with_outcome

DESK_FILM_COUNT = 8
SHORT_LIST_SIZE = 10
LONG_LIST_SIZE = 30
PREFETCHED_CLIP_COUNT = 8
"""The clips of the desk's first scenes are rendered before an admin asks for them."""
PENDING_STAGES = (Stage.TEXT, Stage.LEVELS, Stage.MODERATION)
"""A film with a job in one of these stages has no current review tasks."""
NO_MATCH_CHOICE = "none"
REOPEN_CHOICE = "again"
EFFECT_FILTERS = {
    "": "All",
    ReviewStatus.CONFIRMED: "Could hide a film",
    ReviewStatus.DISMISSED: "Could allow a film",
}
SCENE_GROUPS = {"open": "Not reviewed", "swearing": "Swear words", "decided": "Decided"}


class SceneRow(NamedTuple):
    """A scene, as `moderation/scene.html` displays it."""

    scene: Scene
    lines: Sequence[tuple[float, str]]
    """The (start, text) of each line that is spoken in it."""
    clip: SceneClip | None


def build_scene_rows(access: AccessContext, scenes: Sequence[Scene]) -> list[SceneRow]:
    rows = []
    for scene, clip in zip(scenes, find_scene_clips(scenes), strict=True):
        lines = sorted({(start, text) for finding in scene.findings for start, text in finding.lines})
        if scene.source.source_type in DIALOGUE_SOURCE_TYPES and not scene.text:
            cues: list[Cue] = access.catalogue.cache.get_or_compute(
                ("cues", scene.source.pk, scene.id_list), partial(_load_overlapping_cues, scene)
            )
            lines = [(cue.start, cue.text) for cue in cues]
        rows.append(SceneRow(scene, lines, clip))
    return rows


def _load_overlapping_cues(scene: Scene) -> list[Cue]:
    return [
        cue
        for cue in load_cues(scene.source)
        if cue.start < (scene.end or 0) and (scene.start or 0) < cue.end
    ]


@require_admin(READ_METHODS)
def show_desk(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Render the films with a decisive scene, then the open reports and the films with blockers.

    The order is by title, so that a film keeps its position while its scenes are decided.
    """
    task_query = ReviewTaskQuery()
    queue_triage(task_query.policies)
    cache, cache_key = access.catalogue.cache, ("review tasks", task_query.build_cache_key())
    selected_effect = request.GET.get("effect", "") if request.GET.get("effect") in EFFECT_FILTERS else ""
    film_ids = cache.get_or_compute(
        (cache_key, selected_effect), partial(task_query.list_film_ids, selected_effect)
    )
    page = Paginator(film_ids, DESK_FILM_COUNT).get_page(request.GET.get("page"))
    reviews = cache.get_or_compute(
        (cache_key, tuple(page)), partial(task_query.list_film_reviews, list(page))
    )
    rows = build_scene_rows(access, [scene for review in reviews for scene in review.scenes])
    first_clips = [
        row.clip for row in rows if row.clip and row.scene.source.source_type in VIDEO_SOURCE_TYPES
    ][:PREFETCHED_CLIP_COUNT]
    if missing_clips := [clip for clip in first_clips if not clip.status]:
        request_clips(missing_clips)
    blocked_ids = cache.get_or_compute("blocked films", _list_blocked_film_ids)
    blocked = Paginator(blocked_ids, SHORT_LIST_SIZE).get_page(request.GET.get("blocked"))
    context = {
        "page": page,
        "reviews": [
            (review, [row for row in rows if row.scene.source.film_id == review.film.pk])
            for review in reviews
        ],
        "effect_filters": EFFECT_FILTERS.items(),
        "selected_effect": selected_effect,
        "has_profiles": bool(task_query.policies),
        "pending_film_count": Job.objects.filter(stage__in=PENDING_STAGES, error="")
        .values("film")
        .distinct()
        .count(),
        "reports": Paginator(
            Report.objects.filter(closed=False).prefetch_related("film__series"), SHORT_LIST_SIZE
        ).get_page(request.GET.get("reports")),
        "blocked": blocked,
        "blocked_scores": Score.objects.filter(film__in=list(blocked))
        .select_related("film__series")
        .defer("estimate", "observations")
        .order_by("film__search_key", "pk")
        if blocked_ids
        else (),
    }
    return render_desk_page(request, "desk", context, with_undo=True)


def _list_blocked_film_ids() -> list[int]:
    scores = Score.objects.filter(film__directory__isnull=False).exclude(blockers=[])
    return list(scores.order_by("film__search_key", "pk").values_list("pk", flat=True))


def render_desk_page(
    request: HttpRequest, name: str, context: dict[str, Any], *, with_undo: bool = False, status: int = 200
) -> HttpResponse:
    """Render `moderation/<name>.html`, which extends `moderation/desk_base.html`."""
    shared_context = {
        "ambiguous_match_count": get_ambiguous_matches(answered=False).count(),
        "last_batch": get_last_batch(cast(User, request.user)) if with_undo else None,
    }
    return render(request, f"moderation/{name}.html", context | shared_context, status=status)


@require_admin(READ_METHODS)
def list_desk_films(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Render the films in the libraries that have findings. `q` is part of a film's or a series' title."""
    search_key = make_search_key(request.GET.get("q", ""))
    film_ids = access.catalogue.cache.get_or_compute(
        ("films with findings", search_key), partial(_list_film_ids_with_findings, search_key)
    )
    page = Paginator(film_ids, LONG_LIST_SIZE).get_page(request.GET.get("page"))
    labels: dict[int, set[str]] = defaultdict(set)
    active_findings = FindingRecord.objects.filter(source__film__in=list(page)).exclude(
        review_status=ReviewStatus.DISMISSED
    )
    for film_id, label in active_findings.order_by().values_list("source__film", "label").distinct():
        labels[film_id].add(format_label_name(label))
    films_by_id = Film.objects.prefetch_related("series").in_bulk(list(page))
    rows = [(films_by_id[film_id], sorted(labels[film_id])) for film_id in page]
    return render_desk_page(request, "films", {"page": page, "rows": rows})


def _list_film_ids_with_findings(search_key: str) -> list[int]:
    sources = Source.objects.filter(Exists(FindingRecord.objects.filter(source=OuterRef("pk"))))
    films = Film.objects.filter(pk__in=sources.values("film"), directory__isnull=False)
    if search_key:
        films = films.filter(Q(search_key__contains=search_key) | Q(series__search_key__contains=search_key))
    return list(films.order_by("search_key", "pk").values_list("pk", flat=True))


@require_admin(READ_METHODS)
def show_film_scenes(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    """Render one of the `SCENE_GROUPS` of the film's scenes: `group`, or the first that is not empty."""
    access.get_row_or_404(film_id)
    film = get_object_or_404(Film, pk=film_id)
    findings = select_scene_fields(FindingRecord.objects.filter(source__film=film), film.is_recording)
    scenes_by_group: dict[str, list[Scene]] = {name: [] for name in SCENE_GROUPS}
    for scene in group_into_scenes(findings):
        is_open = scene.review_status == ReviewStatus.OPEN
        scenes_by_group[("open" if scene.needs_review else "swearing") if is_open else "decided"].append(
            scene
        )
    if (group := request.GET.get("group", "")) not in SCENE_GROUPS:
        group = next((name for name, scenes in scenes_by_group.items() if scenes), "open")
    page = Paginator(scenes_by_group[group], LONG_LIST_SIZE).get_page(request.GET.get("page"))
    reviews = ReviewTaskQuery().list_film_reviews([film_id])
    context = {
        "film": film,
        "page": page,
        "rows": build_scene_rows(access, list(page)),
        "group": group,
        "groups": [(name, label, len(scenes_by_group[name])) for name, label in SCENE_GROUPS.items()],
        "sentences": [effect.format_sentence(0) for review in reviews for effect in review.effects],
        "decisive_id_lists": {scene.id_list for review in reviews for scene in review.scenes},
    }
    return render_desk_page(request, "film_scenes", context, with_undo=True)


def _parse_id_list(text: str) -> list[int]:
    """Parse comma-separated database ids. Raises `ValueError`."""
    ids = [parse_positive_integer(item) or 0 for item in text.split(",")]
    if 0 in ids:
        raise ValueError(f"{text!r} has an item that is not a valid id.")
    return ids


@require_admin(WRITE_METHODS)
def submit_review_decision(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Set the review status of findings.

    The form field `ruling` is `STATUS:IDS:OLD_STATUS`, or `STATUS` for every `flag` field, which is
    `IDS:OLD_STATUS`. IDS is comma-separated.
    """
    new_status, _, selection = request.POST.get("ruling", "").partition(":")
    try:
        pairs = (value.split(":") for value in ([selection] if selection else request.POST.getlist("flag")))
        expected_statuses = {
            pk: ReviewStatus(old_status).value for ids, old_status in pairs for pk in _parse_id_list(ids)
        }
        review_status = ReviewStatus(new_status)
    except ValueError:
        return render_bad_request(request, "Choose a scene, and then Confirm, Dismiss or Reopen.")
    if not expected_statuses:
        messages.warning(request, "Tick at least one scene or line first.")
        return redirect_back(request, reverse("desk"))
    outcome = review_findings(expected_statuses, review_status.value, cast(User, request.user))
    return redirect_with_outcome(request, outcome, unchanged_message=f"That is already {review_status}.")


@require_admin(WRITE_METHODS)
def submit_undo(request: HttpRequest, access: AccessContext, batch: uuid.UUID) -> HttpResponse:
    outcome = undo_batch(batch, cast(User, request.user))
    return redirect_with_outcome(
        request, outcome, prefix="Undone: ", unchanged_message="That is already undone."
    )


@require_admin(WRITE_METHODS)
def submit_report_closure(request: HttpRequest, access: AccessContext, report_id: int) -> HttpResponse:
    description = close_report(report_id, cast(User, request.user))
    messages.success(request, f"{description or 'That report is already closed'}.")
    return redirect_back(request, reverse("desk"))


@require_admin(READ_METHODS)
def show_history(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Render the audit log's batches. `before` is the id of the entry at which the previous page ended."""
    batches = list_batches(LONG_LIST_SIZE + 1, parse_positive_integer(request.GET.get("before", "")))
    context = {"batches": batches[:LONG_LIST_SIZE], "has_older": len(batches) > LONG_LIST_SIZE}
    return render_desk_page(request, "history", context)


@require_admin(READ_METHODS, WRITE_METHODS)
def show_clip(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Render the player for the findings in `scene`, and queue its clip if missing. A POST retries it."""
    try:
        findings = FindingRecord.objects.filter(pk__in=_parse_id_list(request.GET.get("scene", "")))
    except ValueError:
        raise Http404 from None
    scenes = group_into_scenes(select_scene_fields(findings))[:1]
    if not scenes or not (clip := find_scene_clips(scenes)[0]):
        raise Http404
    if request.method in WRITE_METHODS:
        request_clips([clip])
        return redirect(request.get_full_path())
    job = Job.objects.filter(film=clip.source.film_id, stage=Stage.SCENE_CLIP).first()
    is_queued = job is not None and clip.status == PreviewStatus.WAITING
    if not (clip.is_playable or is_queued or clip.status == PreviewStatus.FAILED):
        request_clips([clip])
    context = {
        "scene": scenes[0],
        "clip": clip,
        "problem": clip.problem or (job.error if job and is_queued else ""),
        "is_truncated": (scenes[0].end or 0) > clip.end,
        "max_minutes": MAX_CLIP_SECONDS // 60,
        "is_worker_alive": is_any_worker_alive,
    }
    return render(request, "moderation/clip.html", context)


@require_admin(READ_METHODS)
def serve_clip(request: HttpRequest, access: AccessContext, name: uuid.UUID) -> HttpResponseBase:
    return serve_video(request, get_object_or_404(SceneClip, name=name, status=PreviewStatus.READY).path)


@require_admin(READ_METHODS)
def show_ambiguous_matches(request: HttpRequest, access: AccessContext) -> HttpResponse:
    is_resolved = "answered" in request.GET
    ambiguous_matches = get_ambiguous_matches(answered=is_resolved).order_by("-answered_at", "pk")
    page = Paginator(ambiguous_matches, LONG_LIST_SIZE).get_page(request.GET.get("page"))
    return render_desk_page(request, "matches", {"page": page, "answered": is_resolved})


@require_admin(WRITE_METHODS)
def submit_match_decision(request: HttpRequest, access: AccessContext, match_id: int) -> HttpResponse:
    """Resolve an ambiguous match.

    The form field `film` is a candidate's id, `none`, or `again` to reopen the match. With `again`,
    `answered_at` identifies the answer that the page displayed.
    """
    choice, admin = request.POST.get("film", ""), cast(User, request.user)
    match = AmbiguousMatch.objects.filter(pk=match_id).first()
    if choice == REOPEN_CHOICE:
        answered_at = match.answered_at.isoformat() if match and match.answered_at else ""
        is_current = request.POST.get("answered_at", answered_at) == answered_at
        description = reopen_ambiguous_match(match_id, admin) if is_current else ""
    elif (chosen_film_id := parse_positive_integer(choice)) or choice == NO_MATCH_CHOICE:
        description = resolve_ambiguous_match(match_id, chosen_film_id, admin)
    else:
        return render_bad_request(request, "Choose one of the films, or none of them.")
    if description:
        messages.success(request, f"{description}.")
    elif match and match.admin_name:
        messages.warning(request, f"Not saved: {match.admin_name} has answered which film {match.name} is.")
    else:
        messages.warning(request, "Not saved: the question changed after you opened the page.")
    return redirect_back(request, reverse("matches"))
