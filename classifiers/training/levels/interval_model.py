"""Train and evaluate the network that locates violent and frightening intervals from subtitles."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from classifiers.core.types import ContentCategory
from classifiers.levels import intervals
from classifiers.levels.intervals import (
    BIN_SECONDS,
    DILATIONS,
    SPEECH_CHANNEL,
    DialogueTimeline,
    predict_interval_logits,
    run_interval_network,
)
from classifiers.levels.model import LevelWeights
from classifiers.training.datasets import (
    FOLD_COUNT,
    compute_cache_key,
    compute_with_pickle_cache,
    get_film_fold,
)
from classifiers.training.levels.data import LevelsCorpus
from classifiers.training.levels.regression import pack_vocabulary

INTERVAL_HIDDEN_SIZE = 24
INTERVAL_EPOCHS = 8
INTERVAL_BATCH_SIZE = 8
INTERVAL_LEARNING_RATE = 4e-3
INTERVAL_WEIGHT_DECAY = 0.3
TERM_DROPOUT = 0.3
EMBEDDING_SCALE = 0.1
MIN_FILMS_PER_TERM = 60
CLIP_REPEATS = 3
"""Only about 30 films have violence annotations, so each is repeated this many times per epoch."""
VIOLENCE_LOSS_WEIGHT = 0.4
JUMP_SCARE_WINDOW_BINS = 3
"""Jump scares are evaluated in windows of 30 seconds."""
FLAGGED_TIME_FRACTIONS = (0.06, 0.03)
"""The fraction of training bins, for violence and fright, that exceed their film's mean logit by the margin
required for a flag.
"""
TOP_BIN_FRACTION = 0.15
"""A flagged bin's logit must also be in this top fraction across all films."""


@dataclass(frozen=True)
class AnnotatedTimeline:
    """A film's subtitle timeline, with human annotations as indices of its time bins."""

    imdb_id: str
    timeline: DialogueTimeline
    clips: list[tuple[slice, bool]]
    """Each annotated clip's bins, and whether it is violent."""
    jump_scare_bins: list[int]


def build_annotated_timelines(corpus: LevelsCorpus) -> list[AnnotatedTimeline]:
    """Return the corpus's films that have a timeline and violence or jump scare annotations."""
    clips, scares = defaultdict(list), defaultdict(list)
    for scene in corpus.scenes:
        imdb_id, first_bin, last_bin = (
            scene["imdb_id"],
            int(float(scene["start"]) // BIN_SECONDS),
            int(float(scene["end"]) // BIN_SECONDS),
        )
        if imdb_id not in corpus.timelines or first_bin >= len(corpus.timelines[imdb_id].channels):
            continue
        # VideoSkip is not used: it annotates no harmless scenes, and too few violent ones.
        if scene["source"] == "xd-violence":
            clips[imdb_id].append((slice(first_bin, last_bin + 1), scene["label"] != "none"))
        elif scene["source"] == "wheresthejump":
            scares[imdb_id].append(first_bin)
    return [
        AnnotatedTimeline(imdb_id, corpus.timelines[imdb_id], clips[imdb_id], scares[imdb_id])
        for imdb_id in sorted({*clips, *scares})
    ]


def train_interval_model(films: list[AnnotatedTimeline]) -> LevelWeights:
    """Train the dilated convolutional network, and return its tensors and flagging thresholds."""
    import torch
    from torch.nn import functional

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    document_frequencies = Counter(term for film in films for term in set(film.timeline.terms))
    vocabulary = {
        term: row
        for row, term in enumerate(
            sorted(term for term in document_frequencies if document_frequencies[term] >= MIN_FILMS_PER_TERM)
        )
    }
    channel_count = films[0].timeline.channels.shape[1]
    layers = {
        "input": torch.randn(channel_count, INTERVAL_HIDDEN_SIZE) / channel_count**0.5,
        "embedding": torch.zeros(len(vocabulary), INTERVAL_HIDDEN_SIZE),
        "taps": torch.randn(len(DILATIONS), 3, INTERVAL_HIDDEN_SIZE, INTERVAL_HIDDEN_SIZE)
        / (9 * INTERVAL_HIDDEN_SIZE) ** 0.5,
        "tap_bias": torch.zeros(len(DILATIONS), INTERVAL_HIDDEN_SIZE),
        "output": torch.zeros(INTERVAL_HIDDEN_SIZE, 2),
        "output_bias": torch.tensor([0.0, -4.0]),
    }
    samples = []
    for film in films:
        rows = np.array([vocabulary.get(term, -1) for term in film.timeline.terms])
        target, loss_weight = _build_interval_targets(film)
        parts = film.timeline.channels, rows[rows >= 0], film.timeline.bins[rows >= 0], target, loss_weight
        samples += [tuple(map(torch.from_numpy, parts))] * (CLIP_REPEATS if film.clips else 1)

    steps = INTERVAL_EPOCHS * len(samples) // INTERVAL_BATCH_SIZE
    optimiser = torch.optim.AdamW(
        [parameter.requires_grad_() for parameter in layers.values()], weight_decay=INTERVAL_WEIGHT_DECAY
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, INTERVAL_LEARNING_RATE, total_steps=steps)
    order = np.concatenate([rng.permutation(len(samples)) for _ in range(INTERVAL_EPOCHS)])
    for batch in order[: steps * INTERVAL_BATCH_SIZE].reshape(steps, INTERVAL_BATCH_SIZE):
        hidden, targets, weights = [], [], []
        for channels, terms, bins, target, loss_weight in (samples[index] for index in batch):
            dropout_mask = torch.rand(len(terms)) > TERM_DROPOUT
            term_embeddings = functional.embedding(terms[dropout_mask], layers["embedding"]) * (
                EMBEDDING_SCALE / (1 - TERM_DROPOUT)
            )
            hidden.append((channels @ layers["input"]).index_add(0, bins[dropout_mask], term_embeddings))
            targets.append(target)
            weights.append(loss_weight)
        embedded, padded_targets, padded_weights = (
            torch.nn.utils.rnn.pad_sequence(values, True) for values in (hidden, targets, weights)
        )
        logits = run_interval_network(
            embedded, layers, lambda hidden, step: functional.pad(hidden, (0, 0, step, step))
        )
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(
            logits, padded_targets, padded_weights, reduction="sum"
        ).backward()
        optimiser.step()
        schedule.step()

    arrays = {name: tensor.detach().numpy() for name, tensor in layers.items()}
    arrays |= {"embedding": arrays["embedding"] * EMBEDDING_SCALE, "terms": pack_vocabulary(vocabulary)}
    fitted = LevelWeights({f"intervals.{name}": array for name, array in arrays.items()}, {})
    logits_by_film = [predict_interval_logits(film.timeline, fitted) for film in films]
    centred_logits = np.concatenate([values - values.mean(axis=0) for values in logits_by_film])
    config = {
        "interval_min_logit": np.quantile(
            np.concatenate(logits_by_film), 1 - TOP_BIN_FRACTION, axis=0
        ).tolist(),
        "interval_min_centred_logit": np.quantile(
            centred_logits, 1 - np.array(FLAGGED_TIME_FRACTIONS), axis=0
        )
        .diagonal()
        .tolist(),
    }
    return LevelWeights(fitted.tensors, config)


def cross_validate_interval_model(corpus: LevelsCorpus) -> dict[ContentCategory, list[np.ndarray]]:
    """Return an array of out-of-fold results for each film, by category.

    Each array has a row for each clip or window. Its columns are the label, the score and the silent
    fraction.
    """

    def compute_scores() -> dict[ContentCategory, list[np.ndarray]]:
        films, scores = build_annotated_timelines(corpus), defaultdict(list)
        for fold in tqdm(range(FOLD_COUNT), desc="Intervals", disable=None):
            weights = train_interval_model([film for film in films if get_film_fold(film.imdb_id) != fold])
            for film in films:
                if get_film_fold(film.imdb_id) == fold:
                    for category, rows in _score_film(film, weights):
                        scores[category].append(rows)
        return dict(scores)

    return compute_with_pickle_cache(
        "intervals",
        compute_cache_key(corpus.text_cache_key, intervals, sys.modules[__name__]),
        compute_scores,
    )


def _build_interval_targets(film: AnnotatedTimeline) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets and loss weights, each of shape (bins, 2), for violence and fright."""
    target, loss_weight = np.zeros((2, len(film.timeline.channels), 2), np.float32)
    for bins, is_violent in film.clips:
        target[bins, 0], loss_weight[bins, 0] = is_violent, VIOLENCE_LOSS_WEIGHT
    target[film.jump_scare_bins, 1], loss_weight[:, 1] = 1, bool(film.jump_scare_bins)
    return target, loss_weight


def _score_film(
    film: AnnotatedTimeline, weights: LevelWeights
) -> Iterator[tuple[ContentCategory, np.ndarray]]:
    logits, silence = (
        predict_interval_logits(film.timeline, weights),
        1 - film.timeline.channels[:, SPEECH_CHANNEL],
    )
    if film.clips:
        yield (
            ContentCategory.VIOLENCE,
            np.array(
                [
                    (is_violent, logits[bins, 0].mean(), silence[bins].mean())
                    for bins, is_violent in film.clips
                ]
            ),
        )
    if film.jump_scare_bins:
        by_bin = np.stack([_build_interval_targets(film)[0][:, 1], np.exp(logits[:, 1]), silence], axis=1)
        windows = (
            by_bin[: len(by_bin) // JUMP_SCARE_WINDOW_BINS * JUMP_SCARE_WINDOW_BINS]
            .reshape(-1, JUMP_SCARE_WINDOW_BINS, 3)
            .mean(axis=1)
        )
        windows[:, 0] = windows[:, 0] > 0
        yield ContentCategory.FRIGHT, windows
