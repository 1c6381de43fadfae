"""Time every route of the URLconf through Django's test client. Requires `django.setup()`.

Every change is rolled back, so each sample of a write does the same work. Its commit is not timed.
"""

import json
import re
import secrets
import sys
import time
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from django.db import connection, transaction
from django.test import Client
from django.urls import URLResolver, get_resolver

from benchmarks.big_install import REAL_FILMS
from recommender import models
from recommender.access.context import build_visitor_context
from recommender.backups.archive import get_backup_directory
from recommender.moderation import review_findings

CHECKLIST_LENGTH = 100
BACKUP_NAME = "benchmark.zip"
UNTIMED_ROUTES = {
    "They wait for a media server. The `sync` and `live` benchmarks time those exchanges.": """
        /servers/{connection_id}/ /servers/{connection_id}/edit/ /servers/{connection_id}/delete/
        /servers/links/{link_id}/ /servers/links/{link_id}/delete/ /films/{film_id}/play/ /webhook/""",
    "They need a feature's video, which the installations lack. /trailers/ sends files the same way.": """
        /films/{film_id}/preview/ /previews/{name}.mp4 /desk/clips/{name}.mp4
        /profiles/{profile_id}/films/{film_id}/edits/""",
    "It needs a directory inside the operator's library roots.": "/libraries/new/",
    "It exists only until there is an admin, and hashes a password.": "/setup/{token}/",
    "It is only the prefix of the API's routes.": "/api/",
}
"""The routes that are not timed, by reason."""
EXTRA_GET_PATHS = {
    "visitor": ["/", "/recommended/", "/films/{mild_film_id}/"],
    "child": ["/", "/recommended/?owned=0", "/films/{mild_film_id}/"],
    "parent": [
        "/recommended/?owned=0&genre=Drama&year_from=1990&violence=5",
        "/recommended/?owned=0&order=title",
        "/recommended/?owned=0&with={profile_id}",
        "/not-recommended/?owned=0&as={profile_id}",
        "/search/?q=the+stroy",
        "/films/{film_id}/?show=scenes",
    ],
    "token": ["/api/films?q=the+stroy"],
}
REQUIRED_QUERIES = {"/desk/clip/": "?scene={finding_id}", "/accounts/{account_id}/": "?active=0"}
WRITE_FIELDS: dict[str, dict[str, str]] = {
    "/films/{film_id}/opinion/": {"stars": "4"},
    "/films/{film_id}/report/": {"text": "Too strict"},
    "/films/{film_id}/levels/": {"violence": "10"},
    "/films/{film_id}/certificate/": {"certificate": "R", "displayed": "{certificate}"},
    "/films/{film_id}/topics/": {"topic": "suicide", "decision": "added"},
    "/films/{film_id}/nfo-facts/": {"restore": "1"},
    "/films/{film_id}/blockers/": {"restore": "1"},
    "/films/{film_id}/recording/": {"recording": "yes"},
    "/profiles/{profile_id}/enter/": {},
    "/profiles/{profile_id}/delete/": {"name": "Child"},
    "/profiles/{profile_id}/films/{film_id}/": {"word": "allow"},
    "/profiles/{profile_id}/ratings/match/": {"dismiss_all": "1"},
    "/lists/": {"audience": "age-8", "text": "{titles}"},
    "/lists/{checklist_id}/delete/": {},
    "/lists/uploads/{upload_id}/delete/": {},
    "/libraries/scan/": {},
    "/libraries/{library_id}/forget/": {},
    "/desk/rule/": {"ruling": "confirmed:{flag_id}:open"},
    "/desk/undo/{batch}/": {},
    "/desk/reports/{report_id}/": {},
    "/desk/idents/{ident_id}/delete/": {},
    "/desk/matches/{match_id}/": {"film": "none"},
    "/status/exports/{export_id}/forget/": {},
    "/sign-out/": {},
    "/api/ratings/{film_id}": {"stars": "4"},
    "/api/flags/{flag_id}": {"ruling": "confirmed"},
}
"""The body of each timed POST, or PUT in the API. A route that refuses GET must be listed."""


class RouteRequest(NamedTuple):
    client_role: str
    """A key of `create_auth_headers()`."""
    method: str
    route: str


def iterate_routes(resolver: URLResolver, prefix: str = "/") -> Iterator[str]:
    """Yield the path of each route, with its parameters as format fields."""
    for pattern in resolver.url_patterns:
        route = prefix + re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", str(pattern.pattern))
        yield from iterate_routes(pattern, route) if isinstance(pattern, URLResolver) else [route]


def list_requests() -> Iterator[RouteRequest]:
    """Yield a GET for every route that is not in `UNTIMED_ROUTES`, its write, and the extra GET requests."""
    untimed_routes = " ".join(UNTIMED_ROUTES.values()).split()
    for route in dict.fromkeys(iterate_routes(get_resolver())):
        client_role, write_method = ("token", "PUT") if route.startswith("/api/") else ("parent", "POST")
        if route not in untimed_routes:
            yield RouteRequest(client_role, "GET", route + REQUIRED_QUERIES.get(route, ""))
        if route in WRITE_FIELDS:
            yield RouteRequest(client_role, write_method, route)
    for client_role, paths in EXTRA_GET_PATHS.items():
        yield from (RouteRequest(client_role, "GET", path) for path in paths)


def create_auth_headers() -> dict[str, dict[str, str]]:
    """Return the authentication headers of each client role: visitor, child, parent and token."""
    headers: dict[str, dict[str, str]] = {"visitor": {}}
    for profile in models.Profile.objects.order_by("-pk"):
        client = Client()
        client.force_login(profile.account)
        session = client.session
        session.update({"profile": profile.pk, "pin_until": time.time() + 3600})
        session.save()
        headers[profile.name.lower()] = {"Cookie": f"sessionid={session.session_key}; csrftoken={'a' * 32}"}
    secret = secrets.token_hex()
    models.Token.objects.create(profile=profile, digest=models.Token.hash_secret(secret))
    return headers | {"token": {"Authorization": f"Bearer {secret}"}}


def create_route_arguments() -> dict[str, Any]:
    """Create an object for each route parameter that has none, and return the values of all format fields."""
    _, film, other_film = (
        models.Film.objects.get(title__startswith=name, sources__source_type="trailer") for name in REAL_FILMS
    )
    child, visitor = models.Profile.objects.get(locked=True), build_visitor_context()
    account, trailer = child.account, film.sources.get(source_type="trailer")
    finding = trailer.findings.create(category="violence", label="gun", score=0.6, start=1, end=2)
    poster = models.Thumbnail.objects.get(poster__film=film)
    models.Thumbnail.objects.create(finding=finding, jpeg=poster.jpeg)
    finding.frames.create(rank=1, jpeg=poster.jpeg)
    flag, reviewed_flag = models.FindingRecord.objects.filter(source__film=film, label="offensive")[:2]
    review_findings({reviewed_flag.pk: "open"}, "confirmed", account)
    checklist = account.checklists.create(name="Term", profile=child)
    listed_films = list(models.Film.objects.order_by("pk")[:CHECKLIST_LENGTH])
    for listed_film in listed_films:
        checklist.entries.create(text=listed_film.title, film=listed_film)
    return {
        "film_id": film.pk,
        "mild_film_id": visitor.catalogue.metadata.ids[visitor.allowed_mask][0],
        "certificate": film.certificate,
        "profile_id": child.pk,
        "titles": "\n".join(map(str, listed_films)),
        "thumbnail_id": poster.pk,
        "source_id": trailer.pk,
        "finding_id": finding.pk,
        "rank": 1,
        "flag_id": flag.pk,
        "batch": models.AuditLogEntry.objects.latest("pk").batch,
        "still_id": trailer.stills.create(time=1, weight=1, jpeg=poster.jpeg).pk,
        "checklist_id": checklist.pk,
        "entry_id": checklist.entries.create(text="The Stroy").pk,
        "upload_id": account.uploaded_titles.create(title="Upload", content=b"").pk,
        "account_id": type(account).objects.create_user("other").pk,
        "library_id": models.Library.objects.get().pk,
        "report_id": models.Report.objects.create(film=film, text="Too mild").pk,
        "ident_id": models.Ident.objects.create(name="Ident", png=b"", digest=uuid.uuid4().hex).pk,
        "match_id": models.AmbiguousMatch.objects.create(film=other_film, name=other_film.title).pk,
        "export_id": models.ExportDirectory.objects.create(path="/export", preset="child").pk,
        "file_name": BACKUP_NAME,
    }


def send_request(request: RouteRequest, client: Client, arguments: dict[str, Any]) -> tuple[int, float, int]:
    """Send `request`, and roll back a write. Return its status code, milliseconds and query count."""
    path, queries = request.route.format(**arguments), []
    fields = {name: text.format(**arguments) for name, text in WRITE_FIELDS.get(request.route, {}).items()}
    with (
        transaction.atomic(),
        connection.execute_wrapper(lambda execute, *query: queries.append(query[0]) or execute(*query)),
    ):
        start = time.perf_counter()
        if request.method == "PUT":
            response = client.put(path, json.dumps(fields), "application/json")
        else:
            response = client.get(path) if request.method == "GET" else client.post(path, fields)
        response.getvalue()
        result = response.status_code, (time.perf_counter() - start) * 1000, len(queries)
        transaction.set_rollback(request.method != "GET")
    return result


def time_routes(run_count: int) -> dict[str, str]:
    """Return, by request, table cells with the median milliseconds and the query count, with warm caches."""
    cells, failures = {}, []
    backup_path = get_backup_directory() / BACKUP_NAME
    backup_path.parent.mkdir(exist_ok=True)
    backup_path.touch()
    with transaction.atomic():
        # The Cookie header overrides the client's cookie jar, so a rolled-back sign-out has no effect.
        clients = {
            client_role: Client(SERVER_NAME="localhost", headers=headers)
            for client_role, headers in create_auth_headers().items()
        }
        arguments = create_route_arguments()
        for request in list_requests():
            name = f"`{request.method} {request.route}`, {request.client_role}"
            status, _, _ = send_request(request, clients[request.client_role], arguments)
            if status == 405 and request.method == "GET" and request.route in WRITE_FIELDS:
                continue
            if status >= 400 or (request.method == "POST" and status != 302):
                failures.append(f"{name} returned {status}")
                continue
            samples = [
                send_request(request, clients[request.client_role], arguments) for _ in range(run_count)
            ]
            _, milliseconds, query_count = np.median(samples, axis=0)
            cells[name] = f"{milliseconds:.0f} | {query_count:.0f}"
        transaction.set_rollback(True)
    backup_path.unlink()
    if failures:
        sys.exit("\n".join(["These requests could not be timed:", *failures]))
    return cells
