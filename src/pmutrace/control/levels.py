"""The log levels of LTTng-UST's tracepoints. A lower number is more severe."""

NAMES = (
    *("EMERG", "ALERT", "CRIT", "ERR", "WARNING", "NOTICE", "INFO", "DEBUG_SYSTEM", "DEBUG_PROGRAM"),
    *("DEBUG_PROCESS", "DEBUG_MODULE", "DEBUG_UNIT", "DEBUG_FUNCTION", "DEBUG_LINE", "DEBUG"),
)


def name(level: int) -> str:
    return f"TRACE_{NAMES[level]}" if 0 <= level < len(NAMES) else f"level {level}"
