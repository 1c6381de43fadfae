"""Detect whether a cue or a review is in English."""

import re
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache

from classifiers.text.offence import load_offence_classifier
from classifiers.text.profanity import find_lexicon_words

# Both lists omit words that are common in English and in another language, such as no, a, in, was and die.
ENGLISH_WORDS = (
    "about and are be because been but can could did didn does doesn don from get going good got have hello "
    "her here him his how if isn it just know like little ll look movie need never not nothing now okay one "
    "only our out please re really right she should something sorry than thank thanks that the their them "
    "there they think this up very wasn well were what when where which who why with would yeah yes you "
    "your"
)
FOREIGN_WORDS = (
    "ako aku ale ama anche ang apa att auf avec az bene bien bir bonjour bu buenos ce cette che ciao com "
    "como cosa cu czy da danke dans das dat de del della der des det di donde du een egy ei ein eine el ela "
    "ele elle en es eso est esta este esto estoy et että eu gracias grazie guten hai har het hij hogy hola "
    "ich ihr ik ikke il ini inte io isso ist itu ja jag jak je jeg jest kan kau kya la las le les lo los "
    "maar mais merci meu mga mi mich mir mit mutta muy na nahi nao ne nein nem ng nicht nie niet non nous "
    "nu obrigado och og olen oui para pas pe perche pero por pour que questo qui quoi sa saya se sehr sei "
    "sen si sie sim som sono su suis tak te tidak til tu uma un una und une uno vi voce voor vous wat wie "
    "wir wo yang za zijn zu"
)
ENGLISH_WORD_SET = frozenset(ENGLISH_WORDS.split())
FOREIGN_WORD_SET = frozenset(FOREIGN_WORDS.split())
LETTER_RUN = re.compile(r"[^\W\d_]+")
LAST_LATIN_CHAR = "\u024f"
UNKNOWN_WORD_WEIGHT = 0.5
"""A word outside the vocabulary may be foreign, or only rare."""
MIN_FOREIGN_WEIGHT = 1.5
MIN_FOREIGN_RATIO = 2
"""English text borrows names and phrases, so the foreign weight must be this multiple of the English."""
FOREIGN_TRACK_FRACTION = 0.8
"""A track with at least this fraction of non-English cues is foreign."""
MIXED_TRACK_FRACTION = 0.25
"""A track with at least this fraction of non-English cues is not complete English dialogue."""
MIN_FOREIGN_CUE_FRACTION = 0.1
"""Keeps a few outliers from deciding the language of a track of names and sound effects."""


class DetectedLanguage(Enum):
    ENGLISH = "english"
    FOREIGN = "foreign"
    UNCLEAR = "unclear"
    """Too little evidence, as in names and sound effects."""


def detect_language(text: str) -> DetectedLanguage:
    """Classify `text` by its common words, its script and its out-of-vocabulary words."""
    english_weight = foreign_weight = 0.0
    for chunk_english_weight, chunk_foreign_weight in map(_compute_language_weights, text.split()):
        english_weight += chunk_english_weight
        foreign_weight += chunk_foreign_weight
    if foreign_weight >= MIN_FOREIGN_WEIGHT and foreign_weight > MIN_FOREIGN_RATIO * english_weight:
        return DetectedLanguage.FOREIGN
    return (
        DetectedLanguage.ENGLISH
        if english_weight > foreign_weight / MIN_FOREIGN_RATIO
        else DetectedLanguage.UNCLEAR
    )


def compute_foreign_fraction(texts: Sequence[str]) -> float:
    """Return the fraction of non-English `texts`, among those whose language can be detected."""
    languages = [detect_language(text) for text in texts]
    foreign_count = languages.count(DetectedLanguage.FOREIGN)
    english_count = languages.count(DetectedLanguage.ENGLISH)
    return (
        foreign_count / (foreign_count + english_count)
        if foreign_count and foreign_count >= MIN_FOREIGN_CUE_FRACTION * len(texts)
        else 0.0
    )


def is_known_word(word: str) -> bool:
    """Return whether the lower-case `word` is in the offence classifier's English vocabulary."""
    return load_offence_classifier().tokenizer.token_to_id(word) is not None


@lru_cache(maxsize=2**18)
def _compute_language_weights(chunk: str) -> tuple[float, float]:
    """Return the English weight and the foreign weight of the whitespace-delimited `chunk`."""
    if find_lexicon_words(chunk):
        return 1, 0
    english_weight = foreign_weight = 0.0
    for word in LETTER_RUN.findall(chunk):
        lowercase = word.lower()
        if lowercase in ENGLISH_WORD_SET:
            english_weight += 1
        elif max(word) > LAST_LATIN_CHAR:
            foreign_weight += MIN_FOREIGN_WEIGHT
        elif lowercase in FOREIGN_WORD_SET or not word.isascii():
            foreign_weight += 1
        elif not word.istitle() and not is_known_word(lowercase):
            foreign_weight += UNKNOWN_WORD_WEIGHT
    return english_weight, foreign_weight
