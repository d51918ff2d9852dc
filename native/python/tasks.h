/* Find the task that a thread runs. In order of preference, that is an asyncio task, a coroutine of another framework,
 * or a greenlet. */
#pragma once
#include "agent.h"

/* trace/vocabulary.py has the same numbers. */
enum task_kind { ASYNCIO_TASK, GREENLET_TASK, CONTEXT_TASK, COROUTINE_TASK };

/* Returns false if the module is still being imported. */
bool tasks_find_asyncio(struct agent *agent, PyObject *module);

/* Returns a borrowed reference, or NULL. */
PyObject *task_of_asyncio(struct agent *agent, struct thread *thread);
bool task_loop_is_running(struct agent *agent);

/* The first is in hooks.c, and the second in greenlets.c. */
void hooks_find_modules(struct agent *agent);
void greenlets_trace_thread(struct agent *agent, struct thread *thread);

/* A number that changes when a module is imported, and at each tick of the core. sys.modules is then searched again for
 * modules to hook. */
static always_inline uint64_t search_key(const struct agent *agent)
{
    return PyDict_GET_SIZE(agent->modules) + load_relaxed(tracer.coarse_tick_start);
}

/* Returns the task that the thread runs when it runs no asyncio task, or NULL. */
static always_inline PyObject *task_outside_asyncio(struct thread *thread)
{
    return python_thread(thread)->framework_task ?: python_thread(thread)->greenlet;
}

/* Returns a borrowed reference, or NULL outside any task. It runs none of the program's code. No exception may be
 * set. */
static always_inline PyObject *task_current(struct agent *agent, struct thread *thread)
{
    if (unlikely(load_relaxed(agent->tasks.searched) != search_key(agent)))
        hooks_find_modules(agent);
    if (unlikely(load_relaxed(agent->greenlets.module) && !python_thread(thread)->traces_greenlets))
        greenlets_trace_thread(agent, thread);
    PyObject *task = load_relaxed(agent->tasks.module) ? task_of_asyncio(agent, thread) : NULL;
    return task ?: task_outside_asyncio(thread);
}

enum task_kind task_kind(struct thread *thread, PyObject *task);
void task_name(struct agent *agent, struct thread *thread, PyObject *task, struct value *value);
