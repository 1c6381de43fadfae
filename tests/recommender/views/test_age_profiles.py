"""Profiles with a birth month, caution and avoided topics, on pages and in commands."""

import json
from dataclasses import replace
from datetime import date

import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError
from django.utils import timezone

from classifiers.levels.limits import AGE_LIMITS, LIMIT_PRESETS, Caution, Limits
from classifiers.topics.types import Topic
from recommender.management.base import build_context_from_options
from recommender.management.commands.screen import Command as ScreenCommand
from recommender.models import Film, Override, Profile
from recommender.verdicts.decision import ContentPolicy
from tests.support.clients import PIN, create_token_client
from tests.support.films import make_clean_film

pytestmark = pytest.mark.django_db

AGE_FORM = {
    "name": "Sam",
    "month_of_birth": 6,
    "year_of_birth": 2018,
    "preset": "adult",
    "rules": "household",
}


@pytest.fixture(autouse=True)
def set_today(monkeypatch):
    """A function that sets the date. It starts on the last day of the birth month of `AGE_FORM`, at age 8."""

    def set_date(today):
        monkeypatch.setattr(timezone, "localdate", lambda: today)

    set_date(date(2027, 6, 30))
    return set_date


def create_profile(parent, **fields):
    assert parent.post("/profiles/new/", AGE_FORM | fields).status_code == 302
    return Profile.objects.latest("pk")


def get_policy(http_client, url="/"):
    return http_client.get(url).context["access"].policy


def count_films(http_client, url):
    return http_client.get(url).context["page"].paginator.count


def parse_options(*arguments):
    options = ScreenCommand().create_parser("matinee", "screen").parse_args(["film", *arguments])
    return build_context_from_options(vars(options)).policy


def test_limits_follow_a_birthday_except_the_adjusted_ones(parent, set_today):
    profile = create_profile(parent, adjusted_language=0, adjusted_certificate="none")
    assert profile.limits == replace(AGE_LIMITS[8], language=0, certificate=None, consensus_age=None)
    set_today(date(2031, 7, 1))
    assert profile.limits == replace(AGE_LIMITS[13], language=0, certificate=None, consensus_age=None)


def test_lists_follow_a_birthday(parent, set_today):
    url = f"/recommended/?as={create_profile(parent).pk}"
    assert count_films(parent, url) == count_films(parent, "/recommended/?age=8")
    set_today(date(2027, 7, 1))
    assert (
        count_films(parent, url)
        == count_films(parent, "/recommended/?age=9")
        > count_films(parent, "/recommended/?age=8")
    )


def test_resubmitting_the_rendered_form_changes_nothing(parent):
    fields = {
        "adjusted_sex": 0,
        "adjusted_certificate": "none",
        "avoided_topics": ["drugs"],
        "caution": "careful",
    }
    profile = create_profile(parent, **fields)
    assert create_profile(parent, **fields) == profile
    form = parent.get(f"/profiles/{profile.pk}/").context["form"]
    values = {field.name: field.value() for field in form if field.value() is not None}
    assert parent.post(f"/profiles/{profile.pk}/", values).url == "/profiles/"
    assert Profile.objects.get(pk=profile.pk).policy == profile.policy


def test_clearing_the_birth_month_discards_the_adjustments(parent):
    profile = create_profile(parent, adjusted_sex=9)
    cleared_fields = {"month_of_birth": "", "year_of_birth": "", "preset": "young", "adjusted_sex": 9}
    parent.post(f"/profiles/{profile.pk}/", AGE_FORM | cleared_fields)
    profile.refresh_from_db()
    assert (profile.birth_month, profile.limit_adjustments, profile.limits) == (
        None,
        {},
        LIMIT_PRESETS["young"],
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"month_of_birth": ""}, "Choose the month too"),
        ({"year_of_birth": ""}, "Choose the year too"),
        ({"year_of_birth": 2027, "month_of_birth": 7}, "in the future"),
        ({"year_of_birth": 1918}, "valid choice"),
        ({"month_of_birth": 13}, "valid choice"),
        ({"adjusted_fright": 11}, "valid choice"),
        ({"avoided_topics": "spiders"}, "valid choice"),
        ({"caution": "reckless"}, "valid choice"),
        ({"rules": "paper"}, "ignore an age"),
    ],
)
def test_invalid_form_creates_no_profile(parent, fields, message):
    assert message in parent.post("/profiles/new/", AGE_FORM | fields).text
    assert not Profile.objects.filter(name="Sam").exists()


@pytest.mark.parametrize("locked", ["on", ""])
def test_reaching_18_neither_unlocks_nor_grants_admin_rights(parent, set_today, locked):
    profile = create_profile(parent, locked=locked)
    set_today(date(2036, 7, 1))
    parent.post(f"/profiles/{profile.pk}/enter/", {"pin": PIN})
    access = parent.get("/").context["access"]
    assert access.profile == profile
    assert (access.policy.limits, access.locked, access.is_admin) == (Limits(), bool(locked), False)


def test_profile_that_only_avoids_topics_has_limits(parent, films):
    profile = create_profile(parent, month_of_birth="", year_of_birth="", avoided_topics="racism")
    assert not profile.has_admin_rights
    assert count_films(parent, "/recommended/?q=unknown") == 1
    assert count_films(parent, f"/recommended/?q=unknown&as={profile.pk}") == 0


def test_groups_and_visitors_get_the_strictest_of_each_setting(parent, client):
    first = create_profile(
        parent, locked="on", adjusted_substances=0, caution="relaxed", avoided_topics="drugs"
    )
    second = create_profile(parent, name="Kim", locked="on", caution="careful", avoided_topics="bullying")
    for policy in (get_policy(parent, f"/?with={first.pk}&with={second.pk}"), get_policy(client)):
        assert (policy.limits.substances, policy.caution) == (0, Caution.CAREFUL)
        assert policy.avoided_topics == {Topic.DRUGS, Topic.BULLYING}
    assert "bullying" not in client.get("/").text


def test_api_lists_filter_by_age(parent):
    api_client = create_token_client(parent.profile)
    films = api_client.get("/api/films?age=6").json()["films"]
    assert films
    assert max(film["age"] for film in films) <= 6
    assert api_client.get("/api/films?age=2").status_code == 422


def test_options_adjust_an_age_or_a_household_profile(parent):
    profile = create_profile(parent, caution="careful", avoided_topics="drugs")
    assert parse_options() == ContentPolicy()
    assert parse_options("--limits", "substances=3") == ContentPolicy(Limits(substances=3))
    assert parse_options("--age", "9", "--limits", "sex=0").limits == replace(AGE_LIMITS[9], sex=0)
    assert parse_options("--age", "0").limits == AGE_LIMITS[3]
    assert parse_options("--profile", "sam") == profile.policy
    assert parse_options(
        "--profile",
        "parent/Sam",
        "--caution",
        "relaxed",
        "--avoid",
        "Jump-scares, racism",
        "--avoid",
        "nudity",
    ) == ContentPolicy(
        AGE_LIMITS[8],
        caution=Caution.RELAXED,
        avoided_topics=frozenset({Topic.DRUGS, Topic.JUMP_SCARES, Topic.RACISM, Topic.NUDITY}),
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--age", "-1"], "not an age"),
        (["--age", "7.5"], "not an age"),
        (["--age", "2018"], "not an age"),
        (["--age", "8", "--profile", "teen"], "only one"),
        (["--avoid", "drugs,spiders"], "'spiders' is not a topic"),
        (["--avoid", ","], "not a topic"),
        (["--caution", "reckless"], "invalid choice"),
        (["--avoid", "drugs", "--rules", "paper"], "ignores"),
        (["--profile", "nobody"], "does not name one profile"),
        (["--profile", "Sam"], "ambiguous: give parent/Sam or other/Sam"),
    ],
)
def test_invalid_options_are_errors(parent, run_command, arguments, message):
    for account in (parent.account, User.objects.create_user("other")):
        Profile.objects.create(account=account, name="Sam")
    with pytest.raises(CommandError, match=message):
        run_command("screen", "film", *arguments)


def test_screen_reports_the_lowest_recommended_age(run_screen, library):
    directory = make_clean_film(library, certificate="PG-13")
    assert run_screen(directory)["age"] == 13
    assert [run_screen(directory, "--age", age)["verdict"] for age in (12, 13)] == [
        "not_recommended",
        "recommended",
    ]


def test_recommend_and_export_apply_a_household_profiles_denials(parent, films, run_command, tmp_path):
    ratings_path = tmp_path / "ratings.csv"
    ratings_path.write_text("Const,Your Rating\ntt0114709,9\n")
    profile = create_profile(parent)

    def list_titles():
        output = run_command("recommend", ratings_path, "--profile", "Sam", "--owned", "--json")
        return [film["title"] for film in json.loads(output)["films"]]

    assert "Méadow" in list_titles()
    Override.objects.create(profile=profile, film=Film.objects.get(title="Méadow"), allowed=False)
    assert "Méadow" not in list_titles()
    output = run_command("export", "--owned", "--profile", "Sam")
    assert {film["title"]: film["verdict"] for film in map(json.loads, output.splitlines())}[
        "Méadow"
    ] == "denied"
    assert "2018" not in output
