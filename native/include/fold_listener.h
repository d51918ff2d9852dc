/* How other C code follows a fold. The fold calls a listener for each event, and when a slice begins or ends.
 *
 * A slice is the time for which a span or a call is on its stack, so a generator has one for each time it resumes.
 * The functions are called without the GIL. To fail, one sets an exception and does a longjmp to `escape`. A
 * longjmp with no exception set means that memory ran out.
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
/* Why a count is inexact. REASONS in analysis/rows.py explains each, in the same order. */
enum { LOST, UNREAD, UNFINISHED, UNSEEN, SHARED, OVERLAPPED, REASONS };

typedef struct Listener {
    jmp_buf *escape;
    /* Called before and after each event is folded. `is_early` means that the event is before --begin. */
    void (*before)(struct Listener *, const Event *, bool is_early);
    void (*after)(struct Listener *);
    /* The event begins a slice. `counts` has what the call has counted so far, for each counter.
     * The result is given to `close`. If it is NULL, `close` is not called for this slice. */
    void *(*open)(struct Listener *, const uint64_t *counts);
    /* `unread` has a bit for each counter, and `reasons` has one for each reason.
     * Slices that are still open after the last event are closed then, with no `before` or `after`. */
    void (*close)(struct Listener *, void *slice, const uint64_t *counts, uint64_t unread, unsigned reasons);
} Listener;
