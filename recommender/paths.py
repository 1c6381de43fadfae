"""The data directory, which holds all persistent state."""

import secrets
from functools import cache
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured
from filelock import FileLock

SQLITE_FILE_NAME = "matinee.sqlite3"
SCAN_LOCK_NAME = "scan.lock"
SYNC_LOCK_NAME = "sync-{connection_id}.lock"


def create_private_directory(directory: Path) -> Path:
    """Create `directory` with mode 0700 if it is missing, and return it."""
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot create {directory}: {error.strerror}. Set MATINEE_DATA_DIR to a writable directory."
        ) from error
    return directory


@cache
def load_or_create_secret_key(data_directory: Path) -> str:
    """Return the secret key in `data_directory`, generating it on first use. It is read once."""
    path = data_directory / "secret-key"
    if not path.exists():
        with FileLock(create_private_directory(data_directory) / "secret-key.lock"):
            if not path.exists():
                temporary_path = path.with_suffix(".draft")
                temporary_path.touch(mode=0o600)
                temporary_path.write_text(secrets.token_urlsafe(50))
                temporary_path.replace(path)
    return path.read_text()
