"""Build a checklist's report, and the suggestions for its unresolved entries."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from django.utils.text import capfirst

from classifiers.core.formatting import make_search_key
from classifiers.core.types import ContentCategory
from classifiers.levels.limits import get_age_limits
from recommender.access.context import AccessContext
from recommender.library.labels import find_edition_markers, get_edition_key
from recommender.library.title_lists import parse_listed_title
from recommender.library.titles import format_film_name
from recommender.models import Checklist, ChecklistEntry, Film, UploadedTitle
from recommender.queries.film_cards import CardFilm, FilmCard, build_film_cards
from recommender.queries.ranking import find_title_candidates
from recommender.queries.title_verdicts import TitleVerdict, build_title_verdicts, build_upload_verdicts
from recommender.verdicts.certificate_text import format_certificate
from recommender.verdicts.decision import ContentPolicy, get_strictest_policy
from recommender.verdicts.explanation import CATEGORY_LABELS, get_level_label

MAX_NEAR_MATCH_COUNT = 4
UNSURE_CLASS = "not_recommended unsure"
REPORT_COLUMNS = (
    *(
        "Number",
        "Listed as",
        "Title",
        "Year",
        "IMDb id",
        "Certificate",
        "From age",
        "For",
        "Verdict",
        "Reason",
    ),
    *(label.capitalize() for label in CATEGORY_LABELS.values()),
    *("Source", "Notes"),
)


class ReportLine(NamedTuple):
    entry: ChecklistEntry
    label: str
    css_class: str
    reason: str
    verdict: TitleVerdict | None = None
    """None if the entry is unresolved, or its upload has not been screened."""
    is_pending: bool = False

    @property
    def name(self) -> str:
        film = self.verdict.card.film if self.verdict else None
        return format_film_name(film.title, film.year) if film else str(self.entry.upload or self.entry.text)

    @property
    def is_renamed(self) -> bool:
        """Whether the listed text is more than the matched title, with or without its year."""
        title = self.verdict.card.film.title if self.verdict else self.name
        return make_search_key(self.entry.text) not in (make_search_key(title), make_search_key(self.name))

    @property
    def source(self) -> str:
        if self.entry.upload_id:
            return "Uploaded subtitles"
        return "" if not self.verdict else "Library" if self.verdict.worst_card.is_owned else "Catalogue"


def build_checklist_context(access: AccessContext, checklist: Checklist) -> AccessContext:
    """Return an unlocked context with the checklist's limits. It never uses the `paper` rule set."""
    profile = checklist.profile
    policy = profile.policy if profile else ContentPolicy(get_age_limits(checklist.age))
    return replace(
        access, policy=get_strictest_policy([policy]), viewing_profiles=(profile,) if profile else ()
    )


def format_audience(checklist: Checklist) -> str:
    return checklist.profile.name if checklist.profile else f"age {checklist.age}"


def build_report_lines(access: AccessContext, checklist: Checklist, upload_version: str) -> list[ReportLine]:
    """Return a line for each entry. An upload whose version is not `upload_version` is pending."""
    context = build_checklist_context(access, checklist)
    entries = list(checklist.entries.select_related("upload").defer("upload__content"))
    rows = context.catalogue.metadata.find_rows(entry.film_id for entry in entries if entry.film_id)
    film_verdicts = build_title_verdicts(context, rows[rows >= 0].tolist(), includes_copies=True)
    uploads = [entry.upload for entry in entries if entry.upload]
    screened_uploads = [upload for upload in uploads if upload.screened_version == upload_version]
    upload_verdicts = build_upload_verdicts(screened_uploads, context.policy) if screened_uploads else {}
    return [
        _build_upload_line(entry, entry.upload, upload_verdicts.get(entry.upload.pk))
        if entry.upload
        else _build_film_line(entry, film_verdicts.get(entry.film_id or 0))
        for entry in entries
    ]


def _build_film_line(entry: ChecklistEntry, verdict: TitleVerdict | None) -> ReportLine:
    if verdict is None and entry.candidate_ids and not entry.is_skipped:
        return ReportLine(
            entry, "Which film?", "unscreened", "Not checked: it is not certain which film this is."
        )
    if verdict is None:
        return ReportLine(entry, "Not found", "unscreened", "Not checked: Matinee does not know this title.")
    if _is_other_edition(entry.text, verdict.card.film):
        verdict = verdict.remove_age()
        if verdict.css_class in ("recommended", "allowed"):
            reason = "Only another edition is known, and the listed one may be stronger."
            return ReportLine(entry, "Not sure enough", UNSURE_CLASS, reason, verdict)
    return ReportLine(entry, verdict.label, verdict.css_class, verdict.reason, verdict)


def _is_other_edition(text: str, film: CardFilm) -> bool:
    """Return whether the listed `text` names an edition that `film` is not."""
    markers = Counter(find_edition_markers(text.lower())) - Counter(find_edition_markers(film.title.lower()))
    del markers["rated"]  # On its own, it introduces a certificate.
    return bool(markers) and not get_edition_key(" ".join(markers)) <= get_edition_key(film.edition)


def _build_upload_line(
    entry: ChecklistEntry, upload: UploadedTitle, verdict: TitleVerdict | None
) -> ReportLine:
    if verdict is None:
        reason = "Its subtitles are being screened." if upload.attempt_count else "Its subtitles are waiting."
        return ReportLine(entry, "Not screened yet", "unscreened", reason, is_pending=True)
    problems = [problem.removeprefix(f"{upload.file_name}: ").rstrip(".") for problem in upload.problems]
    problem_text = " ".join(f"{capfirst(problem)}." for problem in problems)
    if verdict.card.verdict_name == "unscreened":
        return ReportLine(
            entry, "Could not be screened", "unscreened", problem_text or verdict.reason, verdict
        )
    reason = f"{problem_text} From the little that is known: {verdict.reason}" if problems else verdict.reason
    return ReportLine(entry, verdict.label, verdict.css_class, reason, verdict)


def count_labels(lines: Sequence[ReportLine]) -> list[tuple[str, str, int]]:
    """Return (label, CSS class, line count) for each label, the most frequent first."""
    counts = Counter((line.label, line.css_class) for line in lines)
    return [(label, css_class, count) for (label, css_class), count in counts.most_common()]


def iterate_csv_rows(checklist: Checklist, lines: Sequence[ReportLine]) -> Iterator[dict[str, object]]:
    """Yield the `REPORT_COLUMNS` of each of `lines`. An unknown value is absent or None."""
    film_ids = [line.entry.film_id for line in lines if line.entry.film_id]
    imdb_ids = dict(Film.objects.filter(pk__in=film_ids).values_list("pk", "imdb_id"))
    for number, line in enumerate(lines, 1):
        row: dict[str, object] = {
            "Number": number,
            "Listed as": line.entry.text,
            "Title": line.name,
            "For": format_audience(checklist),
            "Verdict": line.label,
            "Reason": line.reason,
            "Source": line.source,
            "Notes": line.entry.note,
        }
        if line.verdict:
            film, worst_card = line.verdict.card.film, line.verdict.worst_card
            row |= {
                "Title": film.title,
                "Year": film.year,
                "IMDb id": imdb_ids.get(film.pk),
                "Certificate": format_certificate(worst_card.certificate),
                "From age": worst_card.supported_age,
            }
            row |= {
                CATEGORY_LABELS[category].capitalize(): get_level_label(worst_card.known_levels[category])
                for category in ContentCategory
                if category in worst_card.known_levels
            }
        yield row


def build_suggestions(access: AccessContext, entries: Sequence[ChecklistEntry]) -> list[list[FilmCard]]:
    """Return, for each of `entries`, the cards of its namesakes, or else of its near matches."""
    catalogue, metadata = access.catalogue, access.catalogue.metadata

    def list_rows(entry: ChecklistEntry) -> list[int]:
        rows = [row for row in metadata.find_rows(entry.candidate_ids).tolist() if row >= 0]
        name = parse_listed_title(entry.text).names[-1]
        return rows or find_title_candidates(catalogue, name.title, name.year, MAX_NEAR_MATCH_COUNT)

    rows_by_entry = list(map(list_rows, entries))
    all_rows = list({row for rows in rows_by_entry for row in rows})
    cards = {card.film.pk: card for card in build_film_cards(access, all_rows)}
    return [[cards[pk] for pk in metadata.ids[rows].tolist() if pk in cards] for rows in rows_by_entry]
