"""Views for PINs, passwords and sign-in. There is no default account: a setup link creates the first."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django.contrib import messages
from django.contrib.auth import login, logout, update_session_auth_hash
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core import signing
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.http import require_http_methods

from recommender.access.authentication import (
    READ_METHODS,
    WRITE_METHODS,
    allow_visitors,
    check_pin,
    has_recent_pin_entry,
    record_pin_entry,
    require_parent,
)
from recommender.access.context import AccessContext
from recommender.access.resubmission import list_submitted_fields
from recommender.models import CatalogueState, Pin, Profile, SetupState
from recommender.views.forms import (
    CurrentPasswordForm,
    NewAccountForm,
    NewPasswordForm,
    NewPinForm,
    SignInForm,
    get_next_url,
    redirect_back,
)

SETUP_LINK_MAX_AGE_SECONDS = 24 * 3600
_SETUP_TOKEN_SALT = "first admin"


@require_parent(READ_METHODS, WRITE_METHODS)
def set_pin(request: HttpRequest, access: AccessContext) -> HttpResponse:
    form = NewPinForm(cast(User, request.user), request.POST or None)
    if not form.is_valid():
        lede = "The PIN keeps a child from leaving or changing a locked profile."
        return render(request, "accounts/form.html", {"form": form, "heading": "Set the PIN", "lede": lede})
    save_pin(request, form.cleaned_data["pin"])
    messages.success(request, "The PIN is set.")
    return redirect_back(request, reverse("settings"))


def save_pin(request: HttpRequest, pin: str) -> None:
    Pin.objects.update_or_create(account=cast(User, request.user), defaults={"digest": make_password(pin)})
    record_pin_entry(request)


def prompt_for_password(
    request: HttpRequest, template_name: str, context: dict[str, Any]
) -> HttpResponse | None:
    """Return the confirmation page `template_name`, or None if the request has the account's password."""
    form = CurrentPasswordForm(cast(User, request.user), request.POST if "password" in request.POST else None)
    return None if form.is_valid() else render(request, template_name, context | {"password_form": form})


def prompt_for_pin(
    request: HttpRequest, access: AccessContext, target_profile: Profile | None = None
) -> HttpResponse | None:
    """Return the response that asks for the PIN, or None if the view may proceed.

    The PIN is required to leave a locked profile, to change a locked one, and to reach a profile with admin
    rights from one without. The PIN form resubmits the original request with `pin` added.
    """
    is_leaving_locked = access.profile is not None and access.profile.locked
    is_protected = target_profile is not None and _is_protected(target_profile, access)
    if is_leaving_locked or (is_protected and not has_recent_pin_entry(request)):
        if "pin" not in request.POST:
            return _render_pin_form(request)
        try:
            if not check_pin(request, request.POST["pin"]):
                return _render_pin_form(request, "That is not the PIN.")
        except ValidationError as lockout:
            return _render_pin_form(request, lockout.messages[0])
        record_pin_entry(request)
    # `reload` marks a resubmitted GET. It has no form data, even if another tab made the PIN unnecessary.
    return redirect(request.get_full_path()) if "reload" in request.POST else None


def _is_protected(profile: Profile, access: AccessContext) -> bool:
    grants_admin_rights = profile.has_admin_rights and not access.is_admin
    return profile.locked or (grants_admin_rights and hasattr(profile.account, "pin"))


def _render_pin_form(request: HttpRequest, error: str = "") -> HttpResponse:
    hidden_fields = list_submitted_fields(request, "pin")
    if request.method in READ_METHODS:
        hidden_fields.append(("reload", "1"))
    return render(
        request,
        "accounts/pin.html",
        {"error": error, "hidden_fields": hidden_fields},
        status=403 if error else 200,
    )


def get_setup_url_path() -> str | None:
    """Return a signed URL path that creates the first admin, valid for a day.

    Return None if an admin exists.
    """
    return None if _has_admin() else reverse("setup", args=[signing.dumps("", salt=_SETUP_TOKEN_SALT)])


def _allow_repeated_sign_in(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Redirect a resubmitted sign-in form, which fails the CSRF check because signing in rotated the token.

    `view` still runs only if the CSRF check passes.
    """
    protected_view = csrf_protect(view)

    @csrf_exempt
    @wraps(view)
    def handle_request(request: HttpRequest, **arguments: Any) -> HttpResponse:
        response = protected_view(request, **arguments)
        is_signed_in = request.user.is_authenticated and request.user.username == request.POST.get("username")
        return redirect_back(request) if response.status_code == 403 and is_signed_in else response

    return handle_request


@_allow_repeated_sign_in
@require_http_methods([*READ_METHODS, *WRITE_METHODS])
@transaction.atomic
def create_first_admin(request: HttpRequest, token: str) -> HttpResponse:
    try:
        signing.loads(token, salt=_SETUP_TOKEN_SALT, max_age=SETUP_LINK_MAX_AGE_SECONDS)
    except signing.BadSignature:
        return _render_invalid_setup_link(request)
    lock_accounts()
    if _has_admin():
        return _resume_setup(request)
    form = NewAccountForm(request.POST or None)
    if not form.is_valid():
        return render(request, "accounts/setup.html", {"form": form})
    form.instance.is_staff = form.instance.is_superuser = True
    login(request, SetupState.objects.create(account=form.save()).account)
    return redirect_back(request)


@_allow_repeated_sign_in
@require_http_methods([*READ_METHODS, *WRITE_METHODS])
def sign_in(request: HttpRequest) -> HttpResponse:
    form = SignInForm(request, request.POST or None)
    if not form.is_valid():
        context = {"form": form, "next": get_next_url(request), "has_admin": _has_admin()}
        return render(request, "accounts/sign_in.html", context)
    login(request, form.get_user())
    return redirect_back(request)


@allow_visitors(WRITE_METHODS)
def sign_out(request: HttpRequest, access: AccessContext) -> HttpResponse:
    if pin_prompt := prompt_for_pin(request, access):
        return pin_prompt
    logout(request)
    return redirect("home")


@require_parent(READ_METHODS, WRITE_METHODS)
def change_password(request: HttpRequest, access: AccessContext) -> HttpResponse:
    form = NewPasswordForm(cast(User, request.user), request.POST or None)
    if not form.is_valid():
        return render(request, "accounts/form.html", {"form": form, "heading": "Change your password"})
    update_session_auth_hash(request, form.save())
    messages.success(request, "Your password is changed, and your other devices are signed out.")
    return redirect("settings")


def _resume_setup(request: HttpRequest) -> HttpResponse:
    """Treat a setup form that is submitted after the admin exists as a throttled sign-in."""
    if request.method in READ_METHODS:
        return _render_invalid_setup_link(request)
    credentials = {"username": request.POST.get("username"), "password": request.POST.get("password1")}
    form = SignInForm(request, credentials)
    if not form.is_valid():
        return _render_invalid_setup_link(request)
    login(request, form.get_user())
    return redirect_back(request)


def _render_invalid_setup_link(request: HttpRequest) -> HttpResponse:
    """Unlike raising Http404, this does not roll back the transaction, and with it the throttle's counter."""
    return render(request, "accounts/setup.html", {"has_admin": _has_admin()}, status=404)


def lock_accounts() -> None:
    """Serialize changes to accounts until the transaction ends, by locking a row that always exists."""
    CatalogueState.objects.select_for_update().first()


def _has_admin() -> bool:
    return User.objects.filter(is_staff=True).exists()
