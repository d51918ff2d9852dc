/* Work is known by the address of the object that carries it: a task, a future, a context, or a thread's function.
 *
 * Contexts cover the pools of anyio, Trio and asgiref, which copy one where work is handed over and run the work in it.
 * Each job ends before its result is given, so its last reading comes before the end of a span that waits for it.
 */
#include "jobs.h"

#include "contexts.h"
#include "coroutines.h"
#include "emit.h"
#include "patches.h"
#include "tasks.h"
#include "values.h"
#include "waits.h"

#define SUBMIT_DEPTH 6

/* trace/vocabulary.py has the same numbers. */
enum job_kind { CONTEXT_JOB, POOL_JOB, THREAD_JOB };

typedef PyObject *(*with_keywords)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);

static PyCFunction plain_copy_context, plain_copy, plain_run, plain_start_new, plain_start_joinable;
static newfunc plain_new_context;
static initproc plain_task_init;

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

/* A thread that is just starting is not yet known to `threading`, so its Thread is given. */
static void begin_job(struct agent *agent, const void *id, enum job_kind kind, PyObject *starting)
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

/* The threading.Thread that this is a method of, or NULL. Borrowed. */
static PyObject *thread_of_method(struct agent *agent, PyObject *callable)
{
    PyObject *threading = PyMethod_Check(callable) ? agent_module(agent, agent->names.threading) : NULL;
    PyObject *type = threading ? dict_get(PyModule_GetDict(threading), agent->names.Thread) : NULL;
    bool is_thread = type && PyType_Check(type)
        && PyObject_TypeCheck(PyMethod_GET_SELF(callable), (PyTypeObject *)type);

    Py_XDECREF(type);
    Py_XDECREF(threading);
    return is_thread ? PyMethod_GET_SELF(callable) : NULL;
}

static PyObject *spawned(PyObject *context)
{
    struct agent *agent = context ? agent_with_frames() : NULL;

    if (agent)
        emit_spawn(agent, context);
    return context;
}

static PyObject *copy_context(PyObject *module, PyObject *unused)
{
    return spawned(plain_copy_context(module, unused));
}

static PyObject *copy(PyObject *context, PyObject *unused)
{
    return spawned(plain_copy(context, unused));
}

static PyObject *new_context(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    return spawned(plain_new_context(type, args, keywords));
}

/* An event loop runs each callback in a context, and a connection keeps the context of whoever opened it. From
 * Python 3.14 on, a Thread runs its whole life in one. Neither is a job. */
static PyObject *run_in_context(PyObject *context, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    with_keywords run = (with_keywords)(void (*)(void))plain_run;
    PyObject *coroutine = count ? coroutine_of_method(args[0]) : NULL;

    if (coroutine) {
        struct drive drive = drive_begins(context, coroutine);
        PyObject *result = run(context, args, count, names);

        drive_ends(drive);
        return result;
    }
    struct agent *agent = count ? agent_with_frames() : NULL;
    if (!agent || task_loop_is_running(agent) || thread_of_method(agent, args[0]))
        return run(context, args, count, names);
    begin_job(agent, context, CONTEXT_JOB, NULL);
    PyObject *result = run(context, args, count, names);
    emit_id(agent, &agent->jobs.end, context);
    return result;
}

static PyObject *run_thread(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    struct agent *agent = agent_with_frames();
    PyObject *function = ((Callback *)self)->wrapped;

    if (agent)
        begin_job(agent, self, THREAD_JOB, thread_of_method(agent, function));
    PyObject *result = PyObject_Vectorcall(function, args, count, names);
    if (agent)
        emit_id(agent, &agent->jobs.end, self);
    return result;
}

static bool may_be_in_frame(void)
{
    const struct python_thread *own = python_thread(own_thread);

    return own->call_depth || own->last_span_id || own->has_had_job;
}

bool is_gevent_worker(PyObject *object)
{
    return !strcmp(Py_TYPE(object)->tp_name, "_WorkerGreenlet");
}

static bool is_pool_worker(struct agent *agent, PyObject *function)
{
    if (PyMethod_Check(function) && is_gevent_worker(PyMethod_GET_SELF(function)))
        return true;
    PyObject *worker = load_acquire(agent->jobs.pool_worker);
    PyObject *thread = worker ? thread_of_method(agent, function) : NULL;
    PyObject *target = thread ? PyObject_GenericGetAttr(thread, agent->names._target) : NULL;

    PyErr_Clear();
    Py_XDECREF(target);
    return target && target == worker;
}

/* The module of pools may be imported just for the item that starts their first thread, and is then hooked too late
 * to see that being made. Its future is a variable of the function that hands it over, a few frames out. */
static void spawn_missed_item(struct agent *agent)
{
    PyFrameObject *frame = PyThreadState_GetFrame(PyThreadState_Get());

    for (int depth = 0; frame && depth < SUBMIT_DEPTH; depth++) {
        PyCodeObject *code = PyFrame_GetCode(frame);
        PyObject *name = code_qualified_name(code), *future = NULL;

        if (!PyUnicode_CompareWithASCIIString(name, "ThreadPoolExecutor.submit"))
            future = frame_variable(frame, agent->names.f);
        else if (!PyUnicode_CompareWithASCIIString(name, "ThreadPool.spawn"))
            future = frame_variable(frame, agent->names.thread_result);
        if (future)
            emit_spawn(agent, future);
        Py_XDECREF(future);
        Py_DECREF(code);
        Py_SETREF(frame, PyFrame_GetBack(frame));
    }
    Py_XDECREF(frame);
    PyErr_Clear();
}

/* The arguments, with the thread's function made a job unless the thread is a pool's. A new reference. */
static PyObject *with_thread_job(PyObject *args)
{
    struct agent *agent = PyTuple_GET_SIZE(args) ? agent_with_frames() : NULL;
    PyObject *function = agent ? PyTuple_GET_ITEM(args, 0) : NULL;

    if (!function || !PyCallable_Check(function) || !may_be_in_frame())
        return Py_NewRef(args);
    hooks_find_modules(agent);
    if (is_pool_worker(agent, function)) {
        if (!python_thread(own_thread)->has_submitted || is_gevent_worker(PyMethod_GET_SELF(function)))
            spawn_missed_item(agent);
        return Py_NewRef(args);
    }
    PyObject *job = callback_new(agent, run_thread, function);
    PyObject *changed = job ? PyTuple_New(PyTuple_GET_SIZE(args)) : NULL;
    if (!changed) {
        Py_XDECREF(job);
        PyErr_Clear();
        return Py_NewRef(args);
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); i++)
        PyTuple_SET_ITEM(changed, i, i ? Py_NewRef(PyTuple_GET_ITEM(args, i)) : job);
    emit_spawn(agent, job);
    return changed;
}

static PyObject *start_new_thread(PyObject *module, PyObject *args)
{
    PyObject *changed = with_thread_job(args), *result = plain_start_new(module, changed);

    Py_DECREF(changed);
    return result;
}

static PyObject *start_joinable_thread(PyObject *module, PyObject *args, PyObject *keywords)
{
    PyCFunctionWithKeywords start = (PyCFunctionWithKeywords)(void (*)(void))plain_start_joinable;
    PyObject *changed = with_thread_job(args), *result = start(module, changed, keywords);

    Py_DECREF(changed);
    return result;
}

static PyMethodDef *functions_of(PyObject *module)
{
    PyModuleDef *definition = module && PyModule_Check(module) ? PyModule_GetDef(module) : NULL;

    return definition ? definition->m_methods : NULL;
}

void jobs_hook(struct agent *agent)
{
    static bool is_hooked;

    if (__atomic_exchange_n(&is_hooked, true, __ATOMIC_ACQ_REL))
        return;
    PyObject *threads = agent_module(agent, agent->names._thread);
    patch_method(functions_of(threads), "start_new_thread", METH_VARARGS, &plain_start_new, start_new_thread);
    patch_method(functions_of(threads), "start_joinable_thread", METH_VARARGS | METH_KEYWORDS, &plain_start_joinable,
        AS_METHOD(start_joinable_thread));
    Py_XDECREF(threads);
    patch_method(PyContext_Type.tp_methods, "copy", METH_NOARGS, &plain_copy, copy);
    patch_method(PyContext_Type.tp_methods, "run", METH_FASTCALL | METH_KEYWORDS, &plain_run,
        AS_METHOD(run_in_context));
    plain_new_context = PyContext_Type.tp_new;
    store_release(PyContext_Type.tp_new, new_context);
}

bool jobs_hook_contexts(struct agent *agent, PyObject *module)
{
    patch_method(functions_of(module), "copy_context", METH_NOARGS, &plain_copy_context, copy_context);
    return agent->jobs.has_contexts = true;
}

/* Until tasks are followed, all spans and calls lie beneath the loop, and so take in its tasks. */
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
    int outcome = plain_task_init(task, args, keywords);
    if (is_seen && outcome < 0)
        emit_wait(agent, task, (struct wait){.reason = HAS_ENDED});
    return outcome;
}

void jobs_hook_tasks(struct agent *agent)
{
    patch_init(agent, (PyTypeObject *)agent->tasks.type, &plain_task_init, init_task);
}

/* _WorkItem.__init__(self, future, ...) */
static PyObject *init_item(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    struct agent *agent = PyVectorcall_NARGS(count) > 1 ? agent_with_frames() : NULL;

    if (agent) {
        python_thread(own_thread)->has_submitted = true;
        emit_spawn(agent, args[1]);
    }
    return PyObject_Vectorcall(((Callback *)self)->wrapped, args, count, names);
}

/* Takes the reference to `future`. With none, the call is no job. */
static PyObject *run_for(PyObject *future, PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    if (!future) {
        PyErr_Clear();
        return PyObject_Vectorcall(((Callback *)self)->wrapped, args, count, names);
    }
    struct agent *agent = ((Callback *)self)->agent;
    struct python_thread *own = python_thread(own_thread);
    begin_job(agent, own->job = future, POOL_JOB, NULL);
    PyObject *result = PyObject_Vectorcall(((Callback *)self)->wrapped, args, count, names);
    if (own->ended_job != future)
        emit_id(agent, &agent->jobs.end, future);
    own->job = own->ended_job = NULL;
    Py_DECREF(future);
    return result;
}

static PyObject *run_item(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    struct agent *agent = PyVectorcall_NARGS(count) ? agent_with_frames() : NULL;

    return run_for(agent ? PyObject_GenericGetAttr(args[0], agent->names.future) : NULL, self, args, count, names);
}

/* ThreadResult.__init__, which makes the future of an item of gevent's pool. */
static PyObject *init_gevent_item(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    struct agent *agent = PyVectorcall_NARGS(count) ? agent_with_frames() : NULL;

    if (agent)
        emit_spawn(agent, args[0]);
    return PyObject_Vectorcall(((Callback *)self)->wrapped, args, count, names);
}

/* _WorkerGreenlet.__run_task(self, func, args, kwargs, thread_result) */
static PyObject *run_gevent_item(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    bool is_job = PyVectorcall_NARGS(count) == 5 && agent_with_frames();

    return run_for(is_job ? Py_NewRef(args[4]) : NULL, self, args, count, names);
}

/* The methods that give a future its result or its exception. */
static PyObject *give_result(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    struct python_thread *own = own_thread ? python_thread(own_thread) : NULL;

    if (own && PyVectorcall_NARGS(count) && own->job == args[0]) {
        emit_id(((Callback *)self)->agent, &((Callback *)self)->agent->jobs.end, args[0]);
        own->ended_job = args[0];
        own->job = NULL;
    }
    return PyObject_Vectorcall(((Callback *)self)->wrapped, args, count, names);
}

bool jobs_hook_pools(struct agent *agent, PyObject *module)
{
    PyObject *item = dict_get(PyModule_GetDict(module), agent->names._WorkItem);
    PyObject *worker = dict_get(PyModule_GetDict(module), agent->names._worker);
    PyObject *base = agent_module(agent, agent->jobs.future_name);
    PyObject *future = base ? dict_get(PyModule_GetDict(base), agent->names.Future) : NULL;
    bool is_whole = item && worker && future;

    if (is_whole) {
        patch_python_method(agent, future, agent->names.set_result, give_result);
        patch_python_method(agent, future, agent->names.set_exception, give_result);
        patch_python_method(agent, item, agent->names.run, run_item);
        patch_python_method(agent, item, agent->names.__init__, init_item);
        store_release(agent->jobs.pool_worker, Py_NewRef(worker));
    }
    Py_XDECREF(item);
    Py_XDECREF(worker);
    Py_XDECREF(base);
    Py_XDECREF(future);
    return is_whole;
}

bool jobs_hook_gevent(struct agent *agent, PyObject *module)
{
    PyObject *worker = dict_get(PyModule_GetDict(module), agent->names._WorkerGreenlet);
    PyObject *future = dict_get(PyModule_GetDict(module), agent->names.ThreadResult);

    if (worker && future) {
        patch_python_method(agent, future, agent->names.set, give_result);
        patch_python_method(agent, future, agent->names.handle_error, give_result);
        patch_python_method(agent, worker, agent->names._WorkerGreenlet__run_task, run_gevent_item);
        patch_python_method(agent, future, agent->names.__init__, init_gevent_item);
    }
    Py_XDECREF(worker);
    Py_XDECREF(future);
    return agent->jobs.has_gevent = future != NULL;
}

int jobs_init(struct agent *agent)
{
    static const char *const fields[] = {"job_id", "tid", "job_kind", "worker"};

    if (agent_source(&agent->jobs.spawn, SOURCE_CAUSE, SPAWN_EVENT, "Qi", (const char *[]){"spawned_id", "tid"})
        || agent_source(&agent->jobs.begin, SOURCE_CAUSE, JOB_BEGIN, "Qiis", fields)
        || agent_source(&agent->jobs.end, SOURCE_CAUSE, JOB_END, "Qi", fields)
        || !(agent->jobs.pool_name = PyUnicode_InternFromString("concurrent.futures.thread"))
        || !(agent->jobs.gevent_name = PyUnicode_InternFromString("gevent.threadpool"))
        || !(agent->jobs.future_name = PyUnicode_InternFromString("concurrent.futures._base")))
        return -1;
    return 0;
}
