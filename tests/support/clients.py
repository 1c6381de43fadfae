"""Authenticated Django test clients."""

import secrets

from django.test import Client

from recommender.models import Token

PASSWORD = "a long pass phrase"
PIN = "2468"


def create_signed_in_client(account):
    """Return a client signed in to `account`, with `account` and `profile` attributes."""
    http_client = Client()
    http_client.force_login(account)
    http_client.account, http_client.profile = account, account.profiles.first()
    return http_client


def create_token_client(profile):
    secret = secrets.token_hex()
    Token.objects.create(profile=profile, digest=Token.hash_secret(secret))
    return Client(headers={"Authorization": f"Bearer {secret}"})


def get_listed_titles(client, url):
    return [summary.film.title for summary in client.get(url).context["cards"]]
