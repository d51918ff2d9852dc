/* Fold the events that have stacks. */
#pragma once
#include "fold.h"

void fold_sample(Fold *, Step *, const Event *);
/* For an event that has a stack and is not a sample. */
void fold_event_stack(Fold *, Step *, const Event *);
/* End the waits of the threads that are still off their CPU after the last event. */
void finish_off_cpu(Fold *);
