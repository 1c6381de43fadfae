"""Create and revoke API tokens, and replace the webhook's password.

Only a secret's hash is stored. The secret reaches the page that displays it in a cookie that the page
deletes, so reloading neither displays it again nor creates another.
"""

import secrets
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_admin, require_parent
from recommender.access.context import AccessContext
from recommender.models import Profile, Token, WebhookToken
from recommender.views.accounts import prompt_for_pin

SECRET_BYTES = 32
SECRET_COOKIE_NAME = "new_secret"
SECRET_COOKIE_MAX_AGE_SECONDS = 60


class TokenForm(forms.Form):
    name = forms.CharField(
        max_length=Token._meta.get_field("name").max_length,
        help_text="What will use it, such as Home Assistant.",
    )


@require_parent(READ_METHODS, WRITE_METHODS)
def manage_tokens(request: HttpRequest, access: AccessContext, profile_id: int) -> HttpResponse:
    """List a profile's tokens. A POST creates one, or revokes the one whose digest is the field `revoke`."""
    profile = get_object_or_404(Profile, account=request.user, pk=profile_id)
    if pin_prompt := prompt_for_pin(request, access, target_profile=profile):
        return pin_prompt
    if "revoke" in request.POST:
        profile.tokens.filter(digest=request.POST["revoke"].replace("\0", "")).delete()
        messages.success(request, "The token is revoked.")
        return redirect(request.path)
    form = TokenForm(request.POST if request.method in WRITE_METHODS else None)
    if form.is_valid():
        secret = secrets.token_urlsafe(SECRET_BYTES)
        defaults = {"digest": Token.hash_secret(secret)}
        if profile.tokens.get_or_create(name=form.cleaned_data["name"], defaults=defaults)[1]:
            return _redirect_with_secret(request, secret)
        form.add_error("name", "There is already a token of that name. Revoke it, or choose another name.")
    context = {"profile": profile, "form": form, "tokens": profile.tokens.order_by("pk")}
    return _render_with_secret(request, "profiles/tokens.html", context)


@require_admin(READ_METHODS, WRITE_METHODS)
def manage_webhook_password(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """Display the webhook's settings. A POST replaces its password."""
    if request.method in READ_METHODS:
        context = {"url": request.build_absolute_uri(reverse("webhook"))}
        return _render_with_secret(request, "servers/webhook_password.html", context)
    secret = secrets.token_urlsafe(SECRET_BYTES)
    with transaction.atomic():
        WebhookToken.objects.all().delete()
        WebhookToken.objects.create(digest=Token.hash_secret(secret))
    return _redirect_with_secret(request, secret)


def _redirect_with_secret(request: HttpRequest, secret: str) -> HttpResponse:
    response = redirect(request.path)
    response.set_signed_cookie(
        SECRET_COOKIE_NAME,
        secret,
        salt=request.path,
        max_age=SECRET_COOKIE_MAX_AGE_SECONDS,
        path=request.path,
        secure=settings.BEHIND_HTTPS,
        httponly=True,
        samesite="Strict",
    )
    return response


def _render_with_secret(request: HttpRequest, template_name: str, context: dict[str, Any]) -> HttpResponse:
    secret = request.get_signed_cookie(
        SECRET_COOKIE_NAME, default="", salt=request.path, max_age=SECRET_COOKIE_MAX_AGE_SECONDS
    )
    response = render(request, template_name, context | {"secret": secret})
    response.delete_cookie(SECRET_COOKIE_NAME, path=request.path)
    return response
