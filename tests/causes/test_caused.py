"""`caused` has the page faults that were planted in other tasks and threads, and no others."""

import json

import pytest

from pmutrace.analysis.slices import Wanted
from pmutrace.analysis.summary import summarize

FIELD = "perf_thread_page_faults"
LOOPS = pytest.mark.parametrize("loop", ["asyncio", "uvloop"])


def near(count):
    # Python takes pages of its own for threads and imports, but far fewer than the planted 1,000.
    return pytest.approx(count, abs=300)


@LOOPS
def test_tasks_groups_and_pools_count_for_the_span_that_they_serve(record, loop):
    recorded = record(f"""
        import asyncio, anyio.to_thread, uvloop
        async def work(pages):
            touch(pages // 2)
            await asyncio.sleep(0)
            touch(pages // 2)
        async def gather():
            await asyncio.gather(work(1000), work(1000))
        async def group():
            async with asyncio.TaskGroup() as group:
                group.create_task(gather())
                group.create_task(asyncio.to_thread(touch, 1000))
        async def to_thread():
            await asyncio.to_thread(touch, 4000)
        async def executor():
            await asyncio.get_running_loop().run_in_executor(None, touch, 5000)
        async def pool():
            await anyio.to_thread.run_sync(touch, 6000)
        async def idle():
            for _ in range(5):
                await asyncio.sleep(0)
        async def request(route):
            with span(route.__name__):
                await route()
        async def main():
            await anyio.sleep(0)
            await asyncio.gather(*map(request, [executor, gather, group, to_thread, pool, idle]), work(7000))
        {loop}.run(main())
    """)
    planted = {"gather": 2000, "group": 3000, "to_thread": 4000, "executor": 5000, "pool": 6000, "idle": 0}
    assert recorded.faults("caused") == {name: near(count) for name, count in planted.items()}
    assert recorded.faults("total") == dict.fromkeys(planted, near(0))
    assert "caused" in recorded.text()
    first = json.loads(recorded.text("--json", "--sort", "caused:page-faults"))["rows"][0]
    assert first["name"] == "pool"


def test_one_thread_of_a_pool_is_charged_to_each_request_in_turn(record):
    recorded = record("""
        import asyncio, anyio.to_thread
        from concurrent.futures import ThreadPoolExecutor
        async def request(name, pages, run, both):
            with span(name):
                for _ in range(2):
                    await run(touch, pages // 2)
                await both.wait()
        async def main():
            await anyio.sleep(0)
            loop, pool, one = asyncio.get_running_loop(), ThreadPoolExecutor(1), anyio.CapacityLimiter(1)
            ways = {
                "executor": lambda *call: loop.run_in_executor(pool, *call),
                "anyio": lambda *call: anyio.to_thread.run_sync(*call, limiter=one),
            }
            for name, run in ways.items():
                both = asyncio.Barrier(2)
                small, large = request(f"{name} a", 1000, run, both), request(f"{name} b", 3000, run, both)
                await asyncio.gather(small, large)
        asyncio.run(main())
    """)
    assert recorded.faults("caused") == {
        f"{way} {name}": near(pages)
        for way in ("executor", "anyio")
        for name, pages in (("a", 1000), ("b", 3000))
    }
    assert [row["inexact"] for row in recorded.rows.values()] == [{}] * 4


def test_threads_and_executors_count_without_asyncio(record):
    recorded = record("""
        with span("executor"):
            from concurrent.futures import ThreadPoolExecutor
            pool = ThreadPoolExecutor(3)
            list(pool.map(touch, [1000] * 3))
        def nested():
            with span("inner"):
                touch(1000)
                pool.submit(touch, 1000).result()
        with span("thread"):
            thread = threading.Thread(target=nested)
            thread.start()
            thread.join()
        pool.submit(touch, 5000).result()
    """)
    caused, total = recorded.faults("caused"), recorded.faults("total")
    beyond = {name: caused[name] - total[name] for name in caused}
    assert beyond == {"executor": near(3000), "thread": near(2000), "inner": near(1000)}
    assert [row["inexact"] for row in recorded.rows.values()] == [{}] * 3


def test_work_counts_up_to_the_end_of_the_span_and_recursion_counts_once(record):
    recorded = record("""
        import asyncio
        async def lingers():
            touch(1000)
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            touch(2000)
        async def crawl(depth):
            with span("crawl", depth=depth):
                touch(1000)
                if depth:
                    await asyncio.create_task(crawl(depth - 1))
        async def main():
            with span("starts"):
                task = asyncio.create_task(lingers())
                await asyncio.sleep(0)
            await task
            await crawl(2)
        with span("loop"):
            asyncio.run(main())
    """)
    assert recorded.faults("caused") == {"starts": near(1000), "crawl": near(3000), "loop": near(6000)}
    [slices] = summarize(str(recorded.path), slices=Wanted(kinds=("span",))).slices
    spans = [span for span in map(slices.as_json, range(len(slices))) if span["name"] == "crawl"]
    assert [span["parent"] for span in spans[1:]] == [span["id"] for span in spans[:2]]
    assert [span["caused"][FIELD] for span in spans] == [near(3000), near(2000), near(1000)]


def test_a_thread_that_outlives_the_span_is_marked(record):
    recorded = record("""
        began, may_end = threading.Event(), threading.Event()
        with span("request"):
            threading.Thread(target=lambda: (began.set(), may_end.wait())).start()
            began.wait()
        may_end.set()
    """)
    assert recorded.rows["request"]["inexact"] == {"caused": ["still-running"]}
    assert "~ inexact (still-running)" in recorded.text()


def test_calls_have_what_they_caused_too(record):
    recorded = record(
        """
        import asyncio
        async def child():
            touch(1000)
            await asyncio.to_thread(touch, 2000)
        async def handler():
            await asyncio.gather(child(), child())
        async def main():
            await asyncio.to_thread(int)
            await handler()
        asyncio.run(main())
        """,
        "--calls",
    )
    caused = recorded.faults("caused")
    assert [caused[f"__main__.{name}"] for name in ("handler", "child", "touch")] == [near(6000)] * 3


def test_rows_by_a_field_have_what_their_spans_caused(record):
    recorded = record("""
        import asyncio
        async def request(route, pages):
            with span("request", route=route):
                await asyncio.to_thread(span("query")(touch), pages)
        async def main():
            await asyncio.gather(request("/a", 1000), request("/b", 3000))
        asyncio.run(main())
    """)
    rows = json.loads(recorded.text("--json", "--by", "route"))["rows"]
    assert {row["name"]: row["caused"][FIELD] for row in rows} == {"/a": near(1000), "/b": near(3000)}
