"""The `screen` command."""

import json

import pytest
from django.core.management import CommandError

from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    SAMPLE_DIRECTORY,
    SAMPLE_TRAILER,
    SPANISH_LINES,
    build_nfo,
    build_srt,
    make_clean_film,
    make_film_directory,
)


def test_clean_film_is_recommended_with_its_rules_and_reason(run_screen, tmp_path):
    film = run_screen(make_clean_film(tmp_path))
    assert (film["status"], film["verdict"], film["problems"]) == ("screened", "recommended", [])
    assert film["fuzzy"] <= 50
    assert film["rules"][0]["rule"] == "non-violent and non-offensive"
    assert film["reason"].startswith("Within the limits")
    assert film["genres"] == ["Animation", "Family"]
    for category, (low, high) in film["ranges"].items():
        assert low <= film["levels"][category] <= high


def test_strong_profanity_withholds_the_film_from_a_child_but_not_an_adult(run_screen, tmp_path):
    directory = make_clean_film(tmp_path, extra=[PROFANE_LINE])
    film = run_screen(directory)
    assert (film["verdict"], film["unsure"]) == ("not_recommended", False)
    assert film["reason"].startswith("Language")
    (cue,) = [entry for entry in film["evidence"] if entry["label"] == "offensive"]
    assert (cue["source"], cue["start"], cue["end"], cue["text"]) == ("subtitles", 530, 533, PROFANE_LINE)
    assert run_screen(directory, "--profile", "adult")["verdict"] == "recommended"
    assert run_screen(directory, "--limits", "violence=6")["verdict"] == "recommended"


@pytest.mark.parametrize(
    ("certificate", "displayed_certificate"),
    [("PG-13", "PG-13"), ("Rated R", "R"), ("GB:15", "15 (GB)"), ("FSK 12", "12 (DE)")],
)
def test_a_certificate_above_the_ceiling_is_never_recommended(
    run_screen, tmp_path, certificate, displayed_certificate
):
    film = run_screen(make_clean_film(tmp_path, certificate=certificate), "--limits", "certificate=PG")
    assert (film["verdict"], film["unsure"]) == ("not_recommended", False)
    assert film["fuzzy"] > 50
    assert film["reason"].startswith(f"It is rated {displayed_certificate},")


def test_damaged_subtitles_keep_their_findings_and_never_count_as_clean(run_screen, tmp_path):
    def build_truncated_files(text):
        return {"film.srt": text[: text.index("-->", len(text) // 3)], "movie.nfo": build_nfo()}

    clean = run_screen(
        make_film_directory(tmp_path, "A (2020)", build_truncated_files(build_srt(CLEAN_LINES))),
        "--limits",
        "violence=9",
    )
    assert (clean["status"], clean["verdict"], clean["unsure"]) == ("partial", "not_recommended", True)
    assert clean["problems"][0].startswith("film.srt: ")
    profane = run_screen(
        make_film_directory(
            tmp_path, "B (2020)", build_truncated_files(build_srt(CLEAN_LINES, [PROFANE_LINE]))
        )
    )
    assert PROFANE_LINE in [entry.get("text") for entry in profane["evidence"]]


def test_trailer_alone_gives_levels_but_no_recommendation(run_screen):
    film = run_screen(SAMPLE_TRAILER)
    assert (film["status"], film["verdict"], film["calibrated"]) == ("screened", "not_recommended", False)
    assert set(film["levels"]) == {"violence", "language", "fright", "sex", "substances"}


@pytest.mark.parametrize("files", [{}, {"film.en.srt": build_srt(SPANISH_LINES)}], ids=["empty", "foreign"])
def test_film_without_sources_is_unscreened_with_null_scores(run_screen, tmp_path, files):
    film = run_screen(make_film_directory(tmp_path, "A (2020)", files))
    assert (film["status"], film["verdict"]) == ("unscreened", "unscreened")
    assert film["levels"] is film["ranges"] is film["fuzzy"] is None
    assert set(film["scores"].values()) == {None}
    assert len(film["problems"]) == len(files)


def test_redundant_tracks_are_not_problems(run_screen, tmp_path):
    directory = make_clean_film(tmp_path)
    (directory / "film.es.srt").write_text(build_srt(SPANISH_LINES))
    (directory / "film.forced.en.srt").write_text(
        "1\n00:10:00,000 --> 00:10:02,000\nWelcome to our village.\n"
    )
    film = run_screen(directory)
    assert (film["status"], film["problems"], film["verdict"]) == ("screened", [], "recommended")


def test_paper_gives_each_pair_of_scores_whose_source_exists(run_screen, tmp_path):
    profane = "text\nThis fucking film is a piece of shit.\n"
    directory = make_film_directory(
        tmp_path, "A (2020)", {"trailer.mp4": SAMPLE_TRAILER.read_bytes(), "reviews.csv": profane}
    )
    both, trailer, reviews = (
        run_screen(path, "--rules", "paper")
        for path in (directory, SAMPLE_TRAILER, directory / "reviews.csv")
    )
    assert (both["verdict"], both["rules"][0]["rule"]) == ("recommended", "offensive and non-violent")
    assert trailer["scores"] == both["scores"] | {"offensive": None, "non_offensive": None}
    assert reviews["scores"] == both["scores"] | {"violence": None, "non_violence": None}
    assert reviews["verdict"] == "unscreened"


@pytest.mark.parametrize("rules", ["household", "paper"])
def test_truncated_nonviolent_trailer_is_not_recommended(run_screen, tmp_path, rules):
    video = SAMPLE_TRAILER.read_bytes()
    (tmp_path / "cut.mp4").write_bytes(video[: len(video) // 2])
    film = run_screen(tmp_path / "cut.mp4", "--rules", rules, "--limits", "violence=9")
    assert (film["status"], film["verdict"], film["unsure"]) == ("partial", "not_recommended", True)
    assert film["problems"][0].startswith("cut.mp4: ")


@pytest.mark.parametrize("limits", ["violense=4", "violence=11", "certificate=Banana", ""])
def test_invalid_limits_are_rejected_with_the_valid_forms(run_screen, limits):
    with pytest.raises(CommandError, match="violence=4,language=3"):
        run_screen(SAMPLE_TRAILER, "--limits", limits)


def test_the_sample_has_a_film_that_is_recommended_to_a_child(run_screen):
    film = run_screen(SAMPLE_DIRECTORY / "The Lantern Garden (2027)")
    assert (film["status"], film["verdict"]) == ("screened", "recommended")


def test_summary_lists_the_verdict_and_findings(run_command):
    output = run_command("screen", SAMPLE_DIRECTORY / "Rough Crossing (2027)")
    assert "not recommended" in output
    assert "offensive (subtitles)" in output


def test_invalid_files_are_reported_while_others_continue_and_nothing_is_stored(install, tmp_path):
    invalid = make_film_directory(
        tmp_path, "bad", {"empty.mp4": "", "page.mp4": "<!DOCTYPE html><html></html>", "a.pdf": "a"}
    )
    paths = [
        invalid / "empty.mp4",
        invalid / "page.mp4",
        invalid / "a.pdf",
        invalid / "absent.srt",
        make_clean_film(tmp_path),
    ]
    result = install.run_command("screen", "--json", *paths)
    films = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 1
    assert [film["path"] for film in films] == list(map(str, paths))
    assert [film["status"] for film in films] == ["failed"] * 4 + ["screened"]
    for film, path, cause in zip(
        films, paths, ["empty", "web page", "not a film", "no such file"], strict=False
    ):
        assert path.name in film["problems"][0]
        assert cause in film["problems"][0].rpartition(path.name)[2]
    assert "Traceback" not in result.stderr
    assert not install.data_dir.exists()


def test_missing_weights_abort_with_instructions(install, tmp_path):
    result = install.run_command("screen", make_clean_film(tmp_path), MATINEE_WEIGHTS_DIR=str(tmp_path))
    assert (result.returncode, result.stdout) == (1, "")
    assert str(tmp_path) in result.stderr
    assert "matinee train" in result.stderr
    assert "Traceback" not in result.stderr


def test_one_part_of_a_film_is_not_recommended(run_screen, tmp_path):
    film = run_screen(
        make_film_directory(
            tmp_path, "A (2020)", {"A-cd1.en.srt": build_srt(CLEAN_LINES), "movie.nfo": build_nfo()}
        )
    )
    assert (film["status"], film["verdict"]) == ("partial", "not_recommended")
