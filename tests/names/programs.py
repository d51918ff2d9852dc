"""Programs with planted page faults, and ways to record and read them."""

import json

from support import pmutrace, run

TOUCH = """#include <sys/mman.h>
#include <unistd.h>
#define TOUCH(pages) do { char *p = (char *)mmap(0, 4096L * pages, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); \\
madvise(p, 4096L * pages, MADV_NOHUGEPAGE); \\
for (long i = 0; i < pages; i++) *(volatile char *)(p + 4096 * i) = 1; \\
} while (0)
#line 1
"""
FAULTS = "page-faults/period=1/u"


def build(path, source, *flags, compiler="cc", suffix=".c"):
    path.with_suffix(suffix).write_text(TOUCH + source)
    run(compiler, "-o", path, path.with_suffix(suffix), *flags)
    return path


def record(trace, *arguments):
    pmutrace("record", "-o", trace, "-e", FAULTS, *arguments)
    return trace


def rows(trace, *options):
    return {
        row["name"]: row for row in json.loads(pmutrace("report", trace, "--json", *options).stdout)["rows"]
    }


def totals(trace, *options, measure=FAULTS, figure="total"):
    return {name: row[figure].get(measure) for name, row in rows(trace, *options).items()}
