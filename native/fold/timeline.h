/* Record what each thread and CPU did when. Call the first five only if `fold->buckets` is set. */
#pragma once
#include "fold.h"

void timeline_charge_thread(Fold *, Thread *, const Delta *);
void timeline_charge_cpu(Fold *, Cpu *, const Delta *);
void timeline_add_sample(Fold *, Thread *, const Node *, const Delta *weights);
void timeline_add_state(Fold *, uint64_t *lane, int state, int64_t begin, int64_t end);
/* Add to the frame's number of calls, or mark it as inexact, from its beginning until now. */
void timeline_add_frame(Fold *, const Frame *, uint64_t calls, uint64_t inexact);

/* The tree was pruned. `new_index` gives each node's index by its old one. */
void timeline_renumber(Fold *, const size_t *new_index);
PyObject *timeline_result(const Fold *);
PyObject *coarsen(PyObject *module, PyObject *args);
