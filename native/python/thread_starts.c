/* Wrap the functions of the module _thread that start a thread. */
#include "thread_starts.h"

#include "jobs.h"
#include "patches.h"
#include "pools.h"
#include "tasks.h"

static PyCFunction original_start_new, original_start_joinable;

static PyObject *run_thread(PyObject *self, PyObject *const *args, size_t count, PyObject *names)
{
    struct agent *agent = agent_with_frames();
    PyObject *function = ((Callback *)self)->wrapped;

    if (agent)
        begin_job(agent, self, THREAD_JOB, thread_of_method(agent, function));
    PyObject *result = PyObject_Vectorcall(function, args, count, names);
    if (agent)
        end_job(agent, self);
    return result;
}

static bool may_be_in_frame(void)
{
    const struct python_thread *own = python_thread(own_thread);

    return own->call_depth || own->last_span_id || own->has_had_job;
}

/* Returns a new reference to the arguments for starting a thread, with the thread's function wrapped as a job. The
 * threads of a pool are not wrapped, since each of their items is a job. */
static PyObject *with_thread_job(PyObject *args)
{
    struct agent *agent = PyTuple_GET_SIZE(args) ? agent_with_frames() : NULL;
    PyObject *function = agent ? PyTuple_GET_ITEM(args, 0) : NULL;

    if (!function || !PyCallable_Check(function) || !may_be_in_frame())
        return Py_NewRef(args);
    hooks_find_modules(agent);
    if (is_pool_worker(agent, function)) {
        pools_spawn_missed_item(agent, function);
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
    PyObject *changed = with_thread_job(args), *result = original_start_new(module, changed);

    Py_DECREF(changed);
    return result;
}

static PyObject *start_joinable_thread(PyObject *module, PyObject *args, PyObject *keywords)
{
    PyCFunctionWithKeywords start = (PyCFunctionWithKeywords)(void (*)(void))original_start_joinable;
    PyObject *changed = with_thread_job(args), *result = start(module, changed, keywords);

    Py_DECREF(changed);
    return result;
}

void thread_starts_hook(struct agent *agent)
{
    if (load_relaxed(original_start_new))
        return;
    PyObject *threads = agent_module(agent, agent->names._thread);
    patch_method(module_functions(threads), "start_new_thread", METH_VARARGS, &original_start_new, start_new_thread);
    patch_method(module_functions(threads), "start_joinable_thread", METH_VARARGS | METH_KEYWORDS,
        &original_start_joinable, AS_METHOD(start_joinable_thread));
    Py_XDECREF(threads);
}
