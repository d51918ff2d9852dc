/* The names of the frames in a cursor's stacks. The reader cannot name them, so it asks an object from Python. */
#pragma once
#include "output.h"
#include "pair_table.h"

typedef struct {
    PyObject *source, *slots; /* NULL if stacks are not wanted */
    PairTable named;
} Stacks;

/* These two return false, with an exception set, on failure. */
bool stacks_set(Stacks *, PyObject *source);
bool put_stack(Output *, Stacks *, const EventClass *, const Event *, bool as_json);

void stacks_clear(Stacks *);
