"""Fixtures that build the driver, start it, and post runs for it."""

import contextlib
import functools

import pytest
from core import driving

import support


@pytest.fixture(scope="session")
def built(tmp_path_factory, pytestconfig):
    """A function that gives the command for one build of the driver: "plain", "address" or "thread"."""
    if reason := support.lacking("gcc"):
        support.missing(reason)
    folder = tmp_path_factory.mktemp("drivers")
    objects = pytestconfig.cache.mkdir("core-objects") if hasattr(pytestconfig, "cache") else folder
    return functools.cache(functools.partial(driving.build, folder=folder, objects=objects))


@pytest.fixture
def launch(built):
    with contextlib.ExitStack() as stack:

        def start(kind="address"):
            driver = stack.enter_context(contextlib.closing(driving.Driver(built(kind))))
            driver("start")
            return driver

        yield start


@pytest.fixture
def post(tmp_path):
    """Start a run of these channels, or else of one channel with these settings."""
    started = []

    def start(*channels, **settings):
        started.append(
            driving.Posted(tmp_path / f"run{len(started)}", channels or [driving.channel(**settings)])
        )
        return started[-1]

    yield start
    for each in started:
        each.recorder.close()
