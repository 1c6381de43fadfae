"""Count and report the results of an import."""

from dataclasses import dataclass, field

MAX_LISTED_SKIPS = 50


@dataclass
class ImportSummary:
    """The counts of one import for one item type, such as films or ratings."""

    item_name: str
    added: int = 0
    changed: int = 0
    unchanged: int = 0
    skipped: list[str] = field(default_factory=list)
    """One `location: reason` message per skipped item."""
    notes: list[str] = field(default_factory=list)

    def count_item(self, *, is_new: bool, is_changed: bool) -> None:
        """Count one item as added, changed or unchanged. `is_changed` is ignored if `is_new`."""
        if is_new:
            self.added += 1
        elif is_changed:
            self.changed += 1
        else:
            self.unchanged += 1

    def format_lines(self, include_all: bool = False) -> list[str]:
        """Return the report. Unless `include_all`, at most `MAX_LISTED_SKIPS` skipped items are listed."""
        listed_skips = self.skipped if include_all else self.skipped[:MAX_LISTED_SKIPS]
        omitted_count = len(self.skipped) - len(listed_skips)
        return [
            f"{self.item_name.capitalize()}: {self.added} added, {self.changed} changed, "
            f"{self.unchanged} unchanged, {len(self.skipped)} skipped",
            *(f"  {note}" for note in self.notes),
            *(f"  skipped {reason}" for reason in listed_skips),
            *([f"  and {omitted_count} more; --verbosity 2 lists them all"] if omitted_count else []),
        ]
