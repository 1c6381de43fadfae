from pathlib import Path
from typing import Any

from django.core.management.base import CommandParser

from recommender.backups.archive import restore_backup
from recommender.jobs import is_any_worker_alive, queue_library_scan
from recommender.management.base import MatineeCommand, prepare_database


class Command(MatineeCommand):
    help = "Replaces the database with a backup, keeping a copy of it. Safe while the site is running."
    uses_database = False  # The live database may be corrupt or missing.

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", type=Path, help="what `backup` wrote, or an SQLite file")

    def handle(self, *args: Any, **options: Any) -> None:
        preserved_path = restore_backup(options["file"])
        self.stdout.write(f"Restored {options['file']}. Everyone has to sign in again.")
        if preserved_path and preserved_path.suffix == ".zip":
            self.stdout.write(f"What it replaced is in {preserved_path}")
        elif preserved_path:
            self.stdout.write(
                f"The old database was damaged, and is now {preserved_path}. Restart Matinee if it runs."
            )
        prepare_database()  # The backup may contain an outdated catalogue.
        if is_any_worker_alive():  # Otherwise `serve` queues a scan when it starts.
            queue_library_scan()  # Files may have been replaced since the backup.
