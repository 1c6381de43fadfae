"""The rules for evidence, from a library's files to the film's page and an admin's corrections."""

import shutil

import pytest

from classifiers.levels.limits import LIMIT_PRESETS
from recommender.catalogue.scores import load_assessment, load_screening_results
from recommender.importers.library import import_library
from recommender.management.path_screening import PathScreener
from recommender.models import AmbiguousMatch, AuditLogEntry, Film, Override, Report, Score, UserFeedback
from recommender.verdicts.assessment import load_catalogue_entry
from recommender.verdicts.decision import ContentPolicy
from recommender.verdicts.serialization import serialize_film_report
from tests.support.clients import get_listed_titles
from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    SAMPLE_TRAILER,
    SPANISH_LINES,
    build_feature_video,
    build_nfo,
    build_srt,
    make_clean_film,
    make_film_directory,
)

pytestmark = pytest.mark.django_db


def export_records(profile="child"):
    """Return the records that the `export` command gives for the owned films."""
    policy = ContentPolicy(LIMIT_PRESETS[profile])
    return [
        serialize_film_report(
            film.directory, film.details, load_assessment(film), load_screening_results(film), policy
        )
        for film in Film.objects.exclude(directory=None)
    ]


def get_owned_film():
    return Film.objects.exclude(directory=None).get()


def post_film_form(browser, film, route, **fields):
    return browser.post(f"/films/{film.pk}/{route}/", fields, follow=True)


def undo_last_change(browser):
    browser.post(f"/desk/undo/{AuditLogEntry.objects.filter(is_undo=False).first().batch}/")


def test_a_laxer_nfo_does_not_replace_the_catalogues_certificate(index_library, library, run_screen):
    directory = make_clean_film(library, "Good Will Hunting (1997)", certificate="FSK 6")
    index_library()
    for record in (*export_records("teen"), run_screen("--profile", "teen", directory)):
        assert (record["certificate"], record["verdict"]) == ("R", "not_recommended")


def test_editing_an_nfo_does_not_lower_the_certificate_but_an_admin_can(
    index_library, library, parent, child
):
    directory = make_clean_film(library, certificate="R")
    index_library()
    (directory / "movie.nfo").write_text(build_nfo("G"))
    index_library()
    film = get_owned_film()
    assert (film.certificate, get_listed_titles(child, "/recommended/?owned=1")) == ("R", [])

    assert "Not saved" in post_film_form(parent, film, "certificate", certificate="G", displayed="PG").text
    post_film_form(parent, film, "certificate", certificate="G", displayed="R")
    assert get_listed_titles(child, "/recommended/?owned=1") == ["Meadow"]
    undo_last_change(parent)
    assert get_listed_titles(child, "/recommended/?owned=1") == []

    post_film_form(parent, film, "certificate", certificate="G", displayed="R")
    (directory / "movie.nfo").write_text(build_nfo("NC-17"))
    index_library()
    assert get_listed_titles(child, "/recommended/?owned=1") == []
    assert "NC-17 was found after you set G" in parent.get(f"/films/{film.pk}/how/").text


def test_certificate_of_a_copy_applies_to_the_same_edition(index_library, library):
    make_clean_film(library / "a", certificate="G")
    index_library()
    assert [record["verdict"] for record in export_records()] == ["recommended"]
    make_clean_film(library / "b", certificate="R", extra=["Hello."])
    index_library()
    assert [(item["certificate"], item["verdict"]) for item in export_records()] == [
        ("R", "not_recommended")
    ] * 2


def test_a_film_is_withheld_from_its_import_until_its_dialogue_is_read(run_command, library):
    make_film_directory(library, "Toy Story (1995)", {"a.en.srt": build_srt(CLEAN_LINES, [PROFANE_LINE])})
    run_command("import_library", library)
    (record,) = export_records("teen")
    assert record["verdict"] == "unscreened"
    assert "until they have been screened" in record["reason"]


def test_another_films_subtitles_go_to_an_admin(index_library, library, parent):
    make_film_directory(library, "Clerks (1994)", {"a.en.srt": build_srt(CLEAN_LINES)})
    index_library()
    (record,) = export_records()
    assert record["blockers"][0].startswith("a.en.srt: its language level is far below the catalogue's")
    assert record["levels"]["language"] >= load_catalogue_entry(record["imdb_id"]).estimate.levels["language"]
    assert "a.en.srt" in parent.get("/desk/").text


def test_a_set_level_goes_below_a_floor_only_when_the_admin_says_so(index_library, library, parent):
    make_clean_film(library, extra=[PROFANE_LINE])
    index_library()
    film = get_owned_film()
    assert "Language stays at 5, not 1" in post_film_form(parent, film, "levels", language=1).text
    assert export_records()[0]["levels"]["language"] == 5
    post_film_form(parent, film, "levels", language=1, language_was=1, language_floor=5)
    assert (export_records()[0]["levels"]["language"], export_records()[0]["verdict"]) == (1, "recommended")
    undo_last_change(parent)
    assert export_records()[0]["levels"]["language"] == 5


@pytest.mark.parametrize("name", ["Meadow (2020).mkv", "other.en.srt", "poster.jpg", "Meadow (2020).iso"])
def test_an_unreadable_file_withholds_the_film_until_it_is_deleted(index_library, library, run_screen, name):
    directory = make_clean_film(library)
    (directory / name).write_bytes(bytes(range(256)) * 8)
    index_library()
    for record in (*export_records(), run_screen(directory)):
        assert record["verdict"] == "not_recommended"
        assert name in record["reason"]
    if name.endswith((".srt", ".jpg")):
        (directory / name).unlink()
        index_library()
        assert export_records()[0]["verdict"] == "recommended"


def test_an_admin_can_waive_only_the_blockers_that_they_saw(index_library, library, parent, child):
    directory = make_clean_film(library)
    (directory / "poster.jpg").write_bytes(b"not a picture")
    index_library()
    film = get_owned_film()
    assert "Not saved" in post_film_form(parent, film, "blockers", blocker="another problem").text
    post_film_form(parent, film, "blockers", blocker=film.score.blockers)
    assert get_listed_titles(child, "/recommended/?owned=1") == ["Meadow"]
    undo_last_change(parent)
    assert get_listed_titles(child, "/recommended/?owned=1") == []

    post_film_form(parent, film, "blockers", blocker=film.score.blockers)
    (directory / "movie.nfo").write_text(build_nfo().replace("</movie>", "<tag>matinee-ann</tag></movie>"))
    index_library()
    assert get_listed_titles(child, "/recommended/?owned=1") == ["Meadow"]
    (directory / "poster.jpg").write_bytes(b"not a picture either")
    index_library()
    assert get_listed_titles(child, "/recommended/?owned=1") == []


def test_a_short_video_is_not_the_screened_feature(index_library, library, run_screen):
    directory = make_clean_film(library)
    shutil.copy(SAMPLE_TRAILER, directory / "Meadow (2020).mp4")
    (directory / "movie.nfo").write_text("<movie><mpaa>G</mpaa><runtime>93</runtime></movie>")
    index_library()
    for record in (*export_records(), run_screen(directory)):
        assert (record["status"], record["verdict"]) == ("partial", "not_recommended")
        assert "the video is too short" in record["reason"]


def test_truncated_subtitles_are_compared_with_the_catalogue_runtime(index_library, library, run_screen):
    directory = make_film_directory(
        library, "The Sound of Music (1965)", {"a.en.srt": build_srt(CLEAN_LINES)}
    )
    index_library()
    for record in (*export_records(), run_screen(directory)):
        assert record["status"] == "partial"
        assert "the subtitles stop at" in record["problems"][0]


def test_undoing_a_match_restores_both_films(index_library, library, parent, child):
    catalogue_film = Film.objects.get(imdb_id="tt0114709")
    make_film_directory(
        library, "Toy Story", {"a.en.srt": build_srt(CLEAN_LINES), "movie.nfo": "<movie></movie>"}
    )
    index_library()
    post_film_form(parent, catalogue_film, "levels", violence=8, sex=1)
    post_film_form(parent, get_owned_film(), "levels", violence=2, fright=7)
    for film, stars, allowed in ((catalogue_film, 5, False), (get_owned_film(), 2, True)):
        UserFeedback.objects.create(film=film, profile=parent.profile, stars=stars)
        Override.objects.create(film=film, profile=child.profile, allowed=allowed)
        Report.objects.create(film=film, text=f"{stars} stars")

    def get_film_state(film):
        film.refresh_from_db()
        return (
            film.admin_levels,
            film.certificate,
            film.score.estimate["levels"],
            list(film.feedback_entries.values_list("stars", flat=True)),
            list(film.overrides.values_list("allowed", flat=True)),
            list(film.reports.values_list("text", flat=True)),
            list(film.audit_log_entries.values_list("subject", "after")),
        )

    before = get_film_state(catalogue_film), get_film_state(get_owned_film())
    parent.post(f"/desk/matches/{AmbiguousMatch.objects.get().pk}/", {"film": catalogue_film.pk})
    assert get_owned_film().admin_levels == {"violence": 8, "fright": 7, "sex": 1}
    assert list(catalogue_film.overrides.values_list("allowed", flat=True)) == [False]
    parent.post(f"/desk/matches/{AmbiguousMatch.objects.get().pk}/", {"film": "again"})
    assert (get_film_state(catalogue_film), get_film_state(get_owned_film())) == before


def test_an_unknown_imdb_id_beside_a_catalogue_title_is_ambiguous(index_library, library):
    make_clean_film(library, "Good Will Hunting (1997)", imdb_id="tt9876543")
    index_library()
    assert "but its IMDb id is not" in AmbiguousMatch.objects.get().reason
    assert export_records("teen")[0]["certificate"] == "R"


def test_set_levels_do_not_vouch_for_another_edition_under_the_same_name(library, parent):
    directory = make_film_directory(library, "Meadow (2020)", {"Meadow (2020).mkv": "one video"})
    import_library(library)
    original = get_owned_film()
    post_film_form(parent, original, "levels", violence=1, language=1, fright=1, sex=1)
    (directory / "Meadow (2020).mkv").write_text("another video")
    (directory / "movie.nfo").write_text("<movie><edition>Unrated</edition></movie>")
    import_library(library)
    assert (get_owned_film().admin_levels, get_owned_film().original_copy) == ({}, original)


@pytest.mark.parametrize("is_screened", [False, True])
def test_a_catalogue_film_is_not_withheld_by_files_that_are_gone(run_command, library, is_screened):
    directory = make_film_directory(library, "Toy Story (1995)", {"a.en.srt": bytes(range(256))})
    make_film_directory(library, "Meadow (2020)", {})
    run_command("import_library", library)
    if is_screened:
        run_command("reindex")
    shutil.rmtree(directory)
    run_command("reindex")
    assert load_assessment(Film.objects.get(imdb_id="tt0114709")).estimate.sufficient


def get_topics(film):
    return {finding.topic: finding.source for finding in load_assessment(Film.objects.get(pk=film.pk)).topics}


@pytest.mark.parametrize(
    ("name", "expected_verdict"),
    [
        ("Ratatouille (2007)", "recommended"),
        ("Saw (2004)", "not_recommended"),
        ("Ratatouille (2007) - Unrated", "unscreened"),
    ],
)
def test_foreign_subtitles_get_the_verdict_of_the_catalogues_standard_edition(
    index_library, library, run_screen, name, expected_verdict
):
    directory = make_film_directory(library, name, {f"{name}.es.srt": build_srt(SPANISH_LINES)})
    index_library()
    (record,) = export_records("teen")
    assert record["status"] == "unscreened"
    assert record["verdict"] == expected_verdict
    for path in (directory, directory / f"{name}.es.srt"):
        report = run_screen("--profile", "teen", path)
        assert all(report[key] == record[key] for key in ("status", "verdict", "levels", "topics", "age"))


def test_a_video_without_an_nfo_or_dialogue_gets_the_catalogues_verdict(index_library, library, run_screen):
    name = "Monsters, Inc. (2001)"
    directory = make_film_directory(library, name, {f"{name}.mp4": build_feature_video()})
    index_library()
    (record,) = export_records("teen")
    assert (record["verdict"], record["blockers"]) == ("recommended", [])
    report = run_screen("--profile", "teen", directory)
    assert all(report[key] == record[key] for key in ("status", "verdict", "levels"))


def test_a_catalogue_title_without_a_readable_file_gets_no_levels_from_screen(run_screen, tmp_path):
    directory = make_film_directory(tmp_path, "Toy Story (1995)", {})
    report = run_screen(directory)
    assert (report["status"], report["verdict"], report["levels"]) == ("unscreened", "unscreened", None)
    (directory / "a.en.srt").write_bytes(bytes(range(256)))
    [report] = PathScreener(ContentPolicy(), lambda _: lambda _: None).screen_paths([str(directory)])
    assert (report["status"], report["verdict"], report["levels"]) == ("failed", "unscreened", None)


def test_an_owned_film_without_a_score_does_not_get_the_catalogues_assessment(run_command, library):
    make_film_directory(library, "Toy Story (1995)", {"a.en.srt": build_srt(CLEAN_LINES, [PROFANE_LINE])})
    run_command("import_library", library)
    Score.objects.all().delete()
    assert export_records("teen")[0]["verdict"] == "unscreened"
    run_command("reindex")
    assert export_records("young")[0]["verdict"] == "not_recommended"


def test_an_admin_can_correct_a_catalogue_only_film(parent):
    def load_film():
        return Film.objects.get(imdb_id="tt0114709")

    film = load_film()
    original = load_assessment(film)
    assert (hasattr(film, "score"), original.estimated) == (False, True)
    post_film_form(parent, film, "levels", substances=9)
    post_film_form(parent, film, "certificate", certificate="R", displayed=film.certificate)
    post_film_form(parent, film, "topics", topic="flashing_lights", decision="added")
    corrected = load_assessment(load_film())
    assert (corrected.estimate.levels["substances"], corrected.certificate) == (9, "R")
    assert get_topics(film)["flashing_lights"] == "admin"
    for batch in list(AuditLogEntry.objects.values_list("batch", flat=True)):
        parent.post(f"/desk/undo/{batch}/")
    restored = load_assessment(load_film())
    assert (restored.certificate, restored.topics) == (original.certificate, original.topics)
    assert restored.inputs.tobytes() == original.inputs.tobytes()


def test_nfo_facts_survive_an_edit_until_an_admin_discards_them(index_library, library, parent):
    directory = make_clean_film(library, certificate="Rated PG for drug use</mpaa><tag>bullying</tag><mpaa>")
    index_library()
    film, levels = get_owned_film(), export_records()[0]["levels"]
    expected_topics = {"drugs": "descriptor", "bullying": "tag"}
    assert get_topics(film).items() >= expected_topics.items()
    (directory / "movie.nfo").write_text(build_nfo("PG"))
    index_library()
    assert get_topics(film).items() >= expected_topics.items()
    assert export_records()[0]["levels"] == levels

    assert "Not saved" in post_film_form(parent, film, "nfo-facts", fact_count=1).text
    post_film_form(parent, film, "nfo-facts", fact_count=len(get_owned_film().nfo_facts))
    assert get_topics(film) == {}
    assert export_records()[0]["levels"]["substances"] < levels["substances"]
    undo_last_change(parent)
    assert export_records()[0]["levels"] == levels


def test_dismissing_a_topic_changes_the_verdict_and_can_be_undone(index_library, library, parent, child):
    child.profile.avoided_topics = ["bullying"]
    child.profile.save()
    make_clean_film(library, certificate="G</mpaa><tag>bullying</tag><mpaa>")
    index_library()
    film = get_owned_film()
    assert get_listed_titles(child, "/recommended/?owned=1") == []
    page = parent.get(f"/films/{film.pk}/how/")
    assert "Dismiss bullying" in page.text
    fields = {
        "topic": "bullying",
        "decision": "dismissed",
        "percent": page.context["topic_options"][0].percent,
    }
    assert post_film_form(child, film, "topics", **fields).status_code in (403, 404)
    for invalid_field in ({"topic": "clowns"}, {"decision": "maybe"}, {"percent": "101"}):
        assert post_film_form(parent, film, "topics", **fields | invalid_field).status_code == 400
    post_film_form(parent, film, "topics", **fields)
    assert get_listed_titles(child, "/recommended/?owned=1") == ["Meadow"]
    assert "Not saved" in post_film_form(parent, film, "topics", **fields).text
    undo_last_change(parent)
    assert get_listed_titles(child, "/recommended/?owned=1") == []


def test_an_unknown_substances_level_is_null_in_export_and_on_the_page(index_library, library, parent):
    make_film_directory(library, "Meadow (2020)", {})
    index_library()
    film = get_owned_film()
    post_film_form(parent, film, "levels", violence=1, language=1, fright=1, sex=1)
    (record,) = export_records()
    assert record["verdict"] == "recommended"
    assert record["levels"]["substances"] is record["ranges"]["substances"] is None
    assert "The level of drink and drugs is unknown" in parent.get(f"{film.get_absolute_url()}how/").text


@pytest.mark.parametrize(("name", "is_blocker"), [("a.es.srt", False), ("a.en.srt", True), ("a.srt", True)])
def test_an_unreadable_sidecar_withholds_a_catalogue_film_unless_it_is_foreign(
    run_screen, tmp_path, name, is_blocker
):
    files = {"b.es.srt": build_srt(SPANISH_LINES), name: bytes(range(256))}
    report = run_screen("--profile", "teen", make_film_directory(tmp_path, "Ratatouille (2007)", files))
    assert (bool(report["blockers"]), report["verdict"] == "recommended") == (is_blocker, not is_blocker)
