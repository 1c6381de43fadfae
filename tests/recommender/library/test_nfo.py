"""Reading well-formed and damaged NFO files."""

import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from classifiers.levels.certificates import try_parse_certificate
from classifiers.levels.descriptors import format_descriptors
from recommender.library.filesystem import MAX_METADATA_FILE_BYTES
from recommender.library.film_files import load_film_files
from recommender.library.nfo import NfoFacts, merge_details, read_nfo
from tests.support.films import make_film_directory

COMPLETE_NFO = """<?xml version="1.0" encoding="UTF-8" standalone="yes"?>
<!-- created by a scraper -->
<movie>
  <title>Salt &amp; Road</title>
  <set><name>Roads</name></set>
  <ratings><rating name="imdb" max="10"><value>7.1</value></rating></ratings>
  <customrating>PG</customrating>
  <plot><![CDATA[A <b>long</b> drive.]]></plot>
  <thumb aspect="poster">poster.jpg</thumb>
  <mpaa>US:R</mpaa>
  <!-- cast -->
  <outline><![CDATA[A drive.]]></outline>
  <actor><name>Driver</name><thumb/></actor>
  <certification>DE:12</certification>
  <genre>Crime</genre>
</movie>
"""
ASCII_ART = (
    "▄▄██▓▒░ XXX X R ░▒▓██▄▄\r\n█ <GRP> presents  >>--<<  █\r\n█ Rating....: 7.5/10 (1,200 votes)   █\r\n"
    "█ Video rated: A    █\r\n█ Bitrate: 18    █\r\n█ https://www.imdb.com/title/tt0000002/ █\r\n"
)


def read_content(directory, content):
    path = directory / "movie.nfo"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    all_details, problems = read_nfo(path)
    return merge_details(all_details), problems


def get_age(details):
    certificate = try_parse_certificate(details.certificate)
    return certificate and certificate.age


@pytest.mark.parametrize(
    "body",
    [
        "<tagline>We <3 it</tagline><mpaa>R</mpaa>",
        "<plot>One<br>two & three</b></p> a < b</plot><mpaa>R</mpaa>",
        "<tagline>Unclosed<studio>Too<mpaa>R</mpaa>",
        "<mpaa>R<genre>Crime</genre>",
        "<actor><name>Unclosed</name><mpaa>R</mpaa>",
        "</stray></title><mpaa>R</mpaa>",
        "<mpaa><![CDATA[Rated R for violence & gore]]></mpaa>",
        "<mpaa>\n  Rated R for violence,\n  language and gore\n</mpaa>",
        "<MPAA>R</mpaa>",
        "<k:mpaa xmlns:k='urn:k'>R</k:mpaa>",
        "<mpaa>DE:6</mpaa><mpaa>US:R</mpaa><mpaa>NR</mpaa><mpaa/>",
        "<customrating>8</customrating><mpaa>R</mpaa>",
        "<mpaa>PG</mpaa><ContentRating>R</ContentRating>",
        "<mpaa>PG<br>R</mpaa>",
        "<mpaa><rating>R</rating><reason>Gore</reason></mpaa>",
        "<mpaa value='R'/>",
        "<certifications><certification><country>ES</country><rating>A</rating></certification>"
        "<certification country='US'>R</certification></certifications>",
        "<rating>7.5</rating><rated>R</rated>",
        "<mpaa>G</mpaa></movie><movie><mpaa>R</mpaa>",
        "<mpaa>G</mpaa></movie><mpaa>R</mpaa>",
        "<!-- never closed <mpaa>R</mpaa><!-- closed -->",
    ],
)
def test_the_strictest_certificate_is_recovered(tmp_path, body):
    details, problems = read_content(tmp_path, f"<Movie><title>Road</title>{body}</Movie>")
    assert (details.title, get_age(details), problems) == ("Road", 17, [])


@pytest.mark.parametrize(
    "content",
    [
        "R",
        "<mpaa>R</mpaa>",
        "<episodedetails><title>Pilot</title><mpaa>TV-MA</mpaa></episodedetails>",
        "Salt Road (2020)\nRated R for violence and language\n",
        "Certification: Germany:12 /\n   USA:R\nRuntime: 90",
        (ASCII_ART + "█ MPAA......: R █\r\n").encode("cp437"),
        (ASCII_ART + "| Rating [ R ]      |\r\n").encode(),
    ],
)
def test_a_certificate_counts_without_a_movie_element(tmp_path, content):
    details, problems = read_content(tmp_path, content)
    assert (details.title, get_age(details), problems) == ("", 17, [])


@pytest.mark.parametrize(
    "content",
    [
        *("", " \r\n", "\ufeff", "<movie/>", "<movie><mpaa/><mpaa>Rated </mpaa></movie>\0\0\0\0"),
        '<?xml version="1.0"?>\nhttps://www.themoviedb.org/movie/862',
        "<movie><!-- <mpaa>R</mpaa> --></movie>",
        ASCII_ART,
        ASCII_ART.encode("cp437"),
        ASCII_ART.encode("cp437") + b"\x1a",
        "\x1b[1m#\x1b[0m" * 50,
        "<o>" * 500,
    ],
    ids=lambda content: ascii(content[:20]),
)
def test_a_harmless_file_gives_no_problem_and_no_certificate(tmp_path, content):
    details, problems = read_content(tmp_path, content)
    assert (get_age(details), problems) == (None, [])


@pytest.mark.parametrize(
    ("content", "cause", "age"),
    [
        ("<movie><title>A</title><mpaa>R", "truncated", 17),
        ('<?xml version="1.0"?>\n<mov', "truncated", None),
        ("<movie " * 50_000, "truncated", None),
        ("<movie><mpaa>R</mpaa><mpaa>Banana</mpaa></movie>", "'Banana' is not a known certificate", 17),
        ("<movie><mpaa>R / Narnia:Lion</mpaa></movie>", "'Narnia:Lion' is not a known certificate", 17),
        ("<movie><mpaa></mpaa>R</mpaa></movie>", "tags around the certificate 'R'", 17),
        ("<movie><mpa>R</mpaa></movie>", "tags around the certificate 'R'", 17),
        ("<movie><mpaa>R</mpaa>" + " " * MAX_METADATA_FILE_BYTES + "</movie>", "over the limit of 2 MB", 17),
        ("<movie><mpaa>PG</mpaa>" + "\0" * 40 + "</movie>", "zero bytes", 10),
        ("<movie>" + "<thumb>" * 3000 + "<mpaa>R</mpaa></movie>", "unclosed tags", 17),
        ('<!DOCTYPE m [<!ENTITY a "G">]><movie><plot>&a;</plot><mpaa>R</mpaa></movie>', "entities", 17),
        ("<!DOCTYPE html><html><title>404</title></html>", "HTML page", None),
        (random.Random(0).randbytes(3000), "binary data", None),
        (bytes(3000), "binary data", None),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_possible_loss_is_a_problem_with_a_fix(tmp_path, content, cause, age):
    film = load_film_files(make_film_directory(tmp_path, "A (2020)", {"movie.nfo": content}))
    (problem,) = film.problems
    assert problem.startswith("movie.nfo: ")
    assert cause in problem
    assert problem.endswith(("delete it", "remove it"))
    assert get_age(film.details) == age


def test_an_external_entity_is_not_read(tmp_path):
    (tmp_path / "other.txt").write_text("private")
    doctype = f'<!DOCTYPE movie [<!ENTITY other SYSTEM "{(tmp_path / "other.txt").as_uri()}">]>'
    details, _ = read_content(tmp_path, f"{doctype}<movie><plot>&other;</plot></movie>")
    assert details.plot == "&other;"


@pytest.mark.parametrize(
    ("declared", "actual", "title"),
    [
        ("windows-1251", "cp1251", "День змея"),
        ("ISO-8859-2", "iso-8859-2", "Żółć i łza"),
        ("Shift_JIS", "shift_jis", "凧の日"),
        ("windows-1251", "utf-8", "День змея"),
        ("windows-1251", "utf-16", "День змея"),
        ("no-such-encoding", "cp1252", "Café"),
        ("hex", "cp1252", "Café"),
    ],
)
def test_the_declared_encoding_applies_unless_the_file_is_unicode(tmp_path, declared, actual, title):
    content = f'<?xml version="1.0" encoding="{declared}"?><movie><title>{title}</title></movie>'
    details, problems = read_content(tmp_path, content.encode(actual))
    assert (details.title, problems) == (title, [])


def test_markup_in_a_plot_preserves_its_text(tmp_path):
    content = "<movie><plot>He <3 <i>her</i>.<br>Then <Stranger> tortures <both of them>.</plot></movie>"
    assert read_content(tmp_path, content)[0].plot == "He <3 her. Then tortures <both of them>."


def test_merging_files_keeps_all_content_evidence(tmp_path):
    files = {
        "A (2020).mkv": "",
        "A (2020).nfo": "<movie><title>A</title><mpaa>G</mpaa><genre>Family</genre><plot>A picnic.</plot>"
        "<runtime>80</runtime><edition>NONE</edition></movie>",
        "movie.nfo": "<movie><title>B</title><mpaa>R</mpaa><genre>family / Horror</genre>"
        "<plot>A murder.</plot><runtime>95</runtime><edition>DIRECTORS_CUT</edition></movie>",
    }
    film = load_film_files(make_film_directory(tmp_path, "A (2020)", files))
    assert [item.title for item in film.nfos] == ["A", "B"]
    assert (film.nfo.title, film.nfo.certificate, film.nfo.genres) == ("A", "R", ("Family", "Horror"))
    assert (film.nfo.plot, film.nfo.runtime, film.nfo.edition) == (
        "A picnic. A murder.",
        5700,
        "DIRECTORS CUT",
    )


FRAGMENTS = st.sampled_from(
    [
        *(
            "",
            "<",
            ">",
            "&",
            '"',
            "'",
            "<3",
            "</",
            "/>",
            "<br>",
            "<x>",
            "</x>",
            "<x a='",
            "<!--",
            "<![CDATA[",
        ),
        *(
            "<?",
            "<!",
            "</movie>",
            "<movie>",
            "</plot>",
            "<plot>",
            "<mpaa>",
            "</mpaa>",
            "<script>",
            "\0",
            "\n",
        ),
        *("</body>", "</html>", "<plaintext>", "<country>", "<reason>", "\x0c", "\udcff"),
    ]
)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=400,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from(range(len(COMPLETE_NFO))), st.sampled_from([0, 1, 2, 5, len(COMPLETE_NFO)]), FRAGMENTS)
def test_damage_anywhere_keeps_the_certificate_or_is_a_problem(
    tmp_path, index_library, deleted_length, fragment
):
    damaged = COMPLETE_NFO[:index_library] + fragment + COMPLETE_NFO[index_library + deleted_length :]
    details, problems = read_content(tmp_path, damaged.encode(errors="surrogateescape"))
    # Deleting the value itself, or all that follows it, can leave a valid NFO with no trace of the loss.
    value_index = COMPLETE_NFO.index("US:R") + 3
    is_undetectable = index_library <= value_index < index_library + deleted_length and (
        deleted_length < 10 or index_library < 6 or fragment == "</movie>"
    )
    assert (get_age(details) or 0) >= 17 or problems or is_undetectable


@pytest.mark.parametrize(
    "body",
    [
        "<mpaa>Rated PG-13 for drug use</mpaa><certification>GB:15</certification>"
        "<tag>Gore</tag><tag>heist</tag>",
        "<tags><tag>gore, heist</tag></tags><mpaa>Rated PG-13 for drug use / GB:15",
        "<mpaa><rating>Rated PG-13</rating><reason>drug use</reason></mpaa><bbfc>GB:15</bbfc>"
        "<keyword><name>gore</name></keyword><tag>heist</tag><tag>GORE</tag>",
    ],
)
def test_tags_board_certificates_and_the_rating_reason_are_read(tmp_path, body):
    player_tags = "<tag>matinee-gore-fan</tag><tag>Matinee2-Child</tag>"
    facts = read_content(tmp_path, f"<movie>{player_tags}{body}</movie>")[0].facts
    assert [try_parse_certificate(text).country for text in facts.certificates] == ["US", "GB"]
    assert (format_descriptors(facts.descriptors), set(facts.tags)) == ("drug use", {"gore", "heist"})
    assert NfoFacts.from_keys(facts.to_keys()) == facts
