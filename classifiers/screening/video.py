"""Screen a video or a poster, and aggregate its frame predictions and its sound into one result.

A video is read once. Predictions are aggregated incrementally, so memory does not grow with the duration of a
feature. `video_sampling.py` defines the dense and sparse modes.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
from PIL import Image

from classifiers.core.concurrency import limit_blas_threads
from classifiers.core.config import get_thread_count
from classifiers.core.errors import UnreadableFileError
from classifiers.core.formatting import format_timestamp
from classifiers.core.types import (
    FRAME_FLAGS_KEY,
    Finding,
    SceneHint,
    ScreeningResult,
    ScreeningStatus,
    SourceType,
)
from classifiers.genre.classifier import MAX_GENRE_FRAMES, compute_video_genre_features
from classifiers.media.container import read_file_header
from classifiers.media.decoder import PacketGroupTooLargeError, VideoReader
from classifiers.media.images import open_image
from classifiers.screening.video_checkpoints import VideoChunkResult
from classifiers.screening.video_sampling import (
    classify_coarse_to_fine,
    screen_video_densely,
    screen_video_sparsely,
)
from classifiers.screening.video_sound import SoundTrack
from classifiers.sound.timeline import SoundTimeline
from classifiers.vision.detector import DETECTOR_LABELS
from classifiers.vision.encoder import encode_image, resize_for_encoder
from classifiers.vision.features import KeyFrameFeatures
from classifiers.vision.frame_classifier import FRAME_LABELS, FRIGHT_LABELS, FramePrediction, classify_frames
from classifiers.vision.scene_findings import (
    MIN_CANDIDATE_PRIORITY,
    find_scenes,
    load_scene_models,
    score_candidates,
)

MAX_MERGE_GAP_SECONDS = 4.0
"""In sparse mode, frame flags with the same label are merged across a gap of up to this duration."""
MAX_MERGED_FLAG_SECONDS = 30.0
"""The maximum duration of a frame flag that is merged in sparse mode."""
MIN_IMPUTATION_PRIORITY = 0.3
"""Among frames with at least this priority, the refined ones are treated as a sample of the others."""
SCENE_WINDOW_SECONDS = 600.0
"""In sparse mode, scenes are found in windows of between one and two times this length."""
CALM_FRAME_COUNT = 4
"""A window ends in the middle of this many consecutive frames that are not candidates."""
MAX_GENRE_SAMPLE_SIZE = 2 * MAX_GENRE_FRAMES
"""Genres are predicted from an evenly spaced sample of between half and all of this many frames."""

MAX_DENSE_FEATURE_SECONDS = 180.0
"""A longer feature film is screened sparsely."""
MAX_DENSE_SECONDS = 600.0
"""A longer video of any other type is screened sparsely."""
MAX_FULLY_REFINED_SECONDS = 30.0
"""In a clip this short, one frame can decide `paper`'s verdict, so every key frame is refined."""
MAX_SCREENING_THREADS = 6
"""More threads would only wait for the demuxer, and each holds frames in memory."""

DOLBY_VISION_PROBLEM = (
    "it is Dolby Vision without an HDR10 or SDR base layer, as in profile 5, so its colours cannot be read"
)


class FindingAggregator:
    """Merge one video's key-frame predictions, added in order, into findings and summary features."""

    def __init__(self, is_sparse: bool = False, hints: Sequence[SceneHint] = ()) -> None:
        self.is_sparse = is_sparse
        self.hints = hints
        self.sound: SoundTimeline | None = None
        """Must cover the predictions that have been added."""
        self.key_frame_count = 0
        self.end = 0.0
        self._findings: list[Finding] = []
        self._frame_flags: list[Finding] = []
        self._latest_by_label: dict[str, tuple[int, int]] = {}
        """For each label's latest flag, its shot index and its index in `_frame_flags`."""
        self._latest_detector_flags: list[Finding] = []
        self._current_shot_index: int | None = None
        self._shot_count = 0
        self._screened_seconds = 0.0
        self._embedding_sum: np.ndarray | float = 0.0
        self._unflagged_count = 0
        self._unflagged_violence_sum = 0.0
        self._scene_window: list[FramePrediction] = []
        self._genre_sample: list[KeyFrameFeatures] = []
        self._genre_stride = 1

    def start_shot(self) -> None:
        """Make the next key frame start a new shot, whatever its shot index."""
        self._current_shot_index = None

    def add_prediction(self, prediction: FramePrediction) -> None:
        self._shot_count += prediction.features.shot_index != self._current_shot_index
        self._current_shot_index = prediction.features.shot_index
        features = replace(prediction.features, shot_index=self._shot_count - 1)
        self._buffer_prediction(replace(prediction, features=features))
        self.key_frame_count += 1
        self.end = features.end
        self._screened_seconds += features.end - features.start
        self._embedding_sum = self._embedding_sum + features.embedding.astype(float)
        if not prediction.findings:
            self._unflagged_count += 1
            self._unflagged_violence_sum += max(
                features.scores[label] for label in set(FRAME_LABELS) - FRIGHT_LABELS
            )
        for flag in [*prediction.findings, *self._impute_detector_flags(prediction)]:
            self._merge_flag(replace(flag, thumbnail=b""), features.shot_index)

    def collect_findings(self) -> list[Finding]:
        """Find the scenes among the buffered frames, and return all findings sorted by start time."""
        self._flush_scene_window(len(self._scene_window))
        return sorted(self._findings, key=lambda finding: finding.start or 0.0)

    def build_result(self, source_type: SourceType, duration: float, problem: str) -> ScreeningResult:
        """Return the video's result, which is partial if `problem` is not empty."""
        genre_features, stills = compute_video_genre_features(self._genre_sample)
        return ScreeningResult(
            source_type,
            ScreeningStatus.PARTIAL if problem else ScreeningStatus.WHOLE,
            problem,
            findings=tuple(self.collect_findings()),
            item_count=self._shot_count,
            duration=round(duration, 3),
            background_score=self._unflagged_violence_sum / max(1, self._unflagged_count),
            features={
                "vector": np.divide(self._embedding_sum, self.key_frame_count).tolist(),
                "seconds": round(self._screened_seconds, 3),
                "sparse": float(self.is_sparse),
                FRAME_FLAGS_KEY: [
                    [flag.label, flag.score, flag.start, flag.end] for flag in self._frame_flags
                ],
                **genre_features,
            },
            attention_frames=stills,
        )

    def _buffer_prediction(self, prediction: FramePrediction) -> None:
        self._scene_window.append(prediction)
        window_seconds = prediction.features.end - self._scene_window[0].features.start
        if self.is_sparse and window_seconds > SCENE_WINDOW_SECONDS:
            latest_embeddings = [item.features.embedding for item in self._scene_window[-CALM_FRAME_COUNT:]]
            is_calm = score_candidates(np.array(latest_embeddings)).max() < MIN_CANDIDATE_PRIORITY
            if is_calm or window_seconds > 2 * SCENE_WINDOW_SECONDS:
                self._flush_scene_window(len(self._scene_window) - CALM_FRAME_COUNT // 2)
        if self.key_frame_count % self._genre_stride == 0:
            self._genre_sample.append(prediction.features)
        if len(self._genre_sample) > MAX_GENRE_SAMPLE_SIZE:
            self._genre_sample = self._genre_sample[::2]
            self._genre_stride = 2 * self._genre_stride

    def _flush_scene_window(self, frame_count: int) -> None:
        self._findings += find_scenes(
            self._scene_window[:frame_count], self.sound, self.hints, is_sparse=self.is_sparse
        )
        del self._scene_window[:frame_count]

    def _impute_detector_flags(self, prediction: FramePrediction) -> list[Finding]:
        """Return, for a candidate that is over the budget, the detector's flags of the last refined one.

        Otherwise the budget would lower the flagged time of a film that shows many weapons.
        """
        features = prediction.features
        if not self.is_sparse or score_candidates(features.embedding[None])[0] < MIN_IMPUTATION_PRIORITY:
            return []
        if not features.is_coarse:
            self._latest_detector_flags = [
                flag for flag in prediction.findings if flag.label in DETECTOR_LABELS
            ]
            return []
        start, end = round(features.start, 3), round(features.end, 3)
        return [replace(flag, start=start, end=end) for flag in self._latest_detector_flags]

    def _merge_flag(self, flag: Finding, shot_index: int) -> None:
        """Append `flag`, or extend its label's latest one, with the higher score."""
        earlier_shot_index, flag_index = self._latest_by_label.get(flag.label, (None, None))
        if flag_index is not None and self._is_continuation(
            earlier_flag := self._frame_flags[flag_index], flag, earlier_shot_index == shot_index
        ):
            score = max(flag.score, earlier_flag.score)
            self._frame_flags[flag_index] = replace(earlier_flag, score=score, end=flag.end)
        else:
            flag_index = len(self._frame_flags)
            self._frame_flags.append(flag)
        self._latest_by_label[flag.label] = shot_index, flag_index

    def _is_continuation(self, earlier_flag: Finding, flag: Finding, is_same_shot: bool) -> bool:
        if not self.is_sparse:
            return is_same_shot
        gap_seconds = (flag.start or 0) - (earlier_flag.end or 0)
        merged_duration = (flag.end or 0) - (earlier_flag.start or 0)
        return gap_seconds <= MAX_MERGE_GAP_SECONDS and merged_duration <= MAX_MERGED_FLAG_SECONDS


def screen_video(
    path: Path | str,
    source_type: SourceType,
    on_progress: Callable[[float], None] | None = None,
    checkpoint_directory: Path | None = None,
    *,
    sparse: bool | None = None,
    hints: Sequence[SceneHint] = (),
) -> ScreeningResult:
    """Screen the video at `path`. Unless `sparse` is given, its source type and duration choose the mode.

    `on_progress` is called on this thread with the fraction done. If it raises, or the process is killed,
    a later call with the same `checkpoint_directory` resumes. An unreadable file gives a failed result.
    `hints` are evidence from the film's subtitles.
    """
    try:
        with VideoReader(path) as video:
            if sparse is None:
                sparse = _should_screen_sparsely(video.integrity.declared_duration, source_type)
            return _screen_open_video(
                video,
                source_type,
                FindingAggregator(sparse, hints),
                on_progress or (lambda fraction: None),
                checkpoint_directory,
            )
    except PacketGroupTooLargeError:
        return screen_video(path, source_type, on_progress, checkpoint_directory, sparse=False, hints=hints)
    except UnreadableFileError as error:
        return ScreeningResult(source_type, ScreeningStatus.FAILED, str(error))


def extract_key_frame_features(path: Path | str) -> Iterator[KeyFrameFeatures]:
    """Yield the features of each key frame of a dense pass, all refined. Raises `UnreadableFileError`."""
    with (
        VideoReader(path) as video,
        closing(screen_video_densely(video, 1, None, classify_frames)) as chunk_results,
    ):
        yield from (
            prediction.features for chunk_result in chunk_results for prediction in chunk_result.predictions
        )


def screen_poster(path: Path | str) -> ScreeningResult:
    """Return a result that holds the poster's embedding, or a failed result if it is unreadable."""
    try:
        image = open_poster(Path(path))
    except UnreadableFileError as error:
        return ScreeningResult(SourceType.POSTER, ScreeningStatus.FAILED, str(error))
    return ScreeningResult(
        SourceType.POSTER,
        ScreeningStatus.WHOLE,
        item_count=1,
        features={"vector": encode_image(resize_for_encoder(image)).embedding.tolist()},
    )


def open_poster(path: Path) -> Image.Image:
    """Return the poster as an upright RGB image. Raises `UnreadableFileError`."""
    read_file_header(path)
    return open_image(path)


def _should_screen_sparsely(duration: float, source_type: SourceType) -> bool:
    """Return whether to use sparse mode. `duration` is 0 if the file declares none."""
    return (
        not 0 < duration <= MAX_DENSE_FEATURE_SECONDS
        if source_type == SourceType.FEATURE
        else duration > MAX_DENSE_SECONDS
    )


def _screen_chunks(
    video: VideoReader,
    aggregator: FindingAggregator,
    sound_track: SoundTrack,
    checkpoint_directory: Path | None,
) -> Generator[VideoChunkResult]:
    """Yield the chunk results of `aggregator`'s mode. In sparse mode, first prepare it for each result."""
    thread_count = min(get_thread_count(), MAX_SCREENING_THREADS)
    if not aggregator.is_sparse:
        is_short = 0 < video.integrity.declared_duration <= MAX_FULLY_REFINED_SECONDS
        classify = classify_frames if is_short else classify_coarse_to_fine
        yield from screen_video_densely(video, thread_count, checkpoint_directory, classify)
        return
    results = screen_video_sparsely(
        video, thread_count, checkpoint_directory, aggregator.hints, sound_track.build_partial_timeline
    )
    with closing(results):
        for chunk_result, sound in results:
            aggregator.sound = sound
            aggregator.start_shot()
            video.integrity.frame_count += chunk_result.frame_count
            video.integrity.lost_spans += chunk_result.lost_spans
            yield chunk_result


def _screen_open_video(
    video: VideoReader,
    source_type: SourceType,
    aggregator: FindingAggregator,
    on_progress: Callable[[float], None],
    checkpoint_directory: Path | None,
) -> ScreeningResult:
    # Report incompatible weights now, not after minutes of decoding.
    load_scene_models()
    integrity = video.integrity
    sound_track = SoundTrack(video)
    chunk_results = _screen_chunks(video, aggregator, sound_track, checkpoint_directory)
    try:
        with limit_blas_threads(), closing(chunk_results):
            for chunk_result in chunk_results:
                for prediction in chunk_result.predictions:
                    aggregator.add_prediction(prediction)
                on_progress(
                    min(1.0, chunk_result.end / integrity.declared_duration)
                    if integrity.declared_duration
                    else 0.0
                )
        on_progress(1.0)
        aggregator.sound = sound_track.finish_timeline()
        problem = (
            integrity.describe_problem()
            or (DOLBY_VISION_PROBLEM if video.has_dolby_vision_colours else "")
            or sound_track.describe_problem()
        )
    except av.FFmpegError as error:
        problem = (
            f"its pictures cannot be converted after {format_timestamp(aggregator.end)} ({error.strerror})"
        )
    if not integrity.frame_count:
        return ScreeningResult(source_type, ScreeningStatus.FAILED, "none of its frames can be decoded")
    if integrity.packet_count == 1 and not problem:
        return ScreeningResult(source_type, ScreeningStatus.FAILED, "it is a picture, not a video")
    if aggregator.key_frame_count:
        return aggregator.build_result(source_type, max(aggregator.end, integrity.video_end), problem)
    if problem:
        return ScreeningResult(source_type, ScreeningStatus.FAILED, f"{problem}, with no picture to judge")
    return ScreeningResult(
        source_type, ScreeningStatus.BLANK, "its picture is black throughout, so there is nothing to judge"
    )
