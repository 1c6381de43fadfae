import pytest

from classifiers.core.concurrency import map_with_checkpoint
from classifiers.core.errors import ScreeningPaused
from classifiers.core.types import ScreeningStatus, SourceType
from classifiers.dialogue.ocr import OCR_BATCH_SIZE
from classifiers.screening.sources import screen_source
from tests.support.films import PROFANE_LINE, SPANISH_LINES
from tests.support.subtitles import (
    make_cues,
    needs_tesseract,
    write_pgs,
    write_text_subtitles,
    write_video_with_tracks,
    write_vobsub,
)

pytestmark = needs_tesseract

LINES = [
    "I think we should go home now.",
    PROFANE_LINE,
    "Nothing. Where is your mother?",
    "IN THE GARDEN",
]
SECONDS = 17


def screen_bitmap_subtitles(path, **options):
    return screen_source(SourceType.SUBTITLES, path, SECONDS, **options)


def get_recognised_text(result):
    return [(round(cue.start, 1), round(cue.end, 1), cue.text) for cue in result.cues]


@pytest.mark.parametrize("embedded", [False, True], ids=["file", "embedded"])
@pytest.mark.parametrize(
    ("write_subtitles", "name"), [(write_pgs, "film.sup"), (write_vobsub, "film: two.idx")]
)
def test_bitmaps_give_their_text_and_times(tmp_path, write_subtitles, name, embedded):
    path = write_subtitles(tmp_path / name, make_cues(LINES))
    result = screen_bitmap_subtitles(
        write_video_with_tracks(tmp_path / "film.mkv", SECONDS, [(path, {})]) if embedded else path
    )
    assert result.status == ScreeningStatus.WHOLE
    assert get_recognised_text(result) == [(cue.start, cue.end, cue.text) for cue in make_cues(LINES)]
    assert [item.text for item in result.findings] == [PROFANE_LINE]


def test_english_bitmap_track_is_found_among_foreign_tracks(tmp_path):
    spanish = make_cues([*SPANISH_LINES, SPANISH_LINES[1]])
    tracks = [
        (write_text_subtitles(tmp_path / "es.srt", spanish), {"language": "eng"}),
        (write_pgs(tmp_path / "es.sup", spanish), {"language": "eng"}),
        (write_pgs(tmp_path / "en.sup", make_cues(LINES)), {"language": "spa"}),
    ]
    assert [
        cue.text
        for cue in screen_bitmap_subtitles(
            write_video_with_tracks(tmp_path / "film.mkv", SECONDS, tracks)
        ).cues
    ] == LINES


@pytest.mark.parametrize("noise", [0.3, 0.5, 1.0])
def test_illegible_bitmaps_are_never_clean(tmp_path, noise):
    result = screen_bitmap_subtitles(write_pgs(tmp_path / "film.sup", make_cues(LINES), noise=noise))
    assert result.status in (ScreeningStatus.PARTIAL, ScreeningStatus.FOREIGN)
    assert "OCR" in result.problem


def test_truncated_file_keeps_its_findings(tmp_path):
    path = write_pgs(tmp_path / "film.sup", make_cues([*LINES, LINES[0]]))
    path.write_bytes(path.read_bytes()[:-500])
    result = screen_bitmap_subtitles(path)
    assert (result.status, [item.text for item in result.findings]) == (
        ScreeningStatus.PARTIAL,
        [PROFANE_LINE],
    )


def test_vobsub_index_past_the_data_file_is_partial(tmp_path):
    path = write_vobsub(tmp_path / "film.idx", make_cues([*LINES, LINES[0]]))
    bitmaps = path.with_suffix(".sub")
    bitmaps.write_bytes(bitmaps.read_bytes()[: int(path.read_text().split()[-1], 16)])
    assert screen_bitmap_subtitles(path).problem == "it is damaged, or cut short"


def test_missing_file_or_tool_is_named(tmp_path, monkeypatch):
    path = write_vobsub(tmp_path / "film.idx", make_cues(LINES))
    assert "through the .idx" in screen_bitmap_subtitles(path.with_suffix(".sub")).problem
    monkeypatch.setenv("PATH", "")
    assert (
        screen_bitmap_subtitles(path).status,
        "install Tesseract" in screen_bitmap_subtitles(path).problem,
    ) == (ScreeningStatus.FAILED, True)
    path.with_suffix(".sub").unlink()
    assert screen_bitmap_subtitles(path).problem == "its pictures are in film.sub, which is missing"


@pytest.mark.parametrize("name", ["film.sup", "film.idx", "film.mks"])
def test_file_in_another_format_fails(tmp_path, name):
    for item in (name, "film.sub"):
        (tmp_path / item).write_text("<html>Not found</html>")
    assert screen_bitmap_subtitles(tmp_path / name).status == ScreeningStatus.FAILED


def test_paused_screening_resumes_to_the_same_result(tmp_path):
    def pause_screening(fraction):
        if fraction > 0.5:
            raise ScreeningPaused

    path = write_vobsub(tmp_path / "film.idx", make_cues(["Go home."] * OCR_BATCH_SIZE + [PROFANE_LINE]))
    with pytest.raises(ScreeningPaused):
        screen_bitmap_subtitles(path, on_progress=pause_screening, checkpoint_directory=tmp_path / "work")
    assert get_recognised_text(screen_bitmap_subtitles(path, checkpoint_directory=tmp_path / "work"))[
        -2:
    ] == [
        (157, 159.5, "Go home."),
        (161, 163.5, PROFANE_LINE),
    ]


def test_journal_recomputes_only_unsaved_results(tmp_path):
    assert list(map_with_checkpoint(str, range(3), tmp_path, "work")) == ["0", "1", "2"]
    journal = tmp_path / "work.jsonl"
    journal.write_bytes(journal.read_bytes()[:-2])
    for _ in range(2):
        assert list(map_with_checkpoint(lambda item: -item, range(4), tmp_path, "work")) == ["0", "1", -2, -3]
