/* Treat each greenlet as a task, except the main greenlet of a thread. */
#pragma once
#include "agent.h"

int greenlets_init(struct agent *agent);

/* Returns false if the module is still being imported. */
bool greenlets_hook(struct agent *agent, PyObject *module);
