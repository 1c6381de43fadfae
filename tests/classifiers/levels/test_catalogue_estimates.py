"""The shipped catalogue estimates, alone and combined with a user's files."""

import json
from dataclasses import replace

import numpy as np
import pytest

from classifiers.catalogue.films import format_imdb_id, get_catalogue_film
from classifiers.core.types import ContentCategory, ScreeningResult, ScreeningStatus, SourceType
from classifiers.levels.catalogue_estimates import ROW_PREFIX, load_catalogue_estimates
from classifiers.levels.certificates import parse_certificate
from classifiers.levels.descriptors import parse_rating_reason
from classifiers.levels.estimator import estimate_levels
from classifiers.levels.limits import LIMIT_PRESETS, compute_risks, get_decision_threshold
from classifiers.levels.scale import FilmMetadata

FROZEN, JOKER, TERMINATOR_2, UNCERTIFIED_FILM = "tt2294629", "tt7286456", "tt0103064", "tt0018739"
OLD_HARSH_FILMS = ("tt0073195", "tt0080339", "tt0084516", "tt0078480", "tt0063442")
"""Jaws, Airplane!, Poltergeist, Watership Down and Planet of the Apes."""


def get_estimate(imdb_id):
    return load_catalogue_estimates().get_estimates([imdb_id]).get(imdb_id)


def get_catalogue_metadata(imdb_id):
    film = get_catalogue_film(imdb_id)
    return FilmMetadata(
        film.certificate,
        film.genres,
        year=film.year,
        descriptors=film.descriptors,
        board_certificates=film.board_certificates,
    )


def get_range_width(estimate):
    return sum(high - low for low, high in estimate.ranges.values())


@pytest.mark.parametrize("imdb_id", ["", "tt", "tt0000000", "tt99999999999", "tt" + "9" * 30, "Frozen"])
def test_unknown_id_has_no_estimate(imdb_id):
    assert get_estimate(imdb_id) is None


def test_arrays_agree_with_single_estimates():
    estimates = load_catalogue_estimates()
    assert (np.diff(estimates.imdb_numbers) > 0).all()
    assert (np.diff(estimates.tables) <= 0).all()
    for row in range(0, len(estimates.imdb_numbers), 997):
        imdb_id = f"tt{estimates.imdb_numbers[row]:07}"
        estimate = estimates.get_estimates([imdb_id])[imdb_id]
        assert np.array_equal(estimate.table, estimates.tables[row])
        assert list(estimate.levels.values()) == estimates.levels[row].tolist()
        assert estimate.sufficient == estimates.sufficient[row]
        assert estimate.sources == estimate.catalogue_sources and not estimate.own_sources
        if estimate.sufficient:
            assert estimate_levels([], get_catalogue_metadata(imdb_id), estimate) is estimate


def test_estimates_from_templates_equal_those_built_from_each_film():
    estimates = load_catalogue_estimates()
    row_arrays = [rows for name, rows in estimates.arrays.items() if name.startswith(ROW_PREFIX)]
    rows = np.unique([*range(0, len(estimates.imdb_numbers), 997), *np.concatenate(row_arrays)[::67]])
    batch = estimates.get_estimates(map(format_imdb_id, estimates.imdb_numbers[rows]))
    for row, estimate in zip(rows, batch.values(), strict=True):
        assert json.dumps(estimate.to_json()) == json.dumps(estimates._build_estimate(row).to_json())


def test_facts_without_a_certificate_are_insufficient_and_uncertain():
    sparse, detailed = get_estimate(UNCERTIFIED_FILM), get_estimate(FROZEN)
    assert detailed.sufficient and not sparse.sufficient
    assert get_range_width(sparse) > 1.3 * get_range_width(detailed)


@pytest.mark.parametrize("imdb_id", OLD_HARSH_FILMS)
def test_harsh_films_from_before_pg13_exceed_the_child_limits(imdb_id):
    assert (
        np.max(compute_risks(get_estimate(imdb_id).table[None], LIMIT_PRESETS["child"]))
        > get_decision_threshold()
    )


def test_foreign_subtitles_leave_the_catalogue_estimate():
    foreign = ScreeningResult(
        SourceType.SUBTITLES, ScreeningStatus.FOREIGN, "the subtitles are not in English"
    )
    assert estimate_levels([foreign], FilmMetadata(), get_estimate(FROZEN)) == get_estimate(FROZEN)


@pytest.mark.parametrize(
    ("changes", "category", "expected_source"),
    [
        ({"certificate": parse_certificate("R")}, ContentCategory.LANGUAGE, "certificate"),
        ({"descriptors": parse_rating_reason("strong sexual content")}, ContentCategory.SEX, "rating reason"),
        ({"tags": ("gore", "torture", "slasher")}, ContentCategory.VIOLENCE, "tags"),
    ],
)
def test_harsher_metadata_raises_the_catalogue_estimate(changes, category, expected_source):
    estimate = get_estimate(FROZEN)
    result = estimate_levels([], replace(get_catalogue_metadata(FROZEN), **changes), estimate)
    assert result.levels[category] > estimate.levels[category] + 0.2
    assert expected_source in result.own_sources
    assert result.catalogue_sources == estimate.sources


def test_complete_dialogue_lowers_facts_but_not_the_catalogues_dialogue(benign_subtitles):
    from_facts, from_dialogue = get_estimate(JOKER), get_estimate(TERMINATOR_2)
    assert from_facts.sources == ("facts",)
    lowered = estimate_levels([benign_subtitles], FilmMetadata(), from_facts)
    assert lowered.levels[ContentCategory.LANGUAGE] < from_facts.levels[ContentCategory.LANGUAGE] - 1

    unchanged = estimate_levels([benign_subtitles], FilmMetadata(), from_dialogue)
    assert (unchanged.table >= from_dialogue.table).all()
    assert unchanged.floors[ContentCategory.LANGUAGE][1].startswith("The catalogue's subtitles have")
    assert "subtitles" in unchanged.own_sources and "subtitles" in unchanged.catalogue_sources


def test_a_candidates_facts_only_raise(benign_subtitles):
    alone, raised = (
        estimate_levels([benign_subtitles], FilmMetadata(), raise_only_estimates=estimates)
        for estimates in ([], [get_estimate(FROZEN), get_estimate(JOKER)])
    )
    assert (raised.table >= alone.table).all()
    assert raised.levels[ContentCategory.VIOLENCE] > alone.levels[ContentCategory.VIOLENCE] + 1


@pytest.mark.parametrize("source_type", [SourceType.SUBTITLES, SourceType.SPEECH, SourceType.REVIEWS])
def test_a_four_category_result_withholds_the_film_until_it_is_rescreened(source_type):
    features = {"model": 1.0, "dialogue": [9.0] * 20, "words_strong": 0.0, "calm_reviews": 5.0}
    features |= dict.fromkeys(["opinion", "lean", "doubt"], [1.0] * 4)
    stored = ScreeningResult(source_type, ScreeningStatus.WHOLE, item_count=900, features=features)
    result = estimate_levels([stored], FilmMetadata(), get_estimate(FROZEN))
    assert not result.sufficient
    assert "screened again" in result.notes[0]
    assert (result.table >= get_estimate(FROZEN).table).all()
