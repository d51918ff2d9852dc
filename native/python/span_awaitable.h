/* An awaitable whose result is already known. `async with span` awaits it, and so never suspends. */
#pragma once
#include "agent.h"

int finished_init(struct agent *agent);

/* Takes over the reference to `result`, which is a span or None. */
PyObject *finished_new(struct agent *agent, PyObject *result);
