from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.db.models import F

from recommender.models import FailedAttempt, Profile
from recommender.views.accounts import get_setup_url_path
from tests.support.clients import PASSWORD, PIN, create_signed_in_client, get_listed_titles

pytestmark = pytest.mark.django_db

PROFILE_FORM = {"violence": 2, "language": 1, "fright": 2, "sex": 1, "certificate": "G", "rules": "paper"}


def get_active_profile(http_client):
    return http_client.get("/").context["access"].profile


def count_recommended(http_client):
    return http_client.get("/recommended/").context["page"].paginator.count


def test_the_setup_link_creates_one_admin_and_then_stops_working(client):
    link = get_setup_url_path()
    assert client.get(f"{link[:-2]}_/").status_code == 404
    client.post(link, {"username": "parent", "password1": PASSWORD, "password2": PASSWORD})
    assert client.get("/").context["access"].is_admin
    assert client.get(link).status_code == 404
    assert get_setup_url_path() is None


def test_a_locked_profile_has_its_own_limits_and_never_the_papers_rules(parent):
    page = parent.get("/profiles/new/").text
    assert "Such as " in page
    parent.post("/profiles/new/", PROFILE_FORM | {"name": "Small", "preset": "", "locked": "on"})
    policy = Profile.objects.get(name="Small").policy
    assert (policy.rules, policy.limits.violence, policy.limits.certificate.text) == ("household", 2, "G")


def test_the_last_unlocked_profile_cannot_be_locked(parent):
    response = parent.post(f"/profiles/{parent.profile.pk}/", PROFILE_FORM | {"name": "Me", "locked": "on"})
    assert "must stay unlocked" in response.text


def test_leaving_a_locked_profile_requires_the_pin(parent, child):
    switch_url = f"/profiles/{parent.profile.pk}/enter/"
    for url, form in (
        (switch_url, {}),
        (switch_url, {"pin": "0000"}),
        (switch_url, {"pin": ""}),
        ("/sign-out/", {}),
    ):
        assert "This takes the PIN" in child.post(url, form).text
        assert get_active_profile(child) == child.profile
    child.post(switch_url, {"pin": PIN})
    assert get_active_profile(child) == parent.profile


def test_changing_a_locked_profile_requires_the_pin(parent, child):
    url, form = f"/profiles/{child.profile.pk}/", PROFILE_FORM | {"name": "Child", "preset": "adult"}
    assert "This takes the PIN" in parent.post(url, form).text
    assert child.post(url, form | {"pin": PIN}).status_code == 403
    assert get_active_profile(child).locked
    parent.post(url, form | {"pin": PIN})
    assert not get_active_profile(child).locked


def test_pin_attempts_are_throttled_across_sessions(parent, child):
    switch_url = f"/profiles/{parent.profile.pk}/enter/"
    for attempt in range(5):
        parent.post(f"/profiles/{child.profile.pk}/", {"pin": attempt})
    assert "Too many wrong tries" in child.post(switch_url, {"pin": PIN}).text
    FailedAttempt.objects.update(last_attempt_at=F("last_attempt_at") - timedelta(seconds=61))
    child.post(switch_url, {"pin": PIN})
    assert get_active_profile(child) == parent.profile


def test_password_attempts_are_throttled(parent, client):
    for attempt in range(5):
        client.post("/sign-in/", {"username": "parent", "password": attempt})
        client.post("/sign-in/", {"username": "parent", "password": ""})
    assert "Too many wrong" in client.post("/sign-in/", {"username": "parent", "password": PASSWORD}).text


def test_sign_in_rejects_an_external_redirect(parent, client):
    form = {"username": "parent", "password": PASSWORD, "next": "//example.com/"}
    assert client.post("/sign-in/", form).url == "/"


def test_a_browser_whose_profile_is_deleted_becomes_a_visitor(parent, child):
    parent.post(f"/profiles/{child.profile.pk}/delete/", {"pin": PIN, "name": "Child"})
    assert get_active_profile(child) is None
    assert child.get("/").context["access"].locked


def test_every_locked_profiles_limits_apply_to_visitors(parent, child, client):
    child_count = count_recommended(client)
    assert child_count == count_recommended(child)
    Profile.objects.create(account=parent.account, name="Open", preset="young")
    assert count_recommended(client) == child_count
    Profile.objects.filter(name="Open").update(locked=True)
    assert 0 < count_recommended(client) < child_count


def test_signing_in_can_be_required(client, settings):
    settings.REQUIRE_SIGN_IN = True
    assert client.get("/").url.startswith("/sign-in/")
    assert client.get("/api/films").status_code == 401


def test_a_parent_allows_and_denies_and_sees_why_each_film_is_hidden(films, parent, child, index_library):
    meadow, rude, _ = films
    withheld_url = f"/not-recommended/?as={child.profile.pk}"
    assert "language" in parent.get(withheld_url).context["cards"][0].brief.reason.lower()
    parent.post(f"/profiles/{child.profile.pk}/films/{rude.pk}/", {"word": "allow", "pin": PIN})
    parent.post(f"/profiles/{child.profile.pk}/films/{meadow.pk}/", {"word": "deny"})
    index_library()
    assert get_listed_titles(child, "/recommended/") == [rude.title]
    assert [card.brief.reason for card in parent.get(withheld_url).context["cards"]] == [
        "A parent has blocked it."
    ]


def test_one_account_cannot_reach_anothers_profiles(parent, child):
    passwords = dict.fromkeys(("password", "password1", "password2"), PASSWORD)
    parent.post("/accounts/", passwords | {"username": "neighbour"})
    neighbour, pk = create_signed_in_client(User.objects.get(username="neighbour")), child.profile.pk
    for url in (f"/profiles/{pk}/", f"/?as={pk}", f"/?with={pk}", f"/profiles/{pk}/ratings/"):
        assert neighbour.get(url).status_code == 404
    assert neighbour.get("/desk/").status_code == 403


def test_creating_a_locked_profile_does_not_bypass_the_pin(parent, child):
    parent.post("/profiles/new/", PROFILE_FORM | {"name": "Decoy", "preset": "child", "locked": "on"})
    assert "This takes the PIN" in parent.get(f"/profiles/{child.profile.pk}/").text


def test_password_change_is_throttled(parent):
    form = dict.fromkeys(("new_password1", "new_password2"), "another pass phrase")
    for attempt in range(5):
        parent.post("/password/", form | {"old_password": attempt})
    assert "Too many wrong" in parent.post("/password/", form | {"old_password": PASSWORD}).text
