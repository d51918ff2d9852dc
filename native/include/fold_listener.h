/* How other C code follows a fold: it hears of each event, and of each slice that the fold pairs from them.
 *
 * A slice is the time for which a span or a call is on its stack, so a generator has one for each time it resumes.
 * The functions are called without the GIL. They fail by a longjmp to `escape`, with an exception set or, if
 * memory ran out, with none.
 */
#pragma once
#include "decode.h"
#include <setjmp.h>

#define LISTENER_CAPSULE "pmutrace.fold_listener"

/* What an event means. analysis/plan.py has the same numbers. */
typedef enum {
    PLAIN, SPAN_BEGIN, SPAN_END, CALL, RESUME, RETURN, YIELD, TASK_SWITCH,
    SYSCALL_ENTRY, SYSCALL_EXIT, SYSCALL_ALONE, SWITCH, WAKE, FORK, DESCRIBE, SAMPLE, GC_BEGIN, GC_END,
    ENTER, LEAVE, SPAWN, JOB_BEGIN, JOB_END, WAIT_BEGIN, WAIT_END,
} Action;
/* Why a count is inexact. */
enum { LOST, UNREAD, UNFINISHED, UNSEEN, SHARED, OVERLAPPED, REASONS };

typedef struct Listener {
    jmp_buf *escape;
    /* Around the folding of an event. An early one is before the window. */
    void (*before)(struct Listener *, const Event *, bool is_early);
    void (*after)(struct Listener *);
    /* The event begins a slice. `counts` has the call's count so far for each counter. NULL ignores the slice. */
    void *(*open)(struct Listener *, const uint64_t *counts);
    /* `unread` has a bit for each counter, and `reasons` one for each reason. It can follow the last event. */
    void (*close)(struct Listener *, void *slice, const uint64_t *counts, uint64_t unread, unsigned reasons);
} Listener;
