"""Fit the genre estimators: calibrated linear classifiers, decision trees and the BiLSTM.

The trees are the CART of the trailer generation paper (docs/papers.md), stored as the arrays that
`predict_cart_logits` traverses.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import logit
from sklearn.feature_selection import f_classif
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from classifiers.core.model_store import Tensors
from classifiers.genre.classifier import LEAF_NODE
from classifiers.genre.network import GenreNetwork

GENRE_RIDGE_ALPHAS = np.geomspace(0.1, 10, 7)
CALIBRATION_L2_PENALTY = 1 / 30

MAX_TREE_DEPTH = 4
MIN_LEAF_SAMPLES = 25
MAX_TREE_NODES = 2 ** (MAX_TREE_DEPTH + 1) - 1
STEMS_PER_GENRE = 20
MIN_LEAF_PROBABILITY = 0.01
"""Leaf probabilities are clipped to this distance from 0 and 1, so that their logits are finite."""

GENRE_LEARNING_RATE = 3e-3
GENRE_WEIGHT_DECAY = 0.05
ATTENTION_LOSS_WEIGHT = 0.1
"""The weight of the auxiliary loss that directs attention to the film's own frames."""


@dataclass(frozen=True)
class LinearGenreClassifier:
    """One linear layer that outputs genre logits."""

    weight: np.ndarray
    """Shape (genres, features)."""
    bias: np.ndarray
    leave_one_out_logits: np.ndarray
    """Shape (rows, genres): each training row's logits from a ridge fitted without it."""

    def to_tensors(self, name: str) -> Tensors:
        """Return the weight and the bias under the key prefix `name`."""
        return {
            f"{name}.weight": self.weight.astype(np.float16),
            f"{name}.bias": self.bias.astype(np.float32),
        }


def fit_linear_genre_classifier(
    features: np.ndarray, labels: np.ndarray, prior: np.ndarray
) -> LinearGenreClassifier:
    """Fit a ridge regression per genre and a logistic layer over all of them, folded into one linear layer.

    The intercepts are shifted to the base-rate logits `prior`, so that every source has the same prior.
    """
    # With a scorer, `cv_results_` holds the leave-one-out predictions instead of their errors.
    ridge = RidgeCV(GENRE_RIDGE_ALPHAS, scoring="neg_mean_squared_error", store_cv_results=True).fit(
        features, labels * 1.0
    )
    leave_one_out_scores = ridge.cv_results_[:, :, np.argmin(np.abs(GENRE_RIDGE_ALPHAS - ridge.alpha_))]
    calibrators = [
        LogisticRegression(alpha=CALIBRATION_L2_PENALTY).fit(leave_one_out_scores, genre_labels)
        for genre_labels in labels.T
    ]
    mixing_weights = np.vstack([calibrator.coef_ for calibrator in calibrators])
    intercepts = np.hstack([calibrator.intercept_ for calibrator in calibrators])
    intercepts += prior - logit(labels.mean(axis=0))
    return LinearGenreClassifier(
        mixing_weights @ ridge.coef_,
        mixing_weights @ ridge.intercept_ + intercepts,
        leave_one_out_scores @ mixing_weights.T + intercepts,
    )


def select_informative_stems(tfidf: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the indexes of the `tfidf` columns that the trees may use. Each screening result stores these
    columns.
    """
    return np.unique(
        [np.argsort(-f_classif(tfidf, genre_labels)[0])[:STEMS_PER_GENRE] for genre_labels in labels.T]
    )


def fit_genre_trees(tensor_prefix: str, features: np.ndarray, labels: np.ndarray) -> Tensors:
    """Fit one tree per column of `labels`, and return their node arrays under `tensor_prefix`."""
    shape = labels.shape[1], MAX_TREE_NODES
    children = np.full((*shape, 2), LEAF_NODE, np.int16)
    feature = np.zeros(shape, np.int16)
    threshold = np.zeros(shape, np.float32)
    logits = np.zeros(shape, np.float32)
    for genre_index, genre_labels in enumerate(labels.T):
        cart = DecisionTreeClassifier(
            max_depth=MAX_TREE_DEPTH, min_samples_leaf=MIN_LEAF_SAMPLES, random_state=0
        )
        tree = cart.fit(features, genre_labels).tree_
        nodes = genre_index, slice(tree.node_count)
        children[nodes] = np.column_stack([tree.children_left, tree.children_right])
        feature[nodes] = tree.feature.clip(0)
        threshold[nodes] = tree.threshold
        logits[nodes] = logit(tree.value[:, 0, 1].clip(MIN_LEAF_PROBABILITY, 1 - MIN_LEAF_PROBABILITY))
    node_arrays = {"children": children, "feature": feature, "threshold": threshold, "logit": logits}
    return {f"{tensor_prefix}.{name}": array for name, array in node_arrays.items()}


def fit_genre_network(batches: Iterable[tuple[np.ndarray, ...]], step_count: int, input_size: int) -> Tensors:
    """Train the network on `step_count` batches, and return its state dict.

    Each batch is (frames, genre labels, whether each frame belongs to the film).
    """
    torch.manual_seed(0)
    network = GenreNetwork(input_size)
    optimiser = torch.optim.AdamW(network.parameters(), GENRE_LEARNING_RATE, weight_decay=GENRE_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, GENRE_LEARNING_RATE, total_steps=step_count)
    for batch in batches:
        frames, labels, is_film_frame = (torch.tensor(array, dtype=torch.float32) for array in batch)
        logits, attention = network(frames)
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
        # A BiLSTM can move a frame's evidence to any step, so unsupervised attention need not select that
        # frame.
        loss += (
            ATTENTION_LOSS_WEIGHT
            * -(is_film_frame * attention.log()).sum(dim=1).div(is_film_frame.sum(dim=1)).mean()
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()}
