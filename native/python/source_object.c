/* The Source type, and the checks of the field names that a program declares. */
#include "source_object.h"

#include "exceptions.h"
#include "values.h"

#define MAX_NAME_LENGTH 255

Source *source_new(struct agent *agent, const struct event_class *class, PyObject *name, PyObject *fields,
    int64_t level)
{
    Source *self = (Source *)PyType_GenericAlloc(agent->source_type, 0);

    if (!self)
        return NULL;
    self->agent = agent;
    self->name = Py_NewRef(name);
    self->fields = Py_XNewRef(fields);
    if (!value_convert(&self->name_text, CODE_STRING, name)) {
        Py_DECREF(self);
        return NULL;
    }
    source_init(&self->source, (struct subject){class, {self->name_text.text, self->name_text.length}, level});
    return self;
}

static void dealloc(Source *self)
{
    PyTypeObject *type = Py_TYPE(self);

    source_free(&self->source);
    source_free(&self->span_end);
    values_release(&self->name_text, 1);
    Py_DECREF(self->name);
    Py_XDECREF(self->fields);
    Py_XDECREF(self->same_name);
    type->tp_free(self);
    Py_DECREF(type);
}

int sources_init(struct agent *agent, PyMethodDef *methods)
{
    PyType_Spec spec = {
        .name = "pmutrace._native.tracer.Source",
        .basicsize = sizeof(Source),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = (PyType_Slot[]){{Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {0}},
    };

    return (agent->source_type = (PyTypeObject *)PyType_FromSpec(&spec)) ? 0 : -1;
}

int source_drop_event(Source *source, struct event *event)
{
    PyObject *exception = exception_take();
    bool must_raise = exception_belongs_to_program(source->agent, exception);
    bool is_log = event->source->subject.class->kind == SOURCE_LOG;

    event->fields = NULL;
    emit(source->agent, tracer_thread(), event);
    if (must_raise) {
        tracer_note("events of '%.200s' were dropped, as the program was interrupted while their values were converted",
            source->name_text.text);
        exception_restore(exception);
        return -1;
    }
    if (__atomic_exchange_n(&source->reported_epoch, event->epoch, __ATOMIC_RELAXED) != event->epoch)
        exception_report(source->agent, exception, is_log ? "records of the logger '" : "events of '",
            source->name_text.text,
            is_log ? "' were dropped, as they could not be formatted"
                   : "' were dropped, as their values do not fit its fields");
    Py_DECREF(exception);
    return 0;
}

int source_emit(Source *source, struct event *event, struct value *values, size_t first, PyObject *const *objects)
{
    const struct event_class *class = event->source->subject.class;
    PyThreadState *state = PyThreadState_Get();
    size_t done = first;
    int outcome = 0;

    recursion_allow(state, EXTRA_RECURSION);
    while (done < class->field_count && likely(value_convert(&values[done], class->codes[done], objects[done - first])))
        done++;
    event->fields = values;
    if (likely(done == class->field_count))
        emit(source->agent, tracer_thread(), event);
    else
        outcome = source_drop_event(source, event);
    values_release(values + first, done - first);
    recursion_allow(state, -EXTRA_RECURSION);
    return outcome;
}

static bool is_field_name(PyObject *field)
{
    static const char allowed[] = "0123456789._abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const char *name = PyUnicode_DATA(field);
    size_t length = PyUnicode_GET_LENGTH(field);

    return PyUnicode_IS_ASCII(field) && length && length <= MAX_NAME_LENGTH && strspn(name, allowed) == length
        && !strchr("0123456789.", name[0]) && name[length - 1] != '.' && !strstr(name, "..");
}

/* In the trace, a dot is stored as an underscore. Readers also ignore the underscores at the start of a name. */
static bool can_be_confused(const char *a, const char *b)
{
    a += strspn(a, "_");
    b += strspn(b, "_");
    while (*a && (*a == '.' ? '_' : *a) == (*b == '.' ? '_' : *b))
        a++, b++;
    return !*a && !*b;
}

static const char *find_clashing_name(size_t place, const char *const *names, const char *codes)
{
    char as_stored[2][MAX_NAME_LENGTH + sizeof "_length"];

    snprintf(as_stored[0], sizeof *as_stored, "%s_length", names[place]);
    for (size_t i = 0; codes[i]; i++) {
        snprintf(as_stored[1], sizeof *as_stored, "%s_length", names[i]);
        if (i != place
            && (can_be_confused(names[place], names[i])
                || (codes[place] == CODE_BYTES && can_be_confused(as_stored[0], names[i]))
                || (codes[i] == CODE_BYTES && can_be_confused(names[place], as_stored[1]))))
            return names[i];
    }
    return NULL;
}

/* Returns whether pmutrace itself adds a field of this name. That includes `_NAME_length` for each bytes field NAME, as
 * in LTTng. */
static bool is_added(const char *name, const char *const *names, const char *codes, size_t own_count)
{
    for (size_t i = 0; codes[i]; i++) {
        size_t length = strlen(names[i]);

        if (i < own_count && !strcmp(name, names[i]))
            return true;
        if (codes[i] == CODE_BYTES && name[0] == '_' && !strncmp(name + 1, names[i], length)
            && !strcmp(name + 1 + length, "_length"))
            return true;
    }
    return false;
}

const struct event_class *declare_fields(struct declaration own, PyObject *owner, PyObject *fields, const char *codes)
{
    const char *names[MAX_ALL_FIELDS];
    char all_codes[MAX_ALL_FIELDS + 1] = "";
    size_t own_count = strlen(own.codes), count = PyTuple_GET_SIZE(fields);

    if (count > MAX_FIELDS)
        return raise_error("%R has %zu fields, and the limit is %d", owner, count, MAX_FIELDS);
    for (size_t i = 0; i < own_count; i++)
        names[i] = own.fields[i];
    memcpy(put(all_codes, own.codes, own_count), codes, count);
    for (size_t i = 0; i < count; i++) {
        PyObject *field = PyTuple_GET_ITEM(fields, i);

        if (!is_field_name(field))
            return raise_error("%R cannot have the field %.80R: use up to %d ASCII letters, digits and underscores, "
                "with single dots between them",
                owner, field, MAX_NAME_LENGTH);
        names[own_count + i] = PyUnicode_DATA(field);
    }
    for (size_t i = 0; i < count; i++)
        if (is_added(names[own_count + i], names, all_codes, own_count))
            return raise_error("%R cannot have the field %R, which pmutrace adds itself; rename it", owner,
                PyTuple_GET_ITEM(fields, i));
    for (size_t i = own_count; i < own_count + count; i++) {
        const char *other = strchr(names[i], '.') ? find_clashing_name(i, names, all_codes) : NULL;

        if (other)
            return raise_error("%R cannot have the field '%s', which a trace would spell like '%s'; rename it", owner,
                names[i], other);
    }
    return source_declare(&(struct declaration){own.kind, own.name, all_codes, names}) ?: (void *)PyErr_NoMemory();
}
