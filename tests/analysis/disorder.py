"""Make traces whose events come in no sensible order, and check that their sums still agree."""

import random
from pathlib import Path

from analysis import synthetic

from pmutrace.analysis.summary import summarize
from pmutrace.analysis.timeline import RATES


def process(rng):
    app, spans = synthetic.Process(), [0]
    moves = [
        lambda: spans.append(app.begin(rng.choice(["a", "b", ""]), n=rng.randrange(3))),
        lambda: app.emit("span:begin", span_name="again", span_id=rng.choice(spans), tid=app.tid),
        lambda: app.end(rng.choice(spans[-4:])),
        lambda: app.python(rng.choice(["call", "resume"]), rng.choice("fgh")),
        lambda: app.python(rng.choice(["return", "yield"])),
        lambda: app.task(rng.randrange(4)),
        lambda: app.work(rng.randrange(10 ** rng.randrange(1, 9))),
        lambda: setattr(app, "tid", 100 + rng.randrange(3)),
        lambda: setattr(app, "is_unread", rng.random() < 0.2),
        app.lose,
    ]
    app.begin("first", n=0)
    return app, moves


def machine(rng):
    kernel = synthetic.Machine(scope=rng.choice(["tasks", "machine"]))

    def some():
        return rng.randrange(-1, 4)

    def syscall():
        return f"syscall_{rng.choice(['entry', 'exit'])}_{rng.choice('rw')}"

    moves = [
        lambda: kernel.switch(rng.randrange(2), some(), some(), rng.choice([0, 1, 2, 16])),
        lambda: kernel.emit(rng.randrange(2), syscall(), n=some()),
        lambda: kernel.emit(rng.randrange(2), "sched_waking", tid=some()),
        lambda: kernel.emit(0, "sched_process_fork", child_comm="c" * 99, child_tid=some(), child_pid=some()),
        lambda: kernel.describe(some(), some()),
        lambda: kernel.work(rng.randrange(2), rng.randrange(10 ** rng.randrange(1, 9))),
        lambda: setattr(kernel, "context", rng.choice([{}, {"tid": some()}])),
        lambda: kernel.lose(stream=rng.randrange(2)),
    ]
    kernel.emit(0, "first", n=0)
    return kernel, moves


def check(summary, is_all_in_scope):
    [counter] = summary.counters
    cells = [row.cells[counter] for row in summary.rows]
    assert all((cell.own or 0) <= (cell.total or 0) for cell in cells)
    counted = sum(row.cells[counter].total or 0 for row in summary.threads if row.tid != 0)
    if is_all_in_scope:
        found = [
            each for timeline in summary.timelines for each in synthetic.intervals(timeline, RATES, counter)
        ]
        assert sum(amount for lane, *_, amount in found if not lane.startswith("CPU")) == counted
    if any(row.kind in ("span", "function", "syscall") for row in summary.rows):
        in_tree = sum(node.own.get(counter, 0) for _, node in summary.tree.walk())
        assert in_tree == sum(cell.own or 0 for cell in cells)


def main(scratch, rounds):
    for seed in range(rounds):
        rng = random.Random(seed)
        writer, moves = (process, machine)[seed % 2](rng)
        for move in rng.choices(moves, [rng.random() ** 2 for _ in moves], k=400 if seed > 1 else 20_000):
            move()
        folder = str(writer.save(Path(scratch, str(seed))))
        for by in ("name", "n", "cpu"):
            print(seed, by)
            check(
                summarize(folder, by, tree=True, buckets=rng.choice([4, 9, 100])),
                writer.env.get("scope") != "tasks",
            )
