/* The extension module: Python's binding of the tracer's core. */
#include "callback.h"
#include "calls.h"
#include "collections.h"
#include "emit.h"
#include "greenlets.h"
#include "jobs.h"
#include "ledger_handle.h"
#include "logs.h"
#include "module_slots.h"
#include "monitoring.h"
#include "pools.h"
#include "span.h"
#include "task_switches.h"
#include "tracepoint.h"
#include "waits.h"

static struct agent *agent_of(PyObject *module)
{
    return *(struct agent **)PyModule_GetState(module);
}

static PyObject *tracepoint(PyObject *module, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    tracer_pause(own_thread);
    hooks_first_use(agent_of(module));
    PyObject *declared = tracepoint_declare(agent_of(module), args, count, names);
    tracer_resume(own_thread);
    return declared;
}

static PyObject *declare_again(PyObject *module, PyObject *args)
{
    hooks_first_use(agent_of(module));
    return tracepoint_declare_again(agent_of(module), args);
}

static PyObject *refresh(PyObject *module, PyObject *places)
{
    const char *text = PyBytes_AsString(places);

    if (!text)
        return NULL;
    tracer_refresh(text);
    hooks_first_use(agent_of(module));
    hooks_update_if_stale(agent_of(module));
    Py_RETURN_NONE;
}

static PyObject *watch_logging(PyObject *module, PyObject *logging)
{
    logs_watch(agent_of(module), logging);
    Py_RETURN_NONE;
}

static PyObject *records_calls(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(tracer_is_recording() && tracer_wishes().calls);
}

static PyObject *mute_calls(PyObject *Py_UNUSED(module), PyObject *is_muted)
{
    struct thread *thread = tracer_thread();

    if (thread)
        python_thread(thread)->is_muted = is_muted == Py_True;
    Py_RETURN_NONE;
}

static PyObject *start(PyObject *module, PyObject *decorate)
{
    agent_of(module)->decorate = Py_NewRef(decorate);
    tracer_is_recording();
    hooks_update_if_stale(agent_of(module));
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"tracepoint", AS_METHOD(tracepoint), METH_FASTCALL | METH_KEYWORDS,
        "tracepoint($module, name, /, **fields)\n--\n\n"
        "Declare an event whose fields are each an int, float, bool, str or bytes.\n\n"
        "Call the result with the fields' values, by position or by keyword. A wrong value raises nothing."},
    {"declare_again", declare_again, METH_VARARGS, NULL},
    {"refresh", refresh, METH_O, NULL},
    {"watch_logging", watch_logging, METH_O, NULL},
    {"records_calls", records_calls, METH_NOARGS, NULL},
    {"mute_calls", mute_calls, METH_O, NULL},
    {"start", start, METH_O, NULL},
    {0},
};

static struct agent *make_agent(PyObject *module)
{
    struct agent *agent = agent_make();

    if (!agent || callbacks_init(agent) || monitoring_init(agent) || tracepoints_init(agent)
        || spans_init(agent, module) || task_switches_init(agent) || calls_init(agent) || collections_init(agent)
        || logs_init(agent) || greenlets_init(agent) || jobs_init(agent) || pools_init(agent) || waits_init(agent)
        || !(agent->providers = PyDict_New()) || !(agent->failed_providers = PyDict_New()))
        return NULL;
    agent->decorate = Py_NewRef(Py_None);
    agent_publish(agent);
    return agent;
}

/* A program that empties sys.modules and imports pmutrace again gets the same agent. */
static int execute(PyObject *module)
{
    if ((errno = -tracer_start(sizeof(struct python_thread)))) {
        PyErr_SetFromErrno(PyExc_OSError);
        return -1;
    }
    struct agent *agent = agent_current() ?: make_agent(module);
    if (!agent)
        return -1;
    *(struct agent **)PyModule_GetState(module) = agent;
    if (!(agent->declare_again = PyObject_GetAttrString(module, "declare_again"))
        || PyModule_AddType(module, agent->span_type)
        || PyModule_AddObjectRef(module, "providers", agent->providers) || PyModule_AddIntMacro(module, MAX_CONTEXTS)
        || PyModule_AddIntMacro(module, PLAN_VERSION) || PyModule_AddStringMacro(module, PLAN_MAGIC)
        || PyModule_AddIntMacro(module, STATE_VERSION))
        return -1;
    return ledger_handles_init(module);
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.tracer",
    .m_size = sizeof(struct agent *),
    .m_methods = methods,
    .m_slots = (PyModuleDef_Slot[]){{Py_mod_exec, execute}, ISOLATED_MODULE_SLOTS},
};

PyMODINIT_FUNC PyInit_tracer(void)
{
    return PyModuleDef_Init(&definition);
}
