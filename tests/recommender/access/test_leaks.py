"""Request every route as a locked child and as a visitor, and check that nothing restricted is disclosed."""

import io
import re
import uuid
from html import escape
from pathlib import Path

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver
from PIL import Image

from recommender.models import (
    AuditLogEntry,
    Checklist,
    ChecklistEntry,
    Film,
    FindingRecord,
    Library,
    Override,
    Report,
    Source,
    Still,
    Thumbnail,
    UserFeedback,
)
from tests.support.clients import PIN, create_token_client, get_listed_titles
from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    SAMPLE_TRAILER,
    build_nfo,
    build_srt,
    make_clean_film,
    make_film_directory,
    make_series_directory,
)

pytestmark = pytest.mark.django_db

ROUTES = """
/ /recommended/ /not-recommended/ /unscreened/ /watchlist/ /seen/ /not-interested/ /search/ /favourites/
/films/<film_id>/ /films/<film_id>/opinion/ /films/<film_id>/report/ /films/<film_id>/levels/
/films/<film_id>/certificate/ /films/<film_id>/blockers/ /films/<film_id>/topics/
/films/<film_id>/nfo-facts/ /films/<film_id>/how/
/films/<film_id>/preview/ /previews/<name>.mp4 /stills/<still_id>.jpg /films/<film_id>/recording/
/profiles/<profile_id>/films/<film_id>/player.zip /desk/idents/ /desk/idents/<ident_id>/delete/
/desk/films/ /desk/films/<film_id>/ /desk/clip/ /desk/clips/<name>.mp4
/desk/matches/ /desk/matches/<match_id>/
/posters/<thumbnail_id>.jpg /frames/<finding_id>.jpg /frames/<finding_id>/<rank>.jpg /trailers/<source_id>
/profiles/ /profiles/new/ /profiles/<profile_id>/ /profiles/<profile_id>/enter/ /profiles/<profile_id>/delete/
/profiles/<profile_id>/films/<film_id>/ /profiles/<profile_id>/ratings/ /profiles/<profile_id>/tokens/
/profiles/<profile_id>/films/<film_id>/edits/ /profiles/<profile_id>/ratings/match/
/welcome/ /welcome/children/ /welcome/libraries/ /welcome/server/ /welcome/screening/ /settings/
/libraries/ /libraries/new/ /libraries/scan/ /libraries/<library_id>/skipped/ /libraries/<library_id>/forget/
/backups/ /backups/<file_name>/download/ /backups/<file_name>/delete/ /backups/<file_name>/restore/
/accounts/<account_id>/delete/ /accounts/<account_id>/password/
/decide/ /decide/<profile_id>/ /lists/ /lists/<checklist_id>/ /lists/<checklist_id>/report.csv
/lists/<checklist_id>/delete/ /lists/<checklist_id>/titles/ /lists/<checklist_id>/titles/<entry_id>/
/lists/<checklist_id>/titles/<entry_id>/add/ /lists/uploads/<upload_id>/delete/
/pin/ /password/ /accounts/ /accounts/<account_id>/ /sign-in/ /sign-out/ /setup/<token>/
/desk/ /desk/rule/ /desk/undo/<batch>/ /desk/reports/<report_id>/ /desk/history/ /status/
/films/<film_id>/play/ /servers/ /servers/new/ /servers/webhook-password/ /servers/<connection_id>/
/servers/<connection_id>/edit/ /servers/<connection_id>/delete/ /servers/links/<link_id>/
/servers/links/<link_id>/delete/ /status/exports/<export_id>/forget/ /webhook/
/api/ /api/docs /api/openapi.json /api/films /api/films/<film_id> /api/films/<film_id>/verdict
/api/films/<film_id>/poster /api/films/<film_id>/similar /api/recommendations /api/ratings /api/watchlist
/api/ratings/<film_id> /api/flags /api/flags/<flag_id>
""".split()  # noqa: SIM905

GLOSSARY = Path(__file__).parents[3] / "docs" / "glossary.md"
RESTRICTED_STRINGS = ["Zombie", "Quagmire", "Nowhere", "Grimgenre", "fuck", "Flaggedline"]
"""The titles of an over-limit, a denied and an unscreened film, a genre of one of them, and flagged text."""


def iterate_routes(patterns=None, prefix="/"):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + re.sub(r"<\w+:", "<", str(pattern.pattern))
        yield from (
            iterate_routes(pattern.url_patterns, route) if isinstance(pattern, URLResolver) else [route]
        )


def test_route_list_is_complete():
    assert set(iterate_routes()) == set(ROUTES)


@pytest.fixture
def films_by_title(index_library, library, parent, child):
    poster = io.BytesIO()
    Image.effect_mandelbrot((60, 90), (-2, -1, 1, 1), 50).save(poster, "JPEG")
    media = {"poster.jpg": poster.getvalue(), "trailer.mp4": SAMPLE_TRAILER.read_bytes()}
    restricted_nfo = build_nfo("R").replace("Animation", "Grimgenre")
    make_film_directory(
        library,
        "Zombie (2020)",
        media | {"film.srt": build_srt(CLEAN_LINES, [PROFANE_LINE]), "movie.nfo": restricted_nfo},
    )
    make_film_directory(
        library, "Meadow (2020)", media | {"film.srt": build_srt(CLEAN_LINES), "movie.nfo": build_nfo()}
    )
    make_clean_film(library, "Quagmire (2020)")
    make_film_directory(library, "Nowhere (2020)", {})
    make_series_directory(
        library,
        "Hedgerow (2020)",
        {"S01E01 - Harvest.srt": (), "S02E01 - Zombie Night.srt": [PROFANE_LINE]},
    )
    index_library()
    films = {film.title: film for film in Film.objects.exclude(directory=None)}
    Override.objects.create(profile=child.profile, film=films["Quagmire"], allowed=False)
    for film in (films["Zombie"], films["Meadow"]):
        trailer = film.sources.get(source_type="trailer")
        flag = FindingRecord.objects.create(
            source=trailer, category="violence", label="gun", score=0.6, text="Flaggedline"
        )
        Thumbnail.objects.create(finding=flag, jpeg=poster.getvalue())
        flag.frames.create(rank=1, jpeg=poster.getvalue())
    for profile in (parent.profile, child.profile):
        for title, mark in (("Zombie", "watchlist"), ("Quagmire", "seen"), ("Nowhere", "unwanted")):
            UserFeedback.objects.create(profile=profile, film=films[title], stars=5, timestamp=1, mark=mark)
    parent.account.checklists.create(name="Zombie").entries.create(text="Zombie", film=films["Zombie"])
    Report.objects.create(film=films["Zombie"], verdict="", text="Zombie")
    AuditLogEntry.objects.create(
        batch=uuid.UUID(int=1), film=films["Zombie"], subject="Zombie", after="dismissed"
    )
    return films


def expand_route(route, film, parent, child):
    values = {
        "film_id": [film.pk],
        "thumbnail_id": Thumbnail.objects.values_list("pk", flat=True),
        "finding_id": FindingRecord.objects.values_list("pk", flat=True),
        "flag_id": FindingRecord.objects.values_list("pk", flat=True),
        "source_id": Source.objects.values_list("pk", flat=True),
        "profile_id": [parent.profile.pk, child.profile.pk],
        "account_id": [parent.account.pk],
        "report_id": Report.objects.values_list("pk", flat=True),
        "batch": [uuid.UUID(int=1)],
        "still_id": Still.objects.values_list("pk", flat=True),
        "checklist_id": Checklist.objects.values_list("pk", flat=True),
        "entry_id": ChecklistEntry.objects.values_list("pk", flat=True),
        "upload_id": [1],
        "rank": [1],
        "ident_id": [1],
        "connection_id": [1],
        "link_id": [1],
        "export_id": [1],
        "match_id": [1],
        "library_id": Library.objects.values_list("pk", flat=True),
        "name": [uuid.UUID(int=1)],
        "token": ["none"],
        "file_name": ["backup.zip"],
    }
    expanded_urls = [route]
    for name in re.findall(r"<(\w+)>", route):
        expanded_urls = [
            template.replace(f"<{name}>", str(value)) for template in expanded_urls for value in values[name]
        ]
    return expanded_urls


def capture_moderation_state():
    models = (Override, ChecklistEntry, FindingRecord, AuditLogEntry, Library)
    return [list(model.objects.order_by("pk").values()) for model in models]


def test_no_route_shows_or_changes_anything_withheld(films_by_title, parent, child):
    allowed_poster = f"/posters/{Thumbnail.objects.get(poster__film=films_by_title['Meadow']).pk}.jpg"
    queries = [
        "",
        "?q=zombi&owned=0&show=scenes",
        "?q=2020",
        "?type=episode",
        f"?as={parent.profile.pk}",
        "?as=adult",
        f"?with={parent.profile.pk}",
    ]
    form = {"word": "allow", "ruling": "dismissed", "stars": "5", "name": "Child", "violence": "0"}
    before = capture_moderation_state()
    for http_client in (child, Client(), create_token_client(child.profile)):
        for route in ROUTES:
            for url in {
                url for film in films_by_title.values() for url in expand_route(route, film, parent, child)
            }:
                responses = [
                    http_client.get(url + query) for query in (queries if "<" not in route else queries[::5])
                ]
                responses += [
                    http_client.post(url, form),
                    http_client.put(url, form, content_type="application/json"),
                ]
                for response in responses:
                    assert response.status_code < 500, url
                    assert not response.streaming, url
                    assert "private" in response["Cache-Control"], url
                    if response["Content-Type"].startswith("image/"):
                        assert url in (allowed_poster, f"/api/films/{films_by_title['Meadow'].pk}/poster")
                    else:
                        assert not [
                            restricted_text
                            for restricted_text in RESTRICTED_STRINGS
                            if restricted_text in response.text
                        ], url
    assert capture_moderation_state() == before
    # Positive control: an admin does receive every restricted string.
    admin_output = "".join(
        create_token_client(parent.profile).get(url).text for url in ("/api/films?owned=1", "/api/flags")
    )
    assert all(restricted_text in admin_output for restricted_text in RESTRICTED_STRINGS)


def test_counts_and_direct_links_do_not_reveal_withheld_films(films_by_title, child, client):
    for http_client in (child, client):
        assert set(get_listed_titles(http_client, "/recommended/")) == {"Meadow", "Hedgerow"}
        assert {count for _, _, count in http_client.get("/recommended/").context["tabs"]} <= {0, 2}
        series_page = http_client.get(films_by_title["Hedgerow"].get_absolute_url()).text
        assert "1 episode" in series_page
        assert not re.search("Season 2|2 episodes|Some episodes", series_page)
        assert http_client.get("/not-recommended/").context["page"].paginator.count == 0
        assert http_client.get("/search/?q=zombie").context["not_owned_count"] == 0
        withheld, absent = (http_client.get(f"/films/{pk}/") for pk in (films_by_title["Zombie"].pk, 10**9))
        assert (withheld.status_code, withheld.text) == (404, absent.text)
    assert client.get("/api/films?owned=true").json()["count"] == 2


def test_child_can_play_a_trailer_only_without_active_findings(films_by_title, child):
    trailer = films_by_title["Meadow"].sources.get(source_type="trailer")
    assert child.get(f"/trailers/{trailer.pk}").status_code == 404
    trailer.findings.update(review_status="dismissed")
    assert child.get(f"/trailers/{trailer.pk}").status_code == 200


def test_an_allowed_film_shows_the_child_no_evidence_and_the_visitor_nothing(films_by_title, child, client):
    film = films_by_title["Zombie"]
    Override.objects.create(profile=child.profile, film=film, allowed=True)
    page = "".join(
        child.get(film.get_absolute_url() + suffix, follow=True).text for suffix in ("?show=scenes", "how/")
    )
    assert "Zombie" in page
    assert not re.search("fuck|Flaggedline|<video|/frames/", page)
    assert client.get(film.get_absolute_url()).status_code == 404


def read_technical_terms():
    """Return the terms that the glossary bars from the site."""
    section = GLOSSARY.read_text().split("## Plain words on the site")[1].split("\n## ")[0]
    _, _, *cells = re.findall(r"(?m)^\| ?([^|]+)", section)
    return [term.strip() for cell in cells for term in cell.split(",")]


def test_pages_use_plain_words(films_by_title, parent, child):
    pattern = re.compile(rf"\b(?:{'|'.join(read_technical_terms())})s?\b", re.IGNORECASE)
    assert pattern.search("Above the ceiling")
    parent.post(f"/profiles/{child.profile.pk}/", {"pin": PIN, "reload": "1"})
    urls = {
        url + query
        for route in ROUTES
        if not route.startswith("/api/") and not route.endswith("/how/")
        for film in films_by_title.values()
        for url in expand_route(route, film, parent, child)
        for query in ("", f"?as={child.profile.pk}&show=scenes")
    }
    titles = filter(pattern.search, Film.objects.values_list("title", flat=True))
    title_pattern = re.compile("|".join(re.escape(escape(title)) for title in titles))
    terms_by_url = {}
    for url in urls:
        response = parent.get(url)
        if response["Content-Type"].startswith("text/html"):
            html = title_pattern.sub("", response.text)
            labels = re.findall(r'(?:aria-label|title|alt|placeholder)="([^"]*)"', html)
            if terms := set(pattern.findall(" ".join([re.sub("<[^>]*>", " ", html), *labels]))):
                terms_by_url[url] = terms
    assert terms_by_url == {}
