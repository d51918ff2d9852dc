"""Lay an event out as the kernel's struct perf_event_attr."""

from __future__ import annotations

import struct

from pmutrace.events.event import BREAKPOINT, Event

# PERF_ATTR_SIZE_VER8. An older kernel accepts it if the part that it does not know is zero.
_LAYOUT = struct.Struct("=IIQQQQQIIQQQQIiQIHxxIIQQ")
SIZE = _LAYOUT.size
_FIELDS = (
    *("type", "size", "config", "sample_period", "sample_type", "read_format", "flags", "wakeup_events"),
    *("bp_type", "config1", "config2", "branch_sample_type", "sample_regs_user", "sample_stack_user"),
    *("clockid", "sample_regs_intr", "aux_watermark", "sample_max_stack", "aux_sample_size", "aux_action"),
    *("sig_data", "config3"),
)
_UNIONS = {
    "sample_freq": "sample_period",
    "wakeup_watermark": "wakeup_events",
    **dict.fromkeys(("bp_addr", "kprobe_func", "uprobe_path"), "config1"),
    **dict.fromkeys(("bp_len", "kprobe_addr", "probe_offset"), "config2"),
}
# In order of their bits. precise_ip is two bits wide.
_FLAGS = (
    *("disabled", "inherit", "pinned", "exclusive", "exclude_user", "exclude_kernel", "exclude_hv"),
    *("exclude_idle", "mmap", "comm", "freq", "inherit_stat", "enable_on_exec", "task", "watermark"),
    *("precise_ip", "", "mmap_data", "sample_id_all", "exclude_host", "exclude_guest"),
    *("exclude_callchain_kernel", "exclude_callchain_user", "mmap2", "comm_exec", "use_clockid"),
    *("context_switch", "write_backward", "namespaces", "ksymbol", "bpf_event", "aux_output", "cgroup"),
    *("text_poke", "build_id", "inherit_thread", "remove_on_exec", "sigtrap"),
)
_FLAG_BITS = {name: bit for bit, name in enumerate(_FLAGS) if name}


def pack(event: Event, **overrides: int) -> bytes:
    """The attr for `event`. Overrides are named as the struct's fields.

    Overriding `sample_period` or `sample_freq` drops the event's own rate. The `freq` flag is set to match.
    """
    own = event.attr()
    if "sample_period" in overrides or "sample_freq" in overrides:
        own["sample_period"] = own["sample_freq"] = 0
    own["freq"] = bool(overrides.get("sample_freq", own["sample_freq"]))
    if event.type == BREAKPOINT:
        own["config1"], own["config2"] = event.bp_addr or event.config1, event.bp_len or event.config2
    del own["bp_addr"], own["bp_len"]
    fields = dict.fromkeys(_FIELDS, 0)
    fields["size"] = SIZE
    for name, value in (own | overrides).items():
        if name in _FLAG_BITS:
            fields["flags"] |= (value if name == "precise_ip" else bool(value)) << _FLAG_BITS[name]
        elif name in fields:
            fields[name] = value
        elif name not in _UNIONS:
            raise TypeError(f"perf_event_attr has no field {name!r}")
    for name, shared in _UNIONS.items():
        fields[shared] = overrides.get(name, own.get(name)) or fields[shared]
    return _LAYOUT.pack(*fields.values())
