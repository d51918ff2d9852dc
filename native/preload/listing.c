/* Keep the list of tracepoints in a memfd, which control/listings.py finds through /proc.
 *
 * Forks inherit the file, and it is closed at exec or exit, so it is never out of date. Each change creates a new file,
 * because a fork may share the old one.
 */
#include "listing.h"

#include <linux/memfd.h>

#include "base/files.h"
#include "tracer.h"

static struct listed *providers;
static struct held_file file = {.descriptor = {.fd = -1}};

void listing_name(struct listed *listed, const struct event_class *class)
{
    text_add_number(&listed->lines, class->level);
    text_add(&listed->lines, " ");
    text_add(&listed->lines, class->name);
    text_add(&listed->lines, "\n");
}

static void publish(void)
{
    uint64_t size = 0;

    file_release(&file);
    int fd = providers ? SYSCALL(memfd_create, "pmutrace-tracepoints-1", MFD_CLOEXEC) : -1;
    if (fd < 0)
        return;
    for (struct listed *listed = providers; listed; listed = listed->next)
        if (!file_write(fd, listed->lines.bytes, listed->lines.size, size))
            size += listed->lines.size;
    if (!file_hold(&file, fd))
        file_release_if_surplus(&file);
}

void listing_add(struct listed *listed)
{
    tracer_lock();
    listed->next = providers;
    providers = listed;
    publish();
    tracer_unlock();
}

void listing_remove(struct listed *listed)
{
    struct listed **link = &providers;

    tracer_lock();
    while (*link != listed)
        link = &(*link)->next;
    *link = listed->next;
    text_free(&listed->lines);
    publish();
    tracer_unlock();
}
