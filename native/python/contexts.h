/* The contexts whose values only Python knows. */
#pragma once
#include "agent.h"

/* Fill in the value of one context. A provider is called only if `may_call` is set. The caller must release
 * `supplied->stored`. Returns false if the program was interrupted inside its provider. */
bool context_supply(struct agent *agent, struct thread *thread, struct supplied *supplied, bool may_call);

/* Get the name of the calling thread's threading.Thread, or an empty string. */
void thread_name(struct agent *agent, const struct thread *thread, struct value *value);
