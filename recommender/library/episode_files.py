"""Read the NFO files of a series and its episodes, and estimate the runtime of an episode without a video."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from statistics import median

from classifiers.core.types import SourceType
from classifiers.dialogue.coverage import MAX_END_GAP_FRACTION
from classifiers.levels.episodes import MIN_EPISODE_SECONDS, subtract_advert_time
from recommender.library.episode_grouping import SHARED_NFO_ROOT_TAGS, EpisodeEdition
from recommender.library.episode_names import (
    SPECIALS_SEASON,
    EpisodeNumber,
    parse_season_name,
    parse_season_number,
)
from recommender.library.film_files import FilmFiles, list_source_files, probe_runtime
from recommender.library.grouping import can_contain_dialogue
from recommender.library.listing import list_directory
from recommender.library.nfo import FilmDetails, merge_details, read_nfo
from recommender.library.scanner import scan_series
from recommender.library.series_layout import (
    SERIES_NFO_NAME,
    SeriesDirectory,
    find_series_directory,
    may_be_episode_name,
    remove_loose_episodes,
)
from recommender.library.titles import Name, replace_unprintable_characters

MIN_PEER_COUNT = 3
"""The number of episodes from which their median duration is a season's typical one."""
MAX_SERIES_DEPTH = 3
"""The number of directories above an episode that may be its series', as in `Series/Season 1/Subs/`."""


@dataclass(frozen=True, kw_only=True)
class EpisodeFiles(FilmFiles):
    """The files of one edition of an episode. `nfo` does not include the series' details."""

    series: FilmFiles
    number: EpisodeNumber
    location: str


@lru_cache(maxsize=16)
def read_series_files(series: SeriesDirectory) -> FilmFiles:
    """Read the `tvshow.nfo` of `series`. The cache key is the object, which each scan creates anew."""
    nfos, problems = [], []
    for nfo in series.edition.nfos:
        details, file_problems = read_nfo(Path(nfo.entry.file), "tvshow")
        nfos += details
        problems += [f"{nfo.entry.file.name}: {problem}" for problem in file_problems]
    merged = merge_details(nfos)
    merged = replace(
        merged, tvdb_id=series.tvdb_id or merged.tvdb_id, tmdb_id=series.series_name.tmdb_id or merged.tmdb_id
    )
    return FilmFiles((series.series_name,), merged, list_source_files(series.edition), tuple(problems))


def read_episode_files(edition: EpisodeEdition) -> EpisodeFiles:
    """Read the NFO files of `edition`. The number in its name takes precedence over an NFO's."""
    series = read_series_files(edition.series)
    nfos, problems = [], [*edition.problems, *series.problems]
    for nfo in sorted(edition.nfos, key=lambda nfo: nfo.is_shared):
        shared_tag = SHARED_NFO_ROOT_TAGS.get(nfo.entry.file.name.lower())
        details, file_problems = read_nfo(Path(nfo.entry.file), shared_tag or "episodedetails")
        nfos += (
            [FilmDetails(certificate=item.certificate, facts=item.facts) for item in details]
            if shared_tag
            else details
        )
        problems += [f"{nfo.entry.file.name}: {problem}" for problem in file_problems]
    number = _complete_number(edition.episode_name.number, nfos)
    merged = merge_details(nfos)
    default_title = f"Episode {number.episode}" if number.episode is not None else str(number)
    name = Name(
        edition.episode_name.title or default_title or replace_unprintable_characters(edition.name.text),
        number.air_date.year if number.air_date else series.details.year,
    )
    nfo_details = replace(
        merged,
        title=" / ".join(dict.fromkeys(item.title for item in nfos if item.title)),
        genres=tuple(dict.fromkeys([*series.nfo.genres, *merged.genres])),
        runtime=merged.runtime
        if edition.has_supported_video
        else _estimate_runtime(edition, number, merged, series.nfo),
    )
    return EpisodeFiles(
        (name,),
        nfo_details,
        list_source_files(edition),
        tuple(map(replace_unprintable_characters, problems)),
        replace_unprintable_characters(edition.label),
        series=series,
        number=number,
        location=edition.location,
    )


def _complete_number(number: EpisodeNumber, nfos: list[FilmDetails]) -> EpisodeNumber:
    episodes = [episode for nfo in nfos for episode in nfo.episode_numbers]
    if number.is_known or not episodes:
        return number
    season = next((nfo.season for nfo in nfos if nfo.season is not None), number.season)
    return EpisodeNumber(season, min(episodes), max(episodes))


def _estimate_runtime(
    edition: EpisodeEdition, number: EpisodeNumber, nfo: FilmDetails, series_nfo: FilmDetails
) -> float:
    """Return the seconds that the subtitles of `edition`, which has no video, must cover.

    That is their own duration, unless it is well below the NFO's runtime, or else the season's typical one.
    """
    minimum = subtract_advert_time(nfo.runtime or 0)
    if not minimum and number.season != SPECIALS_SEASON:
        durations = [
            peer.subtitle_seconds / (len(peer.episode_name.number.episode_numbers) or 1)
            for peer in edition.peers
            if peer.subtitle_seconds
        ]
        typical = max(
            median(durations) if len(durations) >= MIN_PEER_COUNT else 0,
            subtract_advert_time(series_nfo.runtime or 0),
        )
        minimum = typical * (len(number.episode_numbers) or 1)
    # Their own duration is preferred because it is stable: a new runtime makes the subtitles stale.
    is_whole = edition.subtitle_seconds >= (1 - MAX_END_GAP_FRACTION) * minimum
    return max(edition.subtitle_seconds if is_whole else minimum, MIN_EPISODE_SECONDS)


def load_episode_files(
    location: str, scan_directory: Callable[[str], list[EpisodeEdition]] = scan_series
) -> list[EpisodeFiles]:
    """Return the episodes in the directory `location`, or the one that the file `location` belongs to.

    The result is empty if `location` is a film's. A subtitle file is returned as its episode's only source.
    `scan_directory` may be a cached `scan_series`.
    """
    if not os.path.exists(location):  # noqa: PTH110 (`Path("")` is the current directory)
        return []
    path = Path(os.path.abspath(location))  # noqa: PTH100 (resolve would follow a symlink)
    try:
        root = _find_scan_root(path)
        editions = scan_directory(str(root)) if root else []
    except OSError:  # Loading it as a film reports the error.
        return []
    prefix = f"{str(path).rstrip(os.sep)}{os.sep}"
    return [
        _select_sources(edition, path)
        for edition in editions
        if any(
            f"{item}{os.sep}".startswith(prefix) for item in edition.fingerprints if not item.endswith(".nfo")
        )
    ]


def _select_sources(edition: EpisodeEdition, path: Path) -> EpisodeFiles:
    files = read_episode_files(edition)
    videos = [source for source in files.sources if source.source_type == SourceType.FEATURE]
    subtitles = tuple(source for source in files.sources if source.path == path)
    if not subtitles or any(video.path == path for video in videos):
        return files
    runtime = probe_runtime(None, videos) or _estimate_runtime(
        edition, files.number, files.nfo, files.series.nfo
    )
    return replace(files, sources=subtitles, nfo=replace(files.nfo, runtime=runtime))


def _find_scan_root(path: Path) -> Path | None:
    """Return the directory of the series that `path` is in, or else the one that may have its episode."""
    start = path if path.is_dir() else path.parent
    is_numbered = any(map(may_be_episode_name, (path.stem, start.name)))
    has_season = False
    for directory in [start, *start.parents][:MAX_SERIES_DEPTH]:
        is_season = parse_season_number(directory.name) is not None
        # Listing a film's ancestors would be slow, because they may hold a whole library.
        if not is_season and (
            is_numbered or has_season or directory == path or (directory / SERIES_NFO_NAME).exists()
        ):
            with suppress(OSError):
                if find_series_directory(list_directory(str(directory))):
                    return directory
        has_season |= is_season
    if path != start:
        return start if is_numbered or has_season else None
    listing = list_directory(str(path))
    has_only_episodes = remove_loose_episodes(listing) and not any(map(can_contain_dialogue, listing.entries))
    return path if has_only_episodes or parse_season_name(path.name) else None
