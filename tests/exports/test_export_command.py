"""Folded stacks, the output file and the progress bar."""

import os
import pty
import subprocess
import sys

import pytest
from analysis.synthetic import Machine, Process

from support import pmutrace, python, run

FORMATS = ["perfetto", "parquet", "folded", "pprof"]


@pytest.fixture
def trace(tmp_path):
    app = Process(counters=("page-faults", "cycles"))
    outer = app.begin("serve")
    app.work(1)
    app.span("a;b\nc 7", 20)
    app.span("idle", 0)
    app.end(outer)
    return app.save(tmp_path / "trace")


def folded(*arguments, **options):
    return pmutrace("export", *arguments, "--format", "folded", "-o", "-", **options)


@pytest.mark.parametrize(
    ("counter", "times"), [([], 1), (["--counter", " Cycles"], 2), (["--counter=time"], 10)]
)
def test_folded_stacks_have_self_counts_and_names_that_cannot_split_a_line(trace, counter, times):
    assert folded(trace, *counter).stdout.splitlines() == [
        f"serve {times}",
        rf"serve;a\x3bb\nc 7 {20 * times}",
    ]


def test_folded_stacks_of_many_traces_add_up_and_warn_of_inexact_counts(trace, tmp_path):
    app = Process()
    span = app.begin("serve")
    app.lose()
    app.work(5)
    app.end(span)
    done = folded(trace, app.save(tmp_path / "other"), tmp_path / "absent", check=4)
    assert done.stdout.splitlines()[0] == "serve 6"
    assert "inexact: events were lost" in done.stderr and f"left out {tmp_path / 'absent'}" in done.stderr


def test_folded_stacks_are_refused_if_there_are_no_stacks_or_counts(tmp_path):
    kernel, app = Machine(), Process()
    kernel.switch(0, 1, 2)
    assert "no stacks" in folded(kernel.save(tmp_path / "kernel"), check=1).stderr
    app.is_unread = True
    app.span("serve", 1)
    assert "not counted" in folded(app.save(tmp_path / "app"), "--counter", "page-faults", check=1).stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--format svg -o out", "perfetto, parquet, folded"),
        ("--format folded", "--output"),
        ("--format folded -o out --counter misses", "choose from perf_thread_page_faults"),
        ("--format parquet -o out --counter cycles", "--counter is for folded"),
        ("--format perfetto -o out --scheduler tcp://127.0.0.1:1", "--scheduler is for parquet"),
        ("--format perfetto -o .", "names a folder"),
        ("--format folded -o nowhere/out", "no folder"),
        ("--format parquet -o trace/out", "holds a trace"),
        ("--format folded -o /dev/full", "No space left"),
    ],
)
def test_a_mistake_is_named_and_leaves_files_as_they_were(trace, tmp_path, options, cause):
    (tmp_path / "out").write_text("precious")
    before = sorted(tmp_path.rglob("*"))
    assert cause in pmutrace("export", trace, *options.split(), cwd=tmp_path, check=1).stderr.replace("'", "")
    assert sorted(tmp_path.rglob("*")) == before and (tmp_path / "out").read_text() == "precious"


@pytest.mark.parametrize("form", FORMATS)
def test_a_write_that_fails_midway_leaves_the_old_file(trace, tmp_path, form):
    (tmp_path / "out").write_text("precious")
    command = [
        sys.executable,
        "-B",
        "-m",
        "pmutrace",
        "export",
        trace,
        "--format",
        form,
        "-o",
        tmp_path / "out",
    ]
    assert "File too large" in run("prlimit", "--fsize=10", *command, check=1).stderr
    assert sorted(os.listdir(tmp_path)) == ["out", "trace"] and (tmp_path / "out").read_text() == "precious"


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("pyarrow", "export --format parquet -o out", "arrow"),
        ("perfetto", "export --format perfetto -o out", "perfetto"),
        ("jinja2", "report --html out", "html"),
    ],
)
def test_a_missing_extra_is_named(trace, tmp_path, module, arguments, extra):
    source = f"""
        import sys
        sys.modules[{module!r}] = None
        from pmutrace.cli import main
        sys.exit(main(sys.argv[1:]))"""
    done = run(*python(source), *arguments.split(), trace, cwd=tmp_path, check=1)
    assert f"pip install 'pmutrace[{extra}]'" in done.stderr


def on_terminal(command):
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        try:
            while more := os.read(ours, 4096):
                shown += more
        except OSError:
            os.close(ours)
    assert process.returncode == 0, shown
    return shown.decode()


def test_the_bar_shows_only_for_long_work_on_a_terminal(trace, tmp_path):
    def export(patience):
        source = f"""
            import sys
            from pmutrace.cli import main, progress
            progress._PATIENCE_SECONDS = {patience}
            sys.exit(main(sys.argv[1:]))"""
        return [*python(source), "export", trace, other, "--format", "perfetto", "-o", tmp_path / "out"]

    app = Process()
    app.span("other", 1)
    other = app.save(tmp_path / "other")
    shown = on_terminal(export(0))
    assert "Exporting" in shown and "%" in shown and "\x1b[?25h" in shown
    assert on_terminal(export(3600)) == run(*export(0)).stderr == ""
