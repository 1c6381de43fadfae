"""The JSON API. A token acts as one profile, and has that profile's access.

The OpenAPI document publishes the schemas' class names and the routes' docstrings.
"""

import json
import re
from collections.abc import Callable
from datetime import date
from functools import wraps
from typing import Any, Self, cast, get_type_hints

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse
from ninja import Field, NinjaAPI, Query, Schema, Swagger
from ninja.errors import HttpError, ValidationError
from ninja.security import HttpBearer
from pydantic import BaseModel, ConfigDict, create_model, field_validator, model_validator

from classifiers.core.types import ContentCategory, ReviewStatus
from recommender.access.authentication import CONTEXT_QUERY_PARAMS, build_request_context
from recommender.access.context import AccessContext, build_visitor_context
from recommender.models import FeedbackMark, FilmType, FindingRecord, Profile, Thumbnail, Token
from recommender.models.jobs import fetch_instances
from recommender.moderation import review_findings
from recommender.queries.film_lists import FilmFilters, FilmList, FilmListQuery, SortOrder, find_similar_rows
from recommender.queries.film_summaries import FilmSummary, build_film_summaries, get_film_summary
from recommender.queries.findings import annotate_finding_sources, get_open_findings
from recommender.services.ratings import save_mark, save_rating
from recommender.verdicts.serialization import VerdictFields, serialize_episode_fields, serialize_verdict


class Paging(Schema):
    limit: int = Field(20, ge=1, le=200)
    offset: int = Field(0, ge=0, le=10**9)

    @property
    def window(self) -> slice:
        return slice(self.offset, self.offset + self.limit)


# These use pydantic's BaseModel. Ninja's Schema is slower: it reads each field through a Python getter to
# support ORM objects.
VerdictOut: Any = create_model("VerdictOut", **get_type_hints(VerdictFields))


class FilmOut(VerdictOut):
    id: int
    title: str
    year: int | None
    imdb_id: str | None
    type: FilmType
    series: str | None = Field(description="The title of an episode's series")
    series_id: int | None
    season: int | None = Field(description="0 for a special")
    episode: int | None
    last_episode: int | None = Field(description="Greater than `episode` for a multi-episode file")
    air_date: date | None = Field(description="The date in the name of an episode that has no number")
    episode_count: int | None = Field(
        description="A series' episodes; for a visitor or a locked profile, the visible ones"
    )
    allowed_episode_count: int | None = Field(
        description="Those that the profile may watch. A series' verdict and levels are the harshest one's"
    )
    genres: list[str]
    genres_estimated: bool = Field(description="Whether the genres were estimated from the film's files")
    certificate: str | None
    plot: str
    owned: bool
    poster: str | None
    stars: float | None
    mark: FeedbackMark | None
    because: str | None = Field(description="The reason for the film's rank")


class Films(BaseModel):
    count: int
    films: list[FilmOut]


class RequestBody(BaseModel):
    """Rejects a JSON body that has an unknown field or no field, which would otherwise be ignored."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="after")
    def require_any_field(self) -> Self:
        if not self.model_fields_set:
            raise ValueError(f"the body needs at least one of: {', '.join(type(self).model_fields)}")
        return self


class OpinionIn(RequestBody):
    """An omitted field is unchanged; null clears it. At least one field is required."""

    stars: float | None = Field(None, ge=0.5, le=5, multiple_of=0.5)
    mark: FeedbackMark | None = None

    @field_validator("stars", mode="before")
    @classmethod
    def reject_boolean(cls, value: object) -> object:
        """Reject booleans, because pydantic would coerce `true` to one star."""
        if isinstance(value, bool):
            raise ValueError("stars must be a number or null")
        return value


class FlagOut(Schema):
    id: int
    film_id: int
    source: str = Field(validation_alias="source_type")
    axis: ContentCategory = Field(validation_alias="category")
    label: str
    labels: list[str]
    score: float
    start: float | None
    end: float | None
    text: str
    context: list[str]
    lines: list[tuple[float, str]]
    boxes: list[list[float]]
    ruling: ReviewStatus = Field(validation_alias="review_status")
    decisive: bool


class Flags(Schema):
    count: int
    flags: list[FlagOut]


class RulingIn(RequestBody):
    ruling: ReviewStatus
    was: ReviewStatus = Field(
        ReviewStatus.OPEN, description="The expected current ruling. A mismatch returns 409"
    )


def serialize_film_summary(summary: FilmSummary) -> dict[str, object]:
    """Return the fields of `FilmOut` for `summary`."""
    film, feedback = summary.film, summary.feedback
    return {
        **serialize_verdict(summary.assessment, summary.verdict, summary.is_locked),
        "id": film.pk,
        "title": film.title,
        "year": film.year,
        "imdb_id": film.imdb_id or film.external_ids.get("imdb"),
        **serialize_episode_fields(
            film.type, film.series.title if film.series else None, film.episode_number
        ),
        "series_id": film.series_id,
        "episode_count": summary.overview and summary.overview.episode_count,
        "allowed_episode_count": summary.overview and summary.overview.allowed_count,
        "genres": summary.genres.names,
        "genres_estimated": summary.genres.estimated,
        "certificate": film.certificate or None,
        "plot": film.plot,
        "owned": film.owned,
        "poster": summary.poster_id and reverse("api:get_film_poster", args=[film.pk]),
        "stars": feedback and feedback.stars,
        "mark": (feedback and feedback.mark) or None,
        "because": summary.ranking_reason or None,
    }


PUBLISHED_SCHEMA_NAMES: dict[type, str] = {
    ContentCategory: "Axis",
    ReviewStatus: "Ruling",
    FeedbackMark: "Mark",
    SortOrder: "Order",
    FilmFilters: "Filters",
}
"""OpenAPI component names of the classes that are defined outside the API. Generated clients use them."""

TOKEN_PROFILE_SQL = """
    JOIN recommender_token token ON token.profile_id = profile.id
    JOIN auth_user account ON account.id = profile.account_id
    WHERE token.digest = %s AND account.is_active
"""


class ProfileToken(HttpBearer):
    """Authenticates by bearer token and ignores cookies. A request with no token has a visitor's access."""

    def __call__(self, request: HttpRequest) -> AccessContext | None:
        if self.header in request.headers:
            return super().__call__(request)
        return None if settings.REQUIRE_SIGN_IN else build_visitor_context()

    def authenticate(self, request: HttpRequest, token: str) -> AccessContext | None:
        profile = next(iter(fetch_instances(Profile, TOKEN_PROFILE_SQL, Token.hash_secret(token))), None)
        return build_request_context(profile, request.GET) if profile else None


class MatineeAPI(NinjaAPI):
    """Publishes the classes of `PUBLISHED_SCHEMA_NAMES` under their stable OpenAPI names."""

    def get_openapi_schema(self, **options: Any) -> Any:
        document = json.dumps(super().get_openapi_schema(**options))
        for schema_class, published_name in PUBLISHED_SCHEMA_NAMES.items():
            # Matches a component's key, its title and the end of each `$ref` to it.
            document = re.sub(rf'(?<=["/]){schema_class.__name__}(?=")', published_name, document)
        return json.loads(document)


def _pin_operation(published_name: str) -> dict[str, Any]:
    """Return a route's operation id and summary, which Ninja would derive from its module and function."""
    return {"operation_id": f"recommender_api_routes_{published_name}", "summary": published_name.title()}


api = MatineeAPI(
    title="Matinee",
    version="1",
    urls_namespace="api",
    auth=ProfileToken(),
    docs=Swagger(settings={"validatorUrl": None}),
    description=(
        "Send `Authorization: Bearer TOKEN`, with a token made on a profile's page. Any route takes "
        "`as=` (a preset or profile id; unlocked profiles only) or `with=` (profile ids, to watch together). "
        "An unknown query parameter or JSON field is rejected with 422. An unknown value is null, and a "
        "topic that is not listed is unknown, not absent. For a locked profile or a visitor, `explanations` "
        "and `topics` omit lines, times, counts and tags."
    ),
)


def _reject_unknown_parameters(view: Callable[..., Any]) -> Callable[..., Any]:
    """Reject unknown query parameters. Ninja ignores them, so a misspelled filter would return every film."""

    @wraps(view)
    def check_parameters(request: HttpRequest, **arguments: Any) -> Any:
        known_names = set(CONTEXT_QUERY_PARAMS)
        for name, value in arguments.items():
            known_names.update(type(value).model_fields if isinstance(value, Schema) else [name])
        error = {"type": "extra_forbidden", "msg": "Unknown query parameter"}
        if errors := [error | {"loc": ["query", name]} for name in request.GET if name not in known_names]:
            raise ValidationError(errors)
        return view(request, **arguments)

    return check_parameters


api.add_decorator(_reject_unknown_parameters)


@api.get("/films", response=Films, tags=["films"], **_pin_operation("films"))
def list_films(request: HttpRequest, filters: Query[FilmFilters], paging: Query[Paging]) -> dict[str, Any]:
    """List every film that is visible to the profile."""
    return _serialize_film_list(request, filters, paging, FilmList.ALL)


@api.get("/films/{int:film_id}", response=FilmOut, tags=["films"], **_pin_operation("film"))
def get_film(request: HttpRequest, film_id: int) -> dict[str, Any]:
    return serialize_film_summary(get_film_summary(_get_access_context(request), film_id))


@api.get("/films/{int:film_id}/verdict", response=VerdictOut, tags=["films"], **_pin_operation("verdict"))
def get_film_verdict(request: HttpRequest, film_id: int) -> dict[str, Any]:
    return serialize_film_summary(get_film_summary(_get_access_context(request), film_id))


@api.get("/films/{int:film_id}/poster", tags=["films"], **_pin_operation("poster"))
def get_film_poster(request: HttpRequest, film_id: int) -> HttpResponse:
    """Return the film's poster as a JPEG."""
    summary = get_film_summary(_get_access_context(request), film_id)
    return HttpResponse(get_object_or_404(Thumbnail, pk=summary.poster_id).jpeg, content_type="image/jpeg")


@api.get(
    "/films/{int:film_id}/similar", response=Films, tags=["recommendations"], **_pin_operation("similar")
)
def list_similar_films(
    request: HttpRequest, film_id: int, paging: Query[Paging], owned: bool = False
) -> dict[str, Any]:
    access = _get_access_context(request)
    rows = find_similar_rows(access, access.get_row_or_404(film_id), paging.window.stop, owned)
    return {
        "count": len(rows),
        "films": [
            serialize_film_summary(summary) for summary in build_film_summaries(access, rows[paging.window])
        ],
    }


@api.get("/recommendations", response=Films, tags=["recommendations"], **_pin_operation("recommendations"))
def list_recommendations(
    request: HttpRequest, filters: Query[FilmFilters], paging: Query[Paging]
) -> dict[str, Any]:
    """List the films within the limits in ranking order, except those rated, seen or marked as unwanted."""
    return _serialize_film_list(request, filters, paging, FilmList.RECOMMENDED)


@api.get("/ratings", response=Films, tags=["ratings"], **_pin_operation("ratings"))
def list_rated_films(
    request: HttpRequest, filters: Query[FilmFilters], paging: Query[Paging]
) -> dict[str, Any]:
    """List the films that the profile has rated or marked as seen."""
    return _serialize_film_list(request, filters, paging, FilmList.SEEN)


@api.get("/watchlist", response=Films, tags=["ratings"], **_pin_operation("watchlist"))
def list_watchlist_films(
    request: HttpRequest, filters: Query[FilmFilters], paging: Query[Paging]
) -> dict[str, Any]:
    return _serialize_film_list(request, filters, paging, FilmList.WATCHLIST)


@api.put("/ratings/{int:film_id}", response=FilmOut, tags=["ratings"], **_pin_operation("rate"))
def update_feedback(request: HttpRequest, film_id: int, opinion: OpinionIn) -> dict[str, Any]:
    access = _get_access_context(request)
    if access.profile is None:
        raise HttpError(401, "Rating a film takes a token.")
    access.get_row_or_404(film_id)
    with transaction.atomic():
        if "stars" in opinion.model_fields_set:
            save_rating(access.profile, film_id, opinion.stars)
        if "mark" in opinion.model_fields_set:
            save_mark(access.profile, film_id, opinion.mark or "")
    return serialize_film_summary(get_film_summary(access, film_id))


@api.get("/flags", response=Flags, tags=["flags"], **_pin_operation("flags"))
def list_flags(request: HttpRequest, paging: Query[Paging], film_id: int | None = None) -> dict[str, Any]:
    """List one film's flags (unlocked profiles), or with no `film_id` the review queue (admins)."""
    access = _get_access_context(request)
    if not access.is_parent:
        raise HttpError(403, "Flags are for profiles that are not locked.")
    if film_id is None and not access.is_admin:
        raise HttpError(403, "Only an admin may read the review queue. Pass film_id for one film's flags.")
    findings = (
        get_open_findings() if film_id is None else FindingRecord.objects.filter(source__film__pk=film_id)
    )
    return {"count": findings.count(), "flags": annotate_finding_sources(findings)[paging.window]}


@api.put("/flags/{int:flag_id}", response=FlagOut, tags=["flags"], **_pin_operation("rule"))
def update_flag_status(request: HttpRequest, flag_id: int, change: RulingIn) -> FindingRecord:
    """Confirm, dismiss or reopen a flag. Requires an admin's unlocked profile with no limits."""
    access = _get_access_context(request)
    if not (access.is_admin and access.profile):
        raise HttpError(403, "Only an admin may rule on a flag.")
    finding = get_object_or_404(annotate_finding_sources(FindingRecord.objects.all()), pk=flag_id)
    if not review_findings({finding.pk: change.was}, change.ruling, cast(User, access.profile.account)).done:
        raise HttpError(409, f"The flag is not {change.was} any more.")
    finding.review_status = change.ruling
    return finding


def _get_access_context(request: HttpRequest) -> AccessContext:
    return vars(request)["auth"]


def _serialize_film_list(
    request: HttpRequest, filters: FilmFilters, paging: Paging, film_list: FilmList
) -> dict[str, Any]:
    access = _get_access_context(request)
    list_query = FilmListQuery(access, filters)
    all_rows = list_query.get_sorted_rows(film_list)
    rows = all_rows[paging.window].tolist()
    reasons = list_query.get_ranking_reasons(rows) if film_list == FilmList.RECOMMENDED else None
    return {
        "count": len(all_rows),
        "films": [serialize_film_summary(summary) for summary in build_film_summaries(access, rows, reasons)],
    }
