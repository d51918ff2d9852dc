/* Keep one record of each context that a plan has named. */
#include "context.h"

#include <string.h>

#include "base/memory.h"

const char *const context_names[CONTEXT_KINDS] = {
    "counter", "vtid", "vpid", "procname", "pthread_id", "cpu_id", "uid", "gid", "namespace",
    "ip", "thread_name", "task_name", "app",
};

static const struct context *known;

const struct context *context_find(enum context_kind kind, uint32_t slot, const char *key)
{
    for (const struct context *context = known; context; context = context->next)
        if (context->kind == kind && context->slot == slot && !strcmp(context->key, key))
            return context;
    struct context *context = memory_allocate(sizeof *context + strlen(key) + 1);
    if (!context)
        return NULL;
    *context = (struct context){kind, slot, known};
    strcpy(context->key, key);
    return known = context;
}
