"""Spans and calls get the counts of their own thread and task."""

import os
import pickle
import random

import pytest
from analysis.synthetic import FAULTS, Process, by_name, intervals, sums
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pmutrace.analysis.summary import summarize
from pmutrace.analysis.timeline import RATES


@pytest.fixture
def app():
    return Process()


@pytest.fixture
def fold(app, tmp_path):
    return lambda *by, **options: summarize(str(app.save(tmp_path / "trace")), *by, **options)


OUTSIDE = "~88% of perf_thread_page_faults is outside any span or call; by thread: app 88%"


def test_self_is_total_less_the_children(app, fold):
    outer = app.begin("outer")
    app.work(5)
    app.span("inner", 100)
    app.span("inner", 30)
    app.end(outer)
    app.work(1000)
    app.emit("app:tick")
    summary = fold()
    assert sums(summary) == {"outer": (1, 135, 5), "inner": (2, 130, 130)}
    assert by_name(summary)["outer"]["time"] == {"total": 1350, "self": 50, "median": 1350, "p99": 1350}
    assert (summary.events, summary.lost, summary.notes) == (7, 0, [OUTSIDE])


@pytest.mark.parametrize("counters", [0, 1, 2, 3, 4, 7, 8, 62])
def test_each_of_any_number_of_counters_has_its_own_sums(tmp_path, counters):
    app = Process(counters=[f"r{n}" for n in range(counters)])
    outer = app.begin("outer")
    for count in (100, 30, 30):
        app.work(5)
        app.span("inner", count)
    app.end(outer)
    rows = by_name(summarize(str(app.save(tmp_path / "trace"))))
    for name, statistic, count in ("outer", "total", 175), ("outer", "self", 15), ("inner", "median", 30):
        assert rows[name][statistic] == {f"perf_thread_r{n}": count * (n + 1) for n in range(counters)}
        assert rows[name]["time"][statistic] == 10 * count


def test_recursion_counts_once_in_the_total(app, fold):
    for _ in range(3):
        app.python("call", "f")
        app.work(10)
    for _ in range(3):
        app.python("return")
    assert sums(fold()) == {"f": (3, 30, 30)}


def test_a_collection_is_not_part_of_the_self_count_that_it_interrupts(app, fold):
    span = app.begin("work")
    app.python("gc_end")
    app.python("gc_begin")
    app.work(40)
    app.python("gc_end")
    app.work(2)
    app.end(span)
    assert sums(fold()) == {"work": (1, 42, 2), "python:gc": (1, 40, 40)}


def test_names_past_the_limit_are_summed_together(app, fold):
    for number in range(20_003):
        app.span(str(number), 1)
    found = sums(summary := fold())
    assert (len(found), found["(other)"]) == (20_001, (3, 3, 3))
    assert "20,000" in summary.notes[0]


def test_a_long_trace_may_have_an_event_of_many_fields(app, fold):
    for _ in range(5000):
        app.span("narrow", 1)
    app.span("wide", 7, **{f"field{n}": n for n in range(20_000)})
    assert sums(fold()) == {"narrow": (5000, 5000, 5000), "wide": (1, 7, 7)}


def test_a_long_trace_gives_the_same_sums_on_one_cpu_and_on_two(app, tmp_path):
    for number in range(8000):
        app.context = {"thread_name": f"worker{number % 3}"}
        app.span("x" * 300_000 if number % 2500 == 0 else f"span{number % 7}", number, n=number % 5)
    trace, cpus = str(app.save(tmp_path / "trace")), os.sched_getaffinity(0)
    ahead = [by_name(summarize(trace, by)) for by in ("name", "n", "thread")]
    os.sched_setaffinity(0, [min(cpus)])
    try:
        assert [by_name(summarize(trace, by)) for by in ("name", "n", "thread")] == ahead
    finally:
        os.sched_setaffinity(0, cpus)
    assert ahead[0]["x" * 300_000]["total"] == {FAULTS: 15000}

    def interrupt(events):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        summarize(trace, progress=interrupt)


def test_a_task_is_not_charged_for_what_came_before_its_switch(app, fold):
    app.emit("app:start")
    app.work(900)
    app.task(1)
    assert fold("task_id").rows == []


def test_threads_keep_their_own_stacks_and_counters(app, fold):
    first = app.begin("first")
    app.tid = 101
    second = app.begin("second")
    app.work(500)
    app.tid = 100
    app.work(3)
    app.end(first)
    app.tid = 101
    app.end(second)
    assert sums(fold()) == {"first": (1, 3, 3), "second": (1, 500, 500)}


def test_a_span_is_charged_only_while_its_task_runs(app, fold):
    main = app.begin("main")
    app.task(1)
    idle = app.begin("idle")
    app.work(1)
    app.task(2)
    app.span("greedy", 3000)
    app.task(0)
    app.work(20)
    app.task(1)
    app.work(2)
    app.end(idle)
    app.task(0)
    app.end(main)
    summary = fold()
    assert sums(summary) == {"main": (1, 3023, 20), "idle": (1, 3, 3), "greedy": (1, 3000, 3000)}
    assert by_name(summary)["idle"]["time"]["total"] == 30
    assert by_name(summary)["idle"]["elapsed"]["total"] == 30230


def test_a_coroutine_is_one_call_and_resumes_beneath_its_span(app, fold):
    app.task(1)
    app.python("call", "handle")
    span = app.begin("request")
    app.python("call", "fetch")
    app.work(4)
    app.python("yield")
    app.python("yield")
    app.task(0)
    app.work(900)
    app.task(1)
    app.python("resume", "handle")
    app.python("resume", "fetch")
    app.work(6)
    app.python("return")
    app.work(50)
    app.end(span)
    app.work(1)
    app.python("return")
    summary = fold(tree=True)
    assert sums(summary) == {"handle": (1, 61, 1), "request": (1, 60, 50), "fetch": (1, 10, 10)}
    assert by_name(summary)["fetch"]["median"][FAULTS] == 10
    assert [path for path, _ in summary.tree.walk()][-1] == ("handle", "request", "fetch")


def test_a_span_outlives_the_generator_frame_that_began_it(app, fold):
    app.python("call", "timed")
    span = app.begin("block")
    app.python("yield")
    app.work(70)
    app.python("resume", "timed")
    app.end(span)
    app.python("return")
    assert sums(fold()) == {"timed": (1, 0, 0), "block": (1, 70, 70)}


def test_overlapping_spans_of_one_name_cover_their_union(app, fold):
    first = app.begin("x")
    app.work(1)
    second = app.begin("x")
    app.work(10)
    app.end(first)
    app.work(100)
    app.end(second)
    assert sums(fold()) == {"x": (2, 111, 111)}


def test_percentiles_are_exact_for_few_values_and_close_for_many(app, fold):
    for count in range(1, 201):
        app.span("few", 1000 + count)
    dice = random.Random(1)
    counts = [dice.randrange(10**4, 10**7) for _ in range(3000)]
    for count in counts:
        app.span("many", count)
    rows = by_name(fold())
    assert (rows["few"]["median"][FAULTS], rows["few"]["p99"][FAULTS]) == (1100, 1198)
    assert rows["many"]["median"][FAULTS] == pytest.approx(sorted(counts)[1499], rel=0.008)
    assert rows["many"]["p99"][FAULTS] == pytest.approx(sorted(counts)[2969], rel=0.008)
    assert rows["many"]["total"][FAULTS] == sum(counts)


def test_only_the_spans_across_a_loss_are_inexact(app, fold):
    app.span("before", 1)
    app.task(1)
    asleep = app.begin("asleep")
    app.task(0)
    outer = app.begin("outer")
    inner = app.begin("inner")
    app.lose(9)
    app.end(inner)
    app.end(outer)
    app.task(1)
    app.end(asleep)
    app.span("after", 1)
    summary = fold()
    flagged = {name for name, row in by_name(summary).items() if row["inexact"].get(FAULTS) == ["lost"]}
    assert flagged == {"outer", "inner", "asleep"}
    assert summary.lost == 9
    assert "9 events were lost" in summary.notes[0]


def test_a_counter_that_was_not_read_is_null_and_never_zero(app, fold):
    partly = app.begin("partly")
    app.span("good", 5)
    app.is_unread = True
    app.span("blind", 40)
    app.is_unread = False
    app.end(partly)
    app.span("good", 5)
    rows = by_name(fold())
    assert (rows["blind"]["total"][FAULTS], rows["blind"]["median"][FAULTS]) == (None, None)
    assert rows["blind"]["inexact"] == rows["partly"]["inexact"] == {FAULTS: ["unread"]}
    assert (rows["good"]["total"][FAULTS], rows["good"]["inexact"]) == (10, {})
    assert rows["blind"]["time"]["total"] == 400


def test_a_span_with_one_end_missing_is_never_exact(app, fold):
    app.end(12345)
    app.begin("killed")
    app.span("done", 8)
    summary = fold()
    assert by_name(summary)["killed"]["inexact"][FAULTS] == ["unfinished"]
    assert by_name(summary)["killed"]["median"][FAULTS] is None
    assert by_name(summary)["done"]["inexact"] == {}
    assert "began before the trace" in summary.notes[0]


def test_a_context_groups_the_spans_of_a_request_into_one_call(app, fold):
    for route, count in [("/a", 10), ("/b", 200), ("/a", 30)]:
        app.context = {"app_web_route": route}
        request = app.begin("request")
        app.span("query", count)
        app.emit("web:served")
        app.end(request)
    assert sums(fold(" $App.web:route ")) == {"/a": (2, 40, 40), "/b": (1, 200, 200)}


def test_a_span_without_the_field_is_part_of_the_one_around_it(app, fold):
    app.span("outside", 999)
    request = app.begin("request", user=-7)
    app.span("query", 12)
    app.end(request)
    assert sums(fold("user")) == {"-7": (1, 12, 12)}


def test_a_tracepoint_has_the_counts_since_the_event_before_it(app, fold):
    app.emit("app:start")
    for load, count in [(0.5, 3), (2.0, 40), (0.5, 4)]:
        app.work(count)
        app.emit("app:done", load=load)
    assert sums(fold("load")) == {"0.5": (2, 7, 7), "2.0": (1, 40, 40)}


def test_an_event_with_a_known_name_and_other_fields_is_plain(app, fold):
    app.emit("span:begin", span_name=1, span_id="x", tid=2.0)
    assert [(row.kind, row.name) for row in fold().rows] == [("event", "span:begin")]


def test_two_channels_do_not_count_the_same_work_twice(tmp_path):
    for name, counters in [("a", ["page-faults"]), ("b", ["page-faults", "cycles"])]:
        app = Process(counters=counters)
        app.span("work", 50)
        app.save(tmp_path / name)
    summary = summarize(str(tmp_path))
    assert sums(summary) == {"work": (1, 50, 50)}
    assert by_name(summary)["work"]["total"]["perf_thread_cycles"] == 100
    assert [row.cells[FAULTS].total for row in summary.threads] == [50]


def test_processes_add_up_and_a_counter_that_one_lacks_is_partial(tmp_path):
    for pid, counters in [(1, ["page-faults"]), (2, ["page-faults", "cycles"])]:
        app = Process(pid, counters)
        app.span("work", 50)
        app.save(tmp_path / str(pid))
    summary = summarize(str(tmp_path))
    assert sums(summary) == {"work": (2, 100, 100)}
    assert by_name(summary)["work"]["inexact"] == {"perf_thread_cycles": ["partial"]}
    assert sums(summarize(str(tmp_path), "process")) == {"app (1)": (2, 50, 50), "app (2)": (2, 50, 50)}


def test_a_tree_past_its_depth_keeps_every_count_and_can_be_pickled(app, fold):
    for _ in range(400):
        app.python("call", "f")
        app.work(1)
    for _ in range(400):
        app.python("return")
    summary = pickle.loads(pickle.dumps(fold(tree=True)))
    assert sum(node.own.get(FAULTS, 0) for _, node in summary.tree.walk()) == 400
    assert max(len(path) for path, _ in summary.tree.walk()) == 256
    assert "call tree ends" in summary.notes[0]


def test_the_timeline_puts_counts_where_they_happened(app, fold):
    app.span("early", 100)
    app.now += 1_000_000
    app.span("late", 900)
    [timeline] = fold(buckets=16).timelines
    assert intervals(timeline, RATES, FAULTS) == [
        ("app (100)", 0, 1000, 2000, 100),
        ("app (100)", 0, 1_002_000, 1_011_000, 900),
    ]


STEPS = st.tuples(st.sampled_from(["begin", "end", "work", "task", "thread"]), st.integers(0, 3))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(st.lists(STEPS, min_size=10, max_size=80))
def test_any_interleaving_gives_the_sums_of_charging_each_count_by_itself(tmp_path_factory, steps):
    app, stacks, tasks, expected = Process(), {}, {}, {}
    for step, number in [("begin", 0), *steps]:
        task = tasks.get(app.tid, 0)
        stack = stacks.setdefault((app.tid, task), [])
        if step == "begin":
            stack.append((f"s{number}", app.begin(f"s{number}")))
            expected.setdefault(f"s{number}", [0, 0, 0])[0] += 1
        elif step == "end" and stack:
            app.end(stack.pop(-1 - number % len(stack))[1])
        elif step == "task":
            tasks[app.tid] = number and app.tid * 10 + number
            app.task(tasks[app.tid])
        elif step == "thread":
            app.tid = 100 + number % 2
        elif step == "work":
            app.work(number)
            app.emit("app:tick")
            names = [name for name, _ in (stacks.get((app.tid, 0), []) if task else []) + stack]
            for name in set(names):
                expected[name][1] += number
            if names:
                expected[names[-1]][2] += number
    found = sums(summarize(str(app.save(tmp_path_factory.mktemp("fold") / "trace"))))
    assert {name: [n or 0 for n in numbers] for name, numbers in found.items()} == expected
