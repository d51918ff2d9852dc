/* The module pmutrace._native.unwind, with its Unwinder type. */
#include "step.h"

#include "busy.h"
#include "module_slots.h"
#include "pair_table.h"

enum { MAX_CACHED = 1 << 18, EM_X86_64 = 62, EM_AARCH64 = 183 };

typedef struct {
    Frames frames;
    PyObject *bytes;
} Module;

/* A rule holds until its process's mappings change. */
typedef struct {
    uint64_t generation;
    Rule rule;
} Cached;

typedef struct {
    Unwinder base;
    atomic_bool is_busy;
    Machine machine;
    PyObject *locate;
    PairTable modules, rules, generations; /* by the section's identity; by pid and address; by pid */
} Walker;

static const Frames *frames_of(Walker *self, PyObject *bytes, uint64_t address)
{
    Module *module = pair_add(&self->modules, (uintptr_t)bytes, address);
    if (module && !module->bytes) {
        const uint8_t *start = (const uint8_t *)PyBytes_AS_STRING(bytes);
        module->frames = (Frames){.section = {start, start + PyBytes_GET_SIZE(bytes), false}, .address = address};
        module->bytes = frames_index(&module->frames) ? Py_NewRef(bytes) : NULL;
    }
    return module && module->bytes ? &module->frames : (PyErr_NoMemory(), NULL);
}

static const Rule *rule_at(Walker *self, int32_t pid, uint64_t generation, uint64_t address)
{
    Cached *cached = pair_find(&self->rules, pid, address);
    if (cached && cached->generation == generation)
        return &cached->rule;
    PyObject *found = PyObject_CallFunction(self->locate, "iK", pid, (unsigned long long)address), *bytes;
    unsigned long long section, inside;
    const Frames *frames = NULL;
    if (found && found != Py_None && PyArg_ParseTuple(found, "SKK", &bytes, &section, &inside))
        frames = frames_of(self, bytes, section);
    Py_XDECREF(found);
    if (PyErr_Occurred())
        return NULL;
    if (self->rules.used >= MAX_CACHED)
        pair_clear(&self->rules);
    if (!(cached = pair_add(&self->rules, pid, address)))
        return PyErr_NoMemory(), NULL;
    cached->generation = generation;
    cached->rule = frames ? frames_rule(frames, &self->machine, inside) : (Rule){.is_known = false};
    return &cached->rule;
}

static int unwind(Unwinder *base, const StackCopy *copy, uint64_t *addresses, int most, bool *is_whole)
{
    Walker *self = (Walker *)base;
    if (!busy_begin(&self->is_busy, "the unwinder is in use"))
        return -1;
    const uint64_t *changes = pair_find(&self->generations, copy->pid, 0), generation = changes ? *changes : 0;
    Registers now = {copy->ip, copy->sp, copy->fp, copy->lr, true, self->machine.has_link_register};
    Step step = STEPPED;
    int count = 0;
    /* A return address can lie just past the function that made the call. An interrupted address cannot. */
    for (bool was_interrupted = true; step == STEPPED && count < most;) {
        addresses[count++] = now.ip;
        const Rule *rule = rule_at(self, copy->pid, generation, now.ip - !was_interrupted);
        if (!rule) {
            count = -1;
            break;
        }
        step = step_out(&self->machine, copy, rule, &now);
        was_interrupted = rule->is_signal;
    }
    *is_whole = step == OUTERMOST;
    busy_end(&self->is_busy);
    return count;
}

static PyObject *walker_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    int machine;
    PyObject *locate;
    if (!PyArg_ParseTuple(args, "iO", &machine, &locate))
        return NULL;
    if (machine != EM_X86_64 && machine != EM_AARCH64)
        return PyErr_Format(PyExc_ValueError, "cannot unwind the stacks of ELF machine %d", machine);
    Walker *self = (Walker *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->base.unwind = unwind;
    self->machine = machine == EM_X86_64 ? (Machine){.sp = 7, .fp = 6, .ip = 16} : (Machine){31, 29, 32, true};
    self->locate = Py_NewRef(locate);
    self->modules.value_size = sizeof(Module);
    self->rules.value_size = sizeof(Cached);
    self->generations.value_size = sizeof(uint64_t);
    return (PyObject *)self;
}

static void walker_dealloc(Walker *self)
{
    for (size_t i = 0; i < self->modules.capacity; i++) {
        Module *module = pair_value(&self->modules, i);
        free(module->frames.functions);
        Py_XDECREF(module->bytes);
    }
    pair_clear(&self->modules), pair_clear(&self->rules), pair_clear(&self->generations);
    Py_DECREF(self->locate);
    PyTypeObject *type = Py_TYPE(self);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *walker_forget(Walker *self, PyObject *args)
{
    int pid;
    if (!PyArg_ParseTuple(args, "i", &pid) || !busy_begin(&self->is_busy, "the unwinder is in use"))
        return NULL;
    uint64_t *generation = pair_add(&self->generations, pid, 0);
    if (generation)
        ++*generation;
    busy_end(&self->is_busy);
    return generation ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *walker_unwind(Walker *self, PyObject *args)
{
    StackCopy copy;
    uint64_t addresses[1024];
    bool is_whole;
    if (!PyArg_ParseTuple(args, "i(KKKK)Ky#", &copy.pid, &copy.ip, &copy.sp, &copy.fp, &copy.lr, &copy.address,
                          &copy.bytes, &copy.size))
        return NULL;
    int count = unwind(&self->base, &copy, addresses, sizeof addresses / sizeof *addresses, &is_whole);
    Py_ssize_t size = count * sizeof *addresses;
    return count < 0 ? NULL : Py_BuildValue("y#N", addresses, size, PyBool_FromLong(is_whole));
}

static PyMethodDef methods[] = {
    {"forget", (PyCFunction)walker_forget, METH_VARARGS, NULL},
    {"unwind", (PyCFunction)walker_unwind, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot type_slots[] = {
    {Py_tp_new, walker_new},
    {Py_tp_dealloc, walker_dealloc},
    {Py_tp_methods, methods},
    {0},
};

static PyType_Spec spec = {
    .name = UNWINDER_TYPE_NAME,
    .basicsize = sizeof(Walker),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = type_slots,
};

static int add_type(PyObject *module)
{
    PyObject *type = PyType_FromModuleAndSpec(module, &spec, NULL);
    int result = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return result;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_type}, ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pmutrace._native.unwind", .m_slots = slots};

PyMODINIT_FUNC PyInit_unwind(void)
{
    return PyModuleDef_Init(&definition);
}
