"""Log records and garbage collections."""

import sys

import pytest

from pmutrace.control.settings import Rule

import support

LOGGING = """
    logging.getLogger("early").warning("to the last resort")
    logging.basicConfig(level=logging.INFO, format="%(funcName)s:%(lineno)d %(message)s")
    def serve():
        logging.getLogger("web.access").info("got %d", 7)
        logging.getLogger("web.access").debug("below the level")
        logging.getLogger("db").error("failed")
    serve()
"""


def test_records_are_events_and_the_program_logs_what_it_did_before(record, script):
    trace = record(LOGGING, "--logging", prelude="import logging")
    fields = ("logger_name", "msg", "int_loglevel", "funcName", "lineno", "threadName")
    assert [tuple(event[field] for field in fields) for event in trace.events("lttng_python:event")] == [
        ("early", "to the last resort", 30, "<module>", 2, "MainThread"),
        ("web.access", "got 7", 20, "serve", 5, "MainThread"),
        ("db", "failed", 40, "serve", 7, "MainThread"),
    ]
    assert trace.stderr.startswith(
        support.run(sys.executable, script(LOGGING, prelude="import logging")).stderr
    )


@pytest.mark.parametrize("imports", ["import pmutrace, logging", "import logging, pmutrace"])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (Rule("web.*", "logging"), ["got 7"]),
        (Rule("*", "logging", levels=(30, 50), exclude=("early",)), ["failed"]),
        (Rule("*", "logging", filter='msg == "*resort"'), ["to the last resort"]),
    ],
)
def test_a_session_chooses_the_records_of_a_program_that_only_imports_pmutrace(
    post, script, imports, rule, expected
):
    run = post(rules=[rule])
    support.run(sys.executable, script(LOGGING, prelude=imports))
    assert run.stop().written == 1
    assert run.values("msg") == expected


def test_a_record_that_cannot_be_formatted_is_lost_and_raises_nothing(record):
    trace = record("import logging; logging.getLogger().error('%d', 'text'); tick(1)", "--logging")
    assert (trace.written, trace.lost) == (1, 1)
    assert "Logging error" in trace.stderr and "logs.py" not in trace.stderr


COLLECTING = """
    import gc, logging
    gc.collect(); gc.disable(); tick(0)
    for _ in range(25):
        cycle = []
        cycle.append(cycle)
    del cycle
    gc.collect(1)
    logging.warning("not asked for")
    os._exit(0)
"""


def test_collections_are_events(record):
    *_, mark, begin, end = record(COLLECTING, "--gc").events()
    assert (mark.name, begin.name, end.name) == ("test:tick", "python:gc_begin", "python:gc_end")
    assert (begin["generation"], end["generation"]) == (1, 1)
    assert end["collected"] >= 25


def test_log_records_and_collections_are_not_recorded_by_default(record):
    assert record(COLLECTING).written == 1
