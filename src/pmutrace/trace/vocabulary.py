"""The events that the user domain writes for analysis to read.

The comment above each event starts with its fields. `tid` is one of them, so that counts can be given to
the right thread whichever contexts were chosen.
"""

# span_name, span_id, tid, then the span's own fields. The id is unique within the process.
SPAN_BEGIN = "span:begin"
# span_name, span_id, tid, then the fields that were set while it was open
SPAN_END = "span:end"
# A field of SPAN_END. The decorated function returned a coroutine, and the coroutine's span replaces this
# one.
SPAN_CONTINUES = "span_continues"
# A field of SPAN_END. The span's block has a `yield`, so the span also counted its generator's consumer.
SPAN_YIELDS = "span_yields"
# function ("module.qualname"), tid, def_line, def_file. A call begins. Most events leave def_file empty.
CALL = "python:call"
# The same fields. A generator or coroutine resumes. A frame opens, but it does not count as a new call.
RESUME = "python:resume"
# tid. The innermost frame returns or raises.
RETURN = "python:return"
# tid. The innermost frame yields or awaits.
YIELD = "python:yield"
# task_id, task_name, tid, task_kind. From here on the thread runs this task, or none if the id is 0.
# The kinds: 0 asyncio's task, 1 greenlet, 2 coroutine that is stepped in a context, 3 bare coroutine.
TASK_SWITCH = "python:task_switch"
# spawned_id, tid. The task or job with this id will run on behalf of the spans and calls that are open here.
SPAWN = "python:spawn"
# job_id, tid, job_kind, worker (the thread's name). The thread or task starts a piece of spawned work.
# The kinds: 0 a call in a context, 1 an executor's item, 2 a new thread's whole life.
JOB_BEGIN = "python:job_begin"
# job_id, tid
JOB_END = "python:job_end"
# task_id, tid, wait, awaited_id, timeout. A task is suspended; 0 is a thread's main greenlet.
# `wait` is loop, lock, io, sleep or other, or done for a task that has ended.
# A sleep ends after `timeout` ns, unless that is 0.
WAIT_BEGIN = "python:wait_begin"
# awaited_id, tid. A future has its result, so the tasks that await it are ready.
WAIT_END = "python:wait_end"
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
