"""Synthesise film lines over film audio, transcribe them, and split them for calibration and testing."""

import csv
import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import resample_poly

from classifiers.core.errors import MissingDataError, UnreadableFileError
from classifiers.core.model_store import download_model
from classifiers.core.types import Cue, DialogueTrack, ScreeningResult, SourceType
from classifiers.dialogue import whisper
from classifiers.dialogue.coverage import describe_missing_dialogue
from classifiers.dialogue.subtitles import parse_subtitles
from classifiers.dialogue.transcription import transcribe_audio
from classifiers.dialogue.whisper import detect_speech_segments
from classifiers.levels.term_counts import (
    DialogueCounts,
    count_dialogue_terms,
    extract_cue_terms,
    extract_terms,
)
from classifiers.media.container import select_audio_stream
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE, AudioReader, Demuxer
from classifiers.screening.text import screen_cues
from classifiers.text.lexicon import SEVERITIES
from classifiers.text.profanity import find_profanity
from classifiers.training.datasets import (
    RESERVED_DIVISOR,
    compute_cache_key,
    compute_with_pickle_cache,
    iterate_subtitle_files,
    list_trainable_videos,
    require_data_path,
)
from classifiers.training.levels.data import read_labelled_films

VOICE_REPOSITORY = "rhasspy/piper-voices"
PIPER_VOICES = (
    "en/en_US/john/medium/en_US-john-medium.onnx",
    "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "en/en_GB/cori/high/en_GB-cori-high.onnx",
)
VOICE_SAMPLING_WEIGHTS = (3, 2, 1)
"""The third voice is five times slower to synthesise."""
LINE_COUNTS_BY_SEVERITY = {"strong": 70, "moderate": 45, "mild": 35, "": 40}
"""The number of lines to select for each maximum severity. The empty key means no profanity."""
SPEAKABLE_LINE_PATTERN = re.compile(r"[A-Z][a-z'][A-Za-z',.!? ]{10,45}[.!?]")
SIGNAL_TO_NOISE_RATIOS_DB = (0, 5, 10, 20)
"""The level of the voice relative to the background audio."""
LENGTH_SCALE_RANGE = (0.8, 1.0)
VOICE_RMS = 0.05
PAUSE_SAMPLES = int(1.2 * SPEECH_SAMPLE_RATE)
MIN_BACKGROUND_SEGMENT_SAMPLES = int(1.5 * SPEECH_SAMPLE_RATE)
TARGET_BACKGROUND_SAMPLES = 300 * SPEECH_SAMPLE_RATE
EUPHEMISM_PATTERN = re.compile(
    r"\b(?:freak|frick|frig|flipp|fudge|shoot|heck|darn|dang|gosh|bleep|beep)", re.I
)


@dataclass(frozen=True)
class SpokenLine:
    """A synthesised line: its reference cue, its signal-to-noise ratio and Whisper's transcript of it."""

    reference: Cue
    snr_db: int
    transcript: str

    def iterate_profanity_outcomes(self) -> Iterator[tuple[str, str]]:
        """Yield each reference profanity's severity and outcome: "heard", "softened" or "missed"."""
        reference_ranks, transcript_ranks = (
            _get_severity_ranks(self.reference.text),
            _get_severity_ranks(self.transcript),
        )
        for rank in reference_ranks:
            if transcript_ranks and transcript_ranks[0] >= rank:
                transcript_ranks.pop(0)
                yield SEVERITIES[rank], "heard"
            else:
                is_milder = EUPHEMISM_PATTERN.search(self.transcript) or (
                    transcript_ranks and transcript_ranks[0] not in reference_ranks
                )
                yield SEVERITIES[rank], "softened" if is_milder else "missed"

    def match_words(self) -> list[bool]:
        """Return whether the transcript contains each reference word. Matches come first."""
        reference_words, transcript_words = (
            Counter(filter(str.isalpha, extract_terms(text)))
            for text in (self.reference.text, self.transcript)
        )
        return [True] * (reference_words & transcript_words).total() + [False] * (
            reference_words - transcript_words
        ).total()


def select_lines(tracks: Sequence[DialogueTrack], rng: random.Random) -> list[str]:
    """Return shuffled cue texts from `tracks`, up to the counts in `LINE_COUNTS_BY_SEVERITY`."""
    texts = sorted(
        {cue.text for track in tracks for cue in track.cues if SPEAKABLE_LINE_PATTERN.fullmatch(cue.text)}
    )
    rng.shuffle(texts)
    lines, remaining_counts = [], Counter(LINE_COUNTS_BY_SEVERITY)
    for text in texts:
        max_severity = "".join(SEVERITIES[rank] for rank in _get_severity_ranks(text)[:1])
        if remaining_counts[max_severity]:
            remaining_counts[max_severity] -= 1
            lines.append(text)
    rng.shuffle(lines)
    return lines


def decode_video_audio(video_path: Path) -> np.ndarray:
    """Return the video's audio as mono float32 samples, which are empty if it has no audio stream."""
    with Demuxer(video_path) as media:
        track = select_audio_stream(media.container)
        return np.concatenate(
            [np.zeros(0, np.float32), *(AudioReader(media, track.index).read_samples() if track else ())]
        )


def extract_background_audio(video_paths: Sequence[Path]) -> np.ndarray:
    """Return the videos' music and effects: the concatenated segments in which no speech is detected."""
    segments: list[np.ndarray] = []
    for video_path in video_paths:
        samples = decode_video_audio(video_path)
        edges = [
            edge
            for phrase in detect_speech_segments([samples])
            for edge in (phrase.start, phrase.start + len(phrase.samples))
        ]
        segments += [
            segment
            for segment in np.split(samples, edges)[::2]
            if len(segment) >= MIN_BACKGROUND_SEGMENT_SAMPLES
        ]
        if sum(map(len, segments)) >= TARGET_BACKGROUND_SAMPLES:
            break
    return np.concatenate(segments)


def synthesise_recording(
    lines: Sequence[str], background: np.ndarray, rng: random.Random
) -> tuple[np.ndarray, list[SpokenLine]]:
    """Mix synthesised `lines` over `background`. Return the samples and the timed lines."""
    segments, spoken_lines, sample_offset = [], [], 0
    for line_index, text in enumerate(lines):
        speech = np.pad(
            synthesise_speech(
                text, rng.choices(PIPER_VOICES, VOICE_SAMPLING_WEIGHTS)[0], rng.uniform(*LENGTH_SCALE_RANGE)
            ),
            (PAUSE_SAMPLES, 0),
        )
        background_segment = background.take(
            np.arange(sample_offset, sample_offset + len(speech)), mode="wrap"
        )
        snr_db = SIGNAL_TO_NOISE_RATIOS_DB[line_index % len(SIGNAL_TO_NOISE_RATIOS_DB)]
        segments.append(speech + _scale_to_rms(background_segment, VOICE_RMS / 10 ** (snr_db / 20)))
        spoken_lines.append(
            SpokenLine(
                Cue(
                    (sample_offset + PAUSE_SAMPLES) / SPEECH_SAMPLE_RATE,
                    (sample_offset + len(speech)) / SPEECH_SAMPLE_RATE,
                    text,
                ),
                snr_db,
                "",
            )
        )
        sample_offset += len(speech)
    return np.concatenate(segments), spoken_lines


def transcribe_lines(
    recording: np.ndarray, lines: Sequence[SpokenLine], whisper_model: str
) -> list[SpokenLine]:
    """Return `lines` with transcripts. Each transcribed cue is assigned to the line that it overlaps most."""
    track = transcribe_audio(np.array_split(recording, len(recording) // SPEECH_SAMPLE_RATE), whisper_model)
    starts, ends = np.array([(line.reference.start, line.reference.end) for line in lines]).T
    texts_by_line: list[list[str]] = [[] for _ in lines]
    for cue in track.cues if track else ():
        texts_by_line[(np.minimum(ends, cue.end) - np.maximum(starts, cue.start)).argmax()].append(cue.text)
    return [
        SpokenLine(line.reference, line.snr_db, " ".join(texts))
        for line, texts in zip(lines, texts_by_line, strict=True)
    ]


def synthesise_speech(
    text: str, voice: str = PIPER_VOICES[0], length_scale: float = 1.0, language: str = "en"
) -> np.ndarray:
    """Return mono samples of `text`. A higher `length_scale` is slower; `language` is an eSpeak voice."""
    speaker = _load_piper_voice(voice)
    speaker.config.length_scale = length_scale
    speaker.config.espeak_voice = language
    samples = np.concatenate([chunk.audio_float_array for chunk in speaker.synthesize(text)])
    return _scale_to_rms(resample_poly(samples, SPEECH_SAMPLE_RATE, speaker.config.sample_rate), VOICE_RMS)


@cache
def _load_piper_voice(voice: str) -> Any:
    import onnxruntime

    try:
        from piper_tts import PiperConfig, PiperVoice
    except ImportError:
        raise MissingDataError("Speech is synthesised by Piper: run `pip install piper-tts`.") from None
    onnxruntime.set_seed(0)  # Synthesis samples random noise.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    directory = download_model(VOICE_REPOSITORY, (voice, f"{voice}.json"))
    session = onnxruntime.InferenceSession(directory / voice, options)
    config = json.loads((directory / f"{voice}.json").read_text("utf-8"))
    return PiperVoice(session=session, config=PiperConfig.from_dict(config))


def _scale_to_rms(samples: np.ndarray, target_rms: float) -> np.ndarray:
    return (samples * target_rms / max(float(np.sqrt(np.mean(samples**2))), 1e-4)).astype(np.float32)


def _get_severity_ranks(text: str) -> list[int]:
    """Return the index in `SEVERITIES` of each profanity in `text`, in descending order."""
    return sorted((SEVERITIES.index(word.severity) for word in find_profanity(text)), reverse=True)


CALIBRATED_WHISPER_MODELS = tuple(f"openai/whisper-{size}" for size in ("tiny", "base", "small"))
LINE_SOURCE_FILM_COUNT = 40
NON_SPEECH_PATTERN = re.compile(r"\[[^\]]*\]|\([^)]*\)|[♪♫#].*|\b[A-Z][A-Z .\d]+:")
"""Sound descriptions, lyrics and speaker labels."""


@dataclass(frozen=True)
class SpeechSplit:
    """The films, lines and background audio of the calibration or the test split."""

    data_directory: Path
    name: str
    remainders: tuple[int, ...]
    """Its films' IMDb numbers modulo `RESERVED_DIVISOR`. Reserved films are in neither split."""
    max_films: int

    @cached_property
    def tracks(self) -> dict[str, DialogueTrack]:
        """The complete subtitle tracks of human-labelled films, by IMDb id."""
        return dict(islice(self._iterate_tracks(), self.max_films))

    def get_transcribed_lines(self, whisper_model: str) -> list[SpokenLine]:
        """Return the split's synthesised lines as `whisper_model` transcribes them. The result is cached."""
        recording_key = compute_cache_key(self.remainders, sys.modules[__name__])
        transcript_key = compute_cache_key(recording_key, transcribe_audio, whisper)
        return compute_with_pickle_cache(
            f"speech.{self.name}.{Path(whisper_model).name}",
            transcript_key,
            lambda: transcribe_lines(
                *compute_with_pickle_cache(f"speech.{self.name}", recording_key, self._synthesise_recording),
                whisper_model,
            ),
        )

    def list_background_videos(self) -> list[Path]:
        if self.name == "test":
            return list_library_videos(self.data_directory, select_trailers=True)
        return list_trainable_videos(self.data_directory, "proapp")

    def _synthesise_recording(self) -> tuple[np.ndarray, list[SpokenLine]]:
        rng = random.Random(0)
        lines = select_lines(
            [track for _, track in islice(self._iterate_tracks(), LINE_SOURCE_FILM_COUNT)], rng
        )
        return synthesise_recording(lines, extract_background_audio(self.list_background_videos()), rng)

    def _iterate_tracks(self) -> Iterator[tuple[str, DialogueTrack]]:
        films = read_labelled_films(self.data_directory)
        for imdb_id, content in iterate_subtitle_files(self.data_directory):
            if int(imdb_id[2:]) % RESERVED_DIVISOR in self.remainders and imdb_id in films:
                try:
                    track = parse_subtitles(content)
                except UnreadableFileError:
                    continue
                if (
                    films[imdb_id].is_labelled
                    and not track.damage
                    and not describe_missing_dialogue(track.cues, None)
                ):
                    yield imdb_id, track


def get_calibration_split(data_directory: Path) -> SpeechSplit:
    return SpeechSplit(data_directory, "calibration", (2,), max_films=150)


def get_test_split(data_directory: Path) -> SpeechSplit:
    return SpeechSplit(data_directory, "test", (1, 3, 4), max_films=400)


def list_library_videos(data_directory: Path, select_trailers: bool) -> list[Path]:
    """Return the library's real trailers, or else its scenes, which are dubbed in Russian."""
    with require_data_path(data_directory, "library-sources.csv").open(encoding="utf-8") as file:
        films = [
            row["film"] for row in csv.DictReader(file) if (row["video"] == "trailer") == select_trailers
        ]
    videos = sorted(require_data_path(data_directory, "library").glob("*/*.mp4"))
    return [video for video in videos if video.name.startswith(tuple(films))]


def compute_profanity_hit_mask(
    lines: Sequence[SpokenLine], severity: str = "", expected_outcome: str = "heard"
) -> np.ndarray:
    """Return whether each profanity of `severity` (any, if empty) has `expected_outcome`."""
    outcomes = (outcome_pair for line in lines for outcome_pair in line.iterate_profanity_outcomes())
    return np.array(
        [
            outcome == expected_outcome
            for word_severity, outcome in outcomes
            if severity in ("", word_severity)
        ]
    )


def compute_word_hit_mask(lines: Sequence[SpokenLine]) -> np.ndarray:
    """Return whether each reference word of `lines` is in its transcript."""
    return np.array([is_matched for line in lines for is_matched in line.match_words()])


def simulate_transcript(
    track: DialogueTrack, profanity_recall: float, word_recall: float, rng: random.Random
) -> DialogueTrack:
    """Convert subtitles into a simulated Whisper transcript.

    Non-speech text and exclamation marks are removed. Each profanity is retained with probability
    `profanity_recall`, and each other word with probability `word_recall`.
    """
    cues = []
    for cue in track.cues:
        spoken_words = NON_SPEECH_PATTERN.sub("", cue.text).replace("!", ".").split()
        retained_words = [
            word
            for word in spoken_words
            if rng.random() < (profanity_recall if find_profanity(word) else word_recall)
        ]
        if any(map(str.isalpha, text := " ".join(retained_words))):
            cues.append(replace(cue, text=text))
    return DialogueTrack(cues)


def screen_track_and_count_terms(
    track: DialogueTrack, source_type: SourceType
) -> tuple[ScreeningResult, DialogueCounts]:
    """Screen `track` as `source_type`, and return the result with the track's term counts."""
    result = screen_cues(track, source_type)
    return result, count_dialogue_terms(result, track.cues, extract_cue_terms(track.cues))
