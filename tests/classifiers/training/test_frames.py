import re

import numpy as np
import pytest

from classifiers.core.errors import MissingDataError
from classifiers.training.datasets import group_frames_by_video, read_labelled_frames
from classifiers.training.frames.evaluate import evaluate_model
from classifiers.training.frames.train import FIGHT_LABEL_INDEX, DomainSamples, fit_label_weights, train_model
from classifiers.vision.features import MOTION_FEATURE_NAMES
from classifiers.vision.frame_classifier import FRAME_LABELS

EMBEDDING_COLUMN = len(FRAME_LABELS) + len(MOTION_FEATURE_NAMES)


def make_domain(seed: int, domain_marker: float, fight_fraction: float) -> DomainSamples:
    """Return samples whose prompt logit predicts fights, and whose embedding only identifies the domain."""
    rng = np.random.default_rng(seed)
    is_fight = rng.random(2000) < fight_fraction
    features = rng.normal(size=(len(is_fight), EMBEDDING_COLUMN + 2))
    features[:, FIGHT_LABEL_INDEX] += 2 * is_fight
    features[:, EMBEDDING_COLUMN:] = domain_marker, 1
    labels = is_fight[:, None] & (np.arange(len(FRAME_LABELS)) == FIGHT_LABEL_INDEX)
    return DomainSamples(features, labels, ~is_fight, np.zeros(len(is_fight)))


def test_fit_ignores_a_feature_that_only_identifies_the_domain():
    weights = fit_label_weights(
        FIGHT_LABEL_INDEX,
        [
            make_domain(0, domain_marker=1, fight_fraction=0.9),
            make_domain(1, domain_marker=-1, fight_fraction=0.1),
        ],
        embedding_variance=100,
    )
    assert weights[FIGHT_LABEL_INDEX] > 0.8
    assert np.abs(np.delete(weights, FIGHT_LABEL_INDEX)).max() < 0.15


@pytest.mark.parametrize(("command", "directory_name"), [(train_model, "proapp"), (evaluate_model, "fights")])
def test_missing_data_error_names_the_path(tmp_path, command, directory_name):
    with pytest.raises(MissingDataError, match=re.escape(str(tmp_path / directory_name))):
        command(tmp_path)


def test_frame_labels_are_valid_and_splits_share_no_video():
    scenes, trailers = read_labelled_frames("scenes"), read_labelled_frames("trailers")
    assert {label for frame in scenes + trailers for label in frame.labels} == {
        *FRAME_LABELS,
        "gun",
        "blade",
        "fire",
    }
    assert not group_frames_by_video(scenes).keys() & group_frames_by_video(trailers).keys()
