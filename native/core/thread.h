/* What the core keeps for each thread that has written an event. */
#pragma once
#include "base/lock.h"
#include "clock.h"
#include "counters/thread_counters.h"
#include "value.h"

#define MAX_CHANNELS 64

#define for_each_bit(index, mask) \
    for (uint64_t rest = (mask), index; rest && (index = __builtin_ctzll(rest), true); rest &= rest - 1)

/* One thread's part of one channel. */
struct thread_channel {
    struct stream *stream; /* The one that is lent to it, if any is. */
    struct thread_counters *counters;
    uint64_t task; /* The task that the trace last said this thread runs. */
};

struct thread {
    /* The thread holds this during each event. Others take it to close a channel, or to take a stream away. */
    struct lock lock;
    uint32_t tid;
    uint64_t tick_start; /* When it last did its occasional work. */
    struct clock clock;
    unsigned pauses;
    bool is_polled; /* Nothing tells the core when it ends. */
    char procname[PROCNAME_SIZE];
    uint64_t open_channels;
    struct thread *next, **link;
    struct thread_channel channels[MAX_CHANNELS];
    uint64_t binding_data[]; /* For the language's binding. It begins as zeros. */
};

/* The list of all threads. The tracer's lock guards it. */
extern struct thread *threads;

/* Make the calling thread's record. NULL without memory. */
struct thread *thread_make(size_t binding_size);
void thread_free(struct thread *thread);
void thread_read_name(struct thread *thread);

/* Look at the next few threads, in turns. Returns one that is polled and has ended, or NULL. */
struct thread *threads_find_ended(uint32_t pid);

/* While a thread is paused, its counters stand still as far as any trace can tell. Pauses nest. It holds its lock. */
void thread_pause(struct thread *thread);
void thread_resume(struct thread *thread);

/* Keep every thread out of the core. The caller holds the tracer's lock, and not its own. */
void threads_stop(void);
void threads_continue(void);
