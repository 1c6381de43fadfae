"""Bulk decisions and Check a list, in Chromium, against `serve` and a worker."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.recommender.views.test_browser import CHROMIUM, check_accessibility, click_button, click_link
from tests.support.clients import PASSWORD
from tests.support.films import CLEAN_LINES, PROFANE_LINE, build_srt, make_clean_film
from tests.support.installation import Installation

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")]

TIMEOUT_MS = 60_000
SETUP_SCRIPT = f"""
from tests.support.catalogue import delete_catalogue_rows
from django.core.management import call_command
call_command("import_library", {{library!r}})
delete_catalogue_rows(["thelionking"])
account = User.objects.create_user("parent", password={PASSWORD!r})
account.profiles.create(name="Parent", preset="adult")
account.profiles.create(name="Ann", preset="child")
"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """A page that is signed in to an account with one child. The library has two films."""
    root = tmp_path_factory.mktemp("decisions")
    make_clean_film(root / "library")
    make_clean_film(root / "library", "Rude (2020)", extra=[PROFANE_LINE])
    install = Installation(root / "data")
    install.run_checked("shell", "--command", SETUP_SCRIPT.format(library=str(root / "library")))
    expect.set_options(timeout=TIMEOUT_MS)
    with (
        install.start_command("worker", "--queues", "text"),
        install.serve_site("--no-workers") as (base_url, _),
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(base_url=base_url)
        page.set_default_timeout(TIMEOUT_MS)
        page.goto("/sign-in/")
        page.get_by_label("Username").fill("parent")
        page.get_by_label("Password").fill(PASSWORD)
        click_button(page, "Sign in")
        install.wait_until_idle()
        yield page


def test_titles_are_blocked_in_bulk_and_restored_without_a_reload(page):
    page.goto("/decide/")
    page.evaluate("window.isSamePage = true")
    page.get_by_label("Tick all").check()
    check_accessibility(page)
    click_button(page, "Block")
    expect(page.locator("#undo-description")).to_contain_text("Blocked")
    expect(page.locator(".titles > li")).to_have_count(0)
    click_button(page, "Undo")
    click_button(page, "Accept the verdicts on Meadow")
    expect(page.locator(".titles h2")).to_have_text(["Rude"])
    assert page.evaluate("window.isSamePage")


def test_a_list_is_resolved_screened_live_and_printed(page):
    page.goto("/lists/")
    page.get_by_label("Paste the titles").fill("• The Lion King\n• Zzyzx Garden")
    page.get_by_label("Who is it for?").select_option("age-13")
    click_button(page, "Check the list")
    page.get_by_role("button", name="The Lion King 1994").click()
    expect(page.locator(".unresolved h2")).to_have_text(["Zzyzx Garden"])
    click_link(page, "Add it with subtitles")
    page.get_by_label("Certificate").fill("G")
    subtitles = {"name": "film.srt", "mimeType": "text/plain", "buffer": build_srt(CLEAN_LINES).encode()}
    page.get_by_label("English subtitles").set_input_files(subtitles)
    click_button(page, "Add and screen")
    expect(page.locator("td.verdict")).to_have_text(["Recommended", "Recommended"])
    check_accessibility(page)
    page.emulate_media(media="print")
    expect(page.get_by_text("Signature")).to_be_visible()
    expect(page.get_by_role("button", name="Print")).to_be_hidden()
