"""The first run and a backup's round trip, in Chromium, against `serve`."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.recommender.views.test_browser import CHROMIUM, check_accessibility, click_button, click_link
from tests.support.clients import PASSWORD, PIN

pytestmark = [pytest.mark.browser, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")]

TIMEOUT_MS = 120_000


def submit_with_password(page, button_name):
    for field in page.locator("main [type=password]").all():
        field.fill(PASSWORD)
    click_button(page, button_name)


def complete_first_run(page, install):
    page.get_by_label("Username").fill("parent")
    submit_with_password(page, "Create")
    page.get_by_label("Name").fill("Ann")
    page.get_by_label("Month of birth").select_option("1")
    page.get_by_label("Year of birth").select_option(index=8)
    page.get_by_label("New PIN").fill(PIN)
    click_button(page, "Continue")
    click_link(page, "Home")
    click_link(page, "Continue setting up")
    click_link(page, "library")
    check_accessibility(page)
    click_button(page, "Add this folder")
    click_button(page, "Continue")
    click_button(page, "Skip this step")
    expect(page.get_by_text("0 found so far")).to_be_visible()
    assert install.execute_sql("SELECT COUNT(*) FROM recommender_library") == [(1,)]
    install.execute_sql("UPDATE recommender_job SET owner = 'worker', progress = 0.4 WHERE stage = 'scan'")
    expect(page.get_by_text("Looking for films, 40% done")).to_be_visible(timeout=TIMEOUT_MS)
    click_button(page, "Finish, and see the films")


def back_up_and_restore(page, install):
    click_link(page, "Settings")
    click_link(page, "Backups")
    submit_with_password(page, "Back up now")
    click_link(page, "Download")
    with page.expect_download() as download:
        submit_with_password(page, "Download")
    assert zipfile.ZipFile(download.value.path()).namelist() == ["matinee.sqlite3"]
    install.execute_sql("UPDATE recommender_profile SET name = 'Changed' WHERE locked")
    click_link(page, "Back to the backups")
    click_link(page, "Restore")
    submit_with_password(page, "Restore the backup")
    expect(page.get_by_role("status")).to_contain_text("The backup is restored", timeout=TIMEOUT_MS)
    assert install.execute_sql("SELECT name FROM recommender_profile WHERE locked") == [("Ann",)]


def restore_backup_without_admin(page, install):
    (backup_path,) = install.data_dir.glob("backups/*-before-restore.zip")
    with zipfile.ZipFile(backup_path) as archive:
        database_path = archive.extract("matinee.sqlite3", backup_path.parent)
    with closing(sqlite3.connect(database_path, autocommit=True)) as database:
        database.execute("UPDATE auth_user SET is_active = false")
    Path(database_path).replace(backup_path)
    page.get_by_label("Username").fill("parent")
    submit_with_password(page, "Sign in")
    page.goto(urljoin(page.url, f"/backups/{backup_path.name}/restore/"))
    submit_with_password(page, "Restore the backup")
    expect(page.get_by_role("status")).to_contain_text("has no admin account", timeout=TIMEOUT_MS)


def test_first_run_and_backup_round_trip(install, library):
    with (
        install.serve_site("--no-workers", MATINEE_LIBRARY_ROOTS=str(library.parent)) as (_, setup_link),
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(setup_link)
        complete_first_run(page, install)
        back_up_and_restore(page, install)
        restore_backup_without_admin(page, install)
