"""The job queue: leases, crashes, preemption and scheduling."""

import errno
import os
import shutil
from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from classifiers.core.errors import MatineeError, ScreeningPaused
from classifiers.core.types import SourceType
from recommender.jobs import (
    claim_job,
    filter_owned_job,
    finish_job,
    queue_jobs,
    reclaim_orphaned_jobs,
    register_job_owner,
    release_owner_jobs,
)
from recommender.models import Crash, Film, Job, JobQueue, Scan, Source, Stage
from recommender.models.jobs import MAX_CRASHES
from recommender.services.screening import get_checkpoint_directory
from recommender.tasks import stages
from recommender.tasks.stages import (
    JobMonitor,
    is_transient_error,
    queue_scan_if_due,
    run_job,
    run_scheduled_scan,
)
from tests.support.films import (
    CLEAN_LINES,
    SAMPLE_TRAILER,
    SPANISH_LINES,
    build_srt,
    make_clean_film,
    make_film_directory,
)

pytestmark = pytest.mark.django_db

FEATURE_LENGTH = "<movie><runtime>93</runtime></movie>"


def claim_next_job(owner="worker"):
    return claim_job(Job.objects.all(), owner)


@pytest.fixture
def film():
    film = Film.objects.first()
    queue_jobs([film.pk], Stage.LEVELS)
    return film


def test_leased_job_is_not_claimable_until_its_lease_expires(film):
    first = claim_next_job("first")
    assert claim_next_job("second") is None
    Job.objects.update(leased_until=timezone.now() - timedelta(seconds=1))
    assert claim_next_job("second") == first
    finish_job(first)
    assert Job.objects.get().owner == "second"


def test_request_during_a_run_requeues_the_job(film):
    job = claim_next_job()
    queue_jobs([film.pk], Stage.LEVELS)
    finish_job(job)
    assert claim_next_job() == job


def test_a_living_owner_keeps_its_job(film):
    with register_job_owner() as owner:
        claim_next_job(owner)
        reclaim_orphaned_jobs()
        assert Job.objects.get().owner == owner
    assert Job.objects.get().owner == ""


def test_text_stage_is_claimed_before_video_regardless_of_queue_order(film):
    for stage in (Stage.SPEECH, Stage.FEATURE, Stage.PREVIEW, Stage.TEXT):
        queue_jobs([film.pk], stage)
    order = [Stage(job.stage) for job in iter(claim_next_job, None)]
    assert order == [Stage.TEXT, Stage.LEVELS, Stage.PREVIEW, Stage.FEATURE, Stage.SPEECH]
    assert [stage.queue for stage in order] == [JobQueue.TEXT] * 2 + [JobQueue.VIDEO] * 3


def test_repeatedly_crashing_job_requires_a_manual_retry(film, run_command, parent):
    for _ in range(MAX_CRASHES):
        release_owner_jobs(claim_next_job().owner, "bus error")
    queue_jobs([film.pk], Stage.LEVELS)
    run_scheduled_scan()
    assert claim_next_job() is None
    assert "it stopped the screening 3 times (bus error)" in parent.get("/status/").text
    parent.post("/status/")
    assert claim_next_job().film == film


def test_quarantined_file_is_listed_and_screened_again_once_replaced(
    index_library, run_command, library, parent
):
    directory = make_clean_film(library)
    (directory / "reviews.csv").write_text("text\nA sweet and gentle film.\n")
    run_command("import_library", library)

    def simulate_crash():
        for _ in range(MAX_CRASHES):
            filter_owned_job(job := claim_next_job()).update(
                current_source_id=Source.objects.get(source_type=SourceType.SUBTITLES).pk
            )
            release_owner_jobs(job.owner, "bus error")
        index_library()
        return dict(Source.objects.values_list("source_type", "status"))

    assert simulate_crash() == {"subtitles": "failed", "reviews": "whole"}
    page = parent.get("/status/").text.partition("Files set aside")[2]
    assert "film.en.srt: screening it crashed 3 times (bus error)" in page

    parent.post("/status/", {"crashed": ""})
    assert not Crash.objects.exists()
    assert simulate_crash()["subtitles"] == "failed"
    (directory / "film.en.srt").write_text(build_srt(CLEAN_LINES, ["Hello."]))
    index_library()
    assert Source.objects.get(source_type=SourceType.SUBTITLES).status == "whole"
    assert not Crash.objects.exists()


def test_file_on_a_disconnected_share_stays_unscreened(run_command, index_library, library):
    make_clean_film(library)
    run_command("import_library", library)
    unmounted_path = library.rename(library.with_name("away"))
    run_job(claim_next_job(), print)
    assert "is its disk mounted?" in Job.objects.get(stage=Stage.TEXT).error
    unmounted_path.rename(library)
    run_scheduled_scan()
    run_job(claim_next_job(), print)
    assert Source.objects.get().status == "whole"


def test_wrapped_disk_full_error_is_transient():
    with pytest.raises(MatineeError) as exception_info:
        raise MatineeError("Cannot write it.") from OSError(errno.ENOSPC, "No space left on device")
    assert is_transient_error(exception_info.value)
    assert not is_transient_error(OSError(errno.EACCES, "Permission denied"))


@pytest.mark.parametrize(
    ("running", "waiting", "queues", "is_preempted"),
    [
        (Stage.FEATURE, Stage.TEXT, set(JobQueue), True),
        (Stage.FEATURE, Stage.TEXT, {JobQueue.VIDEO}, False),
        (Stage.FEATURE, Stage.PREVIEW, {JobQueue.VIDEO}, True),
        (Stage.FEATURE, Stage.SPEECH, set(JobQueue), False),
        (Stage.SPEECH, Stage.TRACKS, {JobQueue.VIDEO}, True),
        (Stage.SEGMENT, Stage.PREVIEW, {JobQueue.VIDEO}, True),
        (Stage.SEGMENT, Stage.MODERATION, set(JobQueue), False),
    ],
)
def test_long_job_is_preempted_by_a_waiting_job(monkeypatch, running, waiting, queues, is_preempted):
    monkeypatch.setattr(stages, "POLL_INTERVAL_SECONDS", 0)
    film = Film.objects.first()
    queue_jobs([film.pk], running)
    monitor = JobMonitor(claim_next_job(), [stage for stage in Stage if stage.queue in queues])
    queue_jobs([film.pk], waiting)
    monitor(0.25)
    try:
        monitor(0.5)
    except ScreeningPaused:
        assert is_preempted
    else:
        assert not is_preempted
    assert Job.objects.get(stage=running).progress == 0.5


def test_checkpoint_is_kept_until_the_file_is_screened_or_replaced(run_command, library):
    video = shutil.copy(SAMPLE_TRAILER, make_clean_film(library) / "Meadow (2020).mp4")
    run_command("import_library", library)

    def raise_paused(fraction):
        raise ScreeningPaused

    def interrupt_screening():
        run_job(claim_job(Job.objects.filter(stage=Stage.FEATURE), "worker"), raise_paused)
        directory = get_checkpoint_directory(Source.objects.get(source_type=SourceType.FEATURE))
        run_scheduled_scan()
        assert directory.exists()
        assert Job.objects.filter(stage=Stage.FEATURE, owner="", error="", attempts=0).exists()
        return directory

    first = interrupt_screening()
    os.utime(video, (0, 0))
    run_scheduled_scan()
    assert not first.exists()
    second = interrupt_screening()
    run_command("reindex", "--stage=feature")
    assert not second.exists()
    assert Film.objects.get(directory__isnull=False).runtime == pytest.approx(5, abs=0.5)


def test_speech_is_queued_only_while_the_film_has_no_english_subtitles(run_command, library):
    directory = make_film_directory(
        library, "A (2020)", {"A (2020).en.srt": build_srt(CLEAN_LINES), "movie.nfo": FEATURE_LENGTH}
    )
    shutil.copy(SAMPLE_TRAILER, directory / "A (2020).mp4")

    def is_queued():
        run_command("import_library", library)
        assert not Job.objects.filter(stage=Stage.SPEECH).exists()
        run_command("reindex", "--stage=text", "--stage=levels", "--stage=tracks")
        return Job.objects.filter(stage=Stage.SPEECH).exists()

    assert not is_queued()
    (directory / "A (2020).en.srt").write_text(build_srt(SPANISH_LINES))
    assert is_queued()


def test_scan_is_queued_once_when_due(settings):
    run_scheduled_scan()
    queue_scan_if_due()
    assert not Job.objects.exists()
    Scan.objects.update(scanned_at=timezone.now() - settings.RESCAN_EVERY)
    interval, settings.RESCAN_EVERY = settings.RESCAN_EVERY, timedelta()
    queue_scan_if_due()
    assert not Job.objects.exists()
    settings.RESCAN_EVERY = interval
    queue_scan_if_due()
    queue_scan_if_due()
    assert (claim_next_job().request_count, claim_next_job()) == (0, None)


@pytest.mark.parametrize("path", ["/health", "/health/"])
def test_health_check_needs_no_authentication(settings, path):
    settings.SECURE_SSL_REDIRECT = settings.REQUIRE_SIGN_IN = True
    response = Client().get(path, headers={"Host": "web:8000"})
    assert (response.status_code, response.text, dict(response.cookies)) == (200, "ok\n", {})
