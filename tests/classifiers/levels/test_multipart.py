from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from classifiers.core.types import (
    NO_PART_POSITION,
    ContentCategory,
    Cue,
    DialogueTrack,
    ScreeningStatus,
    SourceType,
)
from classifiers.dialogue.versions import DEFAULT_WHISPER_MODEL
from classifiers.levels.estimator import estimate_levels
from classifiers.levels.multipart import describe_missing_parts
from classifiers.levels.scale import FilmMetadata
from classifiers.screening.dialogue import screen_track
from classifiers.screening.sources import is_screening_needed
from tests.support.films import PROFANE_LINE

HALF = 2400


def screen_part(
    cues,
    part=NO_PART_POSITION,
    source_type=SourceType.SUBTITLES,
    runtime=None,
    model_name=DEFAULT_WHISPER_MODEL,
):
    return screen_track(source_type, DialogueTrack(cues, whisper=model_name), Path("film.srt"), runtime, part)


@pytest.fixture(scope="module")
def halves(benign_cues):
    first = [cue for cue in benign_cues if cue.start < HALF]
    return first, [Cue(cue.start - HALF, cue.end - HALF, cue.text) for cue in benign_cues[len(first) :]]


@pytest.fixture(scope="module")
def parts(halves):
    return [screen_part(cues, (part_number, 2)) for part_number, cues in enumerate(halves, 1)]


def test_all_the_parts_give_the_levels_of_the_whole(benign_subtitles, parts):
    whole, joined = (
        estimate_levels([benign_subtitles], FilmMetadata()),
        estimate_levels(parts[::-1], FilmMetadata()),
    )
    assert joined.sufficient
    np.testing.assert_allclose(joined.table, whole.table, atol=0.005)


def test_swearing_is_added_up_across_the_parts(halves):
    parts = [
        screen_part([*cues, Cue(HALF, HALF + 1, PROFANE_LINE)], (number, 2))
        for number, cues in enumerate(halves, 1)
    ]
    assert (
        estimate_levels(parts, FilmMetadata()).floors[ContentCategory.LANGUAGE][1]
        == "The subtitles have 2 strong swear words."
    )


def test_missing_or_short_part_is_insufficient(halves, parts):
    cut = screen_part(halves[1][:100], (2, 2), runtime=HALF)
    short = [screen_part(cues[:200], (part_number, 2)) for part_number, cues in enumerate(halves, 1)]
    assert cut.status == ScreeningStatus.PARTIAL
    for results, cause in [
        (parts[:1], "part 2 has no"),
        (parts[1:] * 2, "part 1 has no"),
        ([parts[0], cut], "part 2 has no"),
        (short, "too short"),
    ]:
        assert cause in describe_missing_parts(results)
        assert not estimate_levels(results, FilmMetadata()).sufficient


def test_only_a_part_without_subtitles_is_transcribed(halves, parts):
    assert [is_screening_needed(SourceType.SPEECH, parts[:1], (number, 2)) for number in (1, 2)] == [
        False,
        True,
    ]
    levels = estimate_levels(
        [parts[0], screen_part(halves[1], (2, 2), SourceType.SPEECH, HALF)], FilmMetadata()
    )
    assert (levels.sufficient, levels.sources) == (True, ("speech",))


def test_transcript_is_more_uncertain_than_identical_subtitles(benign_subtitles, benign_cues):
    subtitles = estimate_levels([benign_subtitles], FilmMetadata())
    transcript, unknown = (
        estimate_levels(
            [screen_part(benign_cues, source_type=SourceType.SPEECH, model_name=name)], FilmMetadata()
        )
        for name in (DEFAULT_WHISPER_MODEL, "another")
    )
    assert (transcript.sufficient, transcript.calibrated, transcript.missing_source) == (
        True,
        False,
        "subtitles",
    )
    assert "transcribed" in transcript.notes[0]
    assert all(transcript.ranges[category][1] > subtitles.ranges[category][1] for category in ContentCategory)
    assert unknown.ranges[ContentCategory.LANGUAGE][1] > transcript.ranges[ContentCategory.LANGUAGE][1]


def test_a_short_transcript_shows_harm_but_not_mildness(benign_cues):
    cues = benign_cues[:20]
    benign, profane = (
        screen_part(item, source_type=SourceType.SPEECH, runtime=120)
        for item in (cues, [replace(cues[0], text=PROFANE_LINE)])
    )
    assert (benign.status, estimate_levels([benign], FilmMetadata()).sufficient) == (
        ScreeningStatus.WHOLE,
        False,
    )
    assert (
        estimate_levels([profane], FilmMetadata()).floors[ContentCategory.LANGUAGE][1]
        == "The transcript has a strong swear word."
    )
