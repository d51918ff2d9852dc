"""What is missing is named before the command starts."""

import errno
import os

import pytest
from kernel.driving import channel, events, record

from pmutrace import Error
from pmutrace.kernel import features
from pmutrace.kernel.bpf import objects
from pmutrace.system import btf, syscalls

from support import PMUTRACE, run, unprivileged

WANTED = channel("sched:sched_switch")


def test_without_the_privilege(user_path):
    arguments = ["record", "-o", user_path / "trace", "-e", "sched:sched_switch", "--", "echo", "ran"]
    done = run(*unprivileged(), *PMUTRACE, *arguments, check=1)
    assert "root" in done.stderr
    assert (done.stdout, os.listdir(user_path)) == ("", [])


@pytest.mark.needs("bpf")
def test_two_capabilities_are_enough(user_path):
    mounted = ["unshare", "-m", "sh", "-c", 'mount -t tracefs nodev /sys/kernel/tracing; exec "$@"', "sh"]
    capable = [word.replace("+dac", "+bpf,+perfmon,+dac") for word in unprivileged()]
    arguments = ["-e", "sched_switch,syscall_entry_openat", "-t", "perf:cpu:cs", "--", "sleep", "0.01"]
    run(*mounted, *capable, *PMUTRACE, "record", "-o", user_path, *arguments)
    assert {"sched_switch", "syscall_entry_openat"} < {event.name for event in events(user_path)}


@pytest.mark.needs("bpf")
def test_without_btf(tmp_path, monkeypatch):
    monkeypatch.setattr(btf, "PATH", str(tmp_path / "absent"))
    btf.kernel.cache_clear()
    with pytest.raises(Error, match="CONFIG_DEBUG_INFO_BTF"):
        record(tmp_path, ["true"], WANTED)


def failing_loads(monkeypatch, code, after):
    real, loads = syscalls.bpf, []

    def bpf(command, attr):
        if command == 5 and len(loads) >= after:  # BPF_PROG_LOAD
            raise OSError(code, os.strerror(code))
        loads.extend([command] * (command == 5))
        return real(command, attr)

    monkeypatch.setattr(syscalls, "bpf", bpf)


@pytest.mark.needs("bpf")
def test_on_a_kernel_without_rings(tmp_path, monkeypatch):
    def refuse(self, size):
        raise OSError(errno.EINVAL, "no such type of map")

    monkeypatch.setattr(objects.Objects, "ring", refuse)
    with pytest.raises(Error, match=r"need Linux 5\.10 or later"):
        record(tmp_path, ["true"], WANTED)


@pytest.mark.needs("bpf")
def test_a_refusal_by_the_verifier_is_put_in_plain_words(tmp_path, monkeypatch):
    features.has_typed_task()
    failing_loads(monkeypatch, errno.EACCES, after=5)
    with pytest.raises(Error, match="cannot record sched_switch: this kernel does not accept"):
        record(tmp_path, ["true"], WANTED)


@pytest.mark.needs("bpf")
def test_skipped_hits_are_unknown_where_the_kernel_does_not_count_them(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "counts_skipped_hits", lambda: False)
    assert "unknown before Linux 6.7" in record(tmp_path, ["true"], WANTED).tally.notes[0]
    assert 'skipped_hits = "unknown"' in (tmp_path / "kernel/channel0/metadata").read_text()
