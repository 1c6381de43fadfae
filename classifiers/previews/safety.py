"""Decode a candidate scene, screen its frames, and measure its dark frames, shot boundaries and motion.

Scenes are screened densely, because the sparse screening of a whole film can miss a short shot.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, pairwise, takewhile

import numpy as np
from PIL import Image

from classifiers.core.errors import UnreadableFileError
from classifiers.core.types import Finding, Span
from classifiers.levels.limits import Limits, is_finding_over_limits
from classifiers.media.decoder import VideoReaderPool
from classifiers.previews.inputs import (
    PreviewInputs,
    VideoPart,
    is_covered_by_dismissal,
    may_exceed_sex_limit,
    offset_finding_times,
    requires_frame_screening,
)
from classifiers.previews.scenes import PreviewScene, trim_scene
from classifiers.previews.scoring import PREVIEW_WEIGHTS_NAME, compute_pixel_std, load_key_scene_model
from classifiers.screening.video import DOLBY_VISION_PROBLEM, FindingAggregator
from classifiers.vision.encoder import require_encoder
from classifiers.vision.frame_classifier import classify_frames, compute_prompt_group_logits
from classifiers.vision.keyframes import KeyFrame, select_key_frames
from classifiers.vision.shots import ScoredFrame, detect_shot_boundaries

DECODE_MARGIN_SECONDS = 0.5
"""Extra video decoded on each side, so that a shot boundary at the scene's edge is detected."""
MAX_DARK_LUMA = 16
"""A pixel with at most this luma, 0-255, is dark."""
MIN_DARK_FRACTION = 0.85
"""A frame with this fraction of dark pixels is black, or credits on black."""
UNIFORM_LUMA_TOLERANCE = 6
"""A pixel within this distance of its frame's median luma is uniform."""
MIN_UNIFORM_FRACTION = 0.75
"""A frame with this fraction of uniform pixels is a title card or a logo."""
MAX_DIM_LUMA = 64
MIN_DIM_FRACTION = 0.95
"""A frame with this fraction of pixels at or below `MAX_DIM_LUMA` has little detail."""
MIN_MOTION_PIXEL_STD = 4.0
"""A scene whose mean pixel standard deviation (0-255) is below this is considered static."""
MOTION_DOWNSCALE_FACTOR = 4


def has_over_limit_frames(
    key_frames: Iterable[KeyFrame], video_part: VideoPart, inputs: PreviewInputs, limits: Limits
) -> bool:
    """Return whether any of `key_frames` exceeds `limits`, stopping at the first that does."""

    def has_over_limit_finding(findings: Iterable[Finding]) -> bool:
        return any(
            is_finding_over_limits(finding, limits, inputs.levels)
            and not is_covered_by_dismissal(offset_finding_times(finding, video_part.start), inputs.findings)
            for finding in findings
        )

    aggregator = FindingAggregator()
    should_check_intimacy = may_exceed_sex_limit(inputs.levels, limits)
    for key_frame in key_frames:
        (prediction,) = classify_frames([key_frame])
        if has_over_limit_finding(prediction.findings) or (
            should_check_intimacy and compute_intimacy_scores(prediction.features.embedding[None])[0] > 0
        ):
            return True
        aggregator.add_prediction(prediction)
    return has_over_limit_finding(aggregator.collect_findings())


def compute_intimacy_scores(embeddings: np.ndarray) -> np.ndarray:
    """Score `embeddings`, shape (n, 768), against prompts of love scenes and nudity.

    Returns shape (n,). The threshold is already subtracted, so a positive score flags the frame.
    """
    tensors = load_key_scene_model().tensors
    require_encoder(PREVIEW_WEIGHTS_NAME, load_key_scene_model().config)
    logits = compute_prompt_group_logits(embeddings, tensors["intimacy.captions"], tensors["intimacy.groups"])
    return logits[:, 0] - tensors["intimacy.threshold"]


@dataclass(frozen=True)
class AnalysedScene:
    """A candidate scene that passed screening, with its visual features."""

    scene: PreviewScene
    """Trimmed to exclude dark and undecodable frames."""
    shot_boundaries: tuple[Span, ...]
    """For each boundary, the times of the last sample before it and the first sample after it."""
    pixel_std: np.ndarray
    """Mean standard deviation in time of each RGB channel, shape (3,)."""
    is_low_detail: bool
    """Whether the scene is static, or most of its frames are uniform or dim."""


def analyse_scene(
    readers: VideoReaderPool, scene: PreviewScene, inputs: PreviewInputs, limits: Limits
) -> AnalysedScene | None:
    """Return the features of `scene`, or None if its frames exceed `limits` or too few of them are usable.

    Raises `UnreadableFileError` if the frames would be classified and displayed in false colours.
    """
    video_part = inputs.get_part_containing((scene.start, scene.end))
    start, end = video_part.to_file_span(
        (scene.start - DECODE_MARGIN_SECONDS, scene.end + DECODE_MARGIN_SECONDS)
    )
    sampled_frames: list[tuple[float, Image.Image, bool]] = []

    def record_frames(scored_frames: Iterable[ScoredFrame]) -> Iterator[ScoredFrame]:
        for scored_frame in scored_frames:
            sampled_frames.append(
                (
                    video_part.start + scored_frame.frame.time,
                    scored_frame.low_res_image,
                    scored_frame.starts_shot,
                )
            )
            yield scored_frame

    with readers.acquire_reader(video_part.path) as video:
        if video.has_dolby_vision_colours:
            raise UnreadableFileError(DOLBY_VISION_PROBLEM)
        samples = dropwhile(lambda frame: frame.time < start, video.sample_frames_from(max(start, 0)))
        scored_frames = record_frames(
            detect_shot_boundaries(takewhile(lambda frame: frame.time <= end, samples))
        )
        key_frames = select_key_frames(scored_frames, video.frame_rate)
        if requires_frame_screening(limits) and has_over_limit_frames(key_frames, video_part, inputs, limits):
            return None
        deque(scored_frames, maxlen=0)  # Exhaust the iterator, in case screening was skipped.
        sample_interval = video.sample_interval
        lost_spans = video.integrity.lost_spans
    if not sampled_frames:
        return None
    times, low_res_images, shot_start_flags = zip(*sampled_frames, strict=True)
    lumas = np.array([low_res_image.convert("L") for low_res_image in low_res_images], np.int16).reshape(
        len(sampled_frames), -1
    )
    is_dark = (lumas <= MAX_DARK_LUMA).mean(axis=1) >= MIN_DARK_FRACTION
    padded_times = [times[0] - sample_interval, *times, times[-1] + sample_interval]
    excluded_spans = [(padded_times[index], padded_times[index + 2]) for index in np.flatnonzero(is_dark)]
    excluded_spans += [
        (
            video_part.start + loss_start - DECODE_MARGIN_SECONDS,
            video_part.start + loss_end + DECODE_MARGIN_SECONDS,
        )
        for loss_start, loss_end in lost_spans
    ]
    # Outside the decoded range, the file is damaged or has ended.
    trimmed_scene = trim_scene(
        scene, [*excluded_spans, (-np.inf, padded_times[0]), (padded_times[-1], np.inf)]
    )
    if trimmed_scene is None:
        return None
    frame_indexes = [
        index
        for index, time in enumerate(times)
        if trimmed_scene.start - sample_interval <= time <= trimmed_scene.end
    ] or [0]
    pixel_std = compute_pixel_std(
        np.array([low_res_images[index].reduce(MOTION_DOWNSCALE_FACTOR) for index in frame_indexes])
    )
    shot_boundaries = tuple(
        pair for pair, starts_shot in zip(pairwise(times), shot_start_flags[1:], strict=True) if starts_shot
    )
    return AnalysedScene(
        trimmed_scene,
        shot_boundaries,
        pixel_std,
        _is_low_detail(lumas[frame_indexes]) or bool(pixel_std.mean() < MIN_MOTION_PIXEL_STD),
    )


def _is_low_detail(lumas: np.ndarray) -> bool:
    """Return whether most frames in `lumas`, shape (frames, pixels), are uniform or dim."""
    is_near_median = np.abs(lumas - np.median(lumas, axis=1, keepdims=True)) <= UNIFORM_LUMA_TOLERANCE
    is_low_detail = (is_near_median.mean(axis=1) >= MIN_UNIFORM_FRACTION) | (
        (lumas <= MAX_DIM_LUMA).mean(axis=1) >= MIN_DIM_FRACTION
    )
    return 2 * int(is_low_detail.sum()) > len(is_low_detail)
