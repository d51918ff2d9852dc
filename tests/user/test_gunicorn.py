"""A real server that starts as root and drops its privileges has every request in the trace."""

import sys

import pytest
from user.accounts import COUNTERS, FULL_SIZE, assert_accounted_for

import support

pytestmark = [pytest.mark.needs("root", "babeltrace2", "unshare"), pytest.mark.proof]
REQUESTS = 20_000 if FULL_SIZE else 60

APPLICATION = """
    def application(environ, start_response):
        with pmutrace.span("request", number=int(environ["PATH_INFO"][1:])):
            start_response("200 OK", [])
            return [str(os.getuid()).encode()]
"""
# The interpreter may be in root's home. In a private mount namespace, this covers each folder that others
# cannot enter with an empty one, binds Python's folders back into it, and runs its arguments.
OPEN_THE_WAY = """
    import subprocess
    from pathlib import Path
    folders = [sys.base_prefix, sys.prefix, *sys.path[1:], *pmutrace.__path__]
    folders = sorted({Path(folder).resolve() for folder in folders if os.path.isdir(folder)})
    held = {folder: os.open(folder, os.O_PATH) for folder in folders}
    os.umask(0o022)
    for folder, fd in held.items():
        for above in reversed(folder.parents):
            if above.exists() and not above.stat().st_mode & 0o001:
                subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", above], check=True)
        if not folder.exists():
            folder.mkdir(parents=True)
            bind = ["mount", "--no-canonicalize", "--bind", f"/proc/self/fd/{fd}", folder]
            subprocess.run(bind, pass_fds=[fd], check=True)
    os.execv(sys.argv[1], sys.argv[1:])
"""
# It listens before the server starts, so that no request has to be tried twice.
LOAD = """
    import http.client, socket, subprocess
    from concurrent.futures import ThreadPoolExecutor
    listener = socket.create_server(("127.0.0.1", 0))
    address, fd = listener.getsockname(), listener.fileno()
    def get(number):
        connection = http.client.HTTPConnection(*address, timeout=60)
        connection.request("GET", f"/{number}")
        answer = connection.getresponse().read().decode()
        connection.close()
        return answer
    command = [sys.executable, "-m", "gunicorn", f"--bind=fd://{fd}", *sys.argv[2:]]
    server = subprocess.Popen(command, pass_fds=[fd])
    listener.close()
    try:
        with ThreadPoolExecutor(4) as pool:
            print(*set(pool.map(get, range(int(sys.argv[1])))))
    finally:
        server.terminate()
        server.wait()
"""


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["plain", "preload"])
@pytest.mark.parametrize("options", [(), ("--calls", "--include", "site_app")], ids=["spans", "calls"])
def test_each_requests_span_is_in_the_trace(record, script, user_path, monkeypatch, preload, options):
    # Whatever gunicorn keeps for itself stays in the test's folder.
    monkeypatch.setenv("HOME", str(user_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(user_path))
    script(APPLICATION, "site_app.py")
    prefix = ["unshare", "-m", sys.executable, script(OPEN_THE_WAY, "open_the_way.py")]
    server = ["--user=nobody", f"--group={support.NOBODY}", "--workers=2", *preload]
    # Workers are replaced under load, so that some begin late.
    server += [f"--max-requests={REQUESTS // 3}", "site_app:application"]
    command = [sys.executable, script(LOAD, "load.py", prelude="import sys\n"), REQUESTS, *server]
    trace = record(None, *options, command=command, prefix=prefix, contexts=COUNTERS + " vuid", timeout=600)
    assert trace.stdout == f"{support.NOBODY}\n"
    assert trace.written >= 2 * REQUESTS, trace.stderr
    assert sorted(trace.values("number", "span:begin")) == list(range(REQUESTS))
    assert trace.values("vuid", "span:end") == [support.NOBODY] * REQUESTS
    assert trace.lost == 0
    assert_accounted_for(trace)
    rows = trace.report()
    assert rows["request"]["calls"] == REQUESTS
    if options:
        assert rows["site_app.application"]["calls"] == REQUESTS
