import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from classifiers.core.types import (
    ContentCategory,
    Cue,
    Finding,
    ReviewStatus,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.levels.certificates import parse_certificate
from classifiers.levels.descriptors import parse_rating_reason
from classifiers.levels.estimator import estimate_levels
from classifiers.levels.limits import LIMIT_PRESETS, compute_risks, get_decision_threshold
from classifiers.levels.scale import CATEGORY_INDEX, FilmMetadata, LevelEstimate

FAMILY = FilmMetadata(parse_certificate("G"), ("Animation", "Family"), year=2001)
SWEARING = Cue(100, 102, "What the fuck is that?")
EMBEDDING = np.random.default_rng(0).normal(size=768).tolist()
TRAILER = ScreeningResult(
    SourceType.TRAILER, ScreeningStatus.WHOLE, item_count=40, features={"vector": EMBEDDING}
)
GUN = Finding(ContentCategory.VIOLENCE, "gun", 0.9, 3, 5)


def is_within_child_limits(result):
    return (
        result.sufficient
        and np.max(compute_risks(result.table[None], LIMIT_PRESETS["child"])) < get_decision_threshold()
    )


def get_range_width(result):
    return sum(high - low for low, high in result.ranges.values())


def set_review_status(screening_result, review_status):
    return replace(
        screening_result,
        findings=tuple(
            replace(finding, review_status=review_status) for finding in screening_result.findings
        ),
    )


def test_benign_family_film_is_within_child_limits(benign_subtitles):
    result = estimate_levels([benign_subtitles], FAMILY)
    assert is_within_child_limits(result)
    assert result.calibrated
    assert result.sources == tuple(result.contributions) == ("subtitles", "certificate", "genres")


@pytest.mark.parametrize("status", [ScreeningStatus.FOREIGN, ScreeningStatus.FAILED, ScreeningStatus.BLANK])
def test_metadata_and_unusable_results_give_no_estimate(status):
    assert estimate_levels([ScreeningResult(SourceType.SUBTITLES, status, "no good")], FAMILY) is None


def test_one_strong_word_sets_a_floor_whatever_else_is_mild(
    benign_cues, screen_dialogue, benign_subtitles, benign_reviews
):
    result = estimate_levels(
        [screen_dialogue([*benign_cues, SWEARING]), benign_subtitles, benign_reviews, TRAILER], FAMILY
    )
    assert result.floors[ContentCategory.LANGUAGE] == (5, "The subtitles have a strong swear word.")
    assert result.levels[ContentCategory.LANGUAGE] >= result.ranges[ContentCategory.LANGUAGE][0] >= 5
    assert result.table[CATEGORY_INDEX[ContentCategory.LANGUAGE], 4] == 1


def test_ten_strong_words_exceed_the_teen_limit_whatever_else_is_mild(benign_cues, screen_dialogue):
    cues = [replace(SWEARING, start=start, end=start + 2) for start in range(100, 1100, 100)]
    result = estimate_levels([screen_dialogue([*benign_cues, *cues])], FAMILY)
    assert np.max(compute_risks(result.table[None], LIMIT_PRESETS["teen"])) == 1


def test_a_dismissed_cue_sets_no_floor(benign_cues, screen_dialogue):
    result = estimate_levels(
        [set_review_status(screen_dialogue([*benign_cues, SWEARING]), ReviewStatus.DISMISSED)], FAMILY
    )
    assert result.floors == {}
    assert is_within_child_limits(result)


def test_a_flagged_frame_raises_a_dismissal_undoes_it_and_a_confirmation_sets_a_floor(benign_subtitles):
    flagged = replace(TRAILER, findings=(GUN,))
    benign, dismissed, active, confirmed = (
        estimate_levels([benign_subtitles, trailer], FAMILY).levels[ContentCategory.VIOLENCE]
        for trailer in (
            TRAILER,
            set_review_status(flagged, ReviewStatus.DISMISSED),
            flagged,
            set_review_status(flagged, ReviewStatus.CONFIRMED),
        )
    )
    assert benign == dismissed < active < 5 <= confirmed


def test_the_grus_flags_move_language_without_any_listed_word(benign_subtitles):
    insults = (Finding(ContentCategory.LANGUAGE, "offensive", 0.9, 5, 6, "Nobody could love you."),) * 5
    before, after = (
        estimate_levels([item], FilmMetadata())
        for item in (benign_subtitles, replace(benign_subtitles, findings=insults))
    )
    assert after.levels[ContentCategory.LANGUAGE] > before.levels[ContentCategory.LANGUAGE]


def test_confirmed_finding_counts_when_its_source_is_unusable(benign_subtitles):
    lost = ScreeningResult(
        SourceType.TRAILER,
        ScreeningStatus.FAILED,
        findings=(replace(GUN, review_status=ReviewStatus.CONFIRMED),),
    )
    assert estimate_levels([benign_subtitles, lost], FAMILY).levels[ContentCategory.VIOLENCE] >= 5


@pytest.mark.parametrize("source_type", [SourceType.TRAILER, SourceType.POSTER, SourceType.FEATURE])
def test_images_alone_give_wide_ranges_and_no_recommendation(source_type, benign_subtitles):
    result = estimate_levels([replace(TRAILER, source_type=source_type)], FilmMetadata())
    assert not result.sufficient
    assert result.calibrated == (source_type == SourceType.POSTER)
    assert "tells little" in result.notes[0]
    assert result.missing_source == "subtitles"
    assert get_range_width(result) > get_range_width(estimate_levels([benign_subtitles], FilmMetadata()))


def test_one_short_review_is_weak_evidence(screen_review_texts):
    result = estimate_levels([screen_review_texts(["A lovely film for all the family."])], FAMILY)
    assert not result.sufficient
    assert "too few reviews" in result.notes[0]


def test_part_of_a_track_shows_harm_but_not_its_absence(benign_cues, screen_dialogue):
    clean, profane = (
        estimate_levels([screen_dialogue([*benign_cues[:200], *more])], FilmMetadata())
        for more in ([], [SWEARING])
    )
    assert not clean.sufficient and not clean.calibrated
    assert all(high > 7 for _, high in clean.ranges.values())
    assert profane.ranges[ContentCategory.LANGUAGE][0] >= 5


def test_a_lenient_boards_certificate_cannot_lower_a_level():
    unrated, french = (
        estimate_levels([TRAILER], metadata)
        for metadata in (FilmMetadata(), FilmMetadata(parse_certificate("FR:U")))
    )
    assert (french.table >= unrated.table).all()
    assert not french.sufficient


def test_result_from_other_weights_is_raise_only(benign_cues, screen_dialogue):
    profane = screen_dialogue([*benign_cues, SWEARING])
    for features in ({}, profane.features | {"model": 1.0, "dialogue": [0.0]}):
        result = estimate_levels([replace(profane, features=features)], FAMILY)
        assert not result.sufficient
        assert result.levels[ContentCategory.LANGUAGE] >= 5


@pytest.mark.parametrize(
    ("mpaa_text", "tags", "expected_sufficient"),
    [
        ("Rated PG for mild peril", (), True),
        ("Rated PG", ("monster",), False),
        ("FR:U for mild peril", (), False),
        ("Rated PG", ("4K",), None),
        ("", ("monster",), None),
    ],
)
def test_an_nfo_alone_is_sufficient_only_with_a_certificate_and_its_reason(
    mpaa_text, tags, expected_sufficient
):
    metadata = replace(
        FAMILY,
        certificate=parse_certificate(mpaa_text),
        descriptors=parse_rating_reason(mpaa_text),
        tags=tags,
    )
    result = estimate_levels([], metadata)
    assert (result and result.sufficient) is expected_sufficient


def test_a_descriptor_raises_its_own_category():
    bare = FilmMetadata(parse_certificate("PG-13"), ("Drama",), year=2015)
    violent, sexual = (
        estimate_levels([], replace(bare, descriptors=parse_rating_reason(reason))).levels
        for reason in ("intense sequences of violence", "sexual content and nudity")
    )
    assert violent[ContentCategory.VIOLENCE] > sexual[ContentCategory.VIOLENCE] + 0.5
    assert sexual[ContentCategory.SEX] > violent[ContentCategory.SEX] + 0.5


def test_a_pg_from_before_pg13_is_harsher():
    old, new = (
        estimate_levels([TRAILER], FilmMetadata(parse_certificate("PG"), ("Thriller",), year=year)).levels
        for year in (1980, 1990)
    )
    assert sum(old.values()) > sum(new.values()) + 1


def test_estimate_round_trips_through_json(benign_cues, screen_dialogue, benign_reviews):
    result = estimate_levels([screen_dialogue([*benign_cues, SWEARING]), benign_reviews, TRAILER], FAMILY)
    restored = LevelEstimate.from_json(json.loads(json.dumps(result.to_json())))
    assert restored == result
    assert np.array_equal(restored.table, result.table)


def test_the_web_process_needs_only_numpy():
    code = (
        "import sys; from classifiers.levels import estimator, limits, catalogue_estimates;"
        "from classifiers.screening.text import get_level_features_version; get_level_features_version();"
        "catalogue_estimates.load_catalogue_estimates(); limits.get_decision_threshold();"
        "print(*{'torch', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""
