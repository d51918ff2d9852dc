"""`waits` finds each planted wait under its own name. A busy machine may add only to `cpu` and `loop`."""

import json

import pytest

pytestmark = pytest.mark.needs("root")

PLANTED = 200e6  # ns
NAMED = ("gil", "lock", "io", "sleep", "other")


def found(recorded):
    """For each span, the waits that took more than half of the planted time."""
    for row in recorded.rows.values():
        assert sum(row["waits"].values()) <= row["elapsed"]["total"]
    return {
        name: [wait for wait in NAMED if row["waits"][wait] > PLANTED / 2]
        for name, row in recorded.rows.items()
    }


def test_a_thread_waits_for_a_sleep_a_lock_io_or_the_gil(record):
    source = """
        import ctypes, os
        from concurrent.futures import ThreadPoolExecutor
        def later(action):
            started = threading.Event()
            threading.Thread(target=lambda: (started.wait(), time.sleep(0.2), action())).start()
            return started.set
        with span("sleep"):
            time.sleep(0.2)
        (lock := threading.Lock()).acquire()
        start = later(lock.release)
        with span("lock"):
            start(), lock.acquire()
        reading, writing = os.pipe()
        start = later(lambda: os.write(writing, b"x"))
        with span("io"):
            start(), os.read(reading, 1)
        # This thread keeps the GIL while it sleeps.
        began, holds = threading.Event(), ctypes.PyDLL(None).usleep
        hog = threading.Thread(target=lambda: (began.wait(), os.write(writing, b"x"), holds(200_000)))
        hog.start()
        with span("gil"):
            began.set()
            while hog.is_alive():
                pass
        with ThreadPoolExecutor(3) as pool, span("workers"):
            list(pool.map(time.sleep, [0.2] * 3))
        with span("busy"):
            spin(0.01)
    """
    recorded = record(source, "--off-cpu")
    waits = {name: [name] for name in ("sleep", "lock", "io", "gil")}
    assert found(recorded) == waits | {"workers": ["sleep"], "busy": []}
    assert "- waits -" in recorded.text()


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_a_suspended_task_waits_for_what_it_awaits_and_then_for_the_loop(record, loop):
    source = f"""
        import asyncio, socket, uvloop
        async def timed(name, *steps):
            with span(name):
                for step in steps:
                    await step()
        async def release(action):
            await asyncio.sleep(0.2)
            action()
        async def hog(action=int):
            action()
            spin(0.2)
        async def main():
            lock, event, (ours, theirs) = asyncio.Lock(), asyncio.Event(), socket.socketpair()
            reader, writer = await asyncio.open_connection(sock=ours)
            await lock.acquire()
            await asyncio.gather(
                timed("sleep", lambda: asyncio.sleep(0.2)),
                timed("lock", lock.acquire),
                timed("io", reader.readline),
                timed("children", lambda: asyncio.gather(asyncio.sleep(0.2), asyncio.sleep(0.2))),
                timed("thread", lambda: asyncio.to_thread(time.sleep, 0.2)),
                release(lambda: (lock.release(), theirs.send(b"\\n"))),
            )
            await asyncio.gather(timed("late", lambda: asyncio.sleep(0.001)), hog())
            await asyncio.gather(timed("woken", event.wait), hog(event.set))
        {loop}.run(main())
    """
    recorded = record(source, "--off-cpu")
    waits = {name: [name] for name in ("sleep", "lock", "io")}
    assert found(recorded) == waits | {"children": ["sleep"], "thread": ["sleep"], "late": [], "woken": []}
    # The thread may lose its CPU when the timer is set but the task still runs. That is the task's own time.
    slept, own = recorded.rows["sleep"]["waits"]["sleep"], recorded.rows["sleep"]["time"]["total"]
    assert 0.97 * PLANTED - own <= slept <= 1.03 * PLANTED
    assert min(recorded.rows[name]["waits"]["loop"] for name in ("late", "woken")) > 0.97 * PLANTED
    # A task names its wait before it waits, so that event must not get a row with the work before it.
    assert {row["kind"] for row in json.loads(recorded.text("--by", "wait", "--json"))["rows"]} == {"sample"}


def test_a_greenlet_waits_too(record):
    source = """
        import gevent, gevent.lock, gevent.socket
        lock, (ours, theirs) = gevent.lock.Semaphore(0), gevent.socket.socketpair()
        steps = {"lock": lock.acquire, "io": lambda: ours.recv(1)}
        greenlets = [gevent.spawn(span(name)(step)) for name, step in steps.items()]
        gevent.sleep(0)
        with span("sleep"):
            gevent.sleep(0.2)
        lock.release(), theirs.send(b"x")
        gevent.joinall(greenlets)
        with span("child"):
            gevent.spawn(gevent.sleep, 0.2).join()
        gevent.spawn(spin, 0.2)
        with span("late"):
            gevent.sleep(0.001)
    """
    recorded = record(source, "--off-cpu")
    waits = {name: [name] for name in ("sleep", "lock", "io")}
    assert found(recorded) == waits | {"child": ["sleep"], "late": []}
    assert recorded.rows["late"]["waits"]["loop"] > 0.97 * PLANTED


def test_waits_are_absent_without_off_cpu(record):
    assert "waits" not in record("span('sleep')(time.sleep)(0.01)").rows["sleep"]


def test_a_task_that_blocks_its_loop_has_that_wait_though_its_other_tasks_are_ready(record):
    source = """
        import asyncio
        async def idle(name):
            with span(name):
                await asyncio.sleep(0)
        async def block():
            time.sleep(0.2)
        async def request():
            with span("blocker"):
                await asyncio.gather(block(), asyncio.sleep(0))
        async def main():
            await asyncio.gather(request(), idle("held up"))
        asyncio.run(main())
    """
    recorded = record(source, "--off-cpu")
    assert found(recorded) == {"blocker": ["sleep"], "held up": []}
    assert recorded.rows["held up"]["waits"]["loop"] > PLANTED / 2


ASK = """
        async def ask(app, path):
            messages = [{"type": "http.request"}]
            async def receive():
                return messages.pop() if messages else await asyncio.Future()
            async def send(message):
                assert message.get("status", 200) == 200
            scope = {"type": "http", "method": "GET", "path": "/" + path, "headers": [], "query_string": b""}
            with span(path):
                await app(scope, receive, send)
        def lock(request):
            threading.Event().wait(0.2)
            return Response()
        async def future(request):
            await asyncio.wait([asyncio.Future()], timeout=0.2)
            return Response()
"""


def test_djangos_listener_for_a_disconnect_does_not_hide_a_wait(record):
    source = """
        import asyncio
        from django import conf, urls
        from django.core.asgi import get_asgi_application
        from django.http import HttpResponse as Response
        conf.settings.configure(ROOT_URLCONF=__name__)
        urlpatterns = [urls.path("lock", lock), urls.path("future", future)]
        app = get_asgi_application()
        for path in "lock", "future":
            asyncio.run(ask(app, path))
    """
    assert found(record(ASK + source, "--off-cpu")) == {"lock": ["lock"], "future": ["other"]}


def test_starlettes_middleware_and_streams_do_not_hide_a_wait(record):
    source = """
        import asyncio
        from starlette.applications import Starlette
        from starlette.middleware.base import BaseHTTPMiddleware
        from starlette.responses import Response, StreamingResponse
        from starlette.routing import Route
        async def stream(request):
            async def body():
                yield (await future(request)).body
            return StreamingResponse(body())
        async def block(request):
            time.sleep(0.2)
            return Response()
        routes = lock, future, stream, block
        app = Starlette(routes=[Route("/" + route.__name__, route) for route in routes])
        for _ in range(2):
            app.add_middleware(BaseHTTPMiddleware, dispatch=lambda request, call_next: call_next(request))
        for route in routes:
            asyncio.run(ask(app, route.__name__))
    """
    waits = {"lock": ["lock"], "future": ["other"], "stream": ["other"], "block": ["sleep"]}
    assert found(record(ASK + source, "--off-cpu")) == waits


def test_the_kernels_list_of_threads_adds_no_rows_to_a_field_of_spans(record):
    recorded = record("span('request', status=200)(time.sleep)(0.01)", "--off-cpu")
    rows = json.loads(recorded.text("--by", "status", "--json"))["rows"]
    assert [row["name"] for row in rows] == ["200"]
