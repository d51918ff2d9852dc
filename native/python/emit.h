/* Pass an event to the core, together with any context value or task switch that the core asks for. Unless a function
 * says otherwise, no exception may be set when it is called. */
#pragma once
#include "agent.h"

/* These two are in hooks.c. Call the first after anything that may have begun a new epoch. Call the second whenever the
 * program declares a tracepoint or a span. */
void hooks_update(struct agent *agent);
void hooks_first_use(struct agent *agent);

static always_inline void hooks_update_if_stale(struct agent *agent)
{
    if (unlikely(load_relaxed(agent->epoch) != load_relaxed(tracer.epoch)))
        hooks_update(agent);
}

/* Returns whether some channel may want this source's events. If none does, this check is the whole cost of an
 * event. */
static always_inline bool is_enabled(struct agent *agent, struct source *source)
{
    bool is_recording = tracer_is_recording();

    hooks_update_if_stale(agent);
    return is_recording && source_is_enabled(source);
}

/* The caller sets `source`, `fields` and `wanted`. `thread` may be NULL. */
void emit(struct agent *agent, struct thread *thread, struct event *event);

/* Like emit, for use inside a hook that must not add or remove hooks. It does not look up the current task. */
void emit_from_hook(struct agent *agent, struct thread *thread, struct event *event);

/* Write in each channel that follows tasks that the thread now runs `task`, which may be NULL. An exception may be
 * set. */
void emit_task_switch(struct agent *agent, struct thread *thread, PyObject *task);

/* This is in task_switches.c. It makes sure that each later task switch is seen. */
void task_switches_hook(struct agent *agent);

/* This is in waits.c. If the thread switches to another task, it records why the previous task was suspended. */
void waits_switch(struct agent *agent, struct thread *thread, PyObject *task);
