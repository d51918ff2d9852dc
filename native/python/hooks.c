/* Hook the interpreter for the events that a program does not mark itself, while some run wants them. */
#include "audit.h"
#include "calls.h"
#include "collections.h"
#include "coroutines.h"
#include "emit.h"
#include "exceptions.h"
#include "greenlets.h"
#include "jobs.h"
#include "logs.h"
#include "task_switches.h"
#include "tasks.h"
#include "waits.h"

void hooks_arrange(struct agent *agent)
{
    if (!load_relaxed(agent->interpreter) || __atomic_exchange_n(&agent->is_arranging, true, __ATOMIC_ACQUIRE))
        return;
    PyThreadState *state = PyThreadState_Get();
    struct wishes wishes = tracer_wishes();
    tracer_pause(own_thread);
    recursion_allow(state, HEADROOM);
    if (wishes.calls || wishes.is_inherited)
        audit_hook(agent);
    task_switches_arrange(agent, wishes.is_recording);
    if (wishes.is_recording) {
        coroutines_hook();
        jobs_hook(agent);
    }
    store_relaxed(agent->waits.is_wanted, wishes.waits);
    collections_arrange(agent, wishes.collections);
    calls_arrange(agent, wishes.calls);
    recursion_allow(state, -HEADROOM);
    tracer_resume(own_thread);
    store_relaxed(agent->epoch, wishes.epoch);
    store_release(agent->is_arranging, false);
}

static bool hook_asyncio(struct agent *agent, PyObject *module)
{
    if (!tasks_learn_asyncio(agent, module))
        return false;
    jobs_hook_tasks(agent);
    waits_hook_futures(agent, module);
    return agent->tasks.has_hooks = true;
}

/* Returns false if the module is in the middle of its import, and must be looked at again soon. */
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
        /* This thread must not take a task for none just because another one is searching. */
        if (!load_acquire(agent->tasks.module))
            hook_module(agent, agent->names._asyncio, tasks_learn_asyncio);
        return;
    }
    PyThreadState *state = PyThreadState_Get();
    uint64_t key = search_key(agent);
    recursion_allow(state, HEADROOM);
    bool is_done = agent->tasks.has_hooks || hook_module(agent, agent->names._asyncio, hook_asyncio);
    is_done &= agent->greenlets.module || hook_module(agent, agent->greenlets.module_name, greenlets_hook);
    is_done &= agent->jobs.has_contexts || hook_module(agent, agent->names._contextvars, jobs_hook_contexts);
    is_done &= agent->jobs.pool_worker || hook_module(agent, agent->jobs.pool_name, jobs_hook_pools);
    is_done &= agent->jobs.has_gevent || hook_module(agent, agent->jobs.gevent_name, jobs_hook_gevent);
    recursion_allow(state, -HEADROOM);
    if (is_done)
        store_relaxed(agent->tasks.searched, key);
    store_release(agent->tasks.is_searching, false);
}

/* pytest imports pmutrace for its plugin, and then the logging module is left alone until the program uses pmutrace.
 * A program may also have set PMUTRACE_HOME since the import. */
void hooks_first_use(struct agent *agent)
{
    if (load_relaxed(agent->is_in_use) || __atomic_exchange_n(&agent->is_in_use, true, __ATOMIC_RELAXED))
        return;
    PyObject *logging = agent_module(agent, agent->names.logging);
    if (logging)
        logs_watch(agent, logging);
    Py_XDECREF(logging);
    tracer_follow_home();
    hooks_catch_up(agent);
}
