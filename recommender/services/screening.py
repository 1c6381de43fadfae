"""Find stale results, queue the jobs that recompute them, and screen a film's stale sources.

An interrupted screening resumes from a checkpoint directory.
"""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q, QuerySet, prefetch_related_objects

from classifiers.core.errors import MatineeError, ScreeningPaused
from classifiers.core.types import (
    DIALOGUE_SOURCE_TYPES,
    ProgressCallback,
    SceneHint,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.screening.scene_dialogue import list_scene_hints
from classifiers.screening.sources import (
    get_screening_version,
    is_screening_needed,
    screen_reviews,
    screen_source,
)
from classifiers.text.reviews import ReviewText
from recommender.catalogue.scores import get_score_version, load_metadata_evidence, lock_film
from recommender.jobs import filter_owned_job, queue_jobs, queue_library_scan, queue_retraining
from recommender.library.film_files import probe_runtime
from recommender.models import (
    AmbiguousMatch,
    Crash,
    Film,
    Job,
    JobQueue,
    SegmentationRun,
    Source,
    Stage,
)
from recommender.paths import create_private_directory
from recommender.services.flashing import find_unchecked_films
from recommender.services.ratings import is_ranking_model_outdated
from recommender.services.recordings import get_stale_recordings
from recommender.services.results import (
    load_located_results,
    mark_source_skipped,
    rescreen_stored_track,
    retry_missing_tools,
    store_screening_result,
)
from recommender.verdicts.file_checks import get_expected_runtime


def get_stale_sources() -> QuerySet[Source]:
    """Return the sources whose file or model version has changed since they were screened."""
    return _build_stale_queryset(tuple(map(get_screening_version, SourceType))).all()


@lru_cache(maxsize=1)
def _build_stale_queryset(current_versions: tuple[str, ...]) -> QuerySet[Source]:
    """`current_versions` is in `SourceType` order. The result is shared, and must never be evaluated."""
    versions = Q(
        *(
            Q(source_type=source_type, screened_version=version)
            for source_type, version in zip(SourceType, current_versions, strict=True)
        ),
        _connector=Q.OR,
    )
    # A removed film keeps its sources, in case its files return.
    is_removed = Q(fingerprint="") | (Q(film__directory=None) & ~Q(path=""))
    return Source.objects.exclude(is_removed).exclude(versions, screened_fingerprint=F("fingerprint"))


def select_ready_sources(stale: Collection[Source], stage: Stage) -> list[Source]:
    """Return those of one film's `stale` sources that `stage` can screen now, in order."""
    if stage == Stage.SPEECH and any(source.source_type == SourceType.SUBTITLES for source in stale):
        return []  # Whether a transcript is needed depends on what the subtitles hold.
    return [source for source in stale if source.stage == stage]


def queue_jobs_for_stale_results(
    films: QuerySet[Film], stages: Collection[Stage] = tuple(Stage), force: bool = False
) -> None:
    """Queue the stale and failed `stages` of `films`, or all of them with `force`."""
    retry_missing_tools(films)
    if force:
        for stage in stages:
            Source.objects.filter(Source.build_stage_filter(stage), film__in=films).update(
                screened_version=""
            )
    stale = defaultdict(list)
    for source in get_stale_sources().filter(film__in=films).only("film_id", "source_type", "path"):
        stale[source.film_id].append(source)
    for stage in stages:
        failed = Job.objects.filter(stage=stage).exclude(error="")
        if stage != Stage.RANKING:
            stale_ids = (
                film_id for film_id, sources in stale.items() if select_ready_sources(sources, stage)
            )
            failed_ids = failed.filter(film__in=films).values_list("film_id", flat=True)
            queue_jobs(sorted({*stale_ids, *failed_ids, *find_outdated_films(films, stage, force)}), stage)
        elif force or is_ranking_model_outdated() or failed.exists():
            queue_retraining()


def find_outdated_films(films: QuerySet[Film], stage: Stage, force: bool = False) -> Iterable[int]:
    """Return the ids of the films that need `stage`, for the stages that screen no source."""
    if stage == Stage.LEVELS:
        films = films.exclude(score=None, directory=None)  # Those are assessed from the catalogue's files.
        films = films if force else films.exclude(score__version=get_score_version())
    elif stage == Stage.SEGMENT and films.filter(is_recording=True).exists():
        if force:
            SegmentationRun.objects.filter(source__film__in=films).update(version="")
        films = films.filter(pk__in=get_stale_recordings())
    elif stage == Stage.FLASHING:
        return find_unchecked_films(films, force)
    elif stage == Stage.MODERATION and force:
        films = films.filter(sources__findings__isnull=False).distinct()
    else:
        return ()
    return films.values_list("pk", flat=True)


def get_checkpoint_directory(source: Source) -> Path:
    """Return the checkpoint directory of `source`.

    It changes with the file's fingerprint and the model version.
    """
    cache_key = (
        f"{source.source_type} {source.fingerprint} {get_screening_version(SourceType(source.source_type))}"
    )
    return _get_checkpoint_root() / f"{source.pk}-{hashlib.sha256(cache_key.encode()).hexdigest()[:16]}"


def delete_stale_checkpoints(only_source: Source | None = None) -> None:
    """Delete the checkpoints that can no longer be resumed: those of `only_source`, or all of them."""
    for directory in _get_checkpoint_root().glob(f"{only_source.pk}-*" if only_source else "[0-9]*-*"):
        source = get_stale_sources().filter(pk=directory.name.partition("-")[0]).first()
        if source is None or get_checkpoint_directory(source) != directory:
            shutil.rmtree(directory, ignore_errors=True)


def _get_checkpoint_root() -> Path:
    return create_private_directory(settings.DATA_DIR / "checkpoints")


def screen_stale_sources(job: Job, film_id: int, progress: ProgressCallback) -> None:
    """Screen and store the film's stale sources for the stage of `job`.

    Raises `MatineeError` if a file is missing.
    """
    unreachable = []
    for source in _iter_ready_sources(film_id, Stage(job.stage)):
        if _skip_if_redundant(source):
            continue
        source_type, crash = (
            SourceType(source.source_type),
            Crash.get_quarantined().filter(source=source).first(),
        )
        runtime = _probe_expected_runtime(job, source)
        with _attribute_crashes(job, source):
            result = (
                ScreeningResult(source_type, ScreeningStatus.FAILED, str(crash))
                if crash
                else _screen_source(source, runtime, progress)
            )
            # Checked afterwards, because a network share can disconnect during screening.
            if result.status != ScreeningStatus.WHOLE and source.path and not os.access(source.path, os.F_OK):
                unreachable.append(str(source))
                continue
            store_screening_result(source, result, get_screening_version(source_type))
        delete_stale_checkpoints(source)
        if not crash:
            Crash.objects.filter(source=source).delete()
    if unreachable:
        raise MatineeError(
            f"{', '.join(unreachable)}: not found (is its disk mounted?); earlier findings are kept"
        )


def queue_next_stages(film_id: int, finished_stage: Stage) -> None:
    """Queue the stages that can follow `finished_stage`.

    Redundant sources are skipped now, so no verdict waits.
    """
    stale = _list_stale_sources(film_id)
    for stage in Stage:
        # Only later stages, to prevent cycles. The levels stage follows every import, so it may queue any.
        if finished_stage == Stage.LEVELS or finished_stage in stage.earlier_stages:
            sources = select_ready_sources(stale, stage)
            redundant = [source for source in sources if _skip_if_redundant(source)]
            stale = [source for source in stale if source not in redundant]
            if len(redundant) < len(sources):
                queue_jobs([film_id], stage)


@transaction.atomic
def store_measured_runtime(film_id: int) -> None:
    """If the film has no runtime, store the total duration of its videos once all are completely screened."""
    film = lock_film(film_id)
    videos = list(film.sources.filter_videos())
    lengths = [video.duration or 0 for video in videos if video.status == ScreeningStatus.WHOLE]
    is_complete = all(lengths) and all(len(lengths) == (video.part_count or 1) for video in videos)
    if film.runtime is None and lengths and is_complete:
        Film.objects.filter(pk=film_id).update(runtime=sum(lengths))
        # The levels job requeues any result that the runtime change causes to be discarded, and its rescore
        # updates the runtime in the catalogue snapshots.
        queue_jobs([film_id], Stage.LEVELS)


def _iter_ready_sources(film_id: int, stage: Stage) -> Iterator[Source]:
    """Yield each ready source once. Queries after each, because one result can make another source stale."""
    attempted_ids: set[int] = set()
    while pending := [
        source
        for source in select_ready_sources(_list_stale_sources(film_id), stage)
        if source.pk not in attempted_ids
    ]:
        attempted_ids.add(pending[0].pk)
        yield pending[0]


def _list_stale_sources(film_id: int) -> list[Source]:
    """Return the stale sources, with sidecar files before embedded tracks, which are slower to read."""
    stale = list(get_stale_sources().filter(film=film_id))
    prefetch_related_objects(stale, "film")
    if len(stale) < 2:
        return stale
    feature_paths = set(
        Source.objects.filter(film=film_id, source_type=SourceType.FEATURE).values_list("path", flat=True)
    )
    return sorted(stale, key=lambda source: source.path in feature_paths)


def _skip_if_redundant(source: Source) -> bool:
    source_type = SourceType(source.source_type)
    if source_type != SourceType.SPEECH:
        return False
    others = source.film.sources.exclude(pk=source.pk).exclude(status="").exclude(fingerprint="")
    results = [other.to_screening_result() for other in others.prefetch_related("findings")]
    if is_screening_needed(source_type, results, (source.part_number, source.part_count)):
        return False
    mark_source_skipped(source, get_screening_version(source_type))
    return True


@contextmanager
def _attribute_crashes(job: Job, source: Source) -> Iterator[None]:
    """Attribute a process crash within the block to `source`."""
    if not filter_owned_job(job).update(current_source_id=source.pk, progress=0.0):
        raise ScreeningPaused
    yield
    filter_owned_job(job).update(current_source_id=None)


def _probe_expected_runtime(job: Job, source: Source) -> float | None:
    """Return the seconds that the dialogue must cover. A crash while probing is attributed to the video."""
    if source.source_type not in DIALOGUE_SOURCE_TYPES:
        return None
    videos = list(source.film.sources.filter_videos().exclude(crash__in=Crash.get_quarantined()))
    for video in videos[1:]:
        with _attribute_crashes(job, video):
            probe_runtime(None, [video])
    with _attribute_crashes(job, videos[0] if videos else source):
        length = probe_runtime(None, videos)
        part_length = probe_runtime(None, videos, source.part_number) if source.part_number else None
    _store_video_length(source.film_id, length)
    evidence = replace(load_metadata_evidence(source.film), video_length=length)
    return part_length if source.part_number else get_expected_runtime(evidence)


@transaction.atomic
def _store_video_length(film_id: int, length: float | None) -> None:
    """A new `length` may tell namesakes apart, so it queues a scan for a film with an ambiguous match."""
    films = Film.objects.filter(pk=film_id)
    is_changed = films.exclude(video_length=length).update(video_length=length)
    if is_changed and length and AmbiguousMatch.objects.filter(film=film_id, answered_at=None).exists():
        films.update(signature="")
        queue_library_scan()


def _screen_source(source: Source, runtime: float | None, progress: ProgressCallback) -> ScreeningResult:
    if not source.path:
        return screen_reviews(
            [ReviewText(review.text, review.stars) for review in source.film.reviews.order_by("pk")]
        )
    is_text_stage = source.stage.queue == JobQueue.TEXT
    return rescreen_stored_track(source, runtime) or screen_source(
        SourceType(source.source_type),
        Path(source.path),
        runtime,
        progress,
        part=(source.part_number, source.part_count),
        checkpoint_directory=None
        if is_text_stage
        else create_private_directory(get_checkpoint_directory(source)),
        hints=_load_scene_hints(source),
    )


def _load_scene_hints(video: Source) -> list[SceneHint]:
    """Return the hints for `video` from the film's subtitles.

    Another worker may not have stored a subtitle file's result yet, so such a file is screened here.
    """
    if video.source_type != SourceType.FEATURE:
        return []
    sources = list(video.film.sources.exclude(fingerprint="").exclude(pk=video.pk))
    pending = [source for source in sources if source.has_unscreened_dialogue and source.stage == Stage.TEXT]
    results = load_located_results(source for source in sources if source not in pending)
    results += [
        (source.location, screen_source(SourceType.SUBTITLES, Path(source.path))) for source in pending
    ]
    return list_scene_hints(video.location, results)
