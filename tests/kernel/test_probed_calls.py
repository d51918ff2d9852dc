"""An entry probe and its return probe are one call."""

import json

import pytest
from exports.engine import ask
from kernel.driving import compiled, with_every_switch

from support import pmutrace

pytestmark = pytest.mark.needs("bpf", "cc")

SOURCE = """
    #define _GNU_SOURCE
    #include <sched.h>
    #include <setjmp.h>
    #include <sys/mman.h>
    #include <unistd.h>
    jmp_buf back;
    cpu_set_t all;
    __attribute__((noipa)) void touch(long pages) {
        char *p = mmap(0, 4096 * pages, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(p, 4096 * pages, MADV_NOHUGEPAGE);
        for (long i = 0, cpu = 0; i < pages; i++) {
            p[4096 * i] = 1;
            if (i % 500) continue;
            cpu_set_t one = {0};
            do cpu = (cpu + 1) % CPU_SETSIZE; while (!CPU_ISSET(cpu, &all));
            CPU_SET(cpu, &one);
            sched_setaffinity(0, sizeof one, &one);
            usleep(2000);
        }
    }
    __attribute__((noipa)) void jump(void) { longjmp(back, 1); }
    __attribute__((noipa)) void outer(void) { touch(4000); if (!setjmp(back)) jump(); }
    int main(void) { sched_getaffinity(0, sizeof all, &all); outer(); }
"""
FAULTS = "perf_cpu_page_faults"


def record(trace, *arguments):
    with_every_switch(trace, lambda: pmutrace("record", "-o", trace, *arguments))


@pytest.fixture
def trace(tmp_path):
    program = compiled(tmp_path, SOURCE)
    probes = [f"{program}:{name}{end}" for name in ("touch", "outer", "jump") for end in ("", "%return")]
    specs = ",".join([*probes, "syscalls:sys_*_sched_setaffinity"])
    command = ["env", "-u", "LD_PRELOAD", program]  # A sanitizer would add faults of its own.
    record(tmp_path / "t", "-e", specs, "-t", "perf:cpu:page-faults", *command)
    return tmp_path / "t"


def test_a_call_has_its_own_counts_across_sleeps_and_cpus(trace):
    rows = {row["name"]: row for row in json.loads(pmutrace("report", trace, "--json").stdout)["rows"]}
    assert [rows[name]["calls"] for name in ("outer", "touch", "jump")] == [1] * 3
    assert rows["sched_setaffinity"]["calls"] == 8
    assert "touch__return" not in rows
    assert rows["touch"]["total"][FAULTS] == pytest.approx(4000, abs=8)
    assert rows["outer"]["total"][FAULTS] == pytest.approx(4000, abs=15)
    assert rows["outer"]["self"][FAULTS] < 10
    assert "unfinished" in json.dumps(rows["jump"])
    assert "unfinished" not in json.dumps(rows["outer"])


@pytest.mark.needs("node")
def test_perfetto_draws_a_call_as_one_slice(trace, tmp_path):
    pmutrace("export", trace, "--format", "perfetto", "-o", tmp_path / "out")
    query = f"""select p.name, extract_arg(s.arg_set_id, 'debug.{FAULTS}')
                from slice s join slice p on p.id = s.parent_id where s.name = 'touch'"""
    [[(parent, faults)]] = ask(tmp_path / "out", query)
    assert (parent, faults) == ("outer", pytest.approx(4000, abs=8))


@pytest.mark.parametrize(("context", "has_switches"), [("procname", True), ("tid", False)])
def test_a_call_has_its_time_whatever_the_contexts(tmp_path, context, has_switches):
    program, trace = compiled(tmp_path, SOURCE), tmp_path / "t"
    record(trace, "-e", f"{program}:touch,{program}:touch%return", "-t", context, program)
    [row] = json.loads(pmutrace("report", trace, "--json").stdout)["rows"]
    assert row["time"]["total"] >= 8 * 2_000_000  # Its sleeps.
    assert ("sched_switch" in pmutrace("view", trace).stdout) == has_switches
