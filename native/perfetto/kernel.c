/* Draw events whose counters are per CPU: scheduling, system calls, samples and other tracepoints. */
#include "wire.h"

enum { IDLE = 0, MAX_CPUS = 4096 /* Perfetto refuses more. */, USUAL_PRIORITY = 120, COMM_SIZE = 64 };
enum { RUNNABLE = 0, SLEEPING = 1 };
static const Value IDLE_NAME = {.text = "swapper", .size = 7};

typedef struct Cpu {
    struct Cpu *next;
    int number; /* or NO_ID */
    int tid;    /* the thread that is running on it, or NO_ID */
    uint64_t track;
    CounterTracks counters;
    int drawn; /* the thread that the last switch in the output went to */
    char drawn_name[COMM_SIZE];
    size_t drawn_name_size;
} Cpu;

static Cpu *cpu_of(Drawing *self)
{
    int number = id_at(self, self->class->cpu);
    Cpu **known = entry_of(self, &self->cpus_by_number, number, 0);
    if (*known)
        return *known;
    uint64_t tracks[1 + MAX_COUNTERS];
    call_python(self, tracks, 1 + self->counter_count, "cpu", "(i)", number);
    Cpu *cpu = *known = allocate(self, sizeof(Cpu));
    *cpu = (Cpu){.next = self->cpus, .number = number < MAX_CPUS ? number : NO_ID, .tid = NO_ID, .track = tracks[0]};
    counter_tracks_start(self, &cpu->counters, tracks + 1);
    return self->cpus = cpu;
}

static Thread *thread_of(Drawing *self, int tid)
{
    Thread **known = entry_of(self, &self->threads_by_id, tid, 0);
    if (!*known) {
        const Value *name = value_at(self, self->class->comm);
        *known = allocate(self, sizeof(Thread));
        call_python(self, &(*known)->own.track, 1, "kernel_thread", "(iiy#)", id_at(self, self->class->pid), tid,
                    name->text, (Py_ssize_t)name->size);
    }
    return *known;
}

/* The track for this class's instants under a thread. */
static uint64_t track_under(Drawing *self, int tid)
{
    int pid = id_at(self, self->class->pid);
    uint32_t class_index = self->event->class_index;
    uint64_t *track = entry_of(self, &self->tracks, (uint64_t)(uint32_t)pid << 32 | tid, class_index);
    if (!*track)
        call_python(self, track, 1, "under_thread", "(Iii)", class_index, pid, tid);
    return *track;
}

static int priority_at(const Drawing *self, int slot)
{
    int64_t priority = slot == NO_SLOT ? INT64_MAX : value_at(self, slot)->i;
    return priority > INT16_MIN && priority <= INT16_MAX ? priority + self->priority_offset : USUAL_PRIORITY;
}

static bool is_scheduling_drawn(const Drawing *self)
{
    for (size_t i = 0; i < self->drawn_period_count; i++)
        if (self->drawn_periods[i][0] <= self->time && self->time <= self->drawn_periods[i][1])
            return true;
    return false;
}

/* If only some tasks were recorded, the others are not shown, because the trace does not say how long they ran. */
static bool is_shown(const Drawing *self, int tid)
{
    return tid > IDLE && (!self->follows_tasks || pair_find(&self->followed, tid, 0));
}

static void write_ftrace(Drawing *self, const Cpu *cpu, int64_t time, int field, const Buffer *content)
{
    Buffer *bundle = emptied(&self->more_fields);
    put_number(self, bundle, BUNDLE_CPU, cpu->number);
    size_t event = begin_field(self, bundle, BUNDLE_EVENT);
    put_number(self, bundle, FTRACE_TIME, time);
    put_number(self, bundle, FTRACE_TID, cpu->drawn);
    size_t start = begin_field(self, bundle, field);
    put_raw(self, bundle, content->bytes, content->used);
    end_field(self, bundle, start);
    end_field(self, bundle, event);
    write_packet(self, PACKET_FTRACE, bundle);
}

static void set_drawn_name(Cpu *cpu, const Value *name)
{
    cpu->drawn_name_size = Py_MIN(name->size, (uint64_t)COMM_SIZE);
    memcpy(cpu->drawn_name, name->text, cpu->drawn_name_size);
}

static void write_switch(Drawing *self, Cpu *cpu, int64_t time, uint64_t state, int priority, int next,
                         const Value *next_name, int next_priority)
{
    Buffer *fields = emptied(&self->fields);
    Value name = {.text = cpu->drawn_name, .size = cpu->drawn_name_size};
    put_text(self, fields, SWITCH_COMM, cpu->drawn ? &name : &IDLE_NAME);
    put_number(self, fields, SWITCH_TID, cpu->drawn);
    put_number(self, fields, SWITCH_PRIORITY, priority);
    put_number(self, fields, SWITCH_STATE, state);
    put_text(self, fields, SWITCH_NEXT_COMM, next ? next_name : &IDLE_NAME);
    put_number(self, fields, SWITCH_NEXT_TID, next);
    put_number(self, fields, SWITCH_NEXT_PRIORITY, next_priority);
    write_ftrace(self, cpu, time, FTRACE_SWITCH, fields);
    cpu->drawn = next;
    set_drawn_name(cpu, next_name);
}

/* End the running thread's time on a CPU, when the trace no longer says what it does. Perfetto has no state for
 * "unknown", so the thread is shown as sleeping, and an instant says that this may be wrong. */
static void draw_idle(Drawing *self, Cpu *cpu, int64_t time)
{
    static const char name[] = "state unknown from here";
    if (!cpu->drawn)
        return;
    Buffer *fields = emptied(&self->fields);
    put_name(self, fields, &(Value){.text = name, .size = sizeof name - 1});
    put_number_argument(self, fields, self->tid_key, cpu->drawn);
    write_track_event(self, TYPE_INSTANT, cpu->track, time, fields);
    write_switch(self, cpu, time, SLEEPING, USUAL_PRIORITY, IDLE, &IDLE_NAME, USUAL_PRIORITY);
}

static uint64_t state_of(Drawing *self)
{
    uint64_t recorded = value_at(self, self->class->state)->u, *state = pair_find(&self->states, recorded, 0);
    if (!state) {
        state = entry_of(self, &self->states, recorded, 0);
        call_python(self, state, 1, "state", "(K)", (unsigned long long)recorded);
    }
    return *state;
}

static void draw_switch(Drawing *self, Cpu *cpu, int before, int after)
{
    const Class *class = self->class;
    cpu->tid = after;
    if (self->is_early)
        return;
    if (class->stack_pid != NO_SLOT && before) { /* Perfetto's own record of a switch has no room for a stack. */
        uint64_t results[2];
        call_with_stack(self, "stack_text", results);
        if (results[1])
            draw_instant(self, track_under(self, before), class->event_name);
    }
    Thread **thread = pair_find(&self->threads_by_id, before, 0);
    if (thread)
        (*thread)->last = self->time;
    if (is_scheduling_drawn(self)) {
        draw_idle(self, cpu, self->time);
        return;
    }
    set_drawn_name(cpu, value_at(self, class->comm));
    write_switch(self, cpu, self->time, cpu->drawn ? state_of(self) : RUNNABLE, priority_at(self, class->priority),
                 is_shown(self, after) ? after : IDLE, value_at(self, class->other_comm),
                 priority_at(self, class->other_priority));
}

/* Perfetto takes threads' states from sched_waking alone. */
static void draw_wake(Drawing *self, const Cpu *cpu, int tid)
{
    const Class *class = self->class;
    if (self->is_early || !is_shown(self, tid) || is_scheduling_drawn(self))
        return;
    Buffer *fields = emptied(&self->fields);
    put_text(self, fields, WAKING_COMM, value_at(self, class->other_comm));
    put_number(self, fields, WAKING_TID, tid);
    put_number(self, fields, WAKING_PRIORITY, priority_at(self, class->priority));
    if (id_at(self, class->target_cpu) != NO_ID)
        put_number(self, fields, WAKING_CPU, id_at(self, class->target_cpu));
    write_ftrace(self, cpu, self->time, FTRACE_WAKING, fields);
}

static void draw_sample(Drawing *self, const Cpu *cpu)
{
    const Class *class = self->class;
    int pid = id_at(self, class->pid), tid = id_at(self, class->tid);
    if (pid == NO_ID || tid == NO_ID) {
        draw_instant(self, cpu->track, class->event_name);
        return;
    }
    uint64_t results[2] = {0}; /* the stack and its function's name */
    if (class->stack_pid != NO_SLOT)
        call_with_stack(self, "sample", results);
    if (results[0]) {
        Buffer *fields = emptied(&self->fields);
        put_number(self, fields, SAMPLE_CPU, Py_MAX(cpu->number, 0));
        put_number(self, fields, SAMPLE_PID, pid);
        put_number(self, fields, SAMPLE_TID, tid);
        put_number(self, fields, SAMPLE_STACK, results[0]);
        write_timed_packet(self, self->time, PACKET_SAMPLE, fields);
    }
    draw_instant(self, track_under(self, tid), results[0] ? results[1] : class->event_name);
}

static bool is_syscall(const Class *class)
{
    return class->action >= SYSCALL_ENTRY && class->action <= SYSCALL_ALONE;
}

void kernel_before(Drawing *self, bool follows_gap)
{
    const Class *class = self->class;
    int tid = id_at(self, class->tid), other = id_at(self, class->other_tid);
    self->thread = NULL;
    self->is_drawn = true;
    /* The recorder may write these events itself, so their counters have no real readings. */
    if (class->action == DESCRIBE) {
        entry_of(self, &self->followed, other, 0);
        return;
    }
    self->first = Py_MIN(self->first, self->time);
    Cpu *cpu = self->cpu = cpu_of(self);
    if (class->action == SAMPLE) {
        draw_sample(self, cpu);
        return;
    }
    /* The thread that was running may have left the CPU at any time after the CPU's last event. */
    if (follows_gap || (class->tid != NO_SLOT && tid != cpu->tid)) {
        draw_idle(self, cpu, cpu->counters.time);
        cpu->tid = tid;
    }
    if (class->action == ENTER && class->tid == NO_SLOT && cpu->tid == NO_ID && !self->event->gaps) {
        const uint64_t *first = pair_find(&self->first_tids, self->event->stream_index, 0);
        cpu->tid = first ? (int)*first : NO_ID;
    }
    counter_tracks_add(self, &cpu->counters);
    bool is_scheduling = cpu->number != NO_ID && other != NO_ID && self->has_switches;
    if (class->action == SWITCH && is_scheduling && tid != NO_ID) {
        draw_switch(self, cpu, tid, other);
    } else if (class->action == WAKE && is_scheduling) {
        draw_wake(self, cpu, other);
    } else {
        self->is_drawn = false;
        if (cpu->tid > IDLE && (is_syscall(class) || class->action == ENTER || class->action == LEAVE))
            self->thread = thread_of(self, cpu->tid);
    }
}

static Lane *lane_of_event(Drawing *self)
{
    return lane_of(self, &self->thread->own, is_syscall(self->class) ? SYSCALLS : CALLS);
}

Slice *kernel_open(Drawing *self, const uint64_t *counts)
{
    if (!self->thread)
        return NULL;
    Slice *slice = slice_begin(self, self->thread, lane_of_event(self), counts);
    put_number(self, &slice->fields, EVENT_NAME_ID, self->class->slice_name);
    put_arguments(self, &slice->fields);
    self->is_drawn = true;
    return slice;
}

/* An event that neither began nor ended a slice is an instant. */
void kernel_after(Drawing *self)
{
    if (self->thread)
        self->thread->last = self->time;
    if (!self->is_drawn && !self->is_early)
        draw_instant(self, self->thread ? lane_track(self, lane_of_event(self)) : self->cpu->track,
                     self->class->event_name);
}

void kernel_finish(Drawing *self)
{
    int64_t last = 0;
    for (Cpu *cpu = self->cpus; cpu; cpu = cpu->next)
        last = Py_MAX(last, cpu->counters.time);
    for (Cpu *cpu = self->cpus; cpu; cpu = cpu->next) {
        counter_tracks_draw(self, &cpu->counters);
        /* Otherwise Perfetto would show the last thread as running until the end of the longest trace. */
        draw_idle(self, cpu, last);
    }
    if (self->has_switches && self->cpus)
        call_python(self, NULL, 0, "mark_drawn", "(iLL)", 0, (long long)self->first, (long long)last);
}
