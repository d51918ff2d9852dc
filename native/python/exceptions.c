/* Tell two kinds of exception apart: a value could not be converted, or a signal handler raised during the
 * conversion. */
#include "exceptions.h"

#include <signal.h>

#include "values.h"

static bool is_or_contains(PyObject *object, PyObject *wanted)
{
    for (Py_ssize_t i = 0; PyTuple_CheckExact(object) && i < PyTuple_GET_SIZE(object); i++)
        if (PyTuple_GET_ITEM(object, i) == wanted)
            return true;
    return object == wanted;
}

/* Only a signal handler gets the frame of its own caller as an argument. */
static bool has_caller_as_argument(PyFrameObject *frame, PyCodeObject *code)
{
    PyObject *caller = (PyObject *)PyFrame_GetBack(frame), *names = PyCode_GetVarnames(code);
    PyObject *locals = caller && names ? PyFrame_GetLocals(frame) : NULL;
    bool has = false;

    for (int i = 0; locals && !has && i < code_argument_count(code); i++) {
        PyObject *argument = PyObject_GetItem(locals, PyTuple_GET_ITEM(names, i));

        has = argument && is_or_contains(argument, caller);
        Py_XDECREF(argument);
        PyErr_Clear();
    }
    Py_XDECREF(locals);
    Py_XDECREF(names);
    Py_XDECREF(caller);
    return has;
}

static bool runs_code(struct agent *agent, PyObject *callable, PyCodeObject *code, int depth)
{
    if (PyMethod_Check(callable))
        callable = PyMethod_GET_FUNCTION(callable);
    if (PyFunction_Check(callable))
        return PyFunction_GET_CODE(callable) == (PyObject *)code;
    if (!depth || !PyCallable_Check(callable) || PyCFunction_Check(callable))
        return false;
    bool is_partial = !strcmp(Py_TYPE(callable)->tp_name, "functools.partial");
    PyObject *inner = is_partial ? PyObject_GetAttr(callable, agent->names.func)
                                 : PyObject_GetAttr((PyObject *)Py_TYPE(callable), agent->names.__call__);
    bool runs = inner && runs_code(agent, inner, code, depth - 1);
    Py_XDECREF(inner);
    PyErr_Clear();
    return runs;
}

/* This also finds a signal handler that has deleted its arguments. */
static bool is_installed_handler(struct agent *agent, PyCodeObject *code)
{
    PyObject *module = agent_module(agent, agent->names._signal);
    PyMethodDef *get_handler = module ? module_function(module, "getsignal") : NULL;
    bool is_installed = false;

    for (int signal = 1; get_handler && !is_installed && signal < NSIG; signal++) {
        PyObject *number = PyLong_FromLong(signal), *handler = number ? get_handler->ml_meth(module, number) : NULL;

        is_installed = handler && runs_code(agent, handler, code, 3);
        Py_XDECREF(handler);
        Py_XDECREF(number);
        PyErr_Clear();
    }
    Py_XDECREF(module);
    return is_installed;
}

bool exception_belongs_to_program(struct agent *agent, PyObject *exception)
{
    if (!PyErr_GivenExceptionMatches(exception, PyExc_Exception))
        return true;
    PyObject *traceback = PyException_GetTraceback(exception);
    bool is_from_handler = false;
    for (PyTracebackObject *entry = (PyTracebackObject *)traceback; entry && !is_from_handler; entry = entry->tb_next) {
        PyCodeObject *code = PyFrame_GetCode(entry->tb_frame);

        is_from_handler = has_caller_as_argument(entry->tb_frame, code) || is_installed_handler(agent, code);
        Py_DECREF(code);
    }
    Py_XDECREF(traceback);
    PyErr_Clear();
    return is_from_handler;
}

static int raise_again(void *exception)
{
    exception_restore(exception);
    return -1;
}

/* Only the main thread runs pending calls and signal handlers. Any other thread can only be given an exception type to
 * raise. */
void exception_postpone(PyObject *exception)
{
    bool is_main = PyThread_get_thread_native_id() == (unsigned long)getpid()
        && PyInterpreterState_Get() == PyInterpreterState_Main();

    if (is_main && Py_AddPendingCall(raise_again, exception) == 0)
        return;
    PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), (PyObject *)Py_TYPE(exception));
    Py_DECREF(exception);
}

void exception_clear_or_postpone(struct agent *agent)
{
    PyObject *exception = exception_take();

    if (exception && exception_belongs_to_program(agent, exception))
        exception_postpone(exception);
    else
        Py_XDECREF(exception);
}

void exception_report(struct agent *agent, PyObject *exception, const char *before, const char *subject,
    const char *after)
{
    PyThreadState *state = PyThreadState_Get();
    const char *type = Py_TYPE(exception)->tp_name;
    struct value text;

    tracer_pause(own_thread);
    PyThreadState_EnterTracing(state);
    if (!value_adopt(&text, CODE_STRING, Py_NewRef(exception)))
        exception_clear_or_postpone(agent);
    PyThreadState_LeaveTracing(state);
    tracer_note("%s%.200s%s: %s%s%s", before, subject, after, type, text.length ? ": " : "", text.text);
    values_release(&text, 1);
    tracer_resume(own_thread);
}

void *raise_error(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    PyObject *text = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    PyObject *module = text ? PyImport_ImportModule("pmutrace.errors") : NULL;
    PyObject *type = module ? PyObject_GetAttrString(module, "Error") : NULL;
    if (type)
        PyErr_SetObject(type, text);
    Py_XDECREF(type);
    Py_XDECREF(module);
    Py_XDECREF(text);
    return NULL;
}
