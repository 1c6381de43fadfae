import base64
import copy
import json
import re
import threading
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
from django.contrib.auth.models import User
from django.test import Client

from recommender.models import Connection, Job, ProfileLink
from tests.support.clients import PIN, create_signed_in_client
from tests.support.fake_jellyfin import ADMIN_ID

JELLYFIN_ONLY = pytest.mark.parametrize("server_kind", ["jellyfin"])


def test_an_admin_connects_links_previews_restricts_and_lifts(household, two_films, parent):
    server, (_, mild), (_, denied) = household.server, *two_films
    users_before = copy.deepcopy(server.users)
    household.connection.delete()
    form = {"kind": server.kind, "address": f"{server.address}/web/#/home", "key": f" {server.key} "}
    page = parent.post("/servers/new/", form, follow=True)
    connection, url = Connection.objects.get(), page.redirect_chain[0][0]
    assert "The connection works" in page.text and connection.address == server.address
    assert "already connected" in parent.post("/servers/new/", form).text

    preview = parent.post(url, {"profile": household.profile.pk, "user": server.child_id}, follow=True)
    link_url = preview.redirect_chain[0][0]
    assert "1 title stays visible" in preview.text and "<li>Zmarsh" in preview.text
    parent.post(link_url, {"token": "made up"})
    assert "can see 1 title that should be hidden" in parent.post(url, {"sync": ""}, follow=True).text
    assert not server.writes
    assert (
        "all of them allowed" in parent.post(link_url, {"token": preview.context["token"]}, follow=True).text
    )
    assert household.list_playable_paths() == {mild}

    assert "PIN" in parent.post(link_url, {"lift": ""}).text and household.list_playable_paths() == {mild}
    parent.post(link_url, {"lift": "", "pin": PIN})
    assert server.users == users_before and household.list_playable_paths() == {mild, denied}
    assert not any(item.get("Tags") or item.get("labels") for item in server.items.values())
    parent.post(f"{link_url}delete/")
    parent.post(f"{url}delete/")
    assert not Connection.objects.exists()


@JELLYFIN_ONLY
def test_the_key_is_never_shown_stored_in_clear_or_sent_to_a_new_address(household, parent, settings):
    server, url = household.server, f"/servers/{household.connection.pk}/"
    server.key = "plainsecret"
    assert "refused the key" in parent.get(url).text
    pages = [parent.post(f"{url}edit/", {"address": server.address, "key": server.key}, follow=True)]
    pages += [parent.post(f"{url}edit/", {"address": "ftp://", "key": server.key}), parent.get(f"{url}edit/")]
    assert "The connection works" in pages[0].text and "Give an address like" in pages[1].text
    assert server.key not in "".join(page.text for page in pages) + str(list(Connection.objects.values()))
    assert parent.post(f"{url}edit/", {"address": server.address, "name": "Attic"}).status_code == 302
    assert "Enter the key" in parent.post(f"{url}edit/", {"address": f"{server.address}2"}).text
    settings.SECRET_KEY = "that of another installation"
    household.connection.refresh_from_db()
    assert "Enter it again" in household.run_sync().errors[0]


@JELLYFIN_ONLY
def test_only_an_admin_manages_servers_and_a_child_is_never_a_server_admin(household, parent, child):
    other_parent = create_signed_in_client(User.objects.create_user("other"))
    form = {"kind": "jellyfin", "address": household.server.address, "key": household.server.key}
    for client in (child, other_parent):
        for url in ("new/", f"{household.connection.pk}/edit/", f"links/{household.link.pk}/"):
            assert client.post(f"/servers/{url}", form).status_code == 403
    household.link.delete()
    response = parent.post(
        f"/servers/{household.connection.pk}/", {"profile": child.profile.pk, "user": ADMIN_ID}
    )
    assert response.status_code == 400 and not ProfileLink.objects.exists()


def test_a_child_plays_only_allowed_titles_as_its_own_user(household, two_films, parent, child):
    server, (mild_id, mild), (_, denied) = household.server, *two_films
    mild_url, denied_url = (household.get_film(path).get_absolute_url() for path in (mild, denied))
    session = {
        "DeviceName": "TV",
        "Client": "Web",
        "SupportsRemoteControl": True,
        "PlayableMediaTypes": ["Video"],
    }
    server.sessions = [
        session | {"Id": "tv", "UserId": server.child_id},
        session | {"Id": "den", "UserId": ADMIN_ID},
    ]
    assert "> Play<" not in child.get(mild_url).text
    household.run_sync()
    server.writes.clear()
    assert re.search(f'href="{server.address}/web/[^"]*{mild_id}[^"]*".*?> Play<', child.get(mild_url).text)
    device = {"device": f"{household.link.pk} tv"}
    assert [target.key for target in child.get(f"{mild_url}play/").context["targets"]] == [device["device"]]
    assert child.post(f"{mild_url}play/", {"device": f"{household.link.pk} den"}).status_code == 409
    assert child.post(f"{denied_url}play/", device).status_code == 404
    assert parent.post(f"{denied_url}play/", device).status_code == 409
    assert "> Play<" in parent.get(denied_url).text and not server.writes

    assert child.post(f"{mild_url}play/", device).status_code == 302
    if server.kind == "jellyfin":
        assert (server.writes[0].path, server.writes[0].query["itemIds"]) == (
            "/jellyfin/Sessions/tv/Playing",
            mild_id,
        )
    else:
        (command,) = server.play_commands
        assert (command["key"], command["token"]) == (
            f"/library/metadata/{mild_id}",
            f"transient-{server.child_id}",
        )
    household.write_video(mild)
    assert "has not been checked" in child.post(f"{mild_url}play/", device).text


class KodiHandler(BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            call = json.loads(data)
            self.server.calls.append(call)
            self.request.sendall(
                json.dumps({"id": call["id"], "result": self.server.results[call["method"]]}).encode()
            )


@JELLYFIN_ONLY
def test_kodi_plays_its_own_path_while_the_linked_profile_is_active(household, two_films, parent, child):
    path = two_films[0][1]
    url = f"{household.get_film(path).get_absolute_url()}play/"
    with ThreadingTCPServer(("127.0.0.1", 0), KodiHandler) as kodi:
        kodi.calls, kodi.results = (
            [],
            {
                "Profiles.GetProfiles": {"profiles": [{"label": "Master"}, {"label": "Kid"}]},
                "Profiles.GetCurrentProfile": {"label": "Master"},
                "VideoLibrary.GetMovies": {"movies": [{"file": f"smb://nas/{path}"}]},
                "VideoLibrary.GetEpisodes": {},
                "Player.Open": "OK",
            },
        )
        threading.Thread(target=kodi.serve_forever, args=(0.01,), daemon=True).start()
        address = f"127.0.0.1:{kodi.server_address[1]}"
        connection_url = parent.post("/servers/new/", {"kind": "kodi", "address": address}).url
        parent.post(connection_url, {"profile": child.profile.pk, "user": "Kid"})
        assert not child.get(url).context["targets"]
        kodi.results["Profiles.GetCurrentProfile"] = {"label": "Kid"}
        child.post(url, {"device": child.get(url).context["targets"][0].key})
        kodi.shutdown()
    assert kodi.calls[-1]["params"] == {"item": {"file": f"smb://nas/{path}"}}


def test_an_authenticated_file_event_queues_a_scan(parent):
    def send_event(password, body, method="post"):
        headers = {"Authorization": f"Basic {base64.b64encode(f'matinee:{password}'.encode()).decode()}"}
        send = getattr(Client(enforce_csrf_checks=True), method)
        return send("/webhook/", body, "application/json", headers=headers).status_code

    download = {"eventType": "Download", "movieFile": {"path": "/movies/Heat (1995)/Heat.mkv"}}
    assert send_event("", download) == 401
    old_password, password = (
        parent.post("/servers/webhook-password/", follow=True).context["secret"] for _ in range(2)
    )
    assert send_event(old_password, download) == 401
    assert [send_event(password, body) for body in ({"eventType": "Test"}, "{", [], {"eventType": {}})] == [
        200,
        *[400] * 3,
    ]
    assert not Job.objects.exists() and password not in parent.get("/servers/").text
    assert send_event(password, download, "put") == 200 and Job.objects.get().stage == "scan"


@JELLYFIN_ONLY
def test_a_series_and_its_episode_open_their_own_items(household, child):
    item_id, [path] = household.add_episode("Zshow", 1)
    household.scan_library()
    household.run_sync()
    episode, series_id = household.get_film(path), household.server.items[item_id]["SeriesId"]
    for film, expected_id in ((episode, item_id), (episode.series, series_id)):
        assert f"details?id={expected_id}" in child.get(film.get_absolute_url()).text
