"""A span that stays open while its generator is suspended ends with the field `span_yields`."""

PROGRAM = """
import asyncio, contextlib, types
from pmutrace import span

@contextlib.contextmanager
def helper(name):
    with span(name):
        yield

@contextlib.asynccontextmanager
async def async_helper(name):
    async with span(name):
        yield

class Wrapper:
    def __init__(self, name):
        self.span = span(name)
    def __enter__(self):
        self.span.__enter__()
    def __exit__(self, *exception):
        self.span.__exit__(*exception)

def function():
    with span("no: in a function that a generator calls"):
        pass

@span("yes: decorated")
def generator():
    with span("no: before a yield"):
        function()
    yield
    with span("yes: around a yield") as opened:
        opened.set(size=3)
        with span("no: inside a block that yields"):
            pass
        yield
    with span("yes: first of two"), span("yes: second of two"):
        yield from [1]
    with span("yes: yields in a handler"):
        try:
            raise KeyError
        except KeyError:
            yield
    with contextlib.suppress(KeyError), span("no: raises"):
        raise KeyError
    with helper("no: through a helper"), Wrapper("no: through a class"):
        pass
    with helper("yes: through a helper"), Wrapper("yes: through a class"):
        yield
    with contextlib.ExitStack() as stack:
        stack.enter_context(span("yes: on an ExitStack"))
        yield
    with span("yes: returns in a later turn"):
        for turn in range(2):
            if turn:
                return
            yield

@types.coroutine
def old_coroutine():
    with span("no: a generator that is a coroutine"):
        yield

async def stream():
    async with span("no: awaits"), async_helper("no: awaits through a helper"):
        await old_coroutine()
    async with span("yes: asynchronous"):
        yield
    async with async_helper("yes: through an asynchronous helper"):
        yield

async def main():
    async with async_helper("no: in a coroutine"):
        async for _ in stream():
            pass

with helper("no: the consumer's"):
    list(generator())
asyncio.run(main())
"""


def test_a_span_is_marked_if_and_only_if_its_block_has_a_yield(record):
    ends = record(PROGRAM).events("span:end")
    assert len(ends) == PROGRAM.count('"yes: ') + PROGRAM.count('"no: ')
    marked = {end["span_name"]: "span_yields" in end.fields for end in ends}
    assert marked == {name: name.startswith("yes") for name in marked}
    assert [end["size"] for end in ends if "size" in end.fields] == [3]


def test_a_span_with_no_room_for_the_mark_is_named_in_the_summary(record):
    trace = record("""
        def generator():
            with pmutrace.span("full") as span:
                span.set(**{f"field{n}": n for n in range(64)})
                yield
        list(generator())
    """)
    assert trace.values("field63", "span:end") == [63]
    assert "'full' may include the work of its generator's consumer" in trace.stderr
