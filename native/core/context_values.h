/* The values of an event's contexts. */
#pragma once
#include "event.h"

/* A counter comes as CODE_COUNTER. For a context that has yet to be supplied, this sets the event's `needed`. */
struct value context_value(const struct context *context, const struct thread *thread, struct event *event, bool typed);
