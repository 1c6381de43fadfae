"""The review desk in Chromium: fast key presses, in-place updates and the clip player."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.recommender.views.test_browser import CHROMIUM, check_accessibility
from tests.support.films import SAMPLE_TRAILER, make_clean_film

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")]

TIMEOUT_MS = 60_000
SETUP_SCRIPT = """
from django.core.management import call_command
from django.test import Client
from recommender.catalogue.scores import rescore_film
from recommender.services.triage import triage_film
call_command("import_library", {library!r})
call_command("reindex", "--stage", "text")
admin = User.objects.create_user("parent", is_staff=True)
Profile.objects.create(account=admin, name="Parent", preset="adult")
Profile.objects.create(account=admin, name="Sam", preset="child", locked=True)
film = Film.objects.exclude(directory=None).get()
fields = dict(fingerprint="1", screened_fingerprint="1", status="whole", duration=900)
video = film.sources.create(source_type="trailer", path={video!r}, **fields)
for start in range(0, 50, 10):
    video.findings.create(category="violence", label="gun", score=0.6, start=start, end=start + 1)
rescore_film(film.pk)
triage_film(film.pk)
client = Client()
client.force_login(admin)
print(client.cookies["sessionid"].value)
"""


def test_fast_key_presses_are_applied_in_order_and_in_place(install, library):
    make_clean_film(library)
    script = SETUP_SCRIPT.format(library=str(library), video=str(SAMPLE_TRAILER))
    session_id = install.run_checked("shell", "--verbosity=0", "--command", script).split()[-1]
    with install.serve_site("--no-workers") as (address, _), sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=CHROMIUM).new_page(), []
        page.on("pageerror", errors.append)
        page.context.add_cookies([{"name": "sessionid", "value": session_id, "url": address}])
        page.goto(f"{address}desk/")
        expect(
            page.get_by_text("Confirming any one of these 4 scenes would hide it from Sam.")
        ).to_be_visible()
        check_accessibility(page)

        page.keyboard.type("jp")
        expect(page.get_by_role("dialog")).to_contain_text("Cutting the clip", timeout=TIMEOUT_MS)
        page.evaluate("window.isSameDocument = true")
        page.keyboard.type("dddu")
        toasts = page.locator("#toasts")
        expect(toasts).to_contain_text("Undone: Dismissed the scene at 0:20–0:21", timeout=TIMEOUT_MS)
        expect(page.locator(".scene-row .time")).to_have_text(["0:20–0:21", "0:30–0:31", "0:40–0:41"])
        expect(page.locator(".scene-row:focus")).to_contain_text("0:30–0:31")
        assert page.evaluate("window.isSameDocument")

        page.keyboard.press("l")
        page.wait_for_url("**/desk/films/*/")
        page.keyboard.type("ac")
        expect(toasts).to_contain_text("Confirmed 3 scenes in Meadow", timeout=TIMEOUT_MS)
        page.get_by_role("button", name="Undo all 3").click()
        expect(page.locator(".scene-row")).to_have_count(3, timeout=TIMEOUT_MS)
        assert errors == []
