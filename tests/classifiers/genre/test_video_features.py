from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from classifiers.core.errors import ModelUnavailableError
from classifiers.core.types import ScreeningResult, ScreeningStatus, SourceType
from classifiers.genre.classifier import (
    MAX_GENRE_FRAMES,
    MAX_STILLS,
    SPOILER_START_FRACTION,
    compute_video_genre_features,
    predict_genre_logits,
    predict_genres,
)
from classifiers.genre.model import load_genre_model
from classifiers.genre.network import GenreNetwork
from classifiers.screening.video import extract_key_frame_features
from classifiers.vision.encoder import encode_image, resize_for_encoder
from tests.support.films import SAMPLE_TRAILER

FEATURE_SECONDS = 7200


@pytest.fixture(scope="module")
def cartoon_frames():
    return list(extract_key_frame_features(SAMPLE_TRAILER))


def predict_trailer_genres(features):
    return predict_genres([ScreeningResult(SourceType.TRAILER, ScreeningStatus.WHOLE, features=features)])


def make_random_embeddings(count):
    embeddings = np.random.default_rng(0).normal(size=(count, 768)).astype(np.float32)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


@pytest.mark.parametrize("count", [1, None])
def test_a_cartoon_is_animation_even_from_one_frame(cartoon_frames, count):
    features, stills = compute_video_genre_features(cartoon_frames[:count])
    assert "Animation" in predict_trailer_genres(features) and "Horror" not in predict_trailer_genres(
        features
    )
    assert stills and {(still.time, still.jpeg) for still in stills} <= {
        (round(key_frame.time, 3), key_frame.thumbnail) for key_frame in cartoon_frames
    }


def test_a_video_with_no_frames_has_no_genres():
    assert compute_video_genre_features([]) == ({}, ())


def test_attention_ignores_title_cards_at_any_position(cartoon_frames):
    card = Image.new("RGB", (640, 360))
    ImageDraw.Draw(card).text((150, 150), "NEXT SPRING", "white", font_size=48)
    is_card = np.arange(50) % 7 == 2
    embeddings = np.where(
        is_card[:, None], encode_image(resize_for_encoder(card)).embedding, cartoon_frames[0].embedding
    )
    attention = predict_genre_logits(embeddings, load_genre_model())[1]
    assert attention[is_card].max() < attention[~is_card].min() / 2


def test_a_two_hour_film_gives_its_genres_and_no_still_of_its_ending(cartoon_frames):
    times = np.arange(0, FEATURE_SECONDS, 4.0)
    embeddings = cartoon_frames[0].embedding + 0.6 * make_random_embeddings(len(times))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    film_frames = [
        replace(cartoon_frames[0], time=time, start=time, end=time + 4, embedding=embedding)
        for time, embedding in zip(times, embeddings, strict=True)
    ]
    features, stills = compute_video_genre_features(film_frames)
    assert "Animation" in predict_trailer_genres(features) and features["genre_frames"] == MAX_GENRE_FRAMES
    assert len(stills) == MAX_STILLS and stills[-1].time <= SPOILER_START_FRACTION * FEATURE_SECONDS


@pytest.mark.parametrize(("frame_count", "sequence_count"), [(1, 1), (22, 1), (23, 2), (100, 5), (352, 16)])
def test_onnx_export_matches_torch_on_interleaved_sequences(frame_count, sequence_count):
    model = load_genre_model()
    embeddings = make_random_embeddings(frame_count)
    network = GenreNetwork(len(model.tensors["project.bias"])).eval()
    network.load_state_dict({name: torch.tensor(model.tensors[name]) for name in network.state_dict()})
    frames = torch.tensor(model.apply_linear("project", embeddings))[None]
    states = torch.empty(1, frame_count, 2 * network.lstm.hidden_size)
    with torch.no_grad():
        for offset in range(sequence_count):
            states[:, offset::sequence_count] = network.lstm(frames[:, offset::sequence_count])[0]
        expected_logits, expected_attention = network.classify_states(states)
    logits, attention = predict_genre_logits(embeddings, model)
    assert logits == pytest.approx(expected_logits[0].numpy(), abs=1e-3)
    assert attention == pytest.approx(expected_attention[0].numpy() * frame_count, abs=1e-3)


def test_network_is_exported_once_and_a_damaged_export_is_reported(tmp_path, monkeypatch, capfd):
    embeddings = make_random_embeddings(30)
    model = load_genre_model()
    expected_logits = predict_genre_logits(embeddings, model)[0]
    monkeypatch.setenv("MATINEE_CACHE_DIR", str(tmp_path))

    # `replace` gives a copy without the cached session.
    assert predict_genre_logits(embeddings, replace(model))[0] == pytest.approx(expected_logits)
    assert "Warning" not in capfd.readouterr().err

    (onnx_path,) = tmp_path.glob("*.onnx")
    onnx_path.write_bytes(onnx_path.read_bytes()[:100])
    with pytest.raises(ModelUnavailableError, match=rf"{onnx_path.name} is damaged"):
        predict_genre_logits(embeddings, replace(model))


def test_mismatched_backbone_is_rejected(cartoon_frames, monkeypatch):
    monkeypatch.setenv("MATINEE_GENRE_ENCODER", "efficientnet-b7")
    with pytest.raises(ModelUnavailableError, match="matinee train genre"):
        compute_video_genre_features(cartoon_frames)
