"""Check that subtitles are timed to a video's speech.

Silero VAD gives the probability of speech in excerpts of the audio. Those are cross-correlated with the
intervals in which the cues are spoken. Subtitles are aligned if the correlation peaks near a lag of zero, no
run of excerpts is much better explained by another lag, and the correlation does not vanish towards the
end. `python -m benchmarks.alignment` measures the error rates.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations, pairwise
from math import inf
from pathlib import Path

import av
import numpy as np
from faster_whisper.vad import get_vad_model

from classifiers.core.formatting import format_timestamp
from classifiers.core.types import Cue, Span
from classifiers.dialogue.coverage import MAX_OUTLIER_CUES
from classifiers.media.demuxer import MAX_AMPLITUDE, SPEECH_SAMPLE_RATE, Demuxer

VAD_FRAME_SAMPLES = 512
FRAME_SECONDS = VAD_FRAME_SAMPLES / SPEECH_SAMPLE_RATE
EXCERPT_SECONDS = 30.0
SECTION_COUNT = 16
"""The video is divided into this many sections, and each contributes its excerpt with the most cues."""
MAX_MUTE_EXCERPTS = 16

BLOCK_FRAMES = round(4 / FRAME_SECONDS)
"""The resolution at which a cut is located."""
MAX_LAG_FRAMES = round(30 / FRAME_SECONDS)
MIN_OFFSET_SECONDS, MAX_OFFSET_SECONDS = -0.6, 0.8
"""The accepted delay of the speech after the cues. Subtitles usually appear slightly before their line."""
BASELINE_FRAMES = round(4 / FRAME_SECONDS) | 1
"""The width of the moving average that is subtracted from both signals, to correlate lines and not scenes."""
MIN_CORRELATION = 0.15
CHANCE_CORRELATION = 0.4
"""Few cues can match by chance, so this over the square root of their count is added to the minimum."""
MIN_OFFSET_CORRELATION = 0.35
"""A peak this high at another lag is reported as a constant offset."""
MIN_PEAK_RATIO = 0.85
"""The correlation near zero, relative to the highest at any lag. Evenly spaced cues give equal peaks."""
PAL_SPEEDUP = 25 / 23.976
MIN_SCALING_GAIN = 0.05
MAX_RIVAL_SCORE = 1.2
"""The limit on a run's gain in correlation at another lag, times the square root of its cue count."""
MIN_LATER_RATIO = 0.4
"""The correlation after a possible cut, relative to that before it."""
MAX_CUT_SCORE = 0.85
"""The limit on the fall in correlation at a cut, times the square root of the effective cue count."""
OFFSET_TOLERANCE_SECONDS = 0.25

SPEECH_THRESHOLD = 0.5
CUE_REACH_SECONDS = 1.0
MAX_UNSUBTITLED_SECONDS = 1.0

CHARACTERS_PER_SECOND = 13
MIN_LINE_SECONDS = 0.4
FADE_FRAMES = round(0.8 / FRAME_SECONDS)
"""A cue's signal falls to zero over this interval. Its start marks speech far more exactly than its end."""
_CAPTION_PATTERN = re.compile(r"\[[^\]]*\]|\([^)]*\)")


@dataclass(frozen=True)
class SpeechExcerpt:
    start_frame: int
    """The offset from the start of the video, in units of `FRAME_SECONDS`."""
    probabilities: np.ndarray
    """The probability of speech, shape (frames,)."""


@dataclass(frozen=True)
class Alignment:
    problem: str = ""
    """Why the subtitles are not aligned. Empty if they are."""
    offset: float = 0.0
    """If they are aligned, the seconds by which the speech is later than the cues."""


def select_excerpts(cues: Sequence[Cue], mutes: Sequence[Span], duration: float) -> list[Span]:
    """Return the intervals to examine: some in every section of the video, and some that contain `mutes`."""
    edges = _get_excerpt_edges(duration)
    excerpt_count = len(edges) - 1
    cue_counts = np.histogram([cue.start for cue in cues], edges)[0]
    sections = np.array_split(np.arange(excerpt_count), min(SECTION_COUNT, excerpt_count))
    indexes = {int(section[cue_counts[section].argmax()]) for section in sections}
    mute_indexes = np.flatnonzero(np.histogram([max(start, 0) for start, _ in mutes], edges)[0])
    positions = np.linspace(0, len(mute_indexes) - 1, min(len(mute_indexes), MAX_MUTE_EXCERPTS))
    indexes.update(mute_indexes[positions.round().astype(int)].tolist())
    return [(float(edges[index]), float(edges[index + 1])) for index in sorted(indexes)]


class SpeechProbe:
    """Compares cues with one audio stream of a video. Each excerpt is decoded at most once."""

    def __init__(self, path: Path, stream_index: int, duration: float, has_later_part: bool) -> None:
        """With `has_later_part`, cues may continue after this video's end."""
        self.path, self.stream_index, self.duration = path, stream_index, duration
        self.has_later_part = has_later_part
        self._excerpts: dict[Span, SpeechExcerpt] = {}

    def check_cues(self, cues: Sequence[Cue], mutes: Sequence[Span]) -> Alignment:
        excerpts = self._detect_speech(select_excerpts(cues, mutes, self.duration))
        return check_alignment(cues, excerpts, inf if self.has_later_part else self.duration)

    def is_all_speech_subtitled(self, cues: Sequence[Cue]) -> bool:
        """Return whether almost no speech is far from `cues`. This decodes the whole stream."""
        is_speech = np.zeros(int(self.duration / FRAME_SECONDS) + 1, bool)
        for excerpt in self._detect_speech(list(pairwise(_get_excerpt_edges(self.duration).tolist()))):
            frames = is_speech[excerpt.start_frame :][: len(excerpt.probabilities)]
            frames |= excerpt.probabilities[: len(frames)] > SPEECH_THRESHOLD
        for cue in cues:
            bounds = np.array([cue.start - CUE_REACH_SECONDS, cue.end + CUE_REACH_SECONDS]) / FRAME_SECONDS
            is_speech[slice(*bounds.clip(0).astype(int))] = False
        return bool(is_speech.sum() * FRAME_SECONDS <= MAX_UNSUBTITLED_SECONDS)

    def _detect_speech(self, spans: Sequence[Span]) -> list[SpeechExcerpt]:
        """Return an excerpt for each of `spans` in which audio can be decoded."""
        with Demuxer(self.path) as demuxer:
            for span in sorted(set(spans) - self._excerpts.keys()):
                start, samples = _decode_span(demuxer, self.stream_index, span)
                self._excerpts[span] = SpeechExcerpt(round(start / FRAME_SECONDS), detect_speech(samples))
        return [self._excerpts[span] for span in spans if len(self._excerpts[span].probabilities)]


def detect_speech(samples: np.ndarray) -> np.ndarray:
    """Return the probability of speech in each complete frame of the mono `samples`."""
    sample_count = len(samples) // VAD_FRAME_SAMPLES * VAD_FRAME_SAMPLES
    return get_vad_model()(samples[:sample_count]).ravel() if sample_count else np.zeros(0)


def _get_excerpt_edges(duration: float) -> np.ndarray:
    return np.linspace(0, duration, max(1, round(duration / EXCERPT_SECONDS)) + 1)


def _decode_span(demuxer: Demuxer, stream_index: int, span: Span) -> tuple[float, np.ndarray]:
    """Return the time of the first sample, and the mono samples of `span`."""
    container, (start, end) = demuxer.container, span
    blocks, first_time = [np.zeros(0, np.float32)], None
    resampler = av.AudioResampler("flt", "mono", SPEECH_SAMPLE_RATE, frame_size=SPEECH_SAMPLE_RATE)
    # A corrupt packet, or a change of channel layout, ends the excerpt.
    with suppress(av.FFmpegError, ValueError):
        container.seek(int((start + demuxer.start_offset) * av.time_base))
        for packet in container.demux(container.streams[stream_index]):
            if packet.pts is None:
                continue
            time = packet.pts * float(packet.time_base) - demuxer.start_offset
            if time >= end:
                break
            for frame in _decode_packet(packet) if time >= start else ():
                first_time = time if first_time is None else first_time
                frame.pts = None
                blocks += [block.to_ndarray()[0] for block in resampler.resample(frame)]
        blocks += [block.to_ndarray()[0] for block in resampler.resample(None)]
    return first_time or 0.0, np.nan_to_num(np.concatenate(blocks)).clip(-MAX_AMPLITUDE, MAX_AMPLITUDE)


def _decode_packet(packet: av.Packet) -> list[av.AudioFrame]:
    """The first packets after a seek can depend on earlier ones, and then give no frames."""
    try:
        return [frame for frame in packet.decode() if isinstance(frame, av.AudioFrame)]
    except av.InvalidDataError:
        return []


def check_alignment(cues: Sequence[Cue], excerpts: Sequence[SpeechExcerpt], duration: float) -> Alignment:
    """Return whether `cues` are timed to the speech in `excerpts`, which are in time order.

    `duration` is the time in seconds at which the dialogue of `cues` must have ended.
    """
    spoken_spans = list(_iterate_spoken_spans(cues))
    if not any((excerpt.probabilities > SPEECH_THRESHOLD).any() for excerpt in excerpts):
        return Alignment("no speech was found in the sound to compare them with")
    block_sums = [_correlate_excerpt(excerpt, spoken_spans) for excerpt in excerpts]
    sums = _accumulate_sums(np.array([blocks.sum(axis=0) for blocks in block_sums]))
    lags = np.arange(-MAX_LAG_FRAMES, MAX_LAG_FRAMES + 1) * FRAME_SECONDS
    is_near_zero = (lags >= MIN_OFFSET_SECONDS) & (lags <= MAX_OFFSET_SECONDS)

    correlations, cue_count = _normalise_sums(sums[-1])
    min_correlation = MIN_CORRELATION + CHANCE_CORRELATION / np.sqrt(max(cue_count, 1))
    peak_index = int(np.where(is_near_zero, correlations, -np.inf).argmax())
    best_index = int(correlations.argmax())
    for scale in (PAL_SPEEDUP, 1 / PAL_SPEEDUP):
        scaled_spans = [(start * scale, end * scale) for start, end in spoken_spans]
        scaled_sums = np.concatenate([_correlate_excerpt(excerpt, scaled_spans) for excerpt in excerpts])
        scaled_peak = _normalise_sums(scaled_sums.sum(axis=0))[0][is_near_zero].max()
        if scaled_peak > max(min_correlation, correlations.max() + MIN_SCALING_GAIN):
            return Alignment("they are timed for another frame rate, 25 against 23.976 frames a second")
    is_on_slope = correlations[peak_index] < correlations[peak_index - 1 : peak_index + 2].max()
    if is_on_slope or correlations[peak_index] < max(min_correlation, MIN_PEAK_RATIO * correlations.max()):
        if correlations[best_index] < max(MIN_OFFSET_CORRELATION, min_correlation):
            return Alignment(
                "they do not match the speech, so they may be for another frame rate, cut or film"
            )
        return Alignment(f"they are about {_describe_lag(lags[best_index])}")

    for first, stop in combinations(range(len(sums)), 2):
        correlations, cue_count = _normalise_sums(sums[stop] - sums[first])
        gain = correlations.max() - correlations[is_near_zero].max()
        if gain * np.sqrt(cue_count) > MAX_RIVAL_SCORE:
            start = format_timestamp(excerpts[first].start_frame * FRAME_SECONDS)
            return Alignment(
                f"they stop matching the speech near {start}, so they may be for another frame rate or cut"
            )
    if (late_count := sum(start > duration for start, _ in spoken_spans)) > MAX_OUTLIER_CUES:
        return Alignment(f"{late_count} lines start after the video's end, so they may be for a longer cut")
    is_near_peak = abs(lags - lags[peak_index]) <= OFFSET_TOLERANCE_SECONDS
    if (cut_seconds := _find_cut(excerpts, np.concatenate(block_sums), is_near_peak)) is not None:
        return Alignment(
            f"they match the speech only until about {format_timestamp(cut_seconds)}, "
            "so they may be for another cut"
        )
    return Alignment(offset=float(lags[peak_index]))


def _find_cut(
    excerpts: Sequence[SpeechExcerpt], block_sums: np.ndarray, lag_mask: np.ndarray
) -> float | None:
    """Return the seconds after which the correlation at the lags of `lag_mask` vanishes, or None.

    Unlike a rival lag, this needs no later cue to match, so the cut may have any length.
    """
    block_frames = [
        excerpt.start_frame + offset
        for excerpt in excerpts
        for offset in range(0, len(excerpt.probabilities), BLOCK_FRAMES)
    ]
    sums, best_score, cut_seconds = _accumulate_sums(block_sums), MAX_CUT_SCORE, None
    for frame, earlier_sums in zip(block_frames, sums, strict=False):
        earlier_correlations, earlier_count = _normalise_sums(earlier_sums)
        later_correlations, later_count = _normalise_sums(sums[-1] - earlier_sums)
        earlier, later = earlier_correlations[lag_mask].max(), later_correlations[lag_mask].max()
        score = (earlier - later) * np.sqrt(earlier_count * later_count / max(earlier_count + later_count, 1))
        if later < MIN_LATER_RATIO * earlier and score > best_score:
            best_score, cut_seconds = score, frame * FRAME_SECONDS
    return cut_seconds


def _describe_lag(lag: float) -> str:
    return f"{abs(lag):.1f} s too {'early' if lag > 0 else 'late'}"


def _iterate_spoken_spans(cues: Sequence[Cue]) -> Iterator[Span]:
    """Yield the interval in which each cue is probably spoken. A short line stays on screen for longer."""
    for cue in cues:
        text = _CAPTION_PATTERN.sub("", cue.text).strip()
        if any(map(str.isalnum, text)):
            yield cue.start, min(cue.end, cue.start + MIN_LINE_SECONDS + len(text) / CHARACTERS_PER_SECOND)


def _correlate_excerpt(excerpt: SpeechExcerpt, spoken_spans: Sequence[Span]) -> np.ndarray:
    """Return sums that can be added across blocks and excerpts, shape (blocks, 4, lags).

    The rows are the cross product, the energy of the cues, the energy of the speech, and the cue count.
    """
    frame_count = len(excerpt.probabilities)
    cue_signal, onsets = np.zeros((2, frame_count + 2 * MAX_LAG_FRAMES))
    frames = np.round(np.reshape(spoken_spans, (-1, 2)) / FRAME_SECONDS).astype(int)
    frames += MAX_LAG_FRAMES - excerpt.start_frame
    for start, end in frames[(frames[:, 1] > 0) & (frames[:, 0] < len(cue_signal))].clip(0):
        indexes = np.arange(start, min(end, len(cue_signal)))
        cue_signal[indexes], onsets[start] = np.minimum((end - indexes) / FADE_FRAMES, 1), 1
    cue_signal, speech = _subtract_baseline(cue_signal), _subtract_baseline(excerpt.probabilities)
    block_sums = []
    for start in range(0, frame_count, BLOCK_FRAMES):
        block = speech[start : start + BLOCK_FRAMES]
        window = cue_signal[start : start + len(block) + 2 * MAX_LAG_FRAMES]
        cue_count = onsets[start + MAX_LAG_FRAMES :][: len(block)].sum()
        rows = (
            np.correlate(window, block),
            np.correlate(window**2, np.ones(len(block))),
            block @ block,
            cue_count,
        )
        block_sums.append(np.stack(np.broadcast_arrays(*rows))[:, ::-1])
    return np.array(block_sums)


def _accumulate_sums(sums: np.ndarray) -> np.ndarray:
    """Return the cumulative sums along the first axis, starting with zeros."""
    return np.cumulative_sum(sums, axis=0, include_initial=True)


def _subtract_baseline(signal: np.ndarray) -> np.ndarray:
    padded = np.pad(signal, BASELINE_FRAMES // 2, mode="reflect")
    return signal - np.convolve(padded, np.full(BASELINE_FRAMES, 1 / BASELINE_FRAMES), "valid")


def _normalise_sums(sums: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the correlation at each lag, and the cue count, from the rows of `_correlate_excerpt`."""
    products, cue_energies, speech_energies, cue_counts = sums
    # A lag that moves most cues out of the excerpts must not score higher because few remain.
    cue_energies = np.maximum(cue_energies, cue_energies[MAX_LAG_FRAMES])
    return products / np.sqrt(np.maximum(cue_energies * speech_energies, 1.0)), float(cue_counts[0])
