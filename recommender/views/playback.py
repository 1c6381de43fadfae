"""The page that starts a title on a device, and the webhook by which Radarr and Sonarr announce files."""

import base64
import json

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_http_methods

from classifiers.core.errors import MatineeError
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_profile
from recommender.access.context import AccessContext
from recommender.jobs import queue_library_scan
from recommender.models import Token, WebhookToken
from recommender.queries.film_summaries import get_film_summary
from recommender.servers.playback import list_play_links, list_play_targets, start_playback

FILE_EVENT_TYPES = {
    "Download",
    "Rename",
    "MovieFileDelete",
    "MovieDelete",
    "EpisodeFileDelete",
    "SeriesDelete",
}


@require_profile(READ_METHODS, WRITE_METHODS)
def choose_device(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    """List the devices. A POST starts the film on the one whose key is in the field `device`."""
    film = get_film_summary(access, film_id).film
    targets, errors = list_play_targets(access, film_id)
    if request.method in WRITE_METHODS:
        try:
            target = next((target for target in targets if target.key == request.POST.get("device")), None)
            if target is None:
                raise MatineeError("That device is no longer available.")
            start_playback(target, film_id)
        except MatineeError as error:
            errors.append(f"{film} was not started. {error}")
        else:
            messages.success(request, f"{film} is starting on {target.device_name}.")
            return redirect(film)
    context = {
        "film": film,
        "targets": targets,
        "errors": errors,
        "play_links": list_play_links(access, film_id),
    }
    return render(
        request, "servers/play.html", context, status=409 if request.method in WRITE_METHODS else 200
    )


@csrf_exempt
@require_http_methods(["POST", "PUT"])
def receive_webhook(request: HttpRequest) -> HttpResponse:
    """Queue a scan after a file event. The payload's paths are the sender's own, so they are not used."""
    tokens = WebhookToken.objects.filter(digest=Token.hash_secret(_read_basic_password(request)))
    if not tokens.update(used_at=timezone.now()):
        headers = {"WWW-Authenticate": 'Basic realm="Matinee"'}
        return HttpResponse(
            "Give the webhook password from the Servers page.\n", "text/plain", 401, headers=headers
        )
    try:
        is_file_event = json.loads(request.body)["eventType"] in FILE_EVENT_TYPES
    except ValueError, KeyError, TypeError, RecursionError:
        return HttpResponse("The body must be a JSON object with an eventType.\n", "text/plain", 400)
    if is_file_event:
        queue_library_scan()
    return HttpResponse("A scan is queued.\n" if is_file_event else "OK\n", "text/plain")


def _read_basic_password(request: HttpRequest) -> str:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    try:
        return base64.b64decode(credentials).decode().partition(":")[2] if scheme.lower() == "basic" else ""
    except ValueError:
        return ""
