"""Shrink the imported catalogue, because every test that lists films reloads and ranks all of it."""

from django.db import connection

from classifiers.catalogue.films import load_catalogue
from classifiers.core.formatting import make_search_key
from recommender.models import AmbiguousMatch, CatalogueState, Film

MIN_BOARD_COUNT = 30
"""About 3,700 films have been rated by this many boards."""
OTHER_TITLES = ("The Postman", "Emma", "Leo")
"""The less widely released films that tests refer to."""


def delete_catalogue_rows(retained_keys=()):
    """Delete the films that have no files, except match candidates and those in `retained_keys`."""
    candidate_ids = AmbiguousMatch.candidates.through.objects.values("film")
    films = Film.objects.filter(directory=None).exclude(pk__in=candidate_ids)
    films = films.exclude(search_key__in=retained_keys).values("pk")
    sql, parameters = films.query.sql_with_params()
    # Raw SQL, because the ORM would load each film to look for related rows.
    with connection.cursor() as cursor:
        cursor.execute(f"DELETE FROM recommender_film WHERE id IN ({sql})", parameters)
    CatalogueState.renew_revision()


def delete_obscure_films():
    """Keep only the widely released films and their namesakes."""
    catalogue = load_catalogue()
    certificates = catalogue.board_certificates.list_rows()
    titles = [
        catalogue.get_main_title(row)
        for row, found in enumerate(certificates)
        if len(found) >= MIN_BOARD_COUNT
    ]
    delete_catalogue_rows(list(map(make_search_key, (*titles, *OTHER_TITLES))))
