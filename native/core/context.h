/* Describe a context: a value that is added to events, such as a counter or a thread id. */
#pragma once
#include "base/system.h"

#define MAX_CONTEXTS 64 /* The most that one channel can have. */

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
    /* The core cannot get the following values itself, so the caller supplies them. */
    CONTEXT_IP,
    CONTEXT_THREAD_NAME,
    CONTEXT_TASK_NAME,
    CONTEXT_APP,
    CONTEXT_KINDS,
};

/* There is one record for each different context. It is never freed, so a caller can use it without a lock. */
struct context {
    enum context_kind kind;
    uint32_t slot; /* A counter's slot. For a uid or a gid, 0 is the real one, 1 the effective and 2 the saved. */
    const struct context *next;
    char key[]; /* The path of a namespace, or an application's PROVIDER:NAME. */
};

extern const char *const context_names[CONTEXT_KINDS];

/* Find or create the record. Returns NULL if there is no memory. The caller holds the tracer's lock. */
const struct context *context_find(enum context_kind kind, uint32_t slot, const char *key);

static inline bool context_is_supplied(const struct context *context)
{
    return context->kind >= CONTEXT_IP;
}
