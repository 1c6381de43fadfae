"""Read the XML entries of Plex's listings and metadata responses."""

import re
from xml.etree.ElementTree import Element

from recommender.library.titles import format_film_name
from recommender.servers.interface import ItemType, RemoteFile, RemoteItem

ITEM_TYPES = {"movie": ItemType.MOVIE, "show": ItemType.SERIES, "episode": ItemType.EPISODE}


def get_entry_id(entry: Element) -> str:
    return entry.get("ratingKey", "")


def read_number(element: Element, name: str) -> float | None:
    text = element.get(name, "")
    return float(text) if text and re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else None


def is_entry_played(entry: Element) -> bool:
    if episode_count := read_number(entry, "leafCount"):
        return read_number(entry, "viewedLeafCount") == episode_count
    return bool(read_number(entry, "viewCount"))


def read_labels(entry: Element) -> list[str]:
    return [label.get("tag", "") for label in entry.findall("Label")]


def _read_files(entry: Element) -> list[RemoteFile]:
    return [
        RemoteFile(part.get("file", ""), int(read_number(part, "size") or 0) or None)
        for media in entry.findall("Media")
        # An optimised version is a transcode of another one.
        if not media.get("proxyType")
        for part in media.findall("Part")
    ]


def read_local_extras(entry: Element) -> list[RemoteFile]:
    # An online extra has no file.
    extras = (extra for container in entry.findall("Extras") for extra in container)
    return [file for extra in extras for file in _read_files(extra) if file.path]


def format_entry_name(entry: Element) -> str:
    if series_title := entry.get("grandparentTitle"):
        return f"{series_title}: {entry.get('title')}"
    return format_film_name(entry.get("title", ""), int(read_number(entry, "year") or 0) or None)


def parse_item(entry: Element) -> RemoteItem:
    item_type = ITEM_TYPES[entry.attrib["type"]]
    # Legacy agents have one id, in `guid`.
    guids = " ".join([entry.get("guid", ""), *(guid.get("id", "") for guid in entry.findall("Guid"))])
    imdb_match, tmdb_match = (
        re.search(r"imdb://(tt\d+)", guids),
        re.search(r"(?:tmdb|themoviedb)://(\d+)", guids),
    )
    return RemoteItem(
        get_entry_id(entry),
        format_entry_name(entry),
        item_type,
        read_labels(entry),
        [] if item_type == ItemType.SERIES else _read_files(entry) or [RemoteFile("")],
        series_id=entry.get("grandparentRatingKey", ""),
        inseparable_extras=read_local_extras(entry),
        title=entry.get("title", ""),
        year=int(read_number(entry, "year") or 0) or None,
        imdb_id=imdb_match[1] if imdb_match else "",
        tmdb_id=tmdb_match[1] if tmdb_match else "",
        certificates=tuple(filter(None, [entry.get("contentRating")])),
        runtime=(read_number(entry, "duration") or 0) / 1000 or None,
        poster_version=entry.get("thumb", ""),
    )
