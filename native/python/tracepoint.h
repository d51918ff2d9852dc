/* pmutrace.tracepoint */
#pragma once
#include "agent.h"

int tracepoints_init(struct agent *agent);
PyObject *tracepoint_declare(struct agent *agent, PyObject *const *args, Py_ssize_t count, PyObject *names);

/* From what a pickled one holds: its name, its fields and their codes. */
PyObject *tracepoint_declare_again(struct agent *agent, PyObject *args);
