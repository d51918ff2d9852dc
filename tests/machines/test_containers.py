"""Root with a container's capabilities, user and pid namespaces, and processes in odd states."""

import json
import os
import subprocess
import sys
import time

import pytest
from kernel.driving import compiled, events

from pmutrace.counting import targets

from support import PMUTRACE, pmutrace, python, run, unprivileged

DOCKER = ["chown", "dac_override", "fowner", "fsetid", "kill", "setgid", "setuid", "setpcap"]
DOCKER += ["net_bind_service", "net_raw", "sys_chroot", "mknod", "audit_write", "setfcap"]
BUSY = ["sh", "-c", "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done"]


def contained(*added):
    """A prefix for Docker's capabilities and its limit on locked memory, with the host's tracefs."""
    mounted = ["unshare", "-m", "sh", "-c", 'mount -t tracefs nodev /sys/kernel/tracing; exec "$@"', "sh"]
    kept = ",".join(["-all", *(f"+{name}" for name in (*DOCKER, *added))])
    return [*mounted, "prlimit", "--memlock=8388608", "setpriv", f"--bounding-set={kept}"]


@pytest.mark.needs("bpf")
def test_root_without_cap_ipc_lock_samples_and_traces(tmp_path):
    arguments = ["record", "-o", tmp_path, "-e", "cpu-clock,sched_process_exec", "--", *BUSY]
    run(*contained("perfmon", "bpf"), *PMUTRACE, *arguments)
    assert {"cpu-clock", "sched_process_exec"} < {event.name for event in events(tmp_path)}


@pytest.mark.needs("bpf")
def test_a_container_is_told_which_capabilities_it_lacks(tmp_path):
    done = run(*contained(), *PMUTRACE, "record", "-o", tmp_path, "-e", "sched_switch", "--", "true", check=1)
    assert "--cap-add BPF --cap-add PERFMON" in done.stderr


@pytest.mark.needs("bpf", "cc")
def test_a_uprobe_works_or_names_the_capability_that_makes_it_work(tmp_path):
    program = compiled(tmp_path, "int main(void) { return 0; }")
    arguments = [*PMUTRACE, "record", "-o", tmp_path / "trace", "-e", f"{program}:main", "--", program]
    done = run(*contained("perfmon", "bpf"), *arguments, check=False)
    if done.returncode:
        assert "--cap-add SYS_ADMIN" in done.stderr
        run(*contained("sys_admin"), *arguments)
    assert len(events(tmp_path / "trace", "main")) == 1


@pytest.fixture
def mapped_root(user_path):
    """A prefix for an ordinary user's `unshare -Ur`."""
    if os.geteuid() != 0:
        return ["unshare", "-Ur"]
    # The right to read root's home does not reach into the namespace.
    home = os.path.expanduser("~")
    show = f"mount -t overlay -o lowerdir={user_path}/top:{home} overlay {home}"
    (user_path / "top").mkdir(0o755)
    return ["unshare", "-m", "sh", "-c", f'{show} && exec "$@"', "sh", *unprivileged(), "unshare", "-Ur"]


@pytest.mark.parametrize("chosen_home", [True, False])
def test_an_ordinary_user_who_is_root_in_a_namespace(mapped_root, user_path, monkeypatch, chosen_home):
    if not chosen_home:
        monkeypatch.delenv("PMUTRACE_HOME")
    program = python("import pmutrace\nwith pmutrace.span('work'): sum(range(10**6))")
    run(*mapped_root, *PMUTRACE, "record", "-o", user_path / "spans", "--", *program)
    assert len(events(user_path / "spans", "span:begin", "span:end")) == 2
    run(*mapped_root, *PMUTRACE, "record", "-o", user_path / "samples", "-e", "cpu-clock", "--", *BUSY)
    assert events(user_path / "samples", "cpu-clock")


def test_a_session_in_a_user_namespace_finds_its_programs(mapped_root, user_path):
    script = f"""set -e; p="{sys.executable} -m pmutrace"
        $p create s -o {user_path}/trace; $p enable-event -u -a; $p start
        {sys.executable} -c "import pmutrace
with pmutrace.span('work'): pass"
        $p destroy"""
    run(*mapped_root, "sh", "-c", script)
    assert len(events(user_path / "trace", "span:begin", "span:end")) == 2


def test_kernel_events_in_a_user_namespace_get_the_true_cause(mapped_root, user_path):
    done = run(
        *mapped_root, *PMUTRACE, "record", "-o", user_path / "t", "-e", "sched:sched_switch", "true", check=1
    )
    assert "capabilities in a user namespace do not count" in done.stderr


@pytest.mark.needs("bpf")
def test_a_thread_in_a_pid_namespace_has_one_row(tmp_path):
    arguments = ["record", "-o", tmp_path, "-e", "cpu-clock,sched_switch", "-t", "vtid", "--", "sh", "-c"]
    run("unshare", "-pf", "--mount-proc", *PMUTRACE, *arguments, f"({BUSY[2]}); {BUSY[2]}")
    threads = {(e["tid"], e["vtid"]) for e in events(tmp_path, "cpu-clock")}
    introduced = events(tmp_path, "lttng_statedump_process_state")
    assert len(threads) == 2 and threads == {(e.fields["tid"], e.fields["vtid"]) for e in introduced}
    rows = json.loads(pmutrace("report", tmp_path, "--by", "thread", "--json").stdout)["rows"]
    assert sorted(row["tid"] for row in rows) == sorted(tid for tid, _ in threads)


LEFT_BEHIND = """
    #include <pthread.h>
    #include <poll.h>
    void *spin(void *unused) {
        while (!poll(&(struct pollfd){0, POLLIN}, 1, 0))
            for (volatile int i = 0; i < 1000000; i++);
        return 0;
    }
    int main(void) { pthread_t thread; pthread_create(&thread, 0, spin, 0); pthread_exit(0); }
"""


@pytest.mark.needs("cc")
def test_the_threads_that_outlive_the_main_one_are_sampled(tmp_path):
    trace = tmp_path / "trace"
    with subprocess.Popen([compiled(tmp_path, LEFT_BEHIND, "-pthread")], stdin=subprocess.PIPE) as target:
        while targets.is_alive(target.pid):
            time.sleep(0.01)
        command = [*PMUTRACE, "record", "-o", trace, "-e", "cpu-clock", "-p", str(target.pid)]
        with subprocess.Popen(command) as recorder:
            try:
                while (
                    recorder.poll() is None
                    and sum(f.stat().st_size for f in trace.glob("kernel/*/*_*")) < 8192
                ):
                    time.sleep(0.01)
            finally:
                target.stdin.close()
    assert recorder.returncode == 0
    assert json.loads(pmutrace("report", trace, "--json").stdout)["rows"][0]["name"] == "spin"
