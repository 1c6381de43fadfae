"""The topics that a profile can avoid, and the evidence that a film has one."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Any, Self

FOUND_PROBABILITY = 0.25
"""The probability from which a topic is listed and avoided. docs/models/topics.md gives the measurement."""


class Topic(StrEnum):
    """A subject that a profile can avoid. The order is that of the columns of every probability array."""

    NUDITY = "nudity"
    SEXUAL_VIOLENCE = "sexual_violence"
    SUICIDE = "suicide"
    DRUGS = "drugs"
    ALCOHOL = "alcohol"
    SMOKING = "smoking"
    PARENT_DEATH = "parent_death"
    ANIMAL_HARM = "animal_harm"
    BULLYING = "bullying"
    RACISM = "racism"
    JUMP_SCARES = "jump_scares"
    FLASHING_LIGHTS = "flashing_lights"

    @property
    def label(self) -> str:
        """The name for display, in lower case."""
        return _LABELS.get(self, self.replace("_", " "))


SUBSTANCE_TOPICS = frozenset({Topic.DRUGS, Topic.ALCOHOL, Topic.SMOKING})
"""The topics that the `substances` level covers."""
_LABELS = {Topic.PARENT_DEATH: "death of a parent", Topic.ANIMAL_HARM: "harm to animals"}


class Strength(IntEnum):
    """How reliably a phrase indicates its topic."""

    IGNORED = 0
    WEAK = 1
    MODERATE = 2
    STRONG = 3


class TopicSource(StrEnum):
    """The evidence on which a `TopicFinding` rests. The names of files equal those of `SourceType`."""

    DESCRIPTOR = "descriptor"
    """A descriptor of the film's rating. The finding's `detail` is the descriptor in words."""
    TAG = "tag"
    """A tag in the user's NFO. The finding's `detail` is the tag."""
    SUBTITLES = "subtitles"
    SPEECH = "speech"
    FEATURE = "feature"
    TRAILER = "trailer"
    REVIEWS = "reviews"
    POSTER = "poster"
    ADMIN = "admin"
    """An admin added the topic."""
    CATALOGUE = "catalogue"
    """The catalogue's estimate. The finding's `detail` names its main input, such as "keywords"."""


TimedLine = tuple[float, str]
"""A start time in seconds, and the text of the cue. The text is empty for a finding in a video."""


@dataclass(frozen=True)
class TopicFinding:
    """A topic that was found in a film. A topic without a finding is unknown, not absent."""

    topic: Topic
    probability: float
    source: TopicSource
    """The source that gave `probability`."""
    detail: str = ""
    lines: tuple[TimedLine, ...] = ()
    """The supporting lines of the user's files in time order, whichever source gave `probability`."""

    def to_json(self) -> dict[str, Any]:
        return {
            "topic": self.topic.value,
            "probability": self.probability,
            "source": self.source.value,
            "detail": self.detail,
            "lines": [{"start": start, "text": text} for start, text in self.lines],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        lines = tuple((line["start"], line["text"]) for line in data["lines"])
        return cls(
            Topic(data["topic"]), data["probability"], TopicSource(data["source"]), data["detail"], lines
        )
