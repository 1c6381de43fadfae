"""Record a profile's ratings, marks and reports, and retrain the ranking model on the ratings."""

import time
from itertools import chain

import numpy as np
from django.db import transaction
from django.db.models import F, Value
from django.db.models.functions import Coalesce

from classifiers.core.errors import MatineeError
from classifiers.ranking.fitting import fit_ranking_model
from classifiers.ranking.model import RatingArrays, get_ranking_version
from recommender.catalogue.snapshot import FilmMetadataTable
from recommender.models import (
    CatalogueState,
    FeedbackMark,
    Profile,
    RankingModelRecord,
    Rating,
    Report,
    UserFeedback,
)
from recommender.queries.ranking import build_ranking_items

STAR_VALUES = tuple(half / 2 for half in range(1, 11))
"""The valid ratings, from 0.5 to 5."""
MAX_REPORT_LENGTH = 1000
MAX_OPEN_REPORTS = 10
"""Per profile and film, so that one profile cannot flood the review queue."""


@transaction.atomic
def save_rating(profile: Profile, film_id: int, stars: float | None) -> None:
    """Store a rating, or clear it if `stars` is None. Rating a film removes it from the watchlist."""
    defaults = {"stars": stars, "timestamp": stars and time.time()}
    UserFeedback.objects.update_or_create(profile=profile, film_id=film_id, defaults=defaults)
    if stars:
        UserFeedback.objects.filter(profile=profile, film_id=film_id, mark=FeedbackMark.WATCHLIST).update(
            mark=""
        )


def save_mark(profile: Profile, film_id: int, mark_value: str) -> None:
    """Store `mark_value`, which is a `FeedbackMark` value, or empty to clear the mark."""
    UserFeedback.objects.update_or_create(profile=profile, film_id=film_id, defaults={"mark": mark_value})


@transaction.atomic
def create_report(profile: Profile, film_id: int, verdict: str, text: str) -> None:
    """Create a report, unless an identical one is open.

    `verdict` describes the verdict that the reporter saw. Raises `MatineeError` at `MAX_OPEN_REPORTS`.
    """
    # The row lock serializes concurrent submissions from one profile.
    Profile.objects.select_for_update().filter(pk=profile.pk).first()
    open_reports = Report.objects.filter(profile=profile, film_id=film_id, closed=False)
    if open_reports.filter(verdict=verdict, text=text).exists():
        return
    if open_reports.count() >= MAX_OPEN_REPORTS:
        raise MatineeError(
            f"This report was not saved: you already have {MAX_OPEN_REPORTS} open reports on this film. "
            "Send it again after an admin has closed one."
        )
    Report.objects.create(profile=profile, film_id=film_id, verdict=verdict, text=text)


RATING_ROW_DTYPE = np.dtype([("user", "i8"), ("film", "i8"), ("stars", "f4"), ("time", "f8")])


def is_ranking_model_outdated() -> bool:
    return RankingModelRecord.objects.exclude(version=get_ranking_version()).exists()


def retrain_ranking_model() -> None:
    """Fit and store the ranking model, or delete it if there are no ratings."""
    imported = Rating.objects.values_list("movielens_user_id", "film_id", "stars", "timestamp")
    # Profile ids are negated, so that they cannot collide with MovieLens user ids.
    local = UserFeedback.objects.exclude(stars=None).values_list(
        -F("profile_id"), "film_id", "stars", Coalesce("timestamp", Value(0.0))
    )
    rows = np.fromiter(chain(imported.iterator(20_000), local.iterator()), RATING_ROW_DTYPE)
    if not len(rows):
        RankingModelRecord.objects.all().delete()
        return
    listing = FilmMetadataTable("")
    users = np.unique(rows["user"], return_inverse=True)[1]
    ratings = RatingArrays(users, listing.find_rows(rows["film"]), rows["stars"], rows["time"])
    weights = fit_ranking_model(build_ranking_items(listing), ratings).to_bytes()
    with transaction.atomic():
        RankingModelRecord.objects.update_or_create(
            pk=1, defaults={"version": get_ranking_version(), "weights": weights}
        )
        CatalogueState.renew_revision("ranking_revision")
