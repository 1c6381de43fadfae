import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from classifiers.core.errors import ModelUnavailableError
from classifiers.vision.encoder import encode_image, resize_for_encoder
from classifiers.vision.features import compute_motion_features
from classifiers.vision.frame_classifier import (
    FLAG_THRESHOLD,
    FRAME_LABELS,
    load_frame_classifier,
    predict_frame_scores,
)
from classifiers.vision.keyframes import read_key_frames
from tests.support.films import SAMPLE_TRAILER


def predict_scores(embedding, clip):
    return predict_frame_scores(embedding, compute_motion_features(clip))


@pytest.fixture(scope="module")
def cartoon_frames():
    return [
        (encode_image(key_frame.pixels).embedding, key_frame.motion_clip)
        for key_frame in read_key_frames(SAMPLE_TRAILER)
    ]


def test_non_violent_cartoon_is_not_flagged(cartoon_frames):
    assert (
        max(max(predict_scores(embedding, clip).values()) for embedding, clip in cartoon_frames)
        < FLAG_THRESHOLD
    )


@pytest.mark.parametrize("colour", ["black", "white", "darkred", "orange"])
def test_a_title_card_is_not_flagged(colour):
    card = Image.new("RGB", (640, 360), colour)
    ImageDraw.Draw(card).text((320, 180), "COMING SOON", "grey", ImageFont.load_default(60), "mm")
    assert (
        max(predict_scores(encode_image(resize_for_encoder(card)).embedding, None).values()) < FLAG_THRESHOLD
    )


@pytest.mark.parametrize("label", FRAME_LABELS)
def test_embedding_shifted_towards_label_prompts_is_flagged(cartoon_frames, label):
    feature_extractor = load_frame_classifier().feature_extractor
    label_mean, harmless_mean = (
        feature_extractor.prompt_embeddings[feature_extractor.prompt_labels == index].mean(axis=0)
        for index in (FRAME_LABELS.index(label), len(FRAME_LABELS))
    )
    shifted = cartoon_frames[0][0] + 0.8 * (label_mean - harmless_mean)
    scores = predict_scores(shifted / np.linalg.norm(shifted), None)
    assert scores[label] == max(scores.values()) >= FLAG_THRESHOLD


def test_fast_motion_raises_only_the_fight_score(cartoon_frames):
    embedding, clip = cartoon_frames[0]
    static_clip = np.repeat(clip[:1], 12, axis=0)
    moving_clip = static_clip.copy()
    moving_clip[::2, 20:52, 44:84] = static_clip[::2, 20:52, 47:87]
    before, after = predict_scores(embedding, static_clip), predict_scores(embedding, moving_clip)
    assert after.pop("fight") > before.pop("fight")
    assert after == pytest.approx(before)


def test_single_frame_shot_scores_like_a_still_image(cartoon_frames):
    embedding, clip = cartoon_frames[0]
    assert predict_scores(embedding, clip[:1]) == predict_scores(embedding, None)
    assert all(0 < score < 1 for score in predict_scores(embedding, None).values())


def test_weights_for_another_encoder_are_rejected(monkeypatch):
    monkeypatch.setenv("MATINEE_ENCODER", "another/encoder")
    with pytest.raises(ModelUnavailableError, match="matinee train frames"):
        load_frame_classifier.__wrapped__()
