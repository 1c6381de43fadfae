from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.types import ScreeningStatus, SourceType
from classifiers.screening.sources import screen_source
from classifiers.screening.text import find_offensive_reviews
from classifiers.text.profanity import find_profanity
from classifiers.text.reviews import ReviewText
from tests.support.films import CLEAN_LINES, EPISODE_CUE_COUNT, PROFANE_LINE, build_srt

MARKS = [
    *("[bleep]", "(BLEEP)", "(beep)", "[ Beep ]", "*bleep*", "<bleep>", "{bleep}", "****", "***", "f***"),
    *("f---", "[ __ ]", "[\xa0__\xa0]", "#$%&", "@#$%", "[expletive deleted]", "(expletive)", "[censored]"),
    *("____", "----", "####", "xxxx", "████", "BLEEP"),
]


def screen_episode_subtitles(tmp_path, lines):
    path = tmp_path / "film.en.srt"
    path.write_text(build_srt(CLEAN_LINES, lines, EPISODE_CUE_COUNT), encoding="utf-8")
    return screen_source(SourceType.SUBTITLES, path, runtime=22 * 60)


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize(
    "template", ["What the {} is that?", "{} you, Harry.", "Oh, {}.", "It's {}ing cold."]
)
def test_a_mark_in_a_sentence_is_one_strong_word(mark, template):
    words = find_profanity(template.format(mark))
    assert [(word.severity, word.is_censored) for word in words] == [("strong", True)]


@pytest.mark.parametrize("mark", MARKS)
def test_a_censored_track_is_partial_and_its_marks_are_counted(tmp_path, mark):
    result = screen_episode_subtitles(tmp_path, [f"What the {mark} is that?"] * 5)
    assert (result.status, len(result.findings), result.features["words_strong"]) == (
        ScreeningStatus.PARTIAL,
        5,
        5,
    )
    assert "censored" in result.problem
    assert "replace them with uncensored subtitles" in result.problem


@pytest.mark.parametrize(
    "line",
    [
        *("[beep]", "(machine beeping)", "[computer bleeps]", "[BEEP] YOU HAVE ONE NEW MESSAGE."),
        *("Leave a message after the [beep]", "[beep] Hi, it's Ann.", "Call me back. [beep]", "Beep, beep!"),
        *("***", "* * *", "*** The End ***", "** [ Humming ]", "* When I hold you ***", "-#### [Dance]"),
        *("**********", "[END] ******** End Script ********", "**Right here, right now ****", "[####]"),
        *("It's-It's my fault.", "Now, it's___"),
        *("Subtitled *** by Al ***", "------------", "Wait--- no.", "What?!?!", "100%%%.", "Agent XXX."),
    ],
)
def test_machines_music_and_separators_are_not_censoring(tmp_path, line):
    result = screen_episode_subtitles(tmp_path, [line] * 40)
    assert (result.status, result.features["words_strong"]) == (ScreeningStatus.WHOLE, 0)


def test_many_lone_bleeps_are_censoring(tmp_path):
    assert screen_episode_subtitles(tmp_path, ["[bleep]"] * 3).status == ScreeningStatus.WHOLE
    assert "censored" in screen_episode_subtitles(tmp_path, ["[bleep]"] * 40).problem


@pytest.mark.parametrize(("bleep_count", "uncensored_count"), [(1, 0), (4, 10)])
def test_a_few_bleeps_count_without_making_the_track_partial(tmp_path, bleep_count, uncensored_count):
    result = screen_episode_subtitles(
        tmp_path, ["Get the [bleep] out."] * bleep_count + [PROFANE_LINE] * uncensored_count
    )
    assert (result.status, result.features["words_strong"]) == (
        ScreeningStatus.WHOLE,
        bleep_count + uncensored_count,
    )


def test_a_star_rating_in_a_review_is_not_a_mark():
    assert (
        find_offensive_reviews(
            [ReviewText("A lovely film for all the family. I give it *** out of ****.")]
        ).findings
        == ()
    )


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*MARKS, "the", "you", "ing", "mother", " ", " ", ".", "shit"]), max_size=8))
def test_words_are_ordered_and_never_overlap(fragments):
    text = "".join(fragments)
    words = find_profanity(text)
    assert all(0 <= word.start < word.end <= len(text) for word in words)
    assert all(first.end <= second.start for first, second in pairwise(words))
