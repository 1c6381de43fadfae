"""Lockouts after wrong PINs and passwords. Client addresses are only values in test requests."""

from ipaddress import ip_network

import pytest
from django.test import Client, RequestFactory
from hypothesis import HealthCheck, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from recommender.access.authentication import MAX_UNDECLARED_PROXY_ATTEMPTS, get_client_address
from tests.support.clients import PASSWORD

pytestmark = pytest.mark.django_db

PROXY, CLIENT, OTHER_CLIENT = "10.0.0.2", "192.0.2.1", "192.0.2.2"


@pytest.fixture
def trusted_proxy(settings):
    settings.TRUSTED_PROXIES = [ip_network("10.0.0.0/24")]


def sign_in(password, peer=CLIENT, forwarded_for=""):
    browser = Client(REMOTE_ADDR=peer, headers={"X-Forwarded-For": forwarded_for})
    return browser.post("/sign-in/", {"username": "parent", "password": password}).status_code == 302


def resolve_client(peer, forwarded_for):
    return get_client_address(RequestFactory().get("/", REMOTE_ADDR=peer, HTTP_X_FORWARDED_FOR=forwarded_for))


def test_a_new_pin_ends_the_lockout(parent, child):
    url = f"/profiles/{parent.profile.pk}/enter/"
    for _ in range(6):
        response = child.post(url, {"pin": "0000"})
    assert "Too many wrong" in response.text
    parent.post("/pin/", {"password": PASSWORD, "pin": "1357"})
    assert child.post(url, {"pin": "1357"}).status_code == 302


def test_a_new_password_ends_the_lockouts(parent):
    for _ in range(5):
        sign_in("wrong")
        parent.post("/pin/", {"password": "wrong", "pin": "1357"})
    assert not sign_in(PASSWORD)
    parent.account.set_password("another pass phrase")  # As `matinee changepassword` does.
    parent.account.save()
    assert sign_in("another pass phrase")
    parent.force_login(parent.account)
    assert parent.post("/pin/", {"password": "another pass phrase", "pin": "1357"}).status_code == 302


def test_clients_of_a_trusted_proxy_are_throttled_separately(parent, trusted_proxy):
    for index in range(5):
        sign_in("wrong", PROXY, f"198.51.100.{index}, {OTHER_CLIENT}, {CLIENT}")
    assert not sign_in(PASSWORD, PROXY, CLIENT)
    assert sign_in(PASSWORD, PROXY, OTHER_CLIENT)


@pytest.mark.parametrize("peer", [CLIENT, "127.0.0.1"])
def test_the_header_of_an_untrusted_peer_is_ignored(parent, peer):
    for _ in range(5):
        sign_in("wrong", peer, OTHER_CLIENT)
    assert not sign_in(PASSWORD, peer, "198.51.100.1")
    assert sign_in(PASSWORD, OTHER_CLIENT)


def test_an_undeclared_https_proxy_separates_clients_up_to_a_shared_limit(parent, settings):
    settings.BEHIND_HTTPS = True
    for _ in range(MAX_UNDECLARED_PROXY_ATTEMPTS):
        sign_in("wrong", "127.0.0.1", CLIENT)
    assert not sign_in(PASSWORD, "127.0.0.1", CLIENT)
    assert sign_in(PASSWORD, "127.0.0.1", OTHER_CLIENT)
    for index in range(MAX_UNDECLARED_PROXY_ATTEMPTS):
        sign_in("wrong", "127.0.0.1", f"198.51.100.{index}")
    assert not sign_in(PASSWORD, "127.0.0.1", OTHER_CLIENT)


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "expected"),
    [
        (PROXY, "", PROXY),
        (PROXY, f"{CLIENT}, unknown", PROXY),
        (PROXY, f"{CLIENT},10.0.0.3", CLIENT),
        (PROXY, f"{CLIENT}:4711", CLIENT),
        (f"::ffff:{PROXY}", CLIENT, CLIENT),
        (PROXY, "2001:DB8::1", "2001:db8::/64"),
        (PROXY, "[2001:db8::2]:4711", "2001:db8::/64"),
        ("fe80::1%eth0", CLIENT, "fe80::/64"),
        ("", CLIENT, ""),
    ],
)
def test_the_client_address_is_the_nearest_untrusted_hop(trusted_proxy, peer, forwarded_for, expected):
    assert resolve_client(peer, forwarded_for) == expected


@hypothesis_settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(header=st.text() | st.ip_addresses().map(str))
def test_no_header_sent_by_the_client_changes_its_address(trusted_proxy, header):
    assert resolve_client(CLIENT, header) == CLIENT
    assert resolve_client(PROXY, f"{header}, {CLIENT}") == CLIENT
