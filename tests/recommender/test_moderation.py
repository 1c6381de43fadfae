"""Moderation: review decisions, set levels, the audit log, undo and the status page."""

import pytest
from django.contrib.auth.models import User
from django.urls import reverse

from recommender.models import AuditLogEntry, Film, FindingRecord, Job, Profile, Report
from tests.support.clients import create_signed_in_client, create_token_client, get_listed_titles
from tests.support.films import PROFANE_LINE, make_clean_film, make_film_directory

pytestmark = pytest.mark.django_db


def get_offensive_findings():
    return FindingRecord.objects.filter(label="offensive")


def post_review(browser, review_status, *findings, expected_status="open"):
    return browser.post(
        "/desk/rule/",
        {"ruling": review_status, "flag": [f"{finding.pk}:{expected_status}" for finding in findings]},
        follow=True,
    )


def undo_last_batch(browser):
    return browser.post(
        f"/desk/undo/{AuditLogEntry.objects.filter(is_undo=False).first().batch}/", follow=True
    )


def set_levels(browser, film, **levels):
    return browser.post(f"/films/{film.pk}/levels/", levels, follow=True)


@pytest.fixture
def other_admin(db):
    return create_signed_in_client(User.objects.create_user("other", is_staff=True))


def test_a_dismissal_changes_the_verdict_at_once_and_can_be_undone(films, parent, child):
    post_review(parent, "dismissed", get_offensive_findings().get())
    assert sorted(get_listed_titles(child, "/recommended/")) == ["<b>Rude", "Méadow"]
    undo_last_batch(parent)
    assert get_listed_titles(child, "/recommended/") == ["Méadow"]
    reopening, dismissal = parent.get("/desk/history/").context["batches"]
    assert dismissal.description.startswith("Dismissed the line “")
    assert dismissal.description.endswith(" of the subtitles in <b>Rude (2020)")
    assert (dismissal.is_undone, dismissal.undo_description) == (True, "")
    assert reopening.description == dismissal.description.replace("Dismissed", "Reopened")


def test_api_queue_lists_decisive_findings_first_with_context(index_library, library, parent):
    make_clean_film(library, "Adult anyway (2020)", extra=[PROFANE_LINE], certificate="R")
    make_clean_film(library, "Nearly Mild (2020)", extra=["Before.", PROFANE_LINE, "After."])
    index_library()
    first, second = create_token_client(parent.profile).get("/api/flags").json()["flags"]
    assert (first["decisive"], first["context"], second["decisive"]) == (True, ["Before.", "After."], False)


def test_bulk_review_is_undone_as_one_batch(index_library, library, parent):
    make_clean_film(library, extra=[PROFANE_LINE] * 3)
    index_library()
    assert "Confirmed 3 lines in Meadow" in post_review(parent, "confirmed", *get_offensive_findings()).text
    assert "Undo all 3" in parent.get("/desk/history/").text
    assert "Undone: Confirmed 3 lines in Meadow" in undo_last_batch(parent).text
    assert [finding.review_status for finding in get_offensive_findings()] == ["open"] * 3


def test_undo_skips_a_finding_that_another_admin_decided_since(index_library, library, parent, other_admin):
    make_clean_film(library, extra=[PROFANE_LINE] * 3)
    index_library()
    post_review(parent, "confirmed", *get_offensive_findings())
    batch, finding = AuditLogEntry.objects.first().batch, get_offensive_findings().first()
    post_review(other_admin, "dismissed", finding, expected_status="confirmed")
    post_review(other_admin, "confirmed", finding, expected_status="dismissed")
    assert "Undo 2<" in parent.get("/desk/history/").text
    page = parent.post(f"/desk/undo/{batch}/", follow=True).text
    assert "Undone: Confirmed 2 lines" in page
    assert "because other has changed it since" in page
    assert [finding.review_status for finding in get_offensive_findings()] == ["confirmed", "open", "open"]


def test_concurrent_admin_changes_are_rejected_as_conflicts(films, parent, other_admin):
    finding = get_offensive_findings().get()
    post_review(parent, "confirmed", finding)
    assert "already confirmed" in post_review(parent, "confirmed", finding).text
    page = post_review(other_admin, "dismissed", finding).text
    assert "Not saved: the line “" in page
    assert "parent last confirmed it." in page
    first = AuditLogEntry.objects.get().batch
    post_review(other_admin, "dismissed", finding, expected_status="confirmed")
    assert "/desk/undo/" not in parent.get("/desk/").text
    assert "because other has changed it since" in parent.post(f"/desk/undo/{first}/", follow=True).text
    assert get_offensive_findings().get().review_status == "dismissed"
    set_levels(parent, films[0], fright=8)
    assert "parent last set it to 8" in set_levels(other_admin, films[0], fright=1).text


def test_set_level_determines_the_verdict_survives_reindexing_and_can_be_undone(
    films, parent, child, run_command
):
    set_levels(parent, films[0], fright=8)
    run_command("reindex", "--all")
    assert "Méadow" not in get_listed_titles(child, "/recommended/")
    undo_last_batch(parent)
    assert get_listed_titles(child, "/recommended/") == ["Méadow"]


def test_set_level_does_not_override_an_active_finding(films, parent, child):
    response = set_levels(parent, films[1], language=0)
    [message] = response.context["messages"]
    assert (message.level_tag, str(message)[:17]) == ("warning", "Language stays at")
    assert get_listed_titles(child, "/recommended/") == ["Méadow"]


def test_an_unscreened_film_needs_all_four_levels(films, parent, child):
    set_levels(parent, films[2], violence=1, language=1, fright=1)
    assert "Unknown" not in get_listed_titles(child, "/recommended/")
    set_levels(parent, films[2], sex=1)
    assert "Unknown" in get_listed_titles(child, "/recommended/")


def test_only_an_admin_in_an_unlocked_profile_can_moderate(films, parent, child, client):
    finding, viewer = (
        get_offensive_findings().get(),
        create_signed_in_client(User.objects.create_user("viewer")),
    )
    assert post_review(client, "dismissed", finding).redirect_chain[0][0].startswith("/sign-in/")
    assert (
        post_review(viewer, "dismissed", finding).status_code
        == post_review(child, "dismissed", finding).status_code
        == 403
    )
    assert get_offensive_findings().get().review_status == "open"


def test_viewer_report_appears_in_the_review_queue(films, parent, child):
    for text in ("First", "It <b>scared</b> me"):
        child.post(f"/films/{films[0].pk}/report/", {"text": text})
    assert "It &lt;b&gt;scared" in parent.get("/desk/").text
    assert [finding.verdict for finding in Report.objects.all()] == ["Recommended for Child"] * 2
    Profile.objects.filter(name="Child").delete()
    parent.post(f"/desk/reports/{Report.objects.last().pk}/")
    assert [report.text for report in parent.get("/desk/").context["reports"]] == ["First"]


def test_undo_after_closing_a_report_reopens_it_and_nothing_older(films, parent):
    post_review(parent, "dismissed", get_offensive_findings().get())
    report = Report.objects.create(film=films[0], verdict="", text="Too scary")
    batch = parent.post(f"/desk/reports/{report.pk}/", follow=True).context["last_batch"]
    assert batch.undo_description == "Closed the report “Too scary” on Méadow (2020)"
    for _ in range(2):
        response = parent.post(f"/desk/undo/{batch.last_entry.batch}/", follow=True)
        assert "/desk/undo/" not in response.text
    assert (Report.objects.get().closed, get_offensive_findings().get().review_status) == (False, "dismissed")


def test_undoing_a_restoration_waives_no_blocker(index_library, library, parent):
    make_film_directory(library, "Broken (2020)", {"film.en.srt": "Not subtitles."})
    index_library()
    film = Film.objects.get(title="Broken", year=2020)
    url = reverse("waive_blockers", args=[film.pk])
    parent.post(url, {"blocker": film.score.blockers})
    parent.post(url, {"restore": ""})
    assert "This cannot be undone here" in undo_last_batch(parent).text
    film.refresh_from_db()
    assert film.waived_blockers == []


def test_the_status_page_names_failures_and_unscreened_films(index_library, library, parent):
    make_film_directory(library, "Broken (2020)", {"trailer.mp4": ""})
    index_library()
    Job.objects.create(stage="taste", error="the disk is full")
    page = parent.get("/status/").text
    for text in ("trailer.mp4: ", "1 title with nothing to judge by", "Broken (2020)", "the disk is full"):
        assert text in page
    parent.post("/status/")
    assert "Learning from your ratings: 1" in parent.get("/status/").text
