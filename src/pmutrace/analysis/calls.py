"""Recognise the events that enter or leave a native function."""

from __future__ import annotations

from pmutrace.trace import vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

# For each of LTTng's events, whether it is an entry, and whether it has the function's address.
LTTNG = {
    "lttng_ust_cyg_profile:func_entry": (True, True),
    "lttng_ust_cyg_profile:func_exit": (False, True),
    "lttng_ust_cyg_profile_fast:func_entry": (True, True),
    "lttng_ust_cyg_profile_fast:func_exit": (False, False),
}
# The endings of a pair's names: as perf gives them, and as LTTng's --function does.
_PAIRS = (("", vocabulary.RETURN_PROBE), ("_entry", "_return"))


def probe(name: str, names: Container[str]) -> tuple[bool, str] | None:
    """If `names` has both probes of a pair: whether this one is the entry, and the function's name."""
    for entry, leave in _PAIRS:
        if name.endswith(leave) and (function := name.removesuffix(leave)) + entry in names:
            return False, function
        if name in names and name.endswith(entry) and (function := name.removesuffix(entry)) + leave in names:
            return True, function
    return None
