from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser
from django.db import connections

from recommender.backups.archive import create_backup
from recommender.backups.database import MigrationState, get_sqlite_path
from recommender.management.base import MatineeCommand


class Command(MatineeCommand):
    help = "Writes the database to one archive and prints its path. Safe while the site is running."
    uses_database = False  # Back up the database without migrating it first.

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "file",
            metavar="FILE",
            type=Path,
            nargs="?",
            help="a file, or a directory for a timestamped file (default: backups/ in the data directory)",
        )
        parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")

    def handle(self, *args: Any, **options: Any) -> None:
        path = get_sqlite_path()
        if (path and not path.exists()) or not MigrationState(connections["default"]).is_matinee_database:
            raise CommandError("There is no database to back up. Check MATINEE_DATA_DIR and DATABASE_URL.")
        self.stdout.write(str(create_backup(options["file"], options["overwrite"])))
