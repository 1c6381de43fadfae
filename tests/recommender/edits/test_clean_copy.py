import shutil
from dataclasses import replace

import numpy as np
import pytest
from django.core.management import CommandError

from classifiers.core.types import Cue, ReviewStatus
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE
from recommender.access.context import build_profile_context
from recommender.catalogue.scores import rescore_film
from recommender.models import CleanCopy, Film, FindingRecord, Override, Profile
from recommender.moderation import review_findings
from recommender.servers.matching import get_allowed_film_ids
from tests.support.films import build_nfo, build_series_nfo
from tests.support.speech import PROFANE_UTTERANCE
from tests.support.talking_films import (
    FILM_SECONDS,
    build_cues,
    build_soundtrack,
    decode_audio_streams,
    format_srt,
    read_subtitle_texts,
    write_talking_film,
)

pytestmark = pytest.mark.django_db

MASKED_LINE = "What the **** are you doing in my house?"
LANGUAGE_ONLY_LEVELS = {"violence": 1, "language": 6, "fright": 1, "sex": 0, "substances": 0}


@pytest.fixture(scope="module")
def video_bytes(tmp_path_factory):
    return write_talking_film(
        tmp_path_factory.mktemp("film") / "a.mkv", [(build_soundtrack(), {})]
    ).read_bytes()


@pytest.fixture
def video_path(library, video_bytes):
    (directory := library / "Rude (2020)").mkdir()
    (directory / "Rude (2020).en.srt").write_text(format_srt(build_cues()))
    (directory / "movie.nfo").write_text(build_nfo())
    (directory / "Rude (2020).mkv").write_bytes(video_bytes)
    return directory / "Rude (2020).mkv"


def list_audible_lines(samples):
    """Return whether each of the film's four lines has sound."""
    spans = [(int(cue.start * SPEECH_SAMPLE_RATE), int(cue.end * SPEECH_SAMPLE_RATE)) for cue in build_cues()]
    return [bool(np.abs(samples[start:end]).max() > 1e-3) for start, end in spans]


def test_every_kept_track_is_muted_and_no_unmasked_track_survives(run_command, tmp_path):
    speech = build_soundtrack()
    soundtracks = [(speech, {"language": "eng"}), (speech / 2, {}), (speech, {"title": "Commentary"})]
    soundtracks += [(speech, {"language": "deu"}), (np.roll(speech, 3 * SPEECH_SAMPLE_RATE), {})]
    path = write_talking_film(tmp_path / "in" / "Rude: Two.mkv", soundtracks, build_cues())
    original = path.read_bytes()
    output = run_command("clean_copy", path, "--output", tmp_path / "copy.mp4", "--age", 9)
    assert "Mutes: 1" in output
    assert "Left out: 2" in output
    assert "Audio track 5 is left out" in output
    kept_tracks = decode_audio_streams(tmp_path / "copy.mp4")
    assert list(map(list_audible_lines, kept_tracks)) == [[True, False, True, True]] * 2
    (texts,) = read_subtitle_texts(tmp_path / "copy.mp4")
    assert MASKED_LINE in texts
    assert "fuck" not in " ".join(texts)
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    ("cues", "message"),
    [
        (build_cues(offset=1.5), r"about 1\.\d s too late"),
        (build_cues(scale=1.2), "do not align"),
        (
            [Cue(start, start + 1.5, "Where is the dog going?") for start in (5.5, 11, 17, 20, 26)],
            "do not align",
        ),
        ([*build_cues(), *build_cues(offset=FILM_SECONDS)], "after the video's end"),
        (build_cues()[:2], "subtitles stop at"),
        ([], "It has none"),
    ],
)
def test_subtitles_that_do_not_match_the_speech_are_refused(run_command, video_path, tmp_path, cues, message):
    subtitle_path = video_path.with_suffix(".en.srt")
    subtitle_path.write_text(format_srt(cues)) if cues else subtitle_path.unlink()
    (directory := tmp_path / "output").mkdir()
    with pytest.raises(CommandError, match=message):
        run_command("clean_copy", video_path.parent, "--output", directory / "copy.mkv")
    assert list(directory.iterdir()) == []


def test_a_long_silence_needs_no_subtitles(run_command, tmp_path):
    samples = np.pad(build_soundtrack(), (0, 25 * SPEECH_SAMPLE_RATE))
    path = write_talking_film(tmp_path / "in" / "film.mkv", [(samples, {})], build_cues())
    assert "Mutes: 1" in run_command("clean_copy", path, "--output", tmp_path / "copy.mkv")


def test_no_file_is_replaced_by_accident(run_command, video_path, video_bytes, tmp_path):
    (tmp_path / "link.mkv").symlink_to(video_path)
    (tmp_path / "old.mkv").write_text("old")
    for output_path, options, message in (
        (video_path, ["--overwrite"], "own files"),
        (tmp_path / "link.mkv", ["--overwrite"], "own files"),
        (video_path.with_suffix(".mp4"), [], "would show the unmasked"),
        (tmp_path / "old.mkv", [], "--overwrite"),
        (tmp_path / "copy.avi", [], "must end in"),
        (tmp_path / "missing" / "copy.mkv", [], "Cannot write"),
    ):
        with pytest.raises(CommandError, match=message):
            run_command("clean_copy", video_path, "--output", output_path, *options)
    assert (video_path.read_bytes(), (tmp_path / "old.mkv").read_text()) == (video_bytes, "old")


@pytest.fixture
def scan_library(run_command, library):
    """A function that imports the library and screens its subtitles."""

    def scan_and_screen():
        run_command("import_library", library)
        for stage in ("text", "tracks", "levels"):
            run_command("reindex", "--stage", stage)

    return scan_and_screen


def set_levels(film, **levels):
    Film.objects.filter(pk=film.pk).update(admin_levels=LANGUAGE_ONLY_LEVELS | levels)
    rescore_film(film.pk)


@pytest.fixture
def film(video_path, scan_library):
    scan_library()
    set_levels(film := Film.objects.get(directory=video_path.parent))
    return film


@pytest.fixture
def profile(parent):
    return Profile.objects.create(account=parent.account, name="Sam", preset="child")


def list_allowed_paths(profile):
    film_ids = get_allowed_film_ids(build_profile_context(Profile.objects.get(pk=profile.pk)))
    return [video.path for film in Film.objects.filter(pk__in=film_ids) for video in film.videos]


def test_allowance_covers_only_the_unchanged_copy(parent, profile, film, run_command, scan_library, library):
    url = f"/profiles/{profile.pk}/films/{film.pk}/edits/"
    assert "Allow a clean copy" in parent.get(film.get_absolute_url()).text
    parent.post(url, {"operation": "add", "kind": "mute", "start": "13", "end": "16"})
    (path := library / "Rude (2020) {edition-Clean}" / "Rude (2020) {edition-Clean}.mkv").parent.mkdir()
    run_command("clean_copy", film.pk, "--profile", "Sam", "--output", path)
    assert list_audible_lines(decode_audio_streams(path)[0]) == [True, False, False, True]
    scan_library()
    assert list_allowed_paths(profile) == []
    allowance = {"operation": "allow_copy", "id": Film.objects.get(directory=path.parent).pk}
    assert "Allow this copy" in parent.get(url).text
    assert parent.post(url, allowance).status_code == 302
    assert list_allowed_paths(profile) == [str(path)]

    set_levels(film, violence=8)
    assert list_allowed_paths(profile) == []
    assert "Allow a clean copy" not in parent.get(film.get_absolute_url()).text
    set_levels(film)
    denial = Override.objects.create(profile=profile, film=film, allowed=False)
    assert list_allowed_paths(profile) == []
    denial.delete()
    Profile.objects.filter(pk=profile.pk).update(preset="young")
    assert list_allowed_paths(profile) == []
    Profile.objects.filter(pk=profile.pk).update(preset="child")
    assert list_allowed_paths(profile) == [str(path)]

    path.with_suffix(".en.srt").write_text(format_srt(build_cues()))
    scan_library()
    assert list_allowed_paths(profile) == []
    path.with_suffix(".en.srt").unlink()
    shutil.copyfile(film.videos[0].path, path)
    scan_library()
    assert list_allowed_paths(profile) == []
    assert parent.post(url, allowance).status_code == 400


def test_a_copy_that_lacks_the_profiles_mutes_cannot_be_allowed(
    parent, profile, film, run_command, scan_library, library
):
    (path := library / "Other" / "Other.mkv").parent.mkdir()
    run_command("clean_copy", film.videos[0].path, "--limits", "language=9", "--output", path)
    scan_library()
    allowance = {
        "operation": "allow_copy",
        "id": Film.objects.get(sources__path=path, sources__source_type="feature").pk,
    }
    assert (
        "lacks 1 of the mutes"
        in parent.post(f"/profiles/{profile.pk}/films/{film.pk}/edits/", allowance).text
    )
    assert list_allowed_paths(profile) == []


def test_the_worker_makes_and_allows_a_requested_copy(parent, profile, film, run_command, settings, tmp_path):
    url, settings.CLEAN_COPY_DIR = f"/profiles/{profile.pk}/films/{film.pk}/edits/", tmp_path / "clean"
    parent.post(url, {"operation": "make_copy"})
    run_command("reindex", "--stage", "clean_copy")
    assert "is not a directory" in parent.get(url).text
    settings.CLEAN_COPY_DIR.mkdir()
    parent.post(url, {"operation": "make_copy"})
    run_command("reindex", "--stage", "clean_copy")
    assert not CleanCopy.objects.exclude(requested_for=None).values_list("problem")
    run_command("reindex", "--stage", "levels")
    (path,) = list_allowed_paths(profile)
    assert path.startswith(str(settings.CLEAN_COPY_DIR))
    assert MASKED_LINE in read_subtitle_texts(path)[0]
    parent.post(url, {"operation": "words", "words": "orchard"})
    assert list_allowed_paths(profile) == [path]
    parent.post(url, {"operation": "words", "words": "garden"})
    assert list_allowed_paths(profile) == []


@pytest.fixture
def request_copy(parent, profile, run_command, settings, tmp_path):
    """A function that requests a film's copy for `profile`, runs the worker, and returns the copy's path."""
    settings.CLEAN_COPY_DIR = tmp_path / "clean"
    settings.CLEAN_COPY_DIR.mkdir()

    def request_and_write(film):
        set_levels(film)
        parent.post(f"/profiles/{profile.pk}/films/{film.pk}/edits/", {"operation": "make_copy"})
        for stage in ("clean_copy", "levels"):
            run_command("reindex", "--stage", stage)
        assert list(profile.clean_copy_requests.values_list("problem")) == []
        (path,) = list_allowed_paths(profile)
        return path

    return request_and_write


def test_a_new_line_withdraws_the_allowance_but_a_rejected_track_does_not(
    profile, video_path, scan_library, request_copy
):
    cues = [replace(cue, text=PROFANE_UTTERANCE[0]) for cue in build_cues()]
    video_path.with_suffix(".en.srt").write_text(format_srt(cues))
    misaligned_cues = [replace(cue, start=cue.start + 1.5, end=cue.end + 1.5) for cue in cues]
    video_path.with_suffix(".en.sdh.srt").write_text(format_srt(misaligned_cues))
    scan_library()
    path = request_copy(film := Film.objects.get(directory=video_path.parent))
    rescore_film(film.pk)
    assert list_allowed_paths(profile) == [path]
    # Five lines against four are within `MAX_LINE_COUNT_RATIO`, so no track counts as censored.
    video_path.with_suffix(".eng.srt").write_text(format_srt([*cues, replace(cues[0], start=27.5, end=29)]))
    scan_library()
    assert not profile.clean_copy_allowances.exists()


def test_reopening_a_dismissed_line_withdraws_the_allowance(parent, profile, film, request_copy):
    finding_id = FindingRecord.objects.get(source__film=film, category="language").pk
    review_findings({finding_id: ReviewStatus.OPEN}, ReviewStatus.DISMISSED, parent.account)
    request_copy(film)
    review_findings({finding_id: ReviewStatus.DISMISSED}, ReviewStatus.OPEN, parent.account)
    assert list_allowed_paths(profile) == []


def test_the_copy_of_an_episode_keeps_its_season_and_the_series_keeps_its_allowances(
    parent, library, scan_library, request_copy
):
    # An episode is assumed to last at least 90 s.
    path = library / "Zshow" / "Season 02" / "01.mkv"
    write_talking_film(path, [(np.tile(build_soundtrack(), 3), {})])
    cues = [cue for index in range(3) for cue in build_cues(offset=index * FILM_SECONDS)]
    path.with_suffix(".en.srt").write_text(format_srt(cues))
    (library / "Zshow" / "tvshow.nfo").write_text(build_series_nfo("TV-G"))
    scan_library()
    episode = Film.objects.get(type="episode")
    sibling = Profile.objects.create(account=parent.account, name="Kim", preset="child")
    Override.objects.create(profile=sibling, film=episode.series, allowed=True)
    copy = Film.objects.get(sources__path=request_copy(episode), sources__source_type="feature")
    assert (copy.series, copy.episode_number) == (episode.series, episode.episode_number)
    assert Override.objects.filter(profile=sibling).exists()
