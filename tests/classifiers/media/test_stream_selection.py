import av
import numpy as np
import pytest
from av.stream import Disposition

from classifiers.media.container import select_audio_stream
from classifiers.media.decoder import VideoReader
from classifiers.media.demuxer import SPEECH_SAMPLE_RATE
from tests.support.subtitles import write_video_streams, write_video_with_tracks

DEFAULT = {"disposition": Disposition.default}
ENGLISH = {"language": "eng"}


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize(
    ("streams", "expected_width"),
    [
        ([(32, DEFAULT), (64, {})], 32),
        ([(64, {}), (32, DEFAULT)], 32),
        ([(32, {}), (64, {})], 32),
        ([(64, DEFAULT | {"is_cover": True}), (32, {})], 32),
        ([(64, DEFAULT | {"title": "Video commentary"}), (32, {})], 32),
    ],
)
def test_the_video_stream_that_a_player_shows_is_decoded(tmp_path, suffix, streams, expected_width):
    with VideoReader(write_video_streams(tmp_path / f"film{suffix}", streams)) as video:
        assert video.pixel_count == expected_width**2
        assert len(list(video.decode_frames())) == 10


def select_audio_index(directory, *all_tags):
    path = write_video_with_tracks(
        directory / "film.mkv", 1, audio_tracks=[(np.zeros(SPEECH_SAMPLE_RATE), tags) for tags in all_tags]
    )
    with av.open(path) as container:
        return select_audio_stream(container).index - 1


@pytest.mark.parametrize(
    "tags",
    [
        *(
            {"title": title}
            for title in ("Director and cast", "Cast & Crew", "With the director", "COMMENTARY")
        ),
        *(
            {"title": title}
            for title in ("Film historian", "Audiokommentar", "Audio Description", "Isolated score")
        ),
        *(
            {"disposition": Disposition.default | flag}
            for flag in (Disposition.comment, Disposition.visual_impaired)
        ),
    ],
    ids=str,
)
def test_audio_that_is_not_the_films_own_is_avoided(tmp_path, tags):
    assert select_audio_index(tmp_path, DEFAULT | ENGLISH | tags, {}) == 1


@pytest.mark.parametrize(
    "title",
    [
        *(
            "English DTS (no commentary)",
            "Without director's commentary",
            "Commentary-free",
            "No audio description",
        ),
        *("Director's Cut 5.1", "Cast Away (2000)", "The Producers DTS", "Broadcast mix"),
    ],
)
def test_the_default_audio_is_selected_whatever_else_its_title_says(tmp_path, title):
    assert select_audio_index(tmp_path, ENGLISH, DEFAULT | {"title": title}) == 1


def test_english_audio_is_selected_without_a_default(tmp_path):
    assert select_audio_index(tmp_path, {"language": "spa"}, {}, ENGLISH) == 2
