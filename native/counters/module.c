/* The extension's entry point. */
#include "module.h"

#include "base/memory.h"
#include "counters/recipe.h"
#include "packet.h"
#include "module_types.h"

static PyModuleDef definition;

struct module_state *state_of(PyTypeObject *type)
{
    return PyModule_GetState(PyType_GetModuleByDef(type, &definition));
}

void object_free(void *object)
{
    PyTypeObject *type = Py_TYPE((PyObject *)object);

    type->tp_free(object);
    Py_DECREF(type);
}

PyObject *tuple_of_counts(const uint64_t *values, uint32_t count)
{
    PyObject *tuple = PyTuple_New(count);

    for (uint32_t i = 0; tuple && i < count; i++) {
        PyObject *value = values[i] == COUNTER_UNREAD ? Py_NewRef(Py_None) : PyLong_FromUnsignedLongLong(values[i]);

        if (value)
            PyTuple_SET_ITEM(tuple, i, value);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* In C, since a program may have replaced os.environ with a mock. */
static PyObject *mapped_reads_allowed(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    static const char *const refusals[] = {"0", "no", "off", "false"};
    const char *setting = getenv("PMUTRACE_MAPPED_READS");
    char word[8], more;

    if (setting && sscanf(setting, " %7s %c", word, &more) == 1)
        for (size_t i = 0; i < COUNT_OF(refusals); i++)
            if (!strcasecmp(word, refusals[i]))
                Py_RETURN_FALSE;
    Py_RETURN_TRUE;
}

static PyObject *text_of_problem(PyObject *Py_UNUSED(module), PyObject *number)
{
    long problem = PyLong_AsLong(number);

    if (problem == -1 && PyErr_Occurred())
        return NULL;
    return PyUnicode_FromString(problem_text(problem >= 0 && problem < PROBLEM_COUNT ? problem : PROBLEM_UNREADABLE));
}

/* This extension has its own copy of the core. Another thread may hold one of its locks as the program forks. */
static void take_locks(void)
{
    lock_take(&descriptors_lock);
    lock_take(&memory_lock);
}

static void release_locks(void)
{
    lock_release(&memory_lock);
    lock_release(&descriptors_lock);
}

static void guard_forks(void)
{
    pthread_atfork(take_locks, release_locks, release_locks);
}

static int add_constants(PyObject *module)
{
#define NAMED(constant) {#constant, constant}
    static const struct {
        const char *name;
        int value;
    } numbers[] = {
        {"READ_DONE", PROBLEM_NONE}, {"READ_LOST_PMU", PROBLEM_LOST_PMU}, {"READ_DISABLED", PROBLEM_DISABLED},
        NAMED(WAY_READ), NAMED(WAY_RING), NAMED(WAY_CLOCK), NAMED(WAY_STILL), NAMED(WAY_DIRECT),
        NAMED(RECIPE_MAY_NARROW), NAMED(RECIPE_MAY_LEAVE_GROUP), NAMED(RECIPE_ALWAYS_ZERO), NAMED(ARM_USER_ACCESS),
    };

    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        if (PyModule_AddIntConstant(module, numbers[i].name, numbers[i].value) < 0)
            return -1;
    return PyModule_AddStringMacro(module, RECIPE_HEADER_FORMAT)
        || PyModule_AddStringMacro(module, RECIPE_ENTRY_FORMAT);
}

static int module_exec(PyObject *module)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct module_state *state = PyModule_GetState(module);

    pthread_once(&once, guard_forks);
    if (module_add_type(module, &reader_spec, &state->reader_type)
        || module_add_type(module, &meter_spec, &state->meter_type)
        || module_add_type(module, &ring_spec, NULL) || module_add_type(module, &block_spec, NULL)
        || module_add_type(module, &trace_counters_spec, NULL) || add_constants(module))
        return -1;
    return 0;
}

static int module_traverse(PyObject *module, visitproc visit, void *arg)
{
    struct module_state *state = PyModule_GetState(module);

    Py_VISIT(state->reader_type);
    Py_VISIT(state->meter_type);
    return 0;
}

static int module_clear(PyObject *module)
{
    struct module_state *state = PyModule_GetState(module);

    Py_CLEAR(state->reader_type);
    Py_CLEAR(state->meter_type);
    return 0;
}

static void module_free(void *module)
{
    module_clear(module);
}

static PyMethodDef methods[] = {
    {"mapped_reads_allowed", mapped_reads_allowed, METH_NOARGS, NULL},
    {"problem_text", text_of_problem, METH_O, NULL},
    {0},
};

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, module_exec},
#ifdef Py_mod_multiple_interpreters
    {Py_mod_multiple_interpreters, Py_MOD_PER_INTERPRETER_GIL_SUPPORTED},
#endif
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = MODULE_NAME,
    .m_size = sizeof(struct module_state),
    .m_methods = methods,
    .m_slots = slots,
    .m_traverse = module_traverse,
    .m_clear = module_clear,
    .m_free = module_free,
};

PyMODINIT_FUNC PyInit_counters(void)
{
    return PyModuleDef_Init(&definition);
}
