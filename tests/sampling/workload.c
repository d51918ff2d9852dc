/* Work whose samples are known: hot() spins three times as long as cold(), and `watched` is written 1000 times. */
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

volatile long watched;

static long cpu_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define SPIN(ms) for (long end = cpu_ms() + (ms); cpu_ms() < end;) for (volatile int i = 0; i < 200000; i++)

void hot(void) { SPIN(300); }
void cold(void) { SPIN(100); }

void writer(void)
{
    for (int i = 0; i < 1000; i++)
        watched = i;
}

void toucher(long pages)
{
    long page = sysconf(_SC_PAGESIZE);
    char *memory = mmap(0, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * page, MADV_NOHUGEPAGE);
    for (long i = 0; i < pages; i++)
        memory[i * page] = 1;
}

int main(void)
{
    writer();
    toucher(20000);
    if (fork() == 0) {
        prctl(PR_SET_NAME, "renamed");
        cold();
        return 0;
    }
    wait(0);
    hot();
}
