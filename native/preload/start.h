/* Start the core in a program that has this library preloaded. */
#pragma once
#include "guard.h"

extern bool preload_has_started;
bool preload_start_now(void);

/* Add a note to the summary of each run. The caller is outside the guard. */
#define preload_note(...)                       \
    ({                                          \
        if (preload_start() && guard_enter()) { \
            tracer_note(__VA_ARGS__);           \
            guard_leave();                      \
        }                                       \
    })

/* Call this before any use of the core, since another library's constructor may run before ours. Returns false if the
 * core cannot be used. The caller is outside the guard. */
static always_inline bool preload_start(void)
{
    return likely(load_acquire(preload_has_started)) || preload_start_now();
}
