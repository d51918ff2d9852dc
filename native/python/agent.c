/* Create the agent of an interpreter, and find it again from any thread. */
#include "agent.h"

static struct agent *agents;

struct agent *agent_current(void)
{
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    struct python_thread *own = own_thread ? python_thread(own_thread) : NULL;
    struct agent *agent = own ? own->agent : NULL;

    if (likely(agent && load_relaxed(agent->interpreter) == interpreter))
        return agent;
    for (agent = load_acquire(agents); agent && load_relaxed(agent->interpreter) != interpreter;)
        agent = agent->next;
    if (own)
        own->agent = agent;
    return agent;
}

/* A later interpreter may get the same address, and must not find this agent. */
static void on_interpreter_end(PyObject *capsule)
{
    struct agent *agent = PyCapsule_GetPointer(capsule, NULL);

    store_relaxed(agent->interpreter, NULL);
}

struct agent *agent_make(void)
{
    struct agent *agent = calloc(1, sizeof *agent);

    if (!agent)
        return (void *)PyErr_NoMemory();
    agent->interpreter = PyInterpreterState_Get();
#define INTERN_NAME(name)                                         \
    if (!(agent->names.name = PyUnicode_InternFromString(#name))) \
        return NULL;
    FOR_EACH_NAME(INTERN_NAME)
    agent->modules = Py_NewRef(PyImport_GetModuleDict());
    PyObject *capsule = PyCapsule_New(agent, NULL, on_interpreter_end);
    PyObject *interpreter_data = PyInterpreterState_GetDict(agent->interpreter);
    int error = capsule ? PyDict_SetItemString(interpreter_data, "pmutrace", capsule) : -1;
    Py_XDECREF(capsule);
    return error ? NULL : agent;
}

void agent_publish(struct agent *agent)
{
    agent->next = load_relaxed(agents);
    while (!__atomic_compare_exchange_n(&agents, &agent->next, agent, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        continue;
}

int agent_source(struct source *source, enum source_kind kind, const char *name, const char *codes,
    const char *const *fields)
{
    const struct event_class *class = source_declare(&(struct declaration){kind, name, codes, fields});

    if (!class) {
        PyErr_NoMemory();
        return -1;
    }
    source_init(source, (struct subject){class, .name = {class->name, strlen(class->name)}});
    return 0;
}

PyObject *agent_module(struct agent *agent, PyObject *name)
{
    PyObject *module = dict_get(agent->modules, name);

    if (module && !PyModule_Check(module))
        Py_CLEAR(module);
    return module;
}

PyMethodDef *module_functions(PyObject *module)
{
    PyModuleDef *definition = module && PyModule_Check(module) ? PyModule_GetDef(module) : NULL;

    return definition ? definition->m_methods : NULL;
}

PyMethodDef *module_function(PyObject *module, const char *name)
{
    for (PyMethodDef *method = module_functions(module); method && method->ml_name; method++)
        if (!strcmp(method->ml_name, name))
            return method;
    return NULL;
}
