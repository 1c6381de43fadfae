"""Measure the ranker and its baselines on held-out ratings and held-out lists of similar films."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from itertools import compress, product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from classifiers.ranking.model import (
    MAX_STARS,
    MIN_RELEVANT_STARS,
    HistoryEntry,
    RankingItem,
    RatingArrays,
    convert_stars_to_preference,
)
from classifiers.ranking.ranker import Ranker
from classifiers.training.catalogue.facts import FilmFacts, load_film_facts, select_catalogue_films
from classifiers.training.metrics import Metric
from classifiers.training.ranking.train import (
    append_catalogue_items,
    estimate_popularity,
    fit_catalogue_vectors,
    fit_shipped_weights,
    list_similar_pairs,
    read_movielens_dataset,
    split_ratings_by_time,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


NDCG_CUTOFF = 10
RANK_DISCOUNTS = 1 / np.log2(np.arange(NDCG_CUTOFF) + 2)

FilmScorer = Callable[[RatingArrays], np.ndarray]
"""Maps one user's training ratings to a score for each film."""


def compute_ndcg(scores: np.ndarray, excluded_indexes: np.ndarray, relevant_indexes: np.ndarray) -> float:
    """Return the nDCG@10 of `scores` with binary relevance, after removing `excluded_indexes` from the
    ranking.
    """
    scores = -scores.astype(float)
    scores[excluded_indexes] = np.inf
    top_indexes = np.argpartition(scores, NDCG_CUTOFF)[:NDCG_CUTOFF]
    hits = np.isin(top_indexes[np.argsort(scores[top_indexes], kind="stable")], relevant_indexes)
    return float(RANK_DISCOUNTS @ hits / RANK_DISCOUNTS[: len(relevant_indexes)].sum())


def compute_ndcg_by_user(
    scorer: FilmScorer, training_ratings: RatingArrays, test_ratings: RatingArrays
) -> np.ndarray:
    """Return the nDCG@10 of each user who has a relevant film in `test_ratings`."""
    histories = {int(history.user[0]): history for history in training_ratings.split_by_user()}
    user_ndcgs = []
    for relevant_ratings in test_ratings[test_ratings.stars >= MIN_RELEVANT_STARS].split_by_user():
        history = histories[int(relevant_ratings.user[0])]
        user_ndcgs.append(compute_ndcg(scorer(history), history.item, relevant_ratings.item))
    return np.array(user_ndcgs)


MIN_STARS_GRID = (0.5, 3.0, 4.0)
"""Candidate thresholds for a rating to count as an interaction, tuned with the other hyperparameters."""


def fit_popularity_baseline(interactions: csr_matrix) -> FilmScorer:
    counts = np.asarray(interactions.sum(axis=0)).ravel()
    return lambda _: counts


def fit_ease_baseline(interactions: csr_matrix, penalty: float) -> FilmScorer:
    """Fit exact EASE over all films. The Woodbury identity inverts only a users-by-users matrix."""
    user_gram = (interactions @ interactions.T).toarray().astype(float)
    solved = np.linalg.inv(user_gram + penalty * np.eye(len(user_gram))) @ interactions
    leverage = (interactions.toarray() * solved).sum(axis=0)
    scores = user_gram @ solved / (1 - leverage)
    return lambda history: scores[history.user[0]]


def fit_als_baseline(
    interactions: csr_matrix, factors: int, regularization: float, alpha: float
) -> FilmScorer:
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors, regularization, alpha, num_threads=1, random_state=0)
        model.fit(interactions, show_progress=False)
    return lambda history: model.item_factors @ model.user_factors[history.user[0]]


BASELINE_GRIDS: dict[str, tuple[Callable[..., FilmScorer], list[tuple[float, ...]]]] = {
    "popularity": (fit_popularity_baseline, []),
    "ALS": (fit_als_baseline, [(32, 64), (20, 60), (2, 6)]),
    "EASE": (fit_ease_baseline, [(100, 200, 400, 800)]),
}


def tune_baseline(name: str, training: RatingArrays, film_count: int) -> FilmScorer:
    """Fit the baseline `name` on `training`, with the hyperparameters that score best on its last 20%."""
    from scipy.sparse import csr_matrix

    fit_baseline, grid = BASELINE_GRIDS[name]

    def fit_with_settings(ratings: RatingArrays, settings: tuple[float, ...]) -> FilmScorer:
        positives = ratings[ratings.stars >= settings[0]]
        coo_parts = (np.ones(len(positives.user), np.float32), (positives.user, positives.item))
        return fit_baseline(csr_matrix(coo_parts, shape=(training.user.max() + 1, film_count)), *settings[1:])

    fitting_ratings, validation_ratings = split_ratings_by_time(training)
    best_settings = max(
        product(MIN_STARS_GRID, *grid),
        key=lambda candidate: compute_ndcg_by_user(
            fit_with_settings(fitting_ratings, candidate), fitting_ratings, validation_ratings
        ).mean(),
    )
    return fit_with_settings(training, best_settings)


NEW_USER_FOLD_COUNT = 3
FAVOURITE_COUNT = 3
COLD_START_FRACTION = 0.2
HELD_OUT_LIST_FRACTION = 0.03
RECALL_CUTOFF = 12
Z_95 = 1.96

RankerFitter = Callable[[RatingArrays], Ranker]
"""Fits a ranker of the MovieLens films on the given ratings alone."""


def evaluate_model(data_directory: Path) -> list[Metric]:
    """Refit everything, because the shipped weights and vectors were trained on the test data."""
    items, ratings = read_movielens_dataset(data_directory)
    films = select_catalogue_films(load_film_facts(data_directory))
    all_items = append_catalogue_items(items, films)
    training, test = split_ratings_by_time(ratings)
    rng = np.random.default_rng(0)
    is_cold = rng.random(len(items)) < COLD_START_FRACTION
    is_held_out = rng.random(len(films)) < HELD_OUT_LIST_FRACTION
    pairs = list_similar_pairs(films)
    popularity = estimate_popularity(films, items, training[~is_cold[training.item]])
    vectors = fit_catalogue_vectors(films, popularity, pairs[~is_held_out[pairs].any(axis=1)])
    weights = fit_shipped_weights(all_items, training, vectors)
    ranker, catalogue_ranker = (Ranker(ranked, None, weights, vectors) for ranked in (items, all_items))

    def fit_ranker(fitting_ratings: RatingArrays) -> Ranker:
        return Ranker(items, None, fit_shipped_weights(all_items, fitting_ratings, vectors), vectors)

    text_vectors = _build_tfidf_vectors(all_items, films)
    held_out_films = list(compress(films, is_held_out))
    return [
        *_evaluate_histories(ranker, catalogue_ranker, len(items), training, test),
        _evaluate_similar_films(catalogue_ranker, all_items, held_out_films, text_vectors),
        _evaluate_unrated_films(ranker, len(items), training, test),
        _evaluate_cold_start(
            fit_ranker(training[~is_cold[training.item]]), is_cold, text_vectors[: len(items)], training, test
        ),
        *_evaluate_new_users(fit_ranker, len(items), training, test),
    ]


def _evaluate_histories(
    ranker: Ranker, catalogue_ranker: Ranker, film_count: int, training: RatingArrays, test: RatingArrays
) -> list[Metric]:
    """Evaluate the users of the fit. `catalogue_ranker` also ranks the films outside MovieLens."""
    names = [name for name in BASELINE_GRIDS if name != "ALS" or find_spec("implicit")]
    baseline_scorers = {
        name: tune_baseline(name, training, film_count) for name in tqdm(names, "Tuning baselines")
    }
    baseline_scores = {
        name: float(compute_ndcg_by_user(scorer, training, test).mean())
        for name, scorer in baseline_scorers.items()
    }
    note = "" if "ALS" in baseline_scores else "ALS is left out: it needs `pip install implicit`."

    def evaluate_date_precision(date_precision: str, ranker: Ranker = ranker) -> np.ndarray:
        return compute_ndcg_by_user(
            lambda history: ranker.score_films(history.to_history(date_precision)), training, test
        )

    return [
        _build_mean_metric(
            "ndcg_at_10",
            "nDCG@10, each user's last 20%",
            evaluate_date_precision("exact"),
            baseline_scores,
            note,
        ),
        _build_mean_metric(
            "ndcg_at_10_by_day",
            "nDCG@10, with dates by the day",
            evaluate_date_precision("day"),
            baseline_scores,
        ),
        _build_mean_metric(
            "ndcg_at_10_undated", "nDCG@10, with no dates", evaluate_date_precision("none"), baseline_scores
        ),
        _build_mean_metric(
            "ndcg_at_10_catalogue",
            "nDCG@10 over the whole catalogue, with dates by the day",
            evaluate_date_precision("day", catalogue_ranker),
            {},
        ),
    ]


def _evaluate_new_users(
    fit_ranker: RankerFitter, film_count: int, training: RatingArrays, test: RatingArrays
) -> list[Metric]:
    """Evaluate users who are held out of the fit, given their exported history or a few favourites."""
    rows = []
    for fold in tqdm(range(NEW_USER_FOLD_COUNT), "Held-out users"):
        fitting_ratings = training[training.user % NEW_USER_FOLD_COUNT != fold]
        ranker = fit_ranker(fitting_ratings)
        rating_counts = np.bincount(fitting_ratings.item, minlength=film_count)
        fold_test_ratings = test[test.user % NEW_USER_FOLD_COUNT == fold]

        def score_from_export(history: RatingArrays, ranker: Ranker = ranker) -> np.ndarray:
            return ranker.score_films(history.to_history("day"))

        def score_from_favourites(history: RatingArrays, ranker: Ranker = ranker) -> np.ndarray:
            favourite_films = history.item[np.argsort(history.stars, kind="stable")[-FAVOURITE_COUNT:]]
            return ranker.score_films(
                [HistoryEntry(film, MAX_STARS, history.time[-1]) for film in favourite_films]
            )

        def score_by_popularity(_: RatingArrays, rating_counts: np.ndarray = rating_counts) -> np.ndarray:
            return rating_counts

        rows.append(
            [
                compute_ndcg_by_user(scorer, training, fold_test_ratings)
                for scorer in (score_from_export, score_from_favourites, score_by_popularity)
            ]
        )
    export_ndcgs, favourite_ndcgs, popularity_ndcgs = np.hstack(rows)
    popularity = {"popularity": float(popularity_ndcgs.mean())}
    return [
        _build_mean_metric(
            "ndcg_at_10_newcomer",
            "nDCG@10, a new viewer's export, dated by the day",
            export_ndcgs,
            popularity,
        ),
        _build_mean_metric(
            "ndcg_at_10_favourites", "nDCG@10, a new viewer's three favourites", favourite_ndcgs, popularity
        ),
    ]


def _evaluate_unrated_films(
    ranker: Ranker, film_count: int, training: RatingArrays, test: RatingArrays
) -> Metric:
    """Evaluate ranking among the films with no training ratings, which have only content features."""
    rated_films, rng = np.unique(training.item), np.random.default_rng(0)
    histories = {int(history.user[0]): history for history in training.split_by_user()}
    model_ndcgs, random_ndcgs = [], []
    for relevant_ratings in test[
        (test.stars >= MIN_RELEVANT_STARS) & ~np.isin(test.item, rated_films)
    ].split_by_user():
        model_ndcgs.append(
            compute_ndcg(
                ranker.score_films(histories[int(relevant_ratings.user[0])].to_history()),
                rated_films,
                relevant_ratings.item,
            )
        )
        random_ndcgs.append(compute_ndcg(rng.random(film_count), rated_films, relevant_ratings.item))
    title = f"nDCG@10 among the {film_count - len(rated_films):,} films with no ratings"
    return _build_mean_metric(
        "ndcg_at_10_unrated", title, np.array(model_ndcgs), {"random": float(np.mean(random_ndcgs))}
    )


def _build_tfidf_vectors(items: Sequence[RankingItem], films: Sequence[FilmFacts]) -> csr_matrix:
    """Return the content baseline: TF-IDF of each item's genres, title and plot, as three equal blocks."""
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer

    film_by_id = {film.imdb_id: film for film in films}
    documents = [
        (" ".join(film.genres), film.title, film.plot) if (film := film_by_id.get(item.key)) else ("", "", "")
        for item in items
    ]
    vectorizer = TfidfVectorizer(stop_words="english", min_df=2, dtype=np.float32)
    return hstack([vectorizer.fit_transform(texts) for texts in zip(*documents, strict=True)], format="csr")


def _evaluate_cold_start(
    ranker: Ranker, is_cold: np.ndarray, text_vectors: csr_matrix, training: RatingArrays, test: RatingArrays
) -> Metric:
    """Evaluate ranking among the films of `is_cold`, whose ratings were hidden from the fit of `ranker`."""

    def evaluate_scorer(scorer: FilmScorer) -> np.ndarray:
        return compute_ndcg_by_user(
            lambda history: np.where(is_cold, scorer(history), -np.inf), training, test[is_cold[test.item]]
        )

    def score_by_tfidf(history: RatingArrays) -> np.ndarray:
        return text_vectors @ (convert_stars_to_preference(history.stars) @ text_vectors[history.item])

    return _build_mean_metric(
        "ndcg_at_10_cold_start",
        f"nDCG@10 among {is_cold.sum():,} films whose ratings are hidden, with dates by the day",
        evaluate_scorer(lambda history: ranker.score_films(history.to_history("day"))),
        {
            "TF-IDF": float(evaluate_scorer(score_by_tfidf).mean()),
            "popularity prior": float(evaluate_scorer(lambda _: ranker.score_films([])).mean()),
        },
    )


def _evaluate_similar_films(
    ranker: Ranker,
    items: Sequence[RankingItem],
    held_out_films: Sequence[FilmFacts],
    text_vectors: csr_matrix,
) -> Metric:
    """Evaluate "similar films" against the lists of `held_out_films`, which are in no training pair."""
    index_by_key = {item.key: index for index, item in enumerate(items)}
    transposed_vectors = text_vectors.T.tocsr()
    recalls = []
    for film in held_out_films:
        index = index_by_key[film.imdb_id]
        if expected_indexes := [index_by_key[key] for key in film.similar_ids if key in index_by_key]:
            tfidf_scores = (text_vectors[index] @ transposed_vectors).toarray().ravel()
            favourite_scores = ranker.score_films([HistoryEntry(index, MAX_STARS)])
            tfidf_scores[index] = favourite_scores[index] = -np.inf
            recalls.append(
                [
                    np.isin(expected_indexes, np.argpartition(-scores, RECALL_CUTOFF)[:RECALL_CUTOFF]).mean()
                    for scores in (ranker.score_similar_films(index), tfidf_scores, favourite_scores)
                ]
            )
    model_recalls, tfidf_recalls, favourite_recalls = np.transpose(recalls)
    return _build_mean_metric(
        "similar_recall_at_12",
        "Recall@12 of IMDb's similar films, for films left out of training",
        model_recalls,
        {"TF-IDF": float(tfidf_recalls.mean()), "ranking for one favourite": float(favourite_recalls.mean())},
    )


def _build_mean_metric(
    key: str, title: str, values: np.ndarray, baseline_scores: dict[str, float], note: str = ""
) -> Metric:
    """Return the mean of `values`, with a 95% normal confidence interval."""
    mean, margin = float(values.mean()), float(Z_95 * values.std(ddof=1) / np.sqrt(len(values)))
    return Metric(key, title, mean, len(values), baseline_scores, (mean - margin, mean + margin), note)
