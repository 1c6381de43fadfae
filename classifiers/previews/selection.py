"""Rank candidate scenes, and select the clips that fill a preview's target duration.

Scenes are analysed in rank order until the accepted ones fill the target. Audio is decoded lazily, only for
the scenes that are consumed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from math import ceil

import numpy as np

from classifiers.core.concurrency import limit_blas_threads, map_in_threads
from classifiers.core.config import get_thread_count
from classifiers.core.errors import MatineeError
from classifiers.core.formatting import format_timestamp
from classifiers.core.types import ProgressCallback, Span
from classifiers.levels.limits import Limits
from classifiers.media.decoder import VideoReaderPool
from classifiers.previews.audio import compute_loudness_db, measure_non_dialogue_scene, read_stereo_samples
from classifiers.previews.inputs import (
    DialogueCoverage,
    PreviewInputs,
    find_excluded_spans,
    require_previewable_levels,
)
from classifiers.previews.knapsack import DURATION_TOLERANCE_SECONDS, solve_clip_knapsack
from classifiers.previews.safety import AnalysedScene, analyse_scene
from classifiers.previews.scenes import (
    MAX_SCENE_SECONDS,
    TARGET_NON_DIALOGUE_SCENE_SECONDS,
    PreviewScene,
    get_spoiler_free_span,
    split_dialogue_scenes,
    split_non_dialogue_spans,
    subtract_spans,
    trim_scene,
)
from classifiers.previews.scoring import (
    SceneTextFeatures,
    get_key_scene_method,
    load_key_scene_model,
    standardise_pixel_stds,
)

DIALOGUE_SCENES_PER_NON_DIALOGUE_SCENE = 3
LOUDNESS_SAMPLES_PER_CLIP = 4
"""Scenes sampled across the film and ranked by loudness, for each clip that the preview needs."""
BREAK_MARGIN_SECONDS = 2.0
PART_BOUNDARY_MARGIN_SECONDS = 0.1
INVERSE_GOLDEN_RATIO = 0.618
"""Sorting indexes by `index * INVERSE_GOLDEN_RATIO % 1` spreads them evenly over a list."""

OVERSAMPLING_FACTOR = 1.25
"""Scenes are analysed until the accepted ones total this multiple of the target duration."""
LOW_DETAIL_DURATION_WEIGHT = 0.3
"""Fraction of a low-detail scene that counts towards that total, so that alternatives are found."""
SEARCH_BUDGET_FACTOR = 8
BASE_SEARCH_BUDGET_SECONDS = 300.0
"""At most this plus `SEARCH_BUDGET_FACTOR * target_seconds` seconds of video are analysed."""
LOWEST_RANK_VALUE_PENALTY = 0.3
"""A scene's value per second falls linearly with its rank, from 1 to 1 minus this."""
MOTION_VALUE_WEIGHT = 0.15
"""Multiplies a scene's motion score, from -1 to 1, which is added to its value per second."""
LOW_DETAIL_VALUE_PENALTY = 0.5
"""Subtracted from the value per second of a static, uniform or dim scene."""
MAX_ANALYSIS_THREADS = 4
"""Each thread holds several seconds of decoded frames in memory."""
MAX_CLIP_MERGE_GAP_SECONDS = 0.15
"""Clips separated by at most this gap are merged into one."""


def find_eligible_spans(inputs: PreviewInputs) -> list[Span]:
    """Return the spans outside the film's opening, ending and advert breaks.

    No span crosses the boundary between two video parts.
    """
    padded_breaks = [
        (start - BREAK_MARGIN_SECONDS, end + BREAK_MARGIN_SECONDS) for start, end in inputs.breaks
    ]
    # A recording may end with adverts, so the opening and ending fractions apply to the time outside breaks.
    programme_spans = subtract_spans((0, inputs.duration), inputs.breaks) or [(0, 0)]
    cumulative_seconds = np.cumsum([0, *(end - start for start, end in programme_spans)])
    start, end = np.interp(
        get_spoiler_free_span(cumulative_seconds[-1]),
        cumulative_seconds.repeat(2)[1:-1],
        np.ravel(programme_spans),
    ).tolist()
    part_boundaries = [
        (video_part.start - PART_BOUNDARY_MARGIN_SECONDS, video_part.start + PART_BOUNDARY_MARGIN_SECONDS)
        for video_part in inputs.video_parts[1:]
    ]
    return subtract_spans((start, end), [*padded_breaks, *part_boundaries])


def rank_candidate_scenes(
    readers: VideoReaderPool, inputs: PreviewInputs, limits: Limits, target_seconds: float
) -> Iterator[PreviewScene]:
    """Yield the scenes that `limits` allow, best first, for a preview of `target_seconds`.

    Dialogue scenes are ranked by the key scene model, or by loudness if there is no English dialogue.
    Non-dialogue scenes are always ranked by loudness.
    """
    clip_count = ceil(target_seconds / TARGET_NON_DIALOGUE_SCENE_SECONDS)
    eligible_spans = find_eligible_spans(inputs)
    whole_timeline = (-np.inf, np.inf)
    excluded_spans = [*subtract_spans(whole_timeline, eligible_spans), *find_excluded_spans(inputs, limits)]
    scenes = split_dialogue_scenes(inputs.cues)
    dialogue_scenes: Iterator[PreviewScene]
    if inputs.dialogue_coverage == DialogueCoverage.UNKNOWN:

        def measure_loudness(scene: PreviewScene) -> tuple[PreviewScene, float]:
            span = scene.start, scene.end
            return scene, compute_loudness_db(
                read_stereo_samples(readers, inputs.get_part_containing(span), span)
            )

        dialogue_scenes = _sort_by_loudness(
            list(_trim_scenes(scenes, excluded_spans)), measure_loudness, clip_count
        )
    else:
        dialogue_scenes = _trim_scenes(_sort_by_key_scene_logit(scenes, inputs), excluded_spans)
    non_dialogue_spans = subtract_spans(
        (0, inputs.duration), [*excluded_spans, *((scene.start, scene.end) for scene in scenes)]
    )

    def measure_span(scene_and_enclosing_span: tuple[Span, Span]) -> tuple[PreviewScene, float]:
        span, enclosing_span = scene_and_enclosing_span
        return measure_non_dialogue_scene(readers, inputs.get_part_containing(span), span, enclosing_span)

    non_dialogue_scenes = _sort_by_loudness(
        list(split_non_dialogue_spans(non_dialogue_spans)), measure_span, clip_count
    )
    min_separation_seconds = sum(end - start for start, end in eligible_spans) / (2 * clip_count)
    if limits.unlimited:
        return _defer_nearby_scenes(
            _interleave_scenes(dialogue_scenes, non_dialogue_scenes), min_separation_seconds
        )
    # Violent, frightening and sexual scenes often have no dialogue, so non-dialogue scenes come last.
    return chain(
        _defer_nearby_scenes(dialogue_scenes, min_separation_seconds),
        _defer_nearby_scenes(non_dialogue_scenes, min_separation_seconds),
    )


def _sort_by_key_scene_logit(scenes: Sequence[PreviewScene], inputs: PreviewInputs) -> list[PreviewScene]:
    if not scenes:
        return []
    text_features = SceneTextFeatures.from_scenes(scenes, inputs.duration)
    logits = load_key_scene_model().predict_logits(text_features, inputs.genres, get_key_scene_method())
    return [scenes[index] for index in np.argsort(-logits)]


def _trim_scenes(scenes: Iterable[PreviewScene], excluded_spans: Sequence[Span]) -> Iterator[PreviewScene]:
    return filter(None, (trim_scene(scene, excluded_spans) for scene in scenes))


def _sort_by_loudness[Item](
    items: Sequence[Item], measure_loudness: Callable[[Item], tuple[PreviewScene, float]], clip_count: int
) -> Iterator[PreviewScene]:
    """Yield scenes in batches that are sampled across the film, each batch sorted loudest first."""
    shuffled_items = [items[index] for index in np.argsort(np.arange(len(items)) * INVERSE_GOLDEN_RATIO % 1)]
    stride = ceil(len(items) / (LOUDNESS_SAMPLES_PER_CLIP * clip_count))
    for offset in range(stride):
        measured_scenes = sorted(
            map(measure_loudness, shuffled_items[offset::stride]), key=lambda pair: -pair[1]
        )
        yield from (scene for scene, _ in measured_scenes)


def _interleave_scenes(
    dialogue_scenes: Iterator[PreviewScene], non_dialogue_scenes: Iterator[PreviewScene]
) -> Iterator[PreviewScene]:
    while batch := [
        *islice(dialogue_scenes, DIALOGUE_SCENES_PER_NON_DIALOGUE_SCENE),
        *islice(non_dialogue_scenes, 1),
    ]:
        yield from batch


def _defer_nearby_scenes(
    scenes: Iterable[PreviewScene], min_separation_seconds: float
) -> Iterator[PreviewScene]:
    """Move scenes that start near a better one to the end, so that one sequence cannot fill the preview."""
    accepted_starts: list[float] = []
    deferred_scenes = []
    for scene in scenes:
        if all(abs(scene.start - start) >= min_separation_seconds for start in accepted_starts):
            accepted_starts.append(scene.start)
            yield scene
        else:
            deferred_scenes.append(scene)
    yield from deferred_scenes


def select_clips(
    inputs: PreviewInputs, target_seconds: float, limits: Limits, on_progress: ProgressCallback
) -> list[Span]:
    """Return spans of the film, in chronological order, whose durations total `target_seconds`.

    Raises `MatineeError` if the film is too short, or too little of it is within `limits`.
    """
    _require_sufficient_duration(inputs, target_seconds)
    require_previewable_levels(inputs.levels, limits)
    readers = VideoReaderPool()
    scenes = _limit_total_duration(
        rank_candidate_scenes(readers, inputs, limits, target_seconds),
        SEARCH_BUDGET_FACTOR * target_seconds + BASE_SEARCH_BUDGET_SECONDS,
    )
    worker_count = min(get_thread_count(), MAX_ANALYSIS_THREADS)
    required_seconds = OVERSAMPLING_FACTOR * target_seconds + MAX_SCENE_SECONDS
    analysed_scenes = map_in_threads(
        partial(analyse_scene, readers, inputs=inputs, limits=limits), scenes, worker_count, worker_count + 1
    )
    accepted_scenes: list[AnalysedScene] = []
    found_seconds = 0.0
    with readers, limit_blas_threads(), closing(analysed_scenes):
        for candidate in analysed_scenes:
            if candidate:
                accepted_scenes.append(candidate)
                found_seconds += _get_scene_duration(candidate) * (
                    LOW_DETAIL_DURATION_WEIGHT if candidate.is_low_detail else 1
                )
            on_progress(min(1.0, found_seconds / required_seconds))
            if (
                candidate
                and found_seconds >= required_seconds
                and (clips := _fit_clips(accepted_scenes, target_seconds))
            ):
                return clips
    if accepted_scenes and (clips := _fit_clips(accepted_scenes, target_seconds)):
        return clips
    raise MatineeError(
        _format_shortfall_message(sum(map(_get_scene_duration, accepted_scenes)), target_seconds, limits)
    )


def _require_sufficient_duration(inputs: PreviewInputs, target_seconds: float) -> None:
    eligible_seconds = sum(end - start for start, end in find_eligible_spans(inputs))
    if eligible_seconds < target_seconds - DURATION_TOLERANCE_SECONDS:
        excluded_description = (
            "opening, its ending and its advert breaks" if inputs.breaks else "opening and its ending"
        )
        raise MatineeError(
            f"The film is too short for a preview of {target_seconds:g} s: it lasts "
            f"{format_timestamp(inputs.duration)}, "
            f"which leaves {eligible_seconds:.0f} s without its {excluded_description}."
        )


def _limit_total_duration(scenes: Iterator[PreviewScene], budget_seconds: float) -> Iterator[PreviewScene]:
    """Yield from `scenes` until their total duration reaches `budget_seconds`."""
    while budget_seconds > 0 and (scene := next(scenes, None)):
        budget_seconds -= scene.end - scene.start
        yield scene


def _get_scene_duration(candidate: AnalysedScene) -> float:
    return candidate.scene.end - candidate.scene.start


def _fit_clips(accepted_scenes: Sequence[AnalysedScene], target_seconds: float) -> list[Span]:
    # There are no labels to learn weights for the pixel features, so motion only breaks near-ties.
    motion_scores = (
        standardise_pixel_stds(np.array([candidate.pixel_std for candidate in accepted_scenes]))
        .mean(axis=1)
        .clip(-1, 1)
    )
    values_per_second = (
        1
        + np.linspace(0, -LOWEST_RANK_VALUE_PENALTY, len(accepted_scenes))
        + MOTION_VALUE_WEIGHT * motion_scores
    )
    clips = solve_clip_knapsack(
        accepted_scenes,
        [
            value - LOW_DETAIL_VALUE_PENALTY * candidate.is_low_detail
            for value, candidate in zip(values_per_second, accepted_scenes, strict=True)
        ],
        target_seconds,
    )
    return _merge_adjacent_clips(clips, target_seconds) if clips else []


def _merge_adjacent_clips(clips: Sequence[Span], target_seconds: float) -> list[Span]:
    """Merge nearly adjacent clips, as long as the added gaps keep the total within the tolerance."""
    slack_seconds = target_seconds + DURATION_TOLERANCE_SECONDS - sum(end - start for start, end in clips)
    merged_clips = [clips[0]]
    for start, end in clips[1:]:
        if (gap := start - merged_clips[-1][1]) <= min(MAX_CLIP_MERGE_GAP_SECONDS, slack_seconds):
            merged_clips[-1] = (merged_clips[-1][0], end)
            slack_seconds = slack_seconds - gap
        else:
            merged_clips.append((start, end))
    return merged_clips


def _format_shortfall_message(found_seconds: float, target_seconds: float, limits: Limits) -> str:
    cause = "" if limits.unlimited else " within these limits"
    amount = (
        f"under {found_seconds + 1:.0f} s were found"
        if found_seconds < target_seconds
        else "no clean cuts add up to that"
    )
    return f"Too little of the film can be shown{cause} for a preview of {target_seconds:g} s: {amount}."
