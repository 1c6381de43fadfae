"""Train the genre classifiers for posters, dialogue and video.

The video classifiers are trained on real scenes and on synthetic sequences of frames.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
from sklearn.metrics import log_loss
from tqdm import tqdm

from classifiers.core.model_store import Tensors, save_weights
from classifiers.genre.classifier import (
    MAX_SEQUENCE_STEPS,
    combine_source_logits,
    compute_frequency_tfidf,
    compute_normalised_tfidf,
    vectorise_stem_counts,
)
from classifiers.genre.model import GENRE_WEIGHTS_NAME, GENRES, count_stems
from classifiers.training.datasets import load_key_frame_features, require_data_path
from classifiers.training.genre.data import (
    GenreLabelsByFilm,
    GenreSplit,
    embed_genre_prompts,
    embed_poster_crops,
    embed_title_cards,
    load_poster_embeddings,
    load_subtitle_stems,
    read_genre_split,
)
from classifiers.training.genre.estimators import (
    fit_genre_network,
    fit_genre_trees,
    fit_linear_genre_classifier,
    select_informative_stems,
)
from classifiers.training.levels.data import POSTER_DIRECTORY
from classifiers.vision.encoder import get_encoder_name
from classifiers.vision.features import Backbone, get_configured_backbone

MIN_DOCUMENT_FREQUENCY = 15
"""Stems in fewer training films are excluded, as are stems in all of them, whose IDF is 0."""

POSTER_CROP_COUNT = 800
GENRE_PCA_COMPONENTS = 14
"""The network's input is each frame's ten linear logits plus this many principal components."""
GENRE_BATCH_COUNT = 400
GENRE_BATCH_SIZE = 32
MIN_SEQUENCE_STEPS = 3
SCENE_SEQUENCE_FRACTION = 0.15
"""The fraction of sequences sampled from a real scene; the rest are built from a poster."""
TITLE_CARD_FRACTION = 0.25
"""The fraction of a sequence's filler frames that are title cards."""
PROMPT_FRAME_FRACTION = 0.25
"""The fraction of a film's own frames that are replaced by prompt embeddings."""
ANIMATION_INDEX = GENRES.index("Animation")


def fit_poster_and_dialogue(
    labels_by_film: GenreLabelsByFilm,
    stem_counts_by_film: dict[str, Counter[str]],
    poster_embeddings: dict[str, np.ndarray],
) -> tuple[Tensors, dict[str, Any]]:
    """Return the tensors and config of the linear and CART classifiers. Keys are IMDb IDs."""
    subtitled_ids = sorted(labels_by_film.keys() & stem_counts_by_film.keys())
    poster_ids = sorted(labels_by_film.keys() & poster_embeddings.keys())
    common_ids, subtitle_indexes, poster_indexes = np.intersect1d(
        subtitled_ids, poster_ids, return_indices=True
    )
    dialogue_labels, poster_labels, common_labels = (
        np.array([labels_by_film[imdb_id] for imdb_id in imdb_ids])
        for imdb_ids in (subtitled_ids, poster_ids, common_ids)
    )
    vocabulary = _build_vocabulary([stem_counts_by_film[imdb_id] for imdb_id in subtitled_ids])
    counts = np.array(
        [vectorise_stem_counts(stem_counts_by_film[imdb_id], vocabulary) for imdb_id in subtitled_ids]
    )
    idf = np.log(len(counts) / np.count_nonzero(counts, axis=0)).astype(np.float32)
    prior = logit(common_labels.mean(axis=0)).astype(np.float32)
    dialogue_classifier = fit_linear_genre_classifier(
        compute_normalised_tfidf(counts, idf), dialogue_labels, prior
    )
    poster_classifier = fit_linear_genre_classifier(
        np.array([poster_embeddings[imdb_id] for imdb_id in poster_ids]), poster_labels, prior
    )

    tfidf = compute_frequency_tfidf(counts, idf)
    cart_stems = select_informative_stems(tfidf, dialogue_labels)
    term_weights = tfidf[:, cart_stems]
    poster_logits = poster_classifier.leave_one_out_logits
    tensors = {
        "stems": np.frombuffer(" ".join(vocabulary).encode(), np.uint8),
        "rarity": idf,
        "prior": prior,
        "cart_stems": cart_stems.astype(np.int32),
        **dialogue_classifier.to_tensors("dialogue"),
        **poster_classifier.to_tensors("poster"),
        **fit_genre_trees("cart_dialogue", term_weights, dialogue_labels),
        **fit_genre_trees("cart_poster", poster_logits, poster_labels),
        **fit_genre_trees(
            "cart_poster_dialogue",
            np.hstack([poster_logits[poster_indexes], term_weights[subtitle_indexes]]),
            common_labels,
        ),
    }
    source_logits = np.array(
        [poster_logits[poster_indexes], dialogue_classifier.leave_one_out_logits[subtitle_indexes]]
    )
    film_counts = {"subtitles": len(subtitled_ids), "posters": len(poster_ids)}
    return tensors, {"overlap": _fit_overlap(source_logits, prior, common_labels), **film_counts}


def _build_vocabulary(stem_counts_by_film: Collection[Counter[str]]) -> dict[str, int]:
    document_frequencies = Counter(stem for stem_counts in stem_counts_by_film for stem in stem_counts)
    stop_words = {"", *count_stems(ENGLISH_STOP_WORDS)}  # A lone "s" has an empty stem.
    retained_stems = sorted(
        stem
        for stem, count in document_frequencies.items()
        if MIN_DOCUMENT_FREQUENCY <= count < len(stem_counts_by_film) and stem not in stop_words
    )
    return {stem: column for column, stem in enumerate(retained_stems)}


def _fit_overlap(source_logits: np.ndarray, prior: np.ndarray, labels: np.ndarray) -> float:
    """Return the `overlap` argument of `combine_source_logits`, 0-1, that minimises the log loss."""

    def compute_loss(overlap: float) -> float:
        return log_loss(labels.ravel(), expit(combine_source_logits(source_logits, prior, overlap)).ravel())

    return round(float(minimize_scalar(compute_loss, bounds=(0, 1)).x), 3)


@dataclass(frozen=True)
class LabelledEmbeddings:
    """Embeddings, shape (rows, dimensions), and their boolean labels, shape (rows, genres)."""

    embeddings: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class GenreVideoDataset:
    """The training embeddings, with posters and prompts shifted to the mean of the scenes' frames."""

    posters: LabelledEmbeddings
    """Entire posters and their crops."""
    prompts: LabelledEmbeddings | None
    """None for a backbone that has no text tower."""
    title_cards: np.ndarray
    scenes: list[np.ndarray]
    scene_labels: np.ndarray


def build_genre_video_dataset(
    data_directory: Path, split: GenreSplit, posters: dict[str, np.ndarray], backbone: Backbone
) -> GenreVideoDataset:
    """Embed the training scenes, poster crops, prompts and title cards with `backbone`."""
    # Sorting by reversed ID gives an order that is independent of a film's age.
    imdb_ids = sorted(split.train.keys() & posters.keys(), key=lambda imdb_id: imdb_id[::-1])
    labels = np.array([split.train[imdb_id] for imdb_id in imdb_ids])
    scenes = [
        backbone.embed_key_frames(load_key_frame_features(data_directory / clip.video))
        for clip in tqdm(split.train_clips, "Scenes", disable=None)
    ]
    scene_means = LabelledEmbeddings(
        np.array([scene.mean(axis=0) for scene in scenes]),
        np.array([clip.labels for clip in split.train_clips]),
    )
    pools = [
        LabelledEmbeddings(
            embed_poster_crops(data_directory, imdb_ids[:POSTER_CROP_COUNT], backbone),
            labels[:POSTER_CROP_COUNT],
        )
    ]
    if backbone.is_frame_classifier_encoder:
        pools.append(LabelledEmbeddings(np.array([posters[imdb_id] for imdb_id in imdb_ids]), labels))
    # Estimate each genre's additive effect on an embedding, to align pools with different genre mixes.
    genre_effects = np.linalg.lstsq(pools[-1].labels - pools[-1].labels.mean(axis=0), pools[-1].embeddings)[0]

    def align_to_scenes(pool: LabelledEmbeddings) -> LabelledEmbeddings:
        pool_mean, scene_mean = (
            (source.embeddings - source.labels @ genre_effects).mean(axis=0) for source in (pool, scene_means)
        )
        return LabelledEmbeddings(pool.embeddings - pool_mean + scene_mean, pool.labels)

    pools = list(map(align_to_scenes, pools))
    all_posters = LabelledEmbeddings(
        np.vstack([pool.embeddings for pool in pools]), np.vstack([pool.labels for pool in pools])
    )
    prompts = (
        align_to_scenes(LabelledEmbeddings(*embed_genre_prompts()))
        if backbone.is_frame_classifier_encoder
        else None
    )
    return GenreVideoDataset(all_posters, prompts, embed_title_cards(backbone), scenes, scene_means.labels)


def fit_video_classifiers(dataset: GenreVideoDataset, prior: np.ndarray) -> Tensors:
    """Return the tensors of the BiLSTM, its input projection and the linear baseline."""
    pools = [pool for pool in (dataset.posters, dataset.prompts) if pool]
    linear_classifier = fit_linear_genre_classifier(
        np.vstack([pool.embeddings for pool in pools]), np.vstack([pool.labels for pool in pools]), prior
    )
    frames = np.vstack([*dataset.scenes, dataset.title_cards])
    mean = frames.mean(axis=0)
    projection = np.vstack(
        [
            linear_classifier.weight,
            np.linalg.svd(frames - mean, full_matrices=False)[2][:GENRE_PCA_COMPONENTS],
        ]
    )
    projection /= (frames @ projection.T).std(axis=0)[:, None]
    batches = (
        ((sequences - mean) @ projection.T, *targets) for sequences, *targets in _generate_batches(dataset)
    )
    tensors = fit_genre_network(
        tqdm(batches, "BiLSTM", GENRE_BATCH_COUNT, disable=None), GENRE_BATCH_COUNT, len(projection)
    )
    tensors |= {"project.weight": projection, "project.bias": -projection @ mean}
    return {
        name: tensor.astype(np.float16) for name, tensor in tensors.items()
    } | linear_classifier.to_tensors("frames")


def _generate_batches(dataset: GenreVideoDataset) -> Iterator[tuple[np.ndarray, ...]]:
    rng = np.random.default_rng(0)
    scenes = dataset.scenes
    labels = dataset.scene_labels
    frames = np.vstack(scenes)
    jitter = np.vstack([scene - scene.mean(axis=0) for scene in scenes])
    is_animated = np.repeat(labels[:, ANIMATION_INDEX], [len(scene) for scene in scenes])
    filler_frames = {is_animation: frames[is_animated == is_animation] for is_animation in (False, True)}

    def sample_rows(rows: np.ndarray, count: int) -> np.ndarray:
        return rows[rng.integers(len(rows), size=count)]

    def mix_rows(rows: np.ndarray, other_frames: np.ndarray, fraction: float) -> np.ndarray:
        return np.where(rng.random((len(rows), 1)) < fraction, sample_rows(other_frames, len(rows)), rows)

    def sample_sequence(step_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return one film's frames mixed with filler frames, its labels, and which frames are its own."""
        if rng.random() < SCENE_SEQUENCE_FRACTION:
            index = rng.integers(len(scenes))
            film_frames = sample_rows(scenes[index], step_count)
            genres = labels[index]
        else:
            index = rng.integers(len(dataset.posters.labels))
            film_frames = dataset.posters.embeddings[index] + sample_rows(jitter, step_count)
            genres = dataset.posters.labels[index]
        if prompts := dataset.prompts:
            is_matching_prompt = (prompts.labels <= genres).all(axis=1) & (
                prompts.labels[:, ANIMATION_INDEX] == genres[ANIMATION_INDEX]
            )
            if is_matching_prompt.any():
                film_frames = mix_rows(
                    film_frames,
                    sample_rows(prompts.embeddings[is_matching_prompt], 1) + sample_rows(jitter, step_count),
                    PROMPT_FRAME_FRACTION,
                )
        other_frames = mix_rows(
            sample_rows(filler_frames[genres[ANIMATION_INDEX]], step_count),
            dataset.title_cards,
            TITLE_CARD_FRACTION,
        )
        is_film_frame = rng.permutation(step_count) <= rng.integers(step_count)
        return np.where(is_film_frame[:, None], film_frames, other_frames), genres, is_film_frame

    for _ in range(GENRE_BATCH_COUNT):
        step_count = int(rng.integers(MIN_SEQUENCE_STEPS, MAX_SEQUENCE_STEPS + 1))
        yield tuple(
            map(np.array, zip(*(sample_sequence(step_count) for _ in range(GENRE_BATCH_SIZE)), strict=True))
        )


def train_model(data_directory: Path) -> None:
    backbone = get_configured_backbone(GENRE_WEIGHTS_NAME)
    split = read_genre_split(data_directory)
    for required_path in (POSTER_DIRECTORY, split.train_clips[0].video):
        require_data_path(data_directory, required_path)
    stem_counts = load_subtitle_stems(data_directory)
    posters = load_poster_embeddings(data_directory, split.train.keys(), stem_counts)
    tensors, config = fit_poster_and_dialogue(split.train, stem_counts, posters)
    tensors |= fit_video_classifiers(
        build_genre_video_dataset(data_directory, split, posters, backbone), tensors["prior"]
    )
    save_weights(
        GENRE_WEIGHTS_NAME, tensors, config | {"encoder": backbone.name, "poster_encoder": get_encoder_name()}
    )
