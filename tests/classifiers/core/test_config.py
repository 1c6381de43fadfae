import pytest

from classifiers.previews.scoring import get_key_scene_method
from classifiers.vision.config import get_scene_classification_method


@pytest.mark.parametrize(
    ("setting", "actual", "default", "other"),
    [
        ("MATINEE_SCENES_JUDGE", get_scene_classification_method, "pdbrnn", "gru"),
        ("MATINEE_PREVIEW_MODEL", get_key_scene_method, "linear", "cnn"),
    ],
)
def test_spaces_around_a_setting_are_ignored(monkeypatch, setting, actual, default, other):
    monkeypatch.setenv(setting, " ")
    assert actual() == default
    monkeypatch.setenv(setting, f"{other} \r")
    assert actual() == other
