"""Rescanning a library after its files are moved, deleted or restored."""

import random
import shutil
import subprocess
import sys

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from classifiers.core.errors import MatineeError
from classifiers.screening.sources import get_screening_version
from recommender.importers.library import SAMPLE_LIBRARY, import_library, register_library, rescan_libraries
from recommender.models import Film, FindingRecord, Job, Library, Override, Source, UserFeedback
from recommender.services.screening import get_stale_sources
from tests.support.films import create_file_tree

pytestmark = pytest.mark.django_db

FILES = ["Meadow (2020)/Meadow (2020).mkv", "Meadow (2020)/Meadow (2020).en.srt", "Other (2020)/other.mkv"]


def get_owned_films():
    return Film.objects.exclude(directory=None)


def mark_all_screened():
    for source in Source.objects.all():
        source.status, source.screened_fingerprint = "whole", source.fingerprint
        source.screened_version = get_screening_version(source.source_type)
        source.save()
    Job.objects.all().delete()


@pytest.fixture
def screened_film(library, child):
    """A film that is screened, moderated, rated and allowed."""
    import_library(create_file_tree(library, *FILES))
    mark_all_screened()
    film = get_owned_films().get(title="Meadow")
    video = film.sources.get(source_type="feature")
    FindingRecord.objects.create(
        source=video, category="violence", label="gun", score=1, review_status="dismissed"
    )
    UserFeedback.objects.create(profile=child.profile, film=film, stars=5)
    Override.objects.create(profile=child.profile, film=film, allowed=True)
    return film


def assert_state_preserved(film, location):
    assert (get_owned_films().get(directory=location), get_owned_films().count()) == (film, 2)
    assert (
        FindingRecord.objects.get(source__film=film, source__path__startswith=location).review_status
        == "dismissed"
    )
    assert (film.feedback_entries.get().stars, film.overrides.get().allowed) == (5, True)
    assert not get_stale_sources().filter(path__endswith=".mkv").exists()


def copy_then_delete(old, new):
    """Simulate a move between disks, which gives the files new mtimes."""
    shutil.copytree(old, new, copy_function=shutil.copyfile)
    shutil.rmtree(old)


@pytest.mark.parametrize("move", [shutil.move, copy_then_delete])
@pytest.mark.parametrize("destination", ["M/Meadow (2020)", "Another name (2020)", "../second/Meadow (2020)"])
def test_moved_directory_keeps_state_and_is_not_decoded_again(screened_film, library, move, destination):
    import_library(create_file_tree(library.parent / "second", "Empty/"))
    location = (library / destination).resolve()
    location.parent.mkdir(exist_ok=True)
    move(library / "Meadow (2020)", location)
    rescan_libraries()
    assert_state_preserved(screened_film, str(location))


def test_film_follows_a_video_moved_out_of_its_directory(screened_film, library):
    (library / FILES[0]).rename(library / "Wiese.2020.1080p.mkv")
    (library / FILES[1]).unlink()
    create_file_tree(library, "Meadow (2020)/poster.jpg")
    rescan_libraries()
    assert get_owned_films().get(directory=library / "Wiese.2020.1080p.mkv") == screened_film
    assert not get_stale_sources().filter(path__endswith=".mkv").exists()


def test_moved_library_is_paired_at_its_new_path(screened_film, library):
    copy_then_delete(library, library.parent / "nas")
    assert import_library(library.parent / "nas").changed == 2
    assert_state_preserved(screened_film, str(library.parent / "nas/Meadow (2020)"))
    assert rescan_libraries() == []


def test_a_scan_between_the_copy_and_the_delete_loses_nothing(screened_film, library):
    shutil.copytree(library / "Meadow (2020)", library / "M/Meadow (2020)", copy_function=shutil.copyfile)
    rescan_libraries()
    assert get_owned_films().count() == 3
    shutil.rmtree(library / "Meadow (2020)")
    rescan_libraries()
    assert_state_preserved(screened_film, str(library / "M/Meadow (2020)"))


def test_directories_that_swap_names_keep_their_films(screened_film, library):
    (library / FILES[0]).rename(library / "Meadow (2020)/movie.mkv")
    for old, new in (("Meadow (2020)", "x"), ("Other (2020)", "Meadow (2020)"), ("x", "Other (2020)")):
        (library / old).rename(library / new)
    rescan_libraries()
    assert FindingRecord.objects.get().source.film.directory == str(library / "Other (2020)")
    assert get_owned_films().count() == 2
    assert import_library(library).unchanged == 2


def test_new_edition_does_not_change_the_existing_film(screened_film, library):
    create_file_tree(library, "Meadow (2020)/Meadow (2020) - Uncut.mkv")
    rescan_libraries()
    uncut = get_owned_films().get(edition="Uncut")
    assert (uncut.original_copy, uncut.overrides.count(), uncut.sources.count()) == (screened_film, 0, 3)
    (library / "Meadow (2020)/Meadow (2020) - Uncut.mkv").unlink()
    rescan_libraries()
    assert_state_preserved(screened_film, str(library / "Meadow (2020)"))


@pytest.mark.parametrize(("label", "is_same"), [("2160p", True), ("Unrated", False)])
def test_reencoded_video_is_the_same_film_but_another_edition_is_not(screened_film, library, label, is_same):
    (library / FILES[0]).unlink()
    create_file_tree(library, f"Meadow (2020)/Meadow (2020) - {label}.mkv")
    rescan_libraries()
    film = get_owned_films().get(title="Meadow")
    assert (film == screened_film, film.overrides.exists()) == (is_same, is_same)
    assert get_stale_sources().filter(film=film).count() == 4


@pytest.mark.parametrize("removed", ["Meadow (2020)", FILES[0]])
def test_deleted_film_is_unowned_and_is_restored_with_its_state(screened_film, library, removed):
    shutil.move(library / removed, library.parent / "away")
    for _ in range(2):
        assert rescan_libraries() == []
        assert get_owned_films().get().title == "Other"
    shutil.move(library.parent / "away", library / removed)
    rescan_libraries()
    assert_state_preserved(screened_film, str(library / "Meadow (2020)"))


@pytest.mark.parametrize("has_mount_point", [False, True])
def test_an_unmounted_share_changes_nothing(screened_film, library, has_mount_point):
    before = list(get_owned_films().values()), list(Source.objects.values())
    library.rename(library.parent / "unmounted")
    if has_mount_point:
        create_file_tree(library, "NOT_MOUNTED")
    assert "is its disk mounted" in rescan_libraries()[0]
    assert (list(get_owned_films().values()), list(Source.objects.values())) == before


@pytest.mark.parametrize("is_link", [False, True])
def test_one_unmounted_disk_changes_nothing(library, is_link):
    disk = library.parent / "disk" if is_link else library / "Disk"
    create_file_tree(disk, "M/Meadow (2020)/a.mkv")
    if is_link:
        (library / "Disk").symlink_to(disk)
    import_library(create_file_tree(library, FILES[2]))
    shutil.rmtree(disk if is_link else disk / "M")
    assert import_library(library).skipped[-1].startswith("Disk: ")
    assert get_owned_films().count() == 2


def test_symlinks_to_an_unmounted_disk_change_nothing(screened_film, library):
    for file in FILES[:2]:
        (library / file).unlink()
        (library / file).symlink_to("/absent/disk")
    (library / "Loop (2020).mkv").symlink_to("Loop (2020).mkv")
    assert len(import_library(library).skipped) == 2
    assert_state_preserved(screened_film, str(library / "Meadow (2020)"))


def test_partially_copied_video_is_screened_again(screened_film, library):
    with (library / FILES[0]).open("a") as video:
        video.write("the rest")
    rescan_libraries()
    assert set(get_stale_sources().values_list("source_type", flat=True)) == {
        "feature",
        "subtitles",
        "speech",
    }


def test_another_film_at_the_same_path_has_none_of_the_allowances(screened_film, library):
    (library / FILES[0]).write_text("another video")
    (library / "Meadow (2020)/movie.nfo").write_text("<movie><title>Slasher</title><year>2005</year></movie>")
    rescan_libraries()
    assert (get_owned_films().get(title="Slasher").overrides.count(), screened_film.overrides.count()) == (
        0,
        1,
    )


def test_a_loose_video_that_is_encoded_again_is_the_same_film(library):
    import_library(create_file_tree(library, "Meadow.avi"))
    film = get_owned_films().get()
    (library / "Meadow.avi").unlink()
    import_library(create_file_tree(library, "Meadow.mkv"))
    assert get_owned_films().get() == film


def test_only_a_registered_library_may_be_unavailable_at_startup(screened_film, library):
    library.rename(library.parent / "unmounted")
    assert "is its disk mounted" in register_library(library, allow_unavailable=True).problem
    with pytest.raises(MatineeError, match="Cannot read the library"):
        register_library(library.parent / "mistyped", allow_unavailable=True)


def test_legacy_import_is_upgraded_and_its_editions_are_separated(screened_film, library):
    uncut = (
        create_file_tree(library, "Meadow (2020)/Meadow (2020) - Uncut.mkv")
        / "Meadow (2020)/Meadow (2020) - Uncut.mkv"
    )
    source = Source.objects.create(
        film=screened_film, source_type="feature", path=uncut, fingerprint="1 1 True", status="whole"
    )
    FindingRecord.objects.create(
        source=source, category="violence", label="fight", score=1, review_status="confirmed"
    )
    Library.objects.all().delete()
    Film.objects.update(signature="", match_key="")
    Source.objects.update(digest="")
    rescan_libraries()
    assert Library.objects.get().path == str(library)
    review_statuses = {item.review_status: item.source.film for item in FindingRecord.objects.all()}
    assert review_statuses == {
        "dismissed": screened_film,
        "confirmed": get_owned_films().get(edition="Uncut"),
    }
    assert not get_stale_sources().filter(film=screened_film, source_type="feature").exists()


def test_admin_sees_the_last_scan_and_can_remove_a_library(screened_film, library, parent):
    import_library(create_file_tree(library, "<Show>/.nomedia"))
    url = f"/libraries/{Library.objects.get().pk}"
    assert "2 unchanged, 1 skipped" in parent.get("/libraries/").text
    assert "&lt;Show&gt;: its .nomedia file leaves it out" in parent.get(f"{url}/skipped/").text
    assert "Its 2 titles leave your library" in parent.get(f"{url}/forget/").text
    assert get_owned_films().exists()
    assert [parent.post(f"{url}/forget/").url for _ in range(2)] == ["/libraries/"] * 2
    rescan_libraries()
    assert not get_owned_films().exists()
    import_library(library)
    assert_state_preserved(screened_film, str(library / "Meadow (2020)"))


def test_libraries_never_overlap_and_the_sample_is_not_one(library):
    create_file_tree(library, "Kids/A (2020).mkv", "B (2020).mkv")
    for root in (library / "Kids", library, library / "Kids", SAMPLE_LIBRARY):
        import_library(root)
    assert (Library.objects.get().path, get_owned_films().filter(is_sample=False).count()) == (
        str(library),
        2,
    )


def test_admin_recording_flag_survives_rescans(library):
    import_library(create_file_tree(library, "A (2020).ts", "Recordings/B (2020).mkv", "C (2020).m2ts"))
    assert {film.title for film in get_owned_films().filter(is_recording=True)} == {"A", "B"}
    get_owned_films().update(is_recording=False)
    (library / "A (2020).ts").rename(library / "A (2020) - HD.ts")
    rescan_libraries()
    assert not get_owned_films().filter(is_recording=True).exists()


def test_unchanged_library_scan_is_read_only_with_constant_query_count(library):
    counts = []
    for size in (2, 20):
        import_library(
            create_file_tree(library, *(f"Film {index} (2020)/{size}.mkv" for index in range(size)))
        )
        files = {path: path.stat().st_mtime_ns for path in library.rglob("*")}
        with CaptureQueriesContext(connection) as queries:
            rescan_libraries()
        counts.append(len(queries))
        assert files == {path: path.stat().st_mtime_ns for path in library.rglob("*")}
    assert counts[0] == counts[1]


def test_an_import_loads_neither_av_nor_guessit(install, library):
    script = (
        "import sys; from django.core.management import call_command; import django; django.setup();"
        "call_command('import_library', sys.argv[1]); print({'av', 'guessit', 'torch'} & set(sys.modules))"
    )
    create_file_tree(library, *FILES, "Heat.1995.1080p.BluRay.x264-GRP.mkv")
    env = install.env | {"DJANGO_SETTINGS_MODULE": "recommender.settings"}
    result = subprocess.run([sys.executable, "-c", script, library], env=env, capture_output=True, text=True)
    assert result.stdout.splitlines() == ["Films: 3 added, 0 changed, 0 unchanged, 0 skipped", "set()"]


DIRECTORIES = ["", "A (2020)/", "A (2020)/CD1/", "A (2020)/Subs/", "A (2020)/Extended/", "B (1990)/", "Kids/"]
STEMS = [
    "A (2020)",
    "A (2020) - Uncut",
    "A (2020)-cd1",
    "A (2020)-cd2",
    "Toy Story (1995)",
    "Toy Story",
    "movie",
]
SUFFIXES = [".mkv", ".mkv", ".iso", ".en.srt", "-trailer.mp4", "-poster.jpg"]


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_leave_one_film_per_video_and_rescan_is_idempotent(library, seed):
    draw = random.Random(seed)
    create_file_tree(library, "Stays (2000).mkv", "Kids/Stays (2001).mkv")
    for _ in range(12):
        for _ in range(3):
            new = "".join(map(draw.choice, (DIRECTORIES, STEMS, SUFFIXES)))
            files = sorted(path for path in library.rglob("*.*") if "Stays" not in path.name)
            create_file_tree(library, new)
            if files and draw.random() < 0.5 and (old := draw.choice(files)) != library / new:
                old.replace(library / new) if draw.random() < 0.7 else old.unlink()
        import_library(library)
        videos = Source.objects.filter(source_type="feature", film__directory__isnull=False).exclude(
            fingerprint=""
        )
        on_disk = [str(path) for path in library.rglob("*.mkv") if path.parent.name != "Subs"]
        assert sorted(videos.values_list("path", flat=True)) == sorted(on_disk)
        assert not Film.objects.filter(original_copy__original_copy__isnull=False).exists()
        again = import_library(library)
        assert (again.changed, again.notes) == (0, [])
