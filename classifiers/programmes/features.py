"""Extract a recording's interval features and ident matches in one pass, without retaining frames.

An ident is an image that a TV channel shows between programmes. An interval is the span of one key frame: up
to 2.5 s of a shot. The interval table is a NumPy structured array with these columns:

- start, end: seconds. Black frames belong to no interval.
- starts_shot: whether the interval is the first of its shot.
- embedding: the image encoder's pooled output.
- bars: the width of the black side bars and the height of the top and bottom bars, as fractions of the frame.
- histogram: the HSV histogram.
- appearance: sharpness at three scales, black level, white level and saturation.
- audio: bels per frequency band at the start, overall and at the end, shape (3, bands); NaN if silent.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from classifiers.core.concurrency import limit_blas_threads, map_in_threads, prefetch_items
from classifiers.core.config import get_thread_count
from classifiers.core.errors import UnreadableFileError
from classifiers.media.container import select_audio_stream
from classifiers.media.decoder import VideoReader
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE, AudioReader, Demuxer
from classifiers.media.images import crop_to_box, find_content_box
from classifiers.programmes.idents import IdentMatcher, IdentTemplate, crop_watermarked_bars
from classifiers.programmes.types import IdentMatch, get_shot_detection_method
from classifiers.vision.encoder import encode_image
from classifiers.vision.features import Backbone
from classifiers.vision.keyframes import KeyFrame, select_key_frames
from classifiers.vision.shots import (
    HSV_BIN_COUNTS,
    ScoredFrame,
    compute_hsv_histograms,
    detect_cuts_by_background_subtraction,
    detect_shot_boundaries,
)

AUDIO_BAND_COUNT = 12
AUDIO_LEVELS_PER_SECOND = 10
APPEARANCE_FEATURE_COUNT = 6
APPEARANCE_IMAGE_SIZE = (320, 192)
EDGE_AUDIO_WINDOW_SECONDS = (0.06, 0.4)
"""Offsets from an interval's edge that delimit its edge audio. Audio and video cuts differ slightly."""
SILENCE_THRESHOLD_BELS = -9.0
"""An interval whose loudest band is below this level is treated as having no audio."""

FFT_BLOCK_SAMPLES = SPEECH_SAMPLE_RATE // AUDIO_LEVELS_PER_SECOND
BAND_START_BINS = (
    np.array([30, 100, 200, 350, 600, 1000, 1600, 2400, 3400, 4600, 5800, 6800]) // AUDIO_LEVELS_PER_SECOND
)
"""The lower edge of each band, converted from hertz to an FFT bin index."""
BAND_POWER_FLOOR = 1e-10

SHOT_DETECTORS = {"fuzzy": detect_shot_boundaries, "background": detect_cuts_by_background_subtraction}
PREFETCH_FRAME_COUNT = 48
PREFETCH_KEY_FRAME_COUNT = 16
MAX_ENCODER_THREADS = 6


class IntervalFeatures(NamedTuple):
    """The visual features of one interval. All but `shot_index` are columns of the interval table."""

    start: float
    end: float
    shot_index: int
    """Index of the shot that contains the interval."""
    embedding: np.ndarray
    bars: tuple[float, float]
    histogram: np.ndarray
    appearance: np.ndarray


def compute_interval_features(
    start: float, end: float, shot_index: int, embedding: np.ndarray, image: Image.Image
) -> IntervalFeatures:
    """Return the visual features of one interval. `image` is its key frame, including any black bars."""
    side_bar_fraction, top_bar_fraction, _, _ = content_box = find_content_box(image)
    content_image = crop_to_box(image, content_box).resize(APPEARANCE_IMAGE_SIZE, Image.Resampling.BILINEAR)
    small_pixels = np.asarray(content_image.reduce(8))
    grey_image = content_image.convert("L")
    sharpness = [_compute_log_sharpness(grey_image.reduce(factor)) for factor in (1, 2, 4, 8)]
    # The offsets 8 and 2 keep the logarithms finite, and insensitive to noise near zero.
    luma_extremes = np.log(np.quantile(np.asarray(grey_image.reduce(4)), [0.02, 0.98]) + 8)
    appearance = np.array(
        [*np.diff(sharpness), *luma_extremes, np.log(np.ptp(small_pixels, axis=2).mean() + 2)]
    )
    return IntervalFeatures(
        start,
        end,
        shot_index,
        embedding.astype(np.float16),
        (side_bar_fraction, top_bar_fraction),
        compute_hsv_histograms(small_pixels[None])[0],
        appearance,
    )


def build_interval_table(rows: Sequence[IntervalFeatures], band_levels: np.ndarray) -> np.ndarray:
    """Combine `rows` with `band_levels` from `read_band_levels` into an interval table."""
    columns = [
        ("start", "f8"),
        ("end", "f8"),
        ("starts_shot", "?"),
        ("embedding", "f2", len(rows[0].embedding)),
        ("bars", "f4", 2),
        ("histogram", "f4", sum(HSV_BIN_COUNTS)),
        ("appearance", "f4", APPEARANCE_FEATURE_COUNT),
        ("audio", "f4", (3, AUDIO_BAND_COUNT)),
    ]
    intervals = np.zeros(len(rows), np.dtype(columns))
    for name in set(IntervalFeatures._fields) - {"shot_index"}:
        intervals[name] = [getattr(row, name) for row in rows]
    start = intervals["start"]
    end = intervals["end"]
    inner_offset, outer_offset = EDGE_AUDIO_WINDOW_SECONDS
    intervals["starts_shot"] = np.diff([row.shot_index for row in rows], prepend=-1) != 0
    spans = np.array(
        [
            [start + inner_offset, start + outer_offset],
            [start, np.maximum(end, start + outer_offset)],
            [end - outer_offset, end - inner_offset],
        ]
    )
    times = (np.arange(len(band_levels)) + 0.5) / AUDIO_LEVELS_PER_SECOND
    start_indexes, end_indexes = np.searchsorted(times, spans).transpose(1, 2, 0)
    cumulative_levels = np.vstack([np.zeros(AUDIO_BAND_COUNT), np.cumsum(band_levels, axis=0, dtype=float)])
    mean_levels = (cumulative_levels[end_indexes] - cumulative_levels[start_indexes]) / np.maximum(
        end_indexes - start_indexes, 1
    )[..., None]
    mean_levels[
        (end_indexes == start_indexes).any(axis=1) | (mean_levels[:, 1].max(axis=1) < SILENCE_THRESHOLD_BELS)
    ] = np.nan
    intervals["audio"] = mean_levels
    return intervals


def get_preceding_black_seconds(intervals: np.ndarray) -> np.ndarray:
    """Return the seconds of black frames before each interval, shape (intervals,)."""
    return np.concatenate([[0.0], np.maximum(intervals["start"][1:] - intervals["end"][:-1], 0)])


def _compute_log_sharpness(grey_image: Image.Image) -> float:
    """Return the logarithm of the mean absolute second difference of the pixels."""
    pixels = np.asarray(grey_image, np.float32)
    return float(np.log(np.abs(np.diff(pixels, 2, axis=0)).mean() + np.abs(np.diff(pixels, 2)).mean() + 0.1))


def read_band_levels(path: Path) -> np.ndarray:
    """Return levels in bels from the start of the file, shape (blocks, bands). Empty if there is no audio."""
    levels = array("f")
    pending_samples = np.zeros(0, np.float32)
    window_function = np.hanning(FFT_BLOCK_SAMPLES) / FFT_BLOCK_SAMPLES
    with Demuxer(path) as demuxer:
        stream = select_audio_stream(demuxer.container)
        for samples in AudioReader(demuxer, stream.index).read_samples() if stream else ():
            pending_samples = np.concatenate([pending_samples, samples])
            while len(pending_samples) >= FFT_BLOCK_SAMPLES:
                power = np.abs(np.fft.rfft(pending_samples[:FFT_BLOCK_SAMPLES] * window_function)) ** 2
                pending_samples = pending_samples[FFT_BLOCK_SAMPLES:]
                levels.extend(np.log10(np.add.reduceat(power, BAND_START_BINS) + BAND_POWER_FLOOR))
    return np.array(levels).reshape(-1, AUDIO_BAND_COUNT)


@dataclass(frozen=True)
class RecordingFeatures:
    """The inputs of segmentation for one recording."""

    intervals: np.ndarray
    """A table from `build_interval_table`."""
    ident_matches: list[IdentMatch]
    duration: float
    problem: str
    """Why the file could not be read completely, or ""."""


def extract_recording_features(
    path: Path, idents: Sequence[IdentTemplate], backbone: Backbone, on_progress: Callable[[float], None]
) -> RecordingFeatures:
    """Decode the recording at `path`, and return its features.

    Raises `UnreadableFileError` if it has fewer than two frames, or only black ones.
    """
    matcher = IdentMatcher(idents)
    rows = []
    problem = ""
    with VideoReader(path) as video:
        integrity = video.integrity
        frames = prefetch_items(video.sample_frames(), PREFETCH_FRAME_COUNT)
        key_frames = select_key_frames(
            _match_idents(SHOT_DETECTORS[get_shot_detection_method()](frames), matcher), video.frame_rate
        )
        worker_count = min(get_thread_count(), MAX_ENCODER_THREADS)
        results = map_in_threads(
            partial(_extract_interval_features, backbone), key_frames, worker_count, PREFETCH_KEY_FRAME_COUNT
        )
        # Close the generators first, so that their threads stop before the file closes, even on an error.
        with limit_blas_threads(), closing(frames), closing(results):
            try:
                for row in results:
                    rows.append(row)
                    on_progress(
                        min(1.0, row.end / integrity.declared_duration)
                        if integrity.declared_duration
                        else 0.0
                    )
            except av.FFmpegError as error:
                problem = f"some of its pictures cannot be converted ({error.strerror})"
    problem = problem or integrity.describe_problem()
    if integrity.frame_count < 2:
        raise UnreadableFileError(problem or "it has no moving picture")
    if not rows:
        raise UnreadableFileError(problem or "its picture is black throughout, so there is nothing to split")
    intervals = build_interval_table(rows, read_band_levels(path))
    return RecordingFeatures(intervals, matcher.matches, max(integrity.video_end, rows[-1].end), problem)


def _match_idents(scored_frames: Iterable[ScoredFrame], matcher: IdentMatcher) -> Iterator[ScoredFrame]:
    """Yield `scored_frames` unchanged, passing each to `matcher`."""
    for scored_frame in scored_frames:
        matcher.match_frame(scored_frame.frame.time, scored_frame.low_res_image)
        yield scored_frame


def _extract_interval_features(backbone: Backbone, key_frame: KeyFrame) -> IntervalFeatures:
    content_image = crop_to_box(key_frame.image, key_frame.content_box)
    cropped_image = crop_watermarked_bars(content_image)
    if backbone.is_frame_classifier_encoder and cropped_image is None:
        embedding = encode_image(key_frame.pixels).embedding
    else:
        (embedding,) = backbone.embed_images([cropped_image or content_image])
    return compute_interval_features(
        key_frame.start, key_frame.end, key_frame.shot_index, embedding, key_frame.image
    )
