"""What a sampler keeps, and what it reads again, while a recording goes on."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest
from kernel.driving import channel, events, run_of
from names.programs import FAULTS, build

from pmutrace.control.settings import Scope
from pmutrace.sampling.sampler import Sampler
from pmutrace.stacks import processes
from pmutrace.symbols import jit, stored

# For each byte of its input, a child does some work and ends, and then the parent does some.
FAMILY = """#include <sys/wait.h>
void in_child(void) { TOUCH(20); }
void in_parent(void) { TOUCH(20); }
int main() {
    for (char byte; write(1, ".", 1) && read(0, &byte, 1) == 1;) {
        if (!fork()) { in_child(); _exit(0); }
        wait(0);
        in_parent();
    }
}"""


@pytest.mark.needs("cc")
def test_each_chunk_names_its_own_processes_and_none_that_ended_before_it(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "_KEPT_SECONDS", 0)
    chunks = [tmp_path / f"chunk{number}" for number in range(3)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([build(tmp_path / "family", FAMILY)], **pipes) as family:
        family.stdout.read(1)
        wanted = run_of(tmp_path / "t", Scope((family.pid,), descendants=True), channel(FAULTS))
        with contextlib.closing(Sampler(wanted)) as sampler:
            sampler.start()
            for chunk in chunks:
                family.stdin.write(b".")
                family.stdout.read(1)
                sampler._read_rings()  # A process is forgotten in the round after the one that sees it end.
                sampler.rotate(str(chunk))
    for chunk in chunks:
        names = [event.stack[0]["name"] for event in events(chunk)]
        assert names.count("in_child") >= 20 and names.count("in_parent") >= 20
        named = {pid for pid, _ in stored.load(next(chunk.glob("kernel/*"))).places}
        assert named == {event["pid"] for event in events(chunk)}


def test_code_that_is_generated_after_the_first_lookup_is_named(monkeypatch, request):
    monkeypatch.setattr(jit, "_FRESH_SECONDS", 0)
    path = Path(f"/tmp/perf-{os.getpid()}.map")
    request.addfinalizer(lambda: path.unlink(missing_ok=True))
    path.write_text("1000 10 early\n")
    with contextlib.closing(jit.LiveMap(os.getpid(), 0)) as live:
        assert live.table.find(0x2000) is None
        with path.open("a") as file:
            file.write("2000 10 late\n")
        path.unlink()  # as some compilers do when they exit
        assert [live.table.find(address).name for address in (0x1000, 0x2000)] == ["early", "late"]
