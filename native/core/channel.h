/* One channel of one run, as this process writes it. Its folder is created at its first event.
 *
 * A channel has a pool of streams, which it lends to threads. A thread keeps its stream until another thread needs one
 * and takes it away between two events. The pool grows only when every stream is in the middle of an event. So threads
 * that take turns share one stream, and threads that run in parallel get one each.
 *
 * Unless a comment says otherwise, the caller must hold the tracer's lock and the lock of the thread that it passes.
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
    bool has_frames; /* Some span or call has been written to it. */
    /* It records each task switch. This begins at the latest with the first span or call in a task. */
    bool follows_tasks;
    int last_error;

    struct stream_set files;
    struct metadata metadata;
    unsigned stream_count, next_to_take;
    struct stream *streams[MAX_STREAMS];
};

extern struct channel *channels[MAX_CHANNELS];
extern uint64_t open_channels; /* A bit for each slot that is in use. */
extern bool may_map_counters;

/* These three need all threads stopped. After a reset, the channel continues in a new folder. */
int channel_open(struct run *run, const struct plan_channel *plan, uint64_t epoch);
void channel_close(struct channel *channel);
void channel_reset(struct channel *channel, uint64_t epoch, bool is_forked);

/* The thread's counters must be paused. */
void channel_add_thread(struct channel *channel, struct thread *thread);
void channel_remove_thread(struct channel *channel, struct thread *thread);

/* Do what the thread must do for this channel once in each tick. Its counters must be paused. */
void channel_do_periodic_work(struct channel *channel, struct thread *thread);

/* Declare an event in the metadata. Returns its id, or a negative errno. The thread's counters must be paused. */
int channel_declare(
    struct channel *channel, struct thread *thread, uint32_t pid, const struct event_class *class, uint64_t contexts);

/* Returns NULL if there is no memory. The stream may not be open yet. */
struct stream *channel_lend_stream(struct channel *channel, struct thread *thread);

/* These two need only the thread's lock. */
void channel_report_error(struct channel *channel, int error);
void channel_report_counters(const struct channel *channel, struct thread_counters *counters);
