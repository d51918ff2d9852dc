/* Record garbage collections through a callback in gc.callbacks.
 *
 * The callback is written in C. One in Python could run a signal handler, and the collector would discard the handler's
 * exception.
 */
#include "collections.h"

#include "callback.h"
#include "emit.h"

/* The arguments are the phase and a dict of details. Each field comes from that dict, except the last, which is the
 * tid. */
static PyObject *on_collection(PyObject *self, PyObject *const *args, size_t count, PyObject *Py_UNUSED(keywords))
{
    struct agent *agent = ((Callback *)self)->agent;
    struct value values[4];

    if (PyVectorcall_NARGS(count) != 2 || !PyUnicode_Check(args[0]) || !PyDict_Check(args[1]))
        Py_RETURN_NONE;
    bool is_start = !PyUnicode_CompareWithASCIIString(args[0], "start");
    struct source *source = is_start ? &agent->collections.begin : &agent->collections.end;
    /* Do not update the hooks here, because the collector is iterating over its list of callbacks. */
    if (!tracer_is_recording() || !source_is_enabled(source))
        Py_RETURN_NONE;
    const struct event_class *class = source->subject.class;
    struct thread *thread = tracer_thread();
    for (size_t i = 0; i + 1 < class->field_count; i++) {
        PyObject *number = PyDict_GetItemString(args[1], class->fields[i]);

        values[i] = value_number(CODE_S64, number && PyLong_Check(number) ? PyLong_AsLongLong(number) : -1);
    }
    PyErr_Clear();
    values[class->field_count - 1] = value_number(CODE_S32, thread ? thread->tid : 0);
    emit_from_hook(agent, thread, &(struct event){source, values, .wanted = ALL_CHANNELS});
    Py_RETURN_NONE;
}

int collections_init(struct agent *agent)
{
    PyObject *module = PyImport_ImportModule("gc");

    agent->collections.callbacks = module ? PyObject_GetAttrString(module, "callbacks") : NULL;
    Py_XDECREF(module);
    PyErr_Clear();
    if (agent_source(&agent->collections.begin, SOURCE_GC, GC_BEGIN, "qi", (const char *[]){"generation", "tid"})
        || agent_source(&agent->collections.end, SOURCE_GC, GC_END, "qqqi",
            (const char *[]){"generation", "collected", "uncollectable", "tid"}))
        return -1;
    return (agent->collections.callback = callback_new(agent, on_collection, NULL)) ? 0 : -1;
}

void collections_update(struct agent *agent, bool is_wanted)
{
    PyObject *list = agent->collections.callbacks;

    if (!list || !PyList_Check(list)) {
        if (is_wanted)
            tracer_note("a program's collections were not recorded, as it had replaced the module gc");
        return;
    }
    Py_ssize_t place = -1;
    Py_BEGIN_CRITICAL_SECTION(list);
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); i++)
        if (PyList_GET_ITEM(list, i) == agent->collections.callback)
            place = i;
    Py_END_CRITICAL_SECTION();
    if (is_wanted && place < 0)
        PyList_Append(list, agent->collections.callback);
    else if (!is_wanted && place >= 0)
        PyList_SetSlice(list, place, place + 1, NULL);
    PyErr_Clear();
}
