/* Make each function's label once, and decide whether its calls are recorded. */
#include "labels.h"

#include <fnmatch.h>

#include "values.h"

uint64_t label_generation;

static bool any_matches(struct string patterns, const char *const names[4])
{
    for (const char *pattern = patterns.text; pattern < patterns.text + patterns.length; pattern += strlen(pattern) + 1)
        for (int n = 0; n < 4; n++)
            if (names[n] && !fnmatch(pattern, names[n], FNM_NOESCAPE))
                return true;
    return false;
}

/* pmutrace's own functions, and those with which `python -m` starts a program, are not part of the program. */
static bool is_always_excluded(const char *module)
{
    return !strcmp(module, "pmutrace") || !strncmp(module, "pmutrace.", strlen("pmutrace."))
        || !strcmp(module, "runpy");
}

/* A function that is written in C has no file, and the line 0. */
static PyObject *make_label(const struct calls *choice, const char *module, const char *name, const char *file,
    int line)
{
    /* multiprocessing runs the main module under this name in the processes that it does not fork. */
    if (!strcmp(module, "__mp_main__"))
        module = "__main__";
    size_t name_size = strlen(module) + 1 + strlen(name) + 1, file_size = (file ? strlen(file) : 0) + 1;
    PyObject *label = PyBytes_FromStringAndSize(NULL, sizeof(struct label) + name_size + file_size + 16);

    if (!label)
        return NULL;
    struct label *parts = memset(label_parts(label), 0, PyBytes_GET_SIZE(label));
    *parts = (struct label){0, LARGER(line, 0), name_size, file_size};
    strcpy(stpcpy(stpcpy(stpcpy(parts->text, module), "."), name) + 1, file ?: "");
    const char *names[] = {parts->text, module, name, file};
    if (is_always_excluded(module) || (choice->include.length && !any_matches(choice->include, names))
        || any_matches(choice->exclude, names))
        Py_SETREF(label, Py_NewRef(Py_None));
    return label;
}

static PyObject *make_code_label(struct agent *agent, PyCodeObject *code)
{
    struct value parts[3] = {value_text("<unknown>", 0)};
    PyObject *globals = PyEval_GetGlobals(), *label = NULL;
    PyObject *module = globals ? dict_get(globals, agent->names.__name__) : NULL;

    if ((!module || !PyUnicode_Check(module) || value_convert(&parts[0], CODE_STRING, module))
        && value_convert(&parts[1], CODE_STRING, code_qualified_name(code))
        && value_convert(&parts[2], CODE_STRING, code_file(code)))
        label = make_label(agent->calls.choice, parts[0].text, parts[1].text, parts[2].text, code_first_line(code));
    values_release(parts, COUNT_OF(parts));
    Py_XDECREF(module);
    return label;
}

static void release_label(void *label)
{
    if (label)
        fetch_add(label_generation, 1);
    Py_XDECREF(label);
}

bool labels_prepare(struct agent *agent)
{
    if (agent->calls.other_labels)
        return true;
    if ((agent->calls.label_index = code_reserve_extra(release_label)) >= 0)
        agent->calls.other_labels = PyDict_New();
    PyErr_Clear();
    return agent->calls.other_labels;
}

/* Get the label of an object that is never freed. If it has none yet and `label` is not NULL, store that one. Takes
 * over the reference to `label`. */
static PyObject *label_at(struct agent *agent, const void *address, PyObject *label)
{
    PyObject *key = PyLong_FromVoidPtr((void *)address), *kept = NULL;

    if (key && label)
        kept = PyDict_SetDefault(agent->calls.other_labels, key, label);
    else if (key)
        kept = PyDict_GetItemWithError(agent->calls.other_labels, key);
    Py_XDECREF(key);
    Py_XDECREF(label);
    return kept;
}

/* Like label_at, for a code object. The label is freed together with the code. */
static PyObject *label_in(struct agent *agent, PyCodeObject *code, PyObject *label)
{
    void *kept = NULL;

    if (code_is_shared(code))
        return label_at(agent, code, label);
    Py_BEGIN_CRITICAL_SECTION(code);
    code_get_extra((PyObject *)code, agent->calls.label_index, &kept);
    if (!kept && label && code_set_extra((PyObject *)code, agent->calls.label_index, label) == 0)
        kept = Py_NewRef(label);
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(label);
    return kept;
}

PyObject *label_find(struct agent *agent, struct thread *thread, PyCodeObject *code)
{
    struct python_thread *own = python_thread(thread);
    PyObject *label = label_in(agent, code, NULL);

    if (!label) {
        tracer_pause(thread);
        PyObject *made = make_code_label(agent, code);
        label = made ? label_in(agent, code, made) : NULL;
        PyErr_Clear();
        tracer_resume(thread);
    }
    if (!label)
        return Py_None;
    uint64_t generation = load_relaxed(label_generation);
    if (own->label_generation != generation)
        memset(own->recent, 0, sizeof own->recent);
    own->label_generation = generation;
    *recent_label(thread, code) = (struct recent_label){code, label};
    return label;
}

static PyTypeObject *defining_type(PyTypeObject *type, const PyMethodDef *wanted)
{
    for (Py_ssize_t i = 0; type->tp_mro && i < PyTuple_GET_SIZE(type->tp_mro); i++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i);

        for (const PyMethodDef *method = base->tp_methods; method && method->ml_name; method++)
            if (method == wanted)
                return base;
    }
    return NULL;
}

static PyObject *make_c_label(const struct calls *choice, PyObject *function, const PyMethodDef *method)
{
    PyObject *self = PyCFunction_Check(function) ? ((PyCFunctionObject *)function)->m_self : NULL;
    PyTypeObject *type = PyCFunction_Check(function) ? NULL : PyDescr_TYPE(function);
    char module[256] = "builtins", name[512];

    if (self && PyType_Check(self))
        type = defining_type((PyTypeObject *)self, method);
    if (self && !type)
        type = defining_type(Py_TYPE(self), method);
    if (!type) {
        PyObject *owner = ((PyCFunctionObject *)function)->m_module;
        const char *text = owner && PyUnicode_Check(owner) ? PyUnicode_AsUTF8(owner) : "builtins";
        return text ? make_label(choice, text, method->ml_name, NULL, 0) : NULL;
    }
    const char *dot = strrchr(type->tp_name, '.');
    if (dot)
        snprintf(module, sizeof module, "%.*s", (int)(dot - type->tp_name), type->tp_name);
    snprintf(name, sizeof name, "%s.%s", dot ? dot + 1 : type->tp_name, method->ml_name);
    return make_label(choice, module, name, NULL, 0);
}

PyObject *label_of_c_function(struct agent *agent, struct thread *thread, PyObject *function)
{
    PyMethodDef *method;

    if (PyMethod_Check(function))
        function = PyMethod_GET_FUNCTION(function);
    if (PyCFunction_Check(function))
        method = ((PyCFunctionObject *)function)->m_ml;
    else if (Py_IS_TYPE(function, &PyMethodDescr_Type))
        method = ((PyMethodDescrObject *)function)->d_method;
    else
        return Py_None;
    PyObject *label = label_at(agent, method, NULL);
    if (!label) {
        tracer_pause(thread);
        PyObject *made = make_c_label(agent->calls.choice, function, method);
        label = made ? label_at(agent, method, made) : NULL;
        PyErr_Clear();
        tracer_resume(thread);
    }
    return label ?: Py_None;
}
