/* Record function calls. */
#pragma once
#include "agent.h"

int calls_init(struct agent *agent);

/* `choice` is NULL when no run wants calls. */
void calls_update(struct agent *agent, const struct calls *choice);

/* Call this when the program is about to set its own profiler in this thread. */
void calls_notice_profiler(void);
