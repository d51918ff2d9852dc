/* Open, map and close one perf event of the calling thread. */
#include "counters/event.h"

#include <sys/mman.h>

#include "base/descriptors.h"

int event_open(const struct perf_event_attr *attr, int leader)
{
    return WITH_ROOM(SYSCALL(perf_event_open, attr, 0, -1, leader, PERF_FLAG_FD_CLOEXEC));
}

struct perf_event_attr event_dummy(void)
{
    return (struct perf_event_attr){
        .type = PERF_TYPE_SOFTWARE,
        .size = sizeof(struct perf_event_attr),
        .config = PERF_COUNT_SW_DUMMY,
        .exclude_kernel = 1,
        .exclude_hv = 1,
    };
}

void event_quiet_ring(struct perf_event_attr *attr)
{
    attr->watermark = 1;
    attr->wakeup_watermark = 1u << 31;
}

perf_page *event_map(int fd, size_t data_pages)
{
    long address = SYSTEM(mmap(NULL, (1 + data_pages) * page_size(), PROT_READ, MAP_SHARED, fd, 0));

    if (is_error(address))
        return NULL;
    perf_page *page = (perf_page *)address;
    (void)page->lock; /* Take the page fault now, so that it does not fall between two readings. */
    return page;
}

void event_unmap(perf_page *page, size_t data_pages)
{
    if (page)
        SYSTEM(munmap((void *)page, (1 + data_pages) * page_size()));
}

perf_page *event_open_mapped(const struct perf_event_attr *attr, size_t data_pages)
{
    int fd = event_open(attr, -1);

    if (fd < 0)
        return NULL;
    perf_page *page = event_map(fd, data_pages);
    event_close(fd);
    return page;
}

void event_close(int fd)
{
    SYSCALL(close, fd);
}
