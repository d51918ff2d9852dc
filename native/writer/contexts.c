/* The values of contexts, other than counters. */
#include "writer.h"

#include <sched.h>

enum {
    CONTEXT_PTHREAD_ID = QUICK_CONTEXTS,
    CONTEXT_CPU_ID,
    CONTEXT_IP,
    CONTEXT_THREAD_NAME,
    CONTEXT_TASK_NAME,
    CONTEXT_UID, /* `slot` picks the real, effective or saved id. */
    CONTEXT_GID,
    CONTEXT_NAMESPACE, /* `key` is its path. */
    CONTEXT_APP,
    CONTEXT_KINDS,
};

static const char *const kind_names[CONTEXT_KINDS] = {
    "counter", "vtid", "vpid", "procname", "pthread_id", "cpu_id", "ip",
    "thread_name", "task_name", "uid", "gid", "namespace", "app",
};

PyObject *providers;

static PyObject *threading_name, *active_name, *name_name;

int contexts_init(PyObject *module)
{
    if (!(threading_name = PyUnicode_InternFromString("threading"))
        || !(active_name = PyUnicode_InternFromString("_active")) || !(name_name = PyUnicode_InternFromString("_name"))
        || !(providers = PyDict_New()))
        return -1;
    return PyModule_AddObjectRef(module, "providers", providers);
}

/* A description is (kind, slot, key). */
bool context_parse(struct context *context, PyObject *description)
{
    const char *kind;

    if (!PyArg_ParseTuple(description, "siU", &kind, &context->slot, &context->key))
        return false;
    for (context->kind = 0; context->kind < CONTEXT_KINDS; context->kind++)
        if (!strcmp(kind, kind_names[context->kind]) && context->slot >= 0 && context->slot < MAX_CONTEXTS)
            return true;
    PyErr_Format(PyExc_ValueError, "unknown context %R", description);
    return false;
}

/* threading.current_thread() would register a thread that Python did not start. */
static PyObject *thread_name(const Thread *thread)
{
    static PyObject *active;

    if (!active && Py_IsInitialized()) {
        PyObject *threading = PyDict_GetItem(PyImport_GetModuleDict(), threading_name);
        active = threading ? PyObject_GetAttr(threading, active_name) : NULL;
        PyErr_Clear();
    }
    PyObject *ident = active ? PyLong_FromUnsignedLong(PyThread_get_thread_ident()) : NULL;
    PyObject *object = ident ? PyDict_GetItem(active, ident) : NULL;
    Py_XDECREF(ident);
    if (object)
        return PyObject_GenericGetAttr(object, name_name);
    return PyUnicode_FromString(thread->tid == process_id ? "MainThread" : "");
}

static uint64_t instruction_address(void)
{
    PyFrameObject *frame = PyEval_GetFrame();

    if (!frame)
        return 0;
    PyCodeObject *code = PyFrame_GetCode(frame);
    uint64_t address = (uintptr_t)code->co_code_adaptive + PyFrame_GetLasti(frame);
    Py_DECREF(code);
    return address;
}

static void provide(PyObject *key, Thread *thread, struct value *value, bool typed)
{
    PyObject *provider = thread->providing ? NULL : PyDict_GetItem(providers, key), *object = NULL;
    PyThreadState *state = PyThreadState_Get();

    *value = typed ? value_number(CODE_NONE, 0) : value_text("", 0);
    if (!provider)
        return;
    thread->providing = true;
    PyThreadState_EnterTracing(state);
    Py_INCREF(provider);
    if (PyContextVar_CheckExact(provider))
        PyContextVar_Get(provider, NULL, &object);
    else
        object = PyObject_CallNoArgs(provider);
    Py_DECREF(provider);
    if (object == Py_None)
        Py_DECREF(object);
    else if (object && typed)
        value_adopt(value, PyLong_Check(object) ? CODE_S64 : PyFloat_Check(object) ? CODE_DOUBLE : CODE_STRING, object);
    else if (object)
        value_adopt(value, CODE_STRING, object);
    PyThreadState_LeaveTracing(state);
    thread->providing = false;
    if (PyErr_Occurred())
        runtime_complain(thread, "report_provider", key);
}

/* With `typed`, a provider's number stays a number, and its silence is CODE_NONE. */
void context_get(const struct context *context, Thread *thread, struct value *value, bool typed)
{
    uid_t ids[3];
    struct stat status;

    switch (context->kind) {
    case CONTEXT_VTID:
        *value = value_number(CODE_S32, thread->tid);
        break;
    case CONTEXT_VPID:
        *value = value_number(CODE_S32, process_id);
        break;
    case CONTEXT_PTHREAD_ID:
        *value = value_number(CODE_U64, (uintptr_t)pthread_self());
        break;
    case CONTEXT_PROCNAME:
        *value = value_text(thread_procname(thread), 0);
        value->length = strlen(value->text);
        value->code = CODE_PROCNAME;
        break;
    case CONTEXT_CPU_ID:
        *value = value_number(CODE_S32, sched_getcpu());
        break;
    case CONTEXT_IP:
        *value = value_number(CODE_U64, instruction_address());
        break;
    case CONTEXT_THREAD_NAME:
        if (!value_adopt(value, CODE_STRING, thread_name(thread)))
            PyErr_Clear();
        break;
    case CONTEXT_TASK_NAME:
        task_name(task_current(thread), value);
        break;
    case CONTEXT_UID:
    case CONTEXT_GID:
        (context->kind == CONTEXT_UID ? getresuid : getresgid)(&ids[0], &ids[1], &ids[2]);
        *value = value_number(CODE_U32, ids[context->slot % 3]);
        break;
    case CONTEXT_NAMESPACE:
        /* As in LTTng, 0 is a kind of namespace that this kernel lacks. No real one has that inode. */
        *value = value_number(CODE_U64, stat(PyUnicode_AsUTF8(context->key), &status) ? 0 : status.st_ino);
        break;
    default:
        provide(context->key, thread, value, typed);
    }
}
