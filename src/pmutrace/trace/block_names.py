"""Rename the `rwbs` fields of our block events when a trace is read.

A trace stores the flags as a number in `rwbs`, because LTTng's tools need that, and the kernel's letters in
`rwbs_text`. pmutrace shows the letters as `rwbs`, as the kernel does.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.trace.layout import Layout

STORED_FLAGS, STORED_LETTERS = "rwbs", "rwbs_text"
SHOWN = {STORED_FLAGS: "rwbs_flags", STORED_LETTERS: "rwbs"}


def apply_to(env: dict[str, str | int]) -> bool:
    """Whether a trace with this `env` is one whose fields are renamed."""
    return "pmutrace_format" in env and env.get("domain") == "kernel"


def show(layout: Layout) -> None:
    """Rename the fields of the block events that have both. Older traces have only the letters."""
    for event in (event for stream in layout.streams for event in stream.events):
        if event.name.startswith("block_"):
            pair = [field for field in event.fields[event.payload_start :] if field.name in SHOWN]
            if len(pair) == len(SHOWN):
                for field in pair:
                    field.name = SHOWN[field.name]
