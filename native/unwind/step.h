/* Go from a frame to its caller's. */
#pragma once
#include "unwinding.h" /* It has Python.h, which must come before the C library's headers. */

#include "frames.h"

typedef struct {
    uint64_t ip, sp, fp, lr;
    bool has_fp, has_lr;
} Registers;

typedef enum { STEPPED, OUTERMOST, CUT } Step;

Step step_out(const Machine *, const StackCopy *, const Rule *, Registers *);
