"""Build the WordPiece vocabulary, pretrain the GRU on posts and model labels, and fine-tune it on film lines.

`classifiers.text.offence` runs the same network in NumPy.
"""

import copy
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from torch import nn
from tqdm import tqdm

from classifiers.core.model_store import Tensors, download_model, save_weights
from classifiers.text.offence import (
    GRU_WEIGHTS_NAME,
    OFFENCE_THRESHOLD,
    SPECIAL_TOKENS,
    OffenceClassifier,
    annotate_passage,
    encode_passages,
    load_offence_classifier,
)
from classifiers.text.profanity import find_lexicon_words
from classifiers.training.gru.data import (
    BERT_FILES,
    GRU_SEED,
    TEST_FILM,
    OffenceExample,
    build_model_labelled_examples,
    get_teacher_scores,
    is_offensive_by_lexicon,
    read_offence_dataset,
    read_post_examples,
)

EMBEDDING_SOURCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
UNKNOWN_TOKEN = "[UNK]"
SEMANTIC_DIMENSIONS = 122
"""With toxic-bert's six outputs for the token alone, an embedding has 128 dimensions."""
MIN_TOKEN_COUNT = 2
INITIAL_EMBEDDING_SCALE = 0.5
TOXICITY_EPSILON = 1e-4

GRU_HIDDEN_SIZE = 64
GRU_BATCH_SIZE = 128
GRU_DROPOUT = 0.25
EMBEDDING_LEARNING_RATE_FACTOR = 0.3
"""Embeddings learn slowly, so that trained tokens stay close to similar unseen tokens."""

TokenizedSample = tuple[list[int], float]
"""Token ids, and the target probability that the text is offensive."""

PRETRAINING_EPOCHS = 3
PRETRAINING_LEARNING_RATE = 3e-3
FINE_TUNING_EPOCHS = 2
FINE_TUNING_LEARNING_RATE = 1e-3
REPLAY_EXAMPLES_PER_EPOCH = 16_000
"""Pretraining examples mixed into fine-tuning, to prevent forgetting of reviews and posts."""
REPLAY_CUE_FRACTION = 0.25
"""The fraction of model-labelled cues eligible for replay. It is low so that crowd labels dominate."""
MIN_LEXICON_OFFENCE_TARGET = 0.75
"""The minimum target for text that the lexicon finds offensive. The crowd labels a third of the lines with
"shit" as inoffensive, which a parent would not.
"""


def build_gru_vocabulary(marked_texts: list[str]) -> tuple[Tokenizer, np.ndarray]:
    """Return a tokenizer of the MiniLM tokens in `marked_texts`, and embeddings, shape (tokens, 128)."""
    from transformers import AutoModel, AutoTokenizer

    directory = download_model(EMBEDDING_SOURCE_MODEL, (*BERT_FILES, "tokenizer.json"))
    source_tokenizer = AutoTokenizer.from_pretrained(directory).backend_tokenizer
    source_embeddings = AutoModel.from_pretrained(directory).get_input_embeddings().weight.detach().numpy()
    source_tokenizer.no_padding()
    source_tokenizer.no_truncation()
    token_counts = Counter(
        source_id
        for source_ids in encode_passages(source_tokenizer, marked_texts)
        for source_id in source_ids
    )
    # Keep every single ASCII character, so that any English word can be tokenized.
    selected_tokens = sorted(
        (source_id, piece)
        for piece, source_id in source_tokenizer.get_vocab().items()
        if piece != UNKNOWN_TOKEN
        and (
            token_counts[source_id] >= MIN_TOKEN_COUNT
            or (piece.isascii() and len(piece.removeprefix("##")) == 1)
        )
    )
    pieces = [piece for _, piece in selected_tokens]

    embeddings = source_embeddings[[source_id for source_id, _ in selected_tokens]]
    embeddings = embeddings - embeddings.mean(axis=0)
    principal_axes = np.linalg.eigh(embeddings.T @ embeddings)[1][:, -SEMANTIC_DIMENSIONS:]
    semantic_features = embeddings @ principal_axes
    probabilities = np.column_stack(list(get_teacher_scores(pieces).values())).clip(
        TOXICITY_EPSILON, 1 - TOXICITY_EPSILON
    )
    toxicity = np.log(probabilities / (1 - probabilities))
    toxicity = (toxicity - np.median(toxicity, axis=0)) / toxicity.std()
    embeddings = INITIAL_EMBEDDING_SCALE * np.hstack([semantic_features / semantic_features.std(), toxicity])

    special_tokens = [UNKNOWN_TOKEN, *SPECIAL_TOKENS]
    special_embeddings = np.random.default_rng(0).normal(
        0, 2 * INITIAL_EMBEDDING_SCALE, (len(special_tokens), embeddings.shape[1])
    )
    special_embeddings[0] = 0
    ids_by_piece = {piece: token_id for token_id, piece in enumerate(special_tokens + pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids_by_piece, unk_token=UNKNOWN_TOKEN))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=True)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    return tokenizer, np.vstack([special_embeddings, embeddings]).astype(np.float32)


class OffenceGru(nn.Module):
    """A bidirectional GRU with max pooling. The initial `embeddings` have shape (tokens, dimensions)."""

    def __init__(self, embeddings: np.ndarray) -> None:
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.tensor(embeddings), freeze=False, sparse=True)
        self.gru = nn.GRU(embeddings.shape[1], GRU_HIDDEN_SIZE, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(GRU_DROPOUT)
        self.output = nn.Linear(2 * GRU_HIDDEN_SIZE, 2)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Return logits, shape (batch, 2), for unpadded token `ids`, shape (batch, length)."""
        states, _ = self.gru(self.dropout(self.embedding(ids)))
        return self.output(self.dropout(states.amax(dim=1)))

    def to_tensors(self) -> Tensors:
        """Return the parameters as float16 arrays, as they are stored."""
        return {name: tensor.numpy().astype(np.float16) for name, tensor in self.state_dict().items()}


def fit_gru(
    model: OffenceGru, samples: Sequence[TokenizedSample], epochs: int, learning_rate: float, seed: int
) -> None:
    """Train `model` in place, with `learning_rate` decaying linearly to 0."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    batches = [batch for _ in range(epochs) for batch in _build_batches(samples, rng)]
    dense_parameters = [*model.gru.parameters(), *model.output.parameters()]
    optimisers = [
        torch.optim.AdamW(dense_parameters, learning_rate, fused=True),
        torch.optim.SparseAdam(model.embedding.parameters(), learning_rate * EMBEDDING_LEARNING_RATE_FACTOR),
    ]
    schedules = [torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, len(batches)) for optimiser in optimisers]
    model.train()
    for batch in tqdm(batches, desc="GRU"):
        targets = torch.tensor([[1 - target, target] for _, target in batch])
        logits = model(torch.tensor([ids for ids, _ in batch]))
        model.zero_grad()
        # Divide by the full batch size, so that samples in small batches are not weighted more heavily.
        (nn.functional.cross_entropy(logits, targets, reduction="sum") / GRU_BATCH_SIZE).backward()
        nn.utils.clip_grad_norm_(dense_parameters, 1)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
    model.eval()


def _build_batches(samples: Sequence[TokenizedSample], rng: random.Random) -> list[list[TokenizedSample]]:
    """Return shuffled batches of equal-length samples, which need no padding."""
    samples_by_length: dict[int, list[TokenizedSample]] = {}
    for sample in rng.sample(samples, len(samples)):
        samples_by_length.setdefault(len(sample[0]), []).append(sample)
    batches = [
        equal_length_samples[start : start + GRU_BATCH_SIZE]
        for equal_length_samples in samples_by_length.values()
        for start in range(0, len(equal_length_samples), GRU_BATCH_SIZE)
    ]
    rng.shuffle(batches)
    return batches


def train_model(data_directory: Path) -> None:
    """Fine-tune one pretrained network with each film held out, and save the one without `TEST_FILM`."""
    film_lines = read_offence_dataset(data_directory, "film-lines")
    pretraining_examples = build_model_labelled_examples(data_directory) + read_post_examples(data_directory)
    tokenizer, embeddings = build_gru_vocabulary(_mark_lexicon_words(pretraining_examples))
    pretrained_model = pretrain_gru(pretraining_examples, tokenizer, embeddings)
    models_by_held_out_film = {
        film: fine_tune_gru(
            pretrained_model,
            [line for line in film_lines if line.group != film],
            pretraining_examples,
            tokenizer,
        )
        for film in dict.fromkeys(line.group for line in film_lines)
    }
    flagged_indexes_by_film = {}
    for film, model in models_by_held_out_film.items():
        scores = OffenceClassifier(model.to_tensors(), tokenizer).score_passages(
            [line.text for line in film_lines if line.group == film]
        )
        flagged_indexes_by_film[film] = np.flatnonzero(scores >= OFFENCE_THRESHOLD).tolist()
    config = {"tokenizer": tokenizer.to_str(), "flagged_when_left_out": flagged_indexes_by_film}
    save_weights(GRU_WEIGHTS_NAME, models_by_held_out_film[TEST_FILM].to_tensors(), config)
    load_offence_classifier.cache_clear()


def pretrain_gru(
    pretraining_examples: list[OffenceExample], tokenizer: Tokenizer, embeddings: np.ndarray
) -> OffenceGru:
    torch.manual_seed(GRU_SEED)
    model = OffenceGru(embeddings)
    fit_gru(
        model,
        _tokenize_examples(pretraining_examples, tokenizer),
        PRETRAINING_EPOCHS,
        PRETRAINING_LEARNING_RATE,
        GRU_SEED,
    )
    return model


def fine_tune_gru(
    pretrained_model: OffenceGru,
    film_lines: list[OffenceExample],
    pretraining_examples: list[OffenceExample],
    tokenizer: Tokenizer,
) -> OffenceGru:
    """Return a copy of `pretrained_model`, fine-tuned on `film_lines` and replayed pretraining examples."""
    rng = random.Random(GRU_SEED)
    replay_pool = [
        example
        for example in pretraining_examples
        if example.group != "cues" or rng.random() < REPLAY_CUE_FRACTION
    ]
    examples = film_lines * FINE_TUNING_EPOCHS + rng.sample(
        replay_pool, min(len(replay_pool), REPLAY_EXAMPLES_PER_EPOCH * FINE_TUNING_EPOCHS)
    )
    model = copy.deepcopy(pretrained_model)
    fit_gru(model, _tokenize_examples(examples, tokenizer), 1, FINE_TUNING_LEARNING_RATE, GRU_SEED)
    return model


def _mark_lexicon_words(examples: Sequence[OffenceExample]) -> list[str]:
    return [annotate_passage(example.text, find_lexicon_words(example.text)) for example in examples]


def _tokenize_examples(examples: Sequence[OffenceExample], tokenizer: Tokenizer) -> list[TokenizedSample]:
    targets = [
        max(float(example.is_offensive), MIN_LEXICON_OFFENCE_TARGET * is_offensive_by_lexicon(example.text))
        for example in examples
    ]
    return list(zip(encode_passages(tokenizer, _mark_lexicon_words(examples)), targets, strict=True))
