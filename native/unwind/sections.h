/* The .eh_frame sections that Python has handed over, each indexed once. */
#pragma once
#include "step.h"

#include "pair_table.h"

typedef struct {
    Frames frames;
    PyObject *bytes;
} Section;

#define NO_SECTIONS ((PairTable){.value_size = sizeof(Section)})

/* A section is known by the identity of `bytes`. The result lasts until the next call; NULL has an exception set. */
const Frames *sections_get(PairTable *, PyObject *bytes, uint64_t address);
void sections_clear(PairTable *);

/* From ELF's number. False, with an exception set, for a machine whose stacks cannot be unwound. */
bool machine_of(int number, Machine *);
