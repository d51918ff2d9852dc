/* Go from a frame to its caller's. */
#pragma once
#include "unwinding.h" /* It has Python.h, which must come before the C library's headers. */

#include "frames.h"

typedef struct {
    uint64_t ip, sp, fp, lr;
    bool has_fp, has_lr;
} Registers;

/* A walk is CUT if the caller's frame lies past the end of the copy. */
typedef enum { STEPPED, OUTERMOST, CUT, BROKEN } Step;

/* Replace the registers with those of the caller. */
Step step_out(const Machine *, const StackCopy *, const Rule *, Registers *);
/* The same for code that has no unwind data. It assumes that the code keeps a frame pointer. */
Step step_by_frame_pointer(const Machine *, const StackCopy *, Registers *);
