"""Detect speech in audio, and transcribe it with Whisper in int8, one window at a time.

Only detected speech is packed into Whisper's 30-second windows, so music alone is never transcribed. `python
-m classifiers.dialogue.whisper NAME PATH` downloads the model NAME and converts it into PATH.
"""

import hashlib
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from faster_whisper import WhisperModel
from faster_whisper.audio import pad_or_trim
from faster_whisper.tokenizer import Tokenizer
from faster_whisper.transcribe import get_compression_ratio, get_suppressed_tokens
from faster_whisper.vad import VadOptions, get_speech_timestamps

from classifiers.core.errors import MissingToolError, ModelUnavailableError
from classifiers.core.model_store import ensure_converted_model, get_cache_directory, run_converter
from classifiers.core.types import Cue
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE
from classifiers.text.profanity import find_profanity, has_strong_profanity

COPIED_FILES = ["tokenizer.json", "preprocessor_config.json"]
MODEL_FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer_config.json"]

WINDOW_SAMPLES = 30 * SPEECH_SAMPLE_RATE
LOOKAHEAD_SAMPLES = 60 * SPEECH_SAMPLE_RATE
VAD_OPTIONS = VadOptions(
    threshold=0.3,  # Below Silero's default of 0.5: missed profanity costs more than extra decoding.
    min_speech_duration_ms=100,
    max_speech_duration_s=15,
    min_silence_duration_ms=600,
    speech_pad_ms=300,
)

ENGLISH_TOKEN = "<|en|>"
MIN_ENGLISH_PROBABILITY = 0.5
"""A window below this is foreign. Forcing English on such a window makes Whisper translate it."""
# The next three thresholds are OpenAI's defaults.
MAX_COMPRESSION_RATIO = 2.4
"""Text with a higher compression ratio indicates a repetition loop in the decoder."""
MIN_WINDOW_LOG_PROBABILITY = -1.0
"""The mean log probability of a window's tokens, below which they are unreliable."""
NO_SPEECH_THRESHOLD = 0.6
MAX_HALLUCINATION_TOKENS = 8
"""On music, Whisper outputs short phrases such as "Thank you.", often with high confidence."""
MAX_DECODED_TOKENS = 448
MIN_RETRY_SECONDS = 1.0
"""The duration of skipped segments from which they are transcribed a second time."""
MIN_SENTENCE_CONFIDENCE = 0.4
"""A sentence with a lower mean word probability is treated as a hallucination."""
MAX_TRANSCRIPT_CUE_CHARS = 84
"""Two subtitle lines."""
MAX_WORD_GAP_SECONDS = 1.5
SENTENCE_END = re.compile(r"(?<!\bMr)(?<!\bMrs)(?<!\bDr)[.?!]\W*$")

AlignedWord = dict[str, Any]
"""`word`, `start`, `end` and `probability`."""


@dataclass(frozen=True)
class SpeechSegment:
    """A contiguous run of speech."""

    start: int
    """The offset from the start of the audio, in samples."""
    samples: np.ndarray


def group_speech_windows(sample_blocks: Iterable[np.ndarray]) -> Iterator[list[SpeechSegment]]:
    """Yield the speech segments of mono `sample_blocks`, in groups of at most `WINDOW_SAMPLES`."""
    group: list[SpeechSegment] = []
    for segment in detect_speech_segments(sample_blocks):
        if sum(len(member.samples) for member in (*group, segment)) > WINDOW_SAMPLES:
            yield group
            group = []
        group.append(segment)
    if group:
        yield group


def detect_speech_segments(sample_blocks: Iterable[np.ndarray]) -> Iterator[SpeechSegment]:
    """Yield the speech segments that Silero VAD detects in mono `sample_blocks`."""
    start_sample = 0
    buffer = [np.zeros(0, np.float32)]
    buffered_count = 0
    for samples in chain(sample_blocks, [None]):
        if samples is not None:
            buffer.append(samples)
            buffered_count += len(samples)
            if buffered_count < LOOKAHEAD_SAMPLES:
                continue
        block = np.concatenate(buffer)
        spans = get_speech_timestamps(block, VAD_OPTIONS) if block.any() else []
        consumed_count = len(block)
        if samples is not None and spans and spans[-1]["end"] >= consumed_count:
            consumed_count = spans.pop()["start"]  # The last segment continues in the next block.
        for span in spans:
            yield SpeechSegment(start_sample + span["start"], block[span["start"] : span["end"]].copy())
        start_sample = start_sample + consumed_count
        buffer = [block[consumed_count:]]
        buffered_count = len(block) - consumed_count


@dataclass(frozen=True)
class Transcription:
    """The result for one window. The field names are keys of stored checkpoints."""

    cues: list[Cue]
    seconds: float
    """The total duration of the segments, or 0 if Whisper finds no speech in them."""
    foreign: bool
    """Whether the window's language is not English."""
    understood: float
    """The duration in seconds of the segments that produced words."""
    score: float
    """The mean log probability of the window's tokens."""


class DecodedTokens(NamedTuple):
    """Text tokens and their mean log probability."""

    tokens: list[int]
    score: float


class WhisperTranscriber:
    """Transcribes `thread_count` windows at once, one thread each, so results are deterministic."""

    def __init__(self, name: str, thread_count: int) -> None:
        model_directory = get_cache_directory() / f"whisper-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        try:
            ensure_converted_model(model_directory, "classifiers.dialogue.whisper", name, "speech model")
            self._model = WhisperModel(
                str(model_directory),
                device="cpu",
                compute_type="int8",
                cpu_threads=1,
                num_workers=thread_count,
            )
        except ModelUnavailableError as error:
            raise MissingToolError(f"its speech cannot be transcribed. {error}") from error
        except RuntimeError as error:
            raise MissingToolError(
                f"the speech model in {model_directory} is damaged ({error}); delete it"
            ) from error
        if not self._model.model.is_multilingual:
            raise MissingToolError(f"{name} cannot tell foreign speech from English; change MATINEE_WHISPER")
        self._tokenizer = Tokenizer(
            self._model.hf_tokenizer, multilingual=True, task="transcribe", language="en"
        )
        self._suppressed_tokens = list(get_suppressed_tokens(self._tokenizer, [-1]))

    def is_foreign(self, window: Sequence[SpeechSegment]) -> bool:
        return self._is_foreign(self._encode_window(window)[0])

    def transcribe_window(self, window: Sequence[SpeechSegment]) -> Transcription:
        """Transcribe `window`. Whisper sometimes skips a segment, so those without words are retried once."""
        encoder_output, frame_count = self._encode_window(window)
        decoded = self._decode_tokens(encoder_output)
        if not decoded.tokens:
            return Transcription([], seconds=0.0, foreign=False, understood=0.0, score=decoded.score)
        cues, skipped_segments = self._build_cues(window, decoded.tokens, encoder_output, frame_count)
        seconds = _sum_seconds(window)
        if self._is_foreign(encoder_output):  # Only strong words are kept, in case some of it is English.
            return Transcription(
                [cue for cue in cues if has_strong_profanity(cue.text)],
                seconds,
                foreign=True,
                understood=0.0,
                score=decoded.score,
            )
        if decoded.score < MIN_WINDOW_LOG_PROBABILITY:
            return Transcription(cues, seconds, foreign=False, understood=0.0, score=decoded.score)
        if cues and _sum_seconds(skipped_segments) >= MIN_RETRY_SECONDS:
            encoder_output, frame_count = self._encode_window(skipped_segments)
            retried_cues, skipped_segments = self._build_cues(
                skipped_segments, self._decode_tokens(encoder_output).tokens, encoder_output, frame_count
            )
            cues = sorted(cues + retried_cues, key=lambda cue: cue.start)
        return Transcription(
            cues,
            seconds,
            foreign=False,
            understood=seconds - _sum_seconds(skipped_segments),
            score=decoded.score,
        )

    def _build_cues(
        self, window: Sequence[SpeechSegment], tokens: list[int], encoder_output: Any, frame_count: int
    ) -> tuple[list[Cue], list[SpeechSegment]]:
        """Return a cue for each reliable sentence, and the segments that produced none."""
        words = (
            self._model.find_alignment(self._tokenizer, [tokens], encoder_output, frame_count)[0]
            if tokens
            else []
        )
        cues = []
        recognised_indexes = set()
        for sentence in _split_sentences(_map_words_to_film_time(words, window)):
            text = "".join(word["word"] for word in sentence).strip()
            if _is_sentence_reliable(text, sentence):
                cues.append(Cue(sentence[0]["start"], sentence[-1]["end"], text))
                recognised_indexes |= {word["segment"] for word in sentence}
        return cues, [segment for index, segment in enumerate(window) if index not in recognised_indexes]

    def _encode_window(self, window: Sequence[SpeechSegment]) -> tuple[Any, int]:
        features = self._model.feature_extractor(np.concatenate([segment.samples for segment in window]))[
            :, :-1
        ]
        return self._model.encode(pad_or_trim(features)), features.shape[1]

    def _is_foreign(self, encoder_output: Any) -> bool:
        return (
            dict(self._model.model.detect_language(encoder_output)[0])[ENGLISH_TOKEN]
            < MIN_ENGLISH_PROBABILITY
        )

    def _decode_tokens(self, encoder_output: Any) -> DecodedTokens:
        """Decode greedily, with timestamp tokens, without which Whisper skips more segments.

        No prompt is used: conditioning on earlier text propagates errors, and profanity prompts more
        profanity.
        """
        for options in ({}, {"no_repeat_ngram_size": 4}):
            (result,) = self._model.model.generate(
                encoder_output,
                [self._tokenizer.sot_sequence],
                beam_size=1,
                max_length=MAX_DECODED_TOKENS,
                suppress_tokens=self._suppressed_tokens,
                return_scores=True,
                return_no_speech_prob=True,
                **options,
            )
            tokens = [token for token in result.sequences_ids[0] if token < self._tokenizer.eot]
            if get_compression_ratio(self._tokenizer.decode(tokens)) <= MAX_COMPRESSION_RATIO:
                break
        score = result.scores[0]
        is_hallucinated = result.no_speech_prob > NO_SPEECH_THRESHOLD and (
            score < MIN_WINDOW_LOG_PROBABILITY or len(tokens) <= MAX_HALLUCINATION_TOKENS
        )
        return DecodedTokens([] if is_hallucinated else tokens, score)


_load_lock = threading.Lock()
_load_cached_whisper = lru_cache(maxsize=1)(WhisperTranscriber)


def load_whisper(name: str, thread_count: int) -> WhisperTranscriber:
    """Return the cached transcriber for the model `name`, loading it on first use."""
    # Threads that start together would otherwise each load their own copy.
    with _load_lock:
        return _load_cached_whisper(name, thread_count)


def _map_words_to_film_time(
    words: list[AlignedWord], window: Sequence[SpeechSegment]
) -> Iterator[AlignedWord]:
    """Assign each word to the segment that it overlaps most, and convert its times to the film's timeline."""
    edge_times = np.cumsum([0, *(len(segment.samples) for segment in window)]) / SPEECH_SAMPLE_RATE
    for word in words:
        overlaps = np.minimum(edge_times[1:], word["end"]) - np.maximum(edge_times[:-1], word["start"])
        index = int(overlaps.argmax())
        times = np.clip([word["start"], word["end"]], edge_times[index], edge_times[index + 1])
        start, end = (times - edge_times[index] + window[index].start / SPEECH_SAMPLE_RATE).round(2).tolist()
        yield word | {"start": start, "end": end, "segment": index}


def _split_sentences(words: Iterator[AlignedWord]) -> Iterator[list[AlignedWord]]:
    sentence: list[AlignedWord] = []
    for word in words:
        text = "".join(earlier_word["word"] for earlier_word in sentence)
        # Punctuation, and the rest of "don't", come as words with no space before them.
        if sentence and word["word"].startswith(" "):
            is_after_pause = word["start"] - sentence[-1]["end"] > MAX_WORD_GAP_SECONDS
            if (
                is_after_pause
                or len(text + word["word"]) > MAX_TRANSCRIPT_CUE_CHARS
                or SENTENCE_END.search(text)
            ):
                yield sentence
                sentence = []
        elif sentence:
            previous_word = sentence[-1]
            if word["segment"] != previous_word["segment"] or not any(map(str.isalnum, word["word"])):
                word = previous_word | {"word": word["word"]}
        sentence.append(word)
    if sentence:
        yield sentence


def _is_sentence_reliable(text: str, sentence: list[AlignedWord]) -> bool:
    """Return whether to retain `sentence`. Profanity always has low probability, so it is exempt."""
    if not any(map(str.isalpha, text)) or get_compression_ratio(text) > MAX_COMPRESSION_RATIO:
        return False
    return (
        bool(find_profanity(text))
        or np.mean([word["probability"] for word in sentence]) >= MIN_SENTENCE_CONFIDENCE
    )


def _sum_seconds(segments: Sequence[SpeechSegment]) -> float:
    return sum(len(segment.samples) for segment in segments) / SPEECH_SAMPLE_RATE


def convert_whisper(model_directory: Path, output_directory: Path) -> None:
    """Convert the downloaded model in `model_directory` to an int8 CTranslate2 model."""
    import transformers
    from ctranslate2.converters import TransformersConverter

    transformers.logging.disable_progress_bar()
    TransformersConverter(str(model_directory), copy_files=COPIED_FILES).convert(
        str(output_directory), quantization="int8"
    )


if __name__ == "__main__":
    sys.exit(run_converter(convert_whisper, MODEL_FILES + COPIED_FILES, "MATINEE_WHISPER"))
