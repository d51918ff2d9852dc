/* Build Python's lists of rows, nodes, threads and CPUs. */
#include "result.h"
#include "distribution.h"
#include "functions.h"
#include "slices.h"
#include "timeline.h"

static PyObject *numbers(const uint64_t *values, int count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromUnsignedLongLong(values[i]);
        if (!number)
            Py_CLEAR(tuple);
        else
            PyTuple_SET_ITEM(tuple, i, number);
    }
    return tuple;
}

/* Steals the reference to the item. On failure it clears the list. */
static void append(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *cell_of(Fold *fold, Row *row, int measure)
{
    const Distribution *more = measure < FIRST_COUNTER ? &row->never_suspended : NULL;
    PyObject *pairs = distribution_pairs(fold, &row->per_call[measure], more);
    return Py_BuildValue("KKNK", (unsigned long long)row->total[measure], (unsigned long long)row->own[measure], pairs,
                         (unsigned long long)row->extra[measure]);
}

static PyObject *rows_of(Fold *fold)
{
    PyObject *rows = PyList_New(0);
    for (Row *row = fold->rows; rows && row; row = row->next) {
        PyObject *cells = PyList_New(0);
        for (int m = 0; cells && m < fold->measures; m++)
            append(&cells, cell_of(fold, row, m));
        append(&rows, Py_BuildValue("iiy#KKNNNIN", row->kind, row->format, row->key, (Py_ssize_t)row->key_size,
                                    (unsigned long long)row->calls, (unsigned long long)row->counted,
                                    numbers(row->marks.of, REASONS), cells,
                                    numbers(row->caused_marks.of, REASONS), row->caused_reasons,
                                    numbers(row->waits, fold->waits ? WAIT_KINDS : 0)));
    }
    return rows;
}

static PyObject *nodes_of(const Fold *fold)
{
    PyObject *nodes = PyList_New(0);
    for (const Node *node = fold->root->next; nodes && node; node = node->next)
        append(&nodes, Py_BuildValue("nnKNK", (Py_ssize_t)node->parent->index, (Py_ssize_t)node->row->index,
                                     (unsigned long long)node->inexact, numbers(node->own, fold->measures),
                                     (unsigned long long)node->calls));
    return nodes;
}

static PyObject *changes_of(const Fold *fold, const Thread *thread)
{
    size_t count = fold->is_per_cpu ? thread->changes.used : 0;
    return PyBytes_FromStringAndSize(count ? (const char *)thread->changes.at : "", count * sizeof(Change));
}

static PyObject *threads_of(const Fold *fold)
{
    PyObject *threads = PyList_New(0);
    for (const Thread *thread = fold->threads; threads && thread; thread = thread->next)
        if (thread->is_in_scope)
            append(&threads,
                   Py_BuildValue("LLy#KKKNNNKNN", (long long)thread->tid, (long long)thread->pid, thread->name,
                                 (Py_ssize_t)thread->name_size, (unsigned long long)thread->events,
                                 (unsigned long long)thread->switches, (unsigned long long)thread->counted,
                                 numbers(thread->marks.of, REASONS),
                                 numbers(thread->stack.spent, fold->measures),
                                 numbers(thread->in_state, STATES),
                                 (unsigned long long)thread->lane, numbers(thread->outside, fold->measures),
                                 changes_of(fold, thread)));
    return threads;
}

static PyObject *cpus_of(const Fold *fold)
{
    PyObject *cpus = PyList_New(0);
    for (const Cpu *cpu = fold->cpus; cpus && cpu; cpu = cpu->next)
        append(&cpus, Py_BuildValue("LK", (long long)cpu->id, (unsigned long long)cpu->lane));
    return cpus;
}

PyObject *result_of(Fold *fold)
{
    PyObject *slices = fold->slices ? slices_result(fold) : Py_NewRef(Py_None);
    PyObject *rows = slices ? rows_of(fold) : NULL, *nodes = rows ? nodes_of(fold) : NULL;
    PyObject *threads = nodes ? threads_of(fold) : NULL, *cpus = threads ? cpus_of(fold) : NULL;
    return Py_BuildValue("NNNNNLLKKKiNN", rows, nodes, threads, cpus, timeline_result(fold),
                         (long long)fold->first, (long long)fold->now,
                         (unsigned long long)(fold->events - fold->window.events), (unsigned long long)fold->unmatched,
                         (unsigned long long)fold->threadless, fold->tree_cuts, slices,
                         cpus ? functions_result(fold) : NULL);
}
