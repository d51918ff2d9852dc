/* Apply a filter to samples, with the core's evaluator. */
#pragma once
#include <Python.h>
#include <stdbool.h>

#include "value.h"

/* sampling/filters.py has the same order. */
enum filter_field {
    FIELD_IP, FIELD_PID, FIELD_TID, FIELD_PERIOD, FIELD_ADDR, FIELD_VPID, FIELD_VTID, FIELD_PROCNAME, FIELD_CPU, FIELDS,
};

PyObject *compile_filter(PyObject *module, PyObject *tree);
/* Returns 1 if the sample passes, 0 if not, or -1 with an exception set. */
int sample_passes(PyObject *compiled, const struct value fields[FIELDS]);
