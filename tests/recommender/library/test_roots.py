"""The directory browser's confinement to the library roots."""

import os
import random
from pathlib import Path

import pytest

from classifiers.core.errors import MatineeError
from recommender.library.roots import UNAVAILABLE_MESSAGE, read_directory, resolve_directory, resolve_roots
from recommender.settings import ImproperlyConfigured, _read_library_roots


@pytest.fixture
def root(tmp_path):
    """A root with visible and hidden directories, and symlinks that stay inside, lead outside and loop."""
    for name in ("root/Films/Heat", "root/anime", "root/.private/keys", "root-sibling", "outside/secret"):
        (tmp_path / name).mkdir(parents=True)
    root = tmp_path / "root"
    (root / "Up.MKV").touch()
    (root / os.fsdecode(b"caf\xe9")).mkdir()
    for name, target in {"in": "Films", "out": "../outside", "loop": "loop", "keys": ".private/keys"}.items():
        (root / name).symlink_to(target)
    return root


def test_listing_has_only_the_selectable_directories(root):
    contents = read_directory(str(root), [root])
    assert (contents.subdirectory_names, contents.video_count) == (["anime", "Films", "in"], 1)
    assert read_directory(f"{root}/in/Heat", [root]).ancestors == [root, root / "Films"]


@pytest.mark.parametrize(
    "suffix",
    [
        "/..",
        "-sibling",
        "/out",
        "/out/secret",
        "/loop/../out",
        "/.private",
        "/keys",
        "/Up.MKV",
        "/none",
        "\0",
    ],
)
def test_an_unselectable_path_gets_one_message(root, suffix):
    with pytest.raises(MatineeError) as error:
        resolve_directory(f"{root}{suffix}", [root])
    assert str(error.value) == UNAVAILABLE_MESSAGE


def test_no_path_resolves_outside_the_root(root):
    generator, resolved_paths = random.Random(0), set()
    components = ["..", ".", "", "Films", "Heat", "in", "out", "loop", "keys", "root", "outside", "secret"]
    for _ in range(1000):
        text = "/".join([str(root), *generator.choices(components, k=generator.randint(1, 4))])
        try:
            resolved_paths.add(resolve_directory(text, [root]))
        except MatineeError:
            continue
    assert resolved_paths == {root, root / "Films", root / "Films/Heat"}


def test_roots_are_resolved_and_missing_ones_are_dropped(root):
    assert resolve_roots([root / "in", root / "Films", root / "none", root / "loop"]) == [root / "Films"]


def test_the_variable_lists_absolute_paths(monkeypatch):
    for value, expected in (("/a b:/c,d:", [Path("/a b"), Path("/c,d")]), ("off", [])):
        monkeypatch.setenv("MATINEE_LIBRARY_ROOTS", value)
        assert _read_library_roots() == expected
    monkeypatch.setenv("MATINEE_LIBRARY_ROOTS", "")
    monkeypatch.setenv("HOME", "/")
    assert Path("/") not in _read_library_roots()
    monkeypatch.setenv("MATINEE_LIBRARY_ROOTS", "films")
    with pytest.raises(ImproperlyConfigured, match="absolute paths"):
        _read_library_roots()
