/* Keep short-lived programs from filling the memory with the rings of an overwrite channel. */
#pragma once
#include "run.h"

/* Remove the rings of this user's programs that have ended, except the newest few. */
void rings_evict(struct run *run, const char *trace_name);
