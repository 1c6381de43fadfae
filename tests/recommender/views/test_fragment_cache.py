"""Cached page fragments are invalidated by changes, and never reach another access context."""

import pytest

from recommender.catalogue.snapshot import MAX_CACHE_BYTES, LruCache
from recommender.models import Film, FindingRecord, Override
from tests.support.films import make_clean_film

pytestmark = pytest.mark.django_db


def test_a_denial_hides_a_film_that_was_just_listed(films, child, client):
    meadow = films[0]
    for http_client in (child, client):
        assert "Méadow" in http_client.get("/").text
    Override.objects.create(profile=child.profile, film=meadow, allowed=False)
    for http_client in (child, client):
        assert "Méadow" not in http_client.get("/").text
        assert http_client.get(meadow.get_absolute_url()).status_code == 404


def test_a_mark_shows_at_once_and_only_to_its_profile(films, parent, child):
    for http_client in (parent, child):
        assert "icon bookmark" not in http_client.get("/").text
    child.post(f"/films/{films[0].pk}/opinion/", {"mark": "watchlist"})
    assert "icon bookmark" in child.get("/").text
    assert "icon bookmark" in parent.get(f"/?as={child.profile.pk}").text
    assert "icon bookmark" not in parent.get("/").text


def test_review_decision_shows_immediately_and_findings_stay_hidden_from_the_child(films, parent, child):
    rude, flag = films[1], FindingRecord.objects.get(source__film=films[1], label="offensive")
    Override.objects.create(profile=child.profile, film=rude, allowed=True)
    url = rude.get_absolute_url()
    assert f"dismissed:{flag.pk}:open" in parent.get(f"{url}?show=scenes&as={child.profile.pk}").text
    assert "fuck" not in child.get(f"{url}?show=scenes&as={child.profile.pk}").text
    parent.post("/desk/rule/", {"ruling": f"dismissed:{flag.pk}:open"})
    assert f"open:{flag.pk}:dismissed" in parent.get(f"{url}?show=scenes&as={child.profile.pk}").text


@pytest.mark.parametrize("denied_index", range(3))
def test_denial_of_one_copy_applies_to_all_copies(index_library, library, parent, child, denied_index):
    for subdirectory in "abc":
        make_clean_film(library / subdirectory, "Meadow (2020)", imdb_id="tt9990001")
    index_library()
    films = list(Film.objects.filter(title="Meadow", year=2020))
    copies = [film.get_absolute_url() for film in films]
    assert [child.get(url).status_code for url in copies] == [200] * 3
    Override.objects.create(profile=child.profile, film=films[denied_index], allowed=False)
    assert [child.get(url).status_code for url in copies] == [404] * 3
    assert "on another copy" in parent.get(copies[denied_index - 1]).text


def test_full_cache_evicts_the_oldest_entry():
    cache, value_bytes = LruCache(), MAX_CACHE_BYTES // 3
    for letter in "abc":
        cache.get_or_compute(letter, lambda letter=letter: letter * value_bytes)
    assert [cache.get_or_compute(letter, lambda: "new")[:3] for letter in "cba"] == ["ccc", "bbb", "new"]
