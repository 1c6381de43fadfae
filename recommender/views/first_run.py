"""The guided first run, after the admin is created: children, libraries, a server and screening.

Each step saves as it goes, and `SetupState` records the furthest one, so the admin can leave and resume.
"""

from typing import Any, cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_admin
from recommender.access.context import AccessContext
from recommender.models import Pin, Profile, SetupState, SetupStep
from recommender.queries.film_summaries import select_example_titles
from recommender.services.triage import queue_triage
from recommender.views.accounts import save_pin
from recommender.views.forms import ProfileForm, create_pin_field, redirect_back
from recommender.views.libraries import build_libraries_context
from recommender.views.servers import list_connections
from recommender.views.status import build_progress_context

STEP_LABELS = {
    SetupStep.CHILDREN: "Children",
    SetupStep.LIBRARIES: "Films",
    SetupStep.SERVER: "Server",
    SetupStep.SCREENING: "Screening",
}
CHILD_FIELD_NAMES = ("name", "month_of_birth", "year_of_birth")


class ChildForm(ProfileForm):
    """Creates a locked profile from a name and a birth month. It asks for a PIN if the account has none."""

    def __init__(self, access: AccessContext, account: User, data: Any) -> None:
        instance = Profile(account=account, preset="", locked=True)
        super().__init__(select_example_titles(access.catalogue), data, instance=instance)
        self.fields = {name: self.fields[name] for name in (*CHILD_FIELD_NAMES, "preset")}
        for name in CHILD_FIELD_NAMES:
            self.fields[name].required = True
        if not Pin.objects.filter(account=account).exists():
            self.fields["new_pin"] = create_pin_field()


@require_admin(READ_METHODS, WRITE_METHODS)
def resume_first_run(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Redirect to the furthest step. A POST ends the first run."""
    states = SetupState.objects.filter(account=cast(User, request.user))
    if request.method in WRITE_METHODS:
        states.delete()
        return redirect_back(request)
    state = states.first()
    return redirect(f"setup_{state.step if state else SetupStep.CHILDREN}")


@require_admin(READ_METHODS, WRITE_METHODS)
def add_children(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """A POST adds a child. Given `advance`, the fields may be blank, and the next step follows."""
    account, is_advancing = cast(User, request.user), "advance" in request.POST
    if request.method in READ_METHODS:
        form = ChildForm(access, account, None)
    elif is_advancing and not any(map(request.POST.get, (*CHILD_FIELD_NAMES, "new_pin"))):
        return _advance_step(request, SetupStep.CHILDREN)
    else:
        with transaction.atomic():
            # The row lock serializes validating and saving the account's profiles.
            User.objects.select_for_update().get(pk=account.pk)
            form = ChildForm(access, account, request.POST)
            if form.is_valid():
                _save_child(request, form)
            if form.is_valid() or form.is_duplicate():
                return _advance_step(request, SetupStep.CHILDREN) if is_advancing else redirect(request.path)
    context = {"form": form, "children": account.profiles.filter(locked=True)}
    return _render_step(request, SetupStep.CHILDREN, context)


@require_admin(READ_METHODS, WRITE_METHODS)
def select_libraries(request: HttpRequest, access: AccessContext) -> HttpResponse:
    if request.method in WRITE_METHODS:
        return _advance_step(request, SetupStep.LIBRARIES)
    return _render_step(request, SetupStep.LIBRARIES, build_libraries_context(request))


@require_admin(READ_METHODS, WRITE_METHODS)
def offer_server(request: HttpRequest, access: AccessContext) -> HttpResponse:
    if request.method in WRITE_METHODS:
        return _advance_step(request, SetupStep.SERVER)
    return _render_step(request, SetupStep.SERVER, {"connections": list_connections()})


@require_admin(READ_METHODS)
def show_screening(request: HttpRequest, access: AccessContext) -> HttpResponse:
    children = [profile for profile in access.other_profiles if profile.locked]
    return _render_step(request, SetupStep.SCREENING, build_progress_context(access) | {"children": children})


def _save_child(request: HttpRequest, form: ChildForm) -> None:
    if "new_pin" in form.fields:
        save_pin(request, form.cleaned_data["new_pin"])
    elif "new_pin" in request.POST:
        messages.warning(request, "A PIN was already set, and stays as it is.")
    profile = form.save()
    queue_triage()
    messages.success(request, f"{profile} is added, at age {profile.age}.")


def _advance_step(request: HttpRequest, step: SetupStep) -> HttpResponse:
    """Redirect to the step after `step`, and store it unless a later one was reached."""
    steps = list(SetupStep)
    index = steps.index(step) + 1
    states = SetupState.objects.filter(account=cast(User, request.user), step__in=steps[:index])
    states.update(step=steps[index])
    return redirect(f"setup_{steps[index]}")


def _render_step(request: HttpRequest, step: SetupStep, context: dict[str, Any]) -> HttpResponse:
    steps = [(reverse(f"setup_{item}"), label, item == step) for item, label in STEP_LABELS.items()]
    return render(request, f"first_run/{step}.html", context | {"steps": steps})
