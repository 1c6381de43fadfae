import csv
import io
import json

from recommender.management.commands import export
from recommender.models import Film, Override
from tests.support.catalogue import delete_catalogue_rows
from tests.support.films import PROFANE_LINE, make_clean_film

RELEASED_COLUMNS = (
    "id,title,year,imdb_id,owned,certificate,status,verdict,unsure,fuzzy,violence,violence_low,violence_high,"
    "language,language_low,language_high,fright,fright_low,fright_high,sex,sex_low,sex_high,score_violence,"
    "score_non_violence,score_offensive,score_non_offensive,estimated,reason,genres,problems,path,"
    "genres_estimated,"
)


def test_owned_json_lines_match_screen_output(index_library, run_command, run_screen, library):
    directory = make_clean_film(library, extra=[PROFANE_LINE], imdb_id="tt9999991")
    index_library()
    (film,) = map(json.loads, run_command("export", "--profile", "teen", "--owned").splitlines())
    assert film == run_screen(directory, "--profile", "teen") | {
        "id": film["id"],
        "owned": True,
        "series_id": None,
    }


def test_catalogue_films_are_exported_in_batches(db, run_command, monkeypatch, django_assert_max_num_queries):
    delete_catalogue_rows(list(Film.objects.values_list("search_key", flat=True)[:100]))
    monkeypatch.setattr(export, "BATCH_SIZE", 40)
    with django_assert_max_num_queries(40):
        films = list(map(json.loads, run_command("export").splitlines()))
    assert len(films) == Film.objects.count() > 2 * export.BATCH_SIZE
    assert all(film["estimated"] and 3 <= film["age"] <= 18 and not film["owned"] for film in films)
    assert all(list(film["explanations"]) == list(film["levels"]) for film in films)


def test_a_household_profile_has_its_overrides(films, child, run_command):
    for film, is_allowed in zip(films, (False, True), strict=False):
        Override.objects.create(profile=child.profile, film=film, allowed=is_allowed)
    reports = map(json.loads, run_command("export", "--owned", "--profile", "parent/Child").splitlines())
    verdicts = {report["id"]: report["verdict"] for report in reports}
    assert [verdicts[film.pk] for film in films] == ["denied", "allowed", "unscreened"]


def test_screen_accepts_a_household_profile(parent, run_screen, library):
    directory = make_clean_film(library, extra=[PROFANE_LINE])
    parent.account.profiles.create(name="Ann", preset="young")
    verdicts = [run_screen(directory, "--profile", name)["verdict"] for name in ("Ann", "parent/parent")]
    assert verdicts == ["not_recommended", "recommended"]


def test_csv_escapes_formulas_and_appends_new_columns(index_library, run_command, library):
    make_clean_film(library, title='=HYPERLINK("a","b")')
    index_library()
    output = run_command("export", "--format", "csv", "--owned")
    assert output.startswith(RELEASED_COLUMNS)
    (row,) = csv.DictReader(io.StringIO(output))
    assert (row["title"], row["verdict"]) == ('\'=HYPERLINK("a","b")', "recommended")
    assert float(row["substances_low"]) <= float(row["substances"]) <= float(row["substances_high"])
    assert row["sex_sentence"].lower().startswith(f"{row['sex_label']}: ")
    assert 3 <= int(row["age"]) <= 18
