/* The event of a log record. Its fields are those of LTTng's agent, and then `exception`. */
#pragma once
#include "source_object.h"

/* Returns the source for the record's logger and level, or NULL with an exception set. */
Source *log_source(struct agent *agent, PyObject *record);

bool log_has_exception(struct agent *agent, PyObject *record);

/* Write the record's event. If `message` is NULL, the event is counted as lost, and the exception that is set gives the
 * reason. Returns -1 with an exception set if the program must get that exception. */
int log_emit(Source *source, PyObject *record, PyObject *message);
