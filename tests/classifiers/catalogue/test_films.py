import pytest

from classifiers.catalogue.films import (
    CATALOGUE_WEIGHTS_NAME,
    CatalogueFilm,
    get_catalogue_film,
    load_catalogue,
    save_catalogue,
)
from classifiers.core.errors import ModelUnavailableError
from classifiers.core.model_store import get_weights_path
from classifiers.levels.certificates import list_certificates
from classifiers.levels.descriptors import format_descriptors, parse_rating_reason

CERTIFICATES = list_certificates("GB:U / US:PG")
FILMS = [
    CatalogueFilm("tt0000007", "Harbour", 2001),
    CatalogueFilm(
        *("tt12345678", "Été", 2020, ("Drama", "Family"), 6000.0, 70_000, ("港", "harbour!"), (2021,)),
        *(CERTIFICATES[1], CERTIFICATES, parse_rating_reason("for mild peril and smoking")),
    ),
]


def test_saved_films_are_read_back_by_id_and_by_title(tmp_path, monkeypatch):
    monkeypatch.setenv("MATINEE_WEIGHTS_DIR", str(tmp_path))
    save_catalogue(FILMS)
    assert [get_catalogue_film(film.imdb_id) for film in FILMS] == FILMS
    assert {get_catalogue_film(imdb_id) for imdb_id in (None, "tt0000008", "tt00000007", "tt99999999")} == {
        None
    }
    catalogue = load_catalogue()
    assert catalogue.list_main_titles() == ["Harbour", "Été"]
    assert catalogue.find_titles("harbour") == [(0, "Harbour", True), (1, "harbour!", False)]
    assert [len(catalogue.find_titles(key)) for key in ("ete", "港", "harbou", "")] == [1, 1, 0, 0]


def test_missing_catalogue_error_gives_the_command(tmp_path, monkeypatch):
    monkeypatch.setenv("MATINEE_WEIGHTS_DIR", str(tmp_path))
    with pytest.raises(ModelUnavailableError, match="matinee train catalogue --data DIR"):
        load_catalogue()


def test_shipped_catalogue_is_within_its_size_limit():
    paths = list(get_weights_path(CATALOGUE_WEIGHTS_NAME).parent.iterdir())
    assert sum(path.stat().st_size for path in paths) < 8_000_000
    assert len(load_catalogue()) > 25_000


@pytest.mark.parametrize(
    ("imdb_id", "certificate", "reason"),
    [
        ("tt2294629", "PG", "some action and mild rude humour"),  # Frozen (2013)
        ("tt1323045", "R", "some disturbing content and language"),  # Frozen (2010)
        ("tt0448157", "R", ""),  # Hancock: the MPA's reason is for the milder theatrical edition.
        ("tt0082348", "R", ""),  # Excalibur
    ],
)
def test_shipped_film_has_its_own_rating(imdb_id, certificate, reason):
    film = get_catalogue_film(imdb_id)
    assert (film.certificate.text, format_descriptors(film.descriptors)) == (certificate, reason)


def test_shipped_film_has_the_titles_years_and_ids_of_every_dataset():
    film = get_catalogue_film("tt0245429")
    assert (film.title, film.year, film.runtime, film.tmdb_id) == ("Spirited Away", 2001, 124 * 60, 129)
    assert "Sen to Chihiro no kamikakushi" in film.aliases
    assert film.other_years == (2002,)
