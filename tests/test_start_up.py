"""Commands start without `typing`, and the tuples that allow it behave as its own do."""

from __future__ import annotations

import os
import pickle
import typing

from pmutrace import tuples

from support import pmutrace, python


class Point(tuples.NamedTuple):
    x: int
    y: int = 2

    @property
    def total(self):
        return self.x + self.y

    def __str__(self):
        return f"{self.x},{self.y}"


def test_a_named_tuple_has_its_defaults_and_methods_and_survives_pickling():
    class Theirs(typing.NamedTuple):
        x: int
        y: int = 2

    assert (Point._fields, Point._field_defaults) == (Theirs._fields, Theirs._field_defaults)
    point = pickle.loads(pickle.dumps(Point(1)._replace(x=5)))
    assert (type(point), point, point.y, point.total, str(point)) == (Point, Theirs(5), 2, 7, "5,2")


def test_recording_and_reading_do_not_import_typing(tmp_path):
    def imported(*arguments):
        lines = pmutrace(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    program = python("import pmutrace\nwith pmutrace.span('work'): pass")
    modules = imported("record", "-o", tmp_path, "--", *program)
    modules |= imported("report", tmp_path) | imported("view", tmp_path)
    assert {"pmutrace._native.tracer", "pmutrace.trace.reader"} <= modules
    assert "typing" not in modules
