/* The Builder type, which makes the stacks of a running recording: see include/stack_builder.h. */
#include "builder.h"

#include "merge.h"

static const char IN_USE[] = "the stack builder is in use";

/* The kernel writes a mapping to the side band before it writes any event that has an address in that mapping. */
static int catch_up(StackBuilder *base, uint64_t time)
{
    Builder *self = (Builder *)base;
    if (time <= self->known_until)
        return 0;
    PyObject *now = PyObject_CallNoArgs(self->refresh);
    if (now)
        self->known_until = PyLong_AsUnsignedLongLong(now);
    Py_XDECREF(now);
    return PyErr_Occurred() ? -1 : 0;
}

static int build(StackBuilder *base, const Capture *capture, uint64_t *words)
{
    Builder *self = (Builder *)base;
    if (catch_up(base, capture->time) < 0 || !busy_begin(&self->is_busy, IN_USE))
        return -1;
    int count = merge_stack(self, capture, words);
    busy_end(&self->is_busy);
    return count;
}

static int note(StackBuilder *base, int32_t pid, uint64_t address, uint64_t time, bool is_return)
{
    Builder *self = (Builder *)base;
    if (catch_up(base, time) < 0 || !busy_begin(&self->is_busy, IN_USE))
        return -1;
    const Address *found = builder_address(self, pid, address, time, is_return, false);
    busy_end(&self->is_busy);
    return found ? 0 : -1;
}

static PyObject *builder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *refresh, *place, *python_word;
    Machine machine;
    int number;
    if (!PyArg_ParseTuple(args, "iOOO", &number, &refresh, &place, &python_word) || !machine_of(number, &machine))
        return NULL;
    Builder *self = (Builder *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->base.build = build;
    self->base.note = note;
    self->base.catch_up = catch_up;
    self->machine = machine;
    self->refresh = Py_NewRef(refresh);
    self->place = Py_NewRef(place);
    self->python_word = Py_NewRef(python_word);
    self->sections = NO_SECTIONS;
    self->address_indexes.value_size = sizeof(uint64_t);
    self->generations.value_size = self->python_words.value_size = sizeof(uint64_t);
    return (PyObject *)self;
}

static int builder_traverse(Builder *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->refresh);
    Py_VISIT(self->place);
    Py_VISIT(self->python_word);
    return 0;
}

static void builder_dealloc(Builder *self)
{
    PyObject_GC_UnTrack(self);
    sections_clear(&self->sections);
    free(self->addresses);
    pair_clear(&self->address_indexes);
    pair_clear(&self->generations);
    pair_clear(&self->python_words);
    pair_clear(&self->interpreters);
    Py_DECREF(self->refresh);
    Py_DECREF(self->place);
    Py_DECREF(self->python_word);
    PyTypeObject *type = Py_TYPE(self);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *builder_forget(Builder *self, PyObject *args)
{
    int pid;
    if (!PyArg_ParseTuple(args, "i", &pid) || !busy_begin(&self->is_busy, IN_USE))
        return NULL;
    uint64_t *generation = pair_add(&self->generations, pid, 0);
    if (generation)
        ++*generation;
    busy_end(&self->is_busy);
    return generation ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *builder_counts(Builder *self, PyObject *Py_UNUSED(nothing))
{
    return Py_BuildValue("KKK", self->built, self->cut, self->broken);
}

static PyObject *builder_python_not_read(Builder *self, PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromUnsignedLongLong(self->python_not_read);
}

static PyMethodDef methods[] = {
    {"forget", (PyCFunction)builder_forget, METH_VARARGS, NULL},
    {"counts", (PyCFunction)builder_counts, METH_NOARGS, NULL},
    {"python_not_read", (PyCFunction)builder_python_not_read, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, builder_new},
    {Py_tp_traverse, builder_traverse},
    {Py_tp_dealloc, builder_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec builder_spec = {
    .name = STACK_BUILDER_TYPE_NAME,
    .basicsize = sizeof(Builder),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
