"""Plans that are damaged, or of another version."""

import errno
import json
import os
from pathlib import Path

import pytest
from core.driving import IS_PROOF, channel, contexts

from pmutrace._native import tracer
from pmutrace.control import board, home
from pmutrace.control.settings import Calls, Rule


def plan_of(run):
    return Path(home.private(), f"{run.run.token}.run")


def replace_plan(run, plan):
    board.post(home.private(), run.run.token, plan)


@pytest.fixture
def rich_run(post):
    text = '(n & 3) == 1 && !(text == "a*b" || $ctx.vtid < 2.5) || text[1] == -n'
    rules = [
        Rule("test:*", filter=text, exclude=("test:no",), contexts=contexts("vuid")),
        Rule("*", "logging"),
    ]
    first = channel(rules=rules, contexts=contexts("vtid", "perf:thread:page-faults", "$app.a:b"))
    return post(first, channel("second", calls=Calls(("a.*",), ("b",)), overwrite=True))


def test_every_truncation_is_refused(rich_run, launch):
    size = plan_of(rich_run).stat().st_size
    assert launch().numbers("truncations", plan_of(rich_run)) == [errno.EINVAL] * size + [0]


@pytest.mark.proof
def test_a_corrupted_plan_is_refused_or_is_still_a_plan(rich_run, launch):
    outcomes = launch().numbers("corruptions", plan_of(rich_run), 1, 500_000 if IS_PROOF else 10_000)
    assert set(outcomes) == {0, errno.EINVAL, errno.EPROTO}


def test_a_damaged_plan_is_named_in_the_summary(post, launch):
    run = post()
    replace_plan(run, plan_of(run).read_bytes()[:-3])
    launch().emit(3)
    written, lost, (note,) = run.stop()
    assert (written, lost) == (0, 0)
    assert "could not join" in note


def test_a_damaged_change_leaves_the_old_plan_in_force(post, launch):
    run, driver = post(), launch()
    driver.emit()
    run.change(channel(rules=[Rule("other:*")]))
    replace_plan(run, plan_of(run).read_bytes()[:-3])
    driver.emit()
    assert run.stop() == (2, 0, ("a program could not read the changed settings, and kept to the old ones",))


@pytest.mark.parametrize("version", [1, tracer.PLAN_VERSION + 1])
def test_a_plan_of_another_version_is_reported_with_both(post, launch, version):
    run = post()
    plan = plan_of(run).read_bytes()
    if version == 1:
        plan = json.dumps({"version": 1, "token": run.run.token, "output": os.fspath(run.path)}).encode()
    else:
        plan = plan[:8] + version.to_bytes(8, "little") + plan[16:-100]
    replace_plan(run, plan)
    launch().emit(3)
    written, lost, (note,) = run.stop()
    assert (written, lost) == (0, 0)
    assert f"plans of version {tracer.PLAN_VERSION}, and this recording's has version {version} " in note
