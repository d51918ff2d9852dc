"""A trace is readable by its owner alone, whatever the umask."""

import os

import pytest

from support import NOBODY, pmutrace, python, run, unprivileged

PROGRAM = python("""
    import pmutrace
    with pmutrace.span("work"):
        sum(range(3_000_000))
""")


@pytest.fixture(autouse=True)
def no_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def check_private(trace, owner, *expected):
    paths = list(trace.rglob("*"))
    assert {str(path) for path in paths if path.stat().st_mode & 0o077} == set()
    assert {path.stat().st_uid for path in paths} == {owner}
    for pattern in expected:
        assert list(trace.glob(pattern)), pattern


def test_samples_symbols_and_spans(tmp_path):
    pmutrace("record", "-o", tmp_path, "-e", "cpu-clock", "--", *PROGRAM)
    check_private(tmp_path, os.geteuid(), "kernel/*/.symbols*", "ust/*/*/metadata")


def test_a_folder_that_record_makes_is_private_too(tmp_path):
    pmutrace("record", "-o", tmp_path / "new", "--", *PROGRAM)
    check_private(tmp_path, os.geteuid(), "new/ust/*/*/metadata")


def test_a_recording_of_a_block(tmp_path):
    source = f"import pmutrace\nwith pmutrace.recording({str(tmp_path)!r}), pmutrace.span('x'): pass"
    run(*python(source))
    check_private(tmp_path, os.geteuid(), "ust/*/*/metadata")


@pytest.mark.needs("bpf")
def test_under_sudo_the_kernels_addresses_are_for_the_caller(tmp_path):
    options = ["-e", "sched_switch", "-t", "callstack-kernel", "--user", NOBODY]
    environment = os.environ | {"SUDO_UID": "4242", "SUDO_GID": "4242"}
    pmutrace("record", "-o", tmp_path, *options, "--", "/bin/sleep", "0.01", env=environment)
    check_private(tmp_path, 4242, "kernel/channel0/channel0_*")


@pytest.mark.needs("bpf")
@pytest.mark.parametrize("mode", [[], ["--snapshot"]], ids=["streamed", "snapshot"])
def test_a_session_with_another_users_program(tmp_path, mode):
    pmutrace("create", "s", *mode, "-o", tmp_path)
    try:
        pmutrace("enable-event", "-u", "-a")
        pmutrace("enable-event", "-k", "sched_process_exit")
        pmutrace("start")
        run(*PROGRAM)
        run(*unprivileged(), *PROGRAM)
        if mode:
            pmutrace("snapshot", "record")
        pmutrace("stop")
        if mode:
            pmutrace("snapshot", "record")
    finally:
        pmutrace("destroy")
    traces = list(tmp_path.iterdir()) if mode else [tmp_path]
    assert len(traces) == 1 + len(mode)
    for trace in traces:
        check_private(trace, 0, "kernel/*/metadata", "ust/0/*/metadata", f"ust/{NOBODY}/*/metadata")
