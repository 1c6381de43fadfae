"""Build the small and the large installation of the page benchmark. Requires `django.setup()`."""

import csv
import shutil
import time
from pathlib import Path

import numpy as np
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import transaction

from recommender.catalogue.scores import build_score, load_assessment
from recommender.importers.library import import_library
from recommender.importers.ratings import import_movielens
from recommender.models import (
    CatalogueState,
    FeedbackMark,
    Film,
    FindingRecord,
    Job,
    Pin,
    Profile,
    Score,
    Source,
)
from recommender.services.ratings import STAR_VALUES, retrain_ranking_model, save_mark, save_rating

FILM_COUNT = 60_000
RATING_COUNT = 1_000_000
RATER_COUNT = 7_000
LIBRARY_FILM_COUNT = 2_000
FINDINGS_PER_FILM = 50
RATINGS_PER_PROFILE = 500
REAL_FILMS = ("Toy Story", "Green Street Hooligans", "Inception")
PIN = "2468"


def build_small_installation(data_directory: Path, library_directory: Path) -> None:
    """Add three real films and two profiles to the shipped catalogue."""
    for name in REAL_FILMS:
        for film_directory in (data_directory / "library").glob(f"{name} (*"):
            copy_directory = library_directory / film_directory.name
            shutil.copytree(film_directory, copy_directory, copy_function=shutil.copyfile)
            copy_directory.chmod(0o755)
    import_library(library_directory)
    call_command("reindex")
    account = User.objects.create_user("parent", is_staff=True)
    Pin.objects.create(account=account, digest=make_password(PIN))
    for name, preset in (("Parent", "adult"), ("Child", "child")):
        Profile.objects.create(account=account, name=name, preset=preset, locked=preset == "child")


def enlarge_installation(work_directory: Path, with_retraining: bool) -> None:
    """Add synthetic films, ratings and findings to the small installation."""
    rng = np.random.default_rng(0)
    catalogue_films = list(Film.objects.filter(directory=None))
    _write_movielens(work_directory, catalogue_films, rng)
    start = time.perf_counter()
    rating_count = import_movielens(work_directory)[1].added
    elapsed_seconds = time.perf_counter() - start
    print(f"import_movielens: {rating_count:,} ratings, {rating_count / elapsed_seconds:,.0f} a second")
    if with_retraining:
        retrain_ranking_model()
    with transaction.atomic():
        _create_scores_and_findings(catalogue_films, rng)
        _create_feedback(rng)
        Job.objects.all().delete()
        CatalogueState.renew_revision()


def _write_movielens(work_directory: Path, catalogue_films: list[Film], rng: np.random.Generator) -> None:
    words = [word for film in catalogue_films for word in film.title.split()]
    movies = [("movieId", "title", "genres")]
    links = [("movieId", "imdbId")]
    for film_index in range(FILM_COUNT):
        film = catalogue_films[film_index % len(catalogue_films)]
        title = " ".join(words[word_index] for word_index in rng.integers(len(words), size=3))
        movies.append((film_index, f"{title} ({film.year})", "|".join(film.genres)))
        links.append(
            (film_index, film.imdb_id[2:] if film_index < len(catalogue_films) else 90_000_000 + film_index)
        )
    popularity = 1 / (np.arange(FILM_COUNT) + 20)
    film_indexes = rng.choice(FILM_COUNT, 2 * RATING_COUNT, p=popularity / popularity.sum())
    # Encode each (rater, film) pair as one integer, to remove duplicates.
    rater_film_codes = np.unique(
        rng.integers(RATER_COUNT, size=len(film_indexes)) * FILM_COUNT + film_indexes
    )
    rater_film_codes = np.sort(rng.choice(rater_film_codes, RATING_COUNT, replace=False))
    stars = rng.integers(1, 11, RATING_COUNT) / 2
    timestamps = rng.integers(10**9, 17 * 10**8, RATING_COUNT)
    ratings = [
        ("userId", "movieId", "rating", "timestamp"),
        *zip(*divmod(rater_film_codes, FILM_COUNT), stars, timestamps, strict=True),
    ]
    for name, rows in (("movies", movies), ("links", links), ("ratings", ratings)):
        with (work_directory / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)


def _create_scores_and_findings(catalogue_films: list[Film], rng: np.random.Generator) -> None:
    film_ids = rng.choice(
        Film.objects.filter(score=None).values_list("pk", flat=True), LIBRARY_FILM_COUNT, replace=False
    ).tolist()
    Score.objects.bulk_create(
        (
            build_score(Film(pk=pk), load_assessment(film))
            for pk, film in zip(film_ids, catalogue_films, strict=False)
        ),
        500,
    )
    findings = list(
        FindingRecord.objects.filter(label="offensive").values(
            "category", "label", "score", "start", "end", "text"
        )
    )
    for pk in film_ids:
        Film.objects.filter(pk=pk).update(directory=f"/films/{pk}")
        source = Source.objects.create(
            film_id=pk, source_type="subtitles", path=f"/films/{pk}/film.srt", status="partial"
        )
        FindingRecord.objects.bulk_create(
            FindingRecord(source=source, **finding) for finding in findings[:FINDINGS_PER_FILM]
        )


def _create_feedback(rng: np.random.Generator) -> None:
    film_ids = list(Film.objects.order_by("pk").values_list("pk", flat=True)[:5000])
    for profile in Profile.objects.all():
        for pk in rng.choice(film_ids, RATINGS_PER_PROFILE, replace=False).tolist():
            save_rating(profile, pk, float(rng.choice(STAR_VALUES)))
        for pk in rng.choice(film_ids, 100, replace=False).tolist():
            save_mark(profile, pk, str(rng.choice(list(FeedbackMark))))
