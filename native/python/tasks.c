/* Ask the module _asyncio for the current task. Every asyncio loop, including uvloop, runs its tasks through it. */
#include "tasks.h"

#include "values.h"

bool tasks_find_asyncio(struct agent *agent, PyObject *module)
{
    PyMethodDef *get_running_loop = module_function(module, "_get_running_loop");
    PyMethodDef *current_task = module_function(module, "current_task");
    PyObject *type = dict_get(PyModule_GetDict(module), agent->names.Task);
    PyObject *current = dict_get(PyModule_GetDict(module), agent->names._current_tasks);
    PyObject *get_name = type && PyType_Check(type) ? PyObject_GetAttr(type, agent->names.get_name) : NULL;
    bool has_current = TASKS_BY_CONTEXT_WATCHER ? current_task != NULL : current && PyDict_Check(current);

    /* The module may still be being imported. */
    if (!get_running_loop || !get_name || !has_current) {
        PyErr_Clear();
        Py_XDECREF(type);
        Py_XDECREF(current);
        Py_XDECREF(get_name);
        return false;
    }
    Py_BEGIN_CRITICAL_SECTION(module);
    if (!agent->tasks.module) {
        agent->tasks.get_running_loop = get_running_loop->ml_meth;
        agent->tasks.current_task = current_task ? current_task->ml_meth : NULL;
        agent->tasks.type = type;
        agent->tasks.current = current;
        agent->tasks.get_name = get_name;
        store_release(agent->tasks.module, Py_NewRef(module));
    }
    Py_END_CRITICAL_SECTION();
    return true;
}

/* Returns a number that changes whenever some loop's current task does, or 0 if no such number is available. */
static uint64_t tasks_version(const struct agent *agent)
{
#if TASKS_BY_PATCH
    return dict_version(agent->tasks.current);
#else
    return load_relaxed(agent->tasks.version);
#endif
}

static PyObject *task_of_loop(struct agent *agent, PyObject *loop)
{
    if (!TASKS_BY_CONTEXT_WATCHER)
        return dict_get(agent->tasks.current, loop);
    fastcall_with_keywords current_task = (fastcall_with_keywords)(void (*)(void))agent->tasks.current_task;
    return current_task(agent->tasks.module, &loop, 1, NULL);
}

PyObject *task_of_asyncio(struct agent *agent, struct thread *thread)
{
    struct python_thread *own = python_thread(thread);

    if (!load_acquire(agent->tasks.module))
        return NULL;
    uint64_t version = tasks_version(agent);
    if (likely(version && own->task_version == version && own->task_agent == agent))
        return own->task;
    PyObject *loop = agent->tasks.get_running_loop(agent->tasks.module, NULL);
    PyObject *task = loop && loop != Py_None ? task_of_loop(agent, loop) : NULL;
    if (unlikely(!loop || (!task && loop != Py_None)))
        PyErr_Clear();
    own->task = task == Py_None ? NULL : task;
    own->task_version = version;
    own->task_agent = agent;
    Py_XDECREF(loop);
    Py_XDECREF(task);
    return own->task;
}

bool task_loop_is_running(struct agent *agent)
{
    if (!load_acquire(agent->tasks.module))
        return false;
    PyObject *loop = agent->tasks.get_running_loop(agent->tasks.module, NULL);
    if (!loop)
        PyErr_Clear();
    Py_XDECREF(loop);
    return loop && loop != Py_None;
}

enum task_kind task_kind(struct thread *thread, PyObject *task)
{
    if (task && task == python_thread(thread)->greenlet)
        return GREENLET_TASK;
    if (task && task == python_thread(thread)->framework_task)
        return PyContext_CheckExact(task) ? CONTEXT_TASK : COROUTINE_TASK;
    return ASYNCIO_TASK;
}

/* This calls no method that a subclass could override in Python. */
void task_name(struct agent *agent, struct thread *thread, PyObject *task, struct value *value)
{
    enum task_kind kind = task_kind(thread, task);
    PyObject *name = NULL;

    if (kind == GREENLET_TASK)
        name = PyType_GetName(Py_TYPE(task));
    else if (kind != ASYNCIO_TASK)
        name = PyObject_GenericGetAttr(python_thread(thread)->framework_coroutine, agent->names.__qualname__);
    else if (task && PyObject_TypeCheck(task, (PyTypeObject *)agent->tasks.type))
        name = PyObject_CallOneArg(agent->tasks.get_name, task);
    else if (task)
        name = PyObject_GenericGetAttr(task, agent->names._name);
    if (name && !PyUnicode_Check(name))
        Py_CLEAR(name);
    if (!value_adopt(value, CODE_STRING, name))
        PyErr_Clear();
}
