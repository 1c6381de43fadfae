import io
import json
import os
from pathlib import Path

import pytest
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.commands import migrate

from recommender.management.base import prepare_database
from recommender.models import Film, Pin, Profile
from tests.support.catalogue import delete_obscure_films
from tests.support.clients import PASSWORD, PIN, create_signed_in_client
from tests.support.films import PROFANE_LINE, make_clean_film, make_film_directory, make_series_directory
from tests.support.installation import Installation, create_temporary_postgresql

EMPTY_CATALOGUE_SCRIPT = """
from unittest.mock import patch
from recommender.management.base import prepare_database
with patch("recommender.importers.catalogue._upsert_entries"):
    prepare_database()
"""
HOUSEHOLD_SETUP_SCRIPT = (
    EMPTY_CATALOGUE_SCRIPT
    + """
import shutil
from django.core.management import call_command
from recommender.moderation import review_findings
from recommender.services.ratings import save_rating
from tests.support.films import SAMPLE_TRAILER
from tests.support.clients import PASSWORD
call_command("import_library", {library!r})
call_command("reindex")
admin = User.objects.create_user("parent", password=PASSWORD, is_staff=True)
findings = FindingRecord.objects.filter(label="offensive")
for finding, review_status in zip(findings, ["dismissed", "confirmed"], strict=True):
    review_findings({{finding.pk: "open"}}, review_status, admin)
Thumbnail.objects.create(finding=finding, jpeg=bytes(range(256)))
save_rating(child := Profile.objects.create(account=admin, name="Child"), finding.source.film_id, 4.5)
Override.objects.create(profile=child, film=Film.objects.get(type="series"), allowed=True)
Override.objects.create(profile=child, film=Film.objects.get(type="episode"), allowed=False)
rude_source = finding.source
Edit.objects.create(profile=child, video=rude_source, action="mute", start=1.25, end=2, note="Größe")
EditSettings.objects.create(profile=child, words=["stupid*"])
clean_copy = CleanCopy.objects.create(original=rude_source, muted_spans=[[0, 9999]], ignored_spans=[[1, 2]])
child.clean_copy_allowances.create(clean_copy=clean_copy, video=rude_source, language_limit=3)
shutil.copy(SAMPLE_TRAILER, {library!r} + "/Meadow (2020)/Meadow (2020).mp4")
call_command("reindex", "--queue", "--all", "--stage", "text")
"""
)


@pytest.fixture(scope="session")
def django_db_setup(request, django_db_blocker):
    """Create the schema without migrations and import the catalogue, as a new installation does."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(migrate.Command, "handle", lambda *_, **__: prepare_database())
        request.getfixturevalue("django_db_setup")
    with django_db_blocker.unblock():
        delete_obscure_films()


@pytest.fixture(scope="module", autouse=True)
def reuse_model_outputs(cache_inference):
    """Many tests screen the same video."""


@pytest.fixture(autouse=True)
def use_fast_password_hasher(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


@pytest.fixture
def parent(db):
    """A client signed in as the admin."""
    account = User.objects.create_user("parent", password=PASSWORD, is_staff=True)
    Pin.objects.create(account=account, digest=make_password(PIN))
    return create_signed_in_client(account)


@pytest.fixture
def child(parent):
    """A second client of the admin's account, in a locked child profile."""
    http_client = create_signed_in_client(parent.account)
    http_client.profile = Profile.objects.create(
        account=parent.account, name="Child", preset="child", locked=True
    )
    http_client.post(f"/profiles/{http_client.profile.pk}/enter/")
    return http_client


@pytest.fixture
def films(index_library, library):
    """Three films: one harmless, one with strong profanity, and one with no sources."""
    make_clean_film(library, "Méadow (2020)")
    make_clean_film(
        library, "Rude (2020)", extra=["Before.", f"{PROFANE_LINE} &lt;script&gt;"], title="&lt;b&gt;Rude"
    )
    make_film_directory(library, "Unknown (2020)", {})
    index_library()
    return [Film.objects.get(title=title, year=2020) for title in ("Méadow", "<b>Rude", "Unknown")]


@pytest.fixture
def run_command():
    """A function that runs a management command and returns its combined output."""

    def run_and_capture(*arguments):
        output = io.StringIO()
        call_command(*map(str, arguments), stdout=output, stderr=output)
        return output.getvalue()

    return run_and_capture


@pytest.fixture
def run_screen(run_command):
    """A function that runs `screen --json` and returns the parsed result."""
    return lambda *arguments: json.loads(run_command("screen", "--json", *arguments))


@pytest.fixture
def library(tmp_path):
    (tmp_path / "library").mkdir()
    return tmp_path / "library"


@pytest.fixture
def index_library(db, run_command, library):
    """A function that imports and screens the library."""
    return lambda: run_command("import_library", library) + run_command("reindex")


@pytest.fixture
def install(tmp_path):
    with create_temporary_postgresql(os.environ["DATABASE_URL"]) as url:
        yield Installation(tmp_path / "data", url)


@pytest.fixture
def small_install(install):
    """An installation whose catalogue has no rows, which makes its backups quick."""
    install.run_checked("shell", "--verbosity=0", "--command", EMPTY_CATALOGUE_SCRIPT)
    return install


@pytest.fixture(scope="session")
def household_backup(tmp_path_factory):
    """A backup of an installation with a series, decisions and a rating, whose files are all queued for
    screening.
    """
    root = tmp_path_factory.mktemp("household")
    make_clean_film(
        root / "library", "Rude (2020)", extra=[PROFANE_LINE, "Hello.", PROFANE_LINE], title="Rüde 映画"
    )
    make_clean_film(root / "library", "Hedgerow (2021)")
    make_series_directory(root / "library", "Burrow (2019)", {"S01E01 - Harvest.srt": ()})
    # The runtime makes the subtitles count as complete despite the short video, which avoids transcription.
    (make_clean_film(root / "library") / "movie.nfo").write_text("<movie><runtime>93</runtime></movie>")
    install = Installation(root / "data")
    install.run_checked(
        "shell", "--verbosity=0", "--command", HOUSEHOLD_SETUP_SCRIPT.format(library=str(root / "library"))
    )
    return Path(install.run_checked("backup").strip())
