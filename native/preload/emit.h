/* Write an event on the general path, with the contexts that the core cannot get itself. */
#pragma once
#include "event.h"

/* `ip` is the place in the program that the event comes from. The caller is inside the guard. */
void emit(struct thread *thread, struct event *event, const void *ip);
