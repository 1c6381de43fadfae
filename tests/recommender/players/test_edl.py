from hypothesis import given, settings
from hypothesis import strategies as st

from recommender.players.sidecars import EDL_GAP_MS, EdlAction, format_edl
from tests.support.kodi_edl import BREAK, CUT, MUTE, get_action_at, read_edl

# Multiples of 0.5 s produce touching spans, and arbitrary floats produce nearly touching ones.
time_strategy = st.one_of(st.integers(-2, 60).map(lambda half: half / 2), st.floats(-1, 30))
span_strategy = st.lists(
    st.tuples(time_strategy, time_strategy).map(lambda ends: tuple(sorted(ends))), max_size=6
)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.fixed_dictionaries(dict.fromkeys(EdlAction, span_strategy)))
def test_kodi_keeps_every_entry_and_every_span_is_covered(spans_by_action):
    entries = read_edl(format_edl(spans_by_action))
    for index, action in enumerate(EdlAction):
        covering = [entry for entry in entries if entry[2] in list(EdlAction)[: index + 1]]
        for start, end in spans_by_action[action]:
            start, end = max(0, start * 1000), end * 1000
            covered = sum(
                max(0, min(end, entry_end) - max(start, entry_start))
                for entry_start, entry_end, _ in covering
            )
            assert end - start - covered <= 3 * EDL_GAP_MS * (len(covering) + 1)


def test_cut_takes_precedence_over_mute_and_break():
    text = format_edl(
        {
            EdlAction.MUTE: [(10, 20), (38, 42)],
            EdlAction.CUT: [(12, 14), (50, 51)],
            EdlAction.BREAK: [(40, 60)],
        }
    )
    entries = read_edl(text)
    actions = [get_action_at(entries, second) for second in (9, 11, 13, 15, 21, 39, 41, 50.5, 55, 61)]
    assert actions == [None, MUTE, CUT, MUTE, None, MUTE, BREAK, CUT, BREAK, None]
    assert text.startswith("10.000 11.995 1\n12.000 14.000 0\n14.005 20.000 1\n")


def test_nearby_cuts_are_merged():
    assert format_edl({EdlAction.CUT: [(5, 6), (1, 3), (30, 31)]}) == "1.000 6.000 0\n30.000 31.000 0\n"
