"""Offer a rejected form again, so that a stale CSRF token or an expired session loses no input.

The page that resubmits the form has a valid token. It is therefore rendered only for a same-origin request:
otherwise it would turn a forged request into a one-click confirmation.
"""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

CSRF_FIELD_NAME = "csrfmiddlewaretoken"
SECRET_FIELD_LABELS = {
    "password": "Your password",
    "old_password": "Your password",
    "password1": "New password",
    "password2": "New password again",
    "new_password1": "New password",
    "new_password2": "New password again",
    "pin": "PIN",
    "new_pin": "New PIN",
    "key": "Key",
}
"""The fields that are entered again. A page that is left open must not contain their values."""
CROSS_ORIGIN_MESSAGE = (
    "Nothing was changed, because that form did not come from this site. Go back, reload the page and try "
    "again. If Matinee is behind a proxy, check that it forwards the host name and that MATINEE_HTTPS is set."
)


def render_csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """The `CSRF_FAILURE_VIEW`. The usual cause is a sign-in in another tab, which rotates the token."""
    if not is_same_origin(request):
        return render(request, "error.html", {"message": CROSS_ORIGIN_MESSAGE}, status=403)
    return render_resubmission_form(request)


def is_same_origin(request: HttpRequest) -> bool:
    """Return whether a browser sent this POST request from one of the site's own pages."""
    return request.headers.get("Origin") == f"{request.scheme}://{request.get_host()}"


def render_resubmission_form(request: HttpRequest, is_signed_out: bool = False) -> HttpResponse:
    """Render a form that repeats `request`, with inputs for its secrets and its files."""
    secret_names = [name for name in request.POST if name in SECRET_FIELD_LABELS]
    context = {
        "is_signed_out": is_signed_out,
        "hidden_fields": list_submitted_fields(request, *secret_names),
        "secret_fields": [(name, SECRET_FIELD_LABELS[name]) for name in secret_names if request.POST[name]],
        "uploads": [(name, upload.name) for name, uploads in request.FILES.lists() for upload in uploads],
    }
    return render(request, "accounts/resubmit.html", context, status=403)


def list_submitted_fields(request: HttpRequest, *excluded_names: str) -> list[tuple[str, str]]:
    """Return a (name, value) pair for each submitted value, except the CSRF token and `excluded_names`."""
    return [
        (name, value)
        for name, values in request.POST.lists()
        if name not in (CSRF_FIELD_NAME, *excluded_names)
        for value in values
    ]
