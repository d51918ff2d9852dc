/* The source of each span's name and fields. */
#pragma once
#include "source_object.h"

#define SPAN_FIELDS 3 /* Its name, its id and the thread's, before the program's own. */

/* `names` is NULL if there are no fields. Each takes the type of its value. With `is_end`, they are fields of the
 * span's end. NULL with an exception. */
Source *span_source(struct agent *agent, PyObject *name, PyObject *names, PyObject *const *values, bool is_end);
