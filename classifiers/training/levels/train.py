"""Train the levels model, and write the catalogue's estimates."""

import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from tqdm import tqdm

from classifiers.core.model_store import save_weights
from classifiers.core.types import ScreeningResult
from classifiers.levels.catalogue_estimates import (
    CATALOGUE_ESTIMATES_NAME,
    PROBABILITY_BY_CODE,
    ROW_PREFIX,
    SIGNAL_PREFIX,
    SIGNAL_SCALE,
)
from classifiers.levels.estimator import predict_exceedance_table
from classifiers.levels.model import LEVELS_WEIGHTS_NAME, LevelWeights
from classifiers.levels.sources import (
    FACTS_REFERENCE_KEY,
    FACTS_SOURCE,
    FACTS_STD_KEY,
    RAISE_ONLY_PREFIX,
    LevelSource,
    compute_reference_signal,
    convert_result_to_level_source,
)
from classifiers.screening.text import add_dialogue_model_features, add_review_signal
from classifiers.training.catalogue.facts import select_catalogue_films
from classifiers.training.datasets import require_data_path
from classifiers.training.levels.cross_validation import (
    CrossValidatedWeights,
    count_strong_words,
    cross_validate_levels,
)
from classifiers.training.levels.data import (
    MIN_CATALOGUE_REVIEWS,
    POSTER_DIRECTORY,
    LevelsCorpus,
    load_levels_corpus,
)
from classifiers.training.levels.facts_model import has_sufficient_facts
from classifiers.training.levels.interval_model import build_annotated_timelines, train_interval_model


def train_model(data_directory: Path) -> None:
    """Fit and save the levels model and its interval network, then the catalogue's estimates."""
    require_data_path(data_directory, POSTER_DIRECTORY)
    corpus = load_levels_corpus(data_directory)
    validated = cross_validate_levels(corpus)
    interval_weights = train_interval_model(build_annotated_timelines(corpus))
    save_weights(
        LEVELS_WEIGHTS_NAME,
        validated.final.tensors | interval_weights.tensors,
        validated.final.config | interval_weights.config,
    )
    save_catalogue_estimates(corpus, validated)


def write_catalogue_estimates(data_directory: Path) -> None:
    """Estimate and save the levels of every catalogue film."""
    corpus = load_levels_corpus(data_directory)
    save_catalogue_estimates(corpus, cross_validate_levels(corpus))


def save_catalogue_estimates(corpus: LevelsCorpus, validated: CrossValidatedWeights) -> None:
    """Save each film's estimate from its facts, subtitles and reviews. Labelled films are out of fold."""
    table = corpus.table
    films = select_catalogue_films({film.imdb_id: film for film in table.films})
    rows = np.array([table.row_by_imdb_id[film.imdb_id] for film in films])
    dataset, tables = validated.dataset.select_rows(rows), validated.compute_tables(("facts",), rows)
    facts_signals = dataset.select_blocks(("facts",))["facts"]
    is_sufficient = np.array(list(map(has_sufficient_facts, films)))

    text_signals: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for index, film in enumerate(tqdm(films, desc="Catalogue", disable=None)):
        weights = validated.get_weights(table.folds[rows[index]])
        if sources := [
            convert_result_to_level_source(item, weights)
            for item in _list_results(corpus, film.imdb_id, weights)
        ]:
            facts_source = LevelSource(
                FACTS_SOURCE,
                {"facts": facts_signals[index]},
                True,
                std_multiplier=dataset.facts_std_multipliers[index],
            )
            tables[index] = predict_exceedance_table([*sources, facts_source], weights)
            is_sufficient[index] |= any(source.is_sufficient for source in sources)
            for source in sources:
                for block, signal in source.signals.items():
                    text_signals[block if source.can_lower_level else RAISE_ONLY_PREFIX + block][index] = (
                        signal
                    )

    signals = {key: np.array(list(values.values())) for key, values in text_signals.items()} | {
        "facts": facts_signals,
        FACTS_STD_KEY: dataset.facts_std_multipliers,
        FACTS_REFERENCE_KEY: np.array(
            [compute_reference_signal(table.metadata[row], validated.final) for row in rows]
        ),
    }
    arrays = {
        "imdb_number_steps": np.diff([0, *(int(film.imdb_id.removeprefix("tt")) for film in films)]),
        "table_codes": encode_probabilities(tables),
        "sufficient": is_sufficient,
        "strong_word_counts": count_strong_words(corpus)[rows],
        **{ROW_PREFIX + key: np.array(list(values), np.int32) for key, values in text_signals.items()},
        **{SIGNAL_PREFIX + key: _quantise_signals(values) for key, values in signals.items()},
    }
    archive = io.BytesIO()
    np.savez_compressed(archive, allow_pickle=False, **arrays)
    save_weights(CATALOGUE_ESTIMATES_NAME, {"archive": np.frombuffer(archive.getvalue(), np.uint8)}, {})


def encode_probabilities(probabilities: np.ndarray) -> np.ndarray:
    """Return the index of the nearest value in `PROBABILITY_BY_CODE` for each of `probabilities`."""
    midpoints = (PROBABILITY_BY_CODE[1:] + PROBABILITY_BY_CODE[:-1]) / 2
    return np.searchsorted(midpoints, probabilities).astype(np.uint8)


def _quantise_signals(signals: np.ndarray) -> np.ndarray:
    """Return `signals` as integers in shape (width, films), which compresses better than its transpose."""
    return np.ascontiguousarray((SIGNAL_SCALE * signals.T).round(), np.int16)


def _list_results(corpus: LevelsCorpus, imdb_id: str, weights: LevelWeights) -> list[ScreeningResult]:
    results = []
    if imdb_id in corpus.subtitles:
        results.append(add_dialogue_model_features(*corpus.subtitles[imdb_id], weights))
    if imdb_id in corpus.reviews and corpus.reviews[imdb_id][0].item_count >= MIN_CATALOGUE_REVIEWS:
        results.append(add_review_signal(*corpus.reviews[imdb_id], weights))
    return results
