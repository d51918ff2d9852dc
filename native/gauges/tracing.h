/* Count bytecodes with a trace function, where there is no sys.monitoring. Elsewhere these do nothing. */
#pragma once
#include "slots.h"

/* Trace exactly the threads that some slot counts. If a thread has another trace function, mark its slots invalid. */
void tracing_update(void);
