"""Forms in Chromium: double clicks, two tabs, and input that must survive another button."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.recommender.views.test_browser import CHROMIUM, check_accessibility, click_button, click_link
from tests.support.clients import PASSWORD, PIN
from tests.support.installation import Installation

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")]

LATENCY_MS = 200
TIMEOUT_MS = 180_000
"""Password hashing takes tens of seconds on a loaded machine."""


def set_latency(page, latency_ms):
    conditions = {"offline": False, "latency": latency_ms, "downloadThroughput": -1, "uploadThroughput": -1}
    devtools = page.context.new_cdp_session(page)
    devtools.send("Network.enable")
    devtools.send("Network.emulateNetworkConditions", conditions)


def double_tap(page, name):
    """Click twice, the second time while the first request is in flight."""
    button = page.get_by_role("button", name=name, exact=True)
    with page.expect_navigation():
        button.evaluate("(button, delay) => { button.click(); setTimeout(() => button.click(), delay) }", 100)


def fill_new_account(page, username):
    page.get_by_label("Username").fill(username)
    for field in page.locator("[type=password]").all():
        field.fill(PASSWORD)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A running install whose admin was created by a double tap, with a PIN and two locked profiles."""
    install = Installation(tmp_path_factory.mktemp("forms") / "data", MATINEE_TRUSTED_PROXIES="127.0.0.1")
    expect.set_options(timeout=TIMEOUT_MS)
    with install.serve_site("--no-workers") as (install.address, setup_link), sync_playwright() as playwright:
        install.browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = install.browser.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(setup_link)
        set_latency(page, LATENCY_MS)
        fill_new_account(page, "parent")
        double_tap(page, "Create")
        page.goto(f"{install.address}pin/")
        page.get_by_label("Your password").fill(PASSWORD)
        page.get_by_label("New PIN").fill(PIN)
        double_tap(page, "Save")
        for name in ("Ann", "Ben"):
            page.goto(f"{install.address}profiles/new/")
            page.get_by_label("Name").fill(name)
            page.get_by_label("Young:").check()
            double_tap(page, "Save")
        page.close()
        yield install
    expect.set_options(timeout=None)


@pytest.fixture
def page(site):
    """A new browser context, signed in as the admin."""
    with site.browser.new_context(base_url=site.address) as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.goto("/sign-in/")
        fill_new_account(page, "parent")
        double_tap(page, "Sign in")
        yield page


def test_a_double_tap_switches_profile_and_back_shows_no_earlier_page(page):
    click_link(page, "Review desk")
    click_link(page, "Profiles")
    set_latency(page, LATENCY_MS)
    double_tap(page, "Ann")
    expect(page.locator(".who")).to_contain_text("Ann")
    page.go_back()
    expect(page.locator(".who")).to_contain_text("Ann")
    double_tap(page, "parent")
    page.locator("#pin").fill(PIN)
    double_tap(page, "Continue")
    expect(page.locator(".who")).to_contain_text("parent")


def test_a_double_tap_adds_one_account_and_one_token(page, site):
    set_latency(page, LATENCY_MS)
    page.goto("/accounts/")
    page.get_by_text("Add an account").click()
    fill_new_account(page, "neighbour")
    double_tap(page, "Add")
    expect(page.get_by_role("status")).to_contain_text("neighbour can now sign in.")
    click_link(page, "Switch off")
    check_accessibility(page)
    page.get_by_label("Your password").fill(PASSWORD)
    double_tap(page, "Switch off")
    expect(page.get_by_role("status")).to_contain_text("neighbour is switched off.")
    click_link(page, "Settings")
    click_link(page, "Edit parent")
    click_link(page, "API tokens")
    page.get_by_label("Name").fill("Script")
    double_tap(page, "Make a token")
    expect(page.locator(".secret")).to_be_visible()
    page.reload()
    expect(page.locator(".secret")).to_have_count(0)
    assert site.execute_sql("SELECT COUNT(*) FROM recommender_token") == [(1,)]


def test_concurrent_submissions_add_one_account(page, site):
    page.goto("/accounts/")
    page.get_by_text("Add an account").click()
    fill_new_account(page, "concurrent")
    form = page.locator("main form").last.evaluate("form => Object.fromEntries(new FormData(form))")
    cookies = {cookie["name"]: cookie["value"] for cookie in page.context.cookies()}

    def submit_form(url):
        return httpx2.post(url, data=form, cookies=cookies, trust_env=False, timeout=120).status_code

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(submit_form, [page.url] * 2)) == [302, 302]
    assert site.execute_sql("SELECT COUNT(*) FROM auth_user WHERE username = 'concurrent'") == [(1,)]


def test_two_tabs_each_open_their_own_profile_after_the_pin(page):
    tabs = {"Ann": page, "Ben": page.context.new_page()}
    for name, tab in tabs.items():
        tab.goto("/settings/")
        click_link(tab, f"Edit {name}")
    for name, tab in tabs.items():
        tab.locator("#pin").fill(PIN)
        click_button(tab, "Continue")
        expect(tab.locator("#id_name")).to_have_value(name)
        expect(tab.get_by_label("Lock this profile")).to_be_checked()


def test_favourites_survive_a_search(page, site):
    page.goto("/favourites/")
    for index in range(2):
        page.get_by_role("checkbox").nth(index).check()
    page.get_by_label("Look for").fill("grease")
    page.get_by_label("Look for").press("Enter")
    page.wait_for_url("**/favourites/?q=grease*")
    page.get_by_role("checkbox", name="Grease").first.check()
    check_accessibility(page)
    double_tap(page, "Save my favourites")
    assert site.execute_sql("SELECT stars FROM recommender_userfeedback") == [(5,)] * 3


def test_the_server_passes_a_trusted_proxys_header_to_the_throttle(site):
    def sign_in(client_address, password):
        with httpx2.Client(base_url=site.address, trust_env=False, timeout=120) as client:
            token = client.get("/sign-in/").cookies["csrftoken"]
            form = {"username": "parent", "password": password, "csrfmiddlewaretoken": token}
            return client.post(
                "/sign-in/", data=form, headers={"X-Forwarded-For": client_address}
            ).status_code

    assert [sign_in("192.0.2.1", password) for password in [*"12345", PASSWORD]] == [200] * 6
    assert sign_in("192.0.2.2", PASSWORD) == 302
