/* Get the values of the contexts thread_name, task_name, ip and $app. */
#include "contexts.h"

#include "exceptions.h"
#include "tasks.h"
#include "values.h"

static PyObject *active_threads(struct agent *agent)
{
    PyObject *active = load_acquire(agent->active_threads);
    PyObject *threading = active ? NULL : agent_module(agent, agent->names.threading);

    if (threading && (active = dict_get(PyModule_GetDict(threading), agent->names._active))) {
        if (PyDict_CheckExact(active))
            store_release(agent->active_threads, active);
        else
            Py_CLEAR(active);
    }
    Py_XDECREF(threading);
    return active;
}

/* threading.current_thread() would register a thread that Python did not start. */
void thread_name(struct agent *agent, const struct thread *thread, struct value *value)
{
    PyObject *active = active_threads(agent);
    PyObject *ident = active ? PyLong_FromUnsignedLong(PyThread_get_thread_ident()) : NULL;
    PyObject *object = ident ? dict_get(active, ident) : NULL;
    PyObject *name = object ? PyObject_GenericGetAttr(object, agent->names._name) : NULL;

    if (name && !PyUnicode_Check(name))
        Py_CLEAR(name);
    if (!value_adopt(value, CODE_STRING, name) && thread->tid == tracer.pid)
        *value = value_text("MainThread", strlen("MainThread"));
    Py_XDECREF(object);
    Py_XDECREF(ident);
    PyErr_Clear();
}

static uint64_t instruction_address(void)
{
    PyFrameObject *frame = PyEval_GetFrame();

    if (!frame)
        return 0;
    PyCodeObject *code = PyFrame_GetCode(frame);
    uint64_t address = code_address(code, PyFrame_GetLasti(frame));
    Py_DECREF(code);
    return address;
}

/* Report the first failure of each provider in a recording. Returns false if the exception was not the provider's own,
 * but came from a signal handler or an exit. */
static bool report_provider(struct agent *agent, PyObject *key, const char *name)
{
    PyObject *exception = exception_take();

    if (exception_belongs_to_program(agent, exception)) {
        tracer_note("events were dropped, as the program was interrupted in the provider of $app.%.200s", name);
        exception_postpone(exception);
        return false;
    }
    PyObject *epoch = PyLong_FromUnsignedLongLong(load_relaxed(tracer.epoch));
    PyObject *last = dict_get(agent->failed_providers, key);
    bool is_first = epoch && !(last && PyObject_RichCompareBool(last, epoch, Py_EQ));
    if (is_first && PyDict_SetItem(agent->failed_providers, key, epoch) == 0)
        exception_report(agent, exception, "the context $app.", name, " is empty where its provider failed");
    Py_XDECREF(last);
    Py_XDECREF(epoch);
    Py_DECREF(exception);
    return true;
}

static void ask_provider(PyObject *provider, struct supplied *supplied)
{
    PyObject *object = NULL;

    if (PyContextVar_CheckExact(provider))
        PyContextVar_Get(provider, NULL, &object);
    else
        object = PyObject_CallNoArgs(provider);
    if (object && object != Py_None && value_adopt(&supplied->stored, CODE_STRING, Py_NewRef(object))) {
        supplied->typed = value_text(supplied->stored.text, supplied->stored.length);
        if (PyFloat_Check(object) || PyLong_Check(object)) {
            struct value number;

            /* An int of more than 64 bits is kept as text. */
            if (value_convert(&number, PyFloat_Check(object) ? CODE_DOUBLE : CODE_S64, object))
                supplied->typed = number;
            PyErr_Clear();
        }
    }
    Py_XDECREF(object);
}

static bool provide(struct agent *agent, struct python_thread *own, struct supplied *supplied)
{
    PyThreadState *state = PyThreadState_Get();
    PyObject *key = PyUnicode_FromString(supplied->context->key);
    PyObject *provider = key ? dict_get(agent->providers, key) : NULL;
    bool is_done = true;

    if (provider) {
        own->is_providing = true;
        PyThreadState_EnterTracing(state);
        ask_provider(provider, supplied);
        PyThreadState_LeaveTracing(state);
        if (PyErr_Occurred())
            is_done = report_provider(agent, key, supplied->context->key);
        own->is_providing = false;
    }
    Py_XDECREF(provider);
    Py_XDECREF(key);
    PyErr_Clear();
    return is_done;
}

bool context_supply(struct agent *agent, struct thread *thread, struct supplied *supplied, bool may_call)
{
    supplied->stored = value_text("", 0);
    supplied->typed = value_number(CODE_NONE, 0);
    switch (supplied->context->kind) {
    case CONTEXT_IP:
        supplied->stored = value_number(CODE_U64, instruction_address());
        break;
    case CONTEXT_THREAD_NAME:
        thread_name(agent, thread, &supplied->stored);
        break;
    case CONTEXT_TASK_NAME:
        task_name(agent, thread, task_current(agent, thread), &supplied->stored);
        break;
    default:
        return !may_call || python_thread(thread)->is_providing || provide(agent, python_thread(thread), supplied);
    }
    supplied->typed = supplied->stored;
    return true;
}
