"""The base class of the commands, with database setup, progress output and shared arguments.

The shared arguments select a film, a data directory, and a content policy: a profile or an age, and
adjustments to it.
"""

import gc
import os
import re
import sqlite3
import sys
from argparse import ArgumentTypeError
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import DatabaseError, InterfaceError, OperationalError, connections
from django.db.models import Q
from tqdm import tqdm

from classifiers.core.config import get_thread_count
from classifiers.core.errors import MatineeError, is_disk_full
from classifiers.levels.limits import (
    ADULT_AGE,
    LIMIT_PRESETS,
    MIN_VIEWER_AGE,
    Caution,
    get_age_limits,
    parse_limits,
)
from classifiers.topics.types import Topic
from recommender.access.context import AccessContext, build_named_context
from recommender.backups.archive import PRIVATE_FILE_MODE, create_backup
from recommender.backups.database import MigrationState, get_migration_lock, get_sqlite_path
from recommender.importers.catalogue import import_catalogue
from recommender.importers.summary import ImportSummary
from recommender.library.titles import make_search_key, parse_film_name, replace_unprintable_characters
from recommender.models import Film, Profile, Source
from recommender.verdicts.decision import DEFAULT_PROFILE_NAME, RULE_SETS, ContentPolicy

MAX_LISTED_MATCHES = 20

MAX_AGE_ARGUMENT = 120

MIN_TRACKS_PER_PROCESS = 25
"""Starting a process takes as long as screening about 20 episodes' subtitles."""
MAX_TEXT_PROCESSES = 4
"""Each takes about 200 MB, and more would mostly wait for the database."""


def prepare_database() -> None:
    """Apply pending migrations after a backup, and import the catalogue if its version changed."""
    with get_migration_lock(), _disable_garbage_collection():
        if (path := get_sqlite_path()) and not path.exists():
            path.touch(PRIVATE_FILE_MODE)
        migration_state = MigrationState(connections["default"])
        if migration_state.has_unknown_migrations:
            raise MatineeError("The database was written by a newer Matinee. Upgrade, or restore a backup.")
        if migration_state.has_pending_migrations:
            if migration_state.is_matinee_database:
                print(
                    f"Backed up to {create_backup(label='before-upgrade')} before migrating.", file=sys.stderr
                )
            migration_state.apply_migrations()
        import_catalogue()


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Suspend garbage collection, which takes a quarter of a first run and frees almost nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def get_text_process_count(track_count: int) -> int:
    """Return the number of processes among which to divide `track_count` subtitle tracks, at least 1."""
    return max(min(get_thread_count(), MAX_TEXT_PROCESSES, track_count // MIN_TRACKS_PER_PROCESS), 1)


def create_progress_bar(description: str, unit: str, total: int) -> tqdm:
    """Return a progress bar that appears after 2 seconds, and refreshes rarely if stderr is redirected."""
    refresh_seconds = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        delay=2,
        mininterval=refresh_seconds,
        miniters=0,
        leave=False,
    )


def create_progress_callback(progress_bar: tqdm, name: str) -> Callable[[float], None]:
    """Return a callback that displays the completed fraction, 0-1, of the item `name` on `progress_bar`."""

    def report_progress(fraction: float) -> None:
        progress_bar.set_postfix_str(f"{name} {fraction:.0%}", refresh=False)
        progress_bar.update(0)

    return report_progress


def is_path_argument(film_argument: str) -> bool:
    """Return whether `film_argument` is a path, which commands read without the catalogue."""
    return os.path.lexists(film_argument) or os.sep in film_argument


def find_film_by_argument(film_argument: str) -> Film:
    """Return the film that `film_argument` identifies: by path, IMDb id, catalogue id, or title and year.

    Raises `MatineeError` if no film or several films match.
    """
    parsed_name = parse_film_name(film_argument)
    # Paths are stored with their unprintable characters replaced, so the lookup needs the same form.
    path = replace_unprintable_characters(os.path.realpath(film_argument))
    title_filter = Q(search_key=make_search_key(parsed_name.title)) & (
        Q(year=parsed_name.year) if parsed_name.year else Q()
    )
    lookups = [
        Q(directory=path),
        Q(
            pk__in=Source.objects.filter(
                Q(path=path) | Q(path=replace_unprintable_characters(str(Path(film_argument).absolute())))
            ).values("film")
        ),
        Q(directory__startswith=f"{path}{os.sep}") if os.sep in film_argument else Q(pk=None),
        Q(imdb_id=parsed_name.imdb_id or ""),
        Q(pk=int(film_argument) if film_argument.isascii() and film_argument.isdigit() else None),
        # Prefer a film in a library: most titles also match a catalogue entry, which has no `directory`.
        title_filter & ~Q(directory=None),
        title_filter,
    ]
    for lookup in lookups:
        match list(Film.objects.filter(lookup)):
            case [film]:
                return film
            case [_, *_] as films:
                choices = ", ".join(
                    f"{film.pk} for {film} {film.edition}".strip() for film in films[:MAX_LISTED_MATCHES]
                )
                raise MatineeError(f"Several films are called {film_argument!r}. Give the id: {choices}.")
    raise MatineeError(
        f"The catalogue has no film {film_argument!r}. Give its id, IMDb id, directory or title."
    )


class MatineeCommand(BaseCommand):
    """Prepares the database, and reports user-correctable errors as one line with no traceback."""

    requires_system_checks: list[str] = []
    uses_database = True

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            if self.uses_database:
                prepare_database()
            return super().execute(*args, **options)
        except MatineeError as error:
            raise CommandError(error) from error
        except (OperationalError, InterfaceError, sqlite3.Error) as error:
            raise CommandError(f"The database cannot be used: {error}") from error
        except DatabaseError as error:
            # SQLite reports a corrupt file as a plain DatabaseError, never as a subclass.
            if type(error) is not DatabaseError:
                raise
            raise CommandError(f"The database is damaged ({error}). Run `matinee restore`.") from error
        except BrokenPipeError:
            # The reader, such as `head`, closed the pipe. Redirect stdout, or the flush at exit raises again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise CommandError(
                f"{error.strerror}. Free some disk space, and run the command again."
            ) from error

    def write_import_summary(self, summary: ImportSummary, options: dict[str, Any]) -> None:
        """Print `summary`, unabridged if the `verbosity` option is above 1."""
        self.stdout.write("\n".join(summary.format_lines(include_all=options["verbosity"] > 1)))


def add_data_directory_argument(parser: CommandParser) -> None:
    """Add `--data`, the directory of the training and evaluation data sets."""

    def parse_directory(text: str) -> Path:
        if not Path(text).is_dir():
            raise ArgumentTypeError(f"{text} is not a directory")
        return Path(text)

    parser.add_argument(
        "--data", metavar="DIR", type=parse_directory, required=True, help="see docs/model-card.md"
    )


def add_policy_arguments(
    parser: CommandParser, default_preset: str = DEFAULT_PROFILE_NAME, has_rules: bool = True
) -> None:
    """Add the options that `build_policy_from_options` reads. `has_rules` includes `--rules`."""
    parser.set_defaults(default_preset=default_preset, rules=None)
    parser.add_argument(
        "--profile",
        metavar="NAME",
        help=f"{', '.join(LIMIT_PRESETS)}, or a household's [ACCOUNT/]PROFILE (default: {default_preset})",
    )
    parser.add_argument(
        "--age",
        metavar="N",
        type=_parse_age,
        help=f"use the limits for this age, {MIN_VIEWER_AGE} to {ADULT_AGE}, in place of a profile's",
    )
    parser.add_argument(
        "--limits",
        help="such as violence=4,substances=3,certificate=PG; what is left out has the limit of --profile "
        "or --age, or none",
    )
    parser.add_argument(
        "--caution",
        choices=[caution.value for caution in Caution],
        help=f"how much risk of an exceeded limit to accept (default: the profile's, or {Caution.BALANCED})",
    )
    parser.add_argument(
        "--avoid",
        metavar="TOPIC,...",
        type=_parse_topics,
        action="extend",
        help=f"withhold a film in which one of these is found: {', '.join(Topic)}",
    )
    if has_rules:
        parser.add_argument("--rules", choices=RULE_SETS, help=f"default: the profile's, or {RULE_SETS[0]}")


def find_profile_from_options(options: dict[str, Any], prefer_preset: bool = True) -> Profile | None:
    """Return the household profile that `--profile` names, or None if it is absent or names a preset.

    With `prefer_preset`, a preset's exact name selects the preset, and the database is not opened.
    """
    name = options["profile"]
    if name is None or (prefer_preset and name in LIMIT_PRESETS):
        return None
    if (database_path := get_sqlite_path()) and not database_path.exists():
        if name.lower() in LIMIT_PRESETS:
            return None
        raise MatineeError(
            f"--profile {name!r} is not one of {', '.join(LIMIT_PRESETS)}, and there is no database of "
            "household profiles."
        )
    prepare_database()
    return build_named_context(name).profile


def build_policy_from_options(options: dict[str, Any], profile: Profile | None) -> ContentPolicy:
    """Return the policy that `options` select. `profile` is the result of `find_profile_from_options`.

    `--limits`, `--caution` and `--rules` replace the profile's values, and `--avoid` adds to its topics.
    """
    policy = _select_base_policy(options, profile)
    policy = ContentPolicy(
        policy.limits if options["limits"] is None else parse_limits(options["limits"], policy.limits),
        options["rules"] or policy.rules,
        Caution(options["caution"] or policy.caution),
        policy.avoided_topics.union(options["avoid"] or ()),
    )
    if policy.rules == "paper" and (options["age"] is not None or options["caution"] or options["avoid"]):
        raise MatineeError("The paper rule set ignores --age, --caution and --avoid. Use --rules household.")
    return policy


def build_context_from_options(options: dict[str, Any]) -> AccessContext:
    """Return an unlocked context with the policy of `options`, and a household profile's overrides."""
    profile = find_profile_from_options(options)
    return AccessContext(
        build_policy_from_options(options, profile),
        locked=False,
        viewing_profiles=(profile,) if profile else (),
    )


def _select_base_policy(options: dict[str, Any], profile: Profile | None) -> ContentPolicy:
    if options["age"] is not None:
        if options["profile"] is not None:
            raise MatineeError("--age and --profile both set the limits. Give only one of them.")
        return ContentPolicy(get_age_limits(options["age"]))
    if profile:
        return profile.policy
    if options["profile"] is not None:
        return ContentPolicy(LIMIT_PRESETS[options["profile"].lower()])
    return ContentPolicy(LIMIT_PRESETS[options["default_preset"] if options["limits"] is None else "adult"])


def _parse_age(text: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", text.strip()) or int(text) > MAX_AGE_ARGUMENT:
        raise ArgumentTypeError(f"{text!r} is not an age in whole years, from 0 to {MAX_AGE_ARGUMENT}")
    return int(text)


def _parse_topics(text: str) -> list[Topic]:
    """Parse comma-separated topics, ignoring case. A space or a hyphen may replace an underscore."""
    topics = []
    for name in [item.strip() for item in text.split(",") if item.strip()] or [text]:
        try:
            topics.append(Topic(re.sub("[ -]", "_", name.lower())))
        except ValueError:
            raise ArgumentTypeError(f"{name!r} is not a topic. The topics are {', '.join(Topic)}") from None
    return topics
