"""List, switch, edit and delete an account's profiles."""

from typing import Any, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from classifiers.levels.limits import LIMIT_PRESETS
from recommender.access.authentication import (
    READ_METHODS,
    WRITE_METHODS,
    activate_profile,
    require_parent,
    require_profile,
)
from recommender.access.context import (
    AccessContext,
    get_visitor_policy,
    get_visitor_profiles,
)
from recommender.models import Film, Pin, Profile
from recommender.queries.film_summaries import select_example_titles
from recommender.services.flashing import queue_flashing_checks
from recommender.services.triage import queue_triage
from recommender.verdicts.decision import ContentPolicy, get_strictest_policy
from recommender.views.accounts import prompt_for_pin
from recommender.views.forms import (
    ProfileForm,
    describe_policy,
    get_next_url,
    redirect_back,
    render_bad_request,
)

OVERRIDE_PAGE_SIZE = 20


@require_profile(READ_METHODS)
def show_profiles(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Render the profile switcher. Its group form submits `together`, and `with` for each member."""
    is_group_submitted = "together" in request.GET
    if is_group_submitted and access.is_group:
        return redirect(reverse("home", query={"with": request.GET.getlist("with")}))
    context = _build_profiles_context(request) | {"is_group_empty": is_group_submitted}
    return render(request, "profiles/list.html", context)


@require_parent(READ_METHODS)
def show_profile_settings(request: HttpRequest, access: AccessContext) -> HttpResponse:
    return render(request, "settings/profiles.html", _build_profiles_context(request))


def _build_profiles_context(request: HttpRequest) -> dict[str, Any]:
    account = cast(User, request.user)
    return {"profiles": account.profiles.all(), "has_pin": Pin.objects.filter(account=account).exists()}


@require_profile(WRITE_METHODS)
def switch_profile(request: HttpRequest, access: AccessContext, profile_id: int) -> HttpResponse:
    profile = _get_account_profile(request, profile_id)
    protected_profile = profile if profile.has_admin_rights else None
    if profile != access.profile and (
        pin_prompt := prompt_for_pin(request, access, target_profile=protected_profile)
    ):
        return pin_prompt
    activate_profile(request, profile)
    return redirect("home")


@require_parent(READ_METHODS, WRITE_METHODS)
def edit_profile(request: HttpRequest, access: AccessContext, profile_id: int | None = None) -> HttpResponse:
    account = cast(User, request.user)
    has_pin = Pin.objects.filter(account=account).exists()
    profile = (
        _get_account_profile(request, profile_id) if profile_id else Profile(account=account, locked=has_pin)
    )
    if profile.pk and (pin_prompt := prompt_for_pin(request, access, target_profile=profile)):
        return pin_prompt
    level_examples = select_example_titles(access.catalogue)
    if request.method in READ_METHODS:
        form = ProfileForm(level_examples, instance=profile)
    else:
        with transaction.atomic():
            # The row lock serializes validating and saving the account's profiles.
            User.objects.select_for_update().get(pk=account.pk)
            profile = _get_account_profile(request, profile.pk) if profile.pk else profile
            form = ProfileForm(level_examples, request.POST, instance=profile)
            if response := _save_profile(request, access, form):
                return response
    context = {"form": form, "profile": profile, "back_url": get_next_url(request, reverse("profiles"))}
    if profile.pk:
        overrides = profile.overrides.select_related("film__series").order_by("-pk")
        context["page"] = Paginator(overrides, OVERRIDE_PAGE_SIZE).get_page(request.GET.get("page"))
    return render(request, "profiles/edit.html", context)


@require_parent(WRITE_METHODS)
def delete_profile(request: HttpRequest, access: AccessContext, profile_id: int) -> HttpResponse:
    if not Profile.objects.filter(pk=profile_id).exists():
        # A repeated submission.
        return redirect("profiles")
    profile = _get_account_profile(request, profile_id)
    if profile == access.profile:
        return render_bad_request(request, "Switch to another profile before you delete this one.")
    if pin_prompt := prompt_for_pin(request, access, target_profile=profile):
        return pin_prompt
    if request.POST.get("name") != profile.name:
        messages.warning(request, f"Nothing was deleted. Type the name exactly: {profile}")
        return redirect("edit_profile", profile.pk)
    visitor_policy = get_visitor_policy(get_visitor_profiles())
    profile.delete()
    messages.success(request, f"{profile} is deleted.")
    _warn_if_visitor_limits_rose(request, visitor_policy)
    return redirect("profiles")


def _save_profile(request: HttpRequest, access: AccessContext, form: ProfileForm) -> HttpResponse | None:
    """Save `form` and return the response, or return None if it has errors to display."""
    profile = form.instance
    # Validation copies the submitted values into `profile`.
    previous_policy = profile.policy if profile.pk else None
    if not form.is_valid():
        return redirect_back(request, reverse("profiles")) if form.is_duplicate() else None
    if form.is_stale():
        messages.warning(
            request,
            "Not saved: this profile changed after you opened the form. These are its current values.",
        )
        return redirect("edit_profile", profile.pk)
    if profile.has_admin_rights and (pin_prompt := prompt_for_pin(request, access, target_profile=profile)):
        return pin_prompt
    visitor_policy = get_visitor_policy(get_visitor_profiles())
    # Triage always covers the presets.
    if form.save().policy not in (previous_policy, *map(ContentPolicy, LIMIT_PRESETS.values())):
        queue_triage()
        queue_flashing_checks(Film.objects.all())
    messages.success(request, f"{profile} is saved.")
    _warn_if_visitor_limits_rose(request, visitor_policy)
    return redirect_back(request, reverse("profiles"))


def _warn_if_visitor_limits_rose(request: HttpRequest, previous_policy: ContentPolicy) -> None:
    policy = get_visitor_policy(get_visitor_profiles())
    if get_strictest_policy([policy, previous_policy]) != policy:
        messages.warning(request, f"The limits for signed-out visitors rose to {describe_policy(policy)}.")


def _get_account_profile(request: HttpRequest, profile_id: int) -> Profile:
    return get_object_or_404(Profile, account=request.user, pk=profile_id)
