"""The labels and sentences of levels and topics, and the reasons of verdicts."""

import json
import re
from dataclasses import replace

import pytest

from classifiers.catalogue.films import load_catalogue
from classifiers.core.types import (
    ContentCategory,
    Finding,
    ReviewStatus,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.levels.descriptors import parse_rating_reason
from classifiers.levels.limits import Limits, get_age_limits
from recommender.library.nfo import FilmDetails, NfoFacts
from recommender.verdicts.assessment import (
    AdminDecisions,
    FilmEvidence,
    OtherCopy,
    build_catalogue_assessment,
    load_catalogue_entry,
)
from recommender.verdicts.combination import assess_evidence
from recommender.verdicts.decision import ContentPolicy, compute_verdict, compute_verdicts
from recommender.verdicts.explanation import explain_levels, get_level_label
from recommender.verdicts.observations import Observations, describe_file_evidence
from recommender.verdicts.serialization import serialize_verdict
from tests.support.films import PROFANE_LINE

FROZEN_IMDB_ID = "tt2294629"
FOUR_ADMIN_LEVELS = {"violence": 7, "language": 1, "fright": 1, "sex": 1}


def build_track(findings=(), **features):
    counts = {"words_mild": 0, "words_moderate": 0, "words_strong": 0}
    return ScreeningResult(
        SourceType.SUBTITLES, ScreeningStatus.WHOLE, findings=tuple(findings), features=counts | features
    )


def build_profane_finding(start, review_status=ReviewStatus.OPEN):
    return Finding(
        ContentCategory.LANGUAGE, "offensive", 1, start, start + 2, PROFANE_LINE, review_status=review_status
    )


def assess_catalogue_match(**fields):
    entry = load_catalogue_entry(FROZEN_IMDB_ID)
    return assess_evidence(FilmEvidence(catalogue=entry, is_match_certain=True, **fields))


@pytest.mark.parametrize(
    ("level", "expected_label"),
    [
        (0, "minimal"),
        (1.49, "minimal"),
        (3, "mild"),
        (4.5, "moderate"),
        (6, "moderate"),
        (7, "strong"),
        (9, "severe"),
    ],
)
def test_labels_agree_with_the_rounded_level(level, expected_label):
    assert get_level_label(level) == expected_label


def test_every_level_that_withholds_a_catalogue_film_cites_the_catalogue():
    catalogue = load_catalogue()
    assessments = [
        build_catalogue_assessment(load_catalogue_entry(catalogue.get_imdb_id(row)))
        for row in range(0, len(catalogue), 200)
    ]
    limits, cited_categories = get_age_limits(8), set()
    for assessment, verdict in zip(
        assessments, compute_verdicts(assessments, ContentPolicy(limits)), strict=True
    ):
        for category, explanation in explain_levels(assessment).items():
            assert explanation["origins"] == ["catalogue"]
            assert "catalogue" in explanation["sentence"]
            assert not re.search(r"\b(your|no|none|nothing)\b", explanation["sentence"])
            if assessment.estimate.levels[category] >= limits.get_limit(ContentCategory(category)) + 0.5:
                assert re.search(rf"{category.capitalize()} \d+, limit \d+: \w", verdict.reason)
                cited_categories.add(category)
        assert not verdict.unsure or "catalogue" in verdict.reason
    assert cited_categories == set(ContentCategory)


def test_descriptors_keep_their_own_certificate_and_origin():
    facts = NfoFacts(descriptors=parse_rating_reason("Rated R for graphic nudity"))
    explanations = explain_levels(assess_catalogue_match(details=FilmDetails(certificate="R", facts=facts)))
    assert "rated PG for some action (catalogue)" in explanations["violence"]["sentence"]
    assert "rated for graphic nudity (your NFO)" in explanations["sex"]["sentence"]
    assert "nudity" not in explanations["violence"]["sentence"]


def test_duplicate_tracks_count_once_and_parts_add_up():
    track = build_track([build_profane_finding(61)], words_strong=1, words_mild=2)
    assert describe_file_evidence([track, track], [], []) == {
        "language": ["1 strong and 2 mild swear words in your subtitles, the first at 1:01"]
    }
    parts = [
        build_track(words_mild=2, part=1),
        build_track([build_profane_finding(5)], words_strong=1, words_mild=1, part=2),
    ]
    assert describe_file_evidence(parts, [], []) == {
        "language": ["1 strong and 3 mild swear words in your subtitles, the first at 0:05 of part 2"]
    }


def test_dismissed_findings_are_not_cited():
    scene = Finding(ContentCategory.FRIGHT, "frightening stretch", 0.8, 2470, 2500)
    findings = [
        build_profane_finding(61, ReviewStatus.DISMISSED),
        replace(scene, start=10, review_status=ReviewStatus.DISMISSED),
        scene,
        replace(scene, start=3000),
    ]
    assert describe_file_evidence([build_track(findings, words_strong=1)], [], []) == {
        "fright": ["2 possibly frightening scenes in your subtitles, the first at 41:10"]
    }


def test_tags_videos_and_other_copies_are_cited_in_their_categories():
    gun = Finding(ContentCategory.VIOLENCE, "gun", 0.9, 12, 13)
    trailer = ScreeningResult(SourceType.TRAILER, ScreeningStatus.WHOLE, findings=(gun,))
    assert describe_file_evidence([trailer], [build_track(terms_sex=25)], ["friendship", "cocaine"]) == {
        "violence": ["1 scene in your trailer (gun), at 0:12"],
        "sex": ["25 words associated with sex in another copy's subtitles"],
        "substances": ["tagged “cocaine” in your NFO"],
    }


def test_a_harsher_copy_is_cited_and_an_identical_one_is_not():
    track = build_track(words_mild=2)
    assert describe_file_evidence([track], [track], [])["language"] == [
        "2 mild swear words in your subtitles"
    ]
    assert describe_file_evidence([track], [build_track(words_strong=9)], [])["language"] == [
        "2 mild swear words in your subtitles",
        "9 strong swear words in another copy's subtitles",
    ]


def test_admin_levels_are_cited_and_an_unknown_level_is_null():
    assessment = assess_evidence(FilmEvidence(admin=AdminDecisions(FOUR_ADMIN_LEVELS)))
    fields = serialize_verdict(assessment, compute_verdict(assessment, ContentPolicy()))
    assert fields["reason"] == "Violence 7, limit 4: set by an admin."
    assert fields["explanations"]["violence"] == {
        "label": "strong",
        "sentence": "Strong: set by an admin.",
        "origins": ["admin"],
    }
    assert [fields[name]["substances"] for name in ("levels", "ranges", "explanations")] == [None] * 3
    verdict = compute_verdict(assessment, ContentPolicy(Limits(substances=3)))
    assert verdict.unsure
    assert verdict.reason.startswith("Substances is unknown, limit 3.")


def test_a_level_set_on_another_copy_is_cited():
    assessment = assess_catalogue_match(copies=[OtherCopy(admin_levels={"sex": 8})])
    assert "an admin set another copy to 8" in compute_verdict(assessment, ContentPolicy()).reason


def test_a_low_level_from_insufficient_evidence_has_a_warning():
    explanation = explain_levels(assess_catalogue_match(is_waiting=True))["sex"]
    assert explanation["sentence"].endswith("the level may be higher.")


def test_observations_survive_json():
    details = FilmDetails(certificate="PG", facts=NfoFacts(certificates=("GB:PG",), tags=("murder",)))
    observations = assess_catalogue_match(details=details).observations
    assert observations.catalogue_boards
    assert observations.nfo_boards
    assert Observations.from_json(json.loads(json.dumps(observations.to_json()))) == observations


def test_reason_says_why_the_catalogue_estimate_is_not_used():
    ambiguous = assess_evidence(FilmEvidence(candidates=[load_catalogue_entry(FROZEN_IMDB_ID)]))
    assert "not certain which film" in compute_verdict(ambiguous, ContentPolicy()).reason
    other_edition = assess_catalogue_match(edition="Unrated")
    assert "not be the standard edition" in compute_verdict(other_edition, ContentPolicy()).reason


def test_reason_names_a_certificate_without_its_rating_reason():
    assessment = assess_evidence(FilmEvidence(FilmDetails(certificate="Rated R for violence")))
    assert "It is rated R, and the" in compute_verdict(assessment, ContentPolicy()).reason


def test_reason_attributes_a_rating_reason_to_the_nfo_and_repeats_only_adjacent_sources():
    facts = NfoFacts(descriptors=parse_rating_reason("for strong bloody violence, drug use and nudity"))
    assessment = assess_evidence(FilmEvidence(FilmDetails(certificate="R", facts=facts), has_nfo_reason=True))
    reason = compute_verdict(assessment, ContentPolicy()).reason
    assert "estimated from your NFO's certificate and rating reason" in reason
    assert not re.search(r"\(your NFO\)\. [^.]*the same sources", reason)


@pytest.mark.parametrize(
    ("rating_reason", "expected_reason"),
    [
        ("for intense action", "Within the limits"),
        ("for rude humor throughout", "Within the limits"),
        ("for graphic violence", "Violence 7, limit 4: rated for graphic violence (your NFO)"),
        ("for strong sexual content", "Sex 6, limit 3: rated for strong sexual content (your NFO)"),
        ("for torture", "Violence 5, limit 4: rated for torture (your NFO)"),
    ],
)
def test_rating_reason_that_contradicts_its_certificate_sets_a_minimum_level(rating_reason, expected_reason):
    facts = NfoFacts(descriptors=parse_rating_reason(rating_reason))
    details = FilmDetails(certificate="G", genres=("Animation", "Family"), facts=facts)
    assessment = assess_evidence(FilmEvidence(details, has_nfo_reason=True))
    assert compute_verdict(assessment, ContentPolicy()).reason.startswith(expected_reason)
