/* Install and remove the hooks for the events that a program does not write itself, as the runs need them. */
#include "audit.h"
#include "calls.h"
#include "collections.h"
#include "coroutines.h"
#include "emit.h"
#include "exceptions.h"
#include "greenlets.h"
#include "jobs.h"
#include "logs.h"
#include "pools.h"
#include "task_switches.h"
#include "tasks.h"
#include "thread_starts.h"
#include "waits.h"

void hooks_update(struct agent *agent)
{
    if (!load_relaxed(agent->interpreter) || __atomic_exchange_n(&agent->is_updating_hooks, true, __ATOMIC_ACQUIRE))
        return;
    PyThreadState *state = PyThreadState_Get();
    struct wishes wishes = tracer_wishes();
    tracer_pause(own_thread);
    recursion_allow(state, EXTRA_RECURSION);
    if (wishes.calls || wishes.is_inherited)
        audit_hook(agent);
    task_switches_update(agent, wishes.is_recording);
    if (wishes.is_recording) {
        coroutines_hook();
        jobs_hook();
        thread_starts_hook(agent);
    }
    store_relaxed(agent->waits.is_wanted, wishes.waits);
    collections_update(agent, wishes.collections);
    calls_update(agent, wishes.calls);
    recursion_allow(state, -EXTRA_RECURSION);
    tracer_resume(own_thread);
    store_relaxed(agent->epoch, wishes.epoch);
    store_release(agent->is_updating_hooks, false);
}

static bool hook_asyncio(struct agent *agent, PyObject *module)
{
    if (!tasks_find_asyncio(agent, module))
        return false;
    jobs_hook_tasks(agent);
    waits_hook_futures(agent, module);
    return agent->tasks.has_hooks = true;
}

/* Returns false if the module is still being imported, so that the caller must try again soon. */
static bool hook_module(struct agent *agent, PyObject *name, bool (*hook)(struct agent *, PyObject *))
{
    PyObject *module = agent_module(agent, name);

    if (!module)
        return true;
    tracer_pause(own_thread);
    bool is_done = hook(agent, module);
    PyErr_Clear();
    tracer_resume(own_thread);
    Py_DECREF(module);
    return is_done;
}

void hooks_find_modules(struct agent *agent)
{
    if (__atomic_exchange_n(&agent->tasks.is_searching, true, __ATOMIC_ACQUIRE)) {
        /* Another thread is searching. This one must still be able to find its current task. */
        if (!load_acquire(agent->tasks.module))
            hook_module(agent, agent->names._asyncio, tasks_find_asyncio);
        return;
    }
    PyThreadState *state = PyThreadState_Get();
    uint64_t key = search_key(agent);
    recursion_allow(state, EXTRA_RECURSION);
    bool is_done = agent->tasks.has_hooks || hook_module(agent, agent->names._asyncio, hook_asyncio);
    is_done &= agent->greenlets.module || hook_module(agent, agent->greenlets.module_name, greenlets_hook);
    is_done &= agent->jobs.has_contexts || hook_module(agent, agent->names._contextvars, jobs_hook_contexts);
    is_done &= agent->jobs.pool_worker || hook_module(agent, agent->jobs.pool_name, pools_hook_executor);
    is_done &= agent->jobs.has_gevent || hook_module(agent, agent->jobs.gevent_name, pools_hook_gevent);
    recursion_allow(state, -EXTRA_RECURSION);
    if (is_done)
        store_relaxed(agent->tasks.searched, key);
    store_release(agent->tasks.is_searching, false);
}

/* pytest imports pmutrace for its plugin. In that case the logging module is not wrapped until the program really uses
 * pmutrace. A program may also have set PMUTRACE_HOME since the import. */
void hooks_first_use(struct agent *agent)
{
    if (load_relaxed(agent->is_in_use) || __atomic_exchange_n(&agent->is_in_use, true, __ATOMIC_RELAXED))
        return;
    PyObject *logging = agent_module(agent, agent->names.logging);
    if (logging)
        logs_watch(agent, logging);
    Py_XDECREF(logging);
    tracer_follow_home();
    hooks_update_if_stale(agent);
}
