"""The commands as real processes, with a real worker and broker."""

import json
import re
import shutil
import subprocess
import sys
from urllib.request import urlopen

import pytest

from tests.support.films import PROFANE_LINE, SAMPLE_TRAILER, make_clean_film, make_series_directory


def test_files_reach_the_pages_through_a_real_worker(install, library):
    shutil.copy(SAMPLE_TRAILER, make_clean_film(library))
    with install.serve_site(library) as (address, _):

        def fetch_page(path):
            return urlopen(address + path).read().decode()

        film = fetch_page(re.search(r'href="/(films/\d+/)', fetch_page(""))[1])
        assert "<h1>Meadow</h1>" in film
        assert '<video id="source-' in film

        make_clean_film(library, "Hedgerow (2020)")
        make_clean_film(library, "Rude (2020)", extra=[PROFANE_LINE])
        assert install.run_command("import_library", library).returncode == 0
        install.wait_until(lambda: "being screened" not in fetch_page(""))
        assert "Hedgerow" in fetch_page("")
        assert "Rude" not in fetch_page("")
    assert (install.data_dir / "secret-key").stat().st_mode & 0o077 == 0


def test_registered_libraries_are_rescanned_periodically(small_install, library):
    install = small_install
    make_clean_film(library)
    install.run_checked("import_library", library)
    make_clean_film(library, "Hedgerow (2020)")
    with install.serve_site(MATINEE_RESCAN_MINUTES="0.05") as (address, _):
        install.wait_until(lambda: "Hedgerow" in urlopen(address).read().decode(), interval_seconds=1)
        make_clean_film(library, "Pasture (2020)")
        install.wait_until(lambda: "Pasture" in urlopen(address).read().decode(), interval_seconds=1)


def test_a_process_pool_gives_the_results_of_one_process(small_install, library, run_screen):
    episodes = {f"S01E0{number}.srt": [PROFANE_LINE] * (number % 2) for number in range(1, 7)}
    directory = make_series_directory(library, "Hedgerow (2020)", episodes)
    script = f"""
from django.core.management import call_command
from recommender.management import base
base.MIN_TRACKS_PER_PROCESS = 1
call_command("screen", "--json", {str(directory)!r})
call_command("import_library", {str(library)!r})
call_command("reindex")
"""
    result = small_install.run_command("shell", "--verbosity=0", "--command", script, MATINEE_THREADS="2")
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    assert json.loads(result.stdout.partition("\n")[0]) == run_screen(directory)
    sql = "SELECT count(*) FROM recommender_findingrecord WHERE label = 'offensive'"
    assert small_install.execute_sql(sql) == [(3,)]
    assert small_install.execute_sql("SELECT * FROM recommender_job") == []


def test_missing_library_directory_is_an_error(install, tmp_path):
    result = install.run_command("serve", "--port", "0", tmp_path / "flims")
    assert result.returncode == 1
    assert "flims" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_site_never_imports_torch(install, library):
    make_clean_film(library)
    script = """
import sys, django
django.setup()
from recommender import urls
from recommender.management.commands import serve
from django.core.management import call_command
from recommender.models import Film
from recommender.catalogue.scores import rescore_film
from recommender.services.screening import queue_jobs_for_stale_results
call_command("import_library", sys.argv[1], stdout=sys.stderr)
queue_jobs_for_stale_results(Film.objects.all())
rescore_film(Film.objects.exclude(directory=None).get().pk)
print(sorted({"torch", "transformers", "onnxruntime", "av"} & set(sys.modules)))
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, library], env=install.env, text=True) == "[]\n"
    )


@pytest.mark.parametrize("name", ["DATABASE_URL", "CELERY_BROKER_URL"])
def test_invalid_url_setting_is_reported_without_its_password(install, name):
    result = install.run_command("export", **{name: "nonsense://user:hunter2@host"})
    assert result.returncode == 1
    assert f"{name} must look like" in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("minutes", ["hourly", "-1", "nan", "1e99"])
def test_invalid_rescan_interval_is_reported(install, minutes):
    assert (
        "must be a number of minutes" in install.run_command("export", MATINEE_RESCAN_MINUTES=minutes).stderr
    )


def test_the_deployment_check_is_clean_behind_https(install):
    result = install.run_command("check", "--deploy", "--fail-level", "WARNING", MATINEE_HTTPS="1")
    assert (result.returncode, result.stdout.strip()) == (
        0,
        "System check identified no issues (0 silenced).",
    )
