"""An operator that is a template is named without its return type, so that a glob such as std::* finds it."""

import pytest

from pmutrace.symbols.demangling import demangle


@pytest.mark.needs("c++")
@pytest.mark.parametrize(
    ("code", "sign"), [("eq", "=="), ("mi", "-"), ("lt", "< "), ("ls", "<< "), ("gt", ">")]
)
def test_template_arguments_are_not_part_of_the_operator(code, sign):
    assert demangle(f"_ZSt{code}IiEbT_") == f"std::operator{sign}<int>"
