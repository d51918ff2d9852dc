import json
import mmap
import os
import subprocess
import sys
import threading

import pytest

import pmutrace

import support

tick = pmutrace.tracepoint("test:tick", n=int)


def numbers(path):
    return [event["n"] for event in pmutrace.open_trace(path).events("test:tick")]


def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1


@pytest.mark.needs("babeltrace2")
def test_a_block_is_recorded_with_its_threads_and_subprocesses(tmp_path):
    environment = dict(os.environ)
    tick(0)
    with pmutrace.recording(tmp_path / "trace", contexts=["perf:thread:page-faults"]):
        tick(1)
        touch(400)
        tick(2)
        thread = threading.Thread(target=tick, args=[3])
        thread.start()
        thread.join()
        subprocess.run(
            support.python("import pmutrace; pmutrace.tracepoint('test:tick', n=int)(4)"), check=True
        )
    tick(5)
    assert numbers(tmp_path / "trace") == [1, 2, 3, 4]
    first, second, *_ = (
        event["perf_thread_page_faults"] for event in pmutrace.open_trace(tmp_path / "trace")
    )
    assert second - first == pytest.approx(400, abs=5)
    assert len(support.babeltrace(tmp_path / "trace")) == 4
    assert os.environ == environment


def test_recordings_nest_and_survive_an_exception(tmp_path):
    with pytest.raises(KeyError), pmutrace.recording(tmp_path / "outer"):
        tick(1)
        with pmutrace.recording(str(tmp_path / "inner"), "vtid"):
            tick(2)
        tick(3)
        raise KeyError
    assert (numbers(tmp_path / "outer"), numbers(tmp_path / "inner")) == ([1, 2, 3], [2])


def test_a_recording_that_begins_inside_a_task_tells_tasks_apart(script, user_path):
    source = """
        import asyncio
        async def other():
            touch(1000)
        async def main():
            touch(1)
            task = asyncio.create_task(other())
            with pmutrace.recording("inside", ["perf:thread:page-faults"]), pmutrace.span("waits"):
                await task
                touch(100)
        asyncio.run(main())
    """
    support.run(sys.executable, script(source), cwd=user_path)
    (row,) = json.loads(support.pmutrace("report", user_path / "inside", "--json").stdout)["rows"]
    assert row["total"]["perf_thread_page_faults"] == pytest.approx(100, abs=5)


def test_losses_are_warned_of(tmp_path):
    with pytest.warns(RuntimeWarning) as warned, pmutrace.recording(tmp_path):
        tick("text")
    warning = warned.pop(RuntimeWarning)  # An earlier test's garbage can add a ResourceWarning.
    assert "1 events were lost" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.needs("babeltrace2")
def test_a_recording_with_no_event_is_an_empty_trace(tmp_path):
    with pmutrace.recording(tmp_path):
        pass
    assert list(pmutrace.open_trace(tmp_path)) == support.babeltrace(tmp_path) == []


@pytest.mark.parametrize(
    ("folder", "contexts", "cause"),
    [
        ("new", ["vtld"], "did you mean 'vtid'"),
        ("new", ["prio"], "user domain has no"),
        ("new", ["vtid", "VTID"], "repeats"),
        ("new", ["perf:thread:no-such-counter"], "no-such-counter"),
        (".", [], "not empty"),
        ("file/new", [], "Not a directory"),
    ],
)
def test_a_mistake_is_refused_before_the_block_runs(tmp_path, folder, contexts, cause):
    (tmp_path / "file").write_text("kept")
    with pytest.raises(pmutrace.Error, match=cause), pmutrace.recording(tmp_path / folder, contexts):
        pytest.fail("the block ran")
    assert os.listdir(tmp_path) == ["file"]


def test_destroying_another_session_leaves_a_recording_alone(tmp_path):
    with pmutrace.recording(tmp_path / "trace"):
        tick(1)
        support.pmutrace("create", "other", "-o", tmp_path / "other")
        support.pmutrace("destroy", "other")
        tick(2)
    assert numbers(tmp_path / "trace") == [1, 2]


def test_a_fork_that_leaves_the_block_neither_ends_nor_unlocks_the_recording(script, user_path):
    source = f"""
        import os, subprocess
        tick = pmutrace.tracepoint("test:tick", n=int)
        with pmutrace.recording("trace"):
            if child := os.fork():
                os.waitpid(child, 0)
                subprocess.run({[*map(str, support.PMUTRACE), "destroy", "--all"]}, check=True)
            tick(2 if child else 1)
    """
    assert support.run(sys.executable, script(source), cwd=user_path).stderr == ""
    assert numbers(user_path / "trace") == [1, 2]


def test_a_file_that_took_the_number_of_the_lock_stays_open(script, user_path):
    source = """
        import os
        with pmutrace.recording("trace"):
            os.closerange(3, 100)
            mine = [os.open(os.devnull, os.O_RDONLY) for _ in range(20)]
        print(sum(os.read(fd, 1) == b"" for fd in mine))
    """
    assert support.run(sys.executable, script(source), cwd=user_path).stdout == "20\n"


@pytest.mark.needs("root")
def test_roots_recording_reaches_a_child_that_drops_privilege(tmp_path):
    child = support.python("import pmutrace; pmutrace.tracepoint('test:tick', n=int)(2)")
    with pmutrace.recording(tmp_path / "trace", "vuid"):
        tick(1)
        support.run(*support.unprivileged(), *child)
    events = pmutrace.open_trace(tmp_path / "trace")
    assert [(event["n"], event["vuid"]) for event in events] == [(1, 0), (2, support.NOBODY)]
