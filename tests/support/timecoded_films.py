"""Videos with a timecode in every frame and periodic speech, to trace a preview back to its source."""

from dataclasses import dataclass
from fractions import Fraction
from heapq import merge

import av
import numpy as np

from classifiers.core.types import Cue
from tests.support.videos import load_sample_image

CLOCK_FRAME_RATE, CLOCK_SAMPLE_RATE = 12, 16000
CLOCK_WIDTH, CLOCK_HEIGHT, TIMECODE_BITS = 128, 72, 16
SPEECH_PERIOD_SECONDS, SPEECH_INTERVAL_SECONDS = 3.0, (0.4, 2.6)
"""Speech, represented by a tone, occupies this part of every period."""
ENGLISH_AUDIO_TRACKS = (("eng", "stereo", 440),)


def make_periodic_cues(texts):
    return [
        Cue(
            SPEECH_PERIOD_SECONDS * index + SPEECH_INTERVAL_SECONDS[0],
            SPEECH_PERIOD_SECONDS * index + SPEECH_INTERVAL_SECONDS[1],
            text,
        )
        for index, text in enumerate(texts)
    ]


def is_speaking(seconds, margin=0.0):
    return (seconds % SPEECH_PERIOD_SECONDS > SPEECH_INTERVAL_SECONDS[0] + margin) & (
        seconds % SPEECH_PERIOD_SECONDS < SPEECH_INTERVAL_SECONDS[1] - margin
    )


def write_timecode_video(
    path,
    seconds,
    *,
    start_second=0,
    audio_tracks=ENGLISH_AUDIO_TRACKS,
    transform_image=None,
    start_timestamp=0,
    quarter_turns=0,
    configure_stream=None,
):
    """Write a video whose timecode starts at `start_second`, and whose timestamps start at `start_timestamp`.

    `audio_tracks` are (language, layout, pitch in Hz). `transform_image(second, image)` returns a replacement
    image, or None to drop the frame.
    """
    backdrop = np.asarray(load_sample_image().resize((CLOCK_WIDTH, CLOCK_HEIGHT)))
    with av.open(f"file:{path}", "w") as container:
        width, height = (CLOCK_HEIGHT, CLOCK_WIDTH) if quarter_turns % 2 else (CLOCK_WIDTH, CLOCK_HEIGHT)
        video_stream = container.add_stream(
            "libx264", CLOCK_FRAME_RATE, {"preset": "ultrafast", "g": "24"}, width=width, height=height
        )
        video_stream.codec_context.thread_count = 1
        if configure_stream:
            configure_stream(video_stream)
        audio_streams = [
            container.add_stream("aac", CLOCK_SAMPLE_RATE, {"aac_coder": "fast"}, layout=audio_track[1])
            for audio_track in audio_tracks
        ]
        for audio_stream, (language, _, _) in zip(audio_streams, audio_tracks, strict=True):
            audio_stream.metadata["language"] = language
        packets = [[]]
        for frame_index in range(seconds * CLOCK_FRAME_RATE):
            timecode, image = start_second * CLOCK_FRAME_RATE + frame_index, backdrop.copy()
            image[:8] = (
                255 * (timecode >> np.arange(TIMECODE_BITS) & 1).repeat(CLOCK_WIDTH // TIMECODE_BITS)[:, None]
            )
            if (
                transform_image is None
                or (image := transform_image(timecode / CLOCK_FRAME_RATE, image)) is not None
            ):
                frame = av.VideoFrame.from_ndarray(
                    np.ascontiguousarray(np.rot90(image, -quarter_turns)), "rgb24"
                )
                frame.pts, frame.time_base = (
                    start_timestamp * CLOCK_FRAME_RATE + frame_index,
                    Fraction(1, CLOCK_FRAME_RATE),
                )
                packets[0] += video_stream.encode(frame)
        packets[0] += video_stream.encode()
        times = start_second + np.arange(seconds * CLOCK_SAMPLE_RATE) / CLOCK_SAMPLE_RATE
        for audio_stream, (_, layout, pitch) in zip(audio_streams, audio_tracks, strict=True):
            samples = np.zeros((audio_stream.codec_context.layout.nb_channels, len(times)), np.float32)
            # In a 5.1 mix, speech is only in the centre channel.
            samples[2 if layout == "5.1" else 0] = (
                0.3 * np.sin(2 * np.pi * pitch * times) * is_speaking(times)
            )
            block = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            block.sample_rate, block.pts = CLOCK_SAMPLE_RATE, start_timestamp * CLOCK_SAMPLE_RATE
            packets.append([*audio_stream.encode(block), *audio_stream.encode()])
        for packet in merge(*packets, key=lambda packet: packet.dts * packet.time_base):
            container.mux(packet)
    return path


@dataclass
class DecodedPreview:
    duration: float
    shape: tuple
    source_times: np.ndarray
    """The source time in each frame's timecode, or NaN in a dissolve."""
    has_audio: np.ndarray
    """Whether the audio is audible at each frame's midpoint."""
    pitch: float

    def contains_span(self, start, end):
        return bool(((self.source_times >= start) & (self.source_times < end)).any())

    @property
    def is_synchronised(self):
        """Whether the tone starts and stops within one frame of where the timecodes expect it."""
        midpoints = self.source_times + 0.5 / CLOCK_FRAME_RATE
        expects_audio, expects_silence = (
            is_speaking(midpoints, 1 / CLOCK_FRAME_RATE),
            ~is_speaking(midpoints, -1 / CLOCK_FRAME_RATE) & ~np.isnan(midpoints),
        )
        return bool(
            expects_audio.any()
            and self.has_audio[expects_audio].all()
            and not self.has_audio[expects_silence].any()
        )


def decode_preview(path):
    with av.open(f"file:{path}") as container:
        seconds, frames = container.duration / av.time_base, list(container.decode(video=0, audio=0))
    video_frames = [frame for frame in frames if isinstance(frame, av.VideoFrame)]
    blocks = [frame for frame in frames if isinstance(frame, av.AudioFrame)]
    samples, sample_rate = np.hstack([block.to_ndarray()[0] for block in blocks]), blocks[0].sample_rate
    bits = np.array(
        [
            video_frame.to_ndarray(width=CLOCK_WIDTH, height=CLOCK_HEIGHT, format="gray")[3, 4::8]
            for video_frame in video_frames
        ]
    )
    is_clear = (np.abs(bits - 127.5) > 100).all(axis=1)
    times = np.where(is_clear, (bits > 127) @ 2 ** np.arange(TIMECODE_BITS) / CLOCK_FRAME_RATE, np.nan)
    sample_indices = [
        round((video_frame.time + 0.5 / CLOCK_FRAME_RATE - blocks[0].time) * sample_rate)
        for video_frame in video_frames
    ]
    has_audio = np.array(
        [np.abs(samples[index - 100 : index + 100]).max(initial=0) > 0.01 for index in sample_indices]
    )
    pitch = np.abs(np.fft.rfft(samples[: 2 * sample_rate], 2 * sample_rate)).argmax() / 2
    return DecodedPreview(seconds, (video_frames[0].width, video_frames[0].height), times, has_audio, pitch)
