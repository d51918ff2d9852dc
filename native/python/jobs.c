/* Hook the places where a program hands work to another task or thread.
 *
 * A piece of work (a "job") is identified by the address of the object that carries it: a task, a future, a context, or
 * a thread's function. Hooking contexts covers the pools of anyio, Trio and asgiref, because they copy a context when
 * they get an item, and run the item in that copy.
 *
 * Each job ends before its result is set. So its last counter reading comes before the end of a span that waits for it.
 */
#include "jobs.h"

#include "contexts.h"
#include "coroutines.h"
#include "emit.h"
#include "patches.h"
#include "tasks.h"
#include "values.h"
#include "waits.h"

static PyCFunction original_copy_context, original_copy, original_run;
static newfunc original_new_context;
static initproc original_task_init;

/* An exception may be set. */
static void emit_cause(struct agent *agent, struct source *source, const struct value *fields)
{
    PyObject *exception = exception_take();

    if (tracer_is_recording()) {
        uint64_t task = (uintptr_t)task_current(agent, own_thread);

        emit_from_hook(agent, own_thread, &(struct event){source, fields, task, .wanted = ALL_CHANNELS});
    }
    exception_restore(exception);
}

static void emit_id(struct agent *agent, struct source *source, const void *id)
{
    struct value fields[] = {value_number(CODE_U64, (uintptr_t)id), value_number(CODE_S32, own_thread->tid)};

    emit_cause(agent, source, fields);
}

void emit_spawn(struct agent *agent, const void *id)
{
    emit_id(agent, &agent->jobs.spawn, id);
}

void end_job(struct agent *agent, const void *id)
{
    emit_id(agent, &agent->jobs.end, id);
}

void begin_job(struct agent *agent, const void *id, enum job_kind kind, PyObject *starting)
{
    struct value fields[] = {
        value_number(CODE_U64, (uintptr_t)id), value_number(CODE_S32, own_thread->tid), value_number(CODE_S32, kind),
        {.code = CODE_NONE}};
    PyObject *name = starting ? PyObject_GenericGetAttr(starting, agent->names._name) : NULL;

    PyErr_Clear();
    if (name && PyUnicode_CheckExact(name))
        value_adopt(&fields[3], CODE_STRING, Py_NewRef(name));
    else
        thread_name(agent, own_thread, &fields[3]);
    PyErr_Clear();
    Py_XDECREF(name);
    python_thread(own_thread)->has_had_job = true;
    emit_cause(agent, &agent->jobs.begin, fields);
    values_release(&fields[3], 1);
}

PyObject *thread_of_method(struct agent *agent, PyObject *callable)
{
    PyObject *threading = PyMethod_Check(callable) ? agent_module(agent, agent->names.threading) : NULL;
    PyObject *type = threading ? dict_get(PyModule_GetDict(threading), agent->names.Thread) : NULL;
    bool is_thread = type && PyType_Check(type)
        && PyObject_TypeCheck(PyMethod_GET_SELF(callable), (PyTypeObject *)type);

    Py_XDECREF(type);
    Py_XDECREF(threading);
    return is_thread ? PyMethod_GET_SELF(callable) : NULL;
}

static PyObject *emit_spawn_of_context(PyObject *context)
{
    struct agent *agent = context ? agent_with_frames() : NULL;

    if (agent)
        emit_spawn(agent, context);
    return context;
}

static PyObject *copy_context(PyObject *module, PyObject *unused)
{
    return emit_spawn_of_context(original_copy_context(module, unused));
}

static PyObject *copy(PyObject *context, PyObject *unused)
{
    return emit_spawn_of_context(original_copy(context, unused));
}

static PyObject *new_context(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    return emit_spawn_of_context(original_new_context(type, args, keywords));
}

/* Two uses of Context.run are not jobs. An event loop runs each callback in a context, and a connection keeps the
 * context of the code that opened it. From Python 3.14 on, a Thread runs in one context for its whole life. */
static PyObject *run_in_context(PyObject *context, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    fastcall_with_keywords run = (fastcall_with_keywords)(void (*)(void))original_run;
    PyObject *coroutine = count ? coroutine_of_method(args[0]) : NULL;

    if (coroutine) {
        struct framework_step step = framework_step_begin(context, coroutine);
        PyObject *result = run(context, args, count, names);

        framework_step_end(step);
        return result;
    }
    struct agent *agent = count ? agent_with_frames() : NULL;
    if (!agent || task_loop_is_running(agent) || thread_of_method(agent, args[0]))
        return run(context, args, count, names);
    begin_job(agent, context, CONTEXT_JOB, NULL);
    PyObject *result = run(context, args, count, names);
    end_job(agent, context);
    return result;
}

void jobs_hook(void)
{
    static bool is_hooked;

    if (__atomic_exchange_n(&is_hooked, true, __ATOMIC_ACQ_REL))
        return;
    patch_method(PyContext_Type.tp_methods, "copy", METH_NOARGS, &original_copy, copy);
    patch_method(PyContext_Type.tp_methods, "run", METH_FASTCALL | METH_KEYWORDS, &original_run,
        AS_METHOD(run_in_context));
    original_new_context = PyContext_Type.tp_new;
    store_release(PyContext_Type.tp_new, new_context);
}

bool jobs_hook_contexts(struct agent *agent, PyObject *module)
{
    patch_method(module_functions(module), "copy_context", METH_NOARGS, &original_copy_context, copy_context);
    return agent->jobs.has_contexts = true;
}

/* Until tasks are followed, every open span and call is around the whole event loop, so it already includes the loop's
 * tasks. */
static int init_task(PyObject *task, PyObject *args, PyObject *keywords)
{
    struct agent *agent = load_relaxed(tracer.follows_tasks) ? agent_with_frames() : NULL;
    bool is_seen = agent && PyTuple_GET_SIZE(args) && PyCoro_CheckExact(PyTuple_GET_ITEM(args, 0));

    if (agent) {
        task_switches_hook(agent);
        emit_spawn(agent, task);
    }
    if (is_seen)
        emit_wait(agent, task, (struct wait){.reason = FOR_LOOP});
    int outcome = original_task_init(task, args, keywords);
    if (is_seen && outcome < 0)
        emit_wait(agent, task, (struct wait){.reason = HAS_ENDED});
    return outcome;
}

void jobs_hook_tasks(struct agent *agent)
{
    patch_init(agent, (PyTypeObject *)agent->tasks.type, &original_task_init, init_task);
}

int jobs_init(struct agent *agent)
{
    static const char *const fields[] = {"job_id", "tid", "job_kind", "worker"};

    if (agent_source(&agent->jobs.spawn, SOURCE_CAUSE, SPAWN_EVENT, "Qi", (const char *[]){"spawned_id", "tid"})
        || agent_source(&agent->jobs.begin, SOURCE_CAUSE, JOB_BEGIN, "Qiis", fields)
        || agent_source(&agent->jobs.end, SOURCE_CAUSE, JOB_END, "Qi", fields))
        return -1;
    return 0;
}
