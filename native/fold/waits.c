/* Keep the state of each thread and task, and the time that it has spent in each state. */
#include "waits.h"
#include "causes.h"
#include "map.h"
#include "memory.h"
#include "slices.h"

/* A thread's next change, or the end of a task's sleep. */
typedef struct {
    int64_t time;
    Thread *thread;
    uint64_t task_id;
    bool is_timer;
} Due;

typedef struct Waits {
    int64_t now;
    Map changes_by_tid, waiters_by_id;
    Due *heap;
    size_t size, used;
    size_t threads_in_doubt;
    int64_t doubt_since;
    uint64_t earlier_doubt; /* the time before `doubt_since` in which any thread was in doubt */
} Waits;

/* Added to a Change's state if the thread left that state with no event to say when. */
enum { IN_DOUBT = 0x100 };

/* The states of a report, in the order of analysis/rows.py. */
static const WaitState shown[SHOWN_WAITS] = {FOR_CPU, FOR_GIL, FOR_LOOP, FOR_LOCK, FOR_IO, FOR_SLEEP, FOR_OTHER};

/* The state of a task whose thread is in this one. */
static WaitState blocking(WaitState state)
{
    return state < FOR_SLEEP ? state : state - FOR_SLEEP + BLOCKS_IN_SLEEP;
}

static void note_change(Fold *fold, Thread *thread, WaitState state)
{
    Changes *changes = &thread->changes;
    thread->wait = state;
    if (!thread->tid || !thread->is_in_scope)
        return;
    if (changes->used == changes->size)
        changes->at = doubled(fold, changes->at, &changes->size, sizeof(Change));
    changes->at[changes->used++] = (Change){fold->now, state};
}

void waits_note_switch(Fold *fold, Thread *before, bool is_runnable, uint64_t wait, Thread *after)
{
    static const WaitState of_context[] = {FOR_CPU, FOR_GIL, FOR_LOCK, FOR_IO, FOR_SLEEP};
    WaitState state = wait < Py_ARRAY_LENGTH(of_context) ? of_context[wait] : FOR_OTHER;
    if (before->wait != ON_CPU && before->changes.used) /* The switch to this thread is missing. */
        before->changes.at[before->changes.used - 1].state |= IN_DOUBT;
    note_change(fold, before, is_runnable ? FOR_CPU : state);
    note_change(fold, after, ON_CPU);
}

/* A thread that waits for the GIL wakes every few milliseconds without getting it, so a wake-up does not end that. */
void waits_note_wake(Fold *fold, Thread *thread)
{
    if (thread->wait > FOR_GIL)
        note_change(fold, thread, FOR_CPU);
}

bool waits_start(Fold *fold, PyObject *changes)
{
    Waits *self = fold->waits = allocate(fold, sizeof(Waits));
    self->now = INT64_MIN;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(changes); i++) {
        long long tid;
        PyObject *bytes;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(changes, i), "LS", &tid, &bytes))
            return false;
        Changes *list = allocate(fold, sizeof(Changes));
        *list = (Changes){(Change *)PyBytes_AS_STRING(bytes), .size = PyBytes_GET_SIZE(bytes) / sizeof(Change)};
        map_put(fold, &self->changes_by_tid, 0, tid, list);
    }
    return true;
}

static void heap_push(Fold *fold, Due due)
{
    Waits *self = fold->waits;
    if (self->used == self->size)
        self->heap = doubled(fold, self->heap, &self->size, sizeof(Due));
    size_t at = self->used++;
    for (; at && self->heap[(at - 1) / 2].time > due.time; at = (at - 1) / 2)
        self->heap[at] = self->heap[(at - 1) / 2];
    self->heap[at] = due;
}

static Due heap_pop(Waits *self)
{
    Due first = self->heap[0], last = self->heap[--self->used];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < self->used; at = child) {
        child += child + 1 < self->used && self->heap[child + 1].time < self->heap[child].time;
        if (self->heap[child].time >= last.time)
            break;
        self->heap[at] = self->heap[child];
    }
    self->heap[at] = last;
    return first;
}

static uint64_t time_in(const Fold *fold, const CallStack *stack, WaitState state)
{
    const Waiting *waiting = &stack->waiting;
    return waiting->times[state] + (waiting->state == state ? time_between(waiting->since, fold->waits->now) : 0);
}

/* The helpers' states have not changed since the last call. Take the first of them in the order of WaitState. The time
 * that the frame's own stack has spent in any later state is moved to that one. */
void waits_settle(Fold *fold, Cause *cause)
{
    WaitState best = ON_CPU;
    while (best < WAIT_STATES && !cause->helpers[best])
        best++;
    for (WaitState state = FOR_CPU; state < WAIT_STATES; state++) {
        uint64_t time = time_in(fold, cause->frame->stack, state);
        if (state > best) {
            cause->moved[state] -= time - cause->seen[state];
            cause->moved[best] += time - cause->seen[state];
        }
        cause->seen[state] = time;
    }
}

static void count_helper(Fold *fold, Waiting *waiting, int change)
{
    for (Cause *cause = cause_live(fold, &waiting->helps); cause; cause = cause_live(fold, &cause->parent)) {
        waits_settle(fold, cause);
        cause->helpers[waiting->state] += change;
    }
}

static bool is_suspended(CallStack *stack)
{
    return stack->task_id ? !stack->is_running : owner_of(stack)->runs_greenlet;
}

void waits_update_stack(Fold *fold, CallStack *stack)
{
    Waiting *waiting = &stack->waiting;
    WaitState state = is_suspended(stack) ? waiting->awaits : owner_of(stack)->wait;
    if (stack->task_id && stack->is_running)
        state = blocking(state);
    Cause *helps = waiting->has_ended ? NULL : cause_of_stack(fold, stack);
    if (state == waiting->state && helps == waiting->helps)
        return;
    count_helper(fold, waiting, -1);
    waiting->times[waiting->state] = time_in(fold, stack, waiting->state);
    waiting->since = fold->waits->now;
    waiting->state = state;
    cause_set(fold, &waiting->helps, helps);
    count_helper(fold, waiting, 1);
}

void waits_update(Fold *fold, Thread *thread)
{
    waits_update_stack(fold, &thread->stack);
    if (thread->task)
        waits_update_stack(fold, thread->task);
}

static void expect_change(Fold *fold, Thread *thread)
{
    if (thread->changes.used < thread->changes.size)
        heap_push(fold, (Due){.time = thread->changes.at[thread->changes.used].time, .thread = thread});
}

static void make_ready(Fold *fold, CallStack *stack)
{
    stack->waiting.awaits = FOR_LOOP;
    waits_update_stack(fold, stack);
}

static uint64_t time_in_doubt(const Waits *self)
{
    return self->earlier_doubt + (self->threads_in_doubt ? time_between(self->doubt_since, self->now) : 0);
}

static void set_doubt(Waits *self, Thread *thread, bool is_in_doubt)
{
    self->earlier_doubt = time_in_doubt(self);
    self->doubt_since = self->now;
    self->threads_in_doubt += is_in_doubt - thread->is_in_doubt;
    thread->is_in_doubt = is_in_doubt;
}

static void take(Fold *fold, Due due)
{
    Thread *thread = due.thread;
    if (due.is_timer) {
        CallStack *stack = &thread->stack;
        if (due.task_id)
            stack = map_get(&fold->tasks_by_id, stack->process, due.task_id);
        if (stack && stack->waiting.until == due.time)
            make_ready(fold, stack);
        return;
    }
    uint64_t state = thread->changes.at[thread->changes.used++].state;
    thread->wait = state % IN_DOUBT % WAIT_STATES;
    set_doubt(fold->waits, thread, state & IN_DOUBT);
    waits_update(fold, thread);
    expect_change(fold, thread);
}

void waits_advance(Fold *fold, Thread *thread)
{
    Waits *self = fold->waits;
    if (!thread->has_changes) {
        const Changes *changes = map_get(&self->changes_by_tid, 0, thread->tid);
        thread->has_changes = true;
        thread->changes = changes ? *changes : (Changes){0};
        expect_change(fold, thread);
    }
    for (self->now = Py_MAX(self->now, fold->first); self->used && self->heap[0].time <= fold->now;) {
        self->now = Py_MAX(self->now, self->heap[0].time);
        take(fold, heap_pop(self));
    }
    self->now = fold->now;
}

static bool is_word(const Value *value, const char *word)
{
    return value->size == strlen(word) && !memcmp(value->text, word, value->size);
}

bool waits_is_end(const Value *reason)
{
    return is_word(reason, "done");
}

void waits_resume(Fold *fold, CallStack *stack)
{
    Waiting *waiting = &stack->waiting;
    Map *waiters = &fold->waits->waiters_by_id;
    if (waiting->awaited) {
        if (waiting->next)
            waiting->next->waiting.previous = waiting->previous;
        if (waiting->previous)
            waiting->previous->waiting.next = waiting->next;
        else if (waiting->next)
            map_put(fold, waiters, stack->process, waiting->awaited, waiting->next);
        else
            map_remove(waiters, stack->process, waiting->awaited);
    }
    waiting->awaits = FOR_OTHER;
    waiting->awaited = waiting->until = 0;
    waiting->has_ended = false;
}

void waits_suspend(Fold *fold, CallStack *stack, const Value *reason, uint64_t awaited, uint64_t timeout)
{
    static const char *const words[WAIT_STATES] = {
        [FOR_LOOP] = "loop", [FOR_SLEEP] = "sleep", [FOR_IO] = "io", [FOR_LOCK] = "lock"};
    Waiting *waiting = &stack->waiting;
    waits_resume(fold, stack);
    for (WaitState state = FOR_LOOP; state < FOR_OTHER; state++)
        if (is_word(reason, words[state]))
            waiting->awaits = state;
    waiting->has_ended = waits_is_end(reason);
    if ((waiting->awaited = awaited)) {
        waiting->previous = NULL;
        if ((waiting->next = map_get(&fold->waits->waiters_by_id, stack->process, awaited)))
            waiting->next->waiting.previous = stack;
        map_put(fold, &fold->waits->waiters_by_id, stack->process, awaited, stack);
    }
    if (timeout && !__builtin_add_overflow(fold->event->timestamp, timeout, &waiting->until))
        heap_push(fold, (Due){waiting->until, owner_of(stack), stack->task_id, .is_timer = true});
    waits_update_stack(fold, stack);
}

void waits_wake(Fold *fold, uint64_t process, uint64_t awaited)
{
    for (CallStack *stack; (stack = map_get(&fold->waits->waiters_by_id, process, awaited));) {
        waits_resume(fold, stack);
        make_ready(fold, stack);
    }
}

/* Two more arrays follow a frame's sums: its stack's times when the frame opened, and its waits when it last left. */
static inline uint64_t *times_of(const Fold *fold, Frame *frame)
{
    return frame->sums + 2 * fold->width;
}

static uint64_t time_shown(const Fold *fold, const Frame *frame, WaitState state)
{
    uint64_t time = time_in(fold, frame->stack, state) + (frame->cause ? frame->cause->moved[state] : 0);
    return time + (state == blocking(state) ? 0 : time_shown(fold, frame, blocking(state)));
}

static uint64_t time_of_kind(const Fold *fold, const Frame *frame, int kind)
{
    return kind < SHOWN_WAITS ? time_shown(fold, frame, shown[kind]) : time_in_doubt(fold->waits);
}

void waits_open(Fold *fold, Frame *frame)
{
    for (int kind = 0; kind < WAIT_KINDS; kind++)
        times_of(fold, frame)[kind] = time_of_kind(fold, frame, kind);
}

void waits_leave(Fold *fold, Frame *frame)
{
    uint64_t *opened = times_of(fold, frame), *waits = opened + WAIT_KINDS;
    if (frame->cause)
        waits_settle(fold, frame->cause);
    for (int kind = 0; kind < WAIT_KINDS; kind++)
        waits[kind] = time_of_kind(fold, frame, kind) - opened[kind];
}

void waits_close(Fold *fold, Frame *frame)
{
    const uint64_t *waits = times_of(fold, frame) + WAIT_KINDS;
    for (int kind = 0; frame->is_call && frame->began_outermost && kind < WAIT_KINDS; kind++)
        frame->row->waits[kind] += waits[kind];
    if (fold->slices)
        slice_set_waits(fold, frame, waits);
}
