/* Record each item of a ThreadPoolExecutor, or of gevent's thread pool, as a job. */
#pragma once
#include "agent.h"

int pools_init(struct agent *agent);

/* Hook the module concurrent.futures.thread, or gevent.threadpool. Returns false if it is still being imported. */
bool pools_hook_executor(struct agent *agent, PyObject *module);
bool pools_hook_gevent(struct agent *agent, PyObject *module);

/* Returns whether this is the greenlet that a thread of gevent's pool runs. */
bool is_gevent_worker(PyObject *object);

/* Returns whether a new thread with this function is a thread of one of these pools. */
bool is_pool_worker(struct agent *agent, PyObject *function);

/* Call this when such a thread is being started. `worker` is its function. */
void pools_spawn_missed_item(struct agent *agent, PyObject *worker);
