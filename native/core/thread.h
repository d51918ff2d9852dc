/* What the core keeps for each thread that has written an event. */
#pragma once
#include "base/lock.h"
#include "clock.h"
#include "counters/thread_counters.h"
#include "ledger.h"
#include "value.h"

#define MAX_CHANNELS 64

#define for_each_bit(index, mask) \
    for (uint64_t rest = (mask), index; rest && (index = __builtin_ctzll(rest), true); rest &= rest - 1)

/* One thread's part of one channel. */
struct thread_channel {
    struct stream *stream; /* The stream that is lent to the thread, or NULL. */
    struct thread_counters *counters;
    struct ledger *ledger; /* That of the channel's run. */
    uint64_t task; /* The task that this thread runs, according to the trace so far. */
};

struct thread {
    /* The thread holds this lock during each event. Other threads take it to close a channel, or to take the stream
     * away. */
    struct lock lock;
    uint32_t tid;
    uint64_t tick_start; /* When its current tick began: see TICK_NS. */
    struct clock clock;
    unsigned pauses;
    bool is_polled; /* No destructor tells the core when this thread ends, so the core must poll. */
    char procname[PROCNAME_SIZE];
    uint64_t open_channels;
    struct thread *next, **link;
    struct thread_channel channels[MAX_CHANNELS];
    uint64_t binding_data[]; /* For the language binding's own use. It begins as zeros. */
};

/* The list of all threads. The tracer's lock guards it. */
extern struct thread *threads;

/* Create the calling thread's record. Returns NULL if there is no memory. */
struct thread *thread_make(size_t binding_size);
void thread_free(struct thread *thread);
void thread_read_name(struct thread *thread);

/* Check a few threads, other ones at each call. Returns a polled thread that has ended, or NULL. */
struct thread *threads_find_ended(uint32_t pid);

/* What a thread's counters count while they are paused appears in no trace. Pauses nest. The caller holds the thread's
 * lock. */
void thread_pause(struct thread *thread);
void thread_resume(struct thread *thread);

/* Take every thread's lock, which keeps all threads from writing. The caller holds the tracer's lock, and no
 * thread's. */
void threads_stop(void);
void threads_continue(void);
