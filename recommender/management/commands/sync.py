import gc
from typing import Any

from django.core.management.base import CommandError, CommandParser

from recommender.library.titles import replace_unprintable_characters
from recommender.management.base import MatineeCommand
from recommender.models import Connection, ServerKind
from recommender.servers.interface import BLOCK_SUFFIX, TagChange
from recommender.servers.sync import SyncResult, sync_connection

GC_THRESHOLD = 200_000
"""A listing allocates that many objects without a cycle, which the default threshold traverses repeatedly."""


class Command(MatineeCommand):
    help = "Syncs every connected Jellyfin and Plex server now. A running worker does this by itself."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="print the changes, and make none")

    def handle(self, *args: Any, **options: Any) -> None:
        gc.set_threshold(GC_THRESHOLD)
        connections = list(Connection.objects.exclude(kind=ServerKind.KODI))
        if not connections:
            self._write_line("No Jellyfin or Plex server is connected. Add one on the site, under Servers.")
        failed_names = [
            str(connection)
            for connection in connections
            if not self._sync_server(connection, options["dry_run"])
        ]
        if failed_names:
            raise CommandError(f"Not in sync, and may show what it should not: {', '.join(failed_names)}.")

    def _sync_server(self, connection: Connection, dry_run: bool) -> bool:
        """Return whether the sync succeeded, and no restricted user sees a withheld title."""
        names_by_tag = {link.tag: str(link.profile) for link in connection.links.exclude(tag="")}
        result = SyncResult(has_more_changes=True)
        changed_ids: set[str] = set()
        while result.has_more_changes and not result.errors:
            result = sync_connection(connection, dry_run)
            # A server that discards writes would otherwise be sent the same ones forever.
            result.has_more_changes &= not result.changes or any(
                change.item.id not in changed_ids for change in result.changes
            )
            changed_ids.update(change.item.id for change in result.changes)
            for change in result.changes:
                self._write_change(change, names_by_tag)
            for link in result.restricted_links:
                self._write_line(
                    f"{'Would restrict' if dry_run else 'Restricted'} {link.user_name} to {link.tag}."
                )
        for note in result.notes:
            self._write_line(note)
        for error in result.errors:
            self.stderr.write(f"{connection}: {error}")
        self._write_line(f"{connection}: {len(changed_ids)} {'would change' if dry_run else 'changed'}.")
        has_leaks = False
        for link in () if dry_run or result.errors else connection.links.all():
            if link.tag:
                for name in link.verification.get("leaks", ()):
                    has_leaks = True
                    self.stderr.write(
                        f"{link.user_name} can see {name}, but {link.profile} may not watch it."
                    )
            elif link.profile.is_restricted:
                self._write_line(f"{link.user_name} is not restricted yet. Confirm that under Servers.")
        return not result.errors and not has_leaks

    def _write_change(self, change: TagChange, names_by_tag: dict[str, str]) -> None:
        for tag in (*change.removed, *change.added):
            is_shown = (tag in change.added) != tag.endswith(BLOCK_SUFFIX)
            audience = names_by_tag.get(tag.removesuffix(BLOCK_SUFFIX), "an unused tag")
            self._write_line(f"{'+' if is_shown else '-'} {change.item.name}, for {audience}")

    def _write_line(self, line: str) -> None:
        self.stdout.write(replace_unprintable_characters(line))
