"""List the directories below the library roots, from which an admin selects libraries on the site.

Every path is resolved before it is compared with the roots, so neither `..` nor a symlink can leave them.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from classifiers.core.errors import MatineeError
from recommender.library.filesystem import VIDEO_SUFFIXES, describe_os_error, is_hidden
from recommender.library.titles import replace_unprintable_characters

UNAVAILABLE_MESSAGE = "That folder does not exist, or is outside the folders that Matinee may look in."
"""The same for both causes, so that the response discloses nothing about paths outside the roots."""


@dataclass(frozen=True)
class DirectoryContents:
    """The selectable subdirectories of `path`, and the number of videos directly in it."""

    path: Path
    ancestors: list[Path]
    """From the outermost root that contains `path`, down to its parent."""
    subdirectory_names: list[str]
    video_count: int


def resolve_roots(configured_roots: Iterable[Path]) -> list[Path]:
    """Return the real paths of the `configured_roots` that are directories, without duplicates."""
    paths = dict.fromkeys(map(os.path.realpath, configured_roots))
    return [Path(path) for path in paths if os.path.isdir(path) and _is_printable(path)]  # noqa: PTH112


def resolve_directory(text: str, roots: Sequence[Path]) -> Path:
    """Return the real path of `text`. Raise `MatineeError` unless it is a directory within `roots`."""
    if not (path := _resolve_within_roots(text, roots)):
        raise MatineeError(UNAVAILABLE_MESSAGE)
    return path


def read_directory(text: str, roots: Sequence[Path]) -> DirectoryContents:
    """List the directory `text`. Raise `MatineeError` if it is outside `roots` or unreadable."""
    path = resolve_directory(text, roots)
    names, video_count = [], 0
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if _resolve_within_roots(entry.path, roots) if entry.is_symlink() else entry.is_dir():
                    names.append(entry.name)
                else:
                    video_count += Path(entry.name).suffix.lower() in VIDEO_SUFFIXES
    except OSError as error:
        raise MatineeError(f"Matinee cannot read {path}: {describe_os_error(error)}.") from error
    ancestors = [parent for parent in reversed(path.parents) if _is_within_roots(parent, roots)]
    return DirectoryContents(
        path, ancestors, sorted(filter(_is_printable, names), key=str.casefold), video_count
    )


def _resolve_within_roots(text: str, roots: Sequence[Path]) -> Path | None:
    try:
        # Strict, because after a symlink loop the remaining components would not be resolved.
        path = Path(os.path.realpath(text, strict=True))
    except OSError, ValueError:
        return None
    is_valid = Path(text).is_absolute() and _is_printable(str(path)) and _is_within_roots(path, roots)
    return path if is_valid and path.is_dir() else None


def _is_within_roots(path: Path, roots: Sequence[Path]) -> bool:
    """Return whether the real `path` is a root, or is below one with no hidden directory between them."""
    return any(
        path.is_relative_to(root) and not any(map(is_hidden, path.relative_to(root).parts)) for root in roots
    )


def _is_printable(text: str) -> bool:
    return replace_unprintable_characters(text) == text
