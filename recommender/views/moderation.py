"""An admin's corrections to a film: its levels, certificate, topics, NFO facts and blockers."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from classifiers.core.types import ContentCategory
from classifiers.levels.descriptors import format_descriptors
from classifiers.topics.types import Topic
from recommender.access.authentication import WRITE_METHODS, require_admin
from recommender.access.context import AccessContext
from recommender.catalogue.scores import load_assessment
from recommender.models import Film
from recommender.moderation import (
    CERTIFICATE_CHOICES,
    CERTIFICATE_SETTING,
    DISCARDED_COUNT_SETTING,
    FILM_SETTINGS,
    LEVEL_CHOICES,
    OVERRIDDEN_AGE,
    WAIVED_COUNT_SETTING,
    ModerationChange,
    ModerationOutcome,
    apply_changes,
    describe_conflict,
    describe_entries,
    get_evidence_age,
    get_floor_key,
    get_topic_key,
    get_topic_percent_key,
)
from recommender.services.triage import refresh_review_tasks
from recommender.verdicts.assessment import Assessment, TopicDecision
from recommender.verdicts.explanation import CATEGORY_LABELS
from recommender.views.forms import redirect_back, render_bad_request

MAX_CONFLICT_MESSAGES = 3
UNCHANGED_MESSAGE = "Nothing was changed."
PERCENT_CHOICES = frozenset(map(str, range(101)))


def redirect_with_outcome(
    request: HttpRequest,
    outcome: ModerationOutcome,
    prefix: str = "",
    unchanged_message: str = UNCHANGED_MESSAGE,
) -> HttpResponse:
    """Add messages that name the changes and conflicts of `outcome`, and redirect to the submitting page.

    The changed films' review tasks are refreshed first, so that the desk is current without a worker.
    """
    for film_id in {entry.film_id for entry in outcome.entries if entry.film_id}:
        refresh_review_tasks(film_id)
    if outcome.entries:
        messages.success(request, f"{prefix}{describe_entries(outcome.entries)}.")
    for conflict in outcome.conflicts[:MAX_CONFLICT_MESSAGES]:
        messages.warning(request, conflict)
    if (omitted_count := len(outcome.conflicts) - MAX_CONFLICT_MESSAGES) > 0:
        messages.warning(request, f"The same applies to {omitted_count} more.")
    if not outcome.entries and not outcome.conflicts and unchanged_message:
        messages.info(request, unchanged_message)
    return redirect_back(request, reverse("desk"))


def _redirect_with_conflict(request: HttpRequest, film: Film, setting_key: str) -> HttpResponse:
    conflict = describe_conflict(film, FILM_SETTINGS[setting_key].subject, setting_key)
    return redirect_with_outcome(request, ModerationOutcome(conflicts=[conflict]))


class FloorOption(NamedTuple):
    """The minimum level that the evidence establishes in one category, as the form displays it."""

    category: ContentCategory
    level: int
    reason: str
    is_overridden: bool
    is_above_set_level: bool

    @property
    def category_name(self) -> str:
        return CATEGORY_LABELS[self.category]

    @property
    def is_enforced(self) -> bool:
        """Whether the floor applies instead of the level that an admin has set."""
        return self.is_above_set_level and not self.is_overridden


class TopicOption(NamedTuple):
    """A topic, as the form displays it."""

    topic: Topic
    percent: int | None
    """None if the topic is not found, or is dismissed."""
    decision: str


def build_corrections_context(film: Film, assessment: Assessment) -> dict[str, Any]:
    percents = {finding.topic: round(100 * finding.probability) for finding in assessment.topics}
    options = [TopicOption(topic, percents.get(topic), film.admin_topics.get(topic, "")) for topic in Topic]
    facts = film.active_nfo_facts
    return {
        "topic_options": [option for option in options if option.percent or option.decision],
        "addable_topics": tuple(
            option.topic for option in options if not (option.percent or option.decision)
        ),
        "nfo_fact_count": len(facts.to_keys()),
        "nfo_fact_summary": "; ".join(
            filter(
                None,
                [
                    " / ".join(facts.certificates),
                    format_descriptors(facts.descriptors),
                    ", ".join(facts.tags),
                ],
            )
        ),
        "admin_levels": tuple(
            (category, name, FILM_SETTINGS[category].read(film)) for category, name in CATEGORY_LABELS.items()
        ),
        "scale": LEVEL_CHOICES,
        "floors": _list_floors(film, assessment),
        "certificates": CERTIFICATE_CHOICES,
    }


@require_admin(WRITE_METHODS)
def set_levels(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    """Save an admin's levels.

    The form field `<category>_was` is the level that the page displayed, and `<category>_floor` a floor to
    override.
    """
    film, changes = _get_film(access, film_id), []
    for category in ContentCategory:
        before = request.POST.get(f"{category}_was", "")
        after = request.POST.get(category, "")
        key = get_floor_key(category)
        floor = request.POST.get(key, "") if after else ""
        if not {before, after, floor} <= {"", *LEVEL_CHOICES}:
            return render_bad_request(request, "A level is a whole number from 0 to 10.")
        changes += [
            ModerationChange(film_id, before, after, setting_key=category.value),
            ModerationChange(film_id, FILM_SETTINGS[key].read(film), floor, setting_key=key),
        ]
    outcome = _apply_changes(request, changes)
    film = _get_film(access, film_id)
    enforced_floors = [floor for floor in _list_floors(film, load_assessment(film)) if floor.is_enforced]
    for floor_option in enforced_floors:
        messages.warning(
            request,
            f"{floor_option.category_name.capitalize()} stays at {floor_option.level}, "
            f"not {film.admin_levels[floor_option.category]}. "
            f"{floor_option.reason} To lower it all the same, tick the box under the levels.",
        )
    # A level that its floor overrides has no effect yet, so it is not reported as changed.
    enforced_keys = {
        key for floor in enforced_floors for key in (floor.category, get_floor_key(floor.category))
    }
    effective_entries = [entry for entry in outcome.entries if entry.setting_key not in enforced_keys]
    return redirect_with_outcome(
        request,
        replace(outcome, entries=effective_entries),
        unchanged_message="" if enforced_floors else UNCHANGED_MESSAGE,
    )


@require_admin(WRITE_METHODS)
def set_certificate(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    """Save an admin's certificate.

    The form field `displayed` must match the current one, so no unseen value is overridden.
    """
    film = _get_film(access, film_id)
    before = request.POST.get("certificate_was", "")
    after = request.POST.get("certificate", "")
    if not {before, after} <= {"", *CERTIFICATE_CHOICES}:
        return render_bad_request(request, f"A certificate is one of {', '.join(CERTIFICATE_CHOICES)}.")
    if (request.POST.get("displayed", ""), before) != (film.certificate, film.admin_certificate):
        return _redirect_with_conflict(request, film, CERTIFICATE_SETTING)
    age = get_evidence_age(film) if after else ""
    changes = [
        ModerationChange(film_id, before, after, setting_key=CERTIFICATE_SETTING),
        ModerationChange(film_id, film.overridden_certificate, age, setting_key=OVERRIDDEN_AGE),
    ]
    outcome = _apply_changes(request, changes)
    return redirect_with_outcome(request, outcome)


@require_admin(WRITE_METHODS)
def set_topic(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    """Save an admin's `decision` on `topic`. An empty one restores the estimate.

    The form fields `decision_was` and `percent` are the decision and the probability that the page displayed.
    """
    film = _get_film(access, film_id)
    name, before, after = (request.POST.get(field, "") for field in ("topic", "decision_was", "decision"))
    percent = request.POST.get("percent", "0") if after == TopicDecision.DISMISSED else ""
    if name not in Topic:
        return render_bad_request(request, f"A topic is one of {', '.join(Topic)}.")
    if not {before, after} <= {"", *TopicDecision} or percent not in {"", *PERCENT_CHOICES}:
        return render_bad_request(request, "A topic is added, or dismissed at a probability from 0 to 100.")
    topic = Topic(name)
    if before != film.admin_topics.get(topic, ""):
        return _redirect_with_conflict(request, film, get_topic_key(topic))
    percent_key = get_topic_percent_key(topic)
    changes = [
        ModerationChange(film_id, before, after, setting_key=get_topic_key(topic)),
        ModerationChange(film_id, FILM_SETTINGS[percent_key].read(film), percent, setting_key=percent_key),
    ]
    return redirect_with_outcome(request, _apply_changes(request, changes))


@require_admin(WRITE_METHODS)
def discard_nfo_facts(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    """Discard the film's NFO facts if `fact_count` is their present number. `restore` restores them all."""
    film = _get_film(access, film_id)
    fact_count = len(film.active_nfo_facts.to_keys())
    if "restore" in request.POST:
        after = ""
    elif fact_count and request.POST.get("fact_count") == str(fact_count):
        after = str(len(film.discarded_nfo_facts) + fact_count)
    else:
        return _redirect_with_conflict(request, film, DISCARDED_COUNT_SETTING)
    before = FILM_SETTINGS[DISCARDED_COUNT_SETTING].read(film)
    change = ModerationChange(film_id, before, after, setting_key=DISCARDED_COUNT_SETTING)
    return redirect_with_outcome(request, _apply_changes(request, [change]))


@require_admin(WRITE_METHODS)
def waive_blockers(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    """Waive the blockers if `blocker` lists exactly the present ones. `restore` withdraws all waivers."""
    film = _get_film(access, film_id)
    blockers = load_assessment(film).blockers
    before = FILM_SETTINGS[WAIVED_COUNT_SETTING].read(film)
    if "restore" in request.POST:
        after = ""
    elif blockers and tuple(request.POST.getlist("blocker")) == blockers:
        after = str(len(film.waived_blockers) + len(blockers))
    else:
        return _redirect_with_conflict(request, film, WAIVED_COUNT_SETTING)
    outcome = _apply_changes(
        request, [ModerationChange(film_id, before, after, setting_key=WAIVED_COUNT_SETTING)]
    )
    return redirect_with_outcome(request, outcome)


def _get_film(access: AccessContext, film_id: int) -> Film:
    access.get_row_or_404(film_id)
    return get_object_or_404(Film.objects.select_related("score"), pk=film_id)


def _apply_changes(request: HttpRequest, changes: list[ModerationChange]) -> ModerationOutcome:
    return apply_changes(
        (change for change in changes if change.before != change.after), cast(User, request.user)
    )


def _list_floors(film: Film, assessment: Assessment) -> list[FloorOption]:
    floors = assessment.estimate.floors if assessment.estimate else {}
    return [
        FloorOption(
            category,
            int(level),
            reason,
            is_overridden=level <= film.overridden_floors.get(category, 0),
            is_above_set_level=level > film.admin_levels.get(category, level),
        )
        for category, (level, reason) in floors.items()
    ]
