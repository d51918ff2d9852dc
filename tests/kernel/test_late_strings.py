"""A path that is not in memory as its call begins is recorded as the call ends."""

import pytest
from kernel.driving import channel, events, record

from pmutrace.control.settings import Rule

from support import python

pytestmark = pytest.mark.needs("bpf")

UNTOUCHED = """
    import ctypes, mmap, os
    libc, kept = ctypes.CDLL(None), []

    def untouched(path):
        os.write(fd := os.memfd_create("path"), path + bytes(1))
        kept.append(mmap.mmap(fd, 0))
        return ctypes.byref(ctypes.c_char.from_buffer(kept[-1]))

    libc.openat(-100, untouched(b"/no/such/file"), 1)
    libc.openat(-100, untouched(b"/no/other/file"), 2)
    libc.openat(-100, b"/no/resident/file", 1)
    libc.openat(-100, ctypes.c_void_p(8), 1)
    libc.renameat2(-100, b"/no/from", -100, untouched(b"/no/to"), 1)
    argv = (ctypes.c_char_p * 2)(b"true", None)
    libc.execve(untouched(b"/no/program"), argv, None)
    libc.execve(untouched(b"/bin/true"), argv, None)
"""


def test_each_comes_between_its_entry_and_its_exit(tmp_path):
    rules = [Rule(name, "syscall") for name in ("openat", "renameat2", "execve", "access", "newfstatat")]
    record(tmp_path, python(UNTOUCHED), channel(*rules, contexts=["vuid"]))
    found = events(tmp_path)
    late = {
        at: (event.name.removeprefix("syscall_strings_"), *event.fields.values())
        for at, event in enumerate(found)
        if event.name.startswith("syscall_strings_")
    }
    assert "(fault)" not in [each[1] for each in late.values()]  # as the empty path of an fstat would be
    # The loader and the interpreter have literals of their own.
    ours = {at: each for at, each in late.items() if each[1].startswith(("/no/", "/bin/true"))}
    assert list(ours.values()) == [
        ("openat", "/no/such/file"),
        ("openat", "/no/other/file"),
        ("renameat2", "/no/from", "/no/to"),
        ("execve", "/no/program"),
        ("execve", "/bin/true"),
    ]
    for at in ours:
        assert found[at - 1].name == found[at].name.replace("strings", "entry")
        assert "(fault)" in found[at - 1].fields.values()
        assert found[at + 1].name == found[at].name.replace("strings", "exit")


def test_a_filter_is_tried_again_with_the_path(tmp_path):
    rule = Rule("syscall_entry_openat", "spec", filter='filename == "/no/*" && flags == 1')
    record(tmp_path, python(UNTOUCHED), channel(rule))
    found = events(tmp_path, "syscall_entry_openat", "syscall_strings_openat")
    assert [(event.name, event["filename"]) for event in found] == [
        ("syscall_strings_openat", "/no/such/file"),
        ("syscall_entry_openat", "/no/resident/file"),
    ]
