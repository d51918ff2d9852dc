"""The rules of native/, which no compiler checks."""

import graphlib
import os
import re
from pathlib import Path

import pytest

NATIVE = Path(__file__).resolve().parents[1] / "native"
CORE = NATIVE / "core"
COMPAT = NATIVE / "python" / "compat.h"
INCLUDE_PATH = (NATIVE / "include", CORE, NATIVE / "python")
SOURCES = sorted(NATIVE.rglob("*.[ch]"))

COMMENT_OR_STRING = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL)
PYTHON_HEADER = re.compile(r"(Python|structmember|frameobject|pythread)\.h|(cpython|internal)/.*|pycore_.*")
INTERNAL = re.compile(
    r"""
      \b(?: _Py\w+ | _PY\w+ | PyUnstable_\w+ | Py_BUILD_CORE\w* )
    | \b(?: PY_VERSION_HEX | PY_M(?:AJ|IN)OR_VERSION | PY_MICRO_VERSION | Py_Version )\b
    | \b(?: ob_(?:digit|refcnt|type|size|item|sval|fval) | long_value | lv_tag )\b
    | (?: -> | \. ) \s* (?: co | ma | dk | me | gi | cr | ag ) _\w+
    | (?: -> | \. ) \s* f_(?: back | frame | code | lineno | lasti | trace | globals | locals ) \b
    | (?: -> | \. ) \s* (?: c_(?:profile|trace)\w+ | cframe | current_frame | context_ver | curexc_\w+ )
    | (?: -> | \. ) \s* (?: current_exception | \w*recursion_(?:remaining|limit|headroom) )
    | (?: \b\w*tstate | \bPyThreadState_(?:Get|GET)\w*\(\) ) \s* -> \s* (?!interp\b) \w+
    """,
    re.VERBOSE,
)


def includes(source):
    """Each name that a file includes, with our file of that name, or None for one of the system."""
    for opening, name in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', source.read_text(), re.MULTILINE):
        folders = (source.parent, *INCLUDE_PATH) if opening == '"' else INCLUDE_PATH
        found = [Path(os.path.normpath(folder / name)) for folder in folders if (folder / name).exists()]
        yield name, found[0] if found else None


def internals(text):
    code = COMMENT_OR_STRING.sub(" ", text)
    found = INTERNAL.findall(code)
    for name in set(re.findall(r"\bPyThreadState\s*\*\s*(\w+)", code)):
        found += re.findall(rf"(?<![\w>.]){name}->(?!interp\b)\w+", code)
    return found


@pytest.mark.parametrize(
    "group_of", [lambda path: path.with_suffix(""), lambda path: path.parent], ids=["modules", "folders"]
)
def test_includes_form_no_circle(group_of):
    """A module is a source file together with the header of the same name."""
    needs = {}
    for source in SOURCES:
        others = {group_of(header) for _, header in includes(source) if header} - {group_of(source)}
        needs.setdefault(group_of(source), set()).update(others)
    assert any(needs.values())
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" includes ".join(str(path.relative_to(NATIVE)) for path in reversed(error.args[1])))


def test_the_core_includes_only_itself_and_the_system():
    included = [(source, *each) for source in SOURCES if CORE in source.parents for each in includes(source)]
    assert included
    outside = [
        f"{source.relative_to(NATIVE)}: {name}"
        for source, name, header in included
        if (CORE not in header.parents if header else PYTHON_HEADER.fullmatch(name) or "python" in name)
    ]
    assert outside == []


def test_only_compat_h_knows_the_internals_of_cpython():
    found = {
        str(source.relative_to(NATIVE)): internals(source.read_text())
        for source in SOURCES
        if source != COMPAT
    }
    assert found
    assert {name: uses for name, uses in found.items() if uses} == {}


@pytest.mark.parametrize(
    "code",
    [
        "_PyCFunction_CAST(f)",
        "#if PY_VERSION_HEX < 0x030C0000",
        "number->ob_digit[0]",
        "code->co_name",
        "dict->ma_used",
        "tstate->tracing",
        "PyThreadState_Get()->dict",
        "PyThreadState *state = f(); state->tracing++;",
    ],
)
def test_an_internal_is_noticed_in_code_but_not_in_a_comment(code):
    assert internals(code)
    assert not internals(f"/* {code} */")
