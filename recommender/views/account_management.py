"""The admin's pages for other accounts. Every change requires the admin's password.

An admin cannot deactivate or delete their own account, so an active admin always remains.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import cast

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone

from recommender.access.authentication import READ_METHODS, WRITE_METHODS, delete_sessions, require_admin
from recommender.access.context import AccessContext, get_visitor_policy, get_visitor_profiles
from recommender.models import Override, ProfileLink, Token
from recommender.views.accounts import lock_accounts, prompt_for_password
from recommender.views.forms import (
    AccountForm,
    CurrentPasswordForm,
    PasswordResetForm,
    describe_policy,
    render_bad_request,
)

RESUBMISSION_WINDOW = timedelta(minutes=1)
"""A form that is resubmitted within this period of creating an account counts as the same request."""


@require_admin(READ_METHODS, WRITE_METHODS)
def manage_accounts(request: HttpRequest, access: AccessContext) -> HttpResponse:
    form = AccountForm(request.POST or None)
    password_form = CurrentPasswordForm(cast(User, request.user), request.POST or None)
    if password_form.is_valid():
        with _lock_accounts_as_admin(request):
            account = form.save() if form.is_valid() else _find_just_created(form)
        if account:
            messages.success(request, f"{account} can now sign in.")
            return redirect("accounts")
    visitor_profiles = get_visitor_profiles()
    context = {
        "form": form,
        "password_form": password_form,
        "accounts": User.objects.prefetch_related("profiles").order_by("username"),
        "visitor_profiles": visitor_profiles,
        "visitor_limits": describe_policy(get_visitor_policy(visitor_profiles)),
    }
    return render(request, "accounts/list.html", context)


@require_admin(READ_METHODS, WRITE_METHODS)
def set_account_active(request: HttpRequest, access: AccessContext, account_id: int) -> HttpResponse:
    """Activate or deactivate an account, after a page that states the effects."""
    account = _get_other_account(request, account_id)
    if (value := request.POST.get("active") or request.GET.get("active")) not in ("0", "1"):
        return render_bad_request(request, "The parameter active must be 0 or 1.")
    is_active = value == "1"
    visitor_change = _describe_visitor_change(account, is_active)
    context = {"account": account, "is_active": is_active, "visitor_change": visitor_change}
    if password_prompt := prompt_for_password(request, "accounts/switch.html", context):
        return password_prompt
    with _lock_accounts_as_admin(request):
        # Also on activation: an account deactivated by version 0.2.0 still has its sessions and tokens.
        if User.objects.filter(pk=account.pk, is_active=not is_active).update(is_active=is_active):
            Token.objects.filter(profile__account=account).delete()
            delete_sessions(account)
    messages.success(request, f"{account} is switched {'on' if is_active else 'off'}. {visitor_change}")
    return redirect("accounts")


@require_admin(READ_METHODS, WRITE_METHODS)
def delete_account(request: HttpRequest, access: AccessContext, account_id: int) -> HttpResponse:
    """Delete an account with its profiles, after a page that states what is lost."""
    if account_id == request.user.pk:
        return render_bad_request(
            request, "Only another admin can remove your account, so that there is always an admin."
        )
    if (account := User.objects.filter(pk=account_id).first()) is None:
        return redirect("accounts")  # A repeated submission.
    visitor_change = _describe_visitor_change(account, is_active=False) if account.is_active else ""
    context = {
        "account": account,
        "visitor_change": visitor_change,
        "links": ProfileLink.objects.filter(profile__account=account).exclude(tag=""),
    }
    if password_prompt := prompt_for_password(request, "accounts/delete.html", context):
        return password_prompt
    with _lock_accounts_as_admin(request):
        delete_sessions(account)
        account.delete()
    messages.success(request, f"{account} is removed. {visitor_change}")
    return redirect("accounts")


@require_admin(READ_METHODS, WRITE_METHODS)
def reset_password(request: HttpRequest, access: AccessContext, account_id: int) -> HttpResponse:
    """Set another account's password, and end its sessions."""
    account = _get_other_account(request, account_id)
    form = PasswordResetForm(account, request.POST or None)
    password_form = CurrentPasswordForm(cast(User, request.user), request.POST or None)
    if not (password_form.is_valid() and form.is_valid()):
        context = {"account": account, "form": form, "password_form": password_form}
        return render(request, "accounts/reset_password.html", context)
    password_hash = form.save(commit=False).password
    with _lock_accounts_as_admin(request):
        # Not `save`, which would revert a concurrent deactivation or deletion.
        User.objects.filter(pk=account.pk).update(password=password_hash)
        delete_sessions(account)
    messages.success(request, f"{account} has a new password.")
    return redirect("accounts")


@contextmanager
def _lock_accounts_as_admin(request: HttpRequest) -> Iterator[None]:
    """Lock the accounts in a transaction. Raise PermissionDenied if the admin is no longer active.

    Otherwise two admins who deactivate or delete each other concurrently would leave no admin.
    """
    with transaction.atomic():
        lock_accounts()
        if not User.objects.filter(pk=cast(User, request.user).pk, is_active=True).exists():
            raise PermissionDenied
        yield


def _get_other_account(request: HttpRequest, account_id: int) -> User:
    return get_object_or_404(User.objects.exclude(pk=cast(User, request.user).pk), pk=account_id)


def _describe_visitor_change(account: User, is_active: bool) -> str:
    """Describe how setting `account.is_active` changes what visitors see. Return "" if nothing changes."""
    other_profiles = [profile for profile in get_visitor_profiles() if profile.account_id != account.pk]
    locked_profiles = list(account.profiles.filter(locked=True))
    inactive_limits = describe_policy(get_visitor_policy(other_profiles))
    active_limits = describe_policy(get_visitor_policy(other_profiles + locked_profiles))
    sentences = []
    if active_limits != inactive_limits:
        sentences.append(
            f"The limits for signed-out visitors fall to {active_limits}."
            if is_active
            else f"The limits for signed-out visitors rise from {active_limits} to {inactive_limits}."
        )
    if denial_count := Override.objects.filter(profile__in=locked_profiles, allowed=False).count():
        outcome = "are blocked for visitors again" if is_active else "are no longer blocked for visitors"
        sentences.append(f"The films that it blocked ({denial_count}) {outcome}.")
    return " ".join(sentences)


def _find_just_created(form: AccountForm) -> User | None:
    """Return the account that an earlier submission of the same `form` created, if any."""
    if list(form.errors) != ["username"] or not form.has_error("username", "unique"):
        return None
    account = User.objects.filter(
        username=form.fields["username"].clean(form.data["username"]),
        is_staff=form.cleaned_data["is_staff"],
        date_joined__gt=timezone.now() - RESUBMISSION_WINDOW,
    ).first()
    return account if account and account.check_password(form.cleaned_data["password1"]) else None
