/* Start the core, with the guard around its fork handlers. */
#include "start.h"

bool preload_has_started;

static bool enter(void)
{
    return guard_enter();
}

static void leave(void)
{
    guard_leave();
}

bool preload_start_now(void)
{
    static const struct tracer_host host = {enter, leave};

    if (!guard_enter())
        return false;
    tracer_host = &host;
    bool has_started = !tracer_start(0);
    store_release(preload_has_started, has_started);
    guard_leave();
    return has_started;
}

__attribute__((constructor)) static void on_load(void)
{
    preload_start();
}
