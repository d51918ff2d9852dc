"""Tasks that share a thread are told apart, whatever runs them, or else the figure is marked."""

import pytest


def near(count):
    return pytest.approx(count, abs=300)


def test_a_sleeping_greenlet_is_not_charged_for_another(record):
    recorded = record("""
        import gevent, gevent.event
        done = gevent.event.Event()
        def sleeper():
            with span("sleeper"):
                done.wait()
        def worker():
            with span("worker"):
                touch(1000)
                gevent.sleep(0)
                gevent.spawn(touch, 2000).join()
            touch(4000)
            done.set()
        gevent.sleep(0)
        greenlets = [gevent.spawn(sleeper), gevent.spawn(worker)]
        with span("main"):
            gevent.joinall(greenlets)
        with span("parent"):
            gevent.spawn(touch, 5000).join()
    """)
    assert recorded.faults("total") == {
        "sleeper": near(0),
        "worker": near(1000),
        "main": near(0),
        "parent": near(0),
    }
    caused = {"sleeper": near(0), "worker": near(3000), "main": near(0), "parent": near(5000)}
    assert recorded.faults("caused") == caused


def test_a_program_keeps_its_own_trace_function_of_greenlets(record):
    recorded = record("""
        import greenlet
        seen = []
        def first(event, pair):
            seen.append("first")
        def second(event, pair):
            seen.append("second")
        other = greenlet.greenlet(lambda: touch(1000))
        last = greenlet.greenlet(lambda: touch(1000))
        greenlet.settrace(first)
        with span("main"):
            assert greenlet.gettrace() is first
            other.switch()
            assert greenlet.settrace(second) is first and greenlet.settrace(None) is second
            assert greenlet.gettrace() is None
            last.switch()
        print(*seen)
    """)
    assert recorded.stdout == "first first\n"
    assert recorded.faults("total") == {"main": near(0)}


def test_each_greenlet_has_its_own_depth_of_calls(record):
    source = """
        import greenlet
        main = greenlet.getcurrent()
        def request():
            main.switch()
            touch(1000)
        def serve():
            requests = [greenlet.greenlet(request) for _ in range(5)]
            for each in requests * 2:
                each.switch()
        serve()
    """
    recorded = record(source, "--calls", "--include", "__main__", "--max-depth", "2")
    row = recorded.rows["__main__.request"]
    assert (row["calls"], row["inexact"], recorded.faults("total")["__main__.request"]) == (5, {}, near(5000))


def test_a_greenlet_inside_a_task_is_a_part_of_that_task(record):
    recorded = record("""
        import asyncio, greenlet
        async def request(name, pages):
            with span(name):
                driver = greenlet.getcurrent()
                inner = greenlet.greenlet(lambda: (touch(pages), driver.switch(), touch(pages)))
                inner.switch()
                await asyncio.sleep(0)
                inner.switch()
        async def main():
            await asyncio.gather(request("a", 500), request("b", 1500))
        with span("loop"):
            asyncio.run(main())
    """)
    assert recorded.faults("total") == {"a": near(1000), "b": near(3000), "loop": near(4000)}


def test_trio_has_its_tasks_nurseries_and_threads_followed(record):
    recorded = record("""
        import trio
        async def child(pages):
            touch(pages)
        async def request(name, pages):
            with span(name):
                touch(pages)
                await trio.sleep(0)
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(child, pages)
                await trio.to_thread.run_sync(touch, pages)
        async def main():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(request, "a", 1000)
                nursery.start_soon(request, "b", 2000)
        trio.run(main)
    """)
    assert recorded.faults("total") == {"a": near(1000), "b": near(2000)}
    assert recorded.faults("caused") == {"a": near(3000), "b": near(6000)}


def test_a_loop_that_steps_bare_coroutines_has_exact_totals_and_marked_causes(record):
    recorded = record("""
        import types
        @types.coroutine
        def pause():
            yield
        async def request(name, pages):
            with span(name):
                touch(pages)
                await pause()
                touch(pages)
        ready = [request("a", 500), request("b", 1500)]
        while ready:
            try:
                (task := ready.pop(0)).send(None)
                ready.append(task)
            except StopIteration:
                pass
    """)
    assert recorded.faults("total") == {"a": near(1000), "b": near(3000)}
    assert [row["inexact"] for row in recorded.rows.values()] == [{"caused": ["unlinked"]}] * 2


def test_generators_that_take_turns_are_marked(record):
    recorded = record("""
        def request(name):
            with span(name):
                yield
        list(zip(a := request("a"), b := request("b"))), list(b)
        with span("alone"):
            pass
    """)
    marks = {name: row["inexact"].get("perf_thread_page_faults") for name, row in recorded.rows.items()}
    assert marks == {"a": ["overlapped"], "b": ["overlapped"], "alone": None}


def test_generators_whose_spans_nest_are_marked(record):
    recorded = record("""
        import contextlib
        @span("inner")
        def inner():
            yield
        @span("outer")
        def outer():
            for _ in inner():
                touch(1000)
                yield
        @contextlib.contextmanager
        def helper():
            with span("helper"):
                yield
        with helper(), span("consumer"):
            list(outer())
    """)
    marks = {name: row["inexact"].get("perf_thread_page_faults") for name, row in recorded.rows.items()}
    assert marks == {"helper": None} | {name: ["overlapped"] for name in ("inner", "outer", "consumer")}


def test_a_thread_of_gevents_pool_is_charged_to_each_caller_in_turn(record):
    recorded = record("""
        import contextlib, gevent
        def fail():
            touch(3000)
            raise KeyError
        def second():
            with span("second"):
                gevent.get_hub().threadpool.apply(touch, [2000])
            with span("failed"), contextlib.suppress(KeyError):
                gevent.get_hub().threadpool.apply(fail)
        gevent.sleep(0)
        waiting = gevent.Greenlet(second)
        with span("first"):
            gevent.get_hub().threadpool.apply(touch, [1000])
            waiting.start(), waiting.join()
    """)
    totals, caused = recorded.faults("total"), recorded.faults("caused")
    elsewhere = {name: caused[name] - totals[name] for name in caused}
    assert elsewhere == {"first": near(1000), "second": near(2000), "failed": near(3000)}
    assert not any(row["inexact"] for row in recorded.rows.values())
