"""An end-to-end test of the home page, the film page and search, in Chromium, against `serve`."""

import shutil

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.clients import PASSWORD, PIN
from tests.support.films import PROFANE_LINE, SAMPLE_TRAILER, make_clean_film

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
TIMEOUT_MS = 60_000

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")]


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def click_link(page, name):
    page.get_by_role("link", name=name).first.click()


def check_accessibility(page):
    """Assert no serious axe-core violation and no horizontal overflow, in dark phone and light desktop
    layouts.
    """
    for scheme, width in (("dark", 375), ("light", 1280)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        violations = Axe().run(page).response["violations"]
        serious = [
            (violation["id"], violation["nodes"][0]["html"])
            for violation in violations
            if violation["impact"] in ("serious", "critical")
        ]
        assert not serious, page.url
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url


def create_household(page, setup_link):
    page.goto(setup_link)
    page.get_by_label("Username").fill("parent")
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD)
    click_button(page, "Create")
    page.get_by_label("Name").fill("Junior")
    page.get_by_label("Month of birth").select_option("1")
    page.get_by_label("Year of birth").select_option(index=9)
    page.get_by_label("New PIN").fill(PIN)
    click_button(page, "Continue")
    click_link(page, "Home")
    # A new session has no recent PIN entry.
    page.context.clear_cookies()
    page.reload()
    click_link(page, "Sign in")
    page.get_by_label("Username").fill("parent")
    page.get_by_label("Password").fill(PASSWORD)
    click_button(page, "Sign in")
    expect(page.locator("#tonight h3")).to_have_count(2)
    check_accessibility(page)


def mark_a_film_in_place(page):
    button = page.locator("#catalogue .mark").first
    button.scroll_into_view_if_needed()
    page.evaluate("window.isSamePage = true")
    top = button.bounding_box()["y"]
    button.dblclick(delay=50)
    expect(page.locator("#watchlist .card")).to_have_count(1)
    expect(button).to_have_attribute("aria-pressed", "true")
    assert page.evaluate("window.isSamePage && scrollY > 0")
    assert button.bounding_box()["y"] == pytest.approx(top, abs=2)


def read_and_allow_a_film(page):
    click_link(page, "Rude")
    page.set_viewport_size({"width": 375, "height": 800})
    for selector in ("#age", "#why", ".watchers", ".film-levels"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    expect(page.locator(".watchers")).to_contain_text("Junior no")
    expect(page.get_by_text(PROFANE_LINE)).to_have_count(0)
    page.get_by_role("button", name="Show scenes and lines").click()
    expect(page.get_by_text(PROFANE_LINE)).to_be_visible()
    check_accessibility(page)
    click_button(page, "Allow for Junior")
    page.get_by_role("dialog").get_by_label("PIN").fill(PIN)
    click_button(page, "Continue")
    expect(page.locator(".watchers")).to_contain_text("Junior yes")
    click_button(page, "Undo for Junior")
    expect(page.locator(".watchers")).to_contain_text("Junior no")
    click_link(page, "How this was decided")
    check_accessibility(page)


def enter_and_leave_child_profile(page):
    stale_page = page.context.new_page()
    stale_page.goto(page.url.partition("/films/")[0])
    click_link(page, "Profiles")
    click_button(page, "Junior")
    expect(page.locator("#tonight h3")).to_have_text(["Meadow"])
    check_accessibility(page)
    stale_page.get_by_label("Watchlist: Meadow").first.click()
    expect(stale_page.get_by_role("alert")).to_contain_text("somebody else is watching now")
    click_link(page, "Meadow")
    page.locator("video").evaluate("video => { video.muted = true; return video.play() }")
    click_link(page, "Profiles")
    click_button(page, "parent")
    page.get_by_role("textbox", name="PIN").fill(PIN)
    click_button(page, "Continue")
    expect(page.locator("#tonight h3")).to_have_count(2)


def search_with_a_typing_error(page):
    page.get_by_role("searchbox").fill("tyo story")
    page.keyboard.press("Enter")
    expect(page.locator(".card h3").first).to_have_text("Toy Story")
    page.get_by_text("Filter and sort").click()
    check_accessibility(page)
    click_link(page, "Home")


def import_ratings(page):
    click_link(page, "import your ratings")
    export = (
        b"Date,Name,Year,Letterboxd URI,Rating\n2024-01-02,Toy Story,1995,x,5\n2024-01-02,Unheard,2001,x,3\n"
    )
    page.get_by_label("Export").set_input_files(
        {"name": "ratings.csv", "mimeType": "text/csv", "buffer": export}
    )
    click_button(page, "Import")
    expect(page.get_by_text("1 added")).to_be_visible()
    expect(page.get_by_role("heading", name="Unheard (2001)")).to_be_visible()
    check_accessibility(page)


def browse_as_group(page):
    click_link(page, "Profiles")
    page.get_by_role("checkbox", name="Junior").check()
    click_button(page, "Find our film")
    expect(page.locator("#tonight h3")).to_have_text(["Meadow"])
    click_link(page, "See the near misses")
    expect(page.locator(".lens")).to_contain_text("parent + Junior")


def test_browsing_end_to_end(install, library):
    shutil.copy(SAMPLE_TRAILER, make_clean_film(library))
    make_clean_film(library, "Rude (2020)", extra=[PROFANE_LINE])
    with install.serve_site(library) as (address, setup_link), sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=CHROMIUM).new_context().new_page(), []
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith((address, "data:")) or errors.append(request.url),
        )
        page.set_default_timeout(TIMEOUT_MS)
        expect.set_options(timeout=TIMEOUT_MS)
        create_household(page, setup_link)
        mark_a_film_in_place(page)
        read_and_allow_a_film(page)
        enter_and_leave_child_profile(page)
        search_with_a_typing_error(page)
        import_ratings(page)
        browse_as_group(page)
        page.goto(address + "api/docs")
        expect(page.get_by_text("/api/recommendations")).to_be_visible()
        assert errors == []
