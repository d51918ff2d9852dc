/* Parse one PERF_RECORD_SAMPLE. */
#pragma once
#include "unwinding.h"

#include <linux/perf_event.h>

#define MAX_COUNTERS 32

/* The letter in a plan's `steps` for the context `callstack-user`. trace_event.c has the other letters. */
#define USER_STACK_STEP 'u'

/* How to read and write the samples of one perf event. sampling/rings.py has the same members. */
struct plan {
    unsigned short event_id;
    unsigned long long sample_type;
    unsigned long long period; /* for samples that have none of their own */
    int counters;              /* how many counters are read with each sample */
    int words_per_counter;     /* the size of each counter's reading */
    int per_thread;            /* The kernel counts each thread by itself, because the event is inherited. */
    int is_mixed;              /* We build the `callchain`. Otherwise the kernel finds it by frame pointers. */
    const char *steps;         /* a letter for each field to write */
    PyObject *totals;          /* a bytearray with the value that each counter has reached on this CPU */
    PyObject *filter;          /* or None */
    PyObject *pauser;          /* for a timer at which threads are paused, or None */
    int is_paused;             /* The event is a followed thread's own timer, so each sample should have a pause. */
    /* With a pauser, it is called for a sample that has no pause, and returns whether to mark the stack. */
    PyObject *on_missed_pause;
};

struct sample {
    uint64_t id, ip, time, address, period;
    uint32_t pid, tid;
    bool in_user_mode;
    const uint64_t *readings;
    uint64_t frames[1024]; /* the kernel's call chain, without its PERF_CONTEXT_* markers */
    uint32_t frame_count, in_kernel; /* The first `in_kernel` frames are in the kernel. */
    uint64_t register_abi; /* PERF_SAMPLE_REGS_ABI_* */
    StackCopy user;
};

/* Returns false, with an exception set, if the record does not match the plan. The sample points into the record. */
bool read_sample(struct sample *, const struct plan *, const struct perf_event_header *record);
