/* One PERF_RECORD_SAMPLE, taken apart. */
#pragma once
#include "unwinding.h"

#include <linux/perf_event.h>

#define MAX_COUNTERS 32

/* As sampling/rings.py gives it. */
struct plan {
    unsigned short event_id;
    unsigned long long sample_type;
    unsigned long long period; /* for samples that have none of their own */
    int counters, words_per_counter, per_thread;
    int is_mixed; /* Its `callchain` is the best stack, and not just what the kernel found by frame pointers. */
    const char *steps;
    PyObject *totals; /* a bytearray: what each counter has reached on this CPU */
    PyObject *filter; /* or None */
    PyObject *pauser; /* for a timer at which threads are paused, or None */
    int is_paused;    /* It is a followed thread's own event. */
    PyObject *on_copy; /* Told of a stack with no Python frames, it says whether to mark that. Or None. */
};

struct sample {
    uint64_t id, ip, time, address, period;
    uint32_t pid, tid;
    bool in_user_mode;
    const uint64_t *readings;
    uint64_t frames[1024]; /* the kernel's chain, without its marks */
    uint32_t frame_count, in_kernel;
    uint64_t register_abi; /* PERF_SAMPLE_REGS_ABI_* */
    StackCopy user;
};

/* False, with an exception set, if the record is not as the plan says. The sample points into it. */
bool read_sample(struct sample *, const struct plan *, const struct perf_event_header *record);
