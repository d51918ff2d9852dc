/* Wrap the methods that create, run and finish the items of a thread pool. An item is identified by its future. */
#include "pools.h"

#include "jobs.h"
#include "patches.h"

#define SUBMIT_DEPTH 6 /* How many frames up the stack to look for the function that submits an item. */

bool is_gevent_worker(PyObject *object)
{
    return !strcmp(Py_TYPE(object)->tp_name, "_WorkerGreenlet");
}

bool is_pool_worker(struct agent *agent, PyObject *function)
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

/* A program may import the pool's module just before it submits the item that starts the pool's first thread. We then
 * hook the module too late to see that item being created. So look for its future among the variables of the function
 * that submits it, a few frames up the stack. */
void pools_spawn_missed_item(struct agent *agent, PyObject *worker)
{
    if (python_thread(own_thread)->has_submitted && !is_gevent_worker(PyMethod_GET_SELF(worker)))
        return;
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

/* Call the wrapped method as the job of `future`, and release that reference. If `future` is NULL, only call the
 * method. */
static PyObject *run_as_job(PyObject *future, PyObject *self, PyObject *const *args, size_t count, PyObject *names)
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
        end_job(agent, future);
    own->job = own->ended_job = NULL;
    Py_DECREF(future);
    return result;
}

static PyObject *run_item(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    struct agent *agent = PyVectorcall_NARGS(count) ? agent_with_frames() : NULL;

    return run_as_job(agent ? PyObject_GenericGetAttr(args[0], agent->names.future) : NULL, self, args, count, names);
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

    return run_as_job(is_job ? Py_NewRef(args[4]) : NULL, self, args, count, names);
}

/* This wraps the methods that set a future's result or exception. */
static PyObject *end_job_at_result(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    struct python_thread *own = own_thread ? python_thread(own_thread) : NULL;

    if (own && PyVectorcall_NARGS(count) && own->job == args[0]) {
        end_job(((Callback *)self)->agent, args[0]);
        own->ended_job = args[0];
        own->job = NULL;
    }
    return PyObject_Vectorcall(((Callback *)self)->wrapped, args, count, names);
}

bool pools_hook_executor(struct agent *agent, PyObject *module)
{
    PyObject *item = dict_get(PyModule_GetDict(module), agent->names._WorkItem);
    PyObject *worker = dict_get(PyModule_GetDict(module), agent->names._worker);
    PyObject *base = agent_module(agent, agent->jobs.future_name);
    PyObject *future = base ? dict_get(PyModule_GetDict(base), agent->names.Future) : NULL;
    bool is_imported = item && worker && future;

    if (is_imported) {
        patch_python_method(agent, future, agent->names.set_result, end_job_at_result);
        patch_python_method(agent, future, agent->names.set_exception, end_job_at_result);
        patch_python_method(agent, item, agent->names.run, run_item);
        patch_python_method(agent, item, agent->names.__init__, init_item);
        store_release(agent->jobs.pool_worker, Py_NewRef(worker));
    }
    Py_XDECREF(item);
    Py_XDECREF(worker);
    Py_XDECREF(base);
    Py_XDECREF(future);
    return is_imported;
}

bool pools_hook_gevent(struct agent *agent, PyObject *module)
{
    PyObject *worker = dict_get(PyModule_GetDict(module), agent->names._WorkerGreenlet);
    PyObject *future = dict_get(PyModule_GetDict(module), agent->names.ThreadResult);

    if (worker && future) {
        patch_python_method(agent, future, agent->names.set, end_job_at_result);
        patch_python_method(agent, future, agent->names.handle_error, end_job_at_result);
        patch_python_method(agent, worker, agent->names._WorkerGreenlet__run_task, run_gevent_item);
        patch_python_method(agent, future, agent->names.__init__, init_gevent_item);
    }
    Py_XDECREF(worker);
    Py_XDECREF(future);
    return agent->jobs.has_gevent = future != NULL;
}

int pools_init(struct agent *agent)
{
    agent->jobs.pool_name = PyUnicode_InternFromString("concurrent.futures.thread");
    agent->jobs.future_name = PyUnicode_InternFromString("concurrent.futures._base");
    agent->jobs.gevent_name = PyUnicode_InternFromString("gevent.threadpool");
    return agent->jobs.pool_name && agent->jobs.future_name && agent->jobs.gevent_name ? 0 : -1;
}
