"""Judge one event's figure against its limit and its baseline."""

from __future__ import annotations

from typing import NamedTuple

OVER_BUDGET, WORSE, BETTER, UNCHANGED = "OVER BUDGET", "WORSE", "better", "ok"
NEW, NOT_COMPARED, NOT_COUNTED, ALONE = "not in baseline", "not compared", "not counted", ""
FAILING = (OVER_BUDGET, WORSE)


class Figure(NamedTuple):
    """The count of one event for one call."""

    value: int
    noise: int
    user_only: bool = False  # Counting in kernel mode was denied.
    identity: str = ""  # The counter's encoding and modes, where they are known.


class Row(NamedTuple):
    """One event of one measurement. It holds plain data, so that a pytest-xdist worker can send it."""

    test: str
    event: str
    verdict: str
    value: int | None = None
    noise: int = 0
    user_only: bool = False
    identity: str = ""
    old: int | None = None
    limit: float | None = None
    allowed: float = 0  # How far above `old` it may be.
    required: bool = True  # Whether the test cannot pass without this event.
    note: str = ""

    @property
    def change(self) -> str:
        if self.value is None or self.old is None or self.verdict == NOT_COMPARED:
            return ""
        difference = self.value - self.old
        return f"{difference / self.old:+.1%}" if self.old else f"{difference:+,}"

    @property
    def complaint(self) -> str:
        found = f"{self.event}: {self.value:,} per call (noise {self.noise:,})"
        if self.verdict == OVER_BUDGET:
            return f"{found} is over the budget of {self.limit:,}"
        return (
            f"{found} is {self.change} from the baseline's {self.old:,}; "
            f"the tolerance and the noise allow {int(self.allowed):,} more"
        )


def label_in(baseline: dict[str, Figure], label: str, identity: str, taken: set[str]) -> str:
    """The baseline's label for a counter: `label` itself, or else a label that has the same identity."""
    if label in baseline or not identity:
        return label
    return next(
        (key for key, old in baseline.items() if old.identity == identity and key not in taken), label
    )


def compared(row: Row, old: Figure | None, tolerance: float) -> Row:
    """Compare a counted row with a baseline from this machine, and set its verdict."""
    assert row.value is not None
    if old is None:
        return row._replace(verdict=NEW)
    if old.identity and row.identity and old.identity != row.identity:
        note = f"it is {old.identity} in the baseline, and {row.identity} now; save a new baseline"
        return row._replace(verdict=NOT_COMPARED, old=old.value, note=note)
    if old.user_only != row.user_only:
        which = "the baseline" if old.user_only else "this run"
        note = f"only {which} lacked the privilege to count kernel mode; save and compare as the same user"
        return row._replace(verdict=NOT_COMPARED, old=old.value, note=note)
    allowed = max(old.value * tolerance / 100, old.noise + row.noise)
    difference = row.value - old.value
    verdict = UNCHANGED if abs(difference) <= allowed else WORSE if difference > 0 else BETTER
    return row._replace(verdict=verdict, old=old.value, allowed=allowed)


def limited(row: Row) -> Row:
    """Compare a counted row with its marker's limit, and set its verdict. Noise is not allowed for here."""
    assert row.value is not None
    if row.limit is not None and row.value > row.limit:
        return row._replace(verdict=OVER_BUDGET)
    return row._replace(verdict=UNCHANGED) if row.limit is not None and row.verdict == ALONE else row
