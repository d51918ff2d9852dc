/* Wrap dlclose. */
#include "unloading.h"

#include <dlfcn.h>

#include "function_names.h"
#include "guard.h"

static __thread volatile unsigned depth;

bool is_unloading(void)
{
    return depth;
}

EXPORTED int dlclose(void *library)
{
    int (*next)(void *) = dlsym(RTLD_NEXT, "dlclose");

    depth++;
    int outcome = next(library);
    depth--;
    /* Forget the library's functions, because another library may be loaded at the same address. */
    if (load_relaxed(function_table) && guard_enter()) {
        tracer_pause(own_thread);
        functions_forget_unmapped();
        tracer_resume(own_thread);
        guard_leave();
    }
    return outcome;
}
