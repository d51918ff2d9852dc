import asyncio
import inspect

import pytest

import pmutrace

import support

FAULTS, FIELD = "perf:thread:page-faults", "perf_thread_page_faults"


def near(count):
    return pytest.approx(count, rel=0.01, abs=5)


def counts(row):
    return row["calls"], row["total"][FIELD], row["self"][FIELD]


def test_nested_spans_have_total_and_self_counts(record):
    source = """
        @pmutrace.span("inner")
        def inner():
            touch(200)
        touch(1)
        with pmutrace.span("outer"):
            touch(1000)
            for _ in range(3):
                inner()
    """
    rows = record(source, contexts=FAULTS).report()
    assert counts(rows["outer"]) == (1, near(1600), near(1000))
    assert counts(rows["inner"]) == (3, near(600), near(600))


@pytest.mark.parametrize("options", [(), ("--calls", "--include", "__main__")], ids=["spans", "calls"])
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_span_that_awaits_is_charged_only_for_its_own_task(record, loop, options):
    source = f"""
        import asyncio, {loop}
        async def pause():
            future = asyncio.get_running_loop().create_future()
            asyncio.get_running_loop().call_soon(future.set_result, None)
            await future
        @pmutrace.span("idle")
        async def idle():
            for _ in range(5):
                await pause()
        async def busy():
            async with pmutrace.span("busy"):
                for _ in range(5):
                    touch(300)
                    await asyncio.sleep(0)
        async def cancelled():
            with pmutrace.span("cancelled"):
                try:
                    await asyncio.get_running_loop().create_future()
                finally:
                    touch(100)
        async def unmarked():
            for _ in range(5):
                asyncio.get_running_loop().call_soon(touch, 200)
                touch(200)
                await pause()
        async def main():
            waiting = asyncio.create_task(cancelled())
            await asyncio.gather(idle(), busy(), unmarked())
            waiting.cancel()
            await asyncio.wait([waiting])
        {loop}.run(main())
    """
    rows = record(source, *options, contexts=FAULTS).report()
    # Code that runs for the first time has some faults of its own, and more if the kernel has evicted its
    # pages. A count that went to the wrong span would be off by at least 100.
    faults = [rows[name]["total"][FIELD] for name in ("idle", "busy", "cancelled")]
    assert faults == pytest.approx([0, 1500, 100], abs=25)
    assert rows["idle"]["calls"] == 1


@pytest.mark.needs("babeltrace2")
def test_a_spans_fields_take_the_types_of_their_values(record):
    trace = record("""
        for size in (1, 1.5, "big", True, 2**70, None, 2):
            with pmutrace.span("work", size=size, name="x"):
                pass
    """)
    assert trace.values("size", "span:begin") == [1, 1.5, "big", True, str(2**70), "None", 2]
    assert trace.values("span_id", "span:begin") == trace.values("span_id", "span:end")
    assert len(support.babeltrace(trace.path)) == 14


def test_one_span_object_can_be_open_in_many_places(record):
    trace = record("""
        import asyncio
        shared = pmutrace.span("shared")
        async def work(turns):
            with shared, shared:
                for _ in range(turns):
                    await asyncio.sleep(0)
        async def main():
            await asyncio.gather(work(1), work(3), work(2))
        asyncio.run(main())
    """)
    begun = trace.values("span_id", "span:begin")
    assert [begun.index(id_) for id_ in trace.values("span_id", "span:end")] == [1, 0, 5, 4, 3, 2]


def test_exceptions_and_generators_end_their_spans(record):
    trace = record("""
        @pmutrace.span("fails")
        def fails():
            raise KeyError
        @pmutrace.span("yields")
        def yields():
            yield tick(1)
            yield tick(2)
        try:
            fails()
        except KeyError:
            next(yields())
    """)
    assert [event.name for event in trace.events()] == [
        "span:begin",
        "span:end",
        "span:begin",
        "test:tick",
        "span:end",
    ]


def test_a_decorated_function_keeps_its_kind_and_its_behaviour():
    class Service:
        @pmutrace.span("method", kind="class")
        @classmethod
        def make(cls, size: int = 3):
            """Make one."""
            return cls, size

    @pmutrace.span("stream")
    async def stream(log):
        try:
            log.append((yield 1))
            yield 2
        except KeyError:
            yield 3
        finally:
            log.append("closed")

    async def consume():
        generator = stream(log := [])
        items = [await anext(generator), await generator.asend("sent"), await generator.athrow(KeyError())]
        await generator.aclose()
        return items, log, [item async for item in stream([])]

    assert (Service.make(size=4), Service.make.__doc__) == ((Service, 4), "Make one.")
    assert str(inspect.signature(Service.make)) == "(size: int = 3)"
    assert inspect.isasyncgenfunction(stream)
    assert inspect.iscoroutinefunction(pmutrace.span("consume")(consume))
    assert asyncio.run(consume()) == ([1, 2, 3], ["sent", "closed"], [1, 2])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: pmutrace.span(), "takes its name"),
        (lambda: pmutrace.span("a", 1), "by keyword"),
        (lambda: pmutrace.span(["a"]), "name is text"),
        (lambda: pmutrace.span(print), "needs a name"),
        (lambda: pmutrace.span("a", tid=1), "adds itself"),
        (lambda: pmutrace.span("a", **{f"f{n}": n for n in range(65)}), "limit is 64"),
        (lambda: pmutrace.span("a")(dict), "decorate a function"),
    ],
)
def test_a_mistaken_span_raises(mistake, cause):
    with pytest.raises(pmutrace.Error, match=cause):
        mistake()
