"""Synthesised speech for the tests."""

from functools import cache

import numpy as np

from classifiers.media.demuxer import SPEECH_SAMPLE_RATE
from classifiers.training.speech.data import synthesise_speech

CLEAN_UTTERANCE = ("I think that your mother is waiting for us in the garden.", "en")
PROFANE_UTTERANCE = ("What the fuck are you doing in my house?", "en")
SPANISH_UTTERANCE = (
    "No sé dónde está la estación de tren, pero podemos preguntar a mi madre cuando lleguemos a casa. "
    "Ella vive en esta ciudad desde hace muchos años, y conoce todas las calles.",
    "es",
)
DUTCH_UTTERANCE = (
    "Ik weet niet waar het station is, maar we kunnen het aan mijn moeder vragen als we thuis zijn. "
    "Zij woont al jaren in deze stad en kent alle straten.",
    "nl",
)


@cache
def _synthesise_utterance(utterance):
    return synthesise_speech(utterance[0], language=utterance[1])


def synthesise_soundtrack(duration_seconds, utterances):
    """Return mono samples. `utterances` maps each start second to a (text, language) pair."""
    samples = np.zeros(duration_seconds * SPEECH_SAMPLE_RATE, np.float32)
    for start_second, utterance in utterances.items():
        samples[start_second * SPEECH_SAMPLE_RATE :][: len(_synthesise_utterance(utterance))] = (
            _synthesise_utterance(utterance)
        )
    return samples
