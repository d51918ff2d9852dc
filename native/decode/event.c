/* The Event type: one decoded event, as Python sees it. */
#include "cursor.h"

/* A number becomes a Python object only when it is asked for. Any other value does so at once, because it points
 * into the stream's window, which will move. */
typedef union {
    uint64_t number;
    PyObject *object;
} Slot;

typedef struct {
    PyObject_VAR_HEAD
    PyObject *decoder; /* owns `class` */
    PyObject *stacks;  /* or NULL */
    const EventClass *class;
    int64_t timestamp;
    uint64_t gaps;
    uint32_t class_index, stream_index;
    Slot slots[];
} EventObject;

static bool is_number(const Field *field)
{
    return field->kind == INTEGER || field->kind == FLOAT;
}

static PyObject *to_object(const Field *field, const Value *value)
{
    PyObject *all;
    switch (field->kind) {
    case INTEGER:
        if (is_unread(field, value))
            Py_RETURN_NONE;
        if (unlikely(field->form == BOOLEAN))
            return PyBool_FromLong(value->u);
        return field->is_signed ? PyLong_FromLongLong(value->i) : PyLong_FromUnsignedLongLong(value->u);
    case FLOAT:
        return PyFloat_FromDouble(value->f);
    case STRING:
    case TEXT:
        return PyUnicode_DecodeUTF8(value->text, value->size, "replace");
    case BLOB:
        return PyBytes_FromStringAndSize(value->text, value->size);
    case ABSENT:
        Py_RETURN_NONE;
    case ARRAY:
        all = PyList_New(value->size);
        for (uint64_t i = 0; all && i < value->size; i++) {
            PyObject *item = to_object(field->members, &value->items[i]);
            if (item)
                PyList_SET_ITEM(all, i, item);
            else
                Py_CLEAR(all);
        }
        return all;
    case STRUCT:
        all = PyDict_New();
        for (uint64_t i = 0; all && i < value->size; i++) {
            PyObject *item = to_object(&field->members[i], &value->items[i]);
            if (!item || PyDict_SetItem(all, field->members[i].key, item) < 0)
                Py_CLEAR(all);
            Py_XDECREF(item);
        }
        return all;
    default:
        return to_object(&field->members[value->size], value->items);
    }
}

PyObject *event_from(const Merger *merger)
{
    const EventClass *class = merger->class;
    const Event *event = &merger->event;
    EventObject *self = PyObject_NewVar(EventObject, merger->event_type, class->field_count);
    if (!self)
        return NULL;
    self->decoder = Py_NewRef((PyObject *)merger->stream->decoder);
    self->stacks = Py_XNewRef(merger->stacks.source);
    self->class = class;
    self->timestamp = merger->stream->class->has_clock ? event->timestamp : NO_TIME;
    self->gaps = event->gaps;
    self->class_index = event->class_index;
    self->stream_index = event->stream_index;
    for (uint32_t i = 0; i < class->field_count; i++) {
        if (is_number(class->fields[i])) {
            self->slots[i].number = event->values[i].u;
        } else if (!(self->slots[i].object = to_object(class->fields[i], &event->values[i]))) {
            Py_SET_SIZE(self, i);
            Py_DECREF(self);
            return NULL;
        }
    }
    return (PyObject *)self;
}

static void event_dealloc(EventObject *self)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(self); i++)
        if (!is_number(self->class->fields[i]))
            Py_DECREF(self->slots[i].object);
    Py_DECREF(self->decoder);
    Py_XDECREF(self->stacks);
    free_object(self);
}

static PyObject *slot_value(const EventObject *self, size_t slot)
{
    const Field *field = self->class->fields[slot];
    if (is_number(field))
        return to_object(field, &(Value){.u = self->slots[slot].number});
    return Py_NewRef(self->slots[slot].object);
}

static PyObject *event_item(EventObject *self, PyObject *name)
{
    PyObject *slot = PyDict_GetItemWithError(self->class->slots, name);
    if (slot)
        return slot_value(self, PyLong_AsSize_t(slot));
    PyObject *arguments = PyErr_Occurred() ? NULL : PyTuple_Pack(1, name);
    if (arguments)
        PyErr_SetObject(PyExc_KeyError, arguments);
    Py_XDECREF(arguments);
    return NULL;
}

static int event_contains(EventObject *self, PyObject *name)
{
    return PyDict_Contains(self->class->slots, name);
}

static PyObject *event_get(EventObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count < 1 || count > 2)
        return PyErr_Format(PyExc_TypeError, "get takes a name and perhaps a default");
    PyObject *slot = PyDict_GetItemWithError(self->class->slots, args[0]);
    if (slot)
        return slot_value(self, PyLong_AsSize_t(slot));
    return PyErr_Occurred() ? NULL : Py_NewRef(count == 2 ? args[1] : Py_None);
}

static PyObject *slots_as_dict(const EventObject *self, uint32_t start, uint32_t end)
{
    PyObject *dict = PyDict_New();
    for (uint32_t i = start; dict && i < end; i++) {
        PyObject *value = slot_value(self, i);
        if (!value || PyDict_SetItem(dict, self->class->fields[i]->key, value) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(value);
    }
    return dict;
}

#define PROPERTY(name, expression)                                           \
    static PyObject *get_##name(EventObject *self, void *Py_UNUSED(closure)) \
    {                                                                        \
        return expression;                                                   \
    }

PROPERTY(name, Py_NewRef(self->class->key))
PROPERTY(timestamp, self->timestamp == NO_TIME ? Py_NewRef(Py_None) : PyLong_FromLongLong(self->timestamp))
PROPERTY(context, slots_as_dict(self, 0, self->class->payload_start))
PROPERTY(fields, slots_as_dict(self, self->class->payload_start, self->class->field_count))
PROPERTY(stack, self->stacks ? PyObject_CallMethod(self->stacks, "of", "O", self) : PyList_New(0))
PROPERTY(class_index, PyLong_FromUnsignedLong(self->class_index))
PROPERTY(stream_index, PyLong_FromUnsignedLong(self->stream_index))
PROPERTY(gaps, PyLong_FromUnsignedLongLong(self->gaps))

static PyObject *event_repr(EventObject *self)
{
    PyObject *time = get_timestamp(self, NULL), *context = time ? get_context(self, NULL) : NULL;
    PyObject *fields = context ? get_fields(self, NULL) : NULL, *text = NULL;
    if (fields)
        text = PyUnicode_FromFormat("Event(name=%R, timestamp=%R, context=%R, fields=%R)", self->class->key,
                                    time, context, fields);
    Py_XDECREF(time);
    Py_XDECREF(context);
    Py_XDECREF(fields);
    return text;
}

static PyGetSetDef properties[] = {
    {"name", (getter)get_name, NULL, "The event's name.", NULL},
    {"timestamp", (getter)get_timestamp, NULL, "In ns since the epoch, or None in a stream with no clock.",
     NULL},
    {"context", (getter)get_context, NULL, "The contexts, as a new dict.", NULL},
    {"fields", (getter)get_fields, NULL, "The payload, as a new dict.", NULL},
    {"stack", (getter)get_stack, NULL, "A sample's frames, innermost first.", NULL},
    {"_class_index", (getter)get_class_index, NULL, NULL, NULL},
    {"_stream_index", (getter)get_stream_index, NULL, NULL, NULL},
    {"_gaps", (getter)get_gaps, NULL, NULL, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"get", (PyCFunction)(void (*)(void))event_get, METH_FASTCALL, "A field or context, or a default."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "One trace event. `event[name]` looks in the payload, then in the contexts."},
    {Py_tp_dealloc, event_dealloc},
    {Py_tp_repr, event_repr},
    {Py_mp_subscript, event_item},
    {Py_sq_contains, event_contains},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec event_spec = {
    .name = "pmutrace._native.decode.Event",
    .basicsize = sizeof(EventObject),
    .itemsize = sizeof(Slot),
    .flags = TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
