/* Write an event's stack as JSON or as text. analysis/stacks.py names each address, and the names are cached here. */
#include "stacks.h"

#include "return_addresses.h"

/* The text of one frame, and the time for which the address has that name. */
typedef struct {
    PyObject *text;
    long long since, until;
} Named;

static const Named *name_of(Stacks *self, int part, int32_t pid, uint64_t address, int64_t time, bool is_return,
                            bool as_json)
{
    uint64_t variant = (uint64_t)part << 2 | is_return << 1 | as_json;
    Named *named = pair_add(&self->named, variant << 32 | (address >> 63 ? 0 : (uint32_t)pid), address);
    if (!named)
        return PyErr_NoMemory(), NULL;
    if (named->text && named->since <= time && time < named->until)
        return named;
    PyObject *text, *answer = PyObject_CallMethod(self->source, "spell", "iiKLii", part, pid,
                                                  (unsigned long long)address, (long long)time, is_return, as_json);
    bool is_named = answer && PyArg_ParseTuple(answer, "SLL", &text, &named->since, &named->until);
    if (is_named)
        Py_XSETREF(named->text, Py_NewRef(text));
    Py_XDECREF(answer);
    return is_named ? named : NULL;
}

bool put_stack(Output *out, Stacks *self, const EventClass *class, const Event *event, bool as_json)
{
    PyObject *slots = self->slots ? PyTuple_GetItem(self->slots, event->class_index) : Py_None;
    if (!slots || slots == Py_None)
        return slots;
    int part, pid, ip, chain, count = class->field_count;
    if (!PyArg_ParseTuple(slots, "iiii", &part, &pid, &ip, &chain))
        return false;
    if (pid < 0 || pid >= count || ip >= count || chain >= count || (chain >= 0 && class->fields[chain]->kind != ARRAY))
        return PyErr_SetString(PyExc_ValueError, "a stack's slots are not those of its class"), false;
    const Value *values = event->values;
    Value words = chain >= 0 ? values[chain] : (Value){0};
    if (!words.size && ip >= 0)
        words = (Value){.items = &values[ip], .size = 1};
    if (as_json)
        PUT(out, ", \"stack\": [");
    else
        PUT(out, ", { stack = [ ");
    unsigned seen = 0;
    for (uint64_t i = 0, written = 0; i < words.size; i++) {
        uint64_t word = words.items[i].u;
        if (is_mode_mark(word))
            continue;
        const Named *named = name_of(self, part, values[pid].i, word, event->timestamp,
                                     is_return_address(word, &seen), as_json);
        if (!named)
            return false;
        put(out, ", ", written++ ? 2 : 0);
        put(out, PyBytes_AS_STRING(named->text), PyBytes_GET_SIZE(named->text));
    }
    if (as_json)
        PUT(out, "]");
    else
        PUT(out, " ] }");
    return true;
}

void stacks_clear(Stacks *self)
{
    for (size_t i = 0; i < self->named.capacity; i++)
        Py_XDECREF(((Named *)pair_value(&self->named, i))->text);
    pair_clear(&self->named);
    Py_CLEAR(self->source);
    Py_CLEAR(self->slots);
}

bool stacks_set(Stacks *self, PyObject *source)
{
    stacks_clear(self);
    self->named.value_size = sizeof(Named);
    self->source = Py_NewRef(source);
    return (self->slots = PyObject_GetAttrString(source, "slots"));
}
