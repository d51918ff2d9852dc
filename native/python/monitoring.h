/* Use sys.monitoring through the functions that it had when pmutrace was imported, so that later mocks have no
 * effect. */
#pragma once
#include "callback.h"

struct monitored_event {
    const char *name;
    vectorcallfunc callback;
};

#define NO_FREE_TOOL "other tools have taken all of sys.monitoring's ids"

int monitoring_init(struct agent *agent);

/* Returns the tool id, or -1 with no exception set. */
int monitoring_hook(struct agent *agent, const struct monitored_event *events, size_t count);
void monitoring_unhook(struct agent *agent, int tool);
