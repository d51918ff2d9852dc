/* See when asyncio switches tasks. That needs a different hook in Python 3.11, in 3.12 and 3.13, and from 3.14 on. */
#include "task_switches.h"

#include "emit.h"
#include "monitoring.h"
#include "patches.h"
#include "tasks.h"

int task_switches_init(struct agent *agent)
{
    agent->tasks.tool = agent->tasks.watcher = -1;
    return agent_source(&agent->tasks.change, SOURCE_TASK, TASK_SWITCH, "Qsii",
        (const char *[]){"task_id", "task_name", "tid", "task_kind"});
}

#if TASKS_BY_PATCH

/* Python 3.11 has no hook for task switches. So we wrap the C functions that resume a coroutine, for the whole
 * process. */

static sendfunc original_am_send;

/* The types that a task can run, with their original functions. The last two are the results of `anext(generator)` and
 * `generator.aclose()`. */
static struct resumable {
    PyTypeObject *type;
    iternextfunc next;
    PyCFunction send, throw;
} resumables[] = {{.type = &PyCoro_Type}, {.type = ASYNC_SEND_TYPE}, {.type = ASYNC_THROW_TYPE}};

struct step {
    struct agent *agent; /* NULL if this does not begin a step of a task. */
    PyObject *outer;
};

static PyObject *current_task(struct agent *agent)
{
    if (load_relaxed(agent->tasks.searched) != search_key(agent))
        hooks_find_modules(agent);
    return task_of_asyncio(agent, own_thread);
}

static struct step step_begins(void)
{
    struct agent *agent = tracer.is_recording && tracer_thread() ? agent_current() : NULL;
    PyObject *task = agent ? current_task(agent) : NULL;

    if (!task || task == python_thread(own_thread)->stepping)
        return (struct step){0};
    struct step step = {agent, python_thread(own_thread)->stepping};
    python_thread(own_thread)->stepping = task;
    if (tracer.follows_tasks)
        emit_task_switch(agent, own_thread, task);
    return step;
}

static bool is_outermost(struct agent *agent, PyObject *coroutine)
{
    PyObject *exception = exception_take(), *task = current_task(agent), *root = NULL;

    if (task && PyObject_TypeCheck(task, (PyTypeObject *)agent->tasks.type))
        root = PyObject_CallMethodOneArg(agent->tasks.type, agent->names.get_coro, task);
    exception_restore(exception);
    Py_XDECREF(root);
    return !root || root == coroutine;
}

/* If the recording began in the middle of a step, the first coroutine that we see is not the task's outermost one. Its
 * return is then not the end of the step. */
static void step_ends(struct step step, PyObject *coroutine, bool is_suspended)
{
    if (!step.agent)
        return;
    python_thread(own_thread)->stepping = step.outer;
    if (tracer.follows_tasks && (is_suspended || is_outermost(step.agent, coroutine)))
        emit_task_switch(step.agent, own_thread, task_outside_asyncio(own_thread));
}

static PySendResult stepping_am_send(PyObject *coroutine, PyObject *argument, PyObject **result)
{
    struct step step = step_begins();
    PySendResult outcome = original_am_send(coroutine, argument, result);

    step_ends(step, coroutine, outcome == PYGEN_NEXT);
    return outcome;
}

static const struct resumable *resumable_of(PyObject *object)
{
    const struct resumable *resumable = resumables;

    while (resumable->type != Py_TYPE(object))
        resumable++;
    return resumable;
}

static PyObject *stepping_next(PyObject *coroutine)
{
    struct step step = step_begins();
    PyObject *result = resumable_of(coroutine)->next(coroutine);

    step_ends(step, coroutine, result);
    return result;
}

static PyObject *stepping_send(PyObject *coroutine, PyObject *argument)
{
    struct step step = step_begins();
    PyObject *result = resumable_of(coroutine)->send(coroutine, argument);

    step_ends(step, coroutine, result);
    return result;
}

static PyObject *stepping_throw(PyObject *coroutine, PyObject *const *args, Py_ssize_t count)
{
    struct step step = step_begins();
    PyCFunction original = resumable_of(coroutine)->throw;
    PyObject *result = ((__typeof__(&stepping_throw))(void (*)(void))original)(coroutine, args, count);

    step_ends(step, coroutine, result);
    return result;
}

static void wrap(struct resumable *resumable)
{
    if ((resumable->next = resumable->type->tp_iternext))
        resumable->type->tp_iternext = stepping_next;
    patch_method(resumable->type->tp_methods, "send", METH_O, &resumable->send, stepping_send);
    patch_method(resumable->type->tp_methods, "throw", METH_FASTCALL, &resumable->throw, AS_METHOD(stepping_throw));
}

/* The wrappers are installed when the recording starts, and not at the first span. Otherwise we would miss the end of
 * the step that contains that span. */
void task_switches_update(struct agent *Py_UNUSED(agent), bool is_recording)
{
    if (!is_recording || original_am_send)
        return;
    original_am_send = PyCoro_Type.tp_as_async->am_send;
    PyCoro_Type.tp_as_async->am_send = stepping_am_send;
    for (size_t i = 0; i < COUNT_OF(resumables); i++)
        wrap(&resumables[i]);
}

void task_switches_hook(struct agent *Py_UNUSED(agent))
{
}

#else

static bool is_first_to_hook(struct agent *agent)
{
    return !load_relaxed(agent->tasks.is_hooked) && load_acquire(agent->tasks.module)
        && !__atomic_exchange_n(&agent->tasks.is_hooked, true, __ATOMIC_ACQUIRE);
}

static void report_no_hook(const char *cause)
{
    PyErr_Clear();
    tracer_note("a span or call that awaits may be charged for other tasks, as %s", cause);
}

#endif
#if TASKS_BY_DICT_WATCHER

/* Python 3.12 and 3.13 keep the current tasks in a dict, which can be watched. */

static int on_change(PyDict_WatchEvent event, PyObject *Py_UNUSED(dict), PyObject *Py_UNUSED(loop), PyObject *task)
{
    struct agent *agent = agent_current();
    bool is_switch = event == PyDict_EVENT_ADDED || event == PyDict_EVENT_MODIFIED || event == PyDict_EVENT_DELETED;

    if (!agent)
        return 0;
    uint64_t version = fetch_add(agent->tasks.version, 1) + 1;
    if (is_switch && own_thread && load_relaxed(tracer.follows_tasks)) {
        struct python_thread *own = python_thread(own_thread);

        own->task = task;
        own->task_version = version;
        own->task_agent = agent;
        emit_task_switch(agent, own_thread, task ?: task_outside_asyncio(own_thread));
    }
    return 0;
}

void task_switches_hook(struct agent *agent)
{
    if (!is_first_to_hook(agent))
        return;
    agent->tasks.watcher = PyDict_AddWatcher(on_change);
    if (agent->tasks.watcher < 0 || PyDict_Watch(agent->tasks.watcher, agent->tasks.current) < 0)
        report_no_hook("other tools have taken all the watchers of dicts");
    else
        fetch_add(agent->tasks.version, 1);
}

void task_switches_update(struct agent *Py_UNUSED(agent), bool Py_UNUSED(is_recording))
{
}

#elif TASKS_BY_CONTEXT_WATCHER

/* From Python 3.14 on, a step begins when a coroutine starts or resumes, and ends when the thread leaves its
 * context. */

static void look_at_task(struct agent *agent)
{
    struct thread *thread = own_thread;

    if (!agent || !thread || !load_relaxed(tracer.follows_tasks))
        return;
    PyObject *exception = exception_take(), *task = task_current(agent, thread);
    exception_restore(exception);
    if (task != python_thread(thread)->written_task)
        emit_task_switch(agent, thread, task);
}

static int on_context_switch(PyContextEvent Py_UNUSED(event), PyObject *Py_UNUSED(context))
{
    look_at_task(agent_current());
    return 0;
}

static PyObject *on_resume(PyObject *self, PyObject *const *args, size_t count, PyObject *Py_UNUSED(names))
{
    struct agent *agent = ((Callback *)self)->agent;

    if (PyVectorcall_NARGS(count) && PyCode_Check(args[0]) && !code_can_await((PyCodeObject *)args[0]))
        return Py_NewRef(agent->monitoring.disable);
    look_at_task(agent);
    Py_RETURN_NONE;
}

static PyObject *on_throw(PyObject *self, PyObject *const *Py_UNUSED(args), size_t Py_UNUSED(count),
    PyObject *Py_UNUSED(names))
{
    look_at_task(((Callback *)self)->agent);
    Py_RETURN_NONE;
}

void task_switches_hook(struct agent *agent)
{
    static const struct monitored_event events[] = {
        {"PY_START", on_resume}, {"PY_RESUME", on_resume}, {"PY_THROW", on_throw}};

    if (!is_first_to_hook(agent))
        return;
    tracer_pause(own_thread);
    if (agent->tasks.watcher < 0 && (agent->tasks.watcher = PyContext_AddWatcher(on_context_switch)) < 0)
        report_no_hook("other tools have taken all the watchers of contexts");
    else if ((agent->tasks.tool = monitoring_hook(agent, events, COUNT_OF(events))) < 0)
        report_no_hook(NO_FREE_TOOL);
    tracer_resume(own_thread);
}

void task_switches_update(struct agent *agent, bool is_recording)
{
    if (is_recording || !load_acquire(agent->tasks.is_hooked))
        return;
    if (agent->tasks.tool >= 0)
        monitoring_unhook(agent, agent->tasks.tool);
    agent->tasks.tool = -1;
    store_release(agent->tasks.is_hooked, false);
}

#endif
