import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.levels.certificates import (
    find_certificate_in_edition,
    find_strictest_certificate,
    parse_certificate,
    try_parse_certificate,
)
from classifiers.levels.rating_boards import CERTIFICATE_AGES


@pytest.mark.parametrize(
    ("text", "country", "age"),
    [
        ("G", "US", 0),
        ("pg", "US", 10),
        ("PG-13", "US", 13),
        ("PG–13", "US", 13),
        ("Rated PG-13", "US", 13),
        ("Rated: R", "US", 17),
        ("US:PG-13", "US", 13),
        ("US:Rated R", "US", 17),
        ("USA:NC-17", "US", 18),
        ("Rated PG-13 for some violence", "US", 13),
        ("Rated R for violence/gore, language and 2 scenes of drug use", "US", 17),
        ("TV-Y7-FV", "US", 7),
        ("TV-MA", "US", 17),
        ("GB-15", "GB", 15),
        ("UK:U", "GB", 0),
        ("United Kingdom:PG", "GB", 10),
        ("12A", "", 13),
        ("FSK-12", "DE", 13),
        ("FSK ab 6", "DE", 6),
        ("Germany: FSK-18", "DE", 18),
        ("de/16", "DE", 16),
        ("Australia:M", "AU", 15),
        ("AU:MA 15+", "AU", 15),
        ("NZ:M", "NZ", 16),
        ("NZ:R13", "NZ", 13),
        ("SE:11 / SE:11+", "SE", 11),
        ("SE:Btl", "SE", 0),
        ("FR:Tous publics", "FR", 0),
        ("FR:-16", "FR", 16),
        ("CA:14A", "CA", 14),
        ("CA:R", "CA", 18),
        ("NL:AL", "NL", 0),
        ("ES:A", "ES", 0),
        ("A", "", 18),
        ("IT:VM14", "IT", 14),
        ("BR:L", "BR", 0),
        ("IE:15A", "IE", 15),
        ("JP:PG12", "JP", 13),
        ("JP:R15+", "JP", 15),
        ("PT:M/16", "PT", 16),
        ("BE:KNT", "BE", 16),
        ("NL:MG6", "NL", 6),
        ("BR:A14", "BR", 14),
        ("IN:U/A 16+", "IN", 16),
        ("Sweden:Från 11 år", "SE", 11),
        ("PL:od 16 lat", "PL", 16),
        ("Interdit aux moins de 16 ans", "", 16),
        ("FSK ab 18 freigegeben", "DE", 18),
        ("ZA:10-12PG", "ZA", 13),
        ("NZ:Objectionable", "NZ", 18),
        ("16", "", 16),
        ("US:PG / GB:15 / DE:12", "GB", 15),
        ("Rated PG for peril / GB:15", "GB", 15),
        ("US:Unrated, GB:18", "GB", 18),
        ("TR-18+", "TR", 18),
        ("SK-18", "SK", 18),
        ("PH-R-18", "PH", 18),
        ("PH-PG", "PH", 13),
        ("SAM 16", "", 16),
        ("AR-SAM 18 C", "AR", 18),
        ("Vietato ai minori di 14 anni", "", 14),
        ("Adults only", "", 18),
        ("nz/M", "NZ", 16),
        ("es/A", "ES", 0),
        ("fi/S", "FI", 0),
        ("ua/0+", "UA", 0),
        ("IN:UA 16+", "IN", 16),
        ("Hong Kong:III / Argentina:Atp", "HK", 18),
        ("HK:3", "HK", 18),
        ("Cat. III", "HK", 18),
        ("Finland:K-12/9", "FI", 13),
        ("Belgium:KT/EA", "BE", 0),
        ("Spain:7/i/fig", "ES", 7),
        ("Austria:(Banned)", "AT", 18),
        ("Poland:b.o. (self-applied)", "PL", 0),
        ("Singapore:R(A)", "SG", 21),
        ("TW-輔導15歲級", "TW", 15),
        ("KZ:Б14", "KZ", 14),
        ("TR:Genel İzleyici Kitlesi", "TR", 0),
        ("Turkey:13+15A", "TR", 15),
        ("ZA:16 LV", "ZA", 16),
        ("CA-QC:13+", "CA", 13),
        ("Tous publics", "FR", 0),
        ("Frankreich:U", "FR", 0),
        ("Österreich: 14", "AT", 14),
        ("United States of America:PG", "US", 10),
        ("US_PG13", "US", 13),
        ("DE_FSK16", "DE", 16),
        ("Rated DE-16", "DE", 16),
        ("DE:FSK 16 / DE:FSK16 / DE:16+ / DE:ab 16", "DE", 16),
        ("FSK ungeprüft", "DE", 18),
        ("R - Restricted", "US", 17),
        ("PG-13: Parents Strongly Cautioned", "US", 13),
        ("Not suitable for children under 16", "", 16),
        ("Suitable only for 15 years and over", "", 15),
        ("No recomendada para menores de 18 años", "", 18),
        ("Approved for 18+", "", 18),
        ("PG/R", "US", 17),
        ("US:R GB:15", "US", 17),
        ("Rated PG for peril, GB:18", "GB", 18),
        ("Rated PG for peril; R", "US", 17),
        ("12 (uncut: 18)", "", 18),
        ("PG (originally R)", "US", 17),
        ("USA:PG (certificate #18, 2016)", "US", 10),
        ("TV-14 (D, L, S)", "US", 14),
        ("FR:12 / DE:12 / IT:12+", "DE", 13),
        ("CA:G / US:G", "US", 0),
    ],
)
def test_reads_the_country_and_age(text, country, age):
    certificate = parse_certificate(text)
    assert (certificate.text, certificate.country, certificate.age) == (text, country, age)


@pytest.mark.parametrize(
    "text",
    [
        "",
        " ",
        "NR",
        "Unrated",
        "Not Rated",
        "N/A",
        "US:NR",
        "Rated NR",
        "Approved",
        "Passed",
        "US:",
        "Rated",
        "NOT_RATED",
        "us/Not Rated",
        "Mexico:S/C",
        "GB-E",
    ],
)
def test_no_certificate_is_unknown(text):
    assert parse_certificate(text) is None


@pytest.mark.parametrize(
    "text", ["banana", "PG-31", "1995", "US:family", "???", "for kids", "(banana)", "Narnia:PG", "R0", "7.5"]
)
def test_invalid_certificate_error_names_the_entry(text):
    with pytest.raises(ValueError, match="not a known certificate"):
        parse_certificate(text)


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_any_text_returns_an_age_or_none_or_raises(text):
    try:
        certificate = parse_certificate(text)
    except ValueError as error:
        assert "not a known certificate" in str(error)
    else:
        assert certificate is None or 0 <= certificate.age <= 21


@pytest.mark.parametrize(
    "form", ["{country}-{label}", "{country}:{label}", "{country}/{label}", "{country}:Rated {label}"]
)
def test_a_label_has_its_boards_age_in_every_form(form):
    for country in filter(None, CERTIFICATE_AGES):
        for label, age in CERTIFICATE_AGES[country].items():
            text = form.format(country=country, label=label).lower()
            assert (parse_certificate(text).country, parse_certificate(text).age) == (country, age), text


@pytest.mark.parametrize("text", ["US:R / Narnia:Lion", "Narnia:Lion, R", "Rated R for gore / Narnia:Lion"])
def test_an_unparsed_entry_is_an_error_and_the_others_stay_known(text):
    with pytest.raises(ValueError, match="'Narnia:Lion' is not a known certificate"):
        parse_certificate(text)
    assert try_parse_certificate(text).age == 17


def test_the_last_entry_of_a_long_list_counts():
    assert parse_certificate("US:G / " * 5000 + "GB:18").age == 18


ENTRIES = st.sampled_from(
    [
        *(
            "G",
            "PG",
            "R",
            "U",
            "A",
            "M",
            "12",
            "18",
            "M/16",
            "N/A",
            "de/12",
            "es/A",
            "FR-U",
            "GB:15",
            "TV-MA",
        ),
        *("Rated PG for peril, language", "Not Rated", "US:Rated R", "Hong Kong:III", "DE:6 (cut)", "banana"),
    ]
)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.lists(ENTRIES, min_size=1, max_size=5), st.sampled_from([" / ", ", ", ";", "|", "\n", "\r\n"]))
def test_a_list_is_as_strict_as_its_strictest_entry(entries, separator):
    expected, actual = find_strictest_certificate(entries), try_parse_certificate(separator.join(entries))
    assert (actual and actual.age) == (expected and expected.age)


@pytest.mark.parametrize(
    ("label", "age"),
    [
        *(("X-Rated", 18), ("R-Rated Version", 17), ("NC-17 Cut", 18), ("FSK 18", 18), ("FSK18.Uncut", 18)),
        *(
            ("Rated R", 17),
            ("The.R.Rated.Cut", 17),
            ("PG-13 Version", 13),
            ("18+", 18),
            ("Adult Version", 18),
        ),
        *(("XXX", 18), ("R18+", 18), ("Cat III", 18), ("PG-13 and NC17", 18), ("R Cut", 17)),
    ],
)
def test_finds_the_certificate_in_an_edition_label(label, age):
    assert find_certificate_in_edition(label).age == age


@pytest.mark.parametrize(
    "label",
    ["", "4K", "3D", "Part 2", "25th Anniversary", "15", "Unrated", "R5", "x264", "DTS-X", "HDR10+", "A Cut"],
)
def test_other_edition_labels_state_no_certificate(label):
    assert find_certificate_in_edition(label) is None
