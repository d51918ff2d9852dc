/* The contexts whose values only Python knows. */
#pragma once
#include "agent.h"

/* Without `may_call`, no provider is asked. Release both of the values afterwards. */
void context_supply(struct agent *agent, struct thread *thread, struct supplied *supplied, bool may_call);
