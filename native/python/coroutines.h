/* Treat a coroutine as a task while a framework other than asyncio, such as Trio or Curio, runs it. */
#pragma once
#include "agent.h"

struct framework_step {
    struct agent *agent; /* NULL if this step is only a part of the task that is already running. */
    PyObject *outer, *outer_coroutine;
};

void coroutines_hook(void);

/* If `callable` is the `send` or `throw` of a coroutine, returns that coroutine (borrowed). Otherwise NULL. */
PyObject *coroutine_of_method(PyObject *callable);

/* Call these before and after one step of a coroutine. `task` is the coroutine, or the context that the framework keeps
 * for it. */
struct framework_step framework_step_begin(PyObject *task, PyObject *coroutine);
void framework_step_end(struct framework_step step);
