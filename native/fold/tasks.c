/* Follow which task or greenlet each thread runs. */
#include "charge.h"
#include "map.h"
#include "waits.h"

enum { ASYNCIO_TASK, GREENLET_TASK, CONTEXT_TASK, COROUTINE_TASK }; /* as in trace/vocabulary.py */

static Strand *task_new(Fold *fold, Thread *thread, uint64_t id)
{
    Strand *task = allocate(fold, sizeof(Strand) + fold->width * sizeof(uint64_t));
    *task = (Strand){
        .beneath = &thread->strand, .process = thread->strand.process, .task_id = id, .spent = (uint64_t *)(task + 1)};
    map_put(fold, &fold->tasks_by_id, task->process, id, task);
    return task;
}

static void task_release(Fold *fold, Strand *task)
{
    strand_finish(fold, task);
    cause_forget(fold, task);
    if (fold->waits) {
        waits_resume(fold, task);
        waits_update_strand(fold, task);
    }
    map_remove(&fold->tasks_by_id, task->process, task->task_id);
    release(fold, task->parked.at);
    release(fold, task);
}

/* Without waits, no event says that a task is done. So it is forgotten whenever it has nothing to come back to. */
static void release_if_idle(Fold *fold, Strand *task)
{
    bool has_frames = task->stack.used || (task->parked.used && !task->has_returned);
    if (!task->is_running && !has_frames && !task->job && !task->waiting.helps)
        task_release(fold, task);
}

static void task_suspend(Fold *fold, Thread *thread)
{
    Strand *task = thread->task;
    task->losses_seen = thread->losses;
    task->is_running = false;
    thread->task = NULL;
    for (Frame *frame = task->is_unlinked ? top_of(task) : NULL; frame; frame = frame->below)
        cause_mark_incomplete(fold, frame, UNLINKED);
    if (fold->waits)
        waits_update_strand(fold, task);
}

static void set_aside(Fold *fold, Thread *thread, bool is_aside)
{
    if (thread->is_aside && !is_aside) {
        if (thread->strand.losses_seen != thread->losses)
            strand_doubt(&thread->strand, LOST);
        if (fold->waits)
            waits_resume(fold, &thread->strand);
    } else if (!thread->is_aside) {
        thread->strand.losses_seen = thread->losses;
    }
    thread->is_aside = is_aside;
}

void task_switch(Fold *fold, Thread *thread, uint64_t id, int kind)
{
    Strand *before = thread->task;
    if (before && before->task_id == id)
        return;
    served_flush(fold, thread);
    if (before) {
        task_suspend(fold, thread);
        release_if_idle(fold, before);
    }
    set_aside(fold, thread, id && kind == GREENLET_TASK);
    Strand *task = id ? map_get(&fold->tasks_by_id, thread->strand.process, id) : NULL;
    if (task && task->is_running) {
        Thread *other = owner_of(task);
        served_flush(fold, other);
        other->task = NULL;
        set_aside(fold, other, false);
        served_choose(fold, other);
    } else if (id && !task) {
        task = task_new(fold, thread, id);
        if (kind != COROUTINE_TASK)
            cause_adopt(fold, task);
    }
    if (task) {
        if (task->losses_seen != thread->losses)
            strand_doubt(task, LOST);
        task->is_running = true;
        task->is_greenlet = kind == GREENLET_TASK;
        task->is_unlinked = kind == COROUTINE_TASK;
        strand_rebase(fold, task, &thread->strand);
        thread->task = task;
        if (fold->waits)
            waits_resume(fold, task);
    }
    served_choose(fold, thread);
}

/* A task that had the same address is gone. */
void task_spawn(Fold *fold, Thread *thread, uint64_t id)
{
    Strand *old = map_get(&fold->tasks_by_id, thread->strand.process, id);
    if (old && !old->is_running)
        task_release(fold, old);
    cause_spawn(fold, thread, id);
}

void task_wait(Fold *fold, Thread *thread, const Step *step, const Event *event)
{
    const Value *values = event->values, *reason = &values[step->name];
    uint64_t id = values[step->id].u;
    Strand *strand = id ? map_get(&fold->tasks_by_id, thread->strand.process, id) : &thread->strand;
    if (!strand)
        cause_adopt(fold, strand = task_new(fold, thread, id));
    waits_suspend(fold, strand, reason, values[step->address].u, values[step->period].u);
    if (waits_is_end(reason))
        waits_wake(fold, strand->process, id);
    if (id)
        release_if_idle(fold, strand);
}
