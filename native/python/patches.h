/* Put code of ours in front of the interpreter's or a library's, for all who hold a reference to that. */
#pragma once
#include "callback.h"

/* Each of these keeps what was there in `*plain`, and does nothing a second time. Nothing is ever put back. */

/* A function or a method that is written in C. It is left alone unless it has just these flags. */
void patch_method(PyMethodDef *methods, const char *name, int flags, PyCFunction *plain, PyCFunction code);

/* The `__init__` of a type that is written in C, and of the subclasses that have none of their own. */
void patch_init(struct agent *agent, PyTypeObject *type, initproc *plain, initproc code);

/* A method that is written in Python. The Callback's `wrapped` is the plain one. */
void patch_python_method(struct agent *agent, PyObject *type, PyObject *name, vectorcallfunc call);

/* The calling thread's agent if some channel has had a span or a call, and else NULL. `own_thread` is then set. */
static inline struct agent *agent_with_frames(void)
{
    return load_relaxed(tracer.has_frames) && tracer_thread() ? agent_current() : NULL;
}
