/* The names of a cursor's stacks, which come from a layer above the reader. */
#pragma once
#include "output.h"
#include "pair_table.h"

typedef struct {
    PyObject *source, *slots; /* NULL if stacks are not wanted */
    PairTable named;
} Stacks;

/* False, with an exception set, on failure. */
bool stacks_set(Stacks *, PyObject *source);
bool put_stack(Output *, Stacks *, const EventClass *, const Event *, bool as_json);

void stacks_clear(Stacks *);
