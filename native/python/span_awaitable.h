/* What `async with` awaits: an awaitable whose result is there already. */
#pragma once
#include "agent.h"

int finished_init(struct agent *agent);

/* Takes the reference to `result`, which is a span or None. */
PyObject *finished_new(struct agent *agent, PyObject *result);
