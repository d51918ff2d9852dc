/* Get a context from the thread, from the kernel, or from what the caller has supplied. */
#include "context_values.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>

#include "tracer.h"

static struct value supplied_value(const struct context *context, struct supplies *supplies, bool typed)
{
    for (size_t i = 0; i < supplies->count; i++)
        if (supplies->items[i].context == context)
            return typed ? supplies->items[i].typed : supplies->items[i].stored;
    supplies->needed = supplies->needed ?: context;
    return value_number(CODE_NONE, 0);
}

struct value context_value(
    const struct context *context, const struct thread *thread, struct supplies *supplies, bool typed)
{
    uid_t ids[3] = {-1, -1, -1};
    struct stat status;

    switch (context->kind) {
    case CONTEXT_COUNTER:
        return value_number(CODE_COUNTER, context->slot);
    case CONTEXT_VTID:
        return value_number(CODE_S32, thread->tid);
    case CONTEXT_VPID:
        return value_number(CODE_S32, tracer.pid);
    case CONTEXT_PROCNAME:
        return (struct value){.text = thread->procname, .length = strlen(thread->procname), .code = CODE_PROCNAME};
    case CONTEXT_PTHREAD_ID:
        return value_number(CODE_U64, (uintptr_t)pthread_self());
    case CONTEXT_CPU_ID:
        return value_number(CODE_S32, sched_getcpu());
    case CONTEXT_UID:
    case CONTEXT_GID:
        SYSTEM((context->kind == CONTEXT_UID ? getresuid : getresgid)(&ids[0], &ids[1], &ids[2]));
        return value_number(CODE_U32, ids[context->slot]);
    case CONTEXT_NAMESPACE:
        /* As in LTTng, 0 means that the namespace is unknown. No real namespace has that inode number. */
        return value_number(CODE_U64, SYSTEM(stat(context->key, &status)) ? 0 : status.st_ino);
    default:
        return supplied_value(context, supplies, typed);
    }
}
