/* The Unwinder type, which unwinds the stack copies in a perf.data file. */
#include "unwinder.h"

#include "sections.h"

#include "busy.h"

enum { MAX_CACHED = 1 << 18 };

/* A rule is valid until its process's mappings change, which raises the process's generation. */
typedef struct {
    uint64_t generation;
    Rule rule;
} Cached;

typedef struct {
    Unwinder base;
    atomic_bool is_busy;
    Machine machine;
    PyObject *locate;
    PairTable sections, rules, generations; /* by the section's identity; by pid and address; by pid */
} Walker;

static const Rule *rule_at(Walker *self, int32_t pid, uint64_t generation, uint64_t address)
{
    Cached *cached = pair_find(&self->rules, pid, address);
    if (cached && cached->generation == generation)
        return &cached->rule;
    PyObject *found = PyObject_CallFunction(self->locate, "iK", pid, (unsigned long long)address), *bytes;
    unsigned long long section, inside;
    const Frames *frames = NULL;
    if (found && found != Py_None && PyArg_ParseTuple(found, "SKK", &bytes, &section, &inside))
        frames = sections_get(&self->sections, bytes, section);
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
    Machine machine;
    int number;
    PyObject *locate;
    if (!PyArg_ParseTuple(args, "iO", &number, &locate) || !machine_of(number, &machine))
        return NULL;
    Walker *self = (Walker *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->base.unwind = unwind;
    self->machine = machine;
    self->locate = Py_NewRef(locate);
    self->sections = NO_SECTIONS;
    self->rules.value_size = sizeof(Cached);
    self->generations.value_size = sizeof(uint64_t);
    return (PyObject *)self;
}

static void walker_dealloc(Walker *self)
{
    sections_clear(&self->sections), pair_clear(&self->rules), pair_clear(&self->generations);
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

PyType_Spec unwinder_spec = {
    .name = UNWINDER_TYPE_NAME,
    .basicsize = sizeof(Walker),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = type_slots,
};
