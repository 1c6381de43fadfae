"""Classify a video's frames from coarse to fine.

Every sampled frame gets a coarse embedding. Only candidates are refined, with the full encoder and the
detector. Dense mode decodes the video in order, and samples every shot. Sparse mode splits the packets into
chunks, and decodes only the frames that `video_budget.py` chooses. In both modes, the file is read once, and
the result depends neither on the thread count nor on whether a checkpoint was used.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched, groupby, islice, pairwise, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from classifiers.core.concurrency import map_in_threads, prefetch_items
from classifiers.core.types import SceneHint, Span
from classifiers.media.decoder import TIMESTAMP_TOLERANCE_SECONDS, PacketGroup, VideoReader, VideoReaderPool
from classifiers.media.frames import Frame
from classifiers.screening.video_budget import (
    MAX_STATIC_SHOT_SECONDS,
    ContextBudget,
    RefinementBudget,
    estimate_boundary,
    find_group_index,
    plan_coarse_samples,
)
from classifiers.screening.video_checkpoints import VideoChunkResult, compute_with_checkpoint
from classifiers.sound.timeline import SoundTimeline
from classifiers.vision.config import GPU_BATCH_SIZE, get_torch_device, is_padk_enabled
from classifiers.vision.encoder import compute_coarse_embeddings
from classifiers.vision.frame_classifier import (
    FRAME_LABELS,
    FramePrediction,
    build_frame_prediction,
    classify_frames,
)
from classifiers.vision.keyframes import (
    CONTENT_CHANGE_THRESHOLD,
    KeyFrame,
    build_key_frame,
    compute_colour_signature,
    compute_signature_distance,
    select_key_frames,
    select_padk_key_frames,
)
from classifiers.vision.scene_findings import MIN_CANDIDATE_PRIORITY, score_candidates
from classifiers.vision.shots import detect_shot_boundaries, is_black_frame

MAX_PREFETCHED_FRAMES = 24
MAX_PENDING_BATCHES = 12
THREADED_DECODING_PIXELS = 2560 * 1440
"""From this frame size on, one decoder thread cannot keep one classifier thread busy."""

CHUNK_SECONDS = 60.0
MAX_CHUNK_BYTES = 50_000_000
MIN_SOUND_PROBABILITY = 0.3
"""A sound with at least this probability raises the priority of its frames."""
MOTION_FRAME_COUNT = 8
"""The number of sampled frames on which the motion of a refined frame is measured in sparse mode."""
MIN_MOTION_FIGHT_SCORE = 0.05
"""Motion is evidence only of fights, and costs as much to decode as the encoder, so it needs this score."""
FADE_IN_FRAME_COUNT = 6
"""After black frames, this many sampled frames are skipped, since a fade-in shows little."""

Classifier = Callable[[Sequence[KeyFrame]], list[FramePrediction]]


def classify_frames_coarsely(key_frames: Sequence[KeyFrame]) -> list[FramePrediction]:
    """Return predictions from coarse embeddings, without the detector."""
    embeddings = compute_coarse_embeddings([key_frame.pixels for key_frame in key_frames])
    return [
        _replace_features(build_frame_prediction(key_frame, embedding, ()), is_coarse=True)
        for key_frame, embedding in zip(key_frames, embeddings, strict=True)
    ]


def compute_priorities(predictions: Sequence[FramePrediction]) -> np.ndarray:
    """Return each frame's priority for refinement, in 0-1."""
    if not predictions:
        return np.zeros(0)
    frames = [prediction.features for prediction in predictions]
    return np.maximum(
        score_candidates(np.array([frame.embedding for frame in frames])),
        [max(frame.scores[label] for label in FRAME_LABELS) for frame in frames],
    )


def classify_coarse_to_fine(key_frames: Sequence[KeyFrame]) -> list[FramePrediction]:
    """Classify `key_frames` coarsely, and refine every candidate."""
    if get_torch_device():  # There, a coarse pass costs as much as a full one.
        return classify_frames(key_frames)
    predictions = classify_frames_coarsely(key_frames)
    return [
        classify_frames([key_frame])[0] if priority >= MIN_CANDIDATE_PRIORITY else prediction
        for key_frame, prediction, priority in zip(
            key_frames, predictions, compute_priorities(predictions), strict=True
        )
    ]


def screen_video_densely(
    video: VideoReader,
    thread_count: int,
    checkpoint_directory: Path | None,
    classify: Classifier,
) -> Generator[VideoChunkResult]:
    """Yield the predictions for all of `video`, decoding and classifying on about `thread_count` cores.

    Batches already saved in `checkpoint_directory` are not classified again.
    """
    if video.pixel_count >= THREADED_DECODING_PIXELS:
        video.enable_threaded_decoding(thread_count)

    def classify_batch(indexed_batch: tuple[int, Sequence[KeyFrame]]) -> VideoChunkResult:
        index, batch = indexed_batch
        return compute_with_checkpoint(
            lambda: VideoChunkResult(batch[-1].end, classify(batch)), checkpoint_directory, f"dense-{index}"
        )

    frames = prefetch_items(video.sample_frames(), MAX_PREFETCHED_FRAMES)
    select = select_padk_key_frames if is_padk_enabled() else select_key_frames
    key_frames = select(detect_shot_boundaries(frames), video.frame_rate)
    batches = batched(key_frames, GPU_BATCH_SIZE if get_torch_device() else 1, strict=False)
    chunk_results = map_in_threads(classify_batch, enumerate(batches), thread_count, MAX_PENDING_BATCHES)
    # Close both generators here, so that on any exception all threads stop before the file is closed.
    with closing(frames), closing(chunk_results):
        yield from chunk_results


@dataclass(frozen=True)
class _Chunk:
    """Consecutive packet groups, which are decoded independently of other chunks."""

    index: int
    groups: list[PacketGroup]
    sound: SoundTimeline | None = None
    """The sound from the start of the file to about the end of the chunk."""


@dataclass(frozen=True)
class _FinePlan:
    """A chunk's coarse result, and the sorted times of the frames that the fine stage adds to it."""

    chunk: _Chunk
    coarse: VideoChunkResult
    refined_times: list[float]
    context_times: list[float]


def screen_video_sparsely(
    video: VideoReader,
    thread_count: int,
    checkpoint_directory: Path | None,
    hints: Sequence[SceneHint] = (),
    get_sound: Callable[[], SoundTimeline | None] = lambda: None,
) -> Generator[tuple[VideoChunkResult, SoundTimeline | None]]:
    """Yield each chunk's result in order, with the sound so far. Raises `PacketGroupTooLargeError`.

    `get_sound` returns the timeline of the audio that has been read from `video`. Chunks already saved in
    `checkpoint_directory` are not decoded again.
    """
    readers = VideoReaderPool()
    refinement_budget, context_budget = RefinementBudget(), ContextBudget()

    def run_stage(stage: Callable[[VideoReader], list[FramePrediction]], end: float) -> VideoChunkResult:
        with readers.acquire_reader(video.path) as reader:
            predictions = stage(reader)
            return VideoChunkResult(
                end, predictions, reader.integrity.frame_count, reader.integrity.lost_spans
            )

    def run_coarse_stage(chunk: _Chunk) -> tuple[_Chunk, VideoChunkResult]:
        compute = partial(run_stage, partial(_sample_coarsely, chunk.groups), chunk.groups[-1].end)
        return chunk, compute_with_checkpoint(compute, checkpoint_directory, f"coarse-{chunk.index}")

    def plan_fine_stage(chunk: _Chunk, coarse: VideoChunkResult) -> _FinePlan:
        events = chunk.sound.list_events(MIN_SOUND_PROBABILITY) if chunk.sound else []
        all_hints = [*hints, *(SceneHint(item.start, item.end, item.label, item.score) for item in events)]
        frames = [prediction.features for prediction in coarse.predictions]
        priorities = compute_priorities(coarse.predictions)
        refined_times = refinement_budget.select_times(chunk.groups, frames, priorities, all_hints)
        context_times = context_budget.select_times(chunk.groups, frames, priorities, refined_times)
        return _FinePlan(chunk, coarse, refined_times, context_times)

    def run_fine_stage(plan: _FinePlan) -> tuple[VideoChunkResult, SoundTimeline | None]:
        chunk, coarse = plan.chunk, plan.coarse
        # The times depend on `hints`, which can change between a paused screening and its resumption.
        digest = hashlib.sha256(repr((plan.refined_times, plan.context_times)).encode()).hexdigest()[:12]
        compute = partial(run_stage, partial(_classify_planned_frames, plan), coarse.end)
        fine = compute_with_checkpoint(compute, checkpoint_directory, f"fine-{chunk.index}-{digest}")
        predictions = _merge_predictions(chunk.groups, coarse.predictions, fine.predictions)
        lost_spans = list(dict.fromkeys(coarse.lost_spans + fine.lost_spans))
        return replace(coarse, predictions=predictions, lost_spans=lost_spans), chunk.sound

    with ExitStack() as stack:
        stack.enter_context(readers)
        chunk_groups = enumerate(_split_into_chunks(video.read_packet_groups()))
        chunks = (_Chunk(index, groups, get_sound()) for index, groups in chunk_groups)
        coarse_results = map_in_threads(run_coarse_stage, chunks, thread_count, thread_count + 1)
        stack.enter_context(closing(coarse_results))
        plans = (plan_fine_stage(chunk, coarse) for chunk, coarse in coarse_results)
        yield from stack.enter_context(
            closing(map_in_threads(run_fine_stage, plans, thread_count, thread_count))
        )


def _split_into_chunks(groups: Iterable[PacketGroup]) -> Iterator[list[PacketGroup]]:
    chunk: list[PacketGroup] = []
    byte_count = 0
    for group in groups:
        chunk.append(group)
        byte_count += group.byte_count
        if group.end - chunk[0].start >= CHUNK_SECONDS or byte_count >= MAX_CHUNK_BYTES:
            yield chunk
            chunk = []
            byte_count = 0
    if chunk:
        yield chunk


def _sample_coarsely(groups: Sequence[PacketGroup], video: VideoReader) -> list[FramePrediction]:
    return classify_frames_coarsely(read_coarse_key_frames(groups, video))


def read_coarse_key_frames(groups: Sequence[PacketGroup], video: VideoReader) -> list[KeyFrame]:
    """Decode the coarse frames of the consecutive `groups`. Black spans get none."""
    spans = plan_coarse_samples(groups)
    key_frames: list[KeyFrame] = []
    # All frames are decoded first, because the search after a black frame restarts the decoder.
    for time, clip in list(_decode_clips(video, groups, dict.fromkeys(spans, 1))):
        start, end = spans[time]
        if clip and not is_black_frame(clip[0].to_low_res_image()):
            key_frames.append(build_key_frame(replace(clip[0], time=time), start, end, len(key_frames)))
        elif content := _find_content_after(video, groups, (time, end)):
            key_frames.append(build_key_frame(content[-1], max(time, content[0].time), end, len(key_frames)))
    return key_frames


def _find_content_after(video: VideoReader, groups: Sequence[PacketGroup], span: Span) -> list[Frame]:
    """Return the first frames in `span` that are not black. A span without any frame is recorded as lost."""
    start, end = span
    previous_frame_count = video.integrity.frame_count
    span_groups = groups[find_group_index(groups, start) : find_group_index(groups, end) + 1]
    frames = takewhile(lambda frame: frame.time < end, video.sample_frames(span_groups))
    content = (
        frame for frame in frames if frame.time >= start and not is_black_frame(frame.to_low_res_image())
    )
    first_frames = list(islice(content, FADE_IN_FRAME_COUNT + 1))
    if video.integrity.frame_count == previous_frame_count:
        video.integrity.record_loss(span)
    return first_frames


def _choose_clip_length(time: float, coarse: Sequence[FramePrediction]) -> int:
    """Return the number of frames to decode from `time`: one, unless the coarse frame may show a fight."""
    frames = (prediction.features for prediction in coarse)
    may_show_fight = any(
        frame.start <= time < frame.end and frame.scores["fight"] >= MIN_MOTION_FIGHT_SCORE
        for frame in frames
    )
    return MOTION_FRAME_COUNT if may_show_fight else 1


def _classify_planned_frames(plan: _FinePlan, video: VideoReader) -> list[FramePrediction]:
    frame_counts = dict.fromkeys(plan.context_times, 1) | {
        time: _choose_clip_length(time, plan.coarse.predictions) for time in plan.refined_times
    }
    refined_frames: list[KeyFrame] = []
    context_frames: list[KeyFrame] = []
    for time, clip in _decode_clips(video, plan.chunk.groups, dict(sorted(frame_counts.items()))):
        images = [frame.to_low_res_image() for frame in clip]
        if images and not is_black_frame(images[0]):
            # A cut would be measured as motion.
            shot_length = 1 + len(list(takewhile(_is_same_shot, pairwise(images))))
            grey_images = [image.convert("L") for image in images[:shot_length]]
            key_frame = build_key_frame(replace(clip[0], time=time), time, time, 0, grey_images)
            (context_frames if time in plan.context_times else refined_frames).append(key_frame)
    predictions = classify_frames(refined_frames)
    # A context frame takes part of its neighbour's span, so without the detector it would shorten a flag.
    detection_times = np.array([item.features.time for item in predictions if any(item.boxes.values())])
    for key_frame in context_frames:
        is_near_detection = (np.abs(detection_times - key_frame.time) <= MAX_STATIC_SHOT_SECONDS).any()
        predictions += (classify_frames if is_near_detection else classify_frames_coarsely)([key_frame])
    return predictions


def _is_same_shot(low_res_images: tuple[Image.Image, Image.Image]) -> bool:
    return (
        compute_signature_distance(*map(compute_colour_signature, low_res_images)) < CONTENT_CHANGE_THRESHOLD
    )


def _decode_clips(
    video: VideoReader, groups: Sequence[PacketGroup], frame_counts: dict[float, int]
) -> Iterator[tuple[float, list[Frame]]]:
    """Yield each sorted time of `frame_counts` with up to that many frames, from the one then displayed."""
    for index, time_group in groupby(frame_counts, partial(find_group_index, groups)):
        group_times = list(time_group)
        is_key_frame_enough = group_times == [groups[index].start] and frame_counts[group_times[0]] == 1
        if is_key_frame_enough and (key_frame := video.decode_key_frame(groups[index])):
            yield group_times[0], [key_frame]
            continue
        frames = video.sample_frames(groups[index:])
        clip: deque[Frame] = deque()
        for time in group_times:
            while True:
                clip.extend(islice(frames, max(0, max(frame_counts[time], 2) - len(clip))))
                if len(clip) < 2 or clip[1].time > time + TIMESTAMP_TOLERANCE_SECONDS:
                    break
                clip.popleft()
            yield time, list(islice(clip, frame_counts[time]))


def _merge_predictions(
    groups: Sequence[PacketGroup], coarse: Sequence[FramePrediction], fine: Sequence[FramePrediction]
) -> list[FramePrediction]:
    """Return one prediction for each time, from `fine` if possible. The spans tile those of `coarse`."""
    merged: list[FramePrediction] = []
    by_time = {prediction.features.time: prediction for prediction in (*coarse, *fine)}
    for coarse_frame in (prediction.features for prediction in coarse):
        times = sorted(
            time
            for time in by_time
            if time == coarse_frame.time or coarse_frame.start <= time < coarse_frame.end
        )
        inner_boundaries = (estimate_boundary(groups, *pair) for pair in pairwise(times))
        spans = pairwise([coarse_frame.start, *inner_boundaries, coarse_frame.end])
        for time, (start, end) in zip(times, spans, strict=True):
            merged.append(_replace_features(by_time[time], shot_index=len(merged), start=start, end=end))
    return merged


def _replace_features(prediction: FramePrediction, **changes: Any) -> FramePrediction:
    return replace(prediction, features=replace(prediction.features, **changes))
