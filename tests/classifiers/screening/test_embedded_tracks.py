import av
import pytest
from av.stream import Disposition

from classifiers.core.types import MISSING_TOOL_FLAG, UNREADABLE_FLAG, Cue, ScreeningStatus, SourceType
from classifiers.dialogue.subtitles import MASKED_NOTICE
from classifiers.media.demuxer import Demuxer
from classifiers.screening.embedded_tracks import read_embedded_tracks
from classifiers.screening.sources import screen_source
from tests.support.films import CLEAN_LINES, PROFANE_LINE, SAMPLE_TRAILER, SPANISH_LINES
from tests.support.subtitles import (
    make_cues,
    needs_tesseract,
    write_mov_text_video,
    write_pgs,
    write_text_subtitles,
    write_video_with_tracks,
)

SECONDS = 240
LINES = 58
PLAIN = [*(CLEAN_LINES * LINES)[: LINES - 1], PROFANE_LINE]
TRACKS = {
    "plain": PLAIN,
    "captioned": ["[door creaks]", *PLAIN[1:]],
    "toned down": ["[door creaks]", "[bell rings]", *PLAIN[2:-1], "What on earth are you doing?"],
    "for tv": ["[door creaks]", *PLAIN[1:-1], "What the hell are you doing?"],
    "spanish": (SPANISH_LINES * LINES)[:LINES],
    "signs": ["Welcome to our village."],
    "commentary": ["We shot this scene with the actors in one day."] * LINES,
    "upper-case commentary": ["WE SHOT THIS SCENE WITH THE ACTORS IN ONE DAY."] * LINES,
    "masked": [MASKED_NOTICE, *PLAIN[1:-1], "What the are you doing?"],
}
ENGLISH = {"language": "eng"}


@pytest.fixture
def film(tmp_path):
    def write_tracks(*tracks, suffix=".srt"):
        files = [
            (write_text_subtitles(tmp_path / f"{name}{suffix}", make_cues(TRACKS[name])), tags)
            for name, tags in tracks
        ]
        return write_video_with_tracks(tmp_path / "film.mkv", SECONDS, files)

    return write_tracks


def screen_embedded_subtitles(path):
    return screen_source(SourceType.SUBTITLES, path, SECONDS)


@pytest.mark.parametrize("suffix", [".srt", ".ass", ".vtt"])
def test_a_text_track_keeps_bracketed_dialogue_and_line_breaks(tmp_path, suffix):
    contents = {
        ".srt": "1\n00:00:01,000 --> 00:00:02,000\n<i><Get out></i>\n{right now}\n",
        ".vtt": "WEBVTT\n\n00:01.000 --> 00:02.000\n<v Al><Get out>\n{right now}\n",
        ".ass": "[Script Info]\nScriptType: v4.00+\n\n[Events]\n"
        "Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{\\i1}<Get out>\\N{right now}\n",
    }
    path = tmp_path / f"track{suffix}"
    path.write_text(contents[suffix])
    [cue] = read_embedded_tracks(write_video_with_tracks(tmp_path / "film.mkv", 3, [(path, ENGLISH)])).cues
    assert cue.multiline_text == "<Get out>\n{right now}"


@pytest.mark.parametrize("suffix", [".srt", ".ass", ".vtt"])
def test_text_track_parses_like_its_source_file(film, suffix):
    result = screen_embedded_subtitles(film(("plain", ENGLISH), suffix=suffix))
    assert (result.status, list(result.cues)) == (ScreeningStatus.WHOLE, make_cues(PLAIN))
    assert [item.text for item in result.findings if item.label == "offensive"] == [PROFANE_LINE]


@pytest.mark.parametrize(
    ("tracks", "expected_track"),
    [
        ([("spanish", ENGLISH), ("plain", {"language": "spa"})], "plain"),
        ([("signs", ENGLISH), ("spanish", {}), ("plain", {})], "plain"),
        ([("captioned", ENGLISH | {"disposition": Disposition.forced}), ("plain", {})], "plain"),
        ([("captioned", ENGLISH | {"title": "Director's Commentary"}), ("plain", {})], "plain"),
        ([("commentary", ENGLISH), ("toned down", {})], "toned down"),
        ([("plain", ENGLISH), ("captioned", ENGLISH)], "captioned"),
        ([("toned down", ENGLISH | {"title": "SDH"}), ("plain", ENGLISH)], "plain"),
        ([("for tv", ENGLISH), ("plain", ENGLISH)], "plain"),
        ([("masked", ENGLISH), ("toned down", {})], "toned down"),
        ([("plain", {"title": "English (no commentary)"})], "plain"),
        ([("spanish", {"language": "spa"}), ("plain", {"language": "fre"})], "plain"),
    ],
    ids=[
        "wrong tags",
        "no tags",
        "forced",
        "commentary",
        "untagged commentary",
        "sdh",
        "censored",
        "softened",
        "masked",
        "no commentary",
        "only foreign tags",
    ],
)
def test_the_english_dialogue_is_chosen(film, tracks, expected_track):
    result = screen_embedded_subtitles(film(*tracks))
    assert (result.status, list(result.cues)) == (ScreeningStatus.WHOLE, make_cues(TRACKS[expected_track]))


@pytest.mark.parametrize(
    ("track", "status", "problem"),
    [
        (("spanish", ENGLISH), ScreeningStatus.FOREIGN, "not in English"),
        (("plain", {"title": "English (Forced)"}), ScreeningStatus.PARTIAL, "a forced track"),
        (("signs", ENGLISH), ScreeningStatus.PARTIAL, "stop at 0:00:04"),
        (("commentary", ENGLISH), ScreeningStatus.PARTIAL, "like a commentary"),
        (("upper-case commentary", ENGLISH), ScreeningStatus.PARTIAL, "like a commentary"),
        (("plain", {"disposition": Disposition.comment}), ScreeningStatus.ABSENT, "no subtitle track"),
        (("masked", ENGLISH), ScreeningStatus.ABSENT, "no subtitle track"),
    ],
)
def test_a_track_that_is_not_the_dialogue_is_never_whole(film, track, status, problem):
    result = screen_embedded_subtitles(film(track))
    assert result.status == status
    assert problem in result.problem


def test_a_clean_track_cannot_hide_the_strong_words_of_a_partial_one(film):
    result = screen_embedded_subtitles(
        film(("toned down", ENGLISH), ("plain", {"disposition": Disposition.forced}))
    )
    assert (result.status, [item.text for item in result.findings]) == (
        ScreeningStatus.PARTIAL,
        [PROFANE_LINE],
    )


def test_video_truncated_after_its_last_cue_is_partial(film):
    path = film(("plain", ENGLISH))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 4 // 5])
    result = screen_embedded_subtitles(path)
    assert result.status == ScreeningStatus.PARTIAL
    assert "cut short" in result.problem


def test_matroska_subtitle_file_is_whole_unless_truncated(film, tmp_path):
    path = tmp_path / "film.mks"
    with av.open(film(("plain", ENGLISH))) as source, av.open(path, "w", "matroska") as copy:
        track = copy.add_stream_from_template(source.streams.subtitles[0])
        for packet in source.demux(subtitles=0):
            if packet.size:
                packet.stream = track
                copy.mux(packet)
    assert (screen_embedded_subtitles(path).status, list(screen_embedded_subtitles(path).cues)) == (
        ScreeningStatus.WHOLE,
        make_cues(PLAIN),
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "cut short" in screen_embedded_subtitles(path).problem


def test_a_file_with_no_track_or_no_video_is_neither_evidence_nor_a_problem(tmp_path):
    (tmp_path / "broken.mkv").write_text("Not a video.")
    for path in (SAMPLE_TRAILER, tmp_path / "broken.mkv"):
        assert screen_embedded_subtitles(path).status == ScreeningStatus.ABSENT


def test_a_foreign_track_is_read_when_there_is_no_other(film):
    assert read_embedded_tracks(film(("spanish", {}))).cues[0] == Cue(1, 3.5, SPANISH_LINES[0])


@pytest.fixture
def demuxed_packets(monkeypatch):
    packets = []
    demux = Demuxer.read_packets

    def record_packets(*arguments):
        for packet in demux(*arguments):
            packets.append(packet.stream.type)
            yield packet

    monkeypatch.setattr(Demuxer, "read_packets", record_packets)
    return packets


def test_a_video_with_only_a_commentary_is_not_demuxed(film, demuxed_packets):
    assert read_embedded_tracks(film(("plain", {"title": "Commentary"}))) is None
    assert not demuxed_packets


def test_a_video_with_only_foreign_tracks_is_only_sampled(tmp_path, demuxed_packets):
    spanish = write_text_subtitles(tmp_path / "es.srt", make_cues((SPANISH_LINES * 300)[:300]))
    assert (
        screen_embedded_subtitles(
            write_video_with_tracks(tmp_path / "film.mkv", 1200, [(spanish, {"language": "spa"})])
        ).status
        == ScreeningStatus.FOREIGN
    )
    assert demuxed_packets.count("video") < 300


def test_an_mp4s_video_is_skipped_unless_the_file_is_truncated(tmp_path, demuxed_packets):
    path = write_mov_text_video(tmp_path / "film.mp4", SECONDS, make_cues(PLAIN))
    result = screen_embedded_subtitles(path)
    assert (result.status, result.track.length) == (ScreeningStatus.WHOLE, pytest.approx(SECONDS, abs=1))
    assert [cue.text for cue in result.cues] == PLAIN
    assert demuxed_packets.count("video") < 10  # FFmpeg buffers what it probed.
    path.write_bytes(path.read_bytes()[:-500])
    assert "cut short" in screen_embedded_subtitles(path).problem


@pytest.mark.parametrize(
    ("other_tracks", "language", "status"),
    [
        ([], "eng", ScreeningStatus.FAILED),
        ([("spanish", {})], "und", ScreeningStatus.FAILED),
        ([("plain", ENGLISH)], "eng", ScreeningStatus.PARTIAL),
        ([("plain", ENGLISH)], "spa", ScreeningStatus.WHOLE),
    ],
)
def test_an_undecodable_track_is_damage_unless_it_is_foreign(film, tmp_path, other_tracks, language, status):
    path = film(("signs", {"language": language}), *other_tracks)
    path.write_bytes(path.read_bytes().replace(b"S_TEXT/UTF8", b"S_TEXT/NONE", 1))
    result = screen_embedded_subtitles(path)
    assert result.status == status
    assert (
        ("cannot be decoded" in result.problem)
        == (UNREADABLE_FLAG in result.features)
        == (status != ScreeningStatus.WHOLE)
    )


@needs_tesseract
def test_clean_text_track_does_not_hide_a_bitmap_track(tmp_path, monkeypatch):
    tracks = [
        (write_text_subtitles(tmp_path / "en.srt", make_cues([*PLAIN[:-1], "Damn you."])), ENGLISH),
        (write_pgs(tmp_path / "en.sup", make_cues([PROFANE_LINE])), ENGLISH),
    ]
    path = write_video_with_tracks(tmp_path / "film.mkv", SECONDS, tracks)
    assert {PROFANE_LINE, "Damn you."} <= {cue.text for cue in screen_embedded_subtitles(path).cues}
    monkeypatch.setenv("PATH", "")
    result = screen_embedded_subtitles(path)
    assert (result.status, MISSING_TOOL_FLAG in result.features) == (ScreeningStatus.PARTIAL, True)
    assert result.cues[-1].text == "Damn you."
