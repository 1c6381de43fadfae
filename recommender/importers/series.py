"""Assign episodes' files to `Film` rows, and keep each series' row up to date.

A file that changes its identity takes along every denial that applied to it, and loses its allowances.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from classifiers.catalogue.films import get_catalogue_film
from recommender.access.context import list_denying_profile_ids
from recommender.catalogue.scores import queue_rescoring, rescore_film
from recommender.importers.identity import move_files
from recommender.importers.sources import apply_file_metadata, apply_source_sync, plan_source_sync
from recommender.jobs import queue_jobs
from recommender.library.editions import FilmEdition
from recommender.library.episode_files import EpisodeFiles
from recommender.library.episode_grouping import EpisodeEdition
from recommender.library.episode_names import EpisodeNumber
from recommender.library.file_names import is_same_edition
from recommender.library.film_files import FilmFiles
from recommender.library.series_layout import SeriesDirectory, format_shared_location
from recommender.library.titles import are_years_incompatible, make_search_key
from recommender.models import (
    AmbiguousMatch,
    CatalogueState,
    Film,
    FilmType,
    Library,
    Override,
    Source,
    Stage,
)
from recommender.verdicts.assessment import get_strictest_certificate
from recommender.verdicts.combination import drop_lenient_certificate


class SeriesImporter:
    """Stores the series of one scan's changed episodes, each once."""

    def __init__(self, film_ids: Mapping[FilmEdition, int]) -> None:
        """`film_ids` maps the scan's editions to their previous films."""
        self._series_by_directory: dict[SeriesDirectory, Film] = {}
        self._previous_ids: dict[SeriesDirectory, set[int]] = defaultdict(set)
        for edition, film_id in film_ids.items():
            if isinstance(edition, EpisodeEdition):
                self._previous_ids[edition.series].add(film_id)

    def resolve_episode(
        self,
        film: Film | None,
        edition: EpisodeEdition,
        files: EpisodeFiles,
        library: Library | None,
        reserved_ids: Collection[int],
    ) -> Film:
        """Return the row for files that belonged to `film`, or are new if that is None. It may be unsaved.

        The rows in `reserved_ids` are paired with other files in this scan.
        """
        if edition.series not in self._series_by_directory:
            self._series_by_directory[edition.series] = self._store_series(
                edition.series, files.series, library
            )
        series = self._series_by_directory[edition.series]
        if film is None:
            film = _find_removed_episode(series, files, reserved_ids) or Film(type=FilmType.EPISODE)
        elif film.series_id != series.pk:
            detach_from_series(film)
        elif film.episode_number != files.number:
            _deny_film(film, list_denying_profile_ids(film.pk, includes_series=False))
        if film.type == FilmType.MOVIE:
            AmbiguousMatch.objects.filter(film=film).delete()
            film = move_files(film, Film.objects.create(type=FilmType.EPISODE))
        film.series, film.match_key, film.external_ids = series, "", _get_external_ids(files)
        film.season, film.episode, film.last_episode, film.air_date = files.number
        return film

    def _store_series(self, directory: SeriesDirectory, files: FilmFiles, library: Library | None) -> Film:
        all_series = list(Film.objects.filter(type=FilmType.SERIES).order_by("pk").only(*_IDENTITY_FIELDS))
        found = _find_series(all_series, directory, files) or self._find_renamed_series(directory)
        series = Film.objects.select_for_update().get(pk=found.pk) if found else Film(type=FilmType.SERIES)
        name, known_details = directory.series_name, (series.title, series.year, series.plot)
        has_directory = bool(series.directory and Path(series.directory).is_dir())
        is_main_directory = series.directory == directory.location or not has_directory
        if found and _may_be_other_series(series, directory, files):
            Override.objects.filter(Q(film=series) | Q(film__series=series), allowed=True).delete()
        series.external_ids |= _get_external_ids(files)
        apply_file_metadata(series, files, is_imdb_id_available=False)
        if is_main_directory:
            Film.objects.filter(directory=directory.location).exclude(pk=series.pk).update(directory=None)
            series.directory, series.library, series.match_key = directory.location, library, ""
        else:
            series.set_title(known_details[0])
            series.year, series.plot = known_details[1:]
        series.add_alias(name.title, name.year)
        series.save()
        if not found:
            namesakes = [other for other in all_series if _may_be_same_series(other, series)]
            denials = Override.objects.filter(film__in=namesakes, allowed=False)
            _deny_film(series, denials.values_list("profile_id", flat=True))
        if is_main_directory:
            new_sources: list[Source] = []
            plan = plan_source_sync(list(series.sources.exclude(path="")), directory.edition)
            for stage in apply_source_sync(plan, series, new_sources) - {Stage.LEVELS}:
                queue_jobs([series.pk], stage)
            Source.objects.bulk_create(new_sources)
        rescore_film(series.pk)
        CatalogueState.renew_revision()
        series.refresh_from_db()
        return series

    def _find_renamed_series(self, directory: SeriesDirectory) -> Film | None:
        """Return the series that most of the files in `directory` were in, if none of its files remain."""
        previous_ids = self._previous_ids[directory]
        episodes = Film.objects.exclude(series=None).values_list("pk", "series", "directory")
        rows = list(episodes) if previous_ids else []
        for series_id, _ in Counter(row[1] for row in rows if row[0] in previous_ids).most_common(1):
            if not any(row[1] == series_id and row[2] and row[0] not in previous_ids for row in rows):
                return Film.objects.get(pk=series_id)
        return None


_IDENTITY_FIELDS = ("title", "year", "aliases", "directory", "external_ids")


def _find_series(all_series: list[Film], directory: SeriesDirectory, files: FilmFiles) -> Film | None:
    """Return the series that has this location, or else one of its ids, or else its title and year."""
    ids, name = _get_external_ids(files), directory.series_name
    compatible = [
        series
        for series in all_series
        if all(series.external_ids.get(provider, value) == value for provider, value in ids.items())
    ]
    key = _make_series_key(name.title, name.year)
    candidates = (
        *(series for series in all_series if series.directory == directory.location),
        *(series for series in compatible if series.external_ids.keys() & ids.keys()),
        *(
            series
            for series in compatible
            if not are_years_incompatible(series.year, files.details.year)
            and any(
                _make_series_key(*other) == key for other in [(series.title, series.year), *series.aliases]
            )
        ),
    )
    return next(iter(candidates), None)


def _may_be_other_series(series: Film, directory: SeriesDirectory, files: FilmFiles) -> bool:
    """Return whether `directory` may hold a namesake of `series`, which its allowances must not cover.

    That is so if an id has changed, or if a further directory joins it by a title with no year.
    """
    ids = _get_external_ids(files)
    if shared_providers := series.external_ids.keys() & ids.keys():
        return any(series.external_ids[provider] != ids[provider] for provider in shared_providers)
    if files.details.year or directory.location == series.directory or not directory.edition.location:
        return False
    prefix = directory.location + os.sep
    is_known_directory = series.episodes.filter(
        Q(directory__startswith=prefix) | Q(sources__clean_copies__path__startswith=prefix)
    ).exists()
    return not is_known_directory and os.path.lexists(series.directory or "")


def _make_series_key(title: str, year: int | None) -> str:
    return f"{make_search_key(title) or title}{year or ''}"


def _may_be_same_series(first: Film, second: Film) -> bool:
    """Return whether the two have a title in common, and neither a year nor an id tells them apart."""
    first_keys, second_keys = (
        {_make_series_key(title, None) for title in (film.title, *(alias for alias, _ in film.aliases))}
        for film in (first, second)
    )
    return (
        not first_keys.isdisjoint(second_keys)
        and not are_years_incompatible(first.year, second.year)
        and all(first.external_ids.get(name, value) == value for name, value in second.external_ids.items())
    )


def _get_external_ids(files: FilmFiles) -> dict[str, str]:
    """A catalogue film's IMDb id is left out: a scraper has taken the series for its namesake."""
    details = files.details
    imdb_id = None if get_catalogue_film(details.imdb_id) else details.imdb_id
    ids = {"imdb": imdb_id, "tmdb": details.tmdb_id, "tvdb": details.tvdb_id}
    return {provider: str(value) for provider, value in ids.items() if value}


def _find_removed_episode(series: Film, files: EpisodeFiles, reserved_ids: Collection[int]) -> Film | None:
    """Return the row of this episode and edition whose files were deleted, as before a better rip."""
    # Filtering by `directory` would make SQLite scan its index, where the whole catalogue has NULL.
    removed = series.episodes.filter(**files.number._asdict())
    if not files.number.is_known:
        removed = removed.filter(title=files.details.title)
    candidates = (
        film
        for film in removed.select_for_update().order_by("pk")
        if film.directory is None and film.pk not in reserved_ids
    )
    return next((film for film in candidates if is_same_edition(film.edition, files.edition)), None)


def detach_from_series(film: Film) -> None:
    """Detach `film`'s files from their series or catalogue entry, before they get another identity."""
    _deny_film(film, list_denying_profile_ids(film.pk))
    film.overrides.filter(allowed=True).delete()
    queue_rescoring([film.pk, *(copy.pk for copy in film.other_copies)])
    vars(film).pop("other_copies")
    if film.series:
        series_certificate = drop_lenient_certificate(film.series.certificate)
        film.file_certificate = get_strictest_certificate(film.file_certificate, series_certificate)
    elif not film.is_in_reference_catalogue and not film.imdb_id:
        film.copies.update(original_copy=None)


def convert_episode_to_movie(film: Film) -> None:
    detach_from_series(film)
    film.type, film.series, film.external_ids = FilmType.MOVIE, None, {}
    film.season, film.episode, film.last_episode, film.air_date = EpisodeNumber()
    film.year, film.genres = None, []
    film.save()


def _deny_film(film: Film, profile_ids: Collection[int]) -> None:
    for profile_id in set(profile_ids):
        Override.objects.update_or_create(film=film, profile_id=profile_id, defaults={"allowed": False})


@transaction.atomic
def update_series_locations() -> None:
    """Give a location to exactly those series that have an episode with files."""
    owned_episodes = Film.objects.exclude(directory=None).filter(series=OuterRef("pk"))
    all_series = Film.objects.filter(type=FilmType.SERIES).annotate(has_episodes=Exists(owned_episodes))
    changed_count = all_series.filter(has_episodes=False).exclude(directory=None).update(directory=None)
    for series in all_series.filter(has_episodes=True, directory=None):
        episode = series.episodes.exclude(directory=None).earliest("pk")
        location = format_shared_location(str(Path(str(episode.directory)).parent), f"{series} [{series.pk}]")
        changed_count += Film.objects.filter(pk=series.pk).update(directory=location, library=episode.library)
    if changed_count:
        CatalogueState.renew_revision()
