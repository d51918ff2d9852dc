/* The Decoder type, which compiles a Layout from Python into the structures of layout.h. */
#include "stream.h"

#define LEAST_BITS_CAP ((uint64_t)1 << 40)
#define MAX_SIMPLE_STREAMS 64 /* Only this many stream classes get a table of their ids, to limit memory. */

/* On failure, the next few functions set an exception and return NULL or 0. So a caller can make several calls, and
 * then check once. */

static PyObject *keep(Decoder *self, PyObject *object)
{
    int status = object ? PyList_Append(self->kept, object) : -1;
    Py_XDECREF(object);
    return status < 0 ? NULL : object;
}

static void free_block(PyObject *capsule)
{
    free(PyCapsule_GetPointer(capsule, NULL));
}

static void *allocate(Decoder *self, size_t count, size_t size)
{
    void *block = calloc(count ? count : 1, size);
    PyObject *capsule = block ? PyCapsule_New(block, NULL, free_block) : PyErr_NoMemory();
    if (!capsule)
        free(block);
    return keep(self, capsule) ? block : NULL;
}

/* Returns a borrowed reference. That is safe, because the layout keeps its attributes alive. */
static PyObject *attribute(PyObject *object, const char *name)
{
    PyObject *value = PyErr_Occurred() ? NULL : PyObject_GetAttrString(object, name);
    Py_XDECREF(value);
    return value;
}

static uint64_t number(PyObject *object, const char *name)
{
    PyObject *value = attribute(object, name);
    return value ? PyLong_AsUnsignedLongLongMask(value) : 0;
}

static PyObject *tuple(PyObject *object, const char *name)
{
    PyObject *value = attribute(object, name);
    if (value && !PyTuple_Check(value))
        return PyErr_Format(PyExc_TypeError, "%s must be a tuple", name);
    return value;
}

static PyObject *take_name(Decoder *self, PyObject *text, Name *name)
{
    Py_ssize_t size;
    if (!text || !keep(self, Py_NewRef(text)) || !(name->text = PyUnicode_AsUTF8AndSize(text, &size)))
        return NULL;
    name->size = size;
    return text;
}

static uint64_t least_bits(const Field *field)
{
    unsigned __int128 bits = field->kind == STRING || field->is_variable ? 8 : field->bits;
    if (field->kind == TEXT || field->kind == BLOB || field->kind == ARRAY)
        bits = (unsigned __int128)field->length * (field->kind == ARRAY ? field->members->least_bits : 8);
    for (uint32_t i = 0; i < field->member_count; i++) {
        uint64_t member = field->members[i].least_bits;
        if (field->kind == STRUCT)
            bits += member;
        else if (field->kind == VARIANT && (i == 0 || member < bits))
            bits = member;
    }
    return bits < LEAST_BITS_CAP ? bits : LEAST_BITS_CAP;
}

static int compile_ranges(Decoder *self, Field *field, PyObject *source)
{
    PyObject *ranges = tuple(source, field->kind == VARIANT ? "choices" : field->form == BIT_MAP ? "flags" : "labels");
    if (!ranges)
        return -1;
    field->range_count = PyTuple_GET_SIZE(ranges);
    if (field->range_count && !(field->ranges = allocate(self, field->range_count, sizeof(Range))))
        return -1;
    for (uint32_t i = 0; i < field->range_count; i++) {
        Range *range = &field->ranges[i];
        PyObject *what;
        unsigned long long low, high;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(ranges, i), "OKK", &what, &low, &high))
            return -1;
        range->low = low, range->high = high;
        if (field->kind == VARIANT)
            range->option = PyLong_AsUnsignedLong(what);
        else
            take_name(self, what, &range->label);
        if (PyErr_Occurred())
            return -1;
    }
    return 0;
}

static bool is_plain_name(Name name)
{
    for (size_t i = 0; i < name.size; i++)
        if ((uint8_t)name.text[i] < ' ' || (uint8_t)name.text[i] > '~' || name.text[i] == '"' || name.text[i] == '\\')
            return false;
    return true;
}

/* Read the attributes that only CTF 2 uses, and choose how the field is decoded. */
static int compile_special(Decoder *self, Field *field, PyObject *source)
{
    field->form = number(source, "form");
    field->is_variable = number(source, "is_variable");
    field->is_reversed = number(source, "is_reversed");
    field->checks_order = number(source, "checks_order");
    field->unit = number(source, "unit");
    PyObject *expected = field->kind == BLOB ? attribute(source, "expected") : NULL;
    if (expected && PyBytes_Size(expected) > 0 && keep(self, Py_NewRef(expected)))
        field->expected = PyBytes_AS_STRING(expected);
    PyObject *copies = tuple(source, "copies");
    if (!copies)
        return -1;
    field->copy_count = PyTuple_GET_SIZE(copies);
    if (field->copy_count && !(field->copies = allocate(self, field->copy_count, sizeof *field->copies)))
        return -1;
    for (uint32_t i = 0; i < field->copy_count; i++) {
        field->copies[i] = PyLong_AsUnsignedLong(PyTuple_GET_ITEM(copies, i));
        field->copies_to_role |= field->copies[i] < ROLES;
    }
    bool is_special = field->kind > VARIANT || field->form == BOOLEAN || field->is_variable || field->is_reversed ||
                      field->checks_order || field->unit > 1 || field->copy_count ||
                      (field->kind == FLOAT && field->bits == 16);
    field->decoding = is_special ? SPECIAL : field->kind;
    field->fixed_bits = field->is_variable ? 0 : field->bits;
    return PyErr_Occurred() ? -1 : 0;
}

static int compile_field(Decoder *self, Field *field, PyObject *source)
{
    field->kind = number(source, "kind");
    field->bits = number(source, "bits");
    field->align = number(source, "align");
    field->source = number(source, "source");
    field->store = number(source, "store");
    field->is_signed = number(source, "signed");
    field->big_endian = number(source, "big_endian");
    field->is_clock = number(source, "is_clock");
    field->is_counter = number(source, "is_counter");
    field->base = number(source, "base");
    field->length = number(source, "length");
    field->key = take_name(self, attribute(source, "name"), &field->name);
    field->has_plain_name = is_plain_name(field->name);
    PyObject *members = tuple(source, "members");
    if (!members || compile_special(self, field, source) < 0 || compile_ranges(self, field, source) < 0)
        return -1;
    field->member_count = PyTuple_GET_SIZE(members);
    if (field->kind >= ARRAY && !(field->members = allocate(self, field->member_count, sizeof(Field))))
        return -1;
    for (uint32_t i = 0; i < field->member_count; i++)
        if (compile_field(self, &field->members[i], PyTuple_GET_ITEM(members, i)) < 0)
            return -1;
    field->least_bits = least_bits(field);
    return 0;
}

static Field *compile_scope(Decoder *self, PyObject *owner, const char *name)
{
    PyObject *source = attribute(owner, name);
    Field *field = source && source != Py_None ? allocate(self, 1, sizeof(Field)) : NULL;
    return field && compile_field(self, field, source) == 0 ? field : NULL;
}

static uint32_t member_count(const Field *scope)
{
    return scope ? scope->member_count : 0;
}

static void note_roles(uint8_t *role_bits, const Field *scope)
{
    for (uint32_t i = 0; i < member_count(scope); i++)
        if (scope->members[i].store != NO_REGISTER && scope->members[i].store < ROLES)
            role_bits[scope->members[i].store] = scope->members[i].bits;
}

static uint32_t add_visible_fields(EventClass *class, const Field *scope)
{
    for (uint32_t i = 0; i < member_count(scope); i++)
        if (!has_role(&scope->members[i]))
            class->fields[class->field_count++] = &scope->members[i];
    return class->field_count;
}

static int compile_event(Decoder *self, const StreamClass *stream, EventClass *class, PyObject *source)
{
    class->index = self->class_count++;
    class->id = number(source, "id");
    class->key = take_name(self, attribute(source, "name"), &class->name);
    class->context = compile_scope(self, source, "context");
    class->payload = compile_scope(self, source, "payload");
    size_t most = member_count(stream->packet_context) + member_count(stream->event_context) +
                  member_count(class->context) + member_count(class->payload);
    if (PyErr_Occurred() || !(class->fields = allocate(self, most, sizeof(Field *))) ||
        !(class->slots = keep(self, PyDict_New())))
        return -1;
    class->packet_end = add_visible_fields(class, stream->packet_context);
    class->common_end = add_visible_fields(class, stream->event_context);
    class->payload_start = add_visible_fields(class, class->context);
    add_visible_fields(class, class->payload);
    if (!(class->flat = allocate(self, 1, sizeof(Flat) + class->field_count * sizeof(Place))))
        return -1;
    if (!flat_plan(class->flat, stream, class))
        class->flat = NULL;
    if (class->field_count > self->most_fields)
        self->most_fields = class->field_count;
    for (uint32_t i = 0; i < class->field_count; i++) {
        /* Python interns the names in a program's source too, so `event["name"]` only has to compare pointers. */
        PyObject *key = Py_NewRef(class->fields[i]->key), *slot = PyLong_FromLong(i);
        PyUnicode_InternInPlace(&key);
        int status = slot ? PyDict_SetItem(class->slots, key, slot) : -1;
        Py_DECREF(key);
        Py_XDECREF(slot);
        if (status < 0)
            return -1;
    }
    return 0;
}

static int index_classes(Decoder *self, StreamClass *stream)
{
    SimpleHeader *header = &stream->simple;
    *header = flat_header(stream);
    if (!(header->classes = allocate(self, header->id_count, sizeof(EventClass *))))
        return -1;
    for (uint32_t i = 0; i < stream->event_count && stream->events[i].id < header->id_count; i++)
        header->classes[stream->events[i].id] = &stream->events[i];
    return 0;
}

static int compile_stream(Decoder *self, StreamClass *stream, PyObject *source)
{
    stream->id = number(source, "id");
    stream->packet_context = compile_scope(self, source, "packet_context");
    stream->event_header = compile_scope(self, source, "event_header");
    stream->event_context = compile_scope(self, source, "event_context");
    PyObject *clock = attribute(source, "clock");
    if ((stream->has_clock = clock && clock != Py_None)) {
        stream->frequency = number(clock, "frequency");
        stream->offset = number(clock, "offset");
    }
    PyObject *events = tuple(source, "events");
    if (!events || !(stream->events = allocate(self, PyTuple_GET_SIZE(events), sizeof(EventClass))))
        return -1;
    note_roles(stream->role_bits, stream->packet_context);
    stream->event_count = PyTuple_GET_SIZE(events);
    for (uint32_t i = 0; i < stream->event_count; i++)
        if (compile_event(self, stream, &stream->events[i], PyTuple_GET_ITEM(events, i)) < 0)
            return -1;
    return stream < self->streams + MAX_SIMPLE_STREAMS ? index_classes(self, stream) : 0;
}

static int compile(Decoder *self, PyObject *layout)
{
    self->registers = number(layout, "registers");
    self->packet_header = compile_scope(self, layout, "packet_header");
    PyObject *streams = tuple(layout, "streams");
    if (!streams || !(self->streams = allocate(self, PyTuple_GET_SIZE(streams), sizeof(StreamClass))))
        return -1;
    note_roles(self->role_bits, self->packet_header);
    self->stream_count = PyTuple_GET_SIZE(streams);
    for (uint32_t i = 0; i < self->stream_count; i++)
        if (compile_stream(self, &self->streams[i], PyTuple_GET_ITEM(streams, i)) < 0)
            return -1;
    return 0;
}

static PyObject *decoder_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *layout;
    if (!PyArg_ParseTuple(args, "O", &layout))
        return NULL;
    Decoder *self = (Decoder *)type->tp_alloc(type, 0);
    if (self && (!(self->kept = PyList_New(0)) || compile(self, layout) < 0))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void decoder_dealloc(Decoder *self)
{
    Py_XDECREF(self->kept);
    free_object(self);
}

static PyObject *decoder_peek(Decoder *self, PyObject *path)
{
    const char *file = PyBytes_AsString(path);
    if (!file)
        return NULL;
    Journal journal = {0};
    Stream stream;
    if (stream_init(&stream, self, &file, 1, LEAST_WINDOW, &journal) < 0)
        return PyErr_NoMemory();
    PyObject *result;
    if (stream_peek(&stream) && stream.role_bits[STREAM_INSTANCE_ID] && stream.role_bits[TIMESTAMP_BEGIN])
        result = Py_BuildValue("KKK", (unsigned long long)stream.class->id,
                               (unsigned long long)stream.registers[STREAM_INSTANCE_ID],
                               (unsigned long long)stream.registers[TIMESTAMP_BEGIN]);
    else
        result = Py_NewRef(Py_None);
    stream_free(&stream);
    journal_free(&journal);
    return result;
}

static PyMethodDef methods[] = {{"peek", (PyCFunction)decoder_peek, METH_O, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, decoder_new},
    {Py_tp_dealloc, decoder_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec decoder_spec = {
    .name = "pmutrace._native.decode.Decoder",
    .basicsize = sizeof(Decoder),
    .flags = TYPE_FLAGS,
    .slots = slots,
};
