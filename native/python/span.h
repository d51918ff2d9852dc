/* pmutrace.span */
#pragma once
#include "agent.h"

int spans_init(struct agent *agent, PyObject *module);
