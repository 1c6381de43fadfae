from dataclasses import replace

import pytest

from classifiers.training.catalogue.imdb import ImdbCatalogue, ImdbEntry, is_namesake_row

US = "United States"
FILM = ImdbEntry("tt1", "Harbour", "Le Port", ["The Docks"], 2001, 100, None, [], ["Documentary"], "")


@pytest.mark.parametrize(
    ("headline", "certificates", "listed_label", "expected"),
    [
        ("NC-17", [], "PG-13", "NC-17"),
        ("PG", [(US, "PG", "re-rating"), (US, "R", "original rating")], "R", "R"),
        ("PG-13", [(US, "PG-13", "re-rating"), (US, "R", "original rating")], "", "PG-13"),
        ("R", [(US, "R", None), (US, "X", "original rating")], "", "R"),
        ("G", [(US, "G", None), (US, "PG", "re-rating")], "", "PG"),
        ("PG-13", [(US, "R", "director's cut"), (US, "TV-MA", "TV rating")], "", "PG-13"),
        ("Not Rated", [(US, "R", "original rating"), ("Germany", "18", None)], "", "R"),
        ("Not Rated", [(US, "PG", "edited version"), ("Germany", "16", None)], "", "Germany:16"),
        ("TV-MA", [("Germany", "12", None)], "", "TV-MA"),
        (None, [("Germany", "6", None), ("Spain", "(Banned)", None), ("Peru", "?", None)], "", "Germany:6"),
        (None, [("Germany", "16", "original rating"), ("Germany", "6", "re-rating")], "", "Germany:6"),
        ("Approved", [], "", None),
    ],
)
def test_the_strictest_theatrical_certificate_is_chosen(headline, certificates, listed_label, expected):
    entry = replace(FILM, certificate=headline, certificates=certificates)
    certificate = ImdbCatalogue([entry]).resolve_certificate(entry, listed_label)
    assert (certificate and certificate.text) == expected


MPA_ROW = {"title": "harbour", "year": "2000", "certificate": "R", "reason": "for gore", "votes": "900"}


@pytest.mark.parametrize(
    ("row_changes", "headline", "is_joined"),
    [
        ({}, None, True),
        ({"title": "DOCKS, THE"}, None, True),
        ({"votes": ""}, "R", True),
        ({"year": "2015"}, "R", True),
        ({"title": "The Harbour 1"}, "PG", False),
        ({"title": "The Harbour"}, "R", True),
        ({"title": "Harbour Featurette"}, "R", False),
        ({"votes": ""}, None, False),
        ({"votes": "90000"}, "R", False),
        ({"year": "1995"}, None, False),
    ],
)
def test_mpa_row_is_joined_if_two_of_year_certificate_and_votes_agree(row_changes, headline, is_joined):
    entry = replace(FILM, certificate=headline, votes=1000)
    assert bool(ImdbCatalogue([entry], [MPA_ROW | row_changes]).mpa_ratings) is is_joined


def test_mpa_row_is_not_joined_to_a_namesake():
    entry = replace(FILM, certificate="R", votes=1000)
    assert list(ImdbCatalogue([replace(entry, imdb_id="tt2", votes=9), entry], [MPA_ROW]).mpa_ratings) == [
        "tt1"
    ]
    assert not ImdbCatalogue([replace(entry, imdb_id="tt2"), entry], [MPA_ROW]).mpa_ratings
    assert not ImdbCatalogue([entry], [MPA_ROW, MPA_ROW | {"reason": "for language"}]).mpa_ratings


@pytest.mark.parametrize(("headline", "expected"), [("R", "R"), ("NC-17", "NC-17"), ("PG", "PG-13")])
def test_the_stricter_of_the_mpa_row_and_the_headline_applies(headline, expected):
    entry = replace(FILM, certificate=headline, votes=1000)
    catalogue = ImdbCatalogue([entry], [MPA_ROW | {"certificate": "PG-13"}])
    assert catalogue.resolve_certificate(entry).text == expected


def test_aliases_exclude_the_titles_and_years_of_other_films():
    is_homonym = replace(FILM, imdb_id="tt2", title="The Docks", original_title=None, year=2003)
    aliases = ImdbCatalogue([FILM, is_homonym]).list_aliases("tt1", [("Harbor", 2002)])
    assert set(aliases) == {
        *((title, 2001) for title in ("Harbor", "Le Port", "The Docks")),
        *((title, 2002) for title in ("Harbor", "Harbour", "Le Port")),
    }


@pytest.mark.parametrize(
    ("year", "certificate", "genres", "expected"),
    [
        (2001, "R", "Drama", False),
        (2002, "PG", "Drama", False),
        (2005, "PG", "", False),
        (2002, "R", "Documentary", True),
        (2003, "PG", "Drama", True),
    ],
)
def test_row_belongs_to_another_film_if_year_and_another_field_differ(year, certificate, genres, expected):
    row = {"year": str(year), "certificate": certificate, "genres": genres, "plot": ""}
    assert is_namesake_row(row, replace(FILM, certificate="PG")) is expected
