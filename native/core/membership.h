/* Which runs this process is in. The caller holds the tracer's lock. */
#pragma once
#include "channel.h"

extern struct run *runs;

/* The calls that this process records. It follows one choice, the first, for as long as it lives. */
extern const struct calls *chosen_calls;

/* These two need all threads stopped. The first returns an error that may pass, or 0. */
int runs_refresh(uint32_t pid, uint64_t epoch);
/* Returns whether the boards must be read again, since some run names the processes that it takes. */
bool runs_after_fork(uint64_t epoch);

bool runs_have_ended(void);
