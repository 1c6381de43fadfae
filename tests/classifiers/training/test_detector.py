from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from classifiers.core.errors import MissingDataError
from classifiers.training.datasets import read_label_rows, read_labelled_frames
from classifiers.training.detector.augmentation import plan_composites, render_composite
from classifiers.training.detector.data import DetectorExample, encode_with_cache
from classifiers.training.detector.evaluate import (
    compute_average_precision,
    evaluate_model,
    match_detections,
    predict_all_candidates,
)
from classifiers.training.detector.image_sets import (
    DETECTOR_DATASETS,
    AnnotatedImage,
    assign_groups,
    read_detector_dataset,
)
from classifiers.training.detector.train import (
    MAX_HARD_NEGATIVE_WEIGHT,
    fit_detector_network,
    mine_hard_negatives,
    train_model,
)
from classifiers.vision.config import ENCODER_INPUT_SIZE, PATCH_GRID_SIZE
from classifiers.vision.detector import LAYER_CHANNELS, Detection, load_detector
from classifiers.vision.encoder import encode_image, resize_for_encoder
from classifiers.vision.networks import DetectorNetwork
from tests.support.videos import draw_pistol

LEFT_BOX, RIGHT_BOX = (0.1, 0.1, 0.4, 0.5), (0.6, 0.2, 0.9, 0.8)


def test_average_precision_penalises_duplicates_and_misses():
    detections = [
        Detection("gun", 0.9, LEFT_BOX),
        Detection("gun", 0.8, LEFT_BOX),
        Detection("gun", 0.7, RIGHT_BOX),
    ]
    images = [
        match_detections("gun", detections, (("gun", LEFT_BOX), ("gun", RIGHT_BOX))),
        match_detections("gun", [Detection("blade", 1.0, LEFT_BOX)], (("gun", LEFT_BOX),)),
    ]
    assert compute_average_precision(images) == pytest.approx((1 + 2 / 3 + 0) / 3)


def test_detection_on_negative_image_lowers_average_precision():
    true_positive = match_detections("fire", [Detection("fire", 0.5, LEFT_BOX)], (("fire", LEFT_BOX),))
    false_positive = match_detections("fire", [Detection("fire", 0.9, LEFT_BOX)], ())
    assert (
        compute_average_precision([true_positive]),
        compute_average_precision([true_positive, false_positive]),
    ) == (
        1,
        0.5,
    )


def test_frames_of_one_video_share_a_source_across_dataset_splits(tmp_path):
    for split, name, line in [
        ("train", "KravMagaTraining12_jpg.rf.a", "0 0.25 0.3 0.3 0.4"),
        ("test", "KravMagaTraining907_jpg.rf.b", "0 0.1 0.1 0.4 0.1 0.4 0.5"),
        ("train", "armas--7-_jpg.rf.c", "1 0.25 0.3 0.3 0.4"),
    ]:
        for subdirectory, file, text in [("images", f"{name}.jpg", ""), ("labels", f"{name}.txt", line)]:
            directory = tmp_path / DETECTOR_DATASETS["guns-knives"][0] / split / subdirectory
            directory.mkdir(parents=True, exist_ok=True)
            (directory / file).write_text(text)
    images = read_detector_dataset(tmp_path, "guns-knives")
    assert [image.source for image in images] == [
        "KravMagaTraining",
        "KravMagaTraining",
        "armas--7-_jpg",
    ]
    assert [image.objects[0][0] for image in images] == ["blade", "blade", "gun"]
    assert all(image.objects[0][1] == pytest.approx(LEFT_BOX) for image in images)


def test_only_duplicates_and_adjacent_frames_are_grouped():
    names = ["a", "copy", "image10_jpg", "image12_jpg", "image500_jpg"]
    images = [AnnotatedImage(Path(f"{name}.rf.0.jpg"), name) for name in names]
    embeddings = np.zeros((5, 5))
    embeddings[:2, 0] = 1
    embeddings[2:, 1], embeddings[2:, 2:] = np.sqrt(0.85), np.sqrt(0.15) * np.eye(3)
    assert assign_groups(images, embeddings) == ["a", "a", "image10_jpg", "image10_jpg", "image500_jpg"]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.booleans())
def test_composite_boxes_cover_their_objects(tmp_path_factory, seed, portrait):
    path = tmp_path_factory.mktemp("pictures") / "red.png"
    image = Image.new("RGB", (200, 200), "#008000")
    ImageDraw.Draw(image).rectangle([edge * 200 for edge in LEFT_BOX], "red")
    image.save(path)
    (composite,) = plan_composites(
        [AnnotatedImage(path, "red", (("gun", LEFT_BOX),), portrait)], np.ones(1), 1, seed
    )
    pixels = render_composite(
        composite, [np.zeros((ENCODER_INPUT_SIZE, ENCODER_INPUT_SIZE, 3), np.uint8)]
    ).astype(int)
    is_red = pixels[..., 0] - pixels[..., 1] > 15
    is_in_box = np.zeros_like(is_red)
    for _, box in composite.objects:
        left, top, right, bottom = (round(edge * ENCODER_INPUT_SIZE) for edge in box)
        is_in_box[top:bottom, left:right] = True
    assert (is_red & is_in_box).sum() / (is_red | is_in_box).sum() > 0.6


def test_training_learns_a_planted_object(monkeypatch):
    for name in ("COARSE_CHANNELS", "FINE_CHANNELS", "BOX_FEATURES"):
        monkeypatch.setattr(f"classifiers.vision.networks.{name}", 16)
    rng = np.random.default_rng(0)

    def make_planted_example():
        feature_maps = rng.integers(-10, 10, (PATCH_GRID_SIZE, PATCH_GRID_SIZE, sum(LAYER_CHANNELS)), np.int8)
        x, y = rng.integers(0, PATCH_GRID_SIZE - 4, 2).tolist()
        feature_maps[y : y + 4, x : x + 4, ::4] += 60
        return DetectorExample(
            feature_maps,
            np.zeros(768),
            (("blade", tuple(edge / PATCH_GRID_SIZE for edge in (x, y, x + 4, y + 4))),),
        )

    trained = replace(
        load_detector(),
        network=fit_detector_network([make_planted_example() for _ in range(200)], step_count=40).to_onnx(),
    )
    test_examples = [make_planted_example() for _ in range(10)]
    detections = predict_all_candidates(trained, test_examples)
    assert (
        compute_average_precision(
            [
                match_detections("blade", image_detections, example.objects)
                for image_detections, example in zip(detections, test_examples, strict=True)
            ]
        )
        > 0.7
    )


def test_only_complete_encoding_runs_are_cached(tmp_path, monkeypatch):
    reducer = load_detector().reducer
    pixels = np.full((ENCODER_INPUT_SIZE, ENCODER_INPUT_SIZE, 3), 90, np.uint8)
    encode_image(pixels)  # The encoder is loaded from the real cache.
    monkeypatch.setenv("MATINEE_CACHE_DIR", str(tmp_path))

    def yield_then_interrupt():
        yield pixels
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        encode_with_cache("grey", ["a", "b"], yield_then_interrupt(), reducer)
    complete = encode_with_cache("grey", ["a", "b"], [pixels, pixels], reducer)
    assert np.array_equal(complete.feature_maps[1], reducer(encode_image(pixels).feature_maps))
    assert np.array_equal(
        encode_with_cache("grey", ["a", "b"], [], reducer).feature_maps, complete.feature_maps
    )


@pytest.mark.parametrize("command", [train_model, evaluate_model])
def test_missing_data_error_names_the_directory(tmp_path, command):
    with pytest.raises(MissingDataError, match="guns-knives-yolo"):
        command(tmp_path)


def test_no_test_trailer_is_among_the_training_scenes():
    trailers, scenes = (
        {frame.video for frame in read_labelled_frames(name)} for name in ("trailers", "scenes")
    )
    assert len(trailers) == 16
    assert not trailers & scenes


def test_mining_raises_only_the_weights_of_detected_negatives():
    detector = load_detector()
    network = DetectorNetwork()
    network.load_state_dict({key: torch.tensor(value) for key, value in detector.network.state_dict.items()})
    pistol, blank = (
        DetectorExample(
            detector.reducer(encode_image(resize_for_encoder(image)).feature_maps), np.zeros(768), ()
        )
        for image in (draw_pistol(), Image.new("RGB", (64, 36), "grey"))
    )
    positive = replace(pistol, objects=(("gun", LEFT_BOX),))
    weights = mine_hard_negatives(network, [pistol, blank, positive])
    assert weights == [MAX_HARD_NEGATIVE_WEIGHT, pytest.approx(1, abs=0.5), 1]
    assert network.training


def test_labelled_and_reserved_stills_are_not_negatives(tmp_path):
    still_by_label = {row["labels"]: row["still"] for row in read_label_rows("stills.csv")}
    calm_still = "Type/Photos/Master/calm.jpg"
    for name in [calm_still, *(still_by_label[label] for label in ("gun", "fire", "unsure", "reserved"))]:
        (tmp_path / "CinemaNet" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "CinemaNet" / name).touch()
    assert [image.source for image in read_detector_dataset(tmp_path, "stills")] == [calm_still]
