"""A span in an asyncio task is charged for that task alone, however the task is run."""

import asyncio
import json
import sys
import textwrap

import pytest

import support

FAULTS, FIELD = "perf:thread:page-faults", "perf_thread_page_faults"
LOOPS = pytest.mark.parametrize("loop", ["asyncio", "uvloop"])

# `work` touches 300 pages of its own, while other tasks and callbacks touch more.
TASKS = """
import asyncio, threading, uvloop
def pause():
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    loop.call_soon(touch, 200)
    loop.call_soon(future.set_result, None)
    return future
async def work(name):
    with pmutrace.span(name):
        for _ in range(3):
            touch(100)
            await pause()
async def noise():
    for _ in range(3):
        touch(200)
        await pause()
"""


def near(count):
    # Python allocates some pages of its own, but far fewer than the 100 of the smallest step.
    return pytest.approx(count, abs=40)


@pytest.fixture
def faults(record):
    def run(source):
        rows = record(TASKS + textwrap.dedent(source), contexts=FAULTS).report()
        return {name: row["total"][FIELD] for name, row in rows.items()}

    return run


@LOOPS
@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="no eager tasks")
def test_an_eager_task_is_not_charged_to_the_task_that_starts_it(faults, loop):
    source = f"""
        async def at_once():
            touch(500)
        async def main():
            loop = asyncio.get_running_loop()
            with pmutrace.span("parent"):
                bodies = work("a"), noise(), at_once()
                tasks = [asyncio.Task(body, loop=loop, eager_start=True) for body in bodies]
                touch(100)
                await asyncio.gather(*tasks)
        {loop}.run(main())
    """
    assert faults(source) == {"parent": near(100), "a": near(300)}


@LOOPS
def test_a_group_that_cancels_its_tasks_charges_each_for_its_own_clean_up(faults, loop):
    source = f"""
        async def waits(name, pages):
            with pmutrace.span(name):
                try:
                    await asyncio.Event().wait()
                finally:
                    touch(pages)
                    await pause()
                    touch(pages)
        async def fails():
            await work("fails")
            raise KeyError
        async def main():
            with pmutrace.span("group"):
                try:
                    async with asyncio.TaskGroup() as group:
                        for each in waits("a", 100), waits("b", 200), fails():
                            group.create_task(each)
                        group.create_task(noise()).cancel()
                except* KeyError:
                    touch(100)
        {loop}.run(main())
    """
    assert faults(source) == {"group": near(100), "a": near(200), "b": near(400), "fails": near(300)}


@LOOPS
def test_a_step_of_an_async_generator_can_be_a_task(faults, loop):
    source = f"""
        async def items():
            with pmutrace.span("item"):
                for _ in range(3):
                    await pause()
                    touch(100)
            try:
                yield
            finally:
                with pmutrace.span("close"):
                    await pause()
                    touch(100)
        async def main():
            generator = items()
            await asyncio.gather(asyncio.create_task(anext(generator)), noise())
            await asyncio.gather(asyncio.create_task(generator.aclose()), noise())
        {loop}.run(main())
    """
    assert faults(source) == {"item": near(300), "close": near(100)}


def test_loops_in_several_threads_are_counted_separately(faults):
    source = """
        barrier = threading.Barrier(4)
        async def main(name):
            await work("warm")
            barrier.wait()
            await asyncio.gather(work(name), noise())
        threads = [
            threading.Thread(target=loop.run, args=[main(name)])
            for name, loop in zip("abcd", [asyncio, uvloop] * 2)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    """
    found = faults(source)
    assert [found[name] for name in "abcd"] == [near(300)] * 4


@LOOPS
def test_each_recording_of_a_process_follows_tasks(script, user_path, loop):
    source = f"""
        async def main(*folders):
            for folder in folders:
                with pmutrace.recording(folder, [{FAULTS!r}]), pmutrace.span("outer"):
                    await asyncio.gather(work("inner"), noise())
                    touch(100)
                await noise()
        {loop}.run(main("first", "second"))
        {loop}.run(main("third"))
        assert not hasattr(sys, "monitoring") or not any(map(sys.monitoring.get_tool, range(6)))
    """
    support.run(sys.executable, script(TASKS + textwrap.dedent(source)), cwd=user_path)
    for folder in "first", "second", "third":
        rows = json.loads(support.pmutrace("report", user_path / folder, "--json").stdout)["rows"]
        assert {row["name"]: row["total"][FIELD] for row in rows} == {"outer": near(100), "inner": near(300)}
