/* What a context is, and where its value comes from. */
#pragma once
#include "base/system.h"

#define MAX_CONTEXTS 64 /* of one channel */

enum context_kind {
    CONTEXT_COUNTER,
    CONTEXT_VTID,
    CONTEXT_VPID,
    CONTEXT_PROCNAME,
    CONTEXT_PTHREAD_ID,
    CONTEXT_CPU_ID,
    CONTEXT_UID,
    CONTEXT_GID,
    CONTEXT_NAMESPACE,
    /* Only the program's language knows the rest, so the caller supplies them. */
    CONTEXT_IP,
    CONTEXT_THREAD_NAME,
    CONTEXT_TASK_NAME,
    CONTEXT_APP,
    CONTEXT_KINDS,
};

/* There is one of these for each different context, and it is never freed. So a caller can use it without a lock. */
struct context {
    enum context_kind kind;
    uint32_t slot; /* Of a counter. For an id, it picks the real, the effective or the saved one. */
    const struct context *next;
    char key[]; /* The path of a namespace, or an application's PROVIDER:NAME. */
};

extern const char *const context_names[CONTEXT_KINDS];

/* NULL without memory. The caller holds the tracer's lock. */
const struct context *context_find(enum context_kind kind, uint32_t slot, const char *key);

static inline bool context_is_supplied(const struct context *context)
{
    return context->kind >= CONTEXT_IP;
}
