/* Notice what a program does that puts events out of a recording's reach. */
#pragma once
#include "agent.h"

/* An audit hook cannot be removed, and makes id() and a few other functions slower. So call this only when it helps. */
void audit_hook(struct agent *agent);
