/* What the files of this extension share. */
#pragma once
#include <Python.h>

#include "counters/reader.h"

#define MODULE_NAME "pmutrace._native.counters"
#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)

/* These open and close a block of C, in which one thread at a time uses the object. */
#ifdef Py_GIL_DISABLED
#define LOCK(object) Py_BEGIN_CRITICAL_SECTION(object)
#define UNLOCK() Py_END_CRITICAL_SECTION()
#else
#define LOCK(object) {
#define UNLOCK() }
#endif

extern PyType_Spec reader_spec, ring_spec, meter_spec, block_spec, trace_counters_spec;

struct module_state {
    PyTypeObject *reader_type, *meter_type;
};

/* `type` is one of this module's, or a subclass of one. */
struct module_state *state_of(PyTypeObject *type);

/* The last step of each type's dealloc. */
void object_free(void *object);

/* A tuple of `count` values, with None for each that is COUNTER_UNREAD. */
PyObject *tuple_of_counts(const uint64_t *values, uint32_t count);

static inline uint64_t clock_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

typedef struct {
    PyObject_HEAD
    struct reader core;
    uint32_t slots;
    uint32_t revision; /* It is incremented when a group is added, and when the reader is closed. */
} Reader;

/* Map or unmap the groups of software counters. */
void reader_use_pages(Reader *reader, bool use);

/* The reader's lock guards its meter too. */
typedef struct {
    PyObject_HEAD
    Reader *reader;
    PyObject *owner, *extra;
    uint64_t thread; /* See thread_serial. */
    uint32_t revision;
    size_t words, depth, capacity;
    uint64_t *starts, *gain;
    bool *is_outcome;        /* For each word of a snapshot. */
    const uint64_t *pending; /* The start that must still be subtracted from `gain`, or NULL. */
    bool finished, uses_pages;
    uint32_t entries;
    uint64_t hits_at_review, reviewed_ns;
} Meter;

/* 0 until the thread makes a meter. Unlike a pthread_t, its number is never used again. */
extern _Thread_local uint64_t thread_serial;

static inline bool meter_is_open(const Meter *meter)
{
    return meter->revision == load_relaxed(meter->reader->revision) && !process_is_forked(&meter->reader->core.process);
}

static inline bool meter_is_here(const Meter *meter)
{
    return meter->thread == thread_serial && meter_is_open(meter);
}

/* These steal the reference to `meter`, and return a new reference to `result`, or NULL. That lets the caller make a
 * tail call. After a system call, the return from each frame costs 1% of a block's time. */
PyObject *meter_start(Meter *meter, PyObject *result);
PyObject *meter_stop(Meter *meter, PyObject *result);
