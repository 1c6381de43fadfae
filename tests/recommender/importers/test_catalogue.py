"""Importing the shipped catalogue into a new and an existing installation."""

import numpy as np
import pytest

from classifiers.catalogue.films import load_catalogue
from recommender.catalogue.scores import load_assessment, rescore_film
from recommender.catalogue.snapshot import get_catalogue_snapshot
from recommender.importers.catalogue import import_catalogue
from recommender.models import CatalogueState, Film, Job, Override, Score, UserFeedback
from tests.support.clients import get_listed_titles
from tests.support.films import make_clean_film

pytestmark = pytest.mark.django_db

TOY_STORY, FROZEN_2010 = "tt0114709", "tt1323045"


def upgrade_catalogue():
    CatalogueState.objects.update(seed_catalogue_version="older")
    import_catalogue()


def test_catalogue_films_have_no_score_and_no_job(run_command):
    upgrade_catalogue()
    run_command("reindex", "--all", "--queue")
    assert Film.objects.filter(is_in_catalogue=True).count() == len(load_catalogue())
    assert (Score.objects.count(), Job.objects.exclude(film=None).count()) == (0, 0)


def test_snapshot_inputs_equal_each_film_assessment():
    snapshot = get_catalogue_snapshot()
    for row in range(0, len(snapshot.metadata.ids), 50):
        film = Film.objects.get(pk=snapshot.metadata.ids[row])
        actual, expected = snapshot.decision_inputs[row], load_assessment(film).inputs[0]
        for name in actual.dtype.names:
            # The catalogue stores topic probabilities in steps of 0.02.
            tolerance = 0.02 if name == "topics" else 0
            np.testing.assert_allclose(actual[name], expected[name], atol=tolerance, err_msg=f"{film} {name}")


def test_upgrade_keeps_user_data_and_withholds_owned_films_until_rematched(index_library, library, child):
    # Before the upgrade, the catalogue lacks the R-rated film, and has one film that it later drops.
    directory = make_clean_film(library, "Meadow (2010)")
    (directory / "movie.nfo").unlink()
    make_clean_film(library, "Lantern Meadow (2020)")
    index_library()
    Film.objects.filter(imdb_id=FROZEN_2010).delete()
    owned = Film.objects.get(directory=str(directory))
    Film.objects.filter(pk=owned.pk).update(title="Frozen", search_key="frozen")
    dropped = Film.objects.create(imdb_id="tt9999991", title="Dropped", is_in_catalogue=True)
    rated = Film.objects.get(imdb_id=TOY_STORY)
    Film.objects.filter(pk=rated.pk).update(movielens_id=1, admin_levels={"violence": 9}, title="Old title")
    rescore_film(rated.pk)
    UserFeedback.objects.create(profile=child.profile, film=owned, stars=4)
    Override.objects.create(profile=child.profile, film=rated, allowed=False)
    directory.rename(library / "Frozen (2010)")
    assert get_listed_titles(child, "/recommended/?owned=1") == ["Lantern Meadow"]

    upgrade_catalogue()
    for film in Film.objects.exclude(directory=None):
        rescore_film(film.pk)
    assert get_listed_titles(child, "/recommended/?owned=1") == []

    index_library()
    assert get_listed_titles(child, "/recommended/?owned=1") == ["Lantern Meadow"]
    assert not Film.objects.get(pk=dropped.pk).is_in_catalogue
    rated = Film.objects.get(pk=rated.pk)
    assert (rated.title, rated.movielens_id, rated.overrides.get().allowed) == ("Toy Story", 1, False)
    assert load_assessment(rated).estimate.levels["violence"] == 9
    owned = Film.objects.get(pk=owned.pk, directory=str(library / "Frozen (2010)"))
    assert (owned.imdb_id, owned.certificate, owned.feedback_entries.get().stars) == (FROZEN_2010, "R", 4)
    assert set(Score.objects.values_list("film__title", flat=True)) == {
        "Toy Story",
        "Frozen",
        "Lantern Meadow",
    }
