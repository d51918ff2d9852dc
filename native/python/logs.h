/* Record the logging module's records. */
#pragma once
#include "agent.h"

int logs_init(struct agent *agent);

/* Wrap the Logger class of this module, if it has one. This never fails. */
void logs_watch(struct agent *agent, PyObject *module);
