/* A loop of a known number of instructions, as a library and as a program. */

#include <stdint.h>
#include <stdlib.h>

/* Retires `instructions`, an even number above 0, and a few more to get in and out. */
void loop(uint64_t instructions)
{
    uint64_t turns = instructions / 2;
#if defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1\n b.ne 1b" : "+r"(turns) : : "cc");
#elif defined(__x86_64__)
    __asm__ volatile("1: dec %0\n jnz 1b" : "+r"(turns) : : "cc");
#else
#error "no known loop for this architecture"
#endif
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        loop(strtoull(argv[i], NULL, 10));
    return 0;
}
