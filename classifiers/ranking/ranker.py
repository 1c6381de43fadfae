"""Score a catalogue's films for a user, and explain the scores."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from classifiers.core.errors import ModelUnavailableError
from classifiers.ranking.collaborative import POPULARITY_SMOOTHING, CollaborativeModel
from classifiers.ranking.features import (
    SIMILARITY_DECAY_YEARS,
    ContentModel,
    WeightedHistory,
    extract_all_features,
)
from classifiers.ranking.model import (
    FIRST_RATING_YEAR,
    MIN_RELEVANT_STARS,
    HistoryEntry,
    RankingItem,
    RankingModel,
    ShippedRankingWeights,
)
from classifiers.ranking.vectors import CatalogueVectors, load_catalogue_vectors

MIN_COLLABORATIVE_WEIGHT, MAX_COLLABORATIVE_WEIGHT = 1e-6, 0.999
NEW_FILM_BONUS = 1.1
"""Added to the log probability of a film that is too new to have shipped ratings, which triples it. The full
network concentrates probability on a few films, which would otherwise fill the first page."""
MIN_REASON_COSINE = 0.82
"""A liked film explains a recommendation only if their content vectors are at least this similar."""
MIN_RELATED_COSINE = 0.6
"""The minimum for a film on a liked film's shelf."""
OBSERVED_POPULARITY_WEIGHT = 0.05
"""Orders the films that have the same popularity prior."""
SIMILARITY_POPULARITY_WEIGHT = 0.015
SIMILARITY_YEAR_WEIGHT = 0.1
SIMILARITY_TITLE_WEIGHT = 0.2
"""Weights in `score_similar_films`, relative to the cosine of the content vectors."""


class Ranker:
    """Scores films, which are identified by their index in `items`. Immutable, and therefore thread-safe.

    The content network gives every film a probability. The full network, which also takes the collaborative
    features, then redistributes probability among the films that have ratings. A film is therefore not
    penalised for having none.
    """

    def __init__(
        self,
        items: Sequence[RankingItem],
        local_model: RankingModel | None = None,
        shipped_weights: ShippedRankingWeights | None = None,
        catalogue_vectors: CatalogueVectors | None = None,
    ) -> None:
        shipped_weights = shipped_weights or ShippedRankingWeights.read_weights()
        full_network = (
            local_model.scoring_network if local_model else None
        ) or shipped_weights.ranking_model.scoring_network
        if full_network is None:
            raise ModelUnavailableError("The ranking weights were trained on too few ratings to rank by.")
        self._full_network = full_network
        self._content_network = shipped_weights.content_network
        self._content = ContentModel(items, catalogue_vectors or load_catalogue_vectors())
        self._collaborative = CollaborativeModel(items, shipped_weights.ranking_model, local_model)
        rating_years = FIRST_RATING_YEAR + np.flatnonzero(shipped_weights.ranking_model.yearly_user_counts)
        is_new = self._content.release_years >= rating_years.max(initial=0)
        self._bonuses = NEW_FILM_BONUS * (1 - self._collaborative.coverage) * is_new

    def copy_with_genres(self, film_genres: Sequence[tuple[str, ...]]) -> Ranker:
        """Return a ranker for the same films with different genres, much faster than building a new one."""
        ranker = copy(self)
        ranker._content = self._content.copy_with_genres(film_genres)
        return ranker

    def build_matrices(self) -> None:
        """Build the matrices that only ratings and similar films need, ahead of their first use."""
        _ = self._content.vectors, self._collaborative.get_matrices()

    def score_films(self, history: Sequence[HistoryEntry]) -> np.ndarray:
        """Return a score for each film, where higher is better. An empty `history` gives popularity.

        Only the order is meaningful, and rated films are not excluded.
        """
        return self._score_history(history) if history else self._compute_popularity()

    def _compute_popularity(self) -> np.ndarray:
        """Mix the prior with local ratings. The shipped ratings only break ties: they favour the 1990s."""
        local_weights, rated_films = self._collaborative.local_weights, self._collaborative.film_indexes
        scores = (1 - local_weights) * np.log1p(np.exp(self._content.log_popularity) / POPULARITY_SMOOTHING)
        observed_weights = local_weights[rated_films] + OBSERVED_POPULARITY_WEIGHT
        scores[rated_films] += observed_weights * self._collaborative.popularity
        return scores

    def _score_history(self, history: Sequence[HistoryEntry]) -> np.ndarray:
        weighted_history = WeightedHistory(history)
        context = self._content.extract_context(weighted_history)
        content_features = self._content.extract_features(weighted_history)
        full_features = extract_all_features(
            self._content, self._collaborative, weighted_history, content_features
        )
        scores = self._content_network(content_features, context)
        rated_films = self._collaborative.film_indexes
        weights = self._compute_collaborative_weights(weighted_history)
        full_scores = self._full_network(full_features, context) + np.log(weights)
        if len(rated_films):
            # Preserve the total probability of the films that have ratings.
            full_scores += _compute_log_sum(scores[rated_films] + np.log(weights)) - _compute_log_sum(
                full_scores
            )
        scores[rated_films] = np.logaddexp(full_scores, scores[rated_films] + np.log1p(-weights))
        scores += self._bonuses
        return scores

    def _compute_collaborative_weights(self, history: WeightedHistory) -> np.ndarray:
        """Return the full network's mixture weight for each film with ratings.

        It is the film's coverage times the history's. The history's own films get the minimum, so that their
        high scores do not affect the normalisation.
        """
        coverage = self._collaborative.coverage
        rating_weights = history.weights["liked"] + history.weights["disliked"]
        weights = coverage * float(np.average(coverage[history.film_indexes], weights=rating_weights))
        weights[history.film_indexes] = 0
        return weights[self._collaborative.film_indexes].clip(
            MIN_COLLABORATIVE_WEIGHT, MAX_COLLABORATIVE_WEIGHT
        )

    def explain_scores(
        self, history: Sequence[HistoryEntry], film_indexes: Sequence[int]
    ) -> list[int | None]:
        """For each of `film_indexes`, return the most similar liked film, or None if none is very similar."""
        weighted_history, targets = WeightedHistory(history), np.asarray(film_indexes, int)
        sources = weighted_history.film_indexes[weighted_history.stars >= MIN_RELEVANT_STARS]
        if not len(sources) or not len(targets):
            return [None] * len(targets)
        cosines = self._content.vectors[sources] @ self._content.vectors[targets].T
        cosines[(cosines < MIN_REASON_COSINE) | (sources[:, None] == targets)] = 0
        cosines *= 1 + SIMILARITY_TITLE_WEIGHT * self._content.compute_title_cosines(sources, targets)
        return [
            int(film) if cosine else None
            for film, cosine in zip(sources[cosines.argmax(axis=0)], cosines.max(axis=0), strict=True)
        ]

    def score_similar_films(self, film_index: int) -> np.ndarray:
        """Return each film's similarity to the film at `film_index`, whose own score is minus infinity."""
        source, weights = np.array([film_index]), np.ones((1, 1), np.float32)
        scores = self._content.vectors @ self._content.vectors[film_index]
        scores *= 1 + SIMILARITY_TITLE_WEIGHT * self._content.sum_title_similarities(source, weights)[0]
        scores += SIMILARITY_POPULARITY_WEIGHT * self._content.log_popularity
        scores += (
            SIMILARITY_YEAR_WEIGHT
            * self._content.average_year_similarities(source, weights, SIMILARITY_DECAY_YEARS)[0]
        )
        ease_weights = self._collaborative.similarities["ease"][[film_index]]
        scores[self._collaborative.film_indexes[ease_weights.indices]] += ease_weights.data
        scores[film_index] = -np.inf
        return scores

    def find_close_films(self, film_index: int, candidate_mask: np.ndarray) -> np.ndarray:
        """Return the films of `candidate_mask` that are related to `film_index`, most similar first."""
        cosines = self._content.vectors @ self._content.vectors[film_index]
        indexes = np.flatnonzero(candidate_mask & (cosines >= MIN_RELATED_COSINE))
        return (
            indexes[np.argsort(-self.score_similar_films(film_index)[indexes])] if len(indexes) else indexes
        )

    def score_films_for_group(self, histories: Sequence[Sequence[HistoryEntry]]) -> np.ndarray:
        """Return scores for a group: the log harmonic mean, up to a constant, of its members' softmax
        probabilities.

        The lowest probability dominates the mean. Empty histories are ignored.
        """
        negative_log_probabilities = []
        for history in filter(len, histories):
            scores, weighted_history = self.score_films(history), WeightedHistory(history)
            scores[weighted_history.film_indexes[weighted_history.weights["liked"] == 0]] = scores.min()
            negative_log_probabilities.append(_compute_log_sum(scores) - scores)
        return (
            -np.logaddexp.reduce(negative_log_probabilities)
            if negative_log_probabilities
            else self.score_films([])
        )


def _compute_log_sum(logits: np.ndarray) -> float:
    """Return `log(sum(exp(logits)))`. SciPy's `logsumexp` would add its import to the first page's time."""
    return float(np.log(np.exp(logits - logits.max()).sum()) + logits.max())
