"""The `reindex` command, and review decisions across repeated screenings."""

from pathlib import Path

import pytest
from django.core.management import CommandError
from tqdm import tqdm

from classifiers.core.types import ContentCategory, Finding, ScreeningResult, ScreeningStatus, SourceType
from recommender.models import Film, FindingRecord, Job, Score, Source
from recommender.services.results import store_screening_result
from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    SAMPLE_TRAILER,
    build_srt,
    make_clean_film,
    make_film_directory,
)

pytestmark = pytest.mark.django_db


def get_offensive_findings():
    return FindingRecord.objects.filter(label="offensive")


def test_only_stale_sources_are_screened_again(index_library, run_command, library):
    directory = make_clean_film(library)
    make_clean_film(library, "Other (2020)", extra=[PROFANE_LINE])
    assert "Brought 2 films" in index_library()
    untouched = get_offensive_findings().get()
    assert "Everything is up to date" in run_command("reindex")
    (directory / "film.en.srt").write_text(build_srt(CLEAN_LINES, [PROFANE_LINE, PROFANE_LINE]))
    assert "Brought 1 film" in run_command("reindex")
    assert get_offensive_findings().count() == 3
    assert untouched in get_offensive_findings()


def test_progress_total_includes_the_jobs_that_other_jobs_queue(run_command, library, monkeypatch):
    for index in range(3):
        make_clean_film(library, f"Film {index} (2020)", extra=[PROFANE_LINE])
    run_command("import_library", library)
    displayed_counts, pending_counts = [], []

    class RecordingBar(tqdm):
        def update(self, n=1):
            super().update(n)
            if n:
                displayed_counts.append(self.total - self.n)
                pending_counts.append(Job.objects.count())

    monkeypatch.setattr("recommender.management.base.tqdm", RecordingBar)
    run_command("reindex")
    # The first update is for the scan, which has its own bar.
    assert len(pending_counts[1:]) > pending_counts[0]
    assert displayed_counts[1:] == pending_counts[1:]


def test_new_model_reruns_only_its_own_stage(index_library, run_command, library):
    make_clean_film(library, extra=[PROFANE_LINE])
    index_library()
    finding = get_offensive_findings().get()
    Score.objects.filter(film=finding.source.film).update(version="older")
    run_command("reindex")
    assert not Score.objects.filter(version="older").exists()
    assert get_offensive_findings().get() == finding
    Source.objects.update(screened_version="older")
    run_command("reindex", "--stage", "video")
    assert get_offensive_findings().get() == finding
    run_command("reindex", "--stage", "text")
    assert get_offensive_findings().get() != finding


def test_invalid_file_is_reported_and_other_films_continue(index_library, library):
    make_film_directory(library, "Bad (2020)", {"trailer.mp4": ""})
    make_clean_film(library)
    assert "Bad (2020): trailer.mp4: " in index_library()
    statuses = dict(Score.objects.exclude(film__directory=None).values_list("film__title", "status"))
    assert statuses == {"Bad": "failed", "Meadow": "screened"}


def test_queue_option_defers_the_work_to_workers(run_command, library):
    make_clean_film(library)
    run_command("import_library", library)
    assert "Queued 2 jobs" in run_command("reindex", "--queue")
    assert Source.objects.get().status == ""


def test_an_unknown_movie_is_refused(run_command):
    with pytest.raises(CommandError, match="no film 'Nothing like it'"):
        run_command("reindex", "--movie", "Nothing like it")


def test_review_decisions_survive_rescreening_and_file_deletion(index_library, run_command, library):
    directory = make_clean_film(library, extra=[PROFANE_LINE, PROFANE_LINE])
    index_library()
    get_offensive_findings().filter(start=530).update(review_status="dismissed")
    get_offensive_findings().filter(start=535).update(review_status="confirmed")
    run_command("reindex", "--movie", directory)
    assert [finding.review_status for finding in get_offensive_findings()] == ["dismissed", "confirmed"]
    (directory / "film.en.srt").unlink()
    run_command("reindex")
    assert [finding.review_status for finding in get_offensive_findings()] == ["dismissed", "confirmed"]
    assert Source.objects.get().status == "partial"


@pytest.mark.parametrize(("fingerprint", "review_status"), [("same", "dismissed"), ("1 1 True", "open")])
def test_a_dismissed_shot_stays_dismissed_only_in_the_same_video(
    index_library, library, fingerprint, review_status
):
    make_film_directory(library, "A (2020)", {"trailer.mp4": SAMPLE_TRAILER.read_bytes()})
    index_library()
    source = Source.objects.get()

    def store_gun_finding(start):
        gun = Finding(ContentCategory.VIOLENCE, "gun", 0.9, start, start + 2)
        store_screening_result(
            source,
            ScreeningResult(SourceType.TRAILER, ScreeningStatus.WHOLE, "", (gun,), 3, 5, 0, source.features),
            "new",
        )

    store_gun_finding(1.0)
    FindingRecord.objects.update(review_status="dismissed")
    source.fingerprint = source.fingerprint if fingerprint == "same" else fingerprint
    store_gun_finding(1.2)
    assert FindingRecord.objects.get().review_status == review_status


def test_unusual_characters_in_a_flagged_cue_are_stored(index_library, library):
    make_clean_film(library, extra=["Fuck\0 off \U0001f595 \u202e"])
    index_library()
    assert get_offensive_findings().get().text.startswith("Fuck")


def get_language_level():
    return Source.objects.get().film.score.estimate["levels"]["language"]


def test_old_dismissal_does_not_cancel_new_profanity(index_library, library):
    directory = make_clean_film(library, extra=[PROFANE_LINE])
    index_library()
    get_offensive_findings().update(review_status="dismissed")
    (directory / "film.en.srt").write_text(build_srt(CLEAN_LINES, ["Fuck you, I hate you."]))
    index_library()
    assert get_language_level() >= 5


def test_a_dismissal_follows_its_line_into_a_renamed_and_retimed_file(index_library, library):
    directory = make_clean_film(library, extra=[PROFANE_LINE])
    index_library()
    get_offensive_findings().update(review_status="dismissed")
    (directory / "film.en.srt").unlink()
    (directory / "better.srt").write_text(build_srt(CLEAN_LINES, ["Hello.", PROFANE_LINE, PROFANE_LINE]))
    index_library()
    assert [(finding.start, finding.review_status) for finding in get_offensive_findings()] == [
        (535, "dismissed"),
        (540, "open"),
    ]


@pytest.mark.parametrize(
    "damage",
    [Path.unlink, lambda path: path.write_text(""), lambda path: path.write_text(path.read_text()[:2000])],
    ids=["lost", "emptied", "cut short"],
)
def test_findings_survive_the_loss_of_their_file(index_library, library, damage):
    directory = make_clean_film(library, extra=[PROFANE_LINE])
    index_library()
    damage(directory / "film.en.srt")
    assert "findings are kept" in index_library()
    assert get_language_level() >= 5
    (directory / "film.en.srt").write_text(build_srt(CLEAN_LINES))
    index_library()
    assert get_language_level() < 3


def test_result_for_an_outdated_runtime_is_not_stored(run_command, library):
    make_clean_film(library)
    run_command("import_library", library)
    source = Source.objects.select_related("film").get()
    Film.objects.filter(pk=source.film_id).update(runtime=10_000)
    store_screening_result(source, ScreeningResult(SourceType.SUBTITLES, ScreeningStatus.WHOLE), "any")
    assert Source.objects.get().status == ""
