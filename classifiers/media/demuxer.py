"""Read a file's subtitle and audio packets in one pass, and decode its audio."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard

from classifiers.core.errors import NotAVideoError, UnreadableFileError
from classifiers.core.files import MAX_SUBTITLE_BYTES, MEGABYTE, check_size_limit, read_bytes
from classifiers.media.container import check_video_duration, open_container, read_file_header
from classifiers.media.decoder import DEFAULT_FRAME_RATE
from classifiers.media.integrity import IntegrityTracker

SUBTITLE_CONTAINER_FORMATS = {".sup": "sup", ".idx": "vobsub,mpeg", ".mks": "matroska"}
MAX_BITMAP_SUBTITLE_BYTES = 512 * MEGABYTE
"""A film's Blu-ray subtitles are about 30 MB."""
PROGRESS_INTERVAL_PACKETS = 5000
END_TOLERANCE_SECONDS = 15
"""By how much a subtitle container's declared duration may exceed the end of its last cue."""
VOBSUB_OFFSET_PATTERN = re.compile(rb"^timestamp:.*filepos: *([0-9a-fA-F]+)", re.M)

SPEECH_SAMPLE_RATE = 16_000
"""Whisper's input sample rate, in Hz."""

MAX_DRIFT_SECONDS = 0.2
"""The drift between decoded samples and their timestamps above which silence is inserted."""
MAX_AUDIO_GAP_SECONDS = 2.0
"""A longer gap between two frames counts as lost audio."""
MAX_AUDIO_DELAY_SECONDS = 90.0
MAX_AUDIO_DELAY_FRACTION = 0.05
"""A gap before the first frame is a silent opening, unless it exceeds both limits. Then it is lost audio."""
MAX_SILENCE_BLOCK_SECONDS = 10.0
RESAMPLING_BLOCK_SECONDS = 2.0
"""Frames are resampled in blocks, since the overhead of one call for each frame exceeds the decoding time."""
DEFAULT_PACKET_SECONDS = 0.03
"""The assumed duration of an undecodable packet that declares none."""
MAX_AMPLITUDE = 4.0
"""A 5.1 downmix can exceed full scale (1.0), but only a corrupt packet exceeds this."""


class Demuxer:
    """A context manager that reads a container's packets and tracks its integrity."""

    def __init__(self, path: Path) -> None:
        self._integrity: IntegrityTracker | None = None
        self._has_lost_data = self._is_finished = self._is_skipping_audio_and_video = False
        self._last_end_seconds = 0.0
        self._file_size = path.stat().st_size
        if path.suffix.lower() in SUBTITLE_CONTAINER_FORMATS:
            self.container = _open_subtitles(path)
            self._has_lost_data = path.suffix.lower() == ".idx" and _is_vobsub_truncated(path)
            return
        try:
            self.container, video_stream = open_container(path)
            self._integrity = IntegrityTracker(
                path, self.container, video_stream, float(video_stream.guessed_rate or DEFAULT_FRAME_RATE)
            )
            check_video_duration(0 if self._integrity.is_broadcast else self._integrity.declared_duration)
        except UnreadableFileError as error:
            raise NotAVideoError(str(error)) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    @property
    def start_offset(self) -> float:
        """The timestamp, in seconds, at which a player's clock reads zero."""
        return self._integrity.start_offset if self._integrity else 0.0

    @property
    def duration(self) -> float | None:
        """The video's duration in seconds: declared until all packets have been read, then measured."""
        if self._integrity is None:
            return None
        is_measured = self._is_finished and not self._is_skipping_audio_and_video
        return max(0 if is_measured else self._integrity.declared_duration, self._integrity.video_end)

    def skip_audio_and_video(self) -> None:
        """Make `read_packets` seek past the audio and video of an MP4 whose index shows that it is complete.

        In other formats they are read anyway, and reveal truncation and damage.
        """
        streams = [*self.container.streams.video, *self.container.streams.audio]
        if not self.container.format.name.startswith("mov,") or not all(stream.frames for stream in streams):
            return
        stream_index_entries = [stream.index_entries for stream in self.container.streams]
        if all(
            entries[-1].pos + entries[-1].size <= self._file_size
            for entries in stream_index_entries
            if len(entries)
        ):
            self._is_skipping_audio_and_video = True
            for stream in streams:
                stream.discard = Discard.all

    def read_packets(self, on_progress: Callable[[float], None] | None = None) -> Iterator[av.Packet]:
        """Yield the non-empty packets. A demuxing error ends the iteration, and is recorded as damage."""
        try:
            for packet_index, packet in enumerate(self.container.demux()):
                if on_progress and packet_index % PROGRESS_INTERVAL_PACKETS == 0:
                    on_progress(min(max(packet.pos or 0, 0) / self._file_size, 1.0))
                if packet.size:
                    if self._integrity:
                        if packet_index == 0 and packet.pts == 0:
                            # FFmpeg may take the first cue of a slow video for the file's start.
                            self._integrity.start_offset = min(self._integrity.start_offset, 0)
                        self._integrity.record_packet(packet)
                        check_video_duration(self._integrity.video_end)
                    elif packet.pts is not None:
                        self._last_end_seconds = max(
                            self._last_end_seconds,
                            float((packet.pts + (packet.duration or 0)) * packet.time_base),
                        )
                    yield packet
        except av.FFmpegError:
            self._has_lost_data = True
        self._is_finished = True

    def describe_damage(self) -> str:
        """Return why part of the file may be missing, or an empty string. Call after reading all packets."""
        if self._integrity:
            problem = "" if self._is_skipping_audio_and_video else self._integrity.describe_problem()
            ends_early = False
        else:
            problem = ""
            ends_early = (
                self._last_end_seconds + END_TOLERANCE_SECONDS < (self.container.duration or 0) / av.time_base
            )
        return problem or ("it is damaged, or cut short" if self._has_lost_data or ends_early else "")


def _open_subtitles(path: Path) -> InputContainer:
    read_file_header(path)
    check_size_limit(path.stat().st_size, MAX_BITMAP_SUBTITLE_BYTES)
    options = {
        "format_whitelist": SUBTITLE_CONTAINER_FORMATS[path.suffix.lower()],
        "protocol_whitelist": "file",
    }
    if path.suffix.lower() == ".idx":
        data_path = _find_vobsub_data_file(path)
        check_size_limit(data_path.stat().st_size, MAX_BITMAP_SUBTITLE_BYTES)
        options["sub_name"] = f"file:{data_path}"
    try:
        return av.open(f"file:{path}", "r", container_options=options)
    except av.FFmpegError as error:
        raise UnreadableFileError("it is not a subtitle file, or its header is damaged") from error


def _find_vobsub_data_file(index_path: Path) -> Path:
    for data_path in filter(Path.is_file, map(index_path.with_suffix, (".sub", ".SUB"))):
        return data_path
    raise UnreadableFileError(f"its pictures are in {index_path.with_suffix('.sub').name}, which is missing")


def _is_vobsub_truncated(index_path: Path) -> bool:
    """Return whether a VobSub index has offsets past the end of its .sub file, which FFmpeg ignores."""
    data_byte_count = _find_vobsub_data_file(index_path).stat().st_size
    return any(
        int(offset, 16) >= data_byte_count
        for offset in VOBSUB_OFFSET_PATTERN.findall(read_bytes(index_path, MAX_SUBTITLE_BYTES))
    )


class AudioDecoder:
    """Decodes one audio stream's packets to mono float32 at `SPEECH_SAMPLE_RATE`, filling gaps with silence.

    `start_offset` is the timestamp of time 0, and `get_duration` returns the video's duration, in seconds.
    """

    def __init__(
        self, stream: av.AudioStream, start_offset: float, get_duration: Callable[[], float | None]
    ) -> None:
        self._stream = stream
        self._start_offset = start_offset
        self._get_duration = get_duration
        self._resamplers: dict[tuple[str, str, int], av.AudioResampler] = {}
        self.decoded_seconds = 0.0
        """The duration of the samples yielded so far."""
        self.lost_seconds = 0.0
        """The duration of the audio that is missing or could not be decoded."""

    def decode_packets(self, packets: Iterable[av.Packet]) -> Iterator[np.ndarray]:
        """Yield blocks of samples for `packets`, which follow those of the previous call."""
        for time, samples in self._decode_blocks(packets):
            duration = self._get_duration() or 0
            # A timestamp past the film's end is a discontinuity, as in concatenated recordings.
            if time and time <= duration + MAX_DRIFT_SECONDS:
                max_delay = max(MAX_AUDIO_DELAY_SECONDS, MAX_AUDIO_DELAY_FRACTION * duration)
                if time - self.decoded_seconds > (
                    MAX_AUDIO_GAP_SECONDS if self.decoded_seconds else max_delay
                ):
                    self.lost_seconds += time - self.decoded_seconds
                while (gap := time - self.decoded_seconds) > MAX_DRIFT_SECONDS:
                    yield self._count_samples(
                        np.zeros(int(min(gap, MAX_SILENCE_BLOCK_SECONDS) * SPEECH_SAMPLE_RATE), np.float32)
                    )
            yield self._count_samples(samples)

    def _count_samples(self, samples: np.ndarray) -> np.ndarray:
        self.decoded_seconds += len(samples) / SPEECH_SAMPLE_RATE
        return samples

    def _decode_blocks(self, packets: Iterable[av.Packet]) -> Iterator[tuple[float | None, np.ndarray]]:
        """Yield the time and the samples of each block of contiguous frames that have the same format."""
        block, block_time, block_format = av.AudioFifo(), None, ("", "", 1)
        for time, frame in self._decode_frames(packets):
            # A broadcast may change its channel layout mid-stream.
            audio_format = (frame.format.name, frame.layout.name, frame.sample_rate)
            block_seconds = block.samples / block_format[2]
            drift = 0 if time is None or block_time is None else abs(time - block_time - block_seconds)
            if (
                audio_format != block_format
                or block_seconds >= RESAMPLING_BLOCK_SECONDS
                or drift > MAX_DRIFT_SECONDS
            ):
                yield from ((block_time, samples) for samples in self._resample_block(block, block_format))
                block, block_time, block_format = av.AudioFifo(), time, audio_format
            frame.pts = None
            block.write(frame)
        yield from ((block_time, samples) for samples in self._resample_block(block, block_format))

    def _decode_frames(self, packets: Iterable[av.Packet]) -> Iterator[tuple[float | None, av.AudioFrame]]:
        stream_index, codec = self._stream.index, self._stream.codec_context
        time_base = float(self._stream.time_base or 0)
        for packet in packets:
            if packet.stream_index != stream_index or not packet.size:
                continue
            time = None if packet.pts is None else packet.pts * time_base - self._start_offset
            try:
                for frame in codec.decode(packet):
                    yield time, frame
            except av.FFmpegError:
                self.lost_seconds += (packet.duration or 0) * time_base or DEFAULT_PACKET_SECONDS

    def _resample_block(self, block: av.AudioFifo, audio_format: tuple[str, str, int]) -> list[np.ndarray]:
        if (frame := block.read()) is None:
            return []
        if audio_format not in self._resamplers:
            self._resamplers[audio_format] = av.AudioResampler("flt", "mono", SPEECH_SAMPLE_RATE)
        frame.pts = None
        try:
            mono_frames = self._resamplers[audio_format].resample(frame)
        except av.FFmpegError:
            self.lost_seconds += frame.samples / frame.sample_rate
            return []
        return [
            np.nan_to_num(mono.to_ndarray()[0]).clip(-MAX_AMPLITUDE, MAX_AMPLITUDE) for mono in mono_frames
        ]


class AudioReader(AudioDecoder):
    """Reads and decodes the audio stream `stream_index` of `demuxer`."""

    def __init__(self, demuxer: Demuxer, stream_index: int) -> None:
        stream = next(stream for stream in demuxer.container.streams.audio if stream.index == stream_index)
        super().__init__(stream, demuxer.start_offset, lambda: demuxer.duration)
        self._demuxer = demuxer

    def read_samples(self) -> Iterator[np.ndarray]:
        """Yield blocks of samples from the start of the file."""
        return self.decode_packets(self._demuxer.read_packets())

    def read_excerpt(self, start: float, seconds: float) -> np.ndarray:
        """Return `seconds` of samples from about `start`. Do not call `read_samples` afterwards."""
        blocks = [np.zeros(0, np.float32)]
        sample_count = ceil(seconds * SPEECH_SAMPLE_RATE)
        with suppress(av.FFmpegError):
            self._demuxer.container.seek(int((start + self._start_offset) * av.time_base))
            for _, samples in self._decode_blocks(self._demuxer.container.demux(self._stream)):
                blocks.append(samples)
                if sum(map(len, blocks)) >= sample_count:
                    break
        return np.concatenate(blocks)[:sample_count]
