import av
import numpy as np
import pytest
from av.stream import Disposition

from classifiers.core.errors import ScreeningPaused
from classifiers.core.types import ScreeningStatus, SourceType
from classifiers.dialogue.transcription import transcribe_audio
from classifiers.dialogue.versions import get_whisper_model_name
from classifiers.dialogue.whisper import LOOKAHEAD_SAMPLES, detect_speech_segments
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE
from classifiers.screening.sources import screen_source
from classifiers.text.profanity import has_strong_profanity
from classifiers.training.speech.data import PIPER_VOICES, SpokenLine, synthesise_speech
from tests.support.films import SAMPLE_TRAILER
from tests.support.speech import (
    CLEAN_UTTERANCE,
    DUTCH_UTTERANCE,
    PROFANE_UTTERANCE,
    SPANISH_UTTERANCE,
    synthesise_soundtrack,
)
from tests.support.subtitles import make_cues, write_video_with_tracks

SECONDS = 20


def screen_speech(tmp_path, *audio_tracks, seconds=SECONDS, **options):
    return screen_source(
        SourceType.SPEECH,
        write_video_with_tracks(tmp_path / "film.mkv", seconds, audio_tracks=audio_tracks),
        **options,
    )


def test_profanity_in_the_english_stream_is_found_at_its_time(tmp_path):
    result = screen_speech(
        tmp_path,
        (
            synthesise_soundtrack(SECONDS, {2: CLEAN_UTTERANCE}),
            {"language": "eng", "disposition": Disposition.comment},
        ),
        (synthesise_soundtrack(SECONDS, {2: SPANISH_UTTERANCE}), {"language": "eng"}),
        (synthesise_soundtrack(SECONDS, {2: CLEAN_UTTERANCE, 12: PROFANE_UTTERANCE}), {}),
    )
    (finding,) = result.findings
    assert (result.status, finding.label, has_strong_profanity(finding.text)) == (
        ScreeningStatus.WHOLE,
        "offensive",
        True,
    )
    assert 11.5 < finding.start < 12.5 < 13.5 < finding.end < 15.5
    assert "garden" in result.cues[0].text


def test_foreign_speech_is_not_clean_english(tmp_path):
    result = screen_speech(tmp_path, (synthesise_soundtrack(SECONDS, {2: SPANISH_UTTERANCE}), {}))
    assert (result.status, result.problem) == (ScreeningStatus.FOREIGN, "its speech is not English")


@pytest.mark.parametrize("voice", PIPER_VOICES[:2])
@pytest.mark.parametrize("line", [SPANISH_UTTERANCE, DUTCH_UTTERANCE], ids=["Spanish", "Dutch"])
def test_foreign_speech_that_whisper_identifies_as_english_is_foreign(voice, line):
    """The English voices' accent misleads language detection, so only the tokens' score can tell."""
    text, language = line
    assert (
        transcribe_audio(
            [synthesise_speech(text, voice, language=language)], get_whisper_model_name()
        ).foreign
        == 1
    )


def test_silence_noise_and_music_give_no_lines(tmp_path):
    time = np.arange(SECONDS * SPEECH_SAMPLE_RATE) / SPEECH_SAMPLE_RATE
    tune = 220 * 2 ** (np.random.default_rng(0).integers(0, 12, SECONDS * 3)[(time * 3).astype(int)] / 12)
    music = sum(np.sin(2 * np.pi * tune * time * harmonic) / harmonic for harmonic in range(1, 6)) / 10
    for audio in (0 * time, np.random.default_rng(0).normal(0, 0.1, len(time)), music):
        assert screen_speech(tmp_path, (audio, {})).status == ScreeningStatus.ABSENT
    assert screen_source(SourceType.SPEECH, SAMPLE_TRAILER).status == ScreeningStatus.ABSENT


def test_truncated_audio_is_partial(tmp_path):
    result = screen_speech(tmp_path, (synthesise_soundtrack(10, {2: PROFANE_UTTERANCE}), {}))
    assert (result.status, len(result.findings)) == (ScreeningStatus.PARTIAL, 1)


@pytest.mark.parametrize(
    ("lines", "status"), [({1: PROFANE_UTTERANCE}, ScreeningStatus.PARTIAL), ({}, ScreeningStatus.FAILED)]
)
def test_gap_in_the_audio_is_reported(tmp_path, lines, status):
    whole = write_video_with_tracks(
        tmp_path / "whole.mkv", SECONDS, audio_tracks=[(synthesise_soundtrack(SECONDS, lines), {})]
    )
    with av.open(whole) as source, av.open(tmp_path / "film.mkv", "w") as film:
        copies = [film.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size and not (packet.stream.type == "audio" and 8 < packet.pts * packet.time_base < 14):
                packet.stream = copies[packet.stream_index]
                film.mux(packet)
    result = screen_source(SourceType.SPEECH, tmp_path / "film.mkv")
    assert (result.status, result.problem) == (status, "part of its sound is missing or damaged")


def test_a_paused_transcript_resumes_from_its_checkpoint(tmp_path, monkeypatch):
    def pause_screening(fraction):
        if fraction > 0.7:
            raise ScreeningPaused

    monkeypatch.setenv("MATINEE_THREADS", "1")
    audio = synthesise_soundtrack(
        100, {5 * index + 1: CLEAN_UTTERANCE for index in range(11)} | {95: PROFANE_UTTERANCE}
    )
    with pytest.raises(ScreeningPaused):
        screen_speech(
            tmp_path, (audio, {}), seconds=100, on_progress=pause_screening, checkpoint_directory=tmp_path
        )
    (journal,) = tmp_path.glob("*.jsonl")
    journal.write_text(journal.read_text().replace("garden", "orchard"))
    cues = screen_source(SourceType.SPEECH, tmp_path / "film.mkv", checkpoint_directory=tmp_path).cues
    assert "orchard" in cues[0].text
    assert [round(cue.start) for cue in cues if has_strong_profanity(cue.text)] == [95]


def test_speech_segment_is_not_split_at_a_block_boundary():
    start = LOOKAHEAD_SAMPLES // SPEECH_SAMPLE_RATE - 1
    (segment,) = detect_speech_segments(
        np.array_split(synthesise_soundtrack(start + 9, {start: CLEAN_UTTERANCE}), 100)
    )
    assert segment.start / SPEECH_SAMPLE_RATE == pytest.approx(start, abs=0.5)


@pytest.mark.parametrize(
    ("setting", "status"), [("off", ScreeningStatus.ABSENT), ("{}", ScreeningStatus.FAILED)]
)
def test_whisper_turned_off_or_unavailable(tmp_path, monkeypatch, setting, status):
    (tmp_path / "empty").mkdir()
    monkeypatch.setenv("MATINEE_WHISPER", setting.format(tmp_path / "empty"))
    monkeypatch.setenv("MATINEE_CACHE_DIR", str(tmp_path))
    result = screen_speech(tmp_path, (synthesise_soundtrack(SECONDS, {2: PROFANE_UTTERANCE}), {}))
    assert (result.status, "MATINEE_WHISPER" in result.problem) == (status, status == ScreeningStatus.FAILED)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [("Oh, f***.", "heard"), ("Oh, fudge.", "softened"), ("Oh, damn.", "softened"), ("Oh.", "missed")],
)
def test_metric_distinguishes_substituted_from_missed_profanity(text, outcome):
    assert list(SpokenLine(*make_cues(["Oh, fuck."]), 0, text).iterate_profanity_outcomes()) == [
        ("strong", outcome)
    ]
