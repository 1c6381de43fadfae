import csv
import io
import json

import pytest

from classifiers.core.types import ReviewStatus, ScreeningStatus, SourceType
from recommender.catalogue.scores import rescore_film
from recommender.catalogue.snapshot import get_catalogue_snapshot
from recommender.models import Film, FindingRecord, Override, Source, Still
from recommender.queries.ranking import get_ranker
from tests.support.clients import create_token_client, get_listed_titles
from tests.support.dialogue import CRIME_LINES, SCIENCE_FICTION_LINES
from tests.support.films import SAMPLE_TRAILER, build_srt, make_clean_film, make_film_directory

pytestmark = pytest.mark.django_db
WESTERN_NFO = "<movie><genre>Western</genre></movie>"


@pytest.fixture
def space_film(library, index_library):
    make_film_directory(library, "Orbit (2020)", {"film.en.srt": build_srt(SCIENCE_FICTION_LINES)})
    index_library()
    return Film.objects.get(title="Orbit", year=2020)


def test_screen_marks_estimated_genres_and_prefers_known_ones(run_screen, library):
    directory = make_film_directory(
        library, "Orbit (2020)", {"film.en.srt": build_srt(SCIENCE_FICTION_LINES)}
    )
    estimated = run_screen(directory)
    assert estimated["genres"][0] == "Sci-Fi" and estimated["genres_estimated"]
    (directory / "movie.nfo").write_text(WESTERN_NFO)
    known_result = run_screen(directory)
    assert (known_result["genres"], known_result["genres_estimated"]) == (["Western"], False)


def test_estimated_genres_are_labelled_everywhere_and_replaced_by_known_ones(
    space_film, parent, run_command, index_library, library
):
    def get_displayed_genre():
        lines = map(json.loads, run_command("export").splitlines())
        exported = next(film for film in lines if film["id"] == space_film.pk)
        api_film = create_token_client(parent.profile).get(f"/api/films/{space_film.pk}").json()
        assert all(exported[key] == api_film[key] for key in ("genres", "genres_estimated"))
        page = parent.get(space_film.get_absolute_url()).text
        assert ("(estimated)" in page) == api_film["genres_estimated"]
        return (
            api_film["genres"][0],
            api_film["genres_estimated"],
            get_listed_titles(parent, "/recommended/?genre=Sci-Fi"),
        )

    assert get_displayed_genre() == ("Sci-Fi", True, ["Orbit"])
    rows = csv.DictReader(io.StringIO(run_command("export", "--format", "csv")))
    assert [row["title"] for row in rows if row["genres_estimated"] == "True"] == ["Orbit"]
    (library / "Orbit (2020)" / "movie.nfo").write_text(WESTERN_NFO)
    index_library()
    assert get_displayed_genre() == ("Western", False, [])


def test_estimated_genres_change_no_level(space_film):
    with_genres = space_film.score.estimate
    for source in space_film.sources.all():
        source.features = {key: value for key, value in source.features.items() if "genre" not in key}
        source.save()
    rescore_film(space_film.pk)
    film = Film.objects.get(pk=space_film.pk)
    assert (film.genres, film.score.genres, film.score.estimate) == ([], [], with_genres)


def test_rescreening_adds_genres_to_the_ranker_without_reloading_metadata(library, run_command):
    for name, lines in (("Aaa", SCIENCE_FICTION_LINES), ("Bbb", CRIME_LINES), ("Ccc", SCIENCE_FICTION_LINES)):
        make_film_directory(library, f"{name} (2020)", {"film.en.srt": build_srt(lines)})
    run_command("import_library", library)
    ids = [Film.objects.get(title=name).pk for name in ("Aaa", "Bbb", "Ccc")]

    def compute_similarity_margin():
        catalogue = get_catalogue_snapshot()
        space, heist, more_space = catalogue.metadata.find_rows(ids)
        similarities = get_ranker(catalogue).score_similar_films(space)
        return similarities[more_space] - similarities[heist]

    run_command("reindex")
    for source in Source.objects.filter(film__in=ids):
        source.features = {key: value for key, value in source.features.items() if "genre" not in key}
        source.screened_version = "1"
        source.save()
        rescore_film(source.film_id)
    metadata = get_catalogue_snapshot().metadata
    assert compute_similarity_margin() == pytest.approx(0)
    run_command("reindex")
    assert compute_similarity_margin() > 0.3 and get_catalogue_snapshot().metadata is metadata


def test_a_locked_profile_sees_stills_only_of_a_trailer_that_it_may_play(
    library, index_library, parent, child
):
    (make_clean_film(library) / "trailer.mp4").write_bytes(SAMPLE_TRAILER.read_bytes())
    index_library()
    still = Still.objects.first()
    trailer, url = still.source, f"/stills/{still.pk}.jpg"
    sources = Source.objects.filter(pk=trailer.pk)

    def can_see_still(http_client):
        rescore_film(trailer.film_id)
        is_served = http_client.get(url).status_code == 200
        # A locked profile has no explanation page. A parent watching with one has a locked context.
        query = {"with": child.profile.pk} if http_client is child else {}
        assert (url in parent.get(f"{trailer.film.get_absolute_url()}how/", query).text) == is_served
        return is_served

    assert can_see_still(child) and child.get(url).content.startswith(b"\xff\xd8")
    for restricted_fields in ({"status": ScreeningStatus.PARTIAL}, {"source_type": SourceType.FEATURE}):
        sources.update(**restricted_fields)
        assert not can_see_still(child) and can_see_still(parent)
        sources.update(status=ScreeningStatus.WHOLE, source_type=SourceType.TRAILER)
    flag = FindingRecord.objects.create(
        source=trailer, category="violence", label="gun", score=0.6, start=0, end=1
    )
    assert not can_see_still(child) and can_see_still(parent)
    FindingRecord.objects.filter(pk=flag.pk).update(review_status=ReviewStatus.DISMISSED)
    assert can_see_still(child)
    Override.objects.create(profile=child.profile, film=trailer.film, allowed=False)
    assert not can_see_still(child)
