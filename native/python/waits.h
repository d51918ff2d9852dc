/* Record why a task or a greenlet is suspended, and when it is ready again. */
#pragma once
#include "agent.h"

struct wait {
    enum wait_reason { FOR_OTHER, FOR_LOOP, FOR_LOCK, FOR_IO, FOR_SLEEP, HAS_ENDED } reason;
    const void *awaited; /* The future or task whose result makes it ready, or NULL. */
    uint64_t timeout_ns; /* How long it sleeps, or 0 if that is not known. */
};

int waits_init(struct agent *agent);
void waits_hook_futures(struct agent *agent, PyObject *asyncio);

/* Returns what a greenlet waits for. `frame` is its innermost frame, or None if it has ended. */
struct wait wait_of_frame(struct agent *agent, PyObject *frame, bool is_to_hub);

/* `task` is NULL for a thread's main greenlet. An exception may be set. */
void emit_wait(struct agent *agent, const void *task, struct wait wait);
