import signal
import sys
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError, CommandParser
from django.core.wsgi import get_wsgi_application
from django.db import connection
from threadpoolctl import threadpool_limits

from recommender.catalogue.snapshot import get_catalogue_snapshot
from recommender.importers.library import SAMPLE_LIBRARY, import_library, register_library
from recommender.jobs import queue_library_scan, register_worker
from recommender.management.base import MatineeCommand
from recommender.management.server import configure_malloc, create_server, supervise_workers
from recommender.models import Film, JobQueue
from recommender.queries.ranking import get_ranker
from recommender.views.accounts import get_setup_url_path

WILDCARD_HOSTS = ("0.0.0.0", "::")
MATRIX_PRELOAD_DELAY_SECONDS = 2.0
"""Building the ranker's matrices at once would delay the first page, which seldom needs them."""


class Command(MatineeCommand):
    help = "Runs the site and its workers, which import FOLDER. With no library, they screen a small sample."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("directory", metavar="FOLDER", type=Path, nargs="?")
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--no-workers", action="store_true", help="leave the jobs to `matinee worker`")

    def execute(self, *args: Any, **options: Any) -> Any:
        configure_malloc()  # Before the catalogue is imported.
        return super().execute(*args, **options)

    def handle(self, *args: Any, **options: Any) -> None:
        host = options["host"]
        server = self._create_http_server(host, options["port"])
        if options["directory"]:
            # At boot, a network share may be mounted after the server starts.
            library = register_library(options["directory"], allow_unavailable=True)
            if library.problem:
                self.stderr.write(f"{library}: {library.problem}.")
        elif not Film.objects.filter(directory__isnull=False, is_sample=False).exists():
            # Before the first request, whose snapshot of the catalogue the import would invalidate.
            import_library(SAMPLE_LIBRARY)
        queue_library_scan()

        url_host = "127.0.0.1" if host in WILDCARD_HOSTS else f"[{host}]" if ":" in host else host
        settings.ALLOWED_HOSTS.append(url_host)
        base_url = f"http://{url_host}:{getattr(server, 'effective_port', options['port'])}"
        if host in WILDCARD_HOSTS:
            self.stdout.write(
                "Set MATINEE_ALLOWED_HOSTS to the names and addresses that other machines will use."
            )
        if path := get_setup_url_path():
            self.stdout.write(f"Create the admin at {base_url}{path}")
        if options["directory"]:
            self.stdout.write("The library is being scanned. Settings, Libraries lists what is skipped.")
        self.stdout.write(f"Matinee is at {base_url}/ and screens in the background. Ctrl-C stops it.")
        self.stdout.flush()
        for signal_number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, lambda *_: sys.exit(0))
        queues = set() if options["no_workers"] else set(JobQueue)
        workers = supervise_workers(queues, _preload_catalogue)
        # The server registers as a worker so that `move_to_postgresql` refuses to run beside it.
        # Its matrices are small, so BLAS threads would only compete with the workers for CPU.
        with register_worker(), workers, threadpool_limits(1):
            server.run()

    def _create_http_server(self, host: str, port: int) -> Any:
        try:
            return create_server(get_wsgi_application(), host, port)
        except (OSError, ValueError, OverflowError) as error:
            raise CommandError(
                f"Cannot listen on {host}:{port} ({error}). Try another --port or --host."
            ) from error


def _preload_catalogue() -> None:
    """Load the catalogue snapshot, the ranker and the search indexes ahead of the first request."""
    with closing(connection):
        catalogue = get_catalogue_snapshot()
        ranker = get_ranker(catalogue)

    def build_indexes() -> None:
        ranker.build_matrices()
        with closing(connection):
            catalogue.metadata.compute_search_distances("")  # Builds the search indexes.

    timer = threading.Timer(MATRIX_PRELOAD_DELAY_SECONDS, build_indexes)
    timer.daemon = True
    timer.start()
