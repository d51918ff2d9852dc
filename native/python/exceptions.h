/* Exceptions that arise while the tracer runs the program's code, and mistakes in the use of pmutrace. */
#pragma once
#include "agent.h"

/* The tracer's calls must not fail just because the program stands at its recursion limit. */
#define HEADROOM 64

/* Whether an exception only passed through the code that the tracer called: a signal handler's, or an exit. */
bool exception_is_the_programs(struct agent *agent, PyObject *exception);

/* Have the thread raise this at its next instruction. Takes the reference. */
void exception_postpone(PyObject *exception);

/* Clear the exception that is set. If it is the program's, it is postponed. */
void exception_dismiss(struct agent *agent);

/* Have the summary say `before`, `subject`, `after`, and then the exception's type and text. */
void exception_report(struct agent *agent, PyObject *exception, const char *before, const char *subject, const char *after);

/* Raise pmutrace.Error, with a format of PyUnicode_FromFormat. Returns NULL. */
void *raise_error(const char *format, ...);
