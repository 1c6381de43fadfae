"""Give one verdict for a whole title: the worst of a series' episodes, or of a film's copies.

A list's card shows the episodes that a child may watch. A decision or a report covers all of them.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from django.db.models import BigIntegerField, Q
from django.db.models.functions import Coalesce

from recommender.access.context import AccessContext
from recommender.catalogue.metadata import FilmMetadataTable
from recommender.models import Film, UploadedTitle
from recommender.queries.decisions import list_covered_rows
from recommender.queries.film_cards import CardFilm, FeedbackValues, FilmCard, build_film_cards
from recommender.verdicts.assessment import VERDICT_INPUT_DTYPE
from recommender.verdicts.brief import get_known_levels
from recommender.verdicts.decision import ContentPolicy, compute_ages, compute_decisions, get_certificate_age


class TitleVerdict(NamedTuple):
    card: FilmCard
    worst_card: FilmCard
    """The harshest episode or copy, preferring one that is withheld. For a single film it is `card`."""
    label: str
    css_class: str
    reason: str

    def remove_age(self) -> TitleVerdict:
        """Return a copy with an unknown age, for a title of which `worst_card` may not be the worst part."""
        return self._replace(worst_card=replace(self.worst_card, supported_age=None))


def build_title_verdicts(
    access: AccessContext, rows: Sequence[int], includes_copies: bool = False
) -> dict[int, TitleVerdict]:
    """Return the verdict on each of `rows`, by film id. `includes_copies` also covers the owned copies."""
    metadata = access.catalogue.metadata
    covered_rows = {row: list_covered_rows(metadata, row) for row in rows}
    if includes_copies:
        for row, copy_row in _list_copy_row_pairs(metadata, rows):
            covered_rows[row] = np.append(covered_rows[row], copy_row)
    worst_rows = {row: _select_worst_row(access, candidates) for row, candidates in covered_rows.items()}
    cards = {card.film.pk: card for card in build_film_cards(access, list({*rows, *worst_rows.values()}))}
    has_levels, verdicts = access.catalogue.decision_inputs["has_levels"], {}
    for row, worst_row in worst_rows.items():
        film_id, worst_id = int(metadata.ids[row]), int(metadata.ids[worst_row])
        if film_id in cards and worst_id in cards:
            verdict = _build_verdict(cards[film_id], cards[worst_id])
            has_unscreened_part = len(covered_rows[row]) > 1 and not has_levels[covered_rows[row]].all()
            verdicts[film_id] = verdict.remove_age() if has_unscreened_part else verdict
    return verdicts


def _list_copy_row_pairs(metadata: FilmMetadataTable, rows: Sequence[int]) -> list[list[int]]:
    """Return (row, row of another owned copy) pairs. Any of `rows` may itself be a copy."""
    films = Film.objects.annotate(original_id=Coalesce("original_copy", "pk", output_field=BigIntegerField()))
    original_ids = dict(
        films.filter(pk__in=metadata.ids[list(rows)].tolist()).values_list("pk", "original_id")
    )
    copies = films.filter(Q(pk__in=original_ids.values()) | Q(original_copy__in=original_ids.values()))
    copy_ids = defaultdict(list)
    for original_id, copy_id in copies.exclude(directory=None).values_list("original_id", "pk"):
        copy_ids[original_id].append(copy_id)
    row_pairs = (
        metadata.find_rows([film_id, copy_id]).tolist()
        for film_id, original_id in original_ids.items()
        for copy_id in copy_ids[original_id]
        if copy_id != film_id
    )
    return [pair for pair in row_pairs if pair[1] >= 0]


def build_upload_verdicts(uploads: Sequence[UploadedTitle], policy: ContentPolicy) -> dict[int, TitleVerdict]:
    """Return the verdict on each of `uploads`, which must be screened, by primary key."""
    inputs = np.frombuffer(b"".join(upload.inputs for upload in uploads), VERDICT_INPUT_DTYPE)
    certificate_ages = np.array([get_certificate_age(upload.combined_certificate) for upload in uploads])
    decisions = compute_decisions(inputs, certificate_ages, policy)
    names = np.select(
        [decisions.recommended, decisions.not_recommended], ["recommended", "not_recommended"], "unscreened"
    )
    ages = compute_ages(inputs, certificate_ages)
    verdicts = {}
    for index, upload in enumerate(uploads):
        card = FilmCard(
            CardFilm(0, upload.title, upload.year, upload.certificate, "", None, None, None, None),
            False,
            str(names[index]),
            int(ages[index]) if inputs["sufficient"][index] else None,
            get_known_levels(inputs["levels"][index].tolist()),
            inputs[index : index + 1],
            upload.combined_certificate,
            policy,
            FeedbackValues(),
        )
        verdicts[upload.pk] = _build_verdict(card, card)
    return verdicts


def _select_worst_row(access: AccessContext, rows: np.ndarray) -> int:
    if len(rows) == 1:
        return int(rows[0])
    level_sums = np.nansum(access.catalogue.decision_inputs["levels"][rows], axis=1)
    # An unscreened film's age is NaN, which sorts last.
    order = np.lexsort([-level_sums, -access.catalogue.get_ages(rows), access.allowed_mask[rows]])
    return int(rows[order[0]])


def _build_verdict(card: FilmCard, worst_card: FilmCard) -> TitleVerdict:
    brief, overview = worst_card.brief, card.overview
    label, css_class, reason = brief.label, brief.css_class, brief.reason
    if overview and overview.is_partly_allowed:
        label, css_class = "Some episodes", "not_recommended unsure"
        reason = f"{card.brief.reason} The strongest of the others: {reason}"
    elif overview and overview.episode_count > 1 and brief.name in ("recommended", "not_recommended"):
        reason = f"The strongest of its {overview.episode_count} episodes: {reason}"
    elif not overview and worst_card is not card:
        reason = f"Your {worst_card.film.edition or 'other'} copy: {reason}"
    return TitleVerdict(card, worst_card, label, css_class, reason)
