/* Which asyncio task a thread runs, whichever event loop drives it. */
#pragma once
#include "agent.h"

PyObject *task_find(struct agent *agent, struct thread *thread);

/* It changes when something is imported, and at each tick. */
static always_inline uint64_t search_key(const struct agent *agent)
{
    return PyDict_GET_SIZE(agent->modules) + load_relaxed(tracer.coarse_tick_start);
}

/* Borrowed, or NULL outside any task. It runs none of the program's code. */
static always_inline PyObject *task_current(struct agent *agent, struct thread *thread)
{
    if (!load_relaxed(agent->tasks.module) && load_relaxed(agent->tasks.searched) == search_key(agent))
        return NULL;
    return task_find(agent, thread);
}

void task_name(struct agent *agent, PyObject *task, struct value *value);
