"""Render film cards and their parts.

This is Python and not a template, because a page has up to a hundred cards: as included templates, 36 took
most of a list page's time. All text passes through `escape`.
"""

import zlib
from collections.abc import Iterable
from functools import cache, lru_cache
from html import escape

from django.template import Context
from django.urls import reverse
from django.utils.safestring import SafeString

from classifiers.core.types import ContentCategory
from classifiers.levels.limits import ADULT_AGE
from recommender.access.context import AccessContext
from recommender.models import FeedbackMark, Profile
from recommender.queries.film_cards import MARK_LABELS, FilmCard
from recommender.queries.film_summaries import FilmSummary
from recommender.verdicts.certificate_text import format_certificate
from recommender.verdicts.explanation import CATEGORY_LABELS, get_level_label, is_over_limit, round_level
from recommender.verdicts.observations import format_count

TILE_COLOUR_COUNT = 8
PROFILE_COLOUR_STEP = 3
"""Coprime with the colour count, so that eight consecutive profiles differ."""
MAX_TILE_TITLE_LENGTH = 60
AGE_CLASSES = {ADULT_AGE: "adult", 13: "teen", 8: "older", 0: "young"}
"""The badge's CSS class from each age, in descending order."""


def get_tile_colour(title: str) -> int:
    """Return a stable palette index for the placeholder tile of `title`."""
    return zlib.crc32(title.encode()) % TILE_COLOUR_COUNT


def render_avatar(profile: Profile) -> SafeString:
    colour, initial = profile.pk * PROFILE_COLOUR_STEP % TILE_COLOUR_COUNT, escape(profile.name[:1].upper())
    return SafeString(
        f'<span class="avatar tile-{colour}" data-initial="{initial}" aria-hidden="true"></span>'
    )


def render_poster(card: FilmCard | FilmSummary) -> SafeString:
    if card.poster_id:
        url = _get_url_template("poster").format(card.poster_id)
        return SafeString(f'<img class="poster" src="{url}" alt="" loading="lazy">')
    title = card.film.title
    text = escape(title if len(title) <= MAX_TILE_TITLE_LENGTH else title[:MAX_TILE_TITLE_LENGTH] + "…")
    colour = get_tile_colour(title)
    return SafeString(
        f'<span class="poster tile tile-{colour}" data-title="{text}" aria-hidden="true"></span>'
    )


def render_age_badge(card: FilmCard | FilmSummary) -> SafeString:
    return _render_age(card.supported_age)


def render_meters(card: FilmCard | FilmSummary) -> SafeString:
    """Render the five levels as small bars, or nothing if none is known."""
    if not (levels := card.known_levels):
        return SafeString()
    limits = card.policy.applied_limits
    meters = [
        _render_meter(
            category,
            round_level(level),
            get_level_label(level),
            is_over_limit(level, getattr(limits, category)),
        )
        if (level := levels.get(category)) is not None
        else _render_meter(category, None, "unknown", False)
        for category in CATEGORY_LABELS
    ]
    return SafeString(f'<span class="meters">{"".join(meters)}</span>')


def render_cards(context: Context, cards: Iterable[FilmCard], id_prefix: str = "film") -> SafeString:
    """Render the items of a `.cards` list. Their mark buttons submit the page's `parts/marks_form.html`.

    `id_prefix` keeps the items' ids unique if a film is in several lists of one page.
    """
    access, query = context["access"], escape(context["context_query"])
    shows_owned = bool(context.get("shows_owned"))
    return SafeString("".join(_render_card(card, access, query, id_prefix, shows_owned) for card in cards))


def _render_card(card: FilmCard, access: AccessContext, query: str, id_prefix: str, shows_owned: bool) -> str:
    film = card.film
    url, title = _get_url_template("film").format(film.pk), escape(film.title)
    link = f'<a href="{url}{query}">{render_poster(card)}<h3>{title}</h3></a>'
    details = "" if access.is_child_view else _render_details(card, shows_owned)
    button = _render_mark_button(card, title, query) if access.viewing_profiles else ""
    return f'<li class="card" id="{escape(id_prefix)}-{film.pk}">{link}{details}{button}</li>'


def _render_details(card: FilmCard, shows_owned: bool) -> str:
    film, overview = card.film, card.overview
    facts = [str(film.year)] if film.year else []
    if film.series_title:
        number = f"S{film.season} E{film.episode}" if film.season is not None and film.episode else ""
        facts = [escape(film.series_title), number]
    if overview:
        allowed_count = f"{overview.allowed_count} of " * overview.is_partly_allowed
        facts.append(allowed_count + format_count(overview.episode_count, "episode"))
    if film.certificate:
        facts.append(f'<span class="certificate">{escape(format_certificate(film.certificate))}</span>')
    if film.edition:
        facts.append(f'<span class="tag">{escape(film.edition)}</span>')
    if shows_owned and card.is_owned:
        facts.append('<span class="tag">In library</span>')
    if card.feedback.stars:
        facts.append(f'<span class="stars">★ {card.feedback.stars:g}</span>')
    html = f'{render_age_badge(card)}<p class="facts">{" ".join(facts)}</p>{render_meters(card)}'
    if card.verdict_name != "recommended":
        brief = card.brief
        html += f'<p class="verdict {brief.css_class}">{brief.label}</p>'
        if brief.name == "not_recommended":
            return f'{html}<p class="why">{escape(brief.reason)}</p>'
    return f'{html}<p class="why">{escape(card.ranking_reason)}</p>' if card.ranking_reason else html


def _render_mark_button(card: FilmCard, title: str, query: str) -> str:
    """Render a toggle for the film's current mark, or else for the watchlist. `title` is escaped."""
    mark = card.feedback.mark or (FeedbackMark.SEEN if card.feedback.is_seen else "")
    label = MARK_LABELS[FeedbackMark(mark or FeedbackMark.WATCHLIST)]
    icon = "bookmark" if mark == FeedbackMark.WATCHLIST else "check" if mark else "plus"
    state = f'"true" name="unmark" value="{mark}"' if mark else '"false" name="mark" value="watchlist"'
    url = _get_url_template("opinion").format(card.film.pk)
    return (
        f'<button class="mark" form="marks" formaction="{url}{query}" aria-pressed={state} '
        f'title="{label}" aria-label="{label}: {title}"><i class="icon {icon}"></i></button>'
    )


@cache
def _render_age(age: int | None) -> SafeString:
    if age is None:
        return SafeString('<b class="age unknown">Age <span>unknown</span></b>')
    css_class = next(name for min_age, name in AGE_CLASSES.items() if age >= min_age)
    return SafeString(
        f'<b class="age {css_class}"><span class="unseen">Age </span>{age}{"+" * (age < ADULT_AGE)}</b>'
    )


@lru_cache(512)
def _render_meter(category: ContentCategory, level: int | None, label: str, is_over: bool) -> str:
    text = f"{CATEGORY_LABELS[category].capitalize()}: {label}{', over the limit' * is_over}"
    css_class = f"level-{'unknown' if level is None else level}{' over' * is_over}"
    return f'<span class="{css_class}" role="img" title="{text}"><i class="icon {category}"></i></span>'


@cache
def _get_url_template(route_name: str) -> str:
    """Return the path of a route that has one integer parameter, with `{}` in its position."""
    return reverse(route_name, args=[0]).replace("0", "{}")
