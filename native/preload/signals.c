/* Delay a signal that comes while its thread is in the core.
 *
 * A handler may hit tracepoints, fork, exit or call longjmp, and none of that is safe under the core's locks. Blocking
 * signals around each event would cost two system calls. So we wrap each handler that the program installs. If the
 * thread is inside the guard, the wrapper blocks all signals and sends this one to the thread again. guard_leave then
 * unblocks them.
 */
#include "signals.h"

#include <dlfcn.h>
#include <string.h>
#include <ucontext.h>

#include "guard.h"

#define FIRST_QUEUED_SIGNAL 32
#define KEPT_SIGNALS 4
#define BIT(number) (1ull << ((number) - 1))
#define FAULTS (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE) | BIT(SIGTRAP) | BIT(SIGSYS))

typedef void handler_with_details(int number, siginfo_t *details, void *context);

int __sigaction(int number, const struct sigaction *action, struct sigaction *old);

/* The program's handlers. The first index says whether it asked for SA_SIGINFO. */
static void *handlers[2][NSIG];
static unsigned long open_handlers;

static __thread struct kept {
    siginfo_t details; /* The place is free if its number is 0. */
    pid_t pid;
} kept[KEPT_SIGNALS];

static int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);

static int real_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    return (load_relaxed(next_sigaction) ?: __sigaction)(number, action, old);
}

static long send_again(int number, siginfo_t *details)
{
    return SYSCALL(rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), number, details);
}

static struct kept *find_kept(int number)
{
    for (struct kept *place = kept; place < kept + KEPT_SIGNALS; place++)
        if (place->details.si_signo == number)
            return place;
    return NULL;
}

/* Real-time signals are queued in order, so one that we sent again would arrive after newer ones. So we keep its
 * details here, and send a marker signal in its place. */
static bool send_later(int number, siginfo_t *details)
{
    struct kept *place = number >= FIRST_QUEUED_SIGNAL && !find_kept(number) ? find_kept(0) : NULL;
    siginfo_t marker = {.si_signo = number, .si_code = SI_QUEUE};

    marker.si_value.sival_ptr = kept;
    if (send_again(number, place ? &marker : details))
        return false;
    if (place)
        *place = (struct kept){*details, getpid()};
    return true;
}

/* Until the marker arrives, deliver the kept signal and keep the new one. So the program gets them all in order. */
static never_inline void swap_with_kept(struct kept *place, siginfo_t *details)
{
    struct kept earlier = *place;

    place->details = *details;
    if (earlier.pid != getpid() || (details->si_code == SI_QUEUE && details->si_value.sival_ptr == kept))
        place->details.si_signo = 0;
    if (earlier.pid == getpid()) /* A forked child must not get its parent's signal. */
        *details = earlier.details;
}

/* Returns false if the handler must run now. */
static never_inline bool delay_signal(int number, siginfo_t *details, ucontext_t *context, handler_with_details *ours)
{
    uint64_t all = UINT64_MAX, before, blocked;
    struct sigaction action;

    /* A signal for a fault cannot wait, and blocking it would kill the program. */
    if (BIT(number) & FAULTS || SYSCALL(rt_sigprocmask, SIG_BLOCK, &all, &before, sizeof all))
        return false;
    if (!send_later(number, details)) {
        SYSCALL(rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof before);
        return false;
    }
    /* With SA_RESETHAND the kernel has just removed the handler, but the signal that we sent again still needs it. */
    if (!real_sigaction(number, NULL, &action) && action.sa_flags & SA_RESETHAND && action.sa_handler == SIG_DFL) {
        action.sa_sigaction = ours;
        action.sa_flags |= SA_SIGINFO;
        real_sigaction(number, &action, NULL);
    }
    /* The kernel restores this mask when the handler returns. */
    memcpy(&blocked, &context->uc_sigmask, sizeof blocked);
    guard.mask = blocked;
    guard.holds_signals = true;
    blocked |= ~FAULTS;
    memcpy(&context->uc_sigmask, &blocked, sizeof blocked);
    return true;
}

static void on_signal(int number, siginfo_t *details, void *context, handler_with_details *ours, void **handler)
{
    if (load_relaxed(guard.is_inside) && details && context && delay_signal(number, details, context, ours))
        return;
    if (details && find_kept(number))
        swap_with_kept(find_kept(number), details);
    fetch_add(open_handlers, 1);
    ((handler_with_details *)load_acquire(*handler))(number, details, context);
    fetch_add(open_handlers, -1);
}

static void on_plain_signal(int number, siginfo_t *details, void *context)
{
    on_signal(number, details, context, on_plain_signal, &handlers[false][number]);
}

static void on_detailed_signal(int number, siginfo_t *details, void *context)
{
    on_signal(number, details, context, on_detailed_signal, &handlers[true][number]);
}

bool signals_have_open_handler(void)
{
    return load_relaxed(open_handlers);
}

static bool is_ours(const void *handler)
{
    return handler == on_plain_signal || handler == on_detailed_signal;
}

static bool is_the_programs(const void *handler)
{
    return handler != SIG_DFL && handler != SIG_IGN && handler != SIG_ERR && !is_ours(handler);
}

static void wrap(int number, struct sigaction *action)
{
    bool wants_details = action->sa_flags & SA_SIGINFO;

    store_release(handlers[wants_details][number], (void *)action->sa_handler);
    action->sa_sigaction = wants_details ? on_detailed_signal : on_plain_signal;
    action->sa_flags |= SA_SIGINFO;
}

EXPORTED int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    struct sigaction wrapped;

    if (number <= 0 || number >= NSIG)
        return real_sigaction(number, action, old);
    void *before[] = {load_relaxed(handlers[false][number]), load_relaxed(handlers[true][number])};
    if (action && is_the_programs(action->sa_handler)) {
        wrapped = *action;
        wrap(number, &wrapped);
        action = &wrapped;
    }
    int outcome = real_sigaction(number, action, old);
    if (!outcome && old && is_ours(old->sa_handler)) {
        if (old->sa_sigaction == on_plain_signal)
            old->sa_flags &= ~SA_SIGINFO;
        old->sa_handler = before[old->sa_sigaction == on_detailed_signal];
    }
    return outcome;
}

/* libc's other functions that set a handler do not call our sigaction. We let each do its work with its own flags, and
 * wrap the handler afterwards. */
static sighandler_t install_through(sighandler_t (*install)(int, sighandler_t), int number, sighandler_t handler)
{
    sighandler_t old = install(number, handler);
    struct sigaction action;

    if (is_ours(old))
        old = load_relaxed(handlers[(void *)old == on_detailed_signal][number]);
    if (old != SIG_ERR && !real_sigaction(number, NULL, &action) && is_the_programs(action.sa_handler)) {
        wrap(number, &action);
        real_sigaction(number, &action, NULL);
    }
    return old;
}

#define FOR_EACH_INSTALLER(apply) \
    apply(signal) apply(bsd_signal) apply(ssignal) apply(sysv_signal) apply(__sysv_signal) apply(sigset)

#define DEFINE_INSTALLER(name)                                                           \
    static void *next_##name;                                                            \
    EXPORTED sighandler_t name(int number, sighandler_t handler)                         \
    {                                                                                    \
        return install_through(next_##name ?: dlsym(RTLD_NEXT, #name), number, handler); \
    }
FOR_EACH_INSTALLER(DEFINE_INSTALLER)

/* Find the real functions now. A signal handler may call them, and dlsym is not safe there. */
__attribute__((constructor)) static void find_installers(void)
{
#define FIND_INSTALLER(name) next_##name = dlsym(RTLD_NEXT, #name);
    FOR_EACH_INSTALLER(FIND_INSTALLER)
    store_relaxed(next_sigaction, dlsym(RTLD_NEXT, "sigaction"));
}
