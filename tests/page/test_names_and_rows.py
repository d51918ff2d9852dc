"""The page shows a function's own name, takes a click on any cell, and draws samples at their times."""

import pytest
from analysis.synthetic import Machine, Process
from names.test_answers import save

from pmutrace.reporting.columns import _shortened
from pmutrace.symbols.frame import Frame

ARGUMENTS = ", ".join(["std::map<std::basic_string<char, std::char_traits<char> >, long>"] * 8)
PARSER = f"nlohmann::json_abi_v3_11_2::detail::parser<{ARGUMENTS}>"
PARSE, INTERNAL = f"{PARSER}::parse", f"{PARSER}::sax_parse_internal<{ARGUMENTS}>"


def sampled(folder, samples):
    """`samples` has the time and the thread of each. All are in INTERNAL, which PARSE called."""
    kernel = Machine()
    start = kernel.now
    for time, tid in sorted(samples):
        kernel.now = start + time
        kernel.emit(0, "cycles", ip=0x2000, pid=10, tid=tid, period=10, callchain=[0x2000, 0x1000])
    frames = {(10, 0x1000): Frame(PARSE), (10, 0xFFF): Frame(PARSE), (10, 0x2000): Frame(INTERNAL)}
    return save(kernel, folder, frames)


@pytest.mark.parametrize("command", ["report", "diff"])
def test_a_long_name_keeps_the_functions_own_name(browser, show, tmp_path, command):
    trace = sampled(tmp_path / "t", [(0, 10), (100, 10)])
    show(*[trace] * (2 if command == "diff" else 1), command=command)
    frames = [text.split("  ")[0] for text in browser.texts(".frame")[1:]]
    assert frames == [_shortened(name, 80) for name in (PARSE, INTERNAL)]
    assert {row[0].rpartition("::")[2] for row in browser.rows()} == {"parse", "sax_parse_internal<...>"}
    is_cut = "(each) => each.scrollWidth > each.clientWidth"
    assert not browser.run(f"return [...document.querySelectorAll('#table td, #table .link')].some({is_cut})")
    assert browser.point(".frame", frames[1])[0] == INTERNAL
    browser.type("#table-search", "internal<std::map")
    assert len(browser.rows()) == 1


def test_a_click_on_any_cell_chooses_the_row(browser, show, tmp_path):
    app = Process()
    app.span("request", 10)
    show(app.save(tmp_path / "t"))
    browser.click("#table td:nth-child(2)")
    assert browser.texts("#details-name") == ["request"]
    browser.click("#slowest td:last-child")
    assert browser.texts("#slice span")[0] == "request"
    browser.click("#table td button")
    assert browser.texts("#details-name") == []


def test_a_thread_with_few_samples_has_a_rate_only_near_them(browser, show, tmp_path):
    busy = [(time, 10) for time in range(0, 100_001, 1000)]
    show(sampled(tmp_path / "t", [*busy, (82_500, 11), (92_500, 11)]))
    rates = [browser.point(".lane:nth-child(2) canvas", across=x, down=5)[1] for x in (0.6, 0.825, 0.875)]
    assert rates == ["cycles: 0 per second", "cycles: 2,000,000 per second", "cycles: 0 per second"]
