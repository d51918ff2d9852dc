/* Find or create the source for a span's name and fields. */
#pragma once
#include "source_object.h"

#define SPAN_FIELDS 3 /* span_name, span_id and tid come before the program's own fields. */

/* `names` is NULL if there are no fields. Each field gets the type of its value. With `is_end`, they are the fields of
 * span:end. Returns NULL with an exception set on failure. */
Source *span_source(struct agent *agent, PyObject *name, PyObject *names, PyObject *const *values, bool is_end);
