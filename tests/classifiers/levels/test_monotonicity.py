"""Adding harmful evidence never lowers a level, and mild sources never cancel a finding."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from classifiers.core.types import (
    ContentCategory,
    Cue,
    Finding,
    ReviewStatus,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.levels.catalogue_estimates import load_catalogue_estimates
from classifiers.levels.certificates import parse_certificate
from classifiers.levels.descriptors import Descriptor, Intensity, Subject
from classifiers.levels.ensemble import MAX_LEVEL_REDUCTION
from classifiers.levels.estimator import estimate_levels
from classifiers.levels.scale import FilmMetadata

quick_settings = settings(
    derandomize=True, deadline=None, max_examples=25, database=None, phases=[Phase.generate]
)

HARMFUL_LINES = (
    "Get the fuck away from my puppy!",
    "Oh, shit, honey, what a wonderful wedding.",
    "Damn it, Grandpa.",
    "I will kill you and your whole family.",
    "He stabbed her. There was blood all over the castle.",
    "[screaming]",
    "Get naked. I want to have sex.",
    "You f***ing b*tch.",
)
HARMFUL_REVIEWS = (
    "Nothing but gore, torture and brutal murder.",
    "A sweet romantic comedy for the family, if you can stand the fucking songs.",
    "Full of nudity and graphic sex scenes.",
    "Terrifying. The demon gave my children nightmares.",
)

metadata = st.builds(
    FilmMetadata,
    st.sampled_from(["", "G", "PG", "PG-13", "R", "FR:U"]).map(parse_certificate),
    st.sampled_from([(), ("Animation", "Family"), ("Horror",), ("Comedy", "Romance")]),
    st.sampled_from(["", "A young girl and her dog set out to find their way home for Christmas."]),
    st.sampled_from([None, 1950, 2020]),
)
findings = st.builds(
    lambda source_type, score, review_status: Finding(*source_type, score, 1, 2, review_status=review_status),
    st.sampled_from(
        [
            (ContentCategory.VIOLENCE, "gun"),
            (ContentCategory.VIOLENCE, "fire"),
            (ContentCategory.FRIGHT, "frightening"),
        ]
    ),
    st.floats(0.5, 1),
    st.sampled_from([ReviewStatus.OPEN, ReviewStatus.CONFIRMED]),
)
pictures = st.builds(
    lambda source_type, status, actual, seed: ScreeningResult(
        source_type,
        status,
        findings=tuple(actual),
        item_count=30,
        features={"vector": np.random.default_rng(seed).normal(size=768).tolist()},
    ),
    st.sampled_from([SourceType.TRAILER, SourceType.FEATURE, SourceType.POSTER]),
    st.sampled_from([ScreeningStatus.WHOLE, ScreeningStatus.PARTIAL]),
    st.lists(findings, max_size=3),
    st.integers(0, 9),
)
some_pictures = st.lists(pictures, max_size=2)
harmful_cues = st.lists(
    st.builds(
        lambda start, text: Cue(start, start + 2, text), st.integers(0, 5200), st.sampled_from(HARMFUL_LINES)
    ),
    min_size=1,
    max_size=40,
)


def assert_not_lower(after, before):
    assert (after.table >= before.table - 2e-4).all()
    assert all(after.levels[category] >= before.levels[category] for category in ContentCategory)


@quick_settings
@given(harmful_cues, harmful_cues, some_pictures, metadata, st.booleans())
def test_adding_harmful_cues(benign_cues, screen_dialogue, first, more, others, metadata, forced):
    before, after = (screen_dialogue([*benign_cues, *cues], forced=forced) for cues in (first, first + more))
    harsher, milder = (estimate_levels([result, *others], metadata) for result in (after, before))
    if after.status == before.status:
        assert_not_lower(harsher, milder)
    else:  # The added cues made the track censored: it keeps its floors, and no longer counts as dialogue.
        assert "dialogue" not in harsher.signals
        assert all(harsher.levels[category] >= floor for category, (floor, _) in milder.floors.items())


@quick_settings
@given(st.sets(st.integers(0, 900), min_size=1), st.sampled_from(["damn", "shit", "fucking"]), metadata)
def test_adding_swearing_to_cues(benign_cues, screen_dialogue, benign_subtitles, indexes, word, metadata):
    cues = [
        replace(cue, text=f"{word} {cue.text}") if start in indexes else cue
        for start, cue in enumerate(benign_cues)
    ]
    assert_not_lower(
        estimate_levels([screen_dialogue(cues)], metadata), estimate_levels([benign_subtitles], metadata)
    )


@quick_settings
@given(st.integers(0, 8), st.lists(st.sampled_from(HARMFUL_REVIEWS), min_size=1), st.booleans(), metadata)
def test_adding_harmful_reviews(
    benign_review_texts, screen_review_texts, benign_subtitles, benign_count, more, subtitled, metadata
):
    others = [benign_subtitles] if subtitled or not benign_count else []
    before, after = (screen_review_texts(benign_review_texts[:benign_count] + texts) for texts in ([], more))
    assert_not_lower(
        estimate_levels([after, *others], metadata), estimate_levels([before, *others], metadata)
    )


@quick_settings
@given(pictures, findings, some_pictures, st.booleans(), metadata)
def test_adding_a_finding(benign_subtitles, picture, finding, others, subtitled, metadata):
    others = [*others, benign_subtitles] if subtitled else others
    flagged = replace(picture, findings=(*picture.findings, finding))
    assert_not_lower(
        estimate_levels([flagged, *others], metadata), estimate_levels([picture, *others], metadata)
    )


@quick_settings
@given(pictures, st.integers(1, 600), st.booleans(), metadata)
def test_adding_a_trailer_or_part_of_a_track(
    benign_cues, screen_dialogue, benign_reviews, picture, cut, video, metadata
):
    weak = replace(picture, source_type=SourceType.TRAILER) if video else screen_dialogue(benign_cues[:cut])
    assert_not_lower(
        estimate_levels([benign_reviews, weak], metadata), estimate_levels([benign_reviews], metadata)
    )


@quick_settings
@given(harmful_cues, metadata)
def test_a_mild_track_beside_a_harsh_one(benign_cues, screen_dialogue, benign_subtitles, cues, metadata):
    harsh = screen_dialogue([*benign_cues, *cues])
    both, alone = estimate_levels([benign_subtitles, harsh], metadata), estimate_levels([harsh], metadata)
    assert both.floors == alone.floors
    if (
        harsh.status == ScreeningStatus.WHOLE
    ):  # A censored track is partial, so the whole one adds information.
        assert_not_lower(both, alone)


@quick_settings
@given(harmful_cues, pictures, some_pictures, metadata)
def test_floors_hold_beside_any_sources(
    benign_cues, screen_dialogue, benign_reviews, cues, picture, others, metadata
):
    harsh = [screen_dialogue([*benign_cues, *cues]), picture]
    result = estimate_levels([*harsh, benign_reviews, *others], metadata)
    for category, (floor, _) in estimate_levels(harsh, FilmMetadata()).floors.items():
        assert result.ranges[category][0] >= floor
    alone = estimate_levels(harsh[:1], FilmMetadata())
    for category, (low, high) in result.ranges.items():
        assert 0 <= low <= result.levels[category] <= high <= 10
        if (
            harsh[0].status == ScreeningStatus.WHOLE
        ):  # A censored track alone gives only an average film's levels.
            assert result.levels[category] >= alone.levels[category] - MAX_LEVEL_REDUCTION - 0.01
    assert (np.diff(result.table) <= 0).all()


@quick_settings
@given(pictures, metadata)
def test_a_stricter_certificate(benign_subtitles, picture, metadata):
    certificates = [
        replace(metadata, certificate=parse_certificate(text)) for text in ("G", "PG", "12", "15", "18")
    ]
    for milder, stricter in pairwise(
        estimate_levels([benign_subtitles, picture], item) for item in certificates
    ):
        assert_not_lower(stricter, milder)


catalogue_estimates = st.sampled_from(["", "tt0114709", "tt0073195", "tt2294629", "tt0018739"]).map(
    lambda imdb_id: load_catalogue_estimates().get_estimates([imdb_id]).get(imdb_id)
)
descriptors = st.builds(Descriptor, st.sampled_from(Subject), st.sampled_from(Intensity))
harmful_additions = st.lists(
    st.tuples(st.just("descriptors"), descriptors)
    | st.tuples(st.just("tags"), st.sampled_from(["gore", "female nudity", "Slasher Horror", "puppy", "4K"]))
    | st.tuples(
        st.just("board_certificates"), st.sampled_from(["GB:U", "FR:16", "DE:12"]).map(parse_certificate)
    ),
    min_size=1,
    max_size=4,
)


@settings(quick_settings, max_examples=60)
@given(metadata, harmful_additions, catalogue_estimates, st.integers(0, 2))
def test_adding_a_descriptor_tag_or_board_certificate(
    benign_subtitles, benign_reviews, metadata, additions, catalogue_estimate, source_index
):
    results = [[], [benign_subtitles], [benign_reviews]][source_index]
    before = estimate_levels(results, metadata, catalogue_estimate)
    for name, value in additions:
        metadata = replace(metadata, **{name: (*getattr(metadata, name), value)})
        after = estimate_levels(results, metadata, catalogue_estimate)
        if before:
            assert_not_lower(after, before)
        before = after


@quick_settings
@given(metadata, some_pictures, catalogue_estimates.filter(bool))
def test_only_dialogue_lowers_a_catalogue_estimate(
    benign_subtitles, benign_reviews, metadata, others, catalogue_estimate
):
    assert_not_lower(
        estimate_levels([benign_reviews, *others], metadata, catalogue_estimate), catalogue_estimate
    )
    with_dialogue = estimate_levels([benign_subtitles, *others], metadata, catalogue_estimate)
    assert_not_lower(
        with_dialogue, estimate_levels([benign_subtitles, *others], FilmMetadata(), catalogue_estimate)
    )
    for category, level in catalogue_estimate.levels.items():
        assert with_dialogue.levels[category] >= level - MAX_LEVEL_REDUCTION - 0.1
