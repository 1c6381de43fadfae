"""Store and screen the subtitle files that users upload for titles that the catalogue lacks."""

from pathlib import Path, PurePath
from tempfile import TemporaryDirectory

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import F, QuerySet

from classifiers.core.errors import MatineeError, ModelUnavailableError
from classifiers.core.types import ProgressCallback, SourceType
from classifiers.screening.sources import get_screening_version, screen_source
from recommender.catalogue.scores import get_score_version
from recommender.importers.checklists import ListedTitleMatcher
from recommender.importers.matching import match_in_catalogue
from recommender.jobs import queue_upload_screening
from recommender.library.nfo import FilmDetails
from recommender.library.titles import Name
from recommender.models import ChecklistEntry, UploadedTitle
from recommender.models.jobs import MAX_CRASHES
from recommender.verdicts.assessment import (
    Assessment,
    FilmEvidence,
    build_failed_assessment,
    load_catalogue_entries,
)
from recommender.verdicts.combination import assess_evidence
from recommender.verdicts.file_checks import get_expected_runtime

MAX_UPLOAD_COUNT = 200
"""For each account."""
MAX_ATTEMPT_COUNT = MAX_CRASHES - 1
"""Below `MAX_CRASHES`, so that one file cannot fail the job that screens all accounts' uploads."""


def get_upload_version() -> str:
    """Return a version string that changes when the same upload could get another assessment."""
    return f"{get_screening_version(SourceType.SUBTITLES)} {get_score_version()}"


def store_upload(upload: UploadedTitle, entry: ChecklistEntry) -> None:
    """Save `upload`, resolve `entry` to it and queue its screening.

    It replaces the account's upload with the same title and year. Raise `MatineeError` if a film has that
    title and year, or at `MAX_UPLOAD_COUNT`.
    """
    if ListedTitleMatcher(upload.account).match_text(str(upload)).film_id:
        raise MatineeError(
            f"Matinee already knows {upload}, and subtitles cannot replace its verdict. If yours is another "
            "film, give its own year."
        )
    with transaction.atomic():
        uploads = User.objects.select_for_update().get(pk=upload.account_id).uploaded_titles
        previous_ids = list(
            uploads.filter(title__iexact=upload.title, year=upload.year).values_list("pk", flat=True)
        )
        if not previous_ids and uploads.count() >= MAX_UPLOAD_COUNT:
            raise MatineeError(
                f"You have added {MAX_UPLOAD_COUNT} titles, which is the limit. Remove one first."
            )
        # A new row, so that a worker that is screening the previous file cannot store its result here.
        upload.save()
        ChecklistEntry.objects.filter(upload__in=previous_ids).update(upload=upload)
        uploads.filter(pk__in=previous_ids).delete()
        ChecklistEntry.objects.filter(pk=entry.pk).update(upload=upload, film=None)
        queue_upload_screening()


def screen_pending_uploads(progress: ProgressCallback) -> None:
    """Screen every upload that has no current result."""
    version = get_upload_version()
    pending_ids = list(UploadedTitle.objects.exclude(screened_version=version).values_list("pk", flat=True))
    for index, pk in enumerate(sorted(pending_ids, reverse=True)):
        progress(index / len(pending_ids))
        _screen_upload(UploadedTitle.objects.filter(pk=pk), version)


def _screen_upload(uploads: QuerySet[UploadedTitle], version: str) -> None:
    """Screen the one row of `uploads`, unless it has been deleted."""
    if (upload := uploads.first()) is None:
        return
    if upload.attempt_count >= MAX_ATTEMPT_COUNT:
        assessment = build_failed_assessment(f"{upload.file_name}: screening it failed repeatedly")
    else:
        uploads.update(attempt_count=F("attempt_count") + 1)
        try:
            assessment = _assess_upload(upload)
        except ModelUnavailableError:
            uploads.update(attempt_count=upload.attempt_count)
            raise
    uploads.update(
        screened_version=version,
        inputs=assessment.inputs.tobytes(),
        combined_certificate=assessment.certificate,
        problems=list(dict.fromkeys([*assessment.blockers, *assessment.problems])),
        attempt_count=0,
    )


def _assess_upload(upload: UploadedTitle) -> Assessment:
    """Assess the subtitles. The harm of every catalogue film that the title may mean counts too."""
    matched, candidates = match_in_catalogue([Name(upload.title, upload.year)])
    entries = load_catalogue_entries(film.imdb_id for film in filter(None, [matched, *candidates]))
    details = FilmDetails(upload.title, upload.year, certificate=upload.certificate, runtime=upload.runtime)
    with TemporaryDirectory() as directory:
        # Screening reads markers such as `.forced` and `cd1` from the name.
        path = Path(directory, PurePath(upload.file_name).name)
        path.write_bytes(upload.content)
        result = screen_source(SourceType.SUBTITLES, path, get_expected_runtime(FilmEvidence(details)))
    return assess_evidence(
        FilmEvidence(details, [(upload.file_name, result)], candidates=list(entries.values()))
    )
