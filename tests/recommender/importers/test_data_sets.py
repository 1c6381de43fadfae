"""Importing MovieLens, reviews and the catalogue."""

import json

import pytest
from django.core.management import CommandError

from recommender.models import Film, Rating, Review
from tests.support.films import make_film_directory

pytestmark = pytest.mark.django_db

MOVIELENS = {
    "movies.csv": 'movieId,title,genres\n1,"Kite, The (2020)",Drama|War\n2,Moth,(no genres listed)\nx,B,\n',
    "links.csv": "movieId,imdbId,tmdbId\n1,9999991,5\n2,99992,\n",
    "ratings.csv": "userId,movieId,rating,timestamp\n1,1,4.5,100\n1,2,2.0,100\n2,1,9,100\n2,3,1,100\n",
}


def test_movielens_imports_films_and_ratings_and_reports_skipped_rows(run_command, tmp_path):
    directory = make_film_directory(tmp_path, "ml", MOVIELENS)
    output = run_command("import_movielens", directory)
    assert "Films: 2 added, 0 changed, 0 unchanged, 1 skipped" in output
    assert "ratings.csv line 4: the rating '9' is not from 0.5 to 5" in output
    assert "ratings.csv line 5: movies.csv has no film 3" in output
    kite = Film.objects.get(imdb_id="tt9999991")
    assert (kite.title, kite.year, kite.genres, kite.ratings.get().stars) == (
        "The Kite",
        2020,
        ["Drama", "War"],
        4.5,
    )
    assert Film.objects.get(imdb_id="tt0099992").genres == []

    (directory / "ratings.csv").write_text("userId;movieId;rating;timestamp\n1;1;3,5;200\n1;2;2;100\n")
    output = run_command("import_movielens", directory)
    assert "Films: 0 added, 0 changed, 2 unchanged" in output
    assert "Ratings: 0 added, 1 changed, 1 unchanged" in output
    assert sorted(Rating.objects.values_list("stars", flat=True)) == [2.0, 3.5]


def test_invalid_movielens_file_changes_nothing(run_command, tmp_path):
    directory = make_film_directory(tmp_path, "ml", MOVIELENS | {"ratings.csv": "a,b\n1,2\n"})
    with pytest.raises(CommandError, match=r"ratings\.csv.*userid"):
        run_command("import_movielens", directory)
    assert not Film.objects.exclude(movielens_id=None).exists()


REVIEW_FILES = {
    "csv": {"r.csv": "imdb_id,text,stars\ntt9999991,Lovely.,9\ntt9999991,A load of fucking shit.,1\n"},
    "jsonl": {
        "r.jsonl": "\n".join(
            json.dumps({"imdb_id": "tt9999991", "text": text, "stars": stars})
            for text, stars in [("Lovely.", 9), ("A load of fucking shit.", 1)]
        )
    },
    "aclImdb": {
        "pos/0_9.txt": "Lovely.",
        "neg/0_1.txt": "A load of fucking shit.",
        "urls_pos.txt": "http://www.imdb.com/title/tt9999991/usercomments\n",
        "urls_neg.txt": "http://www.imdb.com/title/tt9999991/usercomments\n",
    },
}


@pytest.mark.parametrize("layout", REVIEW_FILES)
def test_reviews_import_once_from_each_layout_and_are_screened(run_command, tmp_path, layout):
    directory = make_film_directory(tmp_path, "reviews", REVIEW_FILES[layout])
    path = directory if layout == "aclImdb" else next(directory.iterdir())
    assert "2 added, 0 changed, 0 unchanged" in run_command("import_reviews", path)
    assert "0 added, 0 changed, 2 unchanged" in run_command("import_reviews", path)
    run_command("reindex")
    source = Film.objects.get(imdb_id="tt9999991").sources.get()
    assert (source.item_count, source.findings.get().text) == (2, "A load of fucking shit.")
    assert sorted(Review.objects.values_list("stars", flat=True)) == [1, 9]


def test_review_without_id_is_skipped(run_command, tmp_path):
    (tmp_path / "r.csv").write_text("text\nLovely.\n")
    film = Film.objects.first()
    assert "it has no imdb_id" in run_command("import_reviews", tmp_path / "r.csv")
    assert not Review.objects.exists()
    run_command("import_reviews", tmp_path / "r.csv", "--movie", film.imdb_id)
    assert film.reviews.get().text == "Lovely."
