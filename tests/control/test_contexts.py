import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmutrace
from pmutrace.control import contexts


@pytest.mark.parametrize(
    ("text", "field", "source"),
    [
        ("perf:cpu:raw:r0013c:x86unhalted", "perf_cpu_raw_r0013c_x86unhalted", "r0013c"),
        ("perf:thread:raw:rffffffffffffffff:x", "perf_thread_raw_rffffffffffffffff_x", "rffffffffffffffff"),
        ("perf:branch-misses", "perf_branch_misses", "branch-misses"),
        ("perf:cpu:msr/tsc/", "perf_cpu_msr_tsc", "msr/tsc/"),
        ("perf:cpu:cycles:u", "perf_cpu_cycles_u", "cycles:u"),
        ("perf:cpu:cpu/event=0x3c,name=busy/", "perf_cpu_busy", "cpu/event=0x3c,name=busy/"),
        (" PERF:Thread:cs\r\n", "perf_thread_cs", "cs"),
        ("Callstack-User", "callstack_user", "callstack-user"),
        ("$app.web:route", "_app_web_route", "web:route"),
    ],
)
def test_a_contexts_field_follows_its_text(text, field, source):
    context, _ = contexts.read(text)
    assert (context.field, context.source) == (field, source)


def test_a_raw_context_is_type_4_with_its_mask_as_config():
    [event] = pmutrace.resolve(contexts.parse("perf:cpu:raw:r0013c:x86unhalted", "kernel").source)
    assert (event.type, event.config) == (4, 0x13C)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("perf:cpu:raw:13c:x", "is not 'r' and hexadecimal"),
        ("perf:cpu:raw:r13g:x", "is not 'r' and hexadecimal"),
        ("perf:cpu:raw:r13c:x:y", "too many ':'"),
        ("perf:thread:raw:r13c", "perf:thread:raw:rNNN:NAME"),
        ("perf:cpu:raw", "too few parts"),
        ("perf:cpu:raw:r10000000000000000:x", "64 bits"),
        ("perf:cpu", "names no counter"),
        ("vtid,vpid", "its own -t"),
        ("$app.web", "PROVIDER:NAME"),
    ],
)
def test_each_malformed_context_has_its_own_error(text, message):
    with pytest.raises(pmutrace.Error, match=message):
        contexts.read(text)


@given(st.sampled_from(["", "perf:", "perf:cpu:raw:", "$app."]), st.text("r0x:/,=name' é\0"))
def test_any_text_gives_a_plain_field_or_an_error(prefix, rest):
    try:
        context, _ = contexts.read(prefix + rest)
    except pmutrace.Error:
        return
    assert context.field.isascii()
    assert context.field.isidentifier()
