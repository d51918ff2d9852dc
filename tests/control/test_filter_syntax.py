import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmutrace
from pmutrace.syntax import filter


def shape(node):
    match node:
        case filter.Binary():
            return (shape(node.left), node.operator, shape(node.right))
        case filter.Unary():
            return (node.operator, shape(node.operand))
        case filter.Name():
            return f"{node.scope}.{node.name}" + ("" if node.element is None else f"[{node.element}]")
    return node[0]


@pytest.mark.parametrize(
    ("text", "tree"),
    [
        ("a & 4 == 4", (("field.a", "&", 4), "==", 4)),
        ("a || b && !c", ("field.a", "||", ("field.b", "&&", ("!", "field.c")))),
        ("$ctx.prio < -0x14\r\n", ("ctx.prio", "<", ("-", 20))),
        (r'"x*\*" == $app.web:route', ("app.web:route", "==", ("x", "*"))),
        ("$ctx.perf:cpu:page-faults>1", ("ctx.perf_cpu_page_faults", ">", 1)),
        ("(a[2] >> 010) > 1.5", (("field.a[2]", ">>", 8), ">", 1.5)),
    ],
)
def test_operators_bind_as_in_lttng(text, tree):
    assert shape(filter.parse(text)) == tree


@pytest.mark.parametrize(
    ("text", "column"), [("a = 1", 2), ("a + 1", 2), ("(a", 2), ('a < "x"', 4), ('a == "x', 5), ("", 0)]
)
def test_a_bad_filter_gets_a_caret(text, column):
    with pytest.raises(pmutrace.Error) as caught:
        filter.parse(text)
    assert str(caught.value).splitlines()[2].index("^") == 2 + column


@pytest.mark.parametrize("text", ["(" * 2000, "!" * 2000 + "a", "a||" * 1000 + "a", "a" * 5000])
def test_a_huge_filter_is_refused(text):
    with pytest.raises(pmutrace.Error, match=r"deep|limit"):
        filter.parse(text)


@given(st.text('ab1.$"\\*()[]!=<>&| \n'))
def test_any_text_parses_or_raises_error(text):
    try:
        node = filter.parse(text)
    except pmutrace.Error:
        return
    assert 0 <= node.start < node.end <= len(text)
