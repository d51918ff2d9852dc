/* Say where work is handed to another task or thread, and where a thread takes it up. */
#pragma once
#include "agent.h"

int jobs_init(struct agent *agent);

/* Hook Context and the start of threads; asyncio's Task; the modules _contextvars and concurrent.futures.thread. */
void jobs_hook(struct agent *agent);
void jobs_hook_tasks(struct agent *agent);
bool jobs_hook_contexts(struct agent *agent, PyObject *module);
bool jobs_hook_pools(struct agent *agent, PyObject *module);
bool jobs_hook_gevent(struct agent *agent, PyObject *module);

/* Whether it is the greenlet that a thread of gevent's pool runs. */
bool is_gevent_worker(PyObject *object);

/* What runs later under this id runs on behalf of the spans and calls that are open here. */
void emit_spawn(struct agent *agent, const void *id);
