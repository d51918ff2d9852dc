/* Remove a short call from its stream again, together with the calls inside it. This is for --min-duration. */
#pragma once
#include "source.h"

/* The state of a thread's stream just before the event of a call. */
struct mark {
    struct stream *stream; /* NULL if the call cannot be removed. */
    char *cursor;
    uint64_t time, epoch, packet_begin, lost, written, call_events;
};

/* `call_events` is the number of call and return events that this thread has given to the core so far. */
void mark_set(struct mark *mark, struct source *source, struct thread *thread, uint64_t call_events);

/* Remove all events since the mark, and return true. This is done only if the mark is less than `duration` ns old, and
 * the stream has since got only this thread's call events, all in one packet. The caller must then set its count back
 * to `mark->call_events`. */
bool mark_retract(const struct mark *mark, struct source *source, struct thread *thread, uint64_t call_events,
    uint64_t duration);
