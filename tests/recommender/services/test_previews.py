"""`make_trailer`, and previews on a film's page."""

import json
import shutil

import numpy as np
import pytest
from django.core.management import CommandError
from django.test import Client
from PIL import Image
from playwright.sync_api import sync_playwright

from recommender.library.filesystem import compute_fingerprint
from recommender.models import (
    Film,
    FindingRecord,
    Job,
    Override,
    Preview,
    Profile,
    Segment,
    SegmentationRun,
    Source,
)
from recommender.services.previews import MAX_PENDING_PREVIEWS, MAX_STORED_PREVIEWS
from recommender.services.recordings import get_segmentation_run_version
from tests.support.films import CLEAN_LINES, PROFANE_LINE, build_nfo, make_film_directory
from tests.support.subtitles import write_text_subtitles
from tests.support.timecoded_films import (
    CLOCK_HEIGHT,
    CLOCK_WIDTH,
    decode_preview,
    is_speaking,
    make_periodic_cues,
    write_timecode_video,
)
from tests.support.videos import make_pistol_frames

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
FILM_SECONDS, PROFANE_LINE_INDEX = 72, 5


def make_dialogue(count, first=0):
    return [
        PROFANE_LINE if line_index == PROFANE_LINE_INDEX else CLEAN_LINES[line_index]
        for line_index in range(first, first + count)
    ]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_timecode_video(tmp_path_factory.mktemp("clock") / "film.mkv", FILM_SECONDS)


@pytest.fixture
def film_directory(library, video):
    film_directory = make_film_directory(
        library, "Clock (2020)", {"movie.nfo": build_nfo(), "Clock (2020).mkv": video.read_bytes()}
    )
    write_text_subtitles(
        film_directory / "Clock (2020).en.srt", make_periodic_cues(make_dialogue(FILM_SECONDS // 3))
    )
    return film_directory


@pytest.fixture
def film(db, run_command, library, film_directory, settings, tmp_path):
    settings.DATA_DIR = tmp_path / "data"
    run_command("import_library", library)
    run_command("reindex", "--stage", "text")
    return Film.objects.get(title="Clock", year=2020)


@pytest.fixture
def run_make_trailer(run_command, tmp_path):
    def run_and_decode(film, seconds, *options, output=tmp_path / "out.mp4"):
        report = run_command(
            "make_trailer", film, "--seconds", seconds, "--output", output, "--json", *options
        )
        return json.loads(report), decode_preview(output)

    return run_and_decode


def create_finding(film, start, end, **fields):
    source = film.sources.get(source_type="feature")
    Source.objects.filter(pk=source.pk).update(status="whole", screened_fingerprint=source.fingerprint)
    return FindingRecord.objects.create(
        source=source, category="violence", label="gun", score=0.9, start=start, end=end, **fields
    )


def test_directory_needs_no_database_and_clips_do_not_split_cues(run_make_trailer, film_directory):
    report, decoded = run_make_trailer(film_directory, 36, "--limits", "language=3")
    assert (
        abs(decoded.duration - 36) < 1
        and decoded.is_synchronised
        and not is_speaking(np.ravel(report["clips"])).any()
    )
    assert not decoded.contains_span(15, 18) and not decoded.contains_span(54, FILM_SECONDS)


def test_trailer_only_directory_gives_a_preview_with_unchecked_speech(run_make_trailer, film_directory):
    (film_directory / "Clock (2020).mkv").rename(film_directory / "trailer.mkv")
    report, decoded = run_make_trailer(film_directory, 6)
    assert abs(decoded.duration - 6) < 1 and "The speech is unchecked" in " ".join(report["notes"])


def test_multipart_film_excludes_only_the_final_ending(run_make_trailer, library):
    film_directory = make_film_directory(library, "Long (2020)", {})
    for part in (1, 2):
        write_timecode_video(film_directory / f"Long (2020) - cd{part}.mkv", 30, start_second=30 * (part - 1))
        write_text_subtitles(
            film_directory / f"Long (2020) - cd{part}.en.srt",
            make_periodic_cues(make_dialogue(10, 12 * (2 - part) + 3)),
        )
    _, decoded = run_make_trailer(film_directory, 27, "--limits", "language=3")
    assert (
        decoded.contains_span(0, 30)
        and decoded.contains_span(30, 45)
        and not decoded.contains_span(45, 60)
        and decoded.is_synchronised
    )
    assert not decoded.contains_span(36, 39)


def test_unscreened_gun_is_excluded_unless_an_admin_dismissed_it(run_make_trailer, film, film_directory):
    gun = np.asarray(Image.fromarray(make_pistol_frames(1)[0]).resize((CLOCK_WIDTH, CLOCK_HEIGHT)))

    def insert_gun(second, picture):
        return np.vstack([picture[:8], gun[8:]]) if 6 <= second < 7 else picture

    write_timecode_video(film_directory / "Clock (2020).mkv", 21, transform_image=insert_gun)
    write_text_subtitles(film_directory / "Clock (2020).en.srt", make_periodic_cues(CLEAN_LINES[:7]))
    with pytest.raises(CommandError, match="Too little of the film can be shown within these limits"):
        run_make_trailer(film.pk, 11.5, "--limits", "violence=4")
    Source.objects.filter(source_type="feature").update(
        fingerprint=compute_fingerprint(film_directory / "Clock (2020).mkv")
    )
    create_finding(film, 5.5, 7.5, review_status="dismissed")
    assert run_make_trailer(film.pk, 11.5, "--limits", "violence=4")[1].contains_span(6, 7)


def test_stored_findings_and_advert_breaks_are_excluded(run_make_trailer, film):
    source = create_finding(film, 20, 22, review_status="confirmed").source
    Film.objects.filter(pk=film.pk).update(is_recording=True)
    split = SegmentationRun.objects.create(
        source=source, fingerprint=source.fingerprint, version=get_segmentation_run_version()
    )
    for start, end, kind in ((0, 30, "fiction"), (30, 39, "commercials"), (39, FILM_SECONDS, "fiction")):
        Segment.objects.create(segmentation_run=split, start=start, end=end, segment_type=kind, confidence=1)
    Profile.objects.create(name="Sam", preset="", violence=4, language=10, fright=10, sex=10)
    _, decoded = run_make_trailer(film.pk, 18, "--profile", "Sam")
    assert not decoded.contains_span(20, 22) and not decoded.contains_span(30, 39)


def test_a_film_far_over_the_sex_limit_gets_no_preview(run_make_trailer, film):
    Film.objects.filter(pk=film.pk).update(admin_levels={"sex": 8})
    with pytest.raises(CommandError, match="its sex level is 8, the limit is 3"):
        run_make_trailer(film.pk, 10, "--profile", "child")


@pytest.mark.parametrize(
    ("name", "seconds", "message"),
    [
        ("", 90, "too short for a preview of 90 s"),
        *(("", seconds, "not a number of seconds") for seconds in ("0", "nan", "inf", "ten")),
        ("missing.mkv", 5, "no such file"),
        ("movie.nfo", 5, "not a film's directory"),
        ("Clock (2020).en.srt", 5, "not a film's directory or a video"),
    ],
)
def test_invalid_input_is_reported_and_writes_no_file(
    run_make_trailer, film_directory, tmp_path, name, seconds, message
):
    with pytest.raises(CommandError, match=message):
        run_make_trailer(film_directory / name, seconds)
    assert [path.name for path in tmp_path.iterdir()] == ["library"]


def test_overwrite_is_required_and_never_replaces_a_source(run_make_trailer, film_directory, video):
    output, source = film_directory / "mine.mp4", film_directory / "Clock (2020).mkv"
    run_make_trailer(film_directory, 3, output=output)
    first = output.read_bytes()
    with pytest.raises(CommandError, match="exists already"):
        run_make_trailer(film_directory, 6, output=output)
    with pytest.raises(CommandError, match="too short"):
        run_make_trailer(film_directory, 90, "--overwrite", output=output)
    assert output.read_bytes() == first
    assert run_make_trailer(film_directory, 6, "--overwrite", output=output)[1].duration > 5
    with pytest.raises(CommandError, match="the film's own files"):
        run_make_trailer(source, 3, "--overwrite", output=source)
    assert source.read_bytes() == video.read_bytes()


def post_preview_request(http_client, film, seconds=30, profile=""):
    return http_client.post(f"/films/{film.pk}/preview/", {"seconds": seconds, "profile": profile})


def test_film_with_an_avoided_topic_has_no_preview(
    run_command, run_make_trailer, film, film_directory, parent
):
    (film_directory / "movie.nfo").write_text(build_nfo().replace("</movie>", "<tag>suicide</tag></movie>"))
    run_command("import_library", film_directory.parent)
    run_command("reindex", "--stage", "levels")
    profile = Profile.objects.create(
        account=parent.account, name="Sam", preset="adult", avoided_topics=["suicide"]
    )
    assert "sure to avoid suicide" in post_preview_request(parent, film, profile=profile.pk).text
    with pytest.raises(CommandError, match="sure to avoid suicide"):
        run_make_trailer(film_directory, 6, "--avoid", "suicide")
    post_preview_request(parent, film)
    assert len(parent.get(f"/films/{film.pk}/").context["previews"]) == 1
    assert parent.get(f"/films/{film.pk}/?as={profile.pk}").context["previews"] == []


def test_preview_is_served_only_within_its_limits_and_while_valid(run_command, film, parent, child):
    Profile.objects.filter(pk=child.profile.pk).update(preset="", violence=4, language=3, fright=10, sex=10)
    assert (
        post_preview_request(child, film).status_code == 403
        and post_preview_request(parent, film, seconds=9999).status_code == 400
    )
    assert (
        post_preview_request(parent, film).status_code
        == post_preview_request(parent, film, profile=child.profile.pk).status_code
        == 302
    )
    assert "Waiting for its turn" in parent.get(film.get_absolute_url()).text
    run_command("reindex", "--stage", "preview")
    limited_url, unlimited_url = (f"/previews/{preview.name}.mp4" for preview in Preview.objects.all())
    assert limited_url in parent.get(film.get_absolute_url()).text
    assert parent.get(unlimited_url, headers={"Range": "bytes=0-99"}).status_code == 206
    assert child.get(limited_url).status_code == Client().get(limited_url).status_code == 404

    Override.objects.create(profile=child.profile, film=film, allowed=True)
    page = child.get(film.get_absolute_url()).text
    assert limited_url in page and unlimited_url not in page and "Make a preview" not in page
    assert (child.head(limited_url).status_code, child.head(unlimited_url).status_code) == (200, 404)
    Profile.objects.filter(pk=child.profile.pk).update(violence=3)
    assert child.head(limited_url).status_code == 404

    create_finding(film, *Preview.objects.first().clips[0])
    assert (parent.head(limited_url).status_code, parent.head(unlimited_url).status_code) == (404, 200)
    assert "out of date" in parent.get(film.get_absolute_url()).text


def test_a_failure_is_shown_and_old_previews_are_discarded(run_command, film, parent):
    old_previews = [
        Preview.objects.create(film=film, seconds=30, status="ready", levels={"sex": 1})
        for _ in range(MAX_STORED_PREVIEWS)
    ]
    Preview.get_directory().mkdir(parents=True)
    for preview in old_previews[:2]:
        preview.path.touch()
    post_preview_request(parent, film, 120)
    run_command("reindex", "--stage", "preview")
    assert list(Preview.get_directory().iterdir()) == [old_previews[1].path] and not Job.objects.filter(
        stage="preview"
    )
    Preview.objects.filter(status="ready").delete()
    assert "The film is too short" in parent.get(film.get_absolute_url()).text
    Preview.objects.bulk_create(
        Preview(film=film, seconds=30, levels={"sex": 1}) for _ in range(MAX_PENDING_PREVIEWS)
    )
    assert "are waiting already" in post_preview_request(parent, film).text
    assert "no video" in post_preview_request(parent, Film.objects.filter(directory=None).first()).text


@pytest.mark.browser
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
def test_chromium_plays_the_preview_with_audio(run_make_trailer, video, tmp_path):
    run_make_trailer(video, 3)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as http_client:
        page = http_client.new_page()
        page.goto((tmp_path / "out.mp4").as_uri())
        playback = page.locator("video").evaluate(
            """async (video) => {
                video.muted = true;
                await video.play();
                await new Promise((resolve) => video.addEventListener("timeupdate", resolve));
                return [video.videoWidth, Math.round(video.duration), video.webkitAudioDecodedByteCount > 0];
            }"""
        )
    assert playback == [CLOCK_WIDTH, 3, True]


def test_level_set_on_another_copy_blocks_a_preview(run_make_trailer, film):
    Film.objects.create(title="Clock", original_copy=film, edition="1080p", admin_levels={"sex": 9})
    with pytest.raises(CommandError, match="sex"):
        run_make_trailer(film.pk, 3, "--profile", "child")
