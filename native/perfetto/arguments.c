/* Turn an event's fields into the arguments of a slice or an instant. */
#include "wire.h"

static size_t begin_argument(Drawing *self, Buffer *buffer, uint64_t key)
{
    size_t start = begin_field(self, buffer, EVENT_ARGUMENT);
    put_number(self, buffer, ARGUMENT_KEY, key);
    return start;
}

void put_number_argument(Drawing *self, Buffer *buffer, uint64_t key, uint64_t number)
{
    size_t start = begin_argument(self, buffer, key);
    put_number(self, buffer, number >> 63 ? ARGUMENT_UINT : ARGUMENT_INT, number);
    end_field(self, buffer, start);
}

void put_text_argument(Drawing *self, Buffer *buffer, uint64_t key, const Value *text)
{
    size_t start = begin_argument(self, buffer, key);
    put_text(self, buffer, ARGUMENT_TEXT, text);
    end_field(self, buffer, start);
}

static PyObject *to_object(const Shape *shape, const Value *value)
{
    switch (shape->form) {
    case SIGNED:
        return PyLong_FromLongLong(value->i);
    case UNSIGNED:
        return PyLong_FromUnsignedLongLong(value->u);
    case BOOLEAN:
        return PyBool_FromLong(value->u != 0);
    case FLOAT:
        return PyFloat_FromDouble(value->f);
    case TEXT:
        return PyUnicode_DecodeUTF8(value->text, value->size, "replace");
    case BLOB:
        return PyBytes_FromStringAndSize(value->text, value->size);
    case VARIANT:
        return to_object(&shape->members[value->size], value->items);
    case ARRAY:
    case STRUCT:
        break;
    default:
        Py_RETURN_NONE;
    }
    bool is_array = shape->form == ARRAY;
    PyObject *all = is_array ? PyList_New(0) : PyDict_New();
    for (size_t i = 0; all && i < value->size; i++) {
        const Shape *member = &shape->members[is_array ? 0 : i];
        PyObject *item = to_object(member, &value->items[i]);
        if (!item || (is_array ? PyList_Append(all, item) : PyDict_SetItem(all, member->name, item)) < 0)
            Py_CLEAR(all);
        Py_XDECREF(item);
    }
    return all;
}

static void put_json(Drawing *self, Buffer *buffer, const Shape *shape, const Value *value)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *json = PyObject_CallMethod(self->callbacks, "json", "(N)", to_object(shape, value));
    char *text = json ? strdup(PyBytes_AS_STRING(json)) : NULL;
    Py_XDECREF(json);
    PyGILState_Release(gil);
    if (!text)
        fail(self);
    size_t size = strlen(text), start = begin_field(self, buffer, ARGUMENT_TEXT);
    put_raw(self, buffer, text, size);
    free(text);
    end_field(self, buffer, start);
}

void call_with_stack(Drawing *self, const char *method, uint64_t results[2])
{
    const Class *class = self->class;
    const Value *chain = value_at(self, class->stack_chain);
    size_t count = chain->size ? chain->size : class->stack_ip != NO_SLOT;
    const Value *items = chain->size ? chain->items : value_at(self, class->stack_ip);
    /* Between two packets, the unused end of the output buffer can serve as scratch memory. */
    uint8_t *words = room(self, &self->output, 8 * count + 1);
    for (size_t i = 0; i < count; i++)
        memcpy(words + 8 * i, &items[i].u, 8);
    call_python(self, results, 2, method, "(Ly#L)", (long long)value_at(self, class->stack_pid)->i, words,
                (Py_ssize_t)(8 * count), (long long)self->event->timestamp);
}

static void put_value(Drawing *self, Buffer *buffer, const Shape *shape, const Value *value)
{
    uint64_t results[2];
    switch (shape->form) {
    case SIGNED:
    case UNSIGNED:
        put_number(self, buffer, shape->form == UNSIGNED && value->u >> 63 ? ARGUMENT_UINT : ARGUMENT_INT, value->u);
        break;
    case BOOLEAN:
        put_number(self, buffer, ARGUMENT_BOOL, value->u != 0);
        break;
    case FLOAT:
        put_float(self, buffer, ARGUMENT_FLOAT, value->f);
        break;
    case TEXT:
        put_text(self, buffer, ARGUMENT_TEXT, value);
        break;
    case VARIANT:
        put_value(self, buffer, &shape->members[value->size], value->items);
        break;
    case STACK:
        call_with_stack(self, "stack_text", results);
        put_number(self, buffer, ARGUMENT_TEXT_ID, results[0]);
        break;
    default:
        put_json(self, buffer, shape, value);
    }
}

static void put_argument(Drawing *self, Buffer *buffer, const Argument *argument)
{
    size_t start = begin_argument(self, buffer, argument->key);
    put_value(self, buffer, &argument->shape, value_at(self, argument->slot));
    end_field(self, buffer, start);
}

void put_arguments(Drawing *self, Buffer *buffer)
{
    for (size_t i = 0; i < self->class->argument_count; i++)
        put_argument(self, buffer, &self->class->arguments[i]);
}

/* The place and size of the argument with a key, among a slice's fields. The size is 0 if there is none. */
static size_t find_argument(const Buffer *fields, uint64_t key, size_t *place)
{
    for (const uint8_t *at = fields->bytes, *end = at + fields->used; at < end;) {
        const uint8_t *start = at;
        uint64_t tag = read_varint(&at), size = read_varint(&at);
        if ((tag & 7) == WIRE_VARINT)
            continue;
        const uint8_t *after_tag = at + 1;
        at += size;
        if (tag >> 3 == EVENT_ARGUMENT && read_varint(&after_tag) == key) {
            *place = start - fields->bytes;
            return at - start;
        }
    }
    return 0;
}

/* Add to a slice the fields of the event that ends it. A field is left out if the slice already has it with the same
 * value. If the value differs, it replaces the old one if `replaces` is true, and otherwise both are kept. */
void merge_arguments(Drawing *self, Buffer *fields, bool replaces)
{
    for (size_t i = 0; i < self->class->argument_count; i++) {
        const Argument *argument = &self->class->arguments[i];
        Buffer *new = emptied(&self->more_fields);
        put_argument(self, new, argument);
        size_t place = 0, size = find_argument(fields, argument->key, &place);
        uint8_t *old = fields->bytes + place;
        if (size == new->used && !memcmp(old, new->bytes, size))
            continue;
        if (size && replaces) {
            fields->used -= size;
            memmove(old, old + size, fields->used - place);
        }
        put_raw(self, fields, new->bytes, new->used);
    }
}

/* Draw the event with its fields and the readings of its counters. */
void draw_instant(Drawing *self, uint64_t track, uint64_t name)
{
    Buffer *fields = emptied(&self->fields);
    put_number(self, fields, EVENT_NAME_ID, name);
    put_arguments(self, fields);
    for (int i = 0; i < self->counter_count; i++)
        if (reading_of(self, i) != NOT_READ)
            put_number_argument(self, fields, self->counter_keys[i], reading_of(self, i));
    write_track_event(self, TYPE_INSTANT, track, self->time, fields);
}
