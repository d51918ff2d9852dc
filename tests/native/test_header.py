"""Spans from pmutrace.h."""

import pytest
from native.building import build, record

from support import pmutrace, run, view

pytestmark = pytest.mark.needs("cc", "c++")


def build_spans(folder, *flags, compiler="cc"):
    include = pmutrace("config", "--cflags").stdout.split()
    strict = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
    return build("spans.c", folder / "spans", *include, *strict, *flags, compiler=compiler)


@pytest.mark.parametrize(
    ("compiler", "flags"), [("cc", ["-std=gnu89"]), ("cc", ["-fno-pie", "-no-pie"]), ("c++", [])]
)
def test_spans_nest_and_count_their_faults(tmp_path, compiler, flags):
    program = build_spans(tmp_path, *flags, compiler=compiler)
    assert run(program).stdout == "done\n"
    record(tmp_path / "t", "--native", "-t", "perf:thread:page-faults", program)
    events = view(tmp_path / "t")
    thrown = ["thrown", "thrown"] if compiler == "c++" else []
    assert [event["fields"]["span_name"] for event in events] == ["outer", "touch", "touch", *thrown, "outer"]
    before, after = (event["context"]["perf_thread_page_faults"] for event in events[1:3])
    assert after - before == pytest.approx(100, abs=5)
    assert "touch" in pmutrace("report", tmp_path / "t").stdout


def test_deep_spans_with_names_from_one_buffer_end_in_order(tmp_path):
    record(tmp_path / "t", "--native", "-t", "vtid", build_spans(tmp_path), "deep")
    begun, ended = ([each["fields"] for each in view(tmp_path / "t", f"span:{n}")] for n in ("begin", "end"))
    assert [each["span_name"] for each in begun[2:]] == [f"made up {n}" for n in range(6000)]
    assert begun[2:] == ended[-2:0:-1]
    assert len({each["span_id"] for each in begun}) == 6002


def test_a_static_program_runs_and_is_named(tmp_path):
    done = record(tmp_path / "t", "--native", build_spans(tmp_path, "-static"))
    assert done.stdout == "done\n"
    assert "it is linked statically" in done.stderr
