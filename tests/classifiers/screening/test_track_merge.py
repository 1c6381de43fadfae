from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.types import Cue, DialogueTrack
from classifiers.dialogue.coverage import is_complete_dialogue
from classifiers.screening.track_merge import merge_tracks
from classifiers.text.lexicon import SEVERITIES
from classifiers.text.profanity import find_profanity
from tests.support import films
from tests.support.films import PROFANE_LINE, SPANISH_LINES
from tests.support.subtitles import make_cues

LINE_COUNT = 12
SECONDS = 4 * LINE_COUNT
CLEAN_LINES = (films.CLEAN_LINES * LINE_COUNT)[:LINE_COUNT]
HARSH_LINES = [
    PROFANE_LINE,
    "What the hell are you doing?",
    "What the shit are you doing?",
    "Shit, fuck, you know.",
    "Fuck!",
]


def build_track(replacements, delay=0.0, forced=False):
    """A forced track has only the lines in `replacements`, which are by index."""
    cues = make_cues(
        [replacements.get(index, line) for index, line in enumerate(CLEAN_LINES)], start=1 + delay
    )
    return DialogueTrack(
        [cue for index, cue in enumerate(cues) if not forced or index in replacements], "", SECONDS, forced
    )


def count_words(track):
    """Returns the number of words of at least each severity."""
    ranks = [SEVERITIES.index(word.severity) for cue in track.cues for word in find_profanity(cue.text)]
    return [sum(rank >= minimum for rank in ranks) for minimum in range(len(SEVERITIES))]


TRACKS = st.builds(
    build_track,
    st.dictionaries(st.integers(0, LINE_COUNT - 1), st.sampled_from(HARSH_LINES), min_size=1, max_size=5),
    st.sampled_from([0.0, 0.4, 7.0]),
    st.booleans(),
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(TRACKS, min_size=1, max_size=4))
def test_the_merged_track_has_as_many_harsh_words_as_any_track(tracks):
    merged = merge_tracks([DialogueTrack(make_cues(SPANISH_LINES * 9)), *tracks])
    for track in tracks:
        assert all(
            total >= count for total, count in zip(count_words(merged), count_words(track), strict=True)
        )
    assert merged.cues == sorted(merged.cues, key=lambda cue: cue.start)
    assert any(map(is_complete_dialogue, tracks)) or not is_complete_dialogue(merged)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(TRACKS, st.sampled_from([0.0, 0.4, 30.0]), st.sampled_from([str, str.upper]))
def test_a_copy_of_a_track_adds_no_words(track, delay, change_case):
    copy = replace(
        track, cues=[Cue(cue.start + delay, cue.end + delay, change_case(cue.text)) for cue in track.cues]
    )
    assert count_words(merge_tracks([track, copy])) == count_words(track)


@pytest.mark.parametrize(
    "wording", [f"MAN: {PROFANE_LINE}", "What the hell are you doing?", "What the f*** are you doing?"]
)
def test_another_wording_of_a_line_does_not_count_twice(wording):
    tracks = [build_track({3: wording}), build_track({3: PROFANE_LINE}, delay=0.3)]
    assert count_words(merge_tracks(tracks)) == count_words(merge_tracks(tracks[::-1])) == [1, 1, 1]


def test_a_forced_tracks_harsher_wording_replaces_the_milder_one():
    whole = build_track({3: "What the hell are you doing?", 8: "Fuck!"})
    merged = merge_tracks([whole, build_track({3: PROFANE_LINE}, forced=True)])
    assert merged == build_track({3: PROFANE_LINE, 8: "Fuck!"})


def test_a_line_that_only_a_forced_track_has_is_kept():
    whole = build_track({})
    threat = Cue(SECONDS + 10, SECONDS + 12, "Bring me the knife.")
    assert merge_tracks([whole, DialogueTrack([threat], forced=True)]).cues == [*whole.cues, threat]


def test_violent_track_is_preferred_to_a_benign_one():
    violent_lines = [
        "Kill him! Stab him!",
        "There is blood on the body.",
        "He has a gun!",
        "They are all dead.",
    ]
    violent = DialogueTrack(make_cues(violent_lines * 100), length=1600)
    benign = DialogueTrack(make_cues(["[birds singing]", *films.CLEAN_LINES * 400][:400]), length=1600)
    assert set(violent_lines) <= {cue.text for cue in merge_tracks([benign, violent]).cues}
