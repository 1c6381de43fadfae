"""Import reviews that identify their film by IMDb id."""

import hashlib
from collections import defaultdict
from pathlib import Path

from django.db import transaction
from tqdm import tqdm

from classifiers.core.errors import MatineeError, UnreadableFileError
from classifiers.core.types import SourceType
from classifiers.text.reviews import ReviewText, read_reviews
from recommender.catalogue.scores import lock_film
from recommender.importers.summary import ImportSummary
from recommender.jobs import queue_jobs
from recommender.models import CatalogueState, Film, Review, Source, Stage

FILMS_PER_TRANSACTION = 100


def import_reviews(path: Path, film: Film | None = None) -> ImportSummary:
    """Import the reviews at `path`.

    Rows without an IMDb id belong to `film`. An unknown id creates a film whose title is that id.
    """
    try:
        review_file = read_reviews(path)
    except UnreadableFileError as error:
        raise MatineeError(f"{path}: {error}") from error
    summary = ImportSummary("reviews", skipped=review_file.row_errors)
    reviews_by_imdb_id = defaultdict(list)
    for review in review_file.reviews:
        if review.imdb_id or film:
            reviews_by_imdb_id[review.imdb_id].append(review)
        else:
            summary.skipped.append(
                f"{review.text[:40]!r}: it has no imdb_id; add one, or name its film with --movie"
            )
    imdb_ids = list(reviews_by_imdb_id)
    with tqdm(desc="Importing", total=len(imdb_ids), unit="film", delay=2) as progress_bar:
        for start in range(0, len(imdb_ids), FILMS_PER_TRANSACTION):
            with transaction.atomic():
                for imdb_id in imdb_ids[start : start + FILMS_PER_TRANSACTION]:
                    _store_reviews(
                        film if film and not imdb_id else _get_or_create_film(imdb_id),
                        reviews_by_imdb_id[imdb_id],
                        summary,
                    )
                    progress_bar.update()
                CatalogueState.renew_revision()
    return summary


def _get_or_create_film(imdb_id: str) -> Film:
    return Film.objects.get_or_create(imdb_id=imdb_id, defaults={"title": imdb_id, "search_key": imdb_id})[0]


def _store_reviews(film: Film, reviews: list[ReviewText], summary: ImportSummary) -> None:
    lock_film(film.pk)
    stored_stars_by_digest = dict(film.reviews.values_list("digest", "stars"))
    reviews_by_digest = {_hash_review(review.text): review for review in reviews}
    summary.unchanged += len(reviews) - len(reviews_by_digest)
    rows = []
    for digest, review in reviews_by_digest.items():
        is_new = digest not in stored_stars_by_digest
        is_changed = review.stars not in (None, stored_stars_by_digest.get(digest))
        summary.count_item(is_new=is_new, is_changed=is_changed)
        if is_new or is_changed:
            rows.append(Review(film=film, text=review.text, digest=digest, stars=review.stars))
    Review.objects.bulk_create(
        rows, update_conflicts=True, unique_fields=["film", "digest"], update_fields=["stars"]
    )
    if reviews_by_digest.keys() - stored_stars_by_digest.keys():
        queue_review_screening(film)


def queue_review_screening(film: Film) -> None:
    """Queue screening of the imported reviews of `film`.

    They are append-only, so their count is the fingerprint.
    """
    defaults = {"source_type": SourceType.REVIEWS, "fingerprint": str(film.reviews.count())}
    Source.objects.update_or_create(film=film, path="", defaults=defaults)
    queue_jobs([film.pk], Stage.TEXT)


def _hash_review(text: str) -> str:
    return hashlib.blake2b(" ".join(text.split()).encode(), digest_size=16).hexdigest()
