"""The admin's pages for backups. A backup contains secrets, so every operation requires the password."""

import sqlite3
from collections.abc import Callable
from functools import wraps

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import logout
from django.db import OperationalError
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from filelock import FileLock

from classifiers.core.errors import MatineeError
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, View, require_admin
from recommender.access.context import AccessContext
from recommender.backups import archive
from recommender.backups.archive import BackupFile
from recommender.importers.catalogue import import_catalogue
from recommender.jobs import queue_library_scan
from recommender.views.accounts import prompt_for_password

STORAGE_ERRORS = (MatineeError, OSError, sqlite3.Error, OperationalError)
"""Raised for an invalid archive, a full disk or a locked database."""

BackupOperation = Callable[[HttpRequest, BackupFile], HttpResponseBase]


@require_admin(READ_METHODS, WRITE_METHODS)
def manage_backups(request: HttpRequest, access: AccessContext) -> HttpResponse:
    """List the backups. A POST creates one."""
    context = {"backups": archive.list_backups(), "backup_directory": archive.get_backup_directory()}
    if password_prompt := prompt_for_password(request, "settings/backups.html", context):
        return password_prompt
    try:
        archive.create_backup()
    except STORAGE_ERRORS as error:
        messages.error(request, f"No backup was made. {error}")
    else:
        messages.success(request, "The backup is made. Download it, to keep a copy on another disk.")
    return redirect("backups")


def _create_backup_view(operation: BackupOperation) -> View:
    """Return a view that runs `operation` on the backup `file_name`, after the page of the same name."""

    @require_admin(READ_METHODS, WRITE_METHODS)
    @wraps(operation)
    def confirm_and_run(request: HttpRequest, access: AccessContext, file_name: str) -> HttpResponseBase:
        backup = next((backup for backup in archive.list_backups() if backup.path.name == file_name), None)
        if backup is None:
            messages.info(request, "That backup is no longer there.")
            return redirect("backups")
        template_name = f"settings/{operation.__name__}.html"
        if password_prompt := prompt_for_password(request, template_name, {"backup": backup}):
            return password_prompt
        try:
            return operation(request, backup)
        except STORAGE_ERRORS as error:
            messages.error(request, f"That did not work. {error}")
            return redirect("backups")

    return confirm_and_run


@_create_backup_view
def download_backup(request: HttpRequest, backup: BackupFile) -> HttpResponseBase:
    return FileResponse(backup.path.open("rb"), as_attachment=True, filename=f"matinee-{backup.path.name}")


@_create_backup_view
def delete_backup(request: HttpRequest, backup: BackupFile) -> HttpResponseBase:
    backup.path.unlink(missing_ok=True)
    messages.success(request, "The backup is deleted.")
    return redirect("backups")


@_create_backup_view
def restore_backup(request: HttpRequest, backup: BackupFile) -> HttpResponseBase:
    with FileLock(settings.DATA_DIR / "restore-request.lock"):
        # A restore deletes all sessions. Repeating it would save the restored data as the replaced data.
        if request.session.exists(request.session.session_key or ""):
            archive.restore_backup(backup.path, require_admin=True)
            queue_library_scan()  # Files may have been replaced since the backup.
            import_catalogue()  # The backup may contain an outdated catalogue.
            outcome = "The backup is restored."
        else:
            outcome = "The restore that was already running has finished."
    logout(request)
    messages.success(request, f"{outcome} Sign in with the password that you had then.")
    return redirect("sign_in")
