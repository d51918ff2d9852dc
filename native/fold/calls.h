/* Pair the entry of a native function with its return: two probes, or LTTng's func_entry and func_exit. */
#pragma once
#include "fold.h"

/* The stack is NULL if the event does not say its thread. */
void fold_call(Fold *, CallStack *, Step *, const Event *);
