/* Keep the file of each Python function, and give it to Python with the counts of its events. */
#include "functions.h"
#include "memory.h"
#include "rows.h"

enum { MAX_LINE = 1 << 30 };

Row *row_of_function(Fold *fold, const Step *step, const Event *event)
{
    const Value *name = &event->values[step->name], *file = &event->values[step->file];
    int line = Py_MIN(event->values[step->line].u, (uint64_t)MAX_LINE);
    Row *row = row_of(fold, FUNCTION_ROW, LINE_FORMAT - line, name->text, name->size);
    if (unlikely(file->size) && !row->file) {
        row->file = memcpy(allocate(fold, file->size), file->text, file->size);
        row->file_size = file->size;
    } else if (unlikely(file->size)) {
        row->has_other_file |= file->size != row->file_size || memcmp(file->text, row->file, file->size);
    }
    return row;
}

static PyObject *row_facts(const Row *row)
{
    return Py_BuildValue("y#inKKK", row->file ? row->file : "", (Py_ssize_t)row->file_size, row->has_other_file,
                         (Py_ssize_t)row->text - 1, (unsigned long long)row->call_events,
                         (unsigned long long)row->own_call_events[0], (unsigned long long)row->own_call_events[1]);
}

PyObject *functions_result(const Fold *fold)
{
    PyObject *rows = PyList_New(fold->row_count);
    for (const Row *row = fold->rows; rows && row; row = row->next) {
        PyObject *facts = row_facts(row);
        if (facts)
            PyList_SET_ITEM(rows, row->index, facts);
        else
            Py_CLEAR(rows);
    }
    return Py_BuildValue("Niy#", rows, CALL_GAP_STEP, (const char *)fold->call_gaps,
                         (Py_ssize_t)sizeof fold->call_gaps);
}
