"""Fit a ranking model to a set of ratings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from classifiers.core.inference import softmax
from classifiers.ranking.collaborative import (
    FULL_WEIGHT_RATING_COUNT,
    CollaborativeModel,
    fit_collaborative_statistics,
)
from classifiers.ranking.features import (
    ALL_FEATURES,
    ContentModel,
    WeightedHistory,
    extract_all_features,
)
from classifiers.ranking.model import (
    MAX_STARS,
    MIN_RELEVANT_STARS,
    HistoryEntry,
    RankingItem,
    RankingModel,
    RatingArrays,
    ScoringNetwork,
    normalise_timestamps,
)
from classifiers.ranking.vectors import CatalogueVectors, load_catalogue_vectors

MAX_HELD_OUT_USERS = 650
MIN_EXAMPLE_COUNT = 500
USER_FOLD_COUNT = 5
HISTORY_VARIANTS = ("exact",) * 5 + ("day", "day", "none", "favourites")
"""The histories sampled from each user: by date precision, or only a few favourites."""
CANDIDATE_COUNT = 256
MAX_POSITIVE_COUNT = 24
MAX_FAVOURITES = 5
HISTORY_FRACTION_RANGE = (0.4, 0.95)
HORIZON_FRACTION = 0.25
"""The number of following ratings to predict, as a fraction of the history's length."""
MIN_HORIZON_RATINGS = 4
NEGATIVE_POPULARITY_WEIGHT = 0.7
NEGATIVE_TRANSITION_WEIGHT = 0.5
NEGATIVE_CONTENT_WEIGHT = 3.0
UNRATED_SAMPLE_FRACTION = 0.1
"""The fraction of the films without ratings that serve as the content network's negatives."""


class RankingExamples(NamedTuple):
    """Sampled softmax examples: each is one history with `CANDIDATE_COUNT` candidate films."""

    features: np.ndarray
    """Shape (histories, candidates, features)."""
    context: np.ndarray
    """Shape (histories, context features)."""
    targets: np.ndarray
    """Shape (histories, candidates). Each row is uniform over the films that the user liked next."""
    logit_corrections: np.ndarray
    """Shape (histories, candidates): the log of the number of films that each candidate represents."""


def _build_full_examples(
    items: Sequence[RankingItem], ratings: RatingArrays, catalogue_vectors: CatalogueVectors
) -> list[RankingExamples]:
    """Return the full network's examples, from users who are held out of the item similarities."""
    rng = np.random.default_rng(0)
    items, ratings = _select_items(items, ratings, np.unique(ratings.item))
    content = ContentModel(items, catalogue_vectors)
    users = rng.permutation(np.unique(ratings.user))
    fold_size = min(math.ceil(len(users) / USER_FOLD_COUNT), MAX_HELD_OUT_USERS)
    examples = []
    for start in range(0, min(len(users), MAX_HELD_OUT_USERS), fold_size):
        is_held_out = np.isin(ratings.user, users[start : start + fold_size])
        model = CollaborativeModel(items, fit_collaborative_statistics(items, ratings[~is_held_out]), None)
        for history, positives in _sample_histories(ratings[is_held_out], rng):
            features = extract_all_features(content, model, history, content.extract_features(history))
            sampling_logits = (
                NEGATIVE_POPULARITY_WEIGHT * model.popularity
                + NEGATIVE_TRANSITION_WEIGHT * features[ALL_FEATURES.index(("transitions", "recent"))]
            )
            rated_columns, positive_columns = (
                columns[columns >= 0]
                for columns in (model.columns[history.film_indexes], model.columns[positives])
            )
            if 0 < len(positive_columns) < len(model.film_indexes) - len(rated_columns):
                candidates, *labels = _sample_candidates(
                    sampling_logits, rated_columns, positive_columns, rng
                )
                examples.append(
                    RankingExamples(features[:, candidates].T, content.extract_context(history), *labels)
                )
    return examples


def fit_content_network(
    items: Sequence[RankingItem], ratings: RatingArrays, catalogue_vectors: CatalogueVectors
) -> ScoringNetwork:
    """Fit the network that ranks all `items` by their content features alone."""
    rng = np.random.default_rng(0)
    ratings = _sort_and_deduplicate(ratings, len(items))
    is_rated = np.bincount(ratings.item, minlength=len(items)) > 0
    film_indexes = np.flatnonzero(is_rated | (rng.random(len(items)) < UNRATED_SAMPLE_FRACTION))
    log_multiplicities = np.where(is_rated, 0, -np.log(UNRATED_SAMPLE_FRACTION)).astype(np.float32)[
        film_indexes
    ]
    items, ratings = _select_items(items, ratings, film_indexes)
    content = ContentModel(items, catalogue_vectors)
    examples = []
    for history, positives in _sample_histories(ratings, rng):
        features = content.extract_features(history)
        sampling_logits = (
            NEGATIVE_POPULARITY_WEIGHT * content.log_popularity
            + NEGATIVE_CONTENT_WEIGHT * features[ALL_FEATURES.index(("centroid", "recent"))]
            + log_multiplicities
        )
        candidates, targets, corrections = _sample_candidates(
            sampling_logits, history.film_indexes, positives, rng
        )
        corrections += log_multiplicities[candidates]
        examples.append(
            RankingExamples(features[:, candidates].T, content.extract_context(history), targets, corrections)
        )
    return _fit_scoring_network(examples, CONTENT_HIDDEN_UNIT_COUNT)


def _select_items(
    items: Sequence[RankingItem], ratings: RatingArrays, film_indexes: np.ndarray
) -> tuple[list[RankingItem], RatingArrays]:
    """Reindex to the ascending `film_indexes`, which must include every film in `ratings`."""
    selected_items = [items[index] for index in film_indexes]
    return selected_items, replace(ratings, item=np.searchsorted(film_indexes, ratings.item))


def _sample_histories(
    ratings: RatingArrays, rng: np.random.Generator
) -> Iterator[tuple[WeightedHistory, np.ndarray]]:
    """Yield (history, indexes of the films that the user liked afterwards) pairs."""
    for user_ratings, variant in product(ratings.split_by_user(), HISTORY_VARIANTS):
        if variant == "favourites":
            liked_rows = rng.permutation(np.flatnonzero(user_ratings.stars >= MIN_RELEVANT_STARS))
            liked_rows = liked_rows[np.argsort(-user_ratings.stars[liked_rows], kind="stable")]
            favourite_count = rng.integers(MAX_FAVOURITES) + 1
            history = [
                HistoryEntry(film, MAX_STARS, user_ratings.time[-1])
                for film in user_ratings.item[liked_rows[:favourite_count]]
            ]
            future_ratings = user_ratings[liked_rows[favourite_count:]]
        else:
            split_index = max(1, int(len(user_ratings.item) * rng.uniform(*HISTORY_FRACTION_RANGE)))
            history, future_ratings = (
                user_ratings[:split_index].to_history(variant),
                user_ratings[
                    split_index : split_index + max(MIN_HORIZON_RATINGS, int(split_index * HORIZON_FRACTION))
                ],
            )
        positives = future_ratings.item[future_ratings.stars >= MIN_RELEVANT_STARS]
        if history and len(positives):
            yield WeightedHistory(history), rng.permutation(positives)


def _sample_candidates(
    sampling_logits: np.ndarray, rated_indexes: np.ndarray, positives: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one example's candidate indexes, `targets` and `logit_corrections`."""
    probabilities = np.exp(sampling_logits, dtype=float)
    probabilities[rated_indexes] = probabilities[positives] = 0
    probabilities /= probabilities.sum()
    sampled_positives = positives[:MAX_POSITIVE_COUNT]
    negatives = rng.choice(len(probabilities), CANDIDATE_COUNT - len(sampled_positives), p=probabilities)
    targets = np.r_[np.full(len(sampled_positives), 1 / len(sampled_positives)), np.zeros(len(negatives))]
    logit_corrections = np.r_[
        np.full(len(sampled_positives), np.log(len(positives) / len(sampled_positives))),
        -np.log(probabilities[negatives] * len(negatives)),
    ]
    return (
        np.r_[sampled_positives, negatives],
        targets.astype(np.float32),
        logit_corrections.astype(np.float32),
    )


FULL_HIDDEN_UNIT_COUNT = 32
CONTENT_HIDDEN_UNIT_COUNT = 12
MAX_LOSS_EVALUATIONS = 50
"""Each is one pass over all examples, so this bounds the training time."""
EXAMPLES_PER_CHUNK = 16
"""Keeps the hidden activations in the CPU cache."""
L2_PENALTY = 1e-4
MIN_DIRECT_WEIGHTS: dict[str | None, float] = {"loved": 0.03, "disliked": 0.06}
"""Lower bound on a feature's direct weight, per standard deviation, by history weighting. Users keep rating
films similar to those that they disliked, so an unconstrained fit would almost ignore a low rating."""
MIN_FEATURE_STD, MIN_CONTEXT_STD = 0.02, 0.2
"""Prevent a huge weight on an input that is nearly constant in the training set."""


def _fit_scoring_network(rows: Sequence[RankingExamples], hidden_count: int) -> ScoringNetwork:
    """Minimise the sampled softmax loss on `rows`, one history each, with non-negative feature weights.

    The inputs are standardised for the fit, and the scaling is folded into the returned weights.
    """
    from scipy.optimize import Bounds, minimize

    examples = RankingExamples(*map(np.array, zip(*rows, strict=True)))
    feature_mean = examples.features.mean(axis=1).mean(axis=0)
    features = examples.features - feature_mean
    feature_variance = np.einsum("hcs,hcs->hs", features, features).mean(axis=0) / CANDIDATE_COUNT
    feature_std = np.maximum(np.sqrt(feature_variance), MIN_FEATURE_STD)
    features /= feature_std
    context_mean = examples.context.mean(axis=0)
    context_std = np.maximum(examples.context.std(axis=0), MIN_CONTEXT_STD)
    context = (examples.context - context_mean) / context_std
    standardised = RankingExamples(features, context, examples.targets, examples.logit_corrections)
    initial_weights, lower_bounds = _initialise_weights(len(feature_mean), len(context_mean), hidden_count)

    def unflatten_weights(parameters: np.ndarray) -> list[np.ndarray]:
        offsets = np.cumsum([array.size for array in initial_weights[:-1]])
        parts = np.split(parameters.astype(np.float32), offsets)
        return [part.reshape(array.shape) for part, array in zip(parts, initial_weights, strict=True)]

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradients = compute_loss_and_gradients(
            ScoringNetwork(*unflatten_weights(parameters)), standardised
        )
        penalty = L2_PENALTY / 2 * float(parameters @ parameters)
        return loss + penalty, np.concatenate(gradients, axis=None) + L2_PENALTY * parameters

    result = minimize(
        compute_objective,
        np.concatenate(initial_weights, axis=None),
        method="L-BFGS-B",
        jac=True,
        bounds=Bounds(np.concatenate(lower_bounds, axis=None), np.inf),
        options={"maxfun": MAX_LOSS_EVALUATIONS},
    )
    direct, hidden, context_weights, bias, output = unflatten_weights(result.x)
    bias = bias - hidden @ (feature_mean / feature_std) - context_weights @ (context_mean / context_std)
    unscaled = (direct / feature_std, hidden / feature_std, context_weights / context_std, bias, output)
    return ScoringNetwork(*(array.astype(np.float32) for array in unscaled))


def compute_loss_and_gradients(
    network: ScoringNetwork, examples: RankingExamples
) -> tuple[float, list[np.ndarray]]:
    """Return the mean cross-entropy on `examples`, and its gradient for each field of `network`, in order.

    The gradient is analytic because SciPy has no automatic differentiation, and workers that retrain the
    model do not load torch.
    """
    loss, gradients = 0.0, [np.zeros(array.shape) for array in vars(network).values()]
    direct_gradient, hidden_gradient, context_gradient, bias_gradient, output_gradient = gradients
    for start in range(0, len(examples.features), EXAMPLES_PER_CHUNK):
        features, context, targets, corrections = (
            array[start : start + EXAMPLES_PER_CHUNK] for array in examples
        )
        activations = features @ network.hidden.T
        activations += (context @ network.context_weights.T + network.bias)[:, None]
        np.tanh(activations, out=activations)
        probabilities = softmax(features @ network.direct + activations @ network.output + corrections)
        is_positive = targets > 0
        loss -= float(targets[is_positive] @ np.log(probabilities[is_positive] + np.finfo(np.float32).tiny))

        errors = probabilities - targets
        direct_gradient += np.tensordot(errors, features, 2)
        output_gradient += np.tensordot(errors, activations, 2)
        # The derivative of tanh, in place. The output weights are applied after the sums, which is cheaper.
        slopes = np.subtract(1, np.square(activations, out=activations), out=activations)
        weighted_features = errors[..., None] * features
        hidden_gradient += network.output[:, None] * np.tensordot(slopes, weighted_features, ((0, 1), (0, 1)))
        offset_gradients = network.output * (errors[:, None] @ slopes)[:, 0]
        context_gradient += offset_gradients.T @ context
        bias_gradient += offset_gradients.sum(axis=0)
    example_count = len(examples.features)
    return loss / example_count, [gradient / example_count for gradient in gradients]


def _initialise_weights(
    feature_count: int, context_count: int, hidden_count: int
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return seeded initial weights and their lower bounds, in the order of the network's fields."""
    rng = np.random.default_rng(0)
    weights = [
        np.full(feature_count, 0.05),
        rng.uniform(0, 0.1, (hidden_count, feature_count)),
        rng.normal(0, 0.3, (hidden_count, context_count)),
        rng.normal(0, 1, hidden_count),
        np.full(hidden_count, 0.1),
    ]
    bounds = (0.0, 0.0, -np.inf, -np.inf, 0.0)
    lower_bounds = [np.full(array.shape, bound) for array, bound in zip(weights, bounds, strict=True)]
    lower_bounds[0][:] = [MIN_DIRECT_WEIGHTS.get(name, 0) for _, name in ALL_FEATURES[:feature_count]]
    return weights, lower_bounds


MAX_RATINGS = 2_000_000
"""With more ratings than this, the model is fitted on a sample of the users."""
MIN_NETWORK_RATING_COUNT = FULL_WEIGHT_RATING_COUNT / 2
"""A model that outweighs the shipped one gets its own network, which transfers poorly between data sets."""


def fit_ranking_model(
    items: Sequence[RankingItem], ratings: RatingArrays, catalogue_vectors: CatalogueVectors | None = None
) -> RankingModel:
    """Fit a model to `ratings`, using only each user's latest rating of each film.

    `catalogue_vectors` defaults to the shipped vectors. The model has no scoring network if there are too few
    ratings.
    """
    ratings = _sort_and_deduplicate(_sample_users(ratings), len(items))
    ranking_model = fit_collaborative_statistics(items, ratings)
    if ranking_model.capped_rating_count < MIN_NETWORK_RATING_COUNT:
        return ranking_model
    examples = _build_full_examples(items, ratings, catalogue_vectors or load_catalogue_vectors())
    if len(examples) < MIN_EXAMPLE_COUNT:
        return ranking_model
    return replace(ranking_model, scoring_network=_fit_scoring_network(examples, FULL_HIDDEN_UNIT_COUNT))


def _sample_users(ratings: RatingArrays) -> RatingArrays:
    """Return all ratings of randomly chosen users, about `MAX_RATINGS` in total."""
    ratings = RatingArrays(*map(np.asarray, (ratings.user, ratings.item, ratings.stars, ratings.time)))
    if len(ratings.user) <= MAX_RATINGS:
        return ratings
    users, counts = np.unique(ratings.user, return_counts=True)
    shuffled_indexes = np.random.default_rng(0).permutation(len(users))
    sample_size = np.searchsorted(np.cumsum(counts[shuffled_indexes]), MAX_RATINGS) + 1
    return ratings[np.isin(ratings.user, users[shuffled_indexes[:sample_size]])]


def _sort_and_deduplicate(ratings: RatingArrays, item_count: int) -> RatingArrays:
    """Sort by user and time, undated first, and keep only the latest rating of each (user, film) pair."""
    user = np.unique(ratings.user, return_inverse=True)[1]
    item, time = ratings.item.astype(np.int64), normalise_timestamps(ratings.time)
    pair_ids = user * item_count + item
    # Break ties by a hash; otherwise file order or id order would be learnt as viewing order.
    tie_breakers = pair_ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    order = np.lexsort((tie_breakers, time, user))
    reversed_indexes = np.unique(pair_ids[order][::-1], return_index=True)[1]
    return RatingArrays(user, item, ratings.stars.astype(np.float32), time)[
        order[np.sort(len(order) - 1 - reversed_indexes)]
    ]
