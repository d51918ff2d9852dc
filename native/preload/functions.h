/* Record the calls of a program that was built with -finstrument-functions. */
#pragma once
#include "start.h"

/* Whether this thread is in any instrumented function that we know of. */
bool functions_are_open(void);

/* The thread is about to jump to a place that has this stack pointer. The caller is outside the guard. */
void functions_jump_to(uintptr_t stack);
