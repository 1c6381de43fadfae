"""Decode a video file into timestamped frames."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from threading import Lock
from typing import Self

import av
from PIL import Image

from classifiers.core.errors import UnreadableFileError
from classifiers.media.container import check_frame_size, check_video_duration, open_container
from classifiers.media.frames import Frame, clear_unsupported_colour_tags
from classifiers.media.integrity import IntegrityTracker
from classifiers.media.stereo import has_stereo_tag

SAMPLE_RATE_RANGE_FPS = (11.9, 16.0)
"""The minimum and maximum sampling rate: every second frame at 24, 25 or 30 fps."""
DEFAULT_FRAME_RATE = 25.0
LARGE_FRAME_PIXELS = 1920 * 800
"""From this size on, downscaling hides block edges, so the deblocking filter is skipped."""
MAX_BUFFERED_FRAME_BYTES = 3_500_000
"""Slightly above 1080p. Larger sampled frames are downscaled at once, since many are buffered."""
SEEK_THRESHOLD_SECONDS = 10.0
"""Beyond this distance, seeking is cheaper than decoding forward."""
MAX_GROUP_BYTES = 128_000_000
"""The size limit of a `PacketGroup`: ten seconds of an Ultra HD Blu-ray."""
RESYNC_BYTES = 65536
"""How far FFmpeg scans for a broadcast's next packet before it fails and must be called again."""
TIMESTAMP_TOLERANCE_SECONDS = 1e-3
ZERO_PREFIX_BYTES = 8
"""No compressed frame starts with this many zero bytes, so they indicate a hole in the file."""
DOLBY_VISION_CODEC_TAGS = ("dvh1", "dvhe")
"""MP4 tags of Dolby Vision without a base layer that other players can display."""
DOLBY_VISION_COMPATIBILITY_OFFSET = 7
"""The offset of dv_bl_signal_compatibility_id in FFmpeg's AVDOVIDecoderConfigurationRecord."""


@dataclass(frozen=True)
class PacketGroup:
    """A group of pictures: the packets from one key frame up to the next. Times are in seconds."""

    start: float
    end: float
    packets: list[av.Packet]

    @property
    def duration(self) -> float:
        return self.end - self.start

    @property
    def byte_count(self) -> int:
        return sum(packet.size for packet in self.packets)


class PacketGroupTooLargeError(Exception):
    """A packet group exceeds `MAX_GROUP_BYTES`, so the file can only be decoded sequentially."""


class VideoReader:
    """An open video file. Not thread-safe.

    The constructor raises `UnreadableFileError` if the file is invalid or exceeds a size limit.
    """

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.container, self._stream = open_container(self.path)
        self._time_base = float(self._stream.time_base or 0)
        self.frame_rate = float(self._stream.guessed_rate or self._stream.average_rate or DEFAULT_FRAME_RATE)
        self.reset_integrity()
        min_rate, max_rate = SAMPLE_RATE_RANGE_FPS
        self.sample_interval = 1 / min(
            max(self.frame_rate / max(1, self.frame_rate // min_rate), min_rate), max_rate
        )
        """Seconds between sampled frames."""
        start = self._stream.start_time
        self._first_frame_time = (
            0.0 if start is None else start * self._time_base - self.integrity.start_offset
        )
        self._codec = self._stream.codec_context
        self.pixel_count = self._codec.width * self._codec.height
        self._codec.thread_count = 1
        self._is_tagged_stereo: bool | None = None
        self.on_other_packet: Callable[[av.Packet], None] = lambda packet: None
        """Called with each packet that is read from a stream other than the video."""
        try:
            check_frame_size(self._codec.width, self._codec.height)
            check_video_duration(0 if self.integrity.is_broadcast else self.integrity.declared_duration)
        except UnreadableFileError:
            self.container.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    @property
    def has_dolby_vision_colours(self) -> bool:
        """Whether the frames are in Dolby's IPT colour space, as in profile 5, and not in YCbCr."""
        if record := self._codec.coded_side_data.get("dovi_conf"):
            return not record[DOLBY_VISION_COMPATIBILITY_OFFSET]
        return self._codec.codec_tag in DOLBY_VISION_CODEC_TAGS

    def reset_integrity(self) -> None:
        """Replace `integrity` with a tracker that has recorded no packets, frames or losses."""
        self.integrity: IntegrityTracker = IntegrityTracker(
            self.path, self.container, self._stream, self.frame_rate
        )

    def enable_threaded_decoding(self, thread_count: int) -> None:
        """Decode on several threads; call it first. Damaged streams then decode nondeterministically."""
        self._codec.thread_type = "FRAME"
        self._codec.thread_count = thread_count

    def decode_frames(self) -> Iterator[Frame]:
        """Yield every decodable frame in order. `integrity` records what was lost."""
        return self._decode_packets(self._read_video_packets())

    def sample_frames(self, groups: Sequence[PacketGroup] = ()) -> Iterator[Frame]:
        """Yield at most one frame per `sample_interval`, at about half the cost of decoding every frame.

        If `groups` is given, only those consecutive groups are decoded; another reader may have demuxed them.
        """
        self._disable_loop_filter()
        packets = self._restart_decoder(groups) if groups else self._read_video_packets()
        last_slot = None
        for frame in self._decode_packets(
            self._skip_redundant_packets(packets), groups[0].start if groups else 0.0
        ):
            if (slot := self._get_sample_slot(frame.time)) != last_slot:
                last_slot = slot
                yield self._downscale_if_large(frame)

    def decode_frames_from(self, time_seconds: float) -> Iterator[Frame]:
        """Return `decode_frames`, starting at or before `time_seconds`."""
        self.seek_to_key_frame(time_seconds)
        return self.decode_frames()

    def sample_frames_from(self, time_seconds: float) -> Iterator[Frame]:
        """Return `sample_frames`, starting at or before `time_seconds`."""
        self.seek_to_key_frame(time_seconds)
        return self.sample_frames()

    def read_packet_groups(self) -> Iterator[PacketGroup]:
        """Yield the video packets in groups, without decoding. Raises `PacketGroupTooLargeError`."""
        packets: list[av.Packet] = []
        start = 0.0
        byte_count = 0
        for packet in self._read_video_packets():
            if not packets or packet.is_keyframe:
                time = max(start, self._get_packet_time(packet) or 0.0)
                if packets:
                    yield PacketGroup(start, time, packets)
                start = time
                byte_count = 0
                packets = []
            if memoryview(packet)[:ZERO_PREFIX_BYTES] == bytes(ZERO_PREFIX_BYTES) and self._codec.codec.lossy:
                self.integrity.record_loss()
            packets.append(packet)
            if (byte_count := byte_count + packet.size) > MAX_GROUP_BYTES:
                raise PacketGroupTooLargeError
        if packets:
            yield PacketGroup(start, max(start, self.integrity.video_end), packets)

    def decode_key_frame(self, group: PacketGroup) -> Frame | None:
        """Return the first frame of `group`, or None if its first packet alone gives no frame."""
        self._disable_loop_filter()
        raw_frames = list(self._decode_raw_frames(self._restart_decoder([group])[:1]))
        if not raw_frames:
            return None
        return self._downscale_if_large(self._build_frame(raw_frames[0], group.start, group.start))

    def seek_to_key_frame(self, time_seconds: float) -> None:
        """Seek to a key frame at or before `time_seconds`, retrying if an unindexed file overshoots."""
        seek_seconds = time_seconds
        while True:
            self._seek_container(seek_seconds)
            first_packet = next((packet for packet in self._read_video_packets() if packet.is_keyframe), None)
            if seek_seconds < 0 or (
                first_packet
                and (self._get_packet_time(first_packet) or 0.0) <= time_seconds + TIMESTAMP_TOLERANCE_SECONDS
            ):
                return self._seek_container(seek_seconds)
            seek_seconds -= max(SEEK_THRESHOLD_SECONDS, time_seconds - seek_seconds)

    def _seek_container(self, time_seconds: float) -> None:
        self.container.seek(int((time_seconds + self.integrity.start_offset) * av.time_base))
        self._codec.skip_frame = "DEFAULT"
        self.integrity.record_seek()

    def _restart_decoder(self, groups: Sequence[PacketGroup]) -> list[av.Packet]:
        """Flush the decoder and return the packets of `groups`, minus an open GOP's leading frames."""
        self._codec.flush_buffers()
        self._codec.skip_frame = "DEFAULT"
        self.integrity.record_decoder_restart(groups[0].start)
        first_packet, *later_packets = groups[0].packets
        decodable_packets = [
            packet
            for packet in later_packets
            if packet.pts is None or first_packet.pts is None or packet.pts >= first_packet.pts
        ]
        return [
            first_packet,
            *decodable_packets,
            *(packet for group in groups[1:] for packet in group.packets),
        ]

    def _disable_loop_filter(self) -> None:
        if not self._codec.is_open and self.pixel_count >= LARGE_FRAME_PIXELS:
            self._codec.options = {"skip_loop_filter": "all"}

    def _get_packet_time(self, packet: av.Packet) -> float | None:
        timestamp = packet.dts if packet.pts is None else packet.pts
        return None if timestamp is None else timestamp * self._time_base - self.integrity.start_offset

    def _downscale_if_large(self, frame: Frame) -> Frame:
        if sum(plane.buffer_size for plane in frame.raw.planes) <= MAX_BUFFERED_FRAME_BYTES:
            return frame
        return replace(frame, raw=frame.rescale_raw(frame.size, None, "AREA"))

    def _get_sample_slot(self, time: float) -> int:
        # Slots start at the first frame, so that every container yields the same samples. The half-frame
        # offset moves timestamps that were rounded to milliseconds away from slot boundaries.
        return int(
            (time - self._first_frame_time + min(0.5 / self.frame_rate, self.sample_interval / 2))
            // self.sample_interval
        )

    def _read_video_packets(self) -> Iterator[av.Packet]:
        for packet in self._demux_packets():
            if packet.size:
                self.integrity.record_packet(packet)
                if packet.stream_index == self._stream.index:
                    # Cap by the packet count, so that one corrupt timestamp cannot exceed the duration limit.
                    check_video_duration(min(self.integrity.video_end, self.integrity.packet_count))
                    yield packet
                else:
                    self.on_other_packet(packet)

    def _demux_packets(self) -> Iterator[av.Packet]:
        for _ in range(1 + (self.container.size or 0) // RESYNC_BYTES):
            try:
                yield from self.container.demux()
                return
            except av.FFmpegError as error:
                self.integrity.record_loss()
                has_lost_sync = isinstance(error, av.InvalidDataError | BlockingIOError)
                if not (has_lost_sync and self.integrity.is_broadcast):
                    return

    def _skip_redundant_packets(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        """Make the decoder skip each non-reference frame whose sample slot already has a frame."""
        filled_slots: deque[int] = deque(maxlen=16)
        for packet, next_packet in pairwise(chain(packets, [None])):
            assert packet is not None
            if packet.pts is not None:
                slot = self._get_sample_slot(packet.pts * self._time_base - self.integrity.start_offset)
                if slot in filled_slots and packet.is_keyframe and next_packet and next_packet.is_keyframe:
                    continue
                self._codec.skip_frame = "NONREF" if slot in filled_slots else "DEFAULT"
                filled_slots.append(slot)
            yield packet

    def _decode_packets(self, packets: Iterable[av.Packet], time: float = 0.0) -> Iterator[Frame]:
        for index, raw in enumerate(self._decode_raw_frames(packets)):
            frame = self._build_frame(raw, time, time + bool(index) / self.frame_rate)
            time = frame.time
            yield frame
        self.integrity.check_decoder_gap(self.integrity.video_end)

    def _build_frame(self, raw: av.VideoFrame, min_time: float, default_time: float) -> Frame:
        """Validate, record and wrap `raw`. `default_time` is used if it has no timestamp."""
        check_frame_size(raw.width, raw.height)
        clear_unsupported_colour_tags(raw)
        timestamp = raw.best_effort_timestamp
        time = (
            default_time
            if timestamp is None
            else max(min_time, timestamp * self._time_base - self.integrity.start_offset)
        )
        self.integrity.record_frame(time)
        if raw.is_corrupt or raw.decode_error_flags:
            self.integrity.record_loss()
        aspect_ratio = raw.width * float(self._stream.sample_aspect_ratio or 1) / raw.height
        if self._is_tagged_stereo is None:
            self._is_tagged_stereo = has_stereo_tag(self.path, raw)
        return Frame(time, raw, aspect_ratio, round(raw.rotation / 90), self._is_tagged_stereo)

    def _decode_raw_frames(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        # One corrupt packet would end the container's `decode`. The final None flushes the decoder.
        for packet in chain(packets, [None]):
            try:
                yield from self._codec.decode(packet)
            except av.FFmpegError:
                self.integrity.record_loss()


class VideoReaderPool:
    """Reuses open readers, because opening a long MP4 takes as long as decoding ten frames. Thread-safe.

    A reader keeps the decoder options of its first use, so `sample_frames` and `decode_frames` need separate
    pools. Exit the pool's context after every reader has been released.
    """

    def __init__(self, decoder_thread_count: int = 1) -> None:
        self._decoder_thread_count = decoder_thread_count
        self._idle_readers: defaultdict[Path, list[VideoReader]] = defaultdict(list)
        self._lock = Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for reader in chain.from_iterable(self._idle_readers.values()):
            reader.container.close()

    @contextmanager
    def acquire_reader(self, path: Path) -> Iterator[VideoReader]:
        """Yield a reader of `path` for exclusive use. Its position is undefined, and its `integrity` new."""
        with self._lock:
            idle_readers = self._idle_readers[path]
            reader = idle_readers.pop() if idle_readers else self._open_reader(path)
        try:
            reader.reset_integrity()
            yield reader
        finally:
            idle_readers.append(reader)

    def _open_reader(self, path: Path) -> VideoReader:
        reader = VideoReader(path)
        if self._decoder_thread_count > 1:
            reader.enable_threaded_decoding(self._decoder_thread_count)
        return reader


def probe_duration(path: Path | str) -> float | None:
    """Return the duration in seconds in the header at `path`, or None if it is absent or unreadable."""
    try:
        with VideoReader(path) as video:
            return video.integrity.declared_duration or None
    except UnreadableFileError:
        return None


def read_images_at(path: Path | str, times: Sequence[float]) -> list[Image.Image]:
    """Return the image displayed at each of `times`, in seconds; past the end, the last image."""
    images: dict[float, Image.Image] = {}
    with VideoReader(path) as video:
        frames = video.decode_frames()
        current_frame = next_frame = next(frames, None)
        if current_frame is None:
            raise UnreadableFileError("none of its frames can be decoded")
        for time_seconds in sorted(set(times)):
            if next_frame and time_seconds - next_frame.time > SEEK_THRESHOLD_SECONDS:
                frames = video.decode_frames_from(time_seconds)
                next_frame = next(frames, None)
            while next_frame and next_frame.time <= time_seconds + TIMESTAMP_TOLERANCE_SECONDS:
                current_frame = next_frame
                next_frame = next(frames, None)
            images[time_seconds] = current_frame.to_image()
    return [images[time_seconds] for time_seconds in times]
