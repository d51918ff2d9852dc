/* See each change of the running task, once a span or a call has been recorded in one. */
#pragma once
#include "agent.h"

int task_switches_init(struct agent *agent);

/* Call this when a recording begins or ends. */
void task_switches_arrange(struct agent *agent, bool is_recording);
