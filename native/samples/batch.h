/* The state of one call of `convert`, which reads a batch of samples from one ring. */
#pragma once
#include "pausing.h"
#include "sample.h"

/* The Python objects belong to one sampler, and only one thread at a time uses a sampler.
 * _native/samples.pyi describes the members that are arguments of `convert`. */
struct batch {
    PyObject *plans, *names, *readings, *capturer, *waiting;
    StackBuilder *builder;
    int cpu;
    unsigned long long output, lost, throttles;
    Py_buffer host_ids; /* It is indexed by the id in our pid namespace. If it is empty, ids stay as they are. */

    /* The sample that is being converted. */
    struct plan plan;
    struct sample sample;
    Pause *pause;       /* what was read while its thread was paused, or NULL */
    PyObject *captured; /* what BPF captured for it, or NULL */
    uint64_t stack[MAX_STACK_WORDS];
    int stack_size;
    uint64_t wrapped[65536 / 8]; /* a copy of its record, if that wraps around the end of the ring */
};

static inline uint32_t host_id(const struct batch *batch, uint32_t id)
{
    const uint32_t *table = batch->host_ids.buf;

    return id < batch->host_ids.len / sizeof id ? table[id] : id;
}
