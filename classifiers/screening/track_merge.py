"""Merge a video's subtitle tracks into one that holds the offensive lines of all of them."""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from rapidfuzz import fuzz

from classifiers.core.types import ContentCategory, Cue, DialogueTrack, ScreeningResult
from classifiers.dialogue.coverage import is_commentary_track, is_complete_dialogue, is_english_track
from classifiers.levels.model import compute_dialogue_signal, load_level_weights
from classifiers.levels.term_counts import count_dialogue_terms, extract_cue_terms
from classifiers.screening.text import describe_censoring, screen_cues
from classifiers.text.lexicon import SEVERITIES
from classifiers.text.profanity import ProfanityMatch, find_profanity

CENSORED_PROFANITY_RATIO = 0.5
"""A track with less than this fraction of another track's profanity is censored."""
CUE_TOLERANCE_SECONDS = 2.0
"""Seconds by which two tracks' timings of one line may differ."""
CUE_LOOKBACK_SECONDS = 30.0
"""How far back an overlapping cue may start."""
MIN_TEXT_SIMILARITY = 70
"""Two cues with at least this fuzzy match ratio, 0-100, are wordings of one line."""
LEVEL_TOLERANCE = 1.0
"""Tracks are equally severe if their summed violence, fright and sex levels differ by at most this."""
CENSORED_TRACK_MESSAGE = "its whole subtitle track lacks strong language that another of its tracks has"


@dataclass
class _CandidateTrack:
    """An English track, with the cached statistics by which tracks are compared."""

    track: DialogueTrack

    @cached_property
    def is_complete(self) -> bool:
        return is_complete_dialogue(self.track)

    @cached_property
    def screening_result(self) -> ScreeningResult:
        return screen_cues(self.track)

    @cached_property
    def offensive_texts(self) -> set[str]:
        texts = {cue.text for cue in self.track.cues if find_profanity(cue.text)}
        return texts | {finding.text for finding in self.screening_result.findings}

    @cached_property
    def uncensored_words(self) -> list[ProfanityMatch]:
        return [word for cue in self.track.cues for word in find_profanity(cue.text) if not word.is_censored]

    @cached_property
    def strong_word_count(self) -> int:
        return sum(word.severity == "strong" for word in self.uncensored_words)

    def estimate_non_language_levels(self) -> float:
        """Return the sum of the levels other than language that the track's words suggest."""
        dialogue = count_dialogue_terms(
            self.screening_result, self.track.cues, extract_cue_terms(self.track.cues)
        )
        levels = compute_dialogue_signal(dialogue, load_level_weights())
        return sum(
            float(levels[index])
            for index, category in enumerate(ContentCategory)
            if category != ContentCategory.LANGUAGE
        )


def merge_tracks(tracks: Sequence[DialogueTrack]) -> DialogueTrack:
    """Return the best English track, with the lines of the other English tracks that it lacks.

    Without an English track, return the one with the most cues.
    """
    candidates = [_CandidateTrack(track) for track in tracks if is_english_track(track)]
    if len(candidates) < 2:
        return candidates[0].track if candidates else max(tracks, key=lambda track: len(track.cues))
    if any(candidate.is_complete for candidate in candidates):
        # Only if a track is complete: otherwise an apparent commentary may be a film about film-making.
        candidates = [candidate for candidate in candidates if not is_commentary_track(candidate.track)]
    base_candidate = _select_base_candidate(candidates)
    cues = base_candidate.track.cues
    offensive_texts = set(base_candidate.offensive_texts)
    for other_candidate in candidates:
        if other_candidate is not base_candidate:
            cues = _add_missing_lines(
                cues, offensive_texts, other_candidate, should_fill_gaps=base_candidate.is_complete
            )
            offensive_texts |= other_candidate.offensive_texts
    damage = base_candidate.track.damage
    if (
        base_candidate.strong_word_count
        < CENSORED_PROFANITY_RATIO * max(candidate.strong_word_count for candidate in candidates)
        and base_candidate.is_complete
    ):
        damage = CENSORED_TRACK_MESSAGE
    elif not base_candidate.is_complete and len(cues) > len(base_candidate.track.cues):
        # The added lines must not make a partial track appear complete.
        damage = damage or "none of its subtitle tracks holds all of the dialogue"
    return replace(base_candidate.track, cues=cues, damage=damage)


def _select_base_candidate(candidates: list[_CandidateTrack]) -> _CandidateTrack:
    """Return the most complete, least censored and most severe candidate. SDH captions break ties."""

    def filter_by_highest_score(scores: list[float], tolerance: float = 0) -> list[_CandidateTrack]:
        return [
            candidate
            for candidate, score in zip(candidates, scores, strict=True)
            if score >= max(scores) - tolerance
        ]

    candidates = filter_by_highest_score([candidate.is_complete for candidate in candidates])
    candidates = filter_by_highest_score(
        [not is_commentary_track(candidate.track) for candidate in candidates]
    )
    candidates = filter_by_highest_score(
        [not describe_censoring(candidate.track.cues) for candidate in candidates]
    )
    word_counts: list[float] = [candidate.strong_word_count for candidate in candidates]
    candidates = filter_by_highest_score(word_counts, (1 - CENSORED_PROFANITY_RATIO) * max(word_counts))
    if len(candidates) > 1 and candidates[0].is_complete:
        candidates = filter_by_highest_score(
            [candidate.estimate_non_language_levels() for candidate in candidates], LEVEL_TOLERANCE
        )
    word_counts = [len(candidate.uncensored_words) for candidate in candidates]
    candidates = filter_by_highest_score(word_counts, (1 - CENSORED_PROFANITY_RATIO) * max(word_counts))
    return max(
        candidates,
        key=lambda candidate: (
            sum(cue.text.startswith(("[", "(")) for cue in candidate.track.cues),
            len(candidate.track.cues),
        ),
    )


def _add_missing_lines(
    cues: list[Cue], offensive_texts: set[str], other_candidate: _CandidateTrack, should_fill_gaps: bool
) -> list[Cue]:
    """Return `cues` with the offensive lines of `other_candidate` that they lack.

    With `should_fill_gaps`, also add any line that is displayed while `cues` display none.
    """
    matched_indexes, reworded_cues = _match_identical_lines(cues, other_candidate.track.cues)
    # Each word of `cues` matches at most one word of the other track, so that a repeated word is not lost.
    unmatched_ranks = [
        [] if index in matched_indexes else _get_severity_ranks(cue) for index, cue in enumerate(cues)
    ]
    starts = [cue.start for cue in cues]
    added_cues = []
    replaced_indexes = set()
    for cue in reworded_cues:
        window_indexes = range(
            bisect_left(starts, cue.start - CUE_LOOKBACK_SECONDS),
            bisect_left(starts, cue.end + CUE_TOLERANCE_SECONDS),
        )
        nearby_indexes = [
            index for index in window_indexes if cues[index].end + CUE_TOLERANCE_SECONDS > cue.start
        ]
        if cue.text not in other_candidate.offensive_texts:
            added_cues += [cue] if should_fill_gaps and not nearby_indexes else []
            continue
        ranks = _get_severity_ranks(cue)
        text = _normalise_text(cue.text)
        similar_indexes = [
            index
            for index in nearby_indexes
            if fuzz.partial_ratio(_normalise_text(cues[index].text), text) >= MIN_TEXT_SIMILARITY
        ]
        if not ranks:
            added_cues += (
                [] if any(cues[index].text in offensive_texts for index in similar_indexes) else [cue]
            )
        elif _consume_ranks(ranks, [unmatched_ranks[index] for index in nearby_indexes]):
            matched_indexes |= {
                index
                for index in nearby_indexes
                if unmatched_ranks[index] != _get_severity_ranks(cues[index])
            }
        else:
            added_cues.append(cue)
            # The harsher wording of a line replaces the milder one.
            for index in (index for index in similar_indexes if index not in matched_indexes):
                is_same_line = fuzz.ratio(_normalise_text(cues[index].text), text) >= MIN_TEXT_SIMILARITY
                if is_same_line and _consume_ranks(unmatched_ranks[index], [list(ranks)]):
                    unmatched_ranks[index] = []
                    matched_indexes.add(index)
                    replaced_indexes.add(index)
                    break
    kept_cues = [cue for index, cue in enumerate(cues) if index not in replaced_indexes]
    return sorted(kept_cues + added_cues, key=lambda cue: cue.start)


def _match_identical_lines(cues: list[Cue], other_cues: list[Cue]) -> tuple[set[int], list[Cue]]:
    """Return the indexes in `cues` that `other_cues` repeat, and the rest of `other_cues`.

    The same text is the same line at any time, since a track may be out of sync.
    """
    indexes_by_text: dict[str, deque[int]] = defaultdict(deque)
    for index, cue in enumerate(cues):
        indexes_by_text[_normalise_text(cue.text)].append(index)
    matched_indexes = set()
    unmatched_cues = []
    for cue in other_cues:
        indexes = indexes_by_text[_normalise_text(cue.text)]
        if indexes and _get_severity_ranks(cues[indexes[0]]) == _get_severity_ranks(cue):
            matched_indexes.add(indexes.popleft())
        else:
            unmatched_cues.append(cue)
    return matched_indexes, unmatched_cues


def _normalise_text(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def _get_severity_ranks(cue: Cue) -> list[int]:
    """Return the severity of each lexicon word. A censored word matches a moderate or a strong one."""
    return [
        SEVERITIES.index("moderate" if word.is_censored else word.severity)
        for word in find_profanity(cue.text)
    ]


def _consume_ranks(ranks: list[int], pools: list[list[int]]) -> bool:
    """Remove from `pools` an equal or higher rank for each of `ranks`, if they have one for each."""
    available = sorted((rank, pool_index) for pool_index, pool in enumerate(pools) for rank in pool)
    consumed = []
    for rank in ranks:
        if (index := bisect_left(available, (rank, 0))) == len(available):
            return False
        consumed.append(available.pop(index))
    for rank, pool_index in consumed:
        pools[pool_index].remove(rank)
    return True
