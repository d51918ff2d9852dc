/* Which task a thread runs: asyncio's, or else a coroutine of another framework, or else a greenlet. */
#pragma once
#include "agent.h"

/* trace/vocabulary.py has the same numbers. */
enum task_kind { ASYNCIO_TASK, GREENLET_TASK, CONTEXT_TASK, COROUTINE_TASK };

/* Returns false if the module is in the middle of its import. */
bool tasks_learn_asyncio(struct agent *agent, PyObject *module);

/* Borrowed, or NULL. */
PyObject *task_of_asyncio(struct agent *agent, struct thread *thread);
bool task_loop_is_running(struct agent *agent);

/* hooks.c defines the first, and greenlets.c the second. */
void hooks_find_modules(struct agent *agent);
void greenlets_trace_thread(struct agent *agent, struct thread *thread);

/* It changes when something is imported, and at each tick. */
static always_inline uint64_t search_key(const struct agent *agent)
{
    return PyDict_GET_SIZE(agent->modules) + load_relaxed(tracer.coarse_tick_start);
}

/* What the thread runs while it runs no task of asyncio's. */
static always_inline PyObject *task_beside_asyncio(struct thread *thread)
{
    return python_thread(thread)->driven ?: python_thread(thread)->greenlet;
}

/* Borrowed, or NULL outside any task. It runs none of the program's code. No exception may be set. */
static always_inline PyObject *task_current(struct agent *agent, struct thread *thread)
{
    if (unlikely(load_relaxed(agent->tasks.searched) != search_key(agent)))
        hooks_find_modules(agent);
    if (unlikely(load_relaxed(agent->greenlets.module) && !python_thread(thread)->traces_greenlets))
        greenlets_trace_thread(agent, thread);
    PyObject *task = load_relaxed(agent->tasks.module) ? task_of_asyncio(agent, thread) : NULL;
    return task ?: task_beside_asyncio(thread);
}

enum task_kind task_kind(struct thread *thread, PyObject *task);
void task_name(struct agent *agent, struct thread *thread, PyObject *task, struct value *value);
