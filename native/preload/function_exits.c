/* Notice the instrumented functions that longjmp leaves without a word. */
#include <dlfcn.h>

#include "function_names.h"
#include "functions.h"

/* setjmp.h would rename these with _FORTIFY_SOURCE. */
typedef void jump(uintptr_t *buffer, int value);
__attribute__((returns_twice)) int save_place(uintptr_t *buffer) __asm__("_setjmp");

#define JUMPS(X) X(longjmp) X(_longjmp) X(siglongjmp) X(__longjmp_chk)
#define DECLARE(name) static jump *next_##name;
JUMPS(DECLARE)

/* glibc hides the stack pointer in a jump buffer, with a secret of the process. */
#if defined(__x86_64__)
#define HIDDEN_STACK(buffer) (buffer[6] >> 17 | buffer[6] << 47)
#define READ_STACK "mov %%rsp, %0"
#else
#define HIDDEN_STACK(buffer) buffer[13]
#define READ_STACK "mov %0, sp"
#endif

static never_inline uintptr_t secret(void)
{
    uintptr_t buffer[64], stack;

    save_place(buffer);
    __asm__ volatile(READ_STACK : "=r"(stack) : : "memory");
    return HIDDEN_STACK(buffer) ^ stack;
}

/* A signal handler may jump, and must not enter the loader. */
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
            functions_jump_to(HIDDEN_STACK(buffer) ^ secret());               \
        next_##name(buffer, value);                                           \
    }
JUMPS(WRAP)
