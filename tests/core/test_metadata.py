"""The metadata that the core writes, against the Python writer and against babeltrace2."""

import re

import pytest
from core.driving import CORE, IS_PROOF, PAGE, contexts

from pmutrace import open_trace
from pmutrace.trace import model, vocabulary
from pmutrace.trace.ctf1 import metadata

import support

TYPES = {"?": model.U8, "i": model.S32, "I": model.U32, "q": model.S64, "Q": model.U64}
TYPES |= {"d": model.Double(), "s": model.String()}


def text_of(run):
    (path,) = run.path.glob("ust/*/channel0-*/metadata")
    return path.read_text()


@pytest.mark.parametrize("name", ["test:all", 'odd:"\\\x01\x7f é€😀'])
def test_an_event_is_declared_as_python_declares_it(post, launch, name):
    run, driver = post(), launch()
    codes = {f"field{at}": code for at, code in enumerate(TYPES)}
    driver.emit_kind(name, **codes, blob="y")
    run.stop()
    fields = [
        model.Field("n", model.S64),
        *(model.Field(field, TYPES[code]) for field, code in codes.items()),
    ]
    fields += [
        model.Field("_blob_length", model.U32),
        model.Field("blob", model.Sequence(model.U8, "_blob_length")),
    ]
    text = text_of(run)
    number = int(re.search(re.escape(metadata.quote(name)) + r";\n\tid = (\d+)", text)[1])
    assert metadata.render_event(model.EventClass(number, name, tuple(fields))) in text
    assert [event.name for event in run.events()] == [name]


def test_the_header_is_what_python_would_write(post, launch):
    run, driver = post(contexts=contexts("perf:thread:page-faults")), launch()
    driver.emit()
    run.stop()
    text, (context,) = text_of(run), run.run.channels[0].contexts
    source = re.search(r'counter_0_source = "(.*)"', text)[1]
    counter = model.Counter(context.field, context.source, "thread", source, "_user_only = 1" in text)
    counter = counter._replace(identity="page-faults")
    planned = (("trace_name", "test"), ("counter_0_identity", "page-faults"))
    env = (*planned, ("procname", "address"), ("vpid", driver.process.pid))
    layout = model.Layout(
        "user", model.PACKET_CONTEXT, (model.Field(context.field, model.U64),), (), (counter,), env
    )
    assert text.startswith(metadata.render(layout, run.run.clock))


@pytest.mark.needs("babeltrace2")
def test_declarations_of_about_a_page_and_more_are_read(post, launch):
    run, driver = post(), launch()
    names = [f"long:*/{'x' * size}" for size in (*range(PAGE - 200, PAGE - 100, 3), 3 * PAGE)]
    for name in names:
        driver.emit_kind(name, text="s")
    assert run.stop() == (len(names), 0, ())
    assert [event.name for event in run.events()] == names
    assert len(support.babeltrace(run.path)) == len(names)


@pytest.mark.needs("babeltrace2")
def test_fields_whose_names_clash_in_babeltrace_are_read(post, launch):
    run, driver = post(), launch()
    driver.emit_kind("test:clash", _id="q", id="s", blob="y", blob_length="q", Bool="?", struct="d")
    run.stop()
    assert (run.values("_id"), run.values("id")) == ([0], ["abc"])
    assert len(support.babeltrace(run.path)) == 1


@pytest.mark.proof
@pytest.mark.parametrize(
    ("count", "fields", "length"), [(300, 60, 1000), (8000, 60, 2), (70000, 1, 1)][: 1 + 2 * IS_PROOF]
)
def test_kinds_past_the_readers_limits_are_counted_as_lost(post, launch, count, fields, length):
    run, driver = post(), launch("plain")
    driver.emit()
    driver("kinds", count, "q" * fields, *(f"f{at}".ljust(length, "x") for at in range(fields)))
    driver.emit()
    tally = run.stop()
    assert "more kinds of event than one trace can declare" in tally.notes[0]
    assert tally.written + tally.lost == count + 2
    trace = open_trace(run.path)
    names = [event.name for event in trace.events()]
    assert (len(names), trace.lost_events, names[-1]) == (tally.written, tally.lost, "test:tick")


def test_the_binding_names_events_as_the_vocabulary_does():
    in_c = re.findall(r'^#define \w+ "(\w+:\w+)"$', (CORE.parent / "python" / "agent.h").read_text(), re.M)
    for source in (CORE.parent / "preload").glob("*.c"):
        in_c += re.findall(r'"(\w+:\w+)"', source.read_text())
    assert set(in_c) == {value for name, value in vars(vocabulary).items() if name.isupper() and ":" in value}
