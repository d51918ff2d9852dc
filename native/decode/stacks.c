/* Write a sample's stack as JSON. analysis/stacks.py names each address once. */
#include "stacks.h"

typedef struct {
    PyObject *json;
    long long since, until;
} Named;

static const Named *name_of(Stacks *self, int part, int32_t pid, uint64_t address, int64_t time)
{
    Named *named = pair_add(&self->named, (uint64_t)part << 32 | (uint32_t)pid, address);
    if (!named)
        return PyErr_NoMemory(), NULL;
    if (named->json && named->since <= time && time < named->until)
        return named;
    PyObject *json, *answer = PyObject_CallMethod(self->source, "as_json", "iiKL", part, pid,
                                                  (unsigned long long)address, (long long)time);
    bool is_named = answer && PyArg_ParseTuple(answer, "SLL", &json, &named->since, &named->until);
    if (is_named)
        Py_XSETREF(named->json, Py_NewRef(json));
    Py_XDECREF(answer);
    return is_named ? named : NULL;
}

bool put_stack(Output *out, Stacks *self, const EventClass *class, const Event *event)
{
    PyObject *slots = self->slots ? PyTuple_GetItem(self->slots, event->class_index) : Py_None;
    if (!slots || slots == Py_None)
        return slots;
    int part, pid, ip, chain, count = class->field_count;
    if (!PyArg_ParseTuple(slots, "iiii", &part, &pid, &ip, &chain))
        return false;
    if (pid < 0 || pid >= count || ip < 0 || ip >= count || chain >= count ||
        (chain >= 0 && class->fields[chain]->kind != ARRAY))
        return PyErr_SetString(PyExc_ValueError, "a stack's slots are not those of its class"), false;
    const Value *values = event->values;
    Value addresses = chain >= 0 && values[chain].size ? values[chain] : (Value){.items = &values[ip], .size = 1};
    PUT(out, ", \"stack\": [");
    for (uint64_t i = 0; i < addresses.size; i++) {
        const Named *named = name_of(self, part, values[pid].i, addresses.items[i].u, event->timestamp);
        if (!named)
            return false;
        put(out, ", ", i ? 2 : 0);
        put(out, PyBytes_AS_STRING(named->json), PyBytes_GET_SIZE(named->json));
    }
    PUT(out, "]");
    return true;
}

void stacks_clear(Stacks *self)
{
    for (size_t i = 0; i < self->named.capacity; i++)
        Py_XDECREF(((Named *)pair_value(&self->named, i))->json);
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
