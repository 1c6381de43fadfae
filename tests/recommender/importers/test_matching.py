"""Matching library files to catalogue films, and resolving ambiguous matches."""

import pytest

from recommender.catalogue.scores import rescore_film
from recommender.importers.library import import_library, rescan_libraries
from recommender.importers.matching import find_catalogue_films
from recommender.importers.ratings import import_movielens
from recommender.library.film_files import load_film_files
from recommender.management.path_screening import PathScreener
from recommender.models import AmbiguousMatch, Film, Override, UserFeedback
from recommender.verdicts.decision import ContentPolicy
from tests.support.clients import get_listed_titles
from tests.support.films import build_nfo, create_file_tree, make_film_directory

pytestmark = pytest.mark.django_db

POSTMAN, AMELIE = "tt0110877", "tt0211915"
EMMA, OTHER_EMMA = "tt0116191", "tt0118308"
LION_KING, LION_KING_REMAKE = "tt0110357", "tt6105098"


def import_film(library, name, files=()):
    make_film_directory(library, name, {"a.mkv": name, **dict(files)})
    import_library(library)
    return get_owned_film()


def get_owned_film():
    film = Film.objects.exclude(directory=None).get()
    rescore_film(film.pk)
    return film


def resolve_match(browser, choice):
    film = Film.objects.filter(imdb_id=choice).first()
    return browser.post(
        f"/desk/matches/{AmbiguousMatch.objects.get().pk}/", {"film": film.pk if film else choice}
    )


@pytest.mark.parametrize(
    ("name", "imdb_id"),
    [
        ("The Postman (1994)", POSTMAN),
        ("Il Postino (1994)", POSTMAN),
        ("Brieftraeger, Der (Postman, The) (1994)", POSTMAN),
        ("AMELIE (2001)", AMELIE),
        ("Lion King, The (2019)", LION_KING_REMAKE),
        ("The.Lion.King.1994.1080p.BluRay.x264-GRP", LION_KING),
        (f"Emma (1996) {{imdb-{OTHER_EMMA}}}", OTHER_EMMA),
        (f"Der Savannenprinz (1995) [imdbid-{LION_KING}]", LION_KING),
        ("Savanne [tmdbid-8587]", LION_KING),
        ("The Lion King 7 (2019)", None),
        ("The Lion King (1980)", None),
        ("The Lion King (2005) [imdbid-tt9999991]", "tt9999991"),
    ],
)
def test_film_matches_by_id_or_exact_title_and_year_or_is_created(library, name, imdb_id):
    film = import_film(library, name)
    assert (film.imdb_id, AmbiguousMatch.objects.count()) == (imdb_id, 0)
    assert film.is_in_catalogue == (imdb_id not in (None, "tt9999991"))


@pytest.mark.parametrize(
    ("name", "files", "candidates"),
    [
        ("Emma (1996)", {}, {EMMA, OTHER_EMMA}),
        ("The Lion King (1995)", {}, {LION_KING}),
        ("Lion King (1994)", {}, {LION_KING}),
        ("The Lion King", {}, {LION_KING, LION_KING_REMAKE}),
        (f"Saw It (2004) [imdbid-{LION_KING}]", {}, {LION_KING}),
        ("The Lion King (2019)", {"movie.nfo": build_nfo("G", LION_KING)}, {LION_KING, LION_KING_REMAKE}),
        (
            f"The Lion King (2019) [imdbid-{LION_KING_REMAKE}]",
            {"movie.nfo": build_nfo("G", LION_KING)},
            {LION_KING, LION_KING_REMAKE},
        ),
    ],
)
def test_ambiguous_match_inherits_no_lenient_evidence(library, child, name, files, candidates):
    film = import_film(library, name, files)
    assert {item.imdb_id for item in film.ambiguous_match.candidates.all()} == candidates
    assert (film.is_in_catalogue, get_listed_titles(child, "/recommended/?owned=1")) == (False, [])
    assert film.certificate == ("" if candidates == {LION_KING} else "PG")


@pytest.mark.parametrize("name", ["Saw It (2014) [imdbid-tt0110912]", "Pulp Fiction"])
def test_ambiguous_match_uses_strictest_candidate_certificate_until_resolved(library, parent, name):
    assert import_film(library, name).certificate == "R"
    for choice, certificate in (("none", ""), ("again", "R"), ("tt0110912", "R")):
        resolve_match(parent, choice)
        assert get_owned_film().certificate == certificate
        rescan_libraries()
        assert get_owned_film().certificate == certificate


def test_later_certificate_applies_to_every_edition(library):
    import_library(create_file_tree(library, "Unheard Of (2003).mkv", "Unheard Of (2003) - Uncut.mkv"))
    (library / "Unheard Of (2003).nfo").write_text(build_nfo("R"))
    rescan_libraries()
    films = Film.objects.exclude(directory=None)
    for film in films:
        rescore_film(film.pk)
    assert [film.certificate for film in films.all()] == ["R", "R"]


def test_rejected_nfo_gives_no_certificate(library, parent):
    import_film(library, "Saw It (2004)", {"movie.nfo": build_nfo("G", LION_KING, "Scraped")})
    resolve_match(parent, "none")
    rescan_libraries()
    assert (get_owned_film().title, get_owned_film().certificate, get_owned_film().details.imdb_id) == (
        "Saw It",
        "",
        None,
    )


def test_film_without_video_in_shared_directory_keeps_its_id(library):
    import_library(create_file_tree(library, f"Verkuppelt (1996) [imdbid-{EMMA}].en.srt"))
    assert get_owned_film().imdb_id == EMMA


def test_new_film_in_collection_is_not_paired_with_the_previous_one(library):
    import_library(create_file_tree(library, "U/Unheard Of (2003).mkv"))
    first = get_owned_film()
    (library / "U/Unheard Of (2003).mkv").unlink()
    import_library(create_file_tree(library, "U/Unseen (2004).mkv"))
    assert get_owned_film() != first


@pytest.mark.parametrize("choice", [OTHER_EMMA, "none"])
def test_resolution_survives_rescans_and_renames_and_can_be_undone(library, parent, child, choice):
    UserFeedback.objects.create(profile=parent.profile, film=import_film(library, "Emma (1996)"), stars=4)
    assert parent.get("/desk/").context["ambiguous_match_count"] == 1
    assert "several films have its title and year" in parent.get("/desk/matches/").text
    resolve_match(parent, choice)
    assert get_owned_film().is_in_catalogue == (choice != "none")
    (library / "Emma (1996)").rename(library / "Emma (1997)")
    rescan_libraries()
    film = get_owned_film()
    assert (film.imdb_id or "none", film.feedback_entries.get().stars, film.ambiguous_match.admin_name) == (
        choice,
        4,
        "parent",
    )
    assert "parent chose" in parent.get("/desk/matches/?answered").text
    [batch] = parent.get("/desk/history/").context["batches"]
    assert batch.undo_description.startswith("Matched the files named Emma (1996) to ")
    parent.post(f"/desk/undo/{batch.last_entry.batch}/")
    rescan_libraries()
    assert (
        get_owned_film().imdb_id,
        get_owned_film().ambiguous_match.answered_at,
        get_listed_titles(child, "/recommended/?owned=1"),
    ) == (
        None,
        None,
        [],
    )


def test_mismatched_nfo_is_not_applied_to_the_selected_film(library, parent):
    import_film(library, "The Lion King (2019)", {"movie.nfo": build_nfo("PG", LION_KING, "Scraped")})
    resolve_match(parent, LION_KING_REMAKE)
    rescan_libraries()
    assert (get_owned_film().imdb_id, get_owned_film().title, get_owned_film().certificate) == (
        LION_KING_REMAKE,
        "The Lion King",
        "PG",
    )


def test_resolution_is_accepted_once_and_only_for_a_candidate(library, parent):
    import_film(library, "Emma (1996)")
    assert resolve_match(parent, "-1").status_code == 400
    for choice in (POSTMAN, EMMA, OTHER_EMMA):
        resolve_match(parent, choice)
    assert get_owned_film().imdb_id == EMMA


@pytest.mark.parametrize(
    ("before", "after", "imdb_id"),
    [
        ("The Lion King", "The Lion King (1994)", LION_KING),
        ("The Lion King (1994)", "The Lion King (2019)", LION_KING_REMAKE),
        ("The Lion King (1994)", "Lion King, The", LION_KING),
        ("The Lion King (1994)", "Saw It (2004)", None),
        (
            "The Lion King (2019) [imdbid-tt0110357]",
            "The Lion King (1994) [imdbid-tt0110357]",
            LION_KING,
        ),
    ],
)
def test_a_corrected_name_is_matched_again(library, before, after, imdb_id):
    video = import_film(library, before).sources.get(source_type="feature")
    (library / before).rename(library / after)
    rescan_libraries()
    assert (
        get_owned_film().imdb_id,
        get_owned_film().sources.get(source_type="feature"),
        AmbiguousMatch.objects.count(),
    ) == (
        imdb_id,
        video,
        0,
    )


@pytest.mark.parametrize("name", ["Heat", "Der Savannenprinz (1994)"])
def test_changed_title_is_ambiguous_and_resolution_restores_the_film(library, parent, child, name):
    film = import_film(library, "The Lion King (1994)")
    Override.objects.create(profile=child.profile, film=film, allowed=True)
    (library / "The Lion King (1994)").rename(library / name)
    rescan_libraries()
    assert (get_owned_film().is_in_catalogue, get_listed_titles(child, "/recommended/?owned=1")) == (
        False,
        [],
    )
    resolve_match(parent, LION_KING)
    rescan_libraries()
    assert (get_owned_film(), film.overrides.get().allowed) == (film, True)


def test_other_edition_matches_the_film_without_its_estimate(library, child):
    assert import_film(library, "The Lion King (1994) {edition-Unrated}").imdb_id == LION_KING
    assert get_listed_titles(child, "/recommended/?owned=1") == []


def test_standard_edition_gets_the_catalogue_entry(library):
    import_library(create_file_tree(library, "The Postman (1994) - Extended.mkv", "The Postman (1994).mkv"))
    films = Film.objects.exclude(directory=None)
    assert {film.edition: (film.details.imdb_id, film.is_in_catalogue) for film in films} == {
        "": (POSTMAN, True),
        "Extended": (POSTMAN, False),
    }


def test_a_later_movielens_import_finds_a_film_by_its_tmdb_tag(library, tmp_path):
    import_film(library, "Unheard Of (2003) [tmdbid-77000077]")
    tables = {
        "movies.csv": "movieId,title,genres\n900001,Heard Of (2003),Drama\n",
        "links.csv": "movieId,imdbId,tmdbId\n900001,9000007,77000077\n",
    }
    import_movielens(make_film_directory(tmp_path, "ml", tables))
    rescan_libraries()
    assert (get_owned_film().imdb_id, get_owned_film().title) == ("tt9000007", "Heard Of")


def test_catalogue_titles_match_regardless_of_nfo_title(library, tmp_path):
    tables = {
        "movies.csv": "movieId,title,genres\n900001,Mail Day (1993),Drama\n",
        "links.csv": "movieId,imdbId\n900001,110357\n",
    }
    import_movielens(make_film_directory(tmp_path, "ml", tables))
    film = import_film(library, "Mail Day (1993)", {"movie.nfo": build_nfo(title="Die Postbotin")})
    import_library(create_file_tree(library, "The Lion King (1994).mkv"))
    assert (film.imdb_id, film.title, film.copies.count()) == (LION_KING, "Die Postbotin", 1)


def test_former_title_can_be_used_by_another_film(library):
    import_film(library, "Unheard Of (2003)")
    (library / "Unheard Of (2003)").rename(library / "Renamed (2003)")
    import_library(create_file_tree(library, "Unheard Of (2003).mkv"))
    assert not Film.objects.exclude(original_copy=None).exists()


@pytest.mark.parametrize(
    "nfo", [build_nfo("G", LION_KING), "<movie><title>The Lion King</title><year>1994</year></movie>"]
)
@pytest.mark.parametrize(
    ("name", "expected_imdb_id"),
    [("Pulp Fiction", None), ("The Lion King", LION_KING), ("Savanne", LION_KING), ("movie", LION_KING)],
)
def test_nfo_cannot_identify_files_that_are_named_after_another_film(tmp_path, nfo, name, expected_imdb_id):
    files = load_film_files(str(make_film_directory(tmp_path, name, {"movie.nfo": nfo})))
    matched, candidates = find_catalogue_films(files)
    assert (matched and matched.imdb_id) == expected_imdb_id
    assert {film.title for film in candidates} == (set() if matched else {"Pulp Fiction", "The Lion King"})


@pytest.mark.parametrize(("title", "is_recommended"), [("Pulp Fiction", False), ("Savanne", True)])
def test_screen_checks_a_rating_reason_against_namesakes_without_a_year(tmp_path, title, is_recommended):
    nfo = build_nfo("Rated PG for mild language", title=title)
    directory = make_film_directory(tmp_path, title, {"movie.nfo": nfo})
    [report] = PathScreener(ContentPolicy(), lambda name: lambda fraction: None).screen_paths(
        [str(directory)]
    )
    assert (report["verdict"] == "recommended") == is_recommended
