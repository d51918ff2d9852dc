/* Record garbage collections. */
#pragma once
#include "agent.h"

int collections_init(struct agent *agent);
void collections_update(struct agent *agent, bool is_wanted);
