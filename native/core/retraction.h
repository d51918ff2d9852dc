/* Take a short call out of its stream again, with the calls inside it. */
#pragma once
#include "source.h"

/* How a thread's stream was just before a call's event. */
struct mark {
    struct stream *stream; /* NULL if there is no going back. */
    char *cursor;
    uint64_t time, epoch, packet_begin, lost, written, call_events;
};

/* `call_events` is the caller's count of the events of calls that this thread has given to the core. */
void mark_set(struct mark *mark, struct source *source, struct thread *thread, uint64_t call_events);

/* Go back to the mark, if it is less than `duration` ns old and the stream has since had only those events, in one
 * packet. The caller then sets its count back to the mark's. */
bool mark_retract(const struct mark *mark, struct source *source, struct thread *thread, uint64_t call_events,
    uint64_t duration);
