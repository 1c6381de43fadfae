"""Reports, ratings, marks and the favourites picker keep everything that was submitted."""

import pytest

from recommender.models import Film, Override, Report, UserFeedback

pytestmark = pytest.mark.django_db


@pytest.fixture
def film_url(parent):
    return Film.objects.first().get_absolute_url()


def list_feedback():
    return list(UserFeedback.objects.values_list("stars", "mark"))


def list_film_ids(response):
    return [summary.film.pk for summary in response.context["cards"]]


def test_distinct_reports_are_kept_and_a_resubmission_is_not_duplicated(parent, film_url):
    for text in ("Too violent", "Swearing too", "Swearing too"):
        parent.post(f"{film_url}report/", {"text": text})
    assert [record.text for record in parent.get("/desk/").context["reports"]] == [
        "Too violent",
        "Swearing too",
    ]


def test_a_report_over_the_limit_is_rejected_and_deletes_none(parent, film_url):
    responses = [parent.post(f"{film_url}report/", {"text": index}) for index in range(11)]
    assert "was not saved" in responses[-1].text
    assert [record.text for record in Report.objects.all()] == [str(index) for index in range(10)]
    parent.post(f"/desk/reports/{Report.objects.first().pk}/")
    assert parent.post(f"{film_url}report/", {"text": "Again"}).status_code == 302


@pytest.mark.parametrize("mark", ["seen", "watchlist", "unwanted"])
def test_a_mark_keeps_the_rating_and_a_stale_removal_keeps_a_newer_mark(parent, film_url, mark):
    parent.post(f"{film_url}opinion/", {"stars": "4"})
    parent.post(f"{film_url}opinion/", {"mark": mark})
    parent.post(f"{film_url}opinion/", {"unmark": "unwanted" if mark == "watchlist" else "watchlist"})
    assert list_feedback() == [(4, mark)]


def test_a_rated_film_leaves_the_watchlist_and_can_be_removed_from_seen(parent, film_url):
    parent.post(f"{film_url}opinion/", {"mark": "watchlist"})
    parent.post(f"{film_url}opinion/", {"stars": "4"})
    assert list_feedback() == [(4, "")]
    response = parent.post(f"{film_url}opinion/", {"unmark": "seen"}, follow=True)
    assert "no longer marked as seen, or rated 4 stars" in response.text
    assert list_film_ids(parent.get("/seen/")) == []


@pytest.mark.parametrize(("parameter", "expected_names"), [("as", ["Child"]), ("with", ["Child", "parent"])])
def test_a_mark_is_saved_for_the_profiles_that_the_page_shows(parent, child, parameter, expected_names):
    query = f"?{parameter}={child.profile.pk}"
    film_id = list_film_ids(response := parent.get(f"/recommended/{query}"))[0]
    assert f'formaction="/films/{film_id}/opinion/{query}"' in response.text
    form = {"mark": "watchlist", "viewers": response.context["access"].viewer_key}
    parent.post(f"/films/{film_id}/opinion/{query}", form)
    assert sorted(UserFeedback.objects.values_list("profile__name", flat=True)) == expected_names


def test_a_page_of_the_previous_profile_saves_nothing(parent, child):
    film_id = list_film_ids(child.get("/recommended/"))[0]
    response = child.post(f"/films/{film_id}/opinion/", {"stars": "1", "viewers": parent.profile.pk})
    assert (response.status_code, list_feedback()) == (409, [])


def test_a_group_cannot_change_its_members_ratings(parent, child):
    film_id = list_film_ids(child.get("/recommended/"))[0]
    parent.post(f"/films/{film_id}/opinion/", {"stars": "4"})
    for form in ({"stars": "1"}, {"unmark": "seen"}):
        child.post(f"/films/{film_id}/opinion/?with={parent.profile.pk}", form)
    assert list_feedback() == [(4, "")]


@pytest.mark.parametrize("form", [{}, {"stars": "9", "mark": "seen"}, {"stars": "4", "mark": "loved"}])
def test_invalid_feedback_saves_nothing(parent, film_url, form):
    assert parent.post(f"{film_url}opinion/", form).status_code == 400
    assert list_feedback() == []


def test_a_favourites_search_keeps_the_selection_and_saves_nothing(parent):
    selected_ids = list_film_ids(parent.get("/favourites/"))[:2]
    response = parent.post("/favourites/", {"film": selected_ids, "q": "zzqzzq", "find": ""}, follow=True)
    assert list_film_ids(response) == selected_ids
    assert response.text.count(" checked") == 2
    assert list_feedback() == []


def test_a_favourites_search_finds_a_film_marked_as_seen(parent):
    film = Film.objects.get(title="Toy Story")
    UserFeedback.objects.create(profile=parent.profile, film=film, mark="seen")
    assert film.pk in list_film_ids(parent.get("/favourites/?q=toy story"))


def test_a_favourite_that_is_now_denied_stays_hidden_and_the_rest_are_saved(child):
    denied_id, allowed_id = film_ids = list_film_ids(child.get("/favourites/"))[:2]
    Override.objects.create(profile=child.profile, film_id=denied_id, allowed=False)
    assert denied_id not in list_film_ids(child.get("/favourites/", {"film": film_ids}))
    response = child.post("/favourites/", {"film": film_ids}, follow=True)
    assert "Not saved: 1 of" in response.text
    assert 'href="/favourites/"' in response.text
    assert [record.film_id for record in UserFeedback.objects.all()] == [allowed_id]
