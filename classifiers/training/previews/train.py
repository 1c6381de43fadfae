"""Train the key scene models: a linear model, and one CNN for each genre.

The CNN is from the trailer generation paper (docs/papers.md).
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from classifiers.core.model_store import Tensors, save_weights
from classifiers.genre.model import GENRES
from classifiers.previews.scoring import (
    ANY_GENRE,
    CONVOLUTION_LAYERS,
    PIXEL_FEATURE_COUNT,
    PREVIEW_WEIGHTS_NAME,
    SUBTITLE_FEATURE_COUNT,
    KeySceneModel,
    pad_pixel_features,
    run_key_scene_cnn,
    standardise_scene_features,
)
from classifiers.training.previews.data import (
    KeySceneExample,
    build_key_scene_example,
    fit_intimacy_detector,
    is_held_out,
    load_quoted_films,
)
from classifiers.vision.encoder import get_encoder_name

SEED = 0
EPOCHS = 60
GENRE_EPOCHS = 10
LEARNING_RATE = 0.001
BATCH_SIZE = 64
NEGATIVES_PER_POSITIVE = 3
"""Non-key scenes sampled for each key scene in an epoch. About one scene in 60 is key."""
DENSE_UNIT_COUNT = 16
SIGMOID_GAIN = 4
"""Compensates for the sigmoid's slope of 1/4, which would make the signal vanish over three layers."""
MIN_FILM_COUNT = 10
"""Films required for a genre to get its own network, and for a stem to get a weight."""
L2_PENALTY = 100.0


def train_model(data_directory: Path) -> None:
    """Fit the key scene models and the intimacy detector, and save them as the shipped weights."""
    films, chance_quote_rate = load_quoted_films(data_directory)
    model = fit_key_scene_model([build_key_scene_example(film) for film in films if not is_held_out(film)])
    # The test labels are stored with the weights, so that `evaluate` needs only the films' subtitles.
    test_quote_starts = {film.imdb_id: film.quote_starts for film in films if is_held_out(film)}
    metadata = {
        "held_out": test_quote_starts,
        "films": len(films) - len(test_quote_starts),
        "by_chance": chance_quote_rate,
    }
    save_weights(
        PREVIEW_WEIGHTS_NAME,
        model.tensors | fit_intimacy_detector(data_directory),
        model.config | metadata | {"encoder": get_encoder_name()},
    )


def fit_key_scene_model(films: Sequence[KeySceneExample]) -> KeySceneModel:
    features = np.vstack([film.text_features.features for film in films])
    feature_scaling = {"mean": features.mean(axis=0), "spread": features.std(axis=0) + 1e-6}
    films = [
        replace(
            film,
            text_features=replace(
                film.text_features,
                features=standardise_scene_features(film.text_features.features, feature_scaling),
            ),
        )
        for film in films
    ]
    stems, linear_weights = _fit_linear(films)
    rng = np.random.default_rng(SEED)
    # No genre has enough films to train from scratch, so each fine-tunes the generic network.
    networks = {ANY_GENRE: _fit_network(_initialise_cnn_weights(rng), films, EPOCHS, rng)}
    for genre in GENRES:
        if len(genre_films := [film for film in films if genre in film.genres]) >= MIN_FILM_COUNT:
            networks[genre] = _fit_network(networks[ANY_GENRE], genre_films, GENRE_EPOCHS, rng)
    cnn_weights = {
        f"cnn.{genre}.{name}": tensor
        for genre, network_weights in networks.items()
        for name, tensor in network_weights.items()
    }
    return KeySceneModel(
        feature_scaling | linear_weights | cnn_weights, {"stems": stems, "genres": list(networks)[1:]}
    )


def _fit_linear(films: Sequence[KeySceneExample]) -> tuple[list[str], Tensors]:
    """Fit logistic regression on the features and stem indicators, and return (vocabulary, weights)."""
    from scipy import sparse
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import LogisticRegression

    film_count_by_stem = Counter(
        stem for film in films for stem in set().union(*film.text_features.stem_counts)
    )
    stems = sorted(stem for stem, count in film_count_by_stem.items() if count >= MIN_FILM_COUNT)
    stem_matrix = CountVectorizer(analyzer=list, vocabulary=stems).transform(
        scene for film in films for scene in film.text_features.stem_counts
    )
    design_matrix = sparse.hstack(
        [sparse.csr_array(np.vstack([film.text_features.features for film in films])), stem_matrix]
    )
    classifier = LogisticRegression(alpha=L2_PENALTY).fit(
        design_matrix, np.concatenate([film.is_key for film in films])
    )
    feature_weights, stem_weights = np.split(classifier.coef_[0].astype(np.float32), [SUBTITLE_FEATURE_COUNT])
    return stems, {"linear.features": feature_weights, "linear.stems": stem_weights}


def _initialise_cnn_weights(rng: np.random.Generator) -> Tensors:
    def sample_weights(*shape: int, gain: float = 1) -> np.ndarray:
        return rng.normal(0, gain / np.sqrt(np.prod(shape[:-1])), shape).astype(np.float32)

    weights = {}
    channel_count = 1
    sequence_length = SUBTITLE_FEATURE_COUNT + PIXEL_FEATURE_COUNT
    for layer, (kernel_size, filter_count) in enumerate(CONVOLUTION_LAYERS):
        weights[f"taps{layer}"] = sample_weights(
            kernel_size, channel_count, filter_count, gain=SIGMOID_GAIN if layer else 1
        )
        weights[f"bias{layer}"] = np.zeros(filter_count, np.float32)
        channel_count = filter_count
        sequence_length = sequence_length // 2
    dense_weights = {
        "dense": sample_weights(channel_count * sequence_length, DENSE_UNIT_COUNT),
        "dense_bias": np.zeros(DENSE_UNIT_COUNT, np.float32),
    }
    return weights | dense_weights | {"output": sample_weights(DENSE_UNIT_COUNT, 2)}


def _fit_network(
    initial_weights: Tensors, films: Sequence[KeySceneExample], epoch_count: int, rng: np.random.Generator
) -> Tensors:
    import torch

    features = torch.asarray(pad_pixel_features(np.vstack([film.text_features.features for film in films])))
    is_key = np.concatenate([film.is_key for film in films])
    labels = torch.asarray(is_key).long()
    positive_indexes = np.flatnonzero(is_key)
    negative_indexes = np.flatnonzero(~is_key)
    weights = {name: torch.tensor(tensor, requires_grad=True) for name, tensor in initial_weights.items()}
    optimiser = torch.optim.Adam(weights.values(), LEARNING_RATE)
    for epoch in range(epoch_count):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - epoch / epoch_count)
        sampled_indexes = rng.permutation(
            [*positive_indexes, *rng.choice(negative_indexes, NEGATIVES_PER_POSITIVE * len(positive_indexes))]
        )
        for batch in torch.asarray(sampled_indexes).split(BATCH_SIZE):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(
                run_key_scene_cnn(features[batch], weights, torch), labels[batch]
            ).backward()
            optimiser.step()
    return {name: tensor.detach().numpy() for name, tensor in weights.items()}
