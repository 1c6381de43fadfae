"""The home page's shelves, the child's view, watching together, and the top of a film's page."""

import pytest

from recommender.models import Film, Override, Profile
from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    build_srt,
    make_clean_film,
    make_film_directory,
    make_series_directory,
)

pytestmark = pytest.mark.django_db


def get_shelf_titles(http_client, url="/"):
    shelves = http_client.get(url).context["shelves"]
    return {shelf.title: [card.film.title for card in cards] for shelf, cards in shelves}


def test_shelves_have_the_newest_films_and_the_watchlist_within_the_limits(
    films, index_library, library, parent, child
):
    make_clean_film(library, "Acorn (2021)")
    index_library()
    for film in films[:2]:
        parent.post(f"/films/{film.pk}/opinion/?as={child.profile.pk}", {"mark": "watchlist"})
    shelves = get_shelf_titles(child)
    assert shelves["New in the library"] == ["Acorn", "Méadow"]
    assert shelves["Watchlist"] == ["Méadow"]
    assert sorted(shelves["Tonight’s picks"]) == ["Acorn", "Méadow"]
    assert len(get_shelf_titles(parent, f"/?as={child.profile.pk}")["Worth adding to the library"]) == 12


def test_a_liked_film_gets_a_shelf_of_similar_films(parent):
    film = Film.objects.get(title="Toy Story")
    parent.post(f"/films/{film.pk}/opinion/", {"stars": "5"})
    assert "Toy Story 2" in get_shelf_titles(parent)["Because you liked Toy Story"]


def test_a_locked_child_sees_pictures_and_no_statistics(films, parent, child):
    url = films[0].get_absolute_url()
    for path in ("/", "/recommended/", url):
        assert 'class="age' in parent.get(path).text
        page = child.get(path).text
        assert 'class="poster' in page
        assert not [text for text in ('class="age', "meters", "Violence", "How this") if text in page]
    assert child.get(f"{url}how/").url == url


def test_a_film_page_names_who_may_watch_and_why(films, parent, child):
    teen = Profile.objects.create(account=parent.account, name="Teen", preset="teen")
    Override.objects.create(profile=teen, film=films[1], allowed=True)
    response = parent.get(films[1].get_absolute_url())
    members = response.context["household"]
    assert [(member.answer, member.brief.label) for member in members] == [
        ("no", "Not recommended"),
        ("yes", "Allowed by a parent"),
    ]
    assert members[0].explanation.startswith("It has too much language (")
    assert "fuzzy" not in response.text
    assert "fuzzy" in parent.get(f"{films[1].get_absolute_url()}how/").text


def test_a_film_that_its_own_files_withhold_says_what_changed(index_library, library, parent, child):
    subtitles = build_srt(CLEAN_LINES, [PROFANE_LINE] * 3)
    make_film_directory(library, "Ratatouille (2007)", {"film.en.srt": subtitles})
    index_library()
    (member,) = parent.get(Film.objects.get(title="Ratatouille").get_absolute_url()).context["household"]
    assert "The catalogue alone would recommend it, but" in member.explanation


def test_a_parent_watching_together_can_open_near_misses_and_a_child_cannot(parent, child):
    query = f"?with={child.profile.pk}"
    card = parent.get(f"/not-recommended/{query}").context["cards"][0]
    assert card.brief.name == "not_recommended"
    assert parent.get(f"/films/{card.film.pk}/{query}").url == f"/films/{card.film.pk}/"
    child_query = f"?with={parent.profile.pk}"
    assert child.get(f"/not-recommended/{child_query}").context["cards"] == []
    assert child.get(f"/films/{card.film.pk}/{child_query}").status_code == 404


def test_a_series_is_not_shown_as_suitable_on_some_of_its_episodes(index_library, library, parent, child):
    directory = make_series_directory(library, "Hedgerow (2020)", {"S01E01.srt": ()})
    (directory / "S01E02.srt").write_text("Not subtitles.")
    index_library()
    url = Film.objects.get(title="Hedgerow", series=None).get_absolute_url()
    assert parent.get(f"{url}?with={child.profile.pk}").context["card"].label == "Some episodes"
    assert child.get(f"{url}?with={parent.profile.pk}").context["card"].overview.episode_count == 1
    assert parent.get(url).context["card"].supported_age is None
    assert parent.get("/search/?q=Hedgerow&type=series").context["cards"][0].supported_age is None
