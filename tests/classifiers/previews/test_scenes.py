from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.errors import MatineeError
from classifiers.core.types import (
    ContentCategory,
    Cue,
    DialogueTrack,
    Finding,
    ReviewStatus,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.levels.limits import LIMIT_PRESETS, Limits
from classifiers.previews.inputs import (
    DialogueCoverage,
    PreviewInputs,
    VideoPart,
    build_preview_inputs,
    find_excluded_spans,
    find_over_limit_cue_spans,
    is_covered_by_dismissal,
)
from classifiers.previews.knapsack import DURATION_TOLERANCE_SECONDS, solve_clip_knapsack
from classifiers.previews.safety import AnalysedScene
from classifiers.previews.scenes import (
    PreviewScene,
    SpeechPause,
    is_overlapping,
    split_dialogue_scenes,
    trim_scene,
)
from classifiers.previews.scoring import (
    KEY_SCENE_METHODS,
    SceneTextFeatures,
    compute_pixel_std,
    compute_subtitle_features,
    get_key_scene_method,
    load_key_scene_model,
    standardise_pixel_stds,
)
from classifiers.previews.selection import (
    find_eligible_spans,
)
from classifiers.training.previews.data import extract_ngrams, find_quoted_cue_starts
from tests.support.timecoded_films import make_periodic_cues

VIDEO_PART = VideoPart(Path("film.mkv"), 0, 0, 1000)
cue_timings = st.lists(
    st.tuples(st.floats(0, 5), st.floats(0.5, 6), st.sampled_from(["Yes.", "and so"])), max_size=40
)


def build_cues(timing):
    cues = []
    time = 1.0
    for gap, duration, text in timing:
        cues.append(Cue(time + gap, time := time + gap + duration, text))
    return cues


@settings(derandomize=True, max_examples=60, deadline=None)
@given(cue_timings, st.floats(1, 60), st.floats(0, 100))
def test_clips_match_duration_and_avoid_cues_and_excluded_spans(timing, seconds, excluded_start):
    cues = build_cues(timing)
    excluded_span = (excluded_start, excluded_start + 4)
    scenes = split_dialogue_scenes(cues)
    assert [line for scene in scenes for line in scene.cues] == cues
    candidates = [
        AnalysedScene(trimmed_scene, (), np.zeros(3), False)
        for scene in scenes
        if (trimmed_scene := trim_scene(scene, [excluded_span]))
    ]
    clips = solve_clip_knapsack(candidates, [1] * len(candidates), seconds)
    if clips:
        assert abs(sum(end - start for start, end in clips) - seconds) < DURATION_TOLERANCE_SECONDS + 0.15
    assert not any(cue.start + 1e-6 < cut < cue.end - 1e-6 for cue in cues for clip in clips for cut in clip)
    assert not any(is_overlapping(clip, excluded_span) for clip in clips)
    assert all(first[1] <= second[0] + 1e-6 for first, second in pairwise(clips))


def test_long_dialogue_is_split_at_sentence_end():
    scenes = split_dialogue_scenes(
        make_periodic_cues(["We went", "home.", "Then we", "all went", "to sleep."])
    )
    assert [len(scene.cues) for scene in scenes] == [2, 3]


def test_roll_up_captions_and_watermark_produce_short_scenes():
    cues = [Cue(0, 500, "www.example.com"), *(Cue(2 * n, 2 * n + 4, "and so on") for n in range(100))]
    assert max(scene.end - scene.start for scene in split_dialogue_scenes(cues)) < 25


def test_cut_snaps_to_shot_boundary_within_pause():
    candidate = AnalysedScene(
        PreviewScene((SpeechPause(0, 1), SpeechPause(5, 6))), ((0.8, 0.9), (5.1, 5.2)), np.zeros(3), False
    )
    assert solve_clip_knapsack([candidate], [1], 4) == [(0.9, 5.1)]


def test_features_match_paper_formulas():
    scenes = split_dialogue_scenes([Cue(10, 12, "- Who? - Me."), Cue(30, 32, "x"), Cue(50, 52, "x")])
    stems = [Counter(dragon=3, gold=1, the=4), Counter(gold=1), Counter(ship=1)]
    dragon = 3 / 4 * np.log(3)
    gold = 1 / 4 * np.log(3 / 2)
    expected_word_features = [
        dragon,
        gold,
        (dragon + gold) / 2,
        (dragon - gold) / 2,
        2,
        0.5,
        gold / np.hypot(dragon, gold) / 2,
    ]
    assert compute_subtitle_features(scenes, stems, 100)[0] == pytest.approx(
        [*expected_word_features, 0.09, 4.5, 1, 3, 2]
    )
    flicker = np.zeros((2, 4, 4, 3))
    flicker[0, ..., 0] = 100
    assert compute_pixel_std(flicker) == pytest.approx([50, 0, 0])
    assert standardise_pixel_stds(np.array([[50.0, 0, 0], [0, 0, 0]]))[:, 0] == pytest.approx(
        [25 / 26, -25 / 26]
    )


@pytest.mark.parametrize("method", KEY_SCENE_METHODS)
def test_plot_premise_scores_higher_than_interjection(method):
    premise = "Nobody in the world has ever come back from that island alive, and we leave tomorrow."
    fillers = ["Is the kettle on?", "Mind the step.", "I left my coat upstairs.", "Pass me the salt, please."]
    cues = [Cue(10 * n, 10 * n + 4, fillers[n % 4]) for n in range(500)]
    cues[100:102] = [Cue(1000, 1006, premise), Cue(1010, 1011, "Oh.")]
    logits = load_key_scene_model().predict_logits(
        SceneTextFeatures.from_scenes(split_dialogue_scenes(cues), 5200), ["Action", "Unheard of"], method
    )
    assert logits[100] > logits[101]


def test_unknown_method_is_rejected(monkeypatch):
    monkeypatch.setenv("MATINEE_PREVIEW_MODEL", "best")
    with pytest.raises(MatineeError, match="linear or cnn"):
        get_key_scene_method()


def test_quote_is_matched_despite_transcription_errors():
    cues = make_periodic_cues(["We're going to need a much bigger boat.", "I was going to need a drink."])
    trailer_ngrams = extract_ngrams("<font>were going to need a much</font> beggar boat")
    assert find_quoted_cue_starts(cues, [extract_ngrams(cue.text) for cue in cues], trailer_ngrams) == [
        cues[0].start
    ]


def test_ending_fraction_ignores_advert_breaks():
    assert find_eligible_spans(PreviewInputs((VIDEO_PART,), breaks=[(200, 300), (500, 1000)])) == [
        (16, 198),
        (302, 400),
    ]


@pytest.mark.parametrize(
    ("text", "profile", "levels", "margin"),
    [
        ("Oh, damn.", "young", {}, 1),
        ("Oh, damn.", "child", {}, None),
        ("She was naked.", "child", {}, 1),
        ("She was naked.", "teen", {}, 1),
        ("She was naked.", "teen", {ContentCategory.SEX: 3}, None),
        ("She was naked.", "teen", {ContentCategory.SEX: 6}, 60),
        ("[gunshot]", "child", {ContentCategory.VIOLENCE: 7}, 5),
        ("[gunshot]", "adult", {ContentCategory.VIOLENCE: 10}, None),
    ],
)
def test_cues_without_findings_are_excluded_by_limits(text, profile, levels, margin):
    inputs = PreviewInputs((VIDEO_PART,), english_cues=[Cue(100, 102, text)], levels=levels)
    assert find_excluded_spans(inputs, LIMIT_PRESETS[profile]) == (
        [(100 - margin, 102 + margin)] if margin else []
    )


def test_dismissal_applies_only_to_matching_finding():
    language_finding = Finding(
        ContentCategory.LANGUAGE,
        "offensive",
        0.9,
        100,
        102,
        "You bastard.",
        review_status=ReviewStatus.DISMISSED,
    )
    gun_finding = Finding(ContentCategory.VIOLENCE, "gun", 0.9, 10, 14, review_status=ReviewStatus.DISMISSED)
    inputs = PreviewInputs(
        (VIDEO_PART,),
        english_cues=[Cue(100, 102, language_finding.text), Cue(200, 202, language_finding.text)],
        findings=[language_finding, gun_finding],
    )
    assert find_excluded_spans(inputs, LIMIT_PRESETS["child"]) == [(199, 203)]
    new_findings = [
        Finding(ContentCategory.VIOLENCE, *case)
        for case in (("gun", 1, 11, 15), ("gun", 1, 13, 20), ("blood", 1, 10, 14))
    ]
    assert [is_covered_by_dismissal(case, [gun_finding]) for case in new_findings] == [True, False, False]


def test_dialogue_coverage_depends_on_subtitle_coverage():
    video_parts = [VideoPart(Path("a"), 1, 0, 100), VideoPart(Path("b"), 2, 100, 200)]

    def get_coverage(*tracks):
        return build_preview_inputs(
            video_parts,
            [
                (
                    part,
                    ScreeningResult(
                        SourceType.SUBTITLES, status, track=DialogueTrack([Cue(start, start + 1, "Hi.")])
                    ),
                )
                for part, status, start in tracks
            ],
        ).dialogue_coverage

    assert (
        get_coverage((1, ScreeningStatus.WHOLE, 5), (2, ScreeningStatus.WHOLE, 5))
        == get_coverage((0, ScreeningStatus.WHOLE, 150))
        == DialogueCoverage.SUBTITLED
    )
    assert (
        get_coverage((2, ScreeningStatus.WHOLE, 5))
        == get_coverage((0, ScreeningStatus.WHOLE, 900))
        == DialogueCoverage.PARTIAL
    )
    assert get_coverage((0, ScreeningStatus.FOREIGN, 5)) == get_coverage() == DialogueCoverage.UNKNOWN


def test_substance_lines_are_excluded_only_from_a_film_over_the_limit():
    cues, levels = [Cue(60, 62, "He was snorting cocaine.")], {ContentCategory.SUBSTANCES: 6}
    assert list(find_over_limit_cue_spans(cues, Limits(substances=3), levels)) == [(50, 72)]
    assert not list(find_over_limit_cue_spans(cues, Limits(substances=6), levels))
