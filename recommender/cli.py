"""The entry point of both `matinee` and `manage.py`."""

import gc
import io
import os
import sys

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import execute_from_command_line


def main() -> None:
    """Run the management command in `sys.argv`."""
    os.environ["DJANGO_SETTINGS_MODULE"] = "recommender.settings"
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The terminal's encoding may be unable to represent some characters of a title.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Import the settings first: Django reports an invalid setting as "Unknown command".
        import recommender.settings  # noqa: F401

        # Modules live until the process exits, so garbage collection need never traverse them.
        gc.disable()
        django.setup()
        gc.freeze()
        gc.enable()
        execute_from_command_line()
    except ImproperlyConfigured as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
