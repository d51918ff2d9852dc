/* The module pmutrace._native.perfdata, with its Converter type. */
#include "converter.h"
#include "module_slots.h"
#include "module_types.h"

static PyObject *converter_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    int is_swapped;
    if (!PyArg_ParseTuple(args, "p", &is_swapped))
        return NULL;
    Converter *self = (Converter *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->is_swapped = is_swapped;
    self->has_cpus = -1;
    self->names.value_size = NAME_SIZE;
    self->attrs_by_id.value_size = self->readings.value_size = self->totals.value_size = sizeof(uint64_t);
    self->generations.value_size = self->seen.value_size = sizeof(uint64_t);
    self->streams_by_cpu.value_size = sizeof(Stream *);
    return (PyObject *)self;
}

static void converter_dealloc(Converter *self)
{
    for (uint32_t i = 0; i < self->attr_count; i++) {
        Py_XDECREF(self->attrs[i]->unwinder);
        free(self->attrs[i]->fields), free(self->attrs[i]);
    }
    for (uint32_t i = 0; i < self->stream_count; i++)
        free(self->streams[i]->packet.bytes), free(self->streams[i]);
    free(self->attrs), free(self->streams);
    pair_clear(&self->attrs_by_id), pair_clear(&self->names), pair_clear(&self->readings);
    pair_clear(&self->totals), pair_clear(&self->streams_by_cpu), pair_clear(&self->generations);
    pair_clear(&self->seen), free(self->hits.bytes);
    queue_free(&self->queue);
    PyTypeObject *type = Py_TYPE(self);
    type->tp_free(self);
    Py_DECREF(type);
}

static bool claim(Converter *self, PyObject *owner)
{
    if (!busy_begin(&self->is_busy, "the converter is in use"))
        return false;
    self->owner = owner;
    return true;
}

static int add_attr(Converter *self, const Attr *attr, const char *ids, size_t size)
{
    Attr **attrs = realloc(self->attrs, (self->attr_count + 1) * sizeof *attrs);
    if (!attrs)
        return no_memory();
    self->attrs = attrs;
    if (!(attrs[self->attr_count] = malloc(sizeof *attr)))
        return no_memory();
    *attrs[self->attr_count++] = *attr;
    for (size_t at = 0; at + 8 <= size; at += 8) {
        const uint8_t *id = (const uint8_t *)ids + at;
        uint64_t *index = pair_add(&self->attrs_by_id, take64(&(Bytes){id, id + 8, self->is_swapped, false}), 0);
        if (!index)
            return no_memory();
        *index = self->attr_count - 1;
    }
    return 0;
}

static PyObject *converter_add_attr(Converter *self, PyObject *args)
{
    Attr attr = {0};
    const char *ids;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#KKKKKKppp", &ids, &size, &attr.sample_type, &attr.read_format, &attr.branch_type,
                          &attr.user_registers, &attr.interrupt_registers, &attr.period, &attr.has_trailer,
                          &attr.counts_by_thread, &attr.calls_are_branches) ||
        !claim(self, NULL))
        return NULL;
    int result = add_attr(self, &attr, ids, size);
    busy_end(&self->is_busy);
    return result < 0 ? NULL : Py_NewRef(Py_None);
}

static int accept_record(Converter *self, const uint8_t *start, uint32_t type, size_t size)
{
    if (type == RECORD_FINISHED_ROUND) {
        /* perf has read every CPU's buffer once more. So no later record is older than the end of the previous
         * round. */
        uint64_t limit = self->queue.round_limit;
        self->queue.round_limit = self->queue.newest;
        return queue_deliver(self, limit);
    }
    Record record;
    Parsed parsed = parse_record(self, start, &record, true);
    self->unknown += parsed == UNKNOWN_ID;
    self->malformed += parsed == MALFORMED;
    if (parsed != PARSED)
        return 0;
    return record.time ? queue_add(self, start, size, record.time) : deliver(self, start);
}

static PyObject *converter_feed(Converter *self, PyObject *args)
{
    PyObject *owner;
    const uint8_t *data;
    Py_ssize_t size, at;
    if (!PyArg_ParseTuple(args, "Oy#n", &owner, &data, &size, &at) || !claim(self, owner))
        return NULL;
    int result = 0;
    while (result == 0 && at >= 0 && size - at >= 8) {
        Bytes header = {data + at, data + at + 8, self->is_swapped, false};
        uint32_t type = take32(&header);
        take16(&header);
        uint16_t length = take16(&header);
        bool is_handled_here = type && (type < RECORD_FIRST_OF_TOOL || type == RECORD_FINISHED_ROUND);
        if (length < 8 || length > size - at || !is_handled_here)
            break;
        result = accept_record(self, data + at, type, length);
        at += length;
    }
    busy_end(&self->is_busy);
    return result < 0 ? NULL : PyLong_FromSsize_t(at);
}

static PyObject *converter_finish(Converter *self, PyObject *owner)
{
    if (!claim(self, owner))
        return NULL;
    int result = queue_deliver(self, UINT64_MAX);
    /* The kernel reports a buffer's loss only when it next writes to that buffer, which may never have happened. The
     * events' own counts of lost samples then show what is missing. */
    if (result == 0 && self->lost_by_counters > self->lost)
        result = write_loss(self, self->stream_count ? self->streams[0]->cpu : 0, self->now,
                            self->lost_by_counters - self->lost);
    for (uint32_t i = 0; result == 0 && i < self->stream_count; i++)
        result = end_packet(self, self->streams[i]);
    PyObject *outcome = NULL;
    if (result == 0 && reserve(&self->hits, 0))
        outcome = Py_BuildValue("iy#KKKKKKI", self->has_cpus > 0, self->hits.bytes, (Py_ssize_t)self->hits.size,
                                self->samples, self->unknown, self->malformed, self->guests, self->cut_stacks,
                                self->throttles, self->switch_classes);
    busy_end(&self->is_busy);
    return outcome;
}

static PyMethodDef methods[] = {
    {"add_attr", (PyCFunction)converter_add_attr, METH_VARARGS, NULL},
    {"feed", (PyCFunction)converter_feed, METH_VARARGS, NULL},
    {"finish", (PyCFunction)converter_finish, METH_O, NULL},
    {0},
};

static PyType_Slot type_slots[] = {
    {Py_tp_new, converter_new},
    {Py_tp_dealloc, converter_dealloc},
    {Py_tp_methods, methods},
    {0},
};

static PyType_Spec spec = {
    .name = "pmutrace._native.perfdata.Converter",
    .basicsize = sizeof(Converter),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = type_slots,
};

static int add_type(PyObject *module)
{
    return module_add_type(module, &spec, NULL);
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_type}, ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pmutrace._native.perfdata", .m_slots = slots};

PyMODINIT_FUNC PyInit_perfdata(void)
{
    return PyModuleDef_Init(&definition);
}
