/* Apply a filter to samples, with the core's evaluator. */
#include "selection.h"

#include "filter.h"

static const char CAPSULE_NAME[] = "pmutrace._native.samples.filter";

static void free_tree(const struct filter *node)
{
    if (!node)
        return;
    free_tree(node->left);
    free_tree(node->right);
    if (node->operation == OP_MATCH)
        PyMem_Free((void *)node->pattern.parts);
    PyMem_Free((void *)node);
}

static bool read_pattern(struct pattern *pattern, PyObject *parts)
{
    Py_ssize_t count = PyTuple_Size(parts), length;
    struct string *strings = count > 0 ? PyMem_Calloc(count, sizeof *strings) : NULL;

    *pattern = (struct pattern){strings, count};
    for (Py_ssize_t i = 0; strings && i < count; i++) {
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(parts, i), (char **)&strings[i].text, &length) < 0)
            return false;
        strings[i].length = length;
    }
    return strings;
}

/* A node is a tuple of the operation's name, a number or a pattern, and the operands.
 * The result points into the tuples, so they must be kept alive. */
static struct filter *read_tree(PyObject *tree)
{
    PyObject *argument, *left = NULL, *right = NULL;
    const char *name;

    if (!PyArg_ParseTuple(tree, "sO|O!O!", &name, &argument, &PyTuple_Type, &left, &PyTuple_Type, &right))
        return NULL;
    struct filter *node = PyMem_Calloc(1, sizeof *node);
    if (!node)
        return PyErr_NoMemory(), NULL;
    while (node->operation < OPERATIONS && strcmp(operation_names[node->operation], name) != 0)
        node->operation++;
    int operands = (node->operation >= OP_ELEMENT) + (node->operation >= OP_OR);
    bool is_good = node->operation < OPERATIONS && node->operation != OP_CONTEXT && operands == !!left + !!right;
    if (is_good && node->operation == OP_MATCH)
        is_good = read_pattern(&node->pattern, argument);
    else if (is_good)
        is_good = (node->number = PyLong_AsUnsignedLongLong(argument)) < FIELDS || node->operation != OP_FIELD;
    if (is_good && !PyErr_Occurred() && (!left || (node->left = read_tree(left))) &&
        (!right || (node->right = read_tree(right))))
        return node;
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "not a filter's tree");
    free_tree(node);
    return NULL;
}

static void release(PyObject *capsule)
{
    free_tree(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

PyObject *compile_filter(PyObject *Py_UNUSED(module), PyObject *tree)
{
    struct filter *filter = read_tree(tree);
    PyObject *capsule = filter ? PyCapsule_New(filter, CAPSULE_NAME, release) : NULL;

    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(tree));
    else
        free_tree(filter);
    return capsule;
}

int sample_passes(PyObject *compiled, const struct value fields[FIELDS])
{
    static const uint8_t places[FIELDS] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
    const struct filter *filter = PyCapsule_GetPointer(compiled, CAPSULE_NAME);

    return filter ? filter_accepts(filter, &(struct filter_input){.fields = fields, .field_places = places}) : -1;
}
