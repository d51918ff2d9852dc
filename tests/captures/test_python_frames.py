"""The Python frames that BPF captures, against programs whose stacks are known."""

import collections
import json
import os
import sys
from pathlib import Path

import pytest
from captures.programs import (
    FULL_SIZE,
    MARKER,
    MARKS,
    PYTHONS,
    events,
    line_of,
    marked,
    names,
    python,
    record,
)

from support import pmutrace

pytestmark = pytest.mark.needs("bpf", "/usr/bin/python3")

KINDS_OF_FRAME = """
    import _thread, json, sys
    seen = {}
    def check():
        frame, stack = sys._getframe(1), []
        while frame:
            stack.append((frame.f_code.co_qualname, frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        seen[number := len(seen)] = stack
        mark(number)
    class Größe:
        def __init__(self): check()
        def __getitem__(self, _): check()
    def 関数():
        yield check()
    def 𠀀():
        yield from 関数()
    async def inner(): check()
    async def outer(): await inner()
    def busy():
        for _ in range(5):  # The interpreter specializes each call after a while.
            Größe()[0]
            sorted([0], key=lambda _: list(𠀀()))
            try: outer().send(None)
            except StopIteration: pass
    def threaded(done):
        busy()
        done.release()
    for _ in range(5):
        busy()
    for _ in range(3):
        (done := _thread.allocate_lock()).acquire()
        _thread.start_new_thread(threaded, (done,))
        done.acquire()
    # Each of these is freed before the next is made, and half of them differ only in a line.
    for n in range(300):
        exec(f"def f{n // 2:03}():" + "\\n" * (1 + n % 2) + " check()", globals(), made := {})
        made.popitem()[1]()
    with open(sys.argv[0] + ".json", "w") as file:
        json.dump(seen, file)
"""


@pytest.mark.parametrize("interpreter", PYTHONS)
def test_frames_are_those_that_python_itself_reports(tmp_path, interpreter):
    record(tmp_path, KINDS_OF_FRAME, "-g", "-e", MARKER, interpreter=interpreter)
    expected = json.loads((tmp_path / "app.py.json").read_text())
    found = {
        str(number): [[frame["name"], frame["file"], frame["line"]] for frame in frames[1:]]
        for number, frames in marked(tmp_path)
    }
    assert len(found) == 460 and found == expected


@pytest.mark.proof
def test_planted_page_faults_are_counted_by_line(tmp_path):
    source = """
        import mmap
        def touch(memory):
            for at in range(0, 1000 * mmap.PAGESIZE, mmap.PAGESIZE):
                memory[at] = 1
            for at in range(1000 * mmap.PAGESIZE, len(memory), mmap.PAGESIZE):
                memory[at] = 2
        memory = mmap.mmap(-1, 3000 * mmap.PAGESIZE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        touch(memory)
    """
    record(tmp_path, source, "-g", "-e", "page-faults", "-c", "1")
    innermost = (frames[0] for event in events(tmp_path, "page-faults") if (frames := python(event)))
    lines = collections.Counter(frame["line"] for frame in innermost if frame["name"] == "touch")
    assert 1000 <= lines[line_of(tmp_path, "] = 1")] <= 1005
    assert 2000 <= lines[line_of(tmp_path, "] = 2")] <= 2005


@pytest.mark.proof
@pytest.mark.parametrize("interpreter", PYTHONS if FULL_SIZE else PYTHONS[:1])
def test_two_chains_that_alternate_are_never_mixed_up(tmp_path, interpreter):
    seconds, least = (13, 100_000) if FULL_SIZE else (0.3, 100)
    source = f"""
        import time
        for side in "ab":
            for depth in range(30):
                call = "list(map(%s, [0]))" if depth % 5 == 0 else "%s(0)"
                body = call % f"{{side}}{{depth + 1}}" if depth < 29 else "sum(range(200))"
                exec(f"def {{side}}{{depth}}(_):\\n    {{body}}")
        while time.process_time() < {seconds}:
            for _ in range(20):
                a0(0)  # first
                b0(0)  # second
    """
    record(tmp_path, source, "-g", "-e", "cpu-clock", "-F", "10000", "-m", "64M", interpreter=interpreter)
    callers = {"a": line_of(tmp_path, "# first"), "b": line_of(tmp_path, "# second")}
    possible = {
        (*(f"{side}{depth}" for depth in range(top, -1, -1)), "<module>", line)
        for side, line in callers.items()
        for top in range(30)
    }
    found, named = collections.Counter(), {}
    for event in events(tmp_path, "cpu-clock"):
        words = tuple(word for word in event["callchain"] if word >> 56 == 0x80)  # Python frames and marks
        if words not in named:
            named[words] = python(event)
        if any(name[1:].isdigit() for name in names(named[words])):
            found[*names(named[words]), named[words][-1]["line"]] += 1
    assert set(found) <= possible and found.total() > least
    assert {stack[0] for stack in found} >= {"a29", "b29"}


@pytest.mark.proof
def test_the_stacks_of_a_real_program_are_complete(tmp_path):
    service = [sys.executable, Path(__file__).parents[1] / "stacks" / "service.py", 10 if FULL_SIZE else 1]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    pmutrace("record", "-o", tmp_path / "t", "-g", "-e", "cpu-clock", "-m", "64M", *service, env=environment)
    stacks = [set(names(event.stack)) for event in events(tmp_path, "cpu-clock")]
    assert sum("_start" in stack and not stack & MARKS for stack in stacks) >= 0.95 * len(stacks)
    assert any({"handle", "sqlite3_step"} <= stack for stack in stacks)


def test_short_lived_children_have_their_own_names(tmp_path):
    """The forks compile different functions at one address. The others exec, one in a container."""
    source = """
        import sys
        for number in range(12):
            if not (child := os.fork()):
                code = f"def child{number:02}(): mark({number})\\nchild{number:02}()"
                if number < 8:
                    exec(code)
                    os._exit(0)
                code = "".join(open(sys.argv[0]).readlines()[:4]) + code
                prefix = ["unshare", "-pfm", "--mount-proc"] if number == 11 else []
                os.execvp("env", ["env", *prefix, sys.executable, "-ISc", code])
            os.waitpid(child, 0)
    """
    record(tmp_path, source, "-g", "-e", MARKER)
    assert [(number, frames[0]["name"]) for number, frames in marked(tmp_path)] == [
        (number, f"child{number:02}") for number in range(12)
    ]


def test_deep_recursion_is_cut_and_the_oldest_of_many_threads_is_found(tmp_path):
    source = """
        import _thread, sys
        sys.setrecursionlimit(5000)
        _thread.stack_size(1 << 17)
        (forever := _thread.allocate_lock()).acquire()
        for _ in range(300):
            _thread.start_new_thread(forever.acquire, ())
        def down(depth, number):
            down(depth - 1, number) if depth else mark(number)
        down(0, 0)
        down(500, 1)
        down(3000, 2)
        os._exit(0)
    """
    summary = record(tmp_path, source, "-g", "-e", MARKER)
    shallow, deep, cut = (names(frames) for _, frames in marked(tmp_path))
    assert shallow == ["down", "<module>"] and deep == [*["down"] * 501, "<module>"]
    assert cut[-1] == "[cut]" and set(cut[:-1]) == {"down"} and len(cut) > 700
    assert "1 (33.3%) are cut" in summary
