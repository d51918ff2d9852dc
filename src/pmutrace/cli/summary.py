"""Print the summary at the end of a recording."""

from __future__ import annotations

import os
import sys

from pmutrace.control.settings import Tally

_LARGE_BYTES = 100_000_000


def show(tallies: dict[str, Tally], quiet: bool = False) -> None:
    for domain, tally in tallies.items():
        if tally.lost or not quiet:
            print(f"pmutrace: {domain}: {tally.written} events written, {tally.lost} lost", file=sys.stderr)
        for note in tally.notes:
            print(f"pmutrace: {domain}: {note}", file=sys.stderr)


def show_size_if_large(folder: str, has_calls: bool) -> None:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            try:
                size += os.lstat(os.path.join(parent, name)).st_size
            except OSError:
                continue  # Another program has removed the file.
    if size > _LARGE_BYTES:
        amount = f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
        remedy = "; to record fewer calls, use --include, --exclude or --max-depth" if has_calls else ""
        print(f"pmutrace: the trace takes {amount}{remedy}", file=sys.stderr)
