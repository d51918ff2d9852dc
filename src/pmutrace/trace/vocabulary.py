"""The events that the user domain writes for analysis to read.

`tid` is in each payload, so attribution works whichever contexts were chosen.
"""

# span_name, span_id, tid, then the span's own fields. The id is unique within the process.
SPAN_BEGIN = "span:begin"
# span_name, span_id, tid, then the fields that were set while it was open
SPAN_END = "span:end"
# A field of an end: the decorated function returned a coroutine, whose span will stand for the call.
SPAN_CONTINUES = "span_continues"
# function ("module.qualname"), tid, def_line, def_file. A call begins. Most events leave def_file empty.
CALL = "python:call"
# The same fields. A generator or coroutine goes on: a frame opens, but it is no new call.
RESUME = "python:resume"
# tid. The innermost frame returns or raises.
RETURN = "python:return"
# tid. The innermost frame yields or awaits.
YIELD = "python:yield"
# task_id, task_name, tid. From here on the thread runs this asyncio task, or none if the id is 0.
TASK_SWITCH = "python:task_switch"
# generation, tid
GC_BEGIN = "python:gc_begin"
# generation, collected, uncollectable, tid
GC_END = "python:gc_end"
# A record of the logging module, with the name and the fields that LTTng's Python agent gives it.
LOG_RECORD = "lttng_python:event"
# function (demangled), tid. A function that was built with -finstrument-functions begins.
NATIVE_CALL = "native:call"
# tid. The innermost such function returns, or is left by an exception or a longjmp.
NATIVE_RETURN = "native:return"
# A key of `env`: calls that took fewer ns were dropped.
MIN_DURATION = "min_call_duration"
# In the kernel domain, a return probe has its function's name with this after it.
RETURN_PROBE = "__return"
