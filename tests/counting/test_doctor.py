"""The cause and remedy of a refusal: in `doctor`, and wherever else an open fails."""

import errno
import json
import os
import platform
import resource

import pytest

from pmutrace import resolve
from pmutrace.counting import host
from pmutrace.counting.diagnosis import diagnose, diagnose_bpf, diagnose_mmap

from support import PMUTRACE, perf, pmutrace, python, run, unprivileged

at_level_2 = pytest.mark.skipif(host.sysctl("perf_event_paranoid") != 2, reason="paranoid is not 2")

# Run a command under a seccomp filter that answers perf_event_open and bpf with EPERM, as Docker's does.
FILTERED = """
    import ctypes, os, struct, sys
    from pmutrace._native.syscalls import SYS_bpf, SYS_perf_event_open
    LOAD_NUMBER, JUMP_IF_EQUAL, RETURN, ALLOW, EPERM = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50001
    rules = [(LOAD_NUMBER, 0, 0, 0), (JUMP_IF_EQUAL, 2, 0, SYS_bpf),
             (JUMP_IF_EQUAL, 1, 0, SYS_perf_event_open), (RETURN, 0, 0, ALLOW), (RETURN, 0, 0, EPERM)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0
    assert prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
    os.execv(sys.argv[1], sys.argv[1:])
"""


def doctor(*prefix, **options):
    report = json.loads(run(*prefix, *PMUTRACE, "doctor", "--json", **options).stdout)
    return {check["name"]: check for check in report["checks"]}


def failure(code):
    return OSError(code, os.strerror(code))


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    """Make up the process's privileges."""

    def write(paranoid=2, capabilities=0, uid_map="0 0 4294967295", lockdown="[none] integrity", uid=1000):
        files = {
            "proc/sys/kernel/perf_event_paranoid": paranoid,
            "proc/thread-self/status": f"Name:\tx\nCapEff:\t{capabilities:016x}\nSeccomp:\t0",
            "proc/self/uid_map": uid_map,
            "proc/77/status": "Name:\tx\nUid:\t4321\t4321\t4321\t4321",
            "sys/kernel/security/lockdown": lockdown,
            "sys/bus/event_source/devices/cpu/type": 4,
            "sys/devices/system/cpu/online": "0-1,3",
        }
        for path, text in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(f"{text}\n")
        monkeypatch.setattr(host, "PROC", str(tmp_path / "proc"))
        monkeypatch.setattr(host, "SYS", str(tmp_path / "sys"))
        monkeypatch.setattr(os, "geteuid", lambda: uid)

    return write


@pytest.mark.needs("bpf", "perf")
def test_root_can_do_all_that_the_hardware_has():
    checks = doctor()
    has_pmu = "<not" not in perf("stat", "-x,", "-e", "instructions", "true").stderr
    assert (checks.pop("hardware PMU")["status"] == "ok") == has_pmu or len(host.core_pmus()) > 1
    del checks["direct reads"]
    assert {check["status"] for check in checks.values()} == {"ok"}


@at_level_2
def test_an_ordinary_user_is_told_each_cause_and_remedy():
    checks = doctor(*unprivileged())
    assert checks["software counters"]["status"] == checks["mapped reads"]["status"] == "ok"
    for name in ("kernel-mode counts", "whole CPUs", "tracepoints", "BPF", "uprobes"):
        assert checks[name]["status"] == "denied" and "sudo" in checks[name]["remedy"]
    assert "perf_event_paranoid is 2" in checks["kernel-mode counts"]["detail"]


def test_the_table_has_no_colour_in_a_pipe():
    text = pmutrace("doctor").stdout
    assert platform.release() in text and "software counters   ok" in text and "\033" not in text


def test_a_seccomp_filter_is_named_and_the_sysctl_is_not_advised():
    checks = doctor(*python(FILTERED))
    for name in ["software counters", "hardware PMU", "kernel-mode counts", *["BPF"] * (os.geteuid() == 0)]:
        assert checks[name]["status"] == "denied" and "seccomp" in checks[name]["detail"]
        assert "paranoid" not in str(checks[name])
    for line in run(*python(FILTERED), *PMUTRACE, "stat", "-j", "true").stderr.splitlines():
        assert json.loads(line)["status"] == "denied" and "seccomp" in line


@at_level_2
@pytest.mark.needs("root")
def test_a_root_without_capabilities_is_not_told_to_use_sudo():
    checks = doctor("setpriv", "--bounding-set=-perfmon,-sys_admin,-bpf")
    assert "--cap-add BPF --cap-add PERFMON" in checks["BPF"]["remedy"]
    assert "--cap-add PERFMON" in checks["kernel-mode counts"]["remedy"]


def test_a_low_descriptor_limit_is_found():
    checks = doctor(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24)))
    assert checks["descriptors"]["status"] == "denied" and "ulimit -n" in checks["descriptors"]["remedy"]


ROOT = {"capabilities": 2**41 - 1, "uid": 0}


@pytest.mark.parametrize(
    ("state", "code", "spec", "where", "status", "words"),
    [
        ({}, errno.EACCES, "cycles:k", (0, -1), "denied", "paranoid=1"),
        ({"paranoid": 1}, errno.EACCES, "cycles", (-1, 0), "denied", "paranoid=0"),
        ({"paranoid": 3}, errno.EACCES, "cycles:u", (0, -1), "denied", "is 3, which forbids all"),
        ({"paranoid": 4}, errno.EACCES, "faults:u", (0, -1), "denied", "paranoid=2"),
        ({}, errno.ENOENT, "cycles:u", (0, -1), "unsupported", "do not have this event"),
        ({}, errno.EACCES, "faults:u", (77, -1), "denied", "another user"),
        (ROOT | {"uid_map": "0 1000 1"}, errno.EACCES, "faults", (-1, 0), "denied", "user namespace"),
        (ROOT | {"lockdown": "none [confidentiality]"}, errno.EPERM, "cycles", (0, -1), "denied", "lockdown"),
        (ROOT | {"lockdown": "none [integrity]"}, errno.EACCES, "cycles", (0, -1), "denied", "SELinux"),
        (ROOT, errno.ENODEV, "faults", (-1, 2), "unsupported", "CPU 2 is offline"),
        (ROOT, errno.ESRCH, "faults", (78, -1), "unsupported", "no process or thread 78"),
        (ROOT, errno.EBUSY, "cycles", (0, -1), "unsupported", "another program"),
        (ROOT, errno.EMFILE, "cycles", (0, -1), "denied", "ulimit -n"),
    ],
)
def test_each_cause_is_told_apart(pretend, state, code, spec, where, status, words):
    event = resolve(spec)[0]
    pretend(**state)
    found = diagnose(failure(code), event, *where)
    assert found.status == status and words in found.text and "; " in found.text


def test_bpf_and_mapping_failures_are_told_apart(pretend):
    pretend()
    assert "CAP_BPF" in diagnose_bpf(failure(errno.EPERM))
    assert "ulimit -l" in diagnose_mmap(failure(errno.EPERM))
    pretend(**ROOT, lockdown="none [confidentiality]")
    assert "lockdown" in diagnose_bpf(failure(errno.EPERM))
    pretend(**ROOT)
    assert "ulimit -l" in diagnose_bpf(failure(errno.EPERM))
