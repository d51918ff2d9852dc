/* Learn which asyncio task a thread runs, whichever event loop drives it.
 *
 * Every loop steps its tasks through _asyncio, which keeps the current ones in a dict. Python 3.12 and 3.13 let
 * that dict be watched. Elsewhere the steps are seen from the other side, where a coroutine is resumed.
 */
#include "writer.h"

#define WATCHES_DICT (PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000)
#define HAS_DICT (PY_VERSION_HEX < 0x030E0000)

static PyObject *current_tasks; /* The dict, or from 3.14 on the function that replaced it. */
struct task_search task_search;
static PyObject *get_running_loop, *task_type, *get_name;

#if WATCHES_DICT
static uint64_t version = 1;
static int watcher = -1;

static int tasks_changed(PyDict_WatchEvent event, PyObject *Py_UNUSED(dict), PyObject *Py_UNUSED(loop), PyObject *task)
{
    bool is_switch = event == PyDict_EVENT_ADDED || event == PyDict_EVENT_MODIFIED || event == PyDict_EVENT_DELETED;
    Thread *thread = board.recording && is_switch ? thread_current() : NULL;

    version++;
    if (thread) {
        thread->task = task;
        thread->task_version = version;
        announce_task(thread, task);
    }
    return 0;
}
#endif

static __attribute__((noinline)) bool find_asyncio(void)
{
    static PyObject *modules;

    if (!modules && Py_IsInitialized())
        modules = Py_NewRef(PyImport_GetModuleDict());
    PyObject *module = modules ? PyDict_GetItemString(modules, "_asyncio") : NULL;
    task_search.modules = module ? NULL : modules;
    if (!module) {
        task_search.seen = modules ? PyDict_GET_SIZE(modules) + board.ticks : 0;
        return false;
    }
    if ((get_running_loop = PyObject_GetAttrString(module, "_get_running_loop"))
        && (task_type = PyObject_GetAttrString(module, "Task"))
        && (get_name = PyObject_GetAttrString(task_type, "get_name")))
        current_tasks = PyObject_GetAttrString(module, HAS_DICT ? "_current_tasks" : "current_task");
#if WATCHES_DICT
    if (current_tasks && ((watcher = PyDict_AddWatcher(tasks_changed)) < 0 || PyDict_Watch(watcher, current_tasks) < 0))
        watcher = -1;
#endif
    PyErr_Clear();
    return current_tasks;
}

/* A number that changes with the current tasks, or 0 if there is none. */
static uint64_t tasks_version(void)
{
#if WATCHES_DICT
    return watcher < 0 ? 0 : version;
#elif HAS_DICT
    return ((PyDictObject *)current_tasks)->ma_version_tag;
#else
    return 0;
#endif
}

PyObject *task_find(Thread *thread)
{
    if (!current_tasks && !find_asyncio())
        return NULL;
    uint64_t version = tasks_version();
    if (likely(version && thread->task_version == version))
        return thread->task;
    PyObject *loop = PyObject_CallNoArgs(get_running_loop), *task = NULL;
    if (loop && loop != Py_None)
        task = HAS_DICT ? Py_XNewRef(PyDict_GetItem(current_tasks, loop)) : PyObject_CallOneArg(current_tasks, loop);
    PyErr_Clear();
    thread->task = task == Py_None ? NULL : task;
    thread->task_version = version;
    Py_XDECREF(loop);
    Py_XDECREF(task);
    return thread->task;
}

/* This calls no method that a subclass could have written in Python. */
void task_name(PyObject *task, struct value *value)
{
    PyObject *name = NULL;

    if (task && PyObject_TypeCheck(task, (PyTypeObject *)task_type))
        name = PyObject_CallOneArg(get_name, task);
    else if (task)
        name = PyObject_GetAttrString(task, "_name");
    if (name && !PyUnicode_Check(name))
        Py_CLEAR(name);
    if (!value_adopt(value, CODE_STRING, name))
        PyErr_Clear();
}

#if WATCHES_DICT

void tasks_follow(void)
{
}

#else

static sendfunc plain_am_send;
static PyCFunction plain_send, plain_throw;

struct step {
    Thread *thread; /* NULL if the coroutine is only one that the running task awaits. */
    PyObject *outer;
};

static struct step step_begins(void)
{
    Thread *thread = board.recording ? thread_current() : NULL;
    PyObject *task = thread ? task_current(thread) : NULL;

    if (!task || task == thread->stepping)
        return (struct step){0};
    struct step step = {thread, thread->stepping};
    thread->stepping = task;
    announce_task(thread, task);
    return step;
}

static bool is_root(PyObject *coroutine, Thread *thread)
{
    PyObject *type, *exception, *traceback;

    PyErr_Fetch(&type, &exception, &traceback);
    PyObject *task = task_current(thread), *root = task ? PyObject_CallMethod(task, "get_coro", NULL) : NULL;
    PyErr_Restore(type, exception, traceback);
    Py_XDECREF(root);
    return root == coroutine;
}

/* In the step that was under way when recording began, the first coroutine seen is not the task's own. */
static void step_ends(struct step step, PyObject *coroutine, bool suspended)
{
    if (!step.thread)
        return;
    step.thread->stepping = step.outer;
    if (suspended || is_root(coroutine, step.thread))
        announce_task(step.thread, NULL);
}

static PySendResult stepping_am_send(PyObject *coroutine, PyObject *argument, PyObject **result)
{
    struct step step = step_begins();
    PySendResult outcome = plain_am_send(coroutine, argument, result);

    step_ends(step, coroutine, outcome == PYGEN_NEXT);
    return outcome;
}

static PyObject *stepping_send(PyObject *coroutine, PyObject *argument)
{
    struct step step = step_begins();
    PyObject *result = plain_send(coroutine, argument);

    step_ends(step, coroutine, result);
    return result;
}

static PyObject *stepping_throw(PyObject *coroutine, PyObject *const *args, Py_ssize_t count)
{
    struct step step = step_begins();
    PyObject *result = ((__typeof__(&stepping_throw))(void (*)(void))plain_throw)(coroutine, args, count);

    step_ends(step, coroutine, result);
    return result;
}

void tasks_follow(void)
{
    if (plain_am_send)
        return;
    plain_am_send = PyCoro_Type.tp_as_async->am_send;
    PyCoro_Type.tp_as_async->am_send = stepping_am_send;
    for (PyMethodDef *method = PyCoro_Type.tp_methods; method->ml_name; method++) {
        if (!strcmp(method->ml_name, "send") && method->ml_flags == METH_O) {
            plain_send = method->ml_meth;
            method->ml_meth = stepping_send;
        } else if (!strcmp(method->ml_name, "throw") && method->ml_flags == METH_FASTCALL) {
            plain_throw = method->ml_meth;
            method->ml_meth = _PyCFunction_CAST(stepping_throw);
        }
    }
}

#endif
