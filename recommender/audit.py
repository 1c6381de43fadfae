"""List and undo the audit log's batches, and apply the logged decisions on reports and ambiguous matches."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from operator import attrgetter

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet, prefetch_related_objects
from django.utils import timezone
from django.utils.text import Truncator

from recommender.catalogue.scores import lock_film, rescore_film
from recommender.importers.identity import assign_files, can_accept_files
from recommender.importers.sources import invalidate_dialogue_results
from recommender.jobs import queue_jobs, queue_library_scan
from recommender.library.titles import parse_film_name
from recommender.models import AmbiguousMatch, AuditLogEntry, CatalogueState, Film, Report, Stage
from recommender.moderation import (
    DISCARDED_COUNT_SETTING,
    FILM_SETTINGS,
    WAIVED_COUNT_SETTING,
    ModerationChange,
    ModerationOutcome,
    apply_changes,
    describe_entries,
)

REPORT_KEY = "report"
MATCH_KEY = "match"
NOTE_KEY = "note"
"""The values of `AuditLogEntry.setting_key` for the entries whose `subject` is a complete sentence."""
MAX_QUOTED_REPORT_LENGTH = 80
TARGET_FIELDS = ("film_id", "finding_id", "report_id", "match_id", "setting_key")
"""The fields of an entry that identify what it changed."""
_get_target = attrgetter(*TARGET_FIELDS)
RECENT_BATCH_AGE = timedelta(hours=1)


def log_action(
    admin: User, description: str, key: str = NOTE_KEY, *, is_undo: bool = False, **target: object
) -> None:
    """Record the sentence `description` as a batch of its own. `target` is its `report` or `match`.

    The entry has no film, so that it is unaffected when films are merged.
    """
    AuditLogEntry.objects.create(
        batch=uuid.uuid4(),
        admin=admin,
        admin_name=admin.username,
        setting_key=key,
        subject=description,
        is_undo=is_undo,
        **target,
    )


@dataclass(frozen=True)
class AuditBatch:
    """The entries of one submission, in the order in which they were applied."""

    entries: Sequence[AuditLogEntry]

    @property
    def last_entry(self) -> AuditLogEntry:
        return self.entries[-1]

    @property
    def description(self) -> str:
        return describe_entries(self.entries)

    @property
    def details(self) -> list[str]:
        """One sentence for each scene, if `description` only counts them."""
        sentences = list(dict.fromkeys(describe_entries([entry]) for entry in self.entries))
        return sentences if len(sentences) > 1 and not self.last_entry.setting_key else []

    @cached_property
    def revertible_entries(self) -> list[AuditLogEntry]:
        """The entries that an undo would revert. A film's settings are reverted together or not at all."""
        entries = [entry for entry in self.entries if _is_revertible(entry)]
        return [] if self.last_entry.setting_key and len(entries) < len(self.entries) else entries

    @cached_property
    def undo_description(self) -> str:
        """The description of what an undo would revert, or "" if nothing."""
        return describe_entries(entries) if (entries := self.revertible_entries) else ""

    @property
    def undo_count(self) -> int:
        """The number of scenes that an undo would revert."""
        return len({(entry.film_id, entry.subject) for entry in self.revertible_entries if entry.finding_id})

    @property
    def is_undone(self) -> bool:
        return all(entry.undone for entry in self.entries)

    @property
    def is_irreversible(self) -> bool:
        return _is_irreversible(self.last_entry)


def _is_irreversible(entry: AuditLogEntry) -> bool:
    """Return whether `entry` is a note, or restored blockers or NFO facts.

    Only their count is logged, so an undo would waive the film's present ones, which may be others.
    """
    if entry.setting_key in (WAIVED_COUNT_SETTING, DISCARDED_COUNT_SETTING):
        return int(entry.after or 0) < int(entry.before or 0)
    return entry.setting_key == NOTE_KEY


def _is_revertible(entry: AuditLogEntry) -> bool:
    """Return whether the target of `entry`, which is from `load_batches`, is still as `entry` left it."""
    if entry.undone or vars(entry)["is_superseded"] or _is_irreversible(entry):
        return False
    if entry.setting_key == REPORT_KEY:
        return not entry.is_undo and entry.report is not None and entry.report.closed
    if entry.setting_key == MATCH_KEY:
        return not entry.is_undo and entry.match is not None and not entry.match.is_open
    if entry.setting_key in FILM_SETTINGS and entry.film:
        return FILM_SETTINGS[entry.setting_key].read(entry.film) == entry.after
    return vars(entry)["current_status"] == entry.after


def load_batches(batch_ids: Sequence[uuid.UUID]) -> list[AuditBatch]:
    """Return those of `batch_ids` that exist, in the same order."""
    entries = list(
        AuditLogEntry.objects.filter(batch__in=batch_ids)
        .annotate(current_status=F("finding__review_status"))
        .order_by("pk")
    )
    relations = [
        name for name in ("film", "report", "match") if any(vars(entry)[f"{name}_id"] for entry in entries)
    ]
    prefetch_related_objects(entries, *relations)
    last_decisions = _find_last_decisions(entries, relations)
    entries_by_batch = defaultdict(list)
    for entry in entries:
        last_id, last_batch = last_decisions.get(_get_target(entry), (0, entry.batch))
        vars(entry)["is_superseded"] = last_id > entry.pk and last_batch != entry.batch
        entries_by_batch[entry.batch].append(entry)
    return [AuditBatch(entries_by_batch[batch]) for batch in batch_ids if batch in entries_by_batch]


def _find_last_decisions(
    entries: Sequence[AuditLogEntry], relations: Sequence[str]
) -> dict[tuple[object, ...], tuple[int, uuid.UUID]]:
    """Return, by target, the id and batch of the last entry after `entries[0]` that is in effect."""
    if not relations:
        return {}
    filters = {f"{name}__in": {vars(entry)[f"{name}_id"] for entry in entries} - {None} for name in relations}
    later_entries = AuditLogEntry.objects.filter(
        Q(**filters, _connector=Q.OR), pk__gt=entries[0].pk, undone=False, is_undo=False
    )
    rows = later_entries.order_by("pk").values_list("pk", "batch", *TARGET_FIELDS)
    return {tuple(target): (pk, batch) for pk, batch, *target in rows}


def list_batches(count: int, before_id: int | None = None) -> list[AuditBatch]:
    """Return the newest `count` batches whose last entry's id is below `before_id`."""
    later_entries = AuditLogEntry.objects.filter(batch=OuterRef("batch"), pk__gt=OuterRef("pk"))
    last_entries = AuditLogEntry.objects.filter(~Exists(later_entries))
    if before_id:
        last_entries = last_entries.filter(pk__lt=before_id)
    return load_batches(list(last_entries.values_list("batch", flat=True)[:count]))


def get_last_batch(admin: User) -> AuditBatch | None:
    """Return the newest batch of `admin`, or None if that is an undo or older than `RECENT_BATCH_AGE`."""
    entry = AuditLogEntry.objects.filter(admin=admin).first()
    if entry is None or entry.is_undo or entry.created_at < timezone.now() - RECENT_BATCH_AGE:
        return None
    return load_batches([entry.batch])[0]


@transaction.atomic
def undo_batch(batch_id: uuid.UUID, admin: User) -> ModerationOutcome:
    """Revert those changes of the batch that nobody has changed since. The others are conflicts.

    The outcome's `entries` are the reverted ones.
    """
    film_ids = AuditLogEntry.objects.select_for_update().filter(batch=batch_id).values_list("film", flat=True)
    for film_id in sorted(set(filter(None, film_ids))):
        lock_film(film_id)
    if not (batches := load_batches([batch_id])):
        return ModerationOutcome()
    [batch] = batches
    reverted = batch.revertible_entries
    kept = [entry for entry in batch.entries if not entry.undone and not _is_revertible(entry)]
    conflicts = tuple(dict.fromkeys(map(_describe_undo_conflict, kept)))
    AuditLogEntry.objects.filter(pk__in=[entry.pk for entry in reverted]).update(undone=True)
    entry = batch.last_entry
    if reverted and entry.report:
        Report.objects.filter(pk=entry.report.pk).update(closed=False)
        description = f"Reopened {_describe_report(entry.report)}"
        log_action(admin, description, REPORT_KEY, is_undo=True, report=entry.report)
    elif reverted and entry.match:
        reopen_ambiguous_match(entry.match.pk, admin)
    elif reverted:
        changes = [
            ModerationChange(entry.film.pk, entry.after, entry.before, entry.finding_id, entry.setting_key)
            for entry in reverted
            if entry.film
        ]
        apply_changes(changes, admin, is_undo=True)
    return ModerationOutcome(reverted, conflicts)


def _describe_undo_conflict(entry: AuditLogEntry) -> str:
    if _is_irreversible(entry):
        return f"This cannot be undone here: {describe_entries([entry])}."
    target = dict(zip(TARGET_FIELDS, _get_target(entry), strict=True))
    same_target = AuditLogEntry.objects.filter(**target, pk__gt=entry.pk)
    last_entry = same_target.first() if entry.finding_id or entry.setting_key else None
    author = last_entry.admin_name if last_entry else "a new screening"
    return f"Not undone, because {author} has changed it since: {describe_entries([entry])}."


def _describe_report(report: Report) -> str:
    return f"the report “{Truncator(report.text).chars(MAX_QUOTED_REPORT_LENGTH)}” on {report.film}"


@transaction.atomic
def close_report(report_id: int, admin: User) -> str:
    """Close the report and return the logged sentence, or "" if it is not open."""
    if not Report.objects.filter(pk=report_id, closed=False).update(closed=True):
        return ""
    report = Report.objects.get(pk=report_id)
    description = f"Closed {_describe_report(report)}"
    log_action(admin, description, REPORT_KEY, report=report)
    return description


def get_ambiguous_matches(*, answered: bool) -> QuerySet[AmbiguousMatch]:
    """Return the resolved or the open ambiguous matches of films that still have files."""
    matches = AmbiguousMatch.objects.filter(answered_at__isnull=not answered, film__directory__isnull=False)
    return matches.select_related("film__original_copy").prefetch_related("candidates")


@transaction.atomic
def resolve_ambiguous_match(match_id: int, candidate_id: int | None, admin: User) -> str:
    """Assign the files to `candidate_id`, or to none of the candidates if that is None.

    Returns the logged sentence, or "" if the match is already resolved or no longer has that candidate.
    """
    open_matches = AmbiguousMatch.objects.filter(pk=match_id, answered_at=None)
    ambiguous_match = (open_matches.filter(candidates=candidate_id) if candidate_id else open_matches).first()
    if not ambiguous_match or not open_matches.update(answered_at=timezone.now(), admin_name=admin.username):
        return ""
    film, chosen = lock_film(ambiguous_match.film_id), lock_film(candidate_id) if candidate_id else None
    description = (
        f"Matched the files named {ambiguous_match.name} to {chosen or 'none of the suggested films'}"
    )
    log_action(admin, description, MATCH_KEY, match=ambiguous_match)
    film = assign_files(
        film, chosen, is_target_available=bool(chosen and can_accept_files(chosen, film.edition))
    )
    _refresh_film(film, has_new_runtime=bool(chosen and chosen.catalogue_runtime))
    return description


@transaction.atomic
def reopen_ambiguous_match(match_id: int, admin: User) -> str:
    """Undo a resolution: the files and their review decisions become a separate film.

    Returns the logged sentence, or "" if the match is not resolved.
    """
    answered = AmbiguousMatch.objects.filter(pk=match_id).exclude(answered_at=None)
    ambiguous_match = answered.first()
    if not ambiguous_match or not answered.update(answered_at=None, admin_name=""):
        return ""
    description = f"Reopened the question of which film {ambiguous_match.name} is"
    AuditLogEntry.objects.filter(match=ambiguous_match, is_undo=False).update(undone=True)
    log_action(admin, description, MATCH_KEY, is_undo=True, match=ambiguous_match)
    film = lock_film(ambiguous_match.film_id)
    name, previous_copies = parse_film_name(ambiguous_match.name), [film, *film.other_copies]
    if not film.is_in_reference_catalogue and not ambiguous_match.candidates.filter(pk=film.pk).exists():
        film.imdb_id = None  # The id came from its files, not from the catalogue.
    film = assign_files(film, None, is_target_available=False, is_undo=True)
    film.set_title(name.title)
    film.year = name.year
    _refresh_film(film, has_new_runtime=any(other.catalogue_runtime for other in previous_copies))
    for other in previous_copies:
        rescore_film(other.pk)
    return description


def _refresh_film(film: Film, has_new_runtime: bool) -> None:
    """Rescore `film` now, and queue a scan that reads its NFO again under the new match."""
    if has_new_runtime:
        invalidate_dialogue_results(film)
        queue_jobs([film.pk], Stage.LEVELS)
    film.signature = ""
    film.save()
    CatalogueState.renew_revision()
    rescore_film(film.pk)
    queue_library_scan()
