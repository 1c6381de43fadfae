"""The Plex client. It sends the requests of python-plexapi 4.18, through Matinee's own HTTP client.

Labels are stored on the server, and users and their restrictions on plex.tv. Restrictions ignore the labels
of seasons, episodes and extras.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import batched
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree.ElementTree import Element, ParseError, fromstring

from django.conf import settings

from classifiers.core.concurrency import map_in_threads
from classifiers.core.errors import MatineeError
from recommender.servers.http import HttpClient, RequestFailedError
from recommender.servers.interface import (
    Device,
    LibraryListing,
    MediaServer,
    RemoteItem,
    RemoteUser,
    TagChange,
    UserItemState,
    collect_pages,
    convert_rating_to_stars,
    has_tag,
)
from recommender.servers.plex_entries import (
    ITEM_TYPES,
    format_entry_name,
    get_entry_id,
    is_entry_played,
    parse_item,
    read_labels,
    read_local_extras,
    read_number,
)

PAGE_SIZE = 1000
BATCH_SIZE = 100  # Items per metadata request or label edit.
CONCURRENT_REQUESTS = 2  # The server builds one response while the client parses another.
TYPE_NUMBERS = {"movie": 1, "show": 2, "episode": 4}
TYPES_BY_SECTION_TYPE = {"movie": ("movie",), "show": ("show", "episode")}
FILTER_NAMES = ("filterMovies", "filterTelevision")
UNUSED_ELEMENTS = "Genre,Country,Rating,Collection,Director,Writer,Role,Producer,Similar"
METADATA_QUERY = {
    "includeGuids": 1,
    "includeExtras": 1,
    "skipRefresh": 1,
    "excludeElements": UNUSED_ELEMENTS,
    "excludeFields": "summary,tagline",
}
LISTING_QUERY = {
    "sort": "addedAt",
    "excludeElements": f"Media,{UNUSED_ELEMENTS}",
    "excludeFields": "summary,tagline",
}
CLIENT_HEADERS = {
    "X-Plex-Product": "Matinee",
    "X-Plex-Client-Identifier": "matinee",
    "Accept": "application/xml",
}
KEY_ADVICE = "Give the X-Plex-Token of the server's owner."


class PlexServer(MediaServer):
    can_block_episodes = False

    def __init__(self, address: str, token: str) -> None:
        self._address, self._token = address, token
        self.http = HttpClient("Plex", address, CLIENT_HEADERS | {"X-Plex-Token": token}, KEY_ADVICE)

    def _fetch_container(self, path: str, token: str = "", method: str = "GET", **query: Any) -> Element:
        headers = {"X-Plex-Token": token or self._token}
        return _parse_response(
            self.http, self.http.send_request(method, path, params=query, headers=headers).content
        )

    def _send_account_request(self, method: str, path: str, **query: Any) -> bytes:
        with closing(self._create_account_client()) as client:
            return client.send_request(method, path, params=query).content

    def _fetch_account_document(self, path: str, root_tag: str = "MediaContainer") -> Element:
        with closing(self._create_account_client()) as client:
            return _parse_response(client, client.send_request("GET", path).content, root_tag)

    def _create_account_client(self) -> HttpClient:
        headers = CLIENT_HEADERS | {"X-Plex-Token": self._token}
        return HttpClient("plex.tv", settings.PLEX_TV_URL, headers, KEY_ADVICE)

    def fetch_identity(self) -> tuple[str, str]:
        try:
            root = self._fetch_container("")
        except RequestFailedError:
            raise self.http.create_invalid_response_error() from None
        if not (server_id := root.get("machineIdentifier")):
            raise self.http.create_invalid_response_error()
        return server_id, root.get("friendlyName", "Plex")

    @cached_property
    def _server_id(self) -> str:
        return self.fetch_identity()[0]

    def fetch_change_token(self, since: float) -> object:
        first_entry = {"sort": "updatedAt:desc", "X-Plex-Container-Start": 0, "X-Plex-Container-Size": 1}
        return [
            (
                section.get("contentChangedAt"),
                page.get("totalSize"),
                [entry.get("updatedAt") for entry in page],
            )
            for section, path, type_number in self._list_sections()
            for page in [self._fetch_container(path, "", "GET", type=type_number, **first_entry)]
        ]

    def _list_sections(self, token: str = "") -> list[tuple[Element, str, int]]:
        """Return each video section with the path of its listing, once for each type of item in it."""
        return [
            (section, f"library/sections/{quote(section.get('key', ''), safe='')}/all", TYPE_NUMBERS[name])
            for section in self._fetch_container("library/sections", token)
            for name in TYPES_BY_SECTION_TYPE.get(section.get("type", ""), ())
        ]

    def _list_entries(self, token: str = "") -> tuple[list[Element], bool]:
        entries, is_complete = [], True
        for _, path, type_number in self._list_sections(token):

            def fetch_page(
                start_index: int, path: str = path, type_number: int = type_number
            ) -> tuple[list[Element], int]:
                paging = {"X-Plex-Container-Start": start_index, "X-Plex-Container-Size": PAGE_SIZE}
                page = self._fetch_container(path, token, "GET", type=type_number, **LISTING_QUERY, **paging)
                return list(page), int(read_number(page, "totalSize") or len(page))

            section_entries, is_section_complete = collect_pages(fetch_page, get_entry_id)
            entries += [entry for entry in section_entries if entry.get("type") in ITEM_TYPES]
            is_complete &= is_section_complete
        return entries, is_complete

    def _fetch_metadata(self, item_ids: Sequence[str], token: str = "") -> dict[str, Element]:
        """Return the entries that exist, with their labels and extras, which listings omit."""

        def fetch_batch(batch: Sequence[str]) -> Element:
            path = f"library/metadata/{quote(','.join(batch), safe=',')}"
            try:
                return self._fetch_container(path, token, "GET", **METADATA_QUERY)
            except RequestFailedError as error:
                if error.status_code != 404:
                    raise
                return Element("MediaContainer")

        entries, batches = {}, batched(item_ids, BATCH_SIZE, strict=False)
        for container in map_in_threads(fetch_batch, batches, CONCURRENT_REQUESTS, CONCURRENT_REQUESTS):
            for entry in container:
                entry.attrib.setdefault("librarySectionID", container.get("librarySectionID", ""))
                entries[get_entry_id(entry)] = entry
        return entries

    def list_items(self) -> LibraryListing:
        entries, is_complete = self._list_entries()
        items = {
            key: parse_item(entry)
            for key, entry in self._fetch_metadata(list(map(get_entry_id, entries))).items()
        }
        season_ids = {
            key
            for entry in entries
            if entry.get("type") == "episode" and (key := entry.get("parentRatingKey"))
        }
        for season in self._fetch_metadata(sorted(season_ids)).values():
            if series := items.get(season.get("parentRatingKey", "")):
                series.inseparable_extras += read_local_extras(season)
        return LibraryListing(list(items.values()), is_complete and len(items) == len(entries))

    def write_tags(self, changes: Sequence[TagChange], verify: bool) -> Iterator[tuple[TagChange, str]]:
        for batch in batched(changes, BATCH_SIZE, strict=False):
            item_ids = [change.item.id for change in batch]
            errors: dict[str, str] = {}
            for (section_id, query), ids in self._group_edits(batch).items():
                try:
                    path = f"library/sections/{quote(section_id, safe='')}/all"
                    self.http.send_request("PUT", path, params=[*query, ("id", ",".join(ids))])
                except RequestFailedError as error:
                    errors |= dict.fromkeys(ids, str(error))
            stored = self._fetch_metadata(item_ids) if verify else {}
            for change in batch:
                labels = read_labels(stored[change.item.id]) if change.item.id in stored else None
                if labels is not None and change.apply_to(labels) != labels:
                    errors.setdefault(change.item.id, "Plex did not store the change.")
                yield change, errors.get(change.item.id, "")

    def _group_edits(self, changes: Sequence[TagChange]) -> dict[tuple[str, tuple[Any, ...]], list[str]]:
        """Return the ids of the items that each (section id, query) applies to."""
        entries, groups = self._fetch_metadata([change.item.id for change in changes]), defaultdict(list)
        for change in changes:
            if (entry := entries.get(change.item.id)) is None:
                continue
            labels = read_labels(entry)
            query: list[tuple[str, Any]] = [("type", TYPE_NUMBERS[entry.attrib["type"]]), ("label.locked", 1)]
            if removed := [label for label in labels if has_tag(change.removed, label)]:
                query.append(("label[].tag.tag-", ",".join(map(quote, removed))))
            if change.added:
                # The indexed labels replace the item's list.
                query += [
                    (f"label[{index}].tag.tag", label) for index, label in enumerate(change.apply_to(labels))
                ]
            if change.apply_to(labels) != labels:
                groups[entry.attrib["librarySectionID"], tuple(query)].append(change.item.id)
        return groups

    def fetch_poster(self, item: RemoteItem) -> bytes:
        query = {"url": item.poster_version, "width": 400, "height": 600}
        return self.http.send_request("GET", "photo/:/transcode", params=query).content

    @cached_property
    def _owner(self) -> RemoteUser:
        account = self._fetch_account_document("api/v2/user", root_tag="user")
        return RemoteUser(account.get("id", ""), account.get("title", ""), is_admin=True)

    def list_users(self) -> list[RemoteUser]:
        users = [
            RemoteUser(
                user.get("id", ""),
                user.get("title", ""),
                False,
                {name: user.get(name, "") for name in FILTER_NAMES},
            )
            for user in self._fetch_account_document("api/users/")
            if any(share.get("machineIdentifier") == self._server_id for share in user)
        ]
        return [self._owner, *users]

    def build_restriction(self, user: RemoteUser, tag: str, keep_other_tags: bool) -> dict[str, Any]:
        restriction = {}
        for name, text in user.restriction.items():
            conditions, labels = _parse_filter(text)
            if has_tag(labels, tag) and "|" not in unquote(text) and (keep_other_tags or len(labels) == 1):
                restriction[name] = text
                continue
            labels = [label for label in labels if keep_other_tags and not has_tag([tag], label)]
            # `|` means OR, so only `&` makes the label mandatory.
            restriction[name] = "&".join([*conditions, f"label={'%2C'.join([*labels, tag])}"])
        return restriction

    def build_lifted_restriction(
        self, user: RemoteUser, previous: dict[str, Any], prefix: str
    ) -> dict[str, Any]:
        return {
            name: "&".join(_parse_filter(text)[0]) if prefix in text.lower() else text
            for name, text in previous.items()
        }

    def is_narrowing(self, user: RemoteUser, tag: str) -> bool:
        label_lists = (_parse_filter(text)[1] for text in user.restriction.values())
        return all(not labels or has_tag(labels, tag) for labels in label_lists)

    def store_restriction(self, user: RemoteUser, restriction: dict[str, Any]) -> None:
        user_id = quote(user.id, safe="")
        try:
            self._send_account_request("PUT", f"api/v2/sharings/{user_id}", **restriction)
        except RequestFailedError as error:
            if error.status_code != 404:
                raise
            # Other projects report that plex.tv has retired plexapi's route, and use this one.
            self._send_account_request("PUT", f"api/users/{user_id}", **restriction)

    def _fetch_user_token(self, user_id: str) -> str:
        if user_id == self._owner.id:
            return self._token
        for share in self._fetch_account_document(f"api/servers/{quote(self._server_id)}/shared_servers"):
            if share.get("userID") == user_id and (token := share.get("accessToken")):
                return token
        raise MatineeError("The Plex server is not shared with that user, or the invitation is still open.")

    def list_user_items(self, user_id: str, extra_ids: Sequence[str] = ()) -> dict[str, UserItemState]:
        entries, is_complete = self._list_entries(self._fetch_user_token(user_id))
        if not is_complete:
            raise MatineeError("Plex returned only part of the user's library.")
        return {
            get_entry_id(entry): UserItemState(
                format_entry_name(entry),
                is_entry_played(entry),
                convert_rating_to_stars(read_number(entry, "userRating")),
            )
            for entry in entries
        }

    def list_devices(self, user_id: str) -> list[Device]:
        return [
            Device(client.get("machineIdentifier", ""), f"{client.get('name')} ({client.get('product')})")
            for client in self._fetch_container("clients")
            if "playback" in client.get("protocolCapabilities", "").split(",")
        ]

    def start_playback(self, user_id: str, device_id: str, item_id: str) -> None:
        token, key = self._fetch_user_token(user_id), f"/library/metadata/{item_id}"
        if not self._fetch_metadata([item_id], token):
            raise MatineeError("Plex does not show this title to that user.")
        uri = f"server://{self._server_id}/com.plexapp.plugins.library{key}"
        queue = self._fetch_container("playQueues", token, "POST", type="video", uri=uri, continuous=0)
        # The player gets a temporary token with the user's rights.
        delegation = self._fetch_container("security/token", token, type="delegation", scope="all")
        url = urlsplit(self._address)
        query = {
            "providerIdentifier": "com.plexapp.plugins.library",
            "machineIdentifier": self._server_id,
            "protocol": url.scheme,
            "address": url.hostname,
            "port": url.port or (443 if url.scheme == "https" else 80),
            "offset": 0,
            "key": key,
            "type": "video",
            "containerKey": f"/playQueues/{queue.get('playQueueID')}?window=100&own=1",
            "token": delegation.get("token"),
            "commandID": 1,
        }
        headers = {"X-Plex-Target-Client-Identifier": device_id}
        self.http.send_request("GET", "player/playback/playMedia", params=query, headers=headers)

    @staticmethod
    def build_item_url(address: str, server_id: str, item_id: str) -> str:
        query = urlencode({"key": f"/library/metadata/{item_id}"})
        return f"{address}/web/index.html#!/server/{quote(server_id)}/details?{query}"


def _parse_response(client: HttpClient, content: bytes, root_tag: str = "MediaContainer") -> Element:
    try:
        root = fromstring(content)
    except ParseError:
        raise client.create_invalid_response_error() from None
    if root.tag != root_tag:
        raise client.create_invalid_response_error()
    return root


def _parse_filter(text: str) -> tuple[list[str], list[str]]:
    """Split a user's filter into its other conditions and its allowed labels, which stay percent-encoded."""
    conditions: list[str] = []
    labels: list[str] = []
    for condition in filter(None, re.split(r"[|&]|%7C", text)):
        if match := re.fullmatch(r"label(?:=|%3D)(.*)", condition):
            labels += filter(None, re.split(r",|%2[Cc]", match[1]))
        else:
            conditions.append(condition)
    return conditions, labels
