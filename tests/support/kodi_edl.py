"""An EDL parser that applies the validation rules of Kodi's CEdl class."""

CUT, MUTE, BREAK = 0, 1, 3


def read_edl(text):
    """Return the entries as (start ms, end ms, action). Fail on an entry that Kodi would drop."""
    entries = []
    for line in text.splitlines():
        *times, action = line.split()
        start, end = (int(float(time_text) * 1000) for time_text in times)
        assert int(action) in (CUT, MUTE, BREAK), line
        assert 0 <= start < end, line
        assert all(end < other_start or start > other_end for other_start, other_end, _ in entries), line
        entries.append((start, end, int(action)))
    return entries


def get_action_at(entries, seconds):
    return next((action for start, end, action in entries if start <= seconds * 1000 <= end), None)
