/* Record where work is handed to another task or thread, and where a thread starts and finishes that work. */
#pragma once
#include "agent.h"

/* trace/vocabulary.py has the same numbers. */
enum job_kind { CONTEXT_JOB, POOL_JOB, THREAD_JOB };

int jobs_init(struct agent *agent);

/* Hook the type Context. */
void jobs_hook(void);

/* Hook asyncio's Task. */
void jobs_hook_tasks(struct agent *agent);

/* Hook the module _contextvars. Always returns true. */
bool jobs_hook_contexts(struct agent *agent, PyObject *module);

/* Record that the work which later runs under this id is caused by the spans and calls that are open now. */
void emit_spawn(struct agent *agent, const void *id);

/* Record that the calling thread starts or finishes that work. `threading` does not yet know a thread that is just
 * starting. For such a thread `starting` is its Thread object, and otherwise it is NULL. */
void begin_job(struct agent *agent, const void *id, enum job_kind kind, PyObject *starting);
void end_job(struct agent *agent, const void *id);

/* If `callable` is a method of a threading.Thread, returns that Thread (borrowed). Otherwise NULL. */
PyObject *thread_of_method(struct agent *agent, PyObject *callable);
