"""Instrumented calls that are not recorded: how globs choose them, and what the output says of them."""

import json
import re
import shutil

import pytest

import pmutrace as library
from pmutrace.trace import thread_totals, tracer_work

from support import pmutrace, run

pytestmark = pytest.mark.needs("cc", "c++")

LOOPS = """
    #include <pthread.h>
    #include <stdlib.h>
    #include <sys/wait.h>
    #include <unistd.h>
    void tiny(void) {}
    void unused(void) {}
    void *loop(void *count) { for (long i = atol(count); i; i--) tiny(); return 0; }
    int main(int n, char **v) {
        pthread_t thread;
        loop(v[1]);
        if (!fork()) exit(!!loop(v[1]));
        wait(0);
        pthread_create(&thread, 0, loop, v[1]);
        pthread_join(thread, 0);
    }
"""


def build(folder, source, *flags, compiler="cc"):
    file = folder / ("app.c" if compiler == "cc" else "app.cc")
    file.write_text(source)
    run(compiler, "-w", "-finstrument-functions", "-o", folder / "app", file, *flags)
    return folder / "app"


def record(tmp_path, *arguments):
    return pmutrace("record", "-o", tmp_path / "t", "--calls", *arguments).stderr


def calls(tmp_path):
    events = library.open_trace(str(tmp_path / "t"))
    return "".join(event["function"] + "{" if event.name == "native:call" else "}" for event in events)


def skipped_in(text):
    return [int(number.replace(",", "")) for number in re.findall(r"hooks of at least ([\d,]+) ", text)]


@pytest.fixture(scope="module")
def loops(tmp_path_factory):
    return build(tmp_path_factory.mktemp("loops"), LOOPS, "-pthread")


@pytest.mark.parametrize(
    ("options", "count", "expected"),
    [
        (["--include", "main"], 70_000, [210_003]),
        (["--exclude", "tiny"], 70_000, [210_000]),
        (["--max-depth", "1"], 70_000, [210_001]),
        (["--exclude", "tiny"], 100, []),
        (["--exclude", "unused"], 5_000, []),
    ],
)
def test_summary_and_report_count_the_skipped_calls_of_threads_and_forks(
    loops, tmp_path, options, count, expected
):
    assert skipped_in(record(tmp_path, *options, loops, str(count))) == expected
    notes = json.loads(pmutrace("report", tmp_path / "t", "--json").stdout)["notes"]
    assert skipped_in(str(notes)) == expected


def test_signals_that_come_in_the_hooks_of_skipped_calls_are_all_delivered_and_recorded(tmp_path):
    source = """
        #include <signal.h>
        #include <sys/time.h>
        volatile int handled;
        void tiny(void) {}
        void handler(int number) { tiny(); handled++; }
        int main(void) {
            signal(SIGALRM, handler);
            for (int sent = 0; sent < 300; sent++) {
                setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 100}}, 0);
                while (handled == sent) tiny();
            }
        }"""
    assert " 0 lost" in record(tmp_path, "--exclude", "tiny", build(tmp_path, source))
    assert calls(tmp_path) == "main{" + "handler{}" * 300 + "}"


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_skipped_function_that_catches_or_is_jumped_to_ends_the_calls_that_were_left(tmp_path, level):
    (tmp_path / "c.c").write_text("void through(void (*f)(void)) { f(); }")
    run("cc", "-finstrument-functions", "-c", "-o", tmp_path / "c.o", tmp_path / "c.c")
    source = """#include <setjmp.h>
        extern "C" void through(void (*)());
        jmp_buf back;
        void skip_throw() { throw 1; }
        void skip_jump() { longjmp(back, 1); }
        void skip_catch() { try { through(skip_throw); } catch (int) {} }
        void skip_land() { if (!setjmp(back)) through(skip_jump); }
        void after() {}
        int main() { for (int i = 0; i < 2; i++) { skip_catch(); after(); skip_land(); after(); } }"""
    program = build(tmp_path, source, level, tmp_path / "c.o", compiler="c++")
    record(tmp_path, "--exclude", "skip_*", "--max-depth", "2", program)
    assert calls(tmp_path) == "main{" + "through{}after{}" * 4 + "}"


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*::at", "Box<int>::at<char>{}"),
        ("Box::at", "Box<int>::at<char>{}"),
        ("Box<int>::at<*", "Box<int>::at<char>{}"),
        ("Box::operator<<", "Box<int>::operator<< <int>{}"),
    ],
)
def test_a_glob_matches_a_name_without_its_template_arguments(tmp_path, glob, expected):
    source = """template <class T> struct Box {
            template <class K> void at(K) {}
            template <class K> void attach(K) {}
            template <class K> void operator<<(K) {}
        };
        int main() { Box<int> box; box.at('a'); box.attach(1); box << 1; }"""
    summary = record(tmp_path, "--include", glob, build(tmp_path, source, compiler="c++"))
    assert "no instrumented" not in summary
    assert calls(tmp_path) == expected


@pytest.mark.parametrize(
    ("options", "note"),
    [
        (["--include", "typo"], "no instrumented C or C++ function matches --include 'typo'"),
        (
            ["--include", "main", "--include", "m*", "--include", "typo::*"],
            "no instrumented C or C++ function matches --include 'typo::*'",
        ),
        (["--include", "unused"], "none of the chosen C or C++ functions ran"),
        (["--include", "tiny", "--exclude", "t*"], "--exclude leaves no C or C++ function to record"),
        (["--exclude", "*"], "--exclude leaves no C or C++ function to record"),
    ],
)
def test_the_summary_gives_the_true_reason_for_missing_calls(loops, tmp_path, options, note):
    assert record(tmp_path, *options, loops, "1").splitlines()[1:-1] == [f"pmutrace: user: {note}"]


@pytest.mark.needs("strip")
def test_a_glob_that_misses_in_a_stripped_program_is_explained(loops, tmp_path):
    run("strip", shutil.copy(loops, tmp_path))
    summary = record(tmp_path, "--include", "tiny", tmp_path / "app", "1")
    assert "matches --include 'tiny'; symbols are missing from app" in summary


def test_the_note_on_the_tracers_share_does_not_call_the_rows_clean(loops, tmp_path):
    record(tmp_path, "-t", "perf:thread:task-clock", loops, "1")
    folder, counts = tmp_path / "t" / "ust", {"perf_thread_task_clock": 10**15}
    for name in (tracer_work.NAME, thread_totals.NAME):
        (folder / name).unlink()
    tracer_work.write(str(folder), tracer_work.TracerWork(1, 0, counts))
    totals = thread_totals.Totals(dict.fromkeys(counts, True), [(1, 1, "app", counts)])
    thread_totals.write(str(folder), totals)
    notes = json.loads(pmutrace("report", tmp_path / "t", "--json").stdout)["notes"]
    [note] = (note for note in notes if "the tracer's own work" in note)
    assert "the rows still include the cost of writing each event" in note
