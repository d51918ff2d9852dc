/* Keep each span or call by itself, as a *slice*: one row of a set of columns.
 *
 * Call these only where `fold->slices` is set. analysis/slices.py describes the columns.
 */
#pragma once
#include "fold.h"

/* `wanted` is the tuple that fold.pyi describes. False with an exception set. */
bool slices_start(Fold *, PyObject *wanted);
PyObject *slices_result(Fold *);
void slices_free(Fold *);

/* The frame has just been entered, by the event that is being folded. */
void slice_open(Fold *, Frame *);
/* Add a delta to the frame's self count. */
void slice_charge(Fold *, const Frame *, const Delta *);
/* These four may come between slice_open and slice_close. `caused` is by measure, and includes the total. */
void slice_mark_caused(Fold *, const Frame *, int reason, uint64_t measures);
void slice_set_caused(Fold *, const Frame *, const uint64_t *caused);
void slice_set_waits(Fold *, const Frame *, const uint64_t *waits);
void slice_set_parent(Fold *, const Frame *, const Frame *cause);
void slice_close(Fold *, Frame *);
