import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from classifiers.levels.certificates import list_certificates
from classifiers.levels.descriptors import Descriptor, Subject, format_descriptors, parse_rating_reason


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("Rated PG13 for druguse and brief langugage", "drug use and brief language"),
        (
            "Rated R for strong bloody violence, language throughout and some sexuality/nudity",
            "strong bloody violence, frequent language, some sexual content and some nudity",
        ),
        ("R for strong nudity and gore, and for smoking", "strong nudity, strong gore and smoking"),
        ("PG for mild peril and language", "mild peril and language"),
        ("for a sexual assault", "brief sexual violence"),
        ("for sexual/drug references", "sexual references and drug references"),
        ("for alcohol abuse and brief strong language", "drinking and brief strong language"),
        ("US:PG-13 for Sci-Fi Violence and racial epithets", "fantasy violence and slurs"),
        ("GB:PG (contains mild threat, rude humour, no nudity)", "mild scary scenes and rude humour"),
        ("for language, including strong language", "strong language"),
        ("Rated R", ""),
        ("For mature audiences", ""),
    ],
)
def test_reason_is_parsed_and_formatted(reason, expected):
    assert format_descriptors(parse_rating_reason(reason)) == expected


@pytest.mark.parametrize("subject", Subject)
def test_formatted_subject_parses_to_itself(subject):
    assert parse_rating_reason(format_descriptors([Descriptor(subject)])) == (Descriptor(subject),)


@settings(max_examples=50, derandomize=True, phases=[Phase.generate])
@given(st.text(), st.sampled_from(Subject))
def test_appended_text_never_removes_a_subject(text, subject):
    reason = f"Rated R for {format_descriptors([Descriptor(subject)])}, {text}"
    assert subject in dict(parse_rating_reason(reason))


def test_list_certificates_returns_the_strictest_entry_of_each_country():
    certificates = list_certificates("US:PG / GB:U / gb:12A / Germany:6 / FR:unknown label")
    assert {(item.text, item.country, item.age) for item in certificates} == {
        ("US:PG", "US", 10),
        ("gb:12A", "GB", 13),
        ("Germany:6", "DE", 6),
    }
