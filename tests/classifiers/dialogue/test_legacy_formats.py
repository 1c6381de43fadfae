import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.core.errors import UnreadableFileError
from classifiers.core.files import MAX_SUBTITLE_BYTES, MEGABYTE, read_bytes
from classifiers.core.types import Cue, DialogueTrack, ScreeningStatus, SourceType
from classifiers.dialogue.subtitles import MASKED_NOTICE, MAX_CUES, parse_subtitles, read_subtitle_file
from classifiers.screening.sources import screen_source
from tests.support.films import CLEAN_LINES, PROFANE_LINE, SPANISH_LINES, build_srt
from tests.support.subtitles import write_video_with_tracks

EXPECTED = DialogueTrack([Cue(2, 4, "Well, hello. It is 1984"), Cue(6, 8, "Café time.")])
FORMATS = {
    "microdvd": "{1}{1}25.000\n{50}{100}{y:i}Well, hello.|It is 1984\n{150}{200}Café time.\n",
    "mpl2": "[20][40]/Well, hello.|/It is 1984\n[60][80]Café time.\n",
    "subviewer": "[INFORMATION]\n[END INFORMATION]\n\n00:00:02.00,00:00:04.00\nWell, hello.[br]It is 1984\n\n"
    "00:00:06.00,00:00:08.00\nCafé time.\n",
    "sami": "<sami><head><style><!-- P {} --></style></head><body>\n"
    "<SYNC Start=2000><P Class=ENCC>Well, hello.<br>It is 1984\n<SYNC Start=4000><P Class=ENCC>&nbsp;\n"
    '<sync start="6000"><p>Café time.</p></sync>\n<SYNC Start=8000><P Class=ENCC>&nbsp;\n</body></sami>',
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", FORMATS)
def test_legacy_formats_give_the_same_cues(name, encoding):
    assert parse_subtitles(FORMATS[name].replace("\n", "\r\n").encode(encoding)) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "00:00:02:Well, hello.|It is 1984\n00:00:04:\n00:00:06:Café time.",
        "0:00:02=Well, hello.|It is 1984\n0:00:04=\n0:00:06=Café time.\n",
        "00:00:02,1=Well, hello.\n00:00:02,2=It is 1984\n00:00:04,1=\n00:00:06,1=Café time.\n",
    ],
)
def test_tmplayer_cues_end_at_the_next_time_or_after_three_seconds(text):
    track = parse_subtitles(text.encode())
    assert track == DialogueTrack([EXPECTED.cues[0], Cue(6, 9, "Café time.")])
    assert track.cues[0].multiline_text == "Well, hello.\nIt is 1984"


@pytest.mark.parametrize("suffix", [".txt", ".mpl", ".webvtt"])
def test_every_text_suffix_is_parsed(tmp_path, suffix):
    path = tmp_path / f"Film.en{suffix}"
    path.write_text(FORMATS["mpl2"], encoding="utf-8")
    assert screen_source(SourceType.SUBTITLES, path).track == EXPECTED


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", ScreeningStatus.FAILED),
        (
            b"Release notes\n\nDialogue: English\n1:32:10 long\n[1][2] are sources\nEnjoy.\n",
            ScreeningStatus.ABSENT,
        ),
        (b"1\n00:0x:?? --> 00:00:02,000\nHello.\n", ScreeningStatus.FAILED),
        (bytes(range(256)) * 20, ScreeningStatus.FAILED),
    ],
    ids=["empty", "prose", "broken subtitles", "binary"],
)
def test_a_txt_file_of_prose_is_absent_and_a_damaged_one_fails(tmp_path, content, expected):
    (tmp_path / "Film.en.txt").write_bytes(content)
    assert screen_source(SourceType.SUBTITLES, tmp_path / "Film.en.txt").status == expected


def test_sami_file_gives_its_english_class():
    syncs = (
        f"<SYNC Start={number}000><P Class=ESCC>{SPANISH_LINES[1]}<P Class=ENCC>{CLEAN_LINES[number]}"
        for number in range(1, 5)
    )
    track = parse_subtitles(f"<SAMI><BODY>{''.join(syncs)}</BODY></SAMI>".encode())
    assert [cue.text for cue in track.cues] == CLEAN_LINES[1:5]


def test_frame_numbers_use_the_video_frame_rate(tmp_path):
    path = tmp_path / "Film [1].en.sub"
    path.write_text("{240}{}Hello.\n")
    assert read_subtitle_file(path).cues == [Cue(10.01, 13.01, "Hello.")]
    write_video_with_tracks(tmp_path / "Film [1].mkv", 1, frame_rate=30)
    assert read_subtitle_file(path).cues == [Cue(8, 11, "Hello.")]


def test_a_broken_microdvd_line_keeps_its_words():
    track = parse_subtitles(b"{1}{1}25\n{25}{50}One.\n{7x}{99}Two.\n{150}{200}Three.\n")
    assert (len(track.cues), track.damage) == (3, "the times of 1 cue cannot be read")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(list(FORMATS.values())), st.integers(0, 200), st.integers(0, 20), st.text(max_size=8))
def test_damage_gives_cues_or_a_message(text, index, lost, random_bytes):
    try:
        cues = parse_subtitles((text[:index] + random_bytes + text[index + lost :]).encode()).cues
    except UnreadableFileError:
        return
    assert all(0 <= cue.start <= cue.end and cue.text for cue in cues)


@pytest.mark.parametrize("cue", ["00:00:01,000 --> 00:00:02,000\nHi.\n\n", "{1}{20}Hi.\n"])
def test_too_many_cues_are_refused_with_the_limit(cue):
    with pytest.raises(UnreadableFileError, match="limit of 50,000"):
        parse_subtitles((cue * (MAX_CUES + 1)).encode())


@pytest.mark.parametrize(
    ("source_type", "name", "limit"), [(SourceType.SUBTITLES, "a.srt", 50), (SourceType.REVIEWS, "a.csv", 32)]
)
def test_oversized_file_is_rejected_with_the_limit(tmp_path, source_type, name, limit):
    with (tmp_path / name).open("wb") as file:
        file.truncate(MAX_SUBTITLE_BYTES + 1)
    assert screen_source(source_type, tmp_path / name).problem == f"the file is over the limit of {limit} MB"


def test_archive_is_not_decompressed_past_the_limit(tmp_path):
    (tmp_path / "reviews.gz").write_bytes(gzip.compress(bytes(3 * MEGABYTE)))
    with pytest.raises(UnreadableFileError, match="unpacked, the file is over the limit of 1 MB"):
        read_bytes(tmp_path / "reviews.gz", MEGABYTE)


@pytest.mark.parametrize(
    ("name", "first", "status"),
    [
        ("renamed.en.srt", MASKED_NOTICE, ScreeningStatus.ABSENT),
        ("Film.commentary.en.srt", "Hello.", ScreeningStatus.BLANK),
        ("Commentary (2008).en.srt", "Hello.", ScreeningStatus.WHOLE),
    ],
)
def test_masked_subtitles_and_commentaries_are_not_the_dialogue(tmp_path, name, first, status):
    (tmp_path / name).write_text(f"0\n00:00:00,000 --> 00:00:02,000\n{first}\n\n{build_srt(CLEAN_LINES)}")
    assert screen_source(SourceType.SUBTITLES, tmp_path / name).status == status


@pytest.mark.parametrize(
    ("encoding", "line", "status"),
    [
        ("cp1251", "Я не знаю, где вокзал.", ScreeningStatus.FOREIGN),
        ("cp1250", "Nie wiem, gdzie są twoje książki.", ScreeningStatus.FOREIGN),
        ("cp1253", "Δεν ξέρω πού είναι ο σταθμός.", ScreeningStatus.FOREIGN),
        ("cp1256", "لا أعرف أين المحطة", ScreeningStatus.FOREIGN),
        ("gbk", "我不知道车站在哪里", ScreeningStatus.FOREIGN),
        ("shift_jis", "駅がどこにあるか分かりません", ScreeningStatus.FOREIGN),
        ("euc_kr", "역이 어디인지 몰라요", ScreeningStatus.FOREIGN),
        ("gbk", "我不知道车站在哪里\nI do not know where the station is.", ScreeningStatus.WHOLE),
        ("mac_roman", "I don’t know where the café is…", ScreeningStatus.WHOLE),
    ],
)
def test_a_code_page_never_hides_the_language(tmp_path, encoding, line, status):
    (tmp_path / "film.srt").write_bytes(build_srt([line], [PROFANE_LINE]).encode(encoding))
    result = screen_source(SourceType.SUBTITLES, tmp_path / "film.srt")
    assert (result.status, PROFANE_LINE in [item.text for item in result.findings]) == (status, True)


@pytest.mark.parametrize("convert_case", [str.lower, str.upper])
def test_a_track_dense_in_film_making_terms_is_a_commentary(tmp_path, convert_case):
    remarks = ["Our camera missed the actor in that scene, so the director shot it again."] * 80
    (tmp_path / "film.srt").write_text(convert_case(build_srt(CLEAN_LINES, remarks)))
    assert "commentary" in screen_source(SourceType.SUBTITLES, tmp_path / "film.srt").problem
