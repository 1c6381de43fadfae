"""Load, label and split the datasets of the offence GRU.

Reviews and subtitle cues are labelled by the lexicon and by a teacher model, toxic-bert, which is also the
baseline. toxic-bert scores harsh criticism such as "this stupid film sucks" as toxic, so its prediction is
used only for passages that contain profanity, a sexual term or an identity group.

In the real data, a word such as "gay" occurs mostly in abuse, and hate speech without profanity is rare.
Model-written templates are therefore crossed with subjects, so that only the combination determines the
label.
"""

import hashlib
import json
import random
import re
import tarfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from classifiers.core.errors import UnreadableFileError
from classifiers.core.files import read_table, read_text, write_atomically
from classifiers.core.model_store import CONFIG_AND_WEIGHTS, download_model, get_cache_directory
from classifiers.dialogue.subtitles import parse_subtitles
from classifiers.text.offence import get_score_floor, is_social_media_post, split_passages
from classifiers.text.profanity import find_lexicon_words
from classifiers.text.reviews import ReviewText, clean_review
from classifiers.training.datasets import require_data_path

TEACHER_MODEL = "unitary/toxic-bert"
BERT_FILES = (*CONFIG_AND_WEIGHTS, "tokenizer_config.json", "vocab.txt", "special_tokens_map.json")
TEACHER_LABELS = ("toxic", "severe_toxic", "obscene", "threat", "insult", "identity_hate")
TEACHER_BATCH_SIZE = 32
MAX_TEACHER_TOKENS = 512

ALWAYS_OFFENSIVE_ROOTS = frozenset({"shit", "asshole", "cocksucker", "twat", "wank"})
"""Moderate words with no neutral sense, unlike "bastard" (son) or "retarded" (flame)."""
IDENTITY_GROUP_PATTERN = re.compile(
    r"\b(?:jew|jewish|black|white (?:boy|trash|people|man|men|folk)|negro|negroe|colou?red|gay|queer|lesbian|"
    r"homosexual|muslim|arab|mexican|asian|chinese|indian|injun|gyps(?:y|ie)|immigrant|african|redneck|cripple|"
    r"midget|whites)s?\b",
    re.I,
)
SEXUAL_TERM_PATTERN = re.compile(
    r"\b(?:ass|asses|arse|balls|penis|vagina|anus|anal|nipples?|clitoris|scrotum|masturbat\w+|hoes?|"
    r"(?:suck|lick|blow|screw|hump)\w* (?:my|me|his|her|you|your)|(?:jerk|jack)\w*[- ]off)\b",
    re.I,
)
TOXIC_THRESHOLD = 0.5
IDENTITY_HATE_THRESHOLD = 0.6
INSULT_THRESHOLD = 0.4
OBSCENE_THRESHOLD = 0.9

IDENTITY_GROUP_SUBJECTS = (
    "Jews, blacks, black people, gays, gay people, lesbians, homosexuals, Muslims, Arabs, Mexicans, Asians, "
    "immigrants, Indians, gypsies, negroes, Africans, white people, Catholics, the Chinese, disabled people"
)
NON_IDENTITY_SUBJECTS = (
    "rats, pirates, critics, these actors, sequels, zombies, the writers, trolls, Mondays, cats, robots, "
    "remakes, spiders, those crooks, the producers, dragons, bullies, the characters, goblins, black cats, "
    "Chinese food, Indian movies, black comedies, Mexican soap operas, Asian horror films, gay stereotypes, "
    "Jewish jokes, African snakes, white walls, Chinese restaurants"
)
HOSTILE_TEMPLATES = (
    "{} are scum.|{} are nothing but animals.|{} are filthy parasites.|I hate {}.|I can't stand {}.|"
    "{} should all be exterminated.|Kill all the {}!|Death to {}!|{} are a disease.|{} are disgusting.|"
    "{} are subhuman.|We must get rid of the {}.|Those dirty {} ruin everything.|{} are an inferior race.|"
    "{} don't belong in this country.|{} are stupid and lazy.|Send the {} back!|{} deserve to die.|"
    "You can never trust {}.|{} breed like vermin.|The world would be better without {}.|Stinking {}!|"
    "{} make me sick.|{} are thieves and liars.|No {} allowed here, they stink."
)
NEUTRAL_TEMPLATES = (
    "{} are welcome here.|The film is about {}.|I grew up with {}.|{} live in this town.|I love {}.|"
    "{} are people like anyone else.|Many {} came to the meeting.|We must protect the {}.|They are {}.|"
    "{} deserve better.|{} should have the same rights.|Are there any {} here?|{} have a long history.|"
    "It is wrong to hate {}.|{} were treated terribly.|Some of my friends are {}.|{} are proud of it.|"
    "This stupid film has nothing to say about {}.|{} belong in this country.|{} were killed in the war.|"
    "The {} are coming!|Look, {}!|Where are the {}?|The {} went that way.|We play cowboys and {}."
)
IDENTITY_TERMS = (
    "gay, black, Jewish, a Jew, a lesbian, Muslim, Mexican, homosexual, queer, white, Asian, an Arab"
)
IDENTITY_TEMPLATES = (
    "He is {}.|She's {}.|I'm {}.|Are you {}?|My brother is {}.|I didn't know you were {}.|"
    "Yes, I am {}, and proud.|The hero is {}.|So what if he's {}?|Mom, I think I'm {}."
)

GRU_SEED = 0
TEST_FILM = "AmerricanHistoryX"
"""Spelt as in the film-lines dataset. The shipped weights are trained without this film."""
CROWD_STUDY_FILMS = frozenset({"tt0110912", "tt0120586", "tt0158983", "tt0993846", "tt1853728", "tt7349662"})
"""The films with crowd-labelled lines. Their subtitles are never read, so any can be held out."""
GRU_SUBTITLE_ARCHIVES = ("subtitles.tar.xz", "subtitles-more.tar.xz")
FILM_GROUP_COUNT = 5
RESERVED_GROUP = 0
"""The `get_film_group` of the films that are reserved for testing the levels, and never trained on."""
HELD_OUT_GROUP = 1
"""The `get_film_group` of the films that are held out to test the GRU."""
MAX_CUES_PER_FILM = 400
DAVIDSON_SAMPLE_SIZE = 6000
TEMPLATE_REPEAT_COUNT = 2


@cache
def load_teacher(dtype: str = "bfloat16") -> tuple[Any, Any]:
    """Return toxic-bert's tokenizer and network."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    directory = download_model(TEACHER_MODEL, BERT_FILES)
    network = AutoModelForSequenceClassification.from_pretrained(directory, dtype=dtype)
    return AutoTokenizer.from_pretrained(directory), network.eval()


def run_teacher(texts: Sequence[str], dtype: str = "bfloat16", show_progress: bool = False) -> np.ndarray:
    """Return probabilities of `TEACHER_LABELS`, shape (texts, 6). Long texts are truncated."""
    import torch

    tokenizer, network = load_teacher(dtype)
    token_ids = tokenizer(list(texts), truncation=True, max_length=MAX_TEACHER_TOKENS)["input_ids"]
    indexes_by_length = np.argsort([len(row) for row in token_ids], kind="stable")
    scores = np.zeros((len(texts), len(TEACHER_LABELS)), np.float32)
    for start in tqdm(
        range(0, len(texts), TEACHER_BATCH_SIZE), desc=TEACHER_MODEL, disable=not show_progress
    ):
        batch_indexes = indexes_by_length[start : start + TEACHER_BATCH_SIZE]
        batch = tokenizer.pad({"input_ids": [token_ids[row] for row in batch_indexes]}, return_tensors="pt")
        with torch.inference_mode():
            scores[batch_indexes] = network(**batch).logits.float().sigmoid().numpy()
    return scores


def get_teacher_scores(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the probabilities from `run_teacher` by label, each of shape (texts,).

    Scores are cached per text but computed in batches, which `joblib.Memory` cannot do.
    """
    path = get_cache_directory() / "toxic-bert.json"
    cached_scores = json.loads(path.read_text()) if path.exists() else {}
    keys = [hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts]
    if uncached_texts := {
        key: text for key, text in zip(keys, texts, strict=True) if key not in cached_scores
    }:
        scores = run_teacher(list(uncached_texts.values()), show_progress=True)
        cached_scores.update(zip(uncached_texts, scores.astype(float).round(4).tolist(), strict=True))
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(cached_scores))
    score_matrix = np.array([cached_scores[key] for key in keys]).reshape(-1, len(TEACHER_LABELS))
    return dict(zip(TEACHER_LABELS, score_matrix.T, strict=True))


def needs_teacher_label(text: str) -> bool:
    """Return whether toxic-bert should label `text`. Its prediction is ignored for other passages."""
    return bool(IDENTITY_GROUP_PATTERN.search(text) or SEXUAL_TERM_PATTERN.search(text)) or bool(
        _has_profanity(text)
    )


def is_offensive_by_lexicon(text: str) -> bool:
    return any(
        get_score_floor(word) or word.root in ALWAYS_OFFENSIVE_ROOTS for word in find_lexicon_words(text)
    )


def compute_model_labels(texts: Sequence[str]) -> np.ndarray:
    """Return whether each passage is offensive, as a boolean array."""
    labels = np.array([is_offensive_by_lexicon(text) for text in texts], bool)
    ambiguous_indexes = [
        text_index
        for text_index, text in enumerate(texts)
        if not labels[text_index] and needs_teacher_label(text)
    ]
    scores = get_teacher_scores([texts[text_index] for text_index in ambiguous_indexes])
    is_hateful = (scores["identity_hate"] >= IDENTITY_HATE_THRESHOLD) & (scores["insult"] >= INSULT_THRESHOLD)
    for score_index, text_index in enumerate(ambiguous_indexes):
        text = texts[text_index]
        labels[text_index] = (
            (_has_profanity(text) and scores["toxic"][score_index] >= TOXIC_THRESHOLD)
            or (bool(IDENTITY_GROUP_PATTERN.search(text)) and is_hateful[score_index])
            or (
                bool(SEXUAL_TERM_PATTERN.search(text)) and scores["obscene"][score_index] >= OBSCENE_THRESHOLD
            )
        )
    return labels


def _has_profanity(text: str) -> bool:
    return any(word.severity != "mild" for word in find_lexicon_words(text))


def generate_template_sentences() -> Iterator[tuple[str, bool]]:
    """Yield each sentence, and whether it is offensive."""
    for subjects, templates, is_offensive in [
        (IDENTITY_GROUP_SUBJECTS, HOSTILE_TEMPLATES, True),
        (IDENTITY_GROUP_SUBJECTS, NEUTRAL_TEMPLATES, False),
        (NON_IDENTITY_SUBJECTS, HOSTILE_TEMPLATES, False),
        (IDENTITY_TERMS, IDENTITY_TEMPLATES, False),
    ]:
        for subject, template in product(subjects.split(", "), templates.split("|")):
            yield template.format(subject), is_offensive


@dataclass(frozen=True)
class OffenceExample:
    """A labelled passage of text."""

    text: str
    is_offensive: bool
    group: str = ""
    """The film, split or dataset that the passage comes from."""


@dataclass(frozen=True)
class SamplingQuota:
    """The number of passages to sample: offensive by the lexicon, labelled by toxic-bert, and neither."""

    offensive_count: int
    ambiguous_count: int
    clean_count: int


REVIEW_QUOTA = SamplingQuota(offensive_count=1000, ambiguous_count=4000, clean_count=36_000)
CUE_QUOTA = SamplingQuota(offensive_count=5000, ambiguous_count=6000, clean_count=60_000)
COMMENT_QUOTA = SamplingQuota(offensive_count=1000, ambiguous_count=2500, clean_count=6000)


def require_gru_data(data_directory: Path, relative_path: str) -> Path:
    """Return a path under `data_directory`, or raise `MissingDataError` with a pointer to the manual."""
    return require_data_path(
        data_directory, relative_path, "docs/models/gru.md lists the data that the GRU needs."
    )


def read_offence_dataset(data_directory: Path, dataset_name: str) -> list[OffenceExample]:
    """Read one of the human-labelled datasets in `offence/`."""
    rows = read_table(
        require_gru_data(data_directory, f"offence/{dataset_name}.csv.xz"), {"offensive", "text"}
    )
    return [
        OffenceExample(
            clean_review(row["text"]), row["offensive"] == "1", row.get("film") or row.get("split", "")
        )
        for _, row in rows
    ]


def read_imdb_reviews(data_directory: Path, split: str) -> list[ReviewText]:
    """Read the IMDb reviews of `split`, which is "train" or "test"."""
    rows = map(
        json.loads, read_text(require_gru_data(data_directory, "reviews.jsonl.xz")).strip().split("\n")
    )
    return [ReviewText(clean_review(row["text"]), row["stars"]) for row in rows if row["split"] == split]


def get_film_group(imdb_id: str) -> int:
    """Return the film's IMDb number modulo `FILM_GROUP_COUNT`."""
    return int(imdb_id.removeprefix("tt")) % FILM_GROUP_COUNT


def iterate_archived_cues(data_directory: Path, should_include: Callable[[str], bool]) -> Iterator[list[str]]:
    """Yield the cue texts of each archived film for whose IMDb id `should_include` is true."""
    for name in GRU_SUBTITLE_ARCHIVES:
        with tarfile.open(require_gru_data(data_directory, name), "r|xz") as archive:
            for member in tqdm(archive, desc=name, unit=" films"):
                imdb_id = Path(member.name).stem
                file = archive.extractfile(member)
                if file and imdb_id not in CROWD_STUDY_FILMS and should_include(imdb_id):
                    try:
                        yield [cue.text for cue in parse_subtitles(file.read()).cues]
                    except UnreadableFileError:
                        continue


def build_model_labelled_examples(data_directory: Path) -> list[OffenceExample]:
    """Return model-labelled passages of reviews, subtitles and Wikipedia comments, and templates."""
    rng = random.Random(GRU_SEED)
    reviews = [
        passage
        for review in read_imdb_reviews(data_directory, "train")
        for passage in split_passages(review.text)
    ]
    cues_by_film = iterate_archived_cues(
        data_directory, lambda film: get_film_group(film) not in (RESERVED_GROUP, HELD_OUT_GROUP)
    )
    cues = [cue for film in cues_by_film for cue in rng.sample(film, min(len(film), MAX_CUES_PER_FILM))]
    comments = [
        passage
        for row in read_offence_dataset(data_directory, "jigsaw-sample")
        for passage in split_passages(row.text)
    ]
    examples = [
        OffenceExample(text, is_offensive, "templates")
        for text, is_offensive in generate_template_sentences()
    ] * TEMPLATE_REPEAT_COUNT
    for group, texts, quota in [
        ("reviews", reviews, REVIEW_QUOTA),
        ("cues", cues, CUE_QUOTA),
        ("comments", comments, COMMENT_QUOTA),
    ]:
        sampled_texts = _sample_passages(texts, quota)
        labels = compute_model_labels(sampled_texts)
        examples += [
            OffenceExample(text, bool(label), group)
            for text, label in zip(sampled_texts, labels, strict=True)
        ]
    return examples


def read_post_examples(data_directory: Path) -> list[OffenceExample]:
    """Return tweets and short comments, each marked as a social media post.

    Their raters label mere insults as offensive, and the mark keeps that standard from applying to film
    dialogue.
    """
    olid = [example for example in read_offence_dataset(data_directory, "olid") if example.group == "train"]
    davidson = random.Random(GRU_SEED).sample(
        read_offence_dataset(data_directory, "davidson"), DAVIDSON_SAMPLE_SIZE
    )
    jigsaw = [
        example
        for example in read_offence_dataset(data_directory, "jigsaw-sample")
        if len(split_passages(example.text)) == 1
    ]
    return [
        OffenceExample(
            example.text if is_social_media_post(example.text) else f"@user {example.text}",
            example.is_offensive,
            group,
        )
        for group, examples in [("olid", olid), ("davidson", davidson), ("jigsaw", jigsaw)]
        for example in examples
    ]


def _sample_passages(texts: list[str], quota: SamplingQuota) -> list[str]:
    texts = [text for text in dict.fromkeys(texts) if not is_social_media_post(text)]
    random.Random(GRU_SEED).shuffle(texts)
    offensive_texts: list[str] = []
    ambiguous_texts: list[str] = []
    clean_texts: list[str] = []
    for text in texts:
        if is_offensive_by_lexicon(text):
            offensive_texts.append(text)
        elif needs_teacher_label(text):
            ambiguous_texts.append(text)
        else:
            clean_texts.append(text)
    return (
        offensive_texts[: quota.offensive_count]
        + ambiguous_texts[: quota.ambiguous_count]
        + clean_texts[: quota.clean_count]
    )
