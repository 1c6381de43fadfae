"""Score text for offence: split it into passages of about one subtitle cue, tokenize them and run the GRU.

The classifier is a bidirectional GRU, max-pooled over time, with a softmax over non-offensive and offensive.
It is trained in torch and run in NumPy. Each token's input projection is precomputed, so a step computes only
the recurrent product.
"""

import re
import textwrap
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from tokenizers import Tokenizer

from classifiers.core.inference import compute_gru_step, softmax
from classifiers.core.model_store import Tensors, load_weights
from classifiers.text.lexicon import SEVERITIES, SLURS, VULGAR, Severity
from classifiers.text.profanity import ProfanityMatch, find_lexicon_words, fix_ocr_errors

MAX_PASSAGE_CHARS = 240
MAX_POST_CHARS = 600
MAX_WRAPPED_WORD_CHARS = 20 * MAX_PASSAGE_CHARS
"""textwrap takes quadratic time to split one long word."""
WORD_CHUNK = re.compile(rf"\S{{1,{MAX_WRAPPED_WORD_CHARS}}}")
MENTION_OR_TAG = re.compile(r"(?<!\S)[@#][a-zA-Z]\w{2}")
# Punctuation ends a sentence only before a space, so sh!t is not split, and not after a title or an initial.
SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[MD]r\.)(?<!\bMrs\.)\s+|\n\s*\n")

START_TOKEN = "[start]"
"""The first token of a passage, unless it is a social media post."""
POST_TOKEN = "[post]"
"""The first token of a social media post, whose annotators flag insults that film rating boards allow."""
SEVERITY_TOKENS: dict[Severity, str] = {severity: f"[{severity}]" for severity in SEVERITIES}
SPECIAL_TOKENS = (START_TOKEN, POST_TOKEN, *SEVERITY_TOKENS.values())
MENTIONS = re.compile(r"(?:@\w+:?\s*)+")
LINK = re.compile(r"https?://\S+")
PUNCTUATION_TRANSLATION = str.maketrans(
    {"’": "'", "‘": "'", "`": "'", "´": "'", "[": "(", "]": ")", "♪": "", "♫": ""}
)

GRU_WEIGHTS_NAME = "gru"
OFFENCE_THRESHOLD = 0.5
STRONG_FLOOR = 0.9
"""The minimum score of a passage that has a strong word, in any context."""
MODERATE_FLOOR = 0.6
"""The minimum score of a passage that has one of `SLURS` or `VULGAR`, in any context."""
GRU_INFERENCE_BATCH_SIZE = 256
GRU_DIRECTION_SUFFIXES = ("l0", "l0_reverse")
"""The suffixes of torch's parameter names."""


def is_social_media_post(text: str) -> bool:
    """Return whether `text` is short and has an @mention or a #tag."""
    return len(text) <= MAX_POST_CHARS and ("@" in text or "#" in text) and bool(MENTION_OR_TAG.search(text))


def split_passages(text: str) -> list[str]:
    """Return a short `text` as one passage, or a long one as sentences. No word is dropped; never empty."""
    if len(text) <= MAX_PASSAGE_CHARS or is_social_media_post(text):
        return [text]
    text_passages = []
    for sentence in SENTENCE_END.split(text):
        if len(sentence) > MAX_WRAPPED_WORD_CHARS:
            sentence = " ".join(WORD_CHUNK.findall(sentence))
        if len(sentence) > MAX_PASSAGE_CHARS:
            text_passages += textwrap.wrap(sentence, MAX_PASSAGE_CHARS, break_on_hyphens=False)
        elif sentence.strip():
            text_passages.append(sentence)
    return text_passages or [""]


def annotate_passage(passage: str, words: Sequence[ProfanityMatch]) -> str:
    """Return `passage` with each of `words` replaced by its severity token and its canonical spelling.

    The GRU then reads f*** as the word that it masks, and can tell the name Dick Tracy from an insult.
    """
    is_post_text = is_social_media_post(passage)
    parts = [POST_TOKEN if is_post_text else START_TOKEN]
    offset = 0
    for word in words:
        parts += [
            _normalise_text(passage[offset : word.start], is_post_text),
            SEVERITY_TOKENS[word.severity],
            word.form,
        ]
        offset = word.end
    return " ".join([*parts, _normalise_text(passage[offset:], is_post_text)])


def encode_passages(tokenizer: Tokenizer, annotated_passages: list[str]) -> list[list[int]]:
    """Return the token ids of each output of `annotate_passage`."""
    # No token spans a space, and a cache lookup is much faster than the tokenizer.
    return [
        [token_id for chunk in passage.split(" ") for token_id in _encode_chunk(tokenizer, chunk)]
        for passage in annotated_passages
    ]


@lru_cache(maxsize=2**16)
def _encode_chunk(tokenizer: Tokenizer, chunk: str) -> tuple[int, ...]:
    return tuple(tokenizer.encode(chunk, add_special_tokens=False).ids)


def _normalise_text(text: str, is_post_text: bool) -> str:
    if is_post_text:
        text = MENTIONS.sub("@ ", LINK.sub("", text))
    return fix_ocr_errors(text).translate(PUNCTUATION_TRANSLATION)


class OffenceClassifier:
    """Runs the GRU on token ids, with the `tensors` of the torch model."""

    def __init__(self, tensors: Tensors, tokenizer: Tokenizer) -> None:
        weights = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
        self.tokenizer = tokenizer
        forward, backward = (
            weights["embedding.weight"] @ weights[f"gru.weight_ih_{name}"].T + weights[f"gru.bias_ih_{name}"]
            for name in GRU_DIRECTION_SUFFIXES
        )
        self.input_projections = np.vstack([forward, backward])
        """Shape (2 * vocabulary, 3 * units): the forward direction's rows, then the backward direction's."""
        self.recurrent_weights = np.array(
            [weights[f"gru.weight_hh_{name}"].T for name in GRU_DIRECTION_SUFFIXES], order="C"
        )
        self.recurrent_bias = np.array([weights[f"gru.bias_hh_{name}"] for name in GRU_DIRECTION_SUFFIXES])[
            :, None
        ]
        self.output_weights = weights["output.weight"].T
        self.output_bias = weights["output.bias"]

    def score_passages(self, texts: Sequence[str]) -> np.ndarray:
        """Return the offence probability of each passage, shape (n,), raised to its profanity's floor."""
        words = [find_lexicon_words(text) for text in texts]
        # The vocabulary is uncased, so the name would get the insult's embedding. `words` holds the insults.
        substituted_texts = (text.replace("Dick", "Rick").replace("DICK", "RICK") for text in texts)
        annotated_texts = list(map(annotate_passage, substituted_texts, words, strict=True))
        scores = self.predict_probabilities(encode_passages(self.tokenizer, annotated_texts))[:, 1]
        return np.maximum(
            scores, [max(map(get_score_floor, text_words), default=0.0) for text_words in words]
        )

    def predict_probabilities(self, rows: list[list[int]]) -> np.ndarray:
        """Return the class probabilities for `rows` of token ids, shape (n, 2)."""
        logits = np.empty((len(rows), 2), np.float32)
        indexes_by_length = np.argsort([-len(row) for row in rows], kind="stable")
        for start in range(0, len(rows), GRU_INFERENCE_BATCH_SIZE):
            batch_indexes = indexes_by_length[start : start + GRU_INFERENCE_BATCH_SIZE]
            logits[batch_indexes] = (
                np.hstack([*self._run_max_pooled_gru([rows[index] for index in batch_indexes])])
                @ self.output_weights
                + self.output_bias
            )
        return softmax(logits)

    def _run_max_pooled_gru(self, rows: list[list[int]]) -> np.ndarray:
        """Return each hidden unit's maximum over time, shape (2, n, units).

        `rows` must be sorted by descending length, so that no padding is computed. Both directions share each
        step, because call overhead dominates for short texts.
        """
        token_mask = np.arange(len(rows[0])) < np.array([len(row) for row in rows])[:, None]
        token_ids = np.zeros((2, *token_mask.shape), np.intp)
        token_ids[0][token_mask] = [token for row in rows for token in row]
        token_ids[1][token_mask] = [token for row in rows for token in reversed(row)]
        token_ids[1] += len(self.input_projections) // 2
        hidden = np.zeros((2, len(rows), self.recurrent_weights.shape[1]), np.float32)
        max_hidden = np.full_like(hidden, -1)
        for step, active_count in enumerate(token_mask.sum(axis=0).tolist()):
            hidden = hidden[:, :active_count]
            hidden = compute_gru_step(
                self.input_projections[token_ids[:, :active_count, step]],
                hidden @ self.recurrent_weights + self.recurrent_bias,
                hidden,
            )
            np.maximum(max_hidden[:, :active_count], hidden, out=max_hidden[:, :active_count])
        return max_hidden


def get_score_floor(word: ProfanityMatch) -> float:
    """Return the minimum offence score of a passage that contains `word`."""
    if word.severity == "strong":
        return STRONG_FLOOR
    return MODERATE_FLOOR if word.root in SLURS or word.root in VULGAR else 0.0


@cache
def load_offence_classifier() -> OffenceClassifier:
    tensors, config = load_weights(GRU_WEIGHTS_NAME)
    return OffenceClassifier(tensors, Tokenizer.from_str(config["tokenizer"]))


def find_most_offensive_passages(texts: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return each text's highest passage score, shape (n,), and the passages with those scores.

    Passages are scored independently, so clean text neither dilutes an offensive sentence nor accumulates a
    score.
    """
    passages_by_text = [split_passages(text) for text in texts]
    unique_passages = list(
        dict.fromkeys(passage for text_passages in passages_by_text for passage in text_passages)
    )
    scores = dict(
        zip(unique_passages, load_offence_classifier().score_passages(unique_passages).tolist(), strict=True)
    )
    top_passages = [max(text_passages, key=scores.__getitem__) for text_passages in passages_by_text]
    return np.array([scores[passage] for passage in top_passages]), top_passages


def predict_offence(texts: Sequence[str]) -> np.ndarray:
    """Return each text's offence probability, shape (n,). `OFFENCE_THRESHOLD` or more is flagged."""
    return find_most_offensive_passages(texts)[0]
