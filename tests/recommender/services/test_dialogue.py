"""Screening embedded subtitle tracks, transcripts and multi-part dialogue."""

import pytest

from classifiers.core.types import ReviewStatus, ScreeningStatus, SourceType
from classifiers.dialogue.subtitles import MASKED_NOTICE
from recommender.models import Film, FindingRecord, Source
from recommender.services.results import load_cues, rescreen_stored_track
from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    SAMPLE_TRAILER,
    build_nfo,
    build_srt,
    make_clean_film,
    make_film_directory,
)
from tests.support.speech import CLEAN_UTTERANCE, PROFANE_UTTERANCE, synthesise_soundtrack
from tests.support.subtitles import (
    make_cues,
    needs_tesseract,
    write_text_subtitles,
    write_video_with_tracks,
    write_vobsub,
)

DURATION_SECONDS = 12
LINES = [CLEAN_LINES[0], PROFANE_LINE, CLEAN_LINES[1]]


def get_offensive_sources(film):
    return [(entry["source"], entry["file"]) for entry in film["evidence"] if entry["label"] == "offensive"]


def get_offensive_findings():
    return FindingRecord.objects.filter(label="offensive")


def make_film_with_speech(parent):
    directory = make_film_directory(parent, "Talk (2020)", {})
    write_video_with_tracks(
        directory / "Talk (2020).mkv",
        DURATION_SECONDS,
        audio_tracks=[
            (synthesise_soundtrack(DURATION_SECONDS, {1: CLEAN_UTTERANCE, 7: PROFANE_UTTERANCE}), {})
        ],
    )
    return directory


def test_single_video_track_gives_findings_but_no_recommendation(run_screen, tmp_path):
    for lines, actual in ((LINES, [("subtitles", "clip.mkv")]), (CLEAN_LINES[:3], [])):
        track = write_text_subtitles(tmp_path / "track.srt", make_cues(lines))
        film = run_screen(
            write_video_with_tracks(tmp_path / "clip.mkv", DURATION_SECONDS, [(track, {})]),
            "--limits",
            "language=9",
        )
        assert (film["status"], film["verdict"], get_offensive_sources(film)) == (
            "screened",
            "not_recommended",
            actual,
        )


def test_short_clip_as_feature_is_not_recommended(run_screen, tmp_path):
    directory = make_film_directory(tmp_path, "Clip (2020)", {})
    write_video_with_tracks(
        directory / "Clip (2020).mkv",
        DURATION_SECONDS,
        [(write_text_subtitles(tmp_path / "a.srt", make_cues(CLEAN_LINES[:3])), {})],
    )
    assert "subtitles" in run_screen(directory)["notes"][0]
    assert run_screen(directory, "--limits", "language=9")["verdict"] == "not_recommended"


def test_directory_is_transcribed_by_default_and_single_video_on_request(run_screen, tmp_path):
    directory, transcript = make_film_with_speech(tmp_path), [("speech", "Talk (2020).mkv")]
    film = run_screen(directory)
    assert (film["status"], film["verdict"], get_offensive_sources(film)) == (
        "screened",
        "not_recommended",
        transcript,
    )
    assert (
        get_offensive_sources(run_screen(directory, "--no-transcribe"))
        == get_offensive_sources(run_screen(directory / "Talk (2020).mkv"))
        == []
    )
    assert get_offensive_sources(run_screen(directory / "Talk (2020).mkv", "--transcribe")) == transcript


def test_subtitles_for_every_part_allow_a_recommendation(run_screen, tmp_path):
    directory = make_film_directory(tmp_path, "Meadow (2020)", {"movie.nfo": build_nfo()})
    half = make_cues((CLEAN_LINES * 100)[:550], step=5)
    write_text_subtitles(directory / "Meadow (2020) - cd1.srt", half)
    film = run_screen(directory)
    assert (film["status"], film["verdict"]) == ("partial", "not_recommended")
    assert "part 2 has no whole subtitles" in film["problems"][0]
    write_text_subtitles(directory / "Meadow (2020) - cd2.srt", half)
    film = run_screen(directory)
    assert (film["status"], film["verdict"]) == ("screened", "recommended")


@pytest.mark.parametrize(
    ("second", "verdict"), [(SAMPLE_TRAILER.read_bytes, "recommended"), (bytes, "not_recommended")]
)
def test_one_parts_video_does_not_cover_another_part(run_screen, tmp_path, second, verdict):
    files = {
        "Calm (2001)-cd1.mp4": SAMPLE_TRAILER.read_bytes(),
        "Calm (2001)-cd2.mp4": second(),
        "movie.nfo": build_nfo(),
    }
    assert (
        run_screen(make_film_directory(tmp_path, "Calm (2001)", files), "--profile", "teen")["verdict"]
        == verdict
    )


def test_masked_subtitles_are_neither_evidence_nor_a_problem(run_screen, tmp_path):
    masked = f"0\n00:00:00,000 --> 00:00:02,000\n{MASKED_NOTICE}\n\n{build_srt(CLEAN_LINES)}"
    film = run_screen(
        make_film_directory(tmp_path, "Meadow (2020)", {"film.en.srt": masked, "movie.nfo": build_nfo()})
    )
    assert (film["status"], film["problems"], film["levels"]) == ("unscreened", [], None)


def test_speech_is_transcribed_once_after_subtitles_are_deleted(index_library, library, monkeypatch):
    subtitles = write_text_subtitles(
        make_film_with_speech(library) / "Talk (2020).en.srt", make_cues(CLEAN_LINES[:3])
    )
    index_library()
    speech = Source.objects.filter(source_type=SourceType.SPEECH)
    assert (speech.get().status, load_cues(speech.get())) == (ScreeningStatus.ABSENT, [])
    subtitles.unlink()
    index_library()
    get_offensive_findings().update(review_status=ReviewStatus.DISMISSED)
    cues = load_cues(speech.get())
    assert get_offensive_findings().get().text in [cue.text for cue in cues]

    monkeypatch.setenv("MATINEE_WHISPER", "off")
    index_library()
    assert (speech.get().status, load_cues(speech.get())) == (ScreeningStatus.WHOLE, cues)
    assert get_offensive_findings().get().review_status == ReviewStatus.DISMISSED


def test_stored_cues_are_reused_unless_their_file_changed(index_library, library, tmp_path):
    directory = make_film_directory(library, "Disc (2020)", {})
    video = write_video_with_tracks(
        directory / "Disc (2020).mkv",
        DURATION_SECONDS,
        [(write_text_subtitles(tmp_path / "a.srt", make_cues(LINES)), {})],
    )
    index_library()
    track = Source.objects.filter(source_type=SourceType.SUBTITLES)
    assert rescreen_stored_track(track.get(), DURATION_SECONDS).cues == tuple(make_cues(LINES))
    write_video_with_tracks(video, DURATION_SECONDS)
    index_library()
    assert (
        track.get().status,
        get_offensive_findings().count(),
        rescreen_stored_track(track.get(), DURATION_SECONDS),
    ) == (
        ScreeningStatus.PARTIAL,
        1,
        None,
    )


@needs_tesseract
def test_bitmap_subtitles_are_read_once_tesseract_is_installed(index_library, library, monkeypatch):
    write_vobsub(make_film_directory(library, "Disc (2020)", {}) / "Disc (2020).idx", make_cues(LINES))
    with monkeypatch.context() as without:
        without.setenv("PATH", "")
        index_library()
    (problem,) = Film.objects.get(title="Disc").score.problems
    assert "install Tesseract" in problem
    index_library()
    assert get_offensive_findings().get().text == PROFANE_LINE


@pytest.mark.parametrize(
    ("line", "review_status"),
    [
        ("What the fuck are you doin'", ReviewStatus.DISMISSED),
        ("What the fuck are you doing, bitch?", ReviewStatus.OPEN),
    ],
)
def test_review_decision_survives_respelling_but_not_new_profanity(
    index_library, library, line, review_status
):
    directory = make_clean_film(library, extra=[PROFANE_LINE])
    index_library()
    get_offensive_findings().update(review_status=ReviewStatus.DISMISSED)
    (directory / "film.en.srt").write_text(build_srt(CLEAN_LINES, [line]))
    index_library()
    assert list(get_offensive_findings().values_list("text", "review_status")) == [(line, review_status)]
