"""Request, render and evict the browser-playable clips of the scenes that an admin reviews."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from django.db import transaction

from classifiers.core.config import get_thread_count
from classifiers.core.errors import MatineeError, ScreeningPaused
from classifiers.core.types import DIALOGUE_SOURCE_TYPES, ProgressCallback, SourceType
from classifiers.screening.scene_dialogue import VIDEO_SOURCE_TYPES
from recommender.jobs import queue_jobs
from recommender.library.titles import replace_unprintable_characters
from recommender.models import PreviewStatus, SceneClip, Source, Stage
from recommender.paths import create_private_directory
from recommender.queries.scenes import Scene

CLIP_MARGIN_SECONDS = 2.0
"""Included on each side of a scene, as context."""
MAX_CLIP_SECONDS = 180
MAX_STORED_CLIPS = 200
CLIP_KEY_FIELDS = ("source_id", "fingerprint", "start", "end")


def find_scene_clips(scenes: Sequence[Scene]) -> list[SceneClip | None]:
    """Return each scene's stored clip, an unsaved clip if it has none, or None if no video shows it."""
    videos = list(
        Source.objects.filter(
            film__in={scene.source.film_id for scene in scenes},
            film__directory__isnull=False,
            source_type__in=VIDEO_SOURCE_TYPES,
        )
        .exclude(fingerprint="")
        .defer("features", "flashing_result")
    )
    stored_clips = {
        tuple(_get_clip_key(clip).values()): clip for clip in SceneClip.objects.filter(source__in=videos)
    }
    clips = [_build_clip(scene, videos) for scene in scenes]
    return [clip and stored_clips.get(tuple(_get_clip_key(clip).values()), clip) for clip in clips]


def _get_clip_key(clip: SceneClip) -> dict[str, Any]:
    return {name: getattr(clip, name) for name in CLIP_KEY_FIELDS}


def _build_clip(scene: Scene, videos: Sequence[Source]) -> SceneClip | None:
    """A dialogue finding is shown by the feature with the same part number, preferably its own file."""
    source = scene.source
    # After a file is replaced, the times of its findings may refer to other footage.
    if scene.start is None or source.fingerprint != source.screened_fingerprint:
        return None
    if source.source_type in DIALOGUE_SOURCE_TYPES:
        timeline = (source.film_id, SourceType.FEATURE, source.part_number)
        candidates = [
            item for item in videos if (item.film_id, item.source_type, item.part_number) == timeline
        ]
    else:
        candidates = [item for item in videos if item.pk == source.pk]
    if not (video := min(candidates, key=lambda item: item.path != source.path, default=None)):
        return None
    start = round(max(scene.start - CLIP_MARGIN_SECONDS, 0), 3)
    end = round(min((scene.end or scene.start) + CLIP_MARGIN_SECONDS, start + MAX_CLIP_SECONDS), 3)
    return SceneClip(source=video, fingerprint=video.fingerprint, start=start, end=end)


@transaction.atomic
def request_clips(clips: Sequence[SceneClip]) -> None:
    """Queue `clips` for rendering, and set their `status`. A stored clip is rendered again."""
    for clip in clips:
        clip.status, clip.problem = PreviewStatus.WAITING, ""
        SceneClip.objects.update_or_create(
            **_get_clip_key(clip), defaults={"status": clip.status, "problem": clip.problem}
        )
    queue_jobs({clip.source.film_id for clip in clips}, Stage.SCENE_CLIP)


def render_pending_clips(film_id: int, progress: ProgressCallback) -> None:
    """Render the film's pending clips. An error specific to one is stored in its `problem` for display."""
    pending_clips = SceneClip.objects.filter(source__film=film_id, status=PreviewStatus.WAITING)
    while clip := pending_clips.select_related("source").first():
        create_private_directory(SceneClip.get_directory())
        status, problem = PreviewStatus.READY, ""
        try:
            _render_clip(clip, progress)
        except BaseException as error:
            clip.path.unlink(missing_ok=True)
            if not isinstance(error, MatineeError) or isinstance(error, ScreeningPaused):
                raise
            status, problem = PreviewStatus.FAILED, replace_unprintable_characters(str(error))
        pending_clips.filter(pk=clip.pk).update(status=status, problem=problem)
    evict_old_clips()


def _render_clip(clip: SceneClip, progress: ProgressCallback) -> None:
    import av

    from classifiers.media.decoder import VideoReaderPool
    from classifiers.previews.inputs import PreviewInputs
    from classifiers.previews.rendering import MAX_DECODER_THREADS, probe_video_parts, render_preview

    if clip.fingerprint != clip.source.fingerprint:
        raise MatineeError("The video has been replaced.")
    [video_part] = probe_video_parts([(0, Path(clip.source.path))])
    end = min(clip.end, video_part.end)
    if end - clip.start < CLIP_MARGIN_SECONDS / 2:
        raise MatineeError("The video ends before this scene.")
    try:
        with VideoReaderPool(min(get_thread_count(), MAX_DECODER_THREADS)) as readers:
            render_preview(readers, PreviewInputs((video_part,)), [(clip.start, end)], clip.path, progress)
    except av.FFmpegError as error:
        if isinstance(error, OSError):  # A system error, such as a full disk, can be retried.
            raise
        raise MatineeError(f"The video cannot be converted: {error.strerror}.") from error


def evict_old_clips() -> None:
    """Delete the finished clips beyond the newest `MAX_STORED_CLIPS`, and any orphaned files."""
    finished_ids = SceneClip.objects.exclude(status=PreviewStatus.WAITING).values_list("pk", flat=True)
    SceneClip.objects.filter(pk__in=list(finished_ids.order_by("-pk")[MAX_STORED_CLIPS:])).delete()
    # Files are listed before rows: a row precedes its file, so a file that is being written is not deleted.
    files = set(SceneClip.get_directory().glob("*.mp4"))
    for path in files - {clip.path for clip in SceneClip.objects.only("name")}:
        path.unlink(missing_ok=True)
