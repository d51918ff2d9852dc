/* The macros through which the core calls the kernel.
 *
 * The core runs inside other people's programs. So each call leaves errno unchanged, returns a negative errno on
 * failure, and is not a cancellation point. The tests build the core with PMUTRACE_FAULTS, which lets them make any one
 * of these calls fail.
 */
#pragma once
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#define always_inline inline __attribute__((__always_inline__))
#define never_inline __attribute__((__noinline__))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

/* Use these for variables that other threads or processes read or write without a lock. */
#define load_relaxed(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define load_acquire(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define store_relaxed(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)
#define store_release(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define fetch_add(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_SEQ_CST)

#ifdef PMUTRACE_FAULTS
/* The linker collects one of these for each call in the source, so a test can check that it has failed them all. */
struct __attribute__((aligned(32))) call_site {
    const char *file, *call;
    int line;
};

/* The test defines this function. It returns the errno with which the call must fail, or 0 to make the real call. */
int fault_for(const struct call_site *site);

#define INJECTED_FAULT(text)                                                                                     \
    ({                                                                                                           \
        static struct call_site site __attribute__((section("call_sites"), used)) = {__FILE__, text, __LINE__}; \
        fault_for(&site);                                                                                        \
    })
#else
#define INJECTED_FAULT(text) 0
#endif

/* Call a libc function that returns -1 on failure. The function must not be a cancellation point. */
#define SYSTEM(call)                                 \
    ({                                               \
        int errno_before = errno;                    \
        long outcome = -INJECTED_FAULT(#call);       \
        if (!outcome && (outcome = (long)(call)) == -1) \
            outcome = -errno;                        \
        errno = errno_before;                        \
        outcome;                                     \
    })

/* Make a system call by its name, as in SYSCALL(close, fd). */
#define SYSCALL(name, ...) SYSTEM(syscall(SYS_##name, ##__VA_ARGS__))

/* Check the result of a call that returns an address. A valid address may look like a negative number. */
static inline bool is_error(long outcome)
{
    return (unsigned long)outcome > -4096ul;
}

static inline size_t page_size(void)
{
    return getpagesize();
}

static inline uint64_t whole_pages(uint64_t size)
{
    return (size + page_size() - 1) & ~(uint64_t)(page_size() - 1);
}
