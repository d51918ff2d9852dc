"""What the driver does while its system calls fail. Between them, the scenarios reach every call of the core.

Each gets a driver that has not started the core, and a run that has been posted.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

from core.driving import PAGE, contexts

from pmutrace.control import board, home
from pmutrace.control.settings import Rule

import support


class Scenario(NamedTuple):
    act: Callable
    settings: dict
    prefix: tuple = ()  # Of the driver's command.


def write(driver, run):
    driver("start")
    driver.emit(12, PAGE // 3)
    driver.emit_kind("test:short")
    driver.emit_kind("test:" + "x" * 5 * PAGE)
    driver.emit_kind("test:later")
    driver("end_tick")
    driver.emit(12, PAGE // 3)


def live_like_a_daemon(driver, run):
    driver("start")
    driver.emit(2)
    with driver.child():
        driver.emit(2)
        driver("reuse_descriptors", 1000)
        driver.emit(3, PAGE)
        driver.emit_kind("test:short")
        driver("reuse_descriptors", 40)
        driver("lower_hard_limit")
        driver.emit(3, 4 * PAGE)
        driver.check_harm()
    driver.emit(2, PAGE)


def follow_changes(driver, run):
    driver("start")
    driver.emit(2)
    os.unlink(board.page_path(home.private()))
    run.change(run.run.channels[0]._replace(rules=(Rule("test:*", filter="n >= 0"),)))
    driver("end_tick")
    driver.emit(2, PAGE)
    # A process that has not joined by now could never learn of a run whose plan is gone.
    driver("pause_faults", 1)
    driver("end_tick")
    driver.emit()
    driver("pause_faults", 0)
    board.withdraw(home.private(), run.run.token)
    board.announce(home.private())
    driver.emit(2)
    run.change(*run.run.channels)


def write_from_a_thread(driver, run):
    driver("start")
    driver("emit_in_thread", driver.emitted)
    driver.disturbed.add(driver.emitted)
    driver.emitted += 1
    driver.emit(2)


def leave_rings(driver, run):
    driver("start")
    for _ in range(35):
        with driver.child():
            driver.emit()
    driver.emit(10, PAGE // 3)


def be_another_user(driver, run):
    driver("become", support.NOBODY)
    driver("start")
    driver.emit(4, PAGE // 3)


def meet_an_unreadable_page(driver, run):
    page = board.page_path(home.public())
    os.chmod(page, 0o600)
    try:
        be_another_user(driver, run)
    finally:
        os.chmod(page, 0o644)


def write_a_little(driver, run):
    driver("start")
    driver.emit(4, PAGE // 3)


_COUNTERS = contexts("perf:thread:page-faults", "perf:thread:task-clock", "perf:thread:context-switches")

SCENARIOS = {
    "write": Scenario(write, {"tracefile_size": 4 * PAGE, "contexts": contexts("vuid", "pid_ns")}),
    "counters": Scenario(live_like_a_daemon, {"contexts": _COUNTERS}),
    "changes": Scenario(follow_changes, {}),
    "thread": Scenario(write_from_a_thread, {"contexts": _COUNTERS}),
    "rings": Scenario(leave_rings, {"overwrite": True, "buffer_size": 16 * PAGE}),
    "other user": Scenario(be_another_user, {}),
    "unreadable page": Scenario(meet_an_unreadable_page, {}),
    "time namespace": Scenario(write_a_little, {}, ("unshare", "-T", "--monotonic=1000", "-f")),
}
