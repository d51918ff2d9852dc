"""Filters keep in the kernel just what Python would keep."""

import fnmatch
import random

import pytest
from kernel.driving import channel, events, record

from pmutrace import Error
from pmutrace.control.settings import Rule
from pmutrace.kernel import recorder

from support import python

pytestmark = pytest.mark.needs("bpf")


def kept(tmp_path, source, event, filters, *fields):
    """For each filter, in a channel of its own on one run, the values that passed."""
    channels = [
        channel(Rule(event, filter=text), name=f"c{at}", buffer_size=1 << 20)
        for at, text in enumerate(filters)
    ]
    assert record(tmp_path, python(source), *channels).tally.lost == 0
    return [
        [tuple(each[field] for field in fields) for each in events(tmp_path / "kernel" / one.name, event)]
        for one in channels
    ]


def test_integer_comparisons_keep_what_python_keeps(tmp_path):
    calls = [(fd, offset) for fd in (900, 901, 902, 903) for offset in (-(2**40), -1, 0, 5, 2**33)]
    cases = {
        "offset < 0": lambda fd, offset: offset < 0,
        "offset >= -1 && fd != 901": lambda fd, offset: offset >= -1 and fd != 901,
        "!(fd == 900 || offset > 0x100000000)": lambda fd, offset: not (fd == 900 or offset > 2**32),
        "fd & 1 == 1": lambda fd, offset: fd & 1,
        "(fd >> 1 ^ 450) | !offset": lambda fd, offset: (fd >> 1 ^ 450) | (not offset),
        "~offset == 0 || 1 << (fd & 3) == 8": lambda fd, offset: offset == -1 or fd == 903,
        "(offset > 0) == (fd > 901)": lambda fd, offset: (offset > 0) == (fd > 901),
        "offset > fd": lambda fd, offset: offset > fd,
        "$ctx.nice == 19 && $ctx.cpu_id >= 0 && offset": lambda fd, offset: offset,
        "$ctx.prio < 20": lambda fd, offset: False,
    }
    source = f"""
        import ctypes, os
        os.nice(40)
        for fd, offset in {calls}:
            ctypes.CDLL(None).lseek(fd, ctypes.c_long(offset), 0)
    """
    filters = [f"fd >= 900 && ({text})" for text in cases]
    results = kept(tmp_path, source, "syscall_entry_lseek", filters, "fd", "offset")
    assert dict(zip(cases, results, strict=True)) == {
        text: [call for call in calls if test(*call)] for text, test in cases.items()
    }


def test_globs_agree_with_fnmatch(tmp_path):
    chance = random.Random(5)
    paths = ["".join(chance.choices("ab", k=chance.randrange(7))) for _ in range(60)]
    paths += ["a" * size + "b" for size in (126, 127, 128, 255, 256, 4000)]
    patterns = ["", "*", "ab", "ab*", "*ab", "*aba*", "a*b*a", "a**b", "a" * 128 + "b", "a" * 200 + "*"]
    source = f"import os\nfor path in {paths}: os.access(path, 0, dir_fd=999)"
    filters = [f'dfd == 999 && filename == "{pattern}"' for pattern in patterns]
    results = kept(tmp_path, source, "syscall_entry_faccessat2", filters, "filename")
    for pattern, result in zip(patterns, results, strict=True):
        assert result == [(path,) for path in paths if fnmatch.fnmatchcase(path, pattern)], pattern


def test_names_of_tasks_match_patterns_and_each_other(tmp_path):
    names = ["nginx", "nginx: worker", "a*b", "axb", "axb", "fifteen-letters"]
    source = f"import ctypes\nfor name in {names}: ctypes.CDLL(None).prctl(15, name.encode())"
    cases = {
        'newcomm == "nginx*"': names[:2],
        'newcomm == "a\\*b"': ["a*b"],
        '"*s" == newcomm': ["fifteen-letters"],
        'newcomm == "fifteen-letters-and-more"': [],
        "newcomm == oldcomm": ["axb"],
        'oldcomm == "ng*" && $ctx.procname != "py*" && $ctx.hostname == "*"': names[1:3],
    }
    results = kept(tmp_path, source, "task_rename", cases, "newcomm")
    assert [[name for (name,) in result if name in names] for result in results] == list(cases.values())


def test_a_filter_can_index_an_array(tmp_path):
    source = "import ctypes\nfor n in range(5): ctypes.CDLL(None).syscall(1000, 0, ctypes.c_long(n))"
    (result,) = kept(tmp_path, source, "raw_syscalls_sys_enter", ["id == 1000 && args[1] > 2"], "args")
    assert [args[1] for (args,) in result] == [3, 4]


def test_rules_for_one_event_record_it_once_if_either_passes(tmp_path):
    rules = [Rule("close", "syscall", filter=text) for text in ("fd == 901 || fd == 902", "fd > 901")]
    source = "import ctypes\nfor fd in range(900, 904): ctypes.CDLL(None).close(fd)"
    recorded = record(tmp_path, python(source), channel(*rules))
    assert [event["fd"] for event in events(tmp_path, "syscall_entry_close")] == [901, 902, 903]
    assert all("syscall_exit_close" in warning for warning in recorded.warnings)
    assert recorded.warnings


def test_one_filter_serves_all_the_calls_that_have_its_field(tmp_path):
    source = "import os\nfor path in '/a.py', '/a.c': os.path.exists(path), os.access(path, 0)"
    record(tmp_path, python(source), channel(Rule("*", "syscall", filter='filename == "/*a.py"')))
    assert [event["filename"] for event in events(tmp_path) if "syscall" in event.name] == ["/a.py"] * 2


@pytest.mark.parametrize(
    ("text", "under", "message"),
    [
        ("prev_tid > 0 && prev_com == 1", "prev_com", "did you mean 'prev_comm'"),
        ("nice < 0", "nice", "$ctx.nice"),
        ("$ctx.prioo < 0", "$ctx.prioo", "did you mean 'prio'"),
        ('prev_tid == "x"', "prev_tid", "not a string"),
        ("prev_comm > 3", "prev_comm", "is a string"),
        ("prev_tid[2]", "prev_tid[2]", "no element 2"),
        ("prev_tid < 1.5", "1.5", "whole numbers"),
        ("prev_tid = 1", "=", "'=='"),
    ],
)
def test_a_bad_filter_gets_a_caret(text, under, message):
    with pytest.raises(Error) as raised:
        recorder.check(channel(Rule("sched_switch", filter=text)))
    shown, carets = str(raised.value).splitlines()[1:3]
    assert shown[carets.index("^") : carets.rindex("^") + 1] == under
    assert message in str(raised.value)
