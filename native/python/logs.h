/* Record the logging module's records. */
#pragma once
#include "agent.h"

int logs_init(struct agent *agent);

/* Wrap the module's Logger, if it has one. It never fails. */
void logs_watch(struct agent *agent, PyObject *module);
