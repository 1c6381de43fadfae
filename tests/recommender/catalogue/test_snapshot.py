"""A snapshot that is updated after a rescore must equal one that is loaded from the database."""

import numpy as np
import pytest

from recommender.access.context import build_profile_context
from recommender.catalogue.scores import rescore_film
from recommender.catalogue.snapshot import get_catalogue_snapshot
from recommender.models import CatalogueState, Film, Profile, Score
from recommender.models.jobs import fetch_instances
from recommender.queries.ranking import load_user_preferences
from recommender.services.ratings import save_rating
from tests.support.films import make_clean_film

pytestmark = pytest.mark.django_db


@pytest.fixture
def film(library, index_library):
    make_clean_film(library)
    index_library()
    return Film.objects.get(title="Meadow", directory__isnull=False)


def test_rescore_applies_a_new_certificate_and_runtime_without_a_reload(film, child):
    policy, before = child.profile.policy, get_catalogue_snapshot()
    (row,) = before.metadata.find_rows([film.pk])
    assert before.get_verdicts(policy).recommended_mask[row]
    assert before.get_ages([row]) < 17

    Film.objects.filter(pk=film.pk).update(admin_certificate="R", runtime=5400)
    rescore_film(film.pk)
    updated = get_catalogue_snapshot()
    assert updated.metadata is before.metadata
    assert updated.get_verdicts(policy).withheld_mask[row]
    assert child.get(film.get_absolute_url()).status_code == 404

    CatalogueState.renew_revision()
    reloaded = get_catalogue_snapshot()
    for name in ("recommended_mask", "withheld_mask", "safest_first_rows"):
        np.testing.assert_array_equal(
            *(getattr(item.get_verdicts(policy), name) for item in (updated, reloaded))
        )
    np.testing.assert_array_equal(updated.get_ages(), reloaded.get_ages())
    np.testing.assert_array_equal(updated.metadata.runtimes, reloaded.metadata.runtimes)


def test_preferences_survive_a_rescore_but_not_a_rating_or_a_new_model(film, parent):
    def load_preferences():
        return load_user_preferences(build_profile_context(parent.profile))

    initial = load_preferences()
    rescore_film(film.pk)
    assert load_preferences() is initial
    save_rating(parent.profile, film.pk, 5)
    rated = load_preferences()
    assert rated.rated_mask.sum() == 1
    CatalogueState.renew_revision("ranking_revision")
    assert load_preferences() is not rated


def test_fetched_instances_equal_those_of_the_orm(film, child):
    for model, pk in ((Film, film.pk), (Score, film.pk), (Profile, child.profile.pk)):
        (fetched,) = fetch_instances(model, f"WHERE {model._meta.pk.column} = %s", pk)
        expected = model.objects.get(pk=pk)
        for field in model._meta.concrete_fields:
            assert repr(getattr(fetched, field.attname)) == repr(getattr(expected, field.attname))
