"""System calls, by name and with their arguments."""

import os
import re

import pytest
from kernel.driving import channel, compiled, events, record

from pmutrace.control.settings import Rule
from pmutrace.kernel import syscall_numbers

from support import babeltrace, python, run

pytestmark = pytest.mark.needs("bpf")

CALLS = """
    import ctypes, os
    libc = ctypes.CDLL(None)
    for path in ("/no/such/file", "/" + "é" * 63, "/" + "x" * 126, "/" + "y" * 4000):
        libc.openat(-100, path.encode(), 0o1, 0o640)
    libc.openat(-100, None, 0o1, 0o640)
    libc.openat(-100, ctypes.c_void_p(8), 0o1, 0o640)
    libc.renameat2(7, b"/no/from", 9, b"/no/" + b"t" * 200, 1)
    libc.lseek(999, ctypes.c_long(-(2**40)), 1)
    libc.syscall(1000, 1, 2, 3, 4, 5, 6)
"""


@pytest.mark.parametrize("rules", [["openat", "renameat2", "lseek", "unknown"], ["*"]], ids=["some", "all"])
def test_arguments_have_their_names_types_and_strings(tmp_path, rules):
    record(tmp_path, python(CALLS), channel(*(Rule(name, "syscall") for name in rules)))
    opens = [event for event in events(tmp_path, "syscall_entry_openat") if event["flags"] == 1]
    paths = ["/no/such/file", "/" + "é" * 63, "/" + "x" * 126, "/" + "y" * 4000, "(null)", "(fault)"]
    assert [(event["dfd"], event["filename"]) for event in opens] == [(-100, path) for path in paths]
    (rename,) = events(tmp_path, "syscall_entry_renameat2")
    arguments = [rename[name] for name in ("olddfd", "oldname", "newdfd", "newname", "flags")]
    assert arguments == [7, "/no/from", 9, "/no/" + "t" * 200, 1]
    seek, result = events(tmp_path, "syscall_entry_lseek", "syscall_exit_lseek")[-2:]
    assert (seek["fd"], seek["offset"], seek["whence"], result["ret"]) == (999, -(2**40), 1, -9)
    (unknown,) = events(tmp_path, "syscall_entry_unknown")
    assert (unknown["id"], [word & 0xFF for word in unknown["args"]]) == (1000, [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("rules", [["mmap", "close", "openat"], ["*"]], ids=["some", "all"])
def test_a_negative_descriptor_has_the_sign_that_lttng_gives_it(tmp_path, rules):
    source = """
        import ctypes, mmap
        mmap.mmap(-1, 12345)
        ctypes.CDLL(None).openat(-1, b"no/such/file", 0)
        ctypes.CDLL(None).close(-1)
    """
    record(tmp_path, python(source), channel(*(Rule(name, "syscall") for name in rules)))
    assert [event["fd"] for event in events(tmp_path, "syscall_entry_mmap") if event["len"] == 12345] == [-1]
    assert -1 in [event["dfd"] for event in events(tmp_path, "syscall_entry_openat")]
    assert 2**32 - 1 in [event["fd"] for event in events(tmp_path, "syscall_entry_close")]


@pytest.mark.needs("strace", "babeltrace2")
def test_all_calls_come_in_the_order_that_strace_sees(tmp_path):
    log, trace = tmp_path / "log", tmp_path / "trace"
    record(trace, ["strace", "-o", log, "ls", "-l", tmp_path], channel("syscalls:*", contexts=["procname"]))
    theirs = re.findall(r"(?m)^(\w+)\(", log.read_text())[1:]
    entries = [re.search(r'syscall_entry_(\w+): .*procname = "ls"', line) for line in babeltrace(trace)]
    assert [match[1] for match in entries if match] == [
        name if name == "fadvise64" else syscall_numbers.ALIASES.get(name, name) for name in theirs
    ]


@pytest.mark.needs("cc")
@pytest.mark.skipif(os.uname().machine != "x86_64", reason="int 0x80 is x86's")
def test_a_32_bit_call_is_not_taken_for_the_64_bit_one_of_its_number(tmp_path):
    program = compiled(
        tmp_path, 'int main(void) { long n = 20; asm volatile("int $0x80" : "+a"(n) : "b"(77)); }'
    )
    if run(program, check=False).returncode:
        pytest.skip("this kernel runs no 32-bit calls")
    record(tmp_path / "trace", [program], channel(Rule("*", "syscall")))
    (call,) = events(tmp_path / "trace", "compat_syscall_entry_unknown", "syscall_entry_writev")
    assert (call["id"], call["args"][0]) == (20, 77)


@pytest.mark.needs("aarch64-linux-gnu-gcc")
def test_arm64_numbers_are_those_of_its_headers():
    numbers = syscall_numbers.numbers("aarch64")
    names = ["openat", "write", "clone", "mmap", "execve", "rseq", "clone3", "futex_waitv"]
    source = "#include <asm/unistd.h>\n" + " ".join(f"__NR_{name}" for name in names)
    printed = run("aarch64-linux-gnu-gcc", "-E", "-P", "-", input=source).stdout.split()
    assert [numbers[name] for name in names] == list(map(int, printed))
