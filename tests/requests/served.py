"""One small site in three frameworks, with a cost planted in one route and a wait in another."""

import asyncio
import mmap
import time

from pmutrace.integrations import asgi, wsgi

PAGES = 2000
WAIT = 1.0


def touch(pages=PAGES):
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        for page in range(pages):
            memory[page * mmap.PAGESIZE] = 1


def chunks():
    for _ in range(4):
        touch(PAGES // 4)
        yield b"x"


async def async_chunks():
    for chunk in chunks():
        await asyncio.sleep(0)
        yield chunk


def wait():
    """The time that it really took, which a busy machine stretches."""
    start = time.monotonic_ns()
    time.sleep(WAIT)
    return str(time.monotonic_ns() - start)


async def async_wait():
    start = time.monotonic_ns()
    await asyncio.sleep(WAIT)
    return str(time.monotonic_ns() - start)


def fail():
    raise RuntimeError("planted")


def fastapi_site():
    from fastapi import APIRouter, FastAPI
    from fastapi.responses import PlainTextResponse, StreamingResponse

    app, router = FastAPI(default_response_class=PlainTextResponse), APIRouter()

    @router.get("/{item}")
    async def plain(item: int):
        return "ok"

    # A route that is not async runs in a pool's thread.
    @app.get("/cost/{item}")
    def cost(item: int):
        touch()
        return "ok"

    app.get("/wait")(async_wait)
    app.get("/stream")(lambda: StreamingResponse(async_chunks()))
    app.get("/fail")(fail)
    app.include_router(router, prefix="/plain")
    app.add_middleware(asgi.Middleware)
    return app


def flask_site():
    from flask import Flask

    app = Flask(__name__)
    app.add_url_rule("/plain/<int:item>", "plain", lambda item: "ok")
    app.add_url_rule("/cost/<int:item>", "cost", lambda item: touch() or "ok")
    for route, view in (("wait", wait), ("stream", chunks), ("fail", fail)):
        app.add_url_rule(f"/{route}", route, view)
    app.wsgi_app = wsgi.Middleware(app.wsgi_app)
    return app


urlpatterns = []


def _set_up_django(is_async):
    from django.conf import settings
    from django.http import HttpResponse, StreamingHttpResponse
    from django.urls import path

    async def waiting(request):
        return HttpResponse(await async_wait())

    settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="for tests")
    urlpatterns[:] = [
        path("plain/<int:item>", lambda request, item: HttpResponse("ok")),
        path("cost/<int:item>", lambda request, item: HttpResponse(touch() or "ok")),
        path("wait", waiting if is_async else lambda request: HttpResponse(wait())),
        path("stream", lambda request: StreamingHttpResponse(async_chunks() if is_async else chunks())),
        path("fail", lambda request: fail()),
    ]


def django_wsgi_site():
    from django.core.wsgi import get_wsgi_application

    _set_up_django(is_async=False)
    return wsgi.Middleware(get_wsgi_application())


def django_asgi_site():
    from django.core.asgi import get_asgi_application

    _set_up_django(is_async=True)
    return asgi.Middleware(get_asgi_application())
