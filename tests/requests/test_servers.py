"""Real servers under load: what was planted in a route is found in that route, and in no other."""

import asyncio
import collections
import http.client
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pmutrace as product
from pmutrace.integrations import asgi, wsgi

from support import PMUTRACE

FAULTS = "perf_thread_page_faults"
PAGES, WAIT = 2000, 10**9  # as in served.py
CLIENTS = 50
IS_PROOF = bool(os.environ.get("PMUTRACE_PROOFS"))
ROUNDS = 100 if IS_PROOF else 20
STATUSES = {"/plain/7": 200, "/cost/7": 200, "/wait": 200, "/stream": 200, "/fail": 500, "/nowhere": 404}

UVICORN = ["uvicorn", "--factory", "--fd", "{fd}", "--no-access-log", "--lifespan", "off", "served:{site}"]
GUNICORN = ["gunicorn", "--bind", "fd://{fd}", "--workers", "2", "--timeout", "300", "served:{site}()"]
SERVERS = {
    "fastapi-uvicorn": ("fastapi_site", UVICORN),
    "django-uvicorn": ("django_asgi_site", UVICORN),
    "flask-gunicorn-threads": ("flask_site", [*GUNICORN, "--threads", "25"]),
    "django-gunicorn-gevent": ("django_wsgi_site", [*GUNICORN, "--worker-class", "gevent"]),
}
if IS_PROOF:
    SERVERS["django-gunicorn-threads"] = ("django_wsgi_site", [*GUNICORN, "--threads", "25"])
    SERVERS["flask-gunicorn-gevent"] = ("flask_site", [*GUNICORN, "--worker-class", "gevent"])
    SERVERS["flask-gunicorn-sync"] = ("flask_site", [*GUNICORN, "--workers", "8"])


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=200)
    try:
        connection.request("GET", path, headers={"Connection": "close"})
        response = connection.getresponse()
        assert response.status == STATUSES[path]
        return response.read()
    finally:
        connection.close()


def load(folder, site, server):
    """Record a server under load. Returns how long each planted wait really was."""
    paths = [*STATUSES] * ROUNDS
    random.Random(1).shuffle(paths)
    with socket.create_server(("127.0.0.1", 0), backlog=2 * CLIENTS) as listener:
        port, fd = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, "-m", *(word.format(fd=fd, site=site) for word in server)]
        record = [*PMUTRACE, "record", "-o", folder / "trace", "-t", "perf:thread:page-faults", "--off-cpu"]
        env = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "HOME": str(folder)}
        with open(folder / "log", "w") as log:
            process = subprocess.Popen(
                [*record, "--", *command], pass_fds=[fd], stderr=log, env=env, cwd=folder
            )
    try:
        with ThreadPoolExecutor(CLIENTS) as clients:
            bodies = list(clients.map(get, [port] * len(paths), paths))
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(120)
    return [int(body) for path, body in zip(paths, bodies, strict=True) if path == "/wait"]


@pytest.mark.proof
@pytest.mark.needs("bpf")
@pytest.mark.parametrize("name", SERVERS)
def test_a_planted_cost_and_a_planted_wait_are_found_in_their_routes(tmp_path, name):
    waited = load(tmp_path, *SERVERS[name])
    item = "{item}" if "fastapi" in name else "<int:item>"
    expected = {path.replace("7", item).replace("/nowhere", "(unmatched)"): s for path, s in STATUSES.items()}
    requests = collections.defaultdict(list)
    for row in product.open_trace(tmp_path / "trace").spans("request").to_pylist():
        assert (row["method"], row["status"], row["unfinished"]) == ("GET", expected[row["route"]], False)
        requests[row["route"]].append(row)
    assert {route: len(rows) for route, rows in requests.items()} == dict.fromkeys(expected, ROUNDS)

    # Medians, since a worker's first requests also import modules and start threads.
    for route, rows in requests.items():
        planted = PAGES if route in (f"/cost/{item}", "/stream") else 0
        assert statistics.median(row["caused"][FAULTS] for row in rows) == pytest.approx(
            planted, abs=0.03 * PAGES
        )
        asleep = statistics.median(row["waits"]["sleep"] for row in rows)
        if route == "/wait":
            assert 0.97 * WAIT <= asleep <= 1.03 * statistics.median(waited)
        else:
            assert asleep <= 0.03 * WAIT
        for row in rows:
            assert sum(row["waits"].values()) <= 1.001 * row["elapsed"]
    sums = {row["name"]: row for row in product.report(tmp_path / "trace", by="route")}
    for route, rows in requests.items():
        assert sums[route]["calls"] == ROUNDS
        assert sums[route]["caused"][FAULTS] == sum(row["caused"][FAULTS] for row in rows)


def fields_of(folder, *names):
    return [tuple(map(row.get, names)) for row in product.open_trace(folder).spans().to_pylist()]


def test_wsgi_leaves_bodies_and_errors_as_they_are(tmp_path):
    closed, listed = [], [b"a"]

    def broken():
        try:
            yield b"a"
            raise KeyError("late")
        finally:
            closed.append(True)

    def app(environ, start_response):
        if environ["PATH_INFO"] == "/early":
            raise OSError("early")
        start_response("201 Created", [])
        return listed if environ["PATH_INFO"] == "/list" else broken()

    def call(path):
        site = wsgi.Middleware(app, route=lambda environ: environ["PATH_INFO"])
        return site({"REQUEST_METHOD": "PUT", "PATH_INFO": path}, lambda *response: None)

    with product.recording(tmp_path):
        assert call("/list") is listed
        with pytest.raises(OSError, match="early"):
            call("/early")
        body = call("/late")
        with pytest.raises(KeyError):
            list(body)
        body.close()
        next(iter(body := call("/left")))
        body.close()
    assert closed == [True, True]
    assert fields_of(tmp_path, "route", "status", "error") == [
        ("/list", 201, None),
        ("(unmatched)", 500, "OSError"),
        ("/late", 201, "KeyError"),
        ("/left", 201, None),
    ]


def test_asgi_names_mounted_routes_and_passes_other_scopes_on(tmp_path):
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Mount, Route

    async def cancelled(request):
        raise asyncio.CancelledError

    async def ok(request):
        return Response()

    inner = [Route("/items/{item}", ok), Route("/gone", cancelled)]
    site, seen = asgi.Middleware(Starlette(routes=[Mount("/shops/{shop}", routes=inner)])), []

    async def note(*arguments):
        seen.append(arguments)

    def call(path):
        scope = {"type": "http", "method": "GET", "path": path, "root_path": "/api", "headers": []}
        asyncio.run(site(scope, None, note))

    with product.recording(tmp_path):
        call("/api/shops/5/items/6")
        with pytest.raises(asyncio.CancelledError):
            call("/api/shops/5/gone")
        asyncio.run(asgi.Middleware(note)({"type": "lifespan"}, 1, 2))
    assert seen[-1] == ({"type": "lifespan"}, 1, 2)
    assert fields_of(tmp_path, "route", "status", "error") == [
        ("/shops/{shop}/items/{item}", 200, None),
        ("/shops/{shop}/gone", None, "CancelledError"),
    ]
