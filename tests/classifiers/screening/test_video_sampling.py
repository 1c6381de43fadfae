import tracemalloc
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest

from classifiers.core.errors import ScreeningPaused
from classifiers.core.types import FRAME_FLAGS_KEY, SceneHint, ScreeningStatus, SourceType
from classifiers.media import decoder
from classifiers.media.decoder import VideoReader
from classifiers.screening import video_budget, video_sampling
from classifiers.screening.video import FindingAggregator, extract_key_frame_features, screen_video
from classifiers.screening.video_sampling import (
    classify_coarse_to_fine,
    read_coarse_key_frames,
    screen_video_sparsely,
)
from classifiers.sound.timeline import SoundTimeline
from classifiers.vision.frame_classifier import FramePrediction
from classifiers.vision.keyframes import read_key_frames
from tests.support.videos import (
    TEST_FRAME_RATE,
    make_black_frames,
    make_pistol_frames,
    make_shot_frames,
    write_video,
)

pytestmark = pytest.mark.usefixtures("cache_inference")

LOW_FRAME_RATE = 6
"""Keeps the videos of sparse mode quick to encode."""


def make_x264_options(settings):
    options = {"x264-params": settings, "preset": "veryfast"}
    return {"configure_stream": lambda stream: setattr(stream.codec_context, "options", options)}


def screen_sparsely(path, *arguments, **options):
    return screen_video(path, SourceType.FEATURE, *arguments, sparse=True, **options)


def get_gun_spans(result):
    return [(start, end) for label, _, start, end in result.features[FRAME_FLAGS_KEY] if label == "gun"]


def read_coarse_frames(path):
    """Return the coarse key frames of `path`, and the number of frames that were decoded for them."""
    with VideoReader(path) as demuxer, VideoReader(path) as video:
        key_frames = read_coarse_key_frames(list(demuxer.read_packet_groups()), video)
        assert video.integrity.lost_spans == []
        return key_frames, video.integrity.frame_count


def is_pistol_image(image):
    return np.abs(np.asarray(image.resize((160, 90)), float) - make_pistol_frames(0.05)[0]).mean() < 8


@pytest.fixture(scope="module")
def gun_frames():
    """Frames that show a gun from 6 to 12 seconds, of 18."""
    return np.concatenate([make_shot_frames(0, 6), make_pistol_frames(6), make_shot_frames(3, 6)])


@pytest.fixture(scope="module")
def gun_video(tmp_path_factory, gun_frames):
    return write_video(
        tmp_path_factory.mktemp("film") / "film.mkv",
        gun_frames[:: TEST_FRAME_RATE // LOW_FRAME_RATE],
        frame_rate=LOW_FRAME_RATE,
        gop_size=250,
        audio_seconds=18,
    )


@pytest.mark.parametrize(
    ("name", "encoding_options", "max_decoded_frames"),
    [
        ("at cuts.mp4", make_x264_options("keyint=250"), 3),
        ("too soon to be keyed.mkv", make_x264_options("keyint=400:min-keyint=200"), 250),
        ("one key frame.mp4", make_x264_options("keyint=500:scenecut=0"), 300),
        ("every three seconds.mkv", make_x264_options("keyint=72:scenecut=0"), 3),
        ("open groups.ts", make_x264_options("keyint=22:scenecut=0:open-gop=1:b-adapt=0"), 5),
        ("disc.mpg", {"codec": "mpeg2video", "gop_size": 12, "max_b_frames": 2}, 5),
        ("every frame.avi", {"codec": "mpeg4", "gop_size": 1}, 5),
    ],
)
def test_scene_is_sampled_for_any_i_frame_placement(
    tmp_path, gun_frames, name, encoding_options, max_decoded_frames
):
    key_frames, decoded_count = read_coarse_frames(
        write_video(tmp_path / name, gun_frames, **encoding_options)
    )
    shows_pistol = [is_pistol_image(key_frame.image) for key_frame in key_frames]
    assert any(shows_pistol) and len(key_frames) <= 5 and decoded_count <= max_decoded_frames
    assert shows_pistol == [5.98 < key_frame.time < 11.98 for key_frame in key_frames]
    assert (key_frames[0].start, key_frames[-1].end) == pytest.approx((0, 18), abs=0.15)


def test_content_after_a_black_i_frame_is_sampled(tmp_path):
    frames = np.concatenate([make_black_frames(1), make_pistol_frames(2)])
    path = write_video(tmp_path / "film.mp4", frames, **make_x264_options("keyint=250:scenecut=0"))
    (key_frame,), _ = read_coarse_frames(path)
    assert is_pistol_image(key_frame.image)
    assert (key_frame.start, key_frame.end) == pytest.approx((1, 3), abs=0.1)


@pytest.mark.parametrize(
    ("name", "encoding_options", "quarter_turns"),
    [
        ("av1.mkv", {"codec": "libsvtav1"}, 0),
        ("hevc.mp4", {"codec": "libx265", "pix_fmt": "yuv420p10le"}, 0),
        ("rotated.mp4", {"configure_stream": lambda stream: stream.set_display_rotation(90)}, -1),
        ("anamorphic.mp4", {"sample_aspect_ratio": Fraction(4, 3)}, 0),
        ("late.ts", {"timestamps": range(2400, 2424)}, 0),
        ("variable.mp4", {"timestamps": [*range(0, 12, 3), *range(12, 24)], "pix_fmt": "yuv444p"}, 0),
    ],
)
def test_unusual_encodings_give_the_same_frame_in_both_modes(tmp_path, name, encoding_options, quarter_turns):
    frame_count = len(encoding_options.get("timestamps", range(24)))
    frames = np.rot90(make_pistol_frames(1), quarter_turns, (1, 2))[:frame_count]
    path = write_video(tmp_path / name, frames, **encoding_options)
    for (key_frame,) in (read_coarse_frames(path)[0], read_key_frames(path)):
        assert is_pistol_image(key_frame.image)
        assert (key_frame.start, key_frame.end) == pytest.approx((0, 1), abs=0.15)


def test_only_candidates_are_refined(gun_video):
    with VideoReader(gun_video) as video:
        ((chunk_result, _),) = screen_video_sparsely(video, 1, None)
    frames = [prediction.features for prediction in chunk_result.predictions]
    assert frames[0].is_coarse and frames[-1].is_coarse and not all(frame.is_coarse for frame in frames)
    assert [frame.scores["gun"] > 0.5 for frame in frames] == [6 <= frame.time < 12 for frame in frames]
    assert all(earlier.end == later.start for earlier, later in pairwise(frames))


def test_context_frames_are_coarse_and_share_the_spans_around_a_candidate(gun_video, monkeypatch):
    monkeypatch.setattr(video_budget.RefinementBudget, "select_times", lambda *_: [])
    with VideoReader(gun_video) as video:
        ((chunk_result, _),) = screen_video_sparsely(video, 1, None)
    frames = [prediction.features for prediction in chunk_result.predictions]
    assert [frame.time for frame in frames] == pytest.approx([0, 1, 6, 7, 12], abs=0.1)
    assert all(frame.is_coarse for frame in frames)
    assert all(earlier.end == later.start for earlier, later in pairwise(frames))


def test_dense_mode_refines_only_candidates(tmp_path):
    path = write_video(tmp_path / "film.mkv", np.concatenate([make_shot_frames(0, 1), make_pistol_frames(1)]))
    harmless, pistol = classify_coarse_to_fine(list(read_key_frames(path)))
    assert (harmless.features.is_coarse, pistol.features.is_coarse) == (True, False)
    assert [flag.label for flag in pistol.findings] == ["gun"]


def test_sound_and_hints_make_harmless_frames_candidates(tmp_path):
    frames = make_shot_frames(0, 12)[:: TEST_FRAME_RATE // LOW_FRAME_RATE]
    probabilities = np.zeros((24, 4), np.float32)
    probabilities[4, 0] = 1
    with VideoReader(
        write_video(tmp_path / "film.mkv", frames, frame_rate=LOW_FRAME_RATE, gop_size=6)
    ) as video:
        hints = [SceneHint(10, 11, "scream", 0.9)]
        ((result, _),) = screen_video_sparsely(video, 1, None, hints, lambda: SoundTimeline(probabilities))
    assert {2.25, 10.5} <= {item.features.time for item in result.predictions if not item.features.is_coarse}


def test_mode_depends_on_source_type_and_duration(tmp_path):
    def is_sparse(source_type, minutes):
        path = write_video(
            tmp_path / "film.mkv", make_shot_frames(0, 1)[:2], timestamps=[0, minutes * 60 * TEST_FRAME_RATE]
        )
        return screen_video(path, source_type).features["sparse"]

    assert [is_sparse(SourceType.FEATURE, 1), is_sparse(SourceType.FEATURE, 5)] == [0, 1]
    assert [is_sparse(SourceType.TRAILER, 5), is_sparse(SourceType.TRAILER, 20)] == [0, 1]


def test_oversized_packet_group_falls_back_to_dense_mode(tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "MAX_GROUP_BYTES", 100)
    result = screen_sparsely(write_video(tmp_path / "film.mkv", make_pistol_frames(1)))
    assert (result.status, result.features["sparse"]) == (ScreeningStatus.WHOLE, 0)
    assert get_gun_spans(result) == [pytest.approx((0, 1), abs=0.1)]


@pytest.mark.parametrize("is_sparse", [True, False])
def test_paused_screening_resumes_with_the_same_result(gun_video, tmp_path, monkeypatch, is_sparse):
    def pause_screening(fraction):
        if fraction > 0.5:
            raise ScreeningPaused

    monkeypatch.setattr(video_sampling, "CHUNK_SECONDS", 5.0)
    expected = screen_video(gun_video, SourceType.FEATURE, sparse=is_sparse)
    assert (expected.status, get_gun_spans(expected)) == (ScreeningStatus.WHOLE, [(6, 12)])
    monkeypatch.setenv("MATINEE_THREADS", "1")
    with pytest.raises(ScreeningPaused):
        screen_video(gun_video, SourceType.FEATURE, pause_screening, tmp_path, sparse=is_sparse)
    truncated_file, *intact_files = sorted(tmp_path.iterdir())
    truncated_file.write_bytes(truncated_file.read_bytes()[:1000])
    modified_times = [file.stat().st_mtime_ns for file in intact_files]
    assert screen_video(gun_video, SourceType.FEATURE, None, tmp_path, sparse=is_sparse) == expected
    assert [file.stat().st_mtime_ns for file in intact_files] == modified_times != []


def test_checkpoint_is_valid_for_other_hints(tmp_path):
    path = write_video(tmp_path / "film.mkv", make_shot_frames(0, 1))
    hints = [SceneHint(0, 1, "gunshot", 0.9)]
    without_hints = screen_sparsely(path, None, tmp_path / "checkpoint")
    with_hints = screen_sparsely(path, None, tmp_path / "checkpoint", hints=hints)
    assert without_hints != with_hints == screen_sparsely(path, hints=hints)


def test_unwritable_checkpoint_does_not_fail_screening(tmp_path):
    path = write_video(tmp_path / "film.mkv", make_shot_frames(0, 1))
    assert screen_sparsely(path, None, path / "checkpoint").status == ScreeningStatus.WHOLE


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.mov", "mpeg4")])
@pytest.mark.parametrize("damage_type", ["cut", "zeros"])
def test_damage_between_key_frames_is_reported(tmp_path, name, codec, damage_type):
    options = {} if name.endswith("mkv") else {"movflags": "faststart"}
    path = write_video(tmp_path / name, make_shot_frames(0, 4), codec=codec, gop_size=250, options=options)
    with VideoReader(path) as video:
        packets = next(video.read_packet_groups()).packets
    start, end = packets[40].pos, packets[70].pos
    data = path.read_bytes()
    path.write_bytes(data[:start] + (b"" if damage_type == "cut" else bytes(end - start) + data[end:]))
    result = screen_sparsely(path)
    assert result.status == ScreeningStatus.PARTIAL
    assert "cut short" in result.problem or "damaged" in result.problem


@pytest.mark.parametrize("is_codec_unknown", [True, False])
def test_undecodable_sound_gives_a_partial_result(tmp_path, is_codec_unknown):
    path = write_video(tmp_path / "film.mkv", make_shot_frames(0, 1), audio_seconds=1)
    data = bytearray(path.read_bytes())
    if is_codec_unknown:
        data = data.replace(b"A_AAC", b"A_XYZ")
    else:
        with av.open(path) as container:
            for payload in {bytes(packet) for packet in container.demux(audio=0) if packet.size}:
                data = data.replace(payload, b"\x40" * len(payload))
    path.write_bytes(data)
    result = screen_video(path, SourceType.TRAILER)
    assert result.status == ScreeningStatus.PARTIAL and result.problem.startswith("its sound")


@pytest.mark.parametrize(
    ("delay_seconds", "expected_status"), [(40, ScreeningStatus.WHOLE), (99, ScreeningStatus.PARTIAL)]
)
def test_late_sound_is_a_silent_opening_unless_much_is_missing(tmp_path, delay_seconds, expected_status):
    source_path = write_video(
        tmp_path / "source.mkv",
        make_shot_frames(0, 1)[:9],
        timestamps=[*range(8), delay_seconds * TEST_FRAME_RATE],
        audio_seconds=1,
    )
    with av.open(source_path) as source, av.open(tmp_path / "film.mkv", "w") as film:
        streams = [film.add_stream_from_template(stream) for stream in source.streams]
        for packet in filter(lambda packet: packet.size, source.demux()):
            if packet.stream.type == "audio":
                packet.pts = packet.dts = packet.pts + round(delay_seconds / packet.time_base)
            packet.stream = streams[packet.stream_index]
            film.mux(packet)
    result = screen_video(tmp_path / "film.mkv", SourceType.TRAILER)
    assert result.status == expected_status and result.duration >= delay_seconds


def test_sound_that_ends_early_gives_a_partial_result(tmp_path):
    timestamps = [0, 100 * TEST_FRAME_RATE]
    path = write_video(
        tmp_path / "film.mkv", make_shot_frames(0, 1)[:2], timestamps=timestamps, audio_seconds=1
    )
    assert screen_video(path, SourceType.TRAILER).problem == "its sound ends at 0:01 of 1:40"


@pytest.mark.parametrize("is_sparse", [True, False])
def test_concatenated_mid_stream_recordings_are_complete(tmp_path, is_sparse):
    parts = []
    for frames in (make_shot_frames(0, 5), make_pistol_frames(5)):
        path = write_video(tmp_path / "part.ts", frames, **make_x264_options("keyint=72:scenecut=0"))
        with VideoReader(path) as video:
            parts.append(path.read_bytes()[next(video.read_packet_groups()).packets[12].pos :])
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    result = screen_video(tmp_path / "joined.ts", SourceType.FEATURE, sparse=is_sparse)
    assert (result.status, result.problem) == (ScreeningStatus.WHOLE, "")
    assert get_gun_spans(result)[-1][1] == pytest.approx(9, abs=0.3)


def test_aggregator_memory_is_bounded(tmp_path):
    (features,) = extract_key_frame_features(write_video(tmp_path / "film.mkv", make_shot_frames(0, 1)))
    aggregator = FindingAggregator(is_sparse=True)
    sizes = []
    tracemalloc.start()
    for second in range(0, 14400, 10):
        timing = {"shot_index": second, "time": second, "start": second, "end": second + 10}
        aggregator.add_prediction(FramePrediction(replace(features, **timing, thumbnail=bytes(20_000))))
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(sizes[720:]) < 1.1 * max(sizes[:720])
