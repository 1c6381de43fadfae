"""Store new and changed editions in batches."""

import time
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum

from django.db import transaction

from recommender.catalogue.scores import load_metadata_evidence, queue_rescoring
from recommender.importers.identity import resolve_film
from recommender.importers.matching import (
    NAMESAKE_REASON,
    ServerClaimIndex,
    extract_claims,
    match_film,
    summarize_claims,
)
from recommender.importers.reconciliation import (
    get_measured_length,
    is_redundant_edition,
    is_replaced,
    is_replaced_by_other_edition,
)
from recommender.importers.series import SeriesImporter, convert_episode_to_movie
from recommender.importers.sources import (
    SourceSyncPlan,
    apply_file_metadata,
    apply_source_sync,
    invalidate_dialogue_results,
    plan_source_sync,
)
from recommender.importers.title_index import FilmTitleIndex
from recommender.jobs import queue_jobs
from recommender.library.editions import FilmEdition
from recommender.library.episode_files import EpisodeFiles, read_episode_files
from recommender.library.episode_grouping import EpisodeEdition
from recommender.library.film_files import FilmFiles, read_edition_files
from recommender.models import AmbiguousMatch, CatalogueState, Film, FilmType, Library, Source, Stage
from recommender.models.writes import insert_instances, save_instance
from recommender.verdicts.assessment import get_strictest_certificate
from recommender.verdicts.combination import combine_certificates

IMPORT_BATCH_SIZE = 40
"""Films per transaction. Files are read before it begins, so that a slow network share holds no lock."""
PAUSE_FRACTION = 0.25
"""The sleep after each transaction, as a fraction of its duration. Other writers poll for SQLite's lock."""


class ImportOutcome(Enum):
    ADDED = "added"
    CHANGED = "changed"
    UNCHANGED = "unchanged"
    ORPHANED = "left over"


class BatchImporter:
    """Matches the changed editions of one scan to films, stores them and queues their jobs."""

    def __init__(
        self,
        libraries: dict[FilmEdition, Library | None],
        film_ids: dict[FilmEdition, int],
        initial_ids: set[int],
    ) -> None:
        """Prepare the import of the editions in `libraries`, which maps each to its library (None: sample).

        `film_ids` maps editions to their previous films. `initial_ids` are the films that had a location when
        the scan began.
        """
        self.libraries, self.film_ids, self.initial_ids = libraries, film_ids, initial_ids
        self.titles = FilmTitleIndex(for_samples=None in libraries.values())
        self.server_claims = ServerClaimIndex()
        self.reserved_ids = set(film_ids.values())
        self.series_importer = SeriesImporter(film_ids)
        self.retired_source_ids: dict[tuple[str, str], int] = {}
        """The ids of the sources retired in this scan, keyed by path and source type."""
        self.new_sources: list[Source] = []
        self.stages: dict[Stage, list[int]] = defaultdict(list)
        self.changed_films: list[Film] = []
        """The batch's films whose other copies must be rescored."""

    def import_editions(self) -> Iterator[tuple[FilmEdition, ImportOutcome]]:
        """Store each edition, and yield it with its outcome.

        Existing films go first, to release their locations. Standard editions go next, to get the catalogue
        entry.
        """
        editions = sorted(
            self.libraries,
            key=lambda edition: (edition not in self.film_ids, not edition.videos, edition.sort_key),
        )
        for start in range(0, len(editions), IMPORT_BATCH_SIZE):
            files_by_edition = {
                edition: read_episode_files(edition)
                if isinstance(edition, EpisodeEdition)
                else read_edition_files(edition)
                for edition in editions[start : start + IMPORT_BATCH_SIZE]
            }
            for edition in files_by_edition:
                for member in edition.source_files:
                    edition.get_digest(member.entry.file.path)
            start_time = time.monotonic()
            yield from self._store_batch(files_by_edition)
            time.sleep(PAUSE_FRACTION * (time.monotonic() - start_time))

    @transaction.atomic
    def _store_batch(
        self, files_by_edition: dict[FilmEdition, FilmFiles]
    ) -> list[tuple[FilmEdition, ImportOutcome]]:
        registered_libraries = {None, *Library.objects.all()}  # An admin may have removed one mid-scan.
        files_by_edition = {
            edition: files
            for edition, files in files_by_edition.items()
            if self.libraries[edition] in registered_libraries
        }
        self._release_locations(list(files_by_edition))
        outcomes = [
            (edition, self._store_edition(edition, files)) for edition, files in files_by_edition.items()
        ]
        self._flush_sources()
        if self.changed_films:
            copies = Film.objects.filter_copies(self.changed_films)
            self.stages[Stage.LEVELS] += copies.values_list("pk", flat=True)
            self.changed_films.clear()
        # A merge may have deleted a film since it was stored.
        stored_films = Film.objects.filter(
            pk__in={pk for film_ids in self.stages.values() for pk in film_ids}
        )
        stored_ids = set(stored_films.values_list("pk", flat=True))
        for stage, film_ids in self.stages.items():
            if stage == Stage.LEVELS:
                queue_rescoring(film_ids)
            else:
                queue_jobs(sorted(stored_ids.intersection(film_ids)), stage)
        if self.stages:
            CatalogueState.renew_revision()
        self.stages.clear()
        return outcomes

    def _release_locations(self, editions: list[FilmEdition]) -> None:
        by_location = {edition.location: edition for edition in editions}
        for pk, location in Film.objects.filter(directory__in=by_location).values_list("pk", "directory"):
            edition = by_location[str(location)]
            if pk not in self.initial_ids:  # Assigned during the scan, by an admin or another host.
                self.film_ids[edition] = pk
            elif self.film_ids.get(edition) != pk:
                Film.objects.filter(pk=pk).update(directory=None)

    def _flush_sources(self) -> None:
        insert_instances(self.new_sources)
        self.new_sources.clear()

    def _store_edition(self, edition: FilmEdition, files: FilmFiles) -> ImportOutcome:
        existing_film = (
            Film.objects.select_for_update().filter(pk=self.film_ids[edition]).first()
            if edition in self.film_ids
            else None
        )
        is_other_film = existing_film is not None and is_replaced(existing_film, edition, files)
        if existing_film and (is_other_film or is_replaced_by_other_edition(existing_film, edition, files)):
            if not is_other_film:
                del self.film_ids[edition]  # The new video may be matched to `existing_film`, as a copy.
            queue_rescoring([existing_film.pk])
            Film.objects.filter(pk=existing_film.pk).update(directory=None)
            self.reserved_ids.discard(existing_film.pk)
            existing_film = None
        had_location, previous_state = (
            bool(existing_film and existing_film.directory),
            existing_film and _get_comparable_state(existing_film),
        )
        identity = existing_film and _get_identity(existing_film)
        film = self._identify_film(existing_film, edition, files)
        if film is None:
            return ImportOutcome.ORPHANED
        stored_sources = list(film.sources.exclude(path="")) if film.pk else []
        plan, runtime = (
            plan_source_sync(
                [*stored_sources, *self._adopt_retired_sources(edition, stored_sources)], edition
            ),
            film.runtime,
        )
        self._update_film(film, edition, files, plan)
        for source, _ in plan.present:
            if source and source.film_id != film.pk:
                Source.objects.filter(pk=source.pk).update(film=film)
        self.retired_source_ids |= {(source.path, source.source_type): source.pk for source in plan.removed}
        has_new_length = plan.has_new_video or film.runtime != runtime
        stages = apply_source_sync(plan, film, self.new_sources)
        if stored_sources and (has_new_length or identity != _get_identity(film)):
            invalidate_dialogue_results(film)
            stages |= {Stage.TEXT, Stage.LEVELS}
        if previous_state != _get_comparable_state(film):
            stages.add(Stage.LEVELS)
        for stage in stages:
            self.stages[stage].append(film.pk)
        if stages and (
            stored_sources or film.original_copy_id or film.series_id or film.is_in_reference_catalogue
        ):
            self.changed_films.append(film)
        return (
            ImportOutcome.ADDED
            if not had_location
            else ImportOutcome.CHANGED
            if stages
            else ImportOutcome.UNCHANGED
        )

    def _identify_film(
        self, existing_film: Film | None, edition: FilmEdition, files: FilmFiles
    ) -> Film | None:
        """Return the film for `edition`, or None if it has only orphaned sidecars."""
        existing_pk = existing_film.pk if existing_film else None
        if isinstance(edition, EpisodeEdition) and isinstance(files, EpisodeFiles):
            library = self.libraries[edition]
            film = self.series_importer.resolve_episode(
                existing_film, edition, files, library, self.reserved_ids
            )
            self._reindex_film(existing_film, existing_pk)
            return film
        if existing_film and existing_film.series_id:
            convert_episode_to_movie(existing_film)
        claims = extract_claims(files) + self.server_claims.list_claims(edition)
        video_length = get_measured_length(existing_film, edition, files) if existing_film else None
        if existing_film and existing_film.match_key == summarize_claims(claims):
            open_matches = AmbiguousMatch.objects.filter(film=existing_film, answered_at=None)
            if not (video_length and open_matches.filter(reason=NAMESAKE_REASON).exists()):
                return existing_film
        film_match = match_film(self.titles, claims, self.film_ids.get(edition), video_length)
        if film_match.film_id:
            self._flush_sources()
        if not existing_film and film_match.film_id and is_redundant_edition(edition, film_match.film_id):
            return None
        film = resolve_film(existing_film, film_match, claims, files.edition, self.reserved_ids)
        film.match_key = summarize_claims(claims)
        self._reindex_film(existing_film, existing_pk)
        return film

    def _reindex_film(self, film: Film | None, previous_pk: int | None) -> None:
        """Update the title index after a match, which may have changed or deleted `film`."""
        if film and film.pk:
            self.titles.update_film(film)
        elif previous_pk:
            self.titles.remove_film(previous_pk)

    def _adopt_retired_sources(self, edition: FilmEdition, stored_sources: list[Source]) -> list[Source]:
        """Return the sources, with their review decisions, that this scan retired from another film."""
        if not edition.videos:
            return []
        missing_keys = {(member.entry.file.path, member.source_type.value) for member in edition.source_files}
        missing_keys -= {(source.path, source.source_type) for source in stored_sources}
        pks = [self.retired_source_ids.pop(key) for key in missing_keys if key in self.retired_source_ids]
        return list(Source.objects.filter(pk__in=pks)) if pks else []

    def _update_film(self, film: Film, edition: FilmEdition, files: FilmFiles, plan: SourceSyncPlan) -> None:
        """Update `film` from its files, and save it."""
        if plan.has_new_video or not edition.videos:
            film.runtime = film.video_length = None  # The runtime may have been measured from the video.
        apply_file_metadata(
            film,
            files,
            is_imdb_id_available=film.type == FilmType.MOVIE
            and not self.titles.find_by_id("imdb_id", files.details.imdb_id),
        )
        if film.signature not in ("", edition.signature):
            film.waived_blockers = _list_valid_waivers(film, files, plan)
        film.directory, film.signature = edition.location, edition.signature
        film.library, film.is_sample = self.libraries[edition], self.libraries[edition] is None
        film.edition, film.problems = files.edition, list(files.problems)
        film.is_recording = plan.is_recording(film.is_recording)
        # Until the film is rescored with its copies, its certificate can only rise.
        combined = combine_certificates(load_metadata_evidence(film)).text
        film.certificate = get_strictest_certificate(combined, film.certificate) or combined
        save_instance(film)
        self.titles.update_film(film)
        self.reserved_ids.discard(film.pk)


def _list_valid_waivers(film: Film, files: FilmFiles, plan: SourceSyncPlan) -> list[str]:
    """Return the waivers that survive a change of files, which is none unless only readable NFOs changed.

    A replacement can have the same fault, and hide other harm. Jellyfin rewrites an NFO with each tag.
    """
    are_sources_unchanged = not plan.removed and all(
        previous and (previous.path, previous.fingerprint) == (current.path, current.fingerprint)
        for previous, current in plan.present
    )
    # The file that a problem names may be no source, in which case its replacement cannot be detected.
    return film.waived_blockers if are_sources_unchanged and not (film.problems or files.problems) else []


def _get_identity(film: Film) -> tuple[object, ...]:
    return film.pk, film.original_copy_id, film.series_id, film.episode_number


def _get_comparable_state(film: Film) -> tuple[object, ...]:
    return (
        _get_identity(film),
        film.directory,
        film.details,
        film.file_certificate,
        film.has_nfo_reason,
        film.problems,
        film.edition,
        film.is_recording,
        film.is_match_pending,
    )
