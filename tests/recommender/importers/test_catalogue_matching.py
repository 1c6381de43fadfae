"""Matching against the catalogue: alternative titles, namesakes and contradictions."""

import json

import pytest

from recommender.importers.library import import_library, rescan_libraries
from recommender.importers.matching import find_catalogue_films, invalidate_matches
from recommender.library.film_files import load_film_files
from recommender.management.base import find_film_by_argument
from recommender.models import AmbiguousMatch, Film
from tests.support.clients import get_listed_titles
from tests.support.films import make_film_directory

CARS, TOY_STORY, STARDUST = "tt0317219", "tt0114709", "tt0486655"
BAMBI, SAW, WAR_OF_THE_WORLDS = "tt0034492", "tt0387564", "tt0407304"
ANIMATED_LEO, VIOLENT_LEO = "tt5755238", "tt15654328"
CLASSROOM_FILMS = """Frozen (2013); The Lion King (1994); Encanto (2021); Hidden Figures (2016); Coco (2017);
    Moana (2016); Inside Out (2015); Up (2009); WALL-E (2008); Finding Nemo (2003); Zootopia (2016);
    Wonder (2017); Matilda (1996); Holes (2003); Charlotte's Web (2006); The Lorax (2012); Mulan (1998);
    Remember the Titans (2000); October Sky (1999); Apollo 13 (1995); To Kill a Mockingbird (1962);
    The Boy Who Harnessed the Wind (2019); March of the Penguins (2005); Akeelah and the Bee (2006);
    The Polar Express (2004); Paddington 2 (2017); The Wild Robot (2024); Soul (2020); Luca (2021);
    The Wizard of Oz (1939); Pocahontas (1995); Romeo + Juliet (1996)"""
HORROR = "<genre>Horror</genre><plot>A recluse tortures his guests.</plot>"
ALTERNATIVE_NAMES = [
    ("Spirited Away", 2001, "tt0245429"),
    ("Sen to Chihiro no kamikakushi", 2001, "tt0245429"),
    ("Paddington", 2014, "tt1109624"),
    ("The Bourne Ultimatum", 2007, "tt0440963"),
    ("Se7en", 1995, "tt0114369"),
    ("Seven", 1995, "tt0114369"),
    ("The Empire Strikes Back", 1980, "tt0080684"),
    ("Harry Potter and the Philosopher's Stone", 2001, "tt0241527"),
]


def build_directory(parent, name, *nfos):
    """Each of `nfos` is the content of one file's movie element."""
    files = {file: f"<movie>{nfo}</movie>" for file, nfo in zip(["movie.nfo", "a.nfo"], nfos, strict=False)}
    return make_film_directory(parent, name, {"a.mkv": name, **files})


def find_imdb_ids(directory):
    match, candidates = find_catalogue_films(load_film_files(directory))
    return match and match.imdb_id, {candidate.imdb_id for candidate in candidates}


def get_owned_film():
    return Film.objects.exclude(directory=None).get()


@pytest.mark.parametrize(
    ("name", "nfos", "imdb_id"),
    [
        *((f"{title} ({year})", [], imdb_id) for title, year, imdb_id in ALTERNATIVE_NAMES),
        ("2006 - Cars", [], CARS),
        ("01 - Toy Story (1995)", [], TOY_STORY),
        ("Toy Story uncut (1995)", ["<runtime>140</runtime>"], TOY_STORY),
        ("Spielzeug [tmdbid-862]", [], TOY_STORY),
        ("Cars (2006)", ["<genre>Adventure</genre><genre>Sport</genre><runtime>112</runtime>"], CARS),
        ("Cars (2006)", ["<title>Тачки</title><genre>мультфильм</genre>"], CARS),
        ("Cars (2006)", ["<title>Cars</title>", "<title>Les Bagnoles</title>"], CARS),
        ("Cars (2006)", [f"<id>{CARS}</id><tmdbid>920</tmdbid><runtime>2</runtime>"], CARS),
        ("Unheard Of (2003)", [HORROR], None),
        ("Frozen (2010)", [], "tt1323045"),
        ("Birds of Prey (2020)", [], "tt7713068"),
        ("Leo (2023)", ["<runtime>104</runtime>"], ANIMATED_LEO),
        ("Leo (2023)", ["<runtime>164</runtime>"], VIOLENT_LEO),
        ("War of the Worlds (2005)", ["<runtime>116</runtime>"], WAR_OF_THE_WORLDS),
        ("War of the Worlds (2005) [tmdbid-74]", [], WAR_OF_THE_WORLDS),
    ],
)
def test_certain_match_needs_no_database(tmp_path, name, nfos, imdb_id):
    assert find_imdb_ids(build_directory(tmp_path, name, *nfos)) == (imdb_id, set())


@pytest.mark.parametrize(
    ("name", "nfos", "candidates"),
    [
        ("Stardust (2007)", [HORROR], {STARDUST}),
        ("Cars (2006)", ["<genre>Comedy</genre><genre>Horreur</genre>"], {CARS}),
        ("Cars (2006)", ["<plot>A serial killer stalks the highway.</plot>"], {CARS}),
        ("Cars (2006)", ["<genre>Erotic</genre><genre>Comedy</genre>"], {CARS}),
        ("Cars (2006)", ["<genre>Documentary</genre>"], {CARS}),
        ("Cars (2006)", ["<runtime>62</runtime>"], {CARS}),
        ("Cars (2006)", [HORROR, "<genre>Animation</genre>"], {CARS}),
        (f"Cars (2006) [imdbid-{CARS}]", [HORROR], {CARS}),
        ("Cars (2006) [tmdbid-999999]", [], {CARS}),
        ("Cars (2006) [tmdbid-862]", [], {CARS, TOY_STORY}),
        ("Cars (2006)", [f"<id>{CARS}</id><tmdbid>999999</tmdbid>"], {CARS}),
        ("Cars (2006)", ["<id>tt9999991</id><tmdbid>920</tmdbid>"], {CARS}),
        ("Cars (2006)", [f"<id>{CARS}</id>", f"<id>{TOY_STORY}</id>"], {CARS, TOY_STORY}),
        ("Cars (2006)", ["<title>Cars</title>", "<title>The Cellar Door Garage</title>"], {CARS}),
        ("Cars (2006)", ["<year>2006</year>", "<year>1977</year>"], {CARS}),
        ("Cars (2006)", ["<title>Stardust</title>"], {CARS, STARDUST}),
        ("Cars - Midnight (2006)", [], {CARS}),
        ("Cars Midnight Cut (2006)", [], {CARS}),
        ("12 Cars (2006)", [], {CARS}),
        ("Toy Story HDR", [], {TOY_STORY}),
        ("War of the Worlds (2005)", [], {WAR_OF_THE_WORLDS, "tt0449040"}),
        ("Leo (2023)", [], {ANIMATED_LEO, VIOLENT_LEO}),
        ("Leo (2023)", ["<runtime>130</runtime>"], {ANIMATED_LEO, VIOLENT_LEO}),
        ("Leap Year (2010)", ["<runtime>96</runtime>"], {"tt1216492", "tt1537401"}),
        ("Bambi", [], {BAMBI}),
    ],
)
def test_contradicted_match_is_ambiguous(tmp_path, name, nfos, candidates):
    match, found = find_imdb_ids(build_directory(tmp_path, name, *nfos))
    assert match is None
    assert found >= candidates


def test_typical_classroom_films_match(tmp_path):
    names = map(str.strip, CLASSROOM_FILMS.split(";"))
    assert [name for name in names if not find_imdb_ids(build_directory(tmp_path, name))[0]] == []


@pytest.mark.parametrize("directory_name", ["Bambi (1942)", f"Bambi (1942) [imdbid-{BAMBI}]"])
@pytest.mark.parametrize(
    ("video_name", "is_other_film"),
    [
        *((name, True) for name in ("Saw", "saw.720p.x264-GRP", "Saw - cd1")),
        *((name, False) for name in ("Bambi", "movie", "title00", "Uncut", "grp-bmb-720p")),
    ],
)
def test_video_named_after_another_film_is_ambiguous(tmp_path, directory_name, video_name, is_other_film):
    match, candidates = find_imdb_ids(
        make_film_directory(tmp_path, directory_name, {f"{video_name}.mkv": "x"})
    )
    assert (match, SAW in candidates) == ((None, True) if is_other_film else (BAMBI, False))


@pytest.mark.django_db
@pytest.mark.parametrize(("minutes", "imdb_id"), [(102, ANIMATED_LEO), (164, VIOLENT_LEO), (20, None)])
def test_measured_video_length_resolves_namesakes(library, minutes, imdb_id):
    build_directory(library, "Leo (2023)")
    import_library(library)
    Film.objects.exclude(directory=None).update(video_length=60 * minutes, signature="")
    rescan_libraries()
    assert (get_owned_film().imdb_id, AmbiguousMatch.objects.exists()) == (imdb_id, imdb_id is None)


@pytest.mark.django_db
def test_edited_nfo_is_matched_again(library):
    nfo_path = build_directory(library, "Cars (2006)", "") / "movie.nfo"
    import_library(library)
    assert get_owned_film().imdb_id == CARS
    nfo_path.write_text(f"<movie>{HORROR}</movie>")
    rescan_libraries()
    assert (get_owned_film().imdb_id, AmbiguousMatch.objects.get().candidates.get().imdb_id) == (
        None,
        CARS,
    )
    assert "Horror" in AmbiguousMatch.objects.get().reason
    nfo_path.write_text("<movie><genre>Animation</genre></movie>")
    rescan_libraries()
    assert (get_owned_film().imdb_id, AmbiguousMatch.objects.count()) == (CARS, 0)


@pytest.mark.django_db
def test_new_namesake_ends_an_earlier_match(library):
    build_directory(library, "Cars (2006)")
    import_library(library)
    Film.objects.create(imdb_id="tt9999991", title="Cars", search_key="cars", year=2006)
    invalidate_matches()
    rescan_libraries()
    assert set(AmbiguousMatch.objects.get().candidates.values_list("imdb_id", flat=True)) == {
        CARS,
        "tt9999991",
    }


@pytest.mark.parametrize("is_film_chosen", [True, False])
def test_resolved_contradiction_survives_an_nfo_edit(library, parent, is_film_chosen):
    nfo_path = build_directory(library, "Cars (2006)", HORROR) / "movie.nfo"
    import_library(library)
    choice = Film.objects.get(imdb_id=CARS).pk if is_film_chosen else "none"
    parent.post(f"/desk/matches/{AmbiguousMatch.objects.get().pk}/", {"film": choice})
    nfo_path.write_text(f"<movie>{HORROR}<runtime>110</runtime></movie>")
    rescan_libraries()
    assert (get_owned_film().imdb_id == CARS, AmbiguousMatch.objects.get().is_open) == (is_film_chosen, False)


@pytest.mark.django_db
def test_rating_export_is_matched_by_alternative_title(run_command, tmp_path):
    names = [*ALTERNATIVE_NAMES, ("War of the Worlds", 2005, None)]
    rows = [f"2024-01-01,{title},{year},,4" for title, year, _ in names]
    path = tmp_path / "ratings.csv"
    path.write_text("\n".join(["Date,Name,Year,Letterboxd URI,Rating", *rows]))
    (skipped,) = json.loads(run_command("recommend", "--json", path))["skipped"]
    assert "War of the Worlds (2005): several films" in skipped


def test_search_finds_alternative_titles(parent):
    for query, imdb_id in [("philosopher's stone", "tt0241527"), ("Der Sternwanderer", STARDUST)]:
        assert (
            get_listed_titles(parent, f"/search/?q={query}&owned=0")[0]
            == Film.objects.get(imdb_id=imdb_id).title
        )
    assert "Stardust" not in get_listed_titles(parent, "/search/?q=misterio&owned=0")


def test_search_puts_the_best_known_namesake_first(parent):
    cards = parent.get("/search/?q=frozen&owned=0").context["cards"]
    assert (cards[0].film.title, cards[0].film.year) == ("Frozen", 2013)


@pytest.mark.django_db
def test_title_argument_means_the_owned_film_among_namesakes(library):
    build_directory(library, "Frozen (2013)")
    import_library(library)
    assert find_film_by_argument("Frozen") == get_owned_film()
