"""Synthetic films, screened by the real models."""

import random
from collections.abc import Callable
from unittest.mock import patch

import numpy as np
import pytest

from classifiers.core.types import Cue, DialogueTrack, ScreeningResult
from classifiers.screening.text import (
    add_review_level_features,
    add_subtitle_level_features,
    find_offensive_reviews,
    screen_subtitles,
)
from classifiers.text.offence import predict_offence
from classifiers.text.reviews import ReviewText

OPENINGS = (
    "Oh, look!",
    "Come on, everybody!",
    "Wow!",
    "Hooray!",
    "Good morning, Grandpa.",
    "Well, my friend,",
)
WISHES = ("we can find", "I would love to see", "let's go and visit", "you must help", "I always dreamed of")
THINGS = ("puppy", "princess", "castle", "rainbow", "circus", "farm", "pony", "teacher", "bunny", "kingdom")
ENDINGS = ("before lunch!", "at Christmas!", "with the whole family.", "and sing a song!", "after school.")
BENIGN_REVIEWS = (
    "A sweet and charming animated story for the whole family. My children loved the songs and the funny "
    "little animals, and so did I. It has a gentle lesson about friendship and being yourself.",
    "We took our daughter, who is five, and she laughed from start to finish. The animation is bright, the "
    "voices are delightful, and the ending is warm without being too sugary. A lovely cartoon for kids.",
)


@pytest.fixture(scope="session")
def benign_cues() -> list[Cue]:
    """Eighty minutes of benign dialogue."""
    choose = random.Random(0).choice
    return [
        Cue(start, start + 3.5, f"{choose(OPENINGS)} {choose(WISHES)} the {choose(THINGS)} {choose(ENDINGS)}")
        for start in range(20, 4800, 5)
    ]


@pytest.fixture(scope="session")
def screen_dialogue() -> Callable[..., ScreeningResult]:
    scores_by_text = {}

    def predict_new_texts(texts):
        """The GRU scores each text independently, and most examples share nearly all their texts."""
        if new_texts := sorted(set(texts) - scores_by_text.keys()):
            scores_by_text.update(zip(new_texts, predict_offence(new_texts), strict=True))
        return np.array([scores_by_text[text] for text in texts])

    def screen(cues: list[Cue], *, forced: bool = False) -> ScreeningResult:
        cues = sorted(cues, key=lambda cue: cue.start)
        with patch("classifiers.screening.text.predict_offence", predict_new_texts):
            return add_subtitle_level_features(screen_subtitles(DialogueTrack(cues), forced=forced), cues)

    return screen


@pytest.fixture(scope="session")
def screen_review_texts() -> Callable[[list[str]], ScreeningResult]:
    return lambda texts: add_review_level_features(
        find_offensive_reviews([ReviewText(text, None, "") for text in texts]), texts
    )


@pytest.fixture(scope="session")
def benign_subtitles(benign_cues, screen_dialogue) -> ScreeningResult:
    return screen_dialogue(benign_cues)


@pytest.fixture(scope="session")
def benign_review_texts() -> list[str]:
    return list(BENIGN_REVIEWS * 4)


@pytest.fixture(scope="session")
def benign_reviews(benign_review_texts, screen_review_texts) -> ScreeningResult:
    return screen_review_texts(benign_review_texts)
