/* Supply the contexts of a native program, which has no tasks and no providers of application contexts. */
#include "emit.h"

#include <string.h>

static struct supplied supply(const struct context *context, const struct thread *thread, const void *ip)
{
    struct value value;

    if (context->kind == CONTEXT_IP)
        value = value_number(CODE_U64, (uintptr_t)ip);
    else if (context->kind == CONTEXT_THREAD_NAME)
        value = value_text(thread->procname, strlen(thread->procname));
    else
        return (struct supplied){context, value_text("", 0), value_number(CODE_NONE, 0)};
    return (struct supplied){context, value, value};
}

/* The array on the stack starts small and doubles when it is full, because a signal handler may have little stack. */
static void write_with_room(struct thread *thread, struct event *event, const void *ip, size_t room)
{
    struct supplies *supplies = &event->supplies;
    struct supplied items[room];

    if (supplies->count)
        memcpy(items, supplies->items, supplies->count * sizeof *items);
    supplies->items = items;
    while (supplies->count < room) {
        items[supplies->count++] = supply(supplies->needed, thread, ip);
        if (event_write(thread, event) == EVENT_DONE)
            return;
    }
    write_with_room(thread, event, ip, 2 * room);
}

void emit(struct thread *thread, struct event *event, const void *ip)
{
    if (event_write(thread, event) != EVENT_DONE)
        write_with_room(thread, event, ip, 4);
    event->supplies = (struct supplies){0};
}
