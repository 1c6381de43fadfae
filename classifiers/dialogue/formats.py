"""Strip subtitle markup, and convert MicroDVD, MPL2, TMPlayer, SubViewer and SAMI subtitles to SRT.

Text in angle brackets or braces that is not a tag is dialogue, and is retained. Every markup pattern stops at
the next opening bracket, so unclosed tags take linear time.

Legacy formats are converted because the SRT parser detects damage. pysubs2 reads most of them, but silently
drops a line that it cannot parse, and mixes SAMI's languages.
"""

import html
import re
from collections import defaultdict
from collections.abc import Callable
from itertools import chain, pairwise

from pysubs2.formats.subrip import SubripFormat

from classifiers.text.language import compute_foreign_fraction

TAG_NAMES = (
    "a|b|big|blink|body|c|center|color|div|em|font|html|i|p|rb|rp|rt|ruby|s|sami|small|span|strike|strong|"
    "sub|sup|sync|table|td|tr|tt|u"
)
HTML_TAG = (
    rf"< ?(?:{TAG_NAMES})(?:\.[\w.-]++)?\s*+/?>"
    r"|< ?/ ?[a-z]*+[ .]*+>"
    r"|<[a-z]++\s++[a-z:-]++\s*+=[^<>]*+>"
    r"|<font\b(?=[^<>]*?[=#])[^<>]*+>"
)
"""A known element, any closing tag, or an element with attributes."""
WEBVTT_TAG = r"<(?-i:v)(?:\.[\w.-]++)? [^<>]{0,60}+>|<lang [\w-]++>|<\d++:[\d:.]++>"
ASS_OVERRIDE = r"\{(?:[*=\d]*+\\[^{}]*+|(?:=\d++)*+)\}"
MICRODVD_CODE = r"\{(?:[chopsy]:[^{}\s]*+|f:\w[\w -]{0,30}+)\}"
INVISIBLE_CHAR = r"[\u200b\u200e\u200f\u2060\xad\ufeff]"
MARKUP = re.compile(
    "|".join([HTML_TAG, WEBVTT_TAG, ASS_OVERRIDE, MICRODVD_CODE, INVISIBLE_CHAR]), re.IGNORECASE
)
LINE_BREAK = re.compile(r"\\n|</?br ?/?>|\[br\]", re.IGNORECASE)
HARD_SPACE = r"\h"
OVERRIDE_BLOCK = re.compile(f"({ASS_OVERRIDE})")
DRAWING_SCALE = re.compile(r"\\p(\d)")
"""In ASS, a scale above 0 makes the following text a vector path."""
HOMOGLYPH_TRANSLATION = str.maketrans(
    "аеорсухіѕјАВЕКМНОРСТХІοΑΒΕΖΗΙΚΜΝΟΡΤΥΧ", "aeopcyxisjABEKMHOPCTXIoABEZHIKMNOPTYX"
)
"""Maps Cyrillic and Greek letters to the Latin ones that they resemble, so that they cannot hide words."""
GREEK_OR_CYRILLIC = re.compile(r"[\u0370-\u04ff]")


def strip_markup(text: str) -> str:
    """Return the non-empty lines of `text`, without tags and with single spaces."""
    text = html.unescape(MARKUP.sub("", LINE_BREAK.sub("\n", text).replace(HARD_SPACE, " ")))
    text = "\n".join(" ".join(words) for line in text.split("\n") if (words := line.split()))
    if not text.isascii() and re.search("[a-zA-Z]", text):
        latin_text = text.translate(HOMOGLYPH_TRANSLATION)
        return text if GREEK_OR_CYRILLIC.search(latin_text) else latin_text
    return text


def strip_ass_markup(text: str) -> str:
    """Apply `strip_markup` to the text field of an ASS event, and remove its vector drawings."""
    leading_text, *remainder = OVERRIDE_BLOCK.split(text)
    fragments = [leading_text]
    is_drawing = False
    for block, fragment in zip(remainder[::2], remainder[1::2], strict=True):
        if scales := DRAWING_SCALE.findall(block):
            is_drawing = scales[-1] != "0"
        fragments.append(" " if is_drawing else fragment)
    return strip_markup("".join(fragments))


FORMAT_PROBE_CHARS = 5000
FILM_FRAME_RATE = 24000 / 1001
MPL2_TICKS_PER_SECOND = 10
FRAME_RATE_RANGE = (10, 121)
"""A frame rate outside this range is replaced with `FILM_FRAME_RATE`."""
DEFAULT_CUE_SECONDS = 3
"""The duration of a cue without an end time."""
INVALID_TIME_LINE = "0:0 --> ?"
"""Replaces an unparseable time, so that the SRT parser retains the text and reports the damage."""
MIN_TIMED_LINE_FRACTION = 0.3
"""The fraction of lines that must match a format, since a line of prose may start like a cue."""

FRAME_COUNT_CUE = re.compile(r"^ *+[{[] *+(\d{1,9}) *+[}\]] *+[{[] *+(\d{0,9}) *+[}\]](.*)")
"""MicroDVD's {first frame}{last frame}text, or MPL2's tenths of a second in square brackets."""
FRAME_RATE_HEADER = re.compile(r"\s*\{[01]\}\{[01]\} *(\d{1,3}(?:[.,]\d+)?)\b.*")
TMPLAYER_CUE = re.compile(r" *+(\d{1,2}):(\d\d?):(\d\d?)(?:,\d)?(?:[:= ]|$)(.*)")
"""h:mm:ss:text, or h:mm:ss,line=text."""
LINE_START = re.compile(r"(?:^|\|)/?")
SRT_ARROW = re.compile(r"\d ?-+> ?\d")
SUBVIEWER_TIMES = re.compile(r"^(\d\d?:\d\d:\d\d\.\d+),(\d\d?:\d\d:\d\d\.\d+) *$", re.M)
SAMI_ROOT = re.compile(r"<sami\s*+>", re.I)
SAMI_SYNC = re.compile(r"<sync\s++start\s*+=\s*+[\"']?(\d{0,9}+)[^<>]*+>", re.I)
SAMI_PARAGRAPH = re.compile(r"<p(?=\s*+>|\s++\w++\s*+=)(?:\s++class\s*+=\s*+[\"']?([\w-]*+))?[^<>]*+>", re.I)


def convert_to_srt(text: str, get_frame_rate: Callable[[], float | None]) -> str:
    """Return `text` converted to SRT if it is in a legacy format, otherwise unchanged."""
    prefix = text[:FORMAT_PROBE_CHARS]
    if SAMI_ROOT.search(prefix):
        return _convert_sami(text)
    if SRT_ARROW.search(prefix):
        return text
    if SUBVIEWER_TIMES.search(prefix):
        return SUBVIEWER_TIMES.sub(r"\1 --> \2", text)
    if first_cue := _match_first_cue(FRAME_COUNT_CUE, prefix):
        if header_match := FRAME_RATE_HEADER.match(text):
            frame_rate = float(header_match[1].replace(",", "."))
            text = text[header_match.end() :]
        else:
            frame_rate = (
                MPL2_TICKS_PER_SECOND
                if first_cue[0].lstrip().startswith("[")
                else get_frame_rate() or FILM_FRAME_RATE
            )
        return _convert_frame_counted(
            text, frame_rate if FRAME_RATE_RANGE[0] <= frame_rate <= FRAME_RATE_RANGE[1] else FILM_FRAME_RATE
        )
    if "-->" not in prefix and _match_first_cue(TMPLAYER_CUE, prefix):
        return _convert_tmplayer(text)
    return text


def _match_first_cue(pattern: re.Pattern[str], prefix: str) -> re.Match[str] | None:
    """Return the first line of `prefix` that matches `pattern`, if enough of its lines do."""
    lines = list(filter(str.strip, prefix.split("\n")))
    matches = list(filter(None, map(pattern.match, lines)))
    return matches[0] if matches and len(matches) >= MIN_TIMED_LINE_FRACTION * len(lines) else None


def _convert_tmplayer(text: str) -> str:
    """TMPlayer has no end times: a cue lasts `DEFAULT_CUE_SECONDS`, or until the next one starts."""
    cues: list[tuple[int, list[str]]] = []
    for line in text.split("\n"):
        if match := TMPLAYER_CUE.match(line):
            start = (int(match[1]) * 60 + int(match[2])) * 60 + int(match[3])
            line = match[4]
            if not cues or cues[-1][0] != start:
                cues.append((start, []))
        if cues:
            cues[-1][1].append(LINE_START.sub("\n", line))
    blocks = []
    for (start, lines), (next_start, _) in pairwise([*cues, (0, [])]):
        end = next_start if start < next_start < start + DEFAULT_CUE_SECONDS else start + DEFAULT_CUE_SECONDS
        blocks.append(_format_time_line(start, end) + "".join(lines))
    return _join_numbered_blocks(blocks)


def _convert_frame_counted(text: str, frame_rate: float) -> str:
    blocks = []
    for line in filter(str.strip, text.split("\n")):
        if cue_match := FRAME_COUNT_CUE.match(line):
            start = int(cue_match[1]) / frame_rate
            time_line = _format_time_line(
                start, int(cue_match[2]) / frame_rate if cue_match[2] else start + DEFAULT_CUE_SECONDS
            )
            blocks.append(f"{time_line}{LINE_START.sub('\n', cue_match[3])}")
        else:
            blocks.append(f"{INVALID_TIME_LINE}\n{line}" if line.lstrip()[0] in "{[" else line)
    return _join_numbered_blocks(blocks) + text[len(text.rstrip()) :]


def _convert_sami(text: str) -> str:
    """Convert every English paragraph class, or else the largest. A class is a language or a style."""
    _, *parts = SAMI_SYNC.split(text)
    cues_by_class: dict[str, list[tuple[str, str]]] = defaultdict(list)
    class_name = ""
    for start, body in zip(parts[::2], parts[1::2], strict=True):
        unclassed_text, *paragraphs = SAMI_PARAGRAPH.split(body)
        if unclassed_text.strip():
            cues_by_class[class_name].append((start, unclassed_text))
        for declared_class, cue_text in zip(paragraphs[::2], paragraphs[1::2], strict=True):
            class_name = (declared_class or class_name).lower()
            cues_by_class[class_name].append((start, cue_text))
    if not cues_by_class:
        return ""
    english_classes = [
        cues
        for cues in cues_by_class.values()
        if compute_foreign_fraction([cue_text for _, cue_text in cues]) < 0.5
    ]
    cues, *other_classes = sorted(english_classes, key=len, reverse=True) or [
        max(cues_by_class.values(), key=len)
    ]
    if other_classes:
        texts_by_start: dict[str, dict[str, None]] = defaultdict(dict)
        for start, cue_text in chain(cues, *other_classes):
            texts_by_start[start][strip_markup(cue_text)] = None
        cues = [
            (start, "\n".join(texts_by_start[start]))
            for start in sorted(texts_by_start, key=lambda value: int(value or 0))
        ]
    blocks = []
    for (start, cue_text), (next_start, _) in pairwise([*cues, ("", "")]):
        start_seconds, end_seconds = (int(value or 0) / 1000 for value in (start, next_start))
        time_line = (
            _format_time_line(
                start_seconds,
                end_seconds if end_seconds > start_seconds else start_seconds + DEFAULT_CUE_SECONDS,
            )
            if start
            else INVALID_TIME_LINE
        )
        blocks.append(f"{time_line}\n{cue_text}")
    closing_tag = re.search(r"</(?:body|sami)>", text[-FORMAT_PROBE_CHARS:], re.I)
    return _join_numbered_blocks(blocks) + "\n\n" * bool(closing_tag)


def _format_time_line(start: float, end: float) -> str:
    return " --> ".join(SubripFormat.ms_to_timestamp(round(1000 * value)) for value in (start, end))


def _join_numbered_blocks(blocks: list[str]) -> str:
    """Number the blocks. Otherwise a cue's trailing digits would be parsed as the next cue's number."""
    return "\n\n".join(
        f"{number}\n{block}" if "-->" in block else block for number, block in enumerate(blocks, 1)
    )
