/* See each task switch, from the first span or call that is recorded inside a task. */
#pragma once
#include "agent.h"

int task_switches_init(struct agent *agent);

/* Call this when a recording begins or ends. */
void task_switches_update(struct agent *agent, bool is_recording);
