"""Decode spans of a film's audio in sync with its video, and detect pauses in them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise

import av
import numpy as np
from av.container import InputContainer

from classifiers.core.types import Span
from classifiers.media.container import select_audio_stream
from classifiers.media.decoder import VideoReaderPool
from classifiers.previews.inputs import VideoPart
from classifiers.previews.scenes import PreviewScene, SpeechPause

PREVIEW_SAMPLE_RATE_HZ = 48000
PREROLL_SECONDS = 0.5
"""Decoded before a span and discarded, because a codec's first frames after a seek are inaccurate."""
MAX_TIMESTAMP_DRIFT_SECONDS = 0.03
"""A frame that starts further than this from the previous frame's end is positioned by its own timestamp."""
HOP_SECONDS = 0.02
"""The length of the blocks (hops) over which power is measured."""
PAUSE_WINDOW_HOPS = 15
"""The length of a pause between sentences. Pauses between words are shorter."""
SILENCE_POWER_FLOOR = 1e-7
"""-70 dB. Added to the power, so that all quieter signals count as equally silent."""
PAUSE_SEARCH_SECONDS = 2.5
"""The maximum distance from a scene's start or end to its pause."""
MAX_PAUSE_SEARCH_FRACTION = 0.3
"""The same limit as a fraction of the scene's duration. The lower of the two applies."""
INNER_PAUSE_SPACING_SECONDS = 1.2
"""Spacing of the pauses at which a scene may be shortened."""
QUIET_TOLERANCE_DB = 2.0
"""A pause extends over the hops that are within this of its minimum level."""
MIN_DYNAMIC_RANGE_DB = 6.0
"""The minimum divisor of a cut penalty, so that nearly constant audio is not penalised."""
LOUD_PERCENTILE = 80


def has_audio_stream(readers: VideoReaderPool, video_part: VideoPart) -> bool:
    with readers.acquire_reader(video_part.path) as video:
        return select_audio_stream(video.container) is not None


def read_stereo_samples(readers: VideoReaderPool, video_part: VideoPart, span: Span) -> np.ndarray:
    """Return the audio of `span`, shape (2, samples), at `PREVIEW_SAMPLE_RATE_HZ`.

    `span` is on the film's timeline. Samples that the file lacks are zero.
    """
    start, end = video_part.to_file_span(span)
    output = np.zeros((2, round((end - start) * PREVIEW_SAMPLE_RATE_HZ)), np.float32)
    with readers.acquire_reader(video_part.path) as video:
        for time, frames in _decode_contiguous_runs(video.container, start, end):
            resampler = av.AudioResampler("fltp", "stereo", PREVIEW_SAMPLE_RATE_HZ)
            blocks = [
                resampled.to_ndarray() for frame in [*frames, None] for resampled in resampler.resample(frame)
            ]
            offset = round((time - start) * PREVIEW_SAMPLE_RATE_HZ)
            samples = np.hstack([output[:, :0], *blocks])[
                :, max(0, -offset) : max(0, output.shape[1] - offset)
            ]
            output[:, max(0, offset) : max(0, offset) + samples.shape[1]] = samples
    return np.nan_to_num(output, posinf=0, neginf=0)


def compute_loudness_db(samples: np.ndarray) -> float:
    """Return the mean power of `samples` in decibels relative to full scale."""
    return float(10 * np.log10(np.square(samples).mean() + SILENCE_POWER_FLOOR))


def measure_non_dialogue_scene(
    readers: VideoReaderPool, video_part: VideoPart, span: Span, bounds: Span
) -> tuple[PreviewScene, float]:
    """Return a scene near `span` with pauses at its quietest points, and its loudness in dB.

    Pauses are searched for only inside `bounds`, the enclosing span that has no dialogue.
    """
    start, end = span
    search_seconds = min(PAUSE_SEARCH_SECONDS, MAX_PAUSE_SEARCH_FRACTION * (end - start))
    # Hops are aligned to one grid for the whole film, so that adjacent scenes detect the same shared pause.
    first_hop = round((start - search_seconds) / HOP_SECONDS) - PAUSE_WINDOW_HOPS
    last_hop = round((end + search_seconds) / HOP_SECONDS) + PAUSE_WINDOW_HOPS
    samples = read_stereo_samples(readers, video_part, (first_hop * HOP_SECONDS, last_hop * HOP_SECONDS))
    power = np.square(samples).reshape(2, last_hop - first_hop, -1).mean(axis=(0, 2))
    levels_db = 10 * np.log10(
        np.convolve(power, np.ones(PAUSE_WINDOW_HOPS) / PAUSE_WINDOW_HOPS, "same") + SILENCE_POWER_FLOOR
    )
    times = (np.arange(first_hop, last_hop) + 0.5) * HOP_SECONDS
    searched_levels = levels_db[
        (times >= max(start - search_seconds, bounds[0])) & (times <= min(end + search_seconds, bounds[1]))
    ]
    min_level = searched_levels.min()
    loud_level = np.percentile(searched_levels, LOUD_PERCENTILE)

    def find_quietest_pause(earliest: float, latest: float) -> SpeechPause:
        hop_indexes = np.flatnonzero((times >= max(earliest, bounds[0])) & (times <= min(latest, bounds[1])))
        window_min_level = levels_db[hop_indexes].min()
        quiet_hops = hop_indexes[levels_db[hop_indexes] <= window_min_level + QUIET_TOLERANCE_DB]
        longest_run = max(np.split(quiet_hops, np.flatnonzero(np.diff(quiet_hops) > 1) + 1), key=len)
        cut_penalty = min(
            1.0, (window_min_level - min_level) / max(loud_level - min_level, MIN_DYNAMIC_RANGE_DB)
        )
        return SpeechPause(float(times[longest_run[0]]), float(times[longest_run[-1]]), float(cut_penalty))

    inner_edge_times = np.linspace(
        start + search_seconds,
        end - search_seconds,
        1 + round((end - start - 2 * search_seconds) / INNER_PAUSE_SPACING_SECONDS),
    )
    window_edge_times = (
        [start - search_seconds, *inner_edge_times, end + search_seconds]
        if len(inner_edge_times) > 1
        else [start - search_seconds, inner_edge_times[0], end + search_seconds]
    )
    return PreviewScene(
        tuple(find_quietest_pause(*window) for window in pairwise(window_edge_times))
    ), compute_loudness_db(samples)


def _decode_contiguous_runs(
    container: InputContainer, start: float, end: float
) -> list[tuple[float, list[av.AudioFrame]]]:
    """Return (start time, frames) for each run of contiguous frames that have the same format.

    A broadcast can change its channel layout mid-stream, and a resampler accepts only one.
    """
    runs: list[tuple[float, list[av.AudioFrame]]] = []
    expected_time = 0.0
    run_format = None
    for timestamp, frame in _decode_audio_from(container, start - PREROLL_SECONDS):
        time = expected_time if timestamp is None else timestamp
        if time > end:
            break
        frame_format = frame.format.name, frame.layout.name, frame.sample_rate
        if frame_format != run_format or abs(time - expected_time) > MAX_TIMESTAMP_DRIFT_SECONDS:
            runs.append((time, []))
            expected_time = time
            run_format = frame_format
        runs[-1][1].append(frame)
        expected_time += frame.samples / frame.sample_rate
    return runs


def _decode_audio_from(
    container: InputContainer, start_seconds: float
) -> Iterator[tuple[float | None, av.AudioFrame]]:
    """Return (timestamp, frame) pairs from `start_seconds` or earlier, skipping undecodable packets."""
    stream = select_audio_stream(container)
    if stream is None:
        return iter(())
    container_start = (container.start_time or 0) / av.time_base

    def decode_frames() -> Iterator[tuple[float | None, av.AudioFrame]]:
        with suppress(av.FFmpegError):
            for packet in container.demux(stream):
                with suppress(av.FFmpegError):
                    for frame in packet.decode():
                        yield None if frame.time is None else frame.time - container_start, frame

    # In a file without an index a seek can overshoot, so retry from progressively earlier positions.
    seek_seconds = start_seconds
    while True:
        with suppress(av.FFmpegError):
            container.seek(int((max(seek_seconds, 0) + container_start) * av.time_base))
        timed_frames = decode_frames()
        first_frame = next(timed_frames, None)
        if seek_seconds <= 0 or (first_frame and (first_frame[0] or 0) <= start_seconds + PREROLL_SECONDS):
            return chain([first_frame] if first_frame else [], timed_frames)
        seek_seconds -= max(PAUSE_SEARCH_SECONDS, start_seconds - seek_seconds)
