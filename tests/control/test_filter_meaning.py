"""A filter means the same in both domains. One table of cases is run in the kernel and in the core."""

import json
import os
import re
import sys

import pytest

from support import pmutrace, python, run, view

TOP, ALL = 2**63, 2**64 - 1

# Filter, field values, passes. `pos` is signed and `count` unsigned, in 64 bits. `flags` is signed, in 32.
CASES = [
    # Equality compares patterns.
    ("pos == -2", {"pos": -2}, True),
    ("(pos | 0) == -2", {"pos": -2}, True),
    ("~1 == pos", {"pos": -2}, True),
    ("pos == 0xfffffffffffffffe", {"pos": -2}, True),
    ("pos != count", {"pos": -1, "count": ALL}, False),
    ("count == -1", {"count": ALL}, True),
    ("flags == -2", {"flags": -2}, True),
    ("flags == 0xfffffffe", {"flags": -2}, False),
    # Order compares true values.
    ("pos < 0xffffffffffffffff", {"pos": -2}, True),
    ("pos < 0x8000000000000000", {"pos": TOP - 1}, True),
    ("pos < count", {"pos": -1, "count": ALL}, True),
    ("pos <= count", {"pos": -1, "count": TOP}, True),
    ("pos >= count", {"pos": -1, "count": ALL}, False),
    ("pos > count", {"pos": 5, "count": TOP}, False),
    ("count > pos", {"pos": -TOP, "count": TOP}, True),
    ("count <= pos", {"pos": -1, "count": 0}, False),
    ("count >= pos", {"pos": 7, "count": 7}, True),
    ("!(count < pos)", {"pos": -1, "count": TOP}, True),
    ("count > -1", {"count": ALL}, True),
    ("count > 1", {"count": TOP}, True),
    ("pos < -1", {"pos": -2}, True),
    ("flags < 0", {"flags": -2}, True),
    # Which results are signed.
    ("-count < 0", {"count": 1}, True),
    ("-pos < 0", {"pos": -TOP}, True),
    ("~count < 0", {"count": 0}, True),
    ("+count > 0", {"count": ALL}, True),
    ("+pos < 0", {"pos": -1}, True),
    ("(count | pos) < 0", {"count": TOP, "pos": 0}, True),
    ("(pos & count) < 0", {"count": TOP, "pos": -1}, True),
    ("(count ^ pos) < 0", {"count": TOP, "pos": 1}, True),
    ("(count | 1) < 0", {"count": TOP}, False),
    ("(count | (pos < 0)) > 0", {"count": TOP, "pos": -1}, True),
    ("(count | !pos) > 0", {"count": TOP, "pos": 0}, True),
    ("(count | (pos && pos)) > 0", {"count": TOP, "pos": -1}, True),
    # Shifts.
    ("(pos << 63) < 0", {"pos": 1}, True),
    ("(1 << pos) > 0", {"pos": 63}, True),
    ("pos >> 1 == 0x7fffffffffffffff", {"pos": -2}, True),
    ("(pos >> 0) < 0", {"pos": -2}, True),
    ("flags >> 32 == 0xffffffff", {"flags": -2}, True),
    ("1 << count == 0", {"count": 64}, False),
    ("1 << count != 0", {"count": 64}, False),
    ("!(1 >> pos)", {"pos": -1}, False),
    # Only a failure that is reached rejects.
    ("pos || 1 << count", {"pos": 1, "count": 64}, True),
    ("1 << count || pos", {"pos": 1, "count": 64}, False),
    ("!(pos && 1 << count)", {"pos": 0, "count": 64}, True),
    ("!(pos && 1 << count)", {"pos": 1, "count": 64}, False),
    ("(pos || count) == 1", {"pos": 0, "count": 9}, True),
    # Strings.
    ('name == "a*c"', {"name": "abc"}, True),
    ('name != "a*c"', {"name": "abc"}, False),
    ('name == "a\\*c"', {"name": "abc"}, False),
]
# Cases that the kernel refuses, with the words of the refusal.
USER_ONLY = [
    ("name[0] == 0xc3", {"name": "é"}, True, "cannot index a string"),
    ("name[1] > 0", {"name": "é"}, True, "cannot index a string"),
    ("name[2] == 0", {"name": "ab"}, False, "cannot index a string"),
    ("!(name[2] == 1)", {"name": "ab"}, False, "cannot index a string"),
    ("flags < -1.5", {"flags": -2}, True, "only whole numbers"),
]
# A Python tracepoint has no unsigned field. A literal is unsigned, so it stands in for `count` there.
USER_CASES = [
    (re.sub(r"\bcount\b", str(values.get("count")), text), values, passes)
    for text, values, passes, *_ in CASES + USER_ONLY
]

# Each case uses its own descriptor number, which is not open. Its rule selects the event by that.
FIRST_FD = 900
WORKLOAD = """
    import ctypes, json, sys
    from ctypes import c_long, c_ulong
    import pmutrace

    libc = ctypes.CDLL(None)
    pread = pmutrace.tracepoint("app:pread64", fd=int, pos=int)
    setxattr = pmutrace.tracepoint("app:fsetxattr", fd=int, name=str, flags=int)
    for fd, values in json.loads(sys.argv[1]):
        if values.keys() & {"name", "flags"}:
            name, flags = values.get("name", "x"), values.get("flags", 0)
            libc.fsetxattr(fd, name.encode(), None, c_ulong(0), flags)
            setxattr(fd, name, flags)
        else:
            count, pos = values.get("count", 0), values.get("pos", 0)
            libc.pread(fd, None, c_ulong(count), c_long(pos))
            pread(fd, pos)
"""
COMMANDS = """
    import json, subprocess, sys
    from pmutrace.cli import main

    for words in json.loads(sys.argv[1]):
        assert (subprocess.call(words) if words[0] == sys.executable else main(words)) == 0, words
"""


def rules(cases):
    for fd, (text, values, _) in enumerate(cases, FIRST_FD):
        yield "fsetxattr" if values.keys() & {"name", "flags"} else "pread64", f"fd == {fd} && ({text})"


def workload(cases):
    return [*python(WORKLOAD), json.dumps([(fd, case[1]) for fd, case in enumerate(cases, FIRST_FD)])]


def passed(trace, prefix):
    return {event["fields"]["fd"] - FIRST_FD for event in view(trace) if event["name"].startswith(prefix)}


@pytest.fixture(scope="module")
def kernel_passed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    options = [
        word for call, text in rules(CASES) for word in ("-e", f"syscalls:sys_enter_{call}", "--filter", text)
    ]
    env = os.environ | {"PMUTRACE_HOME": str(folder / "home")}
    pmutrace("record", "-o", folder / "trace", *options, "--", *workload(CASES), env=env)
    return passed(folder / "trace", "syscall_entry_")


@pytest.fixture(scope="module")
def user_passed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    commands = [
        ["create", "meaning", "-o", str(folder / "trace")],
        *(["enable-event", "-u", f"app:{call}", "--filter", text] for call, text in rules(USER_CASES)),
        ["start"],
        workload(USER_CASES),
        ["destroy"],
    ]
    run(*python(COMMANDS), json.dumps(commands), env=os.environ | {"PMUTRACE_HOME": str(folder / "home")})
    return passed(folder / "trace", "app:")


def numbered(cases):
    return [
        pytest.param(number, passes, id=f"{text} with {values}")
        for number, (text, values, passes) in enumerate(cases)
    ]


@pytest.mark.needs("bpf")
@pytest.mark.parametrize(("number", "passes"), numbered(CASES))
def test_in_the_kernel(kernel_passed, number, passes):
    assert (number in kernel_passed) == passes


@pytest.mark.parametrize(("number", "passes"), numbered(USER_CASES))
def test_in_python(user_passed, number, passes):
    assert (number in user_passed) == passes


@pytest.mark.needs("bpf")
@pytest.mark.parametrize(("words", "text"), {case[3]: case[0] for case in USER_ONLY}.items())
def test_the_kernel_refuses_by_name_what_it_cannot_do(tmp_path, words, text):
    event = ("-e", "syscalls:sys_enter_fsetxattr", "--filter", text)
    assert (
        words in pmutrace("record", "-o", tmp_path / "t", *event, "--", sys.executable, "-V", check=1).stderr
    )
