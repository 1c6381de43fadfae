"""The timing check, on speech probabilities that follow the cues exactly."""

import numpy as np
import pytest

from classifiers.core.types import Cue
from classifiers.dialogue.alignment import FRAME_SECONDS, SpeechExcerpt, check_alignment

DURATION_SECONDS, CUT_SECONDS = 90, 65


def check_speech(seed, speech_delay):
    """Check random cues against speech that is `speech_delay` seconds later after `CUT_SECONDS`."""
    starts = np.cumsum(np.random.default_rng(seed).uniform(2, 5, 40))
    cues = [
        Cue(start, start + 1.5, "Where is the dog going?") for start in starts[starts < DURATION_SECONDS - 2]
    ]
    probabilities = np.zeros(round(DURATION_SECONDS / FRAME_SECONDS))
    for cue in cues:
        start_frame = round((cue.start + speech_delay * (cue.start > CUT_SECONDS)) / FRAME_SECONDS)
        probabilities[start_frame : start_frame + round(1.2 / FRAME_SECONDS)] = 1
    return check_alignment(cues, [SpeechExcerpt(0, probabilities)], DURATION_SECONDS)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("speech_delay", [0, 1.5, 60])
def test_a_cut_of_any_length_inside_an_excerpt_is_refused(seed, speech_delay):
    assert bool(check_speech(seed, speech_delay).problem) == bool(speech_delay)
