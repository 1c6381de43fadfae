import re

import pytest
from django.contrib.auth.models import User
from django.test import Client

from recommender.models import Film, FindingRecord, Profile, Token, UserFeedback
from tests.support.clients import create_signed_in_client, create_token_client, get_listed_titles

pytestmark = pytest.mark.django_db


def put_json(client, url, **body):
    return client.put(url, body, content_type="application/json")


def test_token_is_stored_hashed_and_can_be_revoked(parent):
    url = f"/profiles/{parent.profile.pk}/tokens/"
    secret = parent.post(url, {"name": "Script"}, follow=True).context["secret"]
    api_client = Client(headers={"Authorization": f"Bearer {secret}"})
    assert api_client.get("/api/flags").status_code == 200
    assert secret not in Token.objects.get().digest
    parent.post(url, {"revoke": Token.objects.get().digest})
    assert api_client.get("/api/films").status_code == 401


def test_session_cookie_does_not_authenticate(parent):
    assert parent.get("/api/flags").status_code == 403


def test_recommendations_match_the_home_page(child):
    films = create_token_client(child.profile).get("/api/recommendations?limit=36").json()["films"]
    assert [film["title"] for film in films] == get_listed_titles(child, "/recommended/")


def test_film_routes_return_search_results_and_verdicts(films, parent):
    api_client = create_token_client(parent.profile)
    search_results = api_client.get("/api/films?q=rude&owned=true").json()
    assert (search_results["count"], search_results["films"][0]["title"]) == (1, "<b>Rude")
    verdict = api_client.get(f"/api/films/{films[1].pk}/verdict?as=child").json()
    assert (verdict["verdict"], verdict["rules"][0]["rule"]) == ("not_recommended", "violent or offensive")
    assert api_client.get(f"/api/films/{films[2].pk}").json()["levels"] is None


def test_rating_route_validates_updates_and_clears_stars(films, child, client):
    api_client, url = create_token_client(child.profile), f"/api/ratings/{films[0].pk}"
    assert put_json(client, url, stars=4).status_code == 401
    assert put_json(api_client, url, stars=4.2).status_code == 422
    assert put_json(api_client, url, stars=4.5).json()["stars"] == 4.5
    assert put_json(api_client, url, mark="unwanted").json()["stars"] == 4.5
    assert api_client.get("/api/ratings").json()["count"] == 1
    put_json(api_client, url, stars=None)
    assert api_client.get("/api/ratings").json()["count"] == 0


def test_flag_update_rejects_a_stale_status(films, parent):
    api_client, flag = create_token_client(parent.profile), FindingRecord.objects.get(label="offensive")
    listed_flags = api_client.get(f"/api/flags?film_id={films[1].pk}").json()["flags"]
    assert (flag.pk, "subtitles", flag.text) in [
        (entry["id"], entry["source"], entry["text"]) for entry in listed_flags
    ]
    assert put_json(api_client, f"/api/flags/{flag.pk}", ruling="dismissed").json()["ruling"] == "dismissed"
    assert put_json(api_client, f"/api/flags/{flag.pk}", ruling="confirmed").status_code == 409


def test_the_openapi_page_loads_nothing_from_another_host(client):
    assert not re.search(r'(src|href)="(https?:)?//', client.get("/api/docs").text)
    assert "/api/recommendations" in client.get("/api/openapi.json").json()["paths"]


def test_the_review_queue_needs_admin_rights(parent):
    other_adult = create_signed_in_client(User.objects.create_user("neighbour")).profile
    teen = Profile.objects.create(account=parent.account, name="Teen", preset="teen")
    for api_client in map(create_token_client, (other_adult, teen)):
        assert api_client.get("/api/flags").status_code == 403
        assert put_json(api_client, "/api/flags/1", ruling="dismissed").status_code == 403
        assert api_client.get("/api/flags?film_id=1").status_code == 200


@pytest.mark.parametrize(
    "body", ['{"star": 4}', '{"stars": 4, "marks": "seen"}', '{"stars": true}', "{}", "[]", '"4"', "null", ""]
)
def test_an_invalid_rating_body_is_rejected(parent, body):
    url = f"/api/ratings/{Film.objects.first().pk}"
    assert (
        create_token_client(parent.profile).put(url, body, content_type="application/json").status_code == 422
    )
    assert not UserFeedback.objects.exists()


@pytest.mark.parametrize("body", [{}, {"ruling": ""}, {"ruling": "dismissed", "were": "confirmed"}])
def test_an_invalid_ruling_body_is_rejected(parent, body):
    assert put_json(create_token_client(parent.profile), "/api/flags/1", **body).status_code == 422


def test_every_route_rejects_unknown_query_parameters_and_accepts_its_documented_ones(parent):
    api_client, film_id = create_token_client(parent.profile), Film.objects.first().pk
    for path, operations in api_client.get("/api/openapi.json").json()["paths"].items():
        url = path.format(film_id=film_id, flag_id=1)
        for method, operation in operations.items():
            body = '{"stars": 4}' if "ratings" in path else '{"ruling": "open"}'
            response = api_client.generic(method.upper(), f"{url}?violense=3", body, "application/json")
            assert [error["loc"] for error in response.json()["detail"]] == [["query", "violense"]]
            query = "".join(
                f"&{entry['name']}=1" for entry in operation["parameters"] if entry["in"] == "query"
            )
            response = api_client.generic(method.upper(), f"{url}?as=adult{query}", body, "application/json")
            assert "Unknown query parameter" not in response.text
