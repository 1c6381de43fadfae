"""Screen a directory or a file and report its verdict, without a database."""

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import django

from classifiers.core.concurrency import open_process_pool
from classifiers.core.errors import UnreadableFileError
from classifiers.core.types import ProgressCallback, ScreeningResult, SourceType
from classifiers.screening.scene_dialogue import (
    VIDEO_SOURCE_TYPES,
    LocatedResult,
    SourceLocation,
    attach_spoken_lines,
    list_scene_hints,
    list_video_cues,
)
from classifiers.screening.sources import is_screening_needed, requires_media_decoding, screen_source
from recommender.importers.matching import find_catalogue_films
from recommender.library.episode_files import EpisodeFiles, load_episode_files
from recommender.library.episode_names import EpisodeNumber
from recommender.library.film_files import (
    FilmFiles,
    SourceFile,
    is_tv_recording,
    load_film_files,
    probe_runtime,
)
from recommender.library.nfo import FilmDetails
from recommender.library.scanner import scan_series
from recommender.library.titles import Name, replace_unprintable_characters
from recommender.management.base import get_text_process_count
from recommender.services.flashing import check_files_for_flashing
from recommender.verdicts.assessment import (
    AssessmentStatus,
    FilmEvidence,
    NamedResult,
    OtherCopy,
    build_failed_assessment,
    load_catalogue_entry,
)
from recommender.verdicts.combination import assess_evidence
from recommender.verdicts.decision import ContentPolicy
from recommender.verdicts.file_checks import get_expected_runtime
from recommender.verdicts.serialization import (
    merge_episode_reports,
    select_worst_report,
    serialize_episode_fields,
    serialize_film_report,
)

MAX_TRAILER_SECONDS = 600
"""A longer single video is checked against the catalogue's runtime, as a feature is."""


@dataclass(frozen=True)
class PathScreener:
    """Screens paths under one content policy."""

    policy: ContentPolicy
    create_progress_callback: Callable[[str], ProgressCallback]
    """Returns the progress callback for a file name."""
    transcribe: bool | None = None
    """If None, a directory's film is transcribed, as in the catalogue, and a single video is not."""

    def screen_paths(self, paths: Sequence[str]) -> Generator[dict[str, Any]]:
        """Yield the JSON report of each of `paths`. Of several editions, the most severe verdict is reported.

        Many episodes without video are screened in a process pool.
        """
        scan_directory = lru_cache(maxsize=16)(scan_series)
        episode_lists = [load_episode_files(path, scan_directory) for path in paths]
        text_episodes = [item for episodes in episode_lists for item in episodes if _has_only_text(item)]
        with ExitStack() as stack:
            futures = {}
            if (process_count := get_text_process_count(len(text_episodes))) > 1:
                pool = stack.enter_context(open_process_pool(process_count, django.setup))
                futures = {
                    id(item): pool.submit(_screen_text_episode, self.policy, item) for item in text_episodes
                }
            for path, episodes in zip(paths, episode_lists, strict=True):
                if not episodes:
                    yield self._screen_film(path) | serialize_episode_fields("movie", None, EpisodeNumber())
                    continue
                is_directory = Path(path).is_dir()
                screener = self if is_directory else replace(self, transcribe=bool(self.transcribe))
                reports = [
                    futures[id(item)].result() if id(item) in futures else screener.screen_episode(item)
                    for item in sorted(episodes, key=_get_episode_sort_key)
                ]
                if is_directory:
                    yield self._build_series_report(path, episodes[0].series.details, reports)
                else:
                    yield select_worst_report(reports) | {"path": path}

    def screen_episode(self, episode: EpisodeFiles) -> dict[str, Any]:
        fields = serialize_episode_fields("episode", episode.series.details.title, episode.number)
        return self._build_report(episode.location, episode) | fields

    def _build_series_report(
        self, path: str, details: FilmDetails, reports: list[dict[str, Any]]
    ) -> dict[str, Any]:
        assessment = assess_evidence(FilmEvidence(details))
        series = serialize_film_report(path, details, assessment, [], self.policy)
        return merge_episode_reports(series, reports) | {
            **serialize_episode_fields("series", None, EpisodeNumber()),
            "evidence": [entry for report in reports for entry in report["evidence"]],
            "episodes": reports,
        }

    def _screen_film(self, path: str) -> dict[str, Any]:
        try:
            film = load_film_files(path)
        except UnreadableFileError as error:
            return serialize_film_report(
                path,
                FilmDetails(),
                build_failed_assessment(f"{replace_unprintable_characters(path)}: {error}"),
                [],
                self.policy,
            )
        results = [
            self._build_report(path, edition)
            for edition in (self._add_embedded_tracks(film, path), *film.other_editions)
        ]
        worst = select_worst_report(results)
        if film.other_editions:
            worst["notes"].append(
                f"The directory holds {len(results)} editions or films, and this is the worst."
            )
        return worst

    def _add_embedded_tracks(self, film: FilmFiles, path: str) -> FilmFiles:
        """Add the embedded dialogue sources of a single video, which is screened as a trailer."""
        if [(source.source_type, source.path) for source in film.sources] != [
            (SourceType.TRAILER, Path(path))
        ]:
            return film
        source_types = (
            (SourceType.SUBTITLES, SourceType.SPEECH) if self.transcribe else (SourceType.SUBTITLES,)
        )
        return replace(
            film,
            sources=(*film.sources, *(SourceFile(source_type, Path(path)) for source_type in source_types)),
        )

    def _build_report(self, path: str, film: FilmFiles) -> dict[str, Any]:
        videos = [source for source in film.sources if source.source_type == SourceType.FEATURE]
        file_evidence = FilmEvidence(
            film.details,
            edition=film.edition,
            video_length=probe_runtime(None, videos),
            is_recording=any(is_tv_recording(video.path) for video in videos),
            file_problems=film.problems,
            has_nfo_reason=bool(film.nfo.facts.descriptors),
            flashing_checks=check_files_for_flashing(
                _list_checked_files(film, path), self.policy, self.create_progress_callback
            ),
        )
        if isinstance(film, EpisodeFiles):
            series = OtherCopy(film.edition, film.series.nfo.certificate, facts=film.series.nfo.facts)
            catalogue_evidence = file_evidence = replace(file_evidence, is_episode=True, copies=[series])
        else:
            catalogue_evidence = _add_catalogue_entry(file_evidence, film, Path(path))
        named_results = self._screen_sources(film, videos, get_expected_runtime(catalogue_evidence))
        assessment = assess_evidence(replace(catalogue_evidence, results=named_results))
        # A name alone, or with files of which none can be read, must not produce a verdict.
        if assessment.status == AssessmentStatus.FAILED or not (film.sources or film.nfos or film.problems):
            assessment = assess_evidence(replace(file_evidence, results=named_results))
        return serialize_film_report(path, film.details, assessment, named_results, self.policy)

    def _screen_sources(
        self, film: FilmFiles, videos: list[SourceFile], runtime: float | None
    ) -> list[NamedResult]:
        paths = {video.path for video in videos}

        def get_cost(source: SourceFile) -> tuple[bool, bool, bool, bool]:
            """Subtitles come before the videos, which take hints from them."""
            return (
                source.source_type == SourceType.SPEECH,
                source.source_type in VIDEO_SOURCE_TYPES,
                requires_media_decoding(source.source_type, source.path),
                source.path in paths,
            )

        results: list[LocatedResult] = []
        for source in sorted(film.sources, key=get_cost):
            source_type, part = source.source_type, (source.part_number, source.part_count)
            location = SourceLocation(source_type, source.path, source.part_number)
            is_enabled = source_type != SourceType.SPEECH or self.transcribe is not False
            if is_enabled and is_screening_needed(source_type, [result for _, result in results], part):
                expected_runtime = (
                    probe_runtime(None, videos, source.part_number) if source.part_number else runtime
                )
                progress = self.create_progress_callback(replace_unprintable_characters(source.path.name))
                hints = list_scene_hints(location, results)
                result = screen_source(
                    source_type, source.path, expected_runtime, progress, part=part, hints=hints
                )
                results.append((location, result))
        return [
            (replace_unprintable_characters(location.path.name), _add_spoken_lines(location, result, results))
            for location, result in results
        ]


def _get_episode_sort_key(episode: EpisodeFiles) -> tuple[int, int, str]:
    return episode.number.season or 0, episode.number.episode or 0, episode.location


def _has_only_text(episode: EpisodeFiles) -> bool:
    return all(
        source.source_type == SourceType.SUBTITLES
        and not requires_media_decoding(source.source_type, source.path)
        for source in episode.sources
    )


def _screen_text_episode(policy: ContentPolicy, episode: EpisodeFiles) -> dict[str, Any]:
    """Runs in a pool process, which displays no progress."""
    return PathScreener(policy, lambda _: lambda _: None).screen_episode(episode)


def _list_checked_files(film: FilmFiles, path: str) -> list[SourceFile]:
    """A single video is screened as a trailer, but the flashing check reports it as the film itself."""
    single_video = SourceFile(SourceType.TRAILER, Path(path))
    return [
        SourceFile(SourceType.FEATURE, source.path) if source == single_video else source
        for source in film.sources
    ]


def _add_spoken_lines(
    location: SourceLocation, result: ScreeningResult, results: list[LocatedResult]
) -> ScreeningResult:
    if location.source_type not in VIDEO_SOURCE_TYPES or not result.findings:
        return result
    cues = list_video_cues(location, results)
    return replace(result, findings=tuple(attach_spoken_lines(finding, cues) for finding in result.findings))


def _add_catalogue_entry(evidence: FilmEvidence, film: FilmFiles, path: Path) -> FilmEvidence:
    """Add the film's catalogue entry, or the candidates of an ambiguous match."""
    identities: list[Name | FilmDetails] = [*film.names, film.nfo]
    has_year_or_id = any(identity.year or identity.imdb_id or identity.tmdb_id for identity in identities)
    # A name such as `film.srt` identifies nothing. A rating reason can earn a recommendation by itself, so
    # it is always checked against the films that have the title.
    if not has_year_or_id and not evidence.has_nfo_reason:
        return evidence
    matched, candidates = find_catalogue_films(film)
    single_video = SourceFile(SourceType.TRAILER, path)
    length = probe_runtime(None, [single_video]) if matched and single_video in film.sources else None
    return replace(
        evidence,
        video_length=length if length and length > MAX_TRAILER_SECONDS else evidence.video_length,
        catalogue=load_catalogue_entry(matched.imdb_id) if matched else None,
        is_match_certain=matched is not None,
        candidates=[entry for candidate in candidates if (entry := load_catalogue_entry(candidate.imdb_id))],
    )
