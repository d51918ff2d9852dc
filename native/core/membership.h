/* The runs that this process has joined. The caller holds the tracer's lock. */
#pragma once
#include "channel.h"

extern struct run *runs;

/* Which calls this process records. The first run that wants calls decides this for the life of the process. */
extern const struct calls *chosen_calls;

/* Read the boards, and join, update or leave runs. All threads must be stopped. Returns a temporary error, or 0. */
int runs_refresh(uint32_t pid, uint64_t epoch);
/* Reset the channels in a forked child. All threads must be stopped. Returns true if some run selects processes by pid,
 * so that the boards must be read again. */
bool runs_after_fork(uint64_t epoch);

bool runs_have_ended(void);
