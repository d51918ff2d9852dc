/* Keep a stack of instrumented calls for each thread, so that every recorded call also gets a return event.
 *
 * A longjmp leaves functions without calling their exit hooks, and with some compilers so does an exception. We compare
 * stack pointers to find those functions. An inlined function has the same stack pointer and call site as the function
 * that contains it.
 */
#include "functions.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/memory.h"
#include "emit.h"
#include "function_names.h"
#include "quick.h"
#include "retraction.h"

#define FIRST_ROOM 256
#define SKIPPED_BATCH 65536

struct call {
    void *function, *site, *hook_site;
    uintptr_t stack;
    /* A call is chosen if the globs select it, and written if it is also within --max-depth. */
    bool is_chosen, is_written;
    bool is_marked;
};

static __thread struct {
    struct call *calls;
    struct mark *marks; /* For --min-duration, one for each of `calls`. Both arrays are in one allocation. */
    size_t used, room, chosen;
    uint64_t events;
    uint64_t skipped; /* The calls that were not written, and that the ledgers do not count yet. */
} own;

typedef void hook(void *function, void *site);
static hook *next_enter, *next_exit; /* The hooks of another tracer, or the empty ones of the C library. */

static struct source call_source, return_source;
static pthread_key_t stack_key;
static enum { NOT_SET_UP, SETTING_UP, SET_UP, BROKEN } state;
static const struct calls *choice; /* NULL while no run wants calls. */
static uint64_t choice_epoch, forks;

static never_inline void write_slowly(
    struct source *source, const struct function *function, size_t full_size, const void *ip)
{
    /* After a fork, this also gives the thread its new id. */
    if (!tracer_is_recording())
        return;
    struct thread *thread = guard_thread();
    struct value fields[] = {{.code = CODE_NONE}, value_number(CODE_S32, thread ? thread->tid : 0), value_text("", 0)};

    if (function)
        fields[0] = value_text(function->name, function->size - 1);
    if (full_size)
        fields[2] = value_text(function->name + function->size, full_size - 1);
    emit(thread, &(struct event){source, function ? fields : fields + 1, .wanted = ALL_CHANNELS}, ip);
}

/* `function` is NULL for a return. `full_size` is 0 unless the event is to have the function's full name. */
static always_inline void write_event(
    struct source *source, const struct function *function, size_t full_size, const void *ip)
{
    struct thread *thread = own_thread;
    struct quick_event event;
    size_t size = 4 + (function ? function->size + (full_size ?: 1) : 0);
    char *cursor = thread ? quick_begin(&event, source, thread, 0, size) : NULL;

    if (unlikely(!cursor))
        return write_slowly(source, function, full_size, ip);
    if (function)
        cursor = put_short(cursor, function->name, function->size);
    cursor = put(cursor, &thread->tid, 4);
    if (full_size)
        cursor = put(cursor, function->name + function->size, full_size);
    else if (function)
        *cursor++ = 0;
    quick_commit(&event, cursor);
}

/* A C++ name can have thousands of bytes. So only a function's first call in each period has the full name. With
 * --min-duration any event may be removed again, so each one has it. */
static always_inline bool needs_full_name(const struct function *function, const struct calls *wanted)
{
    return function->full_size
        && (!own_thread || wanted->min_duration
            || load_relaxed(function->full_period) != tracer_period(own_thread, forks));
}

static never_inline void write_with_full_name(const struct function *function, const void *ip)
{
    write_event(&call_source, function, function->full_size, ip);
    if (own_thread && load_relaxed(function->full_period) != tracer_period(own_thread, forks))
        store_relaxed(((struct function *)function)->full_period, tracer_period(own_thread, forks));
}

/* Remove the call that has just ended from the trace, if it was shorter than --min-duration. */
static never_inline bool retract(void)
{
    const struct calls *wanted = load_acquire(choice);
    const struct mark *mark = &own.marks[own.used];
    bool is_retracted
        = wanted && own_thread && mark_retract(mark, &call_source, own_thread, own.events, wanted->min_duration);

    own.events = is_retracted ? mark->call_events : own.events + 1;
    return is_retracted;
}

static never_inline void set_mark(void)
{
    struct mark *mark = &own.marks[own.used - 1];

    own.calls[own.used - 1].is_marked = true;
    mark->stream = NULL;
    if (own_thread)
        mark_set(mark, &call_source, own_thread, own.events);
    own.events++;
}

/* Store field by field. A copy of the whole struct would read small stores back with wide loads, which stalls. */
static always_inline void push(const struct call *call, bool is_chosen, bool is_written)
{
    struct call *top = &own.calls[own.used++];

    top->function = call->function;
    top->site = call->site;
    top->hook_site = call->hook_site;
    top->stack = call->stack;
    top->is_chosen = is_chosen;
    top->is_written = is_written;
    top->is_marked = false;
    if (is_chosen)
        own.chosen++;
}

static always_inline const struct call *drop(void)
{
    const struct call *call = &own.calls[--own.used];

    if (call->is_chosen)
        own.chosen--;
    return call;
}

static always_inline void pop(void)
{
    const struct call *call = drop();

    if (call->is_written && !(unlikely(call->is_marked) && retract()))
        write_event(&return_source, NULL, 0, call->function);
}

static never_inline void pop_to(size_t depth)
{
    while (own.used > depth)
        pop();
}

static never_inline void report_skipped(void)
{
    tracer_pause(own_thread);
    tracer_count_skipped_calls(own.skipped);
    own.skipped = 0;
    tracer_resume(own_thread);
}

/* End the calls that are still open when a thread ends or calls exit. */
static void end_stack(__attribute__((unused)) void *value)
{
    if (!own.calls || !guard_enter())
        return;
    pop_to(0);
    if (own.skipped)
        report_skipped();
    memory_free(own.calls);
    own.calls = NULL;
    own.room = 0;
    guard_leave();
}

__attribute__((destructor)) static void on_exit_of_process(void)
{
    end_stack(NULL);
}

/* The open calls began in the parent's trace, so the child writes no return events for them. */
static void after_fork(void)
{
    functions_after_fork();
    forks++;
    for (size_t at = 0; at < own.used; at++)
        own.calls[at].is_chosen = own.calls[at].is_written = false;
    own.chosen = own.skipped = 0;
}

static bool declare(struct source *source, const char *name, const char *codes, const char *const *fields)
{
    const struct event_class *class = source_declare(&(struct declaration){SOURCE_CALL, name, codes, fields});

    if (class)
        source_init(source, (struct subject){.class = class});
    return class;
}

/* A library's constructor may call the hooks before ours has run. */
__attribute__((constructor)) static void set_up(void)
{
    static const char *const fields[] = {"function", "tid", "full_name"};
    __typeof__(state) expected = NOT_SET_UP;

    if (!__atomic_compare_exchange_n(&state, &expected, SETTING_UP, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        return;
    next_exit = dlsym(RTLD_NEXT, "__cyg_profile_func_exit");
    next_enter = dlsym(RTLD_NEXT, "__cyg_profile_func_enter");
    bool works = !pthread_key_create(&stack_key, end_stack) && !pthread_atfork(NULL, NULL, after_fork)
        && preload_start() && guard_enter();
    if (works) {
        works = declare(&call_source, "native:call", "sis", fields)
            && declare(&return_source, "native:return", "i", fields + 1);
        guard_leave();
    }
    store_release(state, works ? SET_UP : BROKEN);
}

static never_inline void read_choice(void)
{
    tracer_pause(own_thread);
    struct wishes wishes = tracer_wishes();
    store_release(choice, wishes.calls);
    store_release(choice_epoch, wishes.epoch);
    tracer_resume(own_thread);
}

static always_inline const struct calls *current_choice(void)
{
    if (!load_relaxed(choice) && !tracer_is_recording())
        return NULL;
    if (unlikely(load_acquire(choice_epoch) != load_relaxed(tracer.epoch)))
        read_choice();
    return load_acquire(choice);
}

/* If there is no memory, the stack stays as it is. */
static void grow_stack(bool has_marks)
{
    size_t room = own.room ? 2 * own.room : FIRST_ROOM;
    struct call *calls = memory_allocate(room * (sizeof *calls + (has_marks ? sizeof *own.marks : 0)));

    if (!calls)
        return;
    if (own.calls) {
        memcpy(calls, own.calls, own.used * sizeof *calls);
        if (has_marks)
            memcpy(calls + room, own.marks, own.used * sizeof *own.marks);
        memory_free(own.calls);
    }
    own.marks = (struct mark *)(calls + room);
    own.calls = calls;
    own.room = room;
    pthread_setspecific(stack_key, calls);
}

/* Make room for one more call, and look its function up. Returns NULL if there is no memory. */
static never_inline const struct function *prepare(void *address, const struct calls *wanted)
{
    const struct function *function = function_find((uintptr_t)address);

    tracer_pause(own_thread);
    if (own.used == own.room)
        grow_stack(wanted->min_duration > 0);
    if (!function)
        function = function_learn((uintptr_t)address, !wanted->include.length);
    tracer_resume(own_thread);
    return own.used < own.room ? function : NULL;
}

/* Whether the start of `call` shows that `earlier` has been left without its exit hook. */
static always_inline bool was_left(const struct call *earlier, const struct call *call)
{
    return earlier->stack <= call->stack && (earlier->site != call->site || earlier->hook_site == call->hook_site);
}

static never_inline void pop_those_left(const struct call *call)
{
    stack_t signal_stack;

    /* An alternate signal stack may lie above the interrupted stack, so stack pointers prove nothing there. */
    if (!SYSCALL(sigaltstack, NULL, &signal_stack) && signal_stack.ss_flags & SS_ONSTACK)
        return;
    while (own.used && was_left(&own.calls[own.used - 1], call))
        pop();
}

static void miss_call(void)
{
    guard_miss(&call_source);
    guard_miss(&return_source);
}

static always_inline bool is_within_depth(const struct calls *wanted, size_t depth)
{
    return !wanted->max_depth || depth <= wanted->max_depth;
}

static always_inline void enter(struct call call, const struct calls *wanted)
{
    const struct function *function = function_find((uintptr_t)call.function);

    if (own.used && unlikely(was_left(&own.calls[own.used - 1], &call)))
        pop_those_left(&call);
    if (unlikely(!function || own.used == own.room) && !(function = prepare(call.function, wanted)))
        return miss_call();
    bool is_chosen = function->size > 0, is_written = is_chosen && is_within_depth(wanted, own.chosen + 1);
    push(&call, is_chosen, is_written);
    if (!is_written) {
        if (++own.skipped >= SKIPPED_BATCH)
            report_skipped();
        return;
    }
    if (unlikely(wanted->min_duration))
        set_mark();
    if (unlikely(needs_full_name(function, wanted)))
        write_with_full_name(function, call.function);
    else
        write_event(&call_source, function, 0, call.function);
}

/* A compiler may make the exit hook a tail call, after the function's frame is gone. The hook then sees the stack
 * pointer of the function's caller. */
static never_inline void leave_slowly(void *function, void *site, uintptr_t stack, bool is_frame_gone)
{
    size_t found = own.used;

    for (size_t at = own.used; at--;) {
        const struct call *call = &own.calls[at];

        if (is_frame_gone && call->stack >= stack && found < own.used)
            break;
        if (call->function == function && call->site == site) {
            found = at;
            if (call->stack >= stack)
                break;
        }
    }
    pop_to(found);
}

/* Whether the exit hook is for the newest open call. There must be one. */
static always_inline bool leaves_top(void *function, uintptr_t stack, bool is_frame_gone)
{
    const struct call *top = &own.calls[own.used - 1];
    bool is_live = is_frame_gone ? own.used == 1 || top[-1].stack >= stack : top->stack >= stack;

    return top->function == function && is_live;
}

static never_inline void enter_any(void *function, void *site, void *hook_site, uintptr_t stack)
{
    if (unlikely(load_acquire(state) != SET_UP))
        set_up();
    if (likely(load_relaxed(state) == SET_UP)) {
        if (likely(guard_enter())) {
            const struct calls *wanted = current_choice();

            if (wanted)
                enter((struct call){function, site, hook_site, .stack = stack}, wanted);
            guard_leave();
        } else if (load_relaxed(choice)) {
            miss_call();
        }
    }
    if (next_enter)
        next_enter(function, site);
}

/* The caller is inside the guard, which this leaves. */
static never_inline void leave_any(void *function, void *site, uintptr_t stack, bool is_frame_gone)
{
    if (likely(leaves_top(function, stack, is_frame_gone)))
        pop();
    else
        leave_slowly(function, site, stack, is_frame_gone);
    guard_leave();
    if (next_exit)
        next_exit(function, site);
}

/* Push a call that is not to be written, if that is all there is to do. Such a call still goes on the stack, because
 * its hooks show which other calls have been left. */
static always_inline bool push_skipped(struct call call, const struct calls *wanted)
{
    size_t used = own.used;

    if (unlikely(load_acquire(choice_epoch) != load_relaxed(tracer.epoch)))
        return false;
    if (unlikely(!used || used == own.room || own.skipped >= SKIPPED_BATCH || was_left(&own.calls[used - 1], &call)))
        return false;
    const struct function *function = function_find((uintptr_t)call.function);
    if (unlikely(!function) || (function->size && is_within_depth(wanted, own.chosen + 1)))
        return false;
    push(&call, function->size > 0, false);
    own.skipped++;
    return true;
}

static never_inline void settle_guard_and_call(void *function, void *site, hook *next)
{
    if (guard_enter())
        guard_leave();
    if (next)
        next(function, site);
}

static always_inline void leave_guard_and_call(void *function, void *site, hook *next)
{
    if (unlikely(!guard_leave_quickly()))
        settle_guard_and_call(function, site, next);
    else if (next)
        next(function, site);
}

/* With --include, nearly all calls are skipped. The two hooks handle those themselves, and make only tail calls, so
 * that they need to save few registers. */
EXPORTED void __cyg_profile_func_enter(void *function, void *site)
{
    const struct calls *wanted = load_acquire(choice);
    void *hook_site = __builtin_return_address(0);
    uintptr_t stack = (uintptr_t)__builtin_dwarf_cfa();

    if (likely(wanted && guard_enter())) {
        if (push_skipped((struct call){function, site, hook_site, .stack = stack}, wanted))
            return leave_guard_and_call(function, site, next_enter);
        guard_leave_quickly(); /* enter_any enters again, and handles whatever is waiting. */
    }
    enter_any(function, site, hook_site, stack);
}

EXPORTED void __cyg_profile_func_exit(void *function, void *site)
{
    uintptr_t stack = (uintptr_t)__builtin_dwarf_cfa();
    bool is_frame_gone = __builtin_return_address(0) == site;

    if (likely(own.used && guard_enter())) {
        if (own.calls[own.used - 1].is_written || unlikely(!leaves_top(function, stack, is_frame_gone)))
            return leave_any(function, site, stack, is_frame_gone);
        drop();
        return leave_guard_and_call(function, site, next_exit);
    }
    if (next_exit)
        next_exit(function, site);
}

bool functions_are_open(void)
{
    return own.used;
}

/* A function that calls setjmp is never inlined. So any other function that shares its frame was inlined into it, and
 * the jump leaves that function too. */
void functions_jump_to(uintptr_t stack)
{
    size_t depth = own.used;

    if (!guard_enter())
        return;
    /* Find the outermost call that the jump leaves. Check all calls, because an alternate signal stack may lie
     * anywhere. */
    for (size_t at = depth; at--;)
        if (own.calls[at].stack < stack)
            depth = at;
    const struct call *calls = own.calls;
    while (depth > 1 && calls[depth - 1].stack == stack && calls[depth - 2].site == calls[depth - 1].site
        && calls[depth - 2].function != calls[depth - 1].function)
        depth--;
    pop_to(depth);
    guard_leave();
}
