import os
from fractions import Fraction
from itertools import islice

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from classifiers.core.errors import UnreadableFileError
from classifiers.media.decoder import VideoReader, VideoReaderPool, probe_duration, read_images_at
from classifiers.media.frames import MAX_IMAGE_SIDE_PIXELS
from tests.support.videos import (
    TEST_FRAME_RATE,
    TEST_FRAME_SIZE,
    add_audio_stream,
    load_sample_image,
    make_shot_frames,
    write_silence,
    write_video,
)

FAST_START = {"movflags": "faststart"}
CONTAINERS = {
    "fast.mp4": {"options": FAST_START},
    "fragmented.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "film.mkv": {},
    "streamed.mkv": {"options": {"live": "1"}},
    "film.ts": {},
    "film.flv": {},
    "film.avi": {"codec": "mpeg4"},
    "film.wmv": {"codec": "wmv2"},
    "film.ogv": {"codec": "libvpx"},
}


@pytest.fixture(scope="module")
def source_frames():
    return np.concatenate([make_shot_frames(view, 1.5) for view in range(4)])


@pytest.fixture(scope="module")
def intact_videos(tmp_path_factory, source_frames):
    directory = tmp_path_factory.mktemp("whole")
    return {
        name: write_video(directory / name, source_frames, audio_seconds=6, **encoding_options)
        for name, encoding_options in CONTAINERS.items()
    }


def read_sample_times(path):
    with VideoReader(path) as video:
        return [frame.time for frame in video.sample_frames()], video.integrity.describe_problem()


def compute_mean_error(image, pixels):
    return np.abs(np.asarray(image, float) - pixels).mean()


def make_numbered_frames(count):
    """Return frames whose grey level equals their index."""
    return np.broadcast_to(np.arange(count, dtype=np.uint8)[:, None, None, None], (count, 32, 32, 3))


@pytest.mark.parametrize("name", CONTAINERS)
def test_intact_file_is_sampled_from_start_to_end(intact_videos, name):
    times, problem = read_sample_times(intact_videos[name])
    assert problem == ""
    assert times[0] < 0.15 and times[-1] > 5.8
    assert len(times) == pytest.approx(72, abs=1)
    assert np.diff(times).max() < 3.1 / TEST_FRAME_RATE


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("is_preallocated", [False, True], ids=["cut", "rest is zeros"])
def test_partial_download_is_reported(intact_videos, tmp_path, name, is_preallocated):
    data = intact_videos[name].read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) // 2 + 1].ljust(len(data) * is_preallocated, b"\0"))
    times, problem = read_sample_times(tmp_path / name)
    assert 0.5 < times[-1] < 5
    assert "cut short" in problem or "damaged" in problem


def test_truncated_file_reports_the_readable_percentage(tmp_path, source_frames):
    path = write_video(tmp_path / "film.mkv", source_frames)
    with av.open(path) as file:
        halfway = next(packet.pos for packet in file.demux() if packet.pts == 3000)
    path.write_bytes(path.read_bytes()[:halfway])
    assert read_sample_times(path)[1] == "it is cut short: only 0:03 of 0:06 (50%) could be read"


@pytest.mark.parametrize("name", ["fast.mp4", "film.mkv", "film.ts", "film.flv"])
def test_decoding_continues_after_a_damaged_span(intact_videos, tmp_path, name):
    data = bytearray(intact_videos[name].read_bytes())
    start = len(data) // 3
    length = len(data) // 5
    data[start : start + length] = bytes(length)
    (tmp_path / name).write_bytes(data)
    times, problem = read_sample_times(tmp_path / name)
    assert times[-1] > 5.8
    assert problem.startswith("it is damaged, first at 0:0")


@settings(derandomize=True, max_examples=40, deadline=None)
@given(name=st.sampled_from(["fast.mp4", "film.mkv", "film.avi", "film.flv"]), fraction=st.floats(0, 0.75))
def test_truncation_at_any_offset_is_rejected_or_reported(intact_videos, name, fraction):
    data = intact_videos[name].read_bytes()
    path = intact_videos[name].with_stem("cut")
    path.write_bytes(data[: int(len(data) * fraction)])
    try:
        problem = read_sample_times(path)[1]
    except UnreadableFileError as error:
        problem = str(error)
    assert problem


@pytest.mark.parametrize("name", CONTAINERS)
def test_audio_longer_than_video_is_not_damage(tmp_path, source_frames, name):
    assert (
        read_sample_times(
            write_video(tmp_path / name, source_frames[:24], audio_seconds=5, **CONTAINERS[name])
        )[1]
        == ""
    )


@pytest.mark.parametrize("name", ["film.mp4", "film.mkv"])
def test_held_frame_is_not_damage_and_preserves_timestamps(tmp_path, source_frames, name):
    path = write_video(
        tmp_path / name, source_frames[:48], timestamps=[*range(24), *range(120, 144)], audio_seconds=6
    )
    times, problem = read_sample_times(path)
    assert problem == ""
    assert times[12] == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("name", ["film.mp4", "film.mkv", "film.ts"])
def test_start_offset_is_subtracted(tmp_path, source_frames, name):
    path = write_video(
        tmp_path / name, source_frames[:48], timestamps=range(100 * TEST_FRAME_RATE, 102 * TEST_FRAME_RATE)
    )
    times, problem = read_sample_times(path)
    assert (times[0], problem) == (pytest.approx(0, abs=0.01), "")
    assert probe_duration(path) == pytest.approx(2, abs=0.1)


def test_the_same_frames_are_sampled_in_every_container(intact_videos):
    frame_indexes = []
    for name in ("fast.mp4", "fragmented.mp4", "film.mkv", "film.ts", "film.flv"):
        times = np.array(read_sample_times(intact_videos[name])[0])
        frame_indexes.append(np.round((times - times[0]) * TEST_FRAME_RATE).tolist())
    assert frame_indexes[1:] == frame_indexes[:-1]


@pytest.mark.parametrize("starts", [(0, 0), (0, 300), (300, 0), (30, 10, 5000)])
def test_concatenated_recordings_are_intact_with_continuous_timestamps(tmp_path, source_frames, starts):
    timestamp_ranges = (range(start * TEST_FRAME_RATE, (start + 2) * TEST_FRAME_RATE) for start in starts)
    parts = [
        write_video(tmp_path / "part.ts", source_frames[:48], timestamps=timestamps).read_bytes()
        for timestamps in timestamp_ranges
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    times, problem = read_sample_times(tmp_path / "joined.ts")
    assert problem == ""
    assert times == pytest.approx(np.arange(24 * len(starts)) / 12, abs=0.05)


def test_concatenated_recordings_with_audio_are_intact(intact_videos, tmp_path):
    (tmp_path / "joined.ts").write_bytes(intact_videos["film.ts"].read_bytes() * 2)
    times, problem = read_sample_times(tmp_path / "joined.ts")
    assert (times[-1], problem) == (pytest.approx(12, abs=0.3), "")


@pytest.mark.parametrize(
    ("resume_index", "has_hole"), [(605, False), (600, True)], ids=["reception", "zeros"]
)
def test_long_signal_loss_is_not_treated_as_a_join(tmp_path, resume_index, has_hole):
    path = write_video(tmp_path / "film.ts", make_shot_frames(0, 30, (64, 36)), codec="mpeg2video")
    with av.open(path) as file:
        byte_offsets = [packet.pos for packet in file.demux() if packet.size]
    data = path.read_bytes()
    start = byte_offsets[120]
    end = byte_offsets[resume_index]
    path.write_bytes(data[:start] + bytes((end - start) * has_hole) + data[end:])
    assert read_sample_times(path)[1].startswith("it is damaged, first at 0:0")


@pytest.mark.parametrize(
    ("name", "codec"), [("a.flv", "flv"), ("a.flv", "libx264"), ("a.avi", "libx264"), ("a.mkv", "libx264")]
)
def test_slide_show_is_intact(tmp_path, source_frames, name, codec):
    path = write_video(tmp_path / name, source_frames[::14], codec=codec, frame_rate=Fraction(1, 2))
    times, problem = read_sample_times(path)
    assert (times[-1], problem) == (pytest.approx(20, abs=2.1), "")


def test_oversized_file_error_names_the_limit(tmp_path, source_frames):
    wide = write_video(tmp_path / "wide.avi", np.zeros((1, 4800, 8000, 3), np.uint8), codec="mpeg4")
    long = write_video(tmp_path / "long.mkv", source_frames[:2], timestamps=[0, 17 * 3600 * TEST_FRAME_RATE])
    large = write_video(tmp_path / "large.mkv", source_frames[:2])
    os.truncate(large, 501 * 10**9)
    for path, limit in ((wide, "8192x4608 pixels"), (long, "16 hours"), (large, "500 GB")):
        with pytest.raises(UnreadableFileError, match=f"the limit of {limit}"):
            VideoReader(path)
    large.unlink()


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_metadata_is_applied(tmp_path, source_frames, degrees):
    path = write_video(
        tmp_path / "phone.mp4",
        source_frames[:2],
        configure_stream=lambda stream: stream.set_display_rotation(degrees),
    )
    assert compute_mean_error(read_images_at(path, [0])[0], np.rot90(source_frames[0], degrees // 90)) < 8


def test_anamorphic_pixels_are_made_square(tmp_path, source_frames):
    path = write_video(tmp_path / "dvd.mp4", source_frames[:2], sample_aspect_ratio=Fraction(3, 2))
    assert read_images_at(path, [0])[0].size == (240, 90)


@pytest.mark.parametrize(
    "codec_attributes",
    [{"pix_fmt": "yuv420p10le"}, {"pix_fmt": "yuv444p"}, {"color_primaries": 3, "color_trc": 3}],
)
def test_high_bit_depth_and_reserved_colour_tags_decode_correctly(tmp_path, source_frames, codec_attributes):
    assert (
        compute_mean_error(
            read_images_at(write_video(tmp_path / "a.mkv", source_frames[:2], **codec_attributes), [0])[0],
            source_frames[0],
        )
        < 8
    )


def test_high_dynamic_range_keeps_its_colour(tmp_path):
    # A red of 100 nits as BT.2020 with the PQ curve stores it.
    frames = np.full((2, 32, 32, 3), (118, 67, 42), np.uint8)
    path = write_video(tmp_path / "hdr.mkv", frames, pix_fmt="yuv420p10le", color_trc=16, color_primaries=9)
    red, green, blue = read_images_at(path, [0])[0].getpixel((16, 16))
    assert red > 150 and red > 3 * max(green, blue)


def test_large_frames_are_downscaled_before_buffering(tmp_path):
    with VideoReader(
        write_video(tmp_path / "big.avi", make_shot_frames(0, 0.1, (2560, 1440)), codec="mpeg4")
    ) as video:
        frame = next(video.sample_frames())
    assert frame.raw.width == MAX_IMAGE_SIDE_PIXELS
    assert compute_mean_error(frame.to_image(), make_shot_frames(0, 0.1, (640, 360))[0]) < 8


@pytest.mark.parametrize("name", ["film.mp4", "film.mkv", "film.ts"])
def test_images_are_returned_in_the_requested_order(tmp_path, name):
    path = write_video(tmp_path / name, make_numbered_frames(240), timestamps=range(0, 240 * 6, 6))
    grey_levels = [image.getpixel((9, 9))[0] for image in read_images_at(path, [50.1, 0, 25.6, 2, 2, 500])]
    assert grey_levels == pytest.approx([200, 0, 102, 8, 8, 239], abs=2)


@pytest.mark.parametrize("name", ["film.mp4", "film.mkv", "film.ts"])
def test_pooled_reader_is_reused_and_seeks_without_false_losses(tmp_path, name):
    path = write_video(tmp_path / name, make_shot_frames(0, 5), audio_seconds=5)
    acquired_readers = set()
    with VideoReaderPool() as pool:
        for start, frame_count in ((0.5, 2), (3.5, None), (1.5, 2)):
            with pool.acquire_reader(path) as reader, VideoReader(path) as new_reader:
                times, expected_times = (
                    [frame.time for frame in islice(video.sample_frames_from(start), frame_count)]
                    for video in (reader, new_reader)
                )
                assert times and times == expected_times
                assert reader.integrity.lost_spans == new_reader.integrity.lost_spans
                acquired_readers.add(reader)
        with pool.acquire_reader(path) as first_reader, pool.acquire_reader(path) as second_reader:
            assert acquired_readers == {first_reader} and second_reader is not first_reader


def test_a_colon_in_a_name_is_not_a_protocol(tmp_path, source_frames, monkeypatch):
    write_video(tmp_path / "Alien:Covenant.mkv", source_frames[:2])
    monkeypatch.chdir(tmp_path)
    assert read_images_at("Alien:Covenant.mkv", [0])[0].size == TEST_FRAME_SIZE


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"\n<!DOCTYPE html><html><body>Not found</body></html>", "it is a web page"),
        (b"ffconcat version 1.0\nfile other.ts\n", "it is a playlist"),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n", "it is a playlist"),
        (b"Some notes on the film.\n" * 200, "it is not a video"),
    ],
)
@pytest.mark.parametrize("name", ["film.mp4", "film.m3u8"])
def test_non_video_file_is_rejected_with_its_cause(intact_videos, tmp_path, name, content, cause):
    (tmp_path / "other.ts").write_bytes(intact_videos["film.ts"].read_bytes())
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UnreadableFileError, match=cause):
        VideoReader(tmp_path / name)
    assert probe_duration(tmp_path / name) is None


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "GIF", "WEBP"])
def test_image_file_is_rejected(tmp_path, image_format):
    load_sample_image().resize(TEST_FRAME_SIZE, Image.Resampling.BOX).save(
        tmp_path / "film.mp4", image_format
    )
    with pytest.raises(UnreadableFileError, match="it is a picture"):
        VideoReader(tmp_path / "film.mp4")


def test_audio_only_file_is_rejected(tmp_path):
    with av.open(tmp_path / "film.mp4", "w") as file:
        write_silence(file, add_audio_stream(file), 1)
    with pytest.raises(UnreadableFileError, match="sound but no picture"):
        VideoReader(tmp_path / "film.mp4")


def test_mp4_without_index_is_rejected(tmp_path, source_frames):
    path = write_video(tmp_path / "film.mp4", source_frames[:24])
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(UnreadableFileError, match="index is missing"):
        VideoReader(path)
