"""Import the shipped catalogue: one `Film` row for each entry, with no score and no stored estimate."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import batched, chain, groupby
from typing import Any

from django.db import connection, transaction
from django.db.backends.utils import CursorWrapper
from django.db.models import F, Value
from django.db.models.functions import Concat

from classifiers.catalogue.films import (
    format_imdb_id,
    get_catalogue_film,
    get_catalogue_version,
    load_catalogue,
)
from classifiers.core.formatting import make_search_key
from recommender.catalogue.scores import get_score_version, queue_rescoring
from recommender.importers.matching import get_unidentified_films, invalidate_matches, match_in_catalogue
from recommender.importers.sources import invalidate_dialogue_results
from recommender.jobs import queue_library_scan
from recommender.library.titles import Name
from recommender.models import CatalogueState, Film, Score
from recommender.models.films import PENDING_MATCH_MARKER

INSERT_BATCH_SIZE = 1000
ENTRY_FIELDS = (
    *("imdb_id", "title", "search_key", "year", "genres"),
    *("tmdb_id", "certificate", "catalogue_certificate", "catalogue_runtime"),
)
"""The fields that `_iterate_entry_values` yields."""

# Raw SQL: `bulk_create` takes ten times as long, mostly to prepare the same defaults for every row.
_UPSERT_SQL = """
    INSERT INTO recommender_film AS film ({columns})
    SELECT {expressions} FROM (VALUES {{rows}}) AS entry WHERE true
    ON CONFLICT (imdb_id) DO UPDATE SET
        title = CASE WHEN film.directory IS NULL THEN excluded.title ELSE film.title END,
        search_key = CASE WHEN film.directory IS NULL THEN excluded.search_key ELSE film.search_key END,
        year = CASE WHEN film.directory IS NULL THEN excluded.year ELSE film.year END,
        genres = CASE WHEN film.directory IS NULL OR film.genres = '[]'
            THEN excluded.genres ELSE film.genres END,
        tmdb_id = COALESCE(excluded.tmdb_id, film.tmdb_id),
        catalogue_certificate = excluded.catalogue_certificate,
        catalogue_runtime = excluded.catalogue_runtime,
        is_in_catalogue = true
"""


def import_catalogue() -> None:
    """Import the catalogue, unless it and the models that score films are unchanged since the last import."""
    version = f"{get_catalogue_version()} {get_score_version()}"
    if CatalogueState.load_current().seed_catalogue_version == version:
        return
    with transaction.atomic():
        if Film.objects.exists():
            _upgrade_films()
        else:
            _upsert_entries()
        CatalogueState.objects.update(seed_catalogue_version=version)
        CatalogueState.renew_revision()


def restore_catalogue_metadata(film: Film) -> None:
    """Revert the metadata that files wrote to `film`.

    A film in neither the catalogue nor MovieLens gets its IMDb id as title.
    """
    entry = get_catalogue_film(film.imdb_id)
    film.plot, film.runtime = "", None
    if entry or not film.movielens_id:
        film.set_title(entry.title if entry else str(film.imdb_id))
        film.year, film.genres = (entry.year, list(entry.genres)) if entry else (None, [])


def _upgrade_films() -> None:
    """Update the stored films. Those with evidence are withheld until they are rematched and rescored."""
    _identify_owned_films()
    with_evidence = Film.objects.filter_with_evidence()
    previous_runtimes = dict(with_evidence.values_list("pk", "catalogue_runtime"))
    Film.objects.filter(is_in_catalogue=True).update(is_in_catalogue=False)
    _upsert_entries()
    certificate = F("catalogue_certificate")
    Film.objects.exclude(certificate=certificate).exclude(pk__in=with_evidence).update(
        certificate=certificate
    )
    for film in with_evidence.filter(is_in_catalogue=True):
        if film.catalogue_runtime != previous_runtimes[film.pk]:
            for copy in (film, *film.copies.all()):
                invalidate_dialogue_results(copy)
    invalidate_matches()
    unanswered_films = Film.objects.filter(ambiguous_match__answered_at=None, is_sample=False)
    owned_films = unanswered_films.exclude(directory=None).exclude(match_key__endswith=PENDING_MATCH_MARKER)
    if owned_films.update(signature="", match_key=Concat("match_key", Value(PENDING_MATCH_MARKER))):
        queue_library_scan()
    Score.objects.all().delete()
    queue_rescoring(previous_runtimes)


def _identify_owned_films() -> None:
    """Give each unidentified film the IMDb id of a new entry that matches it, so that it keeps its own id.

    The next scan verifies the match against the film's files.
    """
    films = get_unidentified_films().filter(ambiguous_match=None).exclude(directory=None)
    imdb_ids = {
        film_id: entry.imdb_id
        for film_id, title, year in films.values_list("pk", "title", "year")
        if (entry := match_in_catalogue([Name(title, year)])[0])
    }
    use_counts = Counter(chain(imdb_ids.values(), Film.objects.values_list("imdb_id", flat=True)))
    for film_id, imdb_id in imdb_ids.items():
        if use_counts[imdb_id] == 1:
            Film.objects.filter(pk=film_id).update(imdb_id=imdb_id)


def _upsert_entries() -> None:
    template = Film(is_in_catalogue=True)
    columns, expressions, defaults = [], [], []
    for field in Film._meta.concrete_fields:
        if field.name in ENTRY_FIELDS:
            source = f"column{ENTRY_FIELDS.index(field.name) + 1}"
        elif (default := getattr(template, field.attname)) is not None:
            source = "%s"
            defaults.append(field.get_db_prep_save(default, connection))
        else:
            continue
        columns.append(connection.ops.quote_name(str(field.column)))
        expressions.append(f"CAST({source} AS {field.cast_db_type(connection)})")
    sql = _UPSERT_SQL.format(columns=", ".join(columns), expressions=", ".join(expressions))
    row_sql = f"({', '.join(['%s'] * len(ENTRY_FIELDS))})"
    with connection.cursor() as cursor, _skip_sqlite_check_constraints(cursor):
        # `executemany` converts the placeholders once for all batches of one size.
        for row_count, batches in groupby(
            batched(_iterate_entry_values(), INSERT_BATCH_SIZE, strict=False), len
        ):
            cursor.executemany(
                sql.format(rows=", ".join([row_sql] * row_count)),
                ([*defaults, *chain.from_iterable(batch)] for batch in batches),  # type: ignore[arg-type]
            )


@contextmanager
def _skip_sqlite_check_constraints(cursor: CursorWrapper) -> Iterator[None]:
    """SQLite spends half of an insert on validating JSON columns, whose values `json.dumps` has written."""
    with ExitStack() as stack:
        if connection.vendor == "sqlite":
            cursor.execute("PRAGMA ignore_check_constraints = ON")
            stack.callback(cursor.execute, "PRAGMA ignore_check_constraints = OFF")
        yield


def _iterate_entry_values() -> Iterator[tuple[Any, ...]]:
    catalogue = load_catalogue()
    titles = catalogue.list_main_titles()
    certificates = [found[0].text if found else "" for found in catalogue.certificates.list_rows()]
    return zip(
        map(format_imdb_id, catalogue.imdb_numbers.tolist()),
        titles,
        map(make_search_key, titles),
        catalogue.years.tolist(),
        map(cache(json.dumps), catalogue.genres.list_rows()),
        (tmdb_id or None for tmdb_id in catalogue.tmdb_ids.tolist()),
        certificates,
        certificates,
        (60 * minutes or None for minutes in catalogue.runtime_minutes.tolist()),
        strict=True,
    )
