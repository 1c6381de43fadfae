"""Train the shipped ranking model and the catalogue's content vectors and popularity priors on MovieLens."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from classifiers.core.files import read_table
from classifiers.ranking.fitting import fit_content_network, fit_ranking_model
from classifiers.ranking.model import RankingItem, RatingArrays, ShippedRankingWeights
from classifiers.ranking.rating_files import split_year
from classifiers.ranking.vectors import (
    RARITY_CODES_PER_DOUBLING,
    CatalogueVectors,
    TermWeights,
    build_term_matrix,
    extract_distinct_words,
    extract_terms,
    hash_terms,
    load_catalogue_vectors,
    normalise_rows,
)
from classifiers.training.catalogue.facts import FilmFacts, load_film_facts, select_catalogue_films
from classifiers.training.datasets import require_data_path

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HELD_OUT_FRACTION = 0.2

MIN_POPULARITY = 2**-16
MAX_POPULARITY = 0.5
VOTE_SPLINE_KNOTS = 5
POISSON_PENALTY = 1e-3
REFERENCE_YEARS = range(2000, 2010)
"""Every film's popularity is estimated as if it had been released in these years."""

DIMENSION_COUNT = 60
MIN_TERM_FILM_COUNT = 3
EPOCH_COUNT = 3
BATCH_SIZE = 1024
LEARNING_RATE = 0.012
INITIAL_STD = 0.02
TEMPERATURE = 0.08
TERM_DROPOUT = 0.15
LIBRARY_VIEW_PROBABILITY = 0.2
"""The probability that a training example has only the terms of `extract_terms`, like a library's film."""
NEIGHBOUR_WEIGHT = 1.5
SMOOTHING_STEPS = 2

SUBSPACE_COUNT = 20
CENTROID_COUNT = 256
MAX_CODEBOOK_SAMPLES = 16_000
SHIPPED_TERM_COUNT = 12_000


def read_movielens_dataset(data_directory: Path) -> tuple[list[RankingItem], RatingArrays]:
    """Return the films, and the ratings sorted by user, time and MovieLens id."""
    dataset_directory = require_data_path(data_directory, "ml-latest-small")
    imdb_number_by_movie = {
        row["movieid"]: row["imdbid"]
        for _, row in read_table(dataset_directory / "links.csv", {"movieid", "imdbid"})
    }
    items: list[RankingItem] = []
    index_by_movie = {}
    for _, row in read_table(dataset_directory / "movies.csv", {"movieid", "title", "genres"}):
        title, year = split_year(row["title"])
        index_by_movie[int(row["movieid"])] = len(items)
        items.append(
            RankingItem(
                f"tt{int(imdb_number_by_movie[row['movieid']]):07d}",
                title,
                year,
                tuple(row["genres"].split("|")),
            )
        )
    user, movie, stars, time = np.loadtxt(
        dataset_directory / "ratings.csv", delimiter=",", skiprows=1, unpack=True
    )
    ratings = RatingArrays(
        user.astype(int), np.array([index_by_movie[key] for key in movie.astype(int)]), stars, time
    )
    return items, ratings[np.lexsort((movie, time, user))]


def build_ranking_item(film: FilmFacts) -> RankingItem:
    return RankingItem(film.imdb_id, film.title, film.year, film.genres, film.plot)


def append_catalogue_items(items: Sequence[RankingItem], films: Sequence[FilmFacts]) -> list[RankingItem]:
    """Return `items` followed by the other `films`."""
    keys = {item.key for item in items}
    return [*items, *(build_ranking_item(film) for film in films if film.imdb_id not in keys)]


def split_ratings_by_time(ratings: RatingArrays) -> tuple[RatingArrays, RatingArrays]:
    """Return each user's first 80% and last 20% of `ratings`, which must be sorted by user and time."""
    _, starts, user, counts = np.unique(
        ratings.user, return_index=True, return_inverse=True, return_counts=True
    )
    is_training = np.arange(len(user)) - starts[user] < (counts * (1 - HELD_OUT_FRACTION)).astype(int)[user]
    return ratings[is_training], ratings[~is_training]


def fit_shipped_weights(
    items: Sequence[RankingItem], ratings: RatingArrays, catalogue_vectors: CatalogueVectors
) -> ShippedRankingWeights:
    return ShippedRankingWeights(
        fit_ranking_model(items, ratings, catalogue_vectors),
        fit_content_network(items, ratings, catalogue_vectors),
    )


def train_model(data_directory: Path) -> None:
    items, ratings = read_movielens_dataset(data_directory)
    items = append_catalogue_items(items, select_catalogue_films(load_film_facts(data_directory)))
    fit_shipped_weights(items, ratings, load_catalogue_vectors()).write_weights()


def write_catalogue_vectors(data_directory: Path) -> None:
    films = select_catalogue_films(load_film_facts(data_directory))
    popularity = estimate_popularity(films, *read_movielens_dataset(data_directory))
    fit_catalogue_vectors(films, popularity, list_similar_pairs(films)).write_weights()


def list_similar_pairs(films: Sequence[FilmFacts]) -> np.ndarray:
    """Return (index of a film, index of a film in its `similar_ids`), shape (pairs, 2)."""
    index_by_id = {film.imdb_id: index for index, film in enumerate(films)}
    return np.array(
        [
            (index, index_by_id[similar_id])
            for index, film in enumerate(films)
            for similar_id in film.similar_ids
            if similar_id in index_by_id
        ]
    )


def estimate_popularity(
    films: Sequence[FilmFacts], rated_items: Sequence[RankingItem], ratings: RatingArrays
) -> np.ndarray:
    """Return the fraction of the users of `ratings` who are expected to rate each of `films`.

    This is a Poisson regression on the films that were released before the last rating. The release year is a
    nuisance variable, because users could not rate the films that came out after they left. A film without a
    vote count gets its observed fraction.
    """
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import PoissonRegressor
    from sklearn.preprocessing import SplineTransformer

    item_counts = np.bincount(ratings.item, minlength=len(rated_items))
    count_by_id = dict(zip((item.key for item in rated_items), item_counts, strict=True))
    counts = np.array([count_by_id.get(film.imdb_id, 0) for film in films])
    years, votes = np.array([(film.year, film.votes) for film in films]).T
    last_year = max(item.year or 0 for item in rated_items)
    is_training = (years <= last_year) & (votes > 0)

    log_votes = np.log1p(votes)[:, None]
    spline = SplineTransformer(VOTE_SPLINE_KNOTS, degree=1).fit(log_votes[is_training])
    categories = DictVectorizer(sparse=False).fit_transform(
        {
            "genre": film.genres,
            "certificate": film.certificate.country if film.certificate else "",
            "boards": np.log1p(len(film.board_certificates)),
        }
        for film in films
    )
    features = np.hstack([log_votes - log_votes.mean(), spline.transform(log_votes), categories])
    year_spline = SplineTransformer(knots=np.c_[[1930, 1970, 1990, 1995, 2000, 2010, 2015, 2018]], degree=1)
    year_features = year_spline.fit_transform(years[:, None])
    model = PoissonRegressor(alpha=POISSON_PENALTY, solver="newton-cholesky")
    model.fit(np.hstack([features, year_features])[is_training], counts[is_training])
    year_features[:] = year_spline.transform(np.c_[REFERENCE_YEARS]).mean(axis=0)
    expected_counts = np.where(votes > 0, model.predict(np.hstack([features, year_features])), counts)
    return np.clip(expected_counts / len(np.unique(ratings.user)), MIN_POPULARITY, MAX_POPULARITY)


def fit_catalogue_vectors(
    films: Sequence[FilmFacts], popularity: np.ndarray, similar_pairs: np.ndarray
) -> CatalogueVectors:
    """Learn vectors in which the films of each of `similar_pairs` are close, and quantise them."""
    rarity_codes = np.round(-np.log2(popularity) * RARITY_CODES_PER_DOUBLING).astype(np.uint8)
    library_hashes, library_terms = _index_terms([extract_terms(build_ranking_item(film)) for film in films])
    _, catalogue_terms = _index_terms(list(map(_extract_catalogue_terms, films, rarity_codes, strict=True)))
    years = np.array([film.year for film in films], np.int16)
    embeddings = _fit_embeddings(library_terms, catalogue_terms, years, similar_pairs)
    library_embeddings, catalogue_embeddings = np.split(embeddings, [len(library_hashes)])
    vectors = normalise_rows(library_terms @ library_embeddings + catalogue_terms @ catalogue_embeddings)
    vectors = _smooth_vectors(vectors, similar_pairs)
    rotation = _fit_rotation(vectors)
    vectors, library_embeddings = vectors @ rotation, library_embeddings @ rotation

    norms = np.linalg.norm(library_embeddings, axis=1)
    importance = library_terms.sum(axis=0) * norms**2
    shipped_terms = np.sort(np.argsort(-importance)[:SHIPPED_TERM_COUNT])
    codebooks = _fit_codebooks(vectors)
    return CatalogueVectors(
        imdb_numbers=np.array([int(film.imdb_id.removeprefix("tt")) for film in films]),
        rarity_codes=rarity_codes,
        film_codes=_quantise_vectors(vectors, codebooks),
        codebooks=codebooks,
        term_hashes=library_hashes[shipped_terms],
        term_codes=_quantise_vectors(normalise_rows(library_embeddings[shipped_terms]), codebooks),
        term_norms=norms[shipped_terms].astype(np.float16),
    )


def _extract_catalogue_terms(film: FilmFacts, rarity_code: int) -> TermWeights:
    """Return the terms of the fields that only the training data provides."""
    return (
        hash_terms("subgenre", film.subgenres)
        | hash_terms("keyword", film.keywords)
        | hash_terms("keyword_word", extract_distinct_words(" ".join(film.keywords)))
        | hash_terms("certificate", [film.certificate.text if film.certificate else None])
        | hash_terms("board", (certificate.country for certificate in film.board_certificates))
        | hash_terms("alias_word", extract_distinct_words(" ".join(film.aliases[:3])))
        | hash_terms("runtime", [(film.runtime or 0) // 900])
        | hash_terms("popularity", [rarity_code // RARITY_CODES_PER_DOUBLING])
    )


def _index_terms(documents: Sequence[TermWeights]) -> tuple[np.ndarray, csr_array]:
    """Return the sorted hashes of the terms of at least `MIN_TERM_FILM_COUNT` films, and their matrix."""
    hashes, film_counts = np.unique(
        np.fromiter((term for document in documents for term in document), np.uint32), return_counts=True
    )
    vocabulary = hashes[film_counts >= MIN_TERM_FILM_COUNT]
    return vocabulary, build_term_matrix(documents, vocabulary)


def _fit_embeddings(
    library_terms: csr_array, catalogue_terms: csr_array, years: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """Return an embedding for each column of both matrices, trained by InfoNCE with in-batch negatives.

    Paired films are usually contemporaries. A fixed logit for the difference in `years` accounts for that, so
    that the embeddings model content and a film stays close to its successors.
    """
    import torch
    from scipy import sparse
    from torch.nn import functional

    rng = np.random.default_rng(0)
    pair_counts, random_counts = (
        np.bincount(np.abs(years[pairs[:, 0]] - years[targets]), minlength=np.ptp(years) + 1) + 1
        for targets in (pairs[:, 1], rng.permutation(pairs[:, 1]))
    )
    year_logits = np.log(pair_counts / random_counts, dtype=np.float32)
    terms = sparse.hstack([library_terms, catalogue_terms], format="csr")
    embeddings = rng.normal(0, INITIAL_STD, (terms.shape[1], DIMENSION_COUNT)).astype(np.float32)
    parameter = torch.from_numpy(embeddings)
    optimizer = torch.optim.Adam([parameter], LEARNING_RATE, fused=True)
    batches = [
        batch
        for _ in range(EPOCH_COUNT)
        for batch in np.array_split(rng.permutation(pairs), max(1, len(pairs) // BATCH_SIZE))
    ]
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    for batch in batches:
        source_indexes, target_indexes = rng.permuted(batch, axis=1).T
        batch_terms = terms[np.r_[source_indexes, target_indexes]]
        is_library_view = rng.random(batch_terms.shape[0]) < LIBRARY_VIEW_PROBABILITY
        is_hidden = np.repeat(is_library_view, np.diff(batch_terms.indptr))
        is_hidden &= batch_terms.indices >= library_terms.shape[1]
        batch_terms.data[is_hidden | (rng.random(batch_terms.nnz) < TERM_DROPOUT)] = 0
        batch_terms.eliminate_zeros()
        # SciPy computes the sparse product and its gradient, without the sort that `embedding_bag` needs.
        sums = torch.from_numpy(batch_terms @ embeddings).requires_grad_()
        sources, targets = functional.normalize(sums).chunk(2)
        offsets = year_logits.take(np.abs(years[source_indexes, None] - years[target_indexes]))
        logits = torch.addmm(torch.from_numpy(offsets), sources / TEMPERATURE, targets.T)
        functional.cross_entropy(logits, torch.arange(len(batch))).backward()
        parameter.grad = torch.from_numpy(batch_terms.T @ np.asarray(sums.grad))
        optimizer.step()
        schedule.step()
    return embeddings


def _smooth_vectors(vectors: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Move each film's vector towards those of the films that it is paired with."""
    from scipy.sparse import csr_array, diags_array

    adjacency = csr_array((np.ones(len(pairs), np.float32), tuple(pairs.T)), shape=(len(vectors),) * 2)
    adjacency += adjacency.T
    adjacency = diags_array(NEIGHBOUR_WEIGHT / (adjacency.sum(axis=1) + 1)) @ adjacency
    smoothed = vectors
    for _ in range(SMOOTHING_STEPS):
        smoothed = normalise_rows(vectors + adjacency @ smoothed)
    return smoothed


def _fit_rotation(vectors: np.ndarray) -> np.ndarray:
    """Return the principal axes, ordered so that the subspaces have similar variance (Ge et al. 2013)."""
    order = np.arange(DIMENSION_COUNT).reshape(-1, SUBSPACE_COUNT)
    order[1::2] = order[1::2, ::-1]
    return np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, order.T.ravel()]


def _fit_codebooks(vectors: np.ndarray) -> np.ndarray:
    """Return the k-means centroids of each subspace, shape (subspaces, centroids, subspace dimensions)."""
    from sklearn.cluster import KMeans

    samples = np.random.default_rng(0).permutation(vectors)[:MAX_CODEBOOK_SAMPLES]
    k_means = KMeans(min(CENTROID_COUNT, len(samples)), init="random", n_init=1, max_iter=20, random_state=0)
    subspaces = np.split(samples, SUBSPACE_COUNT, axis=1)
    return np.array([k_means.fit(subspace).cluster_centers_ for subspace in subspaces], np.float16)


def _quantise_vectors(vectors: np.ndarray, codebooks: np.ndarray) -> np.ndarray:
    """Return the index of the nearest centroid in each subspace, shape (vectors, subspaces)."""
    from scipy.cluster.vq import vq

    subspaces = zip(np.split(vectors, SUBSPACE_COUNT, axis=1), codebooks.astype(np.float32), strict=True)
    return np.column_stack([vq(subspace, centroids)[0] for subspace, centroids in subspaces]).astype(np.uint8)
