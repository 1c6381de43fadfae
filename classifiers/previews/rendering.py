"""Generate a preview file: probe the film's videos, then encode the clips that `select_clips` returns.

The output is one browser-compatible MP4 file, with H.264 4:2:0 video and stereo AAC audio. All clips are
converted to one frame size, one constant frame rate and one colour space.
"""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import accumulate, chain, groupby, islice, pairwise
from math import ceil
from pathlib import Path

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from classifiers.core.concurrency import prefetch_items
from classifiers.core.config import get_thread_count
from classifiers.core.errors import MatineeError, UnreadableFileError
from classifiers.core.formatting import format_timestamp
from classifiers.core.types import Box, ProgressCallback, Span
from classifiers.levels.limits import Limits
from classifiers.media.container import PREVIEW_TAG, PreviewFileError, open_container
from classifiers.media.decoder import (
    TIMESTAMP_TOLERANCE_SECONDS,
    PacketGroupTooLargeError,
    VideoReader,
    VideoReaderPool,
)
from classifiers.media.frames import Frame
from classifiers.previews.audio import (
    PREVIEW_SAMPLE_RATE_HZ,
    compute_loudness_db,
    has_audio_stream,
    read_stereo_samples,
)
from classifiers.previews.frame_conversion import FrameConverter, select_eye_box, select_output_size
from classifiers.previews.inputs import PreviewInputs, VideoPart, build_screening_notes
from classifiers.previews.selection import select_clips

SELECTION_PROGRESS_FRACTION = 0.6
"""Fraction of the reported progress that clip selection takes; rendering takes the rest."""
MAX_DURATION_MISMATCH_SECONDS = 3.0
"""Allowed difference between declared and decoded duration: a broadcast's audio may outlast its video."""

MIN_PREVIEW_FPS = 12
"""A lower source frame rate is replaced by `DEFAULT_PREVIEW_FPS`."""
MAX_PREVIEW_FPS = 31
"""A higher source frame rate is divided by an integer."""
DEFAULT_PREVIEW_FPS = 24
DISSOLVE_SECONDS = 0.16
STEREO_SAMPLE_COUNT = 7
"""The number of frames of each video part that decide whether it is 3D."""
MAX_DECODER_THREADS = 4

H264_OPTIONS = {
    "preset": "superfast",
    "mbtree": "1",
    "rc-lookahead": "10",
    "crf": "23",
    "maxrate": "2M",
    "bufsize": "4M",
    "g": "60",
}
"""With `mbtree`, `superfast` nearly matches the quality of `veryfast` in under half the time."""
AUDIO_BIT_RATE = 128_000
AUDIO_FADE_SECONDS = 0.03
FINAL_FADE_SECONDS = 0.15
TARGET_LOUDNESS_DB = -23.0
"""Cinema mixes are quiet, so audio is normalised to this, within the gain and peak limits."""
MAX_GAIN_DB = 15.0
MAX_PEAK_AMPLITUDE = 0.9
RENDER_PREFETCH_FRAME_COUNT = 12


@dataclass(frozen=True)
class GeneratedPreview:
    """The description of a written preview. The field names are keys of `make_trailer --json`."""

    seconds: float
    """Duration of the preview."""
    clips: list[Span]
    """The spans of the film that it shows, in seconds."""
    notes: list[str]
    """User-facing sentences that state what was and was not screened."""


def is_preview_file(path: Path) -> bool:
    """Return whether `path` is a preview that Matinee generated."""
    try:
        open_container(path)[0].close()
    except UnreadableFileError as error:
        return isinstance(error, PreviewFileError)
    return False


def probe_video_parts(videos: Iterable[tuple[int, Path]]) -> list[VideoPart]:
    """Lay out `videos`, which are (part number, path) pairs, on one timeline, in order of part number.

    Raises `MatineeError` if a file cannot be read, or if seeking in it is unreliable.
    """
    video_parts: list[VideoPart] = []
    for part_number, path in sorted(videos):
        start = video_parts[-1].end if video_parts else 0.0
        try:
            video_parts.append(VideoPart(path, part_number, start, start + _probe_duration(path)))
        except UnreadableFileError as error:
            raise MatineeError(f"{path.name}: {error}.") from error
    return video_parts


def _probe_duration(path: Path) -> float:
    with VideoReader(path) as video:
        declared_duration = video.integrity.declared_duration
        if declared_duration and not video.integrity.is_broadcast:
            return declared_duration
        try:
            duration = max((group.end for group in video.read_packet_groups()), default=0.0)
        except PacketGroupTooLargeError:
            raise UnreadableFileError("it has too few key frames to be cut") from None
    if declared_duration and abs(declared_duration - duration) > MAX_DURATION_MISMATCH_SECONDS:
        # After a timestamp discontinuity, a seek could return content other than what was screened.
        raise UnreadableFileError("its clock jumps, as in joined recordings; copy it into an MKV to cut it")
    return duration


def generate_preview(
    inputs: PreviewInputs,
    target_seconds: float,
    limits: Limits,
    output_path: Path,
    on_progress: ProgressCallback,
) -> GeneratedPreview:
    """Write a preview to `output_path`. If this raises, the caller must delete the partial file."""
    try:
        clips = select_clips(
            inputs,
            target_seconds,
            limits,
            lambda fraction: on_progress(SELECTION_PROGRESS_FRACTION * fraction),
        )
        with VideoReaderPool(min(get_thread_count(), MAX_DECODER_THREADS)) as readers:
            duration = render_preview(
                readers,
                inputs,
                clips,
                output_path,
                lambda fraction: on_progress(
                    SELECTION_PROGRESS_FRACTION + (1 - SELECTION_PROGRESS_FRACTION) * fraction
                ),
            )
            is_silent = not any(has_audio_stream(readers, video_part) for video_part in inputs.video_parts)
    except UnreadableFileError as error:
        raise MatineeError(f"The film's video cannot be cut: {error}.") from error
    except av.FFmpegError as error:
        if isinstance(error, OSError):  # A system error, such as a full disk, can be retried.
            raise
        raise MatineeError(f"The film's video cannot be converted: {error.strerror}.") from error
    notes = build_screening_notes(inputs, limits)
    return GeneratedPreview(
        duration, clips, [*notes, "The film has no sound, so the preview is silent."] if is_silent else notes
    )


@dataclass(frozen=True)
class OutputFormat:
    """The properties that all frames of a preview share."""

    frame_rate: Fraction
    size: tuple[int, int]
    """The width and height, in square pixels."""
    eye_boxes: dict[VideoPart, Box]
    """The part of the frame that is shown: one eye's view if the video part is 3D."""


def select_output_format(
    readers: VideoReaderPool, inputs: PreviewInputs, clips: Sequence[Span]
) -> OutputFormat:
    """Return the format for `clips`, which are in chronological order. The first sets the rate and size."""
    eye_boxes = {
        video_part: _detect_eye_box(readers, video_part, list(part_clips))
        for video_part, part_clips in groupby(clips, inputs.get_part_containing)
    }
    video_part = inputs.get_part_containing(clips[0])
    with readers.acquire_reader(video_part.path) as video:
        frame = next(_decode_from(video, video_part.to_file_span(clips[0])[0]))
        frame_rate = Fraction(video.frame_rate).limit_denominator(1001)
    frame_rate = (
        frame_rate / ceil(frame_rate / MAX_PREVIEW_FPS)
        if frame_rate >= MIN_PREVIEW_FPS
        else Fraction(DEFAULT_PREVIEW_FPS)
    )
    return OutputFormat(frame_rate, select_output_size(frame, eye_boxes[video_part]), eye_boxes)


def _detect_eye_box(readers: VideoReaderPool, video_part: VideoPart, clips: Sequence[Span]) -> Box:
    """Return one box for all of `clips`, from their key frames. A decision for each frame would flicker."""
    file_spans = [video_part.to_file_span(clip) for clip in clips]
    # Interpolating the clips' edges over their cumulative duration spreads the times evenly over the clips.
    edge_seconds = np.cumsum([0, *(end - start for start, end in clips)]).repeat(2)[1:-1]
    times = np.interp(
        np.linspace(0, edge_seconds[-1], STEREO_SAMPLE_COUNT), edge_seconds, np.ravel(file_spans)
    )
    with readers.acquire_reader(video_part.path) as video:
        return select_eye_box(
            [frame for time in times for frame in islice(video.decode_frames_from(time), 1)]
        )


def generate_output_frames(
    readers: VideoReaderPool,
    inputs: PreviewInputs,
    clips: Sequence[tuple[Span, int]],
    output_format: OutputFormat,
) -> Generator[av.VideoFrame]:
    """Yield the output frames of `clips`, which are (span, frame count) pairs, joined by dissolves."""
    previous_pixels = None
    dissolve_frame_count = round(DISSOLVE_SECONDS * output_format.frame_rate)
    for clip, frame_count in clips:
        video_part = inputs.get_part_containing(clip)
        converter = FrameConverter(output_format.size, output_format.eye_boxes[video_part])
        with readers.acquire_reader(video_part.path) as video:
            frames = _resample_frames(
                video, video_part.to_file_span(clip), frame_count, output_format.frame_rate, converter
            )
            for frame_number, pixels in enumerate(frames, 1):
                yield av.VideoFrame.from_numpy_buffer(
                    _blend_pixels(previous_pixels, pixels, frame_number / (dissolve_frame_count + 1))
                    if previous_pixels is not None and frame_number <= dissolve_frame_count
                    else pixels,
                    "yuv420p",
                )
        previous_pixels = pixels


def _decode_from(video: VideoReader, start: float) -> Iterator[Frame]:
    """Return an iterator that begins with the frame displayed at `start` seconds."""
    frames = video.decode_frames_from(start)
    current_frame = next(frames, None)
    if current_frame is None:
        raise UnreadableFileError(f"its pictures cannot be decoded at {format_timestamp(start)}")
    for next_frame in frames:
        if next_frame.time > start + TIMESTAMP_TOLERANCE_SECONDS:
            return chain([current_frame, next_frame], frames)
        current_frame = next_frame
    return iter([current_frame])


def _deinterlace_frames(frames: Iterator[Frame]) -> Iterator[Frame]:
    """Deinterlace `frames` with FFmpeg's yadif if the first is interlaced, as in broadcasts and DVDs."""
    first_frame = next(frames)
    if not first_frame.raw.interlaced_frame:
        yield from chain([first_frame], frames)
        return
    graph = Graph()
    pending_frames = deque[Frame]()
    raw = first_frame.raw
    source = graph.add_buffer(
        None, raw.width, raw.height, raw.format, time_base=Fraction(1, DEFAULT_PREVIEW_FPS)
    )
    graph.link_nodes(source, graph.add("yadif"), graph.add("buffersink")).configure()
    for frame in chain([first_frame], frames):
        if (frame.raw.width, frame.raw.height) != (raw.width, raw.height):
            yield frame
            continue
        pending_frames.append(frame)
        graph.vpush(frame.raw)
        if len(pending_frames) > 1:  # The filter looks one frame ahead.
            yield replace(pending_frames.popleft(), raw=graph.vpull())
    yield from pending_frames


def _resample_frames(
    video: VideoReader, span: Span, frame_count: int, frame_rate: Fraction, converter: FrameConverter
) -> Iterator[np.ndarray]:
    """Yield `frame_count` frames of `span` at the constant `frame_rate`, dropping or repeating frames."""
    start, end = span
    frames = _deinterlace_frames(_decode_from(video, start))
    current_frame, next_frame = next(frames), next(frames, None)
    pixels = None
    for frame_index in range(frame_count):
        # Sample half a source frame late, so that millisecond rounding neither drops nor repeats a frame.
        time = min(start + frame_index / frame_rate + 0.5 / video.frame_rate, end)
        while next_frame and next_frame.time <= time:
            current_frame, next_frame, pixels = next_frame, next(frames, None), None
        pixels = converter.convert_frame(current_frame) if pixels is None else pixels
        yield pixels


def _blend_pixels(from_pixels: np.ndarray, to_pixels: np.ndarray, fraction: float) -> np.ndarray:
    return (
        (from_pixels * np.float32(1 - fraction) + to_pixels * np.float32(fraction)).round().astype(np.uint8)
    )


def render_preview(
    readers: VideoReaderPool,
    inputs: PreviewInputs,
    clips: Sequence[Span],
    output_path: Path,
    on_progress: ProgressCallback,
) -> float:
    """Write `clips` to `output_path`, and return the duration of the preview in seconds."""
    output_format = select_output_format(readers, inputs, clips)
    frame_rate = output_format.frame_rate
    # Round the cumulative durations, so that rounding errors do not accumulate.
    clip_edge_frames = [
        round(total * frame_rate) for total in accumulate((end - start for start, end in clips), initial=0.0)
    ]
    audio_by_start_frame = dict(
        zip(
            clip_edge_frames,
            _read_clip_audio(
                readers,
                inputs,
                clips,
                [round(edge * PREVIEW_SAMPLE_RATE_HZ / frame_rate) for edge in clip_edge_frames],
            ),
            strict=False,
        )
    )
    frames = generate_output_frames(
        readers, inputs, list(zip(clips, np.diff(clip_edge_frames).tolist(), strict=True)), output_format
    )
    with (
        av.open(f"file:{output_path}", "w", "mp4", container_options={"movflags": "+faststart"}) as container,
        closing(frames),
        closing(prefetch_items(frames, RENDER_PREFETCH_FRAME_COUNT)) as prefetched_frames,
    ):
        container.metadata["comment"] = PREVIEW_TAG
        video_stream, audio_stream = _add_streams(container, frame_rate, output_format.size)
        for frame_index, frame in enumerate(prefetched_frames):
            if frame_index in audio_by_start_frame:
                audio_frame = av.AudioFrame.from_ndarray(audio_by_start_frame[frame_index], "fltp", "stereo")
                audio_frame.sample_rate = PREVIEW_SAMPLE_RATE_HZ
                audio_frame.pts = round(frame_index * PREVIEW_SAMPLE_RATE_HZ / frame_rate)
                container.mux(audio_stream.encode(audio_frame))
            frame.pts = frame_index
            container.mux(video_stream.encode(frame))
            on_progress(frame_index / clip_edge_frames[-1])
        container.mux([*video_stream.encode(), *audio_stream.encode()])
    return float(clip_edge_frames[-1] / frame_rate)


def _add_streams(
    container: av.container.OutputContainer, frame_rate: Fraction, size: tuple[int, int]
) -> tuple[av.VideoStream, av.AudioStream]:
    video_stream = container.add_stream("libx264", frame_rate, H264_OPTIONS)
    codec = video_stream.codec_context
    codec.width, codec.height, codec.pix_fmt = *size, "yuv420p"
    codec.colorspace = Colorspace.ITU709
    codec.color_range = ColorRange.MPEG
    codec.color_primaries = ColorPrimaries.BT709
    codec.color_trc = ColorTrc.BT709
    codec.thread_count = get_thread_count()
    codec.thread_type = "FRAME"
    audio_stream = container.add_stream("aac", PREVIEW_SAMPLE_RATE_HZ, {"aac_coder": "fast"}, layout="stereo")
    audio_stream.codec_context.bit_rate = AUDIO_BIT_RATE
    return video_stream, audio_stream


def _read_clip_audio(
    readers: VideoReaderPool, inputs: PreviewInputs, clips: Sequence[Span], clip_edge_samples: Sequence[int]
) -> list[np.ndarray]:
    """Return each clip's samples, sized to its frames, normalised, and faded to prevent clicks."""
    clip_samples = []
    for clip, (start_sample, end_sample) in zip(clips, pairwise(clip_edge_samples), strict=True):
        video_part = inputs.get_part_containing(clip)
        samples = read_stereo_samples(readers, video_part, clip)[:, : end_sample - start_sample]
        sample_times = np.arange(samples.shape[1], dtype=np.float32) / PREVIEW_SAMPLE_RATE_HZ
        fade_out_seconds = FINAL_FADE_SECONDS if end_sample == clip_edge_samples[-1] else AUDIO_FADE_SECONDS
        samples = samples * np.minimum(
            sample_times / AUDIO_FADE_SECONDS, sample_times[::-1] / fade_out_seconds
        ).clip(max=1)
        clip_samples.append(np.pad(samples, ((0, 0), (0, end_sample - start_sample - samples.shape[1]))))
    gain = 10 ** (
        min(MAX_GAIN_DB, TARGET_LOUDNESS_DB - float(np.median([*map(compute_loudness_db, clip_samples)])))
        / 20
    )
    return [
        samples * (MAX_PEAK_AMPLITUDE / max(float(np.abs(samples).max()), MAX_PEAK_AMPLITUDE / gain))
        for samples in clip_samples
    ]
