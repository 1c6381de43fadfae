from fractions import Fraction

import av
import numpy as np
import pytest

from classifiers.core.errors import MatineeError
from classifiers.core.types import ScreeningStatus, SourceType
from classifiers.levels.limits import Limits
from classifiers.previews.inputs import PreviewInputs
from classifiers.previews.rendering import generate_preview, probe_video_parts
from classifiers.screening.sources import screen_source
from tests.support.timecoded_films import (
    CLOCK_FRAME_RATE,
    CLOCK_HEIGHT,
    CLOCK_WIDTH,
    decode_preview,
    is_speaking,
    write_timecode_video,
)


def generate_and_decode(video_path, target_seconds, **input_fields):
    output_path = video_path.with_name("out.mp4")
    inputs = PreviewInputs(tuple(probe_video_parts([(0, video_path)])), **input_fields)
    return generate_preview(inputs, target_seconds, Limits(), output_path, lambda _: None), decode_preview(
        output_path
    )


def test_video_without_subtitles_is_cut_at_audio_pauses(tmp_path):
    preview, decoded = generate_and_decode(write_timecode_video(tmp_path / "film.mkv", 60), 18)
    assert abs(decoded.duration - 18) < 1 and decoded.is_synchronised
    assert not is_speaking(np.ravel(preview.clips)).any()
    assert (
        np.diff(decoded.source_times[~np.isnan(decoded.source_times)]) >= 0
    ).all() and not decoded.contains_span(45, 60)
    assert any("speech is unchecked" in note for note in preview.notes)
    data = (tmp_path / "out.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(tmp_path / "out.mp4") as file:
        video_codec, audio_codec = (stream.codec_context for stream in file.streams)
        assert (video_codec.name, video_codec.pix_fmt, audio_codec.name, audio_codec.channels) == (
            "h264",
            "yuv420p",
            "aac",
            2,
        )
    result = screen_source(SourceType.TRAILER, tmp_path / "out.mp4")
    assert result.status == ScreeningStatus.FAILED and "a preview" in result.problem


def set_anamorphic_aspect(track):
    track.codec_context.sample_aspect_ratio = Fraction(3, 2)


def set_ten_bit_format(track):
    track.codec_context.pix_fmt = "yuv420p10le"


@pytest.mark.parametrize(
    ("name", "options", "width"),
    [
        ("surround.mkv", {"audio_tracks": [("eng", "5.1", 440)]}, CLOCK_WIDTH),
        ("dubbed.mkv", {"audio_tracks": [("fra", "mono", 880), ("eng", "mono", 440)]}, CLOCK_WIDTH),
        ("late.ts", {"start_timestamp": 900}, CLOCK_WIDTH),
        ("late.mkv", {"start_timestamp": 7}, CLOCK_WIDTH),
        ("anamorphic.mp4", {"configure_stream": set_anamorphic_aspect}, CLOCK_WIDTH * 3 // 2),
        ("ten bits.mkv", {"configure_stream": set_ten_bit_format}, CLOCK_WIDTH),
        (
            "rotated.mp4",
            {"quarter_turns": 1, "configure_stream": lambda track: track.set_display_rotation(90)},
            CLOCK_WIDTH,
        ),
    ],
)
def test_output_is_upright_and_synchronised_for_any_source_format(tmp_path, name, options, width):
    _, decoded = generate_and_decode(write_timecode_video(tmp_path / name, 15, **options), 6)
    assert abs(decoded.duration - 6) < 1 and decoded.is_synchronised
    assert (decoded.shape, decoded.pitch) == ((width, CLOCK_HEIGHT), 440)


def test_variable_frame_rate_is_resampled_by_repeating_frames(tmp_path):
    def drop_frames(second, image):
        return image if second % 2 < 1 or round(second * CLOCK_FRAME_RATE) % 4 == 0 else None

    preview, decoded = generate_and_decode(
        write_timecode_video(tmp_path / "film.mp4", 15, transform_image=drop_frames), 6
    )
    [(start, end)] = preview.clips
    assert (
        np.abs(
            decoded.source_times - np.linspace(start, end, len(decoded.source_times), endpoint=False)
        ).max()
        < 4.5 / CLOCK_FRAME_RATE
    )


def test_black_frames_and_advert_breaks_are_excluded(tmp_path):
    def black_out_titles(second, image):
        image[8:] *= not 12 <= second < 21
        image[:8, 64:] *= not 12 <= second < 21
        return image

    _, decoded = generate_and_decode(
        write_timecode_video(tmp_path / "film.mkv", 72, transform_image=black_out_titles),
        18,
        breaks=[(30, 42)],
    )
    assert (
        abs(decoded.duration - 18) < 1
        and not decoded.contains_span(12, 21)
        and not decoded.contains_span(30, 42)
    )


def test_video_without_audio_produces_silent_preview(tmp_path):
    preview, decoded = generate_and_decode(
        write_timecode_video(tmp_path / "film.mp4", 15, audio_tracks=()), 5
    )
    assert abs(decoded.duration - 5) < 1 and not decoded.has_audio.any() and "no sound" in preview.notes[-1]


def test_truncated_video_produces_preview_from_readable_part(tmp_path):
    video_path = write_timecode_video(tmp_path / "film.mkv", 60)
    video_path.write_bytes(video_path.read_bytes()[: video_path.stat().st_size // 2])
    _, decoded = generate_and_decode(video_path, 15)
    assert abs(decoded.duration - 15) < 1 and decoded.is_synchronised


def test_concatenated_recordings_are_rejected(tmp_path):
    video_path = write_timecode_video(tmp_path / "film.ts", 12)
    video_path.write_bytes(2 * video_path.read_bytes())
    with pytest.raises(MatineeError, match="clock jumps"):
        generate_and_decode(video_path, 5)
