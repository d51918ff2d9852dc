/* An audit hook that notices when a program does something that hides events from the recording. */
#pragma once
#include "agent.h"

/* An audit hook cannot be removed, and it slows down id() and a few other functions. So call this only when a run needs
 * it. */
void audit_hook(struct agent *agent);
