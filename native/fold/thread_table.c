/* Make the records of threads. */
#include "thread_table.h"
#include "map.h"
#include "memory.h"

Thread *thread_new(Fold *fold, int64_t tid)
{
    Thread *thread = allocate(fold, sizeof(Thread) + 6 * fold->width * sizeof(uint64_t));
    thread->stack.spent = (uint64_t *)(thread + 1);
    thread->source.last = thread->stack.spent + fold->width;
    thread->in_greenlets = thread->source.last + fold->width;
    thread->outside = thread->in_greenlets + fold->width;
    thread->pending = thread->outside + fold->width;
    thread->pending_outside = thread->pending + fold->width;
    thread->tid = tid;
    thread->pid = thread->last_cpu = -1;
    thread->is_in_scope = !fold->follows_tasks;
    thread->state = UNKNOWN;
    thread->last_seen = fold->now;
    thread->next = fold->threads;
    return fold->threads = thread;
}

Thread *thread_of(Fold *fold, uint64_t space, int64_t tid)
{
    Thread *thread = map_get(&fold->threads_by_id, space, tid);
    if (!thread) {
        thread = thread_new(fold, tid);
        thread->stack.process = space;
        map_put(fold, &fold->threads_by_id, space, tid, thread);
    }
    return thread;
}

void thread_rename(Thread *thread, const Value *name)
{
    thread->name_size = Py_MIN(name->size, (uint64_t)NAME_SIZE);
    memcpy(thread->name, name->text, thread->name_size);
}
