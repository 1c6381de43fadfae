import io
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from recommender.models import Edit, Film, FindingRecord, Profile, Source
from tests.support.films import (
    CLEAN_LINES,
    PROFANE_LINE,
    SAMPLE_TRAILER,
    build_feature_video,
    build_nfo,
    build_srt,
    make_film_directory,
)
from tests.support.kodi_edl import CUT, MUTE, get_action_at, read_edl

pytestmark = pytest.mark.django_db


class EditsPage:
    """One film's edits page, and the files that a parent downloads from it."""

    def __init__(self, client, profile, scan_library):
        self.client, self.profile, self.scan_library = client, profile, scan_library

    @property
    def url(self):
        video = Source.objects.filter_videos().get(film__directory__isnull=False)
        return f"/profiles/{self.profile.pk}/films/{video.film_id}/edits/"

    def submit_form(self, operation, **fields):
        return self.client.post(self.url, {"operation": operation, **fields})

    def list_rows(self):
        return self.client.get(self.url).context["rows"]

    def download_file(self, suffix):
        files = zipfile.ZipFile(
            io.BytesIO(self.client.get(self.url.replace("edits/", "player.zip")).getvalue())
        )
        return files.read(next(name for name in files.namelist() if name.endswith(suffix))).decode()

    def get_actions(self, *seconds):
        entries = read_edl(self.download_file(".edl"))
        return [get_action_at(entries, second) for second in seconds]


@pytest.fixture
def page(parent, run_command, library):
    subtitles = build_srt(CLEAN_LINES[:3], [PROFANE_LINE, "You nincompoop.", "Secret line."])
    files = {
        "Rude (2020).mp4": build_feature_video(),
        "Rude (2020).en.srt": subtitles,
        "movie.nfo": build_nfo(),
    }
    make_film_directory(library, "Rude (2020)", files)

    def scan_library():
        run_command("import_library", library)
        for stage in ("text", "tracks"):
            run_command("reindex", "--stage", stage)

    scan_library()
    return EditsPage(parent, Profile.objects.create(account=parent.account, name="Sam"), scan_library)


def test_a_parent_adds_trims_removes_and_restores_edits(page):
    video = Source.objects.filter_videos().get()
    Source.objects.filter(pk=video.pk).update(status="whole", screened_fingerprint=video.fingerprint)
    FindingRecord.objects.create(
        source=video, category="violence", label="fight", labels=["fight"], score=0.7, start=100, end=130
    )
    assert page.get_actions(101, 120, 531, 536, 541) == [CUT, CUT, MUTE, None, None]
    scene, line = page.list_rows()
    page.submit_form("trim", edit=scene["key"], kind="skip", start="1:50", end="0:02:05.5")
    page.submit_form("remove", edit=line["key"])
    page.submit_form("add", kind="mute", start="9:00,5", end="9:01", note="<script>")
    page.submit_form("words", words="Nincompoop")
    assert page.get_actions(101, 120, 531, 536, 540.7) == [None, CUT, None, MUTE, MUTE]
    subtitles = page.download_file(".srt")
    assert (PROFANE_LINE in subtitles, "You ****." in subtitles, "Secret" in subtitles) == (True, True, False)
    assert "&lt;script&gt;" in page.client.get(page.url).text
    assert "has changed since" in page.submit_form("remove", edit=line["key"]).text
    page.submit_form("restore", id=Edit.objects.get(is_exemption=True, action="mute").pk)
    assert page.get_actions(531) == [MUTE]
    page.profile = Profile.objects.create(account=page.profile.account, name="Sibling")
    assert page.get_actions(101, 536, 540.7) == [CUT, None, None]


def test_bad_input_is_explained_and_changes_nothing(page, child):
    def upload_filter(text, **fields):
        return page.submit_form("import", file=SimpleUploadedFile("a.skp", text.encode()), **fields)

    text = "0:01:00 --> 0:01:10\nviolence 2\n\n1:30:00 --> 1:30:02\nprofanity audio 1\n"
    for response, message in (
        (page.submit_form("add", kind="skip", start="nan", end="5"), "is not a time"),
        (page.submit_form("add", kind="skip", start="9", end="5"), "must end after it starts"),
        (page.submit_form("words", words="*"), "needs a letter"),
        (upload_filter(text, offset="600"), "after the video’s end"),
        (upload_filter(text, offset="-100"), "before the film starts"),
        (upload_filter(text, offset="inf"), "offset in seconds"),
        (page.submit_form("import"), "Choose an .mcf"),
        (page.submit_form("make_copy"), "MATINEE_CLEAN_COPY_DIR"),
    ):
        assert (response.status_code, message in response.text) == (400, True), message
    assert child.post(page.url, {"operation": "words"}).status_code == 403
    locked_url = page.url.replace(f"/profiles/{page.profile.pk}/", f"/profiles/{child.profile.pk}/")
    assert "takes the PIN" in page.client.post(locked_url, {"operation": "live"}).text
    assert not Edit.objects.exists()
    for _ in range(2):
        upload_filter(text, offset="-2,5")
    assert list(Edit.objects.values_list("action", "start")) == [("skip", 57.5), ("mute", 5397.5)]


def test_edits_follow_the_video_and_are_suspended_for_another_length(page, library):
    page.submit_form("add", kind="skip", start="3", end="4")
    video_path = (library / "Rude (2020)").rename(library / "Toy Story (1995)") / "Rude (2020).mp4"
    for path in list(video_path.parent.iterdir()):
        path.rename(path.with_name(path.name.replace("Rude (2020)", "Toy Story (1995)")))
    video_path = video_path.with_stem("Toy Story (1995)")
    page.scan_library()
    assert Edit.objects.get().video.film == Film.objects.get(imdb_id="tt0114709")
    video_path.unlink()
    page.scan_library()
    video_path.write_bytes(build_feature_video() + b"\0\0\0\x08free")
    page.scan_library()
    assert page.get_actions(3.5) == [CUT]

    video_path.write_bytes(SAMPLE_TRAILER.read_bytes())
    for _ in range(2):  # Before and after the scan.
        assert page.get_actions(3.5) == [None]
        assert "edits for Sam are not applied" in page.download_file("README.txt")
        page.scan_library()
    assert "not being applied" in page.client.get(Edit.objects.get().video.film.get_absolute_url()).text
    page.submit_form("resume", offset="-2")
    assert page.get_actions(1.5, 3.5) == [CUT, None]
