/* Record function calls. */
#pragma once
#include "agent.h"

int calls_init(struct agent *agent);

/* `choice` is NULL when no run wants calls. */
void calls_arrange(struct agent *agent, const struct calls *choice);

/* The program is about to set a profiler of its own in this thread. */
void calls_notice_profiler(void);
