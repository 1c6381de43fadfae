"""Title search that tolerates typos, extra words, and differences in case, accents and punctuation.

A search distance is 0 for an identical title, grows with each difference, and is infinite for no match.
"""

import re
import threading
import unicodedata
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import batched, chain, compress, count, pairwise, starmap

import numpy as np
from cachetools import LRUCache, cached
from rapidfuzz import process
from rapidfuzz.distance import OSA

from classifiers.catalogue.films import Catalogue
from classifiers.core.formatting import fold_title

MAX_QUERY_WORDS = 12
STOP_WORDS = frozenset({"the", "a", "an", "and", "of", "movie", "movies", "film", "films", "series"})
"""A match may lack these words, in the query or in the title."""
BASE_DISTANCE = 0.25
"""The distance of any match that is not identical. Each edit adds 1, and the penalties add to it too."""
PREFIX_PENALTY = 0.25
MISSING_STOP_WORD_PENALTY = 0.15
PARTIAL_TITLE_PENALTY = 0.4
"""For a title that has words that the query lacks."""
EXTRA_WORD_PENALTY = 2.5
"""For each query word that the title lacks. It exceeds the cost of a typo."""
SUBSTRING_DISTANCE = 1.0
WHOLE_ALIAS_PENALTY, PARTIAL_ALIAS_PENALTY = 0.1, 0.7
"""Added to an alias's distance, so that an equally good match of a main title ranks first."""
MIN_ONE_EDIT_LENGTH, MIN_TWO_EDIT_LENGTH = 4, 9
MIN_SUBSTRING_LENGTH = 4
INDEX_BATCH_SIZE = 5000
"""Titles are normalised in batches, which is many times faster than singly, and bounds the peak memory."""
_WORD_SEPARATOR = re.compile(r"[\-–—:/,.]")
_IGNORED_CHARACTER = re.compile(r"[^\w\s]|_")


class StringTable:
    """Single-line strings, concatenated for compactness, with approximate and substring lookup."""

    def __init__(self, strings: Iterable[str]) -> None:
        self._text = "\n".join([*strings, ""])
        code_points = np.frombuffer(self._text.encode("utf-32-le"), np.uint32)
        self._offsets = np.r_[0, np.flatnonzero(code_points == ord("\n")) + 1].astype(np.int32)
        self._lengths = np.diff(self._offsets) - 1
        character_bits = np.uint32(1) << (code_points & 31)
        character_bits[self._offsets[1:] - 1] = 0
        self._character_sets = np.bitwise_or.reduceat(character_bits, self._offsets[:-1])
        """For each string, a bit set of its code points modulo 32."""

    def __len__(self) -> int:
        return len(self._lengths)

    def __getitem__(self, index: int) -> str:
        return self._text[self._offsets[index] : self._offsets[index + 1] - 1]

    def list_strings(self, indexes: np.ndarray) -> list[str]:
        spans = zip(self._offsets[indexes].tolist(), self._offsets[indexes + 1].tolist(), strict=True)
        return [self._text[start : stop - 1] for start, stop in spans]

    def find_near_strings(self, query: str, max_edits: int) -> list[tuple[str, int, int]]:
        """Return (string, edit count, index) within `max_edits` of `query`. A transposition is one edit."""
        # An edit adds at most one character and removes at most one, which excludes nearly every string.
        query_set = np.uint32(sum({1 << (ord(character) & 31) for character in query}))
        indexes = np.flatnonzero(np.bitwise_count(self._character_sets ^ query_set) <= 2 * max_edits)
        indexes = indexes[np.abs(self._lengths[indexes] - len(query)) <= max_edits]
        character_sets = self._character_sets[indexes]
        added_counts = np.bitwise_count(character_sets & ~query_set)
        removed_counts = np.bitwise_count(query_set & ~character_sets)
        indexes = indexes[np.maximum(added_counts, removed_counts) <= max_edits]
        matches = process.extract(
            query, self.list_strings(indexes), scorer=OSA.distance, score_cutoff=max_edits, limit=None
        )
        return [(string, edit_count, int(indexes[index])) for string, edit_count, index in matches]

    def find_containing_indexes(self, substring: str) -> np.ndarray:
        starts, start = [], -1
        while (start := self._text.find(substring, start + 1)) >= 0:
            starts.append(start)
        return self._offsets.searchsorted(np.array(starts, np.int32), "right") - 1


class TitleSearchIndex:
    """An inverted index of the words of each title."""

    def __init__(self, titles: Iterable[str], years: np.ndarray) -> None:
        """`years` has one element for each title, NaN if unknown."""
        word_ids: dict[str, int] = defaultdict(count().__next__)
        posting_ids, word_counts = array("i"), array("i")
        key_batches = []
        for batch in batched(titles, INDEX_BATCH_SIZE, strict=False):
            title_words = _split_search_words(batch)
            key_batches.append("\n".join(map("".join, title_words)))
            distinct_words = list(map(set, title_words))
            posting_ids.extend(map(word_ids.__getitem__, chain.from_iterable(distinct_words)))
            word_counts.extend(map(len, distinct_words))
        self._years = years.astype(np.float32)
        self._keys = StringTable(key_batches)
        """Each title's words, joined without spaces."""
        words = sorted(word_ids)
        self._words = StringTable(words)
        ranks = np.argsort(np.fromiter(map(word_ids.__getitem__, words), np.int32)).astype(np.int32)
        posting_ranks = ranks[np.array(posting_ids)]
        posting_rows = np.repeat(np.arange(len(years), dtype=np.int32), word_counts)
        is_stop_word = np.isin(posting_ids, [word_ids[word] for word in STOP_WORDS if word in word_ids])
        self._content_word_counts = np.bincount(posting_rows[~is_stop_word], minlength=len(years))
        # The posting lists are concatenated in word order, so all words with one prefix form one slice.
        self._posting_rows = posting_rows[np.argsort(posting_ranks)]
        self._posting_offsets = np.cumulative_sum(np.bincount(posting_ranks), include_initial=True)

    @cached_property
    def alphabetical_rows(self) -> np.ndarray:
        keys = self._keys.list_strings(np.arange(len(self._keys)))
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.intp)

    def compute_distances(self, query: str, match_substrings: bool = True) -> np.ndarray:
        """Return each title's search distance from `query`. `match_substrings` scans every title."""
        distances = np.full(len(self._keys), np.inf, np.float32)
        words = _split_search_words([query])[0]
        if not words or not len(distances):
            return distances
        rows, word_distances = self._match_words(list(dict.fromkeys(words))[:MAX_QUERY_WORDS])
        distances[rows] = word_distances
        # Keys match regardless of word boundaries: "spiderman" for "Spider-Man".
        query_key = "".join(words)
        content_key = "".join(word for word in words if word not in STOP_WORDS) or query_key
        # Scripts with wide characters, such as Chinese, have short words and no spaces between them.
        is_wide = unicodedata.east_asian_width(content_key[0]) == "W"
        if match_substrings and (is_wide or len(content_key) >= MIN_SUBSTRING_LENGTH):
            np.minimum.at(distances, self._keys.find_containing_indexes(content_key), SUBSTRING_DISTANCE)
        for key in {query_key, content_key}:
            for _, edit_count, row in self._keys.find_near_strings(key, min(_get_max_edits(key), 1)):
                distance = edit_count + BASE_DISTANCE * (edit_count > 0)
                if key != query_key:
                    distance = edit_count + BASE_DISTANCE + MISSING_STOP_WORD_PENALTY
                distances[row] = min(distances[row], distance)
        return distances

    def _match_words(self, words: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the titles that match `words` in any order, and their distances.

        A title may lack some of `words` if all of its own words match, and as many of them exactly.
        """
        is_optional = np.array([word in STOP_WORDS for word in words])
        is_optional &= not is_optional.all()
        matches = [self._match_word(word, has_context=len(words) > 1) for word in words]
        has_match = np.zeros(len(self._keys), bool)
        for word_costs, _ in compress(matches, ~is_optional):
            has_match |= word_costs < np.inf
        rows = np.flatnonzero(has_match)
        costs = np.array([word_costs[rows] for word_costs, _ in matches])
        is_title_word = np.array([word_mask[rows] for _, word_mask in matches])
        is_whole_title = is_title_word.sum(axis=0) >= self._content_word_counts[rows]
        required_costs = costs[~is_optional]
        extra_counts = np.isinf(required_costs).sum(axis=0)
        exact_counts = (is_title_word & (costs == 0)).sum(axis=0)
        is_match = extra_counts <= np.where(is_whole_title, exact_counts, 0)
        distances = (
            BASE_DISTANCE
            + np.minimum(required_costs, EXTRA_WORD_PENALTY).sum(axis=0)
            + np.minimum(costs[is_optional], MISSING_STOP_WORD_PENALTY).sum(axis=0)
            + PARTIAL_TITLE_PENALTY * ~is_whole_title
        )
        return rows[is_match], distances[is_match]

    def _match_word(self, word: str, has_context: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the cost of `word` in each title, and whether it matches a whole non-stop word.

        A short word tolerates a transposition, and any single edit if `has_context`.
        """
        costs, is_title_word = np.full(len(self._keys), np.inf, np.float32), np.zeros(len(self._keys), bool)
        prefix_range = (bisect_left(self._words, bound) for bound in (word, word + "\U0010ffff"))
        costs[self._get_posting_rows(*prefix_range)] = PREFIX_PENALTY
        max_edits = _get_max_edits(word)
        is_short = len(word) < MIN_ONE_EDIT_LENGTH and not word.isdigit() and word not in STOP_WORDS
        for match, edit_count, index in self._words.find_near_strings(word, 1 if is_short else max_edits):
            if is_short and sorted(match) != sorted(word) and not (has_context and len(word) > 2):
                continue
            rows = self._get_posting_rows(index, index + 1)
            costs[rows] = np.minimum(costs[rows], edit_count)
            is_title_word[rows] |= match not in STOP_WORDS
        if len(word) == 4 and word.isdecimal():
            costs[self._years == int(word)] = 0
        return costs, is_title_word

    def _get_posting_rows(self, start_word_index: int, stop_word_index: int) -> np.ndarray:
        offsets = self._posting_offsets
        return self._posting_rows[offsets[start_word_index] : offsets[stop_word_index]]


class AliasSearchIndex:
    """A search index of the films' alternative titles."""

    def __init__(self, aliases: Iterable[str], film_rows: np.ndarray, years: np.ndarray) -> None:
        """`film_rows` holds each alias's index in `years`, which has one element for each film."""
        self.film_count, self.film_rows = len(years), film_rows
        self.title_index = TitleSearchIndex(aliases, years[film_rows])

    def compute_distances(self, query: str) -> np.ndarray:
        """Return each film's smallest alias distance from `query`, shape (films,).

        Single words occur in many foreign titles, so a one-word query must match a whole alias, and no query
        may have extra words.
        """
        alias_distances = self.title_index.compute_distances(query, match_substrings=False)
        partial_penalty = PARTIAL_ALIAS_PENALTY if len(_split_search_words([query])[0]) > 1 else np.inf
        distances = np.full(self.film_count, np.inf)
        matches = np.flatnonzero(alias_distances < EXTRA_WORD_PENALTY)
        penalties = np.where(alias_distances[matches] == 0, WHOLE_ALIAS_PENALTY, partial_penalty)
        np.minimum.at(distances, self.film_rows[matches], alias_distances[matches] + penalties)
        return distances


@cached(LRUCache(maxsize=1), condition=threading.Condition())
def index_catalogue_aliases(catalogue: Catalogue) -> AliasSearchIndex:
    """Return the index of the shipped aliases, by row of `catalogue`. Concurrent callers share one build."""
    is_alias = np.ones(len(catalogue.title_rows), bool)
    is_alias[catalogue.main_title_indexes[:-1]] = False
    bounds = pairwise([*range(0, len(is_alias), INDEX_BATCH_SIZE), len(is_alias)])
    titles = chain.from_iterable(starmap(catalogue.list_titles, bounds))
    return AliasSearchIndex(compress(titles, is_alias), catalogue.title_rows[is_alias], catalogue.years)


def _get_max_edits(text: str) -> int:
    return 0 if text.isdigit() else (len(text) >= MIN_ONE_EDIT_LENGTH) + (len(text) >= MIN_TWO_EDIT_LENGTH)


def _split_search_words(texts: Sequence[str]) -> list[list[str]]:
    """Return the words of each of `texts`, normalised as `make_search_key` does."""
    folded = fold_title("\n".join(text.replace("\n", " ") for text in texts))
    lines = _IGNORED_CHARACTER.sub("", _WORD_SEPARATOR.sub(" ", folded)).split("\n")
    return list(map(str.split, lines))
