/* The general path for writing an event, which handles all that the core's quick.h does not. */
#include "emit.h"

#include "contexts.h"
#include "exceptions.h"
#include "tasks.h"
#include "values.h"

#define USUAL_SUPPLIES 8

/* Get the value of the context that the core asked for. Returns false if the event must be counted as lost. `usual` is
 * the array on the stack that holds the first values. */
static bool supply(struct agent *agent, struct thread *thread, struct event *event, const struct supplied *usual)
{
    struct supplies *supplies = &event->supplies;

    if (supplies->count && supplies->count % USUAL_SUPPLIES == 0) {
        struct supplied *items = PyMem_Malloc((supplies->count + USUAL_SUPPLIES) * sizeof *items);

        if (!items)
            return false;
        memcpy(items, supplies->items, supplies->count * sizeof *items);
        if (supplies->items != usual)
            PyMem_Free(supplies->items);
        supplies->items = items;
    }
    struct supplied *supplied = &supplies->items[supplies->count++];
    supplied->context = supplies->needed;
    /* These events may be written while asyncio is changing its own state, and no Python code may run then. */
    enum source_kind kind = event->source->subject.class->kind;
    return context_supply(agent, thread, supplied, kind != SOURCE_TASK && kind != SOURCE_CAUSE && kind != SOURCE_WAIT);
}

static never_inline void supply_and_retry(struct agent *agent, struct thread *thread, struct event *event,
    enum event_outcome outcome)
{
    PyThreadState *state = PyThreadState_Get();
    struct supplied usual[USUAL_SUPPLIES];
    uint64_t switches = 0;

    event->supplies.items = usual;
    recursion_allow(state, EXTRA_RECURSION);
    for (; outcome != EVENT_DONE; outcome = event_write(thread, event)) {
        if (outcome == EVENT_NEEDS_CONTEXT) {
            if (!supply(agent, thread, event, usual))
                event->fields = NULL;
        } else if (switches++ < 4 * MAX_CHANNELS) {
            task_switches_hook(agent);
            emit_task_switch(agent, thread, (PyObject *)(uintptr_t)event->task);
        } else {
            subject_count_loss(&event->source->subject, event->wanted);
            break;
        }
    }
    recursion_allow(state, -EXTRA_RECURSION);
    for (size_t i = 0; i < event->supplies.count; i++)
        values_release(&event->supplies.items[i].stored, 1);
    if (event->supplies.items != usual)
        PyMem_Free(event->supplies.items);
    event->supplies = (struct supplies){0};
}

void emit_from_hook(struct agent *agent, struct thread *thread, struct event *event)
{
    enum event_outcome outcome = event_write(thread, event);

    if (outcome != EVENT_DONE)
        supply_and_retry(agent, thread, event, outcome);
}

void emit(struct agent *agent, struct thread *thread, struct event *event)
{
    if (thread && event->source->is_in_task)
        event->task = (uintptr_t)task_current(agent, thread);
    emit_from_hook(agent, thread, event);
    hooks_update_if_stale(agent);
}

void emit_task_switch(struct agent *agent, struct thread *thread, PyObject *task)
{
    enum task_kind kind = task_kind(thread, task);
    struct value fields[] = {
        value_number(CODE_U64, (uintptr_t)task), {.code = CODE_NONE}, value_number(CODE_S32, thread->tid),
        value_number(CODE_S32, kind)};
    struct event event = {
        &agent->tasks.change, fields, (uintptr_t)task, ALL_CHANNELS, .starts_following = kind == GREENLET_TASK};
    PyThreadState *state = PyThreadState_Get();
    PyObject *exception = exception_take();

    recursion_allow(state, EXTRA_RECURSION);
    if (load_relaxed(agent->waits.is_wanted) || python_thread(thread)->coroutine)
        waits_switch(agent, thread, task);
    task_name(agent, thread, task, &fields[1]);
    recursion_allow(state, -EXTRA_RECURSION);
    emit_from_hook(agent, thread, &event);
    python_thread(thread)->written_task = task;
    values_release(&fields[1], 1);
    exception_restore(exception);
}
