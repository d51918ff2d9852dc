"""Generate the built-in tables of vendor event names from a Linux source tree.

apt-get download linux-source-6.12 && dpkg-deb -x linux-source-6.12_*.deb package
tar xf package/usr/src/linux-source-6.12.tar.xz --wildcards '*/tools/perf/pmu-events'
python scripts/make_event_tables.py linux-source-6.12/tools/perf/pmu-events
"""

import argparse
import gzip
from collections.abc import Iterator
from pathlib import Path

from pmutrace.events import perfjson, vendor

TABLES = Path(__file__).parents[1] / "src/pmutrace/events/tables"


def index(models: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Each CPU's key and folder. Patterns are spelt out, so that a look-up compiles no expression."""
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", help="the folder tools/perf/pmu-events")
    parser.add_argument("-o", "--output", type=Path, default=TABLES)
    args = parser.parse_args()
    perfjson.check(args.source)
    folders = dict(index(perfjson.models(args.source)))
    for old in args.output.glob("*.tsv.gz"):
        old.unlink()
    lines = [vendor.FORMAT, *(f"{key}\t{Path(folder).name}" for key, folder in folders.items())]
    (args.output / "index.tsv").write_text("\n".join(lines) + "\n")
    total = 0
    for folder in sorted(set(folders.values())):
        rows = perfjson.rows(folder)
        for row in rows:
            row.description = ""
        text = "\n".join([vendor.FORMAT, *(row.line() for row in rows)]) + "\n"
        (args.output / f"{Path(folder).name}.tsv.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
        total += len(rows)
    print(f"{total:,} events in {len(set(folders.values()))} tables")


if __name__ == "__main__":
    main()
