"""The `import_library` command."""

import os
import shutil

import pytest
from django.core.management import CommandError

from recommender.models import Film, FindingRecord, Job, Override, Source, UserFeedback
from tests.support.clients import get_listed_titles
from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    build_nfo,
    build_srt,
    make_clean_film,
    make_film_directory,
)

pytestmark = pytest.mark.django_db


def get_owned_films():
    return Film.objects.exclude(directory=None)


def test_import_reports_counts_and_does_not_screen(run_command, library):
    make_clean_film(library, "A (2020)")
    changing = make_clean_film(library, "B (2020)")
    make_film_directory(library, "Holiday photos", {})
    make_film_directory(library, "C (2020)", {".ignore": ""})
    make_film_directory(library, os.fsdecode(b"Caf\xe9 (2020)"), {})
    (library / "Loose (2020).mkv").touch()
    first = run_command("import_library", library)
    assert "3 added, 0 changed, 0 unchanged, 3 skipped" in first
    for reason in ("Holiday photos: it is not named", ".ignore", "not valid text"):
        assert reason in first
    assert not Source.objects.exclude(status="").exists()
    (changing / "film.en.srt").write_text("changed")
    assert "0 added, 1 changed, 2 unchanged" in run_command("import_library", library)


def test_a_missing_library_is_refused(run_command, tmp_path):
    with pytest.raises(CommandError, match="No such file"):
        run_command("import_library", tmp_path / "absent")


def test_directory_matches_only_by_id_or_exact_title_and_year(run_command, library):
    by_id, by_title = Film.objects.filter(is_in_catalogue=True, title__regex=r"^[A-Z][a-z]+ [A-Z][a-z]+$")[:2]
    make_film_directory(library, f"Another name ({by_id.year}) [imdbid-{by_id.imdb_id}]", {})
    make_film_directory(library, f"{by_title.title.upper()} ({by_title.year})", {})
    make_film_directory(library, f"{by_title.title} 2 ({by_title.year})", {})
    make_film_directory(library, f"{by_title.title} (2099)", {})
    run_command("import_library", library)
    assert set(get_owned_films().filter(is_in_catalogue=True)) == {by_id, by_title}
    assert get_owned_films().count() == 4


def test_a_corrected_id_moves_the_files_off_the_wrong_film(index_library, library):
    mismatched_film = Film.objects.filter(is_in_catalogue=True).first()
    directory = make_clean_film(library, f"Meadow ({mismatched_film.year})", imdb_id=mismatched_film.imdb_id)
    index_library()
    (directory / "movie.nfo").write_text(build_nfo(imdb_id="tt9999991"))
    index_library()
    film = get_owned_films().get()
    assert (film.imdb_id, film.is_in_catalogue, film.sources.count()) == ("tt9999991", False, 1)
    assert Film.objects.get(pk=mismatched_film.pk).score.estimated


def test_second_copy_is_assessed_separately(index_library, library):
    make_clean_film(library, "A (2020)", imdb_id="tt9999991")
    make_clean_film(library, "A (2020) - Uncut", extra=[PROFANE_LINE], imdb_id="tt9999991")
    index_library()
    assert "2 unchanged" in index_library()
    assert FindingRecord.objects.get(label="offensive").source.film.directory.endswith("Uncut")


def test_moved_directory_keeps_its_film_and_review_decisions(index_library, library):
    directory = make_clean_film(library, extra=[PROFANE_LINE])
    index_library()
    FindingRecord.objects.filter(label="offensive").update(review_status="confirmed")
    film = get_owned_films().get()
    directory.rename(library / "Meadow (2020) [imdbid-tt9999991]")
    index_library()
    assert get_owned_films().get() == film
    assert FindingRecord.objects.get(label="offensive").review_status == "confirmed"
    assert film.score.problems == []


def test_an_unmounted_library_loses_nothing(index_library, run_command, library):
    directory = make_clean_film(library, extra=[PROFANE_LINE])
    index_library()
    shutil.move(directory, library.parent / "elsewhere")
    run_command("import_library", library)
    with pytest.raises(CommandError, match="is its disk mounted"):
        run_command("reindex", "--movie", "Meadow")
    assert FindingRecord.objects.filter(label="offensive").count() == 1
    shutil.move(library.parent / "elsewhere", directory)
    run_command("reindex")
    assert not Job.objects.exists()


def test_damaged_nfo_does_not_lower_the_certificate(index_library, library):
    directory = make_clean_film(library, certificate="R")
    index_library()
    (directory / "movie.nfo").write_text("<movie><title>")
    index_library()
    assert get_owned_films().get().certificate == "R"


def test_corrected_id_restores_the_mismatched_films_metadata(index_library, library):
    mismatched_film = Film.objects.filter(certificate="R").first()
    directory = make_clean_film(
        library,
        f"Meadow ({mismatched_film.year})",
        imdb_id=mismatched_film.imdb_id,
        title="Meadow",
        certificate="G",
    )
    index_library()
    (directory / "movie.nfo").write_text(build_nfo(imdb_id="tt9999991"))
    index_library()
    assert Film.objects.get(pk=mismatched_film.pk).details == mismatched_film.details


def test_renamed_directory_keeps_its_denial_and_rating(index_library, library, child):
    directory, existing_film = make_clean_film(library), Film.objects.filter(certificate="G").first()
    index_library()
    Override.objects.create(profile=child.profile, film=get_owned_films().get(), allowed=False)
    UserFeedback.objects.create(profile=child.profile, film=get_owned_films().get(), stars=5)
    UserFeedback.objects.create(profile=child.profile, film=existing_film, mark="seen")
    for name in (
        "Another title (2021)",
        f"Another title ({existing_film.year}) [imdbid-{existing_film.imdb_id}]",
    ):
        directory = directory.rename(library / name)
        index_library()
        assert not get_owned_films().get().overrides.get().allowed
    assert list(get_owned_films().get().feedback_entries.values_list("film", "stars", "mark")) == [
        (existing_film.pk, 5, "seen")
    ]


def test_second_copy_inherits_certificate_and_denials(index_library, library, child):
    rated, mild = (Film.objects.get(title=title) for title in ("Pulp Fiction", "Toy Story"))
    for film in (rated, mild):
        for label in ("", " - 4K"):
            make_clean_film(library, f"{film.pk} ({film.year}){label}", imdb_id=film.imdb_id, certificate="")
    index_library()
    assert len(get_listed_titles(child, "/recommended/")) == 2
    Override.objects.create(profile=child.profile, film=mild, allowed=False)
    assert get_listed_titles(child, "/recommended/?owned=1") == []


def test_allowance_is_not_inherited_by_another_edition(index_library, library, child):
    first = make_clean_film(library, "A (2020)", imdb_id="tt9999991")
    make_clean_film(library, "A (2020) - Uncut", extra=[PROFANE_LINE], imdb_id="tt9999991", title="Uncut")
    index_library()
    Override.objects.create(
        profile=child.profile, film=get_owned_films().get(imdb_id="tt9999991"), allowed=True
    )
    shutil.move(first, library.parent / "unmounted")
    index_library()
    assert (get_owned_films().get().title, get_listed_titles(child, "/recommended/?owned=1")) == ("Uncut", [])


def test_newly_ignored_directory_is_removed_from_the_library(index_library, library):
    directory = make_clean_film(library)
    index_library()
    (directory / ".ignore").touch()
    index_library()
    assert not get_owned_films().exists()
    (directory / ".ignore").unlink()
    index_library()
    assert get_owned_films().get().sources.count() == Source.objects.count() == 1


def test_subtitles_do_not_apply_to_another_editions_video(index_library, library, child, run_screen):
    files = {"A (2020).strm": "a", "A (2020).en.srt": build_srt(CLEAN_LINES), "movie.nfo": build_nfo()}
    directory = make_film_directory(library, "A (2020)", files)
    assert run_screen(directory)["verdict"] == "recommended"
    for name, content in (("A (2020) - Uncut.strm", "b"), ("English.srt", build_srt(CLEAN_LINES))):
        (directory / name).write_text(content)
        assert run_screen(directory)["verdict"] != "recommended"
        index_library()
        assert (get_owned_films().count(), get_listed_titles(child, "/recommended/")) == (2, ["A"])


def test_copies_share_findings_and_editions_share_set_levels(index_library, library, child, parent):
    labels = ("1080p", "4K", "Family Edit")
    files = {f"A (2020) - {label}.strm": label for label in labels} | {"movie.nfo": build_nfo()}
    subtitles = {
        f"A (2020) - {label}.srt": build_srt(CLEAN_LINES, [PROFANE_LINE] * (label == "4K"))
        for label in labels
    }
    make_film_directory(library, "A (2020)", files | subtitles)

    def get_visible_editions():
        index_library()
        return {
            film.edition
            for film in get_owned_films()
            if child.get(film.get_absolute_url()).status_code == 200
        }

    assert get_visible_editions() == {"Family Edit"}
    finding = FindingRecord.objects.get(label="offensive")
    parent.post("/desk/rule/", {"ruling": f"dismissed:{finding.pk}:open"})
    assert get_visible_editions() == set(labels)
    parent.post(f"/films/{finding.source.film_id}/levels/", {"violence": "9"})
    assert get_visible_editions() == set()


def test_findings_of_orphaned_subtitles_still_count(index_library, library):
    directory = make_film_directory(
        library, "A (2020)", {"a.mkv": "video", "a.srt": build_srt(CLEAN_LINES, [PROFANE_LINE])}
    )
    index_library()
    (directory / "a.mkv").rename(library / "A (2020).mkv")
    for _ in range(2):
        assert "1 skipped" in index_library()
        assert get_owned_films().get().score.estimate["levels"]["language"] >= 5
