"""Counters on OpenTelemetry's spans, as its own exporter gets them."""

import asyncio
import contextvars
import mmap
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from pmutrace.integrations.otel import CounterProcessor

from support import python, run

FAULTS, NOTE = "pmutrace.page-faults", "pmutrace.note"


def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1


@pytest.fixture
def tracing():
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.add_span_processor(CounterProcessor("page-faults,task-clock"))
    return provider.get_tracer("test"), lambda: {s.name: s.attributes for s in exporter.get_finished_spans()}


def test_spans_get_their_counts_even_where_they_overlap(tracing):
    tracer, exported = tracing
    first = tracer.start_span("first")
    touch(2000)
    second = tracer.start_span("second")
    touch(4000)
    first.end()
    touch(8000)
    second.end()
    assert {name: each[FAULTS] for name, each in exported().items()} == pytest.approx(
        {"first": 6000, "second": 12_000}, abs=200
    )
    assert exported()["first"]["pmutrace.task-clock"] > 0


def test_a_span_that_ends_in_another_thread_has_a_reason_and_no_count(tracing):
    tracer, exported = tracing
    (thread := threading.Thread(target=tracer.start_span("moved").end)).start()
    thread.join()
    assert list(exported()["moved"]) == [NOTE]


def test_a_span_is_marked_if_and_only_if_other_tasks_could_run_in_it(tracing):
    tracer, exported = tracing

    async def main():
        with tracer.start_as_current_span("straight"):
            touch(10)
        with tracer.start_as_current_span("awaits"):
            await asyncio.sleep(0)

    asyncio.run(main())
    marked = {name: "other tasks" in each.get(NOTE, "") for name, each in exported().items()}
    assert marked == {"straight": False, "awaits": True}


def test_a_span_that_ends_in_another_task_says_so(tracing):
    tracer, exported = tracing

    async def end(spans):
        spans[0].end()

    async def main():
        # This task is queued before the span starts, so it runs before any callback that is queued later.
        ending = asyncio.create_task(end(spans := []))
        spans.append(tracer.start_span("between tasks"))
        await ending
        await end([before_the_loop])

    before_the_loop = tracer.start_span("into a task")
    asyncio.run(main())
    assert len(exported()) == 2
    assert all("ended in another task" in each[NOTE] for each in exported().values())


def test_a_span_says_so_if_a_span_inside_it_ran_in_another_thread(tracing):
    tracer, exported = tracing

    def work():
        with tracer.start_as_current_span("inner"):
            touch(10)

    with tracer.start_as_current_span("outer"), tracer.start_as_current_span("middle"):
        (thread := threading.Thread(target=contextvars.copy_context().run, args=[work])).start()
        thread.join()
    marked = {name: "own thread" in each.get(NOTE, "") for name, each in exported().items()}
    assert marked == {"inner": False, "middle": True, "outer": True}


def test_under_gevent_a_span_has_its_threads_count_and_a_mark():
    source = """
    from gevent import monkey; monkey.patch_all()
    import gevent, mmap
    from opentelemetry.sdk.trace import TracerProvider
    from pmutrace.integrations.otel import CounterProcessor

    provider = TracerProvider()
    provider.add_span_processor(CounterProcessor("page-faults"))

    def work(pages):
        with provider.get_tracer("test").start_as_current_span("work") as span:
            # A new mapping, because malloc could return pages that have been touched already.
            with mmap.mmap(-1, (pages + 1) * mmap.PAGESIZE) as memory:
                memory.madvise(mmap.MADV_NOHUGEPAGE)
                memory[:: mmap.PAGESIZE] = bytes(pages + 1)
            gevent.sleep(0)
        return span.attributes

    first, _ = [job.get() for job in [gevent.spawn(work, pages) for pages in (200, 0)]]
    assert first["pmutrace.page-faults"] >= 100 and "other tasks" in first["pmutrace.note"], first
    assert "other tasks" in work(0)["pmutrace.note"], "in the main greenlet"
    """
    run(*python(source))
