"""The inbox, the near misses, bulk decisions and their undo."""

import importlib
import re
from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from django.contrib.auth.models import User
from django.db import connection

from recommender.access.context import build_group_context, build_profile_context, build_view_as_context
from recommender.catalogue.scores import rescore_film
from recommender.models import DecisionBatch, Film, Override, Profile
from recommender.queries.decisions import (
    build_child_contexts,
    build_decision_token,
    count_inbox_titles,
    find_near_miss_rows,
)
from tests.support.catalogue import delete_catalogue_rows
from tests.support.clients import PIN, create_signed_in_client
from tests.support.films import CLEAN_LINES, PROFANE_LINE, build_srt, make_clean_film, make_series_directory

pytestmark = pytest.mark.django_db


@pytest.fixture
def teen(parent):
    return Profile.objects.create(account=parent.account, name="Teen", preset="teen")


@pytest.fixture
def titles(library, index_library, child, teen):
    """A harmless film, and a series with one harmless and one profane episode."""
    make_clean_film(library, "Meadow (2020)")
    make_series_directory(library, "Hedgerow (2020)", {"S01E01.srt": (), "S01E02.srt": [PROFANE_LINE]})
    delete_catalogue_rows()
    index_library()
    return [Film.objects.get(title=title, series=None) for title in ("Meadow", "Hedgerow")]


def get_tokens(client, url="/decide/"):
    """Return the bulk form's field for each listed title."""
    return dict(re.findall(r'name="(title-\d+)" value="([^"]+)"', client.get(url).text))


def submit_decision(client, action, tokens, *profiles):
    fields = {f"profile-{profile.pk}": "1" for profile in profiles}
    return client.post("/decide/", tokens | fields | {"action": action, "pin": PIN}, follow=True).text


def undo_latest_batch(client, index=0):
    batch = DecisionBatch.objects.order_by("-pk")[index]
    return client.post("/decide/", {"undo": batch.pk}, follow=True).text


def list_overrides():
    return set(Override.objects.values_list("profile__name", "film__title", "allowed"))


def test_bulk_decisions_empty_the_inbox_and_are_undone(titles, parent, child, teen):
    page, tokens = parent.get("/decide/").text, get_tokens(parent)
    assert set(tokens) == {f"title-{film.pk}" for film in titles}
    assert re.search("Only 1 of its 2 episodes may be watched.*too much language", page)

    prompt = parent.post("/decide/", tokens | {"action": "allow", f"profile-{child.profile.pk}": "1"})
    assert 'id="pin"' in prompt.text
    assert "Tick who" in submit_decision(parent, "allow", tokens)
    assert not list_overrides()

    for _ in range(2):  # A double click.
        page = submit_decision(parent, "allow", tokens, child.profile)
    assert re.search(r"undo-description\">Allowed \w+ \(2020\) and \w+ \(2020\) for Child\.", page)
    assert child.get(Film.objects.get(episode=2).get_absolute_url()).status_code == 200
    assert (DecisionBatch.objects.count(), len(get_tokens(parent))) == (1, 2)

    submit_decision(parent, "deny", tokens, teen)
    assert not get_tokens(parent)
    assert "Undone: Blocked" in undo_latest_batch(parent)
    assert "already done" in undo_latest_batch(parent)
    assert list_overrides() == {("Child", "Meadow", True), ("Child", "Hedgerow", True)}
    assert len(get_tokens(parent)) == 2

    # An undo from another tab keeps a later decision.
    submit_decision(parent, "deny", {f"title-{titles[0].pk}": ""}, child.profile)
    assert "Not undone for Meadow (2020) for Child" in undo_latest_batch(parent, index=2)
    assert list_overrides() == {("Child", "Meadow", False)}


def test_a_stale_page_allows_and_accepts_nothing_that_has_changed(
    titles, parent, teen, library, index_library
):
    meadow = titles[0]
    access = build_profile_context(parent.profile)
    film_token = build_decision_token(
        access.catalogue, build_child_contexts(access), access.get_row_or_404(meadow.pk)
    )
    tokens = get_tokens(parent)
    inbox_digest = parent.get("/decide/").context["inbox_digest"]

    submit_decision(parent, "allow", {f"title-{meadow.pk}": tokens[f"title-{meadow.pk}"]}, teen)
    submit_decision(parent, "deny", tokens, teen)
    assert "Not saved for" in submit_decision(parent, "allow", tokens, teen)
    denials = {("Teen", "Meadow", False), ("Teen", "Hedgerow", False)}
    assert list_overrides() == denials

    (library / "Meadow (2020)/film.en.srt").write_text(build_srt(CLEAN_LINES, [PROFANE_LINE] * 9))
    (library / "Hedgerow (2020)/S01E03.srt").write_text(build_srt(CLEAN_LINES, cue_count=256))
    make_clean_film(library, "Orchard (2021)")
    index_library()
    assert "Not undone for Meadow (2020) for Teen" in undo_latest_batch(parent)
    Override.objects.all().delete()
    for action in ("allow", "accept"):
        assert re.search("Not saved for .* and ", submit_decision(parent, action, tokens, teen))
    parent.post(f"/profiles/{teen.pk}/films/{meadow.pk}/", {"word": "allow", "state": film_token})
    assert "Nothing was accepted" in parent.post("/decide/", {"accept_all": inbox_digest}, follow=True).text
    assert not list_overrides()
    assert len(get_tokens(parent)) == 3
    assert list(get_tokens(parent))[-1] == f"title-{meadow.pk}"


def test_accepting_changes_no_verdict_and_an_upgrade_acknowledges_the_library(titles, parent, child):
    other = create_signed_in_client(User.objects.create_user("other"))
    assert "Add a profile" in other.get("/decide/").text
    Profile.objects.create(account=other.account, name="Pupil")
    parent.post("/decide/", {"accept_all": parent.get("/decide/").context["inbox_digest"]})
    assert (len(get_tokens(parent)), len(get_tokens(other)), list_overrides()) == (0, 2, set())
    assert "too old" in undo_latest_batch(other)
    assert "Tick who" in submit_decision(other, "allow", get_tokens(other), child.profile)
    assert other.get(f"/decide/{child.profile.pk}/").status_code == 404
    undo_latest_batch(parent)
    counts = [count_inbox_titles(build_profile_context(client.profile)) for client in (parent, child)]
    assert counts == [2, 0]

    migration = importlib.import_module("recommender.migrations.0014_inbox_and_checklists")
    connection.cursor().execute(migration.ACKNOWLEDGE_OWNED_TITLES_SQL)
    assert get_tokens(parent) == get_tokens(other) == {}


def test_near_misses_are_withheld_undecided_and_close_to_the_limits(parent, child, teen):
    teen.birth_month, teen.avoided_topics = date(date.today().year - 13, 12, 1), ["drugs"]
    teen.save()
    contexts = [build_view_as_context(parent.profile, profile) for profile in (child.profile, teen)]
    for access in (*contexts, build_group_context(parent.profile, [teen])):
        rows, limits = find_near_miss_rows(access, owned_only=False), access.policy.limits
        levels = access.catalogue.decision_inputs["levels"][rows]
        assert len(rows) > 20
        assert not access.allowed_mask[rows].any()
        assert (
            levels
            < np.add([limits.violence, limits.language, limits.fright, limits.sex, limits.substances], 1.5)
        ).all()
        assert not (access.catalogue.metadata.certificate_ages[rows] > 14).any()
        assert (np.diff(access.catalogue.get_ages(rows)) >= 0).all()
        unrestricted = replace(access, policy=replace(access.policy, avoided_topics=frozenset()))
        assert not unrestricted.verdicts.recommended_mask[rows].any()
        assert not len(find_near_miss_rows(access, owned_only=True))
    assert not len(find_near_miss_rows(build_profile_context(child.profile), owned_only=False))

    url = f"/decide/{child.profile.pk}/"
    (first, first_token), (second, second_token), *_ = get_tokens(parent, url).items()
    submit_decision(parent, "deny", {first: first_token}, child.profile)
    parent.post(url, {"single": f"allow {child.profile.pk} {second.removeprefix('title-')} {second_token}"})
    assert sorted(Override.objects.values_list("allowed", flat=True)) == [False, True]
    assert get_tokens(parent, url).keys().isdisjoint([first, second])


def test_a_series_with_a_harsh_episode_is_no_near_miss(titles, parent, child):
    url = f"/decide/{child.profile.pk}/"
    assert not get_tokens(parent, url)
    mild_episode, harsh_episode = titles[1].episodes.order_by("episode")
    levels = {"violence": 5, "language": 0, "fright": 0, "sex": 0, "substances": 0}
    Film.objects.filter(pk=mild_episode.pk).update(admin_levels=levels)
    rescore_film(mild_episode.pk)
    assert not get_tokens(parent, url)
    Override.objects.create(profile=child.profile, film=harsh_episode, allowed=False)
    assert list(get_tokens(parent, url)) == [f"title-{titles[1].pk}"]
