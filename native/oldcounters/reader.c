/* The Reader type, which owns a thread's descriptors and pages. counters.h reads them. */
#include "module.h"

#include <structmember.h>

#define CLOCK_ANCHOR_LIFE_NS 1000000
#define BLOCK_TRUST_NS 100000

static size_t data_pages(const struct member *member)
{
    return member->way == WAY_RING;
}

static void release(Reader *self)
{
    bool forked = reader_is_forked(self);

    for (uint32_t g = 0; g < self->group_count; g++) {
        struct group *group = &self->groups[g];

        /* The leader goes last: without it, the kernel would schedule each member on its own. */
        for (uint32_t i = group->size; i--;) {
            if (!forked)
                page_unmap(group->members[i].page, data_pages(&group->members[i]));
            if (member_owns_fd(&group->members[i]))
                close(group->members[i].fd);
        }
        PyMem_Free(group->members);
        PyMem_Free(group->anchor);
    }
    if (!forked)
        page_unmap(self->switches, 1);
    PyMem_Free(self->groups);
    self->groups = NULL;
    self->switches = NULL;
    self->group_count = 0;
    self->has_gaps = true;
}

static PyObject *reader_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"slots", "for_blocks", NULL};
    unsigned int slots;
    int for_blocks = 0;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "I|p", names, &slots, &for_blocks))
        return NULL;
    Reader *self = (Reader *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->slots = slots;
    self->for_blocks = for_blocks;
    self->trust_ns = for_blocks ? BLOCK_TRUST_NS : 0;
    self->has_gaps = slots > 0;
    self->process = process_word(&self->born);
    self->thread = pthread_self();
    self->switches_before = thread_switches();
    return (PyObject *)self;
}

static void reader_dealloc(Reader *self)
{
    release(self);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *reader_close(Reader *self, PyObject *Py_UNUSED(none))
{
    release(self);
    Py_RETURN_NONE;
}

static PyObject *reader_watch_switches(Reader *self, PyObject *number)
{
    int fd = PyObject_AsFileDescriptor(number);

    if (fd < 0)
        return NULL;
    if (!self->switches && !(self->switches = page_map(fd, 1)))
        return PyErr_SetFromErrno(PyExc_OSError);
    Py_RETURN_NONE;
}

static bool member_map(const Reader *self, struct member *member)
{
    if (member->way == WAY_RING || member->way == WAY_DIRECT)
        member->page = member_owns_fd(member) ? page_map(member->fd, data_pages(member)) : NULL;
    if (member->way == WAY_DIRECT)
        return member->page && member->page->cap_user_rdpmc;
    return member->way == WAY_RING ? member->page != NULL : self->switches != NULL;
}

/* Map all of a group or none of it: one member that needs read() brings the others' values with it. */
static void group_map(const Reader *self, struct group *group, bool wanted)
{
    struct member *members = group->members;
    bool direct = members->way == WAY_DIRECT;

    group->mapped = wanted;
    group->anchored = false;
    group->needs_anchor = self->for_blocks && direct;
    group->anchor_life_ns = INT64_MAX;
    for (uint32_t i = 0; i < group->size; i++) {
        group->mapped &= members[i].way != WAY_READ && (members[i].way == WAY_DIRECT) == direct;
        group->needs_anchor |= members[i].way == WAY_CLOCK || members[i].way == WAY_STILL;
        if (members[i].way == WAY_CLOCK)
            group->anchor_life_ns = CLOCK_ANCHOR_LIFE_NS;
    }
    for (uint32_t i = 0; i < group->size && group->mapped; i++)
        group->mapped = member_map(self, &members[i]);
    for (uint32_t i = 0; i < group->size; i++) {
        if (!group->mapped) {
            page_unmap(members[i].page, data_pages(&members[i]));
            members[i].page = NULL;
        } else if (i && members[i].page && !self->for_blocks) {
            /* The mapping keeps the event alive, which leaves the program one more descriptor. */
            close(members[i].fd);
            members[i].fd = -1;
        }
    }
}

static bool is_software(const struct group *group)
{
    return group->members->way == WAY_RING || group->members->way == WAY_CLOCK || group->members->way == WAY_STILL;
}

void reader_use_pages(Reader *self, bool use)
{
    for (struct group *group = self->groups; group < self->groups + self->group_count; group++)
        if (is_software(group) && group->mapped != use)
            group_map(self, group, use);
}

static void assign_slots(Reader *self, bool *seen)
{
    uint32_t filled = 0;

    for (struct group *group = self->groups; group < self->groups + self->group_count; group++) {
        for (struct member *member = group->members; member < group->members + group->size; member++) {
            member->adds = seen[member->slot];
            filled += !member->adds;
            seen[member->slot] = true;
        }
    }
    self->has_gaps = filled < self->slots;
}

static bool parse_member(const Reader *self, PyObject *item, struct member *member)
{
    int way;

    if (!PyArg_Parse(item, "(iIi)", &member->fd, &member->slot, &way))
        return false;
    if (member->slot >= self->slots || way < WAY_READ || way > WAY_SWITCHES) {
        PyErr_SetString(PyExc_ValueError, "no such slot or way");
        return false;
    }
    member->way = way;
    if (way != WAY_SWITCHES && ioctl(member->fd, PERF_EVENT_IOC_ID, &member->id) < 0) {
        PyErr_SetFromErrno(PyExc_OSError);
        return false;
    }
    return true;
}

static PyObject *reader_add_group(Reader *self, PyObject *args)
{
    PyObject *list;

    if (!PyArg_ParseTuple(args, "O!", &PyList_Type, &list))
        return NULL;
    struct group group = {.size = PyList_GET_SIZE(list)};
    if (!group.size)
        return PyErr_Format(PyExc_ValueError, "a group needs a leader");
    size_t anchor_size = sizeof *group.anchor + group.size * sizeof(uint64_t);
    struct group *groups = PyMem_Realloc(self->groups, (self->group_count + 1) * sizeof group);
    bool *seen = PyMem_Calloc(self->slots + 1, sizeof *seen);

    if (groups)
        self->groups = groups;
    group.members = PyMem_Calloc(group.size, sizeof *group.members);
    group.anchor = PyMem_Malloc(anchor_size);
    bool good = (groups && seen && group.members && group.anchor) || PyErr_NoMemory();
    for (uint32_t i = 0; good && i < group.size; i++)
        good = parse_member(self, PyList_GET_ITEM(list, i), &group.members[i]);
    if (good) {
        memset(group.anchor, 0xff, anchor_size); /* Not zero, which could be left to a later fault. */
        group_map(self, &group, !self->for_blocks || !is_software(&group));
        self->groups[self->group_count++] = group;
        assign_slots(self, seen);
    } else {
        PyMem_Free(group.members);
        PyMem_Free(group.anchor);
    }
    PyMem_Free(seen);
    return good ? PyBool_FromLong(group.mapped) : NULL;
}

static PyObject *reader_values(Reader *self, PyObject *Py_UNUSED(none))
{
    uint64_t *values = PyMem_Calloc(self->slots + 1, sizeof *values);

    if (!values)
        return PyErr_NoMemory();
    reader_read(self, counters_now(), values);
    PyObject *tuple = PyTuple_New(self->slots);
    for (uint32_t i = 0; tuple && i < self->slots; i++) {
        PyObject *value = values[i] == COUNTER_UNREAD ? Py_NewRef(Py_None) : PyLong_FromUnsignedLongLong(values[i]);

        if (value)
            PyTuple_SET_ITEM(tuple, i, value);
        else
            Py_CLEAR(tuple);
    }
    PyMem_Free(values);
    return tuple;
}

static PyMethodDef methods[] = {
    {"watch_switches", (PyCFunction)reader_watch_switches, METH_O, NULL},
    {"add_group", (PyCFunction)reader_add_group, METH_VARARGS, NULL},
    {"read", (PyCFunction)reader_values, METH_NOARGS, NULL},
    {"close", (PyCFunction)reader_close, METH_NOARGS, NULL},
    {0},
};

static PyMemberDef attributes[] = {
    {"slots", T_UINT, offsetof(Reader, slots), READONLY, NULL},
    {"system_reads", T_ULONGLONG, offsetof(Reader, system_reads), READONLY, NULL},
    {0},
};

PyTypeObject ReaderType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pmutrace._native.oldcounters.Reader",
    .tp_basicsize = sizeof(Reader),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = reader_new,
    .tp_dealloc = (destructor)reader_dealloc,
    .tp_methods = methods,
    .tp_members = attributes,
};
