/* What the fold does with one class of events. analysis/plan.py makes the steps, and has the same numbers. */
#pragma once
#include "sums.h"

enum { NO_SLOT = -1 };

/* How a system call ends. */
typedef enum {
    RETURNS,            /* with its own exit event */
    ENDS_THREAD,        /* with its thread */
    RETURNS_UNNAMED,    /* with an exit event that has another name */
    MAY_REPLACE_THREAD, /* with its own exit event, which may have another thread's id */
} Return;

/* What the stack of an event counts for, if the event is not a sample. */
typedef enum { NO_WEIGHT, BY_EVENT, BY_OFF_CPU_TIME } Weight;

/* A field of a span, and the column of slices.c that it goes to. */
typedef struct {
    int slot, column;
    bool is_text, is_array;
} SliceField;

/* A *slot* is an index into an event's values, or NO_SLOT if the event lacks that value. */
#define SLOTS(X) X(tid) X(pid) X(comm) X(cpu) X(key) X(name) X(id) X(state) X(other_tid) X(other_pid) \
    X(other_comm) X(address) X(stack) X(period) X(line) X(file) X(wait)

typedef struct {
    Action action;
#define DECLARE(slot) int slot;
    SLOTS(DECLARE)
#undef DECLARE
    int format;        /* of the value at `key`, which rows are grouped by */
    int measure;       /* the one that a sample's period or a stack's weight adds to */
    const char *label; /* the name of the event or of the system call */
    size_t label_size;
    uint64_t label_hash;
    Row *row;      /* the row of `label`, once it has one */
    int *counters; /* a slot for each measure */
    bool has_all_counters;
    Weight weight;
    Return returns;
    SliceField *fields;
    int field_count;
} Step;

/* Whether the event neither opens nor closes a frame. */
static inline bool is_plain_event(const Step *step)
{
    return step->action == PLAIN || (step->action >= SWITCH && step->action <= DESCRIBE);
}
