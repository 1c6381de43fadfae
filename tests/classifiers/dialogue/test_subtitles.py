import contextlib
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.errors import UnreadableFileError
from classifiers.core.types import Cue, DialogueTrack
from classifiers.dialogue.subtitles import parse_subtitles

EXPECTED = DialogueTrack([Cue(1.5, 3.0, "It’s late, Zoë. Go home."), Cue(64.0, 65.25, "Fish & chips?")])
SRT = """1
00:00:01,500 --> 00:00:03,000
{\\an8}<i>It’s late, Zoë.</i>
<font color="#ffff00">Go home.</font>

2
00:01:04,000 --> 00:01:05,250 X1:40 X2:600
Fish & chips?
"""
VTT = """WEBVTT

NOTE made for a test

opening
00:01.500 --> 00:03.000 line:0 align:start
<v Ann>It’s <00:02.000>late, <00:02.500><c.loud>Zoë</c>.
Go home.

NOTE not dialogue

closing
00:01:04.000 --> 00:01:05.250
Fish &amp; chips?
"""
ASS = """[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:01:04.00,0:01:05.25,Default,,0,0,0,,Fish & chips?
Comment: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,not dialogue
Dialogue: 0,0:00:00.00,0:00:01.00,Default,,0,0,0,,{\\p1}m 0 0 l 10 10{\\p0}
Dialogue: 0,0:00:01.50,0:00:03.00,Default,,0,0,0,,{\\i1}It’s late, Zoë.\\NGo home.
"""


def make_srt_blocks(count=50):
    return [
        f"{number}\n00:{number:02d}:00,000 --> 00:{number:02d}:02,000\nThis is line {number}.\n\n"
        for number in range(1, count + 1)
    ]


LONG = "".join(make_srt_blocks()).encode()


@pytest.mark.parametrize("text", [SRT, VTT, ASS], ids=["srt", "vtt", "ass"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_each_format_gives_the_same_cues(text, encoding, line_end):
    assert parse_subtitles(text.replace("\n", line_end).encode(encoding)) == EXPECTED


@pytest.mark.parametrize(
    "times",
    ["0:0:1.5 -> 0:0:3", "00:00:01:500-->00:00:03:000", "00: 00: 01,500 –> 00: 00: 03,000"],
)
def test_loosely_typed_times_are_read(times):
    assert parse_subtitles(SRT.replace("00:00:01,500 --> 00:00:03,000", times).encode()) == EXPECTED


def test_ass_follows_its_format_line():
    text = "[Events]\nFormat: Start, End, Text\nDialogue: 0:00:01.00,0:00:02.00,Well, hello.\n"
    assert parse_subtitles(text.encode()) == DialogueTrack([Cue(1, 2, "Well, hello.")])


@pytest.mark.parametrize(("written", "parsed"), [("\u041dell\u043e", "Hello"), ("DVD сломан", "DVD сломан")])
def test_homoglyphs_become_latin_only_in_latin_text(written, parsed):
    assert parse_subtitles(f"1\n00:00:01,000 --> 00:00:02,000\n{written}\n".encode()).cues[0].text == parsed


@pytest.mark.parametrize("text", [SRT, VTT, ASS], ids=["srt", "vtt", "ass"])
@pytest.mark.parametrize(
    "line",
    [
        "<Get out of here>",
        "< I feel good >",
        "<i am tired>",
        "<a big mess>",
        "{SCREAMS}",
        "{Al: go away}",
        "2 < 3 > 1",
    ],
)
def test_brackets_that_are_not_tags_keep_their_dialogue(text, line):
    assert parse_subtitles(text.replace("Go home.", line).encode()).cues[0].text == f"It’s late, Zoë. {line}"


@pytest.mark.parametrize("text", [SRT, VTT, ASS], ids=["srt", "vtt", "ass"])
def test_line_breaks_are_kept(text):
    assert parse_subtitles(text.encode()).cues[0].multiline_text == "It’s late, Zoë.\nGo home."


@pytest.mark.parametrize(
    "text",
    [
        "1\n00:00:01,000 --> 00:00:02,000 X1:40 X2:600 Go\nhome.\n",
        "WEBVTT\n\n00:01.000 --> 00:02.000 align:start Go\nhome.\n",
        "WEBVTT\n\n00:01.000 --> 00:02.000\nGo\n\nhome.\n",
        "[Events]\nDialogue: 0,0:0:1.00,0:0:2.0,Default,,0,0,0,,Go home.\n",
        "[Events]\ndialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,Go\nhome.\n",
        "[Events]\nDialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{\\p1}m 0 0 l 9 9{\\p0}Go home.\n",
        "<SAMI><SYNC Start=1000><P Class=A>Go<P Class=B>home.<SYNC Start=2000><P Class=A>&nbsp;</SAMI>",
    ],
    ids=[
        "srt settings",
        "vtt settings",
        "vtt blank line",
        "ass times",
        "ass wrap",
        "ass drawing",
        "sami classes",
    ],
)
def test_irregular_layouts_lose_no_dialogue(text):
    assert parse_subtitles(text.encode()) == DialogueTrack([Cue(1, 2, "Go home.")])


def test_unclosed_tags_are_kept_as_text():
    [cue] = parse_subtitles(("1\n00:00:01,000 --> 00:00:02,000\n" + "{\\i1" * 70_000).encode()).cues
    assert len(cue.text) == 280_000


def test_a_last_cue_that_is_a_number_is_kept():
    assert parse_subtitles(b"1\n00:00:01,000 --> 00:00:02,000\n1984\n") == DialogueTrack([Cue(1, 2, "1984")])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html><body>Not found</body></html>", "HTML"),
        (random.Random(1).randbytes(5000), "binary"),
        (b"Just a note.\n", "no SRT, .* cue"),
        (b"WEBVTT\n\n", "no SRT, .* cue"),
    ],
    ids=["empty", "html", "binary", "prose", "header"],
)
def test_a_file_without_cues_is_refused_with_the_cause(content, cause):
    with pytest.raises(UnreadableFileError, match=cause):
        parse_subtitles(content)


@pytest.mark.parametrize(
    "remaining", ["41", "41\n00:4", "41\n00:41:00,000 --> 00:4", make_srt_blocks()[40][:-10]]
)
def test_file_truncated_mid_cue_keeps_earlier_cues(remaining):
    track = parse_subtitles(("".join(make_srt_blocks(40)) + remaining).encode())
    assert track.cues[:40] == parse_subtitles(LONG).cues[:40]
    assert "cut off" in track.damage


@pytest.mark.parametrize("ending", ["Here is the", "Well,", "Here is a wheelba"])
def test_file_truncated_mid_sentence_is_damaged(ending):
    text = LONG.decode().replace("line 7", "a wheelbarrow") + f"51\n00:51:00,000 --> 00:51:01,000\n{ending}"
    assert "cut off" in parse_subtitles(text.encode()).damage


@pytest.mark.parametrize(
    "random_bytes", [b"\0" * 900, random.Random(2).randbytes(900)], ids=["nuls", "random"]
)
def test_cues_around_corrupt_data_are_retained(random_bytes):
    track = parse_subtitles(LONG[:1000] + random_bytes + LONG[1000:])
    assert len(set(track.cues) & set(parse_subtitles(LONG).cues)) >= 48
    assert "garbage" in track.damage


@pytest.mark.parametrize(
    ("text", "good", "bad"),
    [(SRT, "00:01:04,000", "00:0x:??"), (ASS, "0:01:04.00", "soon")],
    ids=["srt", "ass"],
)
def test_a_cue_with_broken_times_keeps_its_text(text, good, bad):
    track = parse_subtitles(text.replace(good, bad).encode())
    assert {cue.text for cue in track.cues} == {cue.text for cue in EXPECTED.cues}
    assert track.damage


def test_a_run_of_missing_cues_is_damage():
    assert (
        parse_subtitles("".join(make_srt_blocks()[:10] + make_srt_blocks()[40:]).encode()).damage
        == "cues 11 to 40 are missing"
    )


def test_a_jump_in_cue_numbers_without_a_gap_in_time_is_not_damage():
    assert parse_subtitles(LONG.replace(b"\n\n30\n", b"\n\n300\n")).damage == ""


@pytest.mark.parametrize(
    "content",
    [
        LONG.rstrip(),
        LONG.replace(b"This", b"\x0e This"),
        LONG + b"51\n00:51:00,000 --> 00:51:01,000\nSync by Al",
        LONG + b"51\n00:51:00,000 --> 00:51:01,000\nSee you soon",
        LONG + b"51\n00:51:00,000 --> 00:51:01,000",
        LONG + b"51\n00:51:00,000 --> 00:51:01,000\n\n52\n00:52:00,000 --> 00:52:01,000\n",
    ],
    ids=["no line end", "caption notes", "credit", "no full stop", "empty cue", "empty cues"],
)
def test_harmless_irregularities_are_not_damage(content):
    assert parse_subtitles(content).damage == ""


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.sampled_from([SRT, VTT, ASS]), st.integers(0, 400), st.integers(0, 40), st.binary(max_size=12))
def test_any_corruption_gives_valid_cues_or_a_clear_error(text, index, lost, random_bytes):
    data = text.encode()
    with contextlib.suppress(UnreadableFileError):
        cues = parse_subtitles(data[:index] + random_bytes + data[index + lost :]).cues
        assert cues
        assert all(cue.text and 0 <= cue.start <= cue.end for cue in cues)
