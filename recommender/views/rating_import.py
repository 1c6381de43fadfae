"""Upload a profile's rating export, and match the skipped rows by hand."""

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from classifiers.core.formatting import parse_positive_integer
from classifiers.ranking.rating_files import MAX_ROWS
from recommender.access.authentication import READ_METHODS, WRITE_METHODS, require_parent
from recommender.access.context import AccessContext
from recommender.importers.ratings import import_ratings, resolve_unmatched_rating
from recommender.library.titles import parse_film_name
from recommender.models import Profile, UnmatchedRating
from recommender.queries.film_cards import FilmCard, build_film_cards
from recommender.queries.ranking import find_title_candidates
from recommender.views.forms import RatingsForm, redirect_back

UNMATCHED_PAGE_SIZE = 10
CANDIDATE_COUNT = 3


@require_parent(READ_METHODS, WRITE_METHODS)
def upload_ratings(request: HttpRequest, access: AccessContext, profile_id: int) -> HttpResponse:
    profile = get_object_or_404(Profile, account=request.user, pk=profile_id)
    form = RatingsForm(request.POST, request.FILES) if request.method in WRITE_METHODS else RatingsForm()
    if form.is_valid():
        summary = import_ratings(form.cleaned_data["file"], profile)
        messages.success(request, f"{summary.format_lines()[0]}.")
        for note in summary.notes:
            messages.warning(request, note)
        return redirect("upload_ratings", profile.pk)
    paginator = Paginator(profile.unmatched_ratings.order_by("pk"), UNMATCHED_PAGE_SIZE)
    page = paginator.get_page(request.GET.get("page"))
    context = {
        "form": form,
        "profile": profile,
        "max_row_count": f"{MAX_ROWS:,}",
        "page": page,
        "items": [(entry, _build_candidate_cards(access, entry)) for entry in page],
    }
    return render(request, "profiles/ratings.html", context, status=400 if form.errors else 200)


@require_parent(WRITE_METHODS)
def submit_rating_match(request: HttpRequest, access: AccessContext, profile_id: int) -> HttpResponse:
    """Import the row `entry` as `film`, or dismiss it if there is no `film`. `dismiss_all` dismisses all."""
    profile = get_object_or_404(Profile, account=request.user, pk=profile_id)
    entries = profile.unmatched_ratings.all()
    if "dismiss_all" not in request.POST:
        entries = entries.filter(pk=parse_positive_integer(request.POST.get("entry", "")) or 0)
    if "film" not in request.POST:
        entries.delete()
    elif entry := entries.exclude(title="").first():
        film_id = parse_positive_integer(request.POST["film"]) or 0
        title = access.catalogue.metadata.titles[access.get_row_or_404(film_id)]
        if resolve_unmatched_rating(entry, film_id):
            messages.success(request, f"Imported {title} for {profile}.")
        else:
            messages.info(request, f"{profile} already has a rating or mark for {title}, which was kept.")
    else:
        messages.info(request, "That row is no longer on the list.")
    return redirect_back(request, reverse("upload_ratings", args=[profile.pk]))


def _build_candidate_cards(access: AccessContext, entry: UnmatchedRating) -> list[FilmCard]:
    if not entry.title:
        return []
    rows = find_title_candidates(
        access.catalogue, parse_film_name(entry.title).title, entry.year, CANDIDATE_COUNT
    )
    return build_film_cards(access, [row for row in rows if access.visible_mask[row]])
