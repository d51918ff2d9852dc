/* The .eh_frame sections that Python has handed over, each indexed once. */
#pragma once
#include "step.h"

#include "pair_table.h"

typedef struct {
    Frames frames;
    PyObject *bytes;
} Section;

#define NO_SECTIONS ((PairTable){.value_size = sizeof(Section)})

/* A section is looked up by the identity of the object `bytes`. The result is valid until the next call.
 * On failure, it is NULL with an exception set. */
const Frames *sections_get(PairTable *, PyObject *bytes, uint64_t address);
void sections_clear(PairTable *);

/* Fill in a Machine from ELF's number for it. Returns false, with an exception set, if it is not supported. */
bool machine_of(int number, Machine *);
