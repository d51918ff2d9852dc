import collections
import json
import sys
from pathlib import Path

import pytest

import support

FIELD = "perf_thread_page_faults"
OWN = ("--calls", "--include", "__main__")


def outline(trace):
    """The calls as text: `name(` is a call, `name[` a resumption, `)` a return and `]` a yield."""
    marks = {"python:call": "(", "python:resume": "[", "python:return": ")", "python:yield": "]"}
    return "".join(
        event["function"].removeprefix("__main__.") + marks[event.name]
        if marks[event.name] in "(["
        else marks[event.name]
        for event in trace.events()
        if event.name in marks
    )


def assert_balanced(trace):
    depths = collections.Counter()
    for event in trace.events():
        if not event.name.startswith(("python:task_", "python:spawn", "python:job_")):
            depths[event["tid"]] += 1 if event.name in ("python:call", "python:resume") else -1
            assert depths[event["tid"]] >= 0
    assert set(depths.values()) == {0}


def test_an_unmodified_program_gets_counts_per_function(record):
    source = """
        import mmap
        def touch(pages):
            memory = mmap.mmap(-1, pages * mmap.PAGESIZE)
            for offset in range(0, len(memory), mmap.PAGESIZE):
                memory[offset] = 1
        class Job:
            def run(self):
                touch(500)
                idle()
        def idle():
            pass
        for _ in range(4):
            Job().run()
    """
    rows = record(source, "--calls", contexts="perf:thread:page-faults", prelude="").report()
    found = {
        name: (row["calls"], row["total"][FIELD], row["self"][FIELD])
        for name in ("Job.run", "touch", "idle")
        if (row := rows[f"__main__.{name}"])
    }
    many, none = pytest.approx(2000, rel=0.01), pytest.approx(0, abs=5)
    assert found == {"Job.run": (4, many, none), "touch": (4, many, many), "idle": (4, none, none)}


def test_exceptions_generators_and_coroutines_stay_balanced(record):
    source = """
        def fails():
            raise KeyError
        def inner():
            try:
                yield
            except KeyError:
                yield
        def outer():
            yield from inner()
        async def coroutine():
            await Pause()
        class Pause:
            def __await__(self):
                yield
        try:
            fails()
        except KeyError:
            pass
        generator = outer()
        next(generator); generator.throw(KeyError()); next(generator, None)
        try:
            inner().throw(KeyError())
        except KeyError:
            pass
        running = coroutine()
        running.send(None)
        try:
            running.send(None)
        except StopIteration:
            pass
    """
    assert outline(record(source, *OWN, prelude="")) == (
        "<module>(Pause()fails()outer(inner(]]inner[]outer[inner[))inner()"
        "coroutine(Pause.__await__(]]coroutine[Pause.__await__[)))"
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--include", "*/app.py", "--exclude", "b"], "<module>(a(c()))"),
        (["--include", "__main__.[ac]"], "a(c())"),
        (["--include", "__main__", "--max-depth", "2"], "<module>(a())"),
        (["--include", "c", "--include", "json.dumps"], "c(json.dumps())"),
        (
            ["--include", "c", "--include", "builtins.*", "--c-calls"],
            "c(builtins.len()builtins.list.append()builtins.dict.pop())",
        ),
    ],
)
def test_patterns_and_depth_choose_the_calls(record, options, expected):
    source = """
        import json
        def a(): b()
        def b(): c()
        def c():
            json.dumps(1)
            [].append(len(""))
            try:
                {}.pop(0)
            except KeyError:
                pass
        a()
    """
    assert outline(record(source, "--calls", *options, prelude="")) == expected


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_threads_and_child_processes_are_followed(record, method):
    source = f"""
        import multiprocessing, subprocess, sys, threading
        def work():
            pass
        if __name__ == "__main__":
            work()
            for kind in (multiprocessing.get_context({method!r}).Process, threading.Thread):
                worker = kind(target=work)
                worker.start()
                worker.join()
            subprocess.run([sys.executable, "-c", "def work(): pass\\nwork()"], check=True)
    """
    trace = record(source, "--calls", "--include", "work", prelude="")
    assert len(set(trace.values("tid", "python:call"))) == 4
    assert trace.written == 8 + trace.thread_contexts()


@pytest.mark.needs("babeltrace2")
def test_pytest_runs_under_calls_and_coverage_with_the_users_sitecustomize(
    record, script, user_path, monkeypatch
):
    (user_path / "site").mkdir()
    script("MARK = 'theirs'", "site/sitecustomize.py", prelude="")
    source = """
        import sitecustomize, sys
        def test_it():
            assert sitecustomize.MARK == "theirs"
            assert not [folder for folder in sys.path if folder.endswith("boot")]
    """
    script(source, "test_it.py", prelude="")
    monkeypatch.setenv("PYTHONPATH", str(user_path / "site"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "coverage", "run", "--include=test_it.py", "-m", "pytest", "test_it.py"]
    trace = record(None, "--calls", "--include", "test_it", "--include", "_pytest.runner", command=command)
    assert "1 passed" in trace.stdout
    assert trace.values("function", "python:call").count("test_it.test_it") == 1
    assert_balanced(trace)
    assert len(support.babeltrace(trace.path)) == trace.written
    report = support.run(sys.executable, "-m", "coverage", "json", "-o", "-", cwd=user_path).stdout
    assert json.loads(report)["totals"]["percent_covered"] == 100


def test_a_debugger_still_stops_where_it_is_told_to(record):
    source = """
        def work(secret):
            breakpoint()
            return secret
        work(6 * 7)
    """
    trace = record(source, *OWN, prelude="", input="p secret\ncontinue\n")
    assert "42" in trace.stdout
    assert outline(trace) == "<module>(work())"


def test_a_console_script_is_recorded_with_its_c_calls_in_balance(record):
    command = [Path(sys.executable).with_name("pytest"), "--version"]
    assert_balanced(record(None, "--calls", "--c-calls", command=command))


def test_an_interpreter_without_pmutrace_runs_on_and_is_named(record, user_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    support.run(sys.executable, "-m", "venv", "--without-pip", user_path / "bare")
    trace = record(None, "--calls", command=[user_path / "bare/bin/python", "-c", "print('healthy')"])
    assert trace.stdout == "healthy\n"
    assert "bare/bin/python cannot import pmutrace" in trace.stderr


@pytest.mark.parametrize(("options", "cause"), [(["--calls"], "-I"), ([], "--calls needs neither")])
def test_record_says_why_nothing_was_recorded(record, options, cause):
    assert cause in record(None, *options, command=[sys.executable, "-I", "-c", "pass"]).stderr


def test_an_aiohttp_server_under_load_is_traced_unmodified(record, script):
    script(
        """
        import asyncio, mmap, aiohttp
        from aiohttp import web
        async def heavy(request):
            for _ in range(2):
                memory = mmap.mmap(-1, 100 * mmap.PAGESIZE)
                for offset in range(0, len(memory), mmap.PAGESIZE):
                    memory[offset] = 1
                await asyncio.sleep(0.001)
            return web.Response()
        async def light(request):
            await asyncio.sleep(0.002)
            return web.Response()
        async def main():
            app = web.Application()
            app.add_routes([web.get("/heavy", heavy), web.get("/light", light)])
            runner = web.AppRunner(app)
            await runner.setup()
            await web.UnixSite(runner, "socket").start()
            async with aiohttp.ClientSession(connector=aiohttp.UnixConnector("socket", limit=10)) as session:
                async def get(path):
                    async with session.get("http://server" + path) as response:
                        assert response.status == 200
                await asyncio.gather(*map(get, ["/heavy", "/light"] * 50))
            await runner.cleanup()
        asyncio.run(main())
        """,
        "server.py",
        prelude="",
    )
    trace = record(None, "--calls", contexts="perf:thread:page-faults", command=[sys.executable, "server.py"])
    assert_balanced(trace)
    rows = trace.report()
    heavy, light = rows["__main__.heavy"], rows["__main__.light"]
    assert (heavy["calls"], light["calls"]) == (50, 50)
    assert heavy["self"][FIELD] == pytest.approx(10_000, rel=0.01)
    assert light["total"][FIELD] < 100
