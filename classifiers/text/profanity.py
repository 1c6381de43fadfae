"""Find profanity, slurs and censor marks in text, including masked and OCR-corrupted spellings.

A censor mark replaces a word in censored captions: [bleep], [ __ ], **** or #$%&. The same characters also
caption machines, music and separators, so most marks count only where they replace a word of a sentence.
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from classifiers.text.lexicon import (
    COMPOUNDS,
    EXEMPT_PHRASES,
    INSULT_PREFIX,
    LEXICON,
    MASKABLE,
    PHRASE_KEYWORDS,
    PHRASES,
    PROPER_NAMES,
    Severity,
)

MAX_WORD_CHARS = 60
CONTEXT_CHARS = 30
"""The characters on each side of a word that are searched for an exempt phrase."""
LEET_TRANSLATION = str.maketrans("@4310!$5+7|", "aaeioisstti")
"""Maps the digits and symbols of leetspeak to letters, as in sh1t."""
MASK_CHARS = "*#@$%&!?_-."
MIN_MASKED_WORD_CHARS = 3
SPOKEN_EUPHEMISMS = ("f-ing", "f-in")
CENSORED_ROOT = "fuck"
"""A censor mark counts as the word that it most often replaces, which is also the strongest."""

CHUNK = re.compile(r"\S+")
"""A whitespace-delimited part of the text."""
MASKED_TOKEN = re.compile(r"[\w*#@$%&](?:[\w*#@$%&!?+|.-]*[\w*#@$%&!-])?")
"""Letters and mask characters. If a token is not in the lexicon, its `TOKEN_FRAGMENT`s are tried."""
TOKEN_FRAGMENT = re.compile(r"[^\W_](?:[^\W_]|[*$@]|!(?=[a-zA-Z]))*")
LETTERS = re.compile(r"[^\W\d_]+")
SPELT_OUT = re.compile(r"(?<![\w'’])[a-z]([ .*_-])[a-z](?:\1[a-z]){2,}(?![\w'’])", re.I)
DASHED_WORD = re.compile(
    r"(?:[a-z]{1,2}|bull|mother)[-_]{3,}[a-z]*|[a-z]{1,2}_+[a-z]*|[a-z]-{2}[a-z]+|[a-z]-[a-z]{2,}"
    r"|(?:mother)?f[-.?!]{1,2}c?k\w*|(?:bull)?s(?:h-|--)t|b-+(?:tc|c)?h"
)
"""Dashes also mark a stutter or a broken-off word, so only these shapes may be masks."""
CONTRACTION = re.compile(r"(?<=\w['’])")
TRIPLED_CHAR = re.compile(r"(.)\1\1")
REPEATED_CHAR_RUN = re.compile(r"(.)\1*")
# Both start with a literal, which `re` finds much faster than a lookbehind.
OCR_CAPITAL_I = re.compile(r"I(?:(?<=[a-z]I)I*|(?<=\b[A-Z]I)I*(?=[a-z]))")
OCR_SMALL_L = re.compile(r"l(?:(?<=[A-Z]l)(?=[A-Z])|(?<=[A-Z]{2}l)\b|(?<=\bl)(?=[A-Z]|\b|[tfns]\b))")


@dataclass(frozen=True)
class ProfanityMatch:
    """One occurrence of profanity, at `text[start:end]`."""

    start: int
    end: int
    root: str
    severity: Severity
    form: str = ""
    """The canonical spelling, in lower case."""
    is_censored: bool = False
    """Whether it is a censor mark, or has letters replaced by symbols as in f***."""


def _build_root_index() -> dict[str, str]:
    root_by_form = {}
    for entries in LEXICON.values():
        for root, other_forms in entries.items():
            for form in (root, *other_forms.split()):
                root_by_form[form] = root
                if form.endswith("ing"):
                    root_by_form[form[:-1]] = root
                elif not form.endswith("s"):
                    root_by_form[form + "s"] = root
    return root_by_form


ROOT_BY_FORM = _build_root_index()
ANY_COMPOUND = re.compile("|".join(pattern.pattern for pattern in COMPOUNDS.values()))
ANY_PHRASE = re.compile(
    rf"\b(?:{'|'.join(f'(?P<{root}>{pattern})' for root, pattern in PHRASES.items())})\b", re.IGNORECASE
)
PHRASE_PREFILTER = re.compile(PHRASE_KEYWORDS)
SEVERITY_BY_ROOT = {root: severity for severity, entries in LEXICON.items() for root in entries}


def find_profanity(text: str) -> list[ProfanityMatch]:
    """Return the lexicon's words and the censor marks in a line of dialogue, in order."""
    return list(_find_in_line(text))


@lru_cache(maxsize=4096)
def _find_in_line(text: str) -> tuple[ProfanityMatch, ...]:
    """Cached for the length of one track, because several checks search each cue."""
    marks = [
        ProfanityMatch(
            start, end, CENSORED_ROOT, SEVERITY_BY_ROOT[CENSORED_ROOT], CENSORED_ROOT, is_censored=True
        )
        for start, end in find_censor_marks(text)
    ]
    return tuple(_merge_words(find_lexicon_words(text), marks))


def find_lexicon_words(text: str) -> list[ProfanityMatch]:
    """Return the lexicon's words in `text`, in order, without censor marks: in a review, **** is a rating."""
    words = []
    # Almost every chunk is cached and clean, so offsets are computed only after a match.
    if any(map(_find_in_chunk, text.split())):
        for chunk in CHUNK.finditer(text):
            for start, end, form in _find_in_chunk(chunk[0]):
                spelling = chunk[0][start:end].lower()
                is_censored = (
                    any(char in MASK_CHARS for char in spelling) and spelling not in SPOKEN_EUPHEMISMS
                )
                word = _build_match(chunk.start() + start, chunk.start() + end, form, is_censored)
                if not _is_exempt(text, word):
                    words.append(word)
    multi_token_words = [
        _build_match(*match.span(), letters)
        for match in SPELT_OUT.finditer(text)
        if (letters := match[0][::2].lower()) in ROOT_BY_FORM or _find_compound_root(letters)
    ]
    if PHRASE_PREFILTER.search(text.lower()):
        phrases = (_build_match(*match.span(), str(match.lastgroup)) for match in ANY_PHRASE.finditer(text))
        multi_token_words += [word for word in phrases if not _is_exempt(text, word)]
    return _merge_words(words, multi_token_words)


def _merge_words(words: list[ProfanityMatch], extra_words: list[ProfanityMatch]) -> list[ProfanityMatch]:
    """Return `words` and those of `extra_words` that overlap no earlier one, in order."""
    if not extra_words:
        return words
    occupied_indexes = {index for word in words for index in range(word.start, word.end)}
    merged = list(words)
    for word in extra_words:
        if occupied_indexes.isdisjoint(indexes := range(word.start, word.end)):
            occupied_indexes.update(indexes)
            merged.append(word)
    return sorted(merged, key=lambda word: word.start)


def has_strong_profanity(text: str) -> bool:
    return any(word.severity == "strong" for word in find_profanity(text))


def fix_ocr_errors(text: str) -> str:
    """Correct OCR's confusion of l and I in `text`: lt's, heII, SHlT."""
    return OCR_SMALL_L.sub("I", OCR_CAPITAL_I.sub(lambda match: "l" * len(match[0]), text))


def _build_match(start: int, end: int, form: str, is_censored: bool = False) -> ProfanityMatch:
    root = ROOT_BY_FORM.get(form) or _find_compound_root(form)
    return ProfanityMatch(start, end, root, SEVERITY_BY_ROOT[root], form, is_censored)


def _is_exempt(text: str, word: ProfanityMatch) -> bool:
    spelling = text[word.start : word.end]
    context_start = max(word.start - CONTEXT_CHARS, 0)
    if spelling.lower() in PROPER_NAMES and not spelling.islower():
        is_emphasised = spelling.isupper() or text[word.end : word.end + 1] in ".!?"
        if not (is_emphasised and INSULT_PREFIX.search(text, context_start, word.start)):
            return True
    phrases = EXEMPT_PHRASES.finditer(text, context_start, word.end + CONTEXT_CHARS)
    return any(phrase.start() <= word.start and word.end <= phrase.end() for phrase in phrases)


@lru_cache(maxsize=2**18)
def _find_in_chunk(chunk: str) -> tuple[tuple[int, int, str], ...]:
    """Return the start, end and canonical form of each lexicon word in the whitespace-delimited `chunk`."""
    if chunk.isascii() and chunk.isalpha():
        return ((0, len(chunk), form),) if (form := _find_canonical_form(chunk)) else ()
    return tuple(_search_tokens(chunk, 0, len(chunk), (MASKED_TOKEN, TOKEN_FRAGMENT, LETTERS)))


def _search_tokens(
    chunk: str, start: int, end: int, patterns: tuple[re.Pattern[str], ...]
) -> list[tuple[int, int, str]]:
    """Match each token, then split it with the next of `patterns`: f--k is one word, and hell--no is two."""
    matches = []
    for token in patterns[0].finditer(chunk, start, end):
        stripped_token = token[0].rstrip("!")
        # In it's-it's, the s and the dash are not the start of a masked word.
        is_contraction = stripped_token[1:2] in ("-", "_") and CONTRACTION.match(chunk, token.start())
        if not is_contraction and (form := _find_canonical_form(stripped_token)):
            matches.append((token.start(), token.start() + len(stripped_token), form))
        elif (
            stripped_token != token[0]
            and stripped_token[-1] in MASK_CHARS
            and (form := _find_canonical_form(token[0]))
        ):
            matches.append((*token.span(), form))
        elif patterns[1:] and not token[0].isalpha():
            matches += _search_tokens(chunk, *token.span(), patterns[1:])
    return matches


@lru_cache(maxsize=2**17)
def _find_canonical_form(token: str) -> str:
    """Return the lexicon form that `token` spells, or an empty string."""
    if not token.isascii():
        token = "".join(
            char for char in unicodedata.normalize("NFKD", token) if not unicodedata.combining(char)
        )
    lowercase = token.lower()
    if token.isalpha():
        if (form := _match_spelling(lowercase)) or not ("l" in lowercase or "I" in token):
            return form
        return _match_spelling(fix_ocr_errors(token).lower()) or _match_spelling(lowercase.replace("l", "i"))
    if len(token) > MAX_WORD_CHARS or not LETTERS.search(token):
        return ""
    leet_decoded = lowercase.translate(LEET_TRANSLATION)
    # A number with a unit (45s) or a model number (A55) is not leetspeak.
    is_code = token.isalnum() and sum(map(str.isdigit, token)) * 2 > len(token)
    if (
        leet_decoded.isalpha()
        and not is_code
        and (form := _match_spelling(leet_decoded, allow_compounds="!" not in token))
    ):
        return form
    return _unmask_token(lowercase)


def _match_spelling(letters: str, allow_compounds: bool = True) -> str:
    """Return the lexicon form that the lower-case `letters` spell, even if stretched, or an empty string."""
    if letters in ROOT_BY_FORM:
        return letters
    if TRIPLED_CHAR.search(letters) and len(letters) <= MAX_WORD_CHARS:
        # Each run may shrink but not grow, so that Niiiger is no slur.
        collapsed_pattern = re.compile(
            "".join(f"{run[1]}{{1,{len(run[0])}}}" for run in REPEATED_CHAR_RUN.finditer(letters))
        )
        if form := next(filter(collapsed_pattern.fullmatch, ROOT_BY_FORM), ""):
            return form
    return letters if allow_compounds and ANY_COMPOUND.search(letters) else ""


def _find_compound_root(letters: str) -> str:
    return next((root for root, pattern in COMPOUNDS.items() if pattern.search(letters)), "")


def _unmask_token(token: str) -> str:
    """Return the most likely word that matches the unmasked letters of `token`, or an empty string."""
    mask_chars = [char for char in token if char in MASK_CHARS]
    if not mask_chars or len(token) < MIN_MASKED_WORD_CHARS or not _is_masked_token(token, mask_chars):
        return ""
    patterns = ["".join("." if char in MASK_CHARS else re.escape(char) for char in token)]
    if (
        "*" in mask_chars
        and token[0] not in MASK_CHARS
        and len(mask_chars) > 1
        and len(token) > MIN_MASKED_WORD_CHARS
    ):
        # The number of asterisks is often wrong, so allow any count for the most common words.
        loose_pattern = re.sub(r"\.+", ".{1,6}", patterns[0])
        patterns.append(f"(?=fuck|motherfuck|shit|bullshit|asshole|bitch){loose_pattern}")
    elif token[:2] in ("f*", "f-") and token[2:] in ("ing", "in", "n"):
        return "fucking"
    for pattern in patterns:
        if form := next(filter(re.compile(pattern).fullmatch, MASKABLE.split()), ""):
            return form
    return ""


def _is_masked_token(token: str, mask_chars: list[str]) -> bool:
    """Return whether `mask_chars` hide letters, unlike in *emphasis*, #tags, stutters and initials."""
    if re.fullmatch(r"[a-z]+[.?!-]+[*#]+", token):  # A lyric that ends with a music symbol.
        return False
    if token[0] in MASK_CHARS:
        return bool(re.fullmatch(r"[*#@$%&!]{3,}(?:ing|in|ed|ers?|holes?)|\*(?:uck\w*|sshole)", token))
    if set(mask_chars) <= set("-.?!_"):
        return bool(DASHED_WORD.fullmatch(token))
    if len(mask_chars) == 1 and token[-1] in MASK_CHARS:
        return token[:-1] in ("fuc", "shi", "bitc")
    return True


MARK_CONTEXT_CHARS = 40
OPENING_BRACKET = r"[\[({<*]\s?"
CLOSING_BRACKET = r"\s?[\])}>*]"
WORD_SUFFIX = r"(?:-?(?:ing|in['’]?|ed|ers?|s|holes?|heads?)\b)?"

CENSOR_MARK_PREFILTER = re.compile(r"[*#$%&@_█■]|---|———|xxxx|[\[({<]|b[lI]?eep", re.IGNORECASE)
"""Matches every censor mark but few cues, so most cues skip the slower patterns."""
CENSOR_LABEL = re.compile(
    rf"[\[(]\s?(?:_{{2,20}}|\*{{4,20}})\s?[\])]{WORD_SUFFIX}|"
    rf"{OPENING_BRACKET}(?:(?:expletive|profanity|obscenit(?:y|ie)|(?:swear|curse|cuss) ?word)s?"
    r"(?: (?:deleted|removed|omitted|bleeped|muted))?|censored(?: word)?|bleeped(?: out)?|censor b[l]?eeps?)"
    rf"{CLOSING_BRACKET}{WORD_SUFFIX}|\bexpletives? deleted\b"
    r"|\b(?:mother-?b[l]?eep\w{0,4}|(?:(?<=what the )|(?<=shut the )|(?<=who the ))bleep\b"
    r"|bleep(?= (?:you|off)\b))",
    re.IGNORECASE,
)
"""Marks that have no other meaning."""
SYMBOL_RUN = re.compile(rf"(?<![#$%&@*!^])[#$%&@*!^][#$%&@*!^?]{{2,15}}+(?![#$%&@*!^?]){WORD_SUFFIX}")
MIN_DISTINCT_SYMBOLS = 3
WORD_MARK = re.compile(
    rf"(?:(?P<bleep>{OPENING_BRACKET}b[lI]?e{{2,9}}p{CLOSING_BRACKET}|\[ ?(?:mute|deleted|redacted|no "
    rf"audio) ?\])"
    r"|(?P<bleeping>[\[(] ?b[lI]?eep(?:ing|ed) ?[\])])"
    r"|(?P<asterisks>(?<!\*)\*{3,20}+(?!\*))"
    r"|(?P<filler>(?<!\S)(?:#{4,20}+|_{3,20}+|-{4,20}+|—{3,20}+|x{4,20}+|[█■]{3,20}+|(?-i:BLEEP(?:ING|ing)?\b)))"
    rf")(?P<ending>{WORD_SUFFIX})",
    re.IGNORECASE,
)
"""Marks that count only inside a sentence."""
OPEN_CLAUSE = re.compile(r"[a-z]['’,]?(?: |-|\.\.\. ?)?\Z", re.IGNORECASE)
FUNCTION_WORD = re.compile(
    r"\b(?:the|a|an|you|your|my|his|her|this|that|of|to|so|is|are|some|no|go|oh|holy|mother|bull),? ?\Z",
    re.IGNORECASE,
)
CONTINUATION = re.compile(r",? [a-z]++(?!:)| (?:YOU|OFF|IT|THAT|THIS|ME|HIM|HER|THEM)(?:[.,!]|\Z)")
PUNCTUATION = re.compile(r"[.,!?]")
ANSWERING_MACHINE = re.compile(r"\b(?:after|at|for|hear) the \Z|\b(?:goes|went|going) \Z", re.IGNORECASE)
BANNER = re.compile(
    r"(?<![\w*#_-])(?<![\w,] )(?P<rule>\*{3,20}+|#{3,20}+|_{3,20}+|-{4,20}+)(?: ?[A-Z♪]|(?<!\*{4}) ?[a-z])"
    r"[^*#_]{0,100}?(?P=rule)(?![*#_.,!?])"
    r"|\A(?:- ?)?[*#]{1,2}+[^*#]{0,200}+[*#]++\Z"
)
"""A title or a lyric between two decorations: *** The End ***."""
CREDIT = re.compile(r"\bsub(?:s|title[sd]?)\b|\bsync|\bwww\.", re.IGNORECASE)


def find_censor_marks(text: str) -> list[tuple[int, int]]:
    """Return the start and end index of each mark in `text`, in order and without overlaps."""
    if not CENSOR_MARK_PREFILTER.search(text):
        return []
    spans: list[tuple[int, int]] = []
    for start, end in sorted(_iterate_candidate_marks(text), key=lambda span: (span[0], -span[1])):
        if not spans or start >= spans[-1][1]:
            spans.append((start, end))
    return spans


def _iterate_candidate_marks(text: str) -> Iterator[tuple[int, int]]:
    yield from (match.span() for match in CENSOR_LABEL.finditer(text))
    for match in SYMBOL_RUN.finditer(text):
        if len(set(match[0].rstrip("!?")) & set("#$%&@*!^")) >= MIN_DISTINCT_SYMBOLS:
            yield match.span()
    is_banner = bool(BANNER.search(text) or CREDIT.search(text))
    for match in WORD_MARK.finditer(text):
        if (match["bleep"] or not is_banner) and _is_word_substitute(match):
            yield match.span()


def _is_word_substitute(match: re.Match[str]) -> bool:
    """Return whether the text around a `WORD_MARK` match shows that it replaces a word of a sentence."""
    before = match.string[max(match.start() - MARK_CONTEXT_CHARS, 0) : match.start()]
    after = match.string[match.end() : match.end() + MARK_CONTEXT_CHARS]
    if match["ending"]:
        return True
    has_continuation = bool(CONTINUATION.match(after))
    is_punctuated = bool(PUNCTUATION.match(after))
    follows_word = bool(OPEN_CLAUSE.search(before))
    follows_function_word = bool(FUNCTION_WORD.search(before))
    if match["asterisks"]:
        return (
            has_continuation
            or is_punctuated
            or (follows_word and (before[-1] == " " or follows_function_word))
        )
    if ANSWERING_MACHINE.search(before):
        return False
    if match["bleep"]:
        return (
            has_continuation
            or is_punctuated
            or follows_function_word
            or (follows_word and "l" in match[0].lower())
        )
    if match["bleeping"]:
        return follows_function_word and has_continuation
    return (follows_word and (has_continuation or is_punctuated)) or (has_continuation and not before)
