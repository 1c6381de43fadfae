"""The catalogue's quantised content vectors and popularity priors, and an encoder for films outside it."""

import lzma
import math
import re
import string
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from classifiers.catalogue.films import find_indexes_in_sorted_array
from classifiers.core.model_store import get_weights_version, load_weights, save_weights
from classifiers.ranking.model import RankingItem

if TYPE_CHECKING:
    from scipy.sparse import csr_array

VECTOR_WEIGHTS_NAME = "catalogue/vectors"
RARITY_CODES_PER_DOUBLING = 2
IMDB_ID_PATTERN = re.compile(r"tt(\d{1,10})")

GENRE_SYNONYMS = {
    "children": "family",
    "childrens": "family",
    "kids": "family",
    "sciencefiction": "scifi",
    "animated": "animation",
    "anime": "animation",
    "noir": "filmnoir",
    "sports": "sport",
    "suspense": "thriller",
}
MAX_PLOT_CHARS = 400
STOP_WORD_TEXT = (
    "a an and are as at be but by for from has have he her him his in into is it its of on or s she that "
    "the their them they this to when who with i ii iii iv v 2 3 4 5 part movie k aka"
)
STOP_WORDS = frozenset(STOP_WORD_TEXT.split())
PUNCTUATION_TO_SPACE = bytes.maketrans(string.punctuation.encode(), b" " * len(string.punctuation))
YEARS_PER_PERIOD = 4

TermWeights = dict[int, float]
"""The weight of each of a film's terms, by the term's CRC-32."""


def hash_terms(field: str, values: Iterable[object]) -> TermWeights:
    """Return one term for each distinct value of `field`. The weights have unit L2 norm."""
    hashes = {zlib.crc32(f"{field}:{value}".encode(errors="ignore")) for value in values}
    return dict.fromkeys(hashes, 1 / math.sqrt(len(hashes) or 1))


def extract_distinct_words(text: str) -> set[str]:
    """Return the distinct words of `text` in lower case, without accents and stop words."""
    if not text.isascii():
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).replace("’", "'")
    # Translating bytes is several times faster than translating a string.
    text = text.lower().encode(errors="ignore").translate(PUNCTUATION_TO_SPACE).decode()
    return set(text.split()) - STOP_WORDS


def extract_terms(item: RankingItem) -> TermWeights:
    """Return the terms of the fields that any library provides: genres, plot, title and year."""
    return (
        hash_terms("word", extract_distinct_words(item.plot[:MAX_PLOT_CHARS]))
        | hash_terms("word", extract_distinct_words(item.title))
        | _hash_genres(item.genres)
        | hash_terms("period", [item.year // YEARS_PER_PERIOD] if item.year else [])
    )


@lru_cache(4096)
def _hash_genres(genres: tuple[str, ...]) -> TermWeights:
    names = (re.sub(r"\W", "", genre.lower()) for genre in genres)
    return hash_terms("genre", (GENRE_SYNONYMS.get(name, name) for name in names))


def build_term_matrix(documents: Sequence[TermWeights], vocabulary: np.ndarray) -> csr_array:
    """Return the weights of the terms in the sorted `vocabulary`, shape (documents, vocabulary)."""
    from scipy.sparse import csr_array

    hashes = np.fromiter((term for document in documents for term in document), np.uint32)
    weights = np.fromiter((weight for document in documents for weight in document.values()), np.float32)
    rows = np.repeat(np.arange(len(documents)), [len(document) for document in documents])
    columns = find_indexes_in_sorted_array(vocabulary, hashes)
    is_known = columns >= 0
    return csr_array(
        (weights[is_known], (rows[is_known], columns[is_known])), shape=(len(documents), len(vocabulary))
    )


def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each nonzero row of `vectors` to unit length, in place."""
    vectors /= np.maximum(np.sqrt(np.einsum("fd,fd->f", vectors, vectors)), 1e-9)[:, None]
    return vectors


@dataclass(frozen=True, eq=False)
class CatalogueVectors:
    """The product-quantised vectors of the catalogue's films and of the most frequent terms."""

    imdb_numbers: np.ndarray
    """The numeric part of each film's IMDb id. Ascending, shape (films,)."""
    rarity_codes: np.ndarray
    """`-log2(fraction of users who rate the film) * RARITY_CODES_PER_DOUBLING`, rounded, shape (films,)."""
    film_codes: np.ndarray
    """Indexes into `codebooks`, shape (films, subspaces)."""
    codebooks: np.ndarray
    """Shape (subspaces, centroids, dimensions per subspace)."""
    term_hashes: np.ndarray
    """The CRC-32 of each term. Ascending, shape (terms,)."""
    term_codes: np.ndarray
    """Indexes into `codebooks` for the direction of each term's vector, shape (terms, subspaces)."""
    term_norms: np.ndarray
    """The L2 norm of each term's vector, shape (terms,)."""

    def write_weights(self) -> None:
        tensors = dict(vars(self))
        # Delta encoding and compression reduce these two columns to about two bytes for each film.
        packed_columns = np.array(
            [np.diff(tensors.pop("imdb_numbers"), prepend=0), tensors.pop("rarity_codes")]
        )
        tensors["index"] = np.frombuffer(lzma.compress(packed_columns.astype("<u4").tobytes()), np.uint8)
        save_weights(VECTOR_WEIGHTS_NAME, tensors, {})

    def find_rows(self, imdb_ids: Iterable[str | None]) -> np.ndarray:
        """Return the row of each of `imdb_ids`, or -1 for anything that is not a catalogue film's id."""
        matches = (IMDB_ID_PATTERN.fullmatch(imdb_id or "") for imdb_id in imdb_ids)
        numbers = np.fromiter((int(match[1]) if match else -1 for match in matches), np.int64)
        return find_indexes_in_sorted_array(self.imdb_numbers, numbers)

    def get_popularity(self, rows: np.ndarray) -> np.ndarray:
        """Return the estimated fraction of MovieLens users who would rate each film.

        The estimate is corrected for the release year, because recent films had less time to be rated. A row
        of -1 gets the catalogue's median.
        """
        rarity_codes = np.where(rows >= 0, self.rarity_codes[rows], np.median(self.rarity_codes))
        return np.exp2(-rarity_codes.astype(np.float32) / RARITY_CODES_PER_DOUBLING)

    def decode_films(self, rows: np.ndarray) -> np.ndarray:
        """Return the unit vectors of the catalogue films at `rows`, shape (len(rows), dimensions)."""
        return self._decode_vectors(self.film_codes[rows])

    def encode_items(self, items: Sequence[RankingItem]) -> np.ndarray:
        """Return unit vectors computed from the terms of `items`. An item with no genre or plot gets zero."""
        # Without a plot, one title word would outweigh the genres.
        items = [item if item.plot else replace(item, title="") for item in items]
        documents = [extract_terms(item) if item.genres or item.plot else {} for item in items]
        terms = build_term_matrix(documents, self.term_hashes)
        used_terms = np.unique(terms.indices)
        term_vectors = self._decode_vectors(self.term_codes[used_terms]) * self.term_norms[used_terms, None]
        return normalise_rows(terms[:, used_terms] @ term_vectors)

    def _decode_vectors(self, codes: np.ndarray) -> np.ndarray:
        subspace_count, _, subspace_size = self.codebooks.shape
        vectors = np.empty((len(codes), subspace_count, subspace_size), np.float32)
        for subspace, centroids in enumerate(self.codebooks.astype(np.float32)):
            vectors[:, subspace] = centroids.take(codes[:, subspace], axis=0)
        return normalise_rows(vectors.reshape(len(codes), subspace_count * subspace_size))


def load_catalogue_vectors() -> CatalogueVectors:
    """Return the shipped vectors, cached."""
    return _read_catalogue_vectors(get_weights_version(VECTOR_WEIGHTS_NAME))


@cache
def _read_catalogue_vectors(version: str) -> CatalogueVectors:
    """`version` is only a cache key."""
    tensors, _ = load_weights(VECTOR_WEIGHTS_NAME)
    packed_columns = lzma.decompress(tensors.pop("index").tobytes())
    deltas, rarity_codes = np.frombuffer(packed_columns, "<u4").reshape(2, -1)
    return CatalogueVectors(np.cumsum(deltas, dtype=np.int64), rarity_codes.astype(np.uint8), **tensors)


def get_catalogue_popularity(imdb_ids: Iterable[str | None]) -> np.ndarray:
    """Return `CatalogueVectors.get_popularity` for each of `imdb_ids`. Higher is better known."""
    vectors = load_catalogue_vectors()
    return vectors.get_popularity(vectors.find_rows(imdb_ids))
