"""Apply the terms that need no PMU: config fields, `name` and the sampling terms."""

from __future__ import annotations

from pmutrace.errors import Error, did_you_mean
from pmutrace.events.event import Event
from pmutrace.syntax.specs import Term, is_number
from pmutrace.system.sysfs import CONFIG_FIELDS, Format

_U64 = (1 << 64) - 1
_ALL_BITS = tuple(range(64))
MAX_WARNINGS = 16
# Each numeric term's largest value.
_NUMBERS = {
    **dict.fromkeys((*CONFIG_FIELDS, "period", "freq", "stack-size", "max-stack", "nr"), _U64),
    **dict.fromkeys(("inherit", "no-inherit", "overwrite", "no-overwrite", "aux-output"), _U64),
    "time": 1,
    "percore": 1,
    "aux-sample-size": (1 << 32) - 1,
}
_TEXTS = ("name", "call-graph", "branch_type", "metric-id")
_CALL_GRAPHS = ("fp", "dwarf", "lbr", "no")
_BRANCH_TYPES = (
    *("u", "k", "hv", "any", "any_call", "any_ret", "ind_call", "abort_tx", "in_tx", "no_tx", "cond"),
    *("ind_jmp", "call", "no_flags", "no_cycles", "save_type", "stack", "hw_index", "priv", "counter", "no"),
)

COMMON = tuple(dict.fromkeys((*CONFIG_FIELDS, "name", "period", "freq", *_TEXTS, *_NUMBERS)))
# A tracepoint takes no config or rate, since its config is its id and every hit is recorded.
FOR_TRACEPOINTS = (
    *("call-graph", "stack-size", "max-stack", "nr", "inherit", "no-inherit", "overwrite", "no-overwrite"),
    *("aux-output", "aux-sample-size"),
)


def apply_all(event: Event, terms: list[Term] | None, subject: str, valid: tuple[str, ...] = COMMON) -> None:
    for term in terms or ():
        if term.key.text not in valid:
            raise unknown(term, subject, valid)
        apply(event, term)


def apply(event: Event, term: Term) -> None:
    key = term.key.text
    if key in _TEXTS:
        text = _text(term)
        if key == "name":
            event.name, event.named = text, True
        else:
            event.options[key] = text
        return
    value = number(term, _NUMBERS[key])
    if key in CONFIG_FIELDS:
        set_field(event, key, key, value)
    elif key == "period":
        event.sample_period, event.sample_freq = value, 0
    elif key == "freq":
        event.sample_period, event.sample_freq = 0, value
    elif key.startswith("no-"):
        event.options[key.removeprefix("no-")] = int(not value)
    else:
        event.options[key] = value


def set_field(event: Event, field: str, term: str, value: int) -> None:
    """Give a whole config field its value. The last term to do so wins."""
    for earlier in [entry for entry in event.encoding if entry[2].field == field]:
        event.encoding.remove(earlier)
        if earlier[1] != value:
            warn(event, f"{field} is set more than once, and the last value wins")
    setattr(event, field, value)
    event.encoding.append((term, value, Format(field, _ALL_BITS)))


def warn(event: Event, message: str) -> None:
    if len(event.warnings) < MAX_WARNINGS and message not in event.warnings:
        event.warnings.append(message)


def number(term: Term, maximum: int, where: str = "") -> int:
    """A term's value, which is 1 where none is written."""
    if term.value is None:
        return 1
    value = term.value.number(f"the value of {term.key.text!r}")
    if value > maximum:
        largest = f"{maximum} ({maximum:#x})" if maximum > 9 else maximum
        raise term.value.error(
            f"the value of {term.key.text!r} is too large{where}", f"the largest is {largest}"
        )
    return value


def unknown(term: Term, subject: str, valid: tuple[str, ...], events: tuple[str, ...] = ()) -> Error:
    key = term.key.text
    hint = "driver terms need a PMU, as in pmu/@term/" if key[0] == "@" else did_you_mean(key, valid + events)
    return term.key.error(f"unknown term {key!r} for {subject}", hint, f"valid terms: {', '.join(valid)}")


def _text(term: Term) -> str:
    key, value = term.key.text, term.value
    if value is None or (is_number(value.text) and value.end == term.span.end):
        raise term.span.error(f"{key!r} needs a word as its value", f"write {key}=WORD")
    choices = {"call-graph": _CALL_GRAPHS, "branch_type": _BRANCH_TYPES}.get(key)
    if choices is None:
        return value.text
    words = value.text.lower().split(",")
    for word in words if key == "branch_type" else words[:1]:
        if word not in choices:
            valid = f"valid values: {', '.join(choices)}"
            raise value.error(f"unknown value {word!r} for {key!r}", did_you_mean(word, choices), valid)
    return value.text.lower()
