/* Follow which thread each CPU runs, and what state each thread is in. */
#include "kernel.h"
#include "call_stack.h"
#include "calls.h"
#include "charge.h"
#include "map.h"
#include "memory.h"
#include "readings.h"
#include "rows.h"
#include "thread_table.h"
#include "timeline.h"
#include "waits.h"

static int state_after(uint64_t prev_state)
{
    if (!(prev_state & TASK_NOT_RUNNABLE))
        return WAITING;
    if (prev_state & TASK_GONE)
        return UNKNOWN;
    return (prev_state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE ? BLOCKED : SLEEPING;
}

/* Running time comes from the deltas, so only the other states are summed here. */
static void change_state(Fold *fold, Thread *thread, int state)
{
    if (thread->state != UNKNOWN && thread->state != RUNNING && thread->tid != 0) {
        uint64_t time = time_between(thread->state_since, fold->now);
        thread->in_state[thread->state] += time;
        if (fold->buckets && thread->is_in_scope)
            timeline_add_state(fold, &thread->lane, thread->state, thread->state_since, fold->now);
    }
    thread->state = state;
    thread->state_since = fold->now;
}

/* Every CPU has an idle thread, and all have the id 0. */
static inline uint64_t space_of(const Cpu *cpu, int64_t tid)
{
    return tid ? 0 : (uintptr_t)cpu;
}

static inline Thread *thread_on(Fold *fold, const Cpu *cpu, int64_t tid)
{
    return thread_of(fold, space_of(cpu, tid), tid);
}

static Cpu *cpu_of(Fold *fold, const Step *step, const Event *event)
{
    /* perf can put the events of all CPUs in one stream. */
    int64_t id = step->cpu == NO_SLOT ? -1 : event->values[step->cpu].i;
    Cpu *cpu = map_get(&fold->cpus_by_stream, event->stream_index, id);
    if (cpu)
        return cpu;
    cpu = allocate(fold, sizeof(Cpu) + fold->width * sizeof(uint64_t));
    cpu->id = id;
    cpu->source.last = (uint64_t *)(cpu + 1);
    cpu->next = fold->cpus;
    map_put(fold, &fold->cpus_by_stream, event->stream_index, id, cpu);
    return fold->cpus = cpu;
}

/* The first switch on a CPU tells which thread its earlier events belong to. That thread may then have two records,
 * which Python joins. */
static void identify(Fold *fold, Cpu *cpu, int64_t tid)
{
    Thread *thread = cpu->current, *known = map_get(&fold->threads_by_id, space_of(cpu, tid), tid);
    thread->tid = tid;
    thread->is_in_scope = known ? known->is_in_scope : !fold->follows_tasks;
    if (known) {
        thread->pid = known->pid;
        known->state = UNKNOWN;
    }
    map_put(fold, &fold->threads_by_id, space_of(cpu, tid), tid, thread);
}

static inline bool is_syscall(const Step *step)
{
    return step->action >= SYSCALL_ENTRY && step->action <= SYSCALL_ALONE;
}

static inline bool is_probe(const Step *step)
{
    return step->action == ENTER || step->action == LEAVE;
}

static void forget_counts(const Fold *fold, Delta *delta)
{
    delta->counted = 0;
    for (int m = 0; m < fold->measures; m++)
        delta->of[m] = 0;
}

/* The thread in which an event fired, or NULL. If the delta may be another thread's, it is cleared or marked. */
static Thread *attribute(Fold *fold, Cpu *cpu, const Step *step, const Event *event, Delta *delta)
{
    if (step->tid == NO_SLOT) {
        if (!fold->has_switches)
            return NULL;
        if (!cpu->current)
            cpu->current = thread_new(fold, -1);
        /* These events fire only in threads that are in scope, so a switch to such a thread is missing. */
        if (!cpu->current->is_in_scope && (is_syscall(step) || is_probe(step))) {
            cpu->current = thread_new(fold, -1);
            cpu->current->is_in_scope = true;
            forget_counts(fold, delta);
            mark(&delta->marks, delta->marks.of[LOST] ? LOST : UNSEEN, UINT64_MAX);
        }
        return cpu->current;
    }
    int64_t tid = event->values[step->tid].i;
    if (cpu->current && cpu->current->tid == -1)
        identify(fold, cpu, tid);
    Thread *before = cpu->current;
    Thread *thread = cpu->current = before && before->tid == tid ? before : thread_on(fold, cpu, tid);
    if (!fold->has_switches)
        mark(&delta->marks, SHARED, ~(BIT(TIME) | BIT(ELAPSED)));
    if (before && before != thread) {
        forget_counts(fold, delta);
        if (fold->has_switches) {
            int reason = delta->marks.of[LOST] ? LOST : UNSEEN;
            mark(&delta->marks, reason, UINT64_MAX);
            mark(&before->marks, reason, UINT64_MAX);
            stack_mark(&before->stack, reason);
            thread->state = UNKNOWN;
        }
    } else if (!fold->has_switches && thread->last_cpu != cpu->id) {
        forget_counts(fold, delta);
    }
    return thread;
}

static void charge(Fold *fold, Cpu *cpu, Thread *thread, Delta *delta)
{
    uint64_t running = delta->of[TIME], counted = delta->counted;
    thread->events++;
    thread->last_cpu = cpu->id;
    thread->in_state[RUNNING] += running;
    if (fold->buckets && fold->has_switches && thread->is_in_scope && thread->tid != 0 && running) {
        timeline_add_state(fold, &thread->lane, RUNNING, delta->begin, delta->end);
        timeline_add_state(fold, &cpu->lane, RUNNING, delta->begin, delta->end);
    }
    /* A system call's time goes on while its thread sleeps. */
    delta->of[TIME] = time_between(thread->last_seen, fold->now);
    delta->counted |= BIT(TIME);
    thread_charge(fold, thread, delta);
    delta->of[TIME] = running;
    delta->counted = counted;
}

static inline bool is_exit_of(const Frame *call, const Step *step)
{
    return call->identity == step->label_hash || call->returns == RETURNS_UNNAMED;
}

/* A thread's last switch is the end of the call that ended it. Any other call was cut short. */
static void close_calls_of_dead(Fold *fold, Thread *thread)
{
    for (Frame *call; (call = top_of(&thread->stack));)
        frame_close(fold, call, call->returns == ENDS_THREAD);
}

/* If the trace lacks that switch, a call such as exit or execve lasts only until its thread's last event. */
static void close_calls_without_return(Fold *fold, Thread *thread)
{
    const Frame *call = top_of(&thread->stack);
    if (call && (call->returns == ENDS_THREAD || call->returns == MAY_REPLACE_THREAD)) {
        int64_t now = fold->now;
        fold->now = thread->last_seen;
        stack_close_all(fold, &thread->stack);
        fold->now = now;
    }
}

static void fold_syscall(Fold *fold, Thread *thread, Step *step, const Event *event)
{
    Frame *open = thread ? top_of(&thread->stack) : NULL;
    /* Probed functions of the kernel can be open above the system call. */
    while (open && open->kind != SYSCALL_ROW)
        open = open->below;
    if (open)
        frame_close(fold, open, step->action == SYSCALL_EXIT && is_exit_of(open, step));
    if (step->action == SYSCALL_EXIT || fold->grouping == BY_CPU)
        return;
    Row *row = fold->grouping == BY_NAME ? row_of_label(fold, step, SYSCALL_ROW)
                                         : row_of_field(fold, step, event, SYSCALL_ROW);
    if (thread && step->action == SYSCALL_ENTRY)
        frame_open(fold, &thread->stack, SYSCALL_ROW, row, step->label_hash, true)->returns = step->returns;
    else if (row)
        row->calls++;
}

/* A thread that was out of scope appeared only in switches with threads in scope, so its sums so far are dropped. */
static void bring_into_scope(Fold *fold, Thread *thread)
{
    stack_close_all(fold, &thread->stack);
    memset(thread->stack.spent, 0, fold->measures * sizeof(uint64_t));
    memset(thread->in_state, 0, sizeof thread->in_state);
    thread->events = thread->switches = thread->counted = 0;
    thread->marks = (Marks){0};
    thread->state = UNKNOWN;
    thread->is_in_scope = true;
}

static void describe(Fold *fold, const Cpu *cpu, const Step *step, const Event *event)
{
    int64_t tid = event->values[step->other_tid].i, pid = event->values[step->other_pid].i;
    Thread *thread = thread_on(fold, cpu, tid);
    if (thread->pid >= 0 && thread->pid != pid) { /* The id is in use again. */
        thread->state = UNKNOWN;
        map_remove(&fold->threads_by_id, space_of(cpu, tid), tid);
        thread = thread_on(fold, cpu, tid);
    }
    thread->pid = pid;
    if (step->action == DESCRIBE && !thread->is_in_scope)
        bring_into_scope(fold, thread);
    if (!thread->name_size)
        thread_name(thread, event, step->other_comm);
}

static void act(Fold *fold, Cpu *cpu, Thread *thread, Step *step, const Event *event)
{
    const Value *values = event->values;
    if (step->action == SWITCH) {
        Thread *next = cpu->current = thread_on(fold, cpu, values[step->other_tid].i);
        change_state(fold, thread, step->state == NO_SLOT ? UNKNOWN : state_after(values[step->state].u));
        thread->switches++;
        if (step->wait != NO_SLOT)
            waits_note_switch(fold, thread, thread->state == WAITING, values[step->wait].u, next);
        if (step->state != NO_SLOT && values[step->state].u & TASK_DEAD)
            close_calls_of_dead(fold, thread);
        thread_name(next, event, step->other_comm);
        change_state(fold, next, RUNNING);
    } else if (step->action == WAKE) {
        Thread *woken = thread_on(fold, cpu, values[step->other_tid].i);
        if (woken->state != RUNNING && woken != thread && fold->has_switches)
            change_state(fold, woken, WAITING);
        waits_note_wake(fold, woken);
    } else if (step->action == DESCRIBE || step->action == FORK) {
        describe(fold, cpu, step, event);
    } else if (is_syscall(step)) {
        fold_syscall(fold, thread, step, event);
    } else if (is_probe(step)) {
        fold_call(fold, thread ? &thread->stack : NULL, step, event);
    }
}

void fold_kernel(Fold *fold, Step *step, const Event *event)
{
    const Value *values = event->values;
    Cpu *cpu = cpu_of(fold, step, event);
    Thread *current = cpu->current;
    if (current && current->tid == -1 && !current->is_in_scope && step->tid == NO_SLOT) {
        /* The delta waits until the CPU's thread is known. Only the scheduler's events fire out of scope. */
        current->is_in_scope = is_probe(step) || (step->action < SWITCH && strncmp(step->label, "sched_", 6) != 0);
        if (!current->is_in_scope) {
            count_event(fold, step, event, NULL, NULL);
            act(fold, cpu, current, step, event);
            return;
        }
    }
    Delta delta;
    source_read(fold, &cpu->source, step, event, &delta);
    bool is_all_ours = !fold->follows_tasks, wants_all = is_all_ours && fold->grouping == BY_CPU;
    if (wants_all)
        count_event(fold, step, event, &delta, &cpu->carried);
    if (is_all_ours && fold->buckets)
        timeline_charge_cpu(fold, cpu, &delta);

    Thread *thread = attribute(fold, cpu, step, event, &delta);
    if (thread) {
        if (step->pid != NO_SLOT && values[step->pid].i >= 0)
            thread->pid = values[step->pid].i;
        thread_name(thread, event, step->comm);
        charge(fold, cpu, thread, &delta);
        if (!is_all_ours && thread->is_in_scope && fold->buckets)
            timeline_charge_cpu(fold, cpu, &delta);
    } else {
        fold->threadless++;
        mark(&delta.marks, SHARED, ~BIT(TIME));
    }
    if (!wants_all)
        count_event(fold, step, event, !thread || thread->is_in_scope ? &delta : NULL,
                    thread ? &thread->carried : &cpu->carried);
    act(fold, cpu, thread, step, event);
}

void finish_kernel(Fold *fold)
{
    for (Thread *thread = fold->threads; thread; thread = thread->next) {
        change_state(fold, thread, UNKNOWN);
        close_calls_without_return(fold, thread);
    }
}
