"""A viewer's feedback on a film: ratings, marks and reports."""

from typing import NamedTuple, cast

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from classifiers.core.errors import MatineeError
from recommender.access.authentication import WRITE_METHODS, require_profile
from recommender.access.context import AccessContext
from recommender.models import FeedbackMark, Profile
from recommender.queries.film_cards import MARK_LABELS, FeedbackValues, fetch_viewer_feedback
from recommender.queries.film_summaries import get_film_summary
from recommender.services.ratings import MAX_REPORT_LENGTH, STAR_VALUES, create_report, save_mark, save_rating
from recommender.views.forms import redirect_back, render_bad_request

STARS_BY_TEXT = {"": None} | {f"{stars:g}": stars for stars in STAR_VALUES}
MARK_MESSAGES = {
    FeedbackMark.WATCHLIST: ("is on the watchlist", "is off the watchlist"),
    FeedbackMark.SEEN: ("is marked as seen", "is no longer marked as seen"),
    FeedbackMark.NOT_INTERESTED: ("will not be suggested", "can be suggested again"),
}
"""For each mark, the confirmations of setting it and of clearing it."""


class StarButton(NamedTuple):
    """One of the five stars. Repeated presses give its whole value, then half a star less, then no rating."""

    value: str
    fill: str
    """The CSS class: full, half or empty."""


def render_mark_buttons(feedback: FeedbackValues, opinion_url: str) -> dict[str, SafeString]:
    """Return a toggle button for each mark, which submits the page's `parts/marks_form.html`."""
    buttons = {}
    for mark, label in MARK_LABELS.items():
        is_set = feedback.is_seen if mark == FeedbackMark.SEEN else feedback.mark == mark
        buttons[mark.value] = format_html(
            '<button form="marks" formaction="{}" name="{}" value="{}" aria-pressed="{}">{}</button>',
            opinion_url,
            "unmark" if is_set else "mark",
            mark.value,
            "true" if is_set else "false",
            label,
        )
    return buttons


def build_star_buttons(stars: float | None) -> list[StarButton]:
    buttons = []
    for number in range(1, 6):
        filled = (stars or 0) - number + 1
        value = {1.0: f"{number - 0.5:g}", 0.5: ""}.get(filled, str(number))
        buttons.append(StarButton(value, "full" if filled >= 1 else "half" if filled > 0 else "empty"))
    return buttons


@require_profile(WRITE_METHODS)
def submit_feedback(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    """Save `stars`, set `mark` or clear `unmark`, for the profiles that the page shows."""
    title = access.catalogue.metadata.titles[access.get_row_or_404(film_id)]
    stars, mark, cleared_mark = (request.POST.get(name) for name in ("stars", "mark", "unmark"))
    if (
        stars not in (None, *STARS_BY_TEXT)
        or not {mark, cleared_mark} <= {None, *FeedbackMark}
        or stars is mark is cleared_mark is None
    ):
        return render_bad_request(request, f"Give stars from 0.5 to 5, or a mark: {', '.join(FeedbackMark)}.")
    if not access.viewing_profiles or (stars is not None and access.is_group):
        return render_bad_request(request, "This was not saved: choose one profile first.")
    if request.POST.get("viewers", access.viewer_key) != access.viewer_key:
        message = "This was not saved, because somebody else is watching now. Reload the page."
        return render(request, "error.html", {"message": message}, status=409)
    confirmation = _save_feedback(access, film_id, stars, mark, cleared_mark)
    if confirmation:
        messages.success(
            request, f"{title} {confirmation}{access.view_as_name and ' for '}{access.view_as_name}."
        )
    return redirect_back(request, reverse("film", args=[film_id]))


@transaction.atomic
def _save_feedback(
    access: AccessContext, film_id: int, stars: str | None, mark: str | None, cleared_mark: str | None
) -> str:
    """Apply the validated fields, and return the confirmation of a change of mark, if there is one."""
    previous = fetch_viewer_feedback(access, [film_id]).get(film_id)
    # A rated film counts as seen, so it leaves that list only without its rating.
    removed_stars = previous.stars if previous and cleared_mark == FeedbackMark.SEEN else None
    for profile in access.viewing_profiles:
        if stars is not None or removed_stars:
            save_rating(profile, film_id, STARS_BY_TEXT[stars or ""])
        if cleared_mark:
            profile.feedback_entries.filter(film=film_id, mark=cleared_mark).update(mark="")
        if mark:
            save_mark(profile, film_id, mark)
    if mark:
        return MARK_MESSAGES[FeedbackMark(mark)][0]
    if cleared_mark:
        rating_note = f", or rated {removed_stars:g} stars" if removed_stars else ""
        return MARK_MESSAGES[FeedbackMark(cleared_mark)][1] + rating_note
    return ""


@require_profile(WRITE_METHODS)
def submit_report(request: HttpRequest, access: AccessContext, film_id: int) -> HttpResponse:
    summary = get_film_summary(access, film_id)
    text = request.POST.get("text", "").replace("\0", "").strip()
    if not 0 < len(text) <= MAX_REPORT_LENGTH:
        return render_bad_request(request, f"Say what is wrong, in up to {MAX_REPORT_LENGTH} characters.")
    displayed_verdict = f"{summary.verdict.label} for {access.view_as_name or access.profile}"
    try:
        create_report(cast(Profile, access.profile), film_id, displayed_verdict, text)
    except MatineeError as error:
        return render_bad_request(request, str(error))
    messages.success(request, "Thank you. An admin will look at it.")
    return redirect_back(request, summary.film.get_absolute_url())
