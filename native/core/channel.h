/* One channel of one run, as this process writes it. It has no folder until its first event.
 *
 * Its streams are a pool. A thread keeps the stream that is lent to it until another thread needs one, and finds
 * this one between two events. The pool grows only when every stream is in the middle of an event. So threads that
 * take turns share one stream, and threads that run at once get one each.
 *
 * Unless a comment says otherwise, the caller holds the tracer's lock, and the lock of the thread that it names.
 */
#pragma once
#include "metadata.h"
#include "stream.h"
#include "thread.h"

#define MAX_STREAMS 256

struct channel {
    const struct plan_channel *plan;
    struct run *run;
    unsigned slot;
    uint64_t first_epoch;
    bool takes_calls;
    bool has_frames;    /* It has had a span or a call. */
    bool follows_tasks; /* From its first span or call in a task, it gets each switch. */
    int last_error;

    struct stream_set files;
    struct metadata metadata;
    unsigned stream_count, next_to_take;
    struct stream *streams[MAX_STREAMS];
};

extern struct channel *channels[MAX_CHANNELS];
extern uint64_t open_channels; /* A bit for each slot that is in use. */
extern bool may_map_counters;

/* These three need all threads stopped. A reset channel goes on in a new folder. */
int channel_open(struct run *run, const struct plan_channel *plan, uint64_t epoch);
void channel_close(struct channel *channel);
void channel_reset(struct channel *channel, uint64_t epoch, bool is_forked);

/* The thread must be paused. */
void channel_add_thread(struct channel *channel, struct thread *thread);
void channel_remove_thread(struct channel *channel, struct thread *thread);

/* The thread's occasional work. It must be paused. */
void channel_look_after(struct channel *channel, struct thread *thread);

/* The id of an event, or a negative errno. The thread must be paused. */
int channel_declare(
    struct channel *channel, struct thread *thread, uint32_t pid, const struct event_class *class, uint64_t contexts);

/* NULL without memory. The stream may not be open yet. */
struct stream *channel_lend_stream(struct channel *channel, struct thread *thread);

/* These two need only the thread's lock. */
void channel_report_error(struct channel *channel, int error);
void channel_report_counters(const struct channel *channel, struct thread_counters *counters);
