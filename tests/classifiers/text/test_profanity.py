from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifiers.text.lexicon import MASKABLE
from classifiers.text.offence import OFFENCE_THRESHOLD, predict_offence
from classifiers.text.profanity import find_profanity

SPELLINGS = {
    "fuck": "fuck FUCKING f*** f*ck f**king f*****g mother****er ****ing f---ing f-ck F.U.C.K f@#$ fuuuuck "
    "FUCKlNG clusterfuck fück phuck",
    "shit": "sh!t shiiit SHlT shlt $hit sh1t s**t s--t s--- bull**** dipshit",
    "bitch": "b!tch BlTCH biiiitch b*tches b----",
    "asshole": "a**hole a$$hole asshoIe",
    "hell": "heII",
    "cunt": "c**t c--t c-nt",
}


@pytest.mark.parametrize(("root", "spellings"), SPELLINGS.items())
def test_masked_stretched_and_misread_spellings_count(root, spellings):
    for spelling in spellings.split():
        text = f'He said "{spelling}", twice.'
        assert [(text[word.start : word.end], word.root) for word in find_profanity(text)] == [
            (spelling, root)
        ]


@pytest.mark.parametrize(
    "text",
    [
        "Scunthorpe, Penistone, Essex and Niger",
        "Dick Tracy read MOBY DICK to Dick Van Dyke and Philip K. Dick.",
        "The assassin passed Hitchcock a classic cocktail in the cockpit.",
        "A Shiite from Matsushita sniggered at the niggardly shiitake.",
        "She will prick her finger, pussy cat. Cock-a-doodle-doo!",
        "A chink in the armour, spic and span, summa cum laude, Homo sapiens.",
        "M*A*S*H gets a B** or an A+. *sigh*",
        "* A blotch on my mother.* # Oh, f...#",
        "He'll s-s-see, f-for the 45s. Hello, shell. Sh! It is late.",
        "Blue tits and a great tit came to the feeder. It was tit for tat, isn'tit?",
        "Every jot and tittle, every blotch. Turn the little knob until the bell ends the round.",
        "Drop Jack off. Get that jerk off my lawn, and whack off the dead branch.",
        "A slag heap, a second-hand job, a shag carpet, and poof! Spick and span.",
    ],
)
def test_innocent_words_do_not_count(text):
    assert find_profanity(text) == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("A gangbang?", "gangbang"),
        ("It was a gang bang.", "gang bang"),
        ("Shake a tit.", "tit"),
        ("Oh, bollocks.", "bollocks"),
        ("He gave me a bollocking.", "bollocking"),
        ("They are all tossers.", "tossers"),
        ("Morning, knobhead.", "knobhead"),
        ("Morning, knob-head.", "knob-head"),
        ("What a bell end.", "bell end"),
        ("Did you shag her?", "shag"),
        ("Go home, you slag.", "you slag"),
        ("He asked for a blow job.", "blow job"),
        ("He was jerking off.", "jerking off"),
        ("Get rooted, mate.", "Get rooted"),
    ],
)
def test_vulgar_slang_is_moderate_and_flagged(line, expected):
    assert [(line[word.start : word.end], word.severity) for word in find_profanity(line)] == [
        (expected, "moderate")
    ]
    assert predict_offence([line])[0] >= OFFENCE_THRESHOLD


def test_words_come_in_order_with_their_severity():
    words = find_profanity("Damn, you dick--f u c k off!")
    assert [(word.root, word.severity) for word in words] == [
        ("damn", "mild"),
        ("dick", "moderate"),
        ("fuck", "strong"),
    ]


def test_every_maskable_word_is_in_the_lexicon():
    assert [word.form for word in find_profanity(MASKABLE)] == MASKABLE.split()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("fuckshitaIl *!$@#-._'é\n1", max_size=30))
def test_no_neighbouring_text_hides_a_strong_word(noise):
    text = f"{noise} fucking {noise}"
    words = find_profanity(text)
    assert any(word.start == len(noise) + 1 and word.severity == "strong" for word in words)
    assert all(first.end <= second.start for first, second in pairwise(words))
