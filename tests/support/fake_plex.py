"""A stand-in for a Plex server and for plex.tv, on one port.

It models label restrictions, which ignore the labels of episodes and extras; `|` as OR; label edits that
replace the list; capitalised labels; listings without labels; and paging.
"""

import time
from itertools import count
from urllib.parse import unquote
from xml.etree.ElementTree import Element, tostring

from tests.support.fake_server import FakeServer, Response, build_poster, route

OWNER_TOKEN, SERVER_ID = "owner-secret", "machine-1"
OWNER_ID, CHILD_ID, TEEN_ID = "1", "1000", "1001"
SECTION_IDS = {"movie": "1", "show": "2", "season": "2", "episode": "2"}
TYPES_BY_NUMBER = {"1": "movie", "2": "show", "4": "episode"}


def build_element(element_name, children=(), **attributes):
    element = Element(
        element_name, {key: str(value) for key, value in attributes.items() if value is not None}
    )
    element.extend(children)
    return element


def build_container(children=(), **attributes):
    children = list(children)
    return Response(
        200, tostring(build_element("MediaContainer", children, size=len(children), **attributes))
    )


def _build_media(parts):
    return build_element("Media", [build_element("Part", file=path, size=size) for path, size in parts])


class FakePlex(FakeServer):
    """Has the same methods for tests as `FakeJellyfin`. Point `settings.PLEX_TV_URL` at its `address`."""

    kind, key, child_id, teen_id = "plex", OWNER_TOKEN, CHILD_ID, TEEN_ID

    def __init__(self, max_page_size=1000):
        super().__init__()
        self.max_page_size, self.server_id, self._numbers = max_page_size, SERVER_ID, count(1)
        self.items, self.user_data, self.play_commands = {}, {}, []
        self.has_sharings_route = self.has_plex_pass = True
        self.users = {
            CHILD_ID: {
                "title": "kid",
                "filterMovies": "label!=Private",
                "filterTelevision": "",
                "allowSync": 0,
            },
            TEEN_ID: {"title": "teen", "filterMovies": "", "filterTelevision": "", "allowSync": 1},
        }

    def add_item(self, item_type, versions=(), title=None, **fields):
        item_id = str(next(self._numbers))
        defaults = {
            "labels": [],
            "extras": (),
            "imdb_id": None,
            "certificate": None,
            "updated_at": time.time(),
        }
        versions = [list(parts) for parts in versions]
        identity = {
            "id": item_id,
            "type": item_type,
            "title": title or f"Item {item_id}",
            "versions": versions,
        }
        self.items[item_id] = defaults | fields | identity
        return item_id

    def add_movie(self, *versions, **fields):
        return self.add_item("movie", versions, **fields)

    def add_series(self, path, title, certificate=None):
        return self.add_item("show", title=title, certificate=certificate)

    def add_episode(self, series_id, *versions):
        return self.add_item("episode", versions, series_id=series_id)

    def remove_item(self, item_id):
        del self.items[item_id]

    def set_file_size(self, path, size):
        for item in self.items.values():
            for parts in item["versions"]:
                if path in dict(parts):
                    parts[:], item["updated_at"] = (dict(parts) | {path: size}).items(), time.time()

    def set_user_state(self, user_id, item_id, is_played, rating=None):
        self.user_data[user_id, item_id] = {"viewCount": 1 if is_played else None, "userRating": rating}

    def refresh_metadata(self, item_id):
        self.items[item_id].update(labels=[], updated_at=time.time())

    def is_visible(self, item, user_id):
        if user_id == OWNER_ID:
            return True
        item = self.items[item.get("series_id", item["id"])]
        text = self.users[user_id]["filterMovies" if item["type"] == "movie" else "filterTelevision"]
        values = {"label": item["labels"], "contentRating": [item["certificate"] or ""]}

        def evaluate_condition(condition):
            name, _, listed = condition.partition("=")
            actual = {value.lower() for value in values[name.rstrip("!")]}
            return actual.isdisjoint(listed.lower().split("%2c")) == name.endswith("!")

        return not text or any(all(map(evaluate_condition, term.split("&"))) for term in text.split("|"))

    def list_playable_paths(self, user_id):
        with self.lock:
            visible = [item for item in self.items.values() if self.is_visible(item, user_id)]
            return {
                path for item in visible for parts in (*item["versions"], item["extras"]) for path, _ in parts
            }

    def build_entry(self, item, user_id, is_full, has_media=True):
        children = list(map(_build_media, item["versions"])) if has_media else []
        if is_full:
            # The first extra is an online trailer.
            extras = [[(None, None)], *([extra] for extra in item["extras"])]
            clips = [build_element("Video", [_build_media(parts)], type="clip") for parts in extras]
            children += [build_element("Label", tag=label) for label in item["labels"]]
            children += [build_element("Guid", id=f"imdb://{item['imdb_id']}")] * bool(item["imdb_id"])
            children.append(build_element("Extras", clips))
        series = self.items.get(item.get("series_id"), {})
        return build_element(
            "Directory" if item["type"] == "show" else "Video",
            children,
            ratingKey=item["id"],
            key=f"/library/metadata/{item['id']}",
            type=item["type"],
            title=item["title"],
            guid=f"plex://{item['type']}/{item['id']}",
            librarySectionID=SECTION_IDS[item["type"]],
            contentRating=item["certificate"],
            duration=item.get("duration"),
            thumb=item.get("thumb"),
            updatedAt=int(item["updated_at"]),
            year=item.get("year"),
            parentRatingKey=item.get("parent_id"),
            grandparentRatingKey=series.get("id"),
            grandparentTitle=series.get("title"),
            **self.user_data.get((user_id, item["id"]), {}),
        )

    def get_user_id(self, request):
        tokens = {self.key: OWNER_ID} | {f"token-{user_id}": user_id for user_id in self.users}
        return tokens.get(request.headers["X-Plex-Token"])

    def is_authorised(self, request):
        is_for_owner = request.method == "PUT" or request.path.startswith("/api/")
        return self.get_user_id(request) in ((OWNER_ID,) if is_for_owner else (OWNER_ID, *self.users))

    @route("GET", "/")
    def get_root(self, request):
        return build_container(machineIdentifier=self.server_id, friendlyName="Den", version="1.43.4")

    @route("GET", "/library")
    def get_library(self, request):
        return build_container(identifier="com.plexapp.plugins.library")

    @route("GET", "/library/sections")
    def get_sections(self, request):
        changed_at = max((item["updated_at"] for item in self.items.values()), default=0)
        return build_container(
            build_element("Directory", key=key, type=name, title=name, contentChangedAt=int(changed_at * 1e6))
            for key, name in enumerate(("movie", "show", "artist"), 1)
        )

    @route("GET", r"/library/sections/(\d+)/all")
    def get_section_items(self, request, section_id):
        user_id, item_type = self.get_user_id(request), TYPES_BY_NUMBER[request.query["type"]]
        items = [item for item in self.items.values() if item["type"] == item_type]
        items = [
            item for item in items if SECTION_IDS[item_type] == section_id and self.is_visible(item, user_id)
        ]
        start_index, size = (
            int(request.query.get(name) or request.headers[name])
            for name in ("X-Plex-Container-Start", "X-Plex-Container-Size")
        )
        page = items[start_index : start_index + min(size, self.max_page_size)]
        has_media = "Media" not in request.query.get("excludeElements", "").split(",")
        entries = (self.build_entry(item, user_id, is_full=False, has_media=has_media) for item in page)
        return build_container(entries, totalSize=len(items), librarySectionID=section_id)

    @route("GET", r"/library/metadata/([\d,]+)")
    def get_metadata(self, request, ids):
        user_id, items = self.get_user_id(request), filter(None, map(self.items.get, ids.split(",")))
        entries = [self.build_entry(item, user_id, True) for item in items if self.is_visible(item, user_id)]
        return build_container(entries) if entries else Response(404)

    @route("PUT", r"/library/sections/(\d+)/all")
    def edit_labels(self, request, section_id):
        query, item_type = request.query, TYPES_BY_NUMBER[request.query["type"]]
        items = [self.items[item_id] for item_id in query["id"].split(",")]
        if any((item["type"], SECTION_IDS[item["type"]]) != (item_type, section_id) for item in items):
            return Response(400)
        labels = [value[0].upper() + value[1:] for name, value in query.items() if name.endswith("].tag.tag")]
        removed = set(map(unquote, query.get("label[].tag.tag-", "").split(",")))
        for item in items:
            item["labels"] = [label for label in labels or item["labels"] if label not in removed]
            item["updated_at"] = time.time()
        return Response(200)

    @route("GET", "/photo/:/transcode")
    def get_poster(self, request):
        return Response(200, build_poster())

    @route("GET", "/clients")
    def get_clients(self, request):
        fields = {
            "host": "127.0.0.1",
            "port": 32500,
            "product": "Plex",
            "protocolCapabilities": "timeline,playback",
        }
        return build_container([build_element("Server", name="TV", machineIdentifier="tv", **fields)])

    @route("POST", "/playQueues")
    def create_play_queue(self, request):
        item_id = request.query["uri"].rpartition("/")[2]
        entry = self.build_entry(self.items[item_id], self.get_user_id(request), is_full=False)
        return build_container([entry], playQueueID=7, playQueueSelectedItemOffset=0)

    @route("GET", "/security/token")
    def create_token(self, request):
        return build_container(token=f"transient-{self.get_user_id(request)}")

    @route("GET", "/player/playback/playMedia")
    def start_playback(self, request):
        self.play_commands.append(
            request.query | {"device": request.headers["X-Plex-Target-Client-Identifier"]}
        )
        return Response(200)

    @route("GET", "/api/v2/user")
    def get_account(self, request):
        return Response(200, tostring(build_element("user", id=OWNER_ID, title="admin")))

    @route("GET", "/api/users/")
    def get_users(self, request):
        share = build_element("Server", id=1, machineIdentifier=self.server_id)
        users = [build_element("User", [share], id=user_id, **user) for user_id, user in self.users.items()]
        return build_container([*users, build_element("User", id=2000, title="a friend without access")])

    @route("GET", r"/api/servers/[\w-]+/shared_servers")
    def get_shares(self, request):
        return build_container(
            build_element("SharedServer", userID=user_id, accessToken=f"token-{user_id}")
            for user_id in self.users
        )

    @route("PUT", r"/api/(v2/sharings|users)/(\d+)")
    def update_filters(self, request, resource, user_id):
        if (resource != "users") != self.has_sharings_route:
            return Response(404)
        if self.has_plex_pass:
            self.users[user_id].update(request.query)
        return Response(200)
