from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from classifiers.core.types import LABEL_CATEGORIES, ContentCategory, SceneHint
from classifiers.screening.video import extract_key_frame_features
from classifiers.sound.timeline import HOP_SECONDS, SOUND_LABELS, SoundTimeline
from classifiers.vision import scene_findings
from classifiers.vision.frame_classifier import FramePrediction
from classifiers.vision.scene_evidence import (
    CONTEXT_SECONDS,
    MAX_ADJACENT_SECONDS,
    VISUAL_LABELS,
    compute_neighbour_maxima,
    load_evidence_model,
)
from classifiers.vision.scene_findings import (
    FINDING_THRESHOLD,
    MIN_CANDIDATE_PRIORITY,
    find_scenes,
    predict_label_probabilities,
    score_candidates,
)
from tests.support.key_frames import assign_times, get_harmless_key_frame, make_labelled_key_frame
from tests.support.videos import make_pistol_frames, write_video

PROPERTY_SETTINGS = settings(derandomize=True, deadline=None, max_examples=25, phases=[Phase.generate])


def make_frames(labels, seconds=2.0):
    """Return one key frame for each of `labels`. An empty label gives a harmless frame."""
    return assign_times(
        [make_labelled_key_frame(label) if label else get_harmless_key_frame() for label in labels], seconds
    )


def find_frame_scenes(frames, sound=None, hints=()):
    return find_scenes(list(map(FramePrediction, frames)), sound, hints)


def make_sound(label, start, probability=1.0):
    probabilities = np.zeros((400, len(SOUND_LABELS)), np.float32)
    probabilities[int(start / HOP_SECONDS), SOUND_LABELS.index(label)] = probability
    return SoundTimeline(probabilities)


def test_harmless_and_empty_videos_have_no_finding():
    assert find_frame_scenes(make_frames([""] * 20)) == []
    assert find_scenes([]) == []


@pytest.mark.parametrize("label", VISUAL_LABELS)
@pytest.mark.parametrize("seconds", [1.0, 5.0])
def test_plainly_visible_scene_gets_one_finding_without_sound_or_detector(label, seconds):
    [finding] = find_frame_scenes(make_frames([""] * 20 + [label] * 6 + [""] * 20, seconds))
    assert (finding.label, finding.labels[0], finding.category) == (label, label, LABEL_CATEGORIES[label])
    assert 20 * seconds - 20 <= finding.start <= 20 * seconds
    assert 26 * seconds <= finding.end <= 26 * seconds + 20
    assert FINDING_THRESHOLD <= finding.score <= 1
    assert [frame.jpeg for frame in finding.frames] == [label.encode()] * 3
    assert finding.thumbnail == label.encode()


def test_violence_and_fright_in_one_scene_share_a_finding_that_shows_both():
    [finding] = find_frame_scenes(make_frames(["gun"] * 4 + [""] + ["frightening"] * 4))
    assert {"gun", "frightening"} <= set(finding.labels)
    assert finding.categories == {ContentCategory.VIOLENCE, ContentCategory.FRIGHT}
    assert {b"gun", b"frightening"} <= {frame.jpeg for frame in finding.frames}


def test_distant_scenes_get_separate_findings():
    findings = find_frame_scenes(make_frames(["fight"] * 4 + [""] * 40 + ["explosion"] * 4))
    assert [finding.label for finding in findings] == ["fight", "explosion"]


@pytest.mark.parametrize(("is_flagged", "expected_span"), [(False, (4, 8)), (True, (0, 12))])
def test_scene_classifier_sees_only_candidates_and_extends_them(is_flagged, expected_span, monkeypatch):
    def classify_scenes(scenes):
        assert [(scene[0].start, scene[-1].end) for scene in scenes] == [(0, 12)]
        return [is_flagged]

    frames = make_frames(["", "", "fight", "fight", "", ""] + [""] * 30)
    monkeypatch.setattr(scene_findings, "group_into_scenes", lambda frames: [frames[:6], frames[6:]])
    monkeypatch.setattr(scene_findings, "classify_candidate_scenes", classify_scenes)
    [finding] = find_frame_scenes(frames)
    assert (finding.start, finding.end) == expected_span


@pytest.mark.parametrize(("is_sparse", "expected_labels"), [(False, []), (True, [("gun", "blade")])])
def test_sparse_mode_has_a_lower_threshold_for_findings_and_labels(is_sparse, expected_labels, monkeypatch):
    probabilities = np.zeros((2, len(scene_findings.SCENE_LABELS)))
    probabilities[0, :3] = 0.45, 0.35, 0.25
    monkeypatch.setattr(
        scene_findings, "predict_label_probabilities", lambda *_: (probabilities, probabilities > 0)
    )
    findings = find_scenes(list(map(FramePrediction, make_frames(["", ""]))), is_sparse=is_sparse)
    assert [finding.labels for finding in findings] == expected_labels


def test_single_frame_needs_corroboration():
    [frame] = make_frames(["gun"])
    box = (0.1, 0.2, 0.3, 0.4)
    assert find_frame_scenes([frame]) == []
    [detected] = find_scenes(
        [FramePrediction(replace(frame, scores=frame.scores | {"gun": 0.9}), {"gun": [box]})]
    )
    assert (detected.label, detected.boxes) == ("gun", (box,))
    [heard] = find_frame_scenes([frame], make_sound("gunshot", 1))
    assert "gun" in heard.labels
    [captioned] = find_frame_scenes([frame], hints=[SceneHint(0, 1, "gunshot", 0.9)])
    assert "gun" in captioned.labels


@pytest.fixture(scope="module")
def pistol_frame(tmp_path_factory):
    path = write_video(tmp_path_factory.mktemp("pistol") / "pistol.mkv", make_pistol_frames(1))
    [frame] = extract_key_frame_features(path)
    return frame


def test_one_frame_of_a_drawn_pistol_is_a_candidate(pistol_frame):
    assert score_candidates(pistol_frame.embedding[None])[0] >= MIN_CANDIDATE_PRIORITY


@pytest.mark.xfail(strict=True, reason="The shipped detector's score for it is too low without corroboration")
def test_one_frame_of_a_drawn_pistol_is_a_finding(pistol_frame):
    assert [finding.labels for finding in find_frame_scenes([pistol_frame])] == [("gun",)]


def test_detector_alone_gives_no_finding():
    frames = [
        replace(frame, scores=frame.scores | {"gun": 0.99, "fire": 0.99}) for frame in make_frames([""] * 5)
    ]
    assert find_frame_scenes(frames) == []


def test_sound_over_harmless_frames_needs_a_caption():
    frames, sound, hint = make_frames([""] * 20), make_sound("scream", 21), SceneHint(20, 22, "scream", 0.9)
    assert find_frame_scenes(frames, sound) == []
    assert find_frame_scenes(frames, hints=[hint]) == []
    assert find_frame_scenes(frames, sound, [replace(hint, start=35, end=36)]) == []
    [finding] = find_frame_scenes(frames, sound, [hint])
    assert (finding.labels, finding.category) == (("scream",), ContentCategory.FRIGHT)
    assert finding.start <= 21 <= finding.end


def test_nudity_in_a_violent_scene_is_a_finding_of_its_own():
    findings = find_frame_scenes(make_frames(["gun"] * 3 + ["nudity"] * 2 + ["gun"] * 3))
    assert [finding.categories & {ContentCategory.SEX} for finding in findings] == [
        set(),
        {ContentCategory.SEX},
    ]
    assert (findings[1].start, findings[1].end, findings[1].thumbnail) == (6, 10, b"nudity")


@pytest.mark.parametrize(
    ("scores", "hints", "expected_count"),
    [
        ([0.7, 0.0], [], 0),
        ([0.7, 0.15], [], 1),
        ([0.7, 0.0], [SceneHint(0, 1, ContentCategory.SEX, 0.6)], 1),
        ([0.7, 0.0], [SceneHint(0, 1, ContentCategory.VIOLENCE, 0.6)], 0),
        ([0.99, 0.0], [], 1),
        ([0.4, 0.4], [], 0),
    ],
)
def test_nudity_needs_corroboration_unless_it_is_nearly_certain(scores, hints, expected_count, monkeypatch):
    monkeypatch.setattr(scene_findings, "score_nudity", lambda embeddings: np.outer(scores, [1, 0]))
    assert len(find_frame_scenes(make_frames(["", ""]), hints=hints)) == expected_count


def test_candidates_are_the_frames_that_show_a_label():
    frames = make_frames(["", *VISUAL_LABELS, "nudity"])
    priorities = score_candidates(np.array([frame.embedding for frame in frames]))
    assert priorities[0] < MIN_CANDIDATE_PRIORITY
    assert priorities[1:].min() >= 0.5


def test_stored_evidence_weights_are_not_negative():
    assert load_evidence_model().weights.min() >= 0


@PROPERTY_SETTINGS
@given(st.lists(st.tuples(st.floats(0, 30), st.floats(-5, 5)), min_size=1, max_size=12))
def test_neighbour_maxima_match_a_direct_computation(points):
    times, values = np.array(sorted(points)).T
    for index, maxima in enumerate(compute_neighbour_maxima(times, values[:, None], -9)[..., 0].T):
        is_near = (times >= times[index] - CONTEXT_SECONDS) & (times <= times[index] + CONTEXT_SECONDS)
        is_near |= (abs(np.arange(len(times)) - index) == 1) & (
            abs(times - times[index]) <= MAX_ADJACENT_SECONDS
        )
        neighbours = np.delete(values, index)[np.delete(is_near, index)]
        assert maxima.tolist() == sorted([*neighbours, -9, -9], reverse=True)[:2]


@PROPERTY_SETTINGS
@given(
    st.lists(st.sampled_from(["", "", *VISUAL_LABELS]), min_size=2, max_size=8),
    st.sampled_from(SOUND_LABELS),
    st.sampled_from([*LABEL_CATEGORIES, *ContentCategory]),
    st.floats(0, 1),
)
def test_more_evidence_never_lowers_a_probability(labels, sound_label, hint_label, score):
    frames = make_frames(labels)
    detected_frames = [replace(frame, scores=frame.scores | {"gun": 1.0}) for frame in frames]
    sound, hints = make_sound(sound_label, 1, score), [SceneHint(0, 3, hint_label, score)]
    inputs = [
        (frames[:-1], None, []),
        (frames, None, []),
        (detected_frames, None, []),
        (detected_frames, sound, []),
        (detected_frames, sound, hints),
    ]
    outputs = np.array(
        [np.array(predict_label_probabilities(*item))[:, : len(frames) - 1] for item in inputs]
    )
    assert np.diff(outputs, axis=0).min() >= -1e-5
