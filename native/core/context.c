/* Keep one record of each context that a plan has named. */
#include "context.h"

#include <string.h>

#include "base/memory.h"

static const char *const kind_names[CONTEXT_KINDS] = {
    "counter", "vtid", "vpid", "procname", "pthread_id", "cpu_id", "uid", "gid", "namespace",
    "ip", "thread_name", "task_name", "app",
};

static const struct context *known;

const struct context *context_find(const char *kind_name, uint32_t slot, const char *key)
{
    enum context_kind kind = 0;

    while (kind < CONTEXT_KINDS && strcmp(kind_name, kind_names[kind]))
        kind++;
    for (const struct context *context = known; context; context = context->next)
        if (context->kind == kind && context->slot == slot && !strcmp(context->key, key))
            return context;
    struct context *context = kind < CONTEXT_KINDS ? memory_allocate(sizeof *context + strlen(key) + 1) : NULL;
    if (!context)
        return NULL;
    *context = (struct context){kind, slot, known};
    strcpy(context->key, key);
    return known = context;
}
