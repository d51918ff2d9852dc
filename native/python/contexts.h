/* The contexts whose values only Python knows. */
#pragma once
#include "agent.h"

/* Without `may_call`, no provider is asked. Release the stored value afterwards.
 * Returns false if the program was interrupted in its provider. */
bool context_supply(struct agent *agent, struct thread *thread, struct supplied *supplied, bool may_call);

/* The name of the calling thread's threading.Thread, or an empty one. */
void thread_name(struct agent *agent, const struct thread *thread, struct value *value);
