"""A film's age, level sentences and topics on its page, in the API and in the output of `screen`."""

import pytest

from recommender.models import Film, Override
from tests.support.clients import create_token_client
from tests.support.films import CLEAN_LINES, PROFANE_LINE, build_srt, make_film_directory

pytestmark = pytest.mark.django_db

SUICIDE_LINES = [
    "He tried to commit suicide. Quagmire < 3",
    "I want to kill myself.",
    "She left a suicide note.",
    "He was suicidal for years.",
]
NFO = "<movie><mpaa>Rated PG for scary action</mpaa><tag>cocaine &lt;grimtag&gt;</tag></movie>"
FILE_EVIDENCE_STRINGS = ["Quagmire", "grimtag", "swear word", "8:50"]


@pytest.fixture
def film_directory(library):
    subtitles = build_srt(CLEAN_LINES, [PROFANE_LINE, *SUICIDE_LINES])
    return make_film_directory(library, "Zqx Harbour (2020)", {"film.en.srt": subtitles, "movie.nfo": NFO})


def test_screen_prints_the_age_sentences_and_topic_lines(film_directory, run_command):
    output = run_command("screen", film_directory)
    assert "  Age: " in output
    assert "1 strong swear word in your subtitles, the first at 8:50" in output
    assert "rated for scary action (your NFO)" in output
    assert "Topic: suicide" in output
    assert "    9:00 I want to kill myself." in output


def test_only_a_parent_sees_the_evidence_from_files(film_directory, index_library, parent, child):
    index_library()
    film = Film.objects.exclude(directory=None).get()
    Override.objects.create(profile=child.profile, film=film, allowed=True)
    page_url, api_url = film.get_absolute_url(), f"/api/films/{film.pk}"

    # The parent's requests come first, so that they fill the caches.
    page = parent.get(page_url).text + parent.get(f"{page_url}how/").text
    response = create_token_client(parent.profile).get(api_url)
    assert not [text for text in FILE_EVIDENCE_STRINGS if text not in page or text not in response.text]
    assert "&lt;grimtag&gt;" in page
    assert "<grimtag>" not in page
    assert "Quagmire &lt; 3" in page
    assert f"Age </span>{response.json()['age']}" in page
    assert 'In your .nfo file: <span>US <span class="certificate">PG</span>' in page
    assert "Not found does not mean absent" in page
    topics = {topic["topic"]: topic for topic in response.json()["topics"]}
    assert {"start": 540, "text": SUICIDE_LINES[1]} in topics["suicide"]["lines"]

    page, api_client = child.get(page_url).text, create_token_client(child.profile)
    assert "out of 10" not in page
    assert "suicide" not in page.lower()
    output = page + "".join(api_client.get(url).text for url in (api_url, "/api/films?owned=true"))
    assert not [text for text in (*FILE_EVIDENCE_STRINGS, "kill myself") if text in output]


def test_a_catalogue_film_shows_its_certificates_and_credits(parent):
    page = parent.get(Film.objects.get(imdb_id="tt2294629").get_absolute_url() + "how/").text
    assert "Rated PG for some action" in page
    assert '<span>Australia <span class="certificate">PG</span></span>' in page
    assert "IMDb" in page
    assert all(f"<b>{name} " in page for name in ("Violence", "Language", "Fright", "Sex", "Drink and drugs"))


def test_an_unscreened_film_has_no_age(films, parent):
    assert 'class="age unknown"' in parent.get(films[2].get_absolute_url()).text
    fields = create_token_client(parent.profile).get(f"/api/films/{films[2].pk}").json()
    assert (fields["age"], fields["explanations"], fields["topics"]) == (None, None, [])
