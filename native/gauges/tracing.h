/* Count bytecodes with a trace function, where there is no sys.monitoring. Elsewhere these do nothing. */
#pragma once
#include "slots.h"

/* Trace the threads that some slot follows, and no others. Spoil the slots whose threads have another tracer. */
void tracing_update(void);
