"""Authenticate requests: check passwords and PINs, track the session's profile, and guard the views.

The view decorators pass an `AccessContext` to the view, or reject the request. Attempt counts are in the
database, so they survive new cookies and restarts. Sign-in is also throttled by client address, and no other
module reads the headers that carry it.
"""

import hashlib
import math
import time
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any, cast

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.hashers import check_password
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.contrib.sessions.models import Session
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponseBase, QueryDict
from django.http.request import split_domain_port
from django.shortcuts import render
from django.utils import timezone

from classifiers.core.errors import ModelUnavailableError
from classifiers.levels.limits import LIMIT_PRESETS
from recommender.access.context import (
    AccessContext,
    build_group_context,
    build_profile_context,
    build_view_as_context,
    build_visitor_context,
)
from recommender.access.resubmission import is_same_origin, list_submitted_fields, render_resubmission_form
from recommender.models import FailedAttempt, Pin, Profile
from recommender.models.profiles import list_account_profiles

MAX_ATTEMPTS_BEFORE_LOCKOUT = 5
INITIAL_LOCKOUT = timedelta(minutes=1)
MAX_LOCKOUT = timedelta(hours=1)
ATTEMPT_RETENTION = timedelta(days=1)

View = Callable[..., HttpResponseBase]
READ_METHODS, WRITE_METHODS = ("GET", "HEAD"), ("POST",)
CONTEXT_QUERY_PARAMS = ("as", "with")
"""The query parameters that change the access context. Links preserve them."""

LOOPBACK_NETWORKS = (ip_network("127.0.0.0/8"), ip_network("::1"))
IPV6_CLIENT_PREFIX = 64
"""One IPv6 host can use any address of its subnet."""
MAX_UNDECLARED_PROXY_ATTEMPTS = 50
"""Failures per username, summed over all clients of a proxy that `TRUSTED_PROXIES` does not declare."""
PIN_VALIDITY_SECONDS = 600
"""How long one PIN entry authorises changes to locked profiles."""
ROTATION_GRACE_PERIOD = timedelta(minutes=1)
"""How long a replaced session key stays valid, for requests that were sent before the new cookie arrived."""


def verify_with_throttle(
    secret_name: str, verify_secret: Callable[[], bool], max_attempts: int = MAX_ATTEMPTS_BEFORE_LOCKOUT
) -> bool:
    """Call `verify_secret`, or raise ValidationError during the lockout that follows `max_attempts` failures.

    Include the secret's stored hash in `secret_name`, so that a new secret starts with no failures.
    """
    key = hashlib.sha256(secret_name.encode()).hexdigest()
    _record_attempt(key, max_attempts)
    if is_valid := verify_secret():
        FailedAttempt.objects.filter(key=key).delete()
    return is_valid


@transaction.atomic
def _record_attempt(key: str, max_attempts: int) -> None:
    """Count an attempt before it is verified, so that concurrent attempts cannot exceed the limit."""
    now = timezone.now()
    FailedAttempt.objects.filter(last_attempt_at__lt=now - ATTEMPT_RETENTION).delete()
    attempts = FailedAttempt.objects.select_for_update().get_or_create(
        key=key, defaults={"last_attempt_at": now}
    )[0]
    if attempts.count >= max_attempts:
        lockout = min(INITIAL_LOCKOUT * 2 ** min(attempts.count - max_attempts, 10), MAX_LOCKOUT)
        if (remaining := attempts.last_attempt_at + lockout - now) > timedelta():
            raise ValidationError(
                f"Too many wrong tries. Wait {math.ceil(remaining / timedelta(minutes=1))} min."
            )
    attempts.count, attempts.last_attempt_at = attempts.count + 1, now
    attempts.save()


def check_sign_in(request: HttpRequest, username: str, authenticate: Callable[[], bool]) -> bool:
    """Call `authenticate`, or raise ValidationError if this client is locked out of `username`."""
    password_hash = User.objects.filter(username=username).values_list("password", flat=True).first()
    key = f"sign-in {password_hash} {username}"

    def authenticate_through_proxy() -> bool:
        # An undeclared proxy may relay a forged X-Forwarded-For unchanged, as nginx does by default.
        if settings.BEHIND_HTTPS and not settings.TRUSTED_PROXIES and _is_trusted(_get_peer(request)):
            return verify_with_throttle(f"proxy {key}", authenticate, MAX_UNDECLARED_PROXY_ATTEMPTS)
        return authenticate()

    return verify_with_throttle(f"{get_client_address(request)} {key}", authenticate_through_proxy)


def get_client_address(request: HttpRequest) -> str:
    """Return the nearest hop that is not a trusted proxy.

    X-Forwarded-For entries left of it can be forged.
    """
    address = _get_peer(request)
    for entry in reversed(request.headers.get("X-Forwarded-For", "").split(",")):
        if not _is_trusted(address) or (forwarded := _parse_address(entry.strip())) is None:
            break
        address = forwarded
    if isinstance(address, IPv6Address):
        return str(ip_network((int(address).to_bytes(16), IPV6_CLIENT_PREFIX), strict=False))
    return str(address or "")


def _get_peer(request: HttpRequest) -> IPv4Address | IPv6Address | None:
    return _parse_address(request.META.get("REMOTE_ADDR", ""))


def _is_trusted(address: IPv4Address | IPv6Address | None) -> bool:
    networks = settings.TRUSTED_PROXIES or (LOOPBACK_NETWORKS if settings.BEHIND_HTTPS else ())
    return address is not None and any(address in network for network in networks)


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an IP address with an optional port, as in `[2001:db8::1]:4711`. Return None if it is invalid."""
    try:
        address = ip_address(split_domain_port(text)[0].strip("[]") or text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def get_active_profile(request: HttpRequest) -> Profile | None:
    """Return the session's profile, or None if signed out or if it was deleted.

    There is no fallback profile.
    """
    if not request.user.is_authenticated:
        return None
    profile_id = request.session.get("profile")
    return next(
        (profile for profile in list_account_profiles(request.user) if profile.pk == profile_id), None
    )


def get_or_create_default_profile(account: User) -> Profile:
    """Return the account's first unlocked profile, which sign-in activates, creating one if necessary.

    An admin with no profiles first adopts those that have no account.
    """
    if account.is_staff and not account.profiles.exists():
        Profile.objects.filter(account=None).update(account=account)
    profile = account.profiles.filter(locked=False).first()
    return profile or account.profiles.get_or_create(name=account.username[:40], preset="adult")[0]


def activate_profile(request: HttpRequest, profile: Profile) -> None:
    """Switch to `profile` under a new session key. The old key never gains an unrestricted profile."""
    old_key = request.session.session_key
    request.session["profile"] = profile.pk
    if profile.is_restricted:
        request.session.pop("pin_until", None)
        # If the response is lost, the browser must not stay in the parent's profile.
        request.session.save()
    # A new cookie also evicts the previous profile's pages from the back/forward cache.
    request.session.create()
    Session.objects.filter(pk=old_key).update(expire_date=timezone.now() + ROTATION_GRACE_PERIOD)


def delete_sessions(account: User) -> None:
    """Delete the sessions of `account`. They are not indexed by account, so each unexpired one is decoded."""
    sessions = Session.objects.filter(expire_date__gt=timezone.now())
    for session in [
        candidate for candidate in sessions if candidate.get_decoded().get(SESSION_KEY) == str(account.pk)
    ]:
        session.delete()


def check_pin(request: HttpRequest, pin: str) -> bool:
    """Return whether `pin` is the account's PIN. Raise ValidationError during a lockout."""
    stored_pin = Pin.objects.filter(account=cast(User, request.user)).first()
    return stored_pin is not None and verify_with_throttle(
        f"pin {stored_pin.digest}", lambda: check_password(pin, stored_pin.digest)
    )


def record_pin_entry(request: HttpRequest) -> None:
    request.session["pin_until"] = time.time() + PIN_VALIDITY_SECONDS


def has_recent_pin_entry(request: HttpRequest) -> bool:
    return bool(request.session.get("pin_until", 0) > time.time())


def build_request_context(profile: Profile | None, query: QueryDict) -> AccessContext:
    """Return the context for `profile` and the `query` parameters.

    `?as=` is ignored for a locked profile. `?with=` can only restrict access. An unknown id raises Http404.
    """
    if profile is None:
        return build_visitor_context()
    if not query.get("with") and not (query.get("as") and not profile.locked):
        return build_profile_context(profile)
    profiles_by_id = {
        str(sibling.pk): sibling for sibling in Profile.objects.filter(account=profile.account_id)
    }
    try:
        if query.get("with"):
            return build_group_context(profile, [profiles_by_id[name] for name in query.getlist("with")])
        name = str(query["as"])
        return build_view_as_context(profile, name if name in LIMIT_PRESETS else profiles_by_id[name])
    except KeyError:
        raise Http404 from None


def _render_method_not_allowed(request: HttpRequest, allowed_methods: list[str]) -> HttpResponseBase:
    message = (
        "This address cannot be opened that way. Nothing was changed. Go back, and use the page’s buttons."
    )
    response = render(request, "error.html", {"message": message}, status=405)
    response["Allow"] = ", ".join(allowed_methods)
    return response


def _prompt_for_sign_in(request: HttpRequest) -> HttpResponseBase:
    """Redirect to sign-in, unless that would lose the input of a submitted form."""
    if request.method in READ_METHODS:
        return redirect_to_login(request.get_full_path())
    if is_same_origin(request) and (request.FILES or list_submitted_fields(request, "next")):
        return render_resubmission_form(request, is_signed_out=True)
    return redirect_to_login("/")


def _create_access_decorator(
    is_authorised: Callable[[AccessContext], bool], needs_profile: bool
) -> Callable[..., Callable[[View], View]]:
    """Return a decorator factory that takes the allowed HTTP methods.

    The decorated view redirects to sign-in if `needs_profile` is set and there is no active profile, and
    responds with 403 unless `is_authorised` accepts the context.
    """

    def restrict_methods(*methods: tuple[str, ...]) -> Callable[[View], View]:
        allowed_methods = [method for group in methods for method in group]

        def decorate_view(view: View) -> View:
            @wraps(view)
            def check_access(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
                if request.method not in allowed_methods:
                    return _render_method_not_allowed(request, allowed_methods)
                profile = get_active_profile(request)
                if profile is None and (needs_profile or settings.REQUIRE_SIGN_IN):
                    return _prompt_for_sign_in(request)
                try:
                    access = build_request_context(profile, request.GET)
                    vars(request)["access"] = access
                    if not is_authorised(access):
                        raise PermissionDenied
                    return view(request, access, **arguments)
                except ModelUnavailableError as error:
                    return render(request, "error.html", {"message": error}, status=503)

            return check_access

        return decorate_view

    return restrict_methods


allow_visitors = _create_access_decorator(lambda access: True, needs_profile=False)
require_profile = _create_access_decorator(lambda access: True, needs_profile=True)
require_parent = _create_access_decorator(lambda access: access.is_parent, needs_profile=True)
require_admin = _create_access_decorator(lambda access: access.is_admin, needs_profile=True)


def build_page_context(request: HttpRequest) -> dict[str, Any]:
    """Add the access context, and the query parameters that preserve it in links, to every template."""
    access, context_params = vars(request).get("access"), QueryDict(mutable=True)
    for name in CONTEXT_QUERY_PARAMS if access and access.view_as_name else ():
        context_params.setlist(name, request.GET.getlist(name))
    if "owned" in request.GET:
        context_params["owned"] = request.GET["owned"]
    return {
        "access": access,
        "context_params": context_params,
        "context_query": f"?{context_params.urlencode()}" if context_params.urlencode() else "",
    }
