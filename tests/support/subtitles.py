"""Write subtitle files in every supported format, and videos with embedded tracks."""

import struct
from contextlib import ExitStack
from fractions import Fraction
from heapq import merge
from itertools import groupby, islice

import av
import numpy as np
import pysubs2
import pytest
from av.stream import Disposition
from PIL import Image, ImageDraw, ImageFont

from classifiers.core.types import Cue
from classifiers.dialogue.versions import is_ocr_available
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE

SHADE_COUNT = 16
NOISE_FIELD = np.random.default_rng(0).random((400, 4000))

needs_tesseract = pytest.mark.skipif(not is_ocr_available(), reason="Tesseract is not installed")


def make_cues(lines, start=1.0, step=4.0):
    return [Cue(start + step * index, start + step * index + 2.5, line) for index, line in enumerate(lines)]


def write_text_subtitles(path, cues, **options):
    """Write `cues` in the format that the suffix of `path` implies."""
    file = pysubs2.SSAFile()
    file.extend(pysubs2.SSAEvent(round(1000 * cue.start), round(1000 * cue.end), cue.text) for cue in cues)
    file.save(path, **options)
    return path


def render_subtitle_bitmap(text, font, noise=0.0):
    """Return outlined text as shades: 0 is transparent, 1 the outline, `SHADE_COUNT` the fill. `noise` is the
    fraction of the fill that is erased.
    """
    words = text.split()
    text = " ".join(words[:5]) + "\n" * bool(words[5:]) + " ".join(words[5:])
    style = {"font": font, "align": "center", "spacing": font.size // 3}
    stroke = max(2, font.size // 16)
    _, _, width, height = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox(
        (8, 8), text, stroke_width=stroke, **style
    )
    image = Image.new("LA", (int(width) + 8, int(height) // 2 * 2 + 8))
    ImageDraw.Draw(image).text((8, 8), text, "white", stroke_width=stroke, stroke_fill="black", **style)
    luma, alpha = np.moveaxis(np.asarray(image), 2, 0)
    luma = luma * (
        NOISE_FIELD[: len(luma), : luma.shape[1]].repeat(2, 0).repeat(2, 1)[: len(luma), : luma.shape[1]]
        >= noise
    )
    return np.where(alpha > 127, 1 + (luma / 255 * (SHADE_COUNT - 1)).round(), 0).astype(np.uint8)


def write_pgs(path, cues, font=None, noise=0.0):
    """Write Blu-ray subtitles. The palette is shuffled, because a disc's palette is unordered."""
    palette_indexes = np.array([0, *np.random.default_rng(0).permutation(255)[:SHADE_COUNT] + 1], np.uint8)
    lumas = np.linspace(16, 235, SHADE_COUNT).astype(int)
    palette = b"\0\0" + b"".join(
        bytes([palette_index, luma, 128, 128, 255])
        for palette_index, luma in zip(palette_indexes[1:], lumas, strict=True)
    )
    with path.open("wb") as file:
        for cue_index, cue in enumerate(cues):
            colours = palette_indexes[
                render_subtitle_bitmap(cue.text, font or ImageFont.load_default(48), noise)
            ]
            size = struct.pack(">HH", *colours.shape[::-1])
            runs = b"".join(
                b"".join(_pack_pgs_run(*run) for run in _encode_run_lengths(row)) + b"\0\0" for row in colours
            )
            screen = struct.pack(">HHBH", 1920, 1080, 0x10, cue_index)
            for time, segment_type, body in (
                (cue.start, 0x16, screen + struct.pack(">BBBBHBBHH", 0x80, 0, 0, 1, 0, 0, 0, 100, 800)),
                (cue.start, 0x17, struct.pack(">BBHH", 1, 0, 100, 800) + size),
                (cue.start, 0x14, palette),
                (cue.start, 0x15, b"\0\0\0\xc0" + (len(runs) + 4).to_bytes(3) + size + runs),
                (cue.start, 0x80, b""),
                (cue.end, 0x16, screen + bytes(4)),
                (cue.end, 0x80, b""),
            ):
                file.write(
                    b"PG" + struct.pack(">IIBH", round(90_000 * time), 0, segment_type, len(body)) + body
                )
    return path


def write_vobsub(path, cues, font=None, noise=0.0):
    """DVD subtitles: the .idx at `path`, and its .sub. They have one shade between outline and fill."""
    index = ["# VobSub index file, v7 (do not modify this line!)", "size: 720x480", "id: en, index: 0"]
    with path.with_suffix(".sub").open("wb") as file:
        for cue in cues:
            shades = render_subtitle_bitmap(cue.text, font or ImageFont.load_default(26), noise)
            unit = _pack_dvd_subpicture(
                np.array([0, 2, 3, 1])[np.digitize(shades, [1, 6, 12])], cue.end - cue.start
            )
            ticks = round(90_000 * cue.start)
            packed_pts = struct.pack(
                ">BHH", 0x21 | ticks >> 29 & 14, ticks >> 14 & 0xFFFF | 1, ticks << 1 & 0xFFFF | 1
            )
            timestamp = "{:02}:{:02}:{:02}:{:03}".format(*pysubs2.time.ms_to_times(round(1000 * cue.start)))
            index.append(f"timestamp: {timestamp}, filepos: {file.tell():09x}")
            body = b"\x81\x80\x05" + packed_pts + b"\x20" + unit
            file.write(bytes.fromhex("000001ba4400040004010189c3f8000001bd") + len(body).to_bytes(2) + body)
    path.write_text("\n".join(index) + "\n")
    return path


def write_video_with_tracks(path, seconds, subtitles=(), audio_tracks=(), frame_rate=1):
    """Write a grey video. `subtitles` are (file, tags); `audio_tracks` are (16 kHz mono samples, tags)."""
    with ExitStack() as stack:
        container = stack.enter_context(av.open(f"file:{path}", "w"))
        video_stream = container.add_stream(
            "libx264", frame_rate, width=32, height=32, options={"preset": "ultrafast"}
        )
        streams = [_encode_grey_frames(video_stream, seconds, frame_rate)]
        for file, tags in subtitles:
            source = stack.enter_context(av.open(f"file:{file}"))
            stream = _apply_tags(container.add_stream_from_template(source.streams.subtitles[0]), tags)
            streams.append(_copy_packets(source, stream))
        for samples, tags in audio_tracks:
            streams.append(
                _encode_audio(
                    _apply_tags(container.add_stream("flac", SPEECH_SAMPLE_RATE, layout="mono"), tags),
                    samples,
                )
            )
        for packet in merge(*streams, key=lambda packet: (packet.pts or 0) * packet.time_base):
            container.mux(packet)
    return path


def write_mov_text_video(path, seconds, cues):
    """A grey video with `cues` as a mov_text stream, and its index at the start."""
    with av.open(f"file:{path}", "w", container_options={"movflags": "+faststart"}) as container:
        video_stream = container.add_stream(
            "libx264", 1, width=32, height=32, options={"preset": "ultrafast"}
        )
        stream = container.add_mux_stream("mov_text")
        stream.time_base = Fraction(1, 1000)
        packets = [av.Packet(len(cue.text.encode()).to_bytes(2) + cue.text.encode()) for cue in cues]
        for packet, cue in zip(packets, cues, strict=True):
            packet.stream, packet.time_base = stream, Fraction(1, 1000)
            packet.pts = packet.dts = round(1000 * cue.start)
            packet.duration = round(1000 * (cue.end - cue.start))
        for packet in merge(
            _encode_grey_frames(video_stream, seconds, 1),
            packets,
            key=lambda packet: packet.pts * packet.time_base,
        ):
            container.mux(packet)
    return path


def write_video_streams(path, streams):
    """Two seconds of square video for each (width, tags) in `streams`. The tag is_cover makes it one JPEG."""
    with av.open(f"file:{path}", "w") as container:
        packets = []
        for width, tags in streams:
            is_cover = tags.get("is_cover", False)
            stream = container.add_stream("mjpeg" if is_cover else "libx264", 5, width=width, height=width)
            stream.cctx.pix_fmt = "yuvj420p" if is_cover else "yuv420p"
            _apply_tags(stream, {name: value for name, value in tags.items() if name != "is_cover"})
            packets.append(islice(_encode_grey_frames(stream, 2, 5), 1 if is_cover else None))
        for packet in merge(*packets, key=lambda packet: packet.dts * packet.time_base):
            container.mux(packet)
    return path


def _apply_tags(stream, tags):
    tags = dict(tags)
    stream.disposition = tags.pop("disposition", Disposition(0)).value
    stream.metadata.update(tags)
    return stream


def _encode_grey_frames(stream, seconds, rate):
    frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), 128, np.uint8), "rgb24").reformat(
        format="yuv420p"
    )
    for count in range(seconds * rate):
        frame.pts, frame.time_base = count, Fraction(1, rate)
        yield from stream.encode(frame)
    yield from stream.encode()


def _copy_packets(source, stream):
    for packet in source.demux():
        if packet.size:
            packet.stream = stream
            yield packet


def _encode_audio(stream, samples):
    frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
    frame.sample_rate, frame.pts = SPEECH_SAMPLE_RATE, 0
    yield from (packet for packet in (*stream.encode(frame), *stream.encode()) if packet.size)


def _encode_run_lengths(row):
    return [(colour, len(list(run))) for colour, run in groupby(row.tolist())]


def _pack_pgs_run(colour, length):
    if colour and length < 3:
        return bytes([colour] * length)
    return struct.pack(">BHB", 0, 0xC000 | length, colour)


def _pack_dvd_subpicture(colours, seconds):
    def encode_row(row):
        runs = [
            (colour, min(length - offset, 255))
            for colour, length in _encode_run_lengths(row)
            for offset in range(0, length, 255)
        ]
        digits = "".join(
            f"{length << 2 | colour:0{1 + (length >= 4) + (length >= 16) + (length >= 64)}x}"
            for colour, length in runs
        )
        return bytes.fromhex(digits + "0" * (len(digits) % 2))

    even, odd = (b"".join(map(encode_row, colours[first_row::2])) for first_row in (0, 1))
    show_offset = 4 + len(even) + len(odd)
    hide_offset = show_offset + 24
    area = (colours.shape[1] - 1).to_bytes(3) + (len(colours) - 1).to_bytes(3)
    control = struct.pack(">HH", 0, hide_offset) + b"\x01\x03\x32\x10\x04\xff\xf0\x05" + area
    control += struct.pack(">BHHB", 6, 4, 4 + len(even), 0xFF)
    control += struct.pack(">HHBB", round(seconds * 90_000 / 1024), hide_offset, 2, 0xFF)
    return struct.pack(">HH", show_offset + len(control), show_offset) + even + odd + control
