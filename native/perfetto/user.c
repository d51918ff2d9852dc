/* Draw events whose counters are per thread: spans, calls, tasks and tracepoints. */
#include "wire.h"
#include <inttypes.h>

static Thread *thread_of(Drawing *self, int pid, int tid)
{
    Thread **known = entry_of(self, &self->threads_by_id, pid, tid);
    if (*known)
        return *known;
    const Value *name = value_at(self, self->class->comm);
    uint64_t tracks[2 + MAX_COUNTERS];
    call_python(self, tracks, 2 + self->counter_count, "user_thread", "(iiy#L)", pid, tid, name->text,
                (Py_ssize_t)name->size, (long long)self->time);
    Thread *thread = *known = allocate(self, sizeof(Thread));
    *thread = (Thread){.next = self->threads, .own.track = tracks[0], .running = &thread->own, .process = tracks[1],
                       .first = self->time};
    counter_tracks_start(self, &thread->counters, tracks + 2);
    return self->threads = thread;
}

/* A step is the time for which a thread runs one task. Its counts are the thread's. */
static void end_step(Drawing *self, Thread *thread, unsigned reasons)
{
    Slice *step = thread->step;
    uint64_t counts[MAX_COUNTERS], unread = 0;
    for (int i = 0; i < self->counter_count; i++) {
        counts[i] = thread->counters.readings[i];
        if (counts[i] == NOT_READ || counts[i] < step->counts[i]) {
            counts[i] = step->counts[i];
            unread |= BIT(i);
        }
    }
    reasons |= (unread ? BIT(UNREAD) : 0) | (thread->losses_at_step != self->losses ? BIT(LOST) : 0);
    slice_end(self, step, thread->last, counts, unread, reasons);
    thread->step = NULL;
}

static void switch_task(Drawing *self, Thread *thread)
{
    if (thread->step)
        end_step(self, thread, 0);
    thread->running = &thread->own;
    uint64_t id = value_at(self, self->class->id)->u;
    if (!id)
        return;
    char text[32];
    Value name = *value_at(self, self->class->name);
    if (!name.size)
        name = (Value){.text = text, .size = snprintf(text, sizeof text, "task 0x%" PRIx64, id)};
    Owner **task = entry_of(self, &self->tasks, thread->process, id);
    /* A task's id is its address, so a later task may get the same id. */
    if (!*task || (!is_same_text(&(*task)->name, &name) && !(*task)->open_spans)) {
        *task = allocate(self, sizeof(Owner));
        **task = (Owner){.parent = thread->process, .name = copy_text(self, &name)};
    }
    thread->running = *task;
    thread->losses_at_step = self->losses;
    thread->step = slice_begin(self, thread, lane_of(self, &thread->own, TASK_STEPS), thread->counters.readings);
    put_name(self, &thread->step->fields, &name);
}

void user_before(Drawing *self)
{
    const Class *class = self->class;
    int pid = id_at(self, class->pid), tid = id_at(self, class->tid);
    Thread *thread = self->thread = tid == NO_ID ? NULL : thread_of(self, pid, tid);
    if (!thread) {
        if (self->is_early)
            return;
        uint64_t *track = entry_of(self, &self->tracks, pid, 0);
        if (!*track)
            call_python(self, track, 1, "process_events", "(i)", pid);
        draw_instant(self, *track, class->event_name);
        return;
    }
    thread->last = self->time;
    counter_tracks_add(self, &thread->counters);
    if (class->action == TASK_SWITCH)
        switch_task(self, thread);
    else if (class->action == PLAIN && !self->is_early)
        draw_instant(self, lane_track(self, lane_of(self, thread->running, self->main_lane)), class->event_name);
}

/* The interned name of the function at the event's address. */
static uint64_t function_name(Drawing *self)
{
    int pid = id_at(self, self->class->pid);
    uint64_t address = value_at(self, self->class->address)->u;
    int64_t time = self->event->timestamp;
    /* the name, and the two times between which it is valid */
    uint64_t *known = entry_of(self, &self->functions, pid, address);
    if (!known[0] || time < (int64_t)known[1] || time >= (int64_t)known[2])
        call_python(self, known, 3, "function", "(iKL)", pid, (unsigned long long)address, (long long)time);
    return known[0];
}

Slice *user_open(Drawing *self, const uint64_t *counts)
{
    const Class *class = self->class;
    Thread *thread = self->thread;
    if (!thread)
        return NULL;
    LaneKind kind = class->action == GC_BEGIN ? COLLECTIONS : class->action == SPAN_BEGIN ? SPANS : CALLS;
    Lane *lane = lane_of(self, kind == COLLECTIONS ? &thread->own : thread->running, kind);
    Slice *slice = slice_begin(self, thread, lane, counts);
    if (class->name != NO_SLOT)
        put_name(self, &slice->fields, value_at(self, class->name));
    else
        put_number(self, &slice->fields, EVENT_NAME_ID,
                   class->address == NO_SLOT ? class->slice_name : function_name(self));
    put_arguments(self, &slice->fields);
    if (class->action == RESUME)
        put_number_argument(self, &slice->fields, self->resumed_key, 1);
    return slice;
}

void user_finish(Drawing *self)
{
    for (Thread *thread = self->threads; thread; thread = thread->next) {
        if (thread->step)
            end_step(self, thread, BIT(UNFINISHED));
        counter_tracks_draw(self, &thread->counters);
        call_python(self, NULL, 0, "mark_drawn", "(KLL)", (unsigned long long)thread->own.track,
                    (long long)thread->first, (long long)thread->last);
    }
}
