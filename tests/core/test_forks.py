"""Children of fork, and of a bare clone() that runs no fork handler."""

import itertools

import pytest
from core.driving import contexts


@pytest.mark.parametrize(("first", "second"), list(itertools.product(["fork", "clone"], repeat=2)))
@pytest.mark.parametrize("child_writes_first", [True, False])
def test_each_process_writes_under_its_own_ids(post, launch, first, second, child_writes_first):
    run, driver, pids = post(contexts=contexts("vpid", "vtid", "perf:thread:page-faults")), launch(), []

    def emit(pid):
        driver.emit(200)
        pids.extend([pid] * 200)

    emit(driver.process.pid)
    with driver.child(first) as child:
        if child_writes_first:
            emit(child)
        with driver.child(second) as grandchild:
            emit(grandchild)
        emit(child)
        assert driver("harm") == ""
    emit(driver.process.pid)
    assert run.stop() == (len(pids), 0, ())
    assert run.values() == list(range(len(pids)))
    assert run.values("vpid") == run.values("vtid") == pids
    run.check_packets()


@pytest.mark.parametrize("how", ["fork", "clone"])
def test_a_child_counts_its_own_page_faults(post, launch, how):
    run, driver = post(contexts=contexts("perf:thread:page-faults")), launch("plain")
    driver.emit(3)
    with driver.child(how):
        driver("touch", 0, 1)
        driver("touch", 0, 500)
    run.stop()
    before, after = run.values("perf_thread_page_faults")[-2:]
    assert after - before == 500
