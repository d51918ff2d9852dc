/* The floor for measuring a block: two group reads of three software counters. Prints ns for each pair. */
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static double cpu_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv)
{
    const int configs[] = {PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_TASK_CLOCK, PERF_COUNT_SW_CONTEXT_SWITCHES};
    long pairs = argc > 1 ? atol(argv[1]) : 1;
    int leader = -1;
    uint64_t values[4];

    for (int i = 0; i < 3; i++) {
        struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE, .size = sizeof attr, .config = configs[i],
            .read_format = PERF_FORMAT_GROUP, .disabled = i == 0, .exclude_kernel = geteuid() != 0};
        int fd = syscall(SYS_perf_event_open, &attr, 0, -1, leader, 0);

        if (fd < 0)
            return perror("perf_event_open"), 1;
        if (i == 0)
            leader = fd;
    }
    ioctl(leader, PERF_EVENT_IOC_ENABLE, 0);
    double start = cpu_ns();
    for (long i = 0; i < 2 * pairs; i++)
        if (read(leader, values, sizeof values) != sizeof values)
            return perror("read"), 1;
    printf("%f\n", (cpu_ns() - start) / pairs);
    return 0;
}
