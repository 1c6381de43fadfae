"""Assign an edition's files to a catalogue film, and move them when the match changes."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from django.db.models import QuerySet

from recommender.catalogue.scores import lock_film, queue_rescoring
from recommender.importers.catalogue import restore_catalogue_metadata
from recommender.importers.decisions import (
    DecisionSnapshot,
    get_overrides,
    merge_decisions,
    read_admin_decisions,
    read_decisions,
    split_decisions,
    write_decisions,
)
from recommender.importers.matching import MATCH_VERSION, FilmMatch, check_descriptions, get_identity_words
from recommender.importers.reviews import queue_review_screening
from recommender.library.file_names import is_same_edition
from recommender.library.titles import Name, are_years_incompatible, format_film_name, make_search_key
from recommender.models import AmbiguousMatch, Film, Rating, Review
from recommender.services.results import retire_source
from recommender.verdicts.assessment import get_strictest_certificate
from recommender.verdicts.combination import drop_lenient_certificate

FILE_DERIVED_FIELDS = (
    "directory",
    "library",
    "edition",
    "match_key",
    "problems",
    "is_sample",
    "is_recording",
    "runtime",
    "video_length",
    "waived_blockers",
    "discarded_nfo_facts",
    "has_nfo_reason",
)
"""The `Film` fields that move with the film's files."""


def resolve_film(
    film: Film | None, match: FilmMatch, claims: list[Name], edition: str, reserved_ids: Collection[int]
) -> Film:
    """Return the film for files that belonged to `film`, or are new if that is None.

    A new film may be unsaved. The films in `reserved_ids` are paired with other files in this scan, so they
    cannot receive these.
    """
    ambiguous_match = AmbiguousMatch.objects.filter(film=film).first() if film else None
    if film and _is_match_unchanged(film, ambiguous_match, match, claims):
        return film
    if film:
        match = _flag_ambiguous_rename(film, match, claims)
    if film and ambiguous_match:
        ambiguous_match.delete()
    target = lock_film(match.film_id) if match.film_id else None
    is_target_available = (
        target is not None
        and not match.ambiguity
        and target.pk not in reserved_ids
        and can_accept_files(target, edition)
    )
    resolved_film = assign_files(film, target, is_target_available)
    if match.ambiguity:
        resolved_film.save()
        name = format_film_name(claims[0].title, claims[0].year)
        AmbiguousMatch.objects.create(film=resolved_film, name=name, reason=match.ambiguity).candidates.set(
            match.candidates
        )
    return resolved_film


def _is_match_unchanged(
    film: Film, ambiguous_match: AmbiguousMatch | None, match: FilmMatch, claims: list[Name]
) -> bool:
    """Return whether the files still match `film` after a change to their name or NFO."""
    previous_film = film.original_copy or film
    if ambiguous_match and ambiguous_match.is_open:
        return False
    contradiction = check_descriptions(claims, previous_film.imdb_id, has_id=ambiguous_match is not None)
    # An admin's resolution survives a matcher or catalogue update, but not a new contradiction in an NFO.
    if (
        ambiguous_match
        and contradiction not in ("", ambiguous_match.reason)
        and MATCH_VERSION in film.match_key
    ):
        return False
    if ambiguous_match and get_identity_words(claims) <= set(film.match_key.split()):
        return True
    if match.film_id == previous_film.pk and not match.ambiguity:
        return True
    if ambiguous_match and match.ambiguity:
        rejected_ids = set(ambiguous_match.candidates.values_list("pk", flat=True))
        return previous_film.pk in match.candidates or rejected_ids.issuperset(match.candidates)
    if match.is_conflict or contradiction:
        return False
    if (match.film_id and not match.ambiguity) or not has_external_id(previous_film):
        return False
    if ids := {name.imdb_id for name in claims if name.imdb_id}:
        return ids == {previous_film.imdb_id} or not previous_film.imdb_id
    if not previous_film.is_in_reference_catalogue:
        return True
    titles = (previous_film.title, *(title for title, _ in previous_film.aliases))
    known_keys = {*film.match_key.split(), *map(make_search_key, titles)}
    return _has_compatible_year(previous_film, claims) and any(
        make_search_key(name.title) in known_keys for name in claims
    )


def _has_compatible_year(film: Film, claims: list[Name]) -> bool:
    return not any(are_years_incompatible(name.year, film.year) for name in claims)


def _flag_ambiguous_rename(film: Film, match: FilmMatch, claims: list[Name]) -> FilmMatch:
    """Mark a rename to an unknown title as ambiguous: it may be a translation or a correction."""
    previous_film = film.original_copy or film
    is_identified = match.film_id or any(name.imdb_id for name in claims)
    if (
        is_identified
        or not previous_film.is_in_reference_catalogue
        or not _has_compatible_year(previous_film, claims)
    ):
        return match
    return FilmMatch(
        previous_film.pk,
        f"it was taken for {previous_film}, and has been renamed",
        (previous_film.pk, *match.candidates),
    )


def has_external_id(film: Film) -> bool:
    return bool(film.imdb_id or film.movielens_id)


def can_accept_files(film: Film, edition: str) -> bool:
    """Return whether files of `edition` can attach to `film` itself, not a copy.

    Decisions apply to one edition.
    """
    is_matching_edition = is_same_edition(film.edition, edition)
    if film.sources.exclude(path="").exists():
        return film.directory is None and is_matching_edition
    if not is_matching_edition and (
        read_admin_decisions(film) or film.overrides.filter(allowed=True).exists()
    ):
        return False
    return film.directory is None or not Path(film.directory).exists()


def assign_files(
    film: Film | None, target: Film | None, is_target_available: bool, *, is_undo: bool = False
) -> Film:
    """Assign the files of `film` to `target`, or to a copy of it unless `is_target_available`.

    Without `target`, they become a separate film. With `is_undo`, they do not inherit the denials that `film`
    had before the match.
    """
    if film and film.original_copy_id != (target and target.pk):
        queue_rescoring(copy.pk for copy in film.other_copies)
    if target and is_target_available:
        return move_files(film, target) if film else _prepare_for_files(target)
    if film is None:
        return Film(original_copy=target)
    if has_external_id(film):
        return move_files(film, Film.objects.create(original_copy=target), is_undo=is_undo)
    if film.original_copy_id not in (None, target and target.pk):
        film.file_certificate = drop_lenient_certificate(film.file_certificate)
    if target:
        film.copies.update(original_copy=target)
    film.original_copy = target
    film.save()
    vars(film).pop("other_copies", None)
    return film


def _prepare_for_files(film: Film) -> Film:
    """Record the admin decisions that `film` has without files, so that it keeps them if they go."""
    if (decisions := read_admin_decisions(film)) and not film.sources.exclude(path="").exists():
        film.merge_record = _build_merge_record(film, decisions, {})
    return film


def move_files(origin: Film, target: Film, *, is_undo: bool = False) -> Film:
    """Move the files, with their review decisions, set levels and denials.

    An `origin` with an id keeps the rest.
    """
    film_decisions, file_decisions = read_decisions(target), read_decisions(origin)
    if has_external_id(origin):
        current = file_decisions
        remaining, file_decisions = split_decisions(current, origin.merge_record)
        file_decisions |= {} if is_undo else get_overrides(current, allowed=False)
        if target.original_copy_id == origin.pk:  # The files may be moved back later.
            remaining |= get_overrides(current, allowed=True)
        write_decisions(origin, remaining)
    target.merge_record = (
        _build_merge_record(target, film_decisions, file_decisions) if has_external_id(target) else {}
    )
    write_decisions(target, merge_decisions(film_decisions, file_decisions))

    target.sources.filter(path__in=origin.sources.exclude(path="").values("path")).delete()
    for previous_source in target.sources.exclude(path=""):
        retire_source(previous_source)
    retired_sources = origin.sources.filter(pk__in=origin.merge_record.get("sources", []), fingerprint="")
    origin.sources.exclude(path="").exclude(pk__in=retired_sources).update(film=target)
    origin.audit_log_entries.exclude(pk__in=origin.merge_record.get("actions", [])).update(film=target)
    origin.reports.exclude(pk__in=origin.merge_record.get("reports", [])).update(film=target)
    AmbiguousMatch.objects.filter(film=target).delete()
    AmbiguousMatch.objects.filter(film=origin).update(film=target)
    target.signature = ""
    for field in FILE_DERIVED_FIELDS:
        setattr(target, field, getattr(origin, field))
    restriction = drop_lenient_certificate(origin.file_certificate)
    target.file_certificate = get_strictest_certificate(target.file_certificate, restriction)
    target.add_nfo_facts(origin.nfo_facts)
    if has_external_id(origin):
        _move_reviews(origin, target, origin.reviews.filter(pk__in=origin.merge_record.get("reviews", [])))
        _detach_files(origin)
    else:
        if target.merge_record:
            target.merge_record["reviews"] = list(origin.reviews.values_list("pk", flat=True))
        _transfer_and_delete(origin, target)
    target.save()
    queue_rescoring([target.pk])
    return target


def _build_merge_record(
    film: Film, film_decisions: DecisionSnapshot, file_decisions: DecisionSnapshot
) -> dict[str, Any]:
    return {
        "film": film_decisions,
        "files": file_decisions,
        "merged": merge_decisions(film_decisions, file_decisions),
        "file_certificate": film.file_certificate,
        "nfo_facts": film.nfo_facts,
        "sources": list(film.sources.values_list("pk", flat=True)),
        "actions": list(film.audit_log_entries.values_list("pk", flat=True)),
        "reports": list(film.reports.values_list("pk", flat=True)),
    }


def _detach_files(film: Film) -> None:
    restore_catalogue_metadata(film)
    film.file_certificate = film.merge_record.get("file_certificate", "")
    film.nfo_facts = film.merge_record.get("nfo_facts", [])
    film.certificate = get_strictest_certificate(film.catalogue_certificate, film.file_certificate)
    film.directory = film.library = film.video_length = None
    film.problems, film.waived_blockers, film.discarded_nfo_facts, film.merge_record = [], [], [], {}
    film.edition = film.signature = film.match_key = ""
    film.is_recording = film.has_nfo_reason = False
    film.save()
    queue_rescoring([film.pk])


def merge_films(origin: Film, target: Film) -> None:
    """Merge `origin`, a film without an external id, into `target`, and delete it."""
    write_decisions(target, merge_decisions(read_decisions(target), read_decisions(origin)))
    target.file_certificate = get_strictest_certificate(target.file_certificate, origin.file_certificate)
    target.add_nfo_facts(origin.active_nfo_facts.to_keys())
    _transfer_and_delete(origin, target)


def _transfer_and_delete(origin: Film, target: Film) -> None:
    origin.reports.update(film=target)
    raters = Rating.objects.filter(film=target).values("movielens_user_id")
    origin.ratings.exclude(movielens_user_id__in=raters).update(film=target)
    _move_reviews(origin, target, origin.reviews.all())
    origin.copies.exclude(pk=target.pk).update(original_copy=target)
    if target.original_copy_id == origin.pk:
        target.original_copy = None
    origin.delete()


def _move_reviews(source: Film, target: Film, reviews: QuerySet[Review]) -> None:
    """Move imported reviews. If all move to a film that has none, their review decisions move too."""
    if not reviews.exclude(digest__in=target.reviews.values("digest")).update(film=target):
        return
    review_source = source.sources.filter(path="")
    if source.reviews.exists():
        queue_review_screening(source)
    elif target.sources.filter(path="").exists():
        review_source.delete()
    else:
        review_source.update(film=target)
    queue_review_screening(target)
