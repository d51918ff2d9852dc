/* The Reader type: the core's reader, for groups that Python has opened. */
#include "module.h"

#include <fcntl.h>

#include "base/memory.h"
#include "packet.h"

/* How long to assume that a descriptor is still ours. Checking before each read() would make a block a third slower. */
#define TRUST_NS 100000

static PyObject *reader_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"slots", NULL};
    unsigned int slots;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "I", names, &slots))
        return NULL;
    Reader *self = (Reader *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->slots = slots;
    if (!reader_init(&self->core, TRUST_NS)) {
        object_free(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static void reader_dealloc(Reader *self)
{
    reader_release(&self->core);
    object_free(self);
}

static PyObject *reader_close(Reader *self, PyObject *Py_UNUSED(none))
{
    LOCK(self);
    fetch_add(self->revision, 1);
    reader_release(&self->core);
    UNLOCK();
    Py_RETURN_NONE;
}

void reader_use_pages(Reader *self, bool use)
{
    for_each_group (&self->core, group) {
        if (!group_has_descriptor(group) || group->members->way == WAY_DIRECT || group->is_mapped == use)
            continue;
        if (use)
            group_map(group);
        else
            group_unmap(group);
    }
}

static bool check_call(long outcome)
{
    if (outcome >= 0)
        return true;
    errno = -outcome;
    return PyErr_SetFromErrno(PyExc_OSError);
}

static bool parse_member(const Reader *self, PyObject *item, struct member *member)
{
    int way;

    if (!PyArg_Parse(item, "(iIi)", &member->descriptor.fd, &member->slot, &way))
        return false;
    if (member->slot >= self->slots || way < WAY_READ || way > WAY_DIRECT)
        return PyErr_Format(PyExc_ValueError, "no such slot or way");
    member->way = way;
    member->ring_shift = SAMPLE_SHIFT;
    return check_call(member_identify(member));
}

/* Move the group's descriptors above 2. A program that has closed a standard stream expects its next file to get that
 * number, and may write to it. If this fails, the caller's descriptors are unchanged. */
static bool leave_standard_streams(struct group *group)
{
    struct member *low[STDERR_FILENO + 1] = {0};
    int copies[STDERR_FILENO + 1], failure = 0;

    for_each_member (group, member)
        if (member->descriptor.fd <= STDERR_FILENO)
            low[member->descriptor.fd] = member;
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (low[fd] && (copies[fd] = WITH_ROOM(SYSCALL(fcntl, fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1))) < 0)
            failure = copies[fd];
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (low[fd] && copies[fd] >= 0) {
            event_close(failure ? copies[fd] : fd);
            low[fd]->descriptor.fd = failure ? fd : copies[fd];
        }
    }
    return check_call(failure);
}

static PyObject *reader_add_group(Reader *self, PyObject *list)
{
    PyObject *items = PySequence_Tuple(list);

    if (!items)
        return NULL;
    uint32_t size = PyTuple_GET_SIZE(items);
    struct group *group = size ? group_new(size) : NULL;
    bool good = group || (size ? PyErr_NoMemory() : PyErr_Format(PyExc_ValueError, "a group needs a leader"));
    while (good && group->size < size) {
        good = parse_member(self, PyTuple_GET_ITEM(items, group->size), &group->members[group->size]);
        group->size++;
    }
    Py_DECREF(items);
    if (good && group->members->way == WAY_DIRECT)
        group_map(group);
    if (!good || !check_call(group_enable(group)) || !leave_standard_streams(group)) {
        if (group)
            group_unmap(group);
        memory_free(group);
        return NULL;
    }
    LOCK(self);
    fetch_add(self->revision, 1);
    reader_add(&self->core, group);
    UNLOCK();
    Py_RETURN_NONE;
}

static PyObject *reader_count_switches(Reader *self, PyObject *args)
{
    unsigned int slot;
    int may_map;
    PyObject *result;

    if (!PyArg_ParseTuple(args, "Ip", &slot, &may_map))
        return NULL;
    if (slot >= self->slots)
        return PyErr_Format(PyExc_ValueError, "no such slot");
    LOCK(self);
    fetch_add(self->revision, 1);
    const struct group *group = reader_add_switches(&self->core, slot, may_map);
    result = group ? PyBool_FromLong(group->is_mapped) : PyErr_NoMemory();
    UNLOCK();
    return result;
}

static void sum_slots(Reader *self, uint64_t *values)
{
    struct reader *reader = &self->core;

    memset(values, 0xff, self->slots * sizeof *values);
    if (process_is_forked(&reader->process))
        return;
    reader_read(reader, clock_now(), pthread_equal(reader->thread, pthread_self()));
    for_each_group (reader, group)
        for_each_member (group, member)
            values[member->slot] = member->value + (values[member->slot] == COUNTER_UNREAD ? 0 : values[member->slot]);
    for_each_group (reader, group)
        for_each_member (group, member)
            if (group->problem)
                values[member->slot] = COUNTER_UNREAD;
}

static PyObject *reader_values(Reader *self, PyObject *Py_UNUSED(none))
{
    uint64_t *values = PyMem_Calloc(self->slots, sizeof *values);

    if (!values)
        return PyErr_NoMemory();
    LOCK(self);
    sum_slots(self, values);
    UNLOCK();
    PyObject *tuple = tuple_of_counts(values, self->slots);
    PyMem_Free(values);
    return tuple;
}

static PyObject *reader_slots(Reader *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLong(self->slots);
}

static PyObject *reader_system_reads(Reader *self, void *Py_UNUSED(closure))
{
    uint64_t reads;

    LOCK(self);
    reads = self->core.system_reads;
    UNLOCK();
    return PyLong_FromUnsignedLongLong(reads);
}

static PyMethodDef methods[] = {
    {"add_group", (PyCFunction)reader_add_group, METH_O, NULL},
    {"add_switches", (PyCFunction)reader_count_switches, METH_VARARGS, NULL},
    {"read", (PyCFunction)reader_values, METH_NOARGS, NULL},
    {"close", (PyCFunction)reader_close, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {
    {.name = "slots", .get = (getter)reader_slots},
    {.name = "system_reads", .get = (getter)reader_system_reads},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, reader_new},
    {Py_tp_dealloc, reader_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {0},
};

PyType_Spec reader_spec = {MODULE_NAME ".Reader", sizeof(Reader), .flags = TYPE_FLAGS, .slots = slots};
