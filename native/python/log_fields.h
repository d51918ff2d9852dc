/* The event of a log record. Its fields are those of LTTng's agent, and then `exception`. */
#pragma once
#include "source_object.h"

/* The source for the record's logger and level, or NULL with an exception. */
Source *log_source(struct agent *agent, PyObject *record);

bool log_has_exception(struct agent *agent, PyObject *record);

/* With no `message`, the exception that is set says why. Returns -1 with an exception that is the program's. */
int log_emit(Source *source, PyObject *record, PyObject *message);
