"""Real LTTng and pmutrace record one process at the same time, and must agree."""

import os
import re
import subprocess
import time
from collections import defaultdict

import pytest
from native.building import NEEDS_LTTNG_UST, PROGRAMS, build, record

from support import babeltrace, run, unprivileged

pytestmark = NEEDS_LTTNG_UST
IS_PROOF = bool(os.environ.get("PMUTRACE_PROOFS"))
WRAPPERS = "liblttng-ust-libc-wrapper.so.1:liblttng-ust-pthread-wrapper.so.1"


@pytest.fixture
def both(user_path, home):
    """A function that records a command with both tracers, and returns the events of each, by thread."""
    env = {**os.environ, "LTTNG_HOME": str(user_path), "HOME": str(user_path)}
    env |= {"LTTNG_UST_REGISTER_TIMEOUT": "-1", "LTTNG_UST_ALLOW_BLOCKING": "1"}

    def lttng(words, **options):
        return run(*unprivileged(), "lttng", "--no-sessiond", *words.split(), env=env, **options)

    def record_both(events, *command):
        lttng(f"create --output {user_path}/theirs")
        lttng("enable-channel -u --subbuf-size 1M --blocking-timeout inf all")
        lttng(f"enable-event -u -c all {events}")
        lttng("add-context -u -t vtid")
        lttng("start")
        contexts = ["-t", "vtid"]
        record(user_path / "ours", "--native", *contexts, "--", *unprivileged(), *command, env=env)
        lttng("destroy")
        return by_thread(user_path / "ours"), by_thread(user_path / "theirs")

    with subprocess.Popen([*unprivileged(), "lttng-sessiond", "--no-kernel", "--quiet"], env=env) as daemon:
        try:
            deadline = time.monotonic() + 60
            while lttng("list", check=False).returncode:
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield record_both
        finally:
            daemon.terminate()


def by_thread(trace):
    """Each event's level, model, name and payload."""
    threads = defaultdict(list)
    for line in babeltrace(trace, "--no-delta", "--fields=loglevel,emf"):
        head, thread, payload = re.fullmatch(r"\[.*?\] (.*?): [{].*?vtid = (\d+) [}](.*)", line).groups()
        threads[thread].append((head, payload))
    return threads


def test_every_field_type_prints_as_lttngs_does(both, app):
    # With app:odd, whose length is signed, babeltrace2 would refuse LTTng's trace.
    ours, theirs = both(
        "app:numbers,app:lists,app:hidden,app:empty,app:t*,lttng_ust_tracef:*,lttng_ust_tracelog:*",
        app,
        "fields",
    )
    assert [len(events) for events in theirs.values()] == [18]
    assert ours == theirs


def sqlite(folder):
    rows = 20_000 if IS_PROOF else 300
    numbers = f"with recursive n(i) as (select 1 union all select i + 1 from n where i < {rows})"
    return [
        "sqlite3",
        ":memory:",
        f"create table t as {numbers} select i, hex(i) from n; select sum(i) from t",
    ]


def compressor(folder):
    (folder / "input").write_bytes(bytes(range(256)) * (400_000 if IS_PROOF else 20_000))
    return ["xz", "-0c", "--threads=3", "--block-size=256KiB", folder / "input"]


@pytest.mark.proof
@pytest.mark.needs("sqlite3", "xz")
@pytest.mark.parametrize(("command", "threads"), [(sqlite, 1), (compressor, 2)])
def test_real_programs_under_lttngs_wrappers_give_the_same_events(both, user_path, command, threads):
    needed = [f"-l:{name}" for name in WRAPPERS.split(":")]
    marks = build("marks.c", user_path / "marks.so", "-shared", "-fPIC", "-Wl,--no-as-needed", *needed)
    script = f'LD_PRELOAD=$LD_PRELOAD:{WRAPPERS}:{marks} exec "$@" >/dev/null'
    ours, theirs = both("lttng_ust_libc:*,lttng_ust_pthread:*", "sh", "-c", script, "sh", *command(user_path))
    [first] = [thread for thread, events in theirs.items() if "size = 123451," in str(events)]
    assert len(between_marks(theirs[first])) > 100
    assert between_marks(ours[first]) == between_marks(theirs[first])
    # Thread ids grow until they wrap around. The two threads after the first are LTTng's own.
    workers = sorted(ours, key=lambda thread: (int(thread) < int(first), int(thread)))[3:]
    assert len(workers) >= threads - 1 and set(workers) <= set(theirs)
    assert [ours[thread] for thread in workers] == [theirs[thread] for thread in workers]


def between_marks(events):
    """The events between the marks. Outside them, only one of the tracers may have its probes attached."""
    begin, end = (at for at, (_, payload) in enumerate(events) if re.search("size = 12345[12],", payload))
    return events[begin:end]


def test_our_declarations_match_lttngs_headers():
    run("cc", "-fsyntax-only", f"-I{PROGRAMS.parents[2]}/native/preload", PROGRAMS / "offsets.c")
