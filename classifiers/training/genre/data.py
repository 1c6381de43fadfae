"""Load the films with known genres, their train/test split, their subtitles and their posters.

No dataset of trailers with genre labels is available, so embeddings of prompts, poster crops and title cards
serve as synthetic trailer frames.
"""

import csv
import random
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tqdm import tqdm

from classifiers.core.errors import UnreadableFileError
from classifiers.dialogue.subtitles import parse_subtitles
from classifiers.genre.model import GENRES, STEMMING_REVISION, count_stems
from classifiers.training.datasets import (
    LABELS_DIRECTORY,
    SUBTITLE_ARCHIVES,
    compute_cache_key,
    compute_with_pickle_cache,
    embed_prompts,
    get_film_fold,
    iterate_subtitle_files,
    require_data_path,
    split_prompts,
)
from classifiers.training.levels.data import (
    POSTER_DIRECTORY,
    embed_posters,
    read_labelled_films,
    read_movielens_films,
)
from classifiers.vision.features import Backbone

GENRE_TEST_FOLD = 0
LIBRARY_PREFIX = "library/"
ENGLISH_STEMS = ("the", "you", "to", "and")
"""These four stems are about a tenth of all English dialogue."""
MIN_ENGLISH_STEM_FRACTION = 0.04
"""Subtitles in which `ENGLISH_STEMS` are a smaller fraction of the stems are not in English."""

GenreLabelsByFilm = dict[str, np.ndarray]
"""Maps an IMDb ID to a boolean array over `GENRES`."""

_GENRE_PROMPTS = {
    "Action": """a car chase; a huge explosion; a gunfight; a martial arts fight; a man firing a machine gun;
        a helicopter attack; a motorcycle stunt; soldiers in combat; a hero leaping from a building;
        a muscular hero in a fight; cars crashing; a blockbuster action movie""",
    "Action Adventure": """a sword fight; an army charging into battle; a spy on a mission; pirates on a ship;
        a warrior in armour; a giant monster destroying a city""",
    "Action Adventure Sci-Fi": """a superhero in costume; a superhero movie; a space battle;
        giant robots fighting; dinosaurs attacking""",
    "Adventure": """explorers in a jungle; a journey across mountains; an ancient temple with treasure;
        a dragon flying; a wizard casting a spell; a ship on the ocean; children on a magical quest;
        an epic fantasy landscape; an adventure movie""",
    "Animation": """a cartoon; a hand-drawn animated film; an anime; stop-motion puppets; a cartoon princess;
        a Disney animated musical""",
    "Animation Adventure Comedy": """a 3D animated family movie; funny talking cartoon animals;
        a Pixar movie""",
    "Comedy": """a man making a funny face; friends laughing together; a slapstick accident; a wild party;
        a goofy man in a silly costume; an awkward family dinner; a brightly lit sitcom living room;
        teenagers fooling around at high school; a comedian looking shocked; a funny comedy movie""",
    "Comedy Romance": """a romantic comedy; a bride at a wedding; a couple on an awkward date;
        girlfriends chatting in a cafe""",
    "Crime": """gangsters in suits; a bank robbery by masked men; a drug deal; police arresting a suspect;
        bundles of cash and guns; police cars with flashing lights; a crime movie""",
    "Crime Drama": """a prison cell; a mafia boss; a courtroom trial; a police interrogation""",
    "Crime Thriller": """detectives at a murder scene; a hitman with a pistol;
        a gritty city street at night""",
    "Drama": """a woman crying; a serious conversation at a kitchen table;
        a lonely man staring out of a window; a father embracing his son; a hospital bedside; a funeral;
        a historical period drama; a biopic; an old woman's thoughtful face; a quiet independent film;
        soldiers in the trenches; an emotional drama movie""",
    "Drama Romance": """lovers saying goodbye; a couple in period costume; a tender embrace at sunset""",
    "Horror": """a demon's face in the dark; a haunted house; zombies; a ghost; a possessed girl;
        a creepy doll; a vampire; an evil clown; a terrified child in a dark bedroom; a horror movie""",
    "Horror Thriller": """a masked killer with a knife; a woman screaming in terror; a bloodied woman hiding;
        a torch beam in a dark basement; a creature attacking people; dark, foggy woods""",
    "Romance": """a couple kissing; lovers gazing at each other; a couple dancing; a couple in bed;
        a couple holding hands; a love story""",
    "Sci-Fi": """a spaceship; an alien; a robot; a futuristic city; an astronaut on another planet;
        a high-tech laboratory; holograms and glowing screens; a dystopian wasteland;
        a science fiction movie""",
    "Thriller": """a frightened woman being followed; a tense man in the shadows; a hostage tied to a chair;
        agents watching surveillance screens; a man running for his life; a man pointing a gun;
        a dark, suspenseful thriller movie""",
}
"""Maps space-separated genres to prompts of their typical frames."""

CROP_TOP_FRACTION = 0.2
"""A poster's crop starts at this fraction of its height, which avoids most titles and credits."""
CROP_ASPECT_RATIO = 16 / 9
TITLE_CARD_COUNT = 60
TITLE_CARD_SIZE = (640, 360)
TITLE_CARD_TEXTS = (
    "COMING SOON", "THIS SUMMER", "ONLY IN CINEMAS", "FROM THE DIRECTOR OF", "A FILM BY", "DECEMBER 12",
    "PICTURES\nPRESENTS", "OFFICIAL TRAILER", "BASED ON\nTHE NOVEL", "STUDIOS", "ACADEMY AWARD WINNER",
    "THE FOLLOWING PREVIEW\nHAS BEEN APPROVED FOR\nALL AUDIENCES", "SUBSCRIBE", "THE END", "",
    "Produced by   Music by\nEdited by   Written by\nCostumes   Casting\nDirector of photography",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class GenreClip:
    """A trailer or a scene, with its film's genre labels."""

    video: str
    """Path relative to the data directory."""
    imdb_id: str
    """Empty for a series, or for a film that the dataset does not list."""
    labels: np.ndarray


@dataclass(frozen=True)
class GenreSplit:
    """The training and test films. No film is in both, through any of its sources."""

    train: GenreLabelsByFilm
    test: GenreLabelsByFilm
    train_clips: list[GenreClip]
    test_clips: list[GenreClip]


def read_genre_split(data_directory: Path) -> GenreSplit:
    """Return the split, whose test side is a fifth of the labelled films and the entire sample library."""

    labels_by_film = {
        imdb_id: _encode_genres(film.metadata.genres)
        for films in (read_movielens_films(data_directory), read_labelled_films(data_directory))
        for imdb_id, film in films.items()
        if film.metadata.genres
    }
    with (LABELS_DIRECTORY / "genres.csv").open(newline="", encoding="utf-8") as file:
        clips = [
            GenreClip(
                row["video"],
                row["imdb_id"],
                labels_by_film.get(row["imdb_id"], _encode_genres(row["genres"].split())),
            )
            for row in csv.DictReader(file)
        ]
    test_clips = [clip for clip in clips if clip.video.startswith(LIBRARY_PREFIX)]
    library_ids = {clip.imdb_id for clip in test_clips} - {""}
    train_clips = [clip for clip in clips if clip not in test_clips and clip.imdb_id not in library_ids]
    training_clip_ids = {clip.imdb_id for clip in train_clips}
    test_ids = library_ids | {
        imdb_id
        for imdb_id in labels_by_film.keys() - training_clip_ids
        if get_film_fold(imdb_id) == GENRE_TEST_FOLD
    }
    train = {imdb_id: labels for imdb_id, labels in labels_by_film.items() if imdb_id not in test_ids}
    test = {imdb_id: labels for imdb_id, labels in labels_by_film.items() if imdb_id in test_ids}
    return GenreSplit(train, test, train_clips, test_clips)


def load_subtitle_stems(data_directory: Path) -> dict[str, Counter[str]]:
    """Return the stem counts of each film's English subtitles. Cached on disk."""
    cache_key = "-".join(
        map(
            str,
            [
                STEMMING_REVISION,
                *(require_data_path(data_directory, name).stat().st_size for name in SUBTITLE_ARCHIVES),
            ],
        )
    )
    return compute_with_pickle_cache("genre_stems", cache_key, partial(_count_subtitle_stems, data_directory))


def load_poster_embeddings(
    data_directory: Path, imdb_ids: Collection[str], subtitled_ids: Collection[str]
) -> dict[str, np.ndarray]:
    """Return the poster embeddings of the `imdb_ids` that are labelled or in `subtitled_ids`."""
    selected_ids = {
        imdb_id for imdb_id, film in read_labelled_films(data_directory).items() if film.metadata.genres
    }.union(subtitled_ids)
    selected_ids.intersection_update(imdb_ids)
    return embed_posters(
        [
            path
            for path in sorted((data_directory / POSTER_DIRECTORY).glob("tt*.jpg"))
            if path.stem in selected_ids
        ]
    )


def _encode_genres(genres: Iterable[str]) -> np.ndarray:
    return np.isin(GENRES, list(genres))


def _count_subtitle_stems(data_directory: Path) -> dict[str, Counter[str]]:
    stem_counts_by_film = {}
    for imdb_id, content in tqdm(iterate_subtitle_files(data_directory), desc="Subtitles", disable=None):
        try:
            stem_counts = count_stems(cue.text for cue in parse_subtitles(content).cues)
        except UnreadableFileError:
            continue
        if sum(stem_counts[stem] for stem in ENGLISH_STEMS) > MIN_ENGLISH_STEM_FRACTION * stem_counts.total():
            stem_counts_by_film[imdb_id] = stem_counts
    return stem_counts_by_film


def embed_genre_prompts() -> tuple[np.ndarray, np.ndarray]:
    """Return the prompt embeddings, shape (prompts, 768), and their labels, (prompts, genres)."""
    pairs = [(prompt, genres) for genres, text in _GENRE_PROMPTS.items() for prompt in split_prompts(text)]
    embeddings = embed_prompts([f"a movie scene: {prompt}".lower() for prompt, _ in pairs])
    return embeddings, np.array([np.isin(GENRES, genres.split()) for _, genres in pairs])


def embed_zero_shot_prompts() -> np.ndarray:
    """Return one mean-centred prompt embedding per genre, for the zero-shot baseline."""
    embeddings = embed_prompts([f"a scene from a movie of the {genre.lower()} genre" for genre in GENRES])
    return embeddings - embeddings.mean(axis=0)


def embed_poster_crops(data_directory: Path, imdb_ids: Collection[str], backbone: Backbone) -> np.ndarray:
    """Return the embedding of a 16:9 crop of each film's poster. Cached on disk."""
    crops = (_crop_poster(data_directory / POSTER_DIRECTORY / f"{imdb_id}.jpg") for imdb_id in imdb_ids)
    cache_key = compute_cache_key(backbone.name, list(imdb_ids), CROP_TOP_FRACTION)
    return compute_with_pickle_cache(
        f"genre_crops_{compute_cache_key(backbone.name)}",
        cache_key,
        lambda: backbone.embed_images(tqdm(crops, "Poster crops", len(imdb_ids), disable=None)),
    )


def embed_title_cards(backbone: Backbone) -> np.ndarray:
    """Return the embeddings of synthetic title cards, which attention should learn to ignore."""
    cache_key = compute_cache_key(backbone.name, TITLE_CARD_COUNT, TITLE_CARD_TEXTS)
    return compute_with_pickle_cache(
        f"genre_cards_{compute_cache_key(backbone.name)}",
        cache_key,
        lambda: backbone.embed_images(_generate_title_cards()),
    )


def _crop_poster(path: Path) -> Image.Image:
    with Image.open(path) as poster:
        top = round(CROP_TOP_FRACTION * poster.height)
        bottom = min(poster.height, top + round(poster.width / CROP_ASPECT_RATIO))
        return poster.convert("RGB").crop((0, top, poster.width, bottom))


def _generate_title_cards() -> Iterator[Image.Image]:
    rng = random.Random(0)
    for index in range(TITLE_CARD_COUNT):
        background = rng.choice(["black"] * 5 + ["darkgreen", "midnightblue", "darkred", "dimgrey"])
        card = Image.new("RGB", TITLE_CARD_SIZE, background)
        ImageDraw.Draw(card).text(
            (card.width / 2, card.height / 2),
            TITLE_CARD_TEXTS[index % len(TITLE_CARD_TEXTS)],
            rng.choice(["white", "white", "gold", "silver", "red", "skyblue"]),
            ImageFont.load_default(rng.randint(18, 52)),
            anchor="mm",
            align="center",
            stroke_width=rng.randint(0, 1),
        )
        yield card
