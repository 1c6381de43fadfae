"""Property tests of the rules by which evidence is combined, with the real models."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from classifiers.core.types import (
    NO_PART_POSITION,
    ContentCategory,
    Cue,
    DialogueTrack,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.levels.certificates import try_parse_certificate
from classifiers.levels.descriptors import parse_rating_reason
from classifiers.levels.estimator import estimate_levels
from classifiers.levels.limits import LIMIT_MARGIN, LIMIT_PRESETS, Limits
from classifiers.levels.scale import FilmMetadata
from classifiers.screening.dialogue import screen_track
from classifiers.screening.sources import screen_reviews
from classifiers.text.reviews import ReviewText
from classifiers.topics.types import Topic, TopicFinding, TopicSource
from recommender.library.nfo import FilmDetails, NfoFacts, merge_details
from recommender.verdicts.assessment import AdminDecisions, CatalogueEntry, FilmEvidence, OtherCopy
from recommender.verdicts.combination import assess_evidence
from recommender.verdicts.decision import ContentPolicy, compute_verdict
from recommender.verdicts.file_checks import get_expected_runtime
from tests.support.films import CLEAN_LINES, FEATURE_CUE_COUNT, PROFANE_LINE

RUNTIME = 5600.0
VIOLENT_LINE = "Drop the gun or I will kill you, and they will find your dead body in the blood."
POSITIVE_REVIEW = (
    "A sweet and charming animated story for the whole family. My children loved the songs and the funny "
    "little animals, and so did I. It has a gentle lesson about friendship and being yourself."
)
FAMILY = FilmDetails(certificate="G", genres=("Animation", "Family"))
CERTIFICATES = ("", "NR", "G", "FSK 6", "PG", "FR:U", "PG-13", "GB:15", "R", "NC-17")
EDITIONS = ("", "1080p", "Extended", "Recut")
TRACKS = {
    "mild": {},
    "one-oath": {"line": PROFANE_LINE, "line_count": 1},
    "profane": {"line": PROFANE_LINE, "line_count": 60},
    "violent": {"line": VIOLENT_LINE, "line_count": 300},
    "suicide": {"line": "He committed suicide. I want to kill myself too.", "line_count": 12},
    "half": {"cue_count": FEATURE_CUE_COUNT // 2},
    "profane-half": {"line": PROFANE_LINE, "line_count": 10, "cue_count": FEATURE_CUE_COUNT // 2},
    "censored": {"line": "What the [bleep] are you doing?", "line_count": 40},
}
SUFFICIENT_TRACKS = ("mild", "one-oath", "profane", "violent", "suicide")
REASONS = ("", "for mild peril", "for smoking and some language", "for strong violence, nudity and drug use")
TAGS = ("friendship", "drug addiction", "bullying", "serial killer", "female nudity")

seeded_settings = settings(
    derandomize=True, max_examples=50, deadline=None, database=None, phases=[Phase.generate]
)


@cache
def build_track_result(name):
    options = {"line": "", "line_count": 0, "cue_count": FEATURE_CUE_COUNT} | TRACKS[name]
    texts = [CLEAN_LINES[index % len(CLEAN_LINES)] for index in range(options["cue_count"])]
    texts[100 : 100 + options["line_count"]] = [options["line"]] * options["line_count"]
    cues = [Cue(30 + index * 5, 33 + index * 5, text) for index, text in enumerate(texts)]
    return screen_track(
        SourceType.SUBTITLES, DialogueTrack(cues), Path(f"{name}.srt"), RUNTIME, NO_PART_POSITION
    )


@cache
def build_reviews():
    return screen_reviews([ReviewText(f"{POSITIVE_REVIEW} {number} stars.", None) for number in range(10)])


@cache
def build_entry(track, certificate):
    results = [build_track_result(track) if track else build_reviews()]
    facts = FilmMetadata(try_parse_certificate(certificate), FAMILY.genres)
    return CatalogueEntry(certificate, RUNTIME, estimate_levels(results, facts))


def build_named_results(*tracks):
    return [(f"{track}.srt", build_track_result(track)) for track in tracks]


def get_age(assessment):
    certificate = try_parse_certificate(assessment.certificate)
    return certificate.age if certificate else -1


def get_floor(assessment, category=ContentCategory.LANGUAGE):
    return assessment.estimate.floors.get(category, (0, ""))[0] if assessment.estimate else 0


def is_recommended(evidence, profile="teen"):
    return (
        compute_verdict(assess_evidence(evidence), ContentPolicy(LIMIT_PRESETS[profile])).name
        == "recommended"
    )


certificates, tracks = st.sampled_from(CERTIFICATES), st.sampled_from(list(TRACKS))
topics = st.sampled_from(list(Topic))
topic_findings = st.builds(TopicFinding, topics, st.sampled_from([0.4, 0.9]), st.just(TopicSource.CATALOGUE))
entries = st.builds(
    replace,
    st.builds(build_entry, st.sampled_from(["", *TRACKS]), certificates),
    topics=st.tuples(topic_findings),
)
nfo_facts = st.builds(
    NfoFacts,
    descriptors=st.sampled_from(REASONS).map(parse_rating_reason),
    tags=st.lists(st.sampled_from(TAGS), max_size=2).map(tuple),
)
copies = st.builds(
    OtherCopy,
    st.sampled_from(EDITIONS),
    certificates,
    st.lists(tracks.map(build_track_result), max_size=1),
    facts=nfo_facts,
)
films = st.builds(
    FilmEvidence,
    details=st.builds(
        FilmDetails, certificate=certificates, genres=st.sampled_from([(), FAMILY.genres]), facts=nfo_facts
    ),
    has_nfo_reason=st.booleans(),
    results=st.lists(tracks, max_size=2, unique=True).map(lambda names: build_named_results(*names)),
    edition=st.sampled_from(EDITIONS),
    catalogue=st.none() | entries,
    is_match_certain=st.booleans(),
    copies=st.lists(copies, max_size=1),
)
limits = st.builds(Limits, *[st.integers(0, 10)] * len(ContentCategory))


def assert_harm_is_kept(before, after):
    before, after = assess_evidence(before), assess_evidence(after)
    assert get_age(after) >= get_age(before)
    assert get_floor(after) >= get_floor(before)
    assert (after.inputs["topics"] >= before.inputs["topics"]).all()
    assert set(after.blockers) >= set(before.blockers)
    if after.estimate:
        assert after.estimate.levels[ContentCategory.LANGUAGE] >= get_floor(before)
    return before, after


@seeded_settings
@given(films, certificates, st.sampled_from([(), FAMILY.genres]))
def test_adding_an_nfo_keeps_known_harm(film, certificate, genres):
    merged = merge_details([film.details, FilmDetails(certificate=certificate, genres=genres)])
    assert_harm_is_kept(film, replace(film, details=merged))


@seeded_settings
@given(films, nfo_facts)
def test_adding_tags_or_descriptors_lowers_no_level_and_removes_no_topic(film, facts):
    details = replace(film.details, facts=film.details.facts | facts)
    before, after = assert_harm_is_kept(film, replace(film, details=details))
    if before.estimate:
        assert (after.estimate.table >= before.estimate.table - 1e-3).all()
    assert {item.subject for item in after.descriptors} >= {item.subject for item in facts.descriptors}


@seeded_settings
@given(films, topics, st.sampled_from(["added", "dismissed"]))
def test_a_topic_decision_changes_only_that_topic(film, topic, decision):
    admin = AdminDecisions(topics={topic: decision}, overridden_topics={topic: 100})
    before, after = assess_evidence(film), assess_evidence(replace(film, admin=admin))
    expected = before.inputs["topics"][0].copy()
    expected[list(Topic).index(topic)] = decision == "added"
    assert (after.inputs["topics"][0] == expected).all()
    assert (topic in [finding.topic for finding in after.topics]) == (decision == "added")
    assert after.estimate == before.estimate


@seeded_settings
@given(films, tracks)
def test_adding_a_track_keeps_known_harm(film, track):
    added = ("added.srt", build_track_result(track))
    before, after = assert_harm_is_kept(film, replace(film, results=[*film.results, added]))
    if before.estimate and "dialogue" in before.estimate.signals:
        assert (after.estimate.table >= before.estimate.table - 1e-3).all()


@seeded_settings
@given(films, copies)
def test_adding_a_copy_keeps_known_harm(film, copy):
    # A film with no certificate uses another edition's only until its own edition has one.
    film = replace(film, details=replace(film.details, certificate="G"))
    before, after = assert_harm_is_kept(film, replace(film, copies=[*film.copies, copy]))
    if before.estimate and before.certificate == after.certificate:
        assert (after.estimate.table >= before.estimate.table - 1e-3).all()


@seeded_settings
@given(films.filter(lambda film: film.catalogue and film.results))
def test_an_ambiguous_match_keeps_the_candidates_harm(film):
    matched = assess_evidence(film)
    ambiguous = assess_evidence(replace(film, catalogue=None, candidates=[film.catalogue]))
    assert max(get_age(ambiguous), 0) >= get_age(matched)
    assert get_floor(ambiguous) >= get_floor(matched)
    assert (ambiguous.inputs["topics"] >= matched.inputs["topics"]).all()


@seeded_settings
@given(films)
def test_strictest_certificate_of_the_edition_applies(film):
    texts = [film.details.certificate, film.catalogue.certificate if film.catalogue else ""]
    texts += [copy.certificate for copy in film.copies if copy.edition in ("", film.edition)]
    ages = [certificate.age for certificate in map(try_parse_certificate, texts) if certificate]
    assert get_age(assess_evidence(film)) >= max(ages, default=-1)


@seeded_settings
@given(
    films,
    st.sampled_from([source_type for source_type in SourceType if source_type != SourceType.SPEECH]),
    st.booleans(),
)
def test_an_unreadable_file_withholds_the_film_and_is_named(film, source_type, is_nfo):
    if is_nfo:
        film = replace(film, file_problems=["broken.nfo: it cannot be read; replace it"])
    else:
        result = ScreeningResult(source_type, ScreeningStatus.FAILED, "it is empty")
        film = replace(film, results=[*film.results, ("broken", result)])
    assessment = assess_evidence(film)
    assert compute_verdict(assessment, ContentPolicy(Limits(violence=9))).name != "recommended"
    assert any(item.startswith("broken") and "replace" in item for item in assessment.blockers)


@seeded_settings
@given(films)
def test_another_edition_needs_complete_uncensored_dialogue(film):
    film = replace(film, edition="Recut", results=[*film.results, ("reviews.csv", build_reviews())])
    has_dialogue = any(name.removesuffix(".srt") in SUFFICIENT_TRACKS for name, _ in film.results)
    assert has_dialogue or not assess_evidence(film).estimate.sufficient


@seeded_settings
@given(films, limits, st.dictionaries(st.sampled_from(list(ContentCategory)), st.integers(0, 10)))
def test_a_displayed_level_never_contradicts_the_verdict(film, limits, admin_levels):
    assessment = assess_evidence(replace(film, admin=AdminDecisions(admin_levels)))
    verdict = compute_verdict(assessment, ContentPolicy(limits))
    levels = assessment.estimate.levels if assessment.estimate else {}
    if any(
        round(level, 1) >= limits.get_limit(category) + LIMIT_MARGIN for category, level in levels.items()
    ):
        assert verdict.name == "not_recommended"
    elif verdict.name == "not_recommended":
        assert verdict.unsure


def test_film_with_valid_evidence_is_recommended():
    film = FilmEvidence(FAMILY, build_named_results("mild"), video_length=RUNTIME)
    assert is_recommended(film, "child")
    assert is_recommended(replace(film, catalogue=build_entry("mild", "G"), is_match_certain=True), "child")
    assert is_recommended(replace(film, results=build_named_results("mild", "half")), "child")
    assert is_recommended(replace(film, copies=[OtherCopy("Unrated", "R", [build_track_result("profane")])]))


def test_subtitles_far_milder_than_the_catalogues_are_a_blocker():
    entry = build_entry("profane", "")
    assessment = assess_evidence(FilmEvidence(FAMILY, build_named_results("mild"), catalogue=entry))
    assert "far below the catalogue's" in assessment.blockers[0]
    assert (
        assessment.estimate.levels[ContentCategory.LANGUAGE]
        >= entry.estimate.floors[ContentCategory.LANGUAGE][0]
        >= 7
    )


def test_subtitles_somewhat_milder_than_the_catalogues_estimate_lower_no_level():
    entry = build_entry("", "R")
    estimate = replace(
        entry.estimate,
        levels=dict.fromkeys(ContentCategory, 6),
        ranges=dict.fromkeys(ContentCategory, (0, 10)),
    )
    film = FilmEvidence(
        results=build_named_results("mild"),
        catalogue=replace(entry, estimate=estimate),
        is_match_certain=True,
    )
    assessment = assess_evidence(film)
    assert (assessment.status, assessment.blockers) == ("partial", ())
    assert (assessment.estimate.table >= estimate.table - 1e-3).all()


def test_reviews_and_genres_need_a_certificate():
    film = FilmEvidence(FAMILY, [("reviews.csv", build_reviews())])
    assert is_recommended(film)
    assert not is_recommended(replace(film, details=replace(FAMILY, certificate="")))


@pytest.mark.parametrize(
    "change", [{"edition": "Recut"}, *({"video_length": RUNTIME * ratio} for ratio in (1.25, 0.75, 0.5))]
)
def test_catalogue_estimate_applies_only_to_the_standard_edition(change):
    film = FilmEvidence(catalogue=build_entry("mild", "G"), is_match_certain=True, video_length=RUNTIME)
    assert is_recommended(film)
    assert not is_recommended(replace(film, **change))


def test_only_the_films_own_present_rating_reason_supports_a_recommendation():
    facts = NfoFacts(descriptors=parse_rating_reason("for mild peril"))
    film = FilmEvidence(
        replace(FAMILY, facts=facts), [("a.srt", build_track_result("half"))], has_nfo_reason=True
    )
    assert is_recommended(film)
    assert not is_recommended(replace(film, has_nfo_reason=False))
    assert not is_recommended(replace(film, details=FAMILY, copies=[OtherCopy(facts=facts)]))
    assert not is_recommended(replace(film, edition="Unrated"))
    assert not is_recommended(replace(film, candidates=[build_entry("mild", "G")]))


def test_failed_transcription_is_a_blocker_only_without_a_catalogue_estimate():
    results = [("a.mkv", ScreeningResult(SourceType.SPEECH, ScreeningStatus.FAILED, "it cannot be decoded"))]
    film = FilmEvidence(results=results, catalogue=build_entry("mild", "G"), is_match_certain=True)
    assert is_recommended(film)
    assert assess_evidence(replace(film, edition="Recut")).blockers


def test_a_dismissed_topic_returns_with_stronger_evidence():
    entry = CatalogueEntry(topics=(TopicFinding(Topic.DRUGS, 0.42, TopicSource.CATALOGUE),))
    film = FilmEvidence(
        catalogue=entry, admin=AdminDecisions(topics={"drugs": "dismissed"}, overridden_topics={"drugs": 40})
    )
    assert assess_evidence(film).topics == ()
    details = FilmDetails(facts=NfoFacts(descriptors=parse_rating_reason("for drug use")))
    assert Topic.DRUGS in [
        finding.topic for finding in assess_evidence(replace(film, details=details)).topics
    ]


@pytest.mark.parametrize(
    ("track_names", "problems"),
    [([], []), (["half"], []), (["mild"], ["a.iso: a disc image"])],
)
def test_four_set_levels_leave_substances_unknown_without_sufficient_evidence(track_names, problems):
    admin_levels = dict.fromkeys(["violence", "language", "fright", "sex"], 1)
    film = FilmEvidence(
        FAMILY, build_named_results(*track_names), file_problems=problems, admin=AdminDecisions(admin_levels)
    )
    assessment, policy = assess_evidence(film), ContentPolicy(Limits(substances=9))
    assert assessment.estimate.levels == admin_levels
    assert is_recommended(film, "young")
    assert compute_verdict(assessment, policy).name == "not_recommended"
    complete = assess_evidence(replace(film, admin=AdminDecisions(admin_levels | {"substances": 3})))
    assert compute_verdict(complete, policy).name == "recommended"


def test_a_certificate_in_the_edition_label_counts():
    assert not is_recommended(FilmEvidence(FAMILY, build_named_results("mild"), edition="R-Rated Version"))


def test_duplicate_standard_edition_subtitles_are_insufficient_for_another_edition():
    film = FilmEvidence(FAMILY, build_named_results("mild"), edition="Extended", copies=[OtherCopy()])
    assert is_recommended(film)
    assert not is_recommended(replace(film, copies=[OtherCopy(identical_subtitles=["mild.srt"])]))


def test_a_one_second_video_beside_a_features_subtitles_is_a_blocker():
    assessment = assess_evidence(FilmEvidence(FAMILY, build_named_results("mild"), video_length=1.0))
    assert assessment.blockers[0].startswith("the video is too short: 0:00:01")
    assert (assessment.status, assessment.estimate.sufficient) == ("partial", False)


@pytest.mark.parametrize(
    ("nfo_runtime", "video_length", "expected"),
    [(None, None, 5600), (3000, None, 5600), (6000, None, 6000), (None, 5000, 5000), (None, 1, 5600)],
)
def test_dialogue_is_compared_with_the_video_or_else_the_longest_stated_runtime(
    nfo_runtime, video_length, expected
):
    film = FilmEvidence(
        FilmDetails(runtime=nfo_runtime), video_length=video_length, catalogue=CatalogueEntry(runtime=RUNTIME)
    )
    assert get_expected_runtime(film) == expected


def test_admin_decision_applies_until_stricter_evidence_is_found():
    admin = AdminDecisions({"language": 2}, {"language": 5}, "PG", "R")
    film = FilmEvidence(replace(FAMILY, certificate="R"), build_named_results("one-oath"), admin=admin)
    assessment = assess_evidence(film)
    assert (assessment.certificate, assessment.estimate.levels[ContentCategory.LANGUAGE]) == ("PG", 2)

    stricter = assess_evidence(
        replace(film, copies=[OtherCopy("", "NC-17", [build_track_result("profane")])])
    )
    assert stricter.certificate == "NC-17"
    assert stricter.estimate.levels[ContentCategory.LANGUAGE] >= 7
    assert np.isclose(stricter.inputs["levels"][0, 1], stricter.estimate.levels[ContentCategory.LANGUAGE])
