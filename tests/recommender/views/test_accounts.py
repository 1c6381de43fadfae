"""Admin rights, account management, stale profile forms and repeated submissions."""

import copy

import pytest
from django.contrib.auth.models import User
from django.test import Client

from recommender.models import Film, Override, Pin, Profile, Token
from recommender.views.accounts import get_setup_url_path
from tests.support.clients import PASSWORD, PIN, create_signed_in_client, create_token_client

pytestmark = pytest.mark.django_db

LIMITS = {"violence": 2, "language": 1, "fright": 2, "sex": 1, "certificate": "G", "rules": "household"}
NEW_ACCOUNT = {"username": "second", "password1": PASSWORD, "password2": PASSWORD, "is_staff": "on"}
NEW_PASSWORD = dict.fromkeys(("new_password1", "new_password2"), "another pass phrase")
PIN_PROMPT = "This takes the PIN"


def get_access_context(http_client):
    return http_client.get("/").context["access"]


def post_with_lost_response(http_client, url, form=None):
    """Submit a form whose response, with its cookies, a second click then aborts."""
    cookies = copy.deepcopy(http_client.cookies)
    http_client.post(url, form)
    http_client.cookies = cookies


def switch_account(admin, account, active):
    return admin.post(f"/accounts/{account.pk}/", {"active": active, "password": PASSWORD}, follow=True)


@pytest.fixture
def teen(parent):
    """A client in an unlocked profile with limits, on the admin's account."""
    http_client = create_signed_in_client(parent.account)
    http_client.profile = Profile.objects.create(account=parent.account, name="Teen", preset="teen")
    http_client.post(f"/profiles/{http_client.profile.pk}/enter/")
    return http_client


@pytest.fixture
def neighbour(db):
    return create_signed_in_client(User.objects.create_user("neighbour", password=PASSWORD))


def test_a_profile_with_limits_has_no_admin_rights(teen, parent):
    for url in (
        "/accounts/",
        "/backups/",
        "/libraries/",
        "/welcome/",
        "/status/",
        "/desk/?as=adult",
        f"/desk/?with={parent.profile.pk}",
    ):
        assert teen.get(url).status_code == 403
    assert teen.post("/accounts/", NEW_ACCOUNT | {"password": PASSWORD}).status_code == 403
    assert "has no admin rights" in teen.get("/settings/").text


def test_gaining_admin_rights_from_a_profile_with_limits_requires_the_pin(teen, parent):
    adult_form = LIMITS | {"name": "Teen", "preset": "adult"}
    for url, form in (
        (f"/profiles/{parent.profile.pk}/enter/", {}),
        (f"/profiles/{parent.profile.pk}/tokens/", {}),
        (f"/profiles/{parent.profile.pk}/delete/", {"name": "parent"}),
        (f"/profiles/{teen.profile.pk}/", adult_form),
        ("/profiles/new/", adult_form | {"name": "New"}),
    ):
        assert PIN_PROMPT in teen.post(url, form).text
    assert [entry.preset for entry in Profile.objects.all()] == ["adult", "teen"]
    teen.post(f"/profiles/{teen.profile.pk}/", adult_form | {"pin": PIN})
    assert get_access_context(teen).is_admin


def test_entering_a_profile_with_limits_clears_the_pin_entry(teen, parent):
    teen.post(f"/profiles/{parent.profile.pk}/enter/", {"pin": PIN})
    teen.post(f"/profiles/{teen.profile.pk}/enter/")
    assert PIN_PROMPT in teen.post(f"/profiles/{parent.profile.pk}/enter/").text


def test_an_admin_with_limits_and_no_pin_can_regain_admin_rights(parent):
    Pin.objects.all().delete()
    Profile.objects.update(preset="teen")
    parent.post("/profiles/new/", LIMITS | {"name": "Admin", "preset": "adult"})
    parent.post(f"/profiles/{Profile.objects.get(name='Admin').pk}/enter/")
    assert get_access_context(parent).is_admin


@pytest.mark.parametrize("credentials", [{}, {"password": ""}, {"password": PIN}])
def test_managing_accounts_requires_the_password(parent, neighbour, credentials):
    parent.post("/accounts/", NEW_ACCOUNT | credentials)
    parent.post(f"/accounts/{neighbour.account.pk}/", {"active": "0"} | credentials)
    parent.post(f"/accounts/{neighbour.account.pk}/delete/", credentials)
    parent.post(f"/accounts/{neighbour.account.pk}/password/", NEW_PASSWORD | credentials)
    assert get_access_context(neighbour).profile == neighbour.profile
    assert sorted(User.objects.values_list("username", "is_active")) == [
        ("neighbour", True),
        ("parent", True),
    ]


def test_deactivation_revokes_only_that_accounts_sessions_and_tokens_permanently(parent, neighbour):
    api_client, admin_api_client = create_token_client(neighbour.profile), create_token_client(parent.profile)
    switch_account(parent, neighbour.account, "0")
    switch_account(parent, neighbour.account, "1")
    assert get_access_context(neighbour).profile is None
    assert [entry.get("/api/films").status_code for entry in (api_client, admin_api_client)] == [401, 200]
    neighbour.post("/sign-in/", {"username": "neighbour", "password": PASSWORD})
    switch_account(parent, neighbour.account, "1")
    assert get_access_context(neighbour).profile == neighbour.profile


def test_an_account_deactivated_before_the_upgrade_does_not_revive_its_sessions(parent, neighbour):
    create_token_client(neighbour.profile)
    User.objects.filter(username="neighbour").update(is_active=False)
    switch_account(parent, neighbour.account, "1")
    assert get_access_context(neighbour).profile is None
    assert not Token.objects.exists()


def test_deactivation_lifts_the_accounts_limits_from_visitors_and_tells_the_admin(parent, neighbour, client):
    child_limits = get_access_context(client).policy.limits
    toddler = Profile.objects.create(account=neighbour.account, name="Toddler", preset="young", locked=True)
    film = Film.objects.get(pk=client.get("/recommended/").context["cards"][0].film.pk)
    Override.objects.create(profile=toddler, film=film, allowed=False)
    assert "may watch: Toddler" in parent.get("/accounts/").text
    confirmation = parent.post(f"/accounts/{neighbour.account.pk}/", {"active": "0"})
    assert client.get(film.get_absolute_url()).status_code == 404
    for response in (confirmation, switch_account(parent, neighbour.account, "0")):
        assert "visitors rise from violence 3" in response.text
        assert "(1) are no longer blocked" in response.text
    assert get_access_context(client).policy.limits == child_limits
    assert client.get(film.get_absolute_url()).status_code == 200
    assert "visitors fall to violence 3" in switch_account(parent, neighbour.account, "1").text
    assert get_access_context(client).policy.limits == toddler.limits


@pytest.mark.parametrize("action", ["", "delete/"])
def test_unlocking_or_deleting_the_strictest_profile_warns_about_visitors(parent, action):
    toddler = Profile.objects.create(account=parent.account, name="Toddler", preset="young", locked=True)
    form = LIMITS | {"name": "Toddler", "preset": "young", "pin": PIN}
    assert "visitors rose to" in parent.post(f"/profiles/{toddler.pk}/{action}", form, follow=True).text


def test_the_pin_form_of_a_second_tab_opens_the_profiles_values(parent, child):
    sibling = Profile.objects.create(account=parent.account, name="Sibling", preset="young", locked=True)
    for profile in (child.profile, sibling):
        form = parent.post(f"/profiles/{profile.pk}/", {"pin": PIN, "reload": "1"}, follow=True).context[
            "form"
        ]
        assert (form["name"].value(), form["locked"].value()) == (profile.name, True)


def test_a_stale_edit_form_does_not_overwrite_a_newer_change(parent, teen):
    url = f"/profiles/{teen.profile.pk}/"
    initial_state = parent.get(url).context["form"]["initial_state"].value()
    form = LIMITS | {"name": "Teen", "preset": "teen", "initial_state": initial_state, "pin": PIN}
    for _ in range(2):
        assert parent.post(url, form | {"locked": "on"}).url == "/profiles/"
    assert "Not saved" in parent.post(url, form, follow=True).text
    assert get_access_context(teen).locked


def test_a_double_tap_on_a_profile_enters_it(parent, child):
    for profile, form in ((child.profile, {}), (parent.profile, {"pin": PIN})):
        post_with_lost_response(parent, f"/profiles/{profile.pk}/enter/", form)
        assert get_access_context(parent).profile == child.profile
        parent.post(f"/profiles/{profile.pk}/enter/", form)
        assert get_access_context(parent).profile == profile


@pytest.mark.parametrize("is_response_lost", [False, True])
def test_submitting_setup_and_sign_in_twice_signs_in(is_response_lost):
    for url, fields in (
        (get_setup_url_path(), NEW_ACCOUNT),
        ("/sign-in/", {"username": "second", "password": PASSWORD}),
    ):
        http_client = Client(enforce_csrf_checks=True)
        form = fields | {"csrfmiddlewaretoken": str(http_client.get(url).context["csrf_token"])}
        assert http_client.post(url, fields).status_code == 403
        if is_response_lost:
            post_with_lost_response(http_client, url, form)
        else:
            http_client.post(url, form)
        assert http_client.post(url, form).url == "/"
        assert get_access_context(http_client).is_admin
    assert User.objects.count() == 1


def test_a_used_setup_link_creates_no_account_and_throttles_guesses(client):
    url = get_setup_url_path()
    Client().post(url, NEW_ACCOUNT)
    assert client.post(url, NEW_ACCOUNT | {"username": "third"}).status_code == 404
    for password in [*"12345", PASSWORD]:
        assert client.post(url, NEW_ACCOUNT | {"password1": password}).status_code == 404
    assert User.objects.count() == 1


def test_adding_an_account_twice_succeeds_once(parent):
    form = NEW_ACCOUNT | {"password": PASSWORD}
    assert [parent.post("/accounts/", form).status_code for _ in range(2)] == [302, 302]
    other_password = dict.fromkeys(("password1", "password2"), "another pass phrase")
    assert "already exists" in parent.post("/accounts/", form | other_password).text
    assert User.objects.count() == 2


def test_creating_and_deleting_a_profile_twice_succeeds_once(parent):
    form = LIMITS | {"name": "Small", "preset": ""}
    assert [parent.post("/profiles/new/", form).status_code for _ in range(2)] == [302, 302]
    assert "already have a profile" in parent.post("/profiles/new/", form | {"locked": "on"}).text
    url = f"/profiles/{Profile.objects.get(name='Small').pk}/delete/"
    assert [parent.post(url, {"name": "Small"}).url for _ in range(2)] == ["/profiles/"] * 2
    assert [parent.post("/sign-out/").url for _ in range(2)] == ["/"] * 2


def test_deleting_an_account_is_confirmed_and_removes_its_profiles_and_tokens(parent, neighbour):
    Profile.objects.create(account=neighbour.account, name="Toddler", preset="young", locked=True)
    api_client, url = create_token_client(neighbour.profile), f"/accounts/{neighbour.account.pk}/delete/"
    confirmation = parent.get(url).text
    assert "(neighbour, Toddler)" in confirmation and "visitors rise" in confirmation
    assert [parent.post(url, {"password": PASSWORD}).url for _ in range(2)] == ["/accounts/"] * 2
    assert list(Profile.objects.all()) == [parent.profile]
    assert get_access_context(neighbour).profile is None
    assert api_client.get("/api/films").status_code == 401


def test_the_last_admin_cannot_be_deleted_or_deactivated(parent):
    url, form = f"/accounts/{parent.account.pk}/", {"password": PASSWORD, "active": "0"}
    assert "Only another admin" in parent.post(f"{url}delete/", form).text
    assert parent.post(url, form).status_code == 404
    assert User.objects.get().is_active


def test_a_password_reset_validates_the_password_and_ends_the_sessions(parent, neighbour):
    url = f"/accounts/{neighbour.account.pk}/password/"
    assert "too short" in parent.post(url, dict.fromkeys(NEW_PASSWORD, "x") | {"password": PASSWORD}).text
    parent.post(url, NEW_PASSWORD | {"password": PASSWORD})
    assert get_access_context(neighbour).profile is None
    neighbour.post("/sign-in/", {"username": "neighbour", "password": NEW_PASSWORD["new_password1"]})
    assert get_access_context(neighbour).profile == neighbour.profile


def test_a_named_token_is_displayed_once_and_revoked_alone(parent):
    url = f"/profiles/{parent.profile.pk}/tokens/"
    secrets = [parent.post(url, {"name": name}, follow=True).context["secret"] for name in ("Hall", "Den")]
    assert all(secrets) and secrets[1] not in parent.get(url).text
    assert "already a token" in parent.post(url, {"name": "Den"}).text
    parent.post(url, {"revoke": Token.hash_secret(secrets[0])})
    assert list(Token.objects.values_list("name", "digest")) == [("Den", Token.hash_secret(secrets[1]))]


def test_watching_together_requires_a_second_profile(parent, child):
    for query in ("", f"&with={parent.profile.pk}"):
        assert "Tick who is watching" in parent.get(f"/profiles/?together={query}").text
    assert parent.get(f"/profiles/?together=&with={child.profile.pk}").url == f"/?with={child.profile.pk}"
