"""Template tags and filters."""

from datetime import date, datetime
from functools import cache, lru_cache
from html import escape
from pathlib import PurePath
from typing import Any

from django import template
from django.template.base import FilterExpression, Parser, Token
from django.template.defaulttags import querystring
from django.templatetags.static import static
from django.urls import reverse
from django.utils import dateformat
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from classifiers.core.formatting import format_timestamp
from classifiers.core.types import Box, ContentCategory
from recommender.access.context import AccessContext
from recommender.queries.decisions import count_inbox_titles
from recommender.templatetags import cards
from recommender.verdicts.certificate_text import format_certificate
from recommender.verdicts.explanation import CATEGORY_LABELS

register = template.Library()
register.filter("format_timestamp", format_timestamp)
register.filter("format_certificate", format_certificate)
register.filter(count_inbox_titles)
register.filter(cards.render_age_badge)
register.filter(cards.render_avatar)
register.filter(cards.render_meters)
register.filter(cards.render_poster)
register.simple_tag(cards.render_cards, takes_context=True)

MAX_CACHED_QUERY_LENGTH = 1000
"""Cache keys include the query string, and the cache's size limit counts only values."""


class CachedFragmentNode(template.Node):
    """Renders the body of `{% cache_fragment %}` through the catalogue snapshot's cache."""

    def __init__(self, keys: list[FilterExpression], content: template.NodeList) -> None:
        self.keys = keys
        self.nodelist = content

    def render(self, context: template.Context) -> str:
        access: AccessContext = context["access"]
        if len(context["request"].META.get("QUERY_STRING", "")) > MAX_CACHED_QUERY_LENGTH:
            return self.nodelist.render(context)
        cache_key = (
            self,
            access.policy,
            access.locked,
            *(argument.resolve(context) for argument in self.keys),
        )
        return access.catalogue.cache.get_or_compute(cache_key, lambda: self.nodelist.render(context))


@register.tag
def cache_fragment(parser: Parser, token: Token) -> CachedFragmentNode:
    """Cache the enclosed fragment per catalogue snapshot, content policy, lock state and tag arguments.

    The fragment must not contain a CSRF token. Unlike with `{% cache %}`, the policy and lock state are
    always in the key, so a template cannot leak a fragment between profiles.
    """
    keys = [parser.compile_filter(argument) for argument in token.split_contents()[1:]]
    content = parser.parse(("endcache_fragment",))
    parser.delete_first_token()
    return CachedFragmentNode(keys, content)


@register.simple_tag(takes_context=True)
def build_page_query(context: template.RequestContext, number: int) -> str:
    """Return the current query string with the page parameter set to `number`."""
    parameters: dict[str, Any] = {context.get("parameter") or "page": number}
    return querystring(context, **parameters)


@register.simple_tag
def submit_in_place() -> SafeString:
    """Return the attributes of a form whose response updates the page without a reload. See site.js."""
    return SafeString(
        'hx-boost="true" hx-target="#main" hx-select="#main" hx-swap="outerMorph show:none" '
        'hx-select-oob="#toasts:innerHTML,#masthead:outerMorph" hx-push-url="false" hx-sync="body:queue all"'
    )


@register.simple_tag
def refresh_every(seconds: int) -> SafeString:
    """Return the attributes that make an element, which needs an id, reload itself from the current page."""
    return format_html('hx-get="" hx-trigger="every {}s" hx-swap="outerMorph" data-refresh', seconds)


@register.simple_tag(takes_context=True)
def render_navigation_link(
    context: template.RequestContext, route_name: str, label: str, query: str = "", count: int = 0
) -> SafeString:
    """Render a link to `route_name`, which is current on that page and on the pages below it."""
    url, path = get_route_url(route_name), context.request.path
    state = ' aria-current="page"' * (path == url or (url != "/" and path.startswith(url)))
    badge = f' <span class="count">{count:d}</span>' if count else ""
    return SafeString(f'<a href="{url}{escape(query)}"{state}>{escape(label)}{badge}</a>')


@register.simple_tag
@cache
def get_route_url(route_name: str) -> str:
    """Return the path of a route without parameters. It is cached, because every page has a dozen."""
    return reverse(route_name)


@register.simple_tag
@cache
def get_static_url(name: str) -> str:
    return static(name)


@register.simple_tag
@lru_cache(256)
def render_options(choices: tuple[str | tuple[object, str], ...], selected: object) -> SafeString:
    """Render the options of a select. A choice is a (value, label) pair, or a string that is both."""
    pairs = ((choice, choice) if isinstance(choice, str) else choice for choice in choices)
    return format_html_join(
        "",
        '<option value="{}"{}>{}</option>',
        ((value, " selected" * (value == selected), label) for value, label in pairs),
    )


@register.filter
def format_date(day: date | None) -> str:
    return dateformat.format(day, "j F Y") if day else ""


@register.filter
def format_time(moment: datetime | None) -> str:
    """Render `moment` in UTC. site.js converts it to the browser's time zone."""
    if moment is None:
        return ""
    text = dateformat.format(moment, r"j F Y \a\t H:i e")
    return format_html('<time datetime="{}">{}</time>', moment.isoformat(timespec="seconds"), text)


@register.filter
def format_number(number: int) -> str:
    return f"{number:,}"


@register.filter
def format_file_name(path: object) -> str:
    return PurePath(str(path)).name


@register.filter
def get_category_label(category: str) -> str:
    return CATEGORY_LABELS[ContentCategory(category)]


@register.filter
def format_svg_rectangle(box: Box) -> dict[str, str]:
    """Convert `box`, in fractions of the frame, to the attributes of an SVG `rect`."""
    left, top, right, bottom = box
    sides = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    return {name: f"{fraction:.1%}" for name, fraction in sides.items()}


@register.filter
def format_score_name(name: str) -> str:
    return name.replace("_", "-").capitalize()
