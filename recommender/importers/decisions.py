"""Merge and split what people have decided about a film, when files join or leave a catalogue film.

A snapshot is a flat JSON object with keys such as `level:violence`, `topic:drugs`, `override:<profile id>`
and `opinion:<profile id>`. A merge stores its inputs and its result in `Film.merge_record`, so that a split
can restore both inputs and still keep what was decided in between.
"""

from typing import Any

from recommender.models import Film, Override, Profile, UserFeedback
from recommender.verdicts.assessment import TopicDecision, get_strictest_certificate

type DecisionSnapshot = dict[str, Any]

FEEDBACK_FIELDS = ("stars", "timestamp", "mark")


def read_admin_decisions(film: Film) -> DecisionSnapshot:
    """Return `film`'s set levels, topics and certificate, each paired with the evidence that it overrode."""
    snapshot: DecisionSnapshot = {
        f"level:{category}": [level, film.overridden_floors.get(category, 0)]
        for category, level in film.admin_levels.items()
    }
    snapshot |= {
        f"topic:{topic}": [decision, film.overridden_topics.get(topic, 0)]
        for topic, decision in film.admin_topics.items()
    }
    if film.admin_certificate:
        snapshot["certificate:"] = [film.admin_certificate, film.overridden_certificate]
    return snapshot


def read_decisions(film: Film) -> DecisionSnapshot:
    """Return `film`'s admin decisions, and each profile's override and opinion."""
    overrides = {f"override:{row.profile_id}": row.allowed for row in film.overrides.all()}
    opinions = {
        f"opinion:{row.profile_id}": [getattr(row, name) for name in FEEDBACK_FIELDS]
        for row in film.feedback_entries.all()
    }
    return read_admin_decisions(film) | overrides | opinions


def write_decisions(film: Film, snapshot: DecisionSnapshot) -> None:
    """Replace `film`'s decisions with `snapshot`. The caller saves `film`."""
    levels = _select_by_prefix(snapshot, "level")
    film.admin_levels = {category: level for category, (level, _) in levels.items()}
    film.overridden_floors = {category: floor for category, (_, floor) in levels.items() if floor}
    topics = _select_by_prefix(snapshot, "topic")
    film.admin_topics = {topic: decision for topic, (decision, _) in topics.items()}
    film.overridden_topics = {topic: percent for topic, (_, percent) in topics.items() if percent}
    film.admin_certificate, film.overridden_certificate = snapshot.get("certificate:", ("", ""))
    profile_ids = {str(pk) for pk in Profile.objects.values_list("pk", flat=True)}
    film.overrides.all().delete()
    Override.objects.bulk_create(
        Override(film=film, profile_id=int(pk), allowed=allowed)
        for pk, allowed in _select_by_prefix(snapshot, "override").items()
        if pk in profile_ids
    )
    film.feedback_entries.all().delete()
    UserFeedback.objects.bulk_create(
        UserFeedback(film=film, profile_id=int(pk), **dict(zip(FEEDBACK_FIELDS, values, strict=True)))
        for pk, values in _select_by_prefix(snapshot, "opinion").items()
        if pk in profile_ids
    )


def merge_decisions(film_decisions: DecisionSnapshot, file_decisions: DecisionSnapshot) -> DecisionSnapshot:
    """Merge two snapshots.

    On a conflict the stricter decision wins, and for feedback that of `file_decisions`.
    """
    merged = film_decisions | file_decisions
    for key in film_decisions.keys() & file_decisions.keys():
        first, second = film_decisions[key], file_decisions[key]
        match key.partition(":")[0]:
            case "level":
                merged[key] = [max(first[0], second[0]), min(first[1], second[1])]
            case "topic":
                merged[key] = min(first, second, key=lambda item: (item[0] != TopicDecision.ADDED, item[1]))
            case "certificate":
                merged[key] = first if get_strictest_certificate(first[0], second[0]) == first[0] else second
            case "override":
                merged[key] = first and second
            case "opinion":
                merged[key] = [*(second if second[0] else first)[:2], second[2] or first[2]]
    return merged


def split_decisions(
    current: DecisionSnapshot, merge_record: dict[str, Any]
) -> tuple[DecisionSnapshot, DecisionSnapshot]:
    """Return the decisions of the catalogue film and of the files that are leaving it.

    What is unchanged since the merge goes back to its owner. Of later decisions, an admin's go with the
    files, opinions stay, and denials apply to both. A later allowance may have been meant for either, so
    neither gets it.
    """
    film_decisions, file_decisions = dict(merge_record.get("film", {})), dict(merge_record.get("files", {}))
    merged = merge_record.get("merged", {})
    for key in current.keys() | merged.keys():
        value = current.get(key)
        if value == merged.get(key):
            continue
        match key.partition(":")[0]:
            case "level" | "topic" | "certificate":
                file_decisions[key] = value
            case "opinion":
                film_decisions[key] = value
            case "override" if value is False:
                film_decisions[key] = file_decisions[key] = False
            case "override" if value is None and merged[key]:  # The allowance was withdrawn.
                film_decisions[key] = file_decisions[key] = None
    return _drop_missing(film_decisions), _drop_missing(file_decisions)


def get_overrides(snapshot: DecisionSnapshot, *, allowed: bool) -> DecisionSnapshot:
    """Return the allowances or the denials in `snapshot`."""
    return {key: value for key, value in snapshot.items() if key.startswith("override:") and value is allowed}


def _select_by_prefix(snapshot: DecisionSnapshot, prefix: str) -> dict[str, Any]:
    return {key.partition(":")[2]: value for key, value in snapshot.items() if key.startswith(f"{prefix}:")}


def _drop_missing(snapshot: DecisionSnapshot) -> DecisionSnapshot:
    return {key: value for key, value in snapshot.items() if value is not None}
