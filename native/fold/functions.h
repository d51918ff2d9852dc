/* The rows of Python functions, which also have a place in the source and an estimate of the tracer's cost. */
#pragma once
#include "fold.h"

/* Functions with the same name and different first lines get a row each. */
Row *row_of_function(Fold *, const Step *, const Event *);
PyObject *functions_result(const Fold *);
