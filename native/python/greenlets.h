/* Take each greenlet but a thread's main one for a task. */
#pragma once
#include "agent.h"

int greenlets_init(struct agent *agent);

/* Returns false if the module is in the middle of its import. */
bool greenlets_hook(struct agent *agent, PyObject *module);
