"""Stale CSRF tokens, expired sessions and wrong methods."""

import pytest
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from recommender.models import Profile
from tests.support.clients import PASSWORD

pytestmark = pytest.mark.django_db

SAME_ORIGIN = {"Origin": "http://testserver"}
PROFILE_FORM = {"name": '<Ann> "A"', "rules": "household", "avoided_topics": ["drugs", "racism"]}


@pytest.fixture
def stale_client(parent):
    """The admin's client, whose requests fail the CSRF check unless they have a current token."""
    http_client = Client(enforce_csrf_checks=True)
    http_client.cookies = parent.cookies
    return http_client


def resubmit_form(http_client, response, **extra_fields):
    form = {"csrfmiddlewaretoken": str(response.context["csrf_token"])} | extra_fields
    for name, value in response.context["hidden_fields"]:
        form.setdefault(name, []).append(value)
    return http_client.post(response.request["PATH_INFO"], form, headers=SAME_ORIGIN)


def test_a_stale_form_is_resubmitted_with_its_values(stale_client):
    response = stale_client.post("/profiles/new/", PROFILE_FORM, headers=SAME_ORIGIN)
    assert (response.status_code, Profile.objects.count()) == (403, 1)
    assert "<Ann>" not in response.text
    resubmit_form(stale_client, response)
    assert Profile.objects.get(name=PROFILE_FORM["name"]).avoided_topics == ["drugs", "racism"]


def test_passwords_and_files_are_requested_again(stale_client):
    passwords = dict.fromkeys(("password", "password1", "password2"), PASSWORD)
    form = passwords | {"username": "second", "file": SimpleUploadedFile("list.csv", b"x")}
    response = stale_client.post("/accounts/", form, headers=SAME_ORIGIN)
    assert PASSWORD not in response.text
    assert response.text.count('type="password"') == 3 and "Choose list.csv again" in response.text
    resubmit_form(stale_client, response, **passwords)
    assert User.objects.filter(username="second").exists()


@pytest.mark.parametrize("headers", [{}, {"Origin": "null"}, {"Origin": "http://testserver:8096"}])
def test_a_form_from_another_origin_is_not_offered_again(stale_client, headers):
    response = stale_client.post("/profiles/new/", PROFILE_FORM, headers=headers)
    assert response.status_code == 403
    assert "did not come from this site" in response.text and "racism" not in response.text


def test_an_expired_session_keeps_the_input(client):
    response = client.post("/profiles/new/", PROFILE_FORM, headers=SAME_ORIGIN)
    assert "You are signed out" in response.text and 'value="racism"' in response.text
    assert client.post("/profiles/new/", PROFILE_FORM).url.startswith("/sign-in/")


def test_a_wrong_method_gets_a_page(parent):
    response = parent.get("/sign-out/")
    assert (response.status_code, response["Allow"]) == (405, "POST")
    assert "Nothing was changed" in response.text
