/* Wrap longjmp, which leaves instrumented functions without calling their exit hooks. */
#include <dlfcn.h>

#include "function_names.h"
#include "functions.h"

/* We do not include setjmp.h, because with _FORTIFY_SOURCE it would rename the functions that we wrap. */
typedef void jump(uintptr_t *buffer, int value);
__attribute__((returns_twice)) int call_setjmp(uintptr_t *buffer) __asm__("_setjmp");

#define JUMPS(X) X(longjmp) X(_longjmp) X(siglongjmp) X(__longjmp_chk)
#define DECLARE(name) static jump *next_##name;
JUMPS(DECLARE)

/* glibc mangles the stack pointer in a jump buffer: it XORs it with a secret of the process, and on x86-64 also rotates
 * it. */
#if defined(__x86_64__)
#define MANGLED_STACK(buffer) (buffer[6] >> 17 | buffer[6] << 47)
#define READ_STACK "mov %%rsp, %0"
#else
#define MANGLED_STACK(buffer) buffer[13]
#define READ_STACK "mov %0, sp"
#endif

/* Find that secret by calling setjmp where the stack pointer is known. */
static never_inline uintptr_t find_secret(void)
{
    uintptr_t buffer[64], stack;

    call_setjmp(buffer);
    __asm__ volatile(READ_STACK : "=r"(stack) : : "memory");
    return MANGLED_STACK(buffer) ^ stack;
}

/* Find the real functions now. A signal handler may call longjmp, and dlsym is not safe there. */
__attribute__((constructor)) static void find_next(void)
{
#define FIND(name) next_##name = dlsym(RTLD_NEXT, #name);
    JUMPS(FIND)
}

#define WRAP(name)                                                            \
    EXPORTED void wrapped_##name(uintptr_t *buffer, int value) __asm__(#name); \
    void wrapped_##name(uintptr_t *buffer, int value)                         \
    {                                                                         \
        if (!next_##name)                                                     \
            find_next();                                                      \
        if (functions_are_open())                                             \
            functions_jump_to(MANGLED_STACK(buffer) ^ find_secret());               \
        next_##name(buffer, value);                                           \
    }
JUMPS(WRAP)
