/* Write an event the long way, with the contexts that the core leaves to its caller. */
#pragma once
#include "event.h"

/* `ip` is the place in the program that the event comes from. The caller is inside the guard. */
void emit(struct thread *thread, struct event *event, const void *ip);
