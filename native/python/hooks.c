/* Hook the interpreter for the events that a program does not mark itself, while some run wants them. */
#include "audit.h"
#include "calls.h"
#include "collections.h"
#include "emit.h"
#include "exceptions.h"
#include "logs.h"
#include "task_switches.h"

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
    collections_arrange(agent, wishes.collections);
    calls_arrange(agent, wishes.calls);
    recursion_allow(state, -HEADROOM);
    tracer_resume(own_thread);
    store_relaxed(agent->epoch, wishes.epoch);
    store_release(agent->is_arranging, false);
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
