"""`outside` has what no span or call counted, also in threads that never ran Python."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from pmutrace.analysis.outside import Outside
from pmutrace.analysis.rows import UNREAD, Cell, Row
from pmutrace.trace import thread_totals, tracer_work
from pmutrace.trace.thread_totals import Totals

import support

FIELD = "perf_thread_page_faults"
NATIVE = """
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/mman.h>
static void *touch(void *pages)
{
    pthread_setname_np(pthread_self(), "decoder");
    char *memory = mmap(0, (long)pages * 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, (long)pages * 65536, MADV_NOHUGEPAGE);
    for (long page = 0; page < (long)pages; page++)
        memory[page * 65536] = 1;
    return 0;
}
void decode(int pages)
{
    pthread_t thread;
    pthread_create(&thread, 0, touch, (void *)(long)pages);
    pthread_join(thread, 0);
}
"""


@pytest.mark.needs("cc")
def test_a_native_thread_is_counted_and_named(record, tmp_path):
    (tmp_path / "decode.c").write_text(NATIVE)
    support.run("gcc", "-shared", "-fPIC", "-pthread", "-o", tmp_path / "decode.so", tmp_path / "decode.c")
    recorded = record(f"""
        import ctypes
        library = ctypes.CDLL({str(tmp_path / "decode.so")!r})
        with span("read"):
            library.decode(20000)
            touch(1000)
    """)
    first, *others = recorded.json["outside_threads"]
    assert (first["name"], first["outside"]) == ("decoder", {FIELD: pytest.approx(20000, abs=50)})
    assert recorded.json["outside"] == {FIELD: sum(each["outside"][FIELD] for each in (first, *others))}
    assert recorded.json["outside_inexact"] == {}
    assert f"of {FIELD} is outside any span or call; by thread: decoder" in recorded.text()

    (recorded.path / "ust" / thread_totals.NAME).write_text('{"version": 1, "counters": 3}')
    assert json.loads(recorded.text("--json"))["outside_inexact"] == {FIELD: ["unseen-threads"]}


def test_work_for_a_span_is_not_outside(record):
    recorded = record("""
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1, "pool") as pool:
            with span("request"):
                pool.submit(touch, 20000).result()
            pool.submit(touch, 2000).result()
    """)
    by_name = {each["name"]: each["outside"][FIELD] for each in recorded.json["outside_threads"]}
    assert by_name["pool_0"] == pytest.approx(2000, abs=300)
    assert "outside" not in recorded.text()


def test_the_tracers_own_work_is_named(tmp_path):
    source = """if True:
        import pmutrace
        write = pmutrace.tracepoint("app:block", text=str)
        with pmutrace.span("all"):
            for _ in range(5000):
                write("x" * 8000)
    """
    trace, field = tmp_path / "t", "perf_thread_task_clock"
    support.pmutrace(
        "record", "-o", trace, "-t", "perf:thread:task-clock", "--", sys.executable, "-c", source
    )
    found = json.loads(support.pmutrace("report", trace, "--json").stdout)
    work = tracer_work.read(str(trace / "ust"))
    # No machine makes room for 40 MB in a millisecond. Python's start is outside too.
    assert 1_000_000 < found["outside_tracer"][field] == work.counts[field] < found["outside"][field]

    def notes(tracer, total=10**15):
        for name in (tracer_work.NAME, thread_totals.NAME):
            (trace / "ust" / name).unlink()
        tracer_work.write(str(trace / "ust"), work._replace(counts={field: tracer}))
        thread_totals.write(str(trace / "ust"), Totals({field: True}, [(1, 1, "app", {field: total})]))
        return support.pmutrace("report", trace).stdout

    assert "app 100%; this includes the tracer's own work, which is 30% of the total" in notes(3 * 10**14)
    all_of_it = notes(10**15)
    assert f"100% of {field} is the tracer's own work" in all_of_it
    assert "outside any span" not in all_of_it


def test_the_first_version_of_the_totals_is_read(tmp_path):
    shutil.copy(Path(__file__).with_name("threads-version-1.json"), tmp_path / thread_totals.NAME)
    threads = [(7, 7, "python", {FIELD: 1500}), (7, 8, "decoder", {FIELD: 20000})]
    assert thread_totals.read(str(tmp_path)) == ({FIELD: True}, threads)


def test_the_tracers_part_of_a_count_that_is_absent_is_absent_too():
    outside = Outside()
    outside.threads = [Row("thread", "app", 1, {FIELD: Cell(None, None, UNREAD)})]
    outside._tracer[FIELD] = 5
    found = outside.as_json()
    assert (found["outside"], found["outside_tracer"]) == ({FIELD: None}, {})


def test_the_first_version_of_the_tracers_work_is_read(tmp_path):
    shutil.copy(Path(__file__).with_name("tracer-version-1.json"), tmp_path / tracer_work.NAME)
    work = tracer_work.read(str(tmp_path))
    assert (work.events, work.room_ns, work.counts[FIELD]) == (6026, 392533, 7)


def test_the_note_says_how_many_threads_share_a_name(record):
    recorded = record("""
        span("small")(touch)(10)
        for _ in range(3):
            (thread := threading.Thread(target=touch, args=[5000], name="worker")).start()
            thread.join()
    """)
    assert re.search(r"by thread: worker \d+% \(3 threads\)", recorded.text())
