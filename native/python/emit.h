/* Give an event to the core, with whatever the core then asks for. No exception may be set. */
#pragma once
#include "agent.h"

/* hooks.c defines these two. Call the first after whatever may have begun a new epoch, and the second whenever the
 * program declares something. */
void hooks_arrange(struct agent *agent);
void hooks_first_use(struct agent *agent);

static always_inline void hooks_catch_up(struct agent *agent)
{
    if (unlikely(load_relaxed(agent->epoch) != load_relaxed(tracer.epoch)))
        hooks_arrange(agent);
}

/* Whether some channel may take this source's events. This is all that an event costs when none does. */
static always_inline bool is_enabled(struct agent *agent, struct source *source)
{
    bool is_recording = tracer_is_recording();

    hooks_catch_up(agent);
    return is_recording && source_is_enabled(source);
}

/* The caller sets `source`, `fields` and `wanted`. `thread` may be NULL. */
void emit(struct agent *agent, struct thread *thread, struct event *event);

/* The same, for a hook that must not add or remove hooks. The event is in no task. */
void emit_from_hook(struct agent *agent, struct thread *thread, struct event *event);

/* Say in each channel which follows tasks that the thread now runs this one, or none. An exception may be set. */
void emit_task_switch(struct agent *agent, struct thread *thread, PyObject *task);

/* task_switches.c defines this. It makes sure that each later change of task is seen. */
void task_switches_hook(struct agent *agent);

/* waits.c defines this. It says why the announced task stops, if `task` is another. */
void waits_switch(struct agent *agent, struct thread *thread, PyObject *task);
