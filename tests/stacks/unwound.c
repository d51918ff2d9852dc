/* Page faults under known callers. Built with -O2, it has no frame pointers. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CALLED __attribute__((noinline, noclone))
#define FAULTS 20

static volatile int sink;

CALLED static void touch(void)
{
    volatile char *pages = mmap(NULL, FAULTS * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < FAULTS; i++)
        pages[i * 4096] = 1;
    dprintf(1, "%lu\n", (unsigned long)pages);
}

CALLED static void middle(void) { touch(), sink++; }
CALLED static void outer(void) { middle(), sink++; }
CALLED static void handler(int number) { touch(), sink += number; }
CALLED static void *worker(void *unused) { return touch(), unused; }

CALLED static void large_frame(void)
{
    volatile char room[100000];
    room[0] = 1, touch(), sink += room[0];
}

CALLED static void recurse(int depth)
{
    depth ? recurse(depth - 1) : touch();
    sink++;
}

int main(int count, char **words)
{
    pthread_t thread;

    if (strcmp(words[count - 1], "plain") == 0)
        outer();
    if (strcmp(words[count - 1], "signal") == 0)
        signal(SIGUSR1, handler), raise(SIGUSR1);
    if (strcmp(words[count - 1], "thread") == 0)
        pthread_create(&thread, NULL, worker, NULL), pthread_join(thread, NULL);
    if (strcmp(words[count - 1], "large") == 0)
        large_frame();
    if (strcmp(words[count - 1], "deep") == 0)
        recurse(1200);
    return 0;
}
