"""The first run, and the settings pages for libraries, status and backups."""

import random

import pytest
from django.contrib.auth.hashers import check_password
from django.contrib.sessions.models import Session
from django.utils import timezone
from filelock import FileLock

from recommender.backups.archive import get_backup_directory, list_backups
from recommender.jobs import claim_job, release_job
from recommender.models import Job, Library, Pin, Profile, Score, SetupState, Stage
from recommender.queries.progress import filter_scores_with_problems, list_file_problems
from recommender.tasks.stages import run_job
from recommender.verdicts.file_checks import UNREAD_SOURCE_SUFFIX
from recommender.views import backups
from recommender.views.accounts import get_setup_url_path
from recommender.views.status import STAGE_LABELS
from tests.support.clients import PASSWORD, PIN
from tests.support.films import make_clean_film

pytestmark = pytest.mark.django_db

CHILD_FORM = {"name": "Ann", "month_of_birth": 12, "year_of_birth": timezone.localdate().year - 8}


@pytest.fixture
def new_admin(client):
    client.post(get_setup_url_path(), {"username": "parent", "password1": PASSWORD, "password2": PASSWORD})
    return client


def run_next_job(stage):
    run_job(claim_job(Job.objects.filter(stage=stage), "owner"), lambda fraction: None)


def test_a_child_is_added_once_locked_and_with_a_pin(new_admin):
    url = "/welcome/children/"
    for form in (CHILD_FORM, {"name": "Ann", "new_pin": PIN, "advance": ""}, CHILD_FORM | {"new_pin": "12"}):
        assert new_admin.post(url, form).context["form"].errors
    assert not Pin.objects.exists()
    assert [new_admin.post(url, CHILD_FORM | {"new_pin": PIN}).url for _ in range(2)] == [url] * 2
    stale_form = CHILD_FORM | {"name": "Ben", "new_pin": "0000", "advance": ""}
    assert "A PIN was already set" in new_admin.post(url, stale_form, follow=True).text
    assert [(child.name, child.age) for child in Profile.objects.filter(locked=True)] == [
        ("Ann", 7),
        ("Ben", 7),
    ]
    assert check_password(PIN, Pin.objects.get().digest)


def test_the_first_run_resumes_at_the_furthest_step_until_it_is_finished(new_admin):
    assert new_admin.get("/welcome/").url == "/welcome/children/"
    for step in ("children", "libraries", "children"):
        new_admin.post(f"/welcome/{step}/", {"advance": ""})
    assert new_admin.get("/welcome/").url == "/welcome/server/"
    assert all("Continue setting up" in new_admin.get(url).text for url in ("/", "/servers/new/"))
    new_admin.post("/welcome/")
    assert not SetupState.objects.exists()
    assert "Continue setting up" not in new_admin.get("/").text


def test_only_a_directory_within_the_roots_is_listed_or_added(parent, library, settings):
    settings.LIBRARY_ROOTS = [make_clean_film(library)]
    outside_path = f"{settings.LIBRARY_ROOTS[0]}/.."
    assert "directory" not in parent.get("/libraries/", {"directory": outside_path}).context
    assert parent.post("/libraries/new/", {"directory": outside_path}).status_code == 400
    assert not Library.objects.exists()


def test_an_added_library_is_scanned_by_a_job_and_its_waiting_films_are_no_problem(parent, library, settings):
    settings.LIBRARY_ROOTS = [library]
    for name in ("Meadow (2020)", "Hedgerow (2021)"):
        make_clean_film(library, name)
    for _ in range(2):
        parent.post("/libraries/new/", {"directory": library})
    assert not Library.objects.get().films.exists()
    assert "0 found so far" in parent.get("/status/").text
    run_next_job(Stage.SCAN)
    page = parent.get("/status/").text
    assert "0 of 2 titles" in page and "No problems" in page and "nothing to judge by" not in page
    run_next_job(Stage.TEXT)
    job = claim_job(Job.objects.filter(stage=Stage.TEXT), "owner")
    page = parent.get("/status/").text
    assert (
        "1 of 2 titles" in page and f'subtitles: <a href="{job.film.get_absolute_url()}">{job.film}' in page
    )
    release_job(job, "the share is not mounted")
    page = parent.get("/status/").text
    assert "1 of 2 titles" in page and "the share is not mounted" in page


def test_the_problem_query_agrees_with_the_problem_list(index_library, library):
    make_clean_film(library)
    index_library()
    generator = random.Random(0)
    messages = ["a.srt: cut off", f"Größe, 1.srt{UNREAD_SOURCE_SUFFIX}", f"b[1].mkv{UNREAD_SOURCE_SUFFIX}"]
    for _ in range(30):
        score = Score(problems=generator.choices(messages, k=generator.randint(0, 3)))
        Score.objects.update(problems=score.problems)
        assert filter_scores_with_problems().exists() == bool(list_file_problems(score)), score.problems


def test_every_stage_has_a_label():
    assert set(STAGE_LABELS) == set(Stage)


def test_backup_operations_require_the_password_and_a_listed_file(parent, settings, tmp_path):
    settings.DATA_DIR = tmp_path
    directory = get_backup_directory()
    (directory / "old.zip").write_bytes(b"not a zip")
    (tmp_path / "private.zip").write_bytes(b"private")
    (directory / "link.zip").symlink_to(tmp_path / "private.zip")
    for url in ("", "old.zip/download/", "old.zip/delete/", "old.zip/restore/"):
        assert "That is not your password" in parent.post(f"/backups/{url}", {"password": PIN}).text
    assert [backup.path.name for backup in parent.get("/backups/").context["backups"]] == ["old.zip"]
    form = {"password": PASSWORD}
    assert parent.post("/backups/old.zip/download/", form).getvalue() == b"not a zip"
    for name in ("link.zip", "..", "private.zip"):
        assert parent.post(f"/backups/{name}/download/", form).url == "/backups/"
    assert "is damaged" in parent.post("/backups/old.zip/restore/", form, follow=True).text
    assert [parent.post("/backups/old.zip/delete/", form).url for _ in range(2)] == ["/backups/"] * 2
    assert not (directory / "old.zip").exists()


def test_a_restore_that_waited_for_another_does_not_run(parent, settings, tmp_path, monkeypatch):
    settings.DATA_DIR = tmp_path
    (get_backup_directory() / "old.zip").write_bytes(b"not a zip")

    def finish_other_restore(path):
        Session.objects.all().delete()
        return FileLock(path)

    monkeypatch.setattr(backups, "FileLock", finish_other_restore)
    response = parent.post("/backups/old.zip/restore/", {"password": PASSWORD}, follow=True)
    assert "was already running has finished" in response.text


def test_a_copied_backup_is_listed_with_the_time_in_its_name(settings, tmp_path):
    settings.DATA_DIR = tmp_path
    for name in ("matinee-20200102-030405.zip", "99999999-999999.zip"):
        (get_backup_directory() / name).touch()
    assert [backup.created_at.year for backup in list_backups()] == [timezone.now().year, 2020]
