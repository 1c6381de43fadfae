import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.errors import MissingDataError
from classifiers.core.model_store import get_weights_path
from classifiers.text.offence import (
    OFFENCE_THRESHOLD,
    OffenceClassifier,
    find_most_offensive_passages,
    load_offence_classifier,
    predict_offence,
    split_passages,
)
from classifiers.training.gru.evaluate import compute_macro_f1, evaluate_model

CLEAN = "The photography is lovely and the two leads are well matched. "
OFFENSIVE = [
    "Get the fuck out of my house.",
    "What the f*** was that?",
    "f*ck",
    "This film is sh!t.",
    "Shiiit.",
    "YOU STUPID BlTCH!",
    "You're an a**hole.",
    "Don't be such a dick.",
    "Kiss my ass, you bastard.",
    "What a Dick!",
    "Ask the wog.",
    "Jews are vermin and should be wiped out.",
]
INOFFENSIVE = [
    "",
    "We drove to Scunthorpe.",
    "Dick Tracy is on the case.",
    "MOBY DICK",
    "Dick is an assassin from Scunthorpe",
    "I hate Chinese food.",
    "The assassin ordered a cocktail, like in Hitchcock.",
    "I'm going to kill you, you stupid cat!",
    "We're all going to die!",
    "[SCREAMING] [GUNSHOT]",
    "♪ Shake it, shake it, all night long ♪",
    "Shut up, you idiot.",
    "Their son is gay.",
    "This stupid, worthless garbage sucks. The director is a talentless moron and I hate him.",
    "A moving story of a gay black man and his Jewish neighbour.",
]


@pytest.mark.parametrize("text", OFFENSIVE)
def test_profanity_is_flagged(text):
    assert predict_offence([text])[0] >= OFFENCE_THRESHOLD


@pytest.mark.parametrize("text", INOFFENSIVE)
def test_criticism_peril_and_proper_names_are_not_flagged(text):
    assert predict_offence([text])[0] < 0.4


@pytest.mark.parametrize("clean", [CLEAN, CLEAN.replace(".", "")], ids=["sentences", "no stops"])
def test_one_offensive_sentence_is_found_after_3000_clean_words(clean):
    scores, top_passages = find_most_offensive_passages(
        [clean * 300, clean * 300 + "The ending is a piece of shit."]
    )
    assert scores[0] < 0.1 < OFFENCE_THRESHOLD <= scores[1]
    assert top_passages[1].endswith("The ending is a piece of shit.")


def test_length_alone_does_not_raise_the_score():
    short, long = predict_offence([CLEAN.strip(), CLEAN * 300])
    assert long == pytest.approx(short, abs=1e-5)


def test_a_score_does_not_depend_on_its_batch():
    texts = OFFENSIVE + INOFFENSIVE
    assert predict_offence(texts) == pytest.approx([predict_offence([text])[0] for text in texts], abs=1e-5)
    assert predict_offence([]).shape == (0,)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(max_size=300), st.text(max_size=300), st.sampled_from(["fucking", "f**k", "CUNT"]))
def test_strong_word_is_flagged_in_any_context(before, after, word):
    assert predict_offence([f"{before} {word} {after}"])[0] >= OFFENCE_THRESHOLD


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["Mr.", "end.", "sh!t", "well-made", "why?", "\n\n", "word"]), max_size=300))
def test_passages_keep_every_word(words):
    text = " ".join(words)
    assert " ".join(split_passages(text)).split() == text.split()


def test_numpy_output_matches_torch():
    import torch

    from classifiers.training.gru.train import OffenceGru, fit_gru

    torch.manual_seed(0)
    model = OffenceGru(np.random.default_rng(0).normal(size=(6, 8)).astype(np.float32))
    samples = [([1, 2, 5], 1.0), ([5], 1.0), ([1, 2, 3, 4], 0.0), ([3], 0.0)]
    fit_gru(model, samples * 32, epochs=10, learning_rate=0.02, seed=0)
    with torch.no_grad():
        expected = np.vstack([model(torch.tensor([ids])).softmax(1) for ids, _ in samples])
    outputs = OffenceClassifier(
        model.to_tensors(), load_offence_classifier().tokenizer
    ).predict_probabilities([ids for ids, _ in samples])
    assert outputs == pytest.approx(expected, abs=2e-3)
    assert outputs.argmax(axis=1).tolist() == [1, 1, 0, 0]


def test_the_weights_are_under_10_mb():
    assert get_weights_path("gru").stat().st_size < 10e6


def test_macro_f1_is_the_mean_over_both_classes():
    labels = np.array([1, 1, 0, 0, 0], bool)
    flags = np.array([1, 0, 0, 0, 0], bool)
    assert compute_macro_f1(labels, flags) == pytest.approx((2 / 3 + 6 / 7) / 2)


def test_evaluate_names_the_data_it_lacks(tmp_path):
    with pytest.raises(MissingDataError, match="film-lines"):
        evaluate_model(tmp_path)
