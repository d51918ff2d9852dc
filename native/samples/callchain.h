/* Give a sample its `callchain`, from a capture by BPF, a paused thread or the kernel's copy of the stack. */
#pragma once
#include "batch.h"

/* All of these return false, with an exception set, on failure. */

/* Take in a record that the BPF program wrote. A capture is kept until its sample is read. */
bool take_bpf_output(struct batch *, const struct perf_event_header *record);
/* Move the current sample's capture, if there is one, from `waiting` to `captured`. */
bool claim_capture(struct batch *);
/* Fill in the batch's `stack`, and have all of the current sample's addresses named. */
bool make_callchain(struct batch *);
