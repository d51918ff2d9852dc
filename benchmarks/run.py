"""Print one table of ratios. Arguments choose benchmarks: `run.py user` runs bench_user.py alone.

Each bench_NAME.py has `rows(scratch: Path) -> Iterator[Row]`.
"""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from pathlib import Path

from harness import Row, Unavailable


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def verdict(row: Row, bound: float | None) -> str:
    if bound is None:
        return ""
    if row.ours < 0 or row.peer < 0:
        return "**unknown**: the noise is larger than the difference"
    met = row.ours >= bound * row.peer if row.higher_is_better else row.ours <= bound * row.peer
    return f"{'≥' if row.higher_is_better else '≤'} {bound:g} {'met' if met else '**missed**'}"


def line(row: Row) -> str:
    ratio = f"{figure(row.ours / row.peer)}×" if row.peer else ""  # noqa: RUF001
    cells = [row.work, row.peer_name, f"{figure(row.ours)} {row.unit}", f"{figure(row.peer)} {row.unit}"]
    return f"| {' | '.join([*cells, ratio, verdict(row, row.target), verdict(row, row.aim)])} |"


def main(chosen: list[str]) -> None:
    known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
    if unknown := set(chosen) - set(known):
        sys.exit(f"unknown benchmark {unknown.pop()!r}: choose from {', '.join(known)}")
    print("| Work | Peer | Ours | Peer's | Ratio | Target | Aim |\n|---|---|--:|--:|--:|---|---|")
    for name in chosen or known:
        with tempfile.TemporaryDirectory(prefix="pmutrace-bench-") as scratch:
            os.environ["PMUTRACE_HOME"] = os.path.join(scratch, "home")
            try:
                for row in importlib.import_module(f"bench_{name}").rows(Path(scratch)):
                    print(line(row), flush=True)
            except Unavailable as reason:
                print(f"| {name}: not measured, {reason} | | | | | | |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
