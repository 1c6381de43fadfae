from dataclasses import replace

import pytest
from django.utils.html import escape
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.types import (
    FRAME_FLAGS_KEY,
    LABEL_CATEGORIES,
    Finding,
    FindingFrame,
    ReviewStatus,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from recommender.audit import undo_batch
from recommender.models import AuditLogEntry, Film, FindingRecord, Source
from recommender.moderation import review_findings
from recommender.services.findings import decide_scene_status
from recommender.services.results import store_screening_result
from tests.support.films import make_clean_film

OPEN, CONFIRMED, DISMISSED = ReviewStatus


def make_shot(label, start, end, review_status=OPEN):
    return Finding(LABEL_CATEGORIES[label], label, 0.7, start, end, review_status=review_status)


def make_scene(labels, start, end):
    frames = tuple(FindingFrame(start + index, b"frame %d" % index) for index in range(3))
    return replace(make_shot(labels[0], start, end), labels=labels, frames=frames, thumbnail=frames[0].jpeg)


FIGHT = make_scene(("fight", "gun"), 10, 30)


@pytest.mark.parametrize(
    ("earlier_findings", "expected"),
    [
        ([], OPEN),
        ([make_shot("gun", 12, 13, DISMISSED), make_shot("fight", 20, 21, DISMISSED)], DISMISSED),
        ([make_shot("gun", 5, 25, DISMISSED)], DISMISSED),
        ([replace(make_shot("gun", 5, 25, DISMISSED), label="scene")], DISMISSED),
        ([make_shot("gun", 12, 13, DISMISSED)], OPEN),
        ([make_shot("fire", 5, 25, DISMISSED)], OPEN),
        ([make_shot("gun", 30, 31, DISMISSED)], OPEN),
        ([make_shot("nudity", 10, 30, DISMISSED)], OPEN),
        ([make_shot("gun", 12, 13, DISMISSED), make_shot("blood", 20, 21)], OPEN),
        ([make_shot("gun", 10, 30, DISMISSED), make_shot("blood", 29, 35, CONFIRMED)], CONFIRMED),
        ([make_shot("nudity", 10, 30, CONFIRMED)], OPEN),
    ],
)
def test_scene_inherits_the_decisions_that_overlap_it(earlier_findings, expected):
    assert decide_scene_status(FIGHT, earlier_findings) == expected


shot_strategy = st.builds(
    lambda label, start, seconds, status: make_shot(label, start, start + seconds, status),
    st.sampled_from(sorted(LABEL_CATEGORIES)),
    st.integers(0, 40),
    st.integers(1, 20),
    st.sampled_from(ReviewStatus),
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(shot_strategy, max_size=4), shot_strategy.filter(lambda shot: shot.review_status != DISMISSED)
)
def test_an_undismissed_finding_never_makes_a_scene_more_lenient(earlier_findings, shot):
    severity = [DISMISSED, OPEN, CONFIRMED].index
    before, after = (
        decide_scene_status(FIGHT, item) for item in (earlier_findings, [*earlier_findings, shot])
    )
    assert severity(after) >= severity(before)


@pytest.fixture
def store_findings(index_library, library):
    """Return a function that stores findings for the video of a film with subtitles."""
    directory = make_clean_film(library)
    index_library()
    film = Film.objects.get(directory=directory)
    source = Source.objects.create(
        film=film, source_type=SourceType.FEATURE, path=directory / "film.mkv", fingerprint="1 1"
    )

    def store_result(*findings, status=ScreeningStatus.WHOLE, duration=600):
        features = {FRAME_FLAGS_KEY: []} if any(finding.labels for finding in findings) else {}
        result = ScreeningResult(SourceType.FEATURE, status, "", findings, 9, duration, 0, features)
        store_screening_result(Source.objects.get(pk=source.pk), result, "version")
        return list(source.findings.all())

    return store_result


def test_dismissed_shots_merge_into_their_scene_and_can_still_be_undone(store_findings, parent):
    records = store_findings(make_shot("gun", 12, 13), make_shot("fight", 20, 22))
    review_findings({records[0].pk: OPEN}, DISMISSED, parent.account)
    batch = review_findings({records[1].pk: OPEN}, DISMISSED, parent.account).entries[0].batch
    for _ in range(2):
        (record,) = store_findings(FIGHT)
        assert (record.review_status, record.labels, record.start, record.end) == (
            DISMISSED,
            ["fight", "gun"],
            10,
            30,
        )
    assert bytes(record.thumbnail.jpeg) == b"frame 0" and record.frames.count() == 2
    assert set(AuditLogEntry.objects.values_list("finding", flat=True)) == {record.pk}
    assert undo_batch(batch, parent.account).done == 1
    assert FindingRecord.objects.get(pk=record.pk).review_status == OPEN


def test_confirmed_shot_keeps_its_floor_and_extent_in_every_scene_that_it_overlaps(store_findings, parent):
    records = store_findings(make_shot("blood", 28, 42), make_shot("gun", 300, 301))
    review_findings({record.pk: OPEN for record in records}, CONFIRMED, parent.account)
    records = store_findings(FIGHT, make_scene(("fight",), 40, 50), make_scene(("fight",), 100, 110))
    assert [(item.start, item.end, item.review_status, item.label_text) for item in records] == [
        (10, 42, CONFIRMED, "fight, gun, blood"),
        (28, 50, CONFIRMED, "fight, blood"),
        (100, 110, OPEN, "fight"),
        (300, 301, CONFIRMED, "gun"),
    ]
    assert records[0].source.film.score.estimate["levels"]["violence"] >= 6


def test_confirmed_scene_of_an_earlier_version_keeps_its_floor(store_findings, parent):
    (record,) = store_findings(replace(make_shot("fight", 10, 30), label="scene"))
    review_findings({record.pk: OPEN}, CONFIRMED, parent.account)
    records = store_findings(make_scene(("fire",), 12, 28))
    assert [(item.label, item.review_status) for item in records] == [
        ("scene", CONFIRMED),
        ("fire", CONFIRMED),
    ]
    assert records[0].source.film.score.estimate["levels"]["violence"] >= 5


def test_truncated_video_keeps_the_findings_after_its_end(store_findings):
    store_findings(make_shot("blood", 50, 52), make_shot("gun", 300, 301))
    records = store_findings(FIGHT, status=ScreeningStatus.PARTIAL, duration=100)
    assert [record.label for record in records] == ["fight", "gun"]


def test_film_page_shows_a_scene_with_its_frames_and_lines(store_findings, parent):
    (record,) = store_findings(make_scene(("fight",), 32, 44))
    assert [start for start, _ in record.lines] == [30, 35, 40]
    page = parent.get(record.source.film.get_absolute_url(), {"show": "scenes"}).text
    assert "0:32–0:44 · 70% likely" in page and escape(record.lines[0][1]) in page
    assert parent.get(f"/frames/{record.pk}/2.jpg").content == b"frame 2"
    assert parent.get(f"/frames/{record.pk}/3.jpg").status_code == 404
