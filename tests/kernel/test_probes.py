"""Probes on a native program's functions and USDT probes."""

import os

import pytest
from kernel.driving import DUMP, channel, compiled, events, record

from pmutrace import Error
from pmutrace.control.settings import Rule
from pmutrace.kernel import functions, recorder, registers
from pmutrace.kernel.source import Probe

from support import pmutrace

pytestmark = pytest.mark.needs("bpf", "cc", "/usr/include/" + os.uname().machine + "-linux-gnu/sys/sdt.h")

SOURCE = """
    #define _SDT_HAS_SEMAPHORES 1
    #include <sys/sdt.h>
    #include <sys/wait.h>
    #include <unistd.h>
    unsigned short shop_sale_semaphore __attribute__((section(".probes")));
    __attribute__((noipa)) long scale(long value, long by) { return value * by; }
    int main(void) {
        for (long n = 1; n <= 3; n++) {
            volatile short change = -n;
            long price = scale(n, -10);
            if (shop_sale_semaphore)
                DTRACE_PROBE3(shop, sale, price, change, 42);
        }
        DTRACE_PROBE3(shop, sale, 0L, (short)0, 7);
        int status = 1;
        if (fork() == 0)
            return !scale(9, 9);
        wait(&status);
        return status;
    }
"""


@pytest.fixture(params=[("-O0", "-no-pie"), ("-O2",)], ids=["fixed", "optimised"])
def program(request, tmp_path):
    return compiled(tmp_path, SOURCE, *request.param)


def test_entries_and_returns_across_a_fork(tmp_path, program):
    record(tmp_path / "t", [program], channel(f"{program}:scale,{program}:scale%return"))
    seen = [
        e["ret"] if "return" in e.name else (e["arg1"], e["arg2"])
        for e in events(tmp_path / "t", "scale", "scale__return")
    ]
    assert seen == [(1, -10), -10, (2, -10), -20, (3, -10), -30, (9, 9), 81]


def test_a_usdt_probe_has_its_arguments_at_each_site(tmp_path, program):
    record(tmp_path / "t", [program], channel(f"sdt:{program}:shop:sale"))
    seen = [(e["arg1"], e["arg2"], e["arg3"]) for e in events(tmp_path / "t", "shop:sale")]
    assert seen == [(-10, -1, 42), (-20, -2, 42), (-30, -3, 42), (0, 0, 7)]


def test_a_rule_names_and_filters_its_probe(tmp_path, program):
    rule = Rule("mine", "userspace-probe", f"elf:{program}:scale", filter="arg1 == 2")
    record(tmp_path / "t", [program], channel(rule, contexts=["callstack-user", "perf:cpu:page-faults"]))
    assert [(e.name, e["arg1"]) for e in events(tmp_path / "t") if e.name != DUMP] == [("mine", 2)]


def test_a_program_on_the_path_needs_no_folder(tmp_path, monkeypatch):
    compiled(tmp_path, SOURCE)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    pmutrace("record", "-o", tmp_path / "t", "-e", "program:scale", "--", "program")
    assert len(events(tmp_path / "t", "scale")) == 4


def test_a_probe_that_cannot_be_placed_gets_its_cause(tmp_path):
    program = compiled(tmp_path, SOURCE)
    (tmp_path / "script").write_text("#!/bin/sh\n")
    (tmp_path / "cut").write_bytes(program.read_bytes()[:3000])
    for spec, message in {
        f"{program}:scal": "did you mean 'scale'",
        f"{program}:fork": "defines no function 'fork'",
        f"{program}:": "write PATH:SYMBOL",
        f"sdt:{program}:shop:sail": "did you mean 'shop:sale'",
        f"sdt:{program}:shop:sale%return": "has no %return",
        f"{tmp_path}/absent:main": "no such file",
        f"{tmp_path}/script:main": "no ELF file",
        f"{tmp_path}/cut:main": "damaged",
    }.items():
        with pytest.raises(Error, match=message):
            recorder.check(channel(spec))


def test_kprobes_are_refused_by_name_where_the_kernel_has_none(monkeypatch):
    monkeypatch.setattr(functions.sysfs, "read", lambda path: None)
    for rule in ("kprobe:vfs_read", Rule("read", "function", "vfs_read")):
        with pytest.raises(Error, match=r"no kprobes.*CONFIG_KPROBE_EVENTS"):
            recorder.check(channel(rule))


@pytest.mark.parametrize(
    ("target", "place", "offset"),
    [("vfs_read", "vfs_read", 0), ("vfs_read+0x10", "vfs_read", 16), ("0xffff0000", "", 0xFFFF0000)],
)
def test_a_kprobe_is_placed_as_lttng_writes_it(monkeypatch, target, place, offset):
    monkeypatch.setattr(functions.sysfs, "read", lambda path: "6")
    assert functions.kernel_probe("name", target).hook == Probe("kprobe", place, offset)


@pytest.mark.parametrize(
    ("machine", "readable", "unreadable"),
    [
        (
            registers.X86_64,
            ["-4@%r9d", "1@%sil", "8@8(%rax,%rbx,4)", "-4@$-1"],
            ["8@x(%rip)", "1@%ah", "8f@%xmm0"],
        ),
        (registers.AARCH64, ["-4@x0", "4@w3", "8@[sp, 16]", "8@[x1, x2]", "-4@5"], ["8@[x0, :lo12:x]"]),
    ],
)
def test_an_operand_that_cannot_be_read_is_left_out(machine, readable, unreadable):
    operands = readable + unreadable
    assert [each for each in operands if functions.usdt_argument("a", each, machine)] == readable
