/* Make, switch and free the call stacks of tasks and greenlets. */
#include "tasks.h"
#include "call_stack.h"
#include "causes.h"
#include "map.h"
#include "memory.h"
#include "waits.h"

enum { ASYNCIO_TASK, GREENLET_TASK, CONTEXT_TASK, COROUTINE_TASK }; /* as in trace/vocabulary.py */

static CallStack *task_new(Fold *fold, Thread *thread, uint64_t id)
{
    CallStack *task = allocate(fold, sizeof(CallStack) + fold->width * sizeof(uint64_t));
    *task = (CallStack){
        .thread_stack = &thread->stack,
        .process = thread->stack.process,
        .task_id = id,
        .spent = (uint64_t *)(task + 1),
    };
    map_put(fold, &fold->tasks_by_id, task->process, id, task);
    return task;
}

static void task_release(Fold *fold, CallStack *task)
{
    stack_close_all(fold, task);
    cause_forget(fold, task);
    if (fold->waits) {
        waits_resume(fold, task);
        waits_update_stack(fold, task);
    }
    map_remove(&fold->tasks_by_id, task->process, task->task_id);
    release(fold, task->suspended.at);
    release(fold, task);
}

/* Without --off-cpu, no event says that a task is done. So it is freed whenever it has no frames and no job. */
static void release_if_idle(Fold *fold, CallStack *task)
{
    bool has_frames = task->depth || (task->suspended.used && !task->has_returned);
    if (!task->is_running && !has_frames && !task->job && !task->waiting.helps)
        task_release(fold, task);
}

static void task_suspend(Fold *fold, Thread *thread)
{
    CallStack *task = thread->task;
    task->losses_seen = thread->losses;
    task->is_running = false;
    thread->task = NULL;
    for (Frame *frame = task->is_unlinked ? top_of(task) : NULL; frame; frame = frame->below)
        cause_mark_incomplete(fold, frame, UNLINKED);
    if (fold->waits)
        waits_update_stack(fold, task);
}

static void set_runs_greenlet(Fold *fold, Thread *thread, bool runs_greenlet)
{
    if (thread->runs_greenlet && !runs_greenlet) {
        if (thread->stack.losses_seen != thread->losses)
            stack_mark(&thread->stack, LOST);
        if (fold->waits)
            waits_resume(fold, &thread->stack);
    } else if (!thread->runs_greenlet) {
        thread->stack.losses_seen = thread->losses;
    }
    thread->runs_greenlet = runs_greenlet;
}

void task_switch(Fold *fold, Thread *thread, uint64_t id, int kind)
{
    CallStack *before = thread->task;
    if (before && before->task_id == id)
        return;
    cause_flush(fold, thread);
    if (before) {
        task_suspend(fold, thread);
        release_if_idle(fold, before);
    }
    set_runs_greenlet(fold, thread, id && kind == GREENLET_TASK);
    CallStack *task = id ? map_get(&fold->tasks_by_id, thread->stack.process, id) : NULL;
    if (task && task->is_running) {
        Thread *other = owner_of(task);
        cause_flush(fold, other);
        other->task = NULL;
        set_runs_greenlet(fold, other, false);
        cause_choose(fold, other);
    } else if (id && !task) {
        task = task_new(fold, thread, id);
        if (kind != COROUTINE_TASK)
            cause_adopt(fold, task);
    }
    if (task) {
        if (task->losses_seen != thread->losses)
            stack_mark(task, LOST);
        task->is_running = true;
        task->is_greenlet = kind == GREENLET_TASK;
        task->is_unlinked = kind == COROUTINE_TASK;
        stack_rebase(fold, task, &thread->stack);
        thread->task = task;
        if (fold->waits)
            waits_resume(fold, task);
    }
    cause_choose(fold, thread);
}

/* A task's id is its address. So an older task with the same id is gone. */
void task_spawn(Fold *fold, Thread *thread, uint64_t id)
{
    CallStack *old = map_get(&fold->tasks_by_id, thread->stack.process, id);
    if (old && !old->is_running)
        task_release(fold, old);
    cause_spawn(fold, thread, id);
}

void task_wait(Fold *fold, Thread *thread, const Step *step, const Event *event)
{
    const Value *values = event->values, *reason = &values[step->name];
    uint64_t id = values[step->id].u;
    CallStack *stack = id ? map_get(&fold->tasks_by_id, thread->stack.process, id) : &thread->stack;
    if (!stack)
        cause_adopt(fold, stack = task_new(fold, thread, id));
    waits_suspend(fold, stack, reason, values[step->address].u, values[step->period].u);
    if (waits_is_end(reason))
        waits_wake(fold, stack->process, id);
    if (id)
        release_if_idle(fold, stack);
}
