"""Apply admin decisions on findings and films, and record them in the audit log.

Each change states its expected old value, as an optimistic lock. Values are short strings, for the audit log.
"""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from django.contrib.auth.models import User
from django.db import transaction

from classifiers.core.formatting import join_words
from classifiers.core.types import ContentCategory, ReviewStatus
from classifiers.levels.certificates import try_parse_certificate
from classifiers.levels.scale import LIMIT_COUNT
from classifiers.topics.types import Topic
from recommender.catalogue.scores import (
    load_assessment,
    load_evidence,
    lock_film,
    rescore_film,
)
from recommender.models import (
    AuditLogEntry,
    Film,
    FindingRecord,
)
from recommender.queries.scenes import group_into_scenes
from recommender.verdicts.assessment import AdminDecisions
from recommender.verdicts.combination import combine_certificates
from recommender.verdicts.explanation import CATEGORY_LABELS

CERTIFICATE_SETTING = "certificate"
OVERRIDDEN_AGE = "overridden_age"
WAIVED_COUNT_SETTING = "waived_count"
DISCARDED_COUNT_SETTING = "discarded_count"
LEVEL_CHOICES = tuple(map(str, range(LIMIT_COUNT)))
CERTIFICATE_CHOICES = ("G", "PG", "PG-13", "R", "NC-17")
REVIEW_VERBS: dict[str, str] = {
    ReviewStatus.OPEN: "Reopened",
    ReviewStatus.CONFIRMED: "Confirmed",
    ReviewStatus.DISMISSED: "Dismissed",
}
REPLACED_FINDING_MESSAGE = "Not saved: a new screening has replaced a scene or line that you chose."


@dataclass(frozen=True)
class FilmSetting:
    """An empty value means that nothing is set. `write` does not save the film."""

    subject: str
    read: Callable[[Film], str]
    write: Callable[[Film, str], None]


def get_floor_key(category: ContentCategory) -> str:
    """Return the key in `FILM_SETTINGS` of the floor that the set level of `category` may go below."""
    return f"{category}_floor"


def get_topic_key(topic: Topic) -> str:
    """Return the key in `FILM_SETTINGS` of the `TopicDecision` on `topic`."""
    return f"{topic}_topic"


def get_topic_percent_key(topic: Topic) -> str:
    """Return the key in `FILM_SETTINGS` of the probability, in percent, at which `topic` was dismissed."""
    return f"{topic}_percent"


def get_evidence_age(film: Film) -> str:
    """Return the age of the strictest certificate in evidence, which is itself a valid certificate."""
    without_admin = replace(load_evidence(film), admin=AdminDecisions())
    certificate = try_parse_certificate(combine_certificates(without_admin).text)
    return str(certificate.age) if certificate else ""


def _define_text_setting(subject: str, field: str) -> FilmSetting:
    return FilmSetting(subject, attrgetter(field), lambda film, value: setattr(film, field, value))


def _write_waived_count(film: Film, value: str) -> None:
    """Blockers are waived in order, so a higher count waives the present ones and a lower one undoes that."""
    film.waived_blockers = [*film.waived_blockers, *load_assessment(film).blockers][: int(value or 0)]


def _write_discarded_count(film: Film, value: str) -> None:
    """Like `_write_waived_count`, for the facts from the film's NFO files."""
    keys = [*film.discarded_nfo_facts, *film.active_nfo_facts.to_keys()]
    film.discarded_nfo_facts = keys[: int(value or 0)]


def _define_item_setting(
    subject: str, field: str, key: str, parse: Callable[[str], object] = int
) -> FilmSetting:
    """Return the setting that is stored under `key` in the dictionary `field`."""

    def write_item(film: Film, value: str) -> None:
        items = getattr(film, field)
        items.pop(key, None)
        if value:
            items[str(key)] = parse(value)

    return FilmSetting(subject, lambda film: str(getattr(film, field).get(key, "")), write_item)


FILM_SETTINGS = {
    **{
        category.value: _define_item_setting(
            f"the {CATEGORY_LABELS[category]} level", "admin_levels", category
        )
        for category in ContentCategory
    },
    **{
        get_floor_key(category): _define_item_setting(
            f"the ignored minimum for {CATEGORY_LABELS[category]}", "overridden_floors", category
        )
        for category in ContentCategory
    },
    **{
        get_topic_key(topic): _define_item_setting(
            f"the topic {topic.label}", "admin_topics", topic, parse=str
        )
        for topic in Topic
    },
    **{
        get_topic_percent_key(topic): _define_item_setting(
            f"the dismissed likelihood of {topic.label} (%)", "overridden_topics", topic
        )
        for topic in Topic
    },
    CERTIFICATE_SETTING: _define_text_setting("the certificate", "admin_certificate"),
    OVERRIDDEN_AGE: _define_text_setting("the age of the replaced certificate", "overridden_certificate"),
    WAIVED_COUNT_SETTING: FilmSetting(
        "the number of waived problems",
        lambda film: str(len(film.waived_blockers) or ""),
        _write_waived_count,
    ),
    DISCARDED_COUNT_SETTING: FilmSetting(
        "the number of discarded facts",
        lambda film: str(len(film.discarded_nfo_facts) or ""),
        _write_discarded_count,
    ),
}


@dataclass(frozen=True)
class ModerationChange:
    """A change to a finding's review status, or to the film setting `FILM_SETTINGS[setting_key]`.

    The field names are also those of the audit log's columns.
    """

    film_id: int
    before: str
    after: str
    finding_id: int | None = None
    setting_key: str = ""


@dataclass(frozen=True)
class ModerationOutcome:
    """The audit log entries of a batch of changes, and a sentence for each change that was rejected."""

    entries: Sequence[AuditLogEntry] = ()
    conflicts: Sequence[str] = ()
    """A change whose target already has the requested value is neither applied nor a conflict."""

    @property
    def done(self) -> int:
        return len(self.entries)


def review_findings(expected_statuses: dict[int, str], review_status: str, admin: User) -> ModerationOutcome:
    """Set `review_status` on findings. `expected_statuses` maps each id to the status that the admin saw."""
    films = dict(FindingRecord.objects.filter(pk__in=expected_statuses).values_list("pk", "source__film_id"))
    changes = [
        ModerationChange(film, expected_statuses[pk], review_status, finding_id=pk)
        for pk, film in films.items()
    ]
    outcome = apply_changes(changes, admin)
    if len(films) < len(expected_statuses):
        return replace(outcome, conflicts=(*outcome.conflicts, REPLACED_FINDING_MESSAGE))
    return outcome


@transaction.atomic
def apply_changes(
    changes: Iterable[ModerationChange], admin: User, is_undo: bool = False
) -> ModerationOutcome:
    """Apply each of `changes` whose `before` value is current, log it, and rescore the affected films."""
    changes, entries, conflicts = list(changes), [], []
    entry_fields = {"batch": uuid.uuid4(), "admin": admin, "admin_name": admin.username, "is_undo": is_undo}
    # Acquire all locks first, in id order, to prevent deadlocks between batches.
    films = {pk: lock_film(pk) for pk in sorted({change.film_id for change in changes})}
    findings = FindingRecord.objects.filter(pk__in=[change.finding_id or 0 for change in changes])
    scenes = group_into_scenes(findings.select_related("source").defer("source__features"))
    subjects = {finding.pk: str(scene) for scene in scenes for finding in scene.findings}
    statuses = {finding.pk: finding.review_status for scene in scenes for finding in scene.findings}
    for change in changes:
        film, setting = films[change.film_id], FILM_SETTINGS.get(change.setting_key)
        if setting:
            subject, current = setting.subject, setting.read(film)
        elif change.finding_id in subjects:
            subject, current = subjects[change.finding_id], statuses[change.finding_id]
        else:
            conflicts.append(REPLACED_FINDING_MESSAGE)
            continue
        if current == change.before:
            if setting:
                setting.write(film, change.after)
                film.save()
            elif change.finding_id:
                statuses[change.finding_id] = change.after
                FindingRecord.objects.filter(pk=change.finding_id).update(review_status=change.after)
            entries.append(AuditLogEntry(subject=subject, **entry_fields, **vars(change)))
            entries[-1].film = film
        elif current != change.after:
            conflicts.append(describe_conflict(film, subject, change.setting_key, change.finding_id))
    AuditLogEntry.objects.bulk_create(entries)
    for film_id in {entry.film_id for entry in entries if entry.film_id}:
        rescore_film(film_id)
    return ModerationOutcome(entries, tuple(dict.fromkeys(conflicts)))


def describe_conflict(film: Film, subject: str, setting_key: str, finding_id: int | None = None) -> str:
    """Return a message that names the setting or finding that changed meanwhile, and its last editor."""
    entry = film.audit_log_entries.filter(setting_key=setting_key, finding=finding_id).first()
    message = f"Not saved: {subject} in {film} changed after you opened the page."
    if entry is None:
        return message
    action = (
        f"set it to {entry.after or 'automatic'}"
        if setting_key
        else f"{REVIEW_VERBS[entry.after].lower()} it"
    )
    return f"{message} {entry.admin_name} last {action}."


def describe_entries(entries: Sequence[AuditLogEntry]) -> str:
    """Return a sentence without a full stop for `entries`, which are of one batch and not empty."""
    first = entries[0]
    if first.film is None:
        return first.subject
    film_count = len({entry.film_id for entry in entries})
    films = f"{film_count} films" if film_count > 1 else str(first.film)
    if first.setting_key:
        values = [
            f"{FILM_SETTINGS[entry.setting_key].subject} from {entry.before or 'automatic'} "
            f"to {entry.after or 'automatic'}"
            for entry in entries
        ]
        return f"Changed {join_words(values)} in {films}"
    verbs = {REVIEW_VERBS[entry.after] for entry in entries}
    subjects = {(entry.film_id, entry.subject) for entry in entries}
    nouns = {"lines" if subject.startswith("the line") else "scenes" for _, subject in subjects}
    subject = first.subject if len(subjects) == 1 else f"{len(subjects)} {join_words(sorted(nouns)[::-1])}"
    return f"{verbs.pop() if len(verbs) == 1 else 'Changed'} {subject} in {films}"
