from typing import Any

from django.core.management.commands import check


class Command(check.Command):
    def handle(self, *app_labels: str, **options: Any) -> None:
        """Connect only to the databases named by `--database`, since a new install has none yet."""
        super().handle(*app_labels, **options | {"databases": options["databases"] or []})
