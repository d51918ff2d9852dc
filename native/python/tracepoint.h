/* pmutrace.tracepoint */
#pragma once
#include "agent.h"

int tracepoints_init(struct agent *agent);
PyObject *tracepoint_declare(struct agent *agent, PyObject *const *args, Py_ssize_t count, PyObject *names);

/* Declare a tracepoint from its pickled form: its name, its fields and their type codes. */
PyObject *tracepoint_declare_again(struct agent *agent, PyObject *args);
