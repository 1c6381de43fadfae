from dataclasses import replace

import numpy as np
import pytest
import torch

from classifiers.core.errors import MissingDataError, ModelUnavailableError
from classifiers.core.inference import OnnxNetwork, sigmoid
from classifiers.screening.video import extract_key_frame_features
from classifiers.training.datasets import read_label_rows
from classifiers.training.frames.data import (
    MAX_FRAME_SPAN_SECONDS,
    TRAILER_DATASET_NAME,
    TRAINING_FILM_DATASET_NAME,
    compute_span_mask,
    parse_frame_times,
    parse_spans,
    read_key_frames_at,
)
from classifiers.training.scenes import data, evidence
from classifiers.training.scenes.data import LabelledScene
from classifiers.training.scenes.evaluate import evaluate_model
from classifiers.training.scenes.evidence import (
    LabelledVideo,
    assign_frame_spans,
    cross_validate_findings,
    fit_label_model,
)
from classifiers.training.scenes.train import calibrate_scene_classifier, fit_scene_classifier, train_model
from classifiers.vision.features import get_configured_backbone
from classifiers.vision.networks import SceneNetwork, export_scene_network
from classifiers.vision.scene_classifier import (
    SCENE_NETWORK_BRANCHES,
    classify_candidate_scenes,
    load_scene_classifier,
    predict_step_logits,
)
from classifiers.vision.scene_evidence import VISUAL_LABELS, load_evidence_model
from tests.support.key_frames import assign_times, get_harmless_key_frame, make_labelled_key_frame
from tests.support.videos import make_pistol_frames, make_shot_frames, write_video


@pytest.mark.parametrize("name", SCENE_NETWORK_BRANCHES)
def test_onnx_export_matches_torch_for_any_scene_length(name):
    torch.manual_seed(0)
    network = SceneNetwork(name, 8).eval()
    state_dict = {key: tensor.numpy() for key, tensor in network.state_dict().items()}
    exported = OnnxNetwork(state_dict, lambda: export_scene_network(name, state_dict))
    for length in (1, 7, 3):
        features = torch.randn(length, 8)
        expected = network(features[None])[0].detach()
        np.testing.assert_allclose(predict_step_logits(exported, features.numpy()), expected, atol=1e-6)


def test_a_model_is_trained_and_used_on_another_encoder(tmp_path, monkeypatch):
    clips = {view: make_shot_frames(view, 3) for view in range(4)} | {"gun": make_pistol_frames(3)}
    key_frames_by_clip = {
        name: list(extract_key_frame_features(write_video(tmp_path / f"{name}.mkv", clips[name])))
        for name in clips
    }
    monkeypatch.setattr(data, "SCENE_BATCH_COUNT", 18)
    monkeypatch.setenv("MATINEE_WEIGHTS_DIR", str(tmp_path))
    monkeypatch.setenv("MATINEE_SCENES_ENCODER", "timm/resnet18.a1_in1k")
    backbone = get_configured_backbone("scenes")
    scenes = [
        LabelledScene(
            backbone.embed_key_frames(key_frames),
            np.array([key_frame.motion for key_frame in key_frames]),
            np.zeros(len(key_frames)),
            str(name),
            np.full(len(key_frames), name == "gun"),
        )
        for name, key_frames in key_frames_by_clip.items()
    ]
    classifier = calibrate_scene_classifier(
        fit_scene_classifier({TRAINING_FILM_DATASET_NAME: scenes}, backbone), scenes
    )
    # With so few negatives, the threshold is just below the highest negative's logit.
    replace(
        classifier, thresholds={name: value + 1 for name, value in classifier.thresholds.items()}
    ).write_weights()

    assert classify_candidate_scenes(list(key_frames_by_clip.values())) == [False, False, False, False, True]
    monkeypatch.delenv("MATINEE_SCENES_ENCODER")
    with pytest.raises(ModelUnavailableError, match=r"Set MATINEE_SCENES_ENCODER=timm/resnet18\.a1_in1k"):
        load_scene_classifier()


@pytest.mark.parametrize("command", [train_model, evaluate_model])
def test_missing_data_error_names_the_dataset(command, tmp_path):
    with pytest.raises(MissingDataError, match="is not at"):
        command(tmp_path)


def test_no_labelled_video_is_in_two_sets_and_no_trailer_is_trained_on():
    rows = read_label_rows("stretches.csv")
    assert len({row["video"] for row in rows}) == len(rows)
    assert all(row["video"].startswith("proapp/") for row in rows if row["set"] == TRAINING_FILM_DATASET_NAME)


def test_span_mask_selects_half_open_spans_by_label():
    spans, times = "2-5:fight+blood 10.4-11.3:gun", [1.9, 2, 5, 10.5]
    assert compute_span_mask(times, spans).tolist() == [False, True, False, True]
    assert compute_span_mask(times, spans, "blood").tolist() == [False, True, False, False]
    assert not compute_span_mask(times, "").any()


def test_training_rows_have_known_labels_and_list_no_unsure_frame():
    for row in read_label_rows("stretches.csv"):
        if row["set"] != TRAILER_DATASET_NAME:
            times = parse_frame_times(row)
            assert times == sorted(set(times)) != []
            assert all(
                labels and labels <= set(VISUAL_LABELS) for *_, labels in parse_spans(row["inappropriate"])
            )
            is_unsure = compute_span_mask(times, row["unsure"])
            assert not (is_unsure & ~compute_span_mask(times, row["inappropriate"])).any(), row["video"]


def test_listed_frames_are_read_with_bounded_spans_and_optional_motion(tmp_path):
    path = write_video(tmp_path / "clip.mkv", make_shot_frames(0, 2))
    first, second = read_key_frames_at(path, [0.5, 1.5])
    assert (first.start, first.end, second.end) == (0.5, 1.5, 1.5 + MAX_FRAME_SPAN_SECONDS)
    assert len(first.motion_clip) > 1
    assert len(read_key_frames_at(path, [0.5], has_motion=False)[0].motion_clip) == 0


def test_frame_spans_meet_at_midpoints_and_exclude_unsure_intervals():
    frames = [replace(get_harmless_key_frame(), time=time) for time in (1, 3, 5, 9, 20)]
    frames = assign_frame_spans(frames, {"inappropriate": "4.5-6:gun", "unsure": "6-8"})
    expected_spans = [(0, 2), (2, 4.5), (4.5, 6), (8, 11.5), (17.5, 22.5)]
    assert [(frame.start, frame.end) for frame in frames] == expected_spans


def test_label_without_examples_inherits_the_shared_embedding_weights():
    embeddings = np.random.default_rng(0).normal(size=(500, 2))
    labels = np.column_stack([embeddings[:, 0] > 1, np.zeros(500, bool)])
    sample_weights = np.tile([1.0, 0.0], (500, 1))
    _, embedding_weights, _ = fit_label_model(np.zeros((500, 2, 1)), embeddings, labels, sample_weights)
    assert 1 < embedding_weights[0, 1] < embedding_weights[0, 0]


def test_label_model_recovers_a_weight_and_never_makes_one_negative():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 2, 2))
    labels = rng.random((3000, 2)) < sigmoid(features @ [2, -1] + [-1, -2])
    weights, _, intercepts = fit_label_model(features, np.empty((3000, 0)), labels, np.ones(labels.shape))
    assert weights == pytest.approx([1.7, 0], abs=0.2)
    assert intercepts == pytest.approx([-0.85, -1.7], abs=0.25)


def test_cross_validation_finds_simulated_scenes_of_held_out_films(monkeypatch):
    scorer = load_evidence_model().scorer
    monkeypatch.setattr(
        evidence, "embed_prompt_groups", lambda groups: (scorer.prompt_embeddings, scorer.prompt_labels)
    )
    frames = assign_times([get_harmless_key_frame()] * 20 + [make_labelled_key_frame("gun")] * 6)
    rows = [row for row in read_label_rows("stretches.csv") if row["set"] == TRAINING_FILM_DATASET_NAME]
    videos = [LabelledVideo(row | {"inappropriate": "40-52:gun", "unsure": ""}, frames) for row in rows]
    videos_by_fold = {video.fold: video for video in videos}
    values = {metric.key: metric.value for metric in cross_validate_findings(list(videos_by_fold.values()))}
    assert values["validation_dense_recall"] == values["validation_dense_precision"] == 1
    assert values["validation_coarse_false_findings"] == 0
