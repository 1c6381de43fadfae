"""Transcribe a video's dialogue, with checkpoints. One minute of audio is buffered at a time."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from classifiers.core.concurrency import map_with_checkpoint
from classifiers.core.config import get_thread_count
from classifiers.core.errors import UnreadableFileError
from classifiers.core.types import Cue, DialogueTrack
from classifiers.dialogue.whisper import SpeechSegment, group_speech_windows, load_whisper
from classifiers.media.container import list_dialogue_streams
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE, AudioReader, Demuxer
from classifiers.text.language import FOREIGN_TRACK_FRACTION

MIN_PROBED_FILM_SECONDS = 20 * 60
"""A longer film's language is first detected from excerpts, so a foreign film takes only seconds."""
PROBE_COUNT = 8
PROBE_SECONDS = 40
MIN_FOREIGN_PROBES = 4
"""A stream is foreign if this many excerpts are foreign and none is English."""
MIN_SPEECH_SECONDS = 5.0
"""Shorter speech may be an instrument or a cry, and does not identify a language."""
MAX_UNRECOGNISED_FRACTION = 0.25
"""The fraction of the speech that may produce no words before the track counts as damaged."""
MIN_TRACK_LOG_PROBABILITY = -0.75
"""The mean log probability of a track's tokens, below which none of its speech counts as understood.

When Whisper misidentifies a language as English, the words it invents score about -1, on both sides of the
threshold for one window. English film dialogue scores about -0.5.
"""
MAX_LOST_AUDIO_SECONDS = 1.0
"""Above zero, because a stream often starts with a corrupt packet."""
PROGRESS_INTERVAL_SECONDS = 30
MIN_AUDIO_DURATION_FRACTION = 0.95
"""Audio that is shorter than this fraction of the video is truncated."""
AUDIO_DAMAGED_MESSAGE = "part of its sound is missing or damaged"


def transcribe_video(
    path: Path,
    model_name: str,
    on_progress: Callable[[float], None] | None = None,
    checkpoint_directory: Path | None = None,
) -> DialogueTrack | None:
    """Return the transcript of the first English audio stream, or else of a foreign or damaged one.

    Returns None if the video has no speech. `model_name` is Whisper's hub id or directory.
    """
    with Demuxer(path) as demuxer:
        audio_stream_indexes = [stream.index for stream in list_dialogue_streams(demuxer.container)]
        audio_streams = demuxer.container.streams.audio
        if audio_streams and all(stream.codec_context is None for stream in audio_streams):
            raise UnreadableFileError("its sound is in a codec that cannot be decoded")
    fallback_track = None
    for stream_index in audio_stream_indexes:
        track = _transcribe_track(
            path, stream_index, model_name, on_progress or (lambda _: None), checkpoint_directory
        )
        if track and track.cues and track.foreign < FOREIGN_TRACK_FRACTION:
            return track
        fallback_track = fallback_track or track
    return fallback_track


def transcribe_audio(
    sample_blocks: Iterable[np.ndarray],
    model_name: str,
    checkpoint_directory: Path | None = None,
    checkpoint_name: str = "",
) -> DialogueTrack | None:
    """Transcribe mono `sample_blocks`. Without speech, return None and do not load Whisper."""

    def transcribe_window(window: list[SpeechSegment]) -> dict[str, Any]:
        transcription = load_whisper(model_name, get_thread_count()).transcribe_window(window)
        return vars(transcription) | {"cues": [vars(cue) for cue in transcription.cues]}

    with closing(
        map_with_checkpoint(
            transcribe_window, group_speech_windows(sample_blocks), checkpoint_directory, checkpoint_name
        )
    ) as results:
        transcriptions = list(results)
    cues = [Cue(**cue) for window in transcriptions for cue in window["cues"]]
    speech_seconds = sum(window["seconds"] for window in transcriptions)
    english_windows = [window for window in transcriptions if not window["foreign"]]
    english_seconds = sum(window["seconds"] for window in english_windows)
    foreign_seconds = speech_seconds - english_seconds
    unrecognised_seconds = sum(window["seconds"] - window["understood"] for window in english_windows)
    if (
        sum(window["score"] * window["seconds"] for window in english_windows)
        < MIN_TRACK_LOG_PROBABILITY * english_seconds
    ):
        unrecognised_seconds = english_seconds
    if not cues and foreign_seconds + unrecognised_seconds < MIN_SPEECH_SECONDS:
        return None
    if foreign_seconds + unrecognised_seconds >= max(
        FOREIGN_TRACK_FRACTION * speech_seconds, MIN_SPEECH_SECONDS
    ):
        foreign_seconds += unrecognised_seconds  # Whisper can misidentify a low-resource language as English.
    is_unrecognised = unrecognised_seconds > max(
        MAX_UNRECOGNISED_FRACTION * speech_seconds, MIN_SPEECH_SECONDS
    )
    damage = (
        f"about {unrecognised_seconds / speech_seconds:.0%} of its speech could not be made out"
        if is_unrecognised
        else ""
    )
    return DialogueTrack(cues, damage, foreign=round(foreign_seconds / speech_seconds, 4), whisper=model_name)


def _transcribe_track(
    path: Path,
    stream_index: int,
    model_name: str,
    on_progress: Callable[[float], None],
    checkpoint_directory: Path | None,
) -> DialogueTrack | None:
    if _is_probed_audio_foreign(path, stream_index, model_name, on_progress):
        return DialogueTrack([], foreign=1.0, whisper=model_name)
    with Demuxer(path) as demuxer:
        reader = AudioReader(demuxer, stream_index)
        track = transcribe_audio(
            _read_samples_with_progress(reader, demuxer, on_progress),
            model_name,
            checkpoint_directory,
            f"speech-{stream_index}",
        )
        if track is None:
            return (
                DialogueTrack([], AUDIO_DAMAGED_MESSAGE, whisper=model_name)
                if reader.lost_seconds > MAX_LOST_AUDIO_SECONDS
                else None
            )
        damage = demuxer.describe_damage() or track.damage
        if (
            reader.lost_seconds > MAX_LOST_AUDIO_SECONDS
            or reader.decoded_seconds + MAX_LOST_AUDIO_SECONDS
            < MIN_AUDIO_DURATION_FRACTION * (demuxer.duration or 0)
        ):
            damage = damage or AUDIO_DAMAGED_MESSAGE
        return replace(track, damage=damage, length=demuxer.duration)


def _read_samples_with_progress(
    reader: AudioReader, demuxer: Demuxer, on_progress: Callable[[float], None]
) -> Iterator[np.ndarray]:
    next_report_seconds = 0.0
    for samples in reader.read_samples():
        if reader.decoded_seconds >= next_report_seconds:
            on_progress(min(reader.decoded_seconds / max(demuxer.duration or 0, 1), 1.0))
            next_report_seconds += PROGRESS_INTERVAL_SECONDS
        yield samples


def _is_probed_audio_foreign(
    path: Path, stream_index: int, model_name: str, on_progress: Callable[[float], None]
) -> bool:
    with Demuxer(path) as demuxer:
        duration = demuxer.duration or 0
        reader = AudioReader(demuxer, stream_index)
        foreign_count = 0
        if duration < MIN_PROBED_FILM_SECONDS:
            return False
        for start in np.linspace(0, duration, PROBE_COUNT + 2)[1:-1]:
            on_progress(0)
            window = next(group_speech_windows([reader.read_excerpt(start, PROBE_SECONDS)]), [])
            if sum(len(segment.samples) for segment in window) >= MIN_SPEECH_SECONDS * SPEECH_SAMPLE_RATE:
                if not load_whisper(model_name, get_thread_count()).is_foreign(window):
                    return False
                foreign_count += 1
    return foreign_count >= MIN_FOREIGN_PROBES
