/* Take a coroutine for a task while a framework other than asyncio steps it, as Trio and Curio do. */
#pragma once
#include "agent.h"

struct drive {
    struct agent *agent; /* NULL if the step is only a part of the task that runs. */
    PyObject *outer, *outer_coroutine;
};

void coroutines_hook(void);

/* The coroutine whose `send` or `throw` this is, or NULL. Borrowed. */
PyObject *coroutine_of_method(PyObject *callable);

/* Call these around a step. `task` is the coroutine, or the context that the framework has for it. */
struct drive drive_begins(PyObject *task, PyObject *coroutine);
void drive_ends(struct drive drive);
