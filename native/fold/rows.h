/* Find the row that something is summed in. A row is made when it is first needed. */
#pragma once
#include "fold.h"

Row *row_of(Fold *, RowKind, int format, const void *key, size_t size);
Row *row_of_label(Fold *, Step *, RowKind);
/* NULL if the event lacks the field that rows are grouped by. */
Row *row_of_field(Fold *, const Step *, const Event *, RowKind);

/* Count an event in a row of events. The row gets the delta that ends at the event, unless that is NULL.
 * If the event lacks the field that rows are grouped by, the delta is `carried` to the next event that has it. */
void count_event(Fold *, Step *, const Event *, const Delta *, Delta **carried);
/* Give what is still carried at the end a row of its own, so that the rows add up. */
void count_rest(Fold *);
