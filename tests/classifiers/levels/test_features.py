from classifiers.core.types import ContentCategory, Cue, ScreeningResult, ScreeningStatus, SourceType
from classifiers.levels.estimator import estimate_levels
from classifiers.levels.scale import FilmMetadata
from classifiers.levels.term_counts import MAX_SILENCE_SECONDS
from classifiers.screening.text import add_subtitle_level_features

BATTLE_LINES = ("Get down!", "[gunfire]", "Shoot him! Kill him!", "[screaming]", "Move, move!", "[explosion]")
BATTLE = (3600, 3900)


def insert_battle(cues):
    benign = [cue for cue in cues if not BATTLE[0] <= cue.start < BATTLE[1]]
    return benign + [
        Cue(start, start + 1, BATTLE_LINES[number % 6]) for number, start in enumerate(range(*BATTLE, 11))
    ]


def get_intervals(result):
    return [finding for finding in result.findings if finding.label.endswith("stretch")]


def test_words_are_counted_by_severity_masked_or_not(benign_cues, screen_dialogue):
    lines = ["Damn it.", "Oh, shit. Shiiit!", "F*** you.", "We live in Scunthorpe."]
    features = screen_dialogue([*benign_cues, *(Cue(9, 10, line) for line in lines)]).features
    assert [features[f"words_{severity}"] for severity in ("mild", "moderate", "strong")] == [1, 2, 1]


def test_battle_interval_is_located(benign_subtitles, benign_cues, screen_dialogue):
    result = screen_dialogue(insert_battle(benign_cues))
    assert get_intervals(benign_subtitles) == []
    assert "violent stretch" in {finding.label for finding in get_intervals(result)}
    assert all(BATTLE[0] - 30 <= item.start < item.end <= BATTLE[1] + 30 for item in get_intervals(result))
    before, after = (
        estimate_levels([item], FilmMetadata()).levels[ContentCategory.VIOLENCE]
        for item in (benign_subtitles, result)
    )
    assert after > before + 0.5


def test_forced_track_gaps_are_not_intervals(benign_cues, screen_dialogue):
    assert get_intervals(screen_dialogue(insert_battle(benign_cues), forced=True)) == []


def test_gap_before_an_outlier_cue_is_capped(benign_cues, screen_dialogue):
    outlier, at_cap = (
        screen_dialogue([*benign_cues, Cue(start, start + 1, "Thanks for watching.")])
        for start in (350_000, benign_cues[-1].end + MAX_SILENCE_SECONDS)
    )
    assert outlier.features["dialogue"] == at_cap.features["dialogue"]
    assert get_intervals(outlier) == []


def test_foreign_subtitles_get_no_level_features():
    foreign = ScreeningResult(
        SourceType.SUBTITLES, ScreeningStatus.FOREIGN, "the subtitles are not in English"
    )
    assert add_subtitle_level_features(foreign, [Cue(1, 2, "Die Kinder sind hier.")]) == foreign
