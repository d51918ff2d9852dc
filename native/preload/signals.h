/* The program's signal handlers, none of which runs while its thread is in the core. */
#pragma once
#include <stdbool.h>

/* Whether some handler has begun and not returned, in any thread. One that has left by longjmp counts for ever. */
bool signals_have_open_handler(void);
