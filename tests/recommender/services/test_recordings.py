"""The segment command, and recordings in the catalogue."""

import io
import json
import shutil
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from PIL import Image

from classifiers.core.types import SourceType
from classifiers.programmes.types import ADVERT_BREAK
from recommender.models import (
    CatalogueState,
    Film,
    FindingRecord,
    Ident,
    Job,
    Segment,
    SegmentationRun,
    Source,
    Stage,
)
from recommender.queries.findings import annotate_finding_sources, list_skippable_breaks
from recommender.services.recordings import get_segmentation_run_version, get_stale_recordings, segment_film
from tests.support.recordings import (
    BOUNDARY_SECONDS,
    RECORDING_SECONDS,
    draw_channel_logo,
    write_tv_recording,
)
from tests.support.videos import make_black_frames, make_shot_frames, write_video


@pytest.fixture(scope="module")
def broadcast(tmp_path_factory):
    return write_tv_recording(
        tmp_path_factory.mktemp("tv") / "Evening (2020).ts", audio_seconds=RECORDING_SECONDS
    )


@pytest.fixture
def source(db, tmp_path, broadcast):
    """The video of a recording in the catalogue."""
    path = shutil.copy(broadcast, tmp_path)
    film = Film.objects.create(title="Evening", search_key="evening", directory=path, is_recording=True)
    return Source.objects.create(film=film, source_type=SourceType.FEATURE, path=path, fingerprint="first")


def run_segment(*arguments):
    output, errors = io.StringIO(), io.StringIO()
    call_command("segment", *map(str, arguments), "--json", stdout=output, stderr=errors)
    return [json.loads(line) for line in output.getvalue().splitlines()], errors.getvalue()


def upload_ident(http_client, picture, name="one.png"):
    file = io.BytesIO(picture if isinstance(picture, bytes) else b"")
    if isinstance(picture, Image.Image):
        picture.save(file, "PNG")
    return http_client.post("/desk/idents/", {"picture": SimpleUploadedFile(name, file.getvalue())})


def store_segments(source, *segments):
    split = SegmentationRun.objects.create(
        source=source, fingerprint=source.fingerprint, version=get_segmentation_run_version()
    )
    for start, end, kind, confidence in segments:
        Segment.objects.create(
            segmentation_run=split, start=start, end=end, segment_type=kind, confidence=confidence
        )
    CatalogueState.increment_score_revision()


def test_path_is_segmented_without_a_database(broadcast, tmp_path):
    draw_channel_logo(size=(400, 300)).save(tmp_path / "one.jpg")
    draw_channel_logo().rotate(90).save(tmp_path / "other.png")
    (first, second), errors = run_segment(
        broadcast, "--ident", tmp_path / "one.jpg", "--ident", tmp_path / "other.png"
    )
    assert (first["start"], first["kind"], second["kind"]) == (0, "cartoons", "weather")
    assert first["end"] == second["start"] == pytest.approx(BOUNDARY_SECONDS, abs=0.2)
    assert second["end"] == pytest.approx(RECORDING_SECONDS, abs=0.2)
    assert [(match["name"], round(match["start"])) for match in second["idents"]] == [
        ("one.jpg", BOUNDARY_SECONDS)
    ]
    assert errors == "The ident other.png does not appear in the recording.\n"


def test_papers_methods_segment_the_recording(broadcast, monkeypatch):
    monkeypatch.setenv("MATINEE_PROGRAMMES_SHOTS", "background")
    monkeypatch.setenv("MATINEE_PROGRAMMES_CONTENT", "top-k")
    first, second = run_segment(broadcast)[0]
    assert (first["kind"], second["kind"]) == ("cartoons", "weather")
    assert second["start"] == pytest.approx(BOUNDARY_SECONDS, abs=2.2)


def test_silent_single_shot_is_one_segment(tmp_path):
    (tmp_path / "Short (2020)").mkdir()
    write_video(tmp_path / "Short (2020)" / "Short (2020).mp4", make_shot_frames(0, 1))
    ((only_segment,), _) = run_segment(tmp_path / "Short (2020)")
    assert (only_segment["start"], only_segment["end"], only_segment["kind"]) == (0, 1, "cartoons")


def test_truncated_recording_is_segmented_up_to_the_truncation(broadcast, tmp_path):
    (tmp_path / "cut.ts").write_bytes(broadcast.read_bytes()[:40_001])
    (only_segment,), errors = run_segment(tmp_path / "cut.ts")
    assert 0 < only_segment["end"] < BOUNDARY_SECONDS and "cut short" in errors


def test_invalid_input_is_reported(broadcast, tmp_path, monkeypatch):
    (tmp_path / "text.png").write_text("hello")
    Image.new("RGB", (64, 64), "white").save(tmp_path / "white.png")
    for arguments, expected_message in [
        ([tmp_path / "gone.ts"], "gone.ts: there is no such file"),
        ([tmp_path / "text.png"], "text.png: it is not a video"),
        ([write_video(tmp_path / "black.mp4", make_black_frames(1))], "black throughout"),
        ([broadcast, "--ident", tmp_path / "gone.png"], "gone.png cannot be used: there is no such file"),
        ([broadcast, "--ident", tmp_path / "text.png"], "text.png cannot be used: it is not a picture"),
        ([broadcast, "--ident", tmp_path / "white.png"], "white.png cannot be used: it is blank"),
    ]:
        with pytest.raises(CommandError, match=expected_message):
            run_segment(*arguments)
    monkeypatch.setenv("MATINEE_PROGRAMMES_CONTENT", "best")
    with pytest.raises(CommandError, match="transformer or top-k"):
        run_segment(broadcast)


def test_uploading_an_ident_queues_segmentation(parent, source):
    store_segments(source, (0, RECORDING_SECONDS, "fiction", 1))
    assert not get_stale_recordings()
    assert upload_ident(parent, draw_channel_logo(size=(1920, 1080)), "<b>One.png").status_code == 302
    assert Image.open(io.BytesIO(Ident.objects.get().png)).size == (384, 216)
    assert Job.objects.filter(stage=Stage.SEGMENT, film=source.film).exists()

    segment_film(source.film_id)
    assert not get_stale_recordings()
    lines, _ = run_segment(source.film_id)
    assert [(line["kind"], len(line["idents"])) for line in lines] == [("cartoons", 0), ("weather", 1)]
    assert "&lt;b&gt;One" in parent.get("/desk/idents/").text

    parent.post(f"/desk/idents/{Ident.objects.get().pk}/delete/")
    assert not Ident.objects.exists() and list(get_stale_recordings()) == [source.film]


def test_invalid_ident_upload_is_reported(parent):
    upload_ident(parent, draw_channel_logo())
    for picture, expected_message in [
        (b"hello", "not a picture"),
        (bytes(20_000_001), "over the limit of 20 MB"),
        (Image.new("RGB", (64, 64)), "blank"),
        (draw_channel_logo(), "already there"),
    ]:
        response = upload_ident(parent, picture)
        assert response.status_code == 400 and expected_message in response.text
    assert Ident.objects.count() == 1


def test_only_admins_change_idents_and_recordings(child, source):
    assert upload_ident(child, draw_channel_logo()).status_code == 403
    assert child.post(f"/films/{source.film_id}/recording/", {"recording": "no"}).status_code == 403


def test_missing_file_keeps_its_segments_and_invalid_file_is_not_retried(source, run_command):
    store_segments(source, (0, RECORDING_SECONDS, "fiction", 1))
    SegmentationRun.objects.update(version="older")
    shutil.move(source.path, f"{source.path}.away")
    with pytest.raises(CommandError, match="not found"):
        run_command("segment", source.film_id)
    assert Segment.objects.count() == 1
    Path(source.path).write_text("not a video")
    segment_film(source.film_id)
    assert "not a video" in SegmentationRun.objects.get().problem and not get_stale_recordings()


def test_only_confident_breaks_of_an_unchanged_file_are_skipped(parent, source):
    store_segments(
        source,
        (0, 60, "fiction", 1),
        (60, 90, ADVERT_BREAK, 0.9),
        (90, 120, ADVERT_BREAK, 0.6),
        (120, 2000, ADVERT_BREAK, 1),
    )
    assert list_skippable_breaks(source) == [(60, 90)]
    for choice, breaks in (("no", []), ("yes", [(60, 90)])):
        parent.post(f"/films/{source.film_id}/recording/", {"recording": choice})
        assert list_skippable_breaks(source) == breaks
    Source.objects.update(fingerprint="adverts cut out")
    assert list_skippable_breaks(source) == []


def test_video_that_is_one_break_is_not_skipped(source):
    store_segments(source, (0, 120, ADVERT_BREAK, 1))
    assert list_skippable_breaks(source) == []


def test_flags_in_a_break_are_marked(source):
    store_segments(source, (0, 60, "fiction", 1), (60, 90, ADVERT_BREAK, 0.9))
    other_sources = {
        kind: source.film.sources.create(source_type=kind, path=kind)
        for kind in (SourceType.SUBTITLES, SourceType.TRAILER)
    }
    for finding_source, start in [
        (source, 10),
        (source, 70),
        (other_sources[SourceType.SUBTITLES], 71),
        (other_sources[SourceType.TRAILER], 72),
    ]:
        finding_source.findings.create(
            category="violence", label="gun", score=0.9, start=start, end=start + 1
        )
    assert [bool(flag.in_break) for flag in annotate_finding_sources(FindingRecord.objects.all())] == [
        False,
        True,
        True,
        False,
    ]


def test_the_page_shows_programmes_and_breaks(parent, films):
    film = films[0]
    url = f"{film.get_absolute_url()}how/"
    source = film.sources.create(source_type=SourceType.FEATURE, path="tv.ts", fingerprint="first")
    assert "This was recorded from TV" in parent.get(url).text
    parent.post(f"/films/{film.pk}/recording/", {"recording": "yes"})
    assert "waiting to be split" in parent.get(url).text
    store_segments(source, (0, 60, "news_bulletins", 1), (60, 90, ADVERT_BREAK, 0.9))
    source.findings.create(category="violence", label="gun", score=0.9, start=70, end=71)
    page = parent.get(url).text + parent.get(film.get_absolute_url(), {"show": "scenes"}).text
    assert all(
        phrase in page for phrase in ("News bulletins", "Advert break", "In the skip list", "In an advert")
    )
