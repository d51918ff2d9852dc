/* The module pmutrace._native.perfetto. It sets up a drawing, and makes it the listener of a fold. */
#include "drawing.h"
#include "module_slots.h"

static void on_before(Listener *listener, const Event *event, bool is_early)
{
    Drawing *self = (Drawing *)listener;
    self->is_early = is_early;
    self->events += !is_early;
    self->time = is_early ? Py_MAX(self->begin, 0) : event->timestamp;
    if (self->time < 0 || event->class_index - self->first_class >= self->class_count) {
        self->timeless++;
        return;
    }
    self->event = event;
    self->class = &self->classes[event->class_index - self->first_class];
    /* the last event's `gaps` plus 1, or 0 at first */
    uint64_t *gaps = entry_of(self, &self->gaps, event->stream_index, 0);
    bool follows_gap = *gaps && *gaps != event->gaps + 1;
    if (self->class->action != DESCRIBE && self->class->action != SAMPLE) {
        *gaps = event->gaps + 1;
        self->losses += follows_gap;
    }
    if (self->is_per_cpu)
        kernel_before(self, follows_gap);
    else
        user_before(self);
}

static void on_after(Listener *listener)
{
    Drawing *self = (Drawing *)listener;
    if (self->class && self->is_per_cpu)
        kernel_after(self);
    self->class = NULL;
}

static void *on_open(Listener *listener, const uint64_t *counts)
{
    Drawing *self = (Drawing *)listener;
    return self->class ? (self->is_per_cpu ? kernel_open : user_open)(self, counts) : NULL;
}

static void on_close(Listener *listener, void *opened, const uint64_t *counts, uint64_t unread, unsigned reasons)
{
    Drawing *self = (Drawing *)listener;
    Slice *slice = opened;
    Action action = self->class ? self->class->action : PLAIN;
    bool has_end = !(reasons & BIT(UNFINISHED));
    bool is_exit = action == GC_END || action == SYSCALL_EXIT || action == LEAVE;
    bool is_its_end = action == SPAN_END || (has_end && is_exit);
    if (is_its_end && !self->is_early) {
        merge_arguments(self, &slice->fields, action == SPAN_END);
        self->is_drawn = true;
    }
    int64_t end = self->class && (has_end || is_its_end) ? self->time : slice->thread->last;
    slice_end(self, slice, end, counts, unread, reasons);
}

static void require(Drawing *self, bool holds)
{
    if (holds)
        return;
    if (!PyErr_Occurred())
        PyErr_BadArgument();
    fail(self);
}

static void read_shape(Drawing *self, Shape *shape, PyObject *tuple)
{
    PyObject *members;
    int form;
    require(self, PyArg_ParseTuple(tuple, "iUO!", &form, &shape->name, &PyTuple_Type, &members));
    shape->form = form;
    shape->member_count = PyTuple_GET_SIZE(members);
    shape->members = shape->member_count ? allocate(self, shape->member_count * sizeof(Shape)) : NULL;
    for (size_t i = 0; i < shape->member_count; i++)
        read_shape(self, &shape->members[i], PyTuple_GET_ITEM(members, i));
}

static void read_class(Drawing *self, Class *class, PyObject *tuple)
{
    PyObject *counters, *arguments, *shape;
    int action;
#define CODE(slot) "i"
#define PLACE(slot) , &class->slot
    require(self, PyArg_ParseTuple(tuple, "iKKO!O!" SLOTS(CODE), &action, &class->event_name, &class->slice_name,
                                   &PyTuple_Type, &counters, &PyTuple_Type, &arguments SLOTS(PLACE)));
    require(self, PyTuple_GET_SIZE(counters) == self->counter_count);
    class->action = action;
    class->counters = allocate(self, self->counter_count * sizeof(int));
    for (int i = 0; i < self->counter_count; i++)
        require(self, PyArg_Parse(PyTuple_GET_ITEM(counters, i), "i", &class->counters[i]));
    class->argument_count = PyTuple_GET_SIZE(arguments);
    class->arguments = allocate(self, class->argument_count * sizeof(Argument));
    for (size_t i = 0; i < class->argument_count; i++) {
        Argument *argument = &class->arguments[i];
        require(self, PyArg_ParseTuple(PyTuple_GET_ITEM(arguments, i), "iKO", &argument->slot, &argument->key, &shape));
        read_shape(self, &argument->shape, shape);
    }
    /* At an `await`, a coroutine's call ends but its span stays open. So spans and calls cannot share a track. */
    if (action == SPAN_BEGIN)
        self->main_lane = SPANS;
}

typedef struct {
    PyObject *run, *classes, *counter_keys, *drawn_periods, *first_tids;
} Request;

static void set_up(Drawing *self, const Request *request)
{
    PairTable *tables[] = {&self->gaps, &self->threads_by_id, &self->tasks, &self->cpus_by_number,
                           &self->tracks, &self->states, &self->followed, &self->first_tids};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        tables[i]->value_size = sizeof(uint64_t);
    self->names.value_size = self->functions.value_size = 3 * sizeof(uint64_t);
    self->first = INT64_MAX;
    self->main_lane = self->is_per_cpu ? LANE_KINDS : CALLS;
    require(self, PyTuple_GET_SIZE(request->counter_keys) <= MAX_COUNTERS);
    self->counter_count = PyTuple_GET_SIZE(request->counter_keys);
    for (int i = 0; i < self->counter_count; i++)
        require(self, PyArg_Parse(PyTuple_GET_ITEM(request->counter_keys, i), "K", &self->counter_keys[i]));
    self->class_count = PyTuple_GET_SIZE(request->classes);
    self->classes = allocate(self, self->class_count * sizeof(Class));
    for (size_t i = 0; i < self->class_count; i++)
        read_class(self, &self->classes[i], PyTuple_GET_ITEM(request->classes, i));
    self->drawn_period_count = PyTuple_GET_SIZE(request->drawn_periods);
    self->drawn_periods = allocate(self, self->drawn_period_count * sizeof *self->drawn_periods);
    for (size_t i = 0; i < self->drawn_period_count; i++)
        require(self, PyArg_ParseTuple(PyTuple_GET_ITEM(request->drawn_periods, i), "LL", &self->drawn_periods[i][0],
                                       &self->drawn_periods[i][1]));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(request->first_tids); i++) {
        int stream, tid;
        require(self, PyArg_ParseTuple(PyTuple_GET_ITEM(request->first_tids, i), "ii", &stream, &tid));
        *(uint64_t *)entry_of(self, &self->first_tids, stream, 0) = tid;
    }
}

static void tear_down(Drawing *self)
{
    PairTable *tables[] = {&self->names, &self->functions, &self->gaps, &self->threads_by_id, &self->tasks,
                           &self->cpus_by_number, &self->tracks, &self->states, &self->followed, &self->first_tids};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        pair_clear(tables[i]);
    for (Slice *slice = self->all_slices; slice; slice = slice->next_made)
        free(slice->fields.bytes);
    free(self->output.bytes);
    free(self->fields.bytes);
    free(self->more_fields.bytes);
    for (void **block; (block = self->blocks); free(block))
        self->blocks = *block;
}

static bool run_fold(Drawing *self, PyObject *run)
{
    PyObject *capsule = PyCapsule_New(&self->listener, LISTENER_CAPSULE, NULL);
    if (!capsule)
        return false;
    jmp_buf *escape = self->listener.escape;
    PyObject *result = PyObject_CallOneArg(run, capsule);
    self->listener.escape = escape;
    PyCapsule_SetName(capsule, NULL); /* Make the capsule invalid, since it points to the stack. */
    Py_DECREF(capsule);
    Py_XDECREF(result);
    return result != NULL;
}

static PyObject *attempt(Drawing *self, const Request *request, jmp_buf *escape)
{
    if (setjmp(*escape))
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    set_up(self, request);
    require(self, run_fold(self, request->run));
    (self->is_per_cpu ? kernel_finish : user_finish)(self);
    flush_output(self);
    return Py_BuildValue("KKKK", self->events, self->timeless, self->next_track, self->next_name);
}

static PyObject *draw(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords)
{
    static char *names[] = {"run", "callbacks", "classes", "first_class", "counter_keys", "keys", "numbers", "begin",
                            "is_per_cpu", "has_switches", "follows_tasks", "priority_offset", "drawn_periods",
                            "first_tids", NULL};
    jmp_buf escape;
    Drawing self = {.listener = {&escape, on_before, on_after, on_open, on_close}};
    Request request;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "OOO!nO!(KKK)(KKK)LpppiO!O!", names, &request.run, &self.callbacks,
                                     &PyTuple_Type, &request.classes, &self.first_class, &PyTuple_Type,
                                     &request.counter_keys, &self.inexact_key, &self.resumed_key, &self.tid_key,
                                     &self.machine, &self.next_track, &self.next_name, &self.begin, &self.is_per_cpu,
                                     &self.has_switches, &self.follows_tasks, &self.priority_offset, &PyTuple_Type,
                                     &request.drawn_periods, &PyTuple_Type, &request.first_tids))
        return NULL;
    PyObject *result = attempt(&self, &request, &escape);
    tear_down(&self);
    return result;
}

static PyMethodDef methods[] = {
    {"draw", (PyCFunction)(void (*)(void))draw, METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

static PyModuleDef_Slot slots[] = {ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.perfetto",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit_perfetto(void)
{
    return PyModuleDef_Init(&definition);
}
