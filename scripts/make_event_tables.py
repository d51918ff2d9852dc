"""Generate the built-in tables of vendor events and metrics from Linux source trees.

apt-get download linux-source-6.12 && dpkg-deb -x linux-source-6.12_*.deb package
tar xf package/usr/src/linux-source-6.12.tar.xz --wildcards '*/tools/perf/pmu-events'
python scripts/make_event_tables.py linux-source-6.12/tools/perf/pmu-events NEWER/tools/perf/pmu-events

A model keeps the definitions of the first tree that has it.
"""

import argparse
import gzip
from collections.abc import Iterator
from pathlib import Path

from pmutrace.events import perfjson, vendor

TABLES = Path(__file__).parents[1] / "src/pmutrace/events/tables"


def index(models: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Each CPU's key and folder. Patterns are expanded, so that a look-up needs no regular expression."""
    for pattern, folder in models:
        if pattern.startswith("0x"):
            yield vendor.cpu_keys(pattern)[0], folder
    x86 = [(pattern, folder) for pattern, folder in models if not pattern.startswith("0x")]

    def first_match(cpuid: str) -> str | None:
        return next((folder for pattern, folder in x86 if perfjson.matches(pattern, cpuid)), None)

    for family in sorted({"-".join(pattern.lower().split("-")[:2]) for pattern, _ in x86}):
        for model in (f"{family}-{number:x}" for number in range(256)):
            keys = [model] if first_match(model) else [f"{model}-{stepping:x}" for stepping in range(16)]
            yield from ((key, folder) for key in keys if (folder := first_match(key)))


def write(path: Path, lines: list[str]) -> None:
    path.write_bytes(gzip.compress("".join(f"{line}\n" for line in lines).encode(), mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="+", help="folders tools/perf/pmu-events, the oldest first")
    parser.add_argument("-o", "--output", type=Path, default=TABLES)
    args = parser.parse_args()
    tables: dict[str, str] = {}  # Each CPU's table.
    folders: dict[str, str] = {}  # Each table's source.
    for source in args.sources:
        perfjson.check(source)
        known = {"-".join(key.split("-")[:3]) for key in tables}
        older = set(folders)
        for key, folder in index(perfjson.models(source)):
            # An older tree's pattern can match CPUs that came later. Zen 5's pattern matches Zen 6.
            if "-".join(key.split("-")[:3]) not in known or Path(folder).name not in older:
                # A new CPU that shares a model's folder with older ones shares their table too.
                tables[key] = Path(folder).name
                folders.setdefault(tables[key], folder)
    for old in args.output.glob("*.tsv.gz"):
        old.unlink()
    lines = [vendor.FORMAT, *(f"{key}\t{table}" for key, table in tables.items())]
    (args.output / "index.tsv").write_text("\n".join(lines) + "\n")
    events = formulas = 0
    for table, folder in folders.items():
        rows, metrics = perfjson.rows(folder), perfjson.metrics(folder)
        for row in rows:
            row.description = ""
        write(args.output / f"{table}.tsv.gz", [vendor.FORMAT, *(row.line() for row in rows)])
        if metrics:
            write(
                args.output / f"{table}.metrics.tsv.gz", [vendor.METRICS_FORMAT, *(m.line() for m in metrics)]
            )
        events, formulas = events + len(rows), formulas + len(metrics)
    print(f"{events:,} events and {formulas:,} metrics in {len(folders)} tables")


if __name__ == "__main__":
    main()
