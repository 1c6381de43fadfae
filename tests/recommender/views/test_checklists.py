"""Check a list: matching, the report, and titles with uploaded subtitles."""

import csv
import io

import pytest
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile

from recommender.importers.checklists import RESUBMISSION_PERIOD, ListedTitleMatcher
from recommender.importers.uploads import MAX_ATTEMPT_COUNT
from recommender.jobs import claim_job
from recommender.models import Checklist, Film, Job, Override, Score, Stage, UploadedTitle
from recommender.tasks.stages import run_job
from tests.support.catalogue import delete_catalogue_rows
from tests.support.clients import create_signed_in_client
from tests.support.films import CLEAN_LINES, PROFANE_LINE, build_srt, make_clean_film, make_series_directory

pytestmark = pytest.mark.django_db

EXPECTED_MATCHES = {
    "toy story": "Toy Story (1995)",
    "Lion King, The 1994": "The Lion King (1994)",
    "Incredibles": "The Incredibles (2004)",
    "Blade Runner 2049": "Blade Runner 2049 (2017)",
    "1917": "1917 (2019)",
    "Harry Potter and the Philosopher's Stone": "Harry Potter and the Sorcerer's Stone (2001)",
    "tt0114709": "Toy Story (1995)",
    "The Lion King tt0110357": "The Lion King (1994)",
    "The Lion King": "ambiguous",
    "Toy Story (2020)": "ambiguous",
    "Pulp Fiction tt0114709": "ambiguous",
    "Toy Story tt9999991": "ambiguous",
    "Toy Story (1995) - Unrated": "ambiguous",
    "Toy Story (the remake) (1995)": "ambiguous",
    "Toy Stroy": "not found",
    "tt9999991": "not found",
}


def create_list(client, text="", audience="age-9", **fields):
    response = client.post("/lists/", {"text": text, "audience": audience} | fields)
    assert response.status_code == 302
    return Checklist.objects.get(pk=response.url.split("/")[2])


def download_rows(client, checklist):
    content = client.get(f"/lists/{checklist.pk}/report.csv").content
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def list_verdicts(client, checklist):
    return [row["Verdict"] for row in download_rows(client, checklist)]


def upload_subtitles(client, entry, text, file_name="film.srt", **fields):
    url = f"/lists/{entry.checklist_id}/titles/{entry.pk}/add/"
    return client.post(url, {"subtitles": SimpleUploadedFile(file_name, text.encode())} | fields)


def run_upload_job():
    run_job(claim_job(Job.objects.filter(stage=Stage.UPLOAD), "test"), lambda fraction: None)


def test_only_certain_matches_are_resolved(parent):
    matcher = ListedTitleMatcher(parent.account)

    def describe_match(text):
        film_id, _, candidate_ids = matcher.match_text(text)
        return str(Film.objects.get(pk=film_id)) if film_id else "ambiguous" if candidate_ids else "not found"

    assert {text: describe_match(text) for text in EXPECTED_MATCHES} == EXPECTED_MATCHES


def test_a_list_is_resolved_reported_and_private(parent, child):
    delete_catalogue_rows(["toystory", "thelionking", "pulpfiction"])
    text = (
        "1. Toy Story\n2. The Lion King\n3. Pulp Fiction\n4. =1+<b>\n5. tt0114709\n6. Toy Story (1995) uncut"
    )
    checklist = create_list(parent, text, name="Club")
    assert create_list(parent, text, name="Club") == checklist
    assert list_verdicts(parent, checklist) == [
        *("Recommended", "Which film?", "Not recommended", "Not found", "Which film?")
    ]
    url, (_, lion_king, pulp_fiction, formula, uncut) = checklist.get_absolute_url(), checklist.entries.all()
    assert "=1+&lt;b&gt;" in parent.get(f"{url}titles/").text
    for entry, imdb_id in ((lion_king, "tt0110357"), (uncut, "tt0114709")):
        parent.post(f"{url}titles/{entry.pk}/", {"film": Film.objects.get(imdb_id=imdb_id).pk})
    parent.post(f"{url}titles/{formula.pk}/", {"note": "@note"})
    rows = download_rows(parent, checklist)
    assert [rows[index]["Verdict"] for index in (1, 4)] == ["Recommended", "Not sure enough"]
    assert (rows[3]["Listed as"], rows[3]["Notes"]) == ("'=1+<b>", "'@note")
    assert "club-age-9.csv" in parent.get(f"{url}report.csv")["Content-Disposition"]

    Override.objects.create(profile=child.profile, film=pulp_fiction.film, allowed=True)
    parent.post(url, {"audience": f"profile-{child.profile.pk}"})
    assert list_verdicts(parent, checklist)[2] == "Allowed by a parent"
    child.profile.delete()
    assert "<b>age 3</b>" in parent.get(url).text
    parent.post(url, {"audience": "age-18"})
    assert list_verdicts(parent, checklist)[2:4] == ["Recommended", "Not found"]

    other = create_signed_in_client(User.objects.create_user("other"))
    for path in ("", "report.csv", "titles/", f"titles/{formula.pk}/", f"titles/{formula.pk}/add/"):
        assert other.get(url + path).status_code == 404
    other.post(f"{url}delete/")
    assert [parent.post(f"{url}titles/{formula.pk}/", {"remove": "1"}).status_code for _ in range(2)] == [
        302
    ] * 2
    page = parent.post(
        f"{url}titles/{uncut.pk}/", {"text": "Pulp Fiction", "next": f"{url}titles/{uncut.pk}/"}, follow=True
    ).text
    assert (checklist.entries.count(), "Pulp Fiction (1994)" in page) == (4, True)
    assert [parent.post(f"{url}delete/").status_code for _ in range(2)] == [302] * 2
    assert not Checklist.objects.exists()


def test_a_rejected_file_keeps_the_pasted_text(parent):
    workbook = SimpleUploadedFile("films.xlsx", b"PK\x03\x04data")
    response = parent.post("/lists/", {"text": "Paddington 3", "file": workbook, "audience": "age-9"})
    assert response.status_code == 400
    assert all(text in response.text for text in ("Paddington 3", "workbook"))
    assert not Checklist.objects.exists()


def test_the_worst_episode_or_copy_decides(parent, library, index_library):
    make_clean_film(library, "Meadow (2020)")
    make_clean_film(library, "Meadow (2020) {edition-Unrated}", extra=[PROFANE_LINE] * 9)
    make_series_directory(library, "Hedgerow (2020)", {"S01E01.srt": (), "S01E02.srt": [PROFANE_LINE]})
    delete_catalogue_rows()
    index_library()
    checklist = create_list(parent, file=SimpleUploadedFile("a.csv", b"Title;Year\nMeadow;\nHedgerow;2020\n"))
    film_row, series_row = download_rows(parent, checklist)
    assert (film_row["Verdict"], series_row["Verdict"]) == ("Not recommended", "Some episodes")
    assert film_row["Reason"].startswith("Your Unrated copy")
    for copy in Film.objects.filter(title="Meadow"):
        checklist.entries.update(film=copy)
        assert list_verdicts(parent, checklist)[0] == "Not recommended"


def test_a_listed_edition_gets_no_verdict_or_age_from_another(parent):
    film = Film.objects.get(imdb_id="tt0114709")
    Film.objects.filter(pk=film.pk).update(edition="Extended Cut")
    suffixes = ("X-Rated", "Unrated", "Extended Edition", "rated G")
    checklist = create_list(parent, "\n".join(f"Toy Story (1995) {suffix}" for suffix in suffixes))
    checklist.entries.update(film=film)
    assert [(row["Verdict"], bool(row["From age"])) for row in download_rows(parent, checklist)] == [
        *[("Not sure enough", False)] * 2,
        *[("Recommended", True)] * 2,
    ]


def test_a_title_with_no_year_is_not_taken_for_a_listed_namesake(parent):
    upload = UploadedTitle.objects.create(account=parent.account, title="Zzyzx Garden")
    matcher = ListedTitleMatcher(parent.account)
    assert matcher.match_text("Zzyzx Garden").upload_id == upload.pk
    assert matcher.match_text("Zzyzx Garden (1975)").upload_id is None


def test_the_same_titles_later_make_a_new_list(parent):
    checklist = create_list(parent, "Toy Story")
    checklist.entries.all().delete()
    Checklist.objects.update(created_at=checklist.created_at - RESUBMISSION_PERIOD)
    assert list_verdicts(parent, create_list(parent, "Toy Story")) == ["Recommended"]


def test_an_upload_is_screened_replaced_and_removed(parent):
    checklist = create_list(parent, "Zzyzx Garden (2026)", "age-13")
    entry, fields = checklist.entries.get(), {"title": "Zzyzx Garden", "year": 2026, "certificate": "G"}
    assert "holds no SRT" in upload_subtitles(parent, entry, "Prose.", **fields).text
    for _ in range(2):  # A double click.
        upload_subtitles(parent, entry, build_srt(CLEAN_LINES), **fields)
    assert "0 of 1 done" in parent.get(checklist.get_absolute_url()).text
    assert list_verdicts(parent, checklist) == ["Not screened yet"]
    run_upload_job()
    assert list_verdicts(parent, create_list(parent, "zzyzx garden", "age-13")) == ["Recommended"]
    other = create_signed_in_client(User.objects.create_user("other"))
    assert list_verdicts(other, create_list(other, "Zzyzx Garden")) == ["Not found"]

    upload_subtitles(parent, entry, build_srt(CLEAN_LINES, cue_count=500), minutes=120, **fields)
    run_upload_job()
    assert list_verdicts(parent, checklist)[0] in ("Not sure enough", "Not recommended")

    # After a model update, the report queues the upload again. This time it crashes its worker.
    UploadedTitle.objects.update(screened_version="old", attempt_count=MAX_ATTEMPT_COUNT)
    assert list_verdicts(parent, checklist) == ["Not screened yet"]
    run_upload_job()
    assert list_verdicts(parent, checklist) == ["Could not be screened"]

    url = f"/lists/uploads/{UploadedTitle.objects.get().pk}/delete/"
    other.post(url)
    assert UploadedTitle.objects.exists()
    parent.post(url)
    assert list_verdicts(parent, checklist) == ["Not found"]


def test_an_upload_cannot_make_a_known_film_suitable(parent):
    checklist = create_list(parent, "Zzyzx Garden")
    entry, subtitles, film_count = checklist.entries.get(), build_srt(CLEAN_LINES), Film.objects.count()
    assert "already knows" in upload_subtitles(parent, entry, subtitles, title="Pulp Fiction", year=1994).text
    upload_subtitles(parent, entry, subtitles, title="Pulp Fiction", year=1995, certificate="G")
    run_upload_job()
    assert list_verdicts(parent, checklist) == ["Not recommended"]
    assert (Film.objects.count(), Score.objects.count()) == (film_count, 0)
