"""Import libraries, and synchronise the catalogue with them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone
from filelock import FileLock
from tqdm import tqdm

from classifiers.core.errors import MatineeError
from recommender.catalogue.scores import queue_withheld_films
from recommender.importers.batch import BatchImporter, ImportOutcome
from recommender.importers.reconciliation import (
    classify_missing_films,
    has_only_orphaned_files,
    merge_moved_copies,
    pair_editions_with_films,
    update_films,
)
from recommender.importers.series import update_series_locations
from recommender.importers.summary import ImportSummary
from recommender.library.editions import FilmEdition
from recommender.library.episode_grouping import EpisodeEdition
from recommender.library.filesystem import describe_os_error
from recommender.library.scanner import LibraryScan, scan_library
from recommender.library.titles import replace_unprintable_characters
from recommender.models import CatalogueState, Film, FilmType, Library
from recommender.paths import SCAN_LOCK_NAME, create_private_directory

SAMPLE_LIBRARY = Path(__file__).parent.parent.resolve() / "sample"
MAX_STORED_SKIPS = 1000
"""The maximum number of messages about skipped paths in `Library.skipped`."""
UNMOUNTED_MESSAGE = "{} (is its disk mounted?); its films are kept"
ORPHANED_MESSAGE = "it has no video, and its film's files are elsewhere or have been deleted"


class FilmLocation(NamedTuple):
    """A film that has files. The field names are `Film` columns."""

    pk: int
    directory: str
    signature: str
    library_id: int | None
    type: str


class ScannedLibrary(NamedTuple):
    """A library, the result of scanning it, and the counts of its import."""

    library: Library | None
    """None for the sample library, which is not registered."""
    scan: LibraryScan
    summary: ImportSummary


def import_library(root: Path) -> ImportSummary:
    """Register the library at `root` and scan it."""
    if _resolve_path(root) == SAMPLE_LIBRARY:
        _register_legacy_libraries()
        return _scan_libraries([None])[0]
    library = register_library(root)
    (summary,) = _scan_libraries([library])
    if library.path != str(_resolve_path(root)):
        summary.notes.insert(0, f"It is part of the library {library}, all of which was scanned.")
    return summary


def register_library(root: Path, allow_unavailable: bool = False) -> Library:
    """Return the library that is or contains `root`, creating it if needed.

    Nested libraries are merged into it. With `allow_unavailable`, an unreadable registered library is
    returned with `problem` set, instead of raising.
    """
    root = _resolve_path(root)
    _register_legacy_libraries()
    try:
        os.scandir(root).close()
    except OSError as error:
        if allow_unavailable and (
            library_row := Library.objects.filter(path=replace_unprintable_characters(str(root))).first()
        ):
            library_row.problem = UNMOUNTED_MESSAGE.format(describe_os_error(error))
            return library_row
        raise MatineeError(
            f"Cannot read the library {replace_unprintable_characters(str(root))}: {error.strerror}."
        ) from error
    if replace_unprintable_characters(str(root)) != str(root):
        raise MatineeError(
            f"The name {replace_unprintable_characters(str(root))} is not valid text; rename the directory."
        )
    library = _get_or_create_library(root)
    library.problem = ""
    return library


def rescan_libraries(films: QuerySet[Film] | None = None) -> list[str]:
    """Scan all libraries, or those of `films`. Returns an error message for each unreadable one."""
    _register_legacy_libraries()
    queryset = (
        Library.objects.all() if films is None else Library.objects.filter(pk__in=films.values("library"))
    )
    libraries = list(queryset)
    try:
        _scan_libraries(libraries)
    except IntegrityError:
        if Library.objects.filter(pk__in=[library.pk for library in libraries]).count() == len(libraries):
            raise
        return rescan_libraries(films)  # An admin removed a library during the scan.
    return [
        f"{library}: {library.problem}"
        for library in libraries
        if library.problem and library.films.exclude(directory=None).exists()
    ]


@transaction.atomic
def remove_library(library: Library) -> None:
    """Delete `library`. Its films lose their location, but keep their findings, decisions and ratings."""
    library.films.update(directory=None)
    queue_withheld_films(library.films.values_list("pk", flat=True))
    update_series_locations()
    library.delete()
    CatalogueState.renew_revision()


def _resolve_path(root: Path) -> Path:
    # The `Path` equivalents raise for an unknown user and for a symlink loop.
    return Path(os.path.realpath(os.path.expanduser(root)))  # noqa: PTH111


@transaction.atomic
def _get_or_create_library(root: Path) -> Library:
    libraries = list(Library.objects.all())
    if parent_library := next(
        (existing for existing in libraries if root.is_relative_to(existing.path)), None
    ):
        return parent_library
    library = Library.objects.get_or_create(path=str(root))[0]
    nested_ids = [existing.pk for existing in libraries if Path(existing.path).is_relative_to(root)]
    Film.objects.filter(library__in=nested_ids).update(library=library)
    Library.objects.filter(pk__in=nested_ids).delete()
    return library


def _register_legacy_libraries() -> None:
    """Register libraries for films from older versions, which imported only direct subdirectories."""
    unassigned_films = Film.objects.filter(library=None, is_sample=False).exclude(directory=None)
    film_ids_by_root: dict[Path, list[int]] = {}
    for pk, location in unassigned_films.values_list("pk", "directory"):
        film_ids_by_root.setdefault(Path(str(location)).parent, []).append(pk)
    for root in sorted(film_ids_by_root):
        update_films(film_ids_by_root[root], library=_get_or_create_library(root))


def _scan_libraries(libraries: Sequence[Library | None]) -> list[ImportSummary]:
    """Scan `libraries` together, so that a move from one to another is detected."""
    with FileLock(create_private_directory(settings.DATA_DIR) / SCAN_LOCK_NAME):
        scans = [_scan_directory_tree(library) for library in libraries]
        if destination_libraries := merge_moved_copies(_synchronise_catalogue(scans)):
            _synchronise_catalogue([_scan_directory_tree(library) for library in destination_libraries])
        update_series_locations()
    for library, _, summary in scans:
        # Not `save`: an admin may have removed the library during the scan.
        if library:
            Library.objects.filter(pk=library.pk).update(
                scanned_at=timezone.now(),
                problem=library.problem,
                summary=" ".join([f"{summary.format_lines()[0]}.", *summary.notes]),
                skipped=summary.skipped[:MAX_STORED_SKIPS],
            )
    return [scanned.summary for scanned in scans]


def _scan_directory_tree(library: Library | None) -> ScannedLibrary:
    root = library.path if library else str(SAMPLE_LIBRARY)
    problem = ""
    try:
        library_scan = scan_library(root)
    except OSError as error:
        library_scan = LibraryScan(root, unreadable={root})
        problem = UNMOUNTED_MESSAGE.format(describe_os_error(error))
    if library:
        library.problem = problem
    summary = ImportSummary("films", skipped=library_scan.skipped)
    if episodes := [edition for edition in library_scan.editions if isinstance(edition, EpisodeEdition)]:
        summary.notes.append(f"{len(episodes)} of them are episodes of series.")
    return ScannedLibrary(library, library_scan, summary)


def _synchronise_catalogue(scans: list[ScannedLibrary]) -> list[int]:
    """Apply `scans` to the catalogue, and return the ids of the deleted films."""
    locations = [
        FilmLocation(*row) for row in Film.objects.exclude(directory=None).values_list(*FilmLocation._fields)
    ]
    changed_editions, unchanged_film_ids = _partition_editions(scans, locations)
    library_ids = {scanned.library and scanned.library.pk for scanned in scans}
    unmatched_films = [
        film for film in locations if film.pk not in unchanged_film_ids and film.library_id in library_ids
    ]
    film_id_by_edition = (
        pair_editions_with_films(
            list(changed_editions), {film.pk for film in unmatched_films}, unchanged_film_ids
        )
        if changed_editions
        else {}
    )
    for edition in [
        edition
        for edition, film_id in film_id_by_edition.items()
        if has_only_orphaned_files(edition, film_id)
    ]:
        changed_editions.pop(edition).scan.record_skip(edition.location, ORPHANED_MESSAGE)
        del film_id_by_edition[edition]
    paired_ids = set(film_id_by_edition.values())
    deleted_ids = [
        pk
        for scanned in scans
        for pk in _detach_deleted_films(
            scanned, [film for film in unmatched_films if film.pk not in paired_ids]
        )
    ]
    if not changed_editions:
        return deleted_ids
    importer = BatchImporter(
        {edition: scanned.library for edition, scanned in changed_editions.items()},
        film_id_by_edition,
        {film.pk for film in locations},
    )
    for edition, outcome in tqdm(
        importer.import_editions(), "Importing", len(changed_editions), unit="film", delay=2
    ):
        if outcome == ImportOutcome.ORPHANED:
            changed_editions[edition].scan.record_skip(edition.location, ORPHANED_MESSAGE)
        else:
            changed_editions[edition].summary.count_item(
                is_new=outcome == ImportOutcome.ADDED, is_changed=outcome == ImportOutcome.CHANGED
            )
    return deleted_ids


def _partition_editions(
    scans: list[ScannedLibrary], locations: list[FilmLocation]
) -> tuple[dict[FilmEdition, ScannedLibrary], set[int]]:
    """Return the new or changed editions, and the ids of the unchanged films.

    A series has no edition, and counts as unchanged: it is updated with its episodes.
    """
    film_by_location = {film.directory: film for film in locations}
    changed_editions = {}
    unchanged_film_ids = {film.pk for film in locations if film.type == FilmType.SERIES}
    for scanned in scans:
        for edition in scanned.scan.editions:
            film = film_by_location.get(edition.location)
            if film and film.signature == edition.signature:
                unchanged_film_ids.add(film.pk)
                scanned.summary.unchanged += 1
            else:
                changed_editions[edition] = scanned
    return changed_editions, unchanged_film_ids


def _detach_deleted_films(scanned: ScannedLibrary, missing_films: list[FilmLocation]) -> list[int]:
    """Clear the location of each of `missing_films` whose files were deleted, and return their ids."""
    library, library_scan, summary = scanned
    library_locations = {
        film.pk: film.directory for film in missing_films if film.library_id == (library and library.pk)
    }
    deleted_ids, unmounted_causes = classify_missing_films(library_locations, library_scan)
    for location, cause in unmounted_causes.items():
        library_scan.record_skip(location, UNMOUNTED_MESSAGE.format(cause))
    if library and library.path in unmounted_causes:
        library.problem = UNMOUNTED_MESSAGE.format(unmounted_causes[library.path])
    if deleted_ids:
        summary.notes.append(f"{len(deleted_ids)} no longer there; what was known and said of them is kept.")
    update_films(deleted_ids, directory=None)
    queue_withheld_films(deleted_ids)
    return deleted_ids
