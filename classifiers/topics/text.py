"""Find topics in text: match the phrases of `phrases.toml`, and estimate probabilities from dialogue.

Phrases are matched in subtitles, tags and plots. The dialogue model is logistic in the log counts of words
and phrases, with no negative weight, so adding a cue never lowers a probability.
"""

import hashlib
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path
from string import Template
from typing import Literal, NamedTuple

import numpy as np

from classifiers.core.model_store import get_weights_version, load_weights
from classifiers.core.types import Cue, ScreeningResult
from classifiers.levels.term_counts import strip_word_suffix
from classifiers.topics.types import Strength, Topic

PHRASES_PATH = Path(__file__).with_name("phrases.toml")
_TOKEN = re.compile(r"[^\W\d_]+|[.,!?;:\[\]()]")
"""Punctuation is a token, so that no phrase spans two clauses. Hyphens and apostrophes separate words."""
_BRACES = re.compile(r"\{([^{}]*)\}")

PhraseSection = Literal["dialogue", "tags"]

TOPICS_WEIGHTS_NAME = "topics"
PROBABILITIES_KEY = "topic_probabilities"
"""A key of `ScreeningResult.features`: the probability by topic name."""
LINES_KEY = "topic_lines"
"""A key of `ScreeningResult.features`: [start seconds, text] pairs by topic name."""
MAX_LINE_COUNT = 5
MAX_LINE_LENGTH = 200
SCENE_SECONDS = 90
"""Matches within this time of a line support it, because a real topic is discussed for more than one cue."""
MIN_LINE_STRENGTHS = dict.fromkeys(Topic, Strength.MODERATE) | dict.fromkeys(
    (Topic.NUDITY, Topic.JUMP_SCARES), Strength.WEAK
)
"""The weakest phrase that makes a cue a supporting line. Dialogue only hints at the visual topics."""
COUNTED_STRENGTHS = (Strength.WEAK, Strength.MODERATE, Strength.STRONG)
PHRASE_FEATURE_NAMES = [
    f"{topic}:{strength.name.lower()}" for topic in Topic for strength in COUNTED_STRENGTHS
]


class PhraseMatch(NamedTuple):
    topic: Topic
    strength: Strength
    start: int
    """The index of the first token."""
    end: int


@dataclass(slots=True)
class _TrieNode:
    children: dict[str, _TrieNode] = field(default_factory=dict)
    strengths: dict[Topic, Strength] = field(default_factory=dict)


@cache
def get_phrases_version() -> str:
    return hashlib.sha256(PHRASES_PATH.read_text("utf-8").encode()).hexdigest()[:8]


def split_tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.casefold())


def find_topic_strengths(tokens: Sequence[str], section: PhraseSection) -> dict[Topic, Strength]:
    """Return the strength of each topic's strongest phrase in `tokens`. Topics without one are omitted."""
    strengths: dict[Topic, Strength] = {}
    max_ends: dict[Topic, int] = {}
    matches = _iterate_matches(tokens, _build_trie(section))
    for match in sorted(matches, key=lambda match: (match.start, -match.end)):
        # In this order, a match that ends no later than an earlier one of its topic lies inside that one.
        if match.end > max_ends.get(match.topic, 0):
            max_ends[match.topic] = match.end
            if match.strength > strengths.get(match.topic, Strength.IGNORED):
                strengths[match.topic] = match.strength
    return strengths


def mentions_any_topic(text: str, topics: Collection[Topic]) -> bool:
    """Return whether the dialogue `text` has a phrase of one of `topics`, of at least moderate strength."""
    strengths = find_topic_strengths(split_tokens(text), "dialogue") if topics else {}
    return any(strength >= Strength.MODERATE for topic, strength in strengths.items() if topic in topics)


def _iterate_matches(tokens: Sequence[str], root: _TrieNode) -> Iterator[PhraseMatch]:
    for start, token in enumerate(tokens):
        node, end = root.children.get(token), start + 1
        while node:
            for topic, strength in node.strengths.items():
                yield PhraseMatch(topic, strength, start, end)
            node = node.children.get(tokens[end]) if end < len(tokens) else None
            end += 1


@cache
def _build_trie(section: PhraseSection) -> _TrieNode:
    document = tomllib.loads(PHRASES_PATH.read_text("utf-8"))
    root = _TrieNode()
    for topic_name, patterns_by_strength in document[section].items():
        for strength_name, patterns in patterns_by_strength.items():
            topic, strength = Topic(topic_name), Strength[strength_name.upper()]
            substituted = Template(patterns).substitute(document["alternatives"])
            for phrase in (
                phrase for pattern in substituted.split(";") for phrase in _expand_braces(pattern)
            ):
                node = root
                for token in split_tokens(phrase):
                    node = node.children.get(token) or node.children.setdefault(token, _TrieNode())
                node.strengths.setdefault(topic, strength)
    return root


def _expand_braces(pattern: str) -> list[str]:
    """Return every phrase that `pattern` denotes: "a {b|c}" gives "a b" and "a c"."""
    return list(map("".join, product(*(part.split("|") for part in _BRACES.split(pattern)))))


@dataclass(frozen=True)
class TopicWeights:
    """The trained parameters. The last axis of each array is in `Topic` order."""

    feature_indexes: dict[str, int]
    """The row of `coefficients` for each word stem and each of `PHRASE_FEATURE_NAMES`."""
    coefficients: np.ndarray
    intercepts: np.ndarray
    """-inf for a topic that dialogue cannot indicate."""
    tag_probabilities: np.ndarray
    """Shape (len(Strength), topics): the probability of a topic, given a tag of that strength."""
    descriptor_probabilities: dict[str, dict[str, float]]
    """The probability of a topic given a descriptor, by `get_descriptor_key` and topic name."""


@dataclass(frozen=True)
class DialogueMatches:
    feature_counts: Counter[str]
    """The count of each word stem, and for `PHRASE_FEATURE_NAMES`, of cues with at least that strength."""
    cues_by_topic: dict[Topic, list[tuple[Cue, Strength]]]


def get_topic_features_version() -> str:
    """Return a version string that changes when the same cues would give different topic features."""
    return f"{get_phrases_version()}-{get_weights_version(TOPICS_WEIGHTS_NAME)}"


def load_topic_weights() -> TopicWeights:
    return _load_topic_weights(get_weights_version(TOPICS_WEIGHTS_NAME))


@cache
def _load_topic_weights(version: str) -> TopicWeights:
    """`version` is only a cache key."""
    tensors, config = load_weights(TOPICS_WEIGHTS_NAME)
    return TopicWeights(
        {name: index for index, name in enumerate(config["features"])},
        tensors["coefficients"].astype(float),
        tensors["intercepts"],
        tensors["tag_probabilities"],
        config["descriptor_probabilities"],
    )


def add_topic_features(result: ScreeningResult, cues: Sequence[Cue]) -> ScreeningResult:
    """Return `result` with the topic probabilities and the supporting lines of `cues` as features."""
    matches = match_dialogue(cues)
    probabilities = predict_topics(matches.feature_counts, load_topic_weights())
    lines = {
        topic.value: [[cue.start, cue.text[:MAX_LINE_LENGTH]] for cue in selected_cues]
        for topic, matched_cues in matches.cues_by_topic.items()
        if (selected_cues := select_supporting_cues(matched_cues, MIN_LINE_STRENGTHS[topic]))
    }
    probability_by_name = {
        topic.value: round(float(probability), 3)
        for topic, probability in zip(Topic, probabilities, strict=True)
    }
    return replace(
        result, features=result.features | {PROBABILITIES_KEY: probability_by_name, LINES_KEY: lines}
    )


def match_dialogue(cues: Iterable[Cue]) -> DialogueMatches:
    """Count the words of `cues`, and find the cues that contain each topic's phrases."""
    all_tokens: list[str] = []
    cues_by_topic: dict[Topic, list[tuple[Cue, Strength]]] = {}
    for cue in cues:
        tokens = split_tokens(cue.text)
        all_tokens += tokens
        for topic, strength in find_topic_strengths(tokens, "dialogue").items():
            cues_by_topic.setdefault(topic, []).append((cue, strength))
    feature_counts: Counter[str] = Counter()
    for token, count in Counter(all_tokens).items():
        feature_counts[strip_word_suffix(token)] += count
    feature_counts.update(
        f"{topic}:{minimum.name.lower()}"
        for topic, matched_cues in cues_by_topic.items()
        for _, strength in matched_cues
        for minimum in COUNTED_STRENGTHS[:strength]
    )
    return DialogueMatches(feature_counts, cues_by_topic)


def predict_topics(feature_counts: Mapping[str, int], weights: TopicWeights) -> np.ndarray:
    """Return each topic's probability, shape (topics,)."""
    names = [name for name in feature_counts if name in weights.feature_indexes]
    values = np.log1p([feature_counts[name] for name in names])
    logits = values @ weights.coefficients[[weights.feature_indexes[name] for name in names]]
    return 1 / (1 + np.exp(-logits - weights.intercepts))


def select_supporting_cues(matched_cues: Sequence[tuple[Cue, Strength]], min_strength: Strength) -> list[Cue]:
    """Return up to `MAX_LINE_COUNT` distinct cues in time order, preferring strong and clustered matches."""
    candidates = [(cue, strength) for cue, strength in matched_cues if strength >= min_strength]
    starts = np.array([cue.start for cue, _ in candidates])
    sorted_starts = np.sort(starts)
    neighbour_counts = np.searchsorted(sorted_starts, starts + SCENE_SECONDS) - np.searchsorted(
        sorted_starts, starts - SCENE_SECONDS
    )
    cue_by_text: dict[str, Cue] = {}
    for index in np.lexsort((-neighbour_counts, [-strength for _, strength in candidates])):
        cue_by_text.setdefault(candidates[index][0].text, candidates[index][0])
    return sorted(list(cue_by_text.values())[:MAX_LINE_COUNT], key=lambda cue: cue.start)
