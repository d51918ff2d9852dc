"""The C fold under ASan and UBSan."""

import pytest
from reader import fuzzing

from support import python, run

ROUNDS = 30


@pytest.mark.needs("gcc")
def test_events_in_any_order_cause_no_sanitizer_error_and_the_sums_agree(tmp_path):
    fuzzing.build("fold", tmp_path)
    source = f"""
        from reader import fuzzing
        fuzzing.load("fold", {str(tmp_path)!r})
        from analysis import disorder
        disorder.main({str(tmp_path)!r}, {ROUNDS})
    """
    done = run(*python(source), env=fuzzing.environment(), timeout=600)
    assert len(done.stdout.splitlines()) == 3 * ROUNDS
