"""The review desk: decisive scenes, their grouping, and their clips."""

import random

import pytest

from recommender.catalogue.scores import rescore_film
from recommender.jobs import claim_job
from recommender.models import Film, FindingRecord, Job, Override, Profile, SceneClip, Source, Stage
from recommender.queries.scenes import group_into_scenes
from recommender.services.triage import find_minimal_subset, iterate_decisive_scenes, triage_film
from recommender.tasks.stages import run_job
from tests.support.clients import create_token_client
from tests.support.films import PROFANE_LINE, make_clean_film
from tests.support.timecoded_films import decode_preview, write_timecode_video

pytestmark = pytest.mark.django_db


@pytest.fixture
def film(index_library, library, child):
    make_clean_film(library, extra=["Look out behind you!"])
    index_library()
    return Film.objects.get(title="Meadow", year=2020)


def add_video(film, path="/missing/Meadow.mkv", source_type="trailer"):
    fields = {"fingerprint": "1", "screened_fingerprint": "1", "status": "whole", "duration": 60}
    return Source.objects.create(film=film, source_type=source_type, path=path, **fields)


def add_findings(source, *spans, label="gun", category="violence", **fields):
    findings = [
        source.findings.create(category=category, label=label, score=0.6, start=start, end=end, **fields)
        for start, end in spans
    ]
    rescore_film(source.film_id)
    triage_film(source.film_id)
    return findings


def list_sentences(response):
    return [sentence for review, _ in response.context["reviews"] for _, sentence in review.described_effects]


def post_decision(client, review_status, id_list):
    return client.post("/desk/rule/", {"ruling": f"{review_status}:{id_list}:open"}, follow=True)


def run_clip_job():
    run_job(claim_job(Job.objects.filter(stage=Stage.SCENE_CLIP), "test"), lambda _: None)


def is_visible(client, film):
    return client.get(film.get_absolute_url()).status_code == 200


def test_confirming_the_listed_scene_hides_the_film_and_undo_lists_it_again(film, parent, child):
    video = add_video(film)
    add_findings(video, (5, 6))
    add_findings(video, (5, 7), label="blood")
    add_findings(video, (30, 31), label="fire")
    response = parent.get("/desk/")
    assert list_sentences(response) == ["Confirming this scene would hide it from Child."]
    [(_, [row])] = response.context["reviews"]
    assert (row.scene.label_text, row.scene.time_range, is_visible(child, film)) == (
        "gun, blood",
        "0:05–0:07",
        True,
    )
    response = post_decision(parent, "confirmed", row.scene.id_list)
    assert "Confirmed the scene at 0:05–0:07 of the trailer (gun, blood) in Meadow (2020)." in response.text
    assert (list_sentences(response), is_visible(child, film)) == ([], False)
    response = parent.post(f"/desk/undo/{response.context['last_batch'].last_entry.batch}/", follow=True)
    assert len(list_sentences(response)) == 1


def test_scenes_that_matter_only_together_are_listed_together(film, parent, child):
    add_findings(add_video(film), (5, 9), (20, 24), label="nudity", category="sex")
    child.profile.avoided_topics = ["nudity"]
    child.profile.save()
    triage_film(film.pk)
    response = parent.get("/desk/")
    assert list_sentences(response) == ["Dismissing these 2 scenes would let Child watch it."]
    [(_, rows)] = response.context["reviews"]
    response = post_decision(parent, "dismissed", rows[0].scene.id_list)
    assert list_sentences(response) == ["Dismissing this scene would let Child watch it."]
    assert not is_visible(child, film)
    post_decision(parent, "dismissed", rows[1].scene.id_list)
    assert is_visible(child, film)


def test_effects_follow_new_profiles_overrides_and_rescoring(film, parent, child, run_command):
    subtitles = film.sources.get()
    add_findings(subtitles, (528, 534), label="violent stretch")
    sam = Profile.objects.create(account=parent.account, name="Sam", preset="child", caution="relaxed")
    assert "Look out behind you!" in parent.get("/desk/").text
    run_command("reindex")
    assert "Sam" in list_sentences(parent.get("/desk/"))[0]
    Override.objects.create(profile=sam, film=film, allowed=True)
    assert list_sentences(parent.get("/desk/")) == ["Confirming this passage would hide it from Child."]
    rescore_film(film.pk)
    assert parent.get("/desk/").context["page"].paginator.count == 0
    triage_film(film.pk)
    Override.objects.create(profile=child.profile, film=film, allowed=False)
    assert parent.get("/desk/").context["page"].paginator.count == 0


def test_swear_words_are_listed_only_by_film(film, parent):
    add_findings(film.sources.get(), (5, 7), label="offensive", category="language", text=PROFANE_LINE)
    assert list_sentences(parent.get("/desk/")) == []
    assert f"/desk/films/{film.pk}/" in parent.get("/desk/films/?q=mead").text
    response = parent.get(f"/desk/films/{film.pk}/")
    assert (response.context["group"], PROFANE_LINE in response.text) == ("swearing", True)


def test_a_line_in_two_tracks_is_one_scene_but_a_repeated_line_is_two():
    tracks = [Source(pk=pk, film_id=1, source_type="subtitles") for pk in (1, 2)]
    cues = [
        (0, 10, "You fool!"),
        (0, 13, "You fool!"),
        (1, 11, "you fool"),
        (1, 14, "you fool"),
        (1, 10, "Dolt"),
    ]
    findings = [
        FindingRecord(pk=pk, source=tracks[track], start=start, end=start + 2, text=text)
        for pk, (track, start, text) in enumerate(cues, 1)
    ]
    assert [scene.id_list for scene in group_into_scenes(findings)] == ["1,3", "5", "2,4"]


def test_searches_agree_with_exhaustive_checks():
    generator = random.Random(0)
    for _ in range(200):
        weights = [generator.random() for _ in range(generator.randint(1, 12))]
        threshold = generator.uniform(0.01, 0.99) * sum(weights)

        def exceeds_threshold(subset, threshold=threshold):
            return sum(subset) > threshold

        singles = [weight for weight in weights if weight > threshold]
        assert list(iterate_decisive_scenes(weights, exceeds_threshold)) == singles
        subset = find_minimal_subset(weights, exceeds_threshold)
        assert sum(subset) - min(subset) <= threshold < sum(subset)


def test_clip_shows_the_scene_and_is_served_only_to_admins(film, parent, child, client, tmp_path, settings):
    settings.DATA_DIR, path = tmp_path, tmp_path / "Meadow.mkv"
    write_timecode_video(path, 12)
    video = add_video(film, path)
    url = f"/desk/clip/?scene={add_findings(video, (6, 7))[0].pk}"
    assert "Cutting the clip" in parent.get(url).text
    run_clip_job()
    clip = SceneClip.objects.get()
    file_url = f"/desk/clips/{clip.name}.mp4"
    assert file_url in parent.get(url).text
    assert parent.get(file_url).getvalue() == clip.path.read_bytes()
    times = decode_preview(clip.path).source_times
    assert (times[0], times[-1]) == pytest.approx((4, 9), abs=0.1)
    for other_client in (child, client, create_token_client(child.profile)):
        assert {other_client.get(url).status_code, other_client.get(file_url).status_code} <= {302, 403}
    clip.path.unlink()
    path.write_bytes(b"damaged")
    assert "Cutting the clip" in parent.get(url).text
    run_clip_job()
    assert "it is not a video" in parent.get(url).text


@pytest.mark.parametrize("value", ["", "x", "1,", "-1", "9" * 30])
def test_malformed_ids_are_rejected(parent, value):
    assert parent.get("/desk/clip/", {"scene": value}).status_code == 404
    assert post_decision(parent, "confirmed", value).status_code == 400
    assert parent.get("/desk/history/", {"before": value}).status_code == 200
