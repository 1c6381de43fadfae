"""Synchronise one server: narrow each linked user's view, restrict the user, widen the view, and verify it.

Nothing is widened after an error, so a failed sync never reveals a title that the profile may not watch.
"""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from django.conf import settings
from django.db import IntegrityError
from django.utils import timezone
from filelock import FileLock, Timeout

from classifiers.core.errors import MatineeError
from recommender.access.context import build_profile_context
from recommender.catalogue.snapshot import get_catalogue_snapshot
from recommender.library.titles import replace_unprintable_characters
from recommender.models import Connection, ProfileLink, ServerKind
from recommender.paths import SYNC_LOCK_NAME, create_private_directory
from recommender.servers import readback
from recommender.servers.http import ServerUnavailableError
from recommender.servers.interface import (
    BLOCK_SUFFIX,
    ItemType,
    LibraryListing,
    MediaServer,
    RemoteUser,
    TagChange,
)
from recommender.servers.jellyfin import JellyfinServer
from recommender.servers.matching import get_allowed_film_ids
from recommender.servers.planning import MatchedLibrary, TagPlan, Visibility
from recommender.servers.plex import PlexServer

SERVER_CLASSES: dict[str, type[JellyfinServer | PlexServer]] = {
    ServerKind.JELLYFIN: JellyfinServer,
    ServerKind.PLEX: PlexServer,
}
WIDENING_SECONDS = 20.0
"""A pass then ends, so that the next one applies newer removals before the remaining additions."""
DENIAL_CHECK_SECONDS = 1.0
POSTER_SECONDS = 1.0
LOCK_TIMEOUT_SECONDS = 90.0
MAX_LISTED_TITLES = 100
MAX_LISTED_ERRORS = 3


class SyncBusyError(MatineeError):
    """Another process holds the connection's lock."""


@dataclass
class Verification:
    """A user's actual view, compared with the expected one. The lists have names, and are truncated."""

    visible_count: int = 0
    leak_count: int = 0
    leaks: list[str] = field(default_factory=list)
    """What the user sees, but should not."""
    hidden_count: int = 0
    hidden: list[str] = field(default_factory=list)
    """What the profile may watch, but the user does not see, with the reason."""


@dataclass
class SyncResult:
    changes: list[TagChange] = field(default_factory=list)
    """Those that were applied, or that a dry run would apply."""
    restricted_links: list[ProfileLink] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_more_changes: bool = False
    has_more_posters: bool = False


@contextmanager
def open_server(connection: Connection) -> Iterator[MediaServer]:
    """Yield a client, after checking that the address still belongs to the server that was connected."""
    with SERVER_CLASSES[connection.kind](connection.address, connection.decrypt_key()) as server:
        if server.fetch_identity()[0] != connection.server_id:
            raise ServerUnavailableError(
                f"Another {server.http.product} server now has the address {connection.address}. Correct the "
                "address, or remove this connection and add the new server."
            )
        yield server


@contextmanager
def lock_connection(connection: Connection, timeout: float = LOCK_TIMEOUT_SECONDS) -> Iterator[None]:
    """Exclude other writers to the server. Raises `SyncBusyError` after `timeout` seconds."""
    lock_name = SYNC_LOCK_NAME.format(connection_id=connection.pk)
    lock = FileLock(create_private_directory(settings.DATA_DIR) / lock_name)
    try:
        acquired_lock = lock.acquire(timeout)
    except Timeout:
        raise SyncBusyError(f"{connection} is being synced. Try again in a minute.") from None
    with acquired_lock:
        yield


def sync_connection(
    connection: Connection,
    dry_run: bool = False,
    widening_seconds: float = WIDENING_SECONDS,
    poster_seconds: float = POSTER_SECONDS,
    lock_timeout: float = LOCK_TIMEOUT_SECONDS,
) -> SyncResult:
    """Run one pass, and store its outcome unless `dry_run` is set. Errors are returned, not raised.

    Raises `SyncBusyError` if another pass does not end within `lock_timeout` seconds.
    """
    result = SyncResult()
    with lock_connection(connection, lock_timeout):
        try:
            with open_server(connection) as server:
                _SyncPass(connection, server, result, dry_run).run_steps(widening_seconds, poster_seconds)
        except MatineeError as error:
            result.errors.append(str(error))
        except IntegrityError:
            result.errors.append("A film or a link was deleted during the sync, which will be repeated.")
        result.errors = list(map(replace_unprintable_characters, result.errors))
        if not dry_run:
            _store_outcome(connection, result)
    return result


def _store_outcome(connection: Connection, result: SyncResult) -> None:
    messages = result.errors[-MAX_LISTED_ERRORS:]
    if omitted_count := len(result.errors) - len(messages):
        messages.append(f"There were {omitted_count} more errors.")
    fields: dict[str, object] = {"attempted_at": timezone.now(), "error": " ".join(messages)}
    if not result.errors:
        fields["synced_at"] = timezone.now()
    if result.notes or not result.errors:
        fields["notes"] = result.notes
    Connection.objects.filter(pk=connection.pk).update(**fields)


def find_linked_user(users: Sequence[RemoteUser], link: ProfileLink) -> RemoteUser:
    for user in users:
        if user.id == link.user_id:
            return user
    raise MatineeError(
        f"{link.connection} no longer has the user {link.user_name}. Link {link.profile} again."
    )


def format_names(names: Sequence[str]) -> list[str]:
    return [replace_unprintable_characters(name) for name in sorted(names)[:MAX_LISTED_TITLES]]


def _fetch_listing(server: MediaServer) -> LibraryListing:
    """List the library, and load the verdicts into the snapshot's cache while the server is busy."""
    pool = ThreadPoolExecutor(1)
    listing = pool.submit(server.list_items)
    pool.shutdown(wait=False)
    get_catalogue_snapshot()
    return listing.result()


class _SyncPass:
    def __init__(
        self, connection: Connection, server: MediaServer, result: SyncResult, dry_run: bool
    ) -> None:
        self.connection, self.server, self.result, self.dry_run = connection, server, result, dry_run
        listing, product = _fetch_listing(server), server.http.product
        self.library = MatchedLibrary(listing.items, server.can_block_episodes)
        self.is_listing_usable = listing.is_complete and bool(listing.items)
        self.may_widen = self.is_listing_usable
        if not listing.is_complete:
            result.errors.append(f"{product} listed only part of its library, so nothing was added.")
        elif not listing.items:
            result.errors.append(f"{product} listed no films or episodes. Check its libraries.")
        result.notes = list(map(replace_unprintable_characters, self.library.describe_matching(product)))

    def run_steps(self, widening_seconds: float, poster_seconds: float) -> None:
        if not self.dry_run:
            readback.import_certificates(self.library)
        links = list(self.connection.links.select_related("profile"))
        allowed_ids = self._list_allowed_ids()
        visibilities = {
            link: self.library.compute_visibility(build_profile_context(link.profile))
            for link in links
            if link.tag or link.profile.is_restricted
        }
        plan, tags = TagPlan(self.library), {link: link.tag for link in links if link.tag}
        for link, tag in tags.items():
            plan.add_rule(tag, visibilities[link].item_ids)
        plan.remove_unused_tags(self.connection.tag_prefix, tags.values())

        self._narrow_views(plan.narrowing)
        users = self.server.list_users() if links else []
        for link in list(links):
            try:
                user = find_linked_user(users, link)
            except MatineeError as error:
                self.result.errors.append(str(error))
                links.remove(link)
            else:
                self._restrict_user(link, user)
        if self.may_widen:
            self._widen_views(plan.widening, allowed_ids, widening_seconds)
        if self.dry_run or not self.is_listing_usable:
            return
        readback.store_item_mapping(self.connection, self.library)
        if self.result.has_more_changes:
            return
        for link in links:
            self._read_user_view(link, visibilities.get(link))
        readback.import_ids(self.library)
        readback.import_runtimes(self.library)
        self.result.has_more_posters = readback.import_posters(
            self.connection, self.server, self.library, poster_seconds
        )

    def _narrow_views(self, changes: list[TagChange]) -> None:
        failed_changes = self._apply_changes(changes)
        self.may_widen &= not failed_changes
        # An episode that cannot be blocked is hidden with its whole series.
        fallbacks = {
            (series.id, tag): TagChange(series, removed=[tag.removesuffix(BLOCK_SUFFIX)])
            for change in failed_changes
            if (series := self.library.items.get(change.item.series_id))
            for tag in change.added
        }
        self._apply_changes(list(fallbacks.values()))

    def _list_allowed_ids(self) -> set[tuple[int, int]]:
        """Return a (link id, film id) pair for each film that a restricted link's profile allows now."""
        links = self.connection.links.exclude(tag="").select_related("profile")
        return {
            (link.pk, pk)
            for link in links
            for pk in get_allowed_film_ids(build_profile_context(link.profile))
        }

    def _widen_views(
        self, changes: list[TagChange], allowed_ids: set[tuple[int, int]], seconds: float
    ) -> None:
        """Apply `changes`, until `seconds` pass or one of `allowed_ids` is no longer allowed."""
        deadline, next_check_time = time.monotonic() + seconds, 0.0
        results = self._iterate_results(changes, verify=False)
        for index in range(len(changes)):
            is_outdated = False
            if time.monotonic() >= next_check_time:
                is_outdated = not allowed_ids <= self._list_allowed_ids()
                next_check_time = time.monotonic() + DENIAL_CHECK_SECONDS
            if not self.dry_run and (is_outdated or (index and time.monotonic() > deadline)):
                self.result.has_more_changes = True
                return
            next(results)

    def _apply_changes(self, changes: list[TagChange]) -> list[TagChange]:
        """Apply and verify `changes`, and return those that failed."""
        return [change for change, error in self._iterate_results(changes, verify=True) if error]

    def _iterate_results(self, changes: list[TagChange], verify: bool) -> Iterator[tuple[TagChange, str]]:
        """Apply `changes` lazily, unless this is a dry run, and record each outcome."""
        results = (
            ((change, "") for change in changes) if self.dry_run else self.server.write_tags(changes, verify)
        )
        for change, error in results:
            if error:
                self.result.errors.append(f"{change.item.name}: {error}")
            else:
                self.result.changes.append(change)
            yield change, error

    def _restrict_user(self, link: ProfileLink, user: RemoteUser) -> None:
        """Set the confirmed restriction, or repair it."""
        if not link.tag:
            return
        rows = ProfileLink.objects.filter(pk=link.pk)
        restriction = self.server.build_restriction(user, link.tag, keep_other_tags=bool(link.restricted_at))
        if restriction != user.restriction:
            if not (self.may_widen or self.server.is_narrowing(user, link.tag)):
                return
            self.result.restricted_links.append(link)
            if self.dry_run:
                return
            if self.connection.tag_prefix not in str(user.restriction).lower() and not link.restricted_at:
                _store_previous_restriction(self.connection, user.id, user.restriction)
            self.server.store_restriction(user, restriction)
            stored = find_linked_user(self.server.list_users(), link)
            if self.server.build_restriction(stored, link.tag, keep_other_tags=True) != stored.restriction:
                raise MatineeError(
                    f"{self.connection} did not store the restriction of {link.user_name}. Plex needs a Plex "
                    "Pass, and a managed user's restriction profile must be None."
                    if self.connection.kind == ServerKind.PLEX
                    else f"{self.connection} did not store the restriction of {link.user_name}."
                )
        if not (link.restricted_at or self.dry_run):
            rows.update(restricted_at=timezone.now())

    def _read_user_view(self, link: ProfileLink, visibility: Visibility | None) -> None:
        """List the library as the user, to verify it against `visibility` and to import the history."""
        items = self.library.items
        extra_ids = [item.id for item in items.values() if item.type == ItemType.EXTRA] if visibility else []
        try:
            states = self.server.list_user_items(link.user_id, extra_ids)
        except ServerUnavailableError:
            raise
        except MatineeError as error:
            self.result.errors.append(f"The view of {link.user_name} could not be verified: {error}")
            return
        verification = Verification(len(states))
        if visibility:
            leaks = [state.name for item_id, state in states.items() if item_id not in visibility.item_ids]
            reasons = visibility.hidden_reasons | {
                item_id: "the user's other settings on the server hide it"
                for item_id in visibility.item_ids
                if not items[item_id].main_version_id
            }
            hidden = [f"{items[key].name}: {reason}" for key, reason in reasons.items() if key not in states]
            verification = Verification(
                len(states), len(leaks), format_names(leaks), len(hidden), format_names(hidden)
            )
        ProfileLink.objects.filter(pk=link.pk).update(
            verified_at=timezone.now(), verification=asdict(verification)
        )
        readback.import_feedback(link, self.library, states)


@dataclass
class RestrictionPreview:
    """The effect of a restriction on a user. The lists have names, and are truncated."""

    kept_count: int
    hidden_count: int
    hidden: list[str]
    revealed_count: int
    revealed: list[str]
    unshowable: list[str]
    """What the profile may watch, but the server cannot show, with the reason."""
    notes: list[str]


def preview_restriction(link: ProfileLink) -> RestrictionPreview:
    """Compare the user's current view with the profile's list, without any write. Raises `MatineeError`."""
    with open_server(link.connection) as server:
        if find_linked_user(server.list_users(), link).is_admin:
            raise MatineeError(f"{link.user_name} administers {link.connection}, and cannot be restricted.")
        listing, states = server.list_items(), server.list_user_items(link.user_id)
        if not listing.is_complete:
            raise MatineeError(f"{server.http.product} listed only part of its library. Try again.")
    library = MatchedLibrary(listing.items, server.can_block_episodes)
    visibility = library.compute_visibility(build_profile_context(link.profile))
    hidden = [state.name for item_id, state in states.items() if item_id not in visibility.item_ids]
    revealed = [
        item.name
        for item in map(library.items.__getitem__, visibility.item_ids - states.keys())
        if not item.main_version_id and item.type != ItemType.EXTRA
    ]
    unshowable = [f"{library.items[key].name}: {reason}" for key, reason in visibility.hidden_reasons.items()]
    return RestrictionPreview(
        len(states) - len(hidden),
        len(hidden),
        format_names(hidden),
        len(revealed),
        format_names(revealed),
        format_names(unshowable),
        library.describe_matching(server.http.product),
    )


def lift_restriction(link: ProfileLink) -> None:
    """Restore the user's previous settings. The next sync removes the tags. Raises `MatineeError`."""
    with lock_connection(link.connection), open_server(link.connection) as server:
        connection = link.connection
        connection.refresh_from_db(fields=["previous_restrictions"])
        if (previous := connection.previous_restrictions.get(link.user_id)) is not None:
            user = find_linked_user(server.list_users(), link)
            server.store_restriction(
                user, server.build_lifted_restriction(user, previous, connection.tag_prefix)
            )
            _store_previous_restriction(connection, link.user_id, None)
        link.tag, link.restricted_at = "", None
        link.save(update_fields=["tag", "restricted_at"])


def _store_previous_restriction(
    connection: Connection, user_id: str, restriction: dict[str, Any] | None
) -> None:
    """The caller must hold the connection's lock."""
    connection.refresh_from_db(fields=["previous_restrictions"])
    connection.previous_restrictions[user_id] = restriction
    connection.save(update_fields=["previous_restrictions"])
