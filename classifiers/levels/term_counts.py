"""Tokenize subtitles and reviews, and count their terms.

Only benign text can lower a level. A term in a harmful cue contributes its positive weight but not its
negative one, so adding such a cue, or adding profanity to any cue, can only raise the levels.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from classifiers.core.types import ContentCategory, Cue, ScreeningResult
from classifiers.text.lexicon import SEVERITIES
from classifiers.text.profanity import ProfanityMatch, find_lexicon_words, find_profanity

_WORD = re.compile(r"[a-z]+(?:'[a-z]+)?|[!?♪]")
_SUFFIX = re.compile(r"(?<=...)(?:'s|ings?|in'|ed|es|(?<!s)s|e)$")
_DOUBLED_CONSONANT = re.compile(r"(?<=..)([bdgmnprt])\1$")

_HARM_WORDS = {
    ContentCategory.VIOLENCE: """
        abuse abusive agony ambush ammo ammunition assassinate assassination assault attack axe bash battle
        beating behead blade blast bled bleed blood bloodbath bloodshed bloody bludgeon bomb brutal
        brutality brutally bullet burn bury butcher cannibal carnage chainsaw choke corpse dagger dead death
        decapitate decapitation die died dies disembowel dismember drown dying execute execution explode
        explosion explosive fight firing gore gory gouge graphic grenade grisly gruesome gun gunfight
        gunfire gunshot guts homicide hostage hurt kidnap kill killer knife knives lynch machete maim
        massacre murder murderer mutilate mutilation pistol poison punch rape rapist rifle rip sadistic
        severed shoot shooter shootout shot shotgun skull slash slasher slaughter slay slice slit smash
        sniper splatter stab strangle suicide sword throat torture victim violence violent weapon wound
    """,
    ContentCategory.FRIGHT: """
        chilling creepy demon demonic devil disturbing dread eerie evil exorcism exorcist frighten gasp ghost
        growl haunt horrific horrify horror monster nightmare ominous panic possessed roar satan scare
        scariest scary scream screech shriek snarl terrify terror vampire werewolf whimper zombie
    """,
    ContentCategory.SEX: """
        blowjob boob breast brothel condom erection erotic hooker horny incest intercourse lust masturbate
        masturbation moan naked nipple nude nudity orgasm orgy penis porn porno pornography prostitute
        prostitution raunchy seduce sex sexual sexuality sexually sexy sleazy stripper topless undress vagina
        virgin
    """,
    ContentCategory.LANGUAGE: (
        "crude curse cuss expletive foul obscene obscenity profane profanity swear vulgar"
    ),
    ContentCategory.SUBSTANCES: """
        addict addiction alcohol alcoholic alcoholism amphetamine bartender beer bong booze bourbon brandy
        cannabis champagne cigar cigarette cocaine cocktail coke dope drank drink drug drunk drunken ecstasy
        hangover hashish heroin hungover junkie liquor lsd marijuana martini meth morphine narcotic nicotine
        opium overdose reefer rehab rum scotch smoke smoker snort sober stoner tequila tobacco vodka weed
        whiskey whisky
    """,
}


@lru_cache(maxsize=1 << 17)
def strip_word_suffix(word: str) -> str:
    """Return the stem of the lower-case `word`. The shipped vocabularies depend on these rules."""
    return _DOUBLED_CONSONANT.sub(r"\1", _SUFFIX.sub("", word))


HARM_TERMS = {
    category: frozenset(map(strip_word_suffix, words.split())) for category, words in _HARM_WORDS.items()
}
ALL_HARM_TERMS = frozenset().union(*HARM_TERMS.values())


def extract_terms(text: str) -> list[str]:
    """Return the stemmed words of `text`, and its exclamation marks, question marks and music notes."""
    return [strip_word_suffix(word) for word in _WORD.findall(text.lower().replace("’", "'"))]


PROFANITY_PREFIX = "#"
"""The prefix of the terms for a profanity's root, which represents all its spellings, and its severity."""
SILENCE_THRESHOLDS_SECONDS = (5, 15, 45)
"""The total time in gaps longer than each is a feature, since action scenes have little dialogue."""
MAX_SILENCE_SECONDS = 600
"""A longer gap ends at an outlier cue, such as an advert timed hours after the film."""
HARMFUL_REVIEW_TERM_FRACTION = 0.01
"""Two in three reviews mention a death or a fight, so one mention does not make a review harmful."""

SparseRow = tuple[np.ndarray, np.ndarray]
"""Column indexes and their values."""


@dataclass(frozen=True)
class DialogueCounts:
    """The term counts and pace features of a dialogue track."""

    term_counts: Counter[str]
    benign_term_counts: Counter[str]
    counts: dict[str, float]
    """Keyed by `words_<severity>` and `terms_<category>`."""
    pace: list[float]

    def to_sparse_row(self, vocabulary: dict[str, int]) -> SparseRow:
        """Return two columns per term, for non-negative weights: one raises a level, one lowers it."""
        columns, counts = _lookup_terms(self.term_counts, vocabulary)
        benign_columns, benign_counts = _lookup_terms(self.benign_term_counts, vocabulary)
        return (
            np.concatenate([columns, benign_columns + len(vocabulary)]),
            np.concatenate([np.log1p(counts), -np.log1p(benign_counts)]),
        )


@dataclass(frozen=True)
class ReviewCounts:
    """The term counts of one review."""

    term_counts: Counter[str]
    is_harmful: bool


def extract_cue_terms(cues: Sequence[Cue]) -> list[list[str]]:
    return [extract_terms_with_profanity(cue.text, find_profanity(cue.text)) for cue in cues]


def extract_terms_with_profanity(text: str, profanity: Sequence[ProfanityMatch]) -> list[str]:
    """Return the terms of `text`, followed by a root term and a severity term for each of `profanity`."""
    all_terms = extract_terms(text)
    for word in profanity:
        all_terms += [PROFANITY_PREFIX + word.root, PROFANITY_PREFIX + word.severity]
    return all_terms


def is_harm_term(term: str) -> bool:
    return term in ALL_HARM_TERMS or term.startswith(PROFANITY_PREFIX)


def count_dialogue_terms(
    result: ScreeningResult, cues: Sequence[Cue], terms_by_cue: list[list[str]]
) -> DialogueCounts:
    """Count the terms of `cues`. Cues with harm terms or with a finding in `result` are not benign."""
    flagged_texts = {finding.text for finding in result.findings}
    benign_terms, harmful_terms, times = [], [], []
    for cue, line_terms in zip(cues, terms_by_cue, strict=True):
        # Profanity terms come last among a cue's terms.
        if (
            cue.text in flagged_texts
            or (line_terms and is_harm_term(line_terms[-1]))
            or not ALL_HARM_TERMS.isdisjoint(line_terms)
        ):
            harmful_terms += line_terms
        else:
            benign_terms += line_terms
            times.append((cue.start, cue.end))
    benign_counts = Counter(benign_terms)
    term_counts = benign_counts.copy()
    term_counts.update(harmful_terms)
    counts = {f"words_{severity}": float(term_counts[PROFANITY_PREFIX + severity]) for severity in SEVERITIES}
    counts |= {
        f"terms_{category}": float(sum(term_counts[term] for term in harm_terms))
        for category, harm_terms in HARM_TERMS.items()
    }
    return DialogueCounts(
        term_counts, benign_counts, counts, _compute_pace(np.array(sorted(times)).reshape(-1, 2))
    )


def count_review_terms(result: ScreeningResult, texts: Sequence[str]) -> list[ReviewCounts]:
    """Count the terms of each review in `texts`, and classify it as harmful or benign."""
    passages = {" ".join(finding.text.split()) for finding in result.findings if finding.text}
    review_counts = []
    for text in texts:
        term_counts = Counter(extract_terms_with_profanity(text, find_lexicon_words(text)))
        normalised_text = " ".join(text.split())
        is_harmful = (
            sum(count for term, count in term_counts.items() if is_harm_term(term))
            > HARMFUL_REVIEW_TERM_FRACTION * term_counts.total()
            or any(PROFANITY_PREFIX + severity in term_counts for severity in ("moderate", "strong"))
            or any(passage in normalised_text for passage in passages)
        )
        review_counts.append(ReviewCounts(term_counts, is_harmful))
    return review_counts


def compute_tfidf_row(term_counts: Counter[str], vocabulary: dict[str, int], idf: np.ndarray) -> SparseRow:
    """Return the L2-normalised TF-IDF row of `term_counts`."""
    columns, counts = _lookup_terms(term_counts, vocabulary)
    values = np.log1p(counts) * idf[columns]
    return columns, values / max(float(np.linalg.norm(values)), 1e-9)


def _lookup_terms(term_counts: Counter[str], vocabulary: dict[str, int]) -> SparseRow:
    known_terms = [term for term in term_counts if term in vocabulary]
    return np.array([vocabulary[term] for term in known_terms], int), np.array(
        [term_counts[term] for term in known_terms], float
    )


def _compute_pace(times: np.ndarray) -> list[float]:
    """Return the silence features and the negated log cue count, from benign cues' `times`, shape (n, 2)."""
    gaps = np.clip(times[1:, 0] - np.maximum.accumulate(times[:-1, 1]), 0, MAX_SILENCE_SECONDS)
    silences = [float(np.log1p(gaps[gaps > seconds].sum() / 60)) for seconds in SILENCE_THRESHOLDS_SECONDS]
    return [*silences, -float(np.log1p(len(times)))]
