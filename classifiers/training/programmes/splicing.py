"""Generate training recordings by splicing the interval tables of clips.

The clips are short and cover few content types, so three kinds of data are synthesised:

- A multi-scene programme is a sequence of clips whose features are blended towards one format.
- A trailer is a montage of shots from similar clips.
- A type with too few clips uses other footage, with its embeddings shifted towards that type's prompts.
"""

from dataclasses import dataclass

import numpy as np

from classifiers.core.model_store import Tensors
from classifiers.programmes.classifier import BAND_GROUP_STARTS, TITLE_CARD_INDEX
from classifiers.programmes.features import get_preceding_black_seconds
from classifiers.programmes.types import ADVERT_BREAK, CARTOONS, CONTENT_TYPES, FICTION

SEGMENTS_PER_RECORDING = 6
CONTENT_TYPE_PRIORS = {
    ADVERT_BREAK: 0.26,
    FICTION: 0.26,
    CARTOONS: 0.12,
    "news_bulletins": 0.07,
    "sports": 0.05,
}
"""Probability of each type among segments. The unlisted types divide the remainder equally."""
SEGMENT_SECONDS_RANGE = (20.0, 55.0)
NEIGHBOUR_COUNT = 8
"""The scenes of one programme are sampled from this many nearest clips, by mean embedding."""
MIN_REAL_CLIP_COUNT = 10
"""A type with at least this many clips needs no synthetic footage."""
BAR_SIZE_CHOICES = [
    (0, 0),
    (0, 0),
    (0, 0),
    (0.125, 0),
    (0, 0.125),
    (0, 0.125),
    (0, 0.06),
    (0, 0.21),
    (0.12, 0.12),
]
"""Pairs of black bar sizes, as fractions of the frame, in the format of the column "bars"."""
MAX_INTERVAL_SECONDS = 2.5
PROMPT_SHIFT_RANGE = (0.35, 0.9)
"""Size of the shift towards a prompt, from barely detectable to stronger than in any real frame."""


@dataclass(frozen=True)
class SplicedRecording:
    """A synthetic recording's interval table, with a content label and a boundary label for each interval."""

    intervals: np.ndarray
    type_indexes: np.ndarray
    """Each interval's index in `CONTENT_TYPES`."""
    is_boundary: np.ndarray
    """Whether each interval starts a programme or a break."""


class RecordingSplicer:
    """A seeded generator of synthetic recordings."""

    def __init__(self, intervals_by_type: dict[str, list[np.ndarray]], weights: Tensors, seed: int) -> None:
        """`intervals_by_type` has the interval table of each clip, by content type.

        `weights` has the prompt embeddings ("captions", "caption_labels") and the mean embedding ("centre").
        """
        self._intervals_by_type = intervals_by_type
        self._weights = weights
        self._rng = np.random.default_rng(seed)
        self._can_synthesise = len(weights["captions"]) > 0
        self._content_types = [
            content_type
            for content_type in CONTENT_TYPES
            if self._can_synthesise or content_type in intervals_by_type
        ]
        default_prior = (1 - sum(CONTENT_TYPE_PRIORS.values())) / (
            len(CONTENT_TYPES) - len(CONTENT_TYPE_PRIORS)
        )
        self._type_priors = np.array(
            [CONTENT_TYPE_PRIORS.get(content_type, default_prior) for content_type in self._content_types]
        )
        self._clip_embeddings = {
            content_type: np.array([_compute_column_mean(clip, "embedding") for clip in type_clips])
            for content_type, type_clips in intervals_by_type.items()
        }

    def generate_recording(self) -> SplicedRecording:
        content_types = self._rng.choice(
            self._content_types, SEGMENTS_PER_RECORDING, p=self._type_priors / self._type_priors.sum()
        ).tolist()
        segments = [self._generate_segment(content_type) for content_type in content_types]
        self._apply_channel_format(segments)
        gap_seconds = self._rng.uniform(0.2, 1.5, SEGMENTS_PER_RECORDING) * (
            self._rng.random(SEGMENTS_PER_RECORDING) < self._rng.choice([0, 0, 0.8])
        )
        interval_counts = [len(segment) for segment in segments]
        starts_segment = [
            index > 0 and not content_types[index - 1] == content_type == ADVERT_BREAK
            for index, content_type in enumerate(content_types)
        ]
        is_boundary = np.zeros(sum(interval_counts), bool)
        is_boundary[np.cumsum([0, *interval_counts[:-1]])] = starts_segment
        return SplicedRecording(
            _concatenate_intervals(segments, gap_seconds),
            np.repeat([CONTENT_TYPES.index(content_type) for content_type in content_types], interval_counts),
            is_boundary,
        )

    def generate_long_film(self, scene_count: int) -> np.ndarray:
        """Return the intervals of `scene_count` fiction scenes in one format, without any boundary."""
        return self._concatenate_scenes(
            [self._copy_scene(FICTION, self._sample_clip_index(FICTION)) for _ in range(scene_count)], FICTION
        )

    def _generate_segment(self, content_type: str) -> np.ndarray:
        rng = self._rng
        target_seconds = (
            SEGMENT_SECONDS_RANGE[0] if rng.random() < 0.45 else rng.uniform(*SEGMENT_SECONDS_RANGE)
        )
        if content_type == ADVERT_BREAK and rng.random() < 0.6:
            return self._generate_trailer(target_seconds)
        real_clip_count = len(self._intervals_by_type.get(content_type, ()))
        is_synthetic = (
            self._can_synthesise
            and real_clip_count < MIN_REAL_CLIP_COUNT
            and rng.random() > real_clip_count / MIN_REAL_CLIP_COUNT
        )
        reference_index = None if is_synthetic else self._sample_clip_index(content_type)
        is_studio = content_type != ADVERT_BREAK and rng.random() < (0.3 if is_synthetic else 0.1)
        is_magazine = is_synthetic and rng.random() < 0.5
        scenes: list[np.ndarray] = []
        while sum(map(_get_duration, scenes)) < 0.9 * target_seconds:
            scene = (
                self._synthesise_scene(content_type)
                if reference_index is None
                else self._copy_scene(content_type, reference_index)
            )
            if is_studio:
                scene = self._simulate_studio_cameras(scene)
            scenes.append(scene[: rng.integers(2, 8)] if is_magazine else scene)
            reference_index = (
                None if reference_index is None else self._sample_clip_index(content_type, reference_index)
            )
        intervals = self._concatenate_scenes(scenes, content_type)
        start = rng.uniform(0, max(0, _get_duration(intervals) - target_seconds))
        intervals = intervals[(intervals["end"] > start) & (intervals["start"] < start + target_seconds)]
        # A splice usually falls in the middle of a shot, so shorten the first and last intervals.
        intervals["start"][0] += rng.uniform(0, 0.8) * (intervals["end"][0] - intervals["start"][0])
        intervals["end"][-1] -= rng.uniform(0, 0.8) * (intervals["end"][-1] - intervals["start"][-1])
        return _assign_times(
            intervals,
            (intervals["end"] - intervals["start"])
            * max(1, SEGMENT_SECONDS_RANGE[0] / _get_duration(intervals)),
        )

    def _sample_clip_index(self, content_type: str, reference_index: int | None = None) -> int:
        """Return the index of a random clip, from the nearest neighbours of `reference_index` if given."""
        clip_embeddings = self._clip_embeddings[content_type]
        if reference_index is None or len(clip_embeddings) == 1:
            return int(self._rng.integers(len(clip_embeddings)))
        return int(
            self._rng.choice(
                np.argsort(((clip_embeddings - clip_embeddings[reference_index]) ** 2).sum(axis=1))[
                    1 : NEIGHBOUR_COUNT + 1
                ]
            )
        )

    def _copy_scene(self, content_type: str, clip_index: int) -> np.ndarray:
        """Return a clip's intervals without bars, randomly dropping the first and last, which may fade."""
        intervals = self._intervals_by_type[content_type][clip_index].copy()
        intervals["bars"] -= intervals["bars"].min(axis=0)
        trim_counts = self._rng.integers(0, 2, 2) * (len(intervals) > 6)
        return intervals[trim_counts[0] : len(intervals) - trim_counts[1]]

    def _simulate_studio_cameras(self, intervals: np.ndarray) -> np.ndarray:
        """Simulate a studio programme: long, nearly static shots from one to three cameras."""
        rng = self._rng
        interval_count = int(SEGMENT_SECONDS_RANGE[0] // 2)
        cameras = rng.integers(len(intervals), size=rng.integers(1, 4))
        indexes = cameras[np.cumsum(rng.random(interval_count) < 0.25) % len(cameras)]
        studio_intervals = intervals[indexes]
        drift = rng.uniform(0, 0.35) * rng.random((interval_count, 1))
        for column in ("embedding", "histogram", "appearance"):
            studio_intervals[column] += drift * (
                intervals[column][rng.integers(len(intervals), size=interval_count)]
                - studio_intervals[column]
            )
        studio_intervals["embedding"] = _normalise_embeddings(studio_intervals["embedding"])
        studio_intervals["starts_shot"] = np.diff(indexes, prepend=-1) != 0
        studio_intervals["audio"] = np.resize(intervals["audio"], studio_intervals["audio"].shape)
        return _assign_times(studio_intervals, np.full(interval_count, 2.0), np.zeros(interval_count))

    def _concatenate_scenes(self, scenes: list[np.ndarray], content_type: str) -> np.ndarray:
        """Concatenate `scenes`, blending their features towards the first's unless they are adverts."""
        first_scene = scenes[0]
        for scene in scenes[1:] if content_type != ADVERT_BREAK else ():
            for column, blend_fraction in (("embedding", 0.35), ("appearance", 0.7), ("audio", 0.7)):
                scene[column] += np.nan_to_num(
                    blend_fraction
                    * (_compute_column_mean(first_scene, column) - _compute_column_mean(scene, column))
                )
            scene["histogram"] += 0.25 * (_compute_column_mean(first_scene, "histogram") - scene["histogram"])
            scene["embedding"] = _normalise_embeddings(scene["embedding"])
        return _concatenate_intervals(
            scenes, self._rng.uniform(0.2, 1.2, len(scenes)) * (self._rng.random(len(scenes)) < 0.12)
        )

    def _generate_trailer(self, target_seconds: float) -> np.ndarray:
        rng = self._rng
        content_type = CARTOONS if rng.random() < 0.25 else FICTION
        reference_index = self._sample_clip_index(content_type)
        scenes = [
            self._copy_scene(content_type, self._sample_clip_index(content_type, reference_index))
            for _ in range(NEIGHBOUR_COUNT + 4)
        ]
        shot_pool = self._concatenate_scenes(scenes, content_type)
        shot_pool = shot_pool[shot_pool["starts_shot"]]
        # A trailer shows a few consecutive shots of each scene.
        runs = np.split(
            np.arange(len(shot_pool)), np.flatnonzero(rng.random(len(shot_pool)) < rng.uniform(0.3, 0.8))
        )
        order = np.concatenate([runs[index] for index in rng.permutation(len(runs))])
        durations = rng.lognormal(np.log(rng.uniform(0.8, 2.2)), 0.55, len(order)).clip(0.2, 6)
        black_seconds = rng.uniform(0.1, 0.9, len(order)) * (rng.random(len(order)) < rng.uniform(0, 0.3))
        shots = shot_pool[order]
        if self._can_synthesise:
            is_title_card = rng.random(len(shots)) < rng.uniform(0, 0.2)
            shots["embedding"][is_title_card] = self._shift_towards_prompts(
                shots["embedding"][is_title_card], TITLE_CARD_INDEX, 0.5
            )
        interval_counts = np.ceil(durations / MAX_INTERVAL_SECONDS).astype(int)
        intervals = np.repeat(shots, interval_counts)
        intervals["starts_shot"] = np.diff(np.repeat(np.arange(len(shots)), interval_counts), prepend=-1) > 0
        advert_audio = self._intervals_by_type[ADVERT_BREAK][self._sample_clip_index(ADVERT_BREAK)]["audio"]
        mirrored_audio = np.concatenate([advert_audio, advert_audio[::-1, ::-1]])
        intervals["audio"] = np.resize(mirrored_audio, intervals["audio"].shape)
        intervals = _assign_times(
            intervals,
            np.repeat(durations / interval_counts, interval_counts),
            np.repeat(black_seconds, interval_counts) * intervals["starts_shot"],
        )
        return (
            intervals[intervals["start"] < target_seconds]
            if _get_duration(intervals) >= SEGMENT_SECONDS_RANGE[0]
            else self._generate_trailer(target_seconds)
        )

    def _synthesise_scene(self, content_type: str) -> np.ndarray:
        # Adverts resemble television in lighting and camera work more than films do.
        source_type = ADVERT_BREAK if self._rng.random() < 0.4 else FICTION
        intervals = self._copy_scene(source_type, self._sample_clip_index(source_type))
        if source_type == ADVERT_BREAK:
            intervals = _assign_times(intervals, np.full(len(intervals), 2.0), np.zeros(len(intervals)))
            intervals["starts_shot"] &= self._rng.random(len(intervals)) < 0.7
        shot_indexes = np.cumsum(intervals["starts_shot"])
        for shot_index in np.unique(shot_indexes):
            # Programmes occasionally cut away to content of another type.
            label_index = (
                CONTENT_TYPES.index(content_type)
                if self._rng.random() < 0.85
                else int(self._rng.integers(TITLE_CARD_INDEX + 1))
            )
            intervals["embedding"][shot_indexes == shot_index] = self._shift_towards_prompts(
                intervals["embedding"][shot_indexes == shot_index], label_index, 0.8
            )
        return intervals

    def _shift_towards_prompts(
        self, embeddings: np.ndarray, label: int, retained_fraction: float
    ) -> np.ndarray:
        """Scale centred `embeddings` by `retained_fraction`, and shift them towards a prompt of `label`."""
        prompts, labels, centre = (self._weights[name] for name in ("captions", "caption_labels", "centre"))
        label_offsets, fiction_offsets = (
            prompts[labels == label_index] - prompts.mean(axis=0)
            for label_index in (label, CONTENT_TYPES.index(FICTION))
        )
        shift = (
            self._rng.uniform(*PROMPT_SHIFT_RANGE)
            * (self._rng.choice(label_offsets) + label_offsets.mean(0) - fiction_offsets.mean(0))
            / 2
        )
        return _normalise_embeddings(centre + retained_fraction * (embeddings - centre) + shift)

    def _apply_channel_format(self, segments: list[np.ndarray]) -> None:
        """Simulate a channel's processing, which equalises some properties of `segments`, in place."""
        rng = self._rng
        has_same_bars, is_silent, is_low_pass = rng.random(3) < (0.35, 0.3, 0.3)
        appearance_equalisation = rng.uniform(0, 0.6)
        loudness_equalisation = rng.choice([0, 1])
        for segment in segments:
            bar_fractions = (0, 0) if has_same_bars else BAR_SIZE_CHOICES[rng.integers(len(BAR_SIZE_CHOICES))]
            segment["bars"] = segment["bars"] + bar_fractions + rng.normal(0, 0.001, 2).clip(0)
            segment["appearance"] -= appearance_equalisation * _compute_column_mean(segment, "appearance")
            segment["audio"] -= (
                loudness_equalisation * _compute_column_mean(segment, "audio")[: BAND_GROUP_STARTS[2]].mean()
            )
            if is_low_pass:
                segment["audio"][..., BAND_GROUP_STARTS[-1] :] = (
                    segment["audio"][..., BAND_GROUP_STARTS[-1] - 1, None] - 3
                )
            if is_silent or rng.random() < 0.08:
                segment["audio"] = np.nan


def _concatenate_intervals(tables: list[np.ndarray], gap_seconds: np.ndarray) -> np.ndarray:
    """Concatenate interval `tables` from time 0, with `gap_seconds[i]` of black before each but the first."""
    intervals = np.concatenate(tables)
    black_seconds = np.concatenate([get_preceding_black_seconds(table) for table in tables])
    first_indexes = np.cumsum([0, *map(len, tables[:-1])])
    intervals["starts_shot"][first_indexes] = True
    black_seconds[first_indexes] = gap_seconds
    return _assign_times(intervals, intervals["end"] - intervals["start"], black_seconds)


def _assign_times(
    intervals: np.ndarray, durations: np.ndarray, black_seconds: np.ndarray | None = None
) -> np.ndarray:
    black_seconds = get_preceding_black_seconds(intervals) if black_seconds is None else black_seconds
    ends = np.cumsum(durations + black_seconds) - black_seconds[0]
    intervals["start"] = ends - durations
    intervals["end"] = ends
    # Rounding errors would otherwise create tiny gaps, which would count as black frames.
    intervals["start"][1:] = np.where(black_seconds[1:] > 0, intervals["start"][1:], ends[:-1])
    return intervals


def _get_duration(intervals: np.ndarray) -> float:
    return float(intervals["end"][-1] - intervals["start"][0])


def _compute_column_mean(intervals: np.ndarray, column: str) -> np.ndarray:
    """Return the mean of `column`, ignoring NaN. For audio, use the level over each whole interval."""
    values = (intervals[column][:, 1] if column == "audio" else intervals[column]).astype(np.float32)
    return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


def _normalise_embeddings(embeddings: np.ndarray) -> np.ndarray:
    embeddings = embeddings.astype(np.float32)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
