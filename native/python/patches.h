/* Wrap functions of the interpreter or of a library, in a way that also affects existing references to them. */
#pragma once
#include "callback.h"

/* The first two functions store the original in `*original`. A second call does nothing. No patch is ever removed. */

/* Wrap a function or method that is written in C. It is not changed unless it has exactly these flags. */
void patch_method(PyMethodDef *methods, const char *name, int flags, PyCFunction *original, PyCFunction code);

/* Wrap the `__init__` of a type that is written in C, and of the subclasses that inherit it. */
void patch_init(struct agent *agent, PyTypeObject *type, initproc *original, initproc code);

/* Wrap a method that is written in Python. `call` finds the original in the Callback's `wrapped`. */
void patch_python_method(struct agent *agent, PyObject *type, PyObject *name, vectorcallfunc call);

/* Returns the calling thread's agent if some channel has recorded a span or a call, and otherwise NULL. If it returns
 * an agent, `own_thread` is set. */
static inline struct agent *agent_with_frames(void)
{
    return load_relaxed(tracer.has_frames) && tracer_thread() ? agent_current() : NULL;
}
