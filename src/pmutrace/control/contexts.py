"""Parse the text that names a context."""

from __future__ import annotations

from pmutrace.control.settings import KERNEL, USER, Context
from pmutrace.errors import Error, did_you_mean, pointing_at

MAX_LENGTH = 1024

_BOTH = (KERNEL, USER)
_NAMESPACES = ("cgroup_ns", "ipc_ns", "mnt_ns", "net_ns", "pid_ns", "time_ns", "user_ns", "uts_ns")
_IDS = ("uid", "euid", "suid", "gid", "egid", "sgid")
TASK_CONTEXTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("pid", "tid", "ppid", "vppid", "prio", "nice", "hostname", *_IDS), (KERNEL,)),
    **dict.fromkeys(("interruptible", "preemptible", "need_reschedule", "migratable"), (KERNEL,)),
    **dict.fromkeys(("stack", "callstack-kernel", "callstack-user"), (KERNEL,)),
    **dict.fromkeys(("vpid", "vtid", "procname", *_NAMESPACES, *(f"v{name}" for name in _IDS)), _BOTH),
    **dict.fromkeys(("pthread_id", "ip", "cpu_id", "thread_name", "task_name"), (USER,)),
}
_COUNTER_PREFIXES = {"perf:cpu:": (KERNEL,), "perf:thread:": (USER,), "perf:": _BOTH}
_APP_PREFIX = "$app."
_COUNTS_PER = {KERNEL: "perf:cpu:", USER: "perf:thread:"}


class WrongDomain(Error):
    """A well-formed context that the domain does not have."""


def parse(text: str, domain: str) -> Context:
    context, domains = read(text)
    if domain not in domains:
        remedy = f"; its counters are {_COUNTS_PER[domain]}NAME" if context.kind == "counter" else ""
        raise WrongDomain(f"the {domain} domain has no context {context.text!r}{remedy}")
    return context


def domains_of(text: str) -> tuple[str, ...]:
    return read(text)[1]


def read(text: str) -> tuple[Context, tuple[str, ...]]:
    """A context, and the domains that have it. This does not check that a counter's event exists."""
    text = text.strip()
    if len(text) > MAX_LENGTH:
        raise Error(f"a context has {len(text)} characters, and the limit is {MAX_LENGTH}")
    folded = text.lower()
    for prefix, domains in _COUNTER_PREFIXES.items():
        if f"{folded}:".startswith(prefix):
            return _counter(prefix, text[len(prefix) :].strip()), domains
    if folded.startswith(_APP_PREFIX):
        return _application(text), (USER,)
    if folded in TASK_CONTEXTS:
        field = "callchain" if folded == "stack" else _field(folded)
        return Context(folded, "task", field, folded), TASK_CONTEXTS[folded]
    hint = "give each context its own -t" if "," in text else did_you_mean(text, TASK_CONTEXTS)
    raise pointing_at(
        text,
        0,
        len(text),
        f"unknown context {text!r}",
        hint,
        "counters are perf:thread:NAME or perf:cpu:NAME; 'pmutrace add-context --list' shows all contexts",
    )


def _field(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "_" for c in text).rstrip("_")


def _counter(prefix: str, spec: str) -> Context:
    text = prefix + spec
    if not spec:
        raise pointing_at(text, len(text), len(text), "the context names no counter", "such as page-faults")
    if spec.partition(":")[0].lower() == "raw":
        return Context(text, "counter", _field(text), _raw_mask(prefix, text))
    label = spec
    if "=" in spec:
        import re

        if names := re.findall(r"[/,]\s*name\s*=\s*(?:'([^']*)'|([^,/]*))", spec):
            label = "".join(names[-1])
    return Context(text, "counter", _field(prefix + label), spec)


def _raw_mask(prefix: str, text: str) -> str:
    """The event spec, such as r13c, of a context in LTTng's form perf:cpu:raw:rNNN:NAME."""
    parts = text[len(prefix) :].split(":")
    form = f"the expected form is {prefix}raw:rNNN:NAME"
    if len(parts) > 3:
        extra = len(prefix + ":".join(parts[:3]))
        raise pointing_at(text, extra, len(text), "too many ':' in a raw counter", "NAME ends the context")
    mask = parts[1] if len(parts) > 1 else ""
    start = len(prefix) + len("raw:")
    digits = mask[1:].lower()
    if mask and not (mask[0] in "rR" and digits and set(digits) <= set("0123456789abcdef")):
        cause = f"the raw mask {mask!r} is not 'r' and hexadecimal digits"
        raise pointing_at(text, start, start + len(mask), cause, "such as r0013c")
    if len(parts) < 3 or not all(parts):
        raise pointing_at(text, len(text), len(text), "too few parts in a raw counter", form)
    if int(digits, 16) >= 2**64:
        raise pointing_at(text, start, start + len(mask), f"the raw mask {mask!r} does not fit 64 bits")
    return f"r{int(digits, 16):x}" if len(digits) > 16 else f"r{digits}"


def _application(text: str) -> Context:
    source = text[len(_APP_PREFIX) :]
    provider, _, name = source.partition(":")
    if not (source.isascii() and provider.replace(".", "_").isidentifier() and name.isidentifier()):
        hint = "the expected form is $app.PROVIDER:NAME"
        raise pointing_at(text, len(_APP_PREFIX), len(text), "bad application context", hint)
    return Context(_APP_PREFIX + source, "app", _field(_APP_PREFIX + source), source)
