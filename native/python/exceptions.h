/* Handle the exceptions that are raised while the tracer runs the program's code, and raise pmutrace's own. */
#pragma once
#include "agent.h"

/* How far the tracer may go past the recursion limit, so that its calls work when the program is at that limit. */
#define EXTRA_RECURSION 64

/* Returns whether the program must get this exception, because it only passed through the code that the tracer called.
 * That is so for a signal handler's exception, and for one such as SystemExit. */
bool exception_belongs_to_program(struct agent *agent, PyObject *exception);

/* Make the thread raise this exception at its next instruction. Takes over the reference. */
void exception_postpone(PyObject *exception);

/* Clear the exception that is set. If it belongs to the program, it is raised again at the next instruction. */
void exception_clear_or_postpone(struct agent *agent);

/* Add a note to the summary: `before`, `subject` and `after`, followed by the exception's type and text. */
void exception_report(struct agent *agent, PyObject *exception, const char *before, const char *subject,
    const char *after);

/* Raise pmutrace.Error. `format` is as for PyUnicode_FromFormat. Returns NULL. */
void *raise_error(const char *format, ...);
