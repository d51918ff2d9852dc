"""Log levels.

For LTTng-UST's tracepoints a lower number is more severe, and for Python's logging a higher.
"""

NAMES = (
    *("EMERG", "ALERT", "CRIT", "ERR", "WARNING", "NOTICE", "INFO", "DEBUG_SYSTEM", "DEBUG_PROGRAM"),
    *("DEBUG_PROCESS", "DEBUG_MODULE", "DEBUG_UNIT", "DEBUG_FUNCTION", "DEBUG_LINE", "DEBUG"),
)


def name(level: int) -> str:
    return f"TRACE_{NAMES[level]}" if 0 <= level < len(NAMES) else f"level {level}"


def at_least(level: int, is_python: bool) -> tuple[int, int]:
    """The lowest and highest of the levels that are at least as severe as `level`."""
    return (level, 2**31 - 1) if is_python else (0, level)


def least_severe(levels: tuple[int, int], is_python: bool) -> int:
    lowest, highest = levels
    return lowest if is_python else highest
