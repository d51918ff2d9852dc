import json
import os

import pytest

import pmutrace

import support

NAMESPACES = ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")


def test_task_contexts_are_what_each_thread_knows_of_itself(record):
    source = """
        import json, threading
        def describe(cpu):
            os.sched_setaffinity(0, {cpu})
            tick(0)
            print(json.dumps({
                "vpid": os.getpid(), "vtid": threading.get_native_id(), "pthread_id": threading.get_ident(),
                "procname": open("/proc/thread-self/comm").read().strip(), "cpu_id": cpu,
                "thread_name": threading.current_thread().name, "task_name": "",
                **dict(zip(["vuid", "veuid", "vsuid"], os.getresuid())),
                **dict(zip(["vgid", "vegid", "vsgid"], os.getresgid())),
                **{kind + "_ns": os.stat("/proc/self/ns/" + kind).st_ino for kind in %r},
            }))
        def renamed(cpu):
            with open("/proc/thread-self/comm", "w") as file:
                file.write("helper")
            describe(cpu)
        cpus = sorted(os.sched_getaffinity(0))
        describe(cpus[0])
        threading.Thread(target=renamed, args=[cpus[-1]], name="w\\xf6rker").start()
    """
    names = ["vpid", "vtid", "pthread_id", "procname", "cpu_id", "thread_name", "task_name"]
    names += ["vuid", "veuid", "vsuid", "vgid", "vegid", "vsgid"]
    names += [f"{kind}_ns" for kind in NAMESPACES]
    trace = record(source % (NAMESPACES,), contexts=" ".join(names))
    contexts = [event["context"] for event in support.view(trace.path)]
    assert contexts == [json.loads(line) for line in trace.stdout.splitlines()]
    assert list(contexts[0]) == names


def test_the_usual_contexts_are_right_on_the_quick_path_too(record):
    source = """
        for n in range(3):
            tick(n)
        print(os.getpid(), open("/proc/self/comm").read())
    """
    trace = record(source, contexts="procname vpid vtid")
    pid, name = trace.stdout.split()
    assert [event["context"] for event in support.view(trace.path)] == [
        {"procname": name, "vpid": int(pid), "vtid": int(pid)}
    ] * 3


@pytest.mark.needs("root")
def test_ids_follow_a_change_at_once(record):
    trace = record(
        "tick(0); os.setresgid(1, 2, 3); os.setresuid(4, 5, 6); tick(1)", contexts="vuid vsuid vegid"
    )
    assert [[*event["context"].values()] for event in support.view(trace.path)] == [
        [0, 0, os.getegid()],
        [4, 6, 2],
    ]


def test_ip_tells_call_sites_apart(record):
    first, second, third, fourth = record("for _ in 'ab':\n    tick(0)\n    tick(1)", contexts="ip").values(
        "ip"
    )
    assert first == third != second == fourth


def test_providers_and_task_names_follow_each_task(record):
    source = """
        import asyncio, contextvars, itertools
        route = contextvars.ContextVar("route")
        pmutrace.provide_context("web:route", route)
        pmutrace.provide_context("web:serial", itertools.count().__next__)
        async def handle(path):
            route.set(path)
            await asyncio.sleep(0)
            tick(1)
        async def main():
            await asyncio.gather(*(asyncio.create_task(handle("/" + name), name=name) for name in "ab"))
        tick(0)
        asyncio.run(main())
    """
    trace = record(source, contexts="task_name $app.web:route $app.web:serial $app.web:unknown")
    assert [[*event["context"].values()] for event in support.view(trace.path)] == [
        ["", "", "0", ""],
        ["a", "/a", "1", ""],
        ["b", "/b", "2", ""],
    ]


def test_a_provider_that_fails_or_traces_harms_nothing(record):
    source = """
        pmutrace.provide_context("a:fails", lambda: 1 / 0)
        pmutrace.provide_context("a:traces", lambda: tick(2) or "traced")
        tick(1)
    """
    trace = record(source, contexts="$app.a:fails $app.a:traces")
    events = support.view(trace.path)
    assert [(event["fields"]["n"], *event["context"].values()) for event in events] == [
        (2, "", ""),
        (1, "", "traced"),
    ]
    assert trace.stderr.count("$app.a:fails") == 1 and "ZeroDivisionError" in trace.stderr


@pytest.mark.parametrize(
    ("name", "provider"), [("route", str), (3, str), ("web:a b", str), ("web:route", "/")]
)
def test_a_mistaken_provider_raises(name, provider):
    with pytest.raises(pmutrace.Error):
        pmutrace.provide_context(name, provider)
