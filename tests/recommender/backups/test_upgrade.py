"""A database from each release upgrades without data loss."""

import shutil
import subprocess
import sys

from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    SAMPLE_TRAILER,
    build_srt,
    make_clean_film,
    make_film_directory,
)
from tests.support.installation import MANAGE_SCRIPT

EXPECTED_ROWS_BY_QUERY = {
    "SELECT review_status, text FROM recommender_findingrecord WHERE review_status <> 'open'": [
        ("dismissed", PROFANE_LINE)
    ],
    "SELECT film_id FROM recommender_auditlogentry WHERE finding_id IS NOT NULL": [(1,)],
    "SELECT film_id, stars FROM recommender_userfeedback": [(1, 4.5)],
    "SELECT film_id, allowed FROM recommender_override": [(1, False)],
}


def test_decisions_ratings_and_pending_jobs_survive_the_upgrade_and_are_in_its_backup(install, library):
    directory = make_clean_film(library, extra=[PROFANE_LINE])
    shutil.copy(SAMPLE_TRAILER, directory / "Meadow (2020).mp4")
    install.data_dir.mkdir()
    install.env["MATINEE_WHISPER"] = "off"
    command = [sys.executable, "-m", "tests.support.first_release", directory]
    subprocess.run(command, env=install.env, cwd=MANAGE_SCRIPT.parent, check=True)

    # Run only a worker, with scans disabled, so that nothing requeues the pending job.
    with install.start_command("worker", MATINEE_RESCAN_MINUTES="0") as worker:
        install.wait_until(lambda: "Backed up" in worker.log)
        install.wait_until(lambda: any(install.data_dir.glob("workers/*.lock")))
        install.wait_until_idle()
    assert install.execute_sql("SELECT status FROM recommender_source WHERE source_type = 'feature'") != [
        ("",)
    ]

    # The catalogue's rows would dominate the time of the backup that precedes the restore.
    install.execute_sql("DELETE FROM recommender_film WHERE is_in_catalogue AND directory IS NULL")
    install.run_checked("reindex")
    (film,) = [film for film in install.export_films() if film["owned"]]
    assert (film["id"], film["title"], film["levels"]["sex"]) == (1, "Meadow", 1)
    assert {sql: install.execute_sql(sql) for sql in EXPECTED_ROWS_BY_QUERY} == EXPECTED_ROWS_BY_QUERY

    (backup,) = install.data_dir.glob("backups/*-before-upgrade.zip")
    install.execute_sql("DELETE FROM recommender_userfeedback")
    install.run_checked("restore", backup)
    assert {sql: install.execute_sql(sql) for sql in EXPECTED_ROWS_BY_QUERY} == EXPECTED_ROWS_BY_QUERY
    assert install.execute_sql("SELECT stage, crash_count FROM recommender_job ORDER BY 1") == [
        ("levels", 0),
        ("scan", 0),
        ("video", 0),
    ]


def test_the_second_releases_certificates_set_levels_and_stored_cues_survive(install, library):
    directory = make_film_directory(library, "Meadow (2020)", {"film.en.srt": build_srt(CLEAN_LINES)})
    install.data_dir.mkdir()
    command = [sys.executable, "-m", "tests.support.second_release", directory]
    subprocess.run(command, env=install.env, cwd=MANAGE_SCRIPT.parent, check=True)

    (film,) = install.export_films()
    assert (film["status"], film["levels"]) == ("unscreened", None)
    install.run_checked("reindex")
    (film,) = [film for film in install.export_films() if film["owned"]]
    # The NFO that gave the certificate had been deleted before the upgrade.
    assert (film["id"], film["certificate"], film["levels"]["sex"]) == (1, "R", 1)
    assert install.execute_sql("SELECT file_certificate FROM recommender_film WHERE id IN (2, 3)") == [
        ("",),
        ("",),
    ]
    script = (
        "from recommender.services.results import load_cues;"
        "print(load_cues(Source.objects.get(film=2))[0].text)"
    )
    assert install.run_checked("shell", "--verbosity=0", "--command", script).strip() == PROFANE_LINE
