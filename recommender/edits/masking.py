"""Mask profanity, avoided topics and a parent's own words in subtitles."""

import re
from collections.abc import Collection, Sequence

import pysubs2

from classifiers.core.errors import MatineeError
from classifiers.core.types import ContentCategory, Cue, Finding, ReviewStatus
from classifiers.dialogue.subtitles import MASKED_NOTICE
from classifiers.levels.limits import Limits, find_words_over_limits, is_finding_over_limits
from classifiers.text.offence import OFFENCE_THRESHOLD, predict_offence
from classifiers.text.profanity import ProfanityMatch
from classifiers.topics.text import mentions_any_topic
from classifiers.topics.types import Topic

MASK = "****"
NOTICE_CUE = Cue(0, 2.0, MASKED_NOTICE)
"""The first cue of masked subtitles, by which the importer recognises even a renamed file."""
MAX_WORD_COUNT = 200
MAX_WORD_CHARS = 60
_WORD_PART_PATTERN = re.compile(r"[^\W_]+")


def parse_words(text: str) -> list[str]:
    """Return the distinct words and phrases in `text`, which line breaks, commas or semicolons separate."""
    entries = (" ".join(entry.lower().split()) for entry in re.split(r"[\n\r,;]", text))
    words = list(dict.fromkeys(filter(None, entries)))
    if len(words) > MAX_WORD_COUNT:
        raise MatineeError(f"There are {len(words)} words, over the limit of {MAX_WORD_COUNT}.")
    for word in words:
        if len(word) > MAX_WORD_CHARS:
            raise MatineeError(f"“{word[:20]}…” is over the limit of {MAX_WORD_CHARS} characters.")
        if "*" in word.removesuffix("*") or not _WORD_PART_PATTERN.search(word):
            raise MatineeError(f"“{word}” needs a letter or a digit, and can have a * only at its end.")
    return words


def compile_words(words: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern for `words` as whole words, ignoring case and the punctuation between their parts."""
    alternatives = (
        r"[\W_]{1,3}".join(_WORD_PART_PATTERN.findall(word)) + (r"\w*" if word.endswith("*") else "")
        for word in sorted(words, key=len, reverse=True)
    )
    return re.compile(rf"\b(?:{'|'.join(alternatives)})\b" if words else "(?!)", re.IGNORECASE)


def mask_cues(
    cues: Sequence[Cue],
    findings: Sequence[Finding],
    limits: Limits,
    topics: Collection[Topic] = (),
    own_words: Sequence[str] = (),
) -> list[Cue]:
    """Return `cues` with `own_words`, and the words that exceed `limits`, masked.

    A flagged cue that is still offensive without those words is masked entirely. In a dismissed one, only
    `own_words` are masked. A cue that mentions one of `topics` is always masked entirely.
    """
    findings_by_cue = {
        (finding.start, finding.text): finding
        for finding in findings
        if finding.category == ContentCategory.LANGUAGE
    }
    texts: list[str] = []
    remainders_by_index = {}
    for index, cue in enumerate(cues):
        cue_finding = findings_by_cue.get((cue.start, cue.text))
        if mentions_any_topic(cue.text, topics):
            texts.append(MASK)
        elif cue_finding and cue_finding.review_status == ReviewStatus.DISMISSED:
            texts.append(cue.multiline_text)
        else:
            words = find_words_over_limits(cue.text, limits)
            is_over_limits = cue_finding and is_finding_over_limits(cue_finding, limits, {})
            if is_over_limits and words:
                remainders_by_index[index] = _replace_words(cue.text, words, "")
            texts.append(
                MASK if is_over_limits and not words else _replace_words(cue.multiline_text, words, MASK)
            )
    # One batch, because the model's cost for a short text is mostly per call.
    scores = predict_offence(list(remainders_by_index.values())).tolist() if remainders_by_index else []
    for index, score in zip(remainders_by_index, scores, strict=True):
        if score >= OFFENCE_THRESHOLD:
            texts[index] = MASK
    own_words_pattern = compile_words(own_words)
    return [
        Cue.from_multiline(cue.start, cue.end, own_words_pattern.sub(MASK, text))
        for cue, text in zip(cues, texts, strict=True)
    ]


def format_masked_srt(cues: Sequence[Cue]) -> str:
    """Format `cues` as SRT, after `NOTICE_CUE`."""
    file = pysubs2.SSAFile()
    for cue in (NOTICE_CUE, *cues):
        file.append(pysubs2.SSAEvent(round(cue.start * 1000), round(cue.end * 1000), cue.multiline_text))
    return file.to_string("srt", keep_ssa_tags=True)


def _replace_words(text: str, words: Sequence[ProfanityMatch], mask: str) -> str:
    starts = [0, *(word.end for word in words)]
    ends = [*(word.start for word in words), len(text)]
    return mask.join(text[start:end] for start, end in zip(starts, ends, strict=True))
