from dataclasses import replace

import numpy as np
import pytest

from classifiers.core.errors import MatineeError, MissingDataError
from classifiers.core.model_store import get_weights_path
from classifiers.ranking import fitting, model
from classifiers.ranking.fitting import (
    RankingExamples,
    compute_loss_and_gradients,
    fit_content_network,
    fit_ranking_model,
)
from classifiers.ranking.model import (
    HistoryEntry,
    RankingItem,
    RankingModel,
    RatingArrays,
    ScoringNetwork,
    ShippedRankingWeights,
)
from classifiers.ranking.ranker import Ranker
from classifiers.ranking.vectors import load_catalogue_vectors
from classifiers.training.ranking.evaluate import compute_ndcg, evaluate_model
from classifiers.training.ranking.train import split_ratings_by_time, train_model

FILM_COUNT, RATINGS_PER_USER = 400, 100


@pytest.fixture(scope="module")
def items():
    """Return the shipped model's most rated films, for which it has similarities."""
    shipped_model = ShippedRankingWeights.read_weights().ranking_model
    return [
        RankingItem(shipped_model.keys[index], "")
        for index in np.argsort(-shipped_model.rating_counts)[:FILM_COUNT]
    ]


def generate_sequential_ratings(user_count, ratings_per_user=RATINGS_PER_USER):
    """Return ratings in which each user rates consecutive films of the catalogue, one a minute."""
    starts = np.random.default_rng(0).integers(FILM_COUNT, size=user_count)
    user, step = np.divmod(np.arange(user_count * ratings_per_user), ratings_per_user)
    return RatingArrays(user, (starts[user] + step) % FILM_COUNT, np.full(len(user), 5.0), 1e9 + 60 * step)


def get_top_films(ranker, films, count=10):
    scores = ranker.score_films([HistoryEntry(film, 5, 1e9 + film) for film in films])
    scores[films] = -np.inf
    return np.argsort(-scores)[:count].tolist()


def test_large_import_overrides_shipped_model_and_learns_transitions(items):
    local_model = RankingModel.from_bytes(
        fit_ranking_model(items, generate_sequential_ratings(160)).to_bytes()
    )
    assert local_model.scoring_network is not None
    assert set(get_top_films(Ranker(items, local_model), list(range(150, 200)))) <= set(range(200, 220))


def test_content_network_learns_to_follow_content_vectors(items):
    catalogue_vectors = load_catalogue_vectors()
    vectors = catalogue_vectors.decode_films(catalogue_vectors.find_rows(item.key for item in items))
    neighbours = np.argsort(-vectors @ vectors.T)[:, :20]
    user = np.repeat(np.arange(20), 20)
    ratings = RatingArrays(user, neighbours[:20].ravel(), np.full(400, 5.0), np.full(400, 1e9))
    empty_model = replace(
        fit_ranking_model(items, ratings[:0]),
        scoring_network=ShippedRankingWeights.read_weights().ranking_model.scoring_network,
    )
    weights = ShippedRankingWeights(empty_model, fit_content_network(items, ratings, catalogue_vectors))
    top_films = get_top_films(Ranker(items, None, weights), [300])
    assert len(set(top_films) & set(neighbours[300])) >= 7


def test_few_ratings_barely_change_shipped_ranking(items):
    local_model = fit_ranking_model(items, generate_sequential_ratings(2, ratings_per_user=20))
    assert (
        len(
            set(get_top_films(Ranker(items, local_model), [3, 50, 70]))
            & set(get_top_films(Ranker(items), [3, 50, 70]))
        )
        >= 9
    )


def test_films_missing_from_import_keep_shipped_similarities(items):
    ratings = generate_sequential_ratings(20)
    local_model = replace(fit_ranking_model(items, ratings[ratings.item < 50]), capped_rating_count=10**6)
    assert (
        Ranker(items, local_model).score_films([])[50:].tolist()
        == Ranker(items).score_films([])[50:].tolist()
    )
    local_scores, shipped_scores = (
        Ranker(items, model).score_similar_films(300) for model in (local_model, None)
    )
    assert np.allclose(local_scores, shipped_scores)


def test_fit_ignores_row_order_and_superseded_ratings(items):
    ratings = generate_sequential_ratings(10)
    earlier = replace(ratings, stars=ratings.stars / 5, time=ratings.time * np.nan)
    combined = RatingArrays(
        *map(np.concatenate, zip(vars(ratings).values(), vars(earlier).values(), strict=True))
    )
    shuffled = combined[np.random.default_rng(0).permutation(len(combined.user))]
    assert fit_ranking_model(items, shuffled).to_bytes() == fit_ranking_model(items, ratings).to_bytes()


@pytest.mark.parametrize("count", [0, 1, 2])
def test_fit_accepts_zero_to_two_ratings(items, count):
    local_model = RankingModel.from_bytes(
        fit_ranking_model(items, generate_sequential_ratings(1)[:count]).to_bytes()
    )
    assert len(local_model.keys) == count
    assert get_top_films(Ranker(items, local_model), [3], 3) == get_top_films(Ranker(items), [3], 3)


def test_oversized_import_is_sampled_by_user(items, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_RATINGS", 5 * RATINGS_PER_USER)
    ranking_model = fit_ranking_model(items, generate_sequential_ratings(50))
    assert (ranking_model.user_count, ranking_model.rating_counts.sum()) == (5, 5 * RATINGS_PER_USER)


def test_damaged_or_outdated_model_is_rejected(items, monkeypatch):
    data = fit_ranking_model(items, generate_sequential_ratings(3)).to_bytes()
    middle = len(data) // 2
    for damaged in (b"", data[:-1], data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]):
        with pytest.raises(MatineeError, match="damaged"):
            RankingModel.from_bytes(damaged)
    monkeypatch.setattr(model, "RANKING_FORMAT_VERSION", model.RANKING_FORMAT_VERSION + 1)
    with pytest.raises(MatineeError, match="another version"):
        RankingModel.from_bytes(data)


def test_local_ratings_relate_films_that_have_no_shipped_ratings():
    items = [RankingItem(f"film-{index}", "") for index in range(FILM_COUNT)]
    local_model = replace(
        fit_ranking_model(items, generate_sequential_ratings(40)), capped_rating_count=10**6
    )
    assert set(get_top_films(Ranker(items, local_model), list(range(190, 200)))) <= set(range(150, 240))


def test_gradients_match_finite_differences_of_scoring_network():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in (4, (3, 4), (3, 2), 3, 3)]
    batch = RankingExamples(
        *(rng.normal(size=shape) for shape in ((1, 6, 4), (1, 2))), np.eye(6)[:1], np.zeros((1, 6))
    )

    def compute_loss():
        scores = ScoringNetwork(*weights)(batch.features[0].T, batch.context[0])
        return np.logaddexp.reduce(scores) - scores[0]

    loss, gradients = compute_loss_and_gradients(ScoringNetwork(*weights), batch)
    assert loss == pytest.approx(compute_loss())
    for array, gradient in zip(weights, gradients, strict=True):
        before, step = compute_loss(), 1e-8 * rng.normal(size=array.shape)
        array += step
        assert compute_loss() - before == pytest.approx((gradient * step).sum(), rel=1e-3)


def test_shipped_weights_are_under_5_mb():
    assert get_weights_path("ranking").stat().st_size < 5_000_000


def test_split_holds_out_last_fifth_of_each_user():
    training, test = split_ratings_by_time(generate_sequential_ratings(3, ratings_per_user=10))
    assert np.bincount(test.user).tolist() == [2, 2, 2]
    assert training.time.max() < test.time.min()


def test_ndcg_ignores_excluded_films():
    expected_ndcg = (1 / np.log2(3)) / (1 + 1 / np.log2(3))
    assert compute_ndcg(-np.arange(30.0), np.array([0]), np.array([2, 29])) == pytest.approx(expected_ndcg)


@pytest.mark.parametrize("command", [train_model, evaluate_model])
def test_missing_data_error_names_directory(command, tmp_path):
    with pytest.raises(MissingDataError, match=str(tmp_path)):
        command(tmp_path)
