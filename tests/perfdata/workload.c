/* Page faults at known stacks: three in `deep` for each one in `shallow`. The argument is their number. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>

#define APART __attribute__((noipa))
enum { PAGES = 100, PAGE = 4096 };

static volatile char *memory;
static volatile int calls;

APART static void touch(int from, int to)
{
    volatile int page; /* A leaf with no variable on the stack would get no frame. */
    for (page = from; page < to; page++)
        memory[page * PAGE] = 1;
}

APART static void realigned(int size)
{
    volatile char aligned[64] __attribute__((aligned(64))), varying[size];
    aligned[0] = varying[0] = 1;
    touch(0, 75);
    calls += aligned[0] + varying[0];
}

APART static void deep(int depth)
{
    if (depth)
        deep(depth - 1);
    else
        realigned(32);
    calls++;
}

APART static void shallow(int signal)
{
    touch(75, PAGES);
    calls += signal;
}

int main(int count, char **arguments)
{
    memory = mmap(0, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGUSR1, shallow);
    for (int round = 0; round < atoi(arguments[count - 1]) / PAGES; round++) {
        deep(round % 16);
        raise(SIGUSR1);
        madvise((void *)memory, PAGES * PAGE, MADV_DONTNEED);
    }
    return 0;
}
