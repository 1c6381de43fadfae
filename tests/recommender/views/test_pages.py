import io
import random

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from PIL import Image

from classifiers.levels.limits import LIMIT_PRESETS
from recommender.access.context import AccessContext
from recommender.models import Film, FindingRecord, Source, Thumbnail
from recommender.queries.film_cards import build_film_cards
from recommender.queries.film_lists import FilmFilters, FilmList, FilmListQuery
from recommender.queries.film_summaries import build_film_summaries
from recommender.verdicts.certificate_text import format_certificate
from recommender.verdicts.decision import ContentPolicy
from tests.support.clients import get_listed_titles
from tests.support.films import PROFANE_LINE, SAMPLE_TRAILER, make_film_directory

pytestmark = pytest.mark.django_db


def test_without_a_library_the_catalogue_is_listed_and_called_an_estimate(client):
    cards = client.get("/recommended/").context["cards"]
    assert len(cards) == 36
    assert "No subtitles or video of yours" in client.get(f"/films/{cards[0].film.pk}/").text


@pytest.mark.parametrize("profile", ["young", "child", "teen"])
def test_the_lists_agree_with_each_films_own_verdict(profile):
    access = AccessContext(ContentPolicy(LIMIT_PRESETS[profile]), locked=False)
    for film_list in (FilmList.RECOMMENDED, FilmList.NOT_RECOMMENDED):
        rows = FilmListQuery(access, FilmFilters()).get_sorted_rows(film_list).tolist()
        assert {summary.verdict.name for summary in build_film_summaries(access, rows[:60] + rows[-60:])} == {
            film_list
        }


@pytest.mark.parametrize("profile", ["young", "child", "teen", "adult"])
def test_cards_agree_with_the_full_summaries(films, profile):
    access = AccessContext(ContentPolicy(LIMIT_PRESETS[profile]), locked=False)
    metadata = access.catalogue.metadata
    rows = (
        random.Random(0).sample(range(len(metadata.ids)), 60)
        + metadata.find_rows(film.pk for film in films).tolist()
    )
    for card, summary in zip(build_film_cards(access, rows), build_film_summaries(access, rows), strict=True):
        assert (card.film.pk, card.supported_age) == (summary.film.pk, summary.supported_age)
        assert (card.brief.name, card.brief.is_unsure) == (summary.verdict.name, summary.verdict.unsure)
        assert card.brief.reason == summary.short_reason
        assert card.known_levels == pytest.approx(summary.known_levels)


def test_each_film_of_a_library_is_in_its_own_list(films, parent):
    assert get_listed_titles(parent, "/recommended/?as=child") == ["Méadow"]
    assert get_listed_titles(parent, "/not-recommended/?as=child") == ["<b>Rude"]
    assert get_listed_titles(parent, "/unscreened/?as=child") == ["Unknown"]
    assert get_listed_titles(parent, "/recommended/?order=safest") == ["Méadow", "<b>Rude", "Unknown"]
    assert len(get_listed_titles(parent, "/recommended/?owned=0")) == 36


@pytest.mark.parametrize(
    ("query", "expected_title"),
    [
        ("TOY STORY", "Toy Story"),
        ("toy stroy", "Toy Story"),
        ("tóy stor", "Toy Story"),
        ("toystory", "Toy Story"),
        ("story toy 1995", "Toy Story"),
        ("zzqzzq", None),
        ("%00", None),
        ("%25 _", None),
    ],
)
def test_search_tolerates_case_accents_and_typos(parent, query, expected_title):
    assert next(iter(get_listed_titles(parent, f"/search/?q={query}")), None) == expected_title


def test_every_listed_film_satisfies_the_filters(parent):
    summaries = parent.get(
        "/recommended/?genre=Comedy&year_from=1990&year_to=1999&violence=3&order=newest"
    ).context["cards"]
    assert len(summaries) > 10
    assert [summary.film.year for summary in summaries] == sorted(
        (summary.film.year for summary in summaries), reverse=True
    )
    for summary in summaries:
        assert "Comedy" in Film.objects.get(pk=summary.film.pk).genres
        assert 1990 <= summary.film.year <= 1999
        assert summary.known_levels["violence"] < 3.5


def test_a_film_of_unknown_length_does_not_pass_a_runtime_filter(index_library, parent, library):
    for name, minutes in (("Short", 80), ("Long", 140), ("Unknown", "")):
        make_film_directory(
            library, f"{name} (2020)", {"movie.nfo": f"<movie><runtime>{minutes}</runtime></movie>"}
        )
    index_library()
    assert get_listed_titles(parent, "/recommended/?minutes=90") == ["Short"]
    assert "1 title is left out because its length is unknown" in parent.get("/recommended/?minutes=90").text


def test_tabs_keep_and_count_the_filters_and_clear_keeps_the_search(films, parent):
    response = parent.get("/recommended/?as=child&year_to=2000")
    assert 'href="/not-recommended/?as=child&amp;year_to=2000"' in response.text
    assert {count for _, _, count in response.context["tabs"]} == {0}
    assert parent.get("/search/?q=toy&year_to=2000").context["clear_url"] == "/search/?q=toy"


def test_a_search_includes_the_catalogue_beside_a_library(films, parent):
    assert get_listed_titles(parent, "/search/?q=toy story")[0] == "Toy Story"


@pytest.mark.parametrize(
    "text", ["R", "US:R", "Rated R", "USA:Rated R for violence, language", "GB:U / US:R"]
)
def test_certificates_have_one_form(text):
    assert format_certificate(text) == "R"


def test_titles_and_cues_are_escaped_and_findings_load_on_request(films, parent):
    url = films[1].get_absolute_url()
    assert PROFANE_LINE not in parent.get(url).text
    assert PROFANE_LINE in parent.get(f"{url}?show=scenes").text
    for page in (
        parent.get(path).text for path in (f"{url}?show=scenes", f"{url}how/", "/", "/search/?q=rude")
    ):
        assert "&lt;b&gt;Rude" in page
        assert page.count("<script") == page.count("<script src=")
        assert "<b>Rude" not in page


def test_a_film_page_has_its_poster_trailer_and_boxed_frame(index_library, parent, library):
    poster = io.BytesIO()
    Image.effect_mandelbrot((600, 900), (-2, -1, 1, 1), 50).save(poster, "PNG")
    directory = make_film_directory(
        library, "A (2020)", {"poster.png": poster.getvalue(), "trailer.mp4": SAMPLE_TRAILER.read_bytes()}
    )
    index_library()
    poster_picture, trailer = Thumbnail.objects.get(), Source.objects.get(source_type="trailer")
    flag = FindingRecord.objects.create(
        source=trailer,
        category="violence",
        label="gun",
        score=0.9,
        start=1,
        end=3,
        boxes=[[0.1, 0.2, 0.5, 1]],
    )
    Thumbnail.objects.create(finding=flag, jpeg=poster_picture.jpeg)
    page = parent.get(trailer.film.get_absolute_url(), {"show": "scenes"}).text
    assert '<rect x="10.0%" y="20.0%" width="40.0%" height="80.0%"/>' in page
    assert f'src="/frames/{flag.pk}.jpg" alt="The frame that best shows gun, at 0:01"' in page
    assert 'data-seek="1.0"' in page
    assert Image.open(io.BytesIO(parent.get(f"/posters/{poster_picture.pk}.jpg").content)).size == (400, 600)
    partial_response = parent.get(f"/trailers/{trailer.pk}", headers={"Range": "bytes=4-7"})
    assert (partial_response.status_code, b"".join(partial_response.streaming_content)) == (206, b"ftyp")
    (directory / "trailer.mp4").write_text("another file, which no one has screened")
    assert parent.get(f"/trailers/{trailer.pk}").status_code == 404


@pytest.mark.parametrize("query", ["violence=11", "year_from=soon", "order=random"])
def test_a_mistyped_filter_is_refused_and_not_ignored(client, query):
    assert client.get(f"/recommended/?{query}").status_code == 400


@pytest.mark.parametrize("route", ["/search/", "/api/films"])
def test_query_count_is_independent_of_list_length(parent, route):
    def count_queries(query):
        with CaptureQueriesContext(connection) as captured:
            parent.get(route, {"q": query})
        return len(captured)

    assert Film.objects.filter(title__icontains="the").count() > 100
    count_queries("warm")
    assert count_queries("toy story") == count_queries("the")
