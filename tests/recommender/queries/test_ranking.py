import json
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError

from recommender.models import Film, Profile, RankingModelRecord, UserFeedback
from recommender.queries.ranking import find_liked_film_shelves, load_user_preferences
from recommender.views.accounts import get_setup_url_path
from tests.support.clients import PASSWORD, get_listed_titles
from tests.support.films import make_film_directory

pytestmark = pytest.mark.django_db

TOY_STORY_IMDB_ID = "tt0114709"
IMDB_EXPORT = (
    "Const,Your Rating,Date Rated,Title,Title Type,Year\n"
    f"{TOY_STORY_IMDB_ID},9,2024-01-02,Toy Story,movie,1995\n"
    "tt9999991,8,2024-01-03,<b>Unheard of,movie,2001\n"
)
LETTERBOXD_EXPORT = (
    "Date,Name,Year,Letterboxd URI,Rating\n2024-01-02,TOY STORY,1995,x,4.5\n2024-01-02,Toy Story,1996,x,1\n"
)
MOVIELENS_EXPORT = (
    "movie_id,imdb_id,tmdb_id,rating,average_rating,title\n1,114709,862,4.5,3.9,Toy Story (1995)\n"
    "2,9999991,1,3,3,Unheard of (2001)\n"
)


def post_feedback(http_client, film, **feedback):
    film = Film.objects.get(imdb_id=film) if isinstance(film, str) else film
    return http_client.post(f"/films/{film.pk}/opinion/", feedback)


def are_all_allowed(response, context_key):
    access = response.context["access"]
    rows = access.catalogue.metadata.find_rows(card.film.pk for card in response.context[context_key])
    return len(rows) > 0 and access.allowed_mask[rows].all()


def test_a_rating_changes_the_list_at_once_and_is_named_as_the_reason(parent):
    before = get_listed_titles(parent, "/recommended/")
    post_feedback(parent, TOY_STORY_IMDB_ID, stars="5")
    after = parent.get("/recommended/").context["cards"]
    assert [summary.film.title for summary in after] != before
    assert "Toy Story" not in [summary.film.title for summary in after]
    assert "Because you liked Toy Story" in [summary.ranking_reason for summary in after[:5]]


def test_ratings_never_override_a_limit(child):
    allowed_count = child.get("/recommended/").context["page"].paginator.count
    horror = Film.objects.filter(certificate="R", genres__icontains="Horror")[:30]
    UserFeedback.objects.bulk_create(
        UserFeedback(profile=child.profile, film=film, stars=5) for film in horror
    )
    response = child.get("/recommended/")
    assert response.context["page"].paginator.count == allowed_count
    assert are_all_allowed(response, "cards")
    assert not any(card.ranking_reason for card in response.context["cards"])


def test_liked_film_shelves_hold_allowed_unseen_similar_films(child):
    toy_story, sequel, saw = (
        Film.objects.get(imdb_id=imdb_id) for imdb_id in (TOY_STORY_IMDB_ID, "tt0120363", "tt0387564")
    )
    UserFeedback.objects.bulk_create(
        [
            UserFeedback(profile=child.profile, film=toy_story, stars=5),
            UserFeedback(profile=child.profile, film=saw, stars=5),
            UserFeedback(profile=child.profile, film=sequel, mark="seen"),
        ]
    )
    access = child.get("/recommended/").context["access"]
    ((liked_row, rows),) = find_liked_film_shelves(access, load_user_preferences(access), 3, 6, False)
    metadata = access.catalogue.metadata
    assert metadata.ids[liked_row] == toy_story.pk
    assert len(rows) == 6 and access.allowed_mask[rows].all()
    assert {toy_story.pk, sequel.pk}.isdisjoint(metadata.ids[rows])
    assert all("Animation" in metadata.genres[row] for row in rows)


def test_a_new_viewer_picks_favourites(child):
    favourites = [summary.film for summary in child.get("/favourites/").context["cards"][:3]]
    child.post("/favourites/", {"film": [film.pk for film in favourites]})
    assert set(get_listed_titles(child, "/seen/")) == {film.title for film in favourites}
    assert any(card.ranking_reason for card in child.get("/recommended/").context["cards"])


@pytest.mark.parametrize(
    ("mark", "url", "is_still_recommended"),
    [("watchlist", "/watchlist/", True), ("seen", "/seen/", False), ("unwanted", "/not-interested/", False)],
)
def test_mark_moves_a_film_to_its_list(parent, mark, url, is_still_recommended):
    film = parent.get("/recommended/").context["cards"][0].film
    post_feedback(parent, film, mark=mark)
    assert get_listed_titles(parent, url) == [film.title]
    assert (film.title in get_listed_titles(parent, "/recommended/")) == is_still_recommended
    post_feedback(parent, film, unmark=mark)
    assert get_listed_titles(parent, url) == []


def test_unrated_film_is_ranked_by_its_content(index_library, library, parent):
    for genres in ("Animation/Family/Comedy", "Horror/Thriller"):
        make_film_directory(
            library, f"{genres[:6]} (1998)", {"movie.nfo": f"<movie><genre>{genres}</genre></movie>"}
        )
    index_library()
    post_feedback(parent, TOY_STORY_IMDB_ID, stars="5")
    assert get_listed_titles(parent, "/recommended/") == ["Animat", "Horror"]
    post_feedback(parent, TOY_STORY_IMDB_ID, stars="")
    for film in Film.objects.filter(genres=["Horror", "Thriller"], directory=None)[:5]:
        post_feedback(parent, film, stars="5")
    assert get_listed_titles(parent, "/recommended/") == ["Horror", "Animat"]


def test_group_view_combines_the_strictest_limits_and_all_ratings(parent, child):
    teen = Profile.objects.create(account=parent.account, name="Teen", preset="teen")
    post_feedback(child, TOY_STORY_IMDB_ID, stars="5")
    response = parent.get(f"/recommended/?with={child.profile.pk}&with={teen.pk}")
    access = response.context["access"]
    assert (access.locked, access.policy) == (True, child.profile.policy)
    assert (
        response.context["page"].paginator.count == child.get("/recommended/").context["page"].paginator.count
    )
    assert "Because Child liked Toy Story" in response.text


def test_similar_films_are_within_the_limits(child):
    response = child.get(Film.objects.get(imdb_id=TOY_STORY_IMDB_ID).get_absolute_url())
    assert are_all_allowed(response, "similar")
    films = Film.objects.filter(pk__in=[card.film.pk for card in response.context["similar"]])
    assert len(films) >= 6 and all("Animation" in film.genres for film in films)


@pytest.mark.parametrize(
    "export", [IMDB_EXPORT, LETTERBOXD_EXPORT, MOVIELENS_EXPORT], ids=["imdb", "letterboxd", "movielens"]
)
def test_an_upload_imports_what_matches_and_lists_the_rest(parent, export):
    def upload_ratings():
        file = SimpleUploadedFile("ratings.csv", export.encode())
        return parent.post(f"/profiles/{parent.profile.pk}/ratings/", {"file": file}, follow=True).text

    page = upload_ratings()
    assert "1 added, 0 changed, 0 unchanged, 1 skipped" in page
    assert "it is not in the catalogue" in page
    assert "<b>Unheard" not in page
    assert list(UserFeedback.objects.values_list("film__imdb_id", "stars")) == [(TOY_STORY_IMDB_ID, 4.5)]
    assert "0 added, 0 changed, 1 unchanged" in upload_ratings()


def test_letterboxd_zip_imports_marks_and_offers_paged_near_matches(parent, tmp_path):
    header, url = "Date,Name,Year,Letterboxd URI\n", f"/profiles/{parent.profile.pk}/ratings/"
    unknown_rows = "".join(f"2024-01-02,Zzqzzq {index},2001,x\n" for index in range(25))
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr(
            "ratings.csv", f"{header.strip()},Rating\n2024-01-02,Tyo Story,1995,x,4\n2024-01-02,Up,2009,x,5\n"
        )
        archive.writestr(
            "watched.csv", f"{header},Tyo Story,1995,x\n,Up,2009,x\n,Shrek,2001,x\n,Elf,2003,x\n"
        )
        archive.writestr("watchlist.csv", f"{header}2024-01-02,Elf,2003,x\n{unknown_rows}")
    with (tmp_path / "export.zip").open("rb") as file:
        response = parent.post(url, {"file": file}, follow=True)
    assert "3 added, 0 changed, 0 unchanged, 26 skipped" in response.text
    assert set(get_listed_titles(parent, "/seen/")) == {"Up", "Shrek"}
    assert get_listed_titles(parent, "/watchlist/") == ["Elf"]
    assert len(response.context["items"]) == 10
    assert len(parent.get(f"{url}?page=3").context["items"]) == 6

    entry, (card, *_) = response.context["items"][0]
    assert card.film.title == "Toy Story"
    assert parent.post(f"{url}match/", {"entry": entry.pk, "film": "x"}).status_code == 404
    for _ in range(2):
        response = parent.post(f"{url}match/", {"entry": entry.pk, "film": card.film.pk}, follow=True)
        assert response.context["page"].paginator.count == 25
    assert UserFeedback.objects.get(film=card.film.pk).stars == 4
    assert not parent.post(f"{url}match/", {"dismiss_all": "1"}, follow=True).context["items"]


def test_lone_letterboxd_table_is_identified_by_its_file_name(parent):
    def upload_table(name):
        file = SimpleUploadedFile(name, b"Date,Name,Year,Letterboxd URI\n2024-01-02,Elf,2003,x\n")
        return parent.post(f"/profiles/{parent.profile.pk}/ratings/", {"file": file}, follow=True).text

    assert "name it watched.csv or watchlist.csv" in upload_table("films.csv")
    assert "1 added" in upload_table("Watched (1).csv")
    assert "0 added, 0 changed, 1 unchanged" in upload_table("watchlist.csv")
    assert get_listed_titles(parent, "/seen/") == ["Elf"]
    UserFeedback.objects.update(stars=4, mark="")
    upload_table("watchlist.csv")
    assert get_listed_titles(parent, "/watchlist/") == []


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [(b"%PDF-1.4", "PDF"), (IMDB_EXPORT.encode() * 100_000, "10 MB")],
    ids=["kind", "size"],
)
def test_a_bad_upload_is_refused_and_changes_nothing(parent, content, expected_message):
    file = SimpleUploadedFile("ratings.csv", content)
    response = parent.post(f"/profiles/{parent.profile.pk}/ratings/", {"file": file})
    assert response.status_code == 400
    assert expected_message in str(response.context["form"].errors)
    assert not UserFeedback.objects.exists()


@pytest.mark.parametrize("export", [IMDB_EXPORT, MOVIELENS_EXPORT], ids=["dated", "undated"])
def test_an_old_export_does_not_undo_a_newer_rating(parent, run_command, tmp_path, export):
    post_feedback(parent, TOY_STORY_IMDB_ID, stars="2")
    (tmp_path / "imdb.csv").write_text(export)
    assert "0 changed, 1 unchanged" in run_command("import_ratings", tmp_path / "imdb.csv")
    assert UserFeedback.objects.get().stars == 2


def test_ratings_imported_before_setup_retrain_the_model_and_pass_to_the_admin(run_command, client, tmp_path):
    with zipfile.ZipFile(tmp_path / "letterboxd.zip", "w") as archive:
        archive.writestr("ratings.csv", LETTERBOXD_EXPORT)
    run_command("import_ratings", tmp_path / "letterboxd.zip")
    assert not RankingModelRecord.objects.exists()
    assert "ranking model is up to date" in run_command("reindex")
    assert RankingModelRecord.objects.exists()
    client.post(get_setup_url_path(), {"username": "parent", "password1": PASSWORD, "password2": PASSWORD})
    assert get_listed_titles(client, "/seen/") == ["Toy Story"]


def test_recommend_ranks_each_file_as_the_pages_would_and_stores_nothing(run_command, child, tmp_path):
    (tmp_path / "a.csv").write_text(IMDB_EXPORT)
    (tmp_path / "b.csv").write_text(LETTERBOXD_EXPORT)
    output = run_command("recommend", tmp_path / "a.csv", tmp_path / "b.csv", "--json", "--count", "5")
    first, second = map(json.loads, output.splitlines())
    assert (first["path"], second["path"]) == (str(tmp_path / "a.csv"), str(tmp_path / "b.csv"))
    assert not UserFeedback.objects.exists()
    run_command("import_ratings", tmp_path / "b.csv", "--to", "parent/Child")
    assert [film["title"] for film in second["films"]] == get_listed_titles(child, "/recommended/")[:5]
    with pytest.raises(CommandError, match=r"absent\.csv: no such file"):
        run_command("recommend", tmp_path / "absent.csv")
