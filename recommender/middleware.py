"""Middleware for static files, cache headers, request scheduling and health probes, and the session store."""

import threading
from collections.abc import Callable

from django.contrib.sessions.backends import db
from django.contrib.sessions.models import Session
from django.db import Error, connection
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from whitenoise.middleware import WhiteNoiseMiddleware
from whitenoise.responders import StaticFile

from recommender.models import CatalogueState
from recommender.models.jobs import fetch_instances

View = Callable[[HttpRequest], HttpResponse]

REQUEST_LOCK_TIMEOUT_SECONDS = 0.2

HEALTH_PATHS = ("/health", "/health/")


class SessionStore(db.SessionStore):
    """Django's database sessions, read without building an ORM query.

    The class name is in the salt of their signatures, so renaming it would end every session.
    """

    def _get_session_from_db(self) -> Session | None:
        now = connection.ops.adapt_datetimefield_value(timezone.now())
        clauses = "WHERE session_key = %s AND expire_date > %s"
        for session in fetch_instances(Session, clauses, self.session_key, now):
            return session
        self._session_key = None
        return None


class StaticFilesMiddleware(WhiteNoiseMiddleware):
    """Ignores Range headers for static files, which are small.

    WhiteNoise rejects one-byte ranges with 416.
    """

    @staticmethod
    def serve(static_file: StaticFile, request: HttpRequest) -> HttpResponse:
        request.META.pop("HTTP_RANGE", None)
        return WhiteNoiseMiddleware.serve(static_file, request)


def disable_http_caching(get_response: View) -> View:
    """Forbid caching unless the view sets Cache-Control, because responses depend on the active profile."""

    def handle_request(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.setdefault("Cache-Control", "private, no-store")
        return response

    return handle_request


def serialize_get_requests(get_response: View) -> View:
    """Run GET requests one at a time.

    Without this lock, GIL contention halved throughput in the `pages` benchmark with 16 clients.
    """
    request_lock = threading.Lock()

    def handle_request(request: HttpRequest) -> HttpResponse:
        # Exempting other methods, and the timeout, keep a request that blocks on password hashing or I/O from
        # stalling the others.
        is_lock_acquired = request.method == "GET" and request_lock.acquire(
            timeout=REQUEST_LOCK_TIMEOUT_SECONDS
        )
        try:
            return get_response(request)
        finally:
            if is_lock_acquired:
                request_lock.release()

    return handle_request


def handle_health_probes(get_response: View) -> View:
    """Report at `HEALTH_PATHS` whether the database is reachable.

    This precedes other middleware, because probes use plain HTTP and hosts outside `ALLOWED_HOSTS`.
    """

    def handle_request(request: HttpRequest) -> HttpResponse:
        if request.path not in HEALTH_PATHS:
            return get_response(request)
        try:
            CatalogueState.objects.exists()
            body, status = "ok", 200
        except Error:
            body, status = "unavailable", 503
        return HttpResponse(f"{body}\n", "text/plain", status, headers={"Cache-Control": "no-store"})

    return handle_request
