"""Load the topic labels, and count the words and phrases of the training films' subtitles."""

import csv
import lzma
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm import tqdm

from classifiers.core.errors import UnreadableFileError
from classifiers.core.types import Cue
from classifiers.dialogue.subtitles import parse_subtitles
from classifiers.levels.descriptors import Subject
from classifiers.topics import text as topic_text
from classifiers.topics.detection import find_tag_strengths
from classifiers.topics.text import (
    COUNTED_STRENGTHS,
    PHRASE_FEATURE_NAMES,
    get_phrases_version,
    match_dialogue,
)
from classifiers.topics.types import Topic
from classifiers.training.catalogue.facts import FilmFacts, is_reserved_film, load_film_facts
from classifiers.training.catalogue.imdb import MISMATCHED_SUBTITLES
from classifiers.training.datasets import (
    LABELS_DIRECTORY,
    SCENES_FILE,
    SUBTITLE_ARCHIVES,
    compute_cache_key,
    compute_with_pickle_cache,
    get_film_fold,
    iterate_subtitle_files,
    require_data_path,
)

TOPICS = list(Topic)
DIRECT_SUBJECTS = {
    Topic.NUDITY: (Subject.NUDITY, Subject.PARTIAL_NUDITY),
    Topic.SEXUAL_VIOLENCE: (Subject.SEXUAL_VIOLENCE,),
    Topic.SUICIDE: (Subject.SUICIDE,),
    Topic.DRUGS: (Subject.DRUG_USE, Subject.DRUG_CONTENT, Subject.DRUG_REFERENCES),
    Topic.ALCOHOL: (Subject.DRINKING,),
    Topic.SMOKING: (Subject.SMOKING,),
    Topic.ANIMAL_HARM: (Subject.ANIMAL_HARM,),
    Topic.BULLYING: (Subject.BULLYING,),
    Topic.RACISM: (Subject.RACISM, Subject.SLURS),
}
"""The descriptor subjects that name each topic."""
MIN_FILMS_PER_WORD = 60
CREDIT_CUE_COUNT = 3
"""Cues dropped at each end of a track. They credit a subtitle site, which identifies the archive."""


@dataclass(frozen=True)
class DialogueCorpus:
    """The unreserved films that have subtitles. The first axis of each array is in the order of `films`."""

    films: list[FilmFacts]
    feature_names: list[str]
    """`PHRASE_FEATURE_NAMES`, then word stems."""
    log_counts: np.ndarray
    """float32, shape (films, features)."""
    labels: np.ndarray
    """Shape (films, topics): 1, 0, or NaN if unknown."""
    folds: np.ndarray


def load_dialogue_corpus(data_directory: Path) -> DialogueCorpus:
    facts = load_film_facts(data_directory)
    cache_key = compute_cache_key(
        _get_archive_sizes(data_directory),
        get_phrases_version(),
        sorted(MISMATCHED_SUBTITLES),
        [MIN_FILMS_PER_WORD, CREDIT_CUE_COUNT],
        *(topic_text, _count_features),
    )
    imdb_ids, feature_names, counts = compute_with_pickle_cache(
        "topic_counts", cache_key, lambda: _count_features(data_directory)
    )
    rows = [row for row, imdb_id in enumerate(imdb_ids) if imdb_id in facts]
    films = [facts[imdb_ids[row]] for row in rows]
    labels = build_labels(films, data_directory, imdb_ids)
    return DialogueCorpus(
        films, feature_names, np.log1p(counts[rows], dtype=np.float32), labels, get_folds(films)
    )


def get_folds(films: Sequence[FilmFacts]) -> np.ndarray:
    return np.array([get_film_fold(film.imdb_id) for film in films])


def load_cue_texts(data_directory: Path) -> dict[str, tuple[list[float], str]]:
    """Return each archived track's start times and its newline-separated cue texts, by IMDb id."""

    def parse_archives() -> dict[str, tuple[list[float], str]]:
        tracks = {}
        for imdb_id, content in tqdm(iterate_subtitle_files(data_directory), desc="Subtitles", disable=None):
            with suppress(UnreadableFileError):
                cues = parse_subtitles(content).cues
                tracks[imdb_id] = [cue.start for cue in cues], "\n".join(cue.text for cue in cues)
        return tracks

    cache_key = compute_cache_key(_get_archive_sizes(data_directory))
    return compute_with_pickle_cache("topic_cues", cache_key, parse_archives)


def _get_archive_sizes(data_directory: Path) -> list[int]:
    return [require_data_path(data_directory, name).stat().st_size for name in SUBTITLE_ARCHIVES]


def _count_features(data_directory: Path) -> tuple[list[str], list[str], np.ndarray]:
    """Return the IMDb ids, the feature names, and the counts, shape (films, features)."""
    counts_by_film = {}
    for imdb_id, (starts, text) in load_cue_texts(data_directory).items():
        if not is_reserved_film(imdb_id) and imdb_id not in MISMATCHED_SUBTITLES:
            cues = list(map(Cue, starts, starts, text.split("\n"), strict=True))
            counts_by_film[imdb_id] = match_dialogue(cues[CREDIT_CUE_COUNT:-CREDIT_CUE_COUNT]).feature_counts
    film_counts = Counter(name for counts in counts_by_film.values() for name in counts)
    words = sorted(
        name for name, count in film_counts.items() if count >= MIN_FILMS_PER_WORD and name.isalpha()
    )
    indexes = {name: index for index, name in enumerate([*PHRASE_FEATURE_NAMES, *words])}
    matrix = np.zeros((len(counts_by_film), len(indexes)), np.uint16)
    for row, counts in zip(matrix, counts_by_film.values(), strict=True):
        names = counts.keys() & indexes.keys()
        row[[indexes[name] for name in names]] = [counts[name] for name in names]
    return list(counts_by_film), list(indexes), matrix


def read_film_labels() -> dict[str, set[str]]:
    """Return the model-labelled topics by IMDb id. They omit jump scares and flashing lights."""
    with (LABELS_DIRECTORY / "topic_films.csv").open(newline="", encoding="utf-8") as file:
        return {row["imdb_id"]: set(row["topics"].split()) for row in csv.DictReader(file)}


def build_labels(
    films: Sequence[FilmFacts], data_directory: Path, subtitled_ids: Collection[str]
) -> np.ndarray:
    """Return labels of shape (films, topics): 1, 0, or NaN if unknown.

    A model-labelled film also has the topics that its descriptors name. Jump scares are listed only for
    `subtitled_ids`; such a film without a listed one is a negative.
    """
    topics_by_film, subtitled_ids = read_film_labels(), set(subtitled_ids)
    with lzma.open(
        require_data_path(data_directory, SCENES_FILE), "rt", encoding="utf-8", newline=""
    ) as file:
        jump_scare_ids = {row["imdb_id"] for row in csv.DictReader(file) if "jump scare" in row["label"]}
    labels = np.full((len(films), len(Topic)), np.nan)
    for row, film in zip(labels, films, strict=True):
        if film.imdb_id in topics_by_film:
            row[:] = [topic in topics_by_film[film.imdb_id] or has_descriptor(film, topic) for topic in Topic]
        jump_scare_label = film.imdb_id in jump_scare_ids if film.imdb_id in subtitled_ids else np.nan
        row[TOPICS.index(Topic.JUMP_SCARES)] = jump_scare_label
    labels[:, TOPICS.index(Topic.FLASHING_LIGHTS)] = np.nan
    labels[[is_reserved_film(film.imdb_id) for film in films]] = np.nan
    return labels


def has_descriptor(film: FilmFacts, topic: Topic) -> bool:
    return any(descriptor.subject in DIRECT_SUBJECTS.get(topic, ()) for descriptor in film.descriptors)


def build_descriptor_labels(films: Sequence[FilmFacts], topic: Topic) -> np.ndarray:
    """Return whether each film's MPA reason names `topic`: 1, 0, or NaN if it has no reason."""
    return np.array([has_descriptor(film, topic) if film.descriptors else np.nan for film in films], float)


def list_phrase_columns(topic_index: int) -> np.ndarray:
    """Return the indexes in `PHRASE_FEATURE_NAMES` of a topic's features, from weak to strong."""
    return topic_index * len(COUNTED_STRENGTHS) + np.arange(len(COUNTED_STRENGTHS))


def find_keyword_strengths(films: Sequence[FilmFacts]) -> np.ndarray:
    """Return the `Strength` of each topic's strongest keyword, shape (films, topics)."""
    strengths = np.zeros((len(films), len(Topic)), int)
    for row, film in zip(strengths, films, strict=True):
        for keyword in film.keywords:
            for topic, strength in find_tag_strengths(keyword).items():
                row[TOPICS.index(topic)] = max(row[TOPICS.index(topic)], strength)
    return strengths


def list_guide_grades(films: Sequence[FilmFacts], category: str) -> np.ndarray:
    return np.array([film.guide_grades.get(category, np.nan) for film in films], float)


def select_calibration_films(films: Sequence[FilmFacts]) -> np.ndarray:
    """Return a mask of the model-labelled films, which were selected by popularity and not by content.

    The other films with subtitles lean to horror, so they would inflate the rate of jump scares.
    """
    topics_by_film = read_film_labels()
    return np.array([film.imdb_id in topics_by_film for film in films])
