"""Measure how often the subtitle alignment check accepts wrong subtitles, and refuses right ones.

python -m benchmarks.alignment --data DIR

DIR needs library/ and proapp/, and for real footage the repositories ableplayer/ableplayer and
RHI/MetaPlayer. A synthetic film has a real subtitle file's timing, filled with Piper's speech, over the music
and effects of film clips. The thresholds were chosen on the development split.
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from classifiers.core.types import Cue
from classifiers.dialogue.alignment import (
    FRAME_SECONDS,
    PAL_SPEEDUP,
    SpeechExcerpt,
    check_alignment,
    detect_speech,
    select_excerpts,
)
from classifiers.dialogue.subtitles import read_subtitle_file
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE
from classifiers.training.datasets import list_trainable_videos
from classifiers.training.speech.data import (
    PIPER_VOICES,
    SPEAKABLE_LINE_PATTERN,
    VOICE_RMS,
    decode_video_audio,
    extract_background_audio,
    synthesise_speech,
)

REAL_FOOTAGE_BY_SPLIT = {
    "development": [
        ("ableplayer/media/wwa.mp4", "ableplayer/media/wwa_captions_en.vtt"),
        ("ableplayer/media/deadline.mp4", "ableplayer/media/deadline_captions_en.vtt"),
        ("ableplayer/media/itaccess-excerpt.mp4", "ableplayer/media/itaccess-excerpt-captions_en.vtt"),
    ],
    "test": [
        (
            "MetaPlayer/media/elephants_dream/elephant.mp4",
            "MetaPlayer/media/elephants_dream/elephant.english.srt",
        ),
    ],
}
SYNTHETIC_FILM_SECONDS = 20 * 60
SIGNAL_TO_NOISE_RATIOS_DB = (0, 5, 10, 20)
"""Each split has one synthetic film for each ratio."""
UTTERANCE_COUNT = 40
TIMING_ERROR_SECONDS = 0.15
"""The standard deviation of the delay between a synthetic cue and its speech."""
TRIAL_COUNT = 10


class Recording(NamedTuple):
    is_real: bool
    cues: list[Cue]
    probabilities: np.ndarray


class FilmSynthesiser:
    """Speaks lines of `cues` over film clips. `parity`, 0 or 1, selects the voice and half of the clips."""

    def __init__(self, data_directory: Path, cues: list[Cue], parity: int, rng: random.Random) -> None:
        texts = sorted({cue.text for cue in cues if SPEAKABLE_LINE_PATTERN.fullmatch(cue.text)})
        self._utterances = {
            text: synthesise_speech(text, PIPER_VOICES[parity]) for text in rng.sample(texts, UTTERANCE_COUNT)
        }
        background = extract_background_audio(list_trainable_videos(data_directory, "proapp")[parity::2])
        self._background, self._rng = background * VOICE_RMS / np.sqrt(np.mean(background**2)), rng

    def synthesise_film(self, track: list[Cue], seconds: int, ratio_db: int) -> tuple[list[Cue], np.ndarray]:
        """Return the first `seconds` of `track`, and samples with a line of similar length at each cue."""
        samples = np.resize(self._background, seconds * SPEECH_SAMPLE_RATE) / 10 ** (ratio_db / 20)
        cues = [cue for cue in track if cue.start > 1 and cue.end < seconds - 5]
        for cue in cues:
            text = min(
                self._utterances, key=lambda text: abs(len(text) - len(cue.text)) + 6 * self._rng.random()
            )
            speech = self._utterances[text][: int((cue.end - cue.start) * SPEECH_SAMPLE_RATE)]
            start = int((cue.start + self._rng.gauss(0, TIMING_ERROR_SECONDS)) * SPEECH_SAMPLE_RATE)
            samples[start : start + len(speech)] += speech
        return cues, samples.astype(np.float32)


def load_recordings(data_directory: Path, split: str, tracks: list[list[Cue]]) -> list[Recording]:
    """Return the real and synthetic recordings of `split`. `tracks` supply the synthetic ones' timing."""
    recordings = [
        Recording(
            True,
            read_subtitle_file(data_directory / subtitles).cues,
            detect_speech(decode_video_audio(data_directory / video)),
        )
        for video, subtitles in REAL_FOOTAGE_BY_SPLIT[split]
        if (data_directory / video).exists()
    ]
    rng, parity = random.Random(split), list(REAL_FOOTAGE_BY_SPLIT).index(split)
    synthesiser = FilmSynthesiser(data_directory, tracks[parity], parity, rng)
    for track, ratio_db in zip(tracks[parity::2], SIGNAL_TO_NOISE_RATIOS_DB, strict=False):
        cues, samples = synthesiser.synthesise_film(track, SYNTHETIC_FILM_SECONDS, ratio_db)
        recordings.append(Recording(False, cues, detect_speech(samples)))
    return recordings


def generate_cases(
    recording: Recording, tracks: list[list[Cue]], rng: random.Random
) -> Iterator[tuple[str, list[Cue]]]:
    """Yield the name of each case, with the cues that it gives `recording`."""
    cues, sign = recording.cues, rng.choice((-1, 1))

    def retime_cues(source: list[Cue], offset: float = 0, scale: float = 1, after: float = -1) -> list[Cue]:
        return [
            replace(cue, start=cue.start * scale + offset, end=cue.end * scale + offset)
            if cue.start > after
            else cue
            for cue in source
        ]

    yield "Aligned, within 0.1 s", retime_cues(cues, rng.uniform(-0.1, 0.1))
    yield "Offset of 1 to 2 s", retime_cues(cues, sign * rng.uniform(1, 2))
    yield "Offset of 2 to 60 s", retime_cues(cues, sign * rng.uniform(2, 60))
    yield "25 against 23.976 fps", retime_cues(cues, scale=PAL_SPEEDUP**sign)
    cut_time = cues[int(rng.uniform(0.2, 0.8) * len(cues))].start
    yield "Another cut", retime_cues(cues, sign * rng.uniform(2, 30), after=cut_time)
    yield "Another film", retime_cues(rng.choice(tracks), -rng.uniform(1500, 2500))


def is_accepted(recording: Recording, cues: list[Cue], rng: random.Random) -> bool:
    """Run the check as `clean_copy` does, with a random twentieth of `cues` muted."""
    duration = len(recording.probabilities) * FRAME_SECONDS
    mutes = [(cue.start, cue.end) for cue in rng.sample(cues, len(cues) // 20 + 1)]
    frame_spans = (np.array(select_excerpts(cues, mutes, duration)) / FRAME_SECONDS).astype(int)
    excerpts = [SpeechExcerpt(start, recording.probabilities[start:end]) for start, end in frame_spans]
    return not check_alignment(cues, excerpts, duration).problem


def print_acceptance_table(recordings: list[Recording], tracks: list[list[Cue]]) -> None:
    rng, outcomes = random.Random(0), defaultdict(lambda: defaultdict(list))
    for recording in recordings * TRIAL_COUNT:
        for name, cues in generate_cases(recording, tracks, rng):
            outcomes[name][recording.is_real].append(is_accepted(recording, cues, rng))
    print("| Subtitles | Accepted, real footage | Accepted, synthetic |\n|---|---|---|")
    for name, by_origin in outcomes.items():
        cells = (f"{sum(by_origin[is_real])} of {len(by_origin[is_real])}" for is_real in (True, False))
        print(f"| {name} | {' | '.join(cells)} |")


def load_tracks(data_directory: Path) -> list[list[Cue]]:
    tracks = (read_subtitle_file(path).cues for path in sorted(data_directory.glob("library/*/*.srt")))
    return [cues for cues in tracks if cues[0].start < SYNTHETIC_FILM_SECONDS / 4]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=REAL_FOOTAGE_BY_SPLIT, default="test")
    options = parser.parse_args()
    tracks = load_tracks(options.data)
    print_acceptance_table(load_recordings(options.data, options.split, tracks), tracks)


if __name__ == "__main__":
    main()
