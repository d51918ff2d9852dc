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

/* The word that `lttng list --fields` has for a type. */
static const char *type_name(const struct ust_type *type)
{
    switch (type->kind) {
    case UST_INTEGER:
        return "integer";
    case UST_STRING:
        return "string";
    case UST_FLOAT:
        return "float";
    case UST_ENUM:
        return "enum";
    case UST_ARRAY:
        return type->array.is_text ? "string" : "unknown";
    case UST_SEQUENCE:
        return type->sequence.is_text ? "string" : "unknown";
    default:
        return "unknown";
    }
}

/* The line is "fields", and then NAME:TYPE:N for each field. N is 1 if the field is only for filters. */
void listing_fields(struct listed *listed, const struct ust_class *class)
{
    text_add(&listed->lines, "fields");
    for (size_t i = 0; i < class->field_count; i++) {
        text_add(&listed->lines, " ");
        text_add(&listed->lines, class->fields[i]->name);
        text_add(&listed->lines, ":");
        text_add(&listed->lines, type_name(class->fields[i]->type));
        text_add(&listed->lines, class->fields[i]->is_only_for_filters ? ":1" : ":0");
    }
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
