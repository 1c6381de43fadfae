"""The inbox of new titles, each child's near misses, and the forms that allow, block and undo."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, NamedTuple, cast

import numpy as np
from django.contrib import messages
from django.contrib.auth.models import User
from django.core.paginator import Page, Paginator
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone

from classifiers.core.formatting import parse_positive_integer
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_parent
from recommender.access.context import AccessContext
from recommender.models import DecisionBatch, Profile
from recommender.queries.decisions import (
    build_child_contexts,
    build_inbox_mask,
    compute_inbox_digest,
    count_inbox_titles,
    find_near_miss_rows,
    get_newest_rows,
    load_title_states,
)
from recommender.queries.film_cards import FilmCard
from recommender.queries.film_lists import has_library
from recommender.queries.title_verdicts import TitleVerdict, build_title_verdicts
from recommender.services.decisions import (
    OVERRIDE_VALUES,
    Action,
    DecisionResult,
    accept_all_titles,
    apply_decision,
    join_names,
    list_changes,
    load_override_values,
    undo_batch,
)
from recommender.views.accounts import prompt_for_pin
from recommender.views.forms import redirect_back, render_bad_request

PAGE_SIZE = 20
UNDO_PERIOD = timedelta(hours=1)
"""How long the pages offer to undo the latest batch."""
STALE_DECISION_MESSAGE = (
    "Not saved for {}: the files, the verdict or a parent’s decision changed after you opened the page. "
    "Look again, then decide."
)
STALE_UNDO_MESSAGE = "Not undone for {}: the title or the decision has changed since."


class ChildDecision(NamedTuple):
    child: Profile
    verdict: TitleVerdict
    is_allowed: bool | None
    """The value of the child's own override on the title, or None if there is none."""


class DecisionItem(NamedTuple):
    card: FilmCard
    worst_card: FilmCard
    token: str
    decisions: list[ChildDecision]


class DecisionRequest(NamedTuple):
    action: str
    profile_ids: set[str]
    tokens: dict[int, str | None]
    """`TitleState.token` by film id."""


@require_parent(READ_METHODS, WRITE_METHODS)
def show_inbox(request: HttpRequest, access: AccessContext) -> HttpResponse:
    if request.method in WRITE_METHODS:
        return _handle_submission(request, access)
    child_contexts, rows = build_child_contexts(access), get_newest_rows(access.catalogue)
    page = Paginator(rows[build_inbox_mask(access)[rows]], PAGE_SIZE).get_page(request.GET.get("page"))
    context = _build_page_context(access, child_contexts, list(child_contexts), page)
    return render(request, "decisions/inbox.html", context | {"inbox_digest": compute_inbox_digest(access)})


@require_parent(READ_METHODS, WRITE_METHODS)
def show_near_misses(request: HttpRequest, access: AccessContext, profile_id: int) -> HttpResponse:
    child, child_contexts = _get_profile(request, profile_id), build_child_contexts(access)
    if request.method in WRITE_METHODS:
        return _handle_submission(request, access)
    if child not in child_contexts:
        return redirect("inbox")
    has_owned_films = has_library(access)
    owned_only = has_owned_films and request.GET.get("owned") != "0"
    rows = find_near_miss_rows(child_contexts[child], owned_only)
    page = Paginator(rows, PAGE_SIZE).get_page(request.GET.get("page"))
    context = _build_page_context(access, child_contexts, [child], page)
    context |= {"current_child": child, "owned_only": owned_only, "has_library": has_owned_films}
    return render(request, "decisions/near_misses.html", context)


@require_parent(WRITE_METHODS)
def submit_override(
    request: HttpRequest, access: AccessContext, profile_id: int, film_id: int
) -> HttpResponse:
    """Allow, deny or clear one film. The optional field `state` is a `build_decision_token`."""
    profile, action = _get_profile(request, profile_id), request.POST.get("word", "")
    access.get_row_or_404(film_id)
    if action not in OVERRIDE_VALUES:
        return render_bad_request(request, "The choices are allow, deny and clear.")
    if pin_prompt := prompt_for_pin(request, access, target_profile=profile):
        return pin_prompt
    result = apply_decision(access, Action(action), [profile], {film_id: request.POST.get("state")})
    _add_result_messages(request, result, STALE_DECISION_MESSAGE)
    return redirect_back(request)


def _get_profile(request: HttpRequest, profile_id: int) -> Profile:
    return get_object_or_404(Profile, account=request.user, pk=profile_id)


def _build_page_context(
    access: AccessContext,
    child_contexts: dict[Profile, AccessContext],
    listed_children: Sequence[Profile],
    page: Page[Any],
) -> dict[str, Any]:
    """Return the template context for the titles on `page`, with a line for each of `listed_children`."""
    rows = [int(row) for row in page.object_list]
    states = load_title_states(access.catalogue, child_contexts, rows)
    overrides = load_override_values(listed_children, states)

    def load_items() -> list[DecisionItem]:
        verdicts = {child: build_title_verdicts(child_contexts[child], rows) for child in listed_children}
        items = []
        for film_id, state in states.items():
            decisions = [
                ChildDecision(child, verdicts[child][film_id], overrides.get((child.pk, film_id)))
                for child in listed_children
                if film_id in verdicts[child]
            ]
            if decisions:
                items.append(_build_item(access, state.token, decisions))
        return items

    batches = DecisionBatch.objects.filter(account=cast(Profile, access.profile).account_id)
    batch = batches.order_by("-pk").first()
    is_undoable = batch and not batch.is_undone and batch.created_at > timezone.now() - UNDO_PERIOD
    return {
        "children": list(child_contexts),
        "inbox_count": count_inbox_titles(access),
        "page": page,
        "load_items": load_items,
        "cache_key": (
            tuple(
                (child.pk, child.name, np.packbits(child_contexts[child].allowed_mask).tobytes())
                for child in listed_children
            ),
            tuple(states.items()),
            frozenset(overrides.items()),
        ),
        "batch": batch if is_undoable else None,
        "changes": list_changes(batch) if batch and is_undoable else [],
    }


def _build_item(access: AccessContext, token: str, decisions: list[ChildDecision]) -> DecisionItem:
    # A series' `worst_card` depends on which episodes each child may watch.
    worst_cards = [decision.verdict.worst_card for decision in decisions]
    worst_card = max(worst_cards, key=lambda card: sum(card.known_levels.values()))
    if len(decisions) > 1:
        worst_card = replace(worst_card, policy=access.policy)  # The meters mark no single child's limits.
    return DecisionItem(decisions[0].verdict.card, worst_card, token, decisions)


def _handle_submission(request: HttpRequest, access: AccessContext) -> HttpResponse:
    response = None
    if "undo" in request.POST:
        response = _submit_undo(request, access)
    elif "accept_all" in request.POST:
        _submit_accept_all(request, access)
    else:
        response = _submit_decision(request, access)
    return response or redirect(request.get_full_path())


def _submit_decision(request: HttpRequest, access: AccessContext) -> HttpResponse | None:
    """Apply the decision and return None, or return an error page or the PIN prompt."""
    action, profile_ids, tokens = _parse_decision(request.POST)
    if action not in Action or not tokens:
        return render_bad_request(request, "Tick at least one title first.")
    profiles = [profile for profile in access.other_profiles if str(profile.pk) in profile_ids]
    if action != Action.ACCEPT:
        if not profiles:
            return render_bad_request(request, "Tick who this is for first.")
        if pin_prompt := _prompt_for_any_pin(request, access, profiles):
            return pin_prompt
    result = apply_decision(access, Action(action), profiles, tokens)
    _add_result_messages(request, result, STALE_DECISION_MESSAGE)
    return None


def _parse_decision(fields: QueryDict) -> DecisionRequest:
    """Parse a title's button, `single=ACTION PROFILE FILM TOKEN`, or else the bulk form.

    The bulk form has `action`, a `profile-ID` for each profile, and a `title-ID=TOKEN` for each title.
    """
    match fields.get("single", "").split():
        case [action, profile_id, film_id, token]:
            return DecisionRequest(action, {profile_id}, {parse_positive_integer(film_id) or 0: token})
    return DecisionRequest(
        fields.get("action", ""),
        {name.removeprefix("profile-") for name in fields if name.startswith("profile-")},
        {
            parse_positive_integer(name.removeprefix("title-")) or 0: str(fields[name])
            for name in fields
            if name.startswith("title-")
        },
    )


def _submit_accept_all(request: HttpRequest, access: AccessContext) -> None:
    if count_inbox_titles(access) and request.POST["accept_all"] != compute_inbox_digest(access):
        messages.warning(request, "Nothing was accepted: the new titles changed after you opened the page.")
    else:
        _add_result_messages(request, accept_all_titles(access), STALE_DECISION_MESSAGE)


def _submit_undo(request: HttpRequest, access: AccessContext) -> HttpResponse | None:
    account = cast(User, request.user)
    batch = account.decision_batches.filter(pk=parse_positive_integer(str(request.POST["undo"])) or 0).first()
    if batch is None:
        return render_bad_request(request, "That decision is too old to undo.")
    profiles = account.profiles.filter(pk__in={change.profile_id for change in list_changes(batch)})
    if pin_prompt := _prompt_for_any_pin(request, access, list(profiles)):
        return pin_prompt
    _add_result_messages(request, undo_batch(access, batch), STALE_UNDO_MESSAGE)
    return None


def _prompt_for_any_pin(
    request: HttpRequest, access: AccessContext, profiles: Sequence[Profile]
) -> HttpResponse | None:
    prompts = (prompt_for_pin(request, access, target_profile=profile) for profile in profiles)
    return next(filter(None, prompts), None)


def _add_result_messages(request: HttpRequest, result: DecisionResult, stale_template: str) -> None:
    if result.description:
        messages.success(request, result.description)
    if result.skipped_names:
        messages.warning(request, stale_template.format(join_names(result.skipped_names)))
    elif not result.description:
        messages.info(request, "That is already done.")
