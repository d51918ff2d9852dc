/* Keep the program's signal handlers from running while their thread is in the core. */
#pragma once
#include <stdbool.h>

/* Whether a handler has begun and not returned, in any thread. After a handler has left by longjmp, this stays true. */
bool signals_have_open_handler(void);
